"""The users of the sandbox: they hand jobs to the simulated scheduler, and report on them by message.

For a job that allows a wait or a move, or goes to a fleet, they use the real client's `Ticket`, and do as its
answers say. Each cluster has a scheduler of its own.
"""

import json
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any

from catalog.sizes import builtin_catalog
from scaling.client import Ticket
from scaling.model.resources import MIB
from scaling.sandbox.aks import MachineView
from scaling.sandbox.machines import follow_machines
from scaling.simulation.scheduler import Run, Scheduler
from scaling.simulation.source import seconds_at, time_at
from scaling.simulation.traces.jobs import Means, TraceJob
from scaling.workloads.queue.messages import Message


class JobEvent(Enum):
    SUBMITTED = auto()
    STARTED = auto()
    FINISHED = auto()
    # Azure took its node, and it is submitted again.
    EVICTED = auto()
    # It has been asked to move, and has stopped with all its progress.
    MOVED = auto()
    # Its node went for any other reason.
    KILLED = auto()


@dataclass(slots=True, kw_only=True)
class SimulatedJob:
    id: str
    submit_at: datetime
    runtime: timedelta
    cpus: float = 1
    memory_mib: float = 1024
    gpus: int = 0
    nodes: int = 1
    name: str = ""
    user: str = ""
    checkpoint_every: timedelta | None = None
    spot: bool = True
    max_wait_s: float | None = None
    movable: bool = False
    # The fleet that it is submitted to, and the cluster in which it was last told to start.
    fleet: str | None = None
    cluster: str | None = None
    # The demo has Azure evict its node, if that is spot, once it has run for this long.
    evict_after: timedelta | None = None
    # What it had checkpointed when it was evicted.
    saved: timedelta = timedelta(0)
    started_at: datetime | None = None
    on: list[str] = field(default_factory=list)

    @property
    def need(self) -> tuple[float, float, float]:
        return self.cpus, self.memory_mib, self.gpus

    @property
    def waits_for_answers(self) -> bool:
        return bool(self.max_wait_s or self.movable or self.fleet)

    @property
    def address(self) -> dict[str, str]:
        """What each of its messages says of where it belongs."""
        return {"fleet": self.fleet} if self.fleet else {}

    @property
    def submission(self) -> dict[str, Any]:
        """The fields of its `submitted` message."""
        fields: dict[str, Any] = {"name": self.name, "user": self.user, "nodes": self.nodes}
        fields |= {"cpus": self.cpus, "memory": round(self.memory_mib * MIB), "gpus": self.gpus}
        if self.checkpoint_every:
            fields["checkpoint_s"] = self.checkpoint_every.total_seconds()
        if self.max_wait_s is not None:
            fields["max_wait_s"] = self.max_wait_s
        if self.movable:
            fields["movable"] = True
        if not self.spot:
            fields["spot"] = False
        return fields


class Submitter:
    def __init__(
        self,
        jobs: Iterable[SimulatedJob],
        send: Callable[[dict[str, Any]], None],
        read_answer: Callable[[str], bytes | None] = lambda _name: None,
    ) -> None:
        self._send, self._read_answer = send, read_answer
        # By cluster. `None` has the jobs that name none, and a fleet's until they are told theirs.
        self._schedulers: dict[str | None, Scheduler] = defaultdict(Scheduler)
        self.future = deque(sorted(jobs, key=lambda job: job.submit_at))
        # By id, the jobs that wait or run.
        self._live: dict[str, SimulatedJob] = {}
        # Of those, the ones that wait for answers.
        self._tickets: dict[str, Ticket] = {}
        # By id, how long each job has to run from its next start.
        self._left_s: dict[str, float] = {}
        self.moves = 0
        self.finished: list[SimulatedJob] = []
        self.killed: list[SimulatedJob] = []
        self.evicted: list[SimulatedJob] = []
        # What happened in the last step.
        self.events: list[tuple[JobEvent, SimulatedJob]] = []
        # GPU pools are tainted, and only GPU jobs tolerate that.
        sizes = builtin_catalog().sizes
        self._gpu_sizes = frozenset(size.name for size in sizes if size.gpus)
        self._cpu_sizes = frozenset(size.name for size in sizes if not size.gpus)

    @property
    def running(self) -> list[SimulatedJob]:
        return [self._live[job_id] for scheduler in self._schedulers.values() for job_id in scheduler.running]

    @property
    def is_done(self) -> bool:
        return not (self.future or self._live)

    def next_event_at(self) -> datetime | None:
        coming = [self.future[0].submit_at] if self.future else []
        for end_s in (scheduler.next_end_s for scheduler in self._schedulers.values() if scheduler.running):
            end = time_at(end_s)
            # A clock has whole microseconds, and the job must have ended by the time that it shows.
            coming.append(end if seconds_at(end) >= end_s else end + timedelta.resolution)
        return min(coming, default=None)

    def step(self, now: datetime, machines: Iterable[MachineView], evicted: Collection[str] = ()) -> None:
        """`machines` are those that jobs may use. A job that loses one is killed, unless Azure has `evicted` it."""
        self.step_clusters(now, {None: machines}, evicted)

    def step_clusters(
        self, now: datetime, machines: Mapping[str | None, Iterable[MachineView]], evicted: Collection[str] = ()
    ) -> None:
        """As `step`, with the machines by cluster."""
        self.events = []
        for cluster in dict.fromkeys((None, *machines)):
            self._schedulers[cluster].now = seconds_at(now)
        for cluster, of_cluster in machines.items():
            self._end_runs(self._schedulers[cluster], now, of_cluster, evicted)
        while self.future and self.future[0].submit_at <= now:
            job = self.future.popleft()
            self._submit(job)
            self.events.append((JobEvent.SUBMITTED, job))
        self._follow_answers()
        for run in [run for cluster in machines for run in self._schedulers[cluster].schedule()]:
            job = self._live[run.job.job_id]
            job.on, job.started_at = run.node_names, now
            self._report(job, "started", now, node_names=job.on)
            self.events.append((JobEvent.STARTED, job))

    def _end_runs(
        self, scheduler: Scheduler, now: datetime, machines: Iterable[MachineView], evicted: Collection[str]
    ) -> None:
        # Nodes are lost before jobs end, so that a job which ran on until this step cannot hide its killing.
        for run, lost in follow_machines(scheduler, machines).items():
            job = self._live[run.job.job_id]
            if lost <= set(evicted):
                self._retry(job, now)
            else:
                self._report(self._live.pop(job.id), "failed", time_at(run.end_s))
                self.killed.append(job)
                self.events.append((JobEvent.KILLED, job))
        for run in scheduler.advance(scheduler.now):
            job = self._live.pop(run.job.job_id)
            self._report(job, "finished", time_at(run.end_s))
            self.finished.append(job)
            self.events.append((JobEvent.FINISHED, job))

    def has_new_answer(self) -> bool:
        """Whether a step would now find a job told to start, to wait again or to move."""
        return any(
            self._has_new_answer(job_id, ticket) for job_id, ticket in self._tickets.items() if job_id in self._live
        )

    def _has_new_answer(self, job_id: str, ticket: Ticket) -> bool:
        job = self._live[job_id]
        scheduler = self._schedulers[job.cluster]
        if job_id in scheduler.running:
            return job.movable and ticket.wait_for_move(0) is not None
        start = ticket.poll()
        if start is None:
            return job_id not in scheduler.held
        if job.fleet and start.cluster != job.cluster:
            return True
        return job_id in scheduler.held or start.destination != scheduler.destinations.get(job_id)

    def _follow_answers(self) -> None:
        self._tickets = {job_id: ticket for job_id, ticket in self._tickets.items() if job_id in self._live}
        for job_id, ticket in list(self._tickets.items()):
            if not self._has_new_answer(job_id, ticket):
                continue
            job = self._live[job_id]
            scheduler = self._schedulers[job.cluster]
            if job_id in scheduler.running:
                self._move(job, scheduler.running[job_id])
            elif ticket.answer and ticket.answer.verdict == "start":
                if job.fleet and ticket.answer.cluster != job.cluster:
                    # It stays held for good where it was.
                    scheduler.hold(job_id)
                    job.cluster = ticket.answer.cluster
                    self._queue_up(job)
                self._schedulers[job.cluster].admit(job_id, ticket.answer.destination)
            else:
                scheduler.hold(job_id)

    def _move(self, job: SimulatedJob, run: Run) -> None:
        """Its next attempt waits for an answer of its own."""
        scheduler = self._schedulers[job.cluster]
        self._left_s[job.id] = run.end_s - scheduler.now
        scheduler.move(run, None)
        scheduler.hold(job.id)
        self._tickets[job.id] = self._tickets[job.id].resubmit()
        self.moves += 1
        self.events.append((JobEvent.MOVED, job))

    def _submit(self, job: SimulatedJob) -> None:
        self._live[job.id], self._left_s[job.id] = job, job.runtime.total_seconds()
        self._queue_up(job)
        if not job.waits_for_answers:
            self._report(job, "submitted", job.submit_at, **job.submission)
            return
        fields = {"job_id": job.id, **job.address, **job.submission}
        self._tickets[job.id] = Ticket(fields, self._send_dated, self._read_answer, self._now)
        self._tickets[job.id].submit()

    def _queue_up(self, job: SimulatedJob) -> None:
        self._schedulers[job.cluster].submit(
            TraceJob(
                job_id=job.id,
                submit_s=seconds_at(job.submit_at),
                runtime_s=self._left_s[job.id],
                nodes=job.nodes,
                cpus=job.cpus,
                memory_mib=job.memory_mib,
                gpus=job.gpus,
                sizes=self._gpu_sizes if job.gpus else self._cpu_sizes,
                movable=job.movable,
                means=Means.CHECK if job.waits_for_answers else None,
            )
        )

    def _now(self) -> datetime:
        return time_at(self._schedulers[None].now)

    def _send_dated(self, fields: Mapping[str, Any]) -> None:
        message = Message.checked({**fields, "at": self._now()})
        self._send({"event": message.event, **json.loads(message.text())})

    def _retry(self, job: SimulatedJob, now: datetime) -> None:
        ran = min(now - (job.started_at or now), job.runtime)
        job.saved = ran - ran % job.checkpoint_every if job.checkpoint_every else timedelta(0)
        self.evicted.append(job)
        self.events.append((JobEvent.EVICTED, job))
        if job.fleet:
            # Under a new id the fleet would not know where its checkpoint is.
            self._left_s[job.id] -= job.saved.total_seconds()
            self._tickets[job.id] = self._tickets[job.id].resubmit(evicted=True)
            self._queue_up(job)
            return
        self._report(self._live.pop(job.id), "failed", now)
        rest = replace(job, id=f"{job.id}-retry", submit_at=now, runtime=job.runtime - job.saved)
        self._submit(replace(rest, evict_after=None, started_at=None, on=[]))

    def _report(self, job: SimulatedJob, event: str, at: datetime, **fields: Any) -> None:
        self._send({"event": event, "job_id": job.id, "at": at.isoformat(), **job.address, **fields})
