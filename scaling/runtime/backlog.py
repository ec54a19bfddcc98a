"""Records that are not intents, on their way to storage. Scaling never waits for one.

What storage fails to take stays in the cluster's state, and each cycle tries again. What it will never take is set
aside. Either is an alarm.

The backlog is bounded, and is part of the state. So a checkpoint that forgets an operation or moves a source's cursor
also holds whatever of theirs is not stored yet. A snapshot is not tried again, and a row that is set aside is listed
with the rejected messages.
"""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from scaling.controller.attribution import bounded
from scaling.controller.state.events import ActionOutcome, JournalEntry, SpendSampled
from scaling.model.decision import Note
from scaling.model.jobs import JobRun
from scaling.model.reasons import ReasonCode
from scaling.model.records import Attempt
from scaling.model.text import cut
from scaling.store.decisions import brief_outcome
from scaling.store.formats import NewerFormatError
from scaling.store.ports import LeaseLostError, StorageError

logger = logging.getLogger(__name__)

SUBJECT = "storage"
# Of outcomes, and of attempts. Beyond this the oldest are given up.
MAX_ENTRIES = 1000
# Beyond this a sample is added to the one before, so that no dollar is lost.
MAX_SAMPLES = 60
# Beyond this the sources keep their runs: their cursors stand still.
MAX_RUNS = 10_000
_LOSS_SHOWN_FOR = timedelta(hours=24)
_MAX_FAULT_CHARACTERS = 1000


@dataclass(frozen=True, slots=True)
class RecordLoss:
    at: datetime
    why: str


@dataclass(slots=True, kw_only=True)
class Backlog:
    # Each oldest first.
    outcomes: list[ActionOutcome] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    samples: list[SpendSampled] = field(default_factory=list)
    runs: list[JobRun] = field(default_factory=list)
    # By kind of record: why its last write failed, and the latest one that was given up.
    failures: dict[str, str] = field(default_factory=dict)
    losses: dict[str, RecordLoss] = field(default_factory=dict)

    def add(self, entry: JournalEntry) -> None:
        match entry:
            case ActionOutcome():
                self.outcomes.append(replace(entry, outcome=brief_outcome(entry.outcome)))
            case Attempt():
                self.attempts.append(replace(entry, outcome=brief_outcome(entry.outcome)))
            case SpendSampled():
                self.samples.append(entry)

    def trim(self, budgeted: Collection[str], now: datetime) -> None:
        for kind, entries in (("outcomes", self.outcomes), ("attempts", self.attempts)):
            if len(entries) > MAX_ENTRIES:
                del entries[:-MAX_ENTRIES]
                self.give_up(kind, f"more than {MAX_ENTRIES:,} were waiting to be stored", now)
        while len(self.samples) > MAX_SAMPLES:
            earlier, later = self.samples[-2:]
            both = later.sample.plus(earlier.sample)
            self.samples[-2:] = [SpendSampled(replace(both, charges=bounded(both.charges, budgeted)), earlier.since)]

    def give_up(self, kind: str, why: str, now: datetime) -> None:
        logger.error("Not recorded: %s: %r", kind, why)
        self.losses[kind] = RecordLoss(now, cut(why, _MAX_FAULT_CHARACTERS))

    @contextmanager
    def trying(self, kind: str) -> Iterator[None]:
        """Around a write that a later cycle will try again. Afterwards `failures` says whether it failed."""
        try:
            yield
        except (LeaseLostError, NewerFormatError):
            raise
        except StorageError as error:
            logger.error("Not recorded yet: %s: %r", kind, str(error))
            self.failures[kind] = cut(str(error), _MAX_FAULT_CHARACTERS)
        else:
            self.failures.pop(kind, None)

    def try_once(self, kind: str, write: Callable[[], None], now: datetime) -> None:
        """For a record that is too large to keep for another try."""
        with self.trying(kind):
            write()
        if kind in self.failures:
            self.give_up(kind, self.failures.pop(kind), now)

    def notes(self, now: datetime) -> list[Note]:
        texts = [
            f"has not taken the latest {kind}; each cycle tries again: {why}" for kind, why in self.failures.items()
        ]
        texts += [
            f"did not take all {kind}, most recently at {loss.at:%Y-%m-%d %H:%M} UTC: {loss.why}"
            for kind, loss in self.losses.items()
            if abs(now - loss.at) < _LOSS_SHOWN_FOR
        ]
        return [Note(SUBJECT, text, ReasonCode.NOT_RECORDED) for text in texts]
