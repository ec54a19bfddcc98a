"""Our AdmissionCheck on the real API server, scheduler and Job controller, with only the shipped role."""

from datetime import timedelta
from functools import partial

import pytest

from scaling.model.decision import Action, ActionKind
from scaling.model.jobs import Ending
from scaling.model.placement import HELD, Destination, Placement
from scaling.model.pools import Offering, Priority
from scaling.workloads.kubernetes import api, kueue_check
from scaling.workloads.source import SourceError
from tests.builders import A100
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.kueue_objects import (
    SPOT,
    TOLERATE_SPOT,
    VERSION,
    WORKLOAD,
    check,
    check_state,
    cluster_queue,
    condition,
    create_with_status,
    flavor,
    local_queue,
    workload,
)
from tests.workloads.kubernetes.kueue_stand_in import QUEUE_LABEL, KueueStandIn, is_true, kueues_kinds
from tests.workloads.kubernetes.objects import batch_job, template
from tests.workloads.kubernetes.test_in_the_cycle import Cluster
from tests.workloads.kubernetes.test_source import add_node, now, tell

pytestmark = pytest.mark.xdist_group("kubernetes")

JOB = f"default/workload/{WORKLOAD}/0"
TO_SPOT = Destination(priority=Priority.SPOT)
MOVABLE = {"poolcast/movable": "true"}
POOL = "kubernetes.azure.com/agentpool"


@pytest.fixture(scope="module")
def _kinds(_control_plane):
    with kueues_kinds(_control_plane):
        yield


@pytest.fixture
def kueue(_kinds, plane):
    create_with_status(plane, check(), flavor(), cluster_queue(), local_queue())
    tell(plane.source(), {}, now())
    return KueueStandIn(plane, now)


def queued_job(name="train", **fields):
    made = batch_job(name, gpus=1, tolerations=TOLERATE_SPOT, **fields)
    made["metadata"]["labels"] = {QUEUE_LABEL: "vision"}
    made["spec"] |= {"suspend": True, "backoffLimit": 0}
    return made


def workload_of(plane, job="train"):
    workloads = plane.all("Workload").values()
    return next(each for each in workloads if each["metadata"]["ownerReferences"][0]["name"] == job)


def ours(plane, job="train"):
    return next(each for each in workload_of(plane, job)["status"]["admissionChecks"] if each["name"] == "poolcast")


def selector_of(state):
    return state["podSetUpdates"][0]["nodeSelector"] if "podSetUpdates" in state else None


def steer(plane, kind, destination=None, jobs=(JOB,), meanwhile=lambda: None):
    source = plane.source()
    source.read({}, now())
    meanwhile()
    placement = Placement(source=source.name, jobs=jobs, destination=destination)
    action = Action(kind=kind, group="g", pool="p", offering=Offering(A100), reason="why", placement=placement)
    return source.steer(action, now(), lambda: None)


def add_spot_node(plane, gpus=1):
    add_node(plane, "spot", TOLERATE_SPOT, pool="spot", gpus=gpus, labels={SPOT: "spot"})


def start(plane, kueue, job, destination=None):
    """Admits a Job, and returns the ids of its pods once the scheduler has answered."""
    plane.create(job)
    kueue.sync()
    assert steer(plane, ActionKind.ADMIT, destination) == {}
    kueue.sync()
    plane.let_scheduler_catch_up()
    for name, pod in plane.all("Pod").items():
        if pod["spec"].get("nodeName"):
            ready = [{"type": "Ready", "status": "True"}]
            plane.patch("Pod", name, {"status": {"phase": "Running", "conditions": ready}})
    kueue.sync()
    return tuple(f"default/{name}" for name in plane.all("Pod"))


def held_steered_and_moved(plane, sync_kueue):
    """Spot has run out. The Job waits as long as it may, starts on a regular node, and moves when spot is back."""
    rig = Cluster(plane, {"gpu": {"pools": ["regular", "spot"], "make_pools": False, "idle_time": "2m"}})
    rig.tick_every = timedelta(minutes=2)
    rig.each_step.insert(0, lambda: sync_kueue(rig))
    rig.add_pool("regular", A100, zones=["1"])
    rig.add_pool("spot", A100, zones=["1"], priority="spot")
    rig.aks.set_capacity(A100, "1", 0, priority="spot")
    marks = {"poolcast/max-wait-s": "3600", "poolcast/expected-runtime-s": "172800", "poolcast/checkpoint-s": "600"}
    plane.create(queued_job(runtime_s=172_800, annotations=marks | MOVABLE))

    def running_in():
        pods = [pod for pod in plane.all("Pod").values() if pod["status"]["phase"] == "Running"]
        assert len(pods) <= 1, "two attempts overlap"
        return pods[0]["spec"]["nodeName"].split("-")[1] if pods else None

    rig.run(minutes=10, until=lambda: plane.all("Workload") and "held for spot until" in ours(plane)["message"])
    assert (ours(plane)["state"], plane.all("Pod"), rig.made()) == ("Pending", {}, [])

    rig.run(minutes=60, until=running_in)
    assert (running_in(), selector_of(ours(plane))) == ("regular", {POOL: "regular"})

    rig.aks.set_capacity(A100, "1", 10, priority="spot")
    rig.run(minutes=120, until=lambda: running_in() == "spot")
    assert selector_of(ours(plane)) == {SPOT: "spot"}
    assert plane.get("Job", "train")["status"].get("failed", 0) == 0

    rig.run(minutes=15, until=lambda: not rig.machines("regular"))
    assert (running_in(), len(rig.made()), len(rig.actions(ActionKind.MOVE))) == ("spot", 2, 1)
    assert [run.ending for run in rig.runs()] == [Ending.CANCELLED]
    return rig


@pytest.mark.usefixtures("_kinds")
def test_a_job_is_held_steered_and_moved(plane):
    create_with_status(plane, check(), flavor(), cluster_queue(), local_queue())
    stand_in = KueueStandIn(plane, None)

    def sync(rig):
        stand_in.now = rig.clock.now
        stand_in.sync()

    held_steered_and_moved(plane, sync)


def test_only_our_check_is_marked_active(kueue, plane):
    plane.create(check("theirs", "example.com/x"))
    tell(plane.source(), {}, now())
    assert is_true(plane.get("AdmissionCheck", "poolcast"), "Active")
    assert "status" not in plane.get("AdmissionCheck", "theirs")


def test_an_admission_keeps_the_other_checks_as_they_are(kueue, plane):
    theirs = check_state("theirs", "Ready", {"disk": "fast"}) | {"message": "x" * 30_000, "retryCount": 2}
    theirs["podSetUpdates"][0] |= {"labels": {"a": "b"}, "tolerations": [{"key": "k", "operator": "Exists"}]}
    plane.create(check("second"))
    create_with_status(plane, workload(check_state(), theirs, check_state("second")))
    assert steer(plane, ActionKind.ADMIT, TO_SPOT) == {}
    first, other, second = workload_of(plane)["status"]["admissionChecks"]
    assert (first["state"], selector_of(first), first["message"]) == ("Ready", {SPOT: "spot"}, "why")
    assert (other, second["state"], selector_of(second)) == (theirs, "Ready", None)


def test_a_selector_that_would_clash_is_never_written(kueue, plane):
    plane.create(queued_job(nodeSelector={SPOT: "regular"}), queued_job("edited"))
    kueue.sync()
    assert "rule out spot" in steer(plane, ActionKind.ADMIT, TO_SPOT)[JOB]
    assert ours(plane)["state"] == "Pending"

    plane.patch("Job", "edited", {"spec": {"template": {"spec": {"nodeSelector": {SPOT: "regular"}}}}})
    assert steer(plane, ActionKind.ADMIT, TO_SPOT, ("default/workload/job-edited/0",)) == {}
    kueue.sync()
    assert plane.get("Job", "edited")["spec"]["suspend"] is False


def test_a_second_check_of_ours_adds_no_selector_to_that_of_the_first(kueue, plane):
    plane.create(check("second"))
    create_with_status(plane, workload(check_state(), check_state("second", "Ready", {POOL: "a"}, now())))
    assert steer(plane, ActionKind.ADMIT, Destination(priority=Priority.REGULAR, pools=("b",))) == {}
    assert (ours(plane)["state"], selector_of(ours(plane))) == ("Ready", None)


@pytest.mark.parametrize(
    ("owner", "gates", "destination"),
    [("Job", [], None), ("Pod", [], TO_SPOT), ("Job", [{"name": "poolcast/placement"}], TO_SPOT)],
    ids=["no destination", "an eviction would delete it", "the gate steers it"],
)
def test_these_are_admitted_with_no_updates(kueue, plane, owner, gates, destination):
    pods = template(gpus=1, tolerations=TOLERATE_SPOT, schedulingGates=gates)
    made = workload(check_state(selector={"left": "behind"}), pods=pods)
    made["metadata"]["ownerReferences"][0]["kind"] = owner
    create_with_status(plane, made)
    assert steer(plane, ActionKind.ADMIT, destination) == {}
    assert (ours(plane)["state"], selector_of(ours(plane))) == ("Ready", None)


def test_workloads_that_are_admitted_to_several_regular_pools_each_get_one_with_room(kueue, plane):
    for pool, gpus in (("a", 0), ("b", 1), ("c", 1)):
        add_node(plane, pool, pool=pool, gpus=gpus)
    create_with_status(plane, workload(), workload(job="tune"))
    regular = Destination(priority=Priority.REGULAR, pools=("a", "b", "c"))
    assert steer(plane, ActionKind.ADMIT, regular, (JOB, "default/workload/job-tune/0")) == {}
    assert [selector_of(ours(plane, job)) for job in ("train", "tune")] == [{POOL: "b"}, {POOL: "c"}]


def test_a_workload_that_has_changed_since_the_reading_is_left_alone(kueue, plane):
    create_with_status(plane, workload())
    deactivate = partial(plane.patch, "Workload", WORKLOAD, {"spec": {"active": False}})
    assert "has changed" in steer(plane, ActionKind.ADMIT, TO_SPOT, meanwhile=deactivate)[JOB]
    assert ours(plane)["state"] == "Pending"


def test_one_whose_room_has_gone_is_taken_back_and_placed_afresh(kueue, plane):
    add_node(plane, "regular", gpus=1)
    start(plane, kueue, queued_job(), TO_SPOT)
    assert steer(plane, ActionKind.HOLD) == {}
    kueue.sync()
    assert [job.steering for job in plane.source().read({}, now()).jobs] == [HELD]
    assert steer(plane, ActionKind.ADMIT) == {}
    kueue.sync()
    wait_for(lambda: [pod["spec"].get("nodeName") for pod in plane.all("Pod").values()] == ["regular"], "its new pod")


def test_a_hold_stops_no_pod_that_has_got_its_node_since_the_reading(kueue, plane):
    start(plane, kueue, queued_job(), TO_SPOT)

    def spot_comes():
        add_spot_node(plane)
        wait_for(lambda: plane.all("Pod", fieldSelector="spec.nodeName=spot"), "the pod to be bound")

    assert "has got a node" in steer(plane, ActionKind.HOLD, meanwhile=spot_comes)[JOB]
    assert ours(plane)["state"] == "Ready"


@pytest.mark.parametrize(
    ("marks", "kind", "named"),
    [
        ({}, ActionKind.MOVE, 2),
        (MOVABLE, ActionKind.MOVE, 1),
        (MOVABLE, ActionKind.HOLD, 2),
        (MOVABLE, ActionKind.ADMIT, 2),
        (MOVABLE | {"karpenter.sh/do-not-disrupt": "true"}, ActionKind.MOVE, 2),
    ],
    ids=["not movable", "half of it", "a hold", "an admission", "protected"],
)
def test_nothing_but_a_move_of_all_of_a_movable_workload_stops_its_pods(kueue, plane, marks, kind, named):
    add_node(plane, "regular", gpus=2)
    pods = start(plane, kueue, queued_job(pods=2, annotations=marks))
    assert len(steer(plane, kind, TO_SPOT, pods[:named])) == named
    assert ours(plane)["state"] == "Ready"


def test_a_moved_workload_is_not_admitted_again_until_its_old_pods_have_gone(kueue, plane):
    add_node(plane, "regular", gpus=2)
    pods = start(plane, kueue, queued_job(pods=2, annotations=MOVABLE))
    add_spot_node(plane, gpus=2)
    assert steer(plane, ActionKind.MOVE, TO_SPOT, pods) == {}
    kueue.sync()
    assert is_true(workload_of(plane), "QuotaReserved")
    steer(plane, ActionKind.ADMIT, TO_SPOT)
    tell(plane.source(), {}, now())
    assert (ours(plane)["state"], ours(plane)["message"]) == (
        "Pending",
        "waits for the pods of its last attempt to end",
    )

    plane.delete("Pod")
    wait_for(lambda: not plane.all("Pod"), "the old pods to go")
    assert steer(plane, ActionKind.ADMIT, TO_SPOT) == {}
    kueue.sync()
    wait_for(lambda: len(plane.all("Pod", fieldSelector="spec.nodeName=spot")) == 2, "the new pods")


def test_a_workload_that_cannot_be_planned_for_is_let_through_with_the_reason(kueue, plane):
    create_with_status(plane, workload(count=20_001))
    tell(plane.source(), {}, now())
    assert (ours(plane)["state"], ours(plane)["message"]) == (
        "Ready",
        "let through unsteered: it has more than 20,000 pods",
    )


def test_an_admission_that_another_check_keeps_waiting_lapses(kueue, plane):
    create_with_status(
        plane, workload(check_state("poolcast", "Ready", {SPOT: "spot"}, now()), check_state("approval"))
    )
    tell(plane.source(), {}, now() + timedelta(minutes=9))
    assert ours(plane)["state"] == "Ready"
    tell(plane.source(), {}, now() + timedelta(minutes=11))
    assert (ours(plane)["state"], selector_of(ours(plane))) == ("Pending", None)
    assert "waits for the admission check approval" in ours(plane)["message"]


def test_a_check_that_is_added_to_a_running_workload_does_not_undo_its_admission(kueue, plane):
    checks = check_state("poolcast", "Ready", {SPOT: "spot"}, now()), check_state("approval")
    create_with_status(plane, workload(*checks, conditions=["Admitted"], at=now()))
    tell(plane.source(), {}, now() + timedelta(days=1))
    assert (ours(plane)["state"], selector_of(ours(plane))) == ("Ready", {SPOT: "spot"})


def test_a_cycle_writes_only_so_many_messages(kueue, plane, monkeypatch):
    monkeypatch.setattr(kueue_check, "MAX_MESSAGES_A_CYCLE", 2)
    create_with_status(plane, *(workload(check_state(), check_state("approval"), job=job) for job in "abc"))
    for told in (2, 3):
        tell(plane.source(), {}, now())
        assert sum(bool(ours(plane, job)["message"]) for job in "abc") == told


@pytest.mark.usefixtures("_kinds")
def test_letting_through_activates_the_check_and_spares_no_pending_one(plane):
    plane.create(check(), flavor())
    behind = workload(check_state(), check_state("approval"), job="behind")
    create_with_status(plane, workload(), behind, workload(job="huge", count=20_001))
    source = plane.source()
    source.read({}, now())
    assert len(source.let_through(now(), lambda: None)) == 3
    assert {ours(plane, job)["state"] for job in ("train", "behind", "huge")} == {"Ready"}
    assert workload_of(plane, "behind")["status"]["admissionChecks"][1]["state"] == "Pending"
    assert is_true(plane.get("AdmissionCheck", "poolcast"), "Active")


def test_letting_through_fails_aloud_if_the_workloads_may_not_be_listed(kueue, plane, relay):
    relay.fault = "/workloads", 403
    source = plane.source(kubeconfig=relay.kubeconfig)
    source.read({}, now())
    with pytest.raises(SourceError, match="could not be listed"):
        source.let_through(now(), lambda: None)


def test_workloads_are_followed_by_a_watch_and_listed_only_if_that_is_refused(kueue, plane, relay, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 1)
    create_with_status(plane, workload(job="ends"), workload(job="old", conditions=["Finished"]))
    source = plane.source(kubeconfig=relay.kubeconfig)
    assert [job.name for job in source.read({}, now()).jobs] == ["ends"]

    def names_after(change):
        create_with_status(plane, change)
        name = change["metadata"]["name"]
        wait_for(lambda: "status" in plane.all("Workload", resourceVersion="0").get(name, {}), "the watch cache")
        relay.requests.clear()
        report = source.read({}, now())
        was_listed = any("/workloads?limit=" in path for _, path in relay.requests)
        return [job.name for job in report.jobs], was_listed, "cannot watch" in str(report.notes)

    plane.patch("Workload", "job-ends", {"status": {"conditions": [condition("Finished")]}})
    assert names_after(workload()) == (["train"], False, False)
    relay.fault = r"workloads\?watch", 403
    assert names_after(workload(job="tune")) == (["train", "tune"], True, True)


@pytest.mark.usefixtures("_kinds")
def test_no_workload_is_listed_for_a_kueue_without_our_check(plane, relay):
    create_with_status(plane, check("theirs", "example.com/x"), workload(check_state("theirs")))
    assert plane.source(kubeconfig=relay.kubeconfig).read({}, now()).notes == ()
    assert [path.partition("?")[0] for _, path in relay.requests if "kueue" in path] == [
        f"/apis/{VERSION}/admissionchecks"
    ]


def test_a_kueue_that_serves_only_v1beta1_is_answered_in_that(kueue, plane, relay):
    if not plane.call("GET", "/apis/kueue.x-k8s.io/v1beta1/workloads").ok:
        pytest.skip("../shared/data/kueue is absent")
    create_with_status(plane, workload(count=20_001))
    relay.fault = "v1beta2/admissionchecks", 404
    tell(plane.source(kubeconfig=relay.kubeconfig), {}, now())
    assert ("PATCH", f"/apis/kueue.x-k8s.io/v1beta1/namespaces/default/workloads/{WORKLOAD}/status") in relay.requests
    assert ours(plane)["state"] == "Ready"
