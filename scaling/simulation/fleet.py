"""A replay's clusters, and where each job is among them. Most replays have one cluster, which gets every job.

With several, a job arrives in none. A policy sends it to one, and may take it out again while it waits. Its data is at
home, and then where it last started.
"""

from collections.abc import Callable
from dataclasses import replace

from scaling.simulation.billing import Billing
from scaling.simulation.cluster import Books, Event, SimulatedCluster
from scaling.simulation.scheduler import QueuedJob
from scaling.simulation.traces.jobs import Means, TraceJob
from scaling.simulation.world import World


class SimulatedFleet:
    def __init__(self, world: World, log: Callable[[Event], None], *, is_steered: bool) -> None:
        """Unless the policy steers jobs, they all go home, and none is held, whatever the world says."""
        self.world, self._is_steered = world, is_steered
        self.books = Books(Billing(world), log)
        self.clusters = [SimulatedCluster(local, self.books) for local in world.by_cluster()]
        self.home = self.clusters[0]
        self.now = 0.0
        # When a job last came or went.
        self.last_job_s = 0.0
        # All of these are by job id. The jobs that may run in any cluster and have not ended, in order of submission:
        self.jobs: dict[str, TraceJob] = {}
        # Each of those is in one of these two.
        self.unsent: dict[str, QueuedJob] = {}
        self.sent_to: dict[str, SimulatedCluster] = {}
        self.last_ran_in: dict[str, SimulatedCluster] = {}
        # As of each job's latest start. Lost work, moves and transfers count as waiting.
        self.waits: dict[str, float] = {}
        self.transfers = 0
        # Whether one of `jobs` has come or its data has moved, and whether one has ended, since a scaler cleared these.
        self.has_news = self.has_endings = False

    @property
    def next_change_s(self) -> float:
        return min([cluster.next_change_s for cluster in self.clusters])

    @property
    def next_eviction_s(self) -> float:
        return min([cluster.next_eviction_s for cluster in self.clusters])

    @property
    def node_count(self) -> int:
        return sum([len(cluster.machines) for cluster in self.clusters])

    @property
    def waiting_count(self) -> int:
        return len(self.unsent) + sum([len(cluster.waiting) for cluster in self.clusters])

    def waiting(self) -> list[TraceJob]:
        """In order of submission."""
        ranked = [(queued.rank, queued.job) for queued in self.unsent.values()]
        for cluster in self.clusters:
            ranked += [(cluster.scheduler.rank_of(job_id), job) for job_id, job in cluster.waiting.items()]
        return [job for _, job in sorted(ranked)]

    def running(self) -> list[TraceJob]:
        return [run.job for cluster in self.clusters for run in cluster.scheduler.running.values()]

    def advance(self, now: float) -> None:
        self.now = now
        for cluster in self.clusters:
            for run in cluster.advance(now):
                self.last_job_s = now
                job_id = run.job.job_id
                if job_id in self.jobs:
                    del self.jobs[job_id], self.sent_to[job_id], self.last_ran_in[job_id]
                    self.has_endings = True

    def submit(self, job: TraceJob) -> None:
        self.last_job_s = self.now
        is_held = self._is_steered and self.world.holds_on_arrival(job)
        if is_held:
            job = replace(job, means=Means.CHECK)
        if is_held and self.world.is_fleet:
            self.jobs[job.job_id] = job
            self.unsent[job.job_id] = QueuedJob(job, next(self.books.serial))
            self.has_news = True
        else:
            self.home.scheduler.submit(job)
            self.home.has_news = True

    def send(self, job_id: str, cluster: SimulatedCluster) -> None:
        """Has one of `jobs` wait in the cluster. It is held there, unless it was there already."""
        if self.sent_to.get(job_id) is cluster:
            return
        self.withdraw(job_id)
        has_its_data = cluster is self.last_ran_in.get(job_id, self.home)
        cluster.scheduler.take_in(self.unsent.pop(job_id), None if has_its_data else self.world.transfer_s)
        cluster.has_news = True
        self.sent_to[job_id] = cluster

    def withdraw(self, job_id: str) -> None:
        if job_id in self.sent_to:
            self.unsent[job_id] = self.sent_to.pop(job_id).scheduler.take_out(job_id)

    def schedule(self) -> bool:
        """Runs the schedulers, and says whether any job started."""
        started = [(cluster, run) for cluster in self.clusters for run in cluster.schedule()]
        started.sort(key=lambda start: start[0].scheduler.rank_of(start[1].job.job_id))
        for cluster, run in started:
            job = run.job
            self.waits[job.job_id] = self.now - job.submit_s - run.kept_s + (run.transfer_s or 0)
            self.transfers += run.transfer_s is not None
            if job.job_id in self.jobs and self.last_ran_in.get(job.job_id) is not cluster:
                self.last_ran_in[job.job_id] = cluster
                self.has_news = True
            cluster.record("start", job=job.job_id, nodes=run.node_names)
        return bool(started)
