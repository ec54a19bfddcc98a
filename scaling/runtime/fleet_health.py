"""When a fleet is in trouble. Its step tells Application Insights by these rules, and `status` tells people."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from scaling.fleet.assignments import is_silent
from scaling.model.decision import Note
from scaling.model.fleet import Assignment, Custody
from scaling.model.quotes import Quotes
from scaling.model.reasons import ALARM_CODES, ReasonCode
from scaling.store.fleet_steps import StepRecord, Unplaced

# A job also has no cluster while every one is at a limit, which in a busy fleet is usual for a few minutes.
LONG_WITHOUT_CLUSTER = timedelta(minutes=30)


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetHealth:
    now: datetime
    # By key.
    assignments: Mapping[str, Assignment]
    # By cluster.
    quotes: Mapping[str, Quotes]
    # `None` until a step has run.
    step: StepRecord | None

    @property
    def stranded(self) -> Mapping[str, int]:
        """By silent cluster, how many jobs it has claimed. No other cluster may have those."""
        claimed = Counter(each.cluster for each in self.assignments.values() if each.custody is Custody.CLAIMED)
        return {name: jobs for name, jobs in claimed.items() if is_silent(self.quotes.get(name), self.now)}

    @property
    def unplaced(self) -> Mapping[str, Unplaced]:
        return self.step.unplaced if self.step else {}

    @property
    def long_unplaced(self) -> list[str]:
        return [job for job, each in self.unplaced.items() if self.now - each.since >= LONG_WITHOUT_CLUSTER]

    @property
    def notes(self) -> tuple[Note, ...]:
        return self.step.notes if self.step else ()

    @property
    def unreadable_inboxes(self) -> list[Note]:
        return [note for note in self.notes if note.code is ReasonCode.SOURCE_UNREADABLE]

    @property
    def alarming_notes(self) -> list[Note]:
        return [note for note in self.notes if note.code in ALARM_CODES]
