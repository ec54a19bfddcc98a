"""The jobs of a simulated fleet, behind `Inbox`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime

from scaling.model.fleet import Assignment, FleetJob
from scaling.model.placement import HELD
from scaling.simulation.fleet import SimulatedFleet
from scaling.simulation.source import SimulatedSource
from scaling.simulation.traces import TraceJob


class SimulatedInbox:
    name = "trace"

    def __init__(self, fleet: SimulatedFleet, source: SimulatedSource) -> None:
        """`source` is any cluster's. The inbox describes a job as it would."""
        self._fleet, self._source = fleet, source
        self._clusters = {cluster.name: cluster for cluster in fleet.clusters}
        self._jobs: dict[str, FleetJob] = {}
        # By job id, why the last step gave it no cluster.
        self.unplaced: Mapping[str, str] = {}

    def read(self, now: datetime) -> Sequence[FleetJob]:
        self._jobs = {job_id: self._fleet_job(job) for job_id, job in self._fleet.jobs.items()}
        return list(self._jobs.values())

    def send(self, job: FleetJob, assignment: Assignment, now: datetime, still_ours: Callable[[], None]) -> None:
        self._fleet.send(job.key, self._clusters[assignment.cluster])

    def withdraw(self, job: FleetJob, now: datetime, still_ours: Callable[[], None]) -> bool:
        if self._started_in(job.key):
            return False
        self._fleet.withdraw(job.key)
        return True

    def tell(self, unplaced: Mapping[str, str], now: datetime, still_ours: Callable[[], None]) -> None:
        self.unplaced = unplaced

    def _started_in(self, job_id: str) -> str | None:
        cluster = self._fleet.sent_to.get(job_id)
        return cluster.name if cluster and job_id not in cluster.scheduler.held else None

    def _fleet_job(self, job: TraceJob) -> FleetJob:
        """It is made again only if it has changed, since every step reads every job."""
        key, known = job.job_id, self._jobs.get(job.job_id)
        sent, ran = self._fleet.sent_to.get(key), self._fleet.last_ran_in.get(key)
        sent_to, started_in, last_ran_in = sent.name if sent else None, self._started_in(key), ran.name if ran else None
        if known and (known.sent_to, known.started_in, known.last_ran_in) == (sent_to, started_in, last_ran_in):
            return known
        parts = known.parts if known else (self._source.describe(job, HELD),)
        return FleetJob(key=key, id=key, parts=parts, sent_to=sent_to, started_in=started_in, last_ran_in=last_ran_in)
