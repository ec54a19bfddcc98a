"""A job of a fleet is in one cluster at a time, and starts once, within its bindings."""

from datetime import timedelta

import pytest
from azure.core.exceptions import ServiceRequestError

from scaling.client import InputError
from scaling.model.decision import ActionKind
from scaling.model.fleet import Custody
from scaling.model.jobs import JobLocation
from scaling.model.placement import HELD
from scaling.runtime.answers import release_held_jobs
from scaling.store.ports import StorageError
from scaling.workloads.source import SourceError
from tests.fleet_rig import FLEET
from tests.workloads.queue.cycles import A100, NODE, SPOT, Cycle
from tests.workloads.queue.fleets import (
    Step,
    admitted_in,
    held_in,
    report,
    running_in,
    two_clusters,
)
from tests.workloads.queue.submitters import request


@pytest.fixture
def rig():
    return two_clusters()


def bind_team_to(rig, region):
    rig.configure(fleet={"teams": {"ml": {"regions": [region]}}})


def test_a_job_leaves_a_full_region_and_runs_in_the_other(rig):
    rig.fill("east", A100)
    ticket = request(rig, "a", fleet=FLEET, gpus=1)
    rig.run(minutes=20, until=ticket.poll)
    assert (ticket.answer.cluster, rig.assignment("a").custody) == ("west", Custody.CLAIMED)
    report(rig, "started", cluster="west", node_names=[machine.name for machine in rig.at("west").machines()])
    rig.run(minutes=2)
    report(rig, "finished", cluster="west")
    rig.run(minutes=1, until=lambda: rig.assignment("a") is None and rig.at("west").runs())
    (run,) = rig.at("west").runs()
    assert (run.vm_size, run.cost > 0, rig.at("east").runs(), rig.at("east").usable()) == (A100, True, [], [])


def test_only_the_cluster_that_has_a_job_reports_it(rig):
    ticket = request(rig, "a", fleet=FLEET, gpus=1, regions=["West US 3", "eastus2"], checkpoint_follows=True)
    job = Step(rig).jobs["a"]
    assert (job.regions, job.checkpoint_follows, job.sent_to) == (("eastus2", "westus3"), True, None)
    assert not Cycle(rig, "east").end().jobs
    Step(rig).send("west")
    west = Cycle(rig, "west")
    assert (west.state_of(), west.jobs["a"].fleet_key) == ((HELD, JobLocation.WAITING), job.key)
    assert (Cycle(rig, "east").jobs, Step(rig).jobs["a"].sent_to, ticket.poll()) == ({}, "west", None)
    assert ticket.answer.reason == "given to west: it is cheapest"
    west.say(ActionKind.ADMIT, destination=SPOT)
    assert (ticket.poll().cluster, Step(rig).jobs["a"].started_in) == ("west", "west")
    assert NODE in west.source.in_use([NODE], rig.now)
    report(rig, "started", fleet=FLEET, node_names=[NODE])
    assert (Cycle(rig, "west").running["a"].fleet_key, Cycle(rig, "east").running) == (job.key, {})


@pytest.mark.parametrize("start_comes_first", [True, False])
def test_of_a_start_and_a_withdrawal_only_the_first_is_written(rig, start_comes_first):
    ticket = held_in(rig, "east")
    east, step = Cycle(rig, "east"), Step(rig)
    if start_comes_first:
        assert not east.say(ActionKind.ADMIT, destination=SPOT)
        assert (step.withdraw(), Step(rig).withdraw()) == (False, False)
        with pytest.raises(SourceError, match="has changed"):
            Step(rig).send("west")
    else:
        assert step.withdraw()
        step.send("west")
        assert east.say(ActionKind.ADMIT, destination=SPOT).keys() == {"a"}
        assert east.source.let_through(rig.now, lambda: None) == []
    ticket.poll()
    assert (ticket.answer.verdict, ticket.answer.cluster) == (
        ("start", "east") if start_comes_first else ("hold", "west")
    )


def test_a_start_that_was_taken_back_keeps_the_job_until_its_submitter_says_that_it_waits(rig):
    ticket = admitted_in(rig, "east")
    Cycle(rig, "east").say(ActionKind.HOLD)
    rig.skip(minutes=3)
    assert (Step(rig).jobs["a"].started_in, Step(rig).withdraw()) == ("east", False)
    assert ticket.poll() is None
    assert (Step(rig).jobs["a"].started_in, Step(rig).withdraw()) == (None, True)


def test_a_restarted_submitter_is_sent_elsewhere_only_once_the_first_cannot_be_told_to_start(rig):
    first = held_in(rig, "east")
    east = Cycle(rig, "east")
    rig.skip(seconds=5)
    second = held_in(rig, "west")
    assert east.say(ActionKind.ADMIT, destination=SPOT).keys() == {"a"}
    Cycle(rig, "west").say(ActionKind.ADMIT, destination=SPOT)
    assert second.poll().cluster == "west"
    with pytest.raises(InputError, match="another `reply_key`"):
        first.poll()


def test_a_restarted_submitter_does_not_take_over_a_hold_that_may_have_run_out(rig):
    held_in(rig, "east")
    rig.skip(minutes=10)
    request(rig, "a", fleet=FLEET, gpus=1)
    rig._take_in_job_messages()
    rig.skip(minutes=6)
    assert Step(rig).jobs["a"].started_in == "east"


def test_a_second_submitter_with_another_binding_is_refused(rig):
    first = held_in(rig, "east", user="u")
    rig.skip(seconds=5)
    second = request(rig, "a", fleet=FLEET, gpus=1, user="u", regions=["westus3"])
    rig.skip(minutes=1)
    assert Cycle(rig, "east").end().state_of() == (HELD, JobLocation.WAITING)
    assert first.poll() is None
    with pytest.raises(InputError, match="id of its own"):
        second.poll()


def test_a_job_with_no_cluster_is_told_why_and_waits_whatever_becomes_of_the_app(rig):
    ticket = held_in(rig, "east")
    for why in ("all are full", "all are full", "all are paused"):
        Step(rig).end(a=why)
        assert (ticket.poll(), ticket.answer.reason, ticket.answer.cluster) == (None, why, None)
        assert ticket.answer.expires_at == rig.now + timedelta(minutes=15)
        rig.skip(minutes=6)
    unanswered = request(rig, "b", fleet=FLEET)
    rig.skip(hours=5)
    assert release_held_jobs(rig.storage.blobs, "east") == []
    assert (ticket.poll(), unanswered.poll()) == (None, None)
    Step(rig).send("west")
    assert Cycle(rig, "west").state_of() == (HELD, JobLocation.WAITING)


def test_with_the_app_down_a_job_starts_where_its_hold_says_and_goes_nowhere_else(rig):
    ticket = held_in(rig, "west")
    rig.skip(minutes=14)
    assert (ticket.poll(), Step(rig).withdraw()) == (None, False)
    rig.skip(minutes=1)
    assert (ticket.poll().verdict, ticket.answer.cluster) == ("start", "west")
    assert (Step(rig).jobs["a"].started_in, rig.rejected()) == ("west", [])
    assert Cycle(rig, "west").state_of() == (None, JobLocation.UNREPORTED)


def test_a_submitter_does_not_act_on_a_hold_that_it_cannot_read_again(rig):
    def down(_):
        raise ServiceRequestError("no answer")

    ticket = held_in(rig, "east")
    ticket.poll()
    Step(rig).send("west")
    working, ticket._read = ticket._read, down
    rig.skip(minutes=20)
    assert ticket.poll() is None
    ticket._read = working
    assert ticket.poll().cluster == "west"


def test_release_lets_a_job_start_in_the_cluster_that_has_it(rig):
    ticket = held_in(rig, "west")
    assert [release_held_jobs(rig.storage.blobs, cluster) for cluster in ("east", "west")] == [[], ["a"]]
    assert (ticket.poll().cluster, Step(rig).jobs["a"].started_in) == ("west", "west")


def test_release_does_not_overwrite_a_start_for_another_cluster(rig):
    ticket, swap = held_in(rig, "east"), rig.memory.swap

    def after_a_handover(*arguments):
        del rig.memory.swap
        Step(rig).send("west")
        Cycle(rig, "west").say(ActionKind.ADMIT, destination=SPOT)
        return swap(*arguments)

    rig.memory.swap = after_a_handover
    assert (release_held_jobs(rig.storage.blobs, "east"), ticket.poll().cluster) == ([], "west")


def test_nothing_starts_a_job_in_a_region_that_its_team_has_since_been_barred_from(rig):
    ticket = held_in(rig, "east", team="ml")
    bind_team_to(rig, "westus3")
    east = Cycle(rig, "east")
    assert "bound to westus3" in east.say(ActionKind.ADMIT, destination=SPOT)["a"]
    assert east.source.let_through(rig.now, lambda: None) == []
    east.end()
    assert release_held_jobs(rig.storage.blobs, "east") == []
    Step(rig).send("east")
    rig.skip(hours=1)
    assert (ticket.poll(), Cycle(rig, "east").state_of()) == (None, (HELD, JobLocation.WAITING))


def test_nor_does_the_last_word_to_one_whose_hold_has_run_out(rig):
    ticket = held_in(rig, "east", team="ml")
    bind_team_to(rig, "westus3")
    rig.skip(minutes=20)
    Cycle(rig, "east").end()
    assert not Step(rig).withdraw()
    rig.skip(minutes=3)
    assert ticket.poll() is None
    assert Step(rig).withdraw()


def test_a_cluster_that_cannot_read_the_answers_does_not_take_its_nodes_for_idle(rig):
    def fail(container):
        raise StorageError("no such container")

    running_in(rig, "west")
    Cycle(rig, "west")
    rig.memory.versions = fail
    with pytest.raises(SourceError):
        Cycle(rig, "west")
