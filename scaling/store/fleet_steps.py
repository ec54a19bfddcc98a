"""What each fleet's latest steps found, for `status` and `explain`. No job's cluster depends on it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from scaling.model.decision import Note
from scaling.store.formats import DamagedError, pack_text, row, unpack_column
from scaling.store.names import REQUESTS_TABLE
from scaling.store.ports import Tables

# The name of a cluster or a fleet has no dot.
_PARTITION = "fleets.steps"


class Lane(StrEnum):
    """The inboxes that one step serves. The value is the column that has its record."""

    MESSAGES = "step"
    SCHEDULERS = "step_of_schedulers"


@dataclass(frozen=True, slots=True)
class Unplaced:
    since: datetime
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class StepRecord:
    # While nothing else changes, it is stored again only once a minute.
    at: datetime
    # Why the step did not run to its end. The rest is then from the last one that did.
    error: str | None = None
    live_jobs: int = 0
    # By job id, those that have had no cluster for longest; and how many have none.
    unplaced: Mapping[str, Unplaced] = field(default_factory=dict)
    unplaced_count: int = 0
    notes: tuple[Note, ...] = ()


class FleetSteps:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def latest(self, fleet: str) -> StepRecord | None:
        """Of all its lanes together. `None` before the first step."""
        records = self.by_lane(fleet).values()
        return combined(records) if records else None

    def by_lane(self, fleet: str) -> dict[Lane, StepRecord]:
        """A damaged record is left out, and the next step replaces it."""
        stored = self._tables.get(REQUESTS_TABLE, _PARTITION, fleet) or {}
        records = {}
        for lane in Lane:
            if stored.get(lane.value):
                with suppress(DamagedError):
                    records[lane] = unpack_column(StepRecord, stored, lane.value)
        return records

    def fleets(self) -> list[str]:
        """All that have had a step, whether or not they are still configured."""
        return [stored["RowKey"] for stored in self._tables.scan(REQUESTS_TABLE, _PARTITION)]

    def put(self, fleet: str, lane: Lane, record: StepRecord | None) -> None:
        """`None` is for a lane that the fleet no longer has."""
        text = pack_text(record) if record else ""
        self._tables.merge(REQUESTS_TABLE, [row(_PARTITION, fleet, **{lane.value: text})])

    def forget(self, fleet: str) -> None:
        self._tables.delete(REQUESTS_TABLE, _PARTITION, [fleet])


def combined(records: Collection[StepRecord]) -> StepRecord:
    """It is as old as the oldest, so that a lane which has stopped is seen to have."""
    return StepRecord(
        at=min(record.at for record in records),
        error=next((record.error for record in records if record.error), None),
        live_jobs=sum(record.live_jobs for record in records),
        unplaced={job: unplaced for record in records for job, unplaced in record.unplaced.items()},
        unplaced_count=sum(record.unplaced_count for record in records),
        notes=tuple(note for record in records for note in record.notes),
    )
