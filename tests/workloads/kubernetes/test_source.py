"""The source by itself, against the real API server, with only the shipped role."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from scaling.config.kubernetes import KubernetesSettings
from scaling.model.decision import Decision, SchedulingResult, SchedulingStatus
from scaling.model.nodes import CordonState
from scaling.workloads.kubernetes import KubernetesSource, api
from scaling.workloads.kubernetes.events import MAX_EVENTS_A_CYCLE
from scaling.workloads.source import SourceError
from tests.components import ROOT
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.gated import gated_pod
from tests.workloads.kubernetes.kueue_objects import check, create_with_status, workload
from tests.workloads.kubernetes.objects import (
    CHECK,
    TOLERATE_ALL,
    apart_from,
    batch_job,
    budget,
    disk,
    mounting,
    node,
    pod,
    request,
    template,
    volcano_job,
    waiting,
)
from tests.workloads.kubernetes.relay import rights_in
from tests.workloads.kubernetes.test_kueue import asked

pytestmark = pytest.mark.xdist_group("kubernetes")

SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
THEIRS = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-05T12:00:00Z"}


def now():
    return datetime.now(UTC)


def add_node(plane, name, taints=(), **fields):
    plane.create(node(name, **fields))
    plane.patch("Node", name, {"spec": {"taints": list(taints)}})


def add_service(plane, name, node_name, **fields):
    plane.create(pod(name, nodeName=node_name, restartPolicy="Always", annotations=SAFE, **fields))
    plane.patch("Pod", name, {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})


def owned_by(kind, name):
    return {"ownerReferences": [{"apiVersion": "example.com/v1", "kind": kind, "name": name, "uid": "1"}]}


def stopping(plane):
    return {name for name, each in plane.all("Pod").items() if "deletionTimestamp" in each["metadata"]}


def tell(source, memory, at, status=SchedulingStatus.BOUGHT, reason="nodes were requested", still_ours=lambda: None):
    report = source.read(memory, at)
    result = SchedulingResult(jobs=tuple(job.id for job in report.jobs), status=status, reason=reason)
    return json.loads(json.dumps(source.tell(Decision(at=at, results=(result,)), report, still_ours)))


def test_a_mark_moves_only_as_allowed_and_leaves_other_taints_as_they_were(plane):
    add_node(plane, "n", [THEIRS])
    source = plane.source()
    moves = [
        CordonState.DELETING,
        CordonState.CLOSED,
        CordonState.CLOSED,
        CordonState.DELETING,
        CordonState.OPEN,
        CordonState.CLOSED,
        CordonState.OPEN,
    ]
    assert [source.set_cordon("n", cordon) for cordon in moves] == [False, True, True, True, False, True, True]
    assert plane.get("Node", "n")["spec"] == {"taints": [THEIRS]}
    assert source.set_cordon("never-joined", CordonState.DELETING)


def test_a_cordon_that_lands_between_the_look_and_the_write_wins(plane, monkeypatch):
    add_node(plane, "n")
    swap = api.Api.swap

    def cordon_first(*arguments, **options):
        plane.patch("Node", "n", {"spec": {"unschedulable": True}})
        return swap(*arguments, **options)

    monkeypatch.setattr(api.Api, "swap", cordon_first)
    assert not plane.source().set_cordon("n", CordonState.CLOSED)
    assert "poolcast" not in json.dumps(plane.get("Node", "n")["spec"])


def test_the_scheduler_keeps_off_a_closed_node_until_it_is_reopened(plane):
    add_node(plane, "n")
    plane.source().set_cordon("n", CordonState.CLOSED)
    plane.let_scheduler_catch_up()
    plane.create(pod("p"))
    plane.let_scheduler_catch_up()
    assert "nodeName" not in plane.get("Pod", "p")["spec"]
    plane.source().set_cordon("n", CordonState.OPEN)
    wait_for(lambda: plane.get("Pod", "p")["spec"].get("nodeName") == "n", "the pod to be bound")


def test_the_last_check_names_every_node_that_may_not_be_empty(plane):
    for name in ("empty", "busy", "cordoned"):
        add_node(plane, name)
    add_node(plane, "kept", annotations={"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"})
    add_node(plane, "wanted", pool="gpu", gpus=1)
    plane.patch("Node", "cordoned", {"spec": {"unschedulable": True}})
    plane.create(pod("job", nodeName="busy"), pod("done", nodeName="empty"), pod("orphan", nodeName="unlisted"))
    plane.patch("Pod", "done", {"status": {"phase": "Succeeded"}})
    plane.create(pod("bold", gpus=1, tolerations=TOLERATE_ALL, schedulerName="slow"), pod("meek", schedulerName="slow"))
    source, names = plane.source(), ["empty", "busy", "cordoned", "kept", "wanted", "unlisted"]
    together = source.in_use(names, now())
    assert sorted(together) == sorted(names[1:])
    assert together == {name: why for each in names for name, why in source.in_use([each], now()).items()}


def test_services_are_evicted_within_their_budget_and_never_from_beside_a_job(plane):
    source = plane.source()
    for name in ("n", "shared", "open"):
        add_node(plane, name)
    for name in ("a", "b"):
        add_service(plane, name, "n", labels={"app": "web"})
    add_service(plane, "beside-a-job", "shared")
    add_service(plane, "on-an-open-node", "open")
    plane.create(pod("job", nodeName="shared", annotations=SAFE), budget("web", "web", minAvailable=1))
    wait_for(lambda: plane.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"], "the budget")
    assert all(source.set_cordon(name, CordonState.CLOSED) for name in ("n", "shared"))
    source.read({}, now())
    for name in ("n", "shared", "open"):
        source.evict(name)
    assert stopping(plane) == {"a"}


def test_nothing_is_evicted_from_a_node_to_which_a_service_has_come_since_the_plan(plane):
    source = plane.source()
    add_node(plane, "n")
    add_service(plane, "planned", "n")
    source.set_cordon("n", CordonState.CLOSED)
    source.read({}, now())
    add_service(plane, "late", "n")
    source.evict("n")
    assert stopping(plane) == set()
    source.read({}, now())
    source.evict("n")
    assert stopping(plane) == {"planned", "late"}


def test_a_service_that_tolerates_every_taint_is_evicted_once_and_pins_the_node_if_it_comes_back(plane):
    source = plane.source()
    add_node(plane, "n")
    add_service(plane, "first", "n", tolerations=TOLERATE_ALL)
    source.set_cordon("n", CordonState.CLOSED)
    source.read({}, now())
    source.evict("n")
    assert source.read({}, now()).nodes["n"].occupancy.pins == ()
    add_service(plane, "second", "n", tolerations=TOLERATE_ALL)
    source.read({}, now())
    source.evict("n")
    assert stopping(plane) == {"first"}
    source.set_cordon("n", CordonState.OPEN)
    (pin,) = source.read({}, now()).nodes["n"].occupancy.pins
    assert pin.startswith("pod default/second tolerates every taint")


def test_the_last_check_waits_for_an_old_pod_that_tolerates_every_taint_until_it_has_had_its_turn(plane, monkeypatch):
    listed = {"/api/v1/nodes": [node("n")], "/api/v1/persistentvolumes": []}
    monkeypatch.setattr(api.Api, "items", lambda _, path, kind, **__: map(kind.model_validate, listed[path]))
    old = {"tolerations": TOLERATE_ALL, "meta": {"creationTimestamp": "2020-01-01T00:00:00Z"}}
    for made, kept in ((pod("p", **old), ["n"]), (waiting("p", **old), [])):
        listed["/api/v1/pods"] = [made]
        assert list(plane.source().in_use(["n"], now())) == kept


def test_lists_are_read_in_pages(plane, relay, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    plane.create(*(pod(f"p{n}") for n in range(5)))
    assert len(plane.source(kubeconfig=relay.kubeconfig).read({}, now()).jobs) == 5
    assert sum(path.startswith("/api/v1/pods?limit=2") for _, path in relay.requests) == 3


def test_one_absurd_pod_does_not_stop_the_reading(plane):
    plane.create(pod("absurd", memory="9e30"), pod("plain"))
    assert [bool(job.obstacle) for job in plane.source().read({}, now()).jobs] == [True, False]


def test_every_waiting_pod_is_told_once_and_a_burst_is_spread_over_cycles(plane):
    plane.create(*(pod(f"p{n}") for n in range(MAX_EVENTS_A_CYCLE + 5)))
    source, start = plane.source(), now()

    def events():
        return [each for each in plane.all("Event").values() if each["source"].get("component") == "poolcast"]

    memory = tell(source, {}, start)
    assert len(events()) == MAX_EVENTS_A_CYCLE
    tell(source, {}, start)  # as after a crash that lost the memory
    assert len(events()) == MAX_EVENTS_A_CYCLE
    memory = tell(source, memory, start)
    assert tell(source, memory, start + timedelta(minutes=20), SchedulingStatus.ARRIVING, "on their way") == memory
    assert sorted(event["involvedObject"]["name"] for event in events()) == sorted(plane.all("Pod"))
    tell(source, memory, start + timedelta(minutes=21), SchedulingStatus.BLOCKED, "quota 12")
    assert ("Warning", "NotTriggerScaleUp", "quota 12") in {(e["type"], e["reason"], e["message"]) for e in events()}
    plane.delete("Pod")
    assert tell(source, memory, start) == {}


def test_nothing_is_written_once_the_lease_is_lost(plane, relay):
    def lost():
        raise TimeoutError

    plane.create(pod("p"))
    with pytest.raises(TimeoutError):
        tell(plane.source(kubeconfig=relay.kubeconfig), {}, now(), still_ours=lost)
    assert {method for method, _ in relay.requests} == {"GET"}


@pytest.mark.parametrize(
    ("count", "parameters", "answer"),
    [
        (2, {}, ("Provisioned", "True", "CapacityIsFound")),
        (3, {}, ("Provisioned", "False", "CapacityIsNotFound")),
        (3, {"noRetry": "true"}, ("Failed", "True", "CapacityIsNotFound")),
    ],
)
def test_a_capacity_check_is_answered_once(plane, count, parameters, answer):
    plane.define("ProvisioningRequest")
    add_node(plane, "n", gpus=2)
    plane.create(*request("r", count, gpus=1, kind=CHECK, parameters=parameters))
    tell(plane.source(), {}, now())
    answered = plane.get("ProvisioningRequest", "r")
    conditions = [(each["type"], each["status"], each["reason"]) for each in answered["status"]["conditions"]]
    assert conditions == [("Accepted", "True", "Accepted"), answer]
    tell(plane.source(), {}, now() + timedelta(minutes=1))
    assert plane.get("ProvisioningRequest", "r") == answered


def test_a_request_without_its_template_fails_after_a_while(plane):
    plane.define("ProvisioningRequest")
    plane.create(request("r", 1)[1])
    for minutes, last in ((0, "Accepted"), (3, "FailedToCreatePods")):
        tell(plane.source(), {}, now() + timedelta(minutes=minutes))
        assert plane.get("ProvisioningRequest", "r")["status"]["conditions"][-1]["reason"] == last


def add_gangs(plane):
    """A waiting member or group of each framework's."""
    plane.define("PodGroup")
    jobset = {"jobset.sigs.k8s.io/jobset-name": "set"}
    plane.create(batch_job("set-0", "99", pods=2, labels=jobset) | {"metadata": {"name": "set-0", "labels": jobset}})
    _, group = volcano_job("g", 2)
    members = pod("a", "99", owner="PyTorchJob/j"), pod("b", "99", owner="RayCluster/rc")
    for each in (group, *members):
        each["metadata"]["ownerReferences"][0] |= {"apiVersion": "example.com/v1", "uid": "1"}
    plane.create(group, *members, pod("c", "99", labels={"scheduling.x-k8s.io/pod-group": "g"}))
    wait_for(lambda: len(plane.all("Pod", labelSelector="jobset.sigs.k8s.io/jobset-name")) == 2, "the Job's pods")


def test_a_role_that_lacks_the_gangs_kinds_degrades_with_a_note(plane, relay):
    add_gangs(plane)
    relay.fault = "queues|/jobs|kubeflow|ray.io", 403
    report = plane.source(kubeconfig=relay.kubeconfig).read({}, now())
    assert [job.gang for job in report.jobs].count("default/jobset/set") == 2
    assert "may not list queues.scheduling.volcano.sh, jobs.batch.volcano.sh, " in report.notes[-1].text


def test_the_role_grants_exactly_what_is_used(plane, relay, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 0)
    plane.define("ProvisioningRequest")
    add_node(plane, "n")
    add_service(plane, "web", "n")
    plane.create(*asked(9), *disk("d", "1"), pod("p", volumes=mounting("d")))
    add_gangs(plane)
    for kind in ("AdmissionCheck", "Workload"):
        plane.define(kind)
    create_with_status(plane, check(), workload(pods=template(annotations={"poolcast/movable": "true"})))
    for kind in ("ReplicaSet", "StatefulSet"):
        add_service(plane, kind.lower(), "n", meta=owned_by(kind, "web"), labels={"app": "resized"})
        plane.patch("Pod", kind.lower(), {"spec": {"activeDeadlineSeconds": 3600}})
    plane.create(pod("claiming", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]))
    plane.create(pod("q", "99", affinity=apart_from("web", namespaceSelector={"matchLabels": {"tier": "prod"}})))
    plane.create(gated_pod("held", "99"))
    source = plane.source(kubeconfig=relay.kubeconfig)
    source.read({}, now())
    assert source.let_through(now(), lambda: None) == ["default/workload/job-train/0", "default/held"]
    tell(source, {}, now())
    source.set_cordon("n", CordonState.CLOSED)
    source.evict("n")
    source.set_cordon("n", CordonState.DELETING)
    assert list(source.deregister(["n"], now()).put_back) == ["n"]
    source.read({}, now())
    role, _ = yaml.safe_load_all((ROOT / "infra" / "kubernetes-role.yaml").read_text())
    assert relay.rights_used() == rights_in(role)


def test_the_plugin_in_the_kubeconfig_from_aks_is_never_run(plane, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "touch", "args": [str(tmp_path / "ran")]}
    scopes = []
    source = KubernetesSource(
        KubernetesSettings(),
        cluster_kubeconfig=plane.kubeconfig({"exec": plugin}).encode,
        token=lambda scope: scopes.append(scope) or plane.poolcast_token,
    )
    assert source.read({}, now()).lists_every_node
    assert set(scopes) == {"6dae42f8-4368-4678-94ff-3960e28e3630/.default"}
    assert not (tmp_path / "ran").exists()


def test_a_failure_to_connect_says_why_and_quotes_no_token(plane, tmp_path):
    def failure(from_aks=plane.aks_kubeconfig, token="hunter2", **settings):
        source = KubernetesSource(
            KubernetesSettings(**settings), cluster_kubeconfig=from_aks.encode, token=lambda scope: token
        )
        with pytest.raises(SourceError) as caught:
            source.read({}, now())
        assert "hunter2" not in str(caught.value)
        return str(caught.value)

    assert "401" in failure()
    assert "could not be reached" in failure(token="hunter2\nbroken")
    assert "names no server" in failure("")
    assert "without TLS" in failure(plane.aks_kubeconfig.replace("https:", "http:"))
    assert str(tmp_path / "absent") in failure(kubeconfig=tmp_path / "absent")
