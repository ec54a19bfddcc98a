"""A gated Job through the real cycle, API server, scheduler and Job controller. Only AKS is simulated."""

from datetime import timedelta

import pytest

from scaling.model.decision import ActionKind
from scaling.model.jobs import Ending
from scaling.model.pools import Priority
from tests.builders import A100
from tests.workloads.kubernetes.bridge import SPOT
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.gated import GATE, MOVABLE, gated_job
from tests.workloads.kubernetes.test_in_the_cycle import Cluster

pytestmark = pytest.mark.xdist_group("kubernetes")

GROUPS = {"gpu": {"pools": ["dear", "spot"], "make_pools": False, "idle_time": "2m"}}
TWO_DAYS_S = 48 * 3600
MARKS = MOVABLE | {"poolcast/expected-runtime-s": str(TWO_DAYS_S), "poolcast/checkpoint-s": "600"}


@pytest.fixture
def rig(plane):
    rig = Cluster(plane, GROUPS)
    rig.add_pool("dear", A100, zones=["1"])
    rig.add_pool("spot", A100, zones=["1"], priority=Priority.SPOT)
    rig.aks.set_capacity(A100, "1", 0, priority=Priority.SPOT)
    rig.tick_every = timedelta(minutes=3)
    return rig


def submit(rig, max_wait_s):
    marks = MARKS | {"poolcast/max-wait-s": str(max_wait_s)}
    rig.add(gated_job("train", gpus=1, runtime_s=TWO_DAYS_S, annotations=marks), pods=1)


def only_pod(rig):
    (pod,) = rig.plane.all("Pod").values()
    return pod


def test_a_gated_job_is_held_steered_and_moved_and_uses_no_retry(plane, rig):
    # The hold ends on a five-minute step of the real clock, and must last 4 minutes wherever that falls.
    submit(rig, max_wait_s=3600)
    rig.run(minutes=4)
    held = only_pod(rig)
    assert (held["spec"]["schedulingGates"], rig.machines()) == ([GATE], [])
    assert "held for spot until" in held["metadata"]["annotations"]["poolcast/status"]
    assert len(rig.actions(ActionKind.HOLD)) == 1

    rig.run(minutes=50, until=lambda: rig.phases() == ["Running"])
    assert only_pod(rig)["spec"]["nodeName"] in rig.usable("dear")

    rig.aks.set_capacity(A100, "1", None, priority=Priority.SPOT)
    rig.run(minutes=90, until=lambda: rig.actions(ActionKind.MOVE))
    assert len(rig.usable("spot")) == 1
    rig.run(minutes=3)  # longer than the idle time
    wait_for(lambda: plane.all("Pod").keys() - {held["metadata"]["name"]}, "the Job's next pod")
    rig.run(minutes=15, until=lambda: rig.phases() == ["Running"] and not rig.machines("dear"))
    spec = only_pod(rig)["spec"]
    assert ([spec["nodeName"]], spec["nodeSelector"]) == (rig.usable("spot"), {SPOT: "spot"})

    status = plane.get("Job", "train")["status"]
    assert (status.get("failed", 0), status["active"], status.get("conditions", [])) == (0, 1, [])
    assert (len(rig.made()), len(rig.actions(ActionKind.MOVE))) == (2, 1)
    assert ([run.ending for run in rig.runs()], rig.state.capacity.evicted_jobs) == ([Ending.CANCELLED], {})
    assert {"Held", "Admitted", "Moved"} <= {event["reason"] for event in plane.all("Event").values()}


def test_a_gang_of_gated_pods_is_admitted_together_once_all_of_its_room_is_ready(plane, rig):
    rig.aks.set_capacity(A100, "1", None, priority=Priority.SPOT)
    rig.add_pool("other", A100, count=1)
    marks = MARKS | {"poolcast/gang": "ring", "poolcast/gang-size": "2"}
    rig.add(gated_job("ring", gpus=1, pods=2, annotations=marks), pods=2)
    rig.run(minutes=15, until=lambda: "Running" in rig.phases())
    assert sorted(pod["spec"].get("nodeName") for pod in plane.all("Pod").values()) == rig.usable("spot")
    assert [len(action.jobs) for action, _ in rig.actions(ActionKind.ADMIT)] == [2]


def test_a_dry_run_lets_a_gated_job_through_unsteered(rig):
    rig.configure(GROUPS, cluster={"kubernetes": {}, "dry_run": True})
    submit(rig, max_wait_s=3600)
    rig.cycle()
    spec = only_pod(rig)["spec"]
    assert ({"schedulingGates", "nodeSelector", "affinity"} & spec.keys(), rig.writes(), rig.events()) == (
        set(),
        [],
        [],
    )
