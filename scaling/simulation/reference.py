"""The policies to compare with: a model of the Kubernetes cluster autoscaler as documented, not the program itself.

That autoscaler calls Compute directly, so these neither wait for a busy pool nor close a node before deleting it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar, NamedTuple

from scaling.model.nodes import CordonState
from scaling.model.pools import Priority
from scaling.simulation.cluster import LostMachine, SimulatedCluster, SimulatedMachine
from scaling.simulation.fleet import SimulatedFleet
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import Amounts, OutageDomain, World, WorldSize, holds, less, need_of

_DELETIONS_A_CYCLE = 10
_ZONE_REST_S = 180
# The cluster autoscaler's back-off for a pool, and how long after a failure it starts over.
_FIRST_POOL_REST_S, _LONGEST_POOL_REST_S, _POOL_RESTS_RESET_S = 300, 1800, 3 * 3600


class _Pool(NamedTuple):
    name: str
    size: WorldSize
    market: OutageDomain
    # Only a reserved pool has a limit of its own.
    most: float = math.inf


class NodeLimits(NamedTuple):
    """The autoscaler's minimum and maximum, for the pools of some sizes together."""

    # The minimum is kept in the first.
    sizes: tuple[str, ...]
    least: int
    most: int

    def count(self, machines: Iterable[SimulatedMachine]) -> int:
        return sum(machine.vm_size in self.sizes for machine in machines)


class _ZoneRests:
    """A zone rests after a refusal or an eviction, and the one that failed longest ago is asked first."""

    def __init__(self) -> None:
        self._failed_s: dict[OutageDomain, float] = {}

    def take(self, loss: LostMachine) -> None:
        self._failed_s[loss.machine.market] = loss.at_s

    def ask(self, pool: _Pool, now: float) -> None:
        pass

    def until_s(self, pool: _Pool) -> float:
        return self.rank(pool) + _ZONE_REST_S

    def rank(self, pool: _Pool) -> float:
        return self._failed_s.get(pool.market, -math.inf)


class _PoolRests:
    """A pool rests for longer after each refusal, and the one that was asked longest ago is asked first."""

    def __init__(self) -> None:
        self._asked_s: dict[str, float] = {}
        # By pool: its last refusal, and how long it rests from then.
        self._rests: dict[str, tuple[float, float]] = {}

    def take(self, loss: LostMachine) -> None:
        failed_s, rest_s = self._rests.get(loss.machine.pool, (-math.inf, 0))
        if loss.refused and loss.at_s >= failed_s + rest_s:
            is_new = loss.at_s - failed_s > _POOL_RESTS_RESET_S
            rest_s = _FIRST_POOL_REST_S if is_new else min(2 * rest_s, _LONGEST_POOL_REST_S)
            self._rests[loss.machine.pool] = loss.at_s, rest_s

    def ask(self, pool: _Pool, now: float) -> None:
        self._asked_s[pool.name] = now

    def until_s(self, pool: _Pool) -> float:
        return sum(self._rests.get(pool.name, (-math.inf,)))

    def rank(self, pool: _Pool) -> float:
        return self._asked_s.get(pool.name, -math.inf)


@dataclass(slots=True, kw_only=True)
class Reactive:
    steers_jobs: ClassVar[bool] = False
    # How long a node stays empty before it goes.
    idle_s: float
    # How old a job must be to count.
    job_delay_s: float = 2
    gpu_job_delay_s: float = 2
    # How long after a purchase nothing is deleted.
    pause_s: float = 0
    # No size is in two of them.
    limits: Sequence[NodeLimits] = ()
    # The sizes that have no regular pool to fall back to.
    spot_only: frozenset[str] = frozenset()
    # Whether it asks for spot nodes before regular ones.
    spot: bool = False
    # Whether it waits for the cheapest family of GPUs rather than take another.
    patient: bool = False
    rests: _ZoneRests | _PoolRests = field(default_factory=_ZoneRests)
    _bought_s: float = -math.inf
    _tiers: list[list[_Pool]] = field(default_factory=list)

    @classmethod
    def aks_default(cls, *, spot: bool = False) -> "Reactive":
        return cls(idle_s=600, gpu_job_delay_s=30, pause_s=600, spot=spot, rests=_PoolRests())

    def act(self, fleet: SimulatedFleet) -> float | None:
        cluster = fleet.home
        cluster.scheduler.forget_changes()
        self._tiers = self._tiers or _tiers(cluster.world, self.spot_only, spot=self.spot, patient=self.patient)
        for loss in cluster.losses:
            self.rests.take(loss)
        cluster.losses.clear()
        wake_s = self._scale(cluster)
        mark_empty_nodes(cluster)
        return wake_s

    def why_waiting(self, job: TraceJob) -> str:
        if not any(holds(pool.size.capacity, need_of(job)) for tier in self._tiers for pool in tier):
            return "it fits no size of the cheapest family"
        return "the nodes that it needs would exceed max_nodes"

    def _scale(self, cluster: SimulatedCluster) -> float | None:
        now, machines = cluster.now, list(cluster.machines.values())
        lacking = [limit for limit in self.limits if limit.least and limit.count(machines) < limit.least]
        if any(self._restore_minimum(cluster, limit) for limit in lacking):
            return now
        rooms = FirstFit([machine.free for machine in machines], machines)
        unfitted = [job for job in cluster.waiting.values() if self._counts_from(job) <= now and not rooms.take(job)]
        if unfitted and self._buy(cluster, unfitted):
            self._bought_s = now
            return now
        empty = [m for index, m in enumerate(machines) if m.ready and not m.running and index not in rooms.used]
        if due := self._above_minimums([machine for machine in empty if self._goes_at(machine) <= now], machines):
            cluster.delete(due[:_DELETIONS_A_CYCLE])
            return now
        moments = [*map(self._goes_at, empty), *map(self._counts_from, cluster.waiting.values())]
        moments += [self.rests.until_s(pool) for tier in self._tiers for pool in tier] if unfitted or lacking else []
        return min((moment for moment in moments if moment > now), default=None)

    def _restore_minimum(self, cluster: SimulatedCluster, limit: NodeLimits) -> bool:
        pools = (pool for tier in self._tiers for pool in sorted(tier, key=self.rests.rank))
        for pool in pools:
            in_pool = sum(machine.pool == pool.name for machine in cluster.machines.values())
            if pool.size.name == limit.sizes[0] and self.rests.until_s(pool) <= cluster.now and in_pool < pool.most:
                lacking = limit.least - limit.count(cluster.machines.values())
                self._ask(cluster, pool, int(min(lacking, pool.most - in_pool)))
                return True
        return False

    def _above_minimums(
        self, due: list[SimulatedMachine], machines: Sequence[SimulatedMachine]
    ) -> list[SimulatedMachine]:
        for limit in self.limits:
            if due and limit.least:
                spare = max(limit.count(machines) - limit.least, 0)
                kept = [machine for machine in due if machine.vm_size in limit.sizes][spare:]
                due = [machine for machine in due if machine not in kept]
        return due

    def _buy(self, cluster: SimulatedCluster, jobs: Sequence[TraceJob]) -> bool:
        now, room = cluster.now, cluster.world.max_nodes - len(cluster.machines)
        left = {
            size: limit.most - limit.count(cluster.machines.values()) for limit in self.limits for size in limit.sizes
        }
        for tier in self._tiers:
            by_size: dict[str, _Pool] = {}
            for pool in sorted(tier, key=self.rests.rank):
                if self.rests.until_s(pool) <= now or pool.most < math.inf:
                    by_size.setdefault(pool.size.name, pool)
            most = room
            if tier[0].most < math.inf:
                most = min(room, int(tier[0].most) - sum(m.pool == tier[0].name for m in cluster.machines.values()))
            offered = {
                size: min(most, left.get(size.name, most)) for size in cluster.world.sizes if size.name in by_size
            }
            is_spot = tier[0].market.priority is Priority.SPOT
            if order := _least_waste([job for job in jobs if not (is_spot and job.service)], offered):
                self._ask(cluster, by_size[order[0].name], order[1])
                return True
        return False

    def _ask(self, cluster: SimulatedCluster, pool: _Pool, nodes: int) -> None:
        self.rests.ask(pool, cluster.now)
        zones = [pool.market.zone] if pool.market.zone else []
        cluster.request(pool.name, pool.size, nodes, zones, pool.market.priority)

    def _counts_from(self, job: TraceJob) -> float:
        return job.submit_s + (self.gpu_job_delay_s if job.gpus else self.job_delay_s)

    def _goes_at(self, machine: SimulatedMachine) -> float:
        return max((machine.last_busy_s or machine.ready_s) + self.idle_s, self._bought_s + self.pause_s)


def _tiers(world: World, spot_only: frozenset[str], *, spot: bool, patient: bool) -> list[list[_Pool]]:
    """Each reserved pool, then spot, then regular. Where GPU families run out, the cheaper GPU comes first."""
    sizes = {size.name: size for size in world.sizes}
    tiers = [
        [_Pool(each.pool, sizes[each.vm_size], OutageDomain("", None, Priority.REGULAR), each.nodes)]
        for each in world.reserved
    ]
    with_gpus = [size for size in world.sizes if size.gpus and world.outages]
    by_price = sorted(with_gpus, key=lambda size: size.price_per_hour / size.gpus)
    families = list(dict.fromkeys(size.family for size in by_price)) or [""]
    ranks = {size.name: families.index(size.family) for size in with_gpus}
    for priority in (Priority.SPOT, Priority.REGULAR) if spot else (Priority.REGULAR,):
        if priority is Priority.SPOT:
            sold = {name for name, size in sizes.items() if size.spot_price_per_hour}
        else:
            sold = {name for name in sizes if not (spot and name in spot_only)}
        for rank in range(1 if patient else len(families)):
            tiers.append(
                [
                    _Pool(
                        f"{name}/{priority}/{zone}" if zone else name, size, OutageDomain(size.family, zone, priority)
                    )
                    for name, size in sizes.items()
                    if ranks.get(name, 0) == rank and name in sold
                    for zone in (world.zones_of(size) if world.outages else (None,))
                ]
            )
    return [tier for tier in tiers if tier]


def mark_empty_nodes(cluster: SimulatedCluster) -> None:
    """The autoscaler taints unneeded nodes PreferNoSchedule, so that the scheduler's spreading does not refill them."""
    for machine in cluster.machines.values():
        empty = machine.ready and not machine.running
        if empty and not machine.avoided:
            cluster.scheduler.set_cordon(machine, CordonState.AVOIDED)
        elif machine.avoided and not empty:
            cluster.scheduler.set_cordon(machine, CordonState.OPEN)


class FirstFit:
    def __init__(self, rooms: list[Amounts], machines: Sequence[SimulatedMachine] = ()) -> None:
        self.rooms, self._machines = rooms, list(machines)
        self.used: set[int] = set()
        # Room only shrinks, so a node that was too full for a need is not looked at again.
        self._first: dict[Amounts, int] = {}

    def add(self, machines: Sequence[SimulatedMachine]) -> None:
        self.rooms += [machine.free for machine in machines]
        self._machines += machines

    def take(self, job: TraceJob, fresh: Amounts | None = None) -> bool:
        """Books a job's room, on `fresh` nodes if it must, or books nothing."""
        need, rooms = need_of(job), self.rooms
        fitting = (index for index in range(self._first.get(need, 0), len(rooms)) if holds(rooms[index], need))
        if (job.sizes is not None or job.service) and self._machines:
            chosen = list(islice((index for index in fitting if self._machines[index].admits(job)), job.nodes))
        else:
            chosen = list(islice(fitting, job.nodes))
            self._first[need] = chosen[0] if chosen else len(rooms)
        while len(chosen) < job.nodes:
            if fresh is None:
                return False
            chosen.append(len(rooms))
            rooms.append(fresh)
        for index in chosen:
            rooms[index] = less(rooms[index], need)
        self.used.update(chosen)
        return True


def _least_waste(jobs: Sequence[TraceJob], offered: Mapping[WorldSize, int]) -> tuple[WorldSize, int] | None:
    """`offered` has the most nodes that may be bought of each size."""
    largest_first = sorted(jobs, key=lambda job: (-job.cpus, -job.memory_mib))
    options = []
    for size, most in offered.items():
        packing, capacity = FirstFit([]), size.capacity
        for job in largest_first:
            if job.nodes <= most and holds(capacity, need_of(job)) and job.may_use(size.name):
                packing.take(job, fresh=capacity)
        if rooms := packing.rooms[:most]:
            waste = sum(room[0] / capacity[0] + room[1] / capacity[1] for room in rooms) / len(rooms)
            options.append((round(waste, 9), size.price_per_hour, size, len(rooms)))
    return min(options, key=lambda option: option[:2])[2:] if options else None
