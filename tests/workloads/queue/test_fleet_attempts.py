"""The attempts at a job of a fleet: each is recorded once, by its own cluster, and the next knows where it ran."""

from dataclasses import replace

import pytest

from scaling.client import InputError
from scaling.fleet.assignments import terms_of
from scaling.model.decision import ActionKind
from scaling.model.jobs import JobLocation
from scaling.model.placement import HELD
from scaling.store.job_log import JobLog
from scaling.workloads.source import Report
from tests.fleet_rig import FLEET
from tests.workloads.queue.cycles import A100, NODE, SPOT, Cycle
from tests.workloads.queue.fleets import (
    Step,
    admitted_in,
    held_in,
    nothing_is_left,
    pass_time,
    report,
    running_in,
    two_clusters,
)
from tests.workloads.queue.submitters import request


@pytest.fixture
def rig():
    return two_clusters()


def stored_runs(rig):
    return [(name, run.ending) for name in rig.regions for run in rig.at(name).runs()]


def test_the_cluster_that_ran_a_job_records_and_forgets_it(rig):
    running_in(rig, "west")
    report(rig, "finished", fleet=FLEET)
    assert not Step(rig).end().jobs
    assert (pass_time(rig, 3), stored_runs(rig), nothing_is_left(rig)) == ([("west", "finished")], [], True)


@pytest.mark.parametrize("was_given", [False, True])
def test_the_step_sees_out_a_job_that_never_started(rig, was_given):
    ticket = held_in(rig, "west") if was_given else request(rig, "a", fleet=FLEET)
    rig.skip(minutes=1)
    report(rig, "cancelled", fleet=FLEET)
    Step(rig).end()
    with pytest.raises(InputError, match="reported as ended"):
        ticket.poll()
    assert (pass_time(rig, 3), stored_runs(rig), nothing_is_left(rig)) == ([], [("east", "cancelled")], True)


def test_a_job_that_may_have_acted_on_a_start_stays_its_clusters_when_it_is_refused(rig):
    admitted_in(rig, "west")
    Cycle(rig, "west").say(ActionKind.HOLD)
    report(rig, "failed", fleet=FLEET)
    assert (pass_time(rig, 3), stored_runs(rig)) == ([("west", "failed")], [])


def test_a_job_with_no_cluster_expires_once_its_submitter_has_gone(rig):
    request(rig, "a", fleet=FLEET)
    Step(rig).end(a="all are full")
    rig.skip(hours=25)
    assert not Step(rig).end().jobs
    assert (stored_runs(rig), nothing_is_left(rig)) == ([("east", "expired")], True)


def test_the_step_closes_the_job_of_a_cluster_that_stays_down(rig):
    running_in(rig, "west")
    report(rig, "finished", fleet=FLEET)
    pass_time(rig, 2, clusters=["east"])
    assert stored_runs(rig) == []
    rig.skip(hours=6)
    pass_time(rig, 2, clusters=["east"])
    assert (pass_time(rig, 1), stored_runs(rig), nothing_is_left(rig)) == ([], [("west", "finished")], True)


def test_a_later_attempt_is_not_closed_over_the_unrecorded_run_of_another_cluster(rig):
    running_in(rig, "east").resubmit(evicted=True)
    Step(rig).send("west")
    Cycle(rig, "west").say(ActionKind.ADMIT, destination=SPOT)
    for event in ("started", "finished"):
        rig.skip(minutes=1)
        report(rig, event, cluster="west", node_names=[NODE])
    assert pass_time(rig, 3, clusters=["west"]) == []
    assert (pass_time(rig, 3), nothing_is_left(rig)) == ([("east", "failed"), ("west", "finished")], True)


@pytest.mark.parametrize("rounds_between", [0, 1, 3])
def test_a_resubmission_knows_where_it_ran_however_late_it_comes(rig, rounds_between):
    first = running_in(rig, "west")
    key = Step(rig).jobs["a"].key
    report(rig, "failed", cluster="west")
    pass_time(rig, rounds_between)
    rig.skip(seconds=1)
    second = request(rig, "a", fleet=FLEET, first_submitted_at=first.first_submitted_at)
    job = Step(rig).jobs["a"]
    assert (job.key, job.last_ran_in, job.sent_to, job.started_in) == (key, "west", None, None)
    # An attempt that never starts passes that on.
    rig.skip(seconds=1)
    second.resubmit()
    pass_time(rig, 3)
    assert Step(rig).jobs["a"].last_ran_in == "west"


def test_another_job_under_the_same_id_has_run_nowhere(rig):
    running_in(rig, "west")
    report(rig, "finished", fleet=FLEET)
    rig.skip(seconds=1)
    request(rig, "a", fleet=FLEET)
    assert Step(rig).jobs["a"].last_ran_in is None


@pytest.mark.parametrize(("follows", "goes_on_in"), [(None, None), (True, "east")])
def test_an_evicted_job_changes_region_only_if_its_checkpoint_follows(rig, follows, goes_on_in):
    second = running_in(rig, "west", checkpoint_follows=follows).resubmit(evicted=True)
    rig.fill("west", A100)
    rig.run(minutes=9)
    start = second.poll()
    assert ((start and start.cluster), bool(rig.at("east").machines())) == (goes_on_in, bool(follows))


def test_after_a_move_within_its_cluster_a_job_is_admitted_there(rig):
    ticket = running_in(rig, "west", movable=True)
    Cycle(rig, "west").say(ActionKind.MOVE, destination=SPOT)
    assert Cycle(rig, "west").jobs["a/next"].fleet_key == Step(rig).jobs["a"].key
    second = ticket.resubmit()
    assert Step(rig).jobs["a"].started_in == "west"
    Cycle(rig, "west").end()
    assert (second.poll().cluster, second.answer.destination) == ("west", SPOT)


def test_a_move_to_another_cluster_names_it_and_the_next_attempt_comes_held(rig):
    ticket = running_in(rig, "west", movable=True)
    assert not Cycle(rig, "west").say(ActionKind.MOVE, destination=replace(SPOT, cluster="east"))
    assert ticket.wait_for_move(0).cluster == "east"
    west, east = Cycle(rig, "west").end(), Cycle(rig, "east").end()
    assert (list(west.running), west.jobs, east.running, east.jobs) == (["a"], {}, {}, {})
    assert Step(rig).jobs["a"].started_in == "west"
    second = ticket.resubmit()
    assert (Cycle(rig, "west").end().jobs, second.poll()) == ({}, None)
    job = Step(rig).jobs["a"]
    assert (job.started_in, job.last_ran_in) == (None, "west")
    Step(rig).send("east")
    assert Cycle(rig, "east").state_of() == (HELD, JobLocation.WAITING)


def test_a_job_stays_in_its_cluster_until_its_pods_have_ended(rig):
    admitted_in(rig, "west")
    alive, ended = Report(announced={"a": 1}, announced_alive=frozenset({"a"})), Report(announced={"a": 1})
    for _ in range(4):
        assert not Cycle(rig, "west").end(alive).report.runs
        assert Step(rig).end().jobs["a"].started_in == "west"
        rig.skip(hours=12)
    Cycle(rig, "west").end(ended)
    assert (Step(rig).end().jobs, stored_runs(rig), nothing_is_left(rig)) == ({}, [], True)


@pytest.mark.parametrize("has_reported_an_end", [False, True])
def test_a_job_whose_pods_may_be_running_goes_nowhere_else(rig, has_reported_an_end):
    ticket = admitted_in(rig, "west", checkpoint_follows=True)
    Cycle(rig, "west").end(Report(announced={"a": 1}, announced_alive=frozenset({"a"})))
    rig.skip(minutes=1)
    if has_reported_an_end:
        ticket.resubmit(evicted=True)
    else:
        request(rig, "a", fleet=FLEET, gpus=1, checkpoint_follows=True)
    terms = terms_of(Step(rig).jobs["a"], rig.app.fleet(FLEET).settings)
    assert (terms.data_in, terms.allow("east", "eastus2")) == ("west", has_reported_an_end)


def test_a_reader_between_a_new_version_and_its_write_does_not_keep_what_it_saw(rig):
    running_in(rig, "west")
    report(rig, "finished", fleet=FLEET)
    west, merge = Cycle(rig, "west"), rig.memory.merge
    cache = {}

    def merge_after_a_reading(table, rows):
        JobLog(rig.storage.tables, FLEET, cache).read()
        merge(table, rows)

    rig.memory.merge = merge_after_a_reading
    west.end()
    (file,) = JobLog(rig.storage.tables, FLEET, cache).read()
    assert file.closure.cluster == "west"
