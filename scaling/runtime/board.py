"""A fleet's board in a storage account."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from scaling.fleet.assignments import HEARTBEAT
from scaling.fleet.ports import BoardError
from scaling.model.decision import Note
from scaling.model.fleet import Assignment
from scaling.model.quotes import Quotes
from scaling.model.reasons import ReasonCode
from scaling.store.assignments import AssignmentCache, Assignments, ClosedAssignments
from scaling.store.ports import RefusedRowError, StorageError, Tables
from scaling.store.quotes import PublishedQuotes

logger = logging.getLogger(__name__)


class StoredBoard:
    """Lasts for one cycle, step or command. `confirm_lease` is called before an assignment is changed."""

    def __init__(
        self,
        tables: Tables,
        fleet: str,
        *,
        cache: AssignmentCache | None = None,
        confirm_lease: Callable[[], None] = lambda: None,
    ) -> None:
        self._assignments, self._closed = Assignments(tables, fleet, cache), ClosedAssignments(tables, fleet)
        self._quotes, self._confirm_lease = PublishedQuotes(tables, fleet), confirm_lease
        # What the last reading gave, or `None` if there has been none; and its rows that could not be read.
        self.last_read: Mapping[str, Assignment] | None = None
        self.notes: list[Note] = []
        # On the rows that storage has refused to take.
        self.refusals: list[Note] = []
        self.last_quotes: Mapping[str, Quotes] = {}

    def assignments(self) -> Mapping[str, Assignment]:
        with _board_call():
            reading = self._assignments.read()
        self.last_read = reading.by_key
        self.notes = [_note_on_row(place, fault) for place, fault in reading.unreadable.items()]
        return reading.by_key

    def swap(self, assignment: Assignment) -> Assignment | None:
        self._confirm_lease()
        with _board_call():
            try:
                return self._assignments.swap(assignment)
            except RefusedRowError as error:
                # A row holds some of what its job asks for, and one job that is too large must stop no other.
                text = f"cannot be placed or moved, since its row is refused: {error}"
                logger.error("%r %r", assignment.job, text)
                self.refusals.append(Note(assignment.job, text, ReasonCode.NOT_RECORDED))
                return None

    def close(self, assignment: Assignment, now: datetime) -> None:
        self._confirm_lease()
        with _board_call():
            self._closed.add(assignment, now)
            self._assignments.remove(assignment)

    def quotes(self) -> Mapping[str, Quotes]:
        with _board_call():
            self.last_quotes = self._quotes.read()
        return self.last_quotes

    def publish(self, quotes: Quotes) -> None:
        with _board_call():
            self._quotes.publish(quotes, again_after=HEARTBEAT)


def _note_on_row(place: str, fault: str) -> Note:
    text = f"is {fault}, so its job is given to no cluster. Delete the row once that job is sure not to be running"
    return Note(f"the row {place}", text, ReasonCode.NOT_RECORDED)


@contextmanager
def _board_call() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise BoardError(str(error)) from error
