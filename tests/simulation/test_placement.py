"""Replays in a world that lists its cluster, where every job arrives held."""

import csv
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from catalog.errors import InputError
from scaling.cli.main import main
from scaling.config.fields import validated
from scaling.model.placement import Destination
from scaling.model.pools import Priority
from scaling.simulation.traces import read_trace
from scaling.simulation.traces.table import format_table
from scaling.simulation.world import World, read_world
from tests.components import shared_data
from tests.simulation.worlds import replay, size, times, trace

HOME = {"name": "home", "zones": ["1", "2"]}
SMALL = size("small", 4, 0.36) | {"spot_price_per_hour": 0.09}
SPOT, REGULAR = Destination(priority=Priority.SPOT), Destination(priority=Priority.REGULAR)


def one_cluster(spot_out=(), **fields):
    outages = [{"cluster": "home", "zone": zone, "priority": "spot", "spells": spot_out} for zone in HOME["zones"]]
    return validated(World, {"clusters": [HOME], "sizes": [SMALL], "outages": outages, **fields}, "world")


def refereed(path, world, events, tmp_path, *flags):
    log = tmp_path / "events.jsonl"
    log.write_text("".join(json.dumps(event) + "\n" for event in events))
    return json.loads(subprocess.check_output([sys.executable, shared_data("../referee.py"), path, world, log, *flags]))


def assert_agrees(scores, outcome):
    shared = {field: scores[field] for field in scores if hasattr(outcome, field)}
    assert shared == pytest.approx({field: getattr(outcome, field) for field in shared}, abs=0.011)


def test_a_cluster_has_its_own_zones_and_prices():
    world = one_cluster(clusters=[HOME | {"prices": {"small": {"price_per_hour": 0.5}}}])
    assert (world.zones, world.by_cluster()[0].sizes[0].price_per_hour, world.has_spot) == (("1", "2"), 0.5, False)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"clusters": [HOME, {"name": "away"}]}, "clusters.1: needs zones"),
        ({"clusters": [HOME, HOME]}, "clusters: home is given twice"),
        ({"clusters": [HOME | {"site": {"region": "x"}}]}, "clusters.0.site"),
        ({"clusters": [HOME | {"name": "away"}]}, "outages.0: its cluster should be away"),
        ({"clusters": [], "zones": ["1", "2"]}, "outages.0: its cluster should be left out"),
        ({"zones": ["3"]}, "zones: should be left out"),
        ({"clusters": [HOME | {"prices": {"huge": {"price_per_hour": 1}}}]}, "sizes: lacks huge"),
    ],
)
def test_clusters_that_cannot_be_replayed_are_refused(fields, problem):
    with pytest.raises(InputError, match=problem):
        one_cluster(**fields)


def test_the_autoscalers_model_needs_no_admission():
    _, events = replay(trace((0, 100)), "aks-spot", one_cluster())
    assert (times(events, "admit"), times(events, "start")) == ([], [190])


def test_failover_tries_each_zone_of_spot_before_a_regular_node_and_reuses_it():
    _, events = replay(trace((0, 100), (505, 100)), "failover", one_cluster(spot_out=[(0, 200)]))
    asked = [(event["t"], event["zone"], event["priority"]) for event in events if event["event"] == "request"]
    assert asked == [(0, "1", "spot"), (60, "2", "spot"), (120, "1", "regular")]
    assert (times(events, "admit"), times(events, "start"), times(events, "delete")) == ([0, 510], [300, 510], [1210])


class Script:
    """Holds a job, runs it on a regular node, and moves it to a spot node that is later evicted."""

    steers_jobs = True

    def act(self, fleet):
        cluster = fleet.home
        scheduler, small = cluster.scheduler, cluster.world.sizes[0]
        if cluster.now == 0:
            cluster.request("spot", small, 1, ["1"], Priority.SPOT)
            cluster.request("regular", small, 1, ["1"])
            scheduler.admit("0", SPOT)
        elif cluster.now == 100:
            scheduler.hold("0")
        elif cluster.now in (300, 2000):
            scheduler.admit("0", REGULAR)
        elif cluster.now == 700:
            scheduler.move(scheduler.running["0"], SPOT)
        elif not (scheduler.running or scheduler.waiting):
            cluster.delete(list(cluster.machines.values()))
        return cluster.now


def test_the_referee_agrees_on_holds_moves_and_evictions(tmp_path):
    world = one_cluster(spot_out=[(1500, 9000)], checkpoint_s=600)
    jobs = [replace(trace((0, 3000))[0], max_wait_s=1000, movable=True)]
    outcome, events = replay(jobs, "failover", world, wrap=lambda _: Script())
    # Held for 300 s, moved for 120 s, set back by 200 s, and evicted for 500 s.
    assert (outcome.moves, outcome.waits, outcome.mean_wait_s, outcome.late_share) == (1, {"0": 1120}, 120, 1)
    (tmp_path / "jobs.csv").write_text(format_table(jobs))
    (tmp_path / "world.json").write_text(world.model_dump_json(exclude_none=True).replace('"family":"",', ""))
    assert_agrees(refereed(tmp_path / "jobs.csv", tmp_path / "world.json", events, tmp_path, "--baseline"), outcome)


def test_the_referee_accepts_what_auto_does(tmp_path, capsys):
    path, log, world = tmp_path / "jobs.csv", tmp_path / "auto.jsonl", shared_data("world-one-region.json")
    path.write_text("\n".join(shared_data("traces/thetagpu-flexible.csv").read_text().splitlines()[:30]))
    main(["replay", str(path), "--world", str(world), "--events", str(log), "--json"])
    ours = json.loads(capsys.readouterr().out)
    scores = refereed(path, world, map(json.loads, log.read_text().splitlines()), tmp_path)
    assert scores == pytest.approx({field: ours.get(field, 0) for field in scores}, abs=0.011)


@pytest.mark.parametrize("policy", ["aks-default", "aks-spot", "failover"])
def test_the_reference_policies_land_near_their_published_scores(policy, tmp_path):
    path, world = shared_data("traces/thetagpu-flexible.csv"), shared_data("world-one-region.json")
    rows = csv.DictReader(shared_data("references.csv").read_text().splitlines())
    row = next(row for row in rows if (row["trace"], row["world"], row["policy"]) == (path.stem, "one-region", policy))
    outcome, events = replay(read_trace(path), policy, read_world(world))
    assert outcome.cost == pytest.approx(float(row["cost"]), rel=0.02)
    assert outcome.mean_wait_s == pytest.approx(float(row["mean_wait_s"]), rel=0.1)
    if policy == "failover":
        assert_agrees(refereed(path, world, events, tmp_path, "--baseline"), outcome)
