"""A job as a trace records it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from catalog.errors import InputError
from scaling.model.jobs import JobRun
from scaling.model.resources import MIB

# Far above any real job, on each node.
MOST = {"nodes": 5000, "cpus": 1e6, "memory_mib": 1e10, "gpus": 1e4}


class Means(StrEnum):
    """How a job is held. A job that has a means arrives held, and starts only once it has been admitted."""

    # As with an AdmissionCheck: an admission binds, can be changed or taken back, and outlasts an eviction.
    CHECK = "check"
    # As with a scheduling gate: an admission is only a preference, and cannot be changed or taken back. After an
    # eviction or a move the job is held again, as a Job's next pod is.
    GATE = "gate"


@dataclass(frozen=True, slots=True, kw_only=True)
class TraceJob:
    job_id: str
    # From the start of the trace.
    submit_s: float
    runtime_s: float
    # More than 1 is a gang. The resources are on each node.
    nodes: int = 1
    cpus: float
    memory_mib: float = 0
    gpus: int = 0
    name: str = ""
    user: str = ""
    team: str = ""
    time_limit_s: float | None = None
    # How long it may lose in all, for a lower price, and whether it may be stopped to go on somewhere cheaper.
    max_wait_s: float | None = None
    movable: bool = False
    means: Means | None = None
    # Where it must run. Empty is anywhere.
    vm_size: str = ""
    group: str = ""
    # The size of the node that it really had, where the record tells.
    ran_on: str = ""
    # The sizes that those leave it, once a `Setting` has bound it.
    sizes: frozenset[str] | None = None
    # A service shares the nodes but teaches no forecast, and never goes on spot.
    service: bool = False
    # Of a service: whether it may be evicted, to start again on another node.
    evictable: bool = False
    # The scheduler that ran it, where the trace tells.
    source: str = field(default="", compare=False)

    @property
    def pins_its_node(self) -> bool:
        return self.service and not self.evictable

    def may_use(self, vm_size: str) -> bool:
        return self.sizes is None or vm_size in self.sizes


def refuse_absurd(place: str, *, nodes: int, cpus: float, memory_mib: float, gpus: int) -> None:
    for (name, most), amount in zip(MOST.items(), (nodes, cpus, memory_mib, gpus), strict=True):
        if amount > most:
            raise InputError(f"{place}: {name}: should be at most {most:.0f}")


def plausible_run(run: JobRun, place: str) -> JobRun:
    need = run.resources
    refuse_absurd(
        place, nodes=run.nodes, cpus=need.millicpus // 1000, memory_mib=need.memory_bytes // MIB, gpus=need.gpus
    )
    return run


def from_runs(runs: Iterable[JobRun]) -> list[TraceJob]:
    """The jobs that ran, with time counted from the first submission. One that never started has no run time."""
    started = [(run.submitted_at or run.started_at, run) for run in runs if run.started_at]
    if not started:
        return []
    origin = min(submitted for submitted, _ in started)
    attempts: Counter[str] = Counter()
    jobs = []
    for submitted, run in sorted(started, key=lambda pair: pair[0]):
        attempts[run.id] += 1
        jobs.append(
            TraceJob(
                job_id=run.id if attempts[run.id] == 1 else f"{run.id}#{attempts[run.id]}",
                submit_s=round((submitted - origin).total_seconds()),
                runtime_s=max(round(run.runtime_s or 0), 1),
                nodes=run.nodes,
                cpus=run.resources.millicpus / 1000,
                memory_mib=run.resources.memory_bytes / MIB,
                gpus=run.resources.gpus,
                name=run.identity or run.name,
                user=run.user,
                team=run.team,
                ran_on=run.vm_size or "",
                time_limit_s=run.time_limit_s,
                source=run.source,
            )
        )
    return jobs


def from_zero(jobs: list[TraceJob]) -> list[TraceJob]:
    origin = min((job.submit_s for job in jobs), default=0)
    return [replace(job, submit_s=job.submit_s - origin) for job in jobs]
