"""Steering by the gate, against the real API server, scheduler and Job controller, with only the shipped role."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.constraints import INSTANCE_TYPE_LABEL
from scaling.model.decision import ActionKind, Decision, Note, SchedulingResult, SchedulingStatus
from scaling.model.jobs import Ending
from scaling.model.nodes import CordonState
from scaling.model.placement import HELD, Steering
from scaling.model.reasons import ReasonCode
from scaling.workloads.kubernetes import gate
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.source import SourceError
from tests.builders import D8
from tests.workloads.kubernetes.admission import denying_changes_to_pods
from tests.workloads.kubernetes.bridge import SPOT
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.gated import (
    GATE,
    MOVABLE,
    ON_SPOT_TOO,
    TO_REGULAR,
    TO_SPOT,
    action,
    gated_job,
    gated_pod,
)
from tests.workloads.kubernetes.objects import REQUIRED, TOLERATE_ALL, budget, expression, stamp
from tests.workloads.kubernetes.test_source import add_node, now, stopping

pytestmark = pytest.mark.xdist_group("kubernetes")


class Driver:
    """Plays the cycle."""

    def __init__(self, plane, **settings):
        self.plane, self.source, self.memory = plane, plane.source(**settings), {}

    def read(self, at=None):
        self.report = self.source.read(self.memory, at or now())
        self.memory = self.report.memory
        return self.report

    def steer(self, kind, name, to=None):
        return self.source.steer(action(kind, f"default/{name}", to=to), now(), lambda: None)

    def tell(self, **decided):
        memory = self.source.tell(Decision(at=now(), **decided), self.report, lambda: None)
        self.memory = json.loads(json.dumps(memory))

    def admit(self, name, to):
        self.read()
        assert self.steer(ActionKind.ADMIT, name, to) == {}

    def node_of(self, name):
        return wait_for(lambda: self.plane.get("Pod", name)["spec"].get("nodeName"), "the pod to be bound")

    def gated(self):
        return [name for name, pod in self.plane.all("Pod").items() if GATE in pod["spec"].get("schedulingGates", ())]

    def events(self):
        ours = (each for each in self.plane.all("Event").values() if each["source"].get("component") == "poolcast")
        return {each["reason"]: (each["involvedObject"]["kind"], each["message"]) for each in ours}

    def start_movable(self, **fields):
        self.plane.create(gated_job("train", annotations=MOVABLE, **fields))
        (name,) = wait_for(self.gated, "the Job's pod")
        self.admit(name, TO_REGULAR)
        assert self.node_of(name) == "dear"
        ready = [{"type": "Ready", "status": "True"}]
        self.plane.patch("Pod", name, {"status": {"phase": "Running", "startTime": stamp(now()), "conditions": ready}})
        self.read()
        return name


@pytest.fixture
def driver(plane):
    # The scheduler would choose the dear node, which is the emptier.
    add_node(plane, "dear", cpu="64", memory="256Gi", labels={INSTANCE_TYPE_LABEL: "Standard_D64s_v5"})
    add_node(plane, "spot", ON_SPOT_TOO, cpu="2", labels={SPOT: "spot", INSTANCE_TYPE_LABEL: D8})
    return Driver(plane)


@pytest.mark.parametrize("cordon", [CordonState.OPEN, CordonState.AVOIDED])
def test_a_bare_pod_goes_to_spot_by_preference(plane, driver, cordon):
    driver.source.set_cordon("spot", cordon)
    plane.create(gated_pod("p"))
    plane.let_scheduler_catch_up()
    driver.admit("p", TO_SPOT)
    assert (driver.node_of("p"), plane.get("Pod", "p")["spec"].get("nodeSelector")) == ("spot", None)
    driver.tell()
    assert driver.events() == {"Admitted": ("Pod", "it is cheaper")}
    assert driver.read().nodes["spot"].occupancy.running[0].shape.constraints.preferred == ()


def test_a_bare_pod_whose_spot_node_vanishes_starts_elsewhere(plane, driver):
    plane.create(gated_pod("p"))
    driver.read()
    plane.delete("Node", "spot")
    plane.let_scheduler_catch_up()
    assert driver.steer(ActionKind.ADMIT, "p", TO_SPOT) == {}
    assert driver.node_of("p") == "dear"


def test_a_jobs_pod_whose_spot_node_vanishes_is_taken_back_at_no_cost(plane, driver):
    plane.create(gated_job("train"))
    (name,) = wait_for(driver.gated, "the Job's pod")
    (held,) = driver.read().jobs
    plane.delete("Node", "spot")
    plane.let_scheduler_catch_up()
    destination = replace(TO_SPOT, vm_size=D8)
    assert driver.steer(ActionKind.ADMIT, name, destination) == {}
    plane.let_scheduler_catch_up()
    assert plane.get("Pod", name)["spec"]["nodeSelector"] == {SPOT: "spot", INSTANCE_TYPE_LABEL: D8}

    (admitted,) = driver.read().jobs
    assert (admitted.steering, admitted.shape) == (Steering(admitted_to=destination), held.shape)
    assert (driver.steer(ActionKind.ADMIT, name, replace(destination, pools=("a",))), stopping(plane)) == ({}, set())
    assert driver.steer(ActionKind.HOLD, name) == {}
    # What the controller that collects pods does with one that never had a node.
    plane.patch("Pod", name, {"status": {"phase": "Failed"}})
    wait_for(driver.gated, "the next pod")
    (again,) = driver.read().jobs
    assert (again.steering, again.work_id, plane.get("Job", "train")["status"].get("failed")) == (
        HELD,
        held.work_id,
        None,
    )


def test_regular_is_added_to_each_of_the_pods_own_terms(plane, driver):
    terms = [
        {"matchExpressions": [expression(SPOT, "NotIn", "spot"), expression("no", "Exists")]},
        {"matchFields": [expression("metadata.name", "NotIn", "other")]},
    ]
    lasting = [*ON_SPOT_TOO, {"key": "k", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 7}]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    plane.create(gated_pod("p", affinity=affinity, tolerations=lasting, nodeSelector={"agentpool": "cpu"}))
    (held,) = driver.read().jobs
    driver.admit("p", TO_REGULAR)
    assert driver.node_of("p") == "dear"
    spec = plane.get("Pod", "p")["spec"]
    written = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert [term["matchExpressions"][-1] for term in written] == [expression(SPOT, "NotIn", "spot")] * 2
    assert spec["tolerations"][:2] == lasting
    (running,) = driver.read().nodes["dear"].occupancy.running
    assert [set(map(frozenset, terms)) for terms in running.shape.constraints.selectors] == [
        set(map(frozenset, terms)) for terms in held.shape.constraints.selectors
    ]


def test_a_pod_that_has_changed_stays_held_and_one_that_cannot_be_steered_does_not(plane, driver):
    plane.create(gated_pod("changed"), gated_pod("intolerant", tolerations=[]))
    driver.read()
    plane.patch("Pod", "changed", {"spec": {"nodeSelector": {"agentpool": "other"}}})
    assert "changed" in driver.steer(ActionKind.ADMIT, "changed", TO_SPOT)["default/changed"]
    assert "does not tolerate spot" in driver.steer(ActionKind.ADMIT, "intolerant", TO_SPOT)["default/intolerant"]
    assert (driver.gated(), driver.node_of("intolerant")) == (["changed"], "dear")


def test_a_gated_pod_that_is_no_demand_is_let_through(plane):
    many = [GATE, *({"name": f"example.com/g{n}"} for n in range(101))]
    plane.create(
        gated_pod("held"),
        gated_pod("later", schedulingGates=[{"name": "example.com/theirs"}, GATE]),
        gated_pod("gates", schedulingGates=many),
        gated_pod("labels", labels={f"l{n}": "" for n in range(1001)}),
    )
    for settings, left in (({}, ["held", "later"]), ({"min_priority": 1}, [])):
        driver = Driver(plane, **settings)
        driver.read()
        driver.tell()
        assert driver.gated() == left
    assert plane.get("Pod", "later")["spec"]["schedulingGates"] == [{"name": "example.com/theirs"}]

    plane.create(gated_pod("ignored"))
    driver = Driver(plane, namespaces=["other"])
    driver.read()
    driver.tell()
    assert driver.gated() == []


def test_a_policy_against_steering_strands_no_pod_and_one_against_lifting_raises_an_alarm(plane, driver):
    theirs = {f"l{n}": "" for n in range(1001)}
    plane.create(gated_pod("p"), gated_pod("frozen", labels=theirs), gated_pod("unreadable", labels=theirs))
    with denying_changes_to_pods(plane):
        driver.read()
        assert "let through unsteered" in driver.steer(ActionKind.ADMIT, "p", TO_SPOT)["default/p"]
        driver.tell()
        assert driver.gated() == ["frozen"]
        (note,) = (note for note in driver.read().notes if note.code is ReasonCode.HELD_TOO_LONG)
        assert "frozen" in note.text
        with pytest.raises(SourceError, match="would not lift the gate of 1 pod"):
            driver.source.let_through(now(), lambda: None)


def test_a_held_pod_keeps_no_node_although_it_tolerates_every_taint(plane, driver):
    plane.create(gated_pod("p", tolerations=TOLERATE_ALL))
    assert driver.source.in_use(["dear"], now()) == {}


def test_a_hold_and_the_notes_show_on_the_pod(plane, driver):
    plane.create(gated_pod("p", annotations={"poolcast/movable": "yes"}))
    driver.read()
    reason = "held for spot until 14:20 at the latest: $0.68 against $3.67 an hour"
    result = SchedulingResult(status=SchedulingStatus.DEFERRED, jobs=("default/p",), reason=reason)
    driver.tell(results=(result,), notes=(Note("default/p", "cannot end in time", ReasonCode.DEADLINE_MISSED),))
    events = driver.events()
    assert (events["Held"], events["DeadlineMissed"]) == (("Pod", reason), ("Pod", "This pod cannot end in time"))
    assert "poolcast/movable: 'yes'" in events["BadAnnotation"][1]
    assert plane.get("Pod", "p")["metadata"]["annotations"]["poolcast/status"] == reason


def test_a_moved_pod_gets_its_grace_period_keeps_its_room_and_is_no_whole_run(plane, driver):
    name = driver.start_movable(terminationGracePeriodSeconds=90)
    (running,) = driver.report.nodes["dear"].occupancy.running
    assert driver.steer(ActionKind.MOVE, name, TO_SPOT) == {}
    driver.tell()
    assert plane.get("Pod", name)["metadata"]["deletionGracePeriodSeconds"] == 90
    assert driver.events()["Moved"] == ("Job", f"Evicted the pod {name}: it is cheaper")

    # It stops at once, and another instance reads next.
    plane.patch("Job", "train", {"spec": {"parallelism": 0}})
    plane.patch("Pod", name, {"status": {"phase": "Failed"}})
    plane.delete("Pod", name)
    wait_for(lambda: not plane.all("Pod"), "the pod to go")
    driver.source = plane.source()
    (stand_in,) = driver.read().jobs
    assert (stand_in.steering, stand_in.work_id) == (Steering(admitted_to=TO_SPOT), running.work_id)
    assert (stand_in.shape.resources, stand_in.name) == (running.shape.resources, running.name)
    assert [run.ending for run in driver.report.runs] == [Ending.CANCELLED]
    assert driver.read(now() + timedelta(hours=1)).jobs == ()


def test_a_pod_that_no_longer_says_movable_is_not_evicted(plane, driver):
    name = driver.start_movable()
    plane.patch("Pod", name, {"metadata": {"annotations": {"poolcast/movable": "false"}}})
    assert "changed" in driver.steer(ActionKind.MOVE, name, TO_SPOT)[f"default/{name}"]
    driver.read()
    assert "no means" in driver.steer(ActionKind.MOVE, name, TO_SPOT)[f"default/{name}"]
    assert stopping(plane) == set()


def test_a_disruption_budget_stops_a_move(plane, driver):
    name = driver.start_movable(labels={"app": "train"})
    plane.create(budget("keep", "train", minAvailable=1))
    assert "429" in driver.steer(ActionKind.MOVE, name, TO_SPOT)[f"default/{name}"]
    assert plane.get("Pod", name)["metadata"]["finalizers"] == ["batch.kubernetes.io/job-tracking"]
    assert "PodDisruptionBudget keep" in driver.read().nodes["dear"].occupancy.running[0].immovable_because
    assert stopping(plane) == set()


@pytest.mark.parametrize("job_spec", [{}, {"completionMode": "Indexed"}])
def test_a_moved_program_that_exits_with_0_goes_on_in_a_new_pod_once_it_has_stopped(plane, driver, job_spec):
    name = driver.start_movable(job_spec=job_spec)
    assert driver.steer(ActionKind.MOVE, name, TO_SPOT) == {}
    wait_for(lambda: plane.get("Job", "train")["status"].get("terminating"), "the Job controller")
    assert list(plane.all("Pod")) == [name]

    plane.patch("Pod", name, {"status": {"phase": "Succeeded"}})
    wait_for(lambda: driver.gated() or plane.get("Job", "train")["status"].get("succeeded"), "the Job controller")
    status = plane.get("Job", "train")["status"]
    assert (len(driver.gated()), {"succeeded", "failed", "conditions"} & status.keys()) == (1, set())


@pytest.mark.parametrize("is_dry_run", [False, True])
def test_a_pod_whose_move_was_cut_short_still_completes_its_job(plane, driver, is_dry_run):
    name = driver.start_movable()
    lease = iter([None])
    with pytest.raises(StopIteration):
        driver.source.steer(action(ActionKind.MOVE, f"default/{name}", to=TO_SPOT), now(), lambda: next(lease))
    assert (stopping(plane), plane.get("Pod", name)["metadata"].get("finalizers")) == (set(), None)
    plane.patch("Pod", name, {"status": {"phase": "Succeeded"}})

    driver = Driver(plane)
    driver.read()
    if is_dry_run:
        driver.source.let_through(now(), lambda: None)
    else:
        driver.tell()
    wait_for(lambda: plane.get("Job", "train")["status"].get("completionTime"), "the Job to complete")

    # The Job controller has taken its finalizer off for good.
    driver.read()
    driver.tell()
    assert plane.get("Job", "train")["status"]["succeeded"] == 1
    assert "finalizers" not in plane.get("Pod", name)["metadata"]


def test_a_namespace_whose_webhook_is_down_keeps_no_others_pods_held(plane, driver, monkeypatch):
    tried, swap = [], Api.swap_by_steps

    def behind_a_webhook(api, path, *others):
        if "/kube-public/" in path:
            tried.append(path)
            raise RefusedError(500, "failed calling webhook")
        return swap(api, path, *others)

    monkeypatch.setattr(Api, "swap_by_steps", behind_a_webhook)
    theirs = [gated_pod(name, meta={"namespace": "kube-public"}) for name in "ab"]
    plane.create(*theirs, gated_pod("p"), gated_pod("q"))
    try:
        driver.read()
        admission = action(ActionKind.ADMIT, "kube-public/a", "kube-public/b", "default/p", to=TO_SPOT)
        refused = driver.source.steer(admission, now(), lambda: None)
        assert (list(refused), len(tried), driver.gated()) == (["kube-public/a", "kube-public/b"], 1, ["q"])

        driver = Driver(plane, namespaces=["other"])
        driver.read()
        driver.tell()
        assert driver.gated() == []
        assert ReasonCode.HELD_TOO_LONG in [note.code for note in driver.read().notes]
    finally:
        plane.call("DELETE", "/api/v1/namespaces/kube-public/pods")


def test_a_cycle_lets_only_so_many_pods_through_that_are_no_demand(plane, monkeypatch):
    monkeypatch.setattr(gate, "MAX_TIDIED_A_CYCLE", 2)
    plane.create(*map(gated_pod, "abc"))
    driver = Driver(plane, namespaces=["other"])
    for left in (["c"], []):
        driver.read()
        driver.tell()
        assert driver.gated() == left
