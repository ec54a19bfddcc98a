"""A fleet's board in memory, for a replay. It never fails, and it keeps nothing of a job that has ended."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from itertools import count

from scaling.model.fleet import Assignment
from scaling.model.quotes import Quotes


class MemoryBoard:
    def __init__(self) -> None:
        self._assignments: dict[str, Assignment] = {}
        self._quotes: dict[str, Quotes] = {}
        self._versions = count(1)

    def assignments(self) -> Mapping[str, Assignment]:
        return dict(self._assignments)

    def swap(self, assignment: Assignment) -> Assignment | None:
        if not self._is_current(assignment):
            return None
        stored = self._assignments[assignment.key] = replace(assignment, version=str(next(self._versions)))
        return stored

    def close(self, assignment: Assignment, now: datetime) -> None:
        if self._is_current(assignment):
            self._assignments.pop(assignment.key, None)

    def quotes(self) -> Mapping[str, Quotes]:
        return dict(self._quotes)

    def publish(self, quotes: Quotes) -> None:
        self._quotes[quotes.cluster] = quotes

    def _is_current(self, assignment: Assignment) -> bool:
        stored = self._assignments.get(assignment.key)
        return assignment.version == (stored.version if stored else None)
