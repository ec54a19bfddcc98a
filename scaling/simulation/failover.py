"""`failover`, the reference policy for placement: it does what SkyPilot does, and reuses nodes as well.

Each job, oldest first, is admitted to any cluster with room for it that is ready or coming. Failing that, the smallest
size that holds it is bought at the best price of any zone that has not just failed. No job is held for a price, or
moved. Like the other reference policies, it neither waits for a busy pool nor closes a node before deleting it.
"""

import math
from typing import NamedTuple

from scaling.model.pools import Priority
from scaling.simulation.cluster import SimulatedCluster, SimulatedMachine
from scaling.simulation.fleet import SimulatedFleet
from scaling.simulation.reference import FirstFit, mark_empty_nodes
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import OutageDomain, WorldSize, holds, need_of

# How long a zone is passed over after a refusal or an eviction.
_ZONE_REST_S = 600
_IDLE_S = 600


class _Offer(NamedTuple):
    price_per_hour: float
    cluster: SimulatedCluster
    size: WorldSize
    market: OutageDomain


class Failover:
    steers_jobs = True

    def __init__(self) -> None:
        self._rests_until_s: dict[tuple[SimulatedCluster, OutageDomain], float] = {}

    def act(self, fleet: SimulatedFleet) -> float | None:
        rooms = {}
        for cluster in fleet.clusters:
            cluster.scheduler.forget_changes()
            for loss in cluster.losses:
                self._rests_until_s[cluster, loss.machine.market] = loss.at_s + _ZONE_REST_S
            cluster.losses.clear()
            machines = list(cluster.machines.values())
            rooms[cluster] = FirstFit([machine.free for machine in machines], machines)
        for job in fleet.waiting():
            self._place(fleet, job, rooms)
        moments = list(self._rests_until_s.values()) if fleet.waiting_count else []
        for cluster in fleet.clusters:
            unused = [m for index, m in enumerate(cluster.machines.values()) if index not in rooms[cluster].used]
            empty = [machine for machine in unused if machine.ready and not machine.running]
            cluster.delete([machine for machine in empty if _goes_at_s(machine) <= fleet.now])
            mark_empty_nodes(cluster)
            moments += map(_goes_at_s, empty)
        return min((moment for moment in moments if moment > fleet.now), default=None)

    def why_waiting(self, job: TraceJob) -> str:
        return "the nodes that it needs would exceed max_nodes"

    def _place(self, fleet: SimulatedFleet, job: TraceJob, rooms: dict[SimulatedCluster, FirstFit]) -> None:
        may_travel = job.job_id in fleet.jobs
        clusters = fleet.clusters if may_travel else [fleet.home]
        chosen = next((cluster for cluster in clusters if rooms[cluster].take(job)), None)
        if chosen is None:
            offers = [offer for cluster in clusters for offer in self._offers(cluster, job)]
            if not offers:
                return
            _, chosen, size, (_, zone, priority) = min(offers, key=lambda offer: offer.price_per_hour)
            pool = f"{size.name}/{priority}/{zone}"
            rooms[chosen].add(chosen.request(pool, size, job.nodes, [zone] if zone else [], priority))
            if not rooms[chosen].take(job):
                return
        if may_travel:
            fleet.send(job.job_id, chosen)
        if job.job_id in chosen.scheduler.held:
            chosen.scheduler.admit(job.job_id, None)

    def _offers(self, cluster: SimulatedCluster, job: TraceJob) -> list[_Offer]:
        world = cluster.world
        fitting = [size for size in world.sizes if holds(size.capacity, need_of(job)) and job.may_use(size.name)]
        if not fitting or len(cluster.machines) + job.nodes > world.max_nodes:
            return []
        size = min(fitting, key=lambda size: (size.gpus, size.cpus, size.price_per_hour))
        prices = {Priority.REGULAR: size.price_per_hour}
        if size.spot_price_per_hour and size.spot_price_per_hour < size.price_per_hour and not job.service:
            prices[Priority.SPOT] = size.spot_price_per_hour
        offers = [
            _Offer(price, cluster, size, OutageDomain(size.family, zone, priority))
            for priority, price in prices.items()
            for zone in world.zones_of(size) or (None,)
        ]
        return [each for each in offers if self._rests_until_s.get((cluster, each.market), -math.inf) <= cluster.now]


def _goes_at_s(machine: SimulatedMachine) -> float:
    return (machine.last_busy_s or machine.ready_s) + _IDLE_S
