"""The real intake and cycle, on storage in memory and the simulated AKS, with a clock that skips.

    rig = Rig({"gpu": {"pools": ["gpu"]}})
    rig.add_pool("gpu", A100, zones=["1"])
    rig.submit("train", gpus=1)
    rig.run(minutes=10)

Kubernetes is off unless `cluster` says otherwise. `cluster` adds to the cluster's settings and `top` to the whole
configuration. `rig.each_step` are called before each round of deliveries, which is where a test moves its scheduler.
`rig.use_schedulers` puts in sources of its own. `tests/fleet_rig.py` has several clusters.
"""

import json
from datetime import UTC, datetime, timedelta

import yaml

from scaling.runtime import intake, triggers
from scaling.runtime.app import App
from scaling.runtime.stored_state import read_state
from scaling.sandbox.aks import SimulatedAks
from scaling.sandbox.clock import SkippingClock
from scaling.sandbox.sandbox import NoIdentity, due_at
from scaling.store import names
from scaling.store.attempts import Attempts
from scaling.store.decisions import Decisions
from scaling.store.rejected import Rejected
from scaling.store.runs import Runs
from tests.builders import NOW
from tests.direct_aks import DirectAks
from tests.memory_storage import MemoryStorage

CLUSTER = "main"
# As the value of a cluster's setting.
LEFT_OUT = object()


class _Clock(SkippingClock):
    def real_delay(self, delay):
        """The queues in memory keep this clock's time."""
        return delay


class AppClock:
    """The true time, which AKS and storage keep, but for an error."""

    def __init__(self, true):
        self._true, self.real_delay, self.error = true, true.real_delay, timedelta(0)

    def now(self):
        return self._true.now() + self.error

    def ahead_of(self, storage_time):
        return self.now() - storage_time


class Rig:
    name = CLUSTER

    def __init__(self, groups, *, cluster=None, top=None, start=NOW, credential=None, environ=None, **simulation):
        self.clock = _Clock(start)
        self.app_clock = AppClock(self.clock)
        of_service = {key: simulation.pop(key) for key in _OF_SERVICE if key in simulation}
        self._add_clusters(of_service, simulation)
        self.memory = MemoryStorage(self.clock.now)
        self.storage = self.memory.storage
        self.each_step = []
        self.tick_every = timedelta(seconds=10)
        self.around_aks = None
        self._credential, self._environ, self._schedulers = credential or NoIdentity(), environ or {}, None
        self._next_tick = start
        self.configure(groups, cluster=cluster, top=top)

    def _add_clusters(self, of_service, of_cluster):
        self.aks = SimulatedAks(self.clock.now, **of_service)
        self.resource_id = self.aks.add_cluster(CLUSTER, **of_cluster)

    def _connect(self, resource_id):
        return DirectAks(self.aks, resource_id, self.around_aks)

    @staticmethod
    def _settings(resource_id, groups, cluster):
        groups = {name: {"max_nodes": 100, **group} for name, group in groups.items()}
        settings = {"resource_id": resource_id, "groups": groups, "kubernetes": False, **(cluster or {})}
        return {key: value for key, value in settings.items() if value is not LEFT_OUT}

    def configure(self, groups, *, cluster=None, top=None):
        settings = self._settings(self.resource_id, groups, cluster)
        text = yaml.safe_dump({"clusters": {CLUSTER: settings}, **(top or {})}, sort_keys=False)
        self.storage.blobs.write(names.CONFIG_CONTAINER, names.CONFIG_BLOB, text.encode())
        self.restart()

    def restart(self):
        """A new process, which knows only what is stored."""
        self.app = self.new_app()

    def new_app(self, **options):
        app = App(
            self.storage,
            clock=self.app_clock,
            credential=self._credential,
            environ=self._environ,
            connect_aks=self._connect,
            **options,
        )
        if self._schedulers is not None:
            app.cluster(self.name).schedulers = self._schedulers
        return app

    def use_schedulers(self, *sources):
        self._schedulers = sources
        self.restart()

    @property
    def now(self):
        return self.clock.now()

    def add_pool(self, name, vm_size, **settings):
        self.aks.add_pool(self.name, name, vm_size, **settings)

    def send(self, message):
        self.memory.put(names.JOBS_QUEUE, message if isinstance(message, str) else json.dumps(message), self.now)

    def submit(self, job_id, **fields):
        self.send({"job_id": job_id, **fields})

    def start(self, job_id, *node_names):
        self.send({"event": "started", "job_id": job_id, "node_names": node_names})

    def finish(self, job_id, event="finished"):
        self.send({"event": event, "job_id": job_id})

    def deliver(self):
        """Hands every message that is due to its function."""
        self._take_in_job_messages()
        while (text := self.memory.take(names.CYCLES_QUEUE)) is not None:
            triggers.receive_cycle_message(self.app, text.encode())

    def deliver_late(self, message, inserted_at):
        """A job message that was put on the queue earlier is delivered now, for the first time or again."""
        intake.receive_job_message(self.app, json.dumps(message).encode(), inserted_at)

    def _take_in_job_messages(self):
        waiting = self.memory.messages[names.JOBS_QUEUE]
        while waiting and waiting[0][0] <= self.now:
            # The queue service's clock has whole seconds.
            inserted_at = waiting[0][0].replace(microsecond=0)
            intake.receive_job_message(self.app, self.memory.take(names.JOBS_QUEUE).encode(), inserted_at)

    def cycle(self):
        """Takes in the waiting job messages and runs one cycle, with no time passing."""
        self._take_in_job_messages()
        tick = json.dumps({"cluster": self.name, "reason": "tick", "due": self.now.isoformat()})
        triggers.receive_cycle_message(self.app, tick.encode())

    def before_next_action(self, happening):
        """Has something happen once, between a plan and its first action."""

        write = self.memory.write

        def write_the_decisions_inputs(container, name, data):
            if container == names.SNAPSHOTS_CONTAINER:
                del self.memory.write
                happening()
            write(container, name, data)

        self.memory.write = write_the_decisions_inputs

    def stop_timer(self):
        self._next_tick = datetime.max.replace(tzinfo=UTC)

    def start_timer(self):
        self._next_tick = self.now

    def skip(self, **duration):
        """Time passes, and Poolcast does not run."""
        self.clock.skip_to(self.now + timedelta(**duration))

    def run(self, *, until=None, **duration):
        """Plays the timer and the queues for a while. With `until`, stops once it holds, and fails if it never does."""
        end = self.now + timedelta(**duration)
        while True:
            for step in self.each_step:
                step()
            if self.now >= self._next_tick:
                self._next_tick = self.now + self.tick_every
                triggers.tick(self.app)
            self.deliver()
            if until and until():
                return
            if self.now >= end:
                assert until is None, f"still not so after {timedelta(**duration)}; last notes: {self.state.notes}"
                return
            waiting = [due_at(names.CYCLES_QUEUE, text) for _, _, text in self.memory.messages[names.CYCLES_QUEUE][:1]]
            self.clock.skip_to(min(end, self._next_tick, *(at for at in waiting if at and at > self.now)))

    def machines(self, pool=None):
        return [machine for machine in self.aks.machines(self.name) if pool in (None, machine.pool)]

    def usable(self, pool=None):
        return [machine.name for machine in self.machines(pool) if machine.usable]

    def writes(self, method=None):
        """The requests to AKS that could change something."""
        changing = [each for each in self.aks.requests() if each.method != "GET" and "listCluster" not in each.path]
        return [each for each in changing if method in (None, each.method)]

    def counts_written(self):
        return [request.body["properties"]["count"] for request in self.writes("PUT")]

    @property
    def state(self):
        return read_state(self.storage.blobs, self.name)

    def decisions(self):
        """Oldest first, as are the next three."""
        return list(Decisions(self.storage.tables, self.name).read())[::-1]

    def actions(self, kind=None):
        """Each stored action with its outcome."""
        return [pair for decision in self.decisions() for pair in decision.actions if kind in (None, pair[0].kind)]

    def attempts(self):
        return list(Attempts(self.storage.tables, self.name).read())[::-1]

    def runs(self):
        return list(Runs(self.storage.tables, self.name).read())[::-1]

    def rejected(self):
        return list(Rejected(self.storage.tables).read())

    def notes(self):
        return [f"{note.subject} {note.text}" for decision in self.decisions() for note in decision.notes]

    def reason_for(self, job_id):
        return "; ".join(result.reason for result in self.state.results if job_id in result.jobs)


_OF_SERVICE = ("quirks", "timings", "throttling")
