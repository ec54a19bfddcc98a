import json

import pytest

from scaling.cli.main import main
from tests.builders import RESOURCE_ID
from tests.components import ROOT

SIZES = [
    {
        "name": "small",
        "cpus": 4,
        "memory_mib": 16384,
        "allocatable_cpus": 4,
        "allocatable_memory_mib": 15000,
        "price_per_hour": 1,
    },
    {"name": "gpu", "cpus": 8, "memory_mib": 65536, "gpus": 4, "price_per_hour": 10},
]


@pytest.fixture
def plan(tmp_path, capsys):
    def run(document, *options, config=None):
        path = tmp_path / "what-if.json"
        path.write_text(document if isinstance(document, str) else json.dumps({"sizes": SIZES, **document}))
        if config:
            (tmp_path / "poolcast.yaml").write_text(config)
            options += ("--config", str(tmp_path / "poolcast.yaml"))
        status = main(["plan", str(path), "--json", *options])
        out, err = capsys.readouterr()
        return json.loads(out) if status == 0 else (status, out, err)

    return run


def started(result):
    return [(each["vm_size"], each["zone"], each["priority"], each["count"]) for each in result["start"]]


def test_it_buys_for_what_fits_and_explains_what_does_not(plan):
    pending = [{"name": "align", "count": 5, "cpus": 2, "memory_mib": 7500}, {"name": "train", "gpus": 8}]
    result = plan({"pending": pending, "nodes": [{"vm_size": "small", "count": 1}]})
    assert (started(result), result["remove"]) == ([("small", None, "regular", 2)], [])
    assert result["unplaceable"] == [{"job": "train", "reason": "needs 8 GPUs; the largest allowed size has 4"}]
    assert result["plan_seconds"] > 0


def test_idle_times_count_as_over(plan):
    assert len(plan({"pending": [], "nodes": [{"vm_size": "gpu", "count": 3}]})["remove"]) == 3


def test_a_configurations_limits_and_first_zone_apply(plan):
    config = (
        f"clusters: {{main: {{resource_id: {RESOURCE_ID}, groups: {{all: {{pools: [any], max_nodes: 2}}}}}}}}\n"
        "cloud: {azure: {region: {eastus2: {representativeZone: '2'}}}}"
    )
    result = plan({"pending": [{"name": "train", "gpus": 4, "count": 3}]}, config=config)
    assert started(result) == [("gpu", "2", "regular", 2)]
    assert "max_nodes of group all is 2" in result["unplaceable"][0]["reason"]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ('{"sizes": [', "what-if.json, line 1, column 12: not JSON"),
        ("[]", "should be a mapping"),
        ({}, "pending: Field required"),
        ({"pending": [{"cpus": -1}]}, "pending.0.cpus"),
        ({"pending": [{"memory_mib": float("nan")}]}, "pending.0.memory_mib"),
        ({"pending": [{"gpu": 1}]}, "did you mean gpus?"),
        ({"pending": [], "finshed": []}, "did you mean finished?"),
        ({"pending": [], "nodes": [{"vm_size": "other"}]}, "nodes.0.vm_size: other is not one of the sizes"),
    ],
)
def test_bad_input_exits_2_with_the_file_the_place_and_the_cause(plan, document, message):
    status, out, err = plan(document)
    assert (status, out) == (2, "")
    assert "what-if.json" in err
    assert message in err


@pytest.mark.parametrize("arguments", [[], ["--pools", "x"], ["x", "--pools", "x", "--slurm", "x"], ["absent.json"]])
def test_it_needs_one_whole_set_of_files(arguments, capsys):
    assert main(["plan", *arguments]) == 2
    assert capsys.readouterr().err.startswith("poolcast: ")


def test_a_node_trimmed_by_hand_still_has_pod_slots_and_a_long_dead_one_is_removed(tmp_path, capsys):
    def node(name, ready):
        metadata = {"name": name, "labels": {"agentpool": "cpu"}, "creationTimestamp": "2020-01-01T00:00:00Z"}
        status = {"allocatable": {"cpu": "7", "memory": "28Gi"}, "conditions": [{"type": "Ready", "status": ready}]}
        return {"kind": "Node", "metadata": metadata, "status": status}

    container = {"name": "main", "resources": {"requests": {"cpu": "6", "ephemeral-storage": "1Gi"}}}
    unschedulable = {
        "phase": "Pending",
        "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
    }
    pod = {
        "kind": "Pod",
        "metadata": {"name": "a", "namespace": "ml"},
        "spec": {"containers": [container]},
        "status": unschedulable,
    }
    (tmp_path / "cluster.json").write_text(json.dumps({"items": [node("live", "True"), node("dead", "Unknown"), pod]}))
    (tmp_path / "pools.json").write_text(json.dumps([{"name": "cpu", "vmSize": "Standard_D8ds_v5", "count": 2}]))
    assert (
        main(
            ["plan", "--json", "--pools", str(tmp_path / "pools.json"), "--kubernetes", str(tmp_path / "cluster.json")]
        )
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert (result["start"], result["remove"], result["unplaceable"]) == ([], ["dead"], [])


def test_pools_with_built_in_autoscaling_are_planned_for_with_or_without_the_configuration_that_init_writes(
    tmp_path, capsys
):
    examples, config = ROOT / "examples/kubernetes", str(tmp_path / "poolcast.yaml")
    autoscaled = {"enableAutoScaling": True, "minCount": 0, "maxCount": 8}
    pools = [pool | autoscaled for pool in json.loads((examples / "pools.json").read_text())]
    (tmp_path / "pools.json").write_text(json.dumps(pools))
    files = ["--pools", str(tmp_path / "pools.json"), "--kubernetes", str(examples / "cluster.json")]
    assert main(["init", *files[:2], "--output", config]) == 0
    capsys.readouterr()
    nodes = []
    for options in ([], ["--config", config]):
        assert main(["plan", "--json", *files, *options]) == 0
        nodes.append(sum(each["count"] for each in json.loads(capsys.readouterr().out)["start"]))
    assert nodes == [3, 3]


def test_the_text_sums_up_first_and_then_says_which_pods_are_stuck_and_what_would_help(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    files = ROOT / "examples/kubernetes"
    assert main(["plan", "--pools", str(files / "pools.json"), "--kubernetes", str(files / "cluster.json")]) == 0
    text = capsys.readouterr().out
    summary, stuck, actions = (" ".join(part.split()) for part in text.split("\n\n")[:3])
    assert summary == "Poolcast would add 3 nodes and remove 1 node, for $10.12 an hour more. 1 pod would get no node."
    assert stuck.startswith("1 pod that no group can run: ml/pretrain-0: needs 8 GPUs;")
    assert "What would help" in stuck
    assert actions.startswith("It would: ask pool gpu for 3 nodes of Standard_NC24ads_A100_v4")
    assert max(map(len, text.splitlines())) <= 80


def test_nodes_that_are_paid_for_add_nothing_to_the_bill(tmp_path, capsys):
    size = {"name": "Standard_NC24ads_A100_v4", "cpus": 24, "memory_mib": 225280, "gpus": 1, "price_per_hour": 4}
    (tmp_path / "what-if.json").write_text(json.dumps({"sizes": [size], "pending": [{"count": 5, "gpus": 1}]}))
    (tmp_path / "poolcast.yaml").write_text(
        f"reservations: {{r: {{vm_size: {size['name']}, region: westus3, nodes: 4}}}}"
    )
    assert main(["plan", str(tmp_path / "what-if.json"), "--config", str(tmp_path / "poolcast.yaml")]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "add 5 nodes, for $4.00 an hour more" in said
    assert "5 nodes at $4.00 an hour each, 4 paid for by commitments" in said
