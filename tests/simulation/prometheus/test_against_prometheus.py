"""A real Prometheus with several clusters' pasts, and the commands that read them."""

import json
import re
import time
from dataclasses import replace
from datetime import timedelta

import pytest
import requests

from catalog.sizes import builtin_catalog
from scaling.aks.documents import read_pool
from scaling.cli.main import main
from scaling.config.kubernetes import KubernetesSettings
from scaling.model.jobs import Ending
from scaling.simulation.prometheus.api import Prometheus
from scaling.simulation.prometheus.groups import past_groups
from scaling.simulation.prometheus.past import read_past
from scaling.simulation.prometheus.series import SeriesReader
from scaling.store.names import CONFIG_BLOB, CONFIG_CONTAINER
from scaling.store.runs import Runs
from scaling.workloads.kubernetes.pods import Role
from tests.builders import D4, D8, RESOURCE_ID
from tests.kube_state import Node, Pod, Scene
from tests.prometheus import load, serving
from tests.reports.browser import Page, shown_in_browser

pytestmark = pytest.mark.xdist_group("prometheus")

A100, HOUR = "Standard_NC24ads_A100_v4", 3600
END = 8 * HOUR
# The scene straddles two pages of a --since of 2d.
ORIGIN = int(time.time() - 28 * HOUR) // 60 * 60
SYSTEM, CPU = "aks-system-11111111-vmss000000", "aks-cpu-22222222-vmss000000"
GPU = [f"aks-gpu-33333333-vmss00000{n}" for n in range(3)]
STARTS = (HOUR, 3 * HOUR, 5 * HOUR)
NODES = [
    Node(SYSTEM, D4, 0, END),
    Node(CPU, D8, 0, END),
    *(Node(name, A100, at + 240, at + 4800) for name, at in zip(GPU, STARTS, strict=True)),
]
# Each GPU job waits 300 s for its node and 60 s for its image, and runs for an hour.
TRAINING = [
    Pod(f"train-{n}", node, at, at + 300, at + 360, at + 3960, cpus=8, gpus=1, lingers=600 * n)
    for n, (node, at) in enumerate(zip(GPU, STARTS, strict=True))
]
PODS = [
    *TRAINING,
    Pod("prep", CPU, 600, 600, 600, 1800, cpus=2, owner=("", ""), outcome="Failed", lingers=60),
    Pod("web-1", CPU, 0, 0, 0, END, cpus=2, owner=("ReplicaSet", "web")),
    Pod("agent-1", CPU, 0, 0, 0, END, cpus=1.5, owner=("DaemonSet", "agent")),
    Pod("backup", SYSTEM, 900, 900, 900, 1500),
]
MAIN = Scene(ORIGIN, NODES, PODS)
PRICES = {size: builtin_catalog().require(size).price_per_hour for size in (A100, D8)}
BILL = 3 * 4560 / HOUR * PRICES[A100] + 8 * PRICES[D8]
TWICE = [Pod("again", CPU, at, at, at, at + 600, uid=str(at)) for at in (600, 3 * HOUR)]
ODD_PODS = [
    *TWICE,
    Pod("old", CPU, 0, 0, 0, 900),
    Pod("blink", CPU, 1205, 1205, 1207, 1215, lingers=300),
    Pod("stuck", "", 2000, 5000, 5000, 5000),
]


def one_pod_a_node(pool, size, **fields):
    """Four nodes that the autoscaler brought for an hour's job each, and removed ten minutes after it."""
    nodes = [Node(f"aks-{pool}-44444444-vmss00000{n}", size, 600 + 120, 600 + 4400) for n in range(4)]
    return nodes, [Pod(f"job-{n}", node.name, 600, 780, 780, 4380, **fields) for n, node in enumerate(nodes)]


WITH_SIDECARS = one_pod_a_node("cpu", D8, init_containers=((5, True),))
INIT_METRICS = ("kube_pod_init_container_resource_requests", "kube_pod_init_container_info")
INIT_PODS = [
    Pod("sidecars", CPU, 0, 0, 0, 600, init_containers=((2, True), (0.5, True), (3, False))),
    Pod("large-init", CPU, 600, 600, 600, 1200, init_containers=((4, False), (3, False)), overhead_cpus=0.25),
]
SCENES = [
    Scene(ORIGIN, *WITH_SIDECARS, "sidecar"),
    Scene(ORIGIN, *WITH_SIDECARS, "unseen-sidecar", without=INIT_METRICS),
    Scene(ORIGIN, *one_pod_a_node("gpu", A100), "with-claims"),
    Scene(ORIGIN, NODES[1:2], INIT_PODS, "with-init"),
    MAIN,
    replace(MAIN, cluster="slow", scrape=60),
    replace(MAIN, cluster="gappy", gaps=((HOUR + 600, HOUR + 3000), (7 * HOUR, 7 * HOUR + 300))),
    Scene(ORIGIN, NODES[1:2], [Pod("a", CPU, 607, 731, 733, 1999, lingers=90)], "exact", exact=True),
    Scene(ORIGIN, NODES[1:2], ODD_PODS, "odd"),
    Scene(ORIGIN, [replace(NODES[1], ready=((0, HOUR), (3 * HOUR, 4 * HOUR)))], TWICE, "stopping"),
    Scene(ORIGIN, NODES[1:2], [Pod("held", CPU, 600, 2 * HOUR, 2 * HOUR, 3 * HOUR)], "queued"),
    Scene(ORIGIN, NODES[1:2], TWICE, "uidless", has_uids=False),
    Scene(ORIGIN, NODES[1:2], TWICE, "relabelled", more_labels={"exported_pod": "again"}),
    *(
        Scene(ORIGIN, NODES[1:2], TWICE, metric, without=(metric,))
        for metric in (
            "kube_pod_info",
            "kube_pod_owner",
            "kube_pod_status_phase",
            "kube_pod_container_resource_requests",
        )
    ),
]
POOLS = [
    {"name": "system", "vmSize": D4, "mode": "System", "count": 1},
    {"name": "cpu", "vmSize": D8, "mode": "User", "enableAutoScaling": True, "minCount": 0, "maxCount": 3},
    {"name": "gpu", "vmSize": A100, "mode": "User", "enableAutoScaling": True, "minCount": 0, "maxCount": 3},
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    load(
        sorted((lines for scene in SCENES for lines in scene.lines()), key=lambda lines: lines.partition("{")[0]),
        folder,
    )
    with serving(folder) as url:
        yield url


@pytest.fixture
def replay(url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def replay(cluster, *words, pools=POOLS):
        (tmp_path / "pools.json").write_text(json.dumps(pools))
        chosen = ["--cluster-label", cluster] if cluster else []
        status = main(["replay", "--prometheus", url, "--since", "2d", "--pools", "pools.json", *chosen, *words])
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in words and not status else (status, out, err)

    return replay


def past_of(url, cluster, since_s=ORIGIN - HOUR):
    reader = SeriesReader(Prometheus(url), since_s, time.time(), cluster=cluster, hints=(), progress=lambda *_: None)
    return read_past(reader)


def times(pod):
    return [at - ORIGIN for at in (pod.created_s, pod.bound_s, pod.running_s, pod.ended_s)]


@pytest.mark.parametrize("cluster", ["main", "slow", "gappy"])
def test_the_jobs_the_bill_and_the_waits_are_those_that_were_put_in(replay, cluster):
    scores = replay(cluster, "--json")
    assert (scores["jobs"], scores["recorded"]["mean_wait_s"]) == (4, 270)
    assert scores["recorded"]["cost"] == pytest.approx(BILL, abs=0.01)
    assert scores["floor"] < scores["cost"] == pytest.approx(scores["floor"] + scores["overspend"], abs=0.011)
    assert scores["with_spot"]["cost"] < scores["cost"]
    assert scores["model"]["cost"] == pytest.approx(BILL, rel=0.06)
    unseen = " ".join(scores["unseen"])
    assert "8.0 node hours of the pool system, a system pool" in unseen
    assert "The series end 20.0 h ago" in unseen
    assert ("Nothing was scraped for 45 min, in 2 gaps" in unseen) == (cluster == "gappy")


def test_each_pod_has_its_times_its_role_and_its_ending(url):
    pods = {pod.name: pod for pod in past_of(url, "main").pods}
    assert [times(pods[each.name]) for each in PODS] == [[p.created, p.bound, p.running, p.ended] for p in PODS]
    assert [pods[name].role for name in ("prep", "web-1", "agent-1")] == [Role.JOB, Role.SERVICE, Role.DAEMON]
    assert [pods[name].ending for name in ("train-0", "train-1", "prep")] == [*[Ending.FINISHED] * 2, Ending.FAILED]
    assert pods["train-0"].requests[:3] == (8000, 8 * 2**30, 1)


def test_better_series_give_exact_times(url):
    (pod,) = past_of(url, "exact").pods
    assert times(pod) == [607, 731, 731, 1999]


@pytest.mark.parametrize("cluster", ["odd", "uidless"])
def test_a_name_that_is_used_again_is_another_job(url, cluster):
    again = [times(pod)[2:] for pod in past_of(url, cluster).pods if pod.name == "again"]
    assert again == [[600, 1200], [3 * HOUR, 3 * HOUR + 600]]


def test_pods_whose_runs_were_not_seen_whole_are_pointed_out(replay):
    scores = replay("odd", "--json")
    unseen = " ".join(scores["unseen"])
    assert scores["jobs"] == 4
    for words in (
        "1 batch pod ended unseen",
        "leave out 1 batch pod that had started before",
        "1 pod in the cluster never got a node",
    ):
        assert words in unseen


def test_only_the_period_that_is_asked_for_is_billed(url):
    past = past_of(url, "main", ORIGIN + 3 * HOUR + 1800)
    assert {node.name: node.spans[0][1] - node.spans[0][0] for node in past.nodes if "gpu" in node.name} == {
        GPU[1]: 3000,
        GPU[2]: 4560,
    }
    assert [run.id for run in past.runs(KubernetesSettings())] == ["ml/train-2"]


@pytest.mark.parametrize(
    ("settings", "teams"), [({}, {"ml"}), ({"team": "label"}, {""}), ({"namespaces": ["web"]}, set())]
)
def test_runs_have_the_teams_and_namespaces_that_the_app_would_record(url, settings, teams):
    assert {run.team for run in past_of(url, "main").runs(KubernetesSettings(**settings))} == teams


def test_a_service_keeps_its_node_and_a_daemonset_takes_its_room(url, replay):
    cpu, gpu = replay("main", "--json")["groups"]
    assert cpu["cost"] == pytest.approx(8 * PRICES[D8], rel=0.02)
    assert (gpu["vm_size"], gpu["boot_s"], gpu["mean_wait_s"]) == (A100, 300, 360)
    readings = [read_pool(pool["name"], pool, builtin_catalog()) for pool in POOLS[1:2]]
    (group,), _ = past_groups(past_of(url, "main"), readings, builtin_catalog(), {})
    assert group.room.millicpus == 7600 - 1500


def test_a_minimum_is_billed_for_the_whole_period_and_a_fixed_pool_only_in_the_model(replay):
    kept = replay("odd", "--json", pools=[POOLS[1] | {"minCount": 1}])
    assert [kept["cost"], kept["model"]["cost"]] == pytest.approx([8 * PRICES[D8]] * 2, rel=0.02)
    fixed = replay("odd", "--json", pools=[{"name": "cpu", "vmSize": D8, "count": 1}])
    assert fixed["cost"] < 2 * PRICES[D8] < fixed["model"]["cost"] == kept["model"]["cost"]


def test_a_deallocated_node_is_not_billed_or_else_the_doubt_is_named(replay):
    stops = [POOLS[1] | {"scaleDownMode": "Deallocate"}]
    cases = [
        replay(cluster, "--json", pools=pools)
        for cluster, pools in (("stopping", stops), ("stopping", POOLS), ("odd", stops))
    ]
    assert [round(each["recorded"]["cost"] / PRICES[D8]) for each in cases] == [2, 8, 8]
    assert ["overstated" in " ".join(each["unseen"]) for each in cases] == [False, False, True]


def test_a_pod_requests_what_the_scheduler_counts_for_its_sidecars_init_containers_and_overhead(url):
    assert [pod.requests.millicpus for pod in past_of(url, "with-init").pods] == [3500, 4250]


def test_with_its_sidecars_counted_a_pod_fills_its_node_and_the_saving_is_against_the_model(replay):
    scores = replay("sidecar", "--json")
    assert scores["model"]["cost"] == pytest.approx(scores["recorded"]["cost"], rel=0.06)
    assert scores["saving"] == pytest.approx(scores["model"]["cost"] - scores["cost"], abs=0.011)
    assert 0 <= scores["saving_share"] < 0.15


@pytest.mark.parametrize(
    ("cluster", "pool", "hint"),
    [
        ("unseen-sidecar", POOLS[1], "If pods have native sidecars"),
        ("with-claims", POOLS[2], "through a resource claim"),
        ("odd", POOLS[1] | {"scaleDownMode": "Deallocate"}, "keep kube_node_status_condition"),
        ("odd", POOLS[1], "default autoscaler profile"),
    ],
)
def test_a_bill_that_the_model_does_not_reproduce_is_said_first_and_nothing_is_claimed(
    replay, tmp_path, cluster, pool, hint
):
    scores = replay(cluster, "--json", pools=[pool])
    assert (scores["saving"], scores["parts"]) == (None, [])
    _, out, _ = replay(cluster, "--compare", pools=[pool])
    page = Page((tmp_path / "replay.html").read_text(encoding="utf-8")).text
    for text in (" ".join(out.replace("`", "").split()), page.rpartition("What Poolcast would save ")[2]):
        assert text.startswith("No saving is claimed")
        assert hint in text
        assert not re.search(r"%\) (less|more)", text)
        assert "Poolcast would cost" not in text


def test_what_any_autoscaler_would_save_on_a_fixed_pool_is_not_counted(replay):
    scores = replay("odd", "--json", pools=[{"name": "cpu", "vmSize": D8, "count": 1}])
    assert scores["saving"] == pytest.approx(scores["autoscaler"]["cost"] - scores["cost"], abs=0.011)
    assert scores["saving"] < 0.1 * scores["recorded"]["cost"]


def test_commitments_come_off_the_recorded_bill_and_the_replays_alike(replay, tmp_path):
    (tmp_path / "c.yaml").write_text(
        json.dumps({"reservations": {"r": {"vm_size": D8, "region": "eastus2", "nodes": 1}}})
    )
    scores = replay("main", "--json", "--config", "c.yaml")
    assert scores["recorded"]["cost"] == pytest.approx(BILL - 8 * PRICES[D8], abs=0.01)
    assert scores["model"]["cost"] == pytest.approx(scores["recorded"]["cost"], rel=0.08)


def test_what_was_paid_is_at_the_regions_prices_or_says_that_it_is_not(replay):
    unknown, brazil = (replay("with-claims", "--json", *words) for words in ([], ["--region", "brazilsouth"]))
    assert brazil["recorded"]["cost"] == pytest.approx(2 * unknown["recorded"]["cost"], abs=0.02)
    assert ("region is not known" in unknown["price_caveat"], brazil["price_caveat"]) == (True, None)


def test_a_supposed_wait_and_move_are_shown_apart_and_leave_the_saving_alone(replay):
    plain, supposed = (
        replay("sidecar", "--json", *words) for words in ([], ["--suppose-max-wait", "2h", "--suppose-movable"])
    )
    assert [part["source"] for part in supposed["parts"]] == ["spot", "scaling", "waiting", "moving"]
    assert supposed["saving"] == plain["saving"]


def test_waits_that_no_autoscaler_caused_are_not_claimed_as_a_gain(replay):
    said = [" ".join(replay(cluster)[1].split()) for cluster in ("queued", "main")]
    assert ["waited for something that no replay has" in each for each in said] == [True, False]


def test_a_size_with_no_spot_price_is_pointed_out(replay):
    size = next(size for size in builtin_catalog().sizes if size.spot_price_per_hour is None and size.cpus >= 8)
    scores = replay("odd", "--json", pools=[POOLS[1] | {"vmSize": size.name}])
    assert scores["with_spot"] is None
    assert f"No spot price is known for {size.name}" in " ".join(scores["unseen"])


def test_a_pool_that_cannot_be_priced_is_named(replay):
    status, _, err = replay("main", pools=[POOLS[1] | {"vmSize": "Standard_X9"}])
    assert (status, "pools.json: pool cpu cannot be priced" in err) == (2, True)


def test_the_users_own_prices_and_a_spot_pools_apply(replay, tmp_path):
    (tmp_path / "prices.yaml").write_text(json.dumps({"prices": {D8: {"regular": 10, "spot": 1}}}))
    pools = [[POOLS[1]], [POOLS[1] | {"scaleSetPriority": "Spot"}]]
    assert [replay("odd", "--json", "--config", "prices.yaml", pools=each)["recorded"]["cost"] for each in pools] == [
        80,
        8,
    ]


def test_the_terminal_and_the_page_lead_with_dollars_and_minutes(replay, tmp_path):
    status, out, err = replay("main", "--compare")
    assert status == 0
    assert re.match(r"Poolcast would cost \$\S+ \(\S+%\) (less|more) than the cluster autoscaler", out)
    assert f"You paid ${BILL:.2f} 4.5 min 6.0 min" in " ".join(out.split())
    assert "reading kube_pod_info: 100% of the period" in err
    page = shown_in_browser((tmp_path / "replay.html").read_text(encoding="utf-8"), tmp_path)
    for words in (f"${BILL:.2f} 4.5 min", "What more could be saved This supposes spot", "could not be seen"):
        assert words in page.text
    assert page.count("painted") == 4


def test_the_pools_ids_pick_the_cluster(replay):
    pools = [pool | {"id": f"/subscriptions/s/managedClusters/Odd/agentPools/{pool['name']}"} for pool in POOLS]
    assert "in 1 pool of odd," in replay(None, pools=pools)[1]


@pytest.mark.parametrize(
    ("cluster", "words", "message"),
    [
        (None, [], "holds several clusters (exact, gappy, "),
        ("mian", [], "no series has the label cluster=mian; its values are exact, "),
        ("main", ["--since", "1h"], "has no series kube_node_info in that period"),
        ("main", ["--since", "soon"], "--since: 'soon' should be a duration"),
        ("main", ["--policy", "atuo"], "did you mean auto?"),
        ("relabelled", [], "must be scraped with honor_labels"),
        *((scene.cluster, [], f"has no series {scene.cluster} in") for scene in SCENES if len(scene.without) == 1),
    ],
)
def test_what_stands_in_the_way_is_named(replay, cluster, words, message):
    status, out, err = replay(cluster, *words)
    assert (status, out) == (2, "")
    assert message in err


def test_another_clusters_pools_are_refused(replay):
    status, _, err = replay("main", pools=[{"name": "other", "vmSize": D8}])
    assert (status, "pools.json: none of its user pools had a node" in err) == (2, True)


def test_pages_shrink_until_the_server_accepts_them(url, tmp_path):
    load(MAIN.lines(), tmp_path)
    with serving(tmp_path, "--query.max-samples=2500") as strict:
        assert past_of(strict, None) == past_of(url, "main")
        assert 'prometheus_http_requests_total{code="422"' in requests.get(f"{strict}/metrics").text


def test_history_is_imported_once_and_beside_what_the_app_recorded(url, account, connection_string, capsys):
    storage = account.storage()
    cluster = {"resource_id": RESOURCE_ID, "groups": {"gpu": {"pools": ["gpu"], "max_nodes": 3}}}
    storage.blobs.write(CONFIG_CONTAINER, CONFIG_BLOB, json.dumps({"clusters": {"main": cluster}}).encode())
    runs, seen = Runs(storage.tables, "main"), past_of(url, "main").runs(KubernetesSettings())[-1]
    runs.add([replace(seen, ended_at=seen.ended_at + timedelta(seconds=7))])
    for added in (4, 0):
        words = ["--prometheus", url, "--since", "2d", "--storage", connection_string, "--json"]
        assert main(["history", "import", *words]) == 0
        assert json.loads(capsys.readouterr().out) == {"read": 5, "added": added, "beyond_history_recall": 0}
    assert sorted(run.runtime_s for run in runs.read() if run.name == "train" and run.resources.gpus) == [
        3660,
        3660,
        3667,
    ]
