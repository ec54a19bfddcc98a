"""`poolcast release` and `poolcast check --live`, against the real API server."""

import pytest

from scaling.model.nodes import CordonState
from tests.adoption.estate import opened
from tests.builders import D8
from tests.rig import CLUSTER
from tests.workloads.kubernetes.admission import denying_changes_to_pods, denying_taints
from tests.workloads.kubernetes.gated import GATE, gated_pod
from tests.workloads.kubernetes.kueue_objects import (
    WORKLOAD,
    check,
    cluster_queue,
    create_with_status,
    flavor,
    workload,
)
from tests.workloads.kubernetes.objects import node, pod

pytestmark = pytest.mark.xdist_group("kubernetes")

THEIRS = {"key": "theirs", "effect": "NoSchedule"}


@pytest.fixture
def estate(plane, tmp_path, monkeypatch, capsys):
    (tmp_path / "kubeconfig").write_text(plane.kubeconfig({"token": plane.poolcast_token}))
    groups = {"cpu": {"pools": ["cpu", "more"]}}
    with opened(tmp_path, monkeypatch, capsys, groups, cluster={"kubernetes": {}}) as estate:
        for name, count in (("cpu", 3), ("more", 1)):
            estate.add_pool(name, D8, count=count, tags={"poolcast-autoscaler": f"{name}:0-4"})
        for machine in estate.machines():
            plane.create(node(machine.name, machine.pool))
            plane.patch("Node", machine.name, {"spec": {"taints": [THEIRS]}})
        closed, deleting, cordoned, elsewhere = estate.usable()
        source = plane.source()
        assert all(source.set_cordon(name, CordonState.CLOSED) for name in (closed, deleting, elsewhere))
        assert source.set_cordon(deleting, CordonState.DELETING)
        plane.patch("Node", cordoned, {"spec": {"unschedulable": True}})
        estate.cordons = lambda: [each.cordon for _, each in sorted(source.read({}, estate.now).nodes.items())]
        yield estate


def release(estate, *words):
    return estate.command("release", "--kubeconfig", "kubeconfig", *words)


def test_our_marks_are_lifted_but_a_node_being_deleted_waits_for_the_app_to_stop(estate, plane):
    before = estate.cordons()
    release(estate, "--dry-run", "--app-stopped")
    assert (estate.cordons(), estate.writes()) == (before, [])

    result = release(estate, "cpu")
    assert (result.status, "--app-stopped" in result.out) == (1, True)
    assert estate.cordons() == [CordonState.OPEN, CordonState.DELETING, CordonState.FOREIGN, CordonState.CLOSED]

    assert release(estate, "--app-stopped").status == 0
    assert estate.cordons() == [CordonState.OPEN, CordonState.OPEN, CordonState.FOREIGN, CordonState.OPEN]
    assert plane.get("Node", estate.usable()[1])["spec"]["taints"] == [THEIRS]


@pytest.mark.parametrize("words", [["--held-jobs"], ["--app-stopped"]])
def test_every_held_pod_is_let_go_with_no_app(estate, plane, words):
    def gates():
        return {name: pod["spec"].get("schedulingGates") for name, pod in plane.all("Pod").items()}

    theirs = {"name": "example.com/theirs"}
    plane.create(gated_pod("held", "99"), gated_pod("twice", schedulingGates=[GATE, theirs]))
    before = gates(), estate.cordons()
    assert "default/held" in release(estate, "--dry-run", *words).out
    assert gates() == before[0]

    result = release(estate, *words)
    assert (result.status, "let 2 held jobs go" in result.out) == (0, True)
    assert gates() == {"held": None, "twice": [theirs]}
    assert ((estate.cordons(), estate.writes()) == (before[1], [])) == (words == ["--held-jobs"])


def test_no_later_workload_waits_for_our_check(estate, plane, tmp_path):
    def listed():
        strategies = (each["spec"].get("admissionChecksStrategy") for each in plane.all("ClusterQueue").values())
        return [each and [rule["name"] for rule in each["admissionChecks"]] for each in strategies]

    for kind in ("AdmissionCheck", "ClusterQueue", "ResourceFlavor", "Workload"):
        plane.define(kind)
    plane.create(check(), flavor(), cluster_queue("a"), cluster_queue("b", ["theirs", "poolcast"]))
    create_with_status(plane, workload())
    assert release(estate, "--held-jobs").status == 0
    assert plane.get("Workload", WORKLOAD)["status"]["admissionChecks"][0]["state"] == "Ready"

    result = release(estate, "--app-stopped")  # with the app's role, which may not change a queue
    assert (result.status, "kubectl edit clusterqueue a" in result.out) == (1, True)
    (tmp_path / "kubeconfig").write_text(plane.kubeconfig({"token": plane.admin_token}))
    release(estate, "--app-stopped", "--dry-run")
    release(estate, "--held-jobs")
    assert listed() == [["poolcast"], ["theirs", "poolcast"]]
    assert release(estate, "--app-stopped").status == 0
    assert listed() == [None, ["theirs"]]


def test_the_soft_taint_is_lifted_too(estate, plane):
    assert plane.source().set_cordon(estate.usable()[0], CordonState.AVOIDED)
    release(estate, "--app-stopped")
    assert plane.get("Node", estate.usable()[0])["spec"]["taints"] == [THEIRS]


def test_a_node_that_aks_is_deleting_is_never_reopened(estate):
    estate.aks.hang_next_operation(CLUSTER, "cpu")
    estate.api.delete_machines("cpu", [estate.usable()[1]])
    result = release(estate, "--app-stopped", "--wait", "10s")
    assert (result.status, estate.cordons()[1], "AKS may be deleting it" in result.out) == (
        1,
        CordonState.DELETING,
        True,
    )


def test_check_reads_the_live_pods_and_cordons(estate, plane):
    plane.create(pod("train", nodeName=estate.usable()[0], nodeSelector={"agentpool": "cpu"}))
    found = estate.findings("--live", "--kubeconfig", "kubeconfig")
    assert "default/train" in found["pool-selector"]
    assert estate.usable()[2] in found["closed-by-others"]


def test_check_finds_a_policy_against_taints_by_a_trial_that_changes_nothing(estate, plane):
    plane.create(node("open"))
    assert "deployment-safeguards" not in estate.findings("--live", "--kubeconfig", "kubeconfig")
    assert plane.source().read({}, estate.now).nodes["open"].cordon is CordonState.OPEN
    with denying_taints(plane):
        denial = estate.findings("--live", "--kubeconfig", "kubeconfig")["deployment-safeguards"]
    assert "Tainting is not allowed" in denial


def test_check_finds_a_policy_against_lifting_the_gate_by_a_trial_that_changes_nothing(estate, plane):
    plane.create(gated_pod("frozen"))
    assert "gate-denied" not in estate.findings("--live", "--kubeconfig", "kubeconfig")
    assert plane.get("Pod", "frozen")["spec"]["schedulingGates"] == [GATE]
    with denying_changes_to_pods(plane):
        assert "Not allowed" in estate.findings("--live", "--kubeconfig", "kubeconfig")["gate-denied"]
