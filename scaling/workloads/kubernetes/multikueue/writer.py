"""The inbox's writes to the manager's Workloads. Each goes on from the version that the one before it left."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from scaling.workloads.kubernetes.multikueue.jobs import Dispatch
from scaling.workloads.kubernetes.multikueue.manager import Manager
from scaling.workloads.kubernetes.multikueue.record import RECORD


class Writer:
    """Its methods raise `ChangedError` if somebody else has written since."""

    def __init__(self, manager: Manager, now: datetime, still_ours: Callable[[], None], *, posts_events: bool) -> None:
        self._manager, self.now, self._still_ours, self._posts_events = manager, now, still_ours, posts_events
        self.writes = 0

    def annotate(self, dispatch: Dispatch, texts: Mapping[str, str | None], **changes: Any) -> None:
        """Writes texts for people, or takes them off, and the record with these changes."""
        record = dispatch.record.model_copy(update=changes)
        self._before_a_write()
        dispatch.workload = self._manager.annotate(dispatch.workload, {**texts, RECORD: record.as_annotation()})
        dispatch.record = record

    def nominate(self, dispatch: Dispatch, workers: list[str]) -> None:
        """Another dispatcher's list is left alone, since it would only put that back."""
        if dispatch.has_another_dispatcher or list(dispatch.workload.status.nominated_cluster_names) == workers:
            return
        self._before_a_write()
        dispatch.workload = self._manager.nominate(dispatch.workload, workers)

    def requeue(self, dispatch: Dispatch, message: str) -> None:
        self._before_a_write()
        dispatch.workload = self._manager.requeue(dispatch.workload, dispatch.check.name, message, self.now)

    def post(self, dispatch: Dispatch, reason: str, message: str) -> None:
        if self._posts_events:
            self._before_a_write()
            self._manager.tell_owner(dispatch.workload, reason, message, self.now)

    def _before_a_write(self) -> None:
        self._still_ours()
        self.writes += 1
