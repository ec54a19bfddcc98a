"""A demand class is a stream of like arrivals, with the VM sizes that suit it.

Its capacity is counted in slots: one slot is the room that its average job takes.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from catalog.sizes import VmSize
from scaling.forecast.scenarios import ArrivalHistory, ArrivalScenarios
from scaling.model.arrivals import ArrivalStream
from scaling.model.jobs import Job, Shape
from scaling.model.pools import Priority
from scaling.model.resources import Resources
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.provisioning.selection import fitting_orders
from scaling.planner.scheduling.node_template import NodeOption, NodeTemplate
from scaling.planner.scheduling.simulated_node import SimulatedNode

_SHAPES_REMEMBERED = 4096


class _BestSize(NamedTuple):
    # The size that gives a job its slot most cheaply, and what that slot costs an hour.
    size: VmSize | None
    slot_price: float
    # The hourly price of the cheapest whole node that the job fits, spot included.
    node_price: float
    # The same without spot, unless there is nothing else.
    regular_node_price: float
    # Whether any of the sizes that suit the job can be had as spot.
    has_spot: bool


def in_fixed_order(order: FallbackOrder) -> list[NodeOption]:
    """A fallback order changes with each offering's record, so what decisions share must not go by it."""
    return sorted(order.options, key=lambda option: (option.pool.offering.zones, option.pool.name))


class UnlikeOptions:
    """One option for each size and price, so that a hundred like pools cost a shape no more work than one."""

    def __init__(self) -> None:
        self._by_orders: dict[int, list[NodeOption]] = {}

    def of(self, orders: list[FallbackOrder]) -> list[NodeOption]:
        """`orders` come from `fitting_orders`, whose lists last for the whole decision."""
        if id(orders) not in self._by_orders:
            options = [in_fixed_order(order)[0] for order in orders]
            unlike = {(option.node_template.likeness, option.price_per_hour): option for option in options}
            self._by_orders[id(orders)] = list(unlike.values())
        return self._by_orders[id(orders)]


class SuitableSizes:
    """The sizes that suit a shape. One with more GPUs than it needs does not, unless cheaper: they would idle."""

    def __init__(self, context: PlanContext, shape: Shape, groups: Sequence[str], unlike: UnlikeOptions) -> None:
        self._context, self._shape, self._groups, self._unlike = context, shape, groups, unlike
        # The best size changes only with the pools, so decisions share it.
        known = context.cache.memoised(_best_sizes, size=2)(context.cluster.node_options.layout)
        best = known.get(shape)
        if best is None:
            if len(known) > _SHAPES_REMEMBERED:
                known.clear()
            best = known[shape] = self._find_best()
        self._best, self.slot_price, self.node_price, self.regular_node_price, self.has_spot = best
        self.exist = best.size is not None
        self._most_gpus = best.size.gpus if best.size else 0

    @cached_property
    def boot_s(self) -> float:
        return max(self._context.cluster.node_options.boot_s(self._best), 1.0) if self._best else 0.0

    def suit(self, option: NodeOption) -> bool:
        return option.size.gpus <= self._most_gpus

    @cached_property
    def orders(self) -> list[FallbackOrder]:
        orders = fitting_orders(self._context, [self._shape], self._groups)
        if all(option.size.gpus <= self._most_gpus for option in self._unlike.of(orders)):
            # The planner remembers what can be bought from a list that it has made.
            return orders
        return [order for order in orders if order.size.gpus <= self._most_gpus]

    def _find_best(self) -> _BestSize:
        context = self._context
        slot_prices, orders = {}, fitting_orders(context, [self._shape], self._groups)
        for option in self._unlike.of(orders):
            slots = context.cluster.pods_per_new_node(self._shape, option)
            slot_prices[option] = max(option.price_per_hour, 1e-6) / slots
        if not slot_prices:
            return _BestSize(None, 0.0, 0.0, 0.0, has_spot=False)
        highest = min(slot_prices.values()) * context.policy.tuning.same_cost
        cheapest = [option for option, price in slot_prices.items() if price <= highest]
        best = min(cheapest, key=lambda option: (option.size.gpus, slot_prices[option]))
        node_price = min(option.price_per_hour for option in slot_prices)
        regular = [option.price_per_hour for option in slot_prices if option.pool.offering.priority is Priority.REGULAR]
        suitable = [order.options[0].pool.offering for order in orders if order.size.gpus <= best.size.gpus]
        has_spot = any(offering.priority is Priority.SPOT for offering in suitable)
        return _BestSize(best.size, slot_prices[best], node_price, min(regular, default=node_price), has_spot)


def _best_sizes(_layout: object) -> dict[Shape, _BestSize]:
    """An empty table for each layout of pools."""
    return {}


class _JobMix:
    """The shapes that a stream has been bringing. It lasts until the stream's next arrival."""

    def __init__(self, stream: ArrivalStream) -> None:
        total = sum(amount for _, amount in stream.mix) * stream.unit
        # Each shape, with the slots that room for one such job counts for.
        self.weights = [(shape, amount / total * shape.resources.worth) for shape, amount in stream.mix]
        self.slots_by_room: dict[tuple[Resources, NodeTemplate], float] = {}


class DemandClass:
    def __init__(self, context: PlanContext, stream: ArrivalStream, sizes: SuitableSizes) -> None:
        self._context, self.stream, self.sizes = context, stream, sizes
        self.gpus = stream.shape.resources.gpus
        self.history = context.cache.memoised(ArrivalHistory)(stream, sizes.boot_s, context.policy.tuning)
        self.reviewed_s, self.next_review_s = self.history.review(context.now.timestamp())
        self._mix = context.cache.memoised(_JobMix)(stream)
        self._served_by: dict[NodeOption, bool] = {}

    @property
    def scenarios(self) -> ArrivalScenarios | None:
        return self.history.scenarios(self.reviewed_s)

    @property
    def ending_rate(self) -> float:
        """The chance for each second that a job which has just started ends."""
        return self.stream.endings / self.stream.running_s

    @property
    def slot_price(self) -> float:
        """Dollars an hour for the slot of an average job."""
        return self.sizes.slot_price * self.stream.unit / self.stream.shape.resources.worth

    @cached_property
    def usual_job(self) -> Job:
        """It stands for the jobs that are expected."""
        stream = self.stream
        return Job(id="", shape=stream.shape, submitted_at=self._context.now, checkpoint_s=stream.checkpoint_s)

    def takes(self, shape: Shape) -> bool:
        own = self.stream.shape
        return shape.resources.gpus == own.resources.gpus and shape.constraints == own.constraints

    def may_use(self, option: NodeOption) -> bool:
        return self.slots_per_node(option) > 0

    def is_served_by(self, option: NodeOption) -> bool:
        served = self._served_by.get(option)
        if served is None:
            served = self._served_by[option] = self.sizes.suit(option) and self.may_use(option)
        return served

    def slots_per_node(self, option: NodeOption) -> float:
        return self.slots_in(SimulatedNode.new(option), option.room)

    def slots_in(self, sim_node: SimulatedNode, room: Resources) -> float:
        """How many average jobs the node would take if it had this much room."""
        key = room, sim_node.option.node_template
        slots = self._mix.slots_by_room.get(key)
        if slots is None:
            slots = self._mix.slots_by_room[key] = self._count_slots(sim_node.option, room)
        return slots

    def _count_slots(self, option: NodeOption, room: Resources) -> float:
        is_in_use = room != option.room
        sim_node = SimulatedNode.new(option)
        sim_node.free, sim_node.placed = room, int(is_in_use)
        fit, slots = self._context.cluster.fit, 0.0
        for shape, weight in self._mix.weights:
            # A node in use is taken to hold one of these jobs, so a job that repels its like finds no slot there.
            if not (is_in_use and shape.carries & shape.repels):
                slots += weight * min(fit.count(shape, sim_node), option.pool.max_pods)
        return slots
