"""The ledger: which VMs the reservations and savings plans pay for.

Azure matches them to usage hour by hour. Reservations go first, then savings plans, which take the usage with the
largest discount first. Neither covers spot, and what an hour leaves unused is lost. `match` is that rule for one hour.

Given the VM-hours of an hour that is over, it is the bill, as the meter and a replay settle it. Given the VMs that are
running, it is the next hour if nothing changes, which is what the planner and the meter's rates go by.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

HOUR = timedelta(hours=1)


class Rental(NamedTuple):
    """Like regular VMs: how many are running, or else their hours."""

    region: str
    vm_size: str
    price_per_hour: float
    vms: float
    # Both are empty for another cluster's, and the group is for a pool that is in none.
    pool: str = ""
    group: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Commitment:
    """So much an hour that is paid for whether it is used or not."""

    name: str
    # VMs for a reservation, and dollars for a savings plan.
    amount: float
    is_savings_plan: bool = False
    # What all of it costs for an hour, if that is known.
    dollars_per_hour: float | None = None
    # `None` is any. Only a group's `reserved` is for one pool, and it takes that pool's size.
    region: str | None = None
    pool: str | None = None
    # A reservation's sizes in lower case, each with how many of its VMs one VM of that size takes.
    ratios: Mapping[str, float] = field(default_factory=dict)
    # A savings plan's discounts as shares of the price: the usual one, and by size in lower case.
    discount: float = 0
    discounts: Mapping[str, float] = field(default_factory=dict)
    starts_at: datetime | None = None
    ends_at: datetime | None = None

    def is_in_force(self, at: datetime) -> bool:
        return (self.starts_at is None or self.starts_at <= at) and (self.ends_at is None or at < self.ends_at)

    def hours_in_force(self, since: datetime, until: datetime) -> float:
        start, end = max(since, self.starts_at or since), min(until, self.ends_at or until)
        return max((end - start) / HOUR, 0)

    def discount_on(self, rental: Rental) -> float:
        return self.discounts.get(rental.vm_size.lower(), self.discount)

    def taken_by(self, rental: Rental) -> float:
        """How much of the amount one such VM takes; 0 if this does not cover it."""
        if self.is_savings_plan:
            return rental.price_per_hour * (1 - self.discount_on(rental))
        if self.pool is not None:
            return 1 if rental.pool == self.pool else 0
        return self.ratios.get(rental.vm_size.lower(), 0) if self.region in (None, rental.region) else 0


def reservation_of_pool(pool: str, nodes: int) -> Commitment:
    return Commitment(name=f"pool {pool}", amount=nodes, pool=pool)


def in_force(commitments: Iterable[Commitment], at: datetime) -> list[Commitment]:
    """In the order in which they apply. A narrow reservation goes before a wide one, which has other uses."""
    current = [each for each in commitments if each.is_in_force(at)]
    return sorted(current, key=lambda each: (each.is_savings_plan, len(each.ratios), -each.discount, each.name))


@dataclass(slots=True)
class Match:
    """What the commitments do for one rental."""

    rental: Rental
    covered_vms: float = 0
    # By commitment, how much of its amount went on this.
    used: dict[str, float] = field(default_factory=dict)

    @property
    def uncovered_vms(self) -> float:
        return self.rental.vms - self.covered_vms

    @property
    def share(self) -> float:
        # Rounding keeps a VM that is wholly covered from costing a trillionth of a dollar.
        return round(self.covered_vms / self.rental.vms, 12) if self.rental.vms else 0


def match(commitments: Sequence[Commitment], rentals: Iterable[Rental]) -> list[Match]:
    """One for each rental. `commitments` are as `in_force` gives them.

    Rentals with the same claim on a commitment get the same share of it. So the order of the rentals does not matter,
    and clusters that each work this out for themselves agree.
    """
    matches = [Match(rental) for rental in rentals]
    for commitment in commitments:
        by_discount: dict[float, list[Match]] = defaultdict(list)
        for each in matches:
            if each.uncovered_vms > 0 and commitment.taken_by(each.rental):
                by_discount[commitment.discount_on(each.rental)].append(each)
        left = commitment.amount
        for _, alike in sorted(by_discount.items(), key=lambda pair: -pair[0]):
            left -= _share_out(commitment, left, alike)
    return matches


def _share_out(commitment: Commitment, amount: float, matches: Sequence[Match]) -> float:
    """Returns how much of the amount they took."""
    wanted = sum(each.uncovered_vms * commitment.taken_by(each.rental) for each in matches)
    taken = min(amount, wanted)
    for each in matches if taken else ():
        vms = each.uncovered_vms * (taken / wanted)
        each.covered_vms += vms
        each.used[commitment.name] = vms * commitment.taken_by(each.rental)
    return taken


def added_up(rentals: Iterable[Rental], times: float = 1) -> tuple[Rental, ...]:
    """One rental for all that differ only in their number."""
    vms: dict[Rental, float] = defaultdict(float)
    for rental in rentals:
        vms[rental._replace(vms=0)] += rental.vms * times
    return tuple(kind._replace(vms=number) for kind, number in sorted(vms.items()) if number)


def beyond(rentals: Iterable[Rental], counted: Iterable[Rental]) -> tuple[Rental, ...]:
    """Without those that have been counted already."""
    return tuple(rental for rental in added_up((*rentals, *added_up(counted, -1))) if rental.vms > 0)


def hour_of(at: datetime) -> datetime:
    return at.replace(minute=0, second=0, microsecond=0)


def by_hour(since: datetime, until: datetime) -> Iterator[tuple[datetime, float]]:
    """The start of each hour of the clock that the period touches, with the part of that hour that it takes."""
    hour = hour_of(since)
    while max(hour, since) < until:
        yield hour, (min(until, hour + HOUR) - max(since, hour)) / HOUR
        hour += HOUR
