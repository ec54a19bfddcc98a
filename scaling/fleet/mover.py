"""A cluster's part in the moves to and from it, for one cycle. `moves.py` has their rules."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.fleet.assignments import why_not_in
from scaling.fleet.choice import with_next_review
from scaling.fleet.cycle_board import CycleBoard
from scaling.fleet.moves import (
    followed,
    has_cheap_nodes,
    may_begin_a_move,
    movable_on_dear_nodes,
    statuses_of,
    with_departures,
    with_stand_ins,
)
from scaling.fleet.ports import FleetConfig
from scaling.model.decision import Decision
from scaling.model.fleet import Assignment
from scaling.model.snapshot import Snapshot


class Mover:
    def __init__(self, config: FleetConfig, cluster: str, board: CycleBoard) -> None:
        self._config, self._cluster, self._board = config, cluster, board
        self._with_moves = {key: each for key, each in board.assignments.items() if each.move and each.move.stand_ins}
        # The other clusters that should have a cycle, since a move to or from them has changed.
        self.to_wake: set[str] = set()

    def show_in(self, snapshot: Snapshot, own: Iterable[Assignment]) -> Snapshot:
        """With stand-ins for the jobs that are coming, and a departure on each of its own that is going."""
        snapshot = with_stand_ins(snapshot, self._arriving(snapshot.now))
        return with_departures(snapshot, [each for each in own if self.is_leaving(each, snapshot.now)])

    def is_leaving(self, assignment: Assignment, now: datetime) -> bool:
        other = assignment.moving_to(now)
        if other is None or other == self._cluster:
            return False
        return not why_not_in(self._config.settings, other, self._board.quotes().get(other), assignment.terms, now)

    def on_arrival(self, assignment: Assignment) -> Assignment:
        """The row of a job that waits here. A move that has brought it is over."""
        move = assignment.move
        if not (move and move.stand_ins and move.departure.destination.cluster == self._cluster):
            return assignment
        self._with_moves.pop(assignment.key, None)
        return replace(assignment, move=replace(move, stand_ins=(), failures=0))

    def follow_arrivals(self, decision: Decision) -> Decision:
        """Says in their rows whether the jobs that are moving here have room. A cycle must come when a move lapses."""
        arriving, moments = self._arriving(decision.at), [decision.requeue_at]
        if not arriving:
            return decision
        statuses = statuses_of(decision)
        for assignment in arriving:
            assert assignment.move is not None
            move = followed(assignment.move, statuses, decision.at)
            if move != assignment.move and self._board.swap(replace(assignment, move=move)):
                self.to_wake |= {assignment.cluster} - {self._cluster}
            moments.append(max(move.until, decision.at + timedelta(seconds=1)))
        return replace(decision, requeue_at=min(filter(None, moments)))

    def begin_moves(self, snapshot: Snapshot, decision: Decision, own: Mapping[str, Assignment]) -> Decision:
        keys = movable_on_dear_nodes(snapshot, decision) & own.keys()
        if not keys or snapshot.halted or snapshot.dry_run or not has_cheap_nodes(self._config, self._board.quotes()):
            return decision
        candidates = {key: own[key] for key in keys if may_begin_a_move(own[key], snapshot.now)}
        if candidates:
            from scaling.fleet.departures import departures  # it brings NumPy

            as_decided = replace(snapshot, memory=decision.memory)
            for moving in departures(self._config, self._cluster, candidates, self._board.quotes(), as_decided):
                if self._board.swap(moving):
                    self.to_wake.add(moving.moving_to(snapshot.now) or self._cluster)
        return with_next_review(self._config, self._cluster, decision)

    def _arriving(self, now: datetime) -> list[Assignment]:
        return [each for each in self._with_moves.values() if each.moving_to(now) == self._cluster]
