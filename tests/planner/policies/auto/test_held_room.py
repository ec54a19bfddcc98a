from dataclasses import replace
from datetime import timedelta

from scaling.model.arrivals import Arrivals, ArrivalStream
from scaling.model.availability import Availability, availability_key
from scaling.model.capacity import Hold
from scaling.model.decision import ActionKind
from scaling.model.nodes import NodeState
from scaling.model.placement import HELD, Flexibility
from scaling.model.pools import Priority
from scaling.model.reasons import KeptNodes, NodeCode, NodeReason
from scaling.model.snapshot import PlannerMemory
from tests.builders import A100, NOW, actions, ago, builtin_catalog, gpu_job, node, shape
from tests.planner.test_admission import admitted
from tests.planner.test_moves import HOUR, SPOT_NODE, TRAIN, asked_for, moved, plan_for, running

SPOT, REGULAR = Priority.SPOT, Priority.REGULAR
DEAR_NODE = node("dear", "regular")
PATIENT = Flexibility(max_wait_s=8 * HOUR)


def held(name, run_s, **fields):
    return gpu_job(**{"id": name, "steering": HELD, "expected_runtime_s": run_s, "checkpoint_s": 1800, **fields})


def spot_seen(*sightings):
    """From pairs of minutes ago, and whether spot was to be had."""
    known = Availability(at=ago(days=1))
    for minutes, up in sightings:
        known = known.observed("", ago(minutes=minutes), up=up)
    return {availability_key(builtin_catalog().get(A100), SPOT): known}


def test_a_long_job_leaves_the_dear_node_to_a_short_one():
    jobs = [held("long", 20 * HOUR, submitted_at=ago(minutes=1))]
    alone = plan_for(DEAR_NODE, jobs=jobs)
    assert (admitted(alone), asked_for(alone)) == ({}, {"spot": 1})
    assert admitted(plan_for(DEAR_NODE, jobs=[held("short", 300)])) == {"short": REGULAR}


def test_a_job_that_passes_over_a_dear_node_has_no_other_bought():
    out = [Hold(code="AllocationFailed", until=NOW + timedelta(minutes=1), priority=SPOT)]
    arriving = replace(DEAR_NODE, state=NodeState.ARRIVING)
    assert not asked_for(plan_for(arriving, jobs=[held("long", 20 * HOUR, nodes=1)], holds=out))


def test_cheap_room_comes_first():
    assert admitted(plan_for(DEAR_NODE, SPOT_NODE, jobs=[held("short", 300)])) == {"short": SPOT}


def test_a_job_that_can_be_moved_does_not_wait_for_spot():
    out = [Hold(code="AllocationFailed", until=NOW + timedelta(minutes=2), priority=SPOT)]
    fields = {"holds": out, "availability": spot_seen((0, False))}
    long = held("long", 20 * HOUR)
    movable = replace(long, flexibility=Flexibility(movable=True))
    assert not asked_for(plan_for(jobs=[long], **fields))
    assert asked_for(plan_for(jobs=[movable], **fields)) == {"regular": 1}
    assert not asked_for(plan_for(jobs=[replace(movable, immovable_because="it would use up a retry")], **fields))


def test_a_job_that_can_wait_takes_a_dear_node_only_if_that_is_paid_for_anyway():
    large = running(replace(TRAIN, flexibility=Flexibility(), shape=shape(gpus=1)), in_pool="large")
    assert admitted(plan_for(large, jobs=[held("short", 600, flexibility=PATIENT)])) == {"short": REGULAR}
    assert not admitted(plan_for(large, jobs=[held("long", 20 * HOUR, flexibility=PATIENT)]))
    assert not admitted(plan_for(DEAR_NODE, jobs=[held("short", 600, flexibility=PATIENT)]))


def with_a_spare(arrivals):
    stream = ArrivalStream(
        times_s=tuple(int(NOW.timestamp()) - 600 * (arrivals - each) for each in range(arrivals)),
        amounts=(TRAIN.shape.resources.worth,) * arrivals,
        counted=((int(NOW.timestamp()) - 600, 1),),
        mix=((TRAIN.shape, TRAIN.shape.resources.worth),),
        jobs=1,
        places=1,
        asked=TRAIN.shape.resources.worth,
    )
    kept = KeptNodes(nodes=("cheap",), stays=NodeReason(NodeCode.HEADROOM, ""))
    return PlannerMemory(kept_nodes=(kept,), arrivals=Arrivals(streams=(stream,)))


def test_a_spare_is_not_left_while_there_is_too_little_history_to_buy_one():
    patient = plan_for(SPOT_NODE, jobs=[held("train", HOUR, flexibility=PATIENT)], memory=with_a_spare(7))
    assert (admitted(patient), asked_for(patient)) == ({"train": SPOT}, {})


def test_a_spare_is_left_for_the_jobs_that_cannot_wait():
    memory = with_a_spare(8)
    patient = plan_for(SPOT_NODE, jobs=[held("train", HOUR, flexibility=PATIENT)], memory=memory)
    assert (admitted(patient), asked_for(patient)) == ({}, {"spot": 1})
    assert admitted(plan_for(SPOT_NODE, jobs=[held("train", HOUR)], memory=memory)) == {"train": SPOT}


def test_a_job_is_not_moved_to_a_zone_that_has_only_just_come_back():
    long = running(replace(TRAIN, expected_runtime_s=100 * HOUR))
    dear_waiting = {"top": {"auto": {"wait_price_per_hour": 20}}}
    young = plan_for(long, SPOT_NODE, availability=spot_seen((8, False), (7, True)), **dear_waiting)
    steady = plan_for(long, SPOT_NODE, availability=spot_seen(*((m, True) for m in range(600, 0, -5))), **dear_waiting)
    assert (moved(young), moved(steady)) == ([], ["train"])


def test_a_zone_that_is_out_is_asked_less_often_for_work_in_no_hurry():
    patient = [held("train", HOUR, flexibility=PATIENT)]
    assert not actions(plan_for(jobs=patient, availability=spot_seen((3, False))), ActionKind.SCALE_UP)
    assert asked_for(plan_for(jobs=patient, availability=spot_seen((7, False)))) == {"spot": 1}
