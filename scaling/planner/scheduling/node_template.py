"""A pool's next node: as its real nodes have shown it, or else as predicted, with the DaemonSets that land on it."""

from functools import cached_property
from typing import NamedTuple

from catalog.gpus import Gpu, gpu_of
from catalog.prices import PriceSource
from catalog.sizes import VmSize
from scaling.config.groups import Group
from scaling.model.availability import availability_key
from scaling.model.constraints import NodeProfile
from scaling.model.jobs import Shape
from scaling.model.learnt import LearntNode, learnt_for
from scaling.model.pools import Pool, PoolState
from scaling.model.reasons import ReasonCode
from scaling.model.resources import ATTACHMENTS, MIB, Resources
from scaling.model.snapshot import Snapshot, allocatable_key
from scaling.planner.scheduling.prediction import (
    declared_resources,
    huge_page_bytes,
    mig_instances,
    predict_allocatable,
    predict_devices,
    predict_profile,
)
from scaling.planner.wording import Reason

# No real node has this name, so a job that asks for a node by name buys none.
NEW_NODE = "(new)"
# What AKS's own DaemonSets ask for, roughly. Used only where no scheduler has listed the real ones.
DAEMON_ALLOWANCE = Resources(millicpus=300, memory_bytes=300 * MIB)
# A price is never zero, so that it can be divided by. A covered node is paid for, and costs next to nothing more.
_LEAST_PRICE_PER_HOUR = 1e-6
COVERED_SHARE_OF_PRICE = 0.001
# An offering whose recent requests all failed counts as this much dearer; one with half of them, as half of that.
_MARKUP_IF_ALWAYS_REFUSED = 0.5
_AZURE_DISKS = f"{ATTACHMENTS}disk.csi.azure.com"


class FamilyKey(NamedTuple):
    """A VM family at one priority, in one group."""

    group: str
    availability_key: str


class NodeTemplate:
    """An empty node of one pool. It does not depend on the pool's count or state, so decisions share it."""

    def __init__(self, snapshot: Snapshot, pool: Pool, group: str, rule: Group | None) -> None:
        name = pool.offering.vm_size
        self.size = snapshot.sizes.get(name) or VmSize(
            name=name, cpus=0, memory_mib=0, price_per_hour=0, price_source=PriceSource.NONE
        )
        # A pool that is in no group has an empty name here, and no rule.
        self.group, self.rule = group, rule
        self.price_per_hour = pool.offering.price_per_hour(self.size)
        self.offering_key = pool.offering.key
        self.family = FamilyKey(group, availability_key(self.size, pool.offering.priority))
        learnt, gpu = learnt_for(pool, group, snapshot.learnt), gpu_of(self.size)
        expected_labels = rule.expected_labels if rule else {}
        self.profile = predict_profile(pool, self.size, snapshot.region, expected_labels, learnt)
        # Labels and taints that were learnt long ago may let a job buy a node, but never stop it: they may be wrong.
        self._unlearnt = (
            predict_profile(pool, self.size, snapshot.region, expected_labels) if learnt and learnt.stale else None
        )
        # Whether one of its GPUs is less than a card.
        self.has_gpu_fractions = gpu is not None and _has_fractions(pool, gpu)
        listed = snapshot.daemons or ()
        daemons = [daemon for daemon in listed if not daemon.constraints.mismatch_reason(self.profile, NEW_NODE)]
        self.carries = frozenset[str]().union(*(daemon.carries for daemon in daemons))
        self.repels = frozenset[str]().union(*(daemon.repels for daemon in daemons))
        self.room = self._room(snapshot, pool, daemons, learnt)
        self._is_tainted = bool(pool.taints)
        # Pools that are alike in this hold the same pods at the same markup, if their labels and taints admit them.
        self.likeness = name, self.room, self.carries, self.repels, rule.mode if rule else None

    def mismatch_reason(
        self, shape: Shape, profile: NodeProfile | None = None, node_name: str = NEW_NODE
    ) -> str | None:
        """Why a job may not run on this pool's nodes, however empty they are."""
        constraints = shape.constraints
        if constraints.vm_size not in (None, self.size.name):
            return f"needs the size {constraints.vm_size}"
        if constraints.groups and self.group not in constraints.groups:
            return f"needs the group {' or '.join(constraints.groups)}"
        if constraints.tolerations is None:
            asked_for_it = shape.resources.gpus or constraints.vm_size or constraints.groups
            if self.size.gpus and self._is_tainted and not asked_for_it:
                return "has no GPU, and the GPU pools are tainted; name a group or a vm_size to run there"
            if not constraints.selectors:
                return None
        why = constraints.mismatch_reason(profile or self.profile, node_name)
        if why and self._unlearnt and not profile and not constraints.mismatch_reason(self._unlearnt, node_name):
            why = None
        return why or shape.gpu_mismatch(self.room)

    def _room(self, snapshot: Snapshot, pool: Pool, daemons: list[Shape], learnt: LearntNode | None) -> Resources:
        """What the node has for jobs."""
        is_whole = self.group in snapshot.whole_machine_groups
        predicted = predict_allocatable(pool, self.size, self.rule, {daemon.mig_strategy for daemon in daemons})
        if is_whole:
            predicted = predicted._replace(millicpus=self.size.cpus * 1000)
        else:
            # Until a node has shown whether a device plugin or a DRA driver has the GPUs, pods of both kinds may buy.
            predicted = predicted._replace(devices=predict_devices(pool, self.size))
        room = snapshot.allocatable.get(allocatable_key(self.group, self.size.name)) or predicted
        if learnt:
            # An agent that has not yet added its resource to the nodes that were seen will still add it to the next.
            declared = Resources.of(declared_resources(pool, self.size, self.rule))
            seen = learnt.allocatable.with_missing(declared)
            pages_to_come = huge_page_bytes(dict(seen.extended)) - huge_page_bytes(dict(learnt.allocatable.extended))
            seen = seen._replace(memory_bytes=max(seen.memory_bytes - pages_to_come, 0))
            room = seen.at_least(room) if learnt.stale else seen
            if not room.has_gpus and self.size.gpus:
                room = room.with_devices_of(predicted)
        if is_whole:
            return room
        if snapshot.daemons is None:
            return room.minus(DAEMON_ALLOWANCE)
        if _AZURE_DISKS not in dict(room.extended):
            # Until a node's CSINode has said: most sizes take two data disks for each CPU, and at most 32.
            room = room.with_extended([(_AZURE_DISKS, min(max(2 * self.size.cpus, 4), 32))])
        for daemon in daemons:
            # A DaemonSet's pod that the node cannot hold stays pending, and takes nothing.
            if room.holds(daemon.resources):
                room = room.minus(daemon.resources)
        return room


def _has_fractions(pool: Pool, gpu: Gpu) -> bool:
    _, instances_per_card = mig_instances(pool, gpu) or ("", 1)
    return gpu.parts > 1 or instances_per_card > 1


class NodeOption:
    """A pool, existing or yet to be made, as a way to get nodes in one decision."""

    def __init__(self, snapshot: Snapshot, pool: Pool, node: NodeTemplate, template_pool: str | None = None) -> None:
        self.snapshot, self.pool, self.node_template = snapshot, pool, node
        # The pool to copy, if this one is yet to be made.
        self.template_pool = template_pool
        self.size, self.group, self.rule = node.size, node.group, node.rule
        self.room, self.price_per_hour = node.room, node.price_per_hour
        # How its offering has served, and whether that was refused so lately that asking again could keep a job from
        # an offering that is untried.
        record = self.record = snapshot.records.get(node.offering_key)
        until = record.last_resort_until if record and record.failures_in_a_row else None
        self.is_last_resort = until is not None and snapshot.now < until
        # The price without commitments, as the planner divides by it.
        self.list_price = max(node.price_per_hour, _LEAST_PRICE_PER_HOUR)
        # The rest is kept by `CommitmentTracker`. The first three change as the decision buys.
        # How many more nodes the commitments pay for. A part of one makes the next node so much cheaper.
        self.free_nodes = 0.0
        # Whether the next node is paid for already, and what it adds to the bill in dollars an hour.
        self.is_reserved = False
        self.marginal_price = self.list_price
        # The names of the pool's nodes that are paid for, and whether it has some and no others.
        self.covered_nodes = frozenset[str]()
        self.all_nodes_are_covered = False

    def price_text(self, nodes: int = 1) -> str:
        return self.pool.offering.price_text(self.size, nodes)

    def set_free_nodes(self, nodes: float) -> None:
        self.free_nodes, self.is_reserved = nodes, nodes >= 1
        self.marginal_price = self.list_price * max(1 - nodes, COVERED_SHARE_OF_PRICE)

    @property
    def is_covered(self) -> bool:
        """Whether a job on one of the pool's nodes adds nothing to the bill."""
        return self.all_nodes_are_covered or self.is_reserved

    @property
    def effective_price(self) -> float:
        """The price that the fixed order goes by: more where Azure has lately said no."""
        return self.marginal_price * (1 if self.is_reserved else self.markup_for_refusals)

    @cached_property
    def markup_for_refusals(self) -> float:
        trouble = self.record.trouble_at(self.snapshot.now) if self.record else 0.0
        return 1 + trouble * _MARKUP_IF_ALWAYS_REFUSED

    @property
    def is_over_budget(self) -> bool:
        """Whether a spent budget leaves it only the nodes that are paid for already."""
        return self._embargo is not None and self._embargo.code is ReasonCode.BUDGET

    @property
    def blocked_reason(self) -> Reason | None:
        """Why this pool cannot be asked for nodes for now, limits apart. A busy pool is only delayed."""
        embargo = self._embargo
        if embargo and not (self.is_reserved and self.is_over_budget):
            return embargo
        return self._unavailable

    @property
    def _embargo(self) -> Reason | None:
        embargo = self.snapshot.embargoes.get(self.group)
        return Reason(self.snapshot.embargo_codes.get(self.group, ReasonCode.EMBARGO), embargo) if embargo else None

    @cached_property
    def _unavailable(self) -> Reason | None:
        pool = self.pool
        for hold in self.snapshot.holds:
            if hold.covers(pool.offering, self.size, subnet=pool.subnet):
                return Reason(ReasonCode.CAPACITY_HOLD, f"{pool.offering} is {hold}", hold)
        if pool.state not in (PoolState.READY, PoolState.BUSY):
            return Reason(ReasonCode.POOL_UNAVAILABLE, f"pool {pool.name} is {pool.remark or pool.state}")
        if self.size.restricted:
            text = f"{self.size.name} is not available to this subscription in {self.snapshot.region}"
            return Reason(ReasonCode.SIZE_RESTRICTED, text)
        return None
