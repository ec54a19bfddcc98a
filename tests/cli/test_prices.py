"""`poolcast prices`, and the commands that price a region offline."""

import json

import pytest

from scaling.cli.main import main
from tests.aks.test_prices import page, serve
from tests.aks.test_refresh import price
from tests.builders import A100, RESOURCE_ID
from tests.components import ROOT

V100 = "Standard_NC6s_v3"
EXAMPLE = ROOT / "examples/kubernetes"


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("POOLCAST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    for server in serve():
        monkeypatch.setenv("POOLCAST_PRICES_ENDPOINT", server.url)
        yield server


@pytest.fixture
def run(capsys):
    def command(*words, exits=0):
        status = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert status == exits, err
        return err if exits else json.loads(out) if "--json" in words else out

    return command


@pytest.fixture
def replay(run, tmp_path):
    def one_job(size, *words):
        trace = tmp_path / "jobs.csv"
        trace.write_text(f"job_id,submit_s,runtime_s,cpus,memory_mib,gpus,vm_size\na,0,3600,1,1000,1,{size}\n")
        return run("replay", trace, *words)

    return one_job


def quote(name, amount, tier=""):
    return price(name, amount, tier, armRegionName="westeurope", effectiveStartDate="2020-01-01T00:00:00Z")


def listed(run, name, region="westeurope"):
    size = run("sizes", name, "--region", region, "--json")["sizes"][0]
    return size["price_per_hour"], size["price_source"], size["spot_price_per_hour"], size["spot_price_source"]


def test_fetched_prices_are_kept_for_their_region_and_used_offline(run, replay, server):
    before = replay(V100, "--region", "westeurope", "--json")
    assert listed(run, V100) == (3.06, "eastus2", 0.565488, "eastus2")
    server.replies += [page([quote(V100, 6.12)], f"{server.url}/next"), page([quote(V100, 1.5, "Spot")])]
    assert "1 size in westeurope, 1 also on spot" in run("prices", "West Europe")
    assert listed(run, V100) == (6.12, "region", 1.5, "region")
    assert listed(run, V100, "northeurope")[:2] == (3.06, "eastus2")
    assert listed(run, A100)[:2] == (4.775, "region")
    after = replay(V100, "--region", "westeurope", "--json")
    assert after["cost"] == pytest.approx(2 * before["cost"], abs=0.02)
    assert (V100 in before["price_caveat"], after["price_caveat"], len(server.paths)) == (True, None, 2)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, {}, ""), "could not be read"),
        ((200, {}, "<html>"), "not JSON"),
        (page([]), "lists no VM prices"),
        (page([quote(V100, 9000)]), "lists no VM prices"),
    ],
)
def test_a_failed_fetch_leaves_what_was_kept(run, server, reply, message):
    server.replies += [page([quote(V100, 4)]), reply]
    run("prices", "westeurope")
    assert message in run("prices", "westeurope", exits=2)
    assert listed(run, V100) == (4, "region", 0.565488, "eastus2")


@pytest.mark.parametrize("region", ["", "../x", "a" * 300])
def test_what_is_no_regions_name_is_refused_before_any_request(run, server, region):
    assert "is not the name of a region" in run("prices", region, exits=2)
    assert server.paths == []


@pytest.mark.parametrize("text", ["", "[]", '{"fetched_on": "2026-12-01", "regular": {"A": -1}, "spot": {}}'])
def test_a_damaged_file_is_named_and_a_fetch_mends_it(run, server, tmp_path, text):
    (tmp_path / "cache/prices").mkdir(parents=True)
    (tmp_path / "cache/prices/westeurope.json").write_text(text)
    error = run("sizes", "--region", "westeurope", exits=2)
    assert "westeurope.json" in error
    assert "poolcast prices westeurope" in error
    server.replies.append(page([quote(V100, 4)]))
    run("prices", "westeurope")
    assert listed(run, V100)[0] == 4


def test_a_replay_is_at_the_regions_prices_or_says_that_it_knows_no_region(replay, tmp_path):
    unknown, brazil = replay(A100, "--json"), replay(A100, "--json", "--region", "brazilsouth")
    assert brazil["cost"] == pytest.approx(2 * unknown["cost"], abs=0.02)
    assert brazil["price_caveat"] is None
    (tmp_path / "aks.json").write_text(json.dumps({"location": "brazilsouth", "agentPoolProfiles": []}))
    assert replay(A100, "--json", "--pools", "aks.json") == brazil
    caveat = "Prices are eastus2's, since the cluster's region is not known"
    assert caveat in replay(A100).splitlines()[0]
    assert caveat in replay(A100, "--compare").splitlines()[0]
    assert "region is not known" in (tmp_path / "replay.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("region", "figure", "caveat"),
    [
        ("brazilsouth", "at $7.35 an hour", None),
        ("austriaeast", "at $3.67 an hour (eastus2's price)", f"{A100} in austriaeast is not known"),
    ],
)
def test_a_plan_is_at_the_prices_of_its_nodes_region(run, tmp_path, region, figure, caveat):
    (tmp_path / "dump.json").write_text((EXAMPLE / "cluster.json").read_text().replace("eastus2", region))
    words = "plan", "--pools", EXAMPLE / "pools.json", "--kubernetes", "dump.json"
    text, document = run(*words), run(*words, "--json")
    assert figure in next(each["reason"] for each in document["start"] if each["vm_size"] == A100)
    assert caveat in text.splitlines()[0] if caveat else document["price_caveat"] is None
    assert f"its nodes are in {region}" in run(*words, "--region", "westus", exits=2)


def test_check_prices_a_minimum_at_what_was_fetched_or_says_whose_price_it_is(run, server, tmp_path):
    group = {"pools": ["gpu"], "vm_sizes": [A100], "min_nodes": 1, "max_nodes": 2, "max_spend_per_hour": 1}
    cluster = {"resource_id": RESOURCE_ID, "groups": {"gpu": group}}
    (tmp_path / "poolcast.yaml").write_text(json.dumps({"clusters": {"main": cluster}}))
    server.replies.append(page([quote(A100, 5)]))
    run("prices", "westeurope")
    words = "check", "poolcast.yaml", "--pools", EXAMPLE / "pools.json"
    assert "costs $5.00 an hour, and" in run(*words, "--region", "westeurope")
    assert "costs $3.67 an hour (eastus2's price)" in run(*words)
