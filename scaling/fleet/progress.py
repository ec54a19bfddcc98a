"""The work that a job has done follows it from cluster to cluster.

A cluster knows only of the runs that it has seen. Without the others, it would take a job that has run for hours to
have waited for all that time, and to be as short as any new one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from scaling.model.availability import EvictedJob
from scaling.model.fleet import Assignment
from scaling.model.jobs import Job, RunningJob
from scaling.model.snapshot import Snapshot


def progress_in(snapshot: Snapshot, job: Job) -> EvictedJob | None:
    """The runs of a waiting job that this cluster has seen. The snapshot must be without those of the others."""
    key = job.work_id or job.id
    evicted, move = snapshot.evicted_jobs.get(key), snapshot.memory.job_moves.get(key)
    if move is None or move.ordered_at is None:
        return evicted
    moved = EvictedJob(at=move.ordered_at, times=0, longest_s=0, total_s=0, moved_s=move.kept_s(None))
    return _added_up([moved, evicted] if evicted else [moved])


def progress_of(jobs: Iterable[tuple[Job, Assignment | None]]) -> dict[str, EvictedJob]:
    """As `Snapshot.evicted_jobs`, for jobs that no cluster has."""
    return {job.work_id or job.id: _added_up(row.progress.values()) for job, row in jobs if row and row.progress}


def with_progress(snapshot: Snapshot, cluster: str, rows: Mapping[str, Assignment]) -> Snapshot:
    if not any(row.progress for row in rows.values()):
        return snapshot
    jobs: list[Job | RunningJob] = [*snapshot.jobs, *(job for node in snapshot.nodes for job in node.occupancy.running)]
    evicted = dict(snapshot.evicted_jobs)
    for job in jobs:
        row, key = rows.get(job.fleet_key), job.work_id or job.id
        elsewhere = [runs for name, runs in row.progress.items() if name != cluster] if row else []
        if elsewhere:
            here = snapshot.evicted_jobs.get(key)
            evicted[key] = _added_up([*elsewhere, here] if here else elsewhere)
    return replace(snapshot, evicted_jobs=evicted)


def _added_up(records: Iterable[EvictedJob]) -> EvictedJob:
    runs = list(records)
    return EvictedJob(
        at=max(each.at for each in runs),
        times=sum(each.times for each in runs),
        longest_s=max(each.longest_s for each in runs),
        total_s=sum(each.total_s for each in runs),
        runs_s=tuple(run_s for each in runs for run_s in each.runs_s),
        moved_s=sum(each.moved_s for each in runs),
    )
