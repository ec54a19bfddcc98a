"""Poolcast as a replay's scaler: the app's `run_cycle` on simulated ports, at the times when the app would run it."""

import math
from datetime import timedelta

from scaling.controller.cycle import CycleResult, run_cycle
from scaling.controller.inputs import ClusterConfig
from scaling.controller.ports import Ports
from scaling.controller.state import State
from scaling.simulation.cloud import SimulatedCloud
from scaling.simulation.cluster import SimulatedCluster
from scaling.simulation.journal import MemoryJournal
from scaling.simulation.replay import CYCLE_S
from scaling.simulation.source import SimulatedSource, seconds_at, time_at
from scaling.simulation.traces import TraceJob
from scaling.workloads.merge import QUEUE

TEMPLATE_POOL = "template"


class PoolcastScaler:
    steers_jobs = True

    def __init__(self, config: ClusterConfig, source: str) -> None:
        """`source` names what the jobs come through: `kubernetes`, `slurm` or `queue`."""
        self._config, self._source, self._state = config, source, State()
        # Each message asks for a cycle. A scheduler is read only at the routine ones.
        routine = None if source == QUEUE else config.policy.service_frequency
        self._routine_s = max(math.ceil((routine or timedelta(0)).total_seconds() / CYCLE_S), 1) * CYCLE_S
        self._connected: tuple[SimulatedCloud, Ports] | None = None
        self._last: CycleResult | None = None
        self._wake_s: float | None = None

    def act(self, cluster: SimulatedCluster) -> float | None:
        now, state = cluster.now, self._state
        cloud, ports = self._connected = self._connected or self._connect(cluster)
        if now % self._routine_s and (self._wake_s is None or now < self._wake_s):
            return min(math.ceil(now / self._routine_s) * self._routine_s, self._wake_s or math.inf)
        # The cycles that the replay skipped would have found nothing new.
        state.assume_observed(time_at(now))
        self._last = run_cycle(state, self._config, ports)
        requeue_at = self._last.requeue_at
        wakes = [cloud.next_operation_end_s, seconds_at(requeue_at) if requeue_at else None]
        if self._routine_s > CYCLE_S and not state.pools.operations and (poll := state.poll_interval(self._config)):
            wakes.append(now + poll.total_seconds())
        self._wake_s = min((wake for wake in wakes if wake is not None), default=None)
        return self._wake_s

    def why_waiting(self, job: TraceJob) -> str:
        results = self._last.decision.results if self._last else ()
        return next((each.reason for each in results if job.job_id in each.jobs), "the policy buys no node for it")

    def _connect(self, cluster: SimulatedCluster) -> tuple[SimulatedCloud, Ports]:
        template = {"vmSize": cluster.world.sizes[0].name, "count": 0}
        reserved = [(each.pool, {"vmSize": each.vm_size, "count": 0}) for each in cluster.world.reserved]
        cloud = SimulatedCloud(cluster, self._config.catalog.region, [(TEMPLATE_POOL, template), *reserved])
        source = SimulatedSource(
            cluster.scheduler,
            self._source,
            checkpoint_s=cluster.world.checkpoint_s,
            # The rules of a world that lists clusters let an admission name a cluster and a priority, and no more.
            admits_to_sizes=not cluster.world.clusters,
        )
        return cloud, Ports(
            aks=cloud,
            sources=(source,),
            journal=MemoryJournal(self._config.policy),
            now=lambda: time_at(cluster.now),
            confirm_lease=lambda: None,
        )
