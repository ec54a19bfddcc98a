"""Buys a node's replacement before the node goes, for the methods that ask for it with `replace_first`.

A node is needed for two things that outlive it: its group's minimum, and its services. For the minimum, one more node
is bought, and the guard `minimum` keeps the old one until that is ready. For the services, room is looked for on the
nodes that stay, then on those that are idle or on their way, and last on new ones. That room is then *held*: it is not
given back for being idle, and nothing is evicted until it is ready.

Each decision finds the room afresh, so a purchase that was lost in a crash is made again, and one that was not is
simply found on its way. What is stored, as a `Move`, is only what bounds the cost when things go wrong: a move has a
deadline and a few purchases, and one that ends with the node still there is repeated ever later, or never.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from scaling.model.decision import SchedulingStatus
from scaling.model.moves import Move, retry_wait
from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.pools import PoolState, Priority
from scaling.model.reasons import NodeCode, ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.disruption.methods import if_not_too_large
from scaling.planner.disruption.review import Disruption, Level, Review, in_turn
from scaling.planner.disruption.unreported_jobs import UnreportedJobs
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.provisioning.scale_up import Cheapest, keep_minimums
from scaling.planner.provisioning.selection import Chooser, best_options
from scaling.planner.scheduling.cluster_model import Purchase
from scaling.planner.scheduling.demand import JobGroup, SingleJobs
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.relocation import Relocation, needing_room
from scaling.planner.scheduling.schedule import schedule
from scaling.planner.scheduling.simulated_node import SimulatedNode

# From the moment that the room is ready, for the evictions and for the node's deletion to begin.
_TIME_TO_MOVE = timedelta(minutes=30)
# Enough to try each zone, where Azure refuses.
_MAX_PURCHASES = 3
# A node that goes for one of these is merely not wanted, and is as good a replacement as a new one.
_UNWANTED = (NodeCode.EMPTY, NodeCode.CONSOLIDATION, NodeCode.MODE_DRAIN)
# A job that is blocked by one of these could come to need what a replacement would take.
_SCARCITY = frozenset(
    {
        ReasonCode.LIMIT,
        ReasonCode.FLEET_LIMIT,
        ReasonCode.QUOTA,
        ReasonCode.AKS_LIMIT,
        ReasonCode.CAPACITY_HOLD,
        ReasonCode.POOL_UNAVAILABLE,
    }
)


def arrange_replacements(review: Review, picked: dict[str, Disruption]) -> None:
    """Takes the held nodes out of `picked`, and tells the review which nodes are held and which must wait."""
    context = review.context
    to_replace = sorted((each for each in picked.values() if each.replace_first), key=in_turn)
    if not (to_replace or context.snapshot.memory.moves):
        return
    _carry_moves_over(context, picked)
    with_services = [each for each in to_replace if _needs_room_now(each.node)]
    rooms = _Search(context, picked).run(with_services) if with_services else {}
    for disruption in to_replace:
        _take_room(review, picked, disruption, rooms.get(disruption.node.name))
    for name, move in context.next_memory.moves.items():
        review.held.update(dict.fromkeys(move.destinations, name))
    for name in review.held:
        if name in picked and picked[name].reason.code in _UNWANTED:
            del picked[name]
    # A node whose services have nowhere to go stays, and so still keeps its group's minimum.
    stuck = {each.node.name for each in with_services} - rooms.keys()
    _replace_in_minimums(context, [each for each in to_replace if not each.saving and each.node.name not in stuck])


class _Room(NamedTuple):
    """Where one node's services are to go."""

    destinations: list[SimulatedNode]
    # Whether any of them would not be there but for this move.
    costs_money: bool = False
    to_buy: Sequence[NodeOption] = ()

    @property
    def is_ready(self) -> bool:
        if any(each.is_new or each.is_arriving for each in self.destinations):
            return False
        # A closed node is reopened by this decision, and counted on by the next.
        return not any(each.node and each.node.cordon is CordonState.CLOSED for each in self.destinations)


def _needs_room_now(node: Node) -> bool:
    """Services are not evicted while a job or a pin keeps their node, and that may be for days."""
    occupancy = node.occupancy
    return bool(needing_room(node)) and not (occupancy.running or occupancy.pins or occupancy.unreadable)


def _carry_moves_over(context: PlanContext, picked: dict[str, Disruption]) -> None:
    """A move is remembered for as long as its node is there."""
    earlier, timing = context.snapshot.memory.moves, context.policy.timing
    for node in context.snapshot.nodes:
        move = earlier.get(node.name)
        if move is None:
            continue
        is_as_good_as_gone = node.state is NodeState.LEAVING or node.cordon is CordonState.DELETING
        if move.is_under_way and not is_as_good_as_gone:
            allowed = _TIME_TO_MOVE if move.destinations else timing.operation_deadline + timing.join_deadline
            is_wanted_again = node.name not in picked or picked[node.name].level is not Level.REMOVE
            if is_wanted_again or context.now >= move.since + allowed:
                move = _ended(context, move, was_in_vain=is_wanted_again or bool(move.destinations))
            else:
                context.requeue_at(move.since + allowed)
        context.next_memory.moves[node.name] = move


def _ended(context: PlanContext, move: Move, *, was_in_vain: bool) -> Move:
    """A move was not in vain, but only put off, if its room never came."""
    return Move(
        since=context.now,
        retry_at=context.now + retry_wait(move.failures),
        failures=move.failures + 1,
        was_in_vain=move.was_in_vain or was_in_vain,
    )


def _take_room(review: Review, picked: dict[str, Disruption], disruption: Disruption, room: _Room | None) -> None:
    context, name = review.context, disruption.node.name
    moves = context.next_memory.moves
    move = moves.get(name)
    is_under_way = move is not None and move.is_under_way
    if room is None or not (room.costs_money or is_under_way):
        if disruption.saving and not is_under_way:
            # Nothing is to be bought, so it is an idle node like any other.
            del picked[name]
            as_idle = if_not_too_large(review, disruption.node, disruption.sim_node)
            if as_idle:
                picked[name] = as_idle
        elif room and not room.is_ready:
            review.awaiting.add(name)
        return
    if move is None or not is_under_way:
        move = replace(move or Move(since=context.now), since=context.now, retry_at=None)
    purchase = Purchase(f"the services of {name}, which is to go: {disruption.reason.text}")
    for option in room.to_buy:
        context.cluster.add_nodes(option, 1, purchase)
    move = replace(move, purchases=move.purchases + bool(room.to_buy))
    names = sorted(each.name for each in room.destinations if not each.is_new)
    review.held.update(dict.fromkeys(names, name))
    if not room.is_ready:
        review.awaiting.add(name)
    elif move.destinations:
        move = replace(move, destinations=tuple(sorted({*move.destinations, *names})))
    else:
        move = replace(move, since=context.now, destinations=tuple(names))
    if not context.snapshot.dry_run:
        moves[name] = move


class _Search:
    """Finds room for one node's services after another's. All of it is rolled back, the purchases too."""

    def __init__(self, context: PlanContext, picked: dict[str, Disruption]) -> None:
        self._context, self._cluster, self._picked = context, context.cluster, picked
        self._unreported = UnreportedJobs(context)

    def run(self, disruptions: Sequence[Disruption]) -> dict[str, _Room]:
        """By node. One whose services have no room is left out."""
        rooms = {}
        with self._cluster.transaction():
            relocation = Relocation(self._context, leaving=self._picked)
            spare = self._spare_nodes()
            for disruption in disruptions:
                room = self._room_for(disruption, relocation, spare)
                if room:
                    rooms[disruption.node.name] = room
        return rooms

    def _spare_nodes(self) -> list[SimulatedNode]:
        """The nodes that would be given back, and those on their way. The cheapest come first."""
        unwanted = [
            each.sim_node
            for each in self._picked.values()
            if each.reason.code in _UNWANTED and each.node.state is NodeState.READY
            if each.node.cordon in (CordonState.OPEN, CordonState.CLOSED)
        ]
        arriving = [each for each in self._cluster.usable_nodes.arriving if each.name not in self._picked]
        return sorted(unwanted, key=_price) + sorted(arriving, key=_price) + list(self._cluster.new_nodes)

    def _room_for(self, disruption: Disruption, relocation: Relocation, spare: list[SimulatedNode]) -> _Room | None:
        node = disruption.node
        if relocation.move_out(node) is None:
            return _Room(relocation.destinations_of(node))
        if relocation.is_hopeless(node):
            return None
        move = self._context.next_memory.moves.get(node.name)
        is_under_way = move is not None and move.is_under_way
        if not is_under_way and not self._may_begin(disruption, move):
            return None
        suitable = [each for each in spare if _suits(disruption, each.option)]
        with self._cluster.transaction() as attempt:
            extra = self._extra_nodes(disruption, relocation, suitable, may_buy=self._may_buy(disruption, move))
            if not extra or not (is_under_way or self._pays(disruption, extra)):
                return None
            if relocation.move_out(node, also_on=extra) is not None:
                return None
            attempt.commit()
        to_buy = [each.option for each in extra if each not in suitable]
        return _Room(relocation.destinations_of(node), costs_money=True, to_buy=to_buy)

    def _extra_nodes(
        self, disruption: Disruption, relocation: Relocation, spare: list[SimulatedNode], *, may_buy: bool
    ) -> list[SimulatedNode]:
        """The spare and the new nodes that the services need besides those that stay. The new ones are bought."""
        cluster, context, node = self._cluster, self._context, disruption.node
        jobs = SingleJobs(_job_groups(node))
        groups = [group for group in context.policy.groups if group not in context.policy.former_groups]
        chooser = _Suitable(context, disruption)
        supplier = Cheapest(context, jobs, groups, lambda _: chooser, None, None) if may_buy else None
        with cluster.transaction():
            staying = relocation.make_way_for(node)
            placement = schedule(cluster, jobs.pods, dict.fromkeys([*staying, *spare]), supplier)
        if not placement.is_complete:
            return []
        needed = set(placement.nodes) - set(staying)
        extra = [each for each in spare if each in needed]
        for each in placement.nodes:
            if each in needed and each not in spare:
                extra += cluster.add_nodes(each.option, 1, Purchase("a replacement"))
        return extra

    def _may_begin(self, disruption: Disruption, earlier: Move | None) -> bool:
        if earlier and earlier.retry_at and self._context.now < earlier.retry_at:
            self._context.requeue_at(earlier.retry_at)
            return False
        return not self._cannot_go(disruption)

    def _may_buy(self, disruption: Disruption, move: Move | None) -> bool:
        context = self._context
        # Room that was ready and is gone has been taken by something else, as the next would be.
        if move and (move.destinations or move.purchases >= _MAX_PURCHASES):
            return False
        if any(service.team in context.snapshot.spent_teams for service in disruption.node.occupancy.services):
            return False
        return not self._cannot_go(disruption) and not (disruption.saving and _jobs_wait_for_nodes(context))

    def _cannot_go(self, disruption: Disruption) -> bool:
        """Whether a guard would keep the node, however good its replacement."""
        option = disruption.sim_node.option
        if self._context.snapshot.unknown or option.pool.state is PoolState.FROZEN:
            return True
        return self._unreported.on_node(disruption.node, option) is not None

    def _pays(self, disruption: Disruption, extra: Sequence[SimulatedNode]) -> bool:
        saving = disruption.saving
        if saving is None:
            return True
        price = sum(map(_price, extra))
        if price > saving.max_price:
            return False
        boot_s = max(self._cluster.node_options.boot_s(each.option.size) for each in extra)
        return self._context.has_waited(saving.idle_since, saving.payback(price, timedelta(seconds=boot_s)))


class _Suitable(Chooser):
    """Keeps to the pools that suit a replacement, and that can be asked for a node by this decision."""

    def __init__(self, context: PlanContext, disruption: Disruption) -> None:
        super().__init__(context)
        self._disruption = disruption

    def options(self, orders: Iterable[FallbackOrder]) -> list[NodeOption]:
        suitable = (replace(order, options=tuple(filter(self._allows, order.options))) for order in orders)
        return best_options(self._context, suitable)

    def _allows(self, option: NodeOption) -> bool:
        return _suits(self._disruption, option) and self._context.can_operate(option)


def _suits(disruption: Disruption, option: NodeOption) -> bool:
    """A service that was safe from eviction by Azure stays so."""
    was_on_spot = disruption.sim_node.option.pool.offering.priority is Priority.SPOT
    if option.pool.offering.priority is Priority.SPOT and not was_on_spot:
        return False
    return disruption.saving is None or option.marginal_price <= disruption.saving.max_price


def _price(sim_node: SimulatedNode) -> float:
    return sim_node.marginal_price


def _job_groups(node: Node) -> list[JobGroup]:
    """The node's services, the largest first."""
    by_shape: dict[int, JobGroup] = {}
    for service in needing_room(node):
        job_group = by_shape.setdefault(id(service.shape), JobGroup(((service.shape, 1),), [], 0))
        job_group.jobs.append(service)
        job_group.left += 1
    return sorted(by_shape.values(), key=lambda job_group: -job_group.shape.resources.worth)


def _jobs_wait_for_nodes(context: PlanContext) -> bool:
    return any(
        result.status is SchedulingStatus.DEFERRED
        or (result.status is SchedulingStatus.BLOCKED and not _SCARCITY.isdisjoint(result.codes))
        for result in context.results
    )


def _replace_in_minimums(context: PlanContext, disruptions: Sequence[Disruption]) -> None:
    """Buys what each group's minimum would lack without these nodes."""
    if not disruptions or context.snapshot.unknown:
        return
    leaving = {each.node.name for each in disruptions if each.sim_node.option.pool.state is not PoolState.FROZEN}
    keep_minimums(context, without=leaving)
