"""What each fleet's latest step found, for `status` and `explain`. No job's cluster depends on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from scaling.model.decision import Note
from scaling.store.formats import DamagedError, pack_text, row, unpack_column
from scaling.store.names import REQUESTS_TABLE
from scaling.store.ports import Row, Tables

# The name of a cluster or a fleet has no dot.
_PARTITION = "fleets.steps"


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
        """`None` before the first step, and for a damaged record, which the next step replaces."""
        stored = self._tables.get(REQUESTS_TABLE, _PARTITION, fleet)
        return _record_in(stored) if stored else None

    def fleets(self) -> list[str]:
        """All that have had a step, whether or not they are still configured."""
        return [stored["RowKey"] for stored in self._tables.scan(REQUESTS_TABLE, _PARTITION)]

    def put(self, fleet: str, record: StepRecord) -> None:
        self._tables.merge(REQUESTS_TABLE, [row(_PARTITION, fleet, step=pack_text(record))])

    def forget(self, fleet: str) -> None:
        self._tables.delete(REQUESTS_TABLE, _PARTITION, [fleet])


def _record_in(stored: Row) -> StepRecord | None:
    try:
        return unpack_column(StepRecord, stored, "step")
    except DamagedError:
        return None
