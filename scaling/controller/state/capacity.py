"""What Azure has said about what can be had: holds, quotas, and how each offering has served."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from catalog.sizes import Catalog, VmSize, quota_key
from scaling.aks.api import AksError
from scaling.aks.backoff_rules import (
    EARLY_EVICTION,
    NOT_ABOUT_CAPACITY,
    OUT_OF_CAPACITY,
    PARTIAL_DELIVERY,
    capacity_backoff,
    hold_after_evictions,
    hold_after_waste,
    hold_for,
    quota_from,
)
from scaling.aks.documents import PoolReading
from scaling.aks.failures import Failure
from scaling.aks.spot import FRESH_FOR, SpotPriors
from scaling.aks.usages import Usages
from scaling.config.policy import priced
from scaling.controller.inputs import ClusterConfig
from scaling.controller.state.derived import Derived
from scaling.controller.state.events import MachinesDelivered, MachinesPartlyDelivered, NodeEvicted, ScaleUpFailed
from scaling.controller.state.partial_deliveries import PartialDelivery
from scaling.controller.state.peers import Peers
from scaling.model.availability import Availability, EvictedJob, availability_key
from scaling.model.capacity import Hold, OfferingStats, Quota, quota_keys
from scaling.model.nodes import Node
from scaling.model.pools import Offering, Pool, Priority
from scaling.model.records import Attempt

# How much the latest boot moves an offering's boot time.
_BOOT_SMOOTHING = 0.3
_QUOTAS_FRESH_FOR = timedelta(minutes=1)
# After this a job that a quota blocks plans to buy again, which has the usage read again.
_QUOTAS_GOOD_FOR = timedelta(minutes=5)
_QUOTAS_RETRY_WHEN_DENIED = timedelta(hours=1)
# Failures that are further apart than this are not in a row. It is well above the longest hold that doubles.
_IN_A_ROW_WITHIN = timedelta(hours=3)
_WASTE_IN_A_ROW_WITHIN = timedelta(hours=12)
_EVICTED_JOBS_KEPT_FOR = timedelta(days=3)
_MAX_RUNS_OF_A_JOB = 16
_MAX_EVICTED_JOBS = 1000
_NEVER_USABLE = Failure(code="NodeNeverUsable", message="a machine did not join, or never showed its GPUs")


@dataclass(slots=True, kw_only=True)
class Capacity:
    holds: list[Hold] = field(default_factory=list)
    # From the figures in refusals, and from Compute's list of usage.
    refusal_quotas: list[Quota] = field(default_factory=list)
    listed_quotas: list[Quota] = field(default_factory=list)
    quotas_fresh_until: datetime | None = None
    # By `Offering.key`.
    records: dict[str, OfferingStats] = field(default_factory=dict)
    # By `availability_key`.
    availability: dict[str, Availability] = field(default_factory=dict)
    # Until then Azure's spot priors are not read again, and its placement scores count.
    priors_fresh_until: datetime | None = None
    # By job id, the latest last. It is replaced, never changed in place, since snapshots share it.
    evicted_jobs: dict[str, EvictedJob] = field(default_factory=dict)
    partial_deliveries: list[PartialDelivery] = field(default_factory=list)
    # The other clusters that draw on the same quotas. `Sharing` sets them before a cycle.
    peers: Derived[Peers] = field(default_factory=Peers)

    @property
    def quotas(self) -> tuple[Quota, ...]:
        return (*self.refusal_quotas, *self.listed_quotas)

    def quotas_are_due(self, now: datetime) -> bool:
        return self.quotas_fresh_until is None or self.quotas_fresh_until <= now

    def expire(self, now: datetime) -> None:
        self.holds = [hold for hold in self.holds if hold.until > now]
        self.refusal_quotas = [quota for quota in self.refusal_quotas if quota.until > now]
        self.listed_quotas = [quota for quota in self.listed_quotas if quota.until > now]
        if self.priors_fresh_until and self.priors_fresh_until <= now:
            # An eviction rate is over four weeks, so it stands until it is stated again.
            self.priors_fresh_until = None
            self.availability = {key: replace(known, stated_chances={}) for key, known in self.availability.items()}

    def take_priors(
        self, priors: SpotPriors, sizes: Mapping[str, VmSize], pools: Iterable[Pool], now: datetime
    ) -> None:
        self.priors_fresh_until = now + max(FRESH_FOR, priors.retry_after)
        placements = {pool.offering.zones for pool in pools}
        for name in sorted({*priors.chances, *priors.eviction_rates}):
            size, stated = sizes[name], priors.chances.get(name, {})
            chances = dict(stated)
            # Where a request leaves Azure a choice of zones, it is as good as the best of them.
            for zones in sorted(placements | {()}):
                choice = zones or size.zones
                if choice and stated.keys() >= set(choice):
                    chances[",".join(zones)] = max(stated[zone] for zone in choice)
            key = availability_key(size, Priority.SPOT)
            known = self.availability.get(key) or Availability(at=now)
            rate = priors.eviction_rates.get(name, known.stated_eviction_rate)
            self.availability[key] = replace(known, stated_chances=chances, stated_eviction_rate=rate)

    def sync_quotas(
        self, usages: Usages | AksError, sizes: Iterable[VmSize], our_cores: Mapping[str, int], now: datetime
    ) -> None:
        is_denied = isinstance(usages, AksError) and usages.status in (401, 403)
        self.quotas_fresh_until = now + (_QUOTAS_RETRY_WHEN_DENIED if is_denied else _QUOTAS_FRESH_FOR)
        if not isinstance(usages, AksError):
            keys = {key for size in sizes for priority in Priority for key in quota_keys(size, priority)}
            until, peer_cores = now + _QUOTAS_GOOD_FOR, self.peers.cores
            self.listed_quotas = [
                Quota(
                    key=key,
                    limit=limit,
                    used_elsewhere=max(used - our_cores.get(key, 0), 0),
                    until=until,
                    peer_cores=peer_cores[key],
                )
                for key, (used, limit) in usages.items()
                if key in keys
            ]

    def take_failure(self, event: ScaleUpFailed, catalog: Catalog, our_cores: Mapping[str, int], now: datetime) -> None:
        """Keeps to the quota that the refusal gives figures for, or else holds what it rules out."""
        failure, pool, name = event.failure, event.pool, event.pool.offering.vm_size
        size = catalog.get(name) or VmSize(name=name, cpus=0, memory_mib=0, price_per_hour=0)
        quota = quota_from(
            failure,
            pool,
            size,
            nodes_refused=event.nodes_refused,
            our_cores=our_cores,
            now=now,
            peer_cores=self.peers.cores,
        )
        if quota:
            self.refusal_quotas = [*(known for known in self.refusal_quotas if known.key != quota.key), quota]
            return
        stats, rest = self._stats(pool.offering, now), None
        if failure.cause in OUT_OF_CAPACITY:
            known = self._observe(pool.offering, size, now, up=False, cpus=size.cpus)
            rest = known.rest(pool.offering.zone or "") if known.has_recovered else None
        self.holds.append(hold_for(failure, pool, size, now, stats.failures_in_a_row, rest))
        last_resort_until = now + capacity_backoff(stats.failures_in_a_row) if rest else None
        stats = replace(stats, failures_in_a_row=stats.failures_in_a_row + 1, last_resort_until=last_resort_until)
        if failure.cause not in NOT_ABOUT_CAPACITY:
            stats = replace(stats, failures=stats.failures + 1, last_failure_at=now)
        self.records[pool.offering.key] = stats

    def take_delivery(self, delivery: MachinesDelivered, catalog: Catalog) -> None:
        attempt = delivery.attempt
        if attempt and delivery.machines and (size := catalog.get(attempt.offering.vm_size)):
            priority = attempt.offering.priority
            # Regular nodes that Azure has never refused need no record, and cost the planner nothing.
            if priority is Priority.SPOT or availability_key(size, priority) in self.availability:
                self._observe(attempt.offering, size, attempt.requested_at, up=True)
        if attempt:
            self._end_waste(attempt)
        # What was allowed on a subnet has fitted, so the rest may be asked for.
        self.refusal_quotas = [quota for quota in self.refusal_quotas if quota.subnet is None]

    def take_partial_delivery(self, event: MachinesPartlyDelivered, config: ClusterConfig) -> None:
        offering = event.attempt.offering
        size = config.catalog.get(offering.vm_size)
        price = offering.price_per_hour(priced(size, config.prices)) if size else 0.0
        delivery = PartialDelivery(attempt=event.attempt, unused=event.machines, price_per_hour=price)
        self.partial_deliveries.append(delivery)

    def follow_partial_deliveries(
        self, machines: Collection[str], nodes: Mapping[str, Node], now: datetime
    ) -> list[Attempt]:
        """Returns the attempts whose waste has become known."""
        if not self.partial_deliveries:
            return []
        followed = [each.followed(machines, nodes, now) for each in self.partial_deliveries]
        self.partial_deliveries = [each for each in followed if each.unused]
        wasteful = [each.attempt for each in followed if each.attempt.wasted and not each.unused]
        for attempt in wasteful:
            self._take_waste(attempt, now)
        return wasteful

    def take_failed_registration(self, pool: Pool, catalog: Catalog, now: datetime) -> None:
        """One hold serves all machines that came together, or a missing device plugin would buy node after node."""
        wanted = (_NEVER_USABLE.code, pool.offering.vm_size, pool.offering.zones)
        if not any((hold.code, hold.vm_size, hold.zones) == wanted for hold in self.holds):
            self.take_failure(ScaleUpFailed(_NEVER_USABLE, pool, 0), catalog, {}, now)

    def take_success(self, offering: Offering, boot_s: float | None, now: datetime) -> None:
        stats = self._stats(offering, now)
        if boot_s is None:
            boot_s = stats.boot_s
        elif stats.boot_s is not None:
            boot_s = stats.boot_s + _BOOT_SMOOTHING * (boot_s - stats.boot_s)
        self.records[offering.key] = replace(stats, successes=stats.successes + 1, failures_in_a_row=0, boot_s=boot_s)

    def take_eviction(self, eviction: NodeEvicted, catalog: Catalog, running: Collection[str], now: datetime) -> None:
        offering = eviction.offering
        stats = self._stats(offering, now)
        self.records[offering.key] = replace(stats, evictions=stats.evictions + 1)
        if size := catalog.get(offering.vm_size):
            self._observe(offering, size, now, up=False)
        self._count_early_eviction(eviction, now)
        if eviction.jobs:
            self._remember_jobs(eviction.jobs, running, now)

    def watch(self, readings: Iterable[PoolReading], catalog: Catalog, now: datetime) -> None:
        """A zone is known to stay up for as long as spot nodes run in it."""
        if not self.availability:
            return
        running = {
            (availability_key(size, Priority.SPOT), offering.zone or "")
            for each in readings
            if each.machines and (offering := each.pool.offering).priority is Priority.SPOT
            if (size := catalog.get(offering.vm_size))
            # A scale-up lists its machines before Azure has granted them.
            if not (each.is_busy or each.has_failed) or self._is_watched(size, offering)
        }
        for key, known in self.availability.items():
            for zone, spell in known.zones.items():
                if spell.up and spell.watched != ((key, zone) in running):
                    self.availability[key] = self.availability[key].watching(zone, now, watched=not spell.watched)

    def clear(self, subject: str, catalog: Catalog) -> None:
        """Lifts the holds on a VM size or its family, those with an error code, or all, and forgets their causes."""
        wanted, size = subject.lower(), catalog.get(subject)
        family = quota_key(size.family) if size else wanted
        lifted = [
            hold
            for hold in self.holds
            if wanted in ("", hold.code.lower(), (hold.vm_size or "").lower()) or hold.family == family
        ]
        self.holds = [hold for hold in self.holds if hold not in lifted]
        sizes = [catalog.get(hold.vm_size or "") for hold in lifted]
        families = {family, *(hold.family for hold in lifted), *(quota_key(each.family) for each in sizes if each)}
        is_for_all = not wanted or any(hold.vm_size is None and hold.family is None for hold in lifted)
        for key, stats in self.records.items():
            if is_for_all or ((its := catalog.get(key.partition("/")[0])) and quota_key(its.family) in families):
                self.records[key] = replace(stats, failures_in_a_row=0, early_evictions=0, last_waste_at=None)
        for key, known in self.availability.items():
            if is_for_all or key.partition("/")[0] in families:
                self.availability[key] = replace(known, zones={z: s for z, s in known.zones.items() if s.up})
        self.refusal_quotas = [quota for quota in self.refusal_quotas if family not in ("", quota.key)]
        self.listed_quotas, self.quotas_fresh_until = [], None

    def _take_waste(self, attempt: Attempt, now: datetime) -> None:
        stats = self.records.get(attempt.offering.key, OfferingStats(at=now))
        if stats.last_waste_at is None or now - stats.last_waste_at > _WASTE_IN_A_ROW_WITHIN:
            stats = replace(stats, wasted_in_a_row=0, wasted_cost=0)
        in_a_row, cost = stats.wasted_in_a_row + 1, stats.wasted_cost + attempt.wasted_cost
        stats = replace(stats, wasted_in_a_row=in_a_row, wasted_cost=cost, last_waste_at=now)
        self.records[attempt.offering.key] = replace(stats, last_partial_delivery=attempt.delivered)
        self.holds.append(hold_after_waste(attempt, in_a_row, cost, now))

    def _end_waste(self, success: Attempt) -> None:
        """Once Azure has given as many nodes at once as a hold rules out, the shortage is over."""
        offering = success.offering
        stats = self.records.get(offering.key)
        if stats is None or stats.last_waste_at is None or success.delivered <= stats.last_partial_delivery:
            return
        self.records[offering.key] = replace(stats, last_waste_at=None)
        ended = (PARTIAL_DELIVERY, offering.vm_size, offering.zones, offering.priority)
        self.holds = [hold for hold in self.holds if (hold.code, hold.vm_size, hold.zones, hold.priority) != ended]

    def _stats(self, offering: Offering, now: datetime) -> OfferingStats:
        stats = self.records.get(offering.key, OfferingStats(at=now))
        if now - stats.at > _IN_A_ROW_WITHIN:
            stats = replace(stats, failures_in_a_row=0)
        return stats.faded(now)

    def _observe(self, offering: Offering, size: VmSize, at: datetime, *, up: bool, cpus: int = 0) -> Availability:
        key = availability_key(size, offering.priority)
        known = self.availability.get(key) or Availability(at=at)
        known = self.availability[key] = known.observed(offering.zone or "", at, up=up, cpus=cpus)
        return known

    def _is_watched(self, size: VmSize, offering: Offering) -> bool:
        known = self.availability.get(availability_key(size, Priority.SPOT))
        return bool(known and (spell := known.zones.get(offering.zone or "")) and spell.watched)

    def _count_early_eviction(self, eviction: NodeEvicted, now: datetime) -> None:
        anywhere = Offering(eviction.offering.vm_size, Priority.SPOT)
        stats = self._stats(anywhere, now)
        last_at = stats.last_early_eviction_at
        # Nodes that were there together count once: the count is of tries, one after another.
        if last_at and eviction.requested_at < last_at:
            return
        if now - eviction.requested_at > EARLY_EVICTION:
            if stats.early_evictions:
                self.records[anywhere.key] = replace(stats, early_evictions=0)
            return
        in_a_row = 1 + (stats.early_evictions if last_at and now - last_at <= _IN_A_ROW_WITHIN else 0)
        self.records[anywhere.key] = replace(stats, early_evictions=in_a_row, last_early_eviction_at=now)
        if hold := hold_after_evictions(anywhere.vm_size, in_a_row, now):
            self.holds.append(hold)

    def _remember_jobs(self, started: Mapping[str, datetime], running: Collection[str], now: datetime) -> None:
        # A job that was forgotten while it ran would seem to have waited for all its earlier runs, and so to be late.
        jobs = {
            job: each
            for job, each in self.evicted_jobs.items()
            if now - each.at < _EVICTED_JOBS_KEPT_FOR or job in running or job in started
        }
        for job, started_at in started.items():
            past = jobs.pop(job, None) or EvictedJob(at=started_at, times=0, longest_s=0, total_s=0)
            # A gang's run counts once, however many of its nodes went.
            if past.at <= started_at:
                ran_s = max((now - started_at).total_seconds(), 0)
                past = EvictedJob(
                    at=now,
                    times=past.times + 1,
                    longest_s=max(past.longest_s, ran_s),
                    total_s=past.total_s + ran_s,
                    runs_s=(*past.runs_s, ran_s)[-_MAX_RUNS_OF_A_JOB:],
                )
            jobs[job] = past
        self.evicted_jobs = dict(list(jobs.items())[-_MAX_EVICTED_JOBS:])
