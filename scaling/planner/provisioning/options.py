"""Each group's node options, in fallback order.

A group can get nodes from the pools that it lists, and from any that Poolcast could make for its sizes, priorities and
zones. For one size and priority, those pools form a *fallback order*: if the first is in back-off, the next is tried.

Predicting every such pool's node is slow, and the answer seldom changes. So that part is a `PoolLayout`, which the
caller's cache keeps between decisions. `NodeOptions` adds what does change: counts, states and back-offs.
"""

import hashlib
import string
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from catalog.sizes import VmSize
from catalog.zones import zone_ladder
from scaling.config.groups import NO_ZONE, Group
from scaling.config.modes_builtin import AUTO
from scaling.config.modes_sizes import exclusions, has_filters
from scaling.config.policy import Policy
from scaling.model.constraints import GROUP_LABEL
from scaling.model.inheritance import Inheritance
from scaling.model.jobs import Shape
from scaling.model.learnt import LearntNode
from scaling.model.pools import Offering, Pool, PoolState, Priority, inheritable_disks
from scaling.model.resources import Resources
from scaling.model.snapshot import Snapshot
from scaling.planner.cache import PlannerCache
from scaling.planner.provisioning.commitments import CommitmentTracker
from scaling.planner.provisioning.shape_classes import ShapeClasses
from scaling.planner.scheduling.node_template import NodeOption, NodeTemplate

_CPU_BOOT_S = 180.0
_GPU_BOOT_S = 420.0
# In ordering a size's zones, one whose recent requests all failed counts as this much slower to boot.
_DELAY_IF_ALWAYS_REFUSED_S = 600
# A zone must be slower than the best by this much to lose its place in the configured order.
_NOTABLE_DELAY_S = 120
_LAYOUTS_KEPT = 8
_RESERVED_TIER = -1
# The last character of a made pool's name tells apart the pools of one offering, those that have drifted included.
_TWINS = string.digits + string.ascii_lowercase
_PASSING_FIELDS = ("count", "state", "remark", "shortfall_confirmed")
_lasting_fields = attrgetter(*(each.name for each in fields(Pool) if each.name not in _PASSING_FIELDS))


@dataclass(frozen=True, slots=True)
class FallbackOrder:
    """A group's options of one size and priority, best first."""

    size: VmSize
    # Within a group, a higher tier is used only when no lower one will do: each priority in turn. Under `auto`, spot
    # before regular is one tier. A group's `reserved` pools, which do not grow past their reservations, have their own.
    tier: int
    options: tuple[NodeOption, ...]

    @property
    def is_reserved(self) -> bool:
        """Whether it goes before all tiers, as it does for as long as its next node is paid for."""
        return self.tier == _RESERVED_TIER or self.options[0].is_reserved

    @property
    def current_tier(self) -> int:
        return _RESERVED_TIER if self.is_reserved else self.tier


class FittingOrders(list[FallbackOrder]):
    """The orders that can serve some shapes. All shapes that fit the same pools share one list, so none changes it."""

    # What `best_options` last made of them, and the version of the limits for which that holds.
    best: tuple[int, list[NodeOption]] | None = None

    @cached_property
    def options(self) -> frozenset[NodeOption]:
        return frozenset([option for order in self for option in order.options])


class _Candidate(NamedTuple):
    """A pool as it was when the layout was made. One that is yet to be made names the pool to copy."""

    pool: Pool
    node: NodeTemplate
    template_pool: str | None = None


@dataclass(frozen=True, slots=True)
class _LayoutKey:
    """All that a layout depends on. Counts, states and holds are no part of it."""

    region: str
    # Only the cheap fields are hashed; the rest are compared.
    pool_count: int
    policy: Policy = field(hash=False)
    sizes: dict[str, VmSize] = field(hash=False)
    allocatable: dict[str, Resources] = field(hash=False)
    learnt: dict[str, LearntNode] = field(hash=False)
    daemons: tuple[Shape, ...] | None = field(hash=False)
    whole_machine_groups: frozenset[str]
    # Pools are compared by their lasting fields alone.
    pools: tuple[Pool, ...] = field(compare=False)
    lasting_fields: list[object] = field(hash=False)

    @classmethod
    def of(cls, snapshot: Snapshot, policy: Policy) -> "_LayoutKey":
        return cls(
            snapshot.region,
            len(snapshot.pools),
            policy,
            dict(snapshot.sizes),
            dict(snapshot.allocatable),
            dict(snapshot.learnt),
            snapshot.daemons,
            snapshot.whole_machine_groups,
            snapshot.pools,
            list(map(_lasting_fields, snapshot.pools)),
        )


class PoolLayout:
    """The pools that each group has or would make. It seldom changes, so decisions share it."""

    def __init__(self, snapshot: Snapshot, policy: Policy) -> None:
        self._snapshot, self._policy = snapshot, policy
        self.existing = {pool.name: self._candidate(pool, policy.group_of(pool) or "") for pool in snapshot.pools}
        self._orders: dict[str, list[tuple[int, list[_Candidate]]]] = {}
        self._excluded: dict[str, dict[str, str]] = {}

    @cached_property
    def shape_classes(self) -> ShapeClasses:
        candidates = list(self.existing.values())
        for group in self._policy.groups:
            for _, alike in self.orders(group):
                candidates += alike
        return ShapeClasses([candidate.node for candidate in candidates])

    def orders(self, group: str) -> list[tuple[int, list[_Candidate]]]:
        """For each size and priority: its tier, and its pools in the configured order."""
        if group not in self._orders:
            self._orders[group] = self._build_orders(group, self._policy.groups[group])
        return self._orders[group]

    @cached_property
    def has_spot(self) -> bool:
        orders = (order for group in self._policy.groups for order in self.orders(group))
        return any(alike[0].pool.offering.priority is Priority.SPOT for _, alike in orders)

    def excluded_sizes(self, mode: str) -> dict[str, str]:
        """The sizes that a mode's filters rule out, each with why."""
        if mode not in self._excluded:
            policy, settings = self._policy, self._policy.modes[mode]
            groups = (group for group in policy.groups if policy.mode_of(group) == mode)
            sizes = (alike[0].node.size for group in groups for _, alike in self.orders(group))
            self._excluded[mode] = exclusions(mode, settings, sizes) if has_filters(settings) else {}
        return self._excluded[mode]

    def exclusion(self, group: str, size: VmSize) -> str | None:
        return self.excluded_sizes(self._policy.mode_of(group)).get(size.name)

    def _candidate(self, pool: Pool, group: str, template_pool: str | None = None) -> _Candidate:
        node = NodeTemplate(self._snapshot, pool, group, self._policy.groups.get(group))
        return _Candidate(pool, node, template_pool)

    def _build_orders(self, name: str, group: Group) -> list[tuple[int, list[_Candidate]]]:
        listed = [self.existing[pool] for pool in group.pools if pool in self.existing]
        template = self.existing.get(group.template_pool)
        examples = [each.pool.offering for each in ([*listed, template] if template else listed)]
        # With the template gone, the pools that were made from it still serve.
        examples = examples or [each.pool.offering for each in self.existing.values() if each.node.group == name]
        # Spot sorts after regular, and is the one to try first.
        priorities = group.priorities or sorted({offering.priority for offering in examples}, reverse=True)
        size_names = group.vm_sizes or dict.fromkeys(offering.vm_size for offering in examples)
        candidates = [each for each in listed if each.node.size.cpus]
        for size in filter(None, map(self._snapshot.sizes.get, size_names)):
            for priority in priorities:
                for offering in self._offerings(group, size, priority):
                    candidates += self._made_pools(name, group, offering, template.pool if template else None)
        by_kind: dict[tuple[str, Priority, int], list[_Candidate]] = defaultdict(list)
        spot_is_weighed = self._policy.mode_of(name) == AUTO and Priority.SPOT in priorities[:1]
        for each in candidates:
            priority = each.pool.offering.priority
            if each.pool.name in group.reserved:
                tier = _RESERVED_TIER
            elif priority not in priorities:
                tier = len(priorities)
            else:
                tier = 0 if spot_is_weighed else priorities.index(priority)
            by_kind[each.node.size.name, priority, tier].append(each)
        return [(tier, alike) for (_, _, tier), alike in by_kind.items()]

    def _offerings(self, group: Group, size: VmSize, priority: Priority) -> Iterator[Offering]:
        if size.estimated or (priority is Priority.SPOT and size.spot_price_per_hour is None):
            return
        for zone in zone_ladder(self._policy.zone_rule, size.zones):
            if not group.zones or (zone or NO_ZONE) in group.zones:
                yield Offering(size.name, priority, (zone,) if zone else ())

    def _made_pools(self, name: str, group: Group, offering: Offering, template: Pool | None) -> list[_Candidate]:
        """The pools that Poolcast has made for an offering and that may grow, then the one that it would make next."""
        alike = [each for each in self.existing.values() if each.node.group == name and each.pool.offering == offering]
        alike = [each for each in alike if not each.pool.drift]
        made = [each for each in alike if each.pool.name not in group.pools]
        if template is None or not group.make_pools or len(alike) >= group.pools_per_offering:
            return made
        names = (pool_name(name, offering, template.os_type, twin) for twin in range(len(_TWINS)))
        unused = next((candidate for candidate in names if candidate not in self.existing), None)
        if unused is None:
            return made
        size = self._snapshot.sizes[offering.vm_size]
        os_disk_gib, kubelet_on_temp_disk = inheritable_disks(template, size)
        inheritance = Inheritance(template, offering, size)
        pool = replace(
            template,
            os_disk_gib=os_disk_gib,
            kubelet_on_temp_disk=kubelet_on_temp_disk,
            placement_group=template.placement_group if offering == template.offering else "",
            name=unused,
            offering=offering,
            count=0,
            state=PoolState.READY,
            remark="",
            shortfall_confirmed=False,
            made_for=name,
            drift=(),
            retiring=False,
            system=False,
            autoscaled=False,
            labels=inheritance.labels | {GROUP_LABEL: name},
            taints=inheritance.taints,
            tags=inheritance.tags,
        )
        return [*made, self._candidate(pool, name, template.name)]


def _layout(key: _LayoutKey) -> PoolLayout:
    snapshot = Snapshot(
        now=datetime.min.replace(tzinfo=UTC),
        region=key.region,
        sizes=key.sizes,
        pools=key.pools,
        allocatable=key.allocatable,
        learnt=key.learnt,
        daemons=key.daemons,
        whole_machine_groups=key.whole_machine_groups,
    )
    return PoolLayout(snapshot, key.policy)


class NodeOptions:
    """A layout's pools as they stand in one decision."""

    def __init__(self, snapshot: Snapshot, policy: Policy, cache: PlannerCache | None = None) -> None:
        self._snapshot, self._groups = snapshot, policy.groups
        layout_for = cache.memoised(_layout, _LAYOUTS_KEPT) if cache else _layout
        self.layout = layout_for(_LayoutKey.of(snapshot, policy))
        known = self.layout.existing
        self.existing = {pool.name: NodeOption(snapshot, pool, known[pool.name].node) for pool in snapshot.pools}
        self.commitments = CommitmentTracker(snapshot, policy, self.existing)
        self._orders: dict[str, list[FallbackOrder]] = {}
        # What `fitting_orders` has worked out.
        self.fitting: dict[Hashable, FittingOrders] = {}

    @cached_property
    def buyable(self) -> list[NodeOption]:
        """The options of every group's fallback orders."""
        return [option for group in self._groups for order in self.fallback_orders(group) for option in order.options]

    def fallback_orders(self, group: str) -> list[FallbackOrder]:
        if group not in self._orders:
            self._orders[group] = [
                FallbackOrder(alike[0].node.size, tier, self._by_record(list(map(self._option, alike))))
                for tier, alike in self.layout.orders(group)
            ]
        return self._orders[group]

    def boot_s(self, size: VmSize) -> float:
        """How long a node of this size takes to become usable: as recorded, else as is usual."""
        return self._recorded_boots_s.get(size.name) or usual_boot_s(size.gpus)

    @cached_property
    def _recorded_boots_s(self) -> dict[str, float]:
        """By VM size, the mean over its offerings."""
        times_s = defaultdict(list)
        for key, record in self._snapshot.records.items():
            if record.boot_s:
                times_s[key.partition("/")[0]].append(record.boot_s)
        return {size: sum(of_size) / len(of_size) for size, of_size in times_s.items()}

    def _option(self, candidate: _Candidate) -> NodeOption:
        option = self.existing.get(candidate.pool.name)
        if option is None:
            option = NodeOption(self._snapshot, *candidate)
            self.commitments.add(option)
        return option

    def _by_record(self, options: list[NodeOption]) -> tuple[NodeOption, ...]:
        """The configured order, but for offerings that have been notably slower or less sure than the rest."""
        if not self._snapshot.records:
            return tuple(options)
        records = {option.node_template.offering_key: option.record for option in options}
        if len(records) == 1:
            return tuple(options)
        usual_s = self.boot_s(options[0].size)
        delays_s = dict.fromkeys(records, usual_s)
        for key, record in records.items():
            if record:
                trouble = record.trouble_at(self._snapshot.now)
                delays_s[key] = (record.boot_s or usual_s) + trouble * _DELAY_IF_ALWAYS_REFUSED_S
        least_s = min(delays_s.values())

        def rank(option: NodeOption) -> tuple[bool, float]:
            return option.is_last_resort, (delays_s[option.node_template.offering_key] - least_s) // _NOTABLE_DELAY_S

        return tuple(sorted(options, key=rank))


def usual_boot_s(gpus: int) -> float:
    return _GPU_BOOT_S if gpus else _CPU_BOOT_S


def pool_name(group: str, offering: Offering, os_type: str, twin: int) -> str:
    """The same name every time, so that a creation repeated after a crash meets the first and makes no second."""
    digest = hashlib.sha256(f"{group}/{offering.key}".encode()).hexdigest()
    letters = group.replace("-", "")
    if os_type == "windows":  # at most 6 characters there, and 12 elsewhere
        return f"{letters[0]}{digest[:4]}{_TWINS[twin]}"
    return f"{letters[:5]}{digest[:6]}{_TWINS[twin]}"
