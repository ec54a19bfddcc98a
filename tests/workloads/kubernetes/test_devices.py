"""Dynamic resource allocation, from dumps."""

import pytest

from catalog.sizes import builtin_catalog
from scaling.controller.attribution import Tariff
from scaling.model.resources import Resources
from scaling.model.snapshot import Snapshot
from scaling.store.formats import from_json, to_json
from tests.builders import A100, A100_X2, A100_X4, D8, NOW, T4
from tests.workloads.kubernetes.device_objects import (
    ATTRIBUTES,
    CAPACITY,
    DRIVER,
    by_name,
    claim_template,
    device,
    device_class,
    exactly,
    from_template,
    resource_claim,
    resource_slice,
    selectors,
)
from tests.workloads.kubernetes.objects import bound, controller, node, report_of, service, waiting
from tests.workloads.kubernetes.plans import listed_pool, planner

CPU_POOL, T4_POOL, A100_POOL = listed_pool("cpu", D8), listed_pool("t4", T4), listed_pool("a100", A100)
LIVE_POOL = A100_POOL | {"count": 1}


@pytest.fixture
def plan(tmp_path, capsys):
    return planner(tmp_path, capsys)


def claiming(count, *requests, **fields):
    pods = (waiting(f"p{number}", **from_template("t")) for number in range(count))
    return device_class(), claim_template("t", *requests, **fields), *pods


def gpu_node(name="n", devices=1, **attributes):
    published = (device(f"gpu-{at}", uuid=f"GPU-{name}-{at}", **attributes) for at in range(devices))
    return node(name, "a100", "23", "210Gi"), resource_slice(name, *published)


def busy(name="n", **attributes):
    return *gpu_node(name, **attributes), resource_claim(name, has=(name, "gpu-0")), bound(name, name, **by_name(name))


def test_each_pod_of_a_template_gets_a_device_of_its_own(plan):
    assert plan([CPU_POOL, listed_pool("two", A100_X2)], *claiming(5)).started == {"two": 3}


@pytest.mark.parametrize(
    ("request_", "started"),
    [
        (exactly(), {"t4": 1}),
        (exactly(count=3), {"four": 1}),
        (exactly(count=0), {"t4": 1}),
        (exactly(f"{CAPACITY}.memory.compareTo(quantity('40Gi')) >= 0"), {"a100": 1}),
        (exactly(f"{ATTRIBUTES}.productName.lowerAscii().matches('^.*a100.*$')"), {"a100": 1}),
        (exactly(f"{ATTRIBUTES}.cudaComputeCapability.isGreaterThan(semver('7.5.0'))"), {"a100": 1}),
        (exactly(f"cel.bind(gpu, {ATTRIBUTES}, gpu.architecture in ['Ampere', 'Hopper'])"), {"a100": 1}),
        (exactly(f"{ATTRIBUTES}.architecture == 'Turing' || {ATTRIBUTES}.brand == 'x'"), {"t4": 1}),
        ([exactly(count=9), exactly(count=2)], {"four": 1}),
        (exactly(count=5), {}),
    ],
)
def test_from_zero_a_claim_is_judged_by_what_the_size_tells(plan, request_, started):
    pools = [CPU_POOL, T4_POOL, A100_POOL, listed_pool("four", A100_X4)]
    assert plan(pools, *claiming(1, request_)).started == started


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        (f"{ATTRIBUTES}.driverVersion.major() > 500", "reads driverVersion, which is not known until the pool has had"),
        (f"has({ATTRIBUTES}.nvlink)", "reads nvlink, which is not known until"),
        (f"!('nvlink' in {ATTRIBUTES})", "which is not known until"),
        (f"{ATTRIBUTES}.?index.orValue(0) == 0", "uses CEL that Poolcast cannot evaluate"),
        ("cel.bind(x)", "uses CEL that Poolcast cannot evaluate"),
        ("1 + 1", "uses CEL that Poolcast cannot evaluate"),
        ("[1,2,3].all(a, " * 9 + "true" + ")" * 9, "has too many loops"),
        ("(" * 3000 + "true" + ")" * 3000, "has more than 1,000 names, values and signs"),
        ("(" * 400 + "true" + ")" * 400, "uses CEL that Poolcast cannot evaluate"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_selector_that_cannot_be_judged_is_quoted_and_buys_nothing(plan, expression, why):
    answer = plan([CPU_POOL, A100_POOL], *claiming(1, exactly(expression)))
    assert answer.started == {}
    assert f"cannot evaluate: the selector `{expression[:20]}" in answer.text
    assert why in answer.text


@pytest.mark.parametrize(
    ("items", "why"),
    [
        (claiming(1, exactly(of="fpga")), "the class fpga, which does not exist"),
        (claiming(1, exactly(count=2)), "claims 2 devices of the class gpu.nvidia.com; no allowed node is known"),
        (claiming(1, exactly(), exactly()), "no allowed node is known to meet all together"),
        (claiming(1, exactly(count=33)), "more than the 32 devices"),
        ((device_class(), waiting("p", **by_name("c"))), "its resource claim default/c does not exist"),
        ((device_class(), waiting("p", **from_template("t"))), "template default/t does not exist"),
        ((waiting("p", **by_name("c")),), "listed no deviceclasses, resourceclaims or resourceclaimtemplates"),
        ((*busy(), device_class(), waiting("p", "30", **by_name("n"))), "needs a node with metadata.name In n"),
    ],
)
def test_a_claim_that_no_node_could_meet_says_why(plan, items, why):
    answer = plan([A100_POOL | {"count": sum(each["kind"] == "Node" for each in items)}], *items)
    assert (answer.started, why in answer.text) == ({}, True), answer.text


def test_mig_instances_and_amd_gpus_are_predicted_as_devices(plan):
    profile = exactly(f"{ATTRIBUTES}.profile == '3g.40gb'", count=2, of="mig")
    pods = claiming(3, profile, constraints=[{"matchAttribute": f"{DRIVER}/parentUUID"}])
    pools = [A100_POOL, listed_pool("mig", A100_X2, gpuInstanceProfile="MIG3g")]
    assert plan(pools, device_class("mig", "mig"), *pods).started == {"mig": 2}
    amd = device_class("amd", selectors=selectors(["device.driver == 'gpu.amd.com'"]))
    pools = [A100_POOL, listed_pool("amd", "Standard_ND96isr_MI300X_v5")]
    assert plan(pools, amd, *claiming(2, exactly(count=4, of="amd"))).started == {"amd": 1}


def test_a_claim_gets_a_whole_card_unless_it_says_how_much_memory_will_do(plan):
    pools = [listed_pool("sixth", "Standard_NV6ads_A10_v5"), A100_POOL]
    assert plan(pools, *claiming(1)).started == {"a100": 1}
    modest = exactly(f"{CAPACITY}.memory.isGreaterThan(quantity('2Gi'))")
    assert plan(pools, *claiming(1, modest)).started == {"sixth": 1}


def test_a_pools_slices_say_what_its_next_node_has(plan):
    assert plan([LIVE_POOL], *busy(brand="x"), *claiming(2, exactly(f"{ATTRIBUTES}.brand == 'x'"))).started == {
        "a100": 2
    }
    assert plan([LIVE_POOL], *busy(), *claiming(1, exactly(f"{ATTRIBUTES}.uuid == 'GPU-n-0'"))).started == {}
    # The pool has no device plugin.
    assert plan([LIVE_POOL], *busy(), device_class(), waiting("p", gpus=1)).started == {}


def test_a_pool_whose_node_has_a_device_plugin_is_not_bought_for_a_claim(plan):
    live = node("n", "a100", gpus=1), bound("b", "n", gpus=1)
    assert plan([LIVE_POOL, listed_pool("two", A100_X2)], *live, *claiming(1)).started == {"two": 1}


def test_free_devices_are_used_first_and_those_of_an_old_generation_are_gone(plan):
    made, old = gpu_node(devices=3)
    assert plan([LIVE_POOL], made, old, *claiming(3))[:2] == ({}, set())
    assert plan([LIVE_POOL], made, old, resource_slice("n", device("gpu-0"), generation=2), *claiming(3)).started == {
        "a100": 2
    }


def test_a_tainted_device_needs_a_toleration_and_says_nothing_of_the_next_node(plan):
    made, published = gpu_node()
    published["spec"]["devices"][0]["taints"] = [{"key": "ecc", "effect": "NoSchedule"}]
    assert plan([LIVE_POOL], made, published, *claiming(1)).started == {"a100": 1}
    tolerant = exactly(tolerations=[{"key": "ecc", "operator": "Exists"}])
    assert plan([LIVE_POOL], made, published, *claiming(1, tolerant)).started == {}


def test_a_running_pods_generated_claim_takes_its_own_device_and_no_second(plan):
    running = bound("b", "n", **from_template("t"))
    running["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": "b-gpu"}]
    live = *gpu_node(devices=2), resource_claim("b-gpu", has=("n", "gpu-1")), running
    assert plan([LIVE_POOL], *live, *claiming(1)).started == {}
    assert plan([LIVE_POOL], *live, *claiming(2)).started == {"a100": 1}


@pytest.mark.parametrize(("cpus", "pool"), [("1", "t4"), ("3", "a100"), ("20", "a100")])
def test_pods_that_share_a_claim_get_one_node_which_holds_them_all_if_any_does(plan, cpus, pool):
    pods = (waiting(name, cpus, **by_name("c")) for name in "abc")
    assert plan([T4_POOL, A100_POOL], device_class(), resource_claim("c"), *pods).started == {pool: 1}


def test_a_device_on_the_network_lets_any_node_do_while_there_is_one_left(plan):
    attached = resource_slice("", device("remote"), allNodes=True)
    answer = plan([CPU_POOL], attached, *claiming(2))
    assert answer.started == {"cpu": 1}
    assert answer.text.count("claims 1 device of the class") >= 1


def test_a_class_can_serve_an_extended_resource(plan):
    serving = device_class(extendedResourceName="nvidia.com/gpu")
    assert plan([LIVE_POOL], *busy(), serving, waiting("p", gpus=1)).started == {"a100": 1}
    assert plan([LIVE_POOL], *gpu_node(), serving, waiting("p", gpus=1))[:2] == ({}, set())


def test_a_node_that_shows_its_gpu_only_in_a_slice_is_healthy():
    assert [report_of(*items).nodes["n"].shows_gpus(1) for items in (gpu_node(), gpu_node()[:1])] == [True, False]


def test_so_is_one_that_uses_a_driver_where_the_slices_were_not_read():
    driver = controller("DaemonSet", "driver", "0", "0")
    driver["spec"]["template"]["spec"]["containers"][0]["image"] = "nvcr.io/nvidia/k8s-dra-driver-gpu:v25.8.0"
    for evidence in (driver, service("web", "n", **by_name("c"))):
        report = report_of(gpu_node()[0], evidence)
        assert report.nodes["n"].shows_gpus(1)
        assert "listed no resourceslices" in report.notes[0].text


@pytest.mark.parametrize(("devices", "leaving"), [(1, set()), (2, {"n"})])
def test_a_service_moves_only_to_a_node_with_a_free_device(plan, devices, leaving):
    web = (
        service("web", "n", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}, **by_name("c")),
        resource_claim("c", has=("n", "gpu-0")),
    )
    answer = plan([A100_POOL | {"count": 2}], device_class(), *gpu_node(), *web, *busy("other", devices=devices))
    assert answer.leaving == leaving


@pytest.mark.parametrize("mode", ["basic", "adaptive", "max"])
def test_a_workload_mode_counts_devices_too(plan, mode):
    def started(*items):
        scaling = {"mode": {mode: {"flavor_gpu": 0}}}
        return plan([A100_POOL], *items, groups={"g": {"pools": ["a100"], "mode": mode}}, scaling=scaling).started

    assert started(*claiming(20)) == started(*(waiting(f"p{number}", gpus=1) for number in range(20))) != {}


def test_a_claimed_gpu_counts_towards_a_jobs_share_of_the_bill(plan):
    [job] = report_of(*claiming(1, exactly(count=3))).jobs
    tariff = Tariff("gpu", builtin_catalog().require(A100_X4), 1, Resources(), runs_hami=False)
    assert tariff.share_of(job.shape.resources) == 0.75
    assert "1 pod (1 GPU" in plan([A100_POOL], *claiming(1)).text


def test_devices_and_claims_are_stored_whole():
    made, published = gpu_node()
    published["spec"]["devices"][0]["taints"] = [{"key": "ecc", "effect": "NoSchedule"}]
    report = report_of(made, published, *claiming(1, constraints=[{"matchAttribute": "a/b"}]))
    rooms = {"full": report.nodes["n"].allocatable, "plain": Resources(1)}
    snapshot = Snapshot(now=NOW, region="", sizes={}, jobs=report.jobs, allocatable=rooms)
    assert report.jobs[0].shape.resources.claims
    assert from_json(Snapshot, to_json(snapshot)) == snapshot


def test_members_of_a_gang_that_share_a_claim_get_one_node(plan):
    pods = (waiting(name, annotations={"poolcast/gang": "g"}, **by_name("c")) for name in "abc")
    assert plan([A100_POOL], device_class(), resource_claim("c"), *pods).started == {"a100": 1}
