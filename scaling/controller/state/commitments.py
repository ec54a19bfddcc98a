"""The meter's account with the commitments.

Within an hour, nodes are metered as if the hour would go on as it is now. That is not quite Azure's rule: eight VMs for
half an hour fill four reserved ones, and another cluster may have begun to use them a moment ago. So an hour that is
over is *settled*: the ledger is applied to all the clusters' VM-hours, and the difference is recorded.

Clusters never wait for each other. Each reports a `SharedUse` to `controller/ledger.py` when its VMs change, and reads
the others' about once a minute. Soon after an hour's end all have the same figures for it, and so their shares add up
to no more than the whole.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from scaling.controller.state.refusals import Refund
from scaling.model.commitments import HOUR, Commitment, Match, Rental, added_up, by_hour, hour_of, in_force, match
from scaling.model.usage import Correction, Cover

# By then the other clusters have published what they ran in the hour.
_SETTLED_AFTER = timedelta(minutes=5)
# How far back a cluster's published use goes. An hour that could not be settled by then stays as it was metered.
HOURS_KEPT = timedelta(hours=48)
# While the other clusters' use cannot be read, the last reading is trusted for this long.
_READING_LASTS = timedelta(minutes=5)
# Of one commitment. Beyond this the oldest are forgotten.
_MAX_LISTINGS = 20


class Listing(NamedTuple):
    """An amount that the configuration has given a commitment, which holds until the next."""

    since: datetime
    amount: float


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedUse:
    """One cluster's VMs, as the others need to know them. A cluster that falls silent is taken to keep them."""

    since: datetime
    running: tuple[Rental, ...] = ()
    # By the start of each hour, the VM-hours before `since`.
    hours: Mapping[datetime, tuple[Rental, ...]] = field(default_factory=dict)

    def in_hour(self, hour: datetime, until: datetime) -> tuple[Rental, ...]:
        share = max((min(until, hour + HOUR) - max(self.since, hour)) / HOUR, 0)
        return added_up((*self.hours.get(hour, ()), *added_up(self.running, share)))

    def then(self, running: tuple[Rental, ...], now: datetime) -> "SharedUse":
        hours = {hour: self.in_hour(hour, now) for hour, _ in by_hour(now - HOURS_KEPT, now)}
        return SharedUse(since=now, running=running, hours={hour: each for hour, each in hours.items() if each})

    def without(self, rentals: Sequence[Rental], since: datetime, now: datetime) -> "SharedUse":
        """As if those VMs had not run in that period."""
        use = self.then(self.running, now)
        hours = dict(use.hours)
        for hour, share in by_hour(since, now):
            if hour in hours:
                hours[hour] = added_up((*hours[hour], *added_up(rentals, -share)))
        return replace(use, hours=hours)


@dataclass(frozen=True, slots=True)
class OtherClusters:
    uses: tuple[SharedUse, ...]
    # `None` if they could not be read yet.
    read_at: datetime | None
    # Why the latest try to read them failed, if it did.
    fault: str = ""

    @property
    def running(self) -> tuple[Rental, ...]:
        return added_up(rental for use in self.uses for rental in use.running)

    def is_unknown(self, now: datetime) -> bool:
        return bool(self.fault) and (self.read_at is None or now - self.read_at > _READING_LASTS)


@dataclass(frozen=True, slots=True)
class _OpenHour:
    vm_hours: tuple[Rental, ...] = ()
    # What the meter has taken to be covered.
    metered: Cover = field(default_factory=Cover)

    def plus(self, running: Iterable[Rental], cover_per_hour: Cover, hours: float) -> "_OpenHour":
        vm_hours = added_up((*self.vm_hours, *added_up(running, hours)))
        return _OpenHour(vm_hours, self.metered.plus(cover_per_hour.scaled(hours)))


@dataclass(slots=True, kw_only=True)
class Account:
    """The first three have held since `at`, and the open hours are counted up to then."""

    at: datetime
    running: tuple[Rental, ...] = ()
    cover_per_hour: Cover = field(default_factory=Cover)
    # By pool, the share of its price that is covered.
    shares: dict[str, float] = field(default_factory=dict)
    open_hours: dict[datetime, _OpenHour] = field(default_factory=dict)
    shared_use: SharedUse | None = None
    # By commitment, oldest first. Its use before the first is not known.
    listings: dict[str, tuple[Listing, ...]] = field(default_factory=dict)
    # The hour in which the state was lost. Settling only the rest of it would apply the commitments to it twice.
    lost_hour: datetime | None = None

    @property
    def unsettled_since(self) -> datetime:
        return min([hour_of(self.at), *self.open_hours])

    def take(
        self, running: Sequence[Rental], commitments: Sequence[Commitment], others: OtherClusters | None, now: datetime
    ) -> None:
        """Notes what is running now. While that and its cover stay the same, nothing changes, which spares a write."""
        self.listings = {each.name: self._listings_of(each, now) for each in commitments}
        elsewhere = others.running if others else ()
        matches = match(in_force(commitments, now), [*running, *elsewhere])[: len(running)]
        cover = _cover_of(matches)
        if (tuple(running), cover) != (self.running, self.cover_per_hour):
            self._count_until(now)
            self.running, self.cover_per_hour = tuple(running), cover
            self.shares = {each.rental.pool: each.share for each in matches if each.share}
        shared = beyond_own_pools(running, commitments) if others else ()
        if self.shared_use is None:
            # Even with nothing running, since a row from before the state was lost may say otherwise.
            self.shared_use = SharedUse(since=now, running=shared) if others else None
        elif shared != self.shared_use.running:
            self.shared_use = self.shared_use.then(shared, now)

    def _listings_of(self, commitment: Commitment, now: datetime) -> tuple[Listing, ...]:
        listings = self.listings.get(commitment.name, ())
        if listings and listings[-1].amount == commitment.amount:
            return listings
        return (*listings, Listing(now, commitment.amount))[-_MAX_LISTINGS:]

    def offered(self, commitment: Commitment, since: datetime, until: datetime) -> float:
        """How much of it there was to use in a period: VM-hours of a reservation, or dollars of a savings plan."""
        total = 0.0
        for listing in reversed(self.listings.get(commitment.name, ())):
            total += listing.amount * commitment.hours_in_force(max(since, listing.since), until)
            until = min(until, listing.since)
        return total

    def take_back(self, refund: Refund, commitments: Sequence[Commitment], now: datetime) -> None:
        """For VMs that never came. The dollars are the caller's to refund; their use goes when the hour is settled."""
        pool, since = refund.pool.name, refund.since
        rental = next((each._replace(vms=-refund.nodes) for each in self.running if each.pool == pool), None)
        if rental is None:
            return
        self._count_until(now)
        cover = Cover({rental.group: rental.vms * rental.price_per_hour * refund.covered_share})
        for hour, share in by_hour(since, now):
            if hour in self.open_hours:
                self.open_hours[hour] = self.open_hours[hour].plus([rental], cover, share)
        if self.shared_use:
            real = beyond_own_pools(added_up((*self.running, rental)), commitments)
            unreal = added_up((*self.shared_use.running, *added_up(real, -1)))
            self.shared_use = self.shared_use.without(unreal, since, now)

    def settle(
        self, commitments: Sequence[Commitment], others: OtherClusters | None, now: datetime
    ) -> list[Correction]:
        """Closes the hours that are over, and returns those that turned out other than they were metered."""
        if self.running and self.at < hour_of(now):
            self._count_until(now)
        settlements = []
        for hour in [hour for hour in self.open_hours if hour + HOUR <= now]:
            if hour == self.lost_hour or (others and hour < now - HOURS_KEPT):
                del self.open_hours[hour]
            elif others is None or (others.read_at and others.read_at >= hour + HOUR + _SETTLED_AFTER):
                settlements.append(self._settle(hour, commitments, others.uses if others else ()))
        return [each for each in settlements if not each.cover.is_nothing]

    def _settle(self, hour: datetime, commitments: Sequence[Commitment], uses: Iterable[SharedUse]) -> Correction:
        own = self.open_hours.pop(hour)
        elsewhere = [rental for use in uses for rental in use.in_hour(hour, hour + HOUR)]
        matches = match(in_force(commitments, hour), [*own.vm_hours, *elsewhere])[: len(own.vm_hours)]
        more = _cover_of(matches).plus(own.metered.scaled(-1))
        return Correction(hour, hour + HOUR, more.scaled(-1).dollars, cover=more)

    def _count_until(self, now: datetime) -> None:
        for hour, share in by_hour(self.at, now) if self.running else ():
            self.open_hours[hour] = self.open_hours.get(hour, _OpenHour()).plus(
                self.running, self.cover_per_hour, share
            )
        self.at = now


def _cover_of(matches: Iterable[Match]) -> Cover:
    cover = Cover()
    for each in matches:
        rental = each.rental
        dollars = {rental.group: each.covered_vms * rental.price_per_hour} if rental.group and each.used else {}
        cover = cover.plus(Cover(dollars, each.used))
    return cover


def beyond_own_pools(running: Sequence[Rental], commitments: Sequence[Commitment]) -> tuple[Rental, ...]:
    """What a group's `reserved` covers is no concern of other clusters, which may have a pool of the same name."""
    matches = match([each for each in commitments if each.pool], running)
    return added_up(each.rental._replace(vms=each.uncovered_vms, pool="", group="") for each in matches)
