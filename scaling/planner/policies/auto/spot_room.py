"""Room that exists on spot nodes is weighed like room that is bought: by price, lost work and waiting together.

A job that is better off on a regular node is kept off spot for this decision, by a selector. All that follows goes by
that, so a regular node is bought for it, and no spot node is counted on or reopened for it.

That is done only where the choice is Poolcast's. A scheduler gives a pod any open room that it tolerates, whatever else
was bought, so for a job that cannot be held only the room on closed nodes is in question.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from scaling.forecast.histograms import bin_of
from scaling.model.constraints import NOT_ON_SPOT
from scaling.model.jobs import Job, JobLocation, Shape
from scaling.model.nodes import CordonState, NodeState
from scaling.model.pools import Priority
from scaling.planner.policies.auto.choice import Choices, LeastExpectedCost
from scaling.planner.policies.auto.families import cost_of_buying, family_of
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.policies.auto.node_cost import node_cost
from scaling.planner.provisioning.selection import available_options
from scaling.planner.scheduling.first_fit import NodeIndex
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import some_of


class _Room:
    """The nodes that have room for one shape."""

    def __init__(self, forecast: ForecastContext, shape: Shape, index: NodeIndex[SimulatedNode]) -> None:
        fit = forecast.context.cluster.fit
        fitting = index.with_room(shape)
        self.spot = [each for each in fitting if _is_spot(each.option)]
        self.spot_options = list(dict.fromkeys(each.option for each in self.spot))
        # Each regular pool with room, and whether a job would have to wait for it.
        self.regular = {(each.option, not _is_ready(each)) for each in fitting if not _is_spot(each.option)}
        # How many jobs a scheduler will put on spot nodes by itself.
        self.open_spot_slots = sum(fit.count(shape, each, alone=True) for each in self.spot if _is_open(each))


class SpotRoom:
    def __init__(self, forecast: ForecastContext, choices: Choices) -> None:
        self._forecast, self._context, self._choices = forecast, forecast.context, choices
        # Both go by the id of a shape.
        self._rooms: dict[int, _Room] = {}
        self._off_spot: dict[int, Shape] = {}
        self._reasons: dict[Hashable, str | None] = {}

    def weigh(self, jobs: Sequence[Job]) -> Sequence[Job]:
        if not any(_is_spot(sim_node.option) for sim_node in self._index.nodes):
            return jobs
        together: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            if job.location is not JobLocation.UNLOCATED and not job.obstacle and self._room(job.shape).spot:
                together[job.gang or id(job)].append(job)
        kept_off: dict[int, Job] = {}
        for members in together.values():
            why = self._why_not_spot(members)
            if why:
                kept_off |= {id(job): self._kept_off_spot(job) for job in members}
                self._context.remarks |= {job.id: why for job in members}
        return [kept_off.get(id(job), job) for job in jobs] if kept_off else jobs

    @cached_property
    def _index(self) -> NodeIndex[SimulatedNode]:
        """A mode other than `auto` keeps to its order of priorities."""
        usable = (sim_node for sim_nodes in self._context.cluster.usable_nodes for sim_node in sim_nodes)
        groups = set(self._forecast.groups)
        return NodeIndex(self._context.cluster, [each for each in usable if each.option.group in groups])

    def _room(self, shape: Shape) -> _Room:
        shape = self._context.cluster.fit.representative(shape)
        if id(shape) not in self._rooms:
            self._rooms[id(shape)] = _Room(self._forecast, shape, self._index)
        return self._rooms[id(shape)]

    def _why_not_spot(self, members: list[Job]) -> str | None:
        """`members` are one job, or a gang, which goes by its largest."""
        job = max(members, key=lambda each: each.shape.resources.worth)
        room, places = self._room(job.shape), sum(each.count * each.shape.nodes for each in members)
        if job.location is JobLocation.WAITING and job.steering is None and room.open_spot_slots > 0:
            room.open_spot_slots -= places
            return None
        if not self._forecast.sizes(job.shape).exist:
            return None
        size = places if job.gang else job.shape.nodes
        key = id(room), size, self._likeness(job)
        if key not in self._reasons:
            self._reasons[key] = self._compare(job.shape, room, self._choices.of_job(job, size))
        return self._reasons[key]

    def _likeness(self, job: Job) -> Hashable:
        """Jobs that are alike in this stand to lose about as much."""
        run_time = self._forecast.run_times.of(job)
        length = bin_of(run_time.mean_s) if run_time else None
        evicted = self._context.snapshot.evicted_jobs.get(job.work_id or job.id)
        is_overdue = self._forecast.deadline(job) <= self._context.now
        return length, job.checkpoint_s, evicted, is_overdue, job.can_be_moved, self._forecast.free_until(job)

    def _compare(self, shape: Shape, room: _Room, choice: LeastExpectedCost) -> str | None:
        safest = min(room.spot_options, key=lambda option: self._cost_on(shape, choice, option))
        on_spot, work, uptime = self._cost_on(shape, choice, safest), choice.work, choice.uptime_of(safest)
        on_regular = self._cost_on_regular(shape, room, choice, safest)
        if on_regular >= on_spot:
            return None
        risk = f"{work.describe()}, {work.risk(uptime).chance:.0%} risk of eviction"
        costs = f"expected to cost ${on_spot:,.2f} there against ${on_regular:,.2f} on a regular node"
        return f"passed over the room on spot {some_of(each.name for each in room.spot)}: {risk}, {costs}"

    def _cost_on(self, shape: Shape, choice: LeastExpectedCost, option: NodeOption) -> float:
        """On a ready node, at the list price of the job's share of it."""
        slots = max(self._context.cluster.pods_per_new_node(shape, option), 1)
        return node_cost(choice.work, option.price_per_hour / slots, uptime=choice.uptime_of(option)).on_ready_node

    def _cost_on_regular(self, shape: Shape, room: _Room, choice: LeastExpectedCost, spot: NodeOption) -> float:
        """The least of room that exists, a reservation, and a purchase. It is infinite if none is to be had.

        A reserved node counts at its list price, since there may be fewer of them than jobs that are judged alike.
        """
        work = choice.work
        reserved = (order for order in self._forecast.sizes(shape).orders if order.is_reserved)
        paid_for = {(option, True) for order in reserved for option in available_options(self._context, order)}
        costs = [
            self._cost_on(shape, choice, option) + (work.waiting_cost(work.boot_s) if must_wait else 0)
            for option, must_wait in room.regular | paid_for
        ]
        own = choice.families.get(family_of(spot))
        buyable = []
        for quote in choice.quotes:
            family = quote.family
            # A group whose order puts regular nodes strictly last has chosen spot.
            comes_later = own is not None and own.key.group == family.key.group and own.tier < family.tier
            # Past `max_wait`, a job waits for no zone that has run out.
            is_too_late = choice.is_overdue and not quote.outlook.open_zones
            if family.priority is Priority.REGULAR and not (comes_later or is_too_late) and choice.is_allowed(family):
                buyable.append(quote)
        if buyable:
            costs.append(cost_of_buying(buyable, work))
        return min(costs, default=math.inf)

    def _kept_off_spot(self, job: Job) -> Job:
        shape = job.shape
        if id(shape) not in self._off_spot:
            self._off_spot[id(shape)] = replace(shape, constraints=shape.constraints.requiring(NOT_ON_SPOT))
        return replace(job, shape=self._off_spot[id(shape)])


def _is_spot(option: NodeOption) -> bool:
    return option.pool.offering.priority is Priority.SPOT


def _is_ready(sim_node: SimulatedNode) -> bool:
    return sim_node.node is not None and sim_node.node.state is NodeState.READY


def _is_open(sim_node: SimulatedNode) -> bool:
    return sim_node.node is not None and sim_node.node.cordon is CordonState.OPEN
