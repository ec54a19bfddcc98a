"""Headroom: a spare node is kept, or bought, while the waiting that it is expected to save is worth its price.

Each demand class is a fluid queue, fed by its forecast of arrivals. Its idle nodes are left out of the supply, and are
then taken in turn, cheapest slots first, for as long as `slot_value` says that they pay. New nodes follow likewise.

That is most of a decision's work, so a finding that the spares are right stands until the forecast changes or another
node falls idle. In a steady flow the forecast changes in every cycle, so a finding stands for a short time at least.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby

from scaling.forecast.scenarios import STEPS_A_BOOT, ArrivalScenarios
from scaling.model.nodes import CordonState
from scaling.model.pools import PoolState
from scaling.model.tuning import Part
from scaling.planner.policies.auto.choice import Choices
from scaling.planner.policies.auto.demand_classes import DemandClass
from scaling.planner.policies.auto.fluid_queue import Queue, ValueCurve, could_pay, slot_value
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.policies.auto.supply import expected_supply, free_room
from scaling.planner.policies.auto.unused_room import UnusedRoom
from scaling.planner.provisioning.options import usual_boot_s
from scaling.planner.scheduling.cluster_model import Purchase
from scaling.planner.scheduling.first_fit import Pods
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.schedule import schedule
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import counted, lasting


class Headroom:
    def __init__(
        self, forecast: ForecastContext, choices: Choices, unused_room: UnusedRoom, groups: Collection[str]
    ) -> None:
        """Only `groups` may hold spare nodes."""
        self._forecast, self._context, self._choices, self._groups = forecast, forecast.context, choices, groups
        self._unused_room = unused_room
        self.kept: set[SimulatedNode] = set()
        # The idle nodes that nothing has been found for yet.
        self._idle = dict.fromkeys(
            sim_node
            for sim_node in forecast.empty
            if sim_node.node and not (sim_node.placed or sim_node.node.occupancy.pins)
            if sim_node.option.group in groups
        )

    def provide(self, backlogs: Mapping[DemandClass, float], *, may_buy: bool) -> None:
        """`backlogs` are the slots that deferred jobs are waiting for."""
        if self._idle and not self._context.snapshot.waits_are_over:
            self._keep_for_announced_jobs()
        may_buy = may_buy and self._forecast.uses(Part.SPARES)
        for gpus, alike in groupby(self._forecast.demand_classes, key=lambda demand: demand.gpus):
            demand_classes, timer = list(alike), f"spares for {gpus} GPUs"
            if self._carry_over(timer, demand_classes):
                continue
            kept_before = set(self.kept)
            are_enough = [self._provide(demand, backlogs.get(demand, 0.0), may_buy) for demand in demand_classes]
            if may_buy and all(are_enough):
                self._remember(timer, self._context.now, self.kept - kept_before)

    def _carry_over(self, timer: str, demand_classes: Sequence[DemandClass]) -> bool:
        """Keeps the spares of the last finding, if it still stands."""
        context, memory = self._context, self._context.snapshot.memory
        found_at = memory.timers.get(timer)
        if found_at is None or found_at > context.now:
            return False
        spares = []
        for sim_node in self._idle:
            if f"{timer}/{sim_node.name}" in memory.timers:
                spares.append(sim_node)
            elif sim_node.name not in memory.idle_until:
                is_served = any(demand.is_served_by(sim_node.option) for demand in demand_classes)
                if is_served:
                    return False
        has_changed = any(demand.reviewed_s > found_at.timestamp() for demand in demand_classes)
        review = timedelta(seconds=self._forecast.tuning.review_s)
        # A purchase in this decision shows that there was too little room.
        if has_changed and (context.cluster.new_nodes or context.has_waited(found_at, review)):
            return False
        for sim_node in spares:
            self._keep(sim_node)
        self._remember(timer, found_at, spares)
        return True

    def _remember(self, timer: str, found_at: datetime, spares: Iterable[SimulatedNode]) -> None:
        self._context.timers[timer] = found_at
        for sim_node in spares:
            self._context.timers[f"{timer}/{sim_node.name}"] = found_at

    def _keep_for_announced_jobs(self) -> None:
        """An idle node stays for a job that is due before the node could be removed and bought again."""
        context = self._context
        due = []
        for job in context.snapshot.jobs:
            if job.not_before and not job.obstacle:
                boot = timedelta(seconds=usual_boot_s(job.shape.resources.gpus))
                if boot < job.not_before - context.now <= 2 * boot:
                    due.append(Pods.of_jobs(job.shape, job.count))
        if due:
            with context.cluster.transaction():
                needed = schedule(context.cluster, due, self._idle).nodes
            for sim_node in needed:
                self._keep(sim_node)

    def _provide(self, demand: DemandClass, backlog: float, may_buy: bool) -> bool:
        """Keeps and buys spares for one class. Returns whether the nodes that it had were enough."""
        forecast, tuning, stream = self._forecast, self._forecast.tuning, demand.stream
        idle = [sim_node for sim_node in self._idle if demand.is_served_by(sim_node.option)]
        may_buy = may_buy and len(stream.times_s) >= tuning.arrivals_before_spares
        if not (idle or may_buy) or demand.scenarios is None:
            return True
        # A gang takes several slots, and waits as one job.
        wait_price = forecast.wait_price(demand.usual_job) * stream.jobs / stream.places
        step_s = demand.sizes.boot_s / STEPS_A_BOOT
        queue = Queue(backlog=backlog, scenarios=demand.scenarios, ending_rate=demand.ending_rate, step_s=step_s)
        if not (idle or could_pay(0, queue, wait_price, demand.slot_price, tuning)):
            return True

        in_use = [sim_node for sim_node in forecast.empty if sim_node not in self._idle]
        room = free_room(demand, forecast.running, (*in_use, *forecast.arriving, *self._context.cluster.new_nodes))
        if not (idle or could_pay(int(room[STEPS_A_BOOT]), queue, wait_price, demand.slot_price, tuning)):
            return True
        supply = expected_supply(demand, forecast.running, room, backlog + queue.scenarios.most, tuning)
        value = slot_value(supply, queue, wait_price, tuning).where_short()
        if value is None:
            return True

        held = self._keep_those_that_pay(demand, value.of_keeping(demand.slot_price), idle) if idle else 0.0
        buying = value.of_buying(demand.slot_price) if may_buy else None
        if buying is None or held >= buying.wanted_at(demand.slot_price):
            return True
        return self._buy(demand, queue.scenarios, buying, held)

    def _keep(self, sim_node: SimulatedNode) -> None:
        self.kept.add(sim_node)
        del self._idle[sim_node]

    def _keep_those_that_pay(self, demand: DemandClass, value: ValueCurve, idle: list[SimulatedNode]) -> float:
        """Returns how many slots they have."""
        slots = {sim_node: demand.slots_in(sim_node, sim_node.free) for sim_node in idle}

        def rank(sim_node: SimulatedNode) -> tuple[float, bool]:
            is_open = sim_node.node is not None and sim_node.node.cordon is CordonState.OPEN
            return slots[sim_node] / sim_node.marginal_price, is_open

        held = 0.0
        for sim_node in sorted(idle, key=rank)[::-1]:
            if value.of_more(held, slots[sim_node]) > sim_node.marginal_price:
                self._keep(sim_node)
                held += slots[sim_node]
        return held

    def _buy(self, demand: DemandClass, scenarios: ArrivalScenarios, value: ValueCurve, held: float) -> bool:
        """Returns whether no new node turned out to be wanted, rather than bought or not to be had just now."""
        cluster, wanted = self._context.cluster, value.wanted_at(demand.slot_price)
        orders = [order for order in demand.sizes.orders if order.options[0].group in self._groups]
        were_enough = True
        while held < wanted:
            # An idle node that was not worth keeping for its own sake still beats a new one of its size.
            idle = {sim_node.vm_size: sim_node for sim_node in self._idle if demand.is_served_by(sim_node.option)}
            new = self._choices.spare_options(demand, orders)
            prompt = [option for option in new if option.pool.state is not PoolState.BUSY]
            options = [sim_node.option for sim_node in idle.values()] + prompt
            option = self._most_economical(demand, value, options, held, wanted - held)
            if option is None:
                return were_enough and bool(new) and prompt == new
            slots = demand.slots_per_node(option)
            if option.size.name in idle:
                self._keep(idle[option.size.name])
                held += slots
                continue
            nodes, most = 1, min(int((wanted - held) / slots), cluster.limits.at_next_price(option))
            while nodes < most and value.of_more(held + nodes * slots, slots) > option.marginal_price:
                nodes += 1
            cluster.add_nodes(option, nodes, _purchase(demand, scenarios, value.of_more(held, nodes * slots)))
            held += nodes * slots
            were_enough = False
        return were_enough

    def _most_economical(
        self, demand: DemandClass, value: ValueCurve, options: list[NodeOption], held: float, short: float
    ) -> NodeOption | None:
        """Of the options whose next node pays, the one with the most wanted slots for each dollar."""

        def economy(option: NodeOption) -> tuple[float, float]:
            used = min(demand.slots_per_node(option), max(short, 1))
            price = option.marginal_price * self._unused_room.markup_of_spare(demand, used)
            return round(used / price, 6), -option.marginal_price

        paying = [
            option for option in options if value.of_more(held, demand.slots_per_node(option)) > option.marginal_price
        ]
        return max(paying, key=economy, default=None)


def _purchase(demand: DemandClass, scenarios: ArrivalScenarios, dollars_an_hour: float) -> Purchase:
    boot = lasting(timedelta(seconds=demand.sizes.boot_s))
    came = counted(round(scenarios.expected_in_a_boot, 1), "job")
    record = f"at {counted(scenarios.neighbours, 'time')} like this in the past, {came} came within {boot}"
    return Purchase(f"expected jobs ({record} on average; the waiting saved is worth ${dollars_an_hour:.2f} an hour)")
