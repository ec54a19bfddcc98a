"""Adds up the pods of a Job that goes on from checkpoints, so that its last pod is not learnt as the whole of it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from scaling.model.jobs import Ending, JobRun
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.source import SourceMemory

_MEMORY_KEY = "interrupted"
# It bounds the stored state. Past it, the oldest are forgotten.
_MAX_INTERRUPTED = 1000
# Well over the Job controller's longest back-off. A pod that comes later is of another Job with the same name.
_REPLACED_WITHIN_S = 3600


class _Interrupted(NamedTuple):
    """Stored as a list. The times are its latest pod's, in seconds since 1970."""

    ran_s: float
    started: int
    ended: int

    def is_resumed_by(self, created_at: datetime) -> bool:
        # The pods of a parallel Job can share a work id, but one that ran beside it is older.
        return self.started < created_at.timestamp() <= self.ended + _REPLACED_WITHIN_S


def resumable_work(pod: Pod) -> str:
    """The pod's work id, if the pod that replaces it will go on where it stopped."""
    return pod.work_id if pod.checkpoint_s or pod.flexibility.movable else ""


def with_earlier_pods(
    ended: Iterable[tuple[JobRun, str]], pods: Sequence[Pod], memory: SourceMemory, now: datetime
) -> tuple[list[JobRun], dict[str, Any]]:
    """`ended` has each run with its `resumable_work`. Returns the runs, and what to remember."""
    interrupted = {work: _Interrupted(*row) for work, row in memory.get(_MEMORY_KEY, {}).items()}
    runs = []
    for run, work in ended:
        earlier_s = 0.0
        if work in interrupted and run.submitted_at and interrupted[work].is_resumed_by(run.submitted_at):
            earlier_s = interrupted.pop(work).ran_s
        if work and run.started_at and run.ending is not Ending.FINISHED:
            times = int(run.started_at.timestamp()), int(run.ended_at.timestamp())
            interrupted[work] = _Interrupted(earlier_s + (run.runtime_s or 0), *times)
        runs.append(replace(run, earlier_s=earlier_s) if earlier_s else run)
    if not interrupted:
        return runs, {}
    going_on = {pod.work_id for pod in pods if not pod.finished}
    awaited = [
        (work, list(last))
        for work, last in interrupted.items()
        if work in going_on or now.timestamp() <= last.ended + _REPLACED_WITHIN_S
    ]
    return runs, {_MEMORY_KEY: dict(awaited[-_MAX_INTERRUPTED:])} if awaited else {}
