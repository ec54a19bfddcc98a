"""One step of a fleet: read the inboxes, bring the assignments up to date, and give each free job to a cluster.

The row is stored before the job is sent, and a job is withdrawn from one cluster before its row names another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from scaling.fleet.assignments import after, handover, returned, terms_of, why_not_in
from scaling.fleet.candidates import Candidate, Choice
from scaling.fleet.choice import choose
from scaling.fleet.moves import given_up
from scaling.fleet.ports import FleetConfig, FleetPorts
from scaling.model.decision import Note
from scaling.model.fleet import Assignment, Custody, FleetJob, Terms
from scaling.model.reasons import ReasonCode
from scaling.workloads.source import Inbox, SourceError

# Each job is a write to storage and one to its inbox, and the step waits for them all. The next goes on with the rest.
MAX_JOBS_IN_A_STEP = 500
# Of a gang with more roles, only these are stored in its row.
_PARTS_FOR_FORECASTS = 4


@dataclass(slots=True, kw_only=True)
class StepResult:
    # The clusters that have been given a job, and so should have a cycle.
    given_to: set[str] = field(default_factory=set)
    # By the job's id: why it has no cluster.
    unplaced: dict[str, str] = field(default_factory=dict)
    # The jobs that had not ended, in the inboxes that could be read.
    live_jobs: int = 0
    # Whether another step should follow at once.
    has_more: bool = False
    notes: list[Note] = field(default_factory=list)


def run_step(config: FleetConfig, ports: FleetPorts) -> StepResult:
    """Raises `BoardError`, after which the next step goes on from what was stored."""
    return _Step(config, ports).run()


class _Step:
    def __init__(self, config: FleetConfig, ports: FleetPorts) -> None:
        self._config, self._ports, self._now = config, ports, ports.now()
        self._result = StepResult()
        # The rows are read before the inboxes, so a row that changes meanwhile is never overwritten on older news.
        self._assignments = dict(ports.board.assignments())
        self._quotes = ports.board.quotes()
        self._inboxes = {inbox.name: inbox for inbox in ports.inboxes}
        # The two are counted apart, so that new jobs do not wait while many rows are brought up to date.
        self._givings_left = self._updates_left = MAX_JOBS_IN_A_STEP

    def run(self) -> StepResult:
        jobs_by_inbox = self._read_inboxes()
        self._close_ended(jobs_by_inbox)
        free: dict[str, tuple[Inbox, FleetJob]] = {}
        candidates, given = [], []
        for name, jobs in jobs_by_inbox.items():
            for job in jobs:
                terms = terms_of(job, self._config.settings)
                if self._follow(self._inboxes[name], job, terms):
                    free[job.key] = self._inboxes[name], job
                    candidates.append(Candidate(job.key, job.parts, terms, self._assignments.get(job.key)))
                elif not job.started_in:
                    given.append(Candidate(job.key, job.parts, terms, self._assignments.get(job.key)))
        candidates.sort(key=lambda each: (-each.parts[0].priority, each.parts[0].submitted_at))
        choices = {each.key: choice for each in candidates if (choice := self._where_it_moves(each))}
        unbound = [each for each in candidates if each.key not in choices]
        choices |= choose(self._config, unbound, self._quotes, self._ports.forecasts, self._now, given)
        unplaced: dict[str, dict[str, str]] = {name: {} for name in jobs_by_inbox}
        for candidate in candidates:
            inbox, job = free[candidate.key]
            why_not = self._give(inbox, job, candidate, choices[candidate.key])
            if why_not:
                unplaced[inbox.name][job.key] = self._result.unplaced[job.id] = why_not
        for name, reasons in unplaced.items():
            try:
                self._inboxes[name].tell(reasons, self._now, self._ports.confirm_lease)
            except SourceError as error:
                self._result.notes.append(Note(name, f"could not be told which jobs have no cluster: {error}"))
        return self._result

    def _read_inboxes(self) -> dict[str, Sequence[FleetJob]]:
        jobs_by_inbox = {}
        for name, inbox in self._inboxes.items():
            try:
                jobs_by_inbox[name] = inbox.read(self._now)
            except SourceError as error:
                self._result.notes.append(Note(name, f"could not be read: {error}", ReasonCode.SOURCE_UNREADABLE))
        self._result.live_jobs = sum(map(len, jobs_by_inbox.values()))
        return jobs_by_inbox

    def _close_ended(self, jobs_by_inbox: Mapping[str, Sequence[FleetJob]]) -> None:
        live = {job.key: job for jobs in jobs_by_inbox.values() for job in jobs}
        read = (each for each in self._assignments.values() if each.inbox in jobs_by_inbox)
        ended = [each for each in read if each.key not in live or _has_taken_its_id(live[each.key], each)]
        # Between the two attempts of a move, an inbox may list the job as ended.
        ended = [
            each for each in ended if not (each.move and each.move.departure.is_ready and each.moving_to(self._now))
        ]
        for assignment in ended[:MAX_JOBS_IN_A_STEP]:
            self._ports.board.close(assignment, self._now)
            del self._assignments[assignment.key]

    def _follow(self, inbox: Inbox, job: FleetJob, terms: Terms) -> bool:
        """Brings the job's row up to date with its inbox, and says whether the job is free to be given."""
        assignment = self._assignments.get(job.key)
        if job.started_in:
            self._record_start(inbox, job, job.started_in, terms)
            return False
        why = assignment and self._why_not_in(assignment.cluster, terms)
        if assignment and why and self._can_take_back(inbox, job, assignment):
            assignment = self._update(returned(assignment, why, self._now))
            if assignment is None:
                return False
        if assignment is None or assignment.custody is Custody.RETURNED:
            return True
        if assignment.terms != terms:
            assignment = self._update(replace(assignment, terms=terms))
        if assignment and job.sent_to != assignment.cluster:
            self._send(inbox, job, assignment)
        return False

    def _can_take_back(self, inbox: Inbox, job: FleetJob, assignment: Assignment) -> bool:
        """A claim may be an earlier attempt's, which a cluster that is out would never give up."""
        if assignment.custody is not Custody.CLAIMED:
            return assignment.custody is Custody.GIVEN
        if not job.is_fenced:
            return False
        try:
            return inbox.withdraw(job, self._now, self._ports.confirm_lease)
        except SourceError:
            return False

    def _record_start(self, inbox: Inbox, job: FleetJob, cluster: str, terms: Terms) -> None:
        """A job can start unclaimed, as after `poolcast release`. Where it really is wins over its row."""
        stored = assignment = self._assignments.get(job.key)
        if assignment is None or not assignment.is_with(cluster):
            assignment = self._given(inbox, job, terms, cluster, "it has started there")
        assignment = replace(assignment, custody=Custody.CLAIMED, terms=terms)
        if assignment != stored:
            self._update(assignment)

    def _why_not_in(self, cluster: str, terms: Terms) -> str | None:
        return why_not_in(self._config.settings, cluster, self._quotes.get(cluster), terms, self._now)

    def _where_it_moves(self, candidate: Candidate) -> Choice | None:
        """The cluster that has got room for the job's move, if the job may still go there."""
        assignment = candidate.assignment
        if assignment is None or assignment.move is None:
            return None
        cluster = assignment.moving_to(self._now)
        if cluster is None or self._why_not_in(cluster, candidate.terms):
            return None
        return Choice(cluster, f"it has moved there for {assignment.move.departure.reason}")

    def _give(self, inbox: Inbox, job: FleetJob, candidate: Candidate, choice: Choice) -> str | None:
        """Returns why the job still has no cluster, if it has none."""
        if choice.cluster is None:
            return job.held_because or choice.reason
        if not self._givings_left:
            self._result.has_more = True
            return None
        self._givings_left -= 1
        was_in = job.sent_to
        if was_in is None and job.is_fenced and candidate.assignment:
            # A restarted submitter's new key has no answer yet, while its old one may still name the cluster.
            was_in = candidate.assignment.cluster
        if was_in not in (None, choice.cluster):
            try:
                if not inbox.withdraw(job, self._now, self._ports.confirm_lease):
                    return f"it is being withdrawn from {was_in}"
            except SourceError as error:
                return f"it could not be withdrawn from {was_in}: {error}"
        assignment = self._given(inbox, job, candidate.terms, choice.cluster, choice.reason)
        assignment = replace(assignment, appraisal=choice.appraisal, came_for_room=choice.is_for_room)
        if choice.wanted_a_spare:
            assignment = replace(assignment, arrival=job.parts[:_PARTS_FOR_FORECASTS])
        if job.starts_unaided:
            assignment = replace(assignment, custody=Custody.CLAIMED)
        stored = self._store(assignment)
        if stored:
            self._send(inbox, job, stored)
        elif assignment.version is None:
            return "its row in storage cannot be written; `poolcast status` says why"
        return None

    def _given(self, inbox: Inbox, job: FleetJob, terms: Terms, cluster: str, reason: str) -> Assignment:
        step = replace(handover(cluster, Custody.GIVEN, reason, self._now), data_in=terms.data_in)
        earlier = self._assignments.get(job.key)
        if earlier and earlier.moving_to(self._now) not in (None, cluster):
            earlier = given_up(earlier, self._now)
        if earlier:
            return replace(after(earlier, step), terms=terms)
        return Assignment(
            key=job.key,
            job=job.id,
            inbox=inbox.name,
            cluster=cluster,
            custody=step.custody,
            terms=terms,
            trail=(step,),
            team=job.parts[0].team,
            nodes=sum(part.count * part.shape.nodes for part in job.parts),
        )

    def _update(self, assignment: Assignment) -> Assignment | None:
        """`None` if it is left to the next step."""
        if not self._updates_left:
            self._result.has_more = True
            return None
        stored = self._store(assignment)
        if stored:
            self._updates_left -= 1
        return stored

    def _store(self, assignment: Assignment) -> Assignment | None:
        """`None` if it was not written. No cluster makes a row, so another step would not help with a new one."""
        stored = self._ports.board.swap(assignment)
        if stored:
            self._assignments[stored.key] = stored
        elif assignment.version is not None:
            self._result.has_more = True  # the next step sees how a cluster has changed it
        return stored

    def _send(self, inbox: Inbox, job: FleetJob, assignment: Assignment) -> None:
        try:
            inbox.send(job, assignment, self._now, self._ports.confirm_lease)
        except SourceError as error:
            self._result.unplaced[job.id] = f"it could not be sent to {assignment.cluster}: {error}"
        else:
            self._result.given_to.add(assignment.cluster)


def _has_taken_its_id(job: FleetJob, assignment: Assignment) -> bool:
    """Whether the row is that of a job which has run and ended, and this one came under its id between two steps."""
    is_new = job.is_fenced and job.sent_to is None and job.last_ran_in is None
    return is_new and assignment.terms.has_run
