"""Narrows all the pools down to those that a job should be bought from now. There are three steps.

1. `fitting_orders`: the pools whose new node could run the job at all. This holds for the whole decision.
2. `available_options`: of those, the ones that no back-off or limit rules out. This changes as nodes are bought.
3. A `Chooser` takes one pool for each size, from the best tier. The caller then compares the sizes by price.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from scaling.model.devices import requests_of
from scaling.model.jobs import Shape
from scaling.model.pools import PoolState
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.options import FallbackOrder, FittingOrders, NodeOptions
from scaling.planner.provisioning.shape_classes import Templates
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.wording import Reason

if TYPE_CHECKING:
    from scaling.planner.scheduling.demand import JobGroup


def fitting_orders(context: PlanContext, shapes: Sequence[Shape], groups: Iterable[str]) -> FittingOrders:
    """The fallback orders, cut to the options whose new nodes could run each shape. Holds and limits are ignored.

    Shapes that fit the same pools get the very same list, so its id can stand for it within one decision.
    """
    cluster = context.cluster
    wanted = _Wanted(
        templates=frozenset([cluster.templates_for(shape) for shape in shapes]),
        groups=tuple(groups),
        gpus=any(shape.resources.gpus for shape in shapes),
        whole_cards=any(map(_means_whole_cards, shapes)),
        home_pools=shapes[0].constraints.home_pools if shapes else (),
    )
    known = cluster.node_options.fitting
    orders = known.get(wanted)
    if orders is None:
        orders = FittingOrders(_orders_for(cluster.node_options, wanted))
        known[wanted] = orders
    return orders


class _Wanted(NamedTuple):
    """All that the fitting orders depend on."""

    # For each shape, the new nodes that could run it.
    templates: frozenset[Templates]
    groups: tuple[str, ...]
    gpus: bool
    whole_cards: bool
    home_pools: tuple[str, ...]


def _means_whole_cards(shape: Shape) -> bool:
    """A job that asks for a GPU means a whole card, unless its claim says how much memory it wants."""
    if shape.resources.gpus:
        return True
    if not shape.resources.claims:
        return False
    requests = requests_of(shape.resources.claims)
    return not all(any("capacity" in selector for selector in request.selectors) for request in requests)


def _orders_for(node_options: NodeOptions, wanted: _Wanted) -> list[FallbackOrder]:
    orders = []
    for group in wanted.groups:
        for order in node_options.fallback_orders(group):
            options = order.options
            for templates in wanted.templates:
                options = tuple([option for option in options if option.node_template in templates])
            if options and not node_options.layout.exclusion(group, order.size):
                orders.append(FallbackOrder(order.size, order.tier, options))
    orders = orders or _drifted_homes(node_options, wanted)
    # A job that names no operating system means Linux, if there is any.
    orders = _without_if_possible(orders, lambda option: option.pool.os_type == "windows")
    if not wanted.gpus:
        # A job without GPUs waits for a CPU node rather than fall back to a GPU's price.
        orders = [order for order in orders if not order.size.gpus] or orders
    if wanted.whole_cards:
        orders = _without_if_possible(orders, lambda option: option.node_template.has_gpu_fractions)
    return orders


def _drifted_homes(node_options: NodeOptions, wanted: _Wanted) -> list[FallbackOrder]:
    """A pool that has drifted is in no fallback order, but still grows for a gang that has begun in it."""
    homes = filter(None, map(node_options.existing.get, wanted.home_pools))
    return [
        FallbackOrder(option.size, 0, (option,))
        for option in homes
        if option.pool.drift and option.group in wanted.groups
        if all(option.node_template in templates for templates in wanted.templates)
        if not node_options.layout.exclusion(option.group, option.size)
    ]


def _without_if_possible(orders: list[FallbackOrder], is_unwanted: Callable[[NodeOption], bool]) -> list[FallbackOrder]:
    """Leaves the unwanted options out, unless there are no others."""
    if not any(is_unwanted(option) for order in orders for option in order.options):
        return orders
    wanted = (replace(each, options=tuple(o for o in each.options if not is_unwanted(o))) for each in orders)
    return [order for order in wanted if order.options] or orders


def available_options(context: PlanContext, order: FallbackOrder) -> Iterator[NodeOption]:
    """The options that no hold or limit rules out. Busy pools come last, since their scale-up would wait."""
    busy: list[NodeOption] = []
    for option in order.options:
        if blocked_reason(context, option) or not context.cluster.limits.remaining(option):
            continue
        if option.pool.state is PoolState.BUSY:
            busy.append(option)
            # A step size exists to slow growth down, which a second pool would undo.
            if option.rule and option.rule.scale_step_size:
                break
        # A busy pool is worth a second pool of the same offering, but not a new pool in every other zone.
        elif not (busy and option.template_pool) or option.pool.offering == busy[0].pool.offering:
            yield option
    yield from busy


def blocked_reason(context: PlanContext, option: NodeOption) -> Reason | None:
    for name in option.rule.pools if option.rule else ():
        sibling = context.cluster.node_options.existing.get(name)
        if sibling and sibling.pool.autoscaled:
            text = f"pool {name} has the cluster autoscaler on, and both would add nodes for the same pods"
            return Reason(ReasonCode.POOL_AUTOSCALED, text)
    return option.blocked_reason


def is_out_for_now(context: PlanContext, option: NodeOption) -> bool:
    """Whether a hold, or the repair that follows a refusal, is what keeps an option from being bought."""
    why = blocked_reason(context, option)
    return why is not None and (why.code is ReasonCode.CAPACITY_HOLD or option.pool.state is PoolState.FAILED)


def in_best_tier(found: Collection[tuple[FallbackOrder, NodeOption]]) -> list[NodeOption]:
    """Each group's options of its lowest tier. A tier in which all have just been refused gives way to the next."""
    best: dict[str, tuple[bool, int]] = {}
    for order, option in found:
        rank = option.is_last_resort, order.current_tier
        best[option.group] = min(best.get(option.group, rank), rank)
    return [option for order, option in found if order.current_tier == best[option.group][1]]


def best_options(context: PlanContext, orders: Iterable[FallbackOrder]) -> list[NodeOption]:
    """One option for each size that can be had now. The limits allow at least one node of each."""
    if not isinstance(orders, FittingOrders):
        return _first_available(context, orders)
    version = context.cluster.limits.version
    if orders.best is None or orders.best[0] != version:
        orders.best = version, _first_available(context, orders)
    return list(orders.best[1])


def _first_available(context: PlanContext, orders: Iterable[FallbackOrder]) -> list[NodeOption]:
    found = []
    for order in orders:
        option = next(available_options(context, order), None)
        if option:
            found.append((order, option))
    return Chooser(context).shortlist(found)


class Chooser:
    """Chooses what to buy for some jobs. This one keeps to the fallback order; `auto` has one that weighs costs."""

    def __init__(self, context: PlanContext) -> None:
        self._context = context

    def options(self, orders: Iterable[FallbackOrder]) -> list[NodeOption]:
        """At most one of each order. A chooser with a `shortlist` of its own overrides this too."""
        return best_options(self._context, orders)

    def shortlist(self, found: Collection[tuple[FallbackOrder, NodeOption]]) -> list[NodeOption]:
        """Those that may be compared by price."""
        options = in_best_tier(found)
        with_others = {option.group for option in options if not option.is_last_resort}
        return [option for option in options if not (option.is_last_resort and option.group in with_others)]

    def pick(self, needed: Mapping[NodeOption, int]) -> NodeOption:
        """One of an order's options, given how many new nodes each would take."""
        return min(needed, key=lambda o: (o.pool.state is PoolState.BUSY, o.is_last_resort, needed[o]))

    def price(self, option: NodeOption) -> float:
        """Dollars an hour, to compare sizes by."""
        return option.effective_price

    def remark(self, option: NodeOption) -> str:
        """The figures behind a choice, if there was one to make."""
        return ""


ChooserFor = Callable[["JobGroup"], Chooser]
