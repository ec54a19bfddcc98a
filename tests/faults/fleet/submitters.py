"""The submitters of a fleet's history. Each has the real `Ticket`, and starts its job where it is told.

Their records are the truth about what ran where, and they check the promises that a submitter could see broken.
"""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from catalog.errors import InputError
from scaling.client import Ticket
from scaling.runtime.stored_state import read_state
from scaling.store.names import ANSWERS_CONTAINER
from scaling.workloads.queue.answers import Answer, answer_blob
from tests.faults.fleet.scene import BOUND_TEAM
from tests.faults.world import CHECKPOINT_S
from tests.fleet_rig import FLEET

_LONG = timedelta(hours=20)


@dataclass(frozen=True, kw_only=True)
class Job:
    """It fills each of its nodes."""

    id: str
    nodes: int = 1
    # `None` for one that runs until the faults stop.
    minutes: int | None = None
    # The one cluster that it is sent to, if it is not for the fleet.
    cluster: str | None = None
    regions: tuple[str, ...] = ()
    team: str = ""
    max_wait_s: int | None = None
    movable: bool = False
    # Whether it says that it will run for most of a day.
    is_long: bool = False
    checkpoint_follows: bool | None = None
    # Whether it starts only at the look after it has read `start`, by when that answer may have been taken back.
    is_slow: bool = False
    # Whether its reports name its cluster rather than the fleet.
    names_its_cluster: bool = False

    @property
    def submission(self):
        fields = {"job_id": self.id, "gpus": 1, "nodes": self.nodes, "team": self.team, "movable": self.movable}
        fields |= {"cluster": self.cluster} if self.cluster else {"fleet": FLEET, "regions": self.regions}
        fields |= {"max_wait_s": self.max_wait_s, "checkpoint_follows": self.checkpoint_follows}
        if self.is_long or self.movable:
            fields |= {"checkpoint_s": CHECKPOINT_S, "expected_runtime_s": _LONG.total_seconds()}
        return {name: value for name, value in fields.items() if value not in (None, (), "")}


@dataclass(eq=False)
class Attempt:
    job: Job
    previous: "Attempt | None"
    # More than one if it has been submitted twice, as by an engine that retries a step which it takes for dead.
    tickets: list[Ticket]
    # The latest answer under any of its keys, whether or not its submitter has read it.
    answer: Answer | None = None
    answered: Ticket | None = None
    # Where it may have been started: it has been told so, and has not said since that it waits.
    told_in: str | None = None
    # The `start` that its submitter is acting on, and that one's ticket.
    start: Answer | None = None
    starter: Ticket | None = None
    cluster: str | None = None
    nodes: list[str] = field(default_factory=list)
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def checkpoint_in(self):
        return self.previous and (self.previous.cluster or self.previous.checkpoint_in)

    @property
    def given_to(self):
        """Until it has an answer of its own, an attempt may follow the last one's move within its cluster."""
        if self.job.cluster or self.told_in:
            return self.job.cluster or self.told_in
        if self.answer:
            return self.answer.given_to
        last = self.previous and self.previous.answer
        return last.cluster if last and last.verdict == "move" and not last.leaves_its_cluster else None


class Submitters:
    def __init__(self, history):
        self._history, self._rig, self._seen = history, history.rig, history.seen
        self.attempts = []
        # Those that any job has been sent or given to.
        self.clusters_used = set()
        # Once the faults have stopped, each job ends as soon as it has been seen to run.
        self.are_in_a_hurry = False
        # By reply key, the blob as it was when it was last checked.
        self._checked = {}

    @property
    def live(self):
        return [attempt for attempt in self.attempts if not attempt.ended_at]

    @property
    def running(self):
        return [attempt for attempt in self.live if attempt.started_at]

    @property
    def waiting(self):
        return [attempt for attempt in self.live if not attempt.started_at]

    def submit(self, **fields):
        job = Job(id=f"job-{len(self.attempts) + 1}", **fields)
        self.clusters_used.add(job.cluster)
        self.attempts.append(Attempt(job, None, [self._ticket(job.submission)]))

    def submit_twice(self, attempt):
        attempt.tickets.append(self._ticket({**attempt.tickets[0]._fields, "reply_key": None}))

    def cancel(self, attempt):
        self._end(attempt, "cancelled")

    def cancel_the_stranded(self):
        """The only clusters in which such a job could run have been taken out of the fleet."""
        for attempt in self.waiting:
            if self._is_stranded(attempt) and not attempt.given_to:
                self.cancel(attempt)

    def _is_stranded(self, attempt):
        return not attempt.job.cluster and all(self.why_barred(attempt, member) for member in self._rig.members)

    def why_barred(self, attempt, cluster):
        job, region = attempt.job, self._rig.regions[cluster]
        if job.cluster not in (None, cluster):
            return f"one cluster: {job.id} was sent to {job.cluster}"
        for regions in (job.regions, self._rig.team_regions if job.team == BOUND_TEAM else ()):
            if regions and region not in regions:
                return f"regions: {job.id} is bound to {regions}"
        if not self.checkpoint_follows(job) and attempt.checkpoint_in not in (None, cluster):
            return f"checkpoint: that of {job.id} cannot leave {attempt.checkpoint_in}"
        return None

    def checkpoint_follows(self, job):
        return self._rig.checkpoints_follow if job.checkpoint_follows is None else job.checkpoint_follows

    def check_answers(self):
        """After each write, since a submitter could read at any moment. Returns the attempts that have a new answer."""
        answered = []
        for attempt in self.attempts:
            for ticket in attempt.tickets:
                data = self._read(answer_blob(ticket.reply_key))
                if data and data != self._checked.get(ticket.reply_key):
                    self._checked[ticket.reply_key] = data
                    answer = Answer.parse(data)
                    if answer.verdict != "refused":
                        self._check(attempt, answer)
                        attempt.answered = ticket
                        answered.append(attempt)
                    elif attempt.answered is ticket:
                        attempt.answer = None
        return answered

    def _check(self, attempt, answer):
        attempt.answer, job = answer, attempt.job
        self.clusters_used |= {answer.cluster, answer.given_to}
        if attempt.ended_at:
            return  # its end is still on its way, and its submitter reads no more
        # A hold names the cluster in which the job starts if the app stops.
        if answer.cluster:
            why = self.why_barred(attempt, answer.cluster)
            assert not why, f"{why}, and its {answer.verdict} names {answer.cluster}"
        if answer.verdict == "move":
            assert job.movable, f"stopped: {job.id} does not say that it may be moved"
            leaves = answer.cluster != attempt.cluster
            assert self.checkpoint_follows(job) or not leaves, f"checkpoint: {job.id} is moved away from its own"
        elif answer.cluster:
            told_in = attempt.told_in
            assert told_in in (None, answer.cluster), f"run once: {job.id} may run in {told_in}, and has {answer}"
        if answer.verdict == "start":
            attempt.told_in = answer.cluster

    def look(self):
        """Each sees to its nodes, reads its answer, and does as that says."""
        if not self.live:
            return
        machines = {name: self._rig.aks.machines(name) for name in self._rig.regions}
        for attempt in self.running:
            self._follow_run(attempt, machines[attempt.cluster])
        for attempt in self.live:
            had_read_start = attempt.start is not None
            if not (attempt.job.is_slow and had_read_start and self._try_to_start(attempt, machines)):
                self._poll(attempt)
            if attempt.start and not attempt.job.is_slow:
                self._try_to_start(attempt, machines)

    def _follow_run(self, attempt, machines):
        """Nodes are lost before jobs end, so that a job which ran on until this look cannot hide its killing."""
        job = attempt.job
        lost = set(attempt.nodes) - {machine.name for machine in machines if machine.usable}
        if lost:
            evicted = {change.name for change in self._rig.aks.machine_changes() if change.cause == "eviction"}
            assert lost <= evicted, f"killed: {job.id} lost {lost - evicted} in {attempt.cluster}"
            self._seen["evictions"] += 1
            self._submit_again(attempt, evicted=True)
        elif self.are_in_a_hurry or (
            job.minutes and self._rig.now >= attempt.started_at + timedelta(minutes=job.minutes)
        ):
            self._end(attempt, "finished")
        elif move := attempt.starter.wait_for_move(0):
            self._seen["moves within a cluster" if move.cluster == attempt.cluster else "moves between clusters"] += 1
            self._submit_again(attempt, evicted=False)

    def _poll(self, attempt):
        for ticket in list(attempt.tickets):
            if attempt.started_at and ticket is attempt.starter:
                continue
            sent = len(self._history.sent)
            try:
                start = ticket.poll()
            except InputError:
                attempt.tickets.remove(ticket)
                if not attempt.tickets:
                    assert self._is_stranded(attempt), f"refused: {ticket.answer}"
                    attempt.ended_at = self._rig.now
                start = None
            has_spoken = len(self._history.sent) > sent
            if start:
                assert attempt.starter in (None, ticket), f"run once: both submitters of {attempt.job.id} may start"
                self._seen["waits that ran out"] += has_spoken
                self._check(attempt, start)
                attempt.start, attempt.starter = start, ticket
            elif attempt.starter in (None, ticket):
                self._seen["starts taken back"] += attempt.start is not None
                attempt.start = attempt.starter = None
                if has_spoken and attempt.told_in and ticket.answer and ticket.answer.taken_back_at:
                    attempt.told_in = None

    def _try_to_start(self, attempt, machines):
        """A gang's nodes are in one pool."""
        start = attempt.start
        if attempt.started_at:
            return False
        taken = {name for other in self.running for name in other.nodes} | self._to_avoid(start)
        free = [machine for machine in machines[start.cluster] if machine.usable and machine.name not in taken]
        for priority in [start.priority] if start.priority else ["regular", "spot"]:
            nodes = [machine.name for machine in free if machine.priority == priority][: attempt.job.nodes]
            if len(nodes) == attempt.job.nodes:
                attempt.cluster, attempt.nodes = start.cluster, nodes
                self._report(attempt, "started", node_names=nodes)
                attempt.started_at = self._rig.now
                self._seen["runs at home" if start.cluster == self._rig.members[0] else "runs elsewhere"] += 1
                return True
        return False

    def _to_avoid(self, start):
        """One that has been let through has no word on that from a cycle, and looks at `poolcast status`."""
        if start.destination:
            return set(start.avoid_nodes)
        with self._history.calm():
            state = read_state(self._rig.storage.blobs, start.cluster)
        return set(state.nodes.deleting if state else ())

    def _submit_again(self, attempt, *, evicted):
        ticket = attempt.starter.resubmit(evicted=evicted)
        attempt.ended_at = datetime.fromisoformat(json.loads(self._history.sent[-2])["at"])
        self.attempts.append(Attempt(attempt.job, attempt, [ticket]))

    def _end(self, attempt, event):
        self._report(attempt, event)
        attempt.ended_at = self._rig.now

    def _report(self, attempt, event, **fields):
        job = attempt.job
        cluster = job.cluster or (job.names_its_cluster and attempt.cluster)
        address = {"cluster": cluster} if cluster else {"fleet": FLEET}
        self._history.send({"event": event, "job_id": job.id, **address, **fields})

    def _ticket(self, fields):
        ticket = Ticket(fields, self._history.send, self._read, self._rig.clock.now)
        ticket.submit()
        return ticket

    def _read(self, name):
        return self._rig.memory.contents[ANSWERS_CONTAINER].get(name, (None,))[0]
