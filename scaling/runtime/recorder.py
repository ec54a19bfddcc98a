"""Writes outcomes, attempts and samples from the backlog to their tables, each kind in its order."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from scaling.controller.attribution import bounded
from scaling.controller.state.events import ActionOutcome, JournalEntry, SpendSampled
from scaling.model.records import Attempt
from scaling.runtime.backlog import Backlog
from scaling.runtime.cluster import ManagedCluster
from scaling.runtime.losses import report_refusal
from scaling.store.attempts import Attempts
from scaling.store.decisions import Decisions
from scaling.store.ports import RefusedRowError, StorageError
from scaling.store.samples import Samples

Entry = TypeVar("Entry", ActionOutcome, Attempt, SpendSampled)


class Recorder:
    """Lasts for one cycle. `confirm_lease` is called before each write."""

    def __init__(
        self, cluster: ManagedCluster, backlog: Backlog, confirm_lease: Callable[[JournalEntry], None]
    ) -> None:
        self._cluster, self._backlog, self._confirm_lease = cluster, backlog, confirm_lease
        self._tables = cluster.storage.tables
        # A failure can take as long as a timeout, so a cycle waits for only one of each kind.
        self._failed: set[str] = set()

    def append(self, entries: Sequence[JournalEntry]) -> None:
        backlog = self._backlog
        for entry in entries:
            backlog.add(entry)
        self._flush("outcomes", backlog.outcomes, self._put_outcome)
        self._flush("attempts", backlog.attempts, self._put_attempt)
        self._flush("samples of spend", backlog.samples, self._put_sample)
        backlog.trim(self._cluster.policy.budgeted_teams, self._cluster.clock.now())

    def set_aside(self, kind: str, why: str) -> None:
        cluster, now = self._cluster, self._cluster.clock.now()
        self._backlog.give_up(kind, why, now)
        with suppress(StorageError):  # the alarm says it too
            report_refusal(cluster.storage, cluster.name, kind, why, now)

    def _flush(self, kind: str, waiting: list[Entry], put: Callable[[Entry], None]) -> None:
        if kind in self._failed:
            return
        with self._backlog.trying(kind):
            while waiting:
                self._confirm_lease(waiting[0])
                try:
                    put(waiting[0])
                except RefusedRowError as error:
                    self.set_aside(kind, str(error))
                del waiting[0]
        if waiting:
            self._failed.add(kind)

    def _put_outcome(self, entry: ActionOutcome) -> None:
        Decisions(self._tables, self._cluster.name).set_outcome(entry.decision_id, entry.index, entry.outcome)

    def _put_attempt(self, attempt: Attempt) -> None:
        Attempts(self._tables, self._cluster.name).put(replace(attempt, simulated=self._cluster.simulated))

    def _put_sample(self, entry: SpendSampled) -> None:
        samples = Samples(self._tables, self._cluster.name)
        try:
            samples.put(entry.sample, entry.since)
        except RefusedRowError:
            # Its dollars matter more than their detail. The month's totals can be added up again from the samples.
            charges = bounded(entry.sample.charges, self._cluster.policy.budgeted_teams, names=0, teams=0)
            samples.put(replace(entry.sample, charges=charges, month_dollars=None, month_team_dollars={}), entry.since)
