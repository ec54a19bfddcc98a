"""`auto` as the planner calls it, in the order of one decision."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from scaling.model.decision import SchedulingStatus
from scaling.model.jobs import Job, Shape
from scaling.model.tuning import Part
from scaling.planner.context import PlanContext
from scaling.planner.policies.auto.choice import Choices
from scaling.planner.policies.auto.consolidation import Cordons, busiest_first, cordons, dear_nodes
from scaling.planner.policies.auto.deferral import Deferral, DeferralRule, wait_for_cheaper
from scaling.planner.policies.auto.demand_classes import DemandClass
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.policies.auto.free_waiting import FreeWaiting
from scaling.planner.policies.auto.headroom import Headroom
from scaling.planner.policies.auto.held_room import HeldRoom
from scaling.planner.policies.auto.moves import Moves
from scaling.planner.policies.auto.node_cost import node_cost
from scaling.planner.policies.auto.spot_room import SpotRoom
from scaling.planner.policies.auto.unused_room import UnusedRoom
from scaling.planner.policies.strategy import Retention, Strategy
from scaling.planner.provisioning.scale_up import scale_up_cheapest
from scaling.planner.provisioning.selection import Chooser, best_options, is_out_for_now
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_packing import NodePacking
from scaling.planner.scheduling.simulated_node import SimulatedNode


class Auto(Strategy):
    def __init__(self, context: PlanContext, groups: Sequence[str]) -> None:
        super().__init__(context, groups)
        self._forecast = ForecastContext(context, groups)
        self._choices = Choices(self._forecast)
        self._unused_room = UnusedRoom(self._forecast, self._choices)
        self._dear = dear_nodes(self._forecast, self._choices)
        self._forecast.set_aside(self._dear)
        self._held_room = HeldRoom(self._forecast, self._choices)
        self._free_waiting = FreeWaiting(self._forecast, self._choices)
        self._cordons: Cordons | None = None

    def weigh_room(self, jobs: Sequence[Job]) -> Sequence[Job]:
        if not (jobs and self._choices.has_risks):
            return jobs
        return SpotRoom(self._forecast, self._choices).weigh(jobs)

    def plan_waits(self, job_groups: list[JobGroup]) -> list[JobGroup]:
        return self._free_waiting.split(job_groups)

    def too_late(self) -> Sequence[Job]:
        return self._free_waiting.too_late

    def passed_over(self, job_group: JobGroup) -> frozenset[SimulatedNode]:
        return self._held_room.passed_over(job_group)

    def reopen_first(self, job_group: JobGroup) -> Sequence[SimulatedNode]:
        """An oversized node is left closed if the jobs would prolong it by more than their own size takes to come."""
        fitting = [
            sim_node
            for sim_node in self.context.cluster.closed_with_room(job_group.shape)
            if sim_node in self._forecast.closed and (not job_group.free_wait or job_group.free_wait.takes(sim_node))
        ]
        if not fitting:
            return []
        forecast, sizes = self._forecast, self._forecast.sizes(job_group.shape)
        run_time = forecast.run_times.of(job_group.jobs[-1])

        def is_prolonged(sim_node: SimulatedNode) -> bool:
            if run_time is None or sizes.suit(sim_node.option):
                return False
            busy_for_s = forecast.running.busy_for_s(sim_node)
            return (1 - run_time.chance_within(busy_for_s)) * run_time.remaining_s(busy_for_s) > sizes.boot_s

        return busiest_first(forecast, [sim_node for sim_node in fitting if not is_prolonged(sim_node)])

    def may_reopen(self, sim_node: SimulatedNode, job_group: JobGroup) -> bool:
        """A node that `reopen_first` passed over is still better than no node at all."""
        shape = job_group.shape
        # A job that can be held is shown only the nodes that it does not pass over.
        is_steered = job_group.jobs[0].steering is not None
        if job_group.free_wait and not (is_steered or job_group.free_wait.takes(sim_node)):
            return False
        if sim_node in self._dear and not is_steered:
            choice = self._choices.of_group(job_group)
            paid_for_s = self._forecast.running.busy_for_s(sim_node)
            if not choice.is_overdue and choice.cheaper_than(sim_node.option, paid_for_s):
                return False
        return shape.nodes > 1 or self._forecast.sizes(shape).suit(sim_node.option) or not self._can_buy(shape)

    def chooser(self, job_group: JobGroup) -> Chooser:
        return self._choices.chooser(job_group)

    def markup(self, packing: NodePacking) -> float:
        return self._unused_room.markup(packing)

    def scale_up(self, job_groups: Sequence[JobGroup], to_drain: Mapping[str, str]) -> Retention:
        can_wait = [job_group for job_group in job_groups if job_group.free_wait]
        job_groups = [job_group for job_group in job_groups if not job_group.free_wait]
        self._free_waiting.buy_preferred(job_groups, self._buy)
        job_groups = [job_group for job_group in job_groups if job_group.left]
        deferrals = self._deferrals(job_groups)
        # Results go to the oldest jobs first, so the deferred ones are held back until the rest have theirs.
        for job_group, deferral in deferrals:
            job_group.left -= deferral.copies
        self._buy(job_groups)
        self._free_waiting.buy(can_wait, self._buy)
        # A spare must not use up a limit that a real job is waiting under.
        is_crowded = any(job_group.left and self._is_at_a_limit(job_group.shape) for job_group in job_groups)
        is_crowded |= bool(self.context.snapshot.fleet_room.wanted_by)
        for job_group, deferral in deferrals:
            job_group.left += deferral.copies
            job_group.record_result(self.context, deferral.copies, SchedulingStatus.DEFERRED, deferral.reason)
        if self.movable:
            Moves(self._forecast, self._choices, may_buy=not is_crowded).arrange(self.movable)
        return Retention() if is_crowded else self._provide_headroom(deferrals)

    def idle_time(self, sim_node: SimulatedNode, retention: Retention) -> timedelta:
        demand_classes = self._forecast.demand_classes if sim_node.option.group in retention.forecast_led else ()
        times_s = [self._first_idle_s(demand) for demand in demand_classes if demand.may_use(sim_node.option)]
        return timedelta(seconds=min(times_s)) if times_s else super().idle_time(sim_node, retention)

    def to_close(self, retention: Retention) -> Mapping[str, str]:
        dear = {sim_node.name: why for sim_node, why in self._dear.items()}
        return self._cordons_for(retention).closed | self._free_waiting.to_close() | dear

    def to_avoid(self, retention: Retention) -> Mapping[str, str]:
        return self._cordons_for(retention).avoided

    def _buy(self, job_groups: Sequence[JobGroup]) -> None:
        scale_up_cheapest(self.context, job_groups, self.groups, self._is_worth_hurrying, self.chooser, self.markup)

    def _cordons_for(self, retention: Retention) -> Cordons:
        if self._cordons is None:
            self._cordons = cordons(self._forecast, retention.spares)
        return self._cordons

    def _deferrals(self, job_groups: Sequence[JobGroup]) -> list[tuple[JobGroup, Deferral]]:
        # Jobs that no node can be bought for have no choice to weigh.
        buyable = [job_group for job_group in job_groups if self._can_buy(job_group.shape)]
        if not buyable:
            return []
        rule, deferrals = DeferralRule(self._forecast), []
        for job_group in buyable:
            for_a_slot = rule.evaluate(job_group) if self._forecast.uses(Part.DEFERRAL) else None
            wanted = job_group.left - for_a_slot.copies if for_a_slot else job_group.left
            if self._forecast.uses(Part.WAITING_FOR_CHEAPER):
                for_a_family = wait_for_cheaper(self._forecast, self._choices, job_group, wanted)
                if for_a_family:
                    deferrals.append((job_group, for_a_family))
            if for_a_slot:
                deferrals.append((job_group, for_a_slot))
        return deferrals

    def _provide_headroom(self, deferrals: Sequence[tuple[JobGroup, Deferral]]) -> Retention:
        context = self.context
        backlogs: dict[DemandClass, float] = defaultdict(float)
        for job_group, deferral in deferrals:
            for demand in self._forecast.demand_classes:
                if demand.takes(job_group.shape):
                    backlogs[demand] += deferral.copies * job_group.shape.resources.worth / demand.stream.unit
        forecast_led = frozenset(
            name
            for name in self.groups
            if context.policy.groups[name].idle_time is None and name not in context.snapshot.embargoes
        )
        headroom = Headroom(self._forecast, self._choices, self._unused_room, forecast_led)
        headroom.provide(backlogs, may_buy=not context.snapshot.unknown)
        return Retention(spares=frozenset(headroom.kept), forecast_led=forecast_led)

    def _first_idle_s(self, demand: DemandClass) -> float:
        """How long a node idles for a job that the forecast has had too little history to foresee.

        Idling breaks even when it has cost as much as a boot and a job's wait for it. By Laplace's rule of succession,
        what has not happened in n tries has a chance of 1 in n + 1, and the time is cut by as much, in whole boots.
        """
        forecast, sizes = self._forecast, demand.sizes
        if not forecast.uses(Part.FIRST_IDLING):
            return 0
        break_even_boots = 1 + forecast.wait_price(demand.usual_job) / sizes.node_price
        boots = break_even_boots // (len(demand.stream.times_s) + 1)
        return min(boots * sizes.boot_s, forecast.tuning.longest_first_idle_s)

    def _is_worth_hurrying(self, best: NodePacking, sooner: NodePacking) -> bool:
        """Whether a dearer size costs less than waiting for a pool's operation, which has about half a boot to go."""
        job_group = best.jobs[0][0]
        is_known = self._forecast.run_times.of(job_group.jobs[-1]) is not None
        if not (is_known and self._forecast.sizes(job_group.shape).suit(sooner.option)):
            return False
        work = self._choices.of_group(job_group).work
        premium = job_group.shape.resources.worth * (1 / sooner.worth_per_dollar - 1 / best.worth_per_dollar)
        return node_cost(work, premium).if_granted < work.waiting_cost(work.boot_s / 2)

    def _is_at_a_limit(self, shape: Shape) -> bool:
        """Of jobs that got no node: whether more than a lack of capacity is in their way."""
        options = (option for order in self._forecast.sizes(shape).orders for option in order.options)
        return any(not is_out_for_now(self.context, option) for option in options)

    def _can_buy(self, shape: Shape) -> bool:
        return bool(best_options(self.context, self._forecast.sizes(shape).orders))
