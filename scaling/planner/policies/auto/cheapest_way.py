"""The cheapest way to run a job that can wait: a committed hour, or else a node of the family that costs it least.

A job with a preferred node affinity has its cheapest way among the nodes that it prefers.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from scaling.model.jobs import Shape
from scaling.model.pools import Priority
from scaling.planner.context import PlanContext
from scaling.planner.policies.auto.choice import Choices
from scaling.planner.policies.auto.families import FamilyQuote, family_of
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.provisioning.selection import fitting_orders
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_template import NodeOption


def preferred_shape(context: PlanContext, shape: Shape, groups: Sequence[str]) -> Shape:
    """The shape, bound to the heaviest of its preferences that some new node would meet."""
    for term in shape.constraints.preferred:
        constraints = replace(shape.constraints, selectors=(*shape.constraints.selectors, (term,)), preferred=())
        narrowed = replace(shape, constraints=constraints)
        if fitting_orders(context, [narrowed], groups):
            return narrowed
    return shape


class CheapestWay:
    def __init__(self, forecast: ForecastContext, choices: Choices, job_group: JobGroup) -> None:
        self._forecast, self._context, self._job_group = forecast, forecast.context, job_group
        shape = job_group.shape
        self.members = sum(each.nodes * count for each, count in job_group.roles[0].parts)
        preferred = preferred_shape(self._context, shape, forecast.groups)
        # Every pool that could run the jobs, and those of them that the jobs prefer.
        self.all_options = self._options_for(shape)
        self.preferred = self.all_options if preferred is shape else self._options_for(preferred)

        job = job_group.jobs[0]
        self._choice = choices.of_job(job if job.shape is preferred else replace(job, shape=preferred), self.members)
        self.quotes = self._cheapest_families()
        families = {quote.family.key for quote in self.quotes}
        # The pools that are the cheapest way once the commitments are full.
        self.paid = frozenset(option for option in self.preferred if family_of(option) in families)

    @property
    def is_spot(self) -> bool:
        return bool(self.quotes) and self.quotes[0].family.priority is Priority.SPOT

    @cached_property
    def pool(self) -> NodeOption | None:
        """The pool that stands for the paid way."""
        names = [pool.name for pool in self.quotes[0].family.pools] if self.quotes else []
        of_size = [option for option in self.paid if option.pool.name in names] or self.paid
        return min(of_size, key=lambda option: (option.template_pool is not None, option.pool.name), default=None)

    def describe_commitment(self) -> tuple[str, str]:
        """What a job waits for if it waits for a committed hour, and the figures."""
        price = self.quotes[0].family.slot_price if self.quotes else self._sizes_price()
        return "a committed hour", f"$0.00 against ${price * self.members:,.2f} an hour"

    def describe_paid(self) -> tuple[str, str]:
        """What a job waits for otherwise, and the figures."""
        price = (self.quotes[0].family.slot_price if self.quotes else self._sizes_price()) * self.members
        if len(self.preferred) < len(self.all_options):
            return "a node that it prefers", f"${price:,.2f} an hour"
        dearer = [
            quote.family.slot_price * self.members
            for quote in self._choice.quotes
            if quote not in self.quotes and quote.family.slot_price * self.members > price
            if not (self.is_spot and quote.family.priority is Priority.SPOT)
        ]
        if dearer:
            awaited = "spot" if self.is_spot else str(self.quotes[0].family)
            return awaited, f"${price:,.2f} against ${min(dearer):,.2f} an hour"
        return "room on a node", f"another would cost ${price:,.2f} an hour, its boot included"

    def _sizes_price(self) -> float:
        return self._forecast.sizes(self._job_group.shape).slot_price

    def _options_for(self, shape: Shape) -> frozenset[NodeOption]:
        return fitting_orders(self._context, [shape], self._forecast.groups).options

    def _cheapest_families(self) -> list[FamilyQuote]:
        """The cheapest comes first. One that has run out counts, but not one that a quota or the like rules out."""
        cluster, quotes = self._context.cluster, self._choice.quotes
        if len(quotes) < 2:
            return quotes
        with_nodes = {family_of(option) for option in self.preferred if cluster.node_counts[option.pool.name]}
        quotes = [each for each in quotes if each.family.key in with_nodes or self._choice.is_allowed(each.family)]
        quotes = quotes or self._choice.quotes
        # A group's strict order of priorities stands.
        best_tiers: dict[str, int] = {}
        for quote in sorted(quotes, key=lambda quote: quote.family.tier):
            best_tiers.setdefault(quote.family.key.group, quote.family.tier)
        costs = {each: self._cost(each) for each in quotes if each.family.tier == best_tiers[each.family.key.group]}
        highest = min(costs.values()) * self._forecast.tuning.same_cost
        return sorted((quote for quote, cost in costs.items() if cost <= highest), key=costs.__getitem__)

    def _cost(self, quote: FamilyQuote) -> float:
        """Jobs that are too few to fill a node pay for all of it."""
        family = quote.family
        slots = family.pools[0].offering.price_per_hour(family.size) / family.slot_price
        return quote.if_granted * max(slots / (self._job_group.left * self.members), 1)
