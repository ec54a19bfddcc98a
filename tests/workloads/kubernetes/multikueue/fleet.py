"""The app between two simulated regions and three real API servers, and the scenarios that it is to pass there."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import NamedTuple

from scaling.model.fleet import Custody
from scaling.sandbox.aks import SimulatedAks
from tests.builders import A100
from tests.direct_aks import DirectAks
from tests.fleet_rig import FleetRig
from tests.workloads.kubernetes.bridge import Bridge
from tests.workloads.kubernetes.control_plane import ControlPlane, wait_for
from tests.workloads.kubernetes.kueue_objects import check, condition, kueue_object
from tests.workloads.kubernetes.kueue_stand_in import is_true
from tests.workloads.kubernetes.multikueue.stand_in import CHECK
from tests.workloads.kubernetes.test_kueue_check import queued_job, workload_of

MULTIKUEUE = "kueue.x-k8s.io/multikueue"
# The cluster `west` has another name on the manager.
NAMES = {"west": "worker-2"}


class Planes(NamedTuple):
    manager: ControlPlane
    east: ControlPlane
    west: ControlPlane

    @property
    def workers(self):
        return {"east": self.east, "worker-2": self.west}


def manager_objects():
    its_check = check(CHECK, MULTIKUEUE)
    its_check["spec"]["parameters"] = {"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "all"}
    active = {"status": {"conditions": [condition("Active")]}}
    clusters = [kueue_object("MultiKueueCluster", name) | active for name in ("east", "worker-2")]
    return its_check, kueue_object("MultiKueueConfig", "all", clusters=["east", "worker-2"]), *clusters


def fleet_job(name="train", **fields):
    made = queued_job(name, **fields)
    made["spec"] |= {"managedBy": MULTIKUEUE, "backoffLimit": 3}
    return made


def events_of(plane, job="train"):
    events = [each for each in plane.all("Event").values() if each["source"].get("component") == "poolcast"]
    events.sort(key=lambda each: int(each["metadata"]["resourceVersion"]))
    return [
        each["message"]
        for each in events
        if (each["involvedObject"]["kind"], each["involvedObject"]["name"]) == ("Job", job)
    ]


class Regions(FleetRig):
    """The manager is an AKS cluster that is not scaled. `sync_kueue` lets Kueue do what is due."""

    def __init__(self, planes, sync_kueue, priority="regular", transfer_price=20, **options):
        self.planes = planes
        self._hub_id = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/hub"
        super().__init__(
            {"gpu": {"pools": ["gpu"], "make_pools": False, "idle_time": "2m"}},
            fleet={
                "multikueue": {"resource_id": self._hub_id, "cluster_names": NAMES},
                "transfer_price": transfer_price,
            },
            cluster={"kubernetes": {}},
            start=datetime.now(UTC).replace(microsecond=0),
            credential=SimpleNamespace(get_token=lambda scope: SimpleNamespace(token=planes.east.poolcast_token)),
            **options,
        )
        self.add_pool("gpu", A100, zones=["1"], priority=priority)
        self.tick_every = timedelta(seconds=30)
        self.each_step.append(lambda: sync_kueue(self))
        for name, region in self.regions.items():
            bridge = Bridge(getattr(planes, name), self.clouds[name], self.resource_ids[name], self.clock.now, region)
            self.each_step.append(bridge.sync)

    def _add_clusters(self, of_service, of_cluster):
        self._hub = SimulatedAks(self.clock.now)
        self._hub.add_cluster(
            "hub", subscription="s", resource_group="g", kubeconfig=self.planes.manager.aks_kubeconfig
        )
        self.clouds = {name: SimulatedAks(self.clock.now) for name in self.regions}
        self.resource_ids = {
            name: self.clouds[name].add_cluster(
                name, location=region, kubeconfig=getattr(self.planes, name).aks_kubeconfig
            )
            for name, region in self.regions.items()
        }
        self._look_at("east")

    def _connect(self, resource_id):
        return DirectAks(self._hub, resource_id, None) if resource_id == self._hub_id else super()._connect(resource_id)

    def running_in(self):
        places = [
            name
            for name in self.regions
            for pod in getattr(self.planes, name).all("Pod").values()
            if pod["status"]["phase"] == "Running"
        ]
        assert len(places) <= 1, "two attempts overlap"
        return places[0] if places else None

    def bought(self):
        """By cluster, how many machines it has ever had."""
        return {
            name: sum(change.kind == "created" and change.cause != "seed" for change in cloud.machine_changes())
            for name, cloud in self.clouds.items()
        }

    def trail(self, job="train"):
        return [(step.custody, step.cluster) for step in self.assignment(f"default/{job}").trail]


def leaves_a_full_region(planes, sync_kueue):
    rig = Regions(planes, sync_kueue)
    rig.fill("east", A100)
    rig.run(seconds=30)
    planes.manager.create(fleet_job(runtime_s=120))

    rig.run(minutes=15, until=rig.running_in)
    assert (rig.running_in(), rig.bought()) == ("west", {"east": 0, "west": 1})
    assert rig.trail() == [(Custody.GIVEN, "east"), (Custody.RETURNED, "east"), (Custody.GIVEN, "west")]
    original = workload_of(planes.manager)
    assert (original["status"]["clusterName"], is_true(original, "Admitted")) == ("worker-2", True)
    assert (planes.east.all("Workload"), planes.east.all("Job")) == ({}, {})
    why = f"Sent to west: {rig.assignment('default/train').reason}"
    assert original["metadata"]["annotations"]["poolcast/choice"] == why
    assert why in events_of(planes.manager)
    assert any(message.startswith("Waits in west: ") for message in events_of(planes.manager))

    rig.run(minutes=10, until=lambda: rig.assignment("default/train") is None)
    assert is_true(workload_of(planes.manager), "Finished")
    return rig


def follows_its_checkpoint_after_an_eviction(planes, sync_kueue):
    rig = Regions(planes, sync_kueue, priority="spot", transfer_price=2)
    rig.run(seconds=30)
    marks = {"poolcast/checkpoint-follows": "true", "poolcast/checkpoint-s": "600"}
    planes.manager.create(fleet_job(runtime_s=9999, annotations=marks))
    rig.run(minutes=15, until=rig.running_in)
    assert rig.running_in() == "east"

    rig.run(minutes=1)
    rig.clouds["east"].set_capacity(A100, "1", 0, priority="spot")
    rig.clouds["east"].evict("east", rig.at("east").usable()[0])
    rig.run(minutes=2, until=lambda: rig.running_in() is None)
    # The Job controller backs off in real time, during which the simulated clock must not race on.
    wait_for(lambda: "Pending" in [pod["status"]["phase"] for pod in planes.east.all("Pod").values()], "the next pod")
    rig.run(minutes=10, until=lambda: rig.running_in() == "west")
    assert rig.bought() == {"east": 1, "west": 1}
    assert (workload_of(planes.manager)["status"]["clusterName"], planes.east.all("Job")) == ("worker-2", {})
    return rig
