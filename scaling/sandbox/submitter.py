"""The users of the sandbox: they hand jobs to the simulated scheduler, and report on them by message.

For a job that allows a wait or a move they use the real client's `Ticket`, and do as its answers say.
"""

import json
from collections import deque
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
from scaling.simulation.scheduler import Scheduler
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
        self._send, self._read_answer, self._scheduler = send, read_answer, Scheduler()
        self.future = deque(sorted(jobs, key=lambda job: job.submit_at))
        # By id, the jobs that wait or run.
        self._live: dict[str, SimulatedJob] = {}
        # Of those, the ones that wait for answers.
        self._tickets: dict[str, Ticket] = {}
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
        return [self._live[job_id] for job_id in self._scheduler.running]

    @property
    def is_done(self) -> bool:
        return not (self.future or self._live)

    def next_event_at(self) -> datetime | None:
        coming = [self.future[0].submit_at] if self.future else []
        if self._scheduler.running:
            end_s = self._scheduler.next_end_s
            end = time_at(end_s)
            # A clock has whole microseconds, and the job must have ended by the time that it shows.
            coming.append(end if seconds_at(end) >= end_s else end + timedelta.resolution)
        return min(coming, default=None)

    def step(self, now: datetime, machines: Iterable[MachineView], evicted: Collection[str] = ()) -> None:
        """`machines` are those that jobs may use. A job that loses one is killed, unless Azure has `evicted` it."""
        scheduler, self.events = self._scheduler, []
        # Nodes are lost before jobs end, so that a job which ran on until this step cannot hide its killing.
        scheduler.now = seconds_at(now)
        for run, lost in follow_machines(scheduler, machines).items():
            job = self._live.pop(run.job.job_id)
            self._report(job, "failed", time_at(run.end_s))
            if lost <= set(evicted):
                self._retry(job, now)
            else:
                self.killed.append(job)
                self.events.append((JobEvent.KILLED, job))
        for run in scheduler.advance(scheduler.now):
            job = self._live.pop(run.job.job_id)
            self._report(job, "finished", time_at(run.end_s))
            self.finished.append(job)
            self.events.append((JobEvent.FINISHED, job))
        while self.future and self.future[0].submit_at <= now:
            job = self.future.popleft()
            self._submit(job)
            self.events.append((JobEvent.SUBMITTED, job))
        self._follow_answers()
        for run in scheduler.schedule():
            job = self._live[run.job.job_id]
            job.on, job.started_at = run.node_names, now
            self._report(job, "started", now, node_names=job.on)
            self.events.append((JobEvent.STARTED, job))

    def has_new_answer(self) -> bool:
        """Whether a step would now find a job told to start, to wait again or to move."""
        return any(
            self._has_new_answer(job_id, ticket) for job_id, ticket in self._tickets.items() if job_id in self._live
        )

    def _has_new_answer(self, job_id: str, ticket: Ticket) -> bool:
        scheduler = self._scheduler
        if job_id in scheduler.running:
            return self._live[job_id].movable and ticket.wait_for_move(0) is not None
        start = ticket.poll()
        if start is None:
            return job_id not in scheduler.held
        return job_id in scheduler.held or start.destination != scheduler.destinations.get(job_id)

    def _follow_answers(self) -> None:
        scheduler = self._scheduler
        self._tickets = {job_id: ticket for job_id, ticket in self._tickets.items() if job_id in self._live}
        for job_id, ticket in list(self._tickets.items()):
            if not self._has_new_answer(job_id, ticket):
                continue
            if job_id in scheduler.running:
                # Its next attempt waits for an answer of its own.
                scheduler.move(scheduler.running[job_id], None)
                scheduler.hold(job_id)
                self._tickets[job_id] = ticket.resubmit()
                self.moves += 1
                self.events.append((JobEvent.MOVED, self._live[job_id]))
            elif ticket.answer and ticket.answer.verdict == "start":
                scheduler.admit(job_id, ticket.answer.destination)
            else:
                scheduler.hold(job_id)

    def _submit(self, job: SimulatedJob) -> None:
        self._live[job.id] = job
        waits_for_answers = bool(job.max_wait_s) or job.movable
        self._scheduler.submit(
            TraceJob(
                job_id=job.id,
                submit_s=seconds_at(job.submit_at),
                runtime_s=job.runtime.total_seconds(),
                nodes=job.nodes,
                cpus=job.cpus,
                memory_mib=job.memory_mib,
                gpus=job.gpus,
                sizes=self._gpu_sizes if job.gpus else self._cpu_sizes,
                movable=job.movable,
                means=Means.CHECK if waits_for_answers else None,
            )
        )
        if not waits_for_answers:
            self._report(job, "submitted", job.submit_at, **job.submission)
            return
        fields = {"job_id": job.id, **job.submission}
        self._tickets[job.id] = Ticket(fields, self._send_dated, self._read_answer, self._now)
        self._tickets[job.id].submit()

    def _now(self) -> datetime:
        return time_at(self._scheduler.now)

    def _send_dated(self, fields: Mapping[str, Any]) -> None:
        message = Message.checked({**fields, "at": self._now()})
        self._send({"event": message.event, **json.loads(message.text())})

    def _retry(self, job: SimulatedJob, now: datetime) -> None:
        ran = min(now - (job.started_at or now), job.runtime)
        job.saved = ran - ran % job.checkpoint_every if job.checkpoint_every else timedelta(0)
        self.evicted.append(job)
        self.events.append((JobEvent.EVICTED, job))
        rest = replace(job, id=f"{job.id}-retry", submit_at=now, runtime=job.runtime - job.saved)
        self._submit(replace(rest, evict_after=None, started_at=None, on=[]))

    def _report(self, job: SimulatedJob, event: str, at: datetime, **fields: Any) -> None:
        self._send({"event": event, "job_id": job.id, "at": at.isoformat(), **fields})
