"""What a fleet's fault histories have found, each at its smallest."""

from dataclasses import replace
from datetime import timedelta

from scaling.fleet.assignments import LONGEST_SILENCE
from scaling.model.fleet import Custody
from scaling.model.jobs import Ending, JobRun
from scaling.store.job_log import JobLog
from scaling.store.names import RUNS_TABLE
from scaling.store.runs import Runs
from scaling.workloads.queue.inbox import QueueInbox
from tests.fleet_rig import FLEET
from tests.workloads.queue.cycles import NODE
from tests.workloads.queue.fleets import Step, held_in, report, running_in, two_clusters
from tests.workloads.queue.submitters import request

ONLY_WEST = {"clusters": ["west"], "home": "west"}


def step_without_east(rig):
    rig.clock.skip_to(rig.now + 2 * LONGEST_SILENCE)
    rig.at("west").cycle()
    rig.step()


def test_an_evicted_job_leaves_a_silent_cluster_that_has_claimed_it():
    rig = two_clusters()
    ticket = running_in(rig, "east", checkpoint_follows=True)
    step_without_east(rig)
    assert (rig.assignment("a").cluster, rig.assignment("a").custody) == ("east", Custody.CLAIMED)
    ticket = ticket.resubmit(evicted=True)
    step_without_east(rig)
    ticket.refresh()
    assert (rig.assignment("a").cluster, ticket.answer.cluster) == ("west", "west")


def test_a_restarted_submitters_old_hold_is_ended_before_the_row_names_another_cluster(monkeypatch):
    rig = two_clusters()
    old = request(rig, "a", fleet=FLEET, gpus=1)
    rig.step()
    rig.skip(seconds=5)
    request(rig, "a", fleet=FLEET, gpus=1)
    monkeypatch.setattr(QueueInbox, "send", lambda *_: None)  # as if the step had died there
    step_without_east(rig)
    old.refresh()
    assert (rig.assignment("a").cluster, old.answer.verdict) == ("west", "refused")


def test_the_answers_to_a_jobs_earlier_attempts_go_with_their_messages():
    rig = two_clusters()
    first = running_in(rig, "east")
    first.resubmit(evicted=True)
    rig.run(seconds=20)
    rig.skip(minutes=11)
    report(rig, "cancelled", fleet=FLEET)
    for _ in range(4):
        rig.run(seconds=1)
        rig.skip(minutes=6)
    assert not first.refresh()


def test_two_attempts_that_end_in_one_second_are_both_recorded():
    rig = two_clusters()
    first = JobRun(id="a", source="queue", ending=Ending.CANCELLED, ended_at=rig.now + timedelta(milliseconds=100))
    second = replace(first, ended_at=rig.now + timedelta(milliseconds=600))
    Runs(rig.storage.tables, "east").add([first, second, first])
    assert len(rig.runs()) == 2


def test_a_job_goes_on_elsewhere_when_the_cluster_with_its_data_has_left_the_fleet():
    rig = two_clusters()
    ticket = running_in(rig, "east", checkpoint_follows=True)
    rig.configure(fleet=ONLY_WEST)
    rig.run(seconds=15)
    ticket.resubmit(evicted=True)
    rig.step()
    assert rig.assignment("a").cluster == "west"
    assert rig.assignment("a").reason.endswith("east cannot take it: it is no longer in the fleet")


def test_a_cluster_that_has_left_the_fleet_stores_a_run_whose_row_has_been_closed():
    rig = two_clusters()
    running_in(rig, "east")
    rig.step()
    rig.configure(fleet=ONLY_WEST)
    report(rig, "finished", fleet=FLEET)
    rig.step()
    assert rig.assignment("a") is None
    rig.memory.broken = {RUNS_TABLE}
    rig.cycle()
    rig.memory.broken = set()
    rig.run(minutes=2)
    assert [run.id for run in rig.runs()] == ["a"]


def test_an_attempt_that_ends_after_its_hold_ran_out_is_taken_to_have_run_there():
    rig = two_clusters()
    ticket = held_in(rig, "west")
    rig.skip(minutes=16)
    started_at = rig.now
    rig.skip(minutes=1)
    ticket.resubmit(evicted=True)
    assert Step(rig).end().jobs["a"].last_ran_in == "west"
    assert Step(rig).jobs["a"].last_ran_in == "west"
    report(rig, "started", cluster="west", node_names=[NODE], at=started_at.isoformat())
    rig.step()
    assert not JobLog(rig.storage.tables, "west").read()
