"""Steps through a trace, skipping the cycles in which nothing can change, and scores the run."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from catalog.errors import InputError
from scaling.model.nodes import CordonState
from scaling.planner.wording import counted
from scaling.simulation.billing import committed_capacity
from scaling.simulation.cluster import Event
from scaling.simulation.fleet import SimulatedFleet
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import World, holds, need_of

CYCLE_S = 10
# A policy with a schedule asks to be called for ever, so a run also ends this long after the last job came or went.
_LONGEST_STANDSTILL_S = 7 * 86400
# A job that is longer than any spell of spot capacity, and keeps no progress, may be evicted for ever.
_LONGEST_EVICTIONS_S = 365 * 86400


class Scaler(Protocol):
    @property
    def steers_jobs(self) -> bool:
        """Whether it admits the jobs that a world holds. For one that does not, none is held."""

    def act(self, fleet: SimulatedFleet) -> float | None:
        """One cycle. Returns when to be called again even if no job or node has changed by then."""

    def why_waiting(self, job: TraceJob) -> str:
        """Why the last cycle got a job no node."""


class ReplaySample(NamedTuple):
    """All the clusters, from one cycle until the next sample."""

    at_s: float
    nodes: int
    waiting: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ReplayOutcome:
    jobs: int
    cost: float
    # The bill if each job paid only for its resources, at the best unit price, for just its run time.
    floor: float
    # Where the overspend went: booting and deleting, empty nodes, work lost to evictions, the fees for taking data to
    # other clusters, and the rest on busy nodes.
    transit: float
    idle: float
    lost: float = 0
    transfer: float = 0
    refusals: int = 0
    jobs_evicted: int = 0
    moves: int = 0
    transfers: int = 0
    # A job's wait counts only beyond its `max_wait_s` in these two.
    mean_wait_s: float
    p95_wait_s: float
    # The mean of the waiting that the jobs allowed, which those leave out.
    mean_allowed_wait_s: float = 0
    # Of the jobs that have a `max_wait_s`, the share that went beyond it. `None` if there are none.
    late_share: float | None = None
    timeline: tuple[ReplaySample, ...]
    # By job id, the whole of each wait.
    waits: Mapping[str, float] = field(default_factory=dict)

    @property
    def overspend(self) -> float:
        return self.cost - self.floor

    @property
    def stranded(self) -> float:
        return max(self.overspend - self.transit - self.idle - self.lost - self.transfer, 0)


def simulate(
    jobs: Sequence[TraceJob],
    world: World,
    scaler: Scaler,
    *,
    log: Callable[[Event], None] = lambda _event: None,
    progress: Callable[[float], None] = lambda _share: None,
    until_s: float | None = None,
) -> ReplayOutcome:
    """`jobs` are in order of submission. With `until_s`, nodes are billed until then, or until the last job ends."""
    _refuse_misfits(jobs, world)
    fleet, future = SimulatedFleet(world, log, is_steered=scaler.steers_jobs), deque(jobs)
    timeline: list[ReplaySample] = []
    next_cycle: float | None = 0
    last_cycle = -CYCLE_S
    while True:
        next_change_s = min(future[0].submit_s if future else math.inf, fleet.next_change_s)
        if until_s is not None and not future:
            if fleet.now < until_s:
                next_change_s = min(next_change_s, until_s)
            elif not (fleet.waiting_count or fleet.running()):
                break
        if next_change_s == math.inf and (
            next_cycle is None
            or not (fleet.node_count or fleet.waiting_count)
            or next_cycle > fleet.last_job_s + _LONGEST_STANDSTILL_S
        ):
            break
        # An eviction to come is no reason to go on: a minimum on spot nodes would always have one.
        now = min(next_change_s, fleet.next_eviction_s, math.inf if next_cycle is None else next_cycle)
        if now > fleet.last_job_s + _LONGEST_EVICTIONS_S and not future:
            _refuse_endless(fleet)
        fleet.advance(now)
        while future and future[0].submit_s <= now:
            fleet.submit(future.popleft())
        fleet.schedule()
        next_cycle = _cycle_from(now, after=last_cycle)
        if now == next_cycle:
            last_cycle = int(now)
            wake_s = scaler.act(fleet)
            if fleet.schedule() or any(cluster.scheduler.steered for cluster in fleet.clusters):
                wake_s = now
            next_cycle = None if wake_s is None else _cycle_from(wake_s, after=last_cycle)
            sample = ReplaySample(now, fleet.node_count, fleet.waiting_count)
            if not timeline or timeline[-1][1:] != sample[1:]:
                timeline.append(sample)
                progress(len(fleet.waits) / max(len(jobs), 1))
    for job in fleet.waiting():
        # A scaler that asks to be called again, for a new month's budget say, may yet start it.
        fate = "can never start" if next_cycle is None else "is still waiting a week after the last job came or went"
        raise InputError(f"job {job.job_id} {fate}: {scaler.why_waiting(job)}")
    _wind_up(fleet)
    return _score(jobs, fleet, timeline)


def floor_cost(jobs: Sequence[TraceJob], world: World, until_s: float) -> float:
    """Like the bill, it is beyond commitments: all that they offered until the last job ended is taken off."""
    bounds, sizes = [], [size for local in world.by_cluster() for size in local.sizes]
    for index in range(3):
        rates = {
            limit: min(
                (
                    (size.spot_price_per_hour or size.price_per_hour) / size.capacity[index]
                    for size in sizes
                    if size.capacity[index] and (limit is None or size.name in limit)
                ),
                default=0,
            )
            for limit in {job.sizes for job in jobs}
        }
        used = sum(need_of(job)[index] * job.nodes * job.runtime_s * rates[job.sizes] for job in jobs)
        paid_for = committed_capacity(world, index, until_s)
        bounds.append(max(used - paid_for * max(rates.values(), default=0), 0) / 3600)
    return max(bounds)


def _cycle_from(moment: float, *, after: float) -> float:
    return max(math.ceil(moment / CYCLE_S) * CYCLE_S, after + CYCLE_S)


def _refuse_misfits(jobs: Sequence[TraceJob], world: World) -> None:
    capacities = {size.name: size.capacity for size in world.sizes}
    for job in jobs:
        if not any(holds(capacity, need_of(job)) and job.may_use(name) for name, capacity in capacities.items()):
            needs = f"{counted(job.cpus, 'CPU')}, {job.memory_mib:.0f} MiB and {counted(job.gpus, 'GPU')}"
            allowed = "" if job.sizes is None else f" that it may use ({', '.join(sorted(job.sizes))})"
            raise InputError(f"job {job.job_id} can never start: no size{allowed} has room for {needs} on one node")


def _refuse_endless(fleet: SimulatedFleet) -> None:
    unended = [*fleet.waiting(), *fleet.running()]
    if unended and any(cluster.jobs_evicted for cluster in fleet.clusters):
        advice = "allow regular nodes, or give --checkpoint"
        raise InputError(f"job {unended[0].job_id} has not ended a year after the last job came or went; {advice}")


def _wind_up(fleet: SimulatedFleet) -> None:
    """A group's minimum would be billed for ever. It is billed until all else is over."""
    left = [cluster for cluster in fleet.clusters if cluster.machines]
    if not left:
        return
    for cluster in left:
        for machine in cluster.machines.values():
            cluster.scheduler.set_cordon(machine, CordonState.CLOSED)
    fleet.advance(_cycle_from(max(max(cluster.busy_until.values()) for cluster in left), after=fleet.now))
    for cluster in left:
        cluster.delete(list(cluster.machines.values()))


def _score(jobs: Sequence[TraceJob], fleet: SimulatedFleet, timeline: list[ReplaySample]) -> ReplayOutcome:
    counted_waits = {job.job_id: max(fleet.waits[job.job_id] - (job.max_wait_s or 0), 0) for job in jobs}
    waits = sorted(counted_waits.values()) or [0]
    are_late = [counted_waits[job.job_id] > 0 for job in jobs if job.max_wait_s]
    bill = fleet.books.billing.settled()
    return ReplayOutcome(
        jobs=len(jobs),
        cost=bill.total,
        floor=floor_cost(jobs, fleet.world, fleet.last_job_s),
        transit=bill.transit,
        idle=bill.idle,
        lost=bill.lost,
        transfer=bill.transfer,
        refusals=sum(cluster.refusals for cluster in fleet.clusters),
        jobs_evicted=sum(cluster.jobs_evicted for cluster in fleet.clusters),
        moves=sum(cluster.moves for cluster in fleet.clusters),
        transfers=fleet.transfers,
        mean_wait_s=sum(waits) / len(waits),
        p95_wait_s=waits[math.ceil(0.95 * len(waits)) - 1],
        mean_allowed_wait_s=max(math.fsum(fleet.waits.values()) - math.fsum(waits), 0) / len(waits),
        late_share=sum(are_late) / len(are_late) if are_late else None,
        timeline=tuple(timeline),
        waits=fleet.waits,
    )
