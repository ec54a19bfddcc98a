"""Which priority, family, zone and size `auto` buys: the one with the least `node_cost` for the jobs at hand.

The scheduler decides which waiting job gets which node, so the jobs of one shape are judged together. Where there is
no spot and nothing has been refused, only price and unused room differ, and no zone is looked at.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from scaling.model.availability import Lifetime
from scaling.model.jobs import Job, Shape
from scaling.model.pools import PoolState
from scaling.planner.policies.auto.demand_classes import DemandClass
from scaling.planner.policies.auto.families import (
    Family,
    FamilyOutlook,
    FamilyQuote,
    ZoneForecast,
    ZoneForecasts,
    cost_of_buying,
    family_of,
    find_families,
    slot_price,
)
from scaling.planner.policies.auto.forecast_context import ForecastContext, undecided
from scaling.planner.policies.auto.node_cost import Quote, Work, lengths_of, node_cost
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.provisioning.selection import (
    Chooser,
    available_options,
    blocked_reason,
    in_best_tier,
    is_out_for_now,
)
from scaling.planner.scheduling.demand import JobGroup, remark_on
from scaling.planner.scheduling.node_template import FamilyKey, NodeOption

_SHAPES_REMEMBERED = 4096


class LeastExpectedCost(Chooser):
    """Chooses among the ways to run some like jobs."""

    def __init__(
        self, forecast: ForecastContext, zones: ZoneForecasts, jobs: Sequence[Job], shape: Shape, members: int
    ):
        """A gang's price of waiting is shared among its `members`."""
        super().__init__(forecast.context)
        self._forecast, self._zones, self._jobs, self._shape = forecast, zones, jobs, shape
        self._sizes = forecast.sizes(shape)
        work = work_of(forecast, jobs, self._sizes.boot_s, members)
        self.work = work.next_stretch() if all(job.can_be_moved for job in forecast.sample(jobs)) else work
        # The only family to ask, while the jobs are waiting for it.
        self.awaited: FamilyKey | None = None
        # The families whose room the jobs have passed over, and so have no more of bought.
        self.barred: Collection[FamilyKey] = ()
        self._prices: dict[NodeOption, float] = {}
        self._costs_of_buying: dict[Family, float] = {}

    @cached_property
    def is_overdue(self) -> bool:
        return any(self._forecast.deadline(job) <= self._context.now for job in self._jobs)

    @cached_property
    def families(self) -> Mapping[FamilyKey, Family]:
        return _families_for(self._forecast, self._shape)

    @cached_property
    def quotes(self) -> list[FamilyQuote]:
        return [FamilyQuote(self._zones, family, self.work) for family in self.families.values()]

    def outlook(self, family: Family) -> FamilyOutlook:
        return self._zones.outlook(family)

    def rivals(self, family: Family) -> list[FamilyQuote]:
        """The families that may be weighed against this one, and itself."""
        return [quote for quote in self.quotes if quote.family.competes_with(family)]

    def is_allowed(self, family: Family) -> bool:
        """Whether the limits, and all else but a passing lack of capacity, let a node of the family be bought."""
        context = self._context
        for order in self._sizes.orders:
            if family_of(order.options[0]) != family.key:
                continue
            for option in order.options:
                is_blocked = blocked_reason(context, option) and not is_out_for_now(context, option)
                if not is_blocked and context.cluster.limits.remaining(option) >= self._shape.nodes:
                    return True
        return False

    def uptime_of(self, option: NodeOption) -> Lifetime | None:
        return self._zone(option).uptime

    def cost_on_ready_node(self, option: NodeOption) -> float:
        """At the family's price for a slot, since a node that is too large is no reason to change family."""
        price = self.families[family_of(option)].slot_price
        return node_cost(self.work, price, uptime=self.uptime_of(option)).on_ready_node

    def cheaper_than(self, option: NodeOption, paid_for_s: float = 0) -> FamilyQuote | None:
        """Another family whose new node, boot and all, is expected to cost less than this option's ready one.

        Other jobs keep the ready node for `paid_for_s` anyway, so that time costs nothing.
        """
        own, work = self.families.get(family_of(option)), self.work
        if own is None or option.is_covered:
            return None
        others = [family for family in self.families.values() if family is not own and family.competes_with(own)]
        if not others:
            return None
        free_s = sum(min(length_s, paid_for_s) * chance for length_s, chance in work.lengths)
        staying = self.cost_on_ready_node(option) - own.slot_price * free_s / 3600
        # Two bounds spare most decisions a look at the zones, and then at the limits.
        lowest_price = min(family.slot_price for family in others)
        if staying <= node_cost(work, lowest_price).if_granted + work.waiting_cost(work.boot_s):
            return None
        if own not in self._costs_of_buying:
            self._costs_of_buying[own] = cost_of_buying(self.rivals(own), work)
        if staying <= self._costs_of_buying[own]:
            return None
        rivals = [quote for quote in self.rivals(own) if quote.family is own or self.is_allowed(quote.family)]
        best = min(rivals, key=lambda quote: min(quote.by_asking_now, quote.by_waiting))
        return best if best.family is not own and cost_of_buying(rivals, work) < staying else None

    def options(self, orders: Iterable[FallbackOrder]) -> list[NodeOption]:
        found = []
        for order in orders:
            family = family_of(order.options[0])
            if (self.awaited in (None, family) and family not in self.barred) or order.is_reserved:
                available = dict.fromkeys(available_options(self._context, order), 1)
                if available:
                    found.append((order, self.pick(available)))
        return self.shortlist(found)

    def shortlist(self, found: Collection[tuple[FallbackOrder, NodeOption]]) -> list[NodeOption]:
        """Last resorts stay in, since the chance of a refusal is in their price."""
        return self._worth_asking(in_best_tier(found))

    def pick(self, needed: Mapping[NodeOption, int]) -> NodeOption:
        costs = {}
        for option in self._worth_asking(needed):
            # A busy pool's operation has about half a boot to go.
            is_busy = option.pool.state is PoolState.BUSY
            costs[option] = needed[option] * (
                self._price(option, self.work.boot_s / 2) if is_busy else self.price(option)
            )
        # Options that cost the same keep their configured order.
        highest = min(costs.values()) * self.work.tuning.same_cost
        return next(option for option, cost in costs.items() if cost <= highest)

    def price(self, option: NodeOption) -> float:
        if option.free_nodes:
            return self._price(option, 0)  # It changes as nodes are bought.
        if option not in self._prices:
            self._prices[option] = self._price(option, 0)
        return self._prices[option]

    def remark(self, option: NodeOption) -> str:
        own = self.families.get(family_of(option))
        others = [quote for quote in self.rivals(own) if quote.family is not own] if own else []
        if own is None or option.is_reserved or not others:
            return remark_on(self._context, self._jobs)
        other, offering = min(others, key=lambda quote: quote.family.slot_price), option.pool.offering
        other_price = option.price_per_hour * other.family.slot_price / own.slot_price
        where = f" in zone {offering.zone}" if offering.zones else ""
        prices = f"${option.price_per_hour:.2f} an hour against ${other_price:.2f} for the same on {other.family}"
        figures = [self.work.describe()]
        if self.uptime_of(option):
            figures.append(f"{self.work.risk(self.uptime_of(option)).chance:.0%} risk of eviction")
        if other_price < option.price_per_hour:
            zone = other.outlook.likeliest_zone
            figures.append(f"{zone.chance:.0%} chance of getting the cheaper one")
            if zone.uptime:
                figures[-1] += f" and {self.work.risk(zone.uptime).chance:.0%} risk of eviction there"
        return f"chose {offering.priority}{where} at {prices}: {', '.join(figures)}"

    def _worth_asking(self, options: Collection[NodeOption]) -> list[NodeOption]:
        """Past `max_wait`, a zone that is more likely to refuse than not is asked only if there is no other."""
        if not self.is_overdue:
            return list(options)
        likely = [option for option in options if option.is_reserved or self._quote(option).chance >= 0.5]
        return likely or list(options)

    def _zone(self, option: NodeOption) -> ZoneForecast:
        return self._zones.of(family_of(option), option.pool)

    def _quote(self, option: NodeOption) -> Quote:
        return self._zone(option).quote(self.work, option.size, slot_price(self._context, self._shape, option))

    def _price(self, option: NodeOption, delay_s: float) -> float:
        """The node's hourly price, raised in the proportion that evictions, refusals and delay add to its cost."""
        if option.is_reserved:
            return option.marginal_price
        record = option.record
        if record and record.boot_s:
            delay_s += max(record.boot_s - self.work.boot_s, 0)
        quote = self._quote(option)
        return option.marginal_price * (quote.total + self.work.waiting_cost(delay_s)) / (quote.run + quote.boot)


def _families_for(forecast: ForecastContext, shape: Shape) -> dict[FamilyKey, Family]:
    """The families change only with the pools, so decisions share them."""
    context = forecast.context
    known = context.cache.memoised(_families_by_shape, size=2)(context.cluster.node_options.layout)
    families = known.get(shape)
    if families is None:
        if len(known) > _SHAPES_REMEMBERED:
            known.clear()
        families = known[shape] = find_families(context, shape, forecast.sizes(shape).orders)
    return families


def _families_by_shape(_layout: object) -> dict[Shape, dict[FamilyKey, Family]]:
    """An empty table for each layout of pools."""
    return {}


def work_of(forecast: ForecastContext, jobs: Sequence[Job], boot_s: float, members: int) -> Work:
    sample, evicted = forecast.sample(jobs), forecast.context.snapshot.evicted_jobs
    remembered = forecast.context.cache.memoised(lengths_of, 1024)
    chances: dict[float, float] = {}
    for job in sample:
        run_time = forecast.run_times.of(job)
        for length_s, chance in remembered(
            run_time, job.checkpoint_s, evicted.get(job.work_id or job.id), forecast.tuning
        ):
            chances[length_s] = chances.get(length_s, 0) + chance / len(sample)
    starts = [start for start in map(forecast.latest_start, sample) if start and start > forecast.context.now]
    return Work(
        lengths=tuple(chances.items()),
        checkpoint_s=max(job.checkpoint_s or math.inf for job in sample),
        wait_price=forecast.mean_wait_price(jobs) / members,
        boot_s=boot_s,
        tuning=forecast.tuning,
        free_s=min(map(forecast.free_s, sample)) if starts else 0,
        slack_s=max(min(starts).timestamp() - forecast.now_s - boot_s, 0) if starts else None,
    )


class Choices:
    """The choices of the waiting jobs and of the expected ones, in one decision."""

    def __init__(self, forecast: ForecastContext) -> None:
        self._forecast, self._context = forecast, forecast.context
        has_spot = self._context.cluster.node_options.layout.has_spot
        # Whether a node may be evicted or refused.
        self.has_risks = has_spot or bool(self._context.snapshot.availability)
        self._zones = ZoneForecasts(self._context)
        # A group's choice is made anew once some of its jobs have been placed.
        self._of_groups: dict[tuple[JobGroup, int], LeastExpectedCost] = {}
        self._barred: dict[JobGroup, set[FamilyKey]] = {}
        # A job's choice is made anew once it has been pressed. The choice keeps the job, so no other takes its id.
        self._of_jobs: dict[tuple[int, int, float], LeastExpectedCost] = {}

    def chooser(self, job_group: JobGroup) -> Chooser:
        return self.of_group(job_group) if self.has_risks else Chooser(self._context)

    def of_group(self, job_group: JobGroup) -> LeastExpectedCost:
        key = job_group, sum(job_group.decided.values())
        if key not in self._of_groups:
            jobs = [job for job, _ in undecided(job_group)] or job_group.jobs[-1:]
            members = sum(shape.nodes * count for shape, count in job_group.parts)
            self._of_groups[key] = LeastExpectedCost(self._forecast, self._zones, jobs, job_group.shape, members)
        self._of_groups[key].barred = self._barred.get(job_group, ())
        return self._of_groups[key]

    def bar(self, job_group: JobGroup, family: FamilyKey) -> None:
        self._barred.setdefault(job_group, set()).add(family)

    def of_job(self, job: Job, members: int) -> LeastExpectedCost:
        """Of one job alone, or of the gang of so many that it stands for."""
        key = id(job), members, self._forecast.free_s(job)
        if key not in self._of_jobs:
            self._of_jobs[key] = LeastExpectedCost(self._forecast, self._zones, [job], job.shape, members)
        return self._of_jobs[key]

    def of_class(self, demand: DemandClass) -> LeastExpectedCost:
        return self.of_job(demand.usual_job, 1)

    def outlooks(self, shape: Shape) -> list[FamilyOutlook]:
        """Of the families that could run the shape."""
        return [self._zones.outlook(family) for family in _families_for(self._forecast, shape).values()]

    def spare_options(self, demand: DemandClass, orders: Sequence[FallbackOrder]) -> list[NodeOption]:
        """What a spare may be bought from: the family that an expected job would get its node in."""
        if not self.has_risks:
            return Chooser(self._context).options(orders)
        choice = self.of_class(demand)
        options = [option for option in choice.options(orders) if demand.may_use(option)]
        best = min(options, key=lambda option: choice.price(option) / demand.slots_per_node(option), default=None)
        if best is None or choice.cheaper_than(best):
            return []
        return [option for option in options if family_of(option) == family_of(best)]
