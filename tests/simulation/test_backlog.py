"""Jobs that can wait, from submission to bill. The sweep is 500 jobs of 20 minutes, beside four reserved nodes."""

import pytest

from scaling.config.configuration import Configuration
from scaling.simulation.replay import simulate
from scaling.simulation.setting import as_configured
from scaling.simulation.traces import TraceJob
from scaling.simulation.traces.jobs import Means
from tests.builders import A100, RESOURCE_ID
from tests.simulation.worlds import outage_world, replay, trace

HOUR, RUN_S, JOBS, RESERVED, PRICE = 3600, 1200, 500, 4, 3.673
WORK = JOBS * RUN_S / HOUR * PRICE
# The sweep comes after that, so that one job can have run before it.
START_S = HOUR


def sweep(hours, *, max_nodes=200, has_history=False, reserved=RESERVED, **fields):
    each = {"runtime_s": RUN_S, "cpus": 20, "gpus": 1, "name": "sweep"}
    jobs = [TraceJob(job_id="first", submit_s=0, **each)] if has_history else []
    jobs += [
        TraceJob(job_id=str(number), submit_s=START_S, max_wait_s=hours * HOUR, **each, **fields)
        for number in range(JOBS)
    ]
    group = {"template": "gpu", "vm_sizes": [A100], "max_nodes": max_nodes}
    if reserved:
        group |= {"pools": ["paid"], "reserved": {"paid": reserved}}
    cluster = {"resource_id": RESOURCE_ID, "groups": {"gpu": group}, "kubernetes": {}}
    configuration = Configuration.model_validate({"clusters": {"main": cluster}, "prices": {A100: {"regular": PRICE}}})
    setting = as_configured(configuration, configuration.clusters["main"], (), jobs)
    return simulate(jobs, setting.world, setting.scaler("auto", jobs))


def above_the_least(outcome, hours):
    """As a share of the work's price. A reserved node starts a job every 20 minutes, the last as the wait ends."""
    for_nothing = RESERVED * (hours * HOUR // RUN_S + 1)
    return (outcome.cost - WORK * (JOBS - for_nothing) / JOBS) / WORK


CASES = {
    "nothing known": {},
    "a loose time limit": {"time_limit_s": 12 * HOUR},
    "history, held": {"has_history": True, "means": Means.CHECK},
}


def test_with_time_enough_it_runs_on_the_reservation_alone():
    outcome = sweep(60, **CASES["a loose time limit"])
    assert (outcome.cost, outcome.late_share) == (0, 0)


@pytest.mark.parametrize("case", CASES)
def test_with_too_little_time_it_buys_little_more_than_it_must(case):
    outcome = sweep(24, **CASES[case])
    assert outcome.late_share == 0
    assert above_the_least(outcome, 24) <= 0.12


def test_it_buys_from_the_start_where_a_limit_leaves_no_other_way():
    outcome = sweep(24, max_nodes=7)
    assert outcome.late_share == 0
    assert above_the_least(outcome, 24) <= 0.12


def test_without_a_reservation_its_jobs_take_turns_on_a_few_nodes():
    outcome = sweep(24, reserved=0)
    assert outcome.late_share == 0
    assert outcome.cost <= 1.02 * WORK


@pytest.mark.parametrize(("outage_s", "priority"), [(2 * HOUR, "spot"), (20 * HOUR, "regular")])
@pytest.mark.parametrize("jobs", [1, 40])
def test_jobs_wait_out_a_spot_outage_if_they_can_and_are_in_time_if_not(outage_s, priority, jobs):
    world = outage_world(spot=dict.fromkeys("123", ((0, outage_s),)), checkpoint_s=1800)
    outcome, events = replay(trace(*[(0, HOUR)] * jobs, max_wait_s=4 * HOUR), world=world)
    priorities = {event["node"]: event["priority"] for event in events if event["event"] == "request"}
    assert {priorities[node] for event in events if event["event"] == "start" for node in event["nodes"]} == {priority}
    assert outcome.late_share == 0
