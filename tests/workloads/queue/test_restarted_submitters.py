"""Of two submitters that wait for one job, only one is ever told to start."""

import json

import pytest

from scaling.client import InputError
from scaling.model.decision import ActionKind
from scaling.model.jobs import JobLocation
from scaling.model.placement import HELD, Destination, Steering
from scaling.model.pools import Priority
from scaling.runtime.answers import release_held_jobs
from scaling.workloads.queue.messages import Message
from tests.rig import CLUSTER, Rig
from tests.workloads.queue.cycles import HOUR_S, NODE, SPOT, Cycle, running_and_movable
from tests.workloads.queue.submitters import request


@pytest.fixture
def rig():
    return Rig({"gpu": {"pools": ["gpu"]}})


def test_a_restarted_submitter_takes_over_the_wait_and_the_first_is_told_so(rig):
    first = request(rig, "a", max_wait_s=HOUR_S)
    Cycle(rig).end()
    rig.skip(minutes=1)
    second = request(rig, "a", max_wait_s=HOUR_S)
    rig.skip(minutes=1)
    assert Cycle(rig).end().state_of() == (HELD, JobLocation.WAITING)
    Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    assert second.poll().destination == SPOT
    with pytest.raises(InputError, match="another `reply_key`"):
        first.poll()


@pytest.mark.parametrize("is_taken_back", [False, True])
def test_once_a_submitter_has_been_told_to_start_no_second_one_is(rig, is_taken_back):
    first = request(rig, "a", max_wait_s=HOUR_S)
    Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    if is_taken_back:
        Cycle(rig).say(ActionKind.HOLD)
    rig.skip(minutes=2)
    second = request(rig, "a", max_wait_s=HOUR_S)
    rig.skip(minutes=1)
    steering = HELD if is_taken_back else Steering(admitted_to=SPOT)
    assert Cycle(rig).end().state_of() == (steering, JobLocation.UNREPORTED)
    with pytest.raises(InputError, match="send `cancelled` and submit it again"):
        second.poll()
    Cycle(rig).say(ActionKind.ADMIT, destination=Destination(priority=Priority.REGULAR))
    assert first.poll().priority is Priority.REGULAR


@pytest.mark.parametrize("is_released", [False, True])
def test_nor_is_a_second_one_after_the_first_has_given_up_waiting(rig, is_released):
    first = request(rig, "a")
    Cycle(rig)
    if is_released:
        release_held_jobs(rig.storage.blobs, CLUSTER)
    else:
        rig.skip(minutes=15)
        first._send = lambda delayed: None
    assert first.poll().verdict == "start"
    rig.skip(minutes=1)
    second = request(rig, "a")
    Cycle(rig)
    rig.skip(minutes=1)
    Cycle(rig).end()
    with pytest.raises(InputError, match="another `reply_key`"):
        second.poll()


def test_nor_is_one_whose_message_comes_after_the_job_has_ended(rig):
    running_and_movable(rig)
    Cycle(rig)
    second = request(rig, "a", gpus=1)
    delayed, sent_at = json.loads(rig.memory.take("poolcast-jobs")), rig.now
    rig.skip(minutes=1)
    rig.send(Message(event="finished", job_id="a", at=rig.now).text())
    Cycle(rig).end()
    rig.deliver_late(delayed, sent_at)
    with pytest.raises(InputError, match="before the end"):
        second.poll()


def test_a_restarted_submitter_goes_on_with_its_old_key(rig):
    key = request(rig, "a").reply_key
    Cycle(rig).say(ActionKind.ADMIT, destination=SPOT)
    rig.skip(minutes=2)
    again = request(rig, "a", reply_key=key)
    Cycle(rig).end()
    assert again.poll().destination == SPOT


def test_a_running_job_whose_only_key_was_refused_is_not_moved(rig):
    rig.submit("a", movable=True)
    rig.start("a", NODE)
    rig.skip(minutes=1)
    request(rig, "a", movable=True)
    rig.skip(minutes=1)
    Cycle(rig).end()
    assert Cycle(rig).running["a"].steering is None
