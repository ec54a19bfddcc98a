"""A cluster's part in its fleet, as its cycle calls it: keep to the jobs that it has, claim them, or return them."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime

from scaling.fleet.assignments import returned
from scaling.fleet.choice import Candidate, better_elsewhere, quotes_of
from scaling.fleet.ports import Board, BoardError, FleetConfig
from scaling.model.decision import ActionKind, Decision, Note
from scaling.model.fleet import Assignment, Custody
from scaling.model.jobs import Job, JobLocation
from scaling.model.quotes import Quotes
from scaling.model.reasons import ReasonCode
from scaling.model.snapshot import Snapshot

# Each is a write that the cycle waits for. The next cycle goes on with the rest.
_MAX_RETURNS_IN_A_CYCLE = 500


class Member:
    """Lasts for one cycle. While the board fails, the cluster's own jobs are served, and the fleet's stay held."""

    def __init__(self, config: FleetConfig, cluster: str, board: Board) -> None:
        self._config, self._cluster, self._board = config, cluster, board
        self._quotes: Mapping[str, Quotes] | None = None
        self._problem: str | None = None
        # How many jobs this cycle has returned. After any, the fleet step should run.
        self.returns = 0
        # They are read before the sources are. So a job that a source shows as held was held after its last claim.
        try:
            self._own = {key: each for key, each in board.assignments().items() if self._is_own(each)}
        except BoardError as error:
            self._own, self._problem = {}, str(error)
        self._claimed_now: set[str] = set()

    def screen(self, snapshot: Snapshot) -> Snapshot:
        if all(not job.fleet_key or job.fleet_key in self._own for job in snapshot.jobs):
            return snapshot
        jobs = []
        for job in snapshot.jobs:
            if not job.fleet_key or job.fleet_key in self._own:
                jobs.append(job)
            elif job.location is not JobLocation.WAITING:
                # It may be running, so it keeps its nodes, whoever has it.
                jobs.append(replace(job, steering=None))
        return replace(snapshot, jobs=tuple(jobs))

    def review(self, snapshot: Snapshot, decision: Decision) -> Snapshot | None:
        parts: dict[str, list[Job]] = defaultdict(list)
        for job in snapshot.jobs:
            if job.fleet_key in self._own:
                parts[job.fleet_key].append(job)
        if not parts:
            return None
        held = _held(snapshot, parts) - self._claimed_now
        # A dry run lets every held job through.
        starting = set(parts) if snapshot.dry_run else _admitted(decision, parts)
        before = len(self._own)
        if not snapshot.dry_run:
            self._return_some(snapshot, decision, {key: jobs for key, jobs in parts.items() if key in held})
        if len(self._own) == before:
            for key in parts:
                self._set_custody(key, Custody.GIVEN if key in held and key not in starting else Custody.CLAIMED)
            self._claimed_now |= starting
        return None if len(self._own) == before else self.screen(snapshot)

    def publish(self, snapshot: Snapshot, decision: Decision) -> Decision:
        quotes = quotes_of(self._config, self._cluster, snapshot, decision)
        if self._problem:
            quotes = replace(quotes, closed_because="it cannot read which jobs it has been given")
        try:
            self._board.publish(quotes)
        except BoardError as error:
            self._problem = str(error)
        if self._problem is None:
            return decision
        text = f"cannot be reached in storage, so its jobs stay held: {self._problem}"
        note = Note(f"fleet {self._config.name}", text, ReasonCode.SOURCE_UNREADABLE)
        return replace(decision, notes=(*decision.notes, note))

    def _is_own(self, assignment: Assignment) -> bool:
        return assignment.cluster == self._cluster and assignment.custody is not Custody.RETURNED

    def _return_some(self, snapshot: Snapshot, decision: Decision, held: Mapping[str, list[Job]]) -> None:
        if not held:
            return
        candidates = [Candidate(key, jobs, self._own[key].terms, self._own[key]) for key, jobs in held.items()]
        leaving = better_elsewhere(self._config, self._cluster, candidates, self._all_quotes(), snapshot, decision)
        for key, reason in leaving.items():
            if self.returns < _MAX_RETURNS_IN_A_CYCLE:
                self._return(key, reason, snapshot.now)
            else:
                # It is left out of this cycle, so that nothing is bought for it here meanwhile.
                del self._own[key]

    def _return(self, key: str, reason: str, now: datetime) -> None:
        self._swap(returned(self._own.pop(key), reason, now))
        self.returns += 1

    def _set_custody(self, key: str, custody: Custody) -> None:
        """A job whose row could not be written is not the cluster's for the rest of this cycle."""
        if self._own[key].custody is not custody:
            stored = self._swap(replace(self._own.pop(key), custody=custody))
            if stored:
                self._own[key] = stored

    def _swap(self, assignment: Assignment) -> Assignment | None:
        if self._problem:
            return None  # one wait for storage is enough
        try:
            return self._board.swap(assignment)
        except BoardError as error:
            self._problem = str(error)
            return None

    def _all_quotes(self) -> Mapping[str, Quotes]:
        if self._quotes is None:
            try:
                self._quotes = self._board.quotes()
            except BoardError:
                self._quotes = {}  # every job stays
        return self._quotes


def _held(snapshot: Snapshot, parts: Mapping[str, list[Job]]) -> set[str]:
    """The jobs of which no member runs, or could start without an admission."""
    held = {
        key for key, jobs in parts.items() if all(job.is_held and job.location is JobLocation.WAITING for job in jobs)
    }
    if held:
        held -= {job.fleet_key for node in snapshot.nodes for job in node.occupancy.running}
    return held


def _admitted(decision: Decision, parts: Mapping[str, Collection[Job]]) -> set[str]:
    ids = {job for action in decision.actions if action.kind is ActionKind.ADMIT for job in action.jobs}
    return {key for key, jobs in parts.items() if any(job.id in ids for job in jobs)}
