"""Every cap on buying, and how much of each is left.

A group's `max_nodes`, a vCPU quota and a cap on spend are all one kind of thing: an amount, of which each node takes a
share. `ClusterModel.add_nodes` charges them, and a rollback refunds them.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from scaling.config.groups import Limits
from scaling.config.policy import FleetLimits, Policy
from scaling.model.capacity import Quota, quota_keys, quota_title
from scaling.model.health import Outbreak
from scaling.model.nodes import NodeState
from scaling.model.pools import MAX_NODES_PER_CLUSTER, MAX_NODES_PER_POOL, MAX_POOLS_PER_CLUSTER
from scaling.model.reasons import ReasonCode
from scaling.model.snapshot import Snapshot
from scaling.planner.provisioning.options import NodeOptions
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.wording import Reason, counted, some_of

_ROUNDING = 1e-9


@dataclass(slots=True)
class ScalingLimit:
    # The name reads before a figure: "max_nodes of group gpu".
    name: str
    cap: float
    # How much of the cap one node of an option takes; 0 where the limit does not apply.
    cost: Callable[[NodeOption], float]
    # In the singular. Without one, the figures are dollars an hour.
    unit: str | None = "node"
    code: ReasonCode = ReasonCode.LIMIT
    used: float = 0
    # The most that a node takes of it, among the options that have been asked about.
    largest_cost: float = 0
    # The whole of a refusal, where figures would say nothing.
    excuse: str | None = None
    # Whether it also counts a node that only fills a pool up to its count. Other limits have counted that already.
    counts_refills: bool = False
    # Whether it caps what is paid beyond commitments, so that a covered node takes none of it.
    is_spend: bool = False
    # The same text in every cluster that draws on the same room: a fleet's cap, or a subscription's quota in a region.
    shared_as: str | None = None
    # For a fleet's cap, what its other clusters take. `used` includes it.
    used_elsewhere: float | None = None

    def remaining(self, option: NodeOption) -> int:
        """How many more nodes of an option the cap allows; below zero where it is exceeded already."""
        cost = self.cost(option)
        return math.floor(self.room_for(option, cost, 0) + _ROUNDING) if cost else sys.maxsize

    def room_for(self, option: NodeOption, cost: float, refills: int) -> float:
        nodes = (self.cap - self.used) / cost + (0 if self.counts_refills else refills)
        return max(nodes, 0) + option.free_nodes if self.is_spend and option.free_nodes else nodes

    def refusal(self, option: NodeOption, nodes: int) -> Reason:
        if self.excuse:
            return Reason(self.code, self.excuse)
        need, figure = self.cost(option) * nodes, "{:g}" if self.unit else "${:,.2f}"
        needed = counted(need, self.unit) if self.unit else f"{figure.format(need)} an hour"
        in_use = f", with {figure.format(self.used)} in use" if self.used else ""
        text = f"needs {needed}; {self.name} is {figure.format(self.cap)}{in_use}"
        if not self.used_elsewhere:
            return Reason(self.code, text)
        others_could_make_room = self.used - self.used_elsewhere + need <= self.cap + _ROUNDING
        code = ReasonCode.FLEET_LIMIT if others_could_make_room else self.code
        return Reason(code, text if self.is_spend else f"{text} ({self.used_elsewhere:g} in other clusters)")


class LimitTracker:
    """Counts what a pool has been asked for or what it has, whichever is more: either may be billed."""

    def __init__(
        self, snapshot: Snapshot, policy: Policy, node_options: NodeOptions, node_counts: Mapping[str, int]
    ) -> None:
        self._snapshot, self._node_counts, self._commitments = snapshot, node_counts, node_options.commitments
        self._subscription = policy.subscription
        options = node_options.existing.values()
        self._pools_left = MAX_POOLS_PER_CLUSTER - len(snapshot.pools)
        self._counted = {option: max(option.pool.count, node_counts.get(option.pool.name, 0)) for option in options}
        self._bought: Counter[NodeOption] = Counter()
        self._limits: list[ScalingLimit] = []
        # By option, the few limits that apply to it, each with what one node takes.
        self._costs: dict[NodeOption, list[tuple[ScalingLimit, float]]] = {}
        # It changes whenever some option may have come to its limit or back from it, or has another price.
        self.version = 0
        self.add(
            ScalingLimit("AKS's limit for a cluster", MAX_NODES_PER_CLUSTER, lambda _: 1, code=ReasonCode.AKS_LIMIT)
        )
        for limit in _configured(policy.limits, "the cluster", _in_any_group):
            self.add(limit)
        for name, group in policy.groups.items():
            for limit in _configured(group, f"group {name}", _in_group(name)):
                self.add(limit)
        if policy.fleet:
            self._add_fleet(policy.fleet)
        for quota in snapshot.quotas:
            limit = _quota_limit(quota, quota_title(quota.key, snapshot.sizes.values()))
            if quota.subnet is None:
                limit.shared_as = self._quota_shared_as(quota.key)
            self.add(limit)
        for outbreak in snapshot.outbreaks:
            self._add_outbreak(outbreak)

    def add(self, limit: ScalingLimit) -> None:
        """Takes on a limit, before anything is bought."""
        limit.used = sum(limit.cost(option) * count for option, count in self._counted.items() if count)
        limit.used += (limit.used_elsewhere or 0) - self._covered_part(limit)
        self._limits.append(limit)
        self._costs.clear()
        self.version += 1

    def _add_fleet(self, fleet: FleetLimits) -> None:
        room, owner = self._snapshot.fleet_room, f"fleet {fleet.name}"
        if room.closed_because:
            # The nodes that there are stay allowed, and with them the refilling of a pool's count.
            limit = ScalingLimit(
                "", 0, _in_any_group, excuse=f"{owner} allows no new node, since {room.closed_because}"
            )
            self.add(limit)
            limit.cap = limit.used
            return
        by_unit = {"node": room.elsewhere.nodes, "GPU": room.elsewhere.gpus, None: room.elsewhere.dollars_per_hour}
        for limit in _configured(fleet.limits, owner, _in_any_group):
            limit.shared_as, limit.used_elsewhere = limit.name, by_unit[limit.unit]
            self.add(limit)

    def _add_outbreak(self, outbreak: Outbreak) -> None:
        """It allows the nodes that there are and, once the stop is over, one that was asked for since."""
        snapshot = self._snapshot
        pools = {option.pool.name for option in self._counted if outbreak.covers(option.group, option.size)}
        asked_at = (node.requested_at for node in snapshot.nodes if node.pool in pools)
        may_try = outbreak.until <= snapshot.now and not any(at and at >= outbreak.until for at in asked_at)
        limit = ScalingLimit(
            "",
            0,
            lambda option: outbreak.covers(option.group, option.size),
            code=ReasonCode.NODES_FAILING,
            excuse=f"group {outbreak.group} {outbreak.describe(snapshot.now)}",
            counts_refills=True,
        )
        self.add(limit)
        limit.cap = limit.used + may_try

    def remaining(self, option: NodeOption, *, beyond_reservation: bool = False) -> int:
        """How many more nodes of an option every limit allows."""
        if self._needs_pool_slot(option) and self._pools_left <= 0:
            return 0
        gap = self._already_counted(option)
        fewest = min([limit.room_for(option, cost, gap) for limit, cost in self._costs_of(option)])
        if option.free_nodes and option.is_over_budget:
            fewest = min(fewest, option.free_nodes)
        shared = math.floor(fewest + _ROUNDING)
        cap = MAX_NODES_PER_POOL if beyond_reservation else self._pool_cap(option)
        return max(min(shared, cap - self._planned(option)), 0)

    def charge_shared(self, option: NodeOption, nodes: int) -> dict[str, float]:
        """Charges them, and returns what they take of the room that other clusters draw on too, by `shared_as`."""
        before = [limit.used for limit in self._limits]
        self.charge(option, nodes)
        taken = {
            each.shared_as: each.used - used for each, used in zip(self._limits, before, strict=True) if each.shared_as
        }
        # Another cluster may know a quota that this one has not read.
        for key in quota_keys(option.size, option.pool.offering.priority):
            taken[self._quota_shared_as(key)] = option.size.full_cpus * nodes
        return taken

    def lose_shared(self, taken: Mapping[str, float]) -> bool:
        """Counts in what `charge_shared` has given for another cluster. Returns whether any limit here is affected."""
        affected = [
            (each, taken[each.shared_as]) for each in self._limits if each.shared_as and each.shared_as in taken
        ]
        for limit, amount in affected:
            limit.used += amount
            if limit.used_elsewhere is not None:
                limit.used_elsewhere += amount
            self.version += 1
        return bool(affected)

    def _quota_shared_as(self, key: str) -> str:
        return f"{key} quota of {self._subscription} in {self._snapshot.region}"

    def at_next_price(self, option: NodeOption) -> int:
        """How many of the remaining nodes cost what the next does. Once those are bought, the choice is made again."""
        remaining = self.remaining(option)
        return min(remaining, max(math.floor(option.free_nodes), 1)) if option.free_nodes else remaining

    def allows_swap(self, old: NodeOption, new: NodeOption) -> bool:
        """Whether every limit would allow a node of `new` once one of `old` had gone."""
        if (self._needs_pool_slot(new) and self._pools_left <= 0) or self._planned(new) >= self._pool_cap(new):
            return False
        return all(limit.used - limit.cost(old) + cost <= limit.cap + _ROUNDING for limit, cost in self._costs_of(new))

    def refusal(self, option: NodeOption, nodes: int) -> Reason:
        """Which limit allows fewer than that many nodes."""
        if self._needs_pool_slot(option) and self._pools_left <= 0:
            return Reason(
                ReasonCode.AKS_LIMIT, f"needs a new pool; AKS's limit for a cluster is {MAX_POOLS_PER_CLUSTER}"
            )
        for limit in self._limits:
            gap = 0 if limit.counts_refills else self._already_counted(option)
            if limit.remaining(option) + gap < nodes:
                return self._with_broken_nodes(limit.refusal(option, nodes), limit)
        cap = self._pool_cap(option)
        code = ReasonCode.AKS_LIMIT if cap == MAX_NODES_PER_POOL else ReasonCode.LIMIT
        return Reason(
            code, f"needs {counted(nodes, 'more node')} in pool {option.pool.name}, which may have {cap} in all"
        )

    def _with_broken_nodes(self, reason: Reason, limit: ScalingLimit) -> Reason:
        """Names the nodes that use up the limit and can run nothing."""
        names = [name for name, option in self._broken_nodes if limit.cost(option)]
        if limit.excuse or not names:
            return reason
        return replace(reason, text=f"{reason.text}, counting the broken {some_of(names)}")

    @cached_property
    def _broken_nodes(self) -> list[tuple[str, NodeOption]]:
        options = {option.pool.name: option for option in self._counted}
        return [
            (node.name, options[node.pool])
            for node in self._snapshot.nodes
            if node.state in (NodeState.UNHEALTHY, NodeState.BROKEN) and node.pool in options
        ]

    def charge(self, option: NodeOption, nodes: int) -> None:
        may_stop_others = False
        if self._needs_pool_slot(option):
            self._pools_left -= 1
            may_stop_others = True
        uncounted = max(nodes - self._already_counted(option), 0)
        self._bought[option] += nodes
        for limit, cost in self._costs_of(option):
            limit.used += cost * (nodes if limit.counts_refills else uncounted)
            if limit.cap - limit.used < limit.largest_cost:
                may_stop_others = True
        prices_changed = self._charge_commitments(option, nodes)
        if may_stop_others or prices_changed or not self.remaining(option):
            self.version += 1

    def refund(self, option: NodeOption, nodes: int) -> None:
        self._bought[option] -= nodes
        if not self._bought[option]:
            del self._bought[option]
        if self._needs_pool_slot(option):
            self._pools_left += 1
        uncounted = max(nodes - self._already_counted(option), 0)
        for limit, cost in self._costs_of(option):
            # Rounding keeps a charge and its refund from leaving a trace in a sum of dollars.
            limit.used = round(limit.used - cost * (nodes if limit.counts_refills else uncounted), 12)
        self._charge_commitments(option, -nodes)
        self.version += 1

    def _charge_commitments(self, option: NodeOption, nodes: int) -> bool:
        """Returns whether any commitment has to do with the option."""
        if not self._commitments.could_cover(option):
            return False
        before = [self._covered_part(limit) for limit in self._limits]
        self._commitments.charge(option, nodes)
        for limit, part in zip(self._limits, before, strict=True):
            limit.used = round(limit.used + part - self._covered_part(limit), 12)
        return True

    def _covered_part(self, limit: ScalingLimit) -> float:
        if not limit.is_spend:
            return 0
        here = sum(limit.cost(option) * nodes for option, nodes in self._commitments.covered.items())
        # A purchase here can take cover from the fleet's other clusters, which then pay more.
        return here if limit.used_elsewhere is None else here + self._commitments.covered_elsewhere_in_fleet

    def _costs_of(self, option: NodeOption) -> list[tuple[ScalingLimit, float]]:
        if option not in self._costs:
            self._costs[option] = [(limit, limit.cost(option)) for limit in self._limits if limit.cost(option)]
            for limit, cost in self._costs[option]:
                limit.largest_cost = max(limit.largest_cost, cost)
        return self._costs[option]

    def _needs_pool_slot(self, option: NodeOption) -> bool:
        return option.template_pool is not None and option not in self._bought

    def _planned(self, option: NodeOption) -> int:
        return self._node_counts.get(option.pool.name, 0) + self._bought.get(option, 0)

    def _already_counted(self, option: NodeOption) -> int:
        """After an eviction a pool's count is above its nodes, and refilling that gap adds nothing to the count."""
        return max(option.pool.count - self._planned(option), 0)

    @staticmethod
    def _pool_cap(option: NodeOption) -> int:
        reserved = option.rule.reserved if option.rule else {}
        return min(reserved.get(option.pool.name, MAX_NODES_PER_POOL), MAX_NODES_PER_POOL)


def _in_any_group(option: NodeOption) -> bool:
    return bool(option.group)


def _in_group(name: str) -> Callable[[NodeOption], bool]:
    return lambda option: option.group == name


def _configured(limits: Limits, owner: str, applies: Callable[[NodeOption], bool]) -> Iterator[ScalingLimit]:
    if limits.max_nodes is not None:
        yield ScalingLimit(f"max_nodes of {owner}", limits.max_nodes, applies)
    if limits.max_gpus is not None:
        yield ScalingLimit(
            f"max_gpus of {owner}", limits.max_gpus, lambda option: applies(option) * option.size.gpus, "GPU"
        )
    if limits.max_spend_per_hour is not None:
        yield ScalingLimit(
            f"max_spend_per_hour of {owner}",
            limits.max_spend_per_hour,
            lambda option: applies(option) * option.price_per_hour,
            None,
            is_spend=True,
        )


def _quota_limit(quota: Quota, name: str) -> ScalingLimit:
    subnet = quota.subnet
    if subnet is not None:
        title = "the estimated room in its subnet, which ran out of addresses,"
        return ScalingLimit(title, quota.limit, lambda option: option.pool.subnet == subnet, code=ReasonCode.AKS_LIMIT)

    def cores(option: NodeOption) -> int:
        return option.size.full_cpus if quota.key in quota_keys(option.size, option.pool.offering.priority) else 0

    elsewhere = f" ({quota.limit}, less {quota.used_elsewhere} used elsewhere)" if quota.used_elsewhere else ""
    return ScalingLimit(
        f"the {name} quota{elsewhere}", max(quota.limit - quota.used_elsewhere, 0), cores, "vCPU", ReasonCode.QUOTA
    )
