"""What each VM family would cost a job now, zone by zone.

The sizes of a family share their hosts, so they run out together. Here a family is taken at one priority and in one
group: spot A100s are one, and regular A100s another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from catalog.sizes import VmSize
from scaling.model.availability import TOGETHER, Availability, Lifetime
from scaling.model.jobs import Shape
from scaling.model.pools import Pool, Priority
from scaling.planner.context import PlanContext
from scaling.planner.policies.auto.demand_classes import in_fixed_order
from scaling.planner.policies.auto.node_cost import Quote, Work, node_cost
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.scheduling.node_template import FamilyKey, NodeOption

_NOTHING_KNOWN = Availability(at=datetime.min.replace(tzinfo=UTC))


def family_of(option: NodeOption) -> FamilyKey:
    return option.node_template.family


@dataclass(frozen=True, slots=True, eq=False)
class Family:
    """As one shape meets it: by the size that gives that shape its slot most cheaply."""

    key: FamilyKey
    tier: int
    size: VmSize
    slot_price: float
    # One for each zone.
    pools: tuple[Pool, ...]

    @property
    def priority(self) -> Priority:
        return self.pools[0].offering.priority

    def competes_with(self, other: "Family") -> bool:
        """Groups and tiers keep their strict order."""
        return self.key.group == other.key.group and self.tier == other.tier

    def __str__(self) -> str:
        return f"{self.priority} {self.size.name}"


def find_families(context: PlanContext, shape: Shape, orders: Sequence[FallbackOrder]) -> dict[FamilyKey, Family]:
    """At list prices, since commitments are filled first whatever the rest cost. A `reserved` pool is in none."""
    families: dict[FamilyKey, Family] = {}
    for order in sorted(orders, key=lambda order: order.size.cpus):
        if order.tier < 0:
            continue
        options = in_fixed_order(order)
        key, price = family_of(options[0]), slot_price(context, shape, options[0])
        if key not in families or price * context.policy.tuning.same_cost < families[key].slot_price:
            pools = {option.pool.offering: option.pool for option in options}
            families[key] = Family(key, order.tier, order.size, price, tuple(pools.values()))
    return families


def slot_price(context: PlanContext, shape: Shape, option: NodeOption) -> float:
    return option.list_price / max(context.cluster.pods_per_new_node(shape, option), 1)


class ZoneForecast(NamedTuple):
    """What is expected of one family in one zone."""

    # That a request is granted.
    chance: float
    # How long it would stay up; `None` for regular nodes, which stay when the zone runs out.
    uptime: Lifetime | None
    # If it is down: the chance for each second that it comes back, and when it is next worth a request.
    return_rate: float
    retry_at: datetime
    # How long it was to be left for, from when it was last seen.
    rest: timedelta
    # The CPUs of the smallest size that it has refused.
    refused_cpus: int

    def quote(self, work: Work, size: VmSize, price: float) -> Quote:
        chance = self.chance
        if size.cpus < self.refused_cpus:
            chance = max(chance, work.tuning.chance_of_smaller)
        return node_cost(work, price, uptime=self.uptime, chance=chance)


class FamilyOutlook:
    """What is expected of one family over all its zones, whatever the work."""

    def __init__(self, context: PlanContext, family: Family, zones: list[ZoneForecast]) -> None:
        self.zones, self._tuning = zones, context.policy.tuning
        self.likeliest_zone = max(zones, key=lambda zone: zone.chance)
        # The zones that are not in back-off.
        self.open_zones: list[ZoneForecast] = []
        self._retries = []
        for pool, zone in zip(family.pools, zones, strict=True):
            holds = context.snapshot.holds
            held_until = [hold.until for hold in holds if hold.covers(pool.offering, family.size, subnet=pool.subnet)]
            self._retries.append(max([zone.retry_at, *held_until]))
            if not held_until:
                self.open_zones.append(zone)
        # When the first zone is worth a request.
        self.retry_at = min(self._retries)
        # How long it takes for some zone to grant a request, at the rate at which they are coming back just now.
        # Zones tend to come back together, so the others add only part of their rates to the fastest's.
        rates = [zone.return_rate for zone in zones]
        rate = max(rates) + (1 - TOGETHER) * (sum(rates) - max(rates))
        self.back_in_s = max(1 / rate, (self.retry_at - context.now).total_seconds()) + self._tuning.refusal_s

    @property
    def unhurried_retry_at(self) -> datetime:
        """As `retry_at`, for work whose delay costs little. A refusal holds up the pool, and jobs that count on it."""
        further_rests = self._tuning.unhurried_rests - 1
        zones = zip(self._retries, self.zones, strict=True)
        return min(max(retry_at, zone.retry_at + further_rests * zone.rest) for retry_at, zone in zones)


class ZoneForecasts:
    def __init__(self, context: PlanContext) -> None:
        self._context = context
        self._zones: dict[tuple[str, tuple[str, ...]], ZoneForecast] = {}
        self._outlooks: dict[Family, FamilyOutlook] = {}

    def of(self, family: FamilyKey, pool: Pool) -> ZoneForecast:
        key = family.availability_key, pool.offering.zones
        if key not in self._zones:
            context, offering = self._context, pool.offering
            known = context.snapshot.availability.get(family.availability_key, _NOTHING_KNOWN)
            # A forecast stands still for a minute unless there is news, so that decisions can share it.
            as_of = max(known.at, context.now.replace(second=0, microsecond=0))
            forecast = context.cache.memoised(_forecast_zone, 256)
            self._zones[key] = forecast(known, offering.zone or "", as_of, offering.priority)
        return self._zones[key]

    def outlook(self, family: Family) -> FamilyOutlook:
        if family not in self._outlooks:
            zones = [self.of(family.key, pool) for pool in family.pools]
            self._outlooks[family] = FamilyOutlook(self._context, family, zones)
        return self._outlooks[family]


def _forecast_zone(known: Availability, zone: str, now: datetime, priority: Priority) -> ZoneForecast:
    is_spot = priority is Priority.SPOT
    retry_at, rest, refused_cpus = now, timedelta(0), 0
    spell = known.zones.get(zone)
    if spell and not spell.up:
        rest = known.rest(zone)
        retry_at, refused_cpus = spell.seen_at + rest, spell.refused_cpus
    return ZoneForecast(
        # Regular nodes that have never been refused are taken to be there.
        chance=known.chance(zone, now) if is_spot or known.zones else 1.0,
        uptime=known.lifetime(zone, now, up=True) if is_spot else None,
        return_rate=known.lifetime(zone, now, up=False).rate,
        retry_at=retry_at,
        rest=rest,
        refused_cpus=refused_cpus,
    )


class FamilyQuote:
    """What a new node of one family would cost some work."""

    def __init__(self, zones: ZoneForecasts, family: Family, work: Work) -> None:
        self.family, self.outlook, self._work = family, zones.outlook(family), work
        self.if_granted = node_cost(work, family.slot_price, uptime=self.outlook.likeliest_zone.uptime).if_granted

    @cached_property
    def quotes(self) -> list[Quote]:
        """Of the zones that are not in back-off."""
        return [zone.quote(self._work, self.family.size, self.family.slot_price) for zone in self.outlook.open_zones]

    @property
    def by_asking_now(self) -> float:
        return min((quote.total for quote in self.quotes), default=math.inf)

    @property
    def by_waiting(self) -> float:
        return self.if_granted + self._work.waiting_cost(self.outlook.back_in_s)


def cost_of_buying(families: Sequence[FamilyQuote], work: Work) -> float:
    """What the work is expected to cost on a new node, with the wait for its boot.

    The zones are asked in turn, cheapest first, until one grants the request or it is cheaper to wait for one.
    """
    by_waiting = min(family.by_waiting for family in families)
    zones = [(quote, family) for family in families for quote in family.quotes if quote.total < by_waiting]
    cost, still_refused = 0.0, 1.0
    asked = set()
    for quote, family in sorted(zones, key=lambda zone: zone[0].total):
        # A family's zones tend to run out together, so one refusal lowers the chance of the rest.
        chance = quote.chance * (1 - TOGETHER) if family in asked else quote.chance
        cost += still_refused * (chance * quote.if_granted + (1 - chance) * quote.per_refusal)
        still_refused *= 1 - chance
        asked.add(family)
    return cost + still_refused * by_waiting + work.waiting_cost(work.boot_s)
