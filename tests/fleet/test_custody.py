"""A job belongs to one cluster at a time, whatever order the step and the cycles come in."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.fleet.assignments import LONGEST_SILENCE
from scaling.fleet.ports import BoardError
from scaling.model.decision import ActionKind
from scaling.model.fleet import Custody
from scaling.model.jobs import JobLocation
from scaling.workloads.source import SourceError
from tests.builders import A100, actions, bought, gpu_job, node
from tests.fleet.clusters import REGULAR, cluster, held
from tests.fleet.parties import Parties

IDLE = (node("idle", "regular"),)


def given(settings=None, east=None, **fields):
    fleet = Parties(settings, east=east or cluster(nodes=IDLE), west=cluster())
    job = fleet.submit(held(), **fields)
    fleet.step()
    return fleet, job


def silence_east(fleet):
    fleet.now += LONGEST_SILENCE + timedelta(seconds=1)
    fleet.cycle("west")


def failing(error):
    def fail(*_):
        raise error

    return fail


def test_only_the_cluster_that_has_a_job_buys_for_it():
    fleet, job = given(east=cluster())
    assert (bought(fleet.cycle("east", job)), bought(fleet.cycle("west", job))) == ({A100: 1}, {})
    assert fleet.custody(job) == ("east", Custody.GIVEN)


def test_a_refused_job_is_returned_in_the_same_cycle_and_sent_on():
    fleet, job = given(east=cluster())
    fleet.snapshots["east"] = cluster(out=[REGULAR])[0]
    assert not fleet.cycle("east", job).results
    assert fleet.step().given_to == {"west"}
    assert fleet.inbox.jobs[job.id].sent_to == "west"
    assert [each.cluster for each in fleet.row(job).trail] == ["east", "east", "west"]


def test_a_silent_cluster_loses_a_job_that_it_has_not_claimed_and_cannot_start_it_afterwards():
    fleet, job = given()
    hanging = fleet.member("east")
    silence_east(fleet)
    fleet.step()
    assert not actions(fleet.cycle("east", job, member=hanging), ActionKind.ADMIT)
    assert fleet.custody(job) == ("west", Custody.GIVEN)


def test_a_silent_cluster_keeps_a_job_that_may_be_running():
    fleet, job = given()
    assert actions(fleet.cycle("east", job), ActionKind.ADMIT)
    silence_east(fleet)
    fleet.step()
    assert fleet.custody(job) == ("east", Custody.CLAIMED)


def test_a_job_that_starts_unaided_is_claimed_from_the_first():
    fleet, job = given(starts_unaided=True)
    silence_east(fleet)
    fleet.step()
    assert fleet.custody(job) == ("east", Custody.CLAIMED)


def test_a_cycle_that_hung_cannot_free_a_job_that_the_next_has_admitted_again():
    fleet, job = given()
    fleet.cycle("east", job)
    hanging = fleet.member("east")
    assert actions(fleet.cycle("east", job), ActionKind.ADMIT)
    fleet.cycle("east", job, member=hanging, halted="it is paused")
    assert fleet.custody(job) == ("east", Custody.CLAIMED)


def test_a_job_goes_nowhere_until_its_inbox_has_withdrawn_it():
    fleet, job = given()
    fleet.cycle("east", job, halted="it is paused")
    fleet.inbox.lets_go = False
    assert "being withdrawn from east" in fleet.step().unplaced[job.id]
    assert fleet.custody(job) == ("east", Custody.RETURNED)


def test_where_a_job_has_started_wins_over_its_row():
    fleet, job = given()
    fleet.inbox.change(job.id, started_in="west")
    fleet.step()
    assert fleet.custody(job) == ("west", Custody.CLAIMED)


def test_a_job_whose_sending_failed_is_sent_by_the_next_step():
    fleet = Parties(east=cluster())
    job = fleet.submit(held())
    fleet.inbox.send = failing(SourceError("timed out"))
    assert "timed out" in fleet.step().unplaced[job.id]
    del fleet.inbox.send
    fleet.step()
    assert fleet.inbox.jobs[job.id].sent_to == "east"


def test_a_row_is_closed_when_its_job_has_ended_but_not_while_its_inbox_is_unreadable():
    fleet, job = given()
    fleet.inbox.jobs.clear()
    fleet.inbox.read = failing(SourceError("timed out"))
    assert fleet.step().notes
    assert fleet.row(job)
    del fleet.inbox.read
    fleet.step()
    assert fleet.row(job) is None


@pytest.mark.parametrize("call", ["assignments", "swap"])
def test_while_the_board_fails_only_the_clusters_own_jobs_start(call):
    fleet, job = given(east=cluster(nodes=(*IDLE, node("other", "regular"))))
    own = gpu_job(steering=job.steering)
    setattr(fleet.board, call, failing(BoardError("timed out")))
    decision = fleet.cycle("east", job, own)
    assert [name for action in actions(decision, ActionKind.ADMIT) for name in action.jobs] == [own.id]
    assert fleet.board.quotes()["east"].closed_because


def test_a_job_that_may_be_running_keeps_its_nodes_whoever_has_it():
    fleet, job = given()
    unreported = replace(job, location=JobLocation.UNREPORTED)
    screened = fleet.member("west").screen(replace(fleet.snapshots["west"], jobs=(unreported,)))
    assert screened.jobs == (replace(unreported, steering=None),)


def test_a_teams_binding_and_the_jobs_own_both_hold():
    fleet = Parties({"teams": {"eu": {"regions": ["westus"]}}}, east=cluster(nodes=IDLE), west=cluster())
    bound, torn = fleet.submit(held(team="eu")), fleet.submit(held(team="eu"), regions=("eastus",))
    assert list(fleet.step().unplaced) == [torn.id]
    assert fleet.row(bound).cluster == "west"


def test_a_binding_that_comes_later_takes_a_waiting_job_back():
    fleet, job = given()
    fleet.inbox.change(job.id, regions=("westus",))
    fleet.step()
    assert fleet.row(job).cluster == "west"


@pytest.mark.parametrize(
    ("settings", "fields", "leaves"),
    [
        ({}, {}, False),
        ({}, {"checkpoint_follows": True}, True),
        ({"checkpoints_follow": True}, {}, True),
        ({"checkpoints_follow": True}, {"checkpoint_follows": False}, False),
        ({"checkpoints_follow": True}, {"stays_because": "it has finished completions"}, False),
    ],
)
def test_a_job_that_has_run_leaves_only_if_nothing_is_lost(settings, fields, leaves):
    fleet, job = given(settings)
    fleet.inbox.change(job.id, last_ran_in="east", **fields)
    fleet.cycle("east", job, halted="it is paused")
    fleet.step()
    assert (fleet.row(job).cluster == "west") is leaves


def test_a_step_takes_back_only_so_many_jobs_from_a_silent_cluster(monkeypatch):
    fleet = Parties(east=cluster(), west=cluster())
    jobs = [fleet.submit(held()) for _ in range(3)]
    fleet.step()
    silence_east(fleet)
    monkeypatch.setattr("scaling.fleet.step.MAX_JOBS_IN_A_STEP", 2)
    assert fleet.step().has_more
    assert sorted(map(fleet.custody, jobs)) == [("east", Custody.GIVEN), *[("west", Custody.GIVEN)] * 2]
    fleet.step()
    assert {fleet.custody(job) for job in jobs} == {("west", Custody.GIVEN)}
