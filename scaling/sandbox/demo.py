"""Playing jobs through the whole sandbox, skipping the time in which nothing happens."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from catalog.sizes import builtin_catalog
from scaling.model.pools import Offering, Priority
from scaling.model.records import DecisionRecord
from scaling.sandbox.aks import MachineView, SimulatedAks, Timings
from scaling.sandbox.clock import SkippingClock
from scaling.sandbox.sandbox import Sandbox, open_sandbox
from scaling.sandbox.scenery import CLUSTER, SYSTEM_POOL, Story, set_spot_gpus, set_the_scene
from scaling.sandbox.submitter import SimulatedJob, Submitter
from scaling.store.decisions import Decisions
from scaling.store.names import ANSWERS_CONTAINER, JOBS_QUEUE

# With nothing else to come, the demo gives up on jobs that still wait, or nodes that are still there, after this.
_PATIENCE = timedelta(hours=2)
_HOUR = timedelta(hours=1)
_LONGEST_SKIP = _HOUR
# Nodes are usable when their operation ends, and nothing delivers a count late: fewer moments to stop at.
_TIMINGS = Timings(boot=Timings().scale, gpu_boot=Timings().scale, reconcile=None)
_TICK = timedelta(seconds=10)
# How soon a submitter sees an answer.
_POLL = timedelta(seconds=2)
_NOTICE = timedelta(seconds=10)


class Demo:
    def __init__(self, sandbox: Sandbox, aks: SimulatedAks, clock: SkippingClock, story: Story) -> None:
        self._sandbox, self._aks, self._clock = sandbox, aks, clock
        self.tables = sandbox.app.storage.tables
        self.submitter = Submitter(story.jobs, self._send, partial(sandbox.app.storage.blobs.read, ANSWERS_CONTAINER))
        self._jobs = len(story.jobs)
        self._spot_returns_at = story.spot_gpus_from
        self.spot_has_just_returned = False
        self._was_asked = False
        # A job's start or end waits for the timer. All other ticks would find nothing new, and are skipped.
        self._tick_at: datetime | None = None

    @property
    def jobs_submitted(self) -> int:
        """A retry after an eviction or a move is the same job."""
        return self._jobs - len(self.submitter.future)

    def play(self) -> Iterator[datetime]:
        """Yields after each moment at which anything happened."""
        last_event_at = self._clock.now()
        while (now := self._clock.now()) < last_event_at + _PATIENCE:
            is_tick = self._tick_at is not None and self._tick_at <= now
            self._tick_at = None if is_tick else self._tick_at
            self._evict(now)
            self._end_the_shortage(now)
            evicted = [change.name for change in self._aks.machine_changes() if change.cause == "eviction"]
            self.submitter.step(now, self.machines(), evicted)
            is_last_look = not (self._tick_at or self._sandbox.host.next_due() or self.submitter.running)
            self._sandbox.host.step(timers=is_tick or is_last_look)
            yield now
            coming = [at for at in (self.submitter.next_event_at(), self._aks.next_event_at(), self._tick_at) if at]
            coming += [at for at, _ in self._evictions()]
            if self._spot_returns_at:
                coming.append(self._spot_returns_at)
            if self.submitter.has_new_answer():
                coming.append(now + _POLL)
            if self.submitter.is_done and not self.machines() and not coming:
                return
            self._clock.skip_to(self._next_moment(now, coming))
            last_event_at = self._clock.now() if self.submitter.next_event_at() else last_event_at

    def machines(self) -> list[MachineView]:
        return [machine for machine in self._aks.machines(CLUSTER) if machine.pool != SYSTEM_POOL]

    def decisions(self) -> list[DecisionRecord]:
        """As read back from Table Storage, oldest first."""
        return list(Decisions(self.tables, CLUSTER).read())[::-1]

    def costs(self) -> dict[str, float]:
        """By priority, at list prices. It is the simulated AKS's bill, and owes nothing to Poolcast's own meter."""
        costs, now = dict.fromkeys(("regular", "spot"), 0.0), self._clock.now()
        for change in self._aks.machine_changes():
            if change.pool != SYSTEM_POOL:
                offering = Offering(change.vm_size, Priority(change.priority))
                price = offering.price_per_hour(builtin_catalog().require(change.vm_size))
                # A machine is charged until now, and then let off from its deletion.
                costs[change.priority] += (1 if change.kind == "created" else -1) * price * ((now - change.at) / _HOUR)
        return costs

    def _end_the_shortage(self, now: datetime) -> None:
        self.spot_has_just_returned = self._spot_returns_at is not None and self._spot_returns_at <= now
        if self.spot_has_just_returned:
            self._spot_returns_at = None
            set_spot_gpus(self._aks, available=True)

    def _evictions(self) -> list[tuple[datetime, SimulatedJob]]:
        running = self.submitter.running
        return [(job.started_at + job.evict_after, job) for job in running if job.started_at and job.evict_after]

    def _evict(self, now: datetime) -> None:
        """Azure takes a machine back when it needs the room, so the zone has no more of that family to give."""
        for job in (job for at, job in self._evictions() if at <= now):
            job.evict_after = None
            for machine in self.machines():
                if machine.name == job.on[0] and machine.priority == "spot":
                    for size in builtin_catalog().sizes:
                        if size.family == machine.size.family:
                            self._aks.set_capacity(size.name, machine.zone, 0, priority="spot")
                    self._aks.evict(CLUSTER, machine.name, _NOTICE)

    def _next_moment(self, now: datetime, coming: list[datetime]) -> datetime:
        """Looks at a running operation are put off until something changes: they would find nothing."""
        due = self._sandbox.host.next_due()
        if due and (self._aks.next_event_at() is None or self._was_asked):
            coming = [*coming, due]
        self._was_asked = False
        return min([*coming, now + _LONGEST_SKIP])

    def _send(self, message: dict[str, Any]) -> None:
        if message["event"] == "submitted":
            self._was_asked = True
        else:
            self._tick_at = self._tick_at or self._clock.now() + _TICK
        self._sandbox.app.storage.queues.send(JOBS_QUEUE, json.dumps(message))


@contextmanager
def open_demo(connection_string: str, story: Story, start: datetime) -> Iterator[Demo]:
    clock = SkippingClock(start)
    aks = SimulatedAks(clock.now, timings=_TIMINGS)
    if story.spot_gpus_from is None:
        configuration = set_the_scene(aks, "5m")
    else:
        configuration = set_the_scene(aks, "5m", cpu_priorities=["spot"], gpu_priorities=["spot", "regular"])
        set_spot_gpus(aks, available=False)
    with open_sandbox(connection_string, aks, configuration, clock) as sandbox:
        yield Demo(sandbox, aks, clock, story)
