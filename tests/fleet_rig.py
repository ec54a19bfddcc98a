"""`tests/rig.py` for several clusters in one fleet, each in a region of its own.

    rig = FleetRig({"gpu": {"pools": ["gpu"]}})
    rig.add_pool("gpu", A100, zones=["1"])      # in every cluster
    rig.fill("east", A100)
    submitter = rig.play(SimulatedJob(id="train", submit_at=rig.now, runtime=HOUR, gpus=1, fleet=FLEET))
    rig.run(minutes=10)
    assert submitter.running[0].on == rig.at("west").usable()

`rig.at(name)` answers for one cluster whatever `Rig` answers for its only one. `fleet` adds to the fleet's settings,
`cluster` to every cluster's, and `each` to those of the clusters that it names. Each cluster has a simulated AKS of its
own, so no two share capacity or quota.
"""

from copy import copy
from functools import partial

import yaml

from scaling.runtime.board import StoredBoard
from scaling.runtime.triggers import receive_cycle_message
from scaling.runtime.wakeups import CycleMessage
from scaling.sandbox.aks import SimulatedAks
from scaling.sandbox.submitter import Submitter
from scaling.store import names
from scaling.store.fleet_steps import FleetSteps
from tests.direct_aks import DirectAks
from tests.rig import Rig

FLEET = "global"
REGIONS = {"east": "eastus2", "west": "westus3"}


class FleetRig(Rig):
    def __init__(self, groups, *, regions=REGIONS, fleet=None, each=None, **options):
        self.regions, self._groups, self._first = regions, groups, {"fleet": fleet, "each": each}
        self._schedulers_of, self._inboxes = {}, None
        # The clusters and fleets whose messages on the cycle queue are lost.
        self.silent = set()
        super().__init__(groups, **options)

    def _add_clusters(self, of_service, of_cluster):
        self.clouds = {name: SimulatedAks(self.clock.now, **of_service) for name in self.regions}
        self.resource_ids = {
            name: self.clouds[name].add_cluster(name, location=region, **of_cluster)
            for name, region in self.regions.items()
        }
        self._look_at(next(iter(self.regions)))

    def _look_at(self, name):
        self.name, self.aks, self.resource_id = name, self.clouds[name], self.resource_ids[name]

    def at(self, name):
        """Good until the next `restart` or `configure`."""
        view = copy(self)
        view._look_at(name)
        return view

    def configure(self, groups=None, *, cluster=None, top=None, fleet=None, each=None):
        """`top` can replace `fleets` or `clusters` whole. `self.configuration` is what was published."""
        first, self._first = self._first, {}
        fleet, each = fleet or first.get("fleet") or {}, each or first.get("each") or {}
        clusters = {
            name: self._settings(resource_id, groups or self._groups, {**(cluster or {}), **each.get(name, {})})
            for name, resource_id in self.resource_ids.items()
        }
        fleets = {FLEET: {"clusters": list(clusters), "home": next(iter(clusters)), **fleet}}
        self.configuration = {"clusters": clusters, "fleets": fleets, **(top or {})}
        text = yaml.safe_dump(self.configuration, sort_keys=False)
        self.storage.blobs.write(names.CONFIG_CONTAINER, names.CONFIG_BLOB, text.encode())
        self.restart()

    def _connect(self, resource_id):
        name = next(name for name, each in self.resource_ids.items() if each == resource_id)
        return DirectAks(self.clouds[name], resource_id, self.around_aks)

    def new_app(self, **options):
        app = super().new_app(**options)
        for name, sources in self._schedulers_of.items():
            if name in app.configuration().clusters:
                app.cluster(name).schedulers = sources
        for name in app.configuration().fleets if self._inboxes is not None else ():
            app.fleet(name).connect_inboxes = lambda: self._inboxes
        return app

    def use_schedulers_in(self, name, *sources):
        """A cluster's first cycle learns its region and connects it afresh, so run one before this."""
        self._schedulers_of[name] = sources
        self.restart()

    def use_inboxes(self, *inboxes):
        """In place of the fleet's schedulers. Messages are still read."""
        self._inboxes = inboxes
        self.restart()

    def add_pool(self, name, vm_size, **settings):
        for cluster, aks in self.clouds.items():
            aks.add_pool(cluster, name, vm_size, **settings)

    def fill(self, cluster, vm_size):
        """The cluster's region has no more of the size, in any zone. `lift_limits` on its cloud ends that."""
        for zone in ("1", "2", "3"):
            self.clouds[cluster].set_capacity(vm_size, zone, 0)

    def play(self, *jobs):
        """Has a submitter send these `SimulatedJob`s, and run each where it is told. Returns the submitter."""
        submitter = Submitter(jobs, self.send, partial(self.storage.blobs.read, names.ANSWERS_CONTAINER))

        def step():
            changes = [change for aks in self.clouds.values() for change in aks.machine_changes()]
            machines = {name: aks.machines(name) for name, aks in self.clouds.items()}
            submitter.step_clusters(self.now, machines, [each.name for each in changes if each.cause == "eviction"])

        self.each_step.append(step)
        return submitter

    def deliver(self):
        self._take_in_job_messages()
        while (text := self.memory.take(names.CYCLES_QUEUE)) is not None:
            if CycleMessage.model_validate_json(text).cluster not in self.silent:
                receive_cycle_message(self.app, text.encode())

    def step(self, fleet=FLEET):
        """Takes in the waiting job messages and runs one fleet step, with no time passing."""
        self._take_in_job_messages()
        tick = CycleMessage(cluster=fleet, reason="tick", due=self.now)
        receive_cycle_message(self.app, tick.model_dump_json().encode())

    @property
    def board(self):
        return StoredBoard(self.storage.tables, FLEET)

    def assignment(self, job_id):
        return next((each for each in self.board.assignments().values() if each.job == job_id), None)

    @property
    def last_step(self):
        return FleetSteps(self.storage.tables).latest(FLEET)
