"""Keeps a Job from counting a pod that is evicted for a move.

A program that saves its work and exits with 0 ends as `Succeeded`, even if it was evicted, and its Job would complete
with the rest undone. But the Job controller counts only the pods that have its finalizer, and itself takes that off
those that it stops for a suspension. So does a move, just before the eviction.

The same patch marks the pod. If no eviction follows, as when the app dies in between, a later reading finds the mark
and puts the finalizer back.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from scaling.workloads.kubernetes.documents import Metadata
from scaling.workloads.kubernetes.gate_patches import Operation, adding_to_list, adding_to_map

_FINALIZER = "batch.kubernetes.io/job-tracking"
# Its value is the pod's UID, so that it means nothing on a copy.
UNTRACKED = "poolcast/untracked"


@dataclass(frozen=True, slots=True, kw_only=True)
class Tracking:
    # Of the Job controller's finalizer, if the pod has it.
    position: int | None
    has_other_finalizers: bool
    # We have taken it off, and the pod is not being deleted.
    is_owed: bool

    @classmethod
    def of(cls, metadata: Metadata, marks: Mapping[str, str]) -> Self:
        finalizers = metadata.finalizers
        position = finalizers.index(_FINALIZER) if _FINALIZER in finalizers else None
        return cls(
            position=position,
            has_other_finalizers=any(each != _FINALIZER for each in finalizers),
            is_owed=position is None and marks.get(UNTRACKED) == metadata.uid and not metadata.deletion_timestamp,
        )

    def ending(self, uid: str, *, has_annotations: bool) -> list[Operation]:
        marking = adding_to_map("/metadata/annotations", {UNTRACKED: uid}, exists=has_annotations)
        if self.position is None:
            return marking
        return [{"op": "remove", "path": f"/metadata/finalizers/{self.position}"}, *marking]

    def resuming(self) -> list[Operation]:
        return [
            *adding_to_list("/metadata/finalizers", [_FINALIZER], exists=self.has_other_finalizers),
            *adding_to_map("/metadata/annotations", {UNTRACKED: ""}, exists=True),
        ]
