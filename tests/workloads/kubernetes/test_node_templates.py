"""What a pool's next node is taken to be: from its settings, from its tags, and from its real nodes."""

import pytest

from tests.builders import A100, A100_X2, D4, D8
from tests.workloads.kubernetes.objects import bound, controller, node, waiting
from tests.workloads.kubernetes.plans import asking, listed_pool, planner

TAG = "k8s.io_cluster-autoscaler_node-template_"
MI300X, SIXTH_OF_A10, A10 = "Standard_ND96isr_MI300X_v5", "Standard_NV6ads_A10_v5", "Standard_NV36ads_A10_v5"
UNKNOWN = "Standard_D8s_v99"
AKS = "kubernetes.azure.com/"


@pytest.fixture
def plan(tmp_path, capsys):
    return planner(tmp_path, capsys)


def full_node(name, pool, resources=None, cpu="20", **fields):
    made = node(name, pool, cpu, "200Gi", **fields)
    made["status"]["allocatable"].update(resources or {})
    return made, bound(f"on-{name}", name, cpu)


def pods(count, resource, amount=1, **fields):
    return [asking(f"p{number}", resource, amount, **fields) for number in range(count)]


@pytest.mark.parametrize(
    ("settings", "label", "value"),
    [
        ({"enableFips": True}, f"{AKS}fips_enabled", "true"),
        ({"workloadRuntime": "KataVmIsolation"}, f"{AKS}kata-vm-isolation", "true"),
        ({"workloadRuntime": "KataMshvVmIsolation"}, f"{AKS}kata-mshv-vm-isolation", "true"),
        ({"osSku": "AzureLinux3"}, f"{AKS}os-sku", "AzureLinux"),
        ({"osSku": "Ubuntu2404"}, f"{AKS}os-sku-effective", "Ubuntu2404"),
        ({"osDiskType": "Ephemeral"}, f"{AKS}storageprofile", "ephemeral"),
        ({"osType": "Windows"}, "node.kubernetes.io/windows-build", "10.0.20348"),
        ({"osType": "Windows", "osSku": "Windows2025"}, "node.kubernetes.io/windows-build", "10.0.26100"),
        ({}, f"{AKS}sku-cpu", "8"),
        ({}, f"{AKS}sku-memory", "32768"),
        ({"tags": {f"{TAG}label_example.com_disk~2kind": "fast"}}, "example.com/disk_kind", "fast"),
    ],
)
def test_a_label_that_follows_from_a_pools_settings_is_predicted(plan, settings, label, value):
    pools = [listed_pool("plain", D4), listed_pool("special", D8, **settings)]
    assert plan(pools, waiting("p", nodeSelector={label: value})).started == {"special": 1}


def test_a_tags_taint_counts_until_a_real_node_lacks_it(plan):
    tags = {f"{TAG}taint_example.com_team": "ml:NoSchedule", f"{TAG}taint_unreadable": "x"}
    assert "example.com/team=ml" in plan([listed_pool("cpu", D8, tags=tags)], waiting("p")).text
    assert plan([listed_pool("cpu", D8, tags=tags, count=1)], *full_node("n", "cpu"), waiting("p")).started == {
        "cpu": 1
    }


def test_tags_give_resources_and_an_unreadable_one_is_passed_over(plan):
    tags = {f"{TAG}resources_rdma_ib": "2", f"{TAG}resources_cpu": "3", f"{TAG}resources_memory": "lots"}
    assert plan([listed_pool("ib", D8, tags=tags)], *pods(4, "rdma/ib")).started == {"ib": 2}
    assert plan([listed_pool("ib", D8, tags=tags)], waiting("p", "4")).started == {}


def test_a_copy_of_another_size_does_not_have_the_tagged_resources(plan):
    pools = [listed_pool("cpu", D4, tags={f"{TAG}resources_cpu": "3"})]
    assert sum(plan(pools, waiting("p", "6"), groups={"g": {"pools": ["cpu"], "vm_sizes": [D8]}}).started.values()) == 1


def test_windows_keeps_two_gigabytes_more(plan):
    pools = [listed_pool(name, size, osType="Windows", maxPods=30) for name, size in (("small", D4), ("large", D8))]
    assert plan(pools, waiting("p", "1", "13Gi")).started == {"large": 1}


@pytest.mark.parametrize(
    ("size", "settings", "resource", "a_node"),
    [
        (A100, {"gpuInstanceProfile": "MIG1g"}, "nvidia.com/gpu", 7),
        (A100, {"gpuInstanceProfile": "MIG1g"}, "nvidia.com/mig-1g.10gb", 7),
        (A100_X2, {"gpuInstanceProfile": "MIG2g"}, "nvidia.com/mig-2g.20gb", 6),
        (A100, {"gpuInstanceProfile": "MIG4g"}, "nvidia.com/mig-4g.40gb", 1),
        ("Standard_ND96asr_v4", {"gpuInstanceProfile": "MIG3g"}, "nvidia.com/mig-3g.20gb", 16),
        ("Standard_NC40ads_H100_v5", {"gpuInstanceProfile": "MIG1g"}, "nvidia.com/mig-1g.12gb", 7),
        (A100, {"nodeLabels": {"nvidia.com/mig.config": "all-1g.20gb"}}, "nvidia.com/mig-1g.20gb", 4),
        (MI300X, {}, "amd.com/gpu", 8),
        ("Standard_NC12s_v3", {"osType": "Windows"}, "microsoft.com/directx", 2),
    ],
)
def test_gpus_are_predicted_under_the_name_and_in_the_number_that_a_node_shows(plan, size, settings, resource, a_node):
    pools = [listed_pool("gpu", size, **settings)]
    assert [plan(pools, *pods(count, resource)).started for count in (a_node, a_node + 1)] == [{"gpu": 1}, {"gpu": 2}]


@pytest.mark.parametrize(("strategy", "absent"), [("single", "nvidia.com/mig-1g.10gb"), ("mixed", "nvidia.com/gpu")])
def test_the_device_plugins_strategy_rules_the_other_name_out(plan, strategy, absent):
    pool, plugin = listed_pool("mig", A100, gpuInstanceProfile="MIG1g"), controller("DaemonSet", "plugin", "0", "0")
    plugin["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "MIG_STRATEGY", "value": strategy}]
    assert plan([pool], plugin, *pods(1, absent)).started == {}
    managed = pool | {"gpuProfile": {"nvidia": {"migStrategy": strategy.title()}}}
    assert plan([managed], *pods(1, absent)).started == {}


def test_a_pod_gets_no_gpu_of_another_kind(plan):
    pools = [listed_pool("amd", MI300X), listed_pool("win", "Standard_NC6s_v3", osType="Windows")]
    assert "asks for nvidia.com/gpu, and not" in plan(pools, waiting("p", gpus=1)).text
    idle = node("n", "amd", "90", "1700Gi")
    idle["status"]["allocatable"]["amd.com/gpu"] = "8"
    pools = [listed_pool("amd", MI300X, count=1), listed_pool("a100", A100)]
    untried = waiting("p", gpus=1) | {"status": {}}
    assert plan(pools, idle, untried)[:2] == ({"a100": 1}, {"n"})
    assert plan([listed_pool("a100", A100)], *pods(1, "amd.com/gpu")).started == {}


def test_a_gpu_means_a_whole_card_unless_the_pod_asks_for_less_or_there_is_no_other(plan):
    sixth, whole = listed_pool("sixth", SIXTH_OF_A10), listed_pool("whole", A10)
    sliced = listed_pool("mig", A100, gpuInstanceProfile="MIG1g")
    assert plan([sixth, sliced, whole], *pods(3, "nvidia.com/gpu")).started == {"whole": 3}
    modest = waiting("p", gpus=1, nodeSelector={"node.kubernetes.io/instance-type": SIXTH_OF_A10})
    assert plan([sixth, whole], modest).started == {"sixth": 1}
    assert plan([sixth], waiting("p", gpus=1)).started == {"sixth": 1}


def test_what_a_node_shows_holds_for_its_own_pool_only(plan):
    pools = [listed_pool("shared", A100, count=1), listed_pool("whole", A100)]
    groups = {"g": {"pools": ["shared", "whole"], "make_pools": False}}
    live = full_node("n", "shared", {"nvidia.com/gpu": "4"}, labels={"agent": "yes"})
    for selector, started in (({"agentpool": "whole"}, {"whole": 4}), ({"agent": "yes"}, {"shared": 1})):
        assert plan(pools, *live, *pods(4, "nvidia.com/gpu", nodeSelector=selector), groups=groups).started == started


def test_a_copy_of_a_pool_in_another_zone_is_taken_to_be_like_it(plan):
    pools = [listed_pool("ib", D8, count=1, availabilityZones=["1"])]
    live = full_node("n", "ib", {"rdma/ib": "1"}, labels={"agent": "yes", "topology.kubernetes.io/zone": "eastus2-1"})
    pod = asking("p", "rdma/ib", nodeSelector={"agent": "yes", "topology.kubernetes.io/zone": "eastus2-2"})
    [(name, count)] = plan(pools, *live, pod, groups={"g": {"pools": ["ib"]}}).started.items()
    assert (name != "ib", count) == (True, 1)


def test_a_label_that_only_one_of_the_nodes_has_buys_nothing(plan):
    live = (*full_node("a", "cpu"), *full_node("b", "cpu", labels={"mine": "yes"}))
    assert plan([listed_pool("cpu", D8, count=2)], *live, waiting("p", nodeSelector={"mine": "yes"})).started == {}


def test_a_size_that_the_catalog_lacks_is_learnt_from_a_node_at_a_stated_guess(plan):
    pools = [listed_pool("new", UNKNOWN, count=1)]
    answer = plan(pools, *full_node("n", "new"), waiting("p", "19"), groups={"g": {"pools": ["new"]}})
    assert answer.started == {"new": 1}
    assert (
        "which the catalog lacks, so its price is unknown, and limits and totals count a guess of $1.60" in answer.text
    )
    assert "1 node at an unknown price" in answer.text


def test_such_a_size_grows_from_zero_by_its_tags_or_the_configuration(plan):
    pool, groups = listed_pool("new", UNKNOWN), {"g": {"pools": ["new"]}}
    assert "which the catalog lacks, so it cannot grow" in plan([pool], waiting("p")).text
    tags = {f"{TAG}resources_cpu": "7800m", f"{TAG}resources_memory": "28Gi"}
    assert plan([pool | {"tags": tags}], waiting("p")).started == {"new": 1}
    sizes = {UNKNOWN.lower(): {"cpus": 8, "memory_gib": 32, "price_per_hour": 0.5}}
    answer = plan([pool], waiting("a", "5"), waiting("b", "5"), groups=groups, sizes=sizes)
    assert (answer.started, "catalog lacks" in answer.text) == ({"new": 2}, False)
