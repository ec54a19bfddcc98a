"""Replays in a world that lists several clusters."""

import pytest

from catalog.errors import InputError
from scaling.config.fields import validated
from scaling.simulation.traces import read_trace
from scaling.simulation.traces.table import format_table
from scaling.simulation.world import World, read_world
from tests.components import shared_data
from tests.simulation.test_placement import assert_agrees, refereed
from tests.simulation.worlds import replay, size, times, trace

HOUR = 3600
ALWAYS = [(0, 10**7)]
CLUSTERS = [{"name": "home", "zones": ["1"]}, {"name": "away", "zones": ["1"]}]


def two_clusters(out, spot_price=None, **fields):
    """`out` has spells by cluster and priority."""
    outages = [
        {"cluster": name, "zone": "1", "priority": priority, "spells": out[name, priority]} for name, priority in out
    ]
    sizes = [size("small", 4, 3.6) | {"spot_price_per_hour": spot_price}]
    world = {"clusters": CLUSTERS, "sizes": sizes, "outages": outages, "transfer_s": 120, "transfer_price": 1}
    return validated(World, world | fields, "world")


def clusters_started_in(events):
    bought_in = {event["node"]: event["cluster"] for event in events if event["event"] == "request"}
    return [bought_in[event["nodes"][0]] for event in events if event["event"] == "start"]


@pytest.mark.parametrize("policy", ["auto", "failover"])
def test_a_job_stays_with_its_data_while_home_has_nodes(policy):
    outcome, events = replay(trace((0, HOUR)), policy, two_clusters({("away", "regular"): []}))
    assert (clusters_started_in(events), outcome.transfers, outcome.transfer) == (["home"], 0, 0)


@pytest.mark.parametrize("policy", ["auto", "failover"])
def test_a_job_leaves_a_full_region_and_its_transfer_is_billed_and_counts_as_waiting(policy):
    outcome, events = replay(trace((0, HOUR), nodes=2), policy, two_clusters({("home", "regular"): ALWAYS}))
    assert (clusters_started_in(events), outcome.transfers, outcome.transfer) == (["away"], 1, 2)
    assert outcome.mean_wait_s == times(events, "start")[0] + 120
    requested_s = {event["node"]: event["t"] for event in events if event["event"] == "request"}
    rented_s = sum(event["t"] + 35 - requested_s[event["node"]] for event in events if event["event"] == "delete")
    assert outcome.cost == pytest.approx(rented_s * 3.6 / HOUR + 2)


@pytest.mark.parametrize("policy", ["aks-default", "aks-spot"])
def test_the_autoscalers_model_sees_only_home(policy):
    world = two_clusters({("home", "regular"): [(0, HOUR)], ("home", "spot"): [(0, HOUR)]}, spot_price=0.7)
    outcome, events = replay(trace((0, 600)), policy, world)
    assert {event["cluster"] for event in events if event["event"] == "request"} == {"home"}
    assert outcome.mean_wait_s > HOUR


def test_a_movable_job_goes_to_spot_in_another_cluster():
    world = two_clusters({("home", "spot"): ALWAYS, ("away", "spot"): [(0, HOUR)]}, spot_price=0.7, checkpoint_s=600)
    outcome, events = replay(trace((0, 12 * HOUR), movable=True), world=world)
    moves = [(event["cluster"], event["priority"]) for event in events if event["event"] == "move"]
    assert (moves, clusters_started_in(events), outcome.transfers) == ([("away", "spot")], ["home", "away"], 1)
    assert outcome.cost < 12 * 3.6 / 2


@pytest.mark.parametrize("policy", ["auto", "failover", "aks-default"])
def test_a_size_is_bought_only_in_the_zones_that_sell_it(policy):
    sizes = [size("small", 4, 3.6) | {"zones": ["2"]}]
    fields = {"clusters": [{"name": "home", "zones": ["1", "2"]}], "sizes": sizes}
    _, events = replay(trace((0, 600)), policy, two_clusters({("home", "regular"): []}, **fields))
    assert [event["zone"] for event in events if event["event"] == "request"] == ["2"]


def test_a_sizes_zone_must_be_one_of_the_clusters():
    with pytest.raises(InputError, match="small has a zone that is not among the zones"):
        two_clusters({}, sizes=[size("small", 4, 3.6) | {"zones": ["2"]}])


@pytest.mark.parametrize(("policy", "flags"), [("auto", ()), ("failover", ("--baseline",))])
@pytest.mark.parametrize("name", ["three-regions", "three-regions-scarce"])
def test_the_referee_accepts_a_replay_of_three_regions(name, policy, flags, tmp_path):
    path, jobs = shared_data(f"world-{name}.json"), read_trace(shared_data("traces/thetagpu-flexible.csv"))[:5]
    (tmp_path / "trace.csv").write_text(format_table(jobs))
    outcome, events = replay(jobs, policy, read_world(path))
    assert_agrees(refereed(tmp_path / "trace.csv", path, events, tmp_path, *flags), outcome)
    assert outcome.transfers
