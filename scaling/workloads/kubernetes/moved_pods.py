"""What the source remembers of a pod that it has evicted for a move, until the pod has been replaced."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from scaling.model.placement import Destination
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.source import SourceMemory

_MEMORY_KEY = "moved"
# It bounds the stored state. Past it, the oldest moves' room is no longer kept.
_MAX_MOVES = 1000
# The Job controller's longest back-off, and a minute for the kubelet to report.
_REPLACED_WITHIN_S = 660


class MovedPod(NamedTuple):
    """Stored as a list."""

    id: str
    job_id: str
    work_id: str
    priority: str
    vm_size: str | None
    # In seconds since 1970.
    kept_until: int

    @classmethod
    def of(cls, pod: Pod, destination: Destination, now: datetime) -> "MovedPod":
        assert pod.placement is not None
        assert pod.owning_job is not None
        until = int(now.timestamp()) + pod.placement.termination_grace_s + _REPLACED_WITHIN_S
        return cls(pod.id, pod.owning_job[0], pod.work_id, destination.priority.value, destination.vm_size, until)


def recalled(memory: SourceMemory) -> list[MovedPod]:
    return [MovedPod(*row) for row in memory.get(_MEMORY_KEY, ())]


def remembering(memory: SourceMemory, moves: Sequence[MovedPod]) -> SourceMemory:
    rows = list({move.id: list(move) for move in (*recalled(memory), *moves)}.values())
    return {**memory, _MEMORY_KEY: rows[-_MAX_MOVES:]} if rows else memory
