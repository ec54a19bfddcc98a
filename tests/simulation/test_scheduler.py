"""The simulated scheduler and its source, which judge the promises and so need a judge of their own."""

from itertools import product

import pytest

from scaling.model.jobs import Ending
from scaling.model.nodes import CordonState
from scaling.model.placement import Flexibility
from scaling.simulation.scheduler import Scheduler, SchedulerNode
from scaling.simulation.source import EPOCH, SimulatedSource, time_at
from scaling.simulation.traces import TraceJob

OPEN, AVOIDED, CLOSED, DELETING, FOREIGN = CordonState


def with_nodes(names):
    scheduler = Scheduler()
    for name in names:
        scheduler.add(SchedulerNode(name=name, pool="cpu", vm_size="small", capacity=(4, 4096, 0), ready=True))
    return scheduler, SimulatedSource(scheduler, "kubernetes")


def start(scheduler, **jobs):
    """Submits the jobs, and returns the nodes of all that start."""
    for job_id, fields in jobs.items():
        scheduler.submit(TraceJob(job_id=job_id, submit_s=scheduler.now, **{"runtime_s": 100, "cpus": 1} | fields))
    return {run.job.job_id: "".join(run.node_names) for run in scheduler.schedule()}


def test_jobs_spread_over_the_nodes_and_a_misfit_holds_up_no_other():
    scheduler, _ = with_nodes("ab")
    started = start(scheduler, first={"cpus": 2}, gang={"cpus": 3, "nodes": 2}, second={}, third={})
    assert started == {"first": "a", "second": "b", "third": "b"}
    scheduler.advance(100)
    assert start(scheduler) == {"gang": "ab"}


@pytest.mark.parametrize("cordon", [AVOIDED, CLOSED, DELETING, FOREIGN])
def test_an_avoided_node_is_taken_last_and_any_other_cordon_keeps_jobs_off(cordon):
    scheduler, _ = with_nodes("ab")
    scheduler.set_cordon(scheduler.nodes["a"], cordon)
    assert start(scheduler, first={"cpus": 2}, second={"cpus": 2}) == {"first": "b", "second": "b"}
    assert start(scheduler, third={}) == ({"third": "a"} if cordon is AVOIDED else {})


def test_a_node_is_deleted_only_from_closed_and_somebody_else_s_cordon_never_moves():
    usual = {OPEN, AVOIDED, CLOSED}
    allowed = {*product(usual, usual), (CLOSED, DELETING), (DELETING, DELETING), (DELETING, CLOSED)}
    for present, wanted in product(CordonState, repeat=2):
        scheduler, source = with_nodes("a")
        scheduler.set_cordon(scheduler.nodes["a"], present)
        is_allowed = (present, wanted) in allowed
        assert source.set_cordon("a", wanted) is is_allowed
        assert source.read({}, EPOCH).nodes["a"].cordon is (wanted if is_allowed else present)


def test_an_evicted_service_starts_again_elsewhere_for_the_rest_of_its_time():
    scheduler, source = with_nodes("ab")
    assert start(scheduler, web={"service": True, "evictable": True}) == {"web": "a"}
    assert [each.id for each in source.read({}, EPOCH).nodes["a"].occupancy.movable] == ["web"]
    scheduler.advance(30)
    source.set_cordon("a", CLOSED)
    source.evict("a")
    assert [(job.id, job.submitted_at) for job in source.read({}, EPOCH).jobs] == [("web", time_at(30))]
    assert (start(scheduler), source.in_use("a", EPOCH), scheduler.next_end_s) == ({"web": "b"}, {}, 100)
    scheduler.advance(100)
    assert source.read({}, EPOCH).runs == ()


@pytest.mark.parametrize(
    ("beside", "cordon"),
    [({}, CLOSED), ({"service": True}, CLOSED), ({"service": True, "evictable": True}, OPEN)],
    ids=["a job", "a pinned service", "an open node"],
)
def test_nothing_is_evicted_from_a_node_that_stays(beside, cordon):
    scheduler, source = with_nodes("a")
    start(scheduler, web={"service": True, "evictable": True}, other=beside)
    source.set_cordon("a", cordon)
    source.read({}, EPOCH)
    source.evict("a")
    assert list(scheduler.nodes["a"].running) == ["web", "other"]


def test_a_node_that_was_taken_out_is_not_listed_and_takes_no_job():
    scheduler, source = with_nodes("a")
    source.deregister(["a"], EPOCH)
    assert (source.read({}, EPOCH).nodes, start(scheduler, job={})) == ({}, {})


def test_a_run_is_reported_until_its_reader_s_memory_has_passed_it():
    scheduler, source = with_nodes("a")
    start(scheduler, lost={}, done={})
    scheduler.advance(40)
    scheduler.stop(scheduler.running["lost"], failed=True)
    scheduler.advance(500)
    report = source.read({}, EPOCH)
    ends = [(run.id, run.ending, run.runtime_s) for run in report.runs]
    assert ends == [("lost", Ending.FAILED, 40), ("done", Ending.FINISHED, 100)]
    assert (source.read({}, EPOCH).runs, source.read(report.memory, EPOCH).runs) == (report.runs, ())


def test_the_source_reports_what_waiting_and_running_jobs_allow():
    scheduler, source = with_nodes("a")
    start(scheduler, runs={"cpus": 4, "movable": True}, waits={"max_wait_s": 60})
    report = source.read({}, EPOCH)
    assert report.jobs[0].flexibility == Flexibility(max_wait_s=60)
    assert report.nodes["a"].occupancy.running[0].flexibility == Flexibility(movable=True)
