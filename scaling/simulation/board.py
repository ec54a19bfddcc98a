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
        self._heard_at: datetime | None = None
        # Since a reader last emptied these: the clusters whose quotes have changed in more than their time, and those
        # at either end of a move that has changed.
        self.requoted: set[str] = set()
        self.moves_changed_in: set[str] = set()

    def assume_heard(self, now: datetime) -> None:
        """Takes each cluster to have published the same quotes again, as a cycle would that found nothing new."""
        self._heard_at = now

    def assignments(self) -> Mapping[str, Assignment]:
        return dict(self._assignments)

    def swap(self, assignment: Assignment) -> Assignment | None:
        if not self._is_current(assignment):
            return None
        self._note_move(self._assignments.get(assignment.key), assignment)
        stored = self._assignments[assignment.key] = replace(assignment, version=str(next(self._versions)))
        return stored

    def close(self, assignment: Assignment, now: datetime) -> None:
        if self._is_current(assignment):
            self._note_move(self._assignments.pop(assignment.key, None), None)

    def quotes(self) -> Mapping[str, Quotes]:
        for cluster, quotes in self._quotes.items():
            if self._heard_at and quotes.at < self._heard_at:
                self._quotes[cluster] = replace(quotes, at=self._heard_at)
        return dict(self._quotes)

    def publish(self, quotes: Quotes) -> None:
        earlier = self._quotes.get(quotes.cluster)
        if earlier is None or replace(earlier, at=quotes.at) != quotes:
            self.requoted.add(quotes.cluster)
        self._quotes[quotes.cluster] = quotes

    def _note_move(self, before: Assignment | None, after: Assignment | None) -> None:
        if (before and before.move) == (after and after.move):
            return
        for row in (before, after):
            if row and row.move:
                self.moves_changed_in |= {row.cluster, row.move.departure.destination.cluster or row.cluster}

    def _is_current(self, assignment: Assignment) -> bool:
        stored = self._assignments.get(assignment.key)
        return assignment.version == (stored.version if stored else None)
