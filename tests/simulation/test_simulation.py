import csv
import json
import subprocess
import sys
from dataclasses import replace
from random import Random

import pytest

from catalog.errors import InputError
from scaling.config.configuration import Configuration
from scaling.simulation.traces import read_trace
from scaling.simulation.world import read_world
from tests.components import shared_data
from tests.simulation.worlds import WORLD, replay, times, trace


def bursts(seed, jobs=70):
    random, at, rows = Random(seed), 0, []
    for _ in range(jobs):
        at += random.choice([0, 0, 3, 15, 40, 500])
        rows.append((at, random.choice([4, 50, 70, 900]), random.choice([1, 2, 4, 12])))
    return trace(*rows, name="step")


def test_a_node_is_billed_from_its_request_until_it_is_gone():
    outcome, events = replay(trace((0, 100)), "idle-0")
    assert [(event["t"], event["event"]) for event in events] == [(10, "request"), (190, "start"), (290, "delete")]
    assert (outcome.cost, outcome.floor, outcome.transit) == pytest.approx((0.0315, 0.01, 0.0215))
    assert outcome.mean_wait_s == outcome.p95_wait_s == 190


def test_the_scheduler_spreads_jobs_and_passes_over_those_that_do_not_fit():
    jobs = trace((0, 900, 1), (300, 500, 1), (301, 500, 1), (302, 9, 16), (303, 9, 1))
    _, events = replay([replace(jobs[0], nodes=2), *jobs[1:]], "idle-600")
    starts = {event["job"]: event for event in events if event["event"] == "start"}
    assert starts["1"]["nodes"] != starts["2"]["nodes"]
    assert starts["4"]["t"] == 303 < starts["3"]["t"]


def test_an_empty_node_is_avoided_until_no_open_one_has_room():
    _, events = replay(trace((0, 900, 2), (0, 50, 4), (300, 500, 2), (400, 500, 2)), "idle-600")
    starts = {event["job"]: event for event in events if event["event"] == "start"}
    on = {job: event["nodes"] for job, event in starts.items()}
    assert on["2"] == on["1"] != on["0"] == on["3"]
    assert starts["3"]["t"] == 400
    marks = [(event["t"], event["event"]) for event in events if [event.get("node")] == on["0"]]
    assert marks == [(10, "request"), (240, "avoid"), (400, "open"), (900, "avoid"), (1500, "delete")]


@pytest.mark.parametrize("policy", ["auto", "aks-default"])
def test_a_gang_starts_on_distinct_nodes_at_once(policy):
    _, events = replay(trace((0, 100, 1), nodes=3), policy)
    assert [len(set(event["nodes"])) for event in events if event["event"] == "start"] == [3]


@pytest.mark.parametrize("policy", ["auto", "adaptive", "aks-default"])
def test_changing_the_future_changes_nothing_before_it(policy):
    jobs = bursts(1)
    _, events = replay(jobs, policy)
    moment = jobs[45].submit_s
    starts = {event["job"]: event["t"] for event in events if event["event"] == "start"}
    other = [
        replace(job, runtime_s=job.runtime_s + 3000) if starts[job.job_id] + job.runtime_s >= moment else job
        for job in jobs
        if job.submit_s < moment
    ]
    _, changed = replay([*other, replace(jobs[-1], submit_s=moment, cpus=16, nodes=5)], policy)
    assert changed != events
    assert [event for event in changed if event["t"] < moment] == [event for event in events if event["t"] < moment]


class EveryCycle:
    def __init__(self, scaler):
        self.scaler, self.steers_jobs = scaler, scaler.steers_jobs

    def act(self, fleet):
        for cluster in fleet.clusters:
            cluster.has_news = True
        self.scaler.act(fleet)
        return fleet.now


@pytest.mark.parametrize(("policy", "seed"), [("auto", 1), ("auto", 2), ("auto", 3), ("aks-default", 1), ("basic", 1)])
def test_skipping_quiet_cycles_changes_no_event(policy, seed):
    assert replay(bursts(seed), policy)[1] == replay(bursts(seed), policy, wrap=EveryCycle)[1]


@pytest.mark.parametrize("mode", Configuration().scaling.mode_names)
def test_every_mode_runs_every_job_and_gives_every_node_back(mode):
    world = WORLD.model_copy(update={"sizes": tuple(s.model_copy(update={"gpus": 1}) for s in WORLD.sizes)})
    outcome, events = replay(trace((0, 100), (5, 60), (900, 30), gpus=1), mode, world)
    assert len(times(events, "start")) == 3
    assert outcome.timeline[-1].nodes == 0


def test_a_job_that_fits_no_size_is_refused():
    with pytest.raises(InputError, match="job 0 can never start: no size has room for 17 CPUs"):
        replay(trace((0, 10, 17)))


@pytest.mark.parametrize("policy", ["auto", "idle-0"])
def test_a_gang_above_the_limit_ends_the_run_with_the_reason(policy):
    with pytest.raises(InputError, match=r"job 0 can never start: .*max_nodes"):
        replay(trace((0, 10), nodes=3), policy, WORLD.model_copy(update={"max_nodes": 2}))


@pytest.mark.parametrize("policy", ["auto", "adaptive", "aks-default"])
def test_the_referee_accepts_the_log_and_agrees_on_the_score(policy, tmp_path):
    path, world = shared_data("traces/rnaseq.csv"), shared_data("world-cpu.json")
    outcome, events = replay(read_trace(path), policy, read_world(world))
    log = tmp_path / "events.jsonl"
    log.write_text("".join(json.dumps(event) + "\n" for event in events))
    command = [sys.executable, shared_data("../referee.py"), path, world, log, *["--baseline"] * ("-" in policy)]
    scores = json.loads(subprocess.check_output(command))
    for field in ("cost", "floor", "mean_wait_s", "p95_wait_s"):
        assert getattr(outcome, field) == pytest.approx(scores[field], abs=0.01)


@pytest.mark.parametrize(("name", "kind"), [("rnaseq", "cpu"), ("thetagpu", "gpu")])
@pytest.mark.parametrize("policy", ["aks-default", "idle-0", "idle-1800"])
def test_the_reference_policies_land_near_their_published_scores(name, kind, policy):
    rows = csv.DictReader(shared_data("references.csv").read_text().splitlines())
    row = next(row for row in rows if (row["trace"], row["world"], row["policy"]) == (name, kind, policy))
    world = read_world(shared_data(f"world-{kind}.json"))
    outcome, _ = replay(read_trace(shared_data(f"traces/{name}.csv")), policy, world)
    assert (outcome.cost, outcome.mean_wait_s) == pytest.approx(
        (float(row["cost"]), float(row["mean_wait_s"])), rel=0.1
    )


def test_a_wait_counts_only_beyond_what_the_job_allows():
    jobs = trace((0, 100, 1), (0, 100, 1), (0, 100, 1))
    assert replay(jobs, "idle-0")[0].late_share is None
    allowing = [replace(job, max_wait_s=wait_s) for job, wait_s in zip(jobs, (None, 40, 190), strict=True)]
    outcome, _ = replay(allowing, "idle-0")
    assert outcome.waits == {"0": 190, "1": 190, "2": 190}
    assert (outcome.mean_wait_s, outcome.mean_allowed_wait_s) == pytest.approx((340 / 3, 230 / 3))
    assert outcome.late_share == 0.5
