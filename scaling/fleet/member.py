"""A cluster's part in its fleet, as its cycle calls it: keep to the jobs that it has, claim them, or return them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from scaling.fleet.arrivals import arrivals_in
from scaling.fleet.assignments import returned
from scaling.fleet.candidates import Candidate, Leaving
from scaling.fleet.choice import better_elsewhere, quotes_of, with_review
from scaling.fleet.cycle_board import CycleBoard
from scaling.fleet.mover import Mover
from scaling.fleet.moves import running_jobs
from scaling.fleet.ports import Board, FleetConfig
from scaling.fleet.progress import progress_in, with_progress
from scaling.forecast.arrivals import Seen
from scaling.model.availability import EvictedJob
from scaling.model.decision import ActionKind, Decision, Note
from scaling.model.fleet import Custody
from scaling.model.jobs import Job, JobLocation
from scaling.model.quotes import Verdict
from scaling.model.reasons import ReasonCode
from scaling.model.snapshot import Snapshot

# Each is a write that the cycle waits for. The next cycle goes on with the rest.
_MAX_RETURNS_IN_A_CYCLE = 500


class Member:
    """Lasts for one cycle. While the board fails, the cluster's own jobs are served, and the fleet's stay held."""

    def __init__(self, config: FleetConfig, cluster: str, board: Board) -> None:
        self._config, self._cluster, self._board = config, cluster, CycleBoard(board)
        self._mover = Mover(config, cluster, self._board)
        # How many jobs this cycle has returned. After any, the fleet step should run.
        self.returns = 0
        self._own = {key: each for key, each in self._board.assignments.items() if each.is_with(cluster)}
        self._claimed_now: set[str] = set()
        # Those that the cluster has seen itself.
        self._evictions: Mapping[str, EvictedJob] = {}

    @property
    def to_wake(self) -> set[str]:
        return self._mover.to_wake

    def screen(self, snapshot: Snapshot) -> Snapshot:
        self._evictions = snapshot.evicted_jobs
        snapshot = with_progress(snapshot, self._cluster, self._own)
        return self._mover.show_in(self._without_others_jobs(snapshot), self._own.values())

    def arrivals(self, seen: Iterable[Seen], since: datetime) -> Iterable[Seen]:
        return arrivals_in(self._cluster, seen, self._board.assignments, since)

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
                self._keep(key, is_held=key in held, is_starting=key in starting)
            self._claimed_now |= starting
        return None if len(self._own) == before else self._without_others_jobs(snapshot)

    def publish(self, snapshot: Snapshot, decision: Decision) -> Decision:
        decision = self._mover.begin_moves(snapshot, self._mover.follow_arrivals(decision), self._own)
        quotes = quotes_of(self._config, self._cluster, snapshot, decision)
        waiting = [self._own[job.fleet_key] for job in snapshot.jobs if job.fleet_key in self._own]
        quotes = replace(quotes, latest_given=max((each.trail[-1].at for each in waiting), default=None))
        if any(each.custody is Custody.GIVEN for each in waiting):
            decision = with_review(self._config, self._cluster, decision)
        if self._board.problem:
            quotes = replace(quotes, closed_because="it cannot read which jobs it has been given")
        self._board.publish(quotes)
        if self._board.problem is None:
            return decision
        text = f"cannot be reached in storage, so its jobs stay held: {self._board.problem}"
        note = Note(f"fleet {self._config.name}", text, ReasonCode.SOURCE_UNREADABLE)
        return replace(decision, notes=(*decision.notes, note))

    def _without_others_jobs(self, snapshot: Snapshot) -> Snapshot:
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

    def _return_some(self, snapshot: Snapshot, decision: Decision, held: Mapping[str, list[Job]]) -> None:
        for key in held:
            if self._mover.is_leaving(self._own[key], snapshot.now):
                # Nothing was found against this cluster, so the job may come back if the other has closed by then.
                reason = f"it has stopped, to move to {self._own[key].moving_to(snapshot.now)}"
                self._return(key, Leaving(reason, Verdict(at=snapshot.now, cost=0)), snapshot, held[key])
        held = {key: jobs for key, jobs in held.items() if key in self._own}
        if not held:
            return
        candidates = [Candidate(key, jobs, self._own[key].terms, self._own[key]) for key, jobs in held.items()]
        leaving = better_elsewhere(self._config, self._cluster, candidates, self._board.quotes(), snapshot, decision)
        for key, why in leaving.items():
            if self.returns < _MAX_RETURNS_IN_A_CYCLE:
                self._return(key, why, snapshot, held[key])
            else:
                # It is left out of this cycle, so that nothing is bought for it here meanwhile.
                del self._own[key]

    def _return(self, key: str, why: Leaving, snapshot: Snapshot, parts: list[Job]) -> None:
        assignment = self._own.pop(key)
        progress = progress_in(replace(snapshot, evicted_jobs=self._evictions), parts[0])
        if progress:
            assignment = replace(assignment, progress={**assignment.progress, self._cluster: progress})
        verdicts = {**assignment.verdicts, self._cluster: why.verdict}
        assignment = replace(assignment, verdicts=verdicts, appraisal=why.appraisal or assignment.appraisal)
        self._board.swap(returned(assignment, why.reason, snapshot.now))
        self.returns += 1

    def _keep(self, key: str, *, is_held: bool, is_starting: bool) -> None:
        """Says in a waiting job's row whether it may be running. If that fails, the job is left out of this cycle."""
        stored = self._own[key]
        custody = Custody.GIVEN if is_held and not is_starting else Custody.CLAIMED
        wanted = replace(self._mover.on_arrival(stored), custody=custody)
        # A row that is claimed already is written all the same, or an earlier cycle that hangs could still free it.
        if wanted != stored or (is_held and is_starting):
            del self._own[key]
            if written := self._board.swap(wanted):
                self._own[key] = written


def _held(snapshot: Snapshot, parts: Mapping[str, list[Job]]) -> set[str]:
    """The jobs of which no member runs, or could start without an admission."""
    held = {
        key for key, jobs in parts.items() if all(job.is_held and job.location is JobLocation.WAITING for job in jobs)
    }
    if held:
        held -= {job.fleet_key for job in running_jobs(snapshot)}
    return held


def _admitted(decision: Decision, parts: Mapping[str, Collection[Job]]) -> set[str]:
    ids = {job for action in decision.actions if action.kind is ActionKind.ADMIT for job in action.jobs}
    return {key for key, jobs in parts.items() if any(job.id in ids for job in jobs)}
