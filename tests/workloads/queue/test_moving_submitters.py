"""A submitter's running job is told to move, and is submitted again."""

import json

import pytest

from scaling.model.decision import ActionKind
from scaling.model.jobs import JobLocation
from scaling.model.placement import HELD, Steering
from scaling.workloads.merge import QUEUE
from tests.builders import NOW
from tests.rig import Rig
from tests.workloads.queue.cycles import NODE, SPOT, Cycle, running_and_movable
from tests.workloads.queue.submitters import request


@pytest.fixture
def rig():
    return Rig({"gpu": {"pools": ["gpu"]}})


def test_a_move_keeps_both_nodes_until_the_submitter_has_stopped_the_job(rig):
    ticket = running_and_movable(rig)
    cycle = Cycle(rig).end()
    assert (cycle.running["a"].grace_s, cycle.running["a"].source) == (120, QUEUE)
    assert ticket.wait_for_move(0) is None
    assert not cycle.say(ActionKind.MOVE, destination=SPOT)
    assert ticket.wait_for_move(0).destination == SPOT

    cycle = Cycle(rig).end()
    assert cycle.running["a"].steering is None
    assert NODE in cycle.source.in_use([NODE], rig.now)
    assert (cycle.jobs["a/next"].work_id, cycle.jobs["a/next"].steering) == ("a", Steering(admitted_to=SPOT))
    assert not cycle.say(ActionKind.HOLD, "a/next")

    rig.skip(minutes=2)
    second, admitted = ticket.resubmit(), Steering(admitted_to=SPOT)
    cycle = Cycle(rig).end()
    assert (cycle.running, list(cycle.jobs), cycle.state_of()) == ({}, ["a"], (admitted, JobLocation.WAITING))
    assert cycle.jobs["a"].flexibility.first_submitted_at == NOW
    assert second.poll().destination == SPOT
    assert Cycle(rig).state_of() == (admitted, JobLocation.UNREPORTED)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_moved_job_is_held_if_its_room_has_gone_or_is_no_longer_kept(rig, is_late):
    ticket = running_and_movable(rig)
    Cycle(rig).say(ActionKind.MOVE, destination=SPOT)
    rig.skip(minutes=18 if is_late else 1)
    second = ticket.resubmit()
    cycle = Cycle(rig)
    if not is_late:
        cycle.say(ActionKind.HOLD)
    cycle.end()
    assert (second.poll(), Cycle(rig).state_of()) == (None, (HELD, JobLocation.WAITING))


def test_a_move_that_is_ignored_stops_nothing_and_is_not_asked_for_again(rig):
    ticket = running_and_movable(rig)
    Cycle(rig).say(ActionKind.MOVE, destination=SPOT)
    rig.skip(minutes=18)
    cycle = Cycle(rig).end()
    assert (cycle.jobs, ticket.wait_for_move(0)) == ({}, None)
    assert "has not acted" in cycle.running["a"].immovable_because
    assert cycle.say(ActionKind.MOVE, destination=SPOT).keys() == {"a"}


@pytest.mark.parametrize("kind", [ActionKind.MOVE, ActionKind.HOLD])
def test_a_running_job_that_is_not_movable_is_told_nothing(rig, kind):
    ticket = request(rig, "a")
    Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    rig.start("a", NODE)
    assert Cycle(rig).say(kind, destination=SPOT).keys() == {"a"}
    assert ticket.poll().verdict == "start"


def test_a_resubmission_that_overtakes_the_end_is_not_refused(rig):
    ticket = running_and_movable(rig)
    Cycle(rig)
    second = ticket.resubmit(evicted=True)
    end = json.loads(rig.memory.take("poolcast-jobs"))
    Cycle(rig).end()
    rig.deliver_late(end, rig.now)
    assert Cycle(rig).end().state_of() == (HELD, JobLocation.WAITING)
    assert second.poll() is None
