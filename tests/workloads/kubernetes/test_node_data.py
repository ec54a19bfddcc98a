"""Files on a node, a model server's last replica and an undrained slurmd keep the node, at every step of a removal."""

import pytest

from scaling.config.kubernetes import KubernetesSettings
from scaling.model.nodes import CordonState
from scaling.workloads.kubernetes import KubernetesSource, api
from tests.builders import NOW
from tests.workloads.kubernetes.objects import (
    HOSTNAME,
    bound,
    claim,
    container,
    disk,
    expression,
    mounting,
    node,
    pod,
    report_of,
    service,
)
from tests.workloads.kubernetes.test_source import add_node, now, owned_by, stopping

pytestmark = pytest.mark.xdist_group("kubernetes")

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE = {SAFE_TO_EVICT: "true"}
SCRATCH = {"name": "scratch", "emptyDir": {}}
CACHE = {"name": "cache", "hostPath": {"path": "/mnt/cache"}}
EPHEMERAL = {"name": "work", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
SLINKY = {"owner": "NodeSet/gpu", "labels": {"nodeset.slinky.slurm.net/scaling-mode": "DaemonSet"}}
UNREADY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}}


def pins(*items, other=None):
    return report_of(node("n", gpus=2), other or node("other", gpus=2), *items).nodes["n"].occupancy.pins


def disposable(names):
    return {f"{SAFE_TO_EVICT}-local-volumes": names}


def local_volume(key=HOSTNAME, value="n", phase="Bound", namespace="default", **metadata):
    terms = [{"matchExpressions": [expression(key, "In", value)]}]
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/mnt/nvme"},
        "claimRef": {"namespace": namespace, "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    metadata["name"] = "nvme"
    return {"kind": "PersistentVolume", "metadata": metadata, "spec": spec, "status": {"phase": phase}}


def with_metadata(made, **metadata):
    return made | {"metadata": made["metadata"] | metadata}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"volumes": [SCRATCH]}, "emptyDir volume scratch"),
        ({"volumes": [CACHE]}, "hostPath volume cache"),
        ({"volumes": [EPHEMERAL]}, "ephemeral volume work"),
        ({"volumes": [SCRATCH, CACHE], "annotations": disposable("scratch")}, "hostPath volume cache"),
        ({"volumes": [SCRATCH, CACHE], "annotations": disposable("scratch, cache")}, None),
        ({"volumes": [SCRATCH, CACHE], "annotations": SAFE}, None),
        ({"volumes": [SCRATCH], "meta": {"namespace": "kube-system"}}, None),
        ({"volumes": [CACHE], "owner": "DaemonSet/logs"}, None),
        ({"volumes": [SCRATCH], "priority": -100}, None),
        ({"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}, None),
    ],
)
def test_a_services_files_keep_its_node_unless_its_owner_says_otherwise(fields, named):
    expected = (f"pod default/web would lose the files in its {named}",) if named else ()
    assert pins(service("web", "n", **fields)) == expected


@pytest.mark.parametrize("field", ["containers", "initContainers"])
@pytest.mark.parametrize(
    ("sidecar", "names"),
    [
        ("istio-proxy", ["workload-socket", "credential-socket", "workload-certs", "istio-data"]),
        ("linkerd-proxy", ["linkerd-proxy-init-xtables-lock"]),
    ],
)
def test_a_meshs_sidecar_keeps_no_node(field, sidecar, names):
    volumes = [{"name": name, "emptyDir": {}} for name in names]
    injected = {field: [container(name=sidecar)]}
    assert pins(service("web", "n", volumes=volumes, **injected)) == ()
    assert "volume scratch" in pins(service("web", "n", volumes=[*volumes, SCRATCH], **injected))[0]
    assert names[0] in pins(service("web", "n", volumes=volumes))[0]


@pytest.mark.parametrize(
    ("host_path", "is_kept"),
    [
        ({"path": "/etc/os-release"}, False),
        ({"path": "/etc/localtime", "type": "File"}, False),
        ({"path": "/run/agent.sock", "type": "Socket"}, False),
        ({"path": "/dev/fuse", "type": "CharDevice"}, False),
        ({"path": "/dev/nvme0n1", "type": "BlockDevice"}, True),
        ({"path": "/mnt/state.db", "type": "File"}, True),
    ],
)
def test_a_host_path_that_holds_no_data_keeps_no_node(host_path, is_kept):
    assert bool(pins(service("web", "n", volumes=[{"name": "host", "hostPath": host_path}]))) == is_kept


def test_a_folder_that_a_whole_pool_has_keeps_the_node_of_the_service_that_writes_to_it():
    writer = claim("data", volumeName="nvme"), service("web", "n", volumes=mounting("data"))
    assert "claim data" in pins(local_volume("agentpool", "cpu"), *writer)[0]
    assert pins(local_volume("agentpool", "cpu", annotations=SAFE), *writer) == ()


def test_a_claim_for_a_folder_of_any_node_is_like_a_host_path():
    volume = local_volume()
    volume["spec"] = {"hostPath": {"path": "/data"}, "claimRef": {"name": "data"}}
    storage = volume, claim("data", volumeName="nvme")
    assert "claim data" in pins(*storage, service("web", "n", volumes=mounting("data")))[0]
    assert pins(*storage, service("web", "n", volumes=mounting("data"), annotations=disposable("data"))) == ()
    assert pins(*storage) == ()


def test_a_local_volume_keeps_its_node_with_no_pod_by_whichever_label_it_names_the_node():
    kept = ("the volume of the claim default/data is on its disk",)
    by_driver = local_volume("topology.localdisk.csi.acstor.io/node")
    by_driver["spec"]["csi"] = by_driver["spec"].pop("local") and {"driver": "localdisk.csi.acstor.io"}
    assert pins(local_volume()) == pins(by_driver) == kept
    assert pins(local_volume("agentpool", "cpu"), other=node("other", pool="gpu")) == kept


@pytest.mark.parametrize(
    "items",
    [
        [local_volume(value="other")],
        [local_volume(phase="Released")],
        [local_volume(namespace="kube-system")],
        [local_volume(annotations=SAFE)],
        [local_volume(), with_metadata(claim("data", volumeName="nvme"), annotations=SAFE)],
        [
            local_volume(),
            with_metadata(claim("data", volumeName="nvme"), **owned_by("Pod", "done")),
            bound("done", "n", phase="Succeeded"),
        ],
        [local_volume("agentpool", "cpu")],
        disk("data", "eastus2-1"),
    ],
    ids=["elsewhere", "released", "add-on", "marked", "claim marked", "ephemeral", "shared folder", "managed disk"],
)
def test_other_volumes_keep_no_node(items):
    assert pins(*items) == ()


def server(name, node_name, **fields):
    return service(name, node_name, gpus=1, **fields)


@pytest.mark.parametrize(
    ("items", "is_kept"),
    [
        ([server("a", "n")], True),
        ([server("a", "n"), server("b", "n")], True),
        ([server("a", "n"), server("b", "other") | UNREADY], True),
        ([server("a", "n"), server("b", "gone")], True),
        (
            [server("a", "n", owner="ReplicaSet/llm-0a1b2c3d"), server("b", "other", owner="ReplicaSet/llm-4e5f6a7b")],
            True,
        ),
        ([service("a", "n", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])], True),
        ([server("a", "n"), server("b", "other")], False),
        ([server("a", "n", annotations=SAFE)], False),
        ([server("a", "n") | UNREADY], False),
        ([service("a", "n")], False),
    ],
)
def test_a_model_servers_last_ready_replica_keeps_its_node(items, is_kept):
    assert any("no ready replica on another node" in pin for pin in pins(*items)) == is_kept


def test_the_replicas_of_a_rollout_count_together():
    def replica(revision, node_name):
        return server(revision, node_name, owner=f"ReplicaSet/llm-{revision}", labels={"pod-template-hash": revision})

    assert pins(replica("old", "n"), replica("new", "other")) == ()


@pytest.mark.parametrize(
    "fields", [SLINKY, {"owner": "DaemonSet/slurmd", "labels": {"app.kubernetes.io/name": "slurmd"}}]
)
@pytest.mark.parametrize("beside_slurm", [False, True])
def test_an_idle_slurmd_keeps_its_node_unless_slurm_can_drain_it(fields, beside_slurm, monkeypatch):
    listed = {"/api/v1/nodes": [node("n")], "/api/v1/pods": [service("slurmd", "n", **fields)]}
    monkeypatch.setattr(api.Api, "items", lambda _, path, kind, **__: map(kind.model_validate, listed.get(path, ())))
    source = KubernetesSource(KubernetesSettings(), cluster_kubeconfig=None, token=None, beside_slurm=beside_slurm)
    assert bool(source.in_use(["n"], NOW)) != beside_slurm
    assert "cannot drain" in pins(*listed["/api/v1/pods"])[0]


def run(plane, name, node_name, owner="web", **fields):
    plane.create(pod(name, nodeName=node_name, restartPolicy="Always", meta=owned_by("ReplicaSet", owner), **fields))
    plane.patch("Pod", name, {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})


def test_the_reading_the_last_check_and_an_eviction_agree(plane):
    source, kept = plane.source(), ["files", "model", "volume"]
    for name in (*kept, "free", "twin"):
        add_node(plane, name, gpus=1)
        run(plane, f"web-{name}", name)
    run(plane, "writer", "files", "writer", volumes=[SCRATCH])
    run(plane, "llm", "model", "llm", gpus=1)
    run(plane, "pair-a", "free", "pair", gpus=1)
    run(plane, "pair-b", "twin", "pair", gpus=1)
    plane.create(local_volume(value="volume"))
    plane.patch("PersistentVolume", "nvme", {"status": {"phase": "Bound"}})
    assert [name for name, each in source.read({}, now()).nodes.items() if each.occupancy.pins] == kept

    for name in (*kept, "free", "twin"):
        assert source.set_cordon(name, CordonState.CLOSED)
        source.evict(name)
    # The first eviction left the pair's other replica as the last.
    assert stopping(plane) == {"web-free", "pair-a"}

    plane.delete("Pod")
    why = {"volume": "the volume of the claim default/data is on its disk"}
    assert source.in_use(["volume"], now()) == source.in_use(kept, now()) == why


def test_a_pod_that_was_pinned_since_the_plan_is_not_evicted(plane):
    source = plane.source()
    add_node(plane, "n")
    run(plane, "web", "n")
    source.set_cordon("n", CordonState.CLOSED)
    assert len(source.read({}, now()).nodes["n"].occupancy.movable) == 1
    plane.patch("Pod", "web", {"metadata": {"annotations": {SAFE_TO_EVICT: "false"}}})
    source.evict("n")
    assert stopping(plane) == set()

    plane.patch("Pod", "web", {"metadata": {"annotations": None}})
    source.evict("n")
    assert stopping(plane) == {"web"}


def test_a_job_that_takes_a_services_name_during_an_eviction_is_left_alone(plane, monkeypatch):
    source, evict = plane.source(), api.Api.evict
    add_node(plane, "n")
    run(plane, "web", "n")
    source.set_cordon("n", CordonState.CLOSED)
    source.read({}, now())

    def replace_the_pod_first(*arguments):
        plane.delete("Pod", "web")
        plane.create(pod("web", nodeName="n"))
        return evict(*arguments)

    monkeypatch.setattr(api.Api, "evict", replace_the_pod_first)
    source.evict("n")
    assert (plane.get("Pod", "web")["spec"]["restartPolicy"], stopping(plane)) == ("Never", set())
