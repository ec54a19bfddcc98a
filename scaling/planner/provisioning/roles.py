"""Chooses the pool for one role of a gang, and buys there what the role lacks.

A role stays in one pool, since InfiniBand does not cross pools. Each pool is tried in a transaction that is rolled
back, which tells how many new nodes it would take, and the cheapest is then bought for real. Only a role that is free
to span pools does so, and only if no one pool will do or a reservation would otherwise stand empty.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from scaling.model.capacity import Hold
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.domains import topology_refusal
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.provisioning.selection import (
    Chooser,
    available_options,
    best_options,
    blocked_reason,
    fitting_orders,
)
from scaling.planner.scheduling.cluster_model import ClusterModel, Purchase
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.first_fit import NodeIndex, Pods
from scaling.planner.scheduling.gangs import with_room_for
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.schedule import Placement, Supply, schedule_whole
from scaling.planner.scheduling.simulated_node import SimulatedNode

_ONLY_TRIED = Purchase("")


class NodeCount(NamedTuple):
    """What one copy of a role takes."""

    new: int
    in_all: int


class RoleBuyer:
    def __init__(self, context: PlanContext, role: JobGroup, groups: Iterable[str], chooser: Chooser) -> None:
        self._context, self._cluster = context, context.cluster
        self._role, self._chooser = role, chooser
        self._orders = fitting_orders(context, role.shapes, groups)
        self._one_pool = role.shape.constraints.one_pool
        # By the likeness of a pool's nodes, how many one copy takes if all of them are new.
        self._nodes_from_nothing: dict[Hashable, int] = {}

    def buy(self) -> Iterator[Placement[SimulatedNode]]:
        """Buys for one more copy of the role each time that it is asked, for as long as there are nodes to be had."""
        while True:
            option = self._cheapest_pool()
            should_span = not self._one_pool and (option is None or self._leaves_reservation_empty(option))
            spanning = self._buy_in_several_pools() if should_span else None
            if spanning:
                yield spanning
            elif option:
                yield from self._buy_in_one_pool(option)
            else:
                return

    def _buy_in_one_pool(self, option: NodeOption) -> Iterator[Placement[SimulatedNode]]:
        index = NodeIndex(self._cluster, _nodes_beside(self._context, self._role, option))
        while True:
            had_reservation = _has_reservation(option)
            supplier = FromOnePool(self._cluster, option, self._most_in(option), self._purchase_in(option))
            placement = schedule_whole(self._cluster, self._role.pods_of_one_copy(), index, supplier)
            if placement is None:
                return
            yield placement
            if had_reservation:
                return  # The next copy may find none of the reservation left, so it chooses afresh.

    def _purchase_in(self, option: NodeOption) -> Purchase:
        return Purchase(self._role.describe(1), indivisible=True, remark=self._chooser.remark(option))

    def _most_in(self, option: NodeOption) -> int:
        """A role that must stay in one pool may grow a reserved pool past its reservation."""
        allowed = self._cluster.limits.remaining(option, beyond_reservation=self._one_pool)
        return most_at_once(self._context, self._role, option, allowed)

    def _cheapest_pool(self) -> NodeOption | None:
        """The pool whose new nodes for one copy cost least. Room that a pool has already makes it cheaper."""
        # For each size, the chooser picks one of the pools that could give enough nodes.
        picked: list[tuple[FallbackOrder, NodeOption]] = []
        costs: dict[NodeOption, float] = {}
        for order in self._orders:
            needed = self._new_nodes_needed(available_options(self._context, order))
            if not needed:
                continue
            preferred = {option: nodes for option, nodes in needed.items() if self._is_preferred(option)}
            option = self._chooser.pick(preferred or needed)
            costs[option] = needed[option] * self._chooser.price(option)
            picked.append((order, option))
        choices = self._chooser.shortlist(picked)
        for option, cost in self._beyond_reservations():
            costs[option] = cost
            choices.append(option)
        # A pool that has some of the role's members already beats any other, whatever its tier or price.
        preferred_choices = [option for option in costs if self._is_preferred(option)]
        return min(preferred_choices or choices, key=costs.__getitem__, default=None)

    def _new_nodes_needed(self, options: Iterable[NodeOption]) -> dict[NodeOption, int]:
        """Options whose limits do not allow that many are left out."""
        needed = {}
        for option in options:
            nodes = self._try(option)
            if nodes is not None:
                needed[option] = nodes
        return needed

    def _try(self, option: NodeOption) -> int | None:
        """How many new nodes one copy takes in a pool. Like pools with no room to offer share one trial."""
        context, role = self._context, self._role
        allowed = most_at_once(context, role, option, self._cluster.limits.at_next_price(option))
        has_rules = any(shape.topology for shape in role.shapes)
        on_new_nodes_only = not has_rules and not _nodes_beside(context, role, option)
        likeness = option.node_template.likeness
        if on_new_nodes_only and likeness in self._nodes_from_nothing:
            nodes = self._nodes_from_nothing[likeness]
            return nodes if nodes <= allowed else None
        count = try_in_pool(context, role, option, allowed)
        if count is None:
            return None
        if on_new_nodes_only:
            self._nodes_from_nothing[likeness] = count.new
        return count.new

    def _beyond_reservations(self) -> Iterator[tuple[NodeOption, float]]:
        """The pools that could hold the role by outgrowing what is paid for already, each with what that costs.

        Only the further nodes cost anything, at the usual price. With 6 reserved nodes, a gang of 8 pays for 2.
        """
        limits = self._cluster.limits
        for option in (option for order in self._orders for option in order.options):
            if not _has_reservation(option) or blocked_reason(self._context, option):
                continue
            count = try_in_pool(self._context, self._role, option, self._most_in(option))
            if count is None or count.new <= limits.at_next_price(option):
                continue
            further = count.new - min(option.free_nodes, limits.remaining(option))
            uses_reservation = further < count.in_all
            if uses_reservation or self._is_preferred(option):
                yield option, further * option.price_per_hour

    def _is_preferred(self, option: NodeOption) -> bool:
        return option.pool.name in self._role.shape.constraints.preferred_pools

    def _leaves_reservation_empty(self, chosen: NodeOption) -> bool:
        return not chosen.is_reserved and any(each.is_reserved for each in best_options(self._context, self._orders))

    def _buy_in_several_pools(self) -> Placement[SimulatedNode] | None:
        """If the role needs its nodes alike, they are of the cheapest size of which enough can be had."""
        context, role = self._context, self._role
        by_price = sorted(best_options(context, self._orders), key=partial(_price_per_member, self._cluster, role))
        every_option = [option for order in self._orders for option in order.options]
        # A home is a VM size here, or `None` for a role that can mix sizes. Each has one of its options as an example.
        homes: dict[Hashable, NodeOption] = {role.home_of(option): option for option in by_price + every_option}
        for home, example in homes.items():
            orders = [order for order in self._orders if role.home_of(order.options[0]) == home]
            allowed = {option: self._cluster.limits.remaining(option) for order in orders for option in order.options}
            nodes = _nodes_beside(context, role, example)
            if not _could_hold(self._cluster, role, nodes, allowed):
                continue
            # All that one pool gives is one purchase.
            supplier = FromSeveralPools(context, role, orders, cache(self._purchase_in))
            placement = schedule_whole(self._cluster, role.pods_of_one_copy(), nodes, supplier)
            if placement:
                return placement
        return None


class FromOnePool:
    """Supplies up to so many nodes of one pool."""

    def __init__(self, cluster: ClusterModel, option: NodeOption, most: int, purchase: Purchase) -> None:
        self._cluster, self._option, self._allowed, self._purchase = cluster, option, most, purchase

    def next_nodes(
        self, pods: Pods, placement: Placement[SimulatedNode], later: Iterator[Pods]
    ) -> Supply[SimulatedNode] | None:
        per_node = min(self._cluster.pods_per_new_node(pods.shape, self._option), pods.most_per_node or pods.count)
        if not per_node:
            return None
        # Under topology rules, each node changes what the next may take.
        count = 1 if pods.shape.topology else math.ceil(placement.left_of(pods) / per_node)
        if count > self._allowed:
            return None
        supply = _add_if_useful(self._cluster, pods, self._option, count, self._purchase)
        if supply:
            self._allowed -= count
        return supply


class FromSeveralPools:
    """Supplies all that one pool can give at one price, and then goes on to the next cheapest."""

    def __init__(
        self,
        context: PlanContext,
        role: JobGroup,
        orders: Sequence[FallbackOrder],
        purchase_in: Callable[[NodeOption], Purchase],
    ) -> None:
        self._context, self._cluster, self._role = context, context.cluster, role
        self._orders, self._purchase_in = orders, purchase_in
        # The pool that gave the last node, and that node's price.
        self._current: NodeOption | None = None
        self._price = 0.0
        self._supplied: Counter[NodeOption] = Counter()

    def next_nodes(
        self, pods: Pods, placement: Placement[SimulatedNode], later: Iterator[Pods]
    ) -> Supply[SimulatedNode] | None:
        def is_allowed(option: NodeOption) -> bool:
            if hold_on_gang(self._context, self._role, option, self._supplied[option] + 1):
                return False
            return not topology_refusal(self._context, pods.shape, option)

        option = self._current
        goes_on = option and option.marginal_price <= self._price and self._cluster.limits.remaining(option)
        if not (option and goes_on and is_allowed(option)):
            orders = [replace(order, options=tuple(filter(is_allowed, order.options))) for order in self._orders]
            price = partial(_price_per_member, self._cluster, self._role)
            option = min(best_options(self._context, orders), key=price, default=None)
        if option is None:
            return None
        self._current, self._price = option, option.marginal_price
        self._supplied[option] += 1
        return _add_if_useful(self._cluster, pods, option, 1, self._purchase_in(option))


def try_in_pool(context: PlanContext, role: JobGroup, option: NodeOption, most_new: int) -> NodeCount | None:
    """What one copy of the role would take in a pool, or `None` if it cannot be had there. Nothing is changed."""
    cluster = context.cluster
    nodes = _nodes_beside(context, role, option)
    if not _could_hold(cluster, role, nodes, {option: most_new}):
        return None
    bought_before = len(cluster.new_nodes)
    with cluster.transaction():
        supplier = FromOnePool(cluster, option, most_new, _ONLY_TRIED)
        placement = schedule_whole(cluster, role.pods_of_one_copy(), nodes, supplier)
        if placement is None:
            return None
        return NodeCount(new=len(cluster.new_nodes) - bought_before, in_all=len(placement.nodes))


def hold_on_gang(context: PlanContext, role: JobGroup, option: NodeOption, nodes: int) -> Hold | None:
    """The hold that keeps a role from asking a pool for so many nodes at once, as it has lately given only a part.

    A role that has members in the pool is exempt: the others join them on whatever comes, so nothing goes unused.
    """
    pool = option.pool
    if pool.name in role.shape.constraints.preferred_pools:
        return None
    for hold in context.snapshot.holds:
        if hold.min_nodes > 1 and hold.covers(pool.offering, option.size, subnet=pool.subnet, nodes=nodes):
            return hold
    return None


def most_at_once(context: PlanContext, role: JobGroup, option: NodeOption, allowed: int) -> int:
    """How many of the nodes that the limits allow no such hold rules out."""
    hold = hold_on_gang(context, role, option, allowed)
    return most_at_once(context, role, option, hold.min_nodes - 1) if hold else allowed


def _has_reservation(option: NodeOption) -> bool:
    return bool(option.free_nodes or reserved_nodes(option))


def reserved_nodes(option: NodeOption) -> int:
    """What its group's `reserved` gives the pool. Only a role that must stay in one pool takes it further."""
    return option.rule.reserved.get(option.pool.name, 0) if option.rule else 0


def _add_if_useful(
    cluster: ClusterModel, pods: Pods, option: NodeOption, count: int, purchase: Purchase
) -> Supply[SimulatedNode] | None:
    """Only once a node has its place in the topology can the pods' rules be asked about it."""
    with cluster.transaction() as transaction:
        sim_nodes = cluster.add_nodes(option, count, purchase)
        if not cluster.fit.count(pods.shape, sim_nodes[0]):
            return None
        transaction.commit()
    return Supply(sim_nodes)


def _nodes_beside(context: PlanContext, role: JobGroup, option: NodeOption) -> list[SimulatedNode]:
    """The nodes that a role could use together with new nodes of an option."""
    home = role.home_of(option)
    if home is option:
        at_home = context.cluster.usable_nodes_of(option)
    else:
        at_home = [each for each in context.cluster.all_usable_nodes() if role.home_of(each.option) == home]
    return with_room_for(context, role, at_home)


def _could_hold(
    cluster: ClusterModel, role: JobGroup, nodes: Sequence[SimulatedNode], allowed: Mapping[NodeOption, int]
) -> bool:
    """Whether each shape alone would have room. It spares placing a gang node by node that is far too large."""
    for shape, jobs in role.parts:
        # A node takes at most one member of each job.
        members = jobs * shape.nodes
        room = sum(count * min(cluster.pods_per_new_node(shape, option), jobs) for option, count in allowed.items())
        if room < members:
            room += sum(min(cluster.fit.count(shape, node, alone=True), jobs) for node in nodes)
        if room < members:
            return False
    return True


def _price_per_member(cluster: ClusterModel, role: JobGroup, option: NodeOption) -> float:
    shape, members = role.parts[0]
    return option.effective_price / min(cluster.pods_per_new_node(shape, option), members)
