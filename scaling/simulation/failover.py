"""`failover`, the reference policy for placement: it does what SkyPilot does, and reuses nodes as well.

Each job, oldest first, is admitted if there is room for it that is ready or coming. Failing that, the smallest size
that holds it is bought at the best price of any zone that has not just failed. No job is held for a price, or moved.
Like the other reference policies, it neither waits for a busy pool nor closes a node before deleting it.
"""

import math

from scaling.model.pools import Priority
from scaling.simulation.cluster import SimulatedCluster, SimulatedMachine
from scaling.simulation.reference import FirstFit, mark_empty_nodes
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import OutageDomain, WorldSize, holds, need_of

# How long a zone is passed over after a refusal or an eviction.
_ZONE_REST_S = 600
_IDLE_S = 600


class Failover:
    steers_jobs = True

    def __init__(self) -> None:
        self._rests_until_s: dict[OutageDomain, float] = {}

    def act(self, cluster: SimulatedCluster) -> float | None:
        cluster.scheduler.forget_changes()
        for loss in cluster.losses:
            self._rests_until_s[loss.machine.market] = loss.at_s + _ZONE_REST_S
        cluster.losses.clear()
        machines = list(cluster.machines.values())
        rooms = FirstFit([machine.free for machine in machines], machines)
        for job in list(cluster.waiting.values()):
            if not rooms.take(job):
                rooms.add(self._buy(cluster, job))
                if not rooms.take(job):
                    continue
            if job.job_id in cluster.scheduler.held:
                cluster.scheduler.admit(job.job_id, None)
        empty = [m for index, m in enumerate(machines) if m.ready and not m.running and index not in rooms.used]
        cluster.delete([machine for machine in empty if _goes_at_s(machine) <= cluster.now])
        mark_empty_nodes(cluster)
        moments = [*map(_goes_at_s, empty), *(self._rests_until_s.values() if cluster.waiting else ())]
        return min((moment for moment in moments if moment > cluster.now), default=None)

    def why_waiting(self, job: TraceJob) -> str:
        return "the nodes that it needs would exceed max_nodes"

    def _buy(self, cluster: SimulatedCluster, job: TraceJob) -> list[SimulatedMachine]:
        world = cluster.world
        fitting = [size for size in world.sizes if holds(size.capacity, need_of(job)) and job.may_use(size.name)]
        size = min(fitting, key=lambda size: (size.gpus, size.cpus, size.price_per_hour))
        markets = [
            OutageDomain(size.family, zone, priority)
            for priority in _cheapest_first(size, job)
            for zone in world.zones or (None,)
        ]
        rested = [market for market in markets if self._rests_until_s.get(market, -math.inf) <= cluster.now]
        if not rested or len(cluster.machines) + job.nodes > world.max_nodes:
            return []
        _, zone, priority = rested[0]
        return cluster.request(f"{size.name}/{priority}/{zone}", size, job.nodes, [zone] if zone else [], priority)


def _cheapest_first(size: WorldSize, job: TraceJob) -> list[Priority]:
    if job.service or (size.spot_price_per_hour or math.inf) >= size.price_per_hour:
        return [Priority.REGULAR]
    return [Priority.SPOT, Priority.REGULAR]


def _goes_at_s(machine: SimulatedMachine) -> float:
    return (machine.last_busy_s or machine.ready_s) + _IDLE_S
