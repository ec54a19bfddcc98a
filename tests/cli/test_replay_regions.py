"""`poolcast replay` for a fleet: with `--regions`, or with a configuration that has one."""

import json
from contextlib import nullcontext
from datetime import timedelta

import pytest

from scaling.cli import connection
from scaling.cli.main import main
from scaling.model.jobs import Ending, JobRun
from scaling.store.runs import Runs
from tests.builders import A100, D8, RESOURCE_ID, shape
from tests.fleet_rig import FleetRig
from tests.reports.browser import Page
from tests.rig import CLUSTER, Rig

HEADER = "job_id,submit_s,runtime_s,cpus,gpus,time_limit_s\n"
# A100s cost $7.346 an hour in brazilsouth, and $3.673 in eastus2 and westus3.
DEAR_HOME = ("--regions", "brazilsouth,westus3")


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.csv").write_text(f"{HEADER}a,0,36000,4,1,36000\n")

    def replay(*words, exits=0):
        status = main(["replay", *words])
        out, err = capsys.readouterr()
        assert status == exits, err
        return json.loads(out) if "--json" in words else " ".join((err if exits else out).split())

    return replay


def write_fleet(tmp_path, fleet=(), each_max_nodes=5, **top):
    clusters = {
        name: {
            "resource_id": f"{RESOURCE_ID}{name}",
            "groups": {name: {"pools": ["gpu"], "vm_sizes": [A100], "max_nodes": each_max_nodes}},
        }
        for name in ("west", "east")
    }
    fleets = {"global": {"clusters": ["west", "east"], "home": "east", **dict(fleet)}}
    (tmp_path / "p.yaml").write_text(json.dumps({"clusters": clusters, "fleets": fleets, **top}))
    return "trace.csv", "--config", "p.yaml"


def test_a_cheaper_region_is_worth_its_price_less_the_transfer(replay):
    scores = replay("trace.csv", *DEAR_HOME, "--json")
    alone = replay("trace.csv", "--region", "brazilsouth", "--json")
    assert (scores["transfer"], scores["regions"]["added_wait_s"]) == (1, pytest.approx(120, abs=10))
    assert scores["regions"]["saved"] == pytest.approx(alone["cost"] - scores["cost"], abs=0.02)
    assert scores["regions"]["saved"] == pytest.approx(10 * (7.346 - 3.673) - 1, abs=1)


def test_the_terminal_gives_the_worth_with_what_it_rests_on(replay):
    text = replay("trace.csv", *DEAR_HOME)
    for words in ("With westus3 as well", "$1.00 for 1 transfer", "Every job counts as submitted", "No zone runs out"):
        assert words in text
    assert "UNUSED TRANSFER" in text
    assert "Outages are assumed" in replay("trace.csv", *DEAR_HOME, "--outages", "regular_down=0.1")


def test_another_region_is_shown_apart_from_the_saving(replay, tmp_path):
    scores = replay("trace.csv", *DEAR_HOME, "--compare", "--json")
    scaling, regions = scores["parts"]
    assert (scaling["source"], regions["source"], scores["saving"]) == ("scaling", "regions", scaling["saved"])
    assert (regions["cost"], regions["saved"]) == (scores["cost"], scores["regions"]["saved"])
    html = (tmp_path / "replay.html").read_text(encoding="utf-8")
    assert all(words in Page(html).text for words in ("Another region", "Every job counts as submitted"))
    assert "transfers to other clusters" in html


def test_each_region_sells_a_size_in_its_own_zones(replay, tmp_path):
    replay("trace.csv", "--regions", "brazilsouth,eastus", "--outages", "regular_down=0.01", "--events", "log")
    events = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert {(each["cluster"], each["zone"]) for each in events if each["event"] == "request"} == {("eastus", "3")}


@pytest.mark.parametrize("follow", [(), ("--checkpoints-follow",)])
def test_a_job_that_has_run_changes_region_only_if_checkpoints_follow(replay, tmp_path, follow):
    outages = ("--spot", "--checkpoint", "10m", "--outages", "spot_down=0.6,together=1,median_outage=2h,seed=1")
    replay("trace.csv", "--regions", "eastus2,westus3", *outages, *follow, "--events", "log")
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    bought_in = {each["node"]: each["cluster"] for each in events if each["event"] == "request"}
    ran_in = [bought_in[each["nodes"][0]] for each in events if each["event"] == "start"]
    assert len(ran_in) > 1
    assert len(set(ran_in)) == (2 if follow else 1)


def test_a_borrowed_price_and_a_size_that_only_some_jobs_miss_are_named(replay, tmp_path):
    (tmp_path / "trace.csv").write_text(f"{HEADER[:-1]},vm_size\na,0,60,4,1,,\nb,0,60,1,0,,Standard_F4s_v2\n")
    caveat = replay("trace.csv", "--regions", "eastus2,norwayeast", "--json")["price_caveat"]
    assert "The price of Standard_F4s_v2 in norwayeast is not known, so eastus2's is used." in caveat
    assert f"norwayeast does not sell {A100}" in caveat


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--regions", "eastus2,norwayeast"], f"norwayeast does not sell {A100}"),
        (["--regions", "norwayeast,eastus2"], "so job a cannot run there"),
        (["--regions", "eastus2,westus33"], "did you mean westus3?"),
        (["--regions", "eastus2,East US 2"], "eastus2 is given twice"),
        (["--checkpoints-follow"], "goes with --regions"),
        (["--regions", "eastus2,"], "is not the name of a region"),
        (["--regions", "main=eastus2"], "main is not configured"),
        ([*DEAR_HOME, "--region", "eastus2"], "does not go with --region"),
        ([*DEAR_HOME, "--world", "world.json"], "does not go with --world"),
    ],
)
def test_regions_that_cannot_be_replayed_are_refused(replay, words, message):
    assert message in replay("trace.csv", *words, exits=2)


def test_a_configured_fleet_is_replayed_with_its_own_transfer_costs(replay, tmp_path):
    words = write_fleet(tmp_path, {"transfer_price": 2.5})
    scores = replay(*words, "--regions", "brazilsouth,westus3,centralus", "--json")
    assert scores["regions"]["clusters"] == {"east": "brazilsouth", "west": "westus3", "centralus": "centralus"}
    assert scores["transfer"] == 2.5
    named = replay(*words, "--regions", "west=westus3,east=brazilsouth", "--json")
    assert (list(named["regions"]["clusters"]), named["transfer"]) == (["west", "east"], 0)
    assert "region is not known" in replay(*words, "--json")["regions"]["caveat"]
    assert "regions" not in replay(*words, "--cluster", "west", "--json")


@pytest.mark.parametrize(("limits", "at_once"), [({}, 4), ({"max_gpus": 3}, 3)])
def test_a_fleets_cap_counts_once_for_all_its_clusters(replay, tmp_path, limits, at_once):
    (tmp_path / "trace.csv").write_text(HEADER + "".join(f"{name},0,7200,4,1,\n" for name in "abcd"))
    replay(*write_fleet(tmp_path, limits, each_max_nodes=2), "--regions", "eastus2,westus3", "--events", "log")
    nodes, most = 0, 0
    for event in map(json.loads, (tmp_path / "log").read_text().splitlines()):
        nodes += {"request": 1, "delete": -1}.get(event["event"], 0)
        most = max(most, nodes)
    assert most == at_once


def test_a_reservation_covers_only_its_own_region(replay, tmp_path):
    (tmp_path / "trace.csv").write_text(f"{HEADER}a,0,36000,4,1,36000\n")
    words = write_fleet(tmp_path, reservations={"paid": {"vm_size": A100, "nodes": 1, "region": "westus3"}})
    scores = replay(*words, "--regions", "eastus2,westus3", "--json")
    assert (scores["cost"], scores["transfer"]) == (1, 1)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        ("east", {"east": "eastus2", "west": "westus3", "westus2": "westus2"}),
        ("west", {"west": "westus3", "east": "eastus2", "westus2": "westus2"}),
        (CLUSTER, {CLUSTER: "eastus2", "westus2": "westus2"}),
    ],
)
def test_a_history_is_replayed_with_one_more_region_as_status_advises(replay, monkeypatch, cluster, expected):
    groups = {"cpu": {"pools": ["cpu"]}}
    rig = Rig(groups) if cluster == CLUSTER else FleetRig(groups, regions={"east": "eastus2", "west": "westus3"})
    rig.add_pool("cpu", D8)
    rig.run(minutes=1)
    times = {"submitted_at": rig.now, "started_at": rig.now, "ended_at": rig.now + timedelta(hours=1)}
    run = JobRun(id="a", source="queue", ending=Ending.FINISHED, resources=shape().resources, vm_size=D8, **times)
    Runs(rig.app.storage.tables, cluster).add([run])
    monkeypatch.setattr(connection, "connected", lambda _: nullcontext(rig.new_app(keeps_copy=False)))
    scores = replay("--history", "--cluster", cluster, "--regions", ",".join(expected.values()), "--json")
    assert list(scores["regions"]["clusters"].items()) == list(expected.items())
    assert (scores["jobs"], scores["transfers"], scores["regions"]["saved"]) == (1, 0, pytest.approx(0, abs=0.02))
