"""The board as one cycle uses it. The cycle has the cluster's own jobs to serve, so no failure of the board ends it."""

from collections.abc import Mapping

from scaling.fleet.ports import Board, BoardError
from scaling.model.fleet import Assignment
from scaling.model.quotes import Quotes


class CycleBoard:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._quotes: Mapping[str, Quotes] | None = None
        # What has failed, if anything has.
        self.problem: str | None = None
        # They are read before the sources are. So a job that a source shows as held was held after its last claim.
        self.assignments: Mapping[str, Assignment] = {}
        try:
            self.assignments = board.assignments()
        except BoardError as error:
            self.problem = str(error)

    def quotes(self) -> Mapping[str, Quotes]:
        if self._quotes is None:
            try:
                self._quotes = self._board.quotes()
            except BoardError:
                self._quotes = {}  # every job stays
        return self._quotes

    def swap(self, assignment: Assignment) -> Assignment | None:
        if self.problem:
            return None  # one wait for storage is enough
        try:
            return self._board.swap(assignment)
        except BoardError as error:
            self.problem = str(error)
            return None

    def publish(self, quotes: Quotes) -> None:
        try:
            self._board.publish(quotes)
        except BoardError as error:
            self.problem = str(error)
