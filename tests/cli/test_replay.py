import json
from datetime import timedelta

import pytest

from scaling.cli.main import main
from scaling.model.jobs import Ending, JobRun
from scaling.store.names import CONFIG_BLOB, CONFIG_CONTAINER
from scaling.store.runs import Runs
from tests.builders import D4, D8, NOW, RESOURCE_ID, shape
from tests.reports.browser import shown_in_browser
from tests.simulation.worlds import WORLD

TRACE = "job_id,submit_s,runtime_s,cpus\na,0,3600,4\nb,0,3600,4\n"


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.csv").write_text(TRACE)
    (tmp_path / "world.json").write_text(WORLD.model_dump_json())

    def replay(*words):
        return main(["replay", *words]), *capsys.readouterr()

    return replay


def configuration(group, **top):
    return json.dumps({"clusters": {"main": {"resource_id": RESOURCE_ID, "groups": {"cpu": group}}}, **top})


def test_json_is_alone_on_standard_output_and_the_events_go_to_their_file(replay, tmp_path):
    status, out, err = replay("trace.csv", "--world", "world.json", "--json", "--events", "events.jsonl")
    scores = json.loads(out)
    assert (status, scores["floor"], scores["mean_wait_s"], scores["p95_wait_s"]) == (0, 0.72, 180, 180)
    assert scores["overspend"] == pytest.approx(scores["cost"] - scores["floor"], abs=0.011)
    assert "100% of 2 jobs" in err
    events = [json.loads(line)["event"] for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    assert events == [kind for kind in ("request", "start", "close", "delete") for _ in range(2)]


def test_without_a_world_the_users_own_sizes_prices_and_limits_apply(replay, tmp_path):
    group = {"pools": ["cpu"], "vm_sizes": [D8], "max_nodes": 1, "min_nodes": 1}
    (tmp_path / "poolcast.yaml").write_text(configuration(group, prices={D8: {"regular": 10}}))
    scores = json.loads(replay("trace.csv", "--config", "poolcast.yaml", "--wait-worth", "8", "--json")[1])
    assert scores["p95_wait_s"] == 3780
    # A boot, two hours of jobs, ten minutes of idling and a deletion, at $10 an hour.
    assert scores["cost"] == pytest.approx(10 * (180 + 7200 + 600 + 45) / 3600, abs=0.01)


def test_stored_history_is_a_trace(replay, account, connection_string):
    storage = account.storage()
    text = configuration({"pools": ["cpu"], "vm_sizes": [D8], "max_nodes": 5})
    storage.blobs.write(CONFIG_CONTAINER, CONFIG_BLOB, text.encode())
    times = {"submitted_at": NOW, "started_at": NOW, "ended_at": NOW + timedelta(hours=1)}
    runs = [
        JobRun(id=key, source="queue", ending=Ending.FINISHED, resources=shape().resources, **times) for key in "abc"
    ]
    Runs(storage.tables, "main").add(runs)
    scores = json.loads(replay("--history", "--storage", connection_string, "--json")[1])
    assert (scores["jobs"], scores["mean_wait_s"]) == (3, 180)


def test_the_comparison_draws_offline_and_keeps_a_file_name_as_text(replay, tmp_path):
    (tmp_path / "<b>&.csv").write_text(TRACE)
    status, out, _ = replay("<b>&.csv", "--compare")
    assert status == 0
    assert "aks-default" in out
    page = shown_in_browser((tmp_path / "replay.html").read_text(encoding="utf-8"), tmp_path)
    assert "2 jobs of <b>&.csv" in page.text
    assert page.count("painted") == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--policy", "aks-defualt"], "did you mean aks-default?"),
        (["--policy", "auto,idle-0", "--events", "log"], "--events: logs one run"),
        (["--events", "trace.csv"], "trace.csv: is an input"),
        (["--events", "nowhere/log"], "nowhere/log: No such file"),
        (["--wait-worth", "-1"], "--wait-worth: wait_worth: should be greater"),
        (["--wait-price", "$5"], "--wait-price: wait_price_per_hour: should be a valid number"),
        (["--world", "trace.csv"], "trace.csv, line 1, column 1: not JSON"),
        (["--config", "sizeless.yaml"], "sizeless.yaml: groups.cpu: names no vm_sizes"),
        (["--config", "none.yaml"], "trace.csv: under auto, job a can never start"),
    ],
)
def test_bad_input_exits_2_with_the_cause(replay, tmp_path, words, message):
    (tmp_path / "sizeless.yaml").write_text(configuration({"pools": ["cpu"], "max_nodes": 1}))
    (tmp_path / "none.yaml").write_text(configuration({"pools": ["cpu"], "vm_sizes": [D8], "max_nodes": 0}))
    status, out, err = replay("trace.csv", *words)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("policy", ["auto", "aks-default"])
def test_a_job_runs_on_the_size_that_it_names(replay, tmp_path, policy):
    header = "job_id,submit_s,runtime_s,nodes,cpus,gpus,vm_size,group\n"
    rows = "any,0,600,2,1,0,,\nnamed,0,36000,2,8,4,standard_nd96isr_h100_v5,h100\n"
    (tmp_path / "trace.csv").write_text(header + rows)
    _, out, err = replay("trace.csv", "--policy", policy, "--json")
    assert 1966 < json.loads(out)["cost"] < 2050
    assert "the column group is not used" in err


@pytest.mark.parametrize("policy", ["auto", "aks-default"])
def test_a_job_stays_in_its_group_though_another_has_an_idle_node(replay, tmp_path, policy):
    groups = {name: {"pools": [name], "vm_sizes": [size], "max_nodes": 2} for name, size in (("a", D8), ("b", D4))}
    (tmp_path / "c.yaml").write_text(json.dumps({"clusters": {"main": {"resource_id": RESOURCE_ID, "groups": groups}}}))
    (tmp_path / "trace.csv").write_text("job_id,submit_s,runtime_s,cpus,group\nx,0,3600,1,a\ny,600,60,1,B\n")
    replay("trace.csv", "--config", "c.yaml", "--policy", policy, "--events", "log")
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    sizes = {event["node"]: event["vm_size"] for event in events if event["event"] == "request"}
    assert {event["job"]: sizes[event["nodes"][0]] for event in events if event["event"] == "start"} == {
        "x": D8,
        "y": D4,
    }


@pytest.mark.parametrize(
    ("cells", "message"),
    [(",gpu", "job x: there is no group gpu"), (f"{D4},", f"job x can never start: this replay has no {D4}")],
)
def test_a_size_or_a_group_that_is_not_on_offer_is_refused(replay, tmp_path, cells, message):
    (tmp_path / "c.yaml").write_text(configuration({"pools": ["cpu"], "vm_sizes": [D8], "max_nodes": 1}))
    (tmp_path / "trace.csv").write_text(f"job_id,submit_s,runtime_s,cpus,vm_size,group\nx,0,60,1,{cells}\n")
    status, _, err = replay("trace.csv", "--config", "c.yaml")
    assert (status, f"trace.csv: {message}" in err) == (2, True)
