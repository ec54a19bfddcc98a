from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.availability import EvictedJob
from scaling.model.capacity import Hold
from scaling.model.decision import ActionKind
from scaling.model.jobs import RunningJob
from scaling.model.nodes import CordonState, NodeState, Occupancy
from scaling.model.placement import HELD, Destination, Flexibility, Steering
from scaling.model.pools import Priority
from scaling.model.reasons import ReasonCode
from scaling.planner.allowance import Allowances
from scaling.planner.context import PlanContext
from tests.builders import A100, A100_X2, NOW, actions, ago, decide, gpu_job, named, node, pool, scene, shape

HOUR = 3600
POOLS = [pool("regular", A100), pool("large", A100_X2), pool("spot", A100, priority=Priority.SPOT)]
GROUP = {"pools": ["regular", "large", "spot"], "make_pools": False, "priorities": ["spot", "regular"]}
TRAIN = RunningJob(
    id="train",
    shape=shape(gpus=1),
    started_at=ago(hours=1),
    expected_runtime_s=10 * HOUR,
    checkpoint_s=1800,
    flexibility=Flexibility(movable=True),
    steering=Steering(admitted_to=Destination(priority=Priority.REGULAR)),
)
SPOT_NODE = node("cheap", "spot")


def running(*jobs, name="dear", in_pool="regular", **occupancy):
    return node(name, in_pool, occupancy=Occupancy(running=jobs, **occupancy))


def plan_for(*nodes, group=None, pools=POOLS, **fields):
    pools = [replace(each, count=sum(one.pool == each.name for one in nodes)) for each in pools]
    return decide({"gpu": GROUP | (group or {})}, pools, nodes=list(nodes), daemons=(), **fields)


def moved(decision):
    return [name for action in actions(decision, ActionKind.MOVE) for name in action.placement.jobs]


def asked_for(decision):
    return {action.pool: action.count for action in actions(decision, ActionKind.SCALE_UP)}


def test_the_cheap_node_comes_first_and_is_kept_for_the_job():
    first = plan_for(running(TRAIN))
    assert (asked_for(first), moved(first)) == ({"spot": 1}, [])
    assert "moving train ($0.68 against $3.67 an hour" in first.actions[0].reason
    second = plan_for(running(TRAIN), replace(SPOT_NODE, state=NodeState.ARRIVING), memory=first.memory)
    assert not second.actions
    third = plan_for(running(TRAIN), replace(SPOT_NODE, cordon=CordonState.CLOSED), memory=second.memory)
    assert (named(third, ActionKind.REOPEN), named(third, ActionKind.CLOSE)) == (["cheap"], ["dear"])
    move = third.actions[-1]
    assert (move.kind, move.placement.destination.priority) == (ActionKind.MOVE, Priority.SPOT)
    assert "$0.68 against $3.67 an hour" in move.reason


@pytest.mark.parametrize(
    "fields",
    [
        {"flexibility": Flexibility()},
        {"expected_runtime_s": HOUR + 60, "time_limit_s": HOUR + 300},
        {"expected_runtime_s": 2 * HOUR, "grace_s": HOUR},
        {"flexibility": Flexibility(movable=True, max_wait_s=60)},
    ],
    ids=["not movable", "about to end", "slow to stop", "would be late"],
)
def test_a_job_is_left_alone(fields):
    job = replace(TRAIN, **fields)
    assert not moved(plan_for(running(job), SPOT_NODE))
    assert not asked_for(plan_for(running(job)))


@pytest.mark.parametrize(
    ("dear", "fields", "why"),
    [
        (running(replace(TRAIN, immovable_because="it would use up a retry")), {}, "use up a retry"),
        (running(replace(TRAIN, steering=None)), {}, "no means"),
        (running(replace(TRAIN, team="ml")), {"spent_teams": {"ml": "spent"}}, "budget"),
        (running(TRAIN, pins=("pod db-0 has no controller",)), {}, "other pods"),
        (running(TRAIN, replace(TRAIN, id="other", flexibility=Flexibility()), in_pool="large"), {}, "not movable"),
    ],
)
def test_a_movable_job_that_is_not_moved_is_told_why(dear, fields, why):
    decision = plan_for(dear, SPOT_NODE, replace(SPOT_NODE, name="cheap-2"), **fields)
    (note,) = (note for note in decision.notes if note.code is ReasonCode.NOT_MOVED)
    assert (moved(decision), note.subject) == ([], "train")
    assert why in note.text


def test_nothing_moves_while_a_source_is_unreadable_or_to_spot_that_is_only_a_fallback():
    assert not moved(plan_for(running(TRAIN), SPOT_NODE, unknown=("the queue",)))
    assert not moved(plan_for(running(TRAIN), SPOT_NODE, group={"priorities": ["regular", "spot"]}))


def test_a_waiting_job_gets_the_cheap_room_first():
    decision = plan_for(running(TRAIN), SPOT_NODE, jobs=[gpu_job(steering=HELD, expected_runtime_s=600)])
    assert (moved(decision), asked_for(decision)) == ([], {"spot": 1})


def test_no_dear_node_is_bought_for_a_move_while_spot_is_out():
    hold = Hold(code="AllocationFailed", until=NOW + timedelta(minutes=4), priority=Priority.SPOT)
    decision = plan_for(running(TRAIN), holds=[hold])
    assert (decision.actions, decision.requeue_at) == ((), hold.until)


@pytest.mark.parametrize(
    "members",
    [[replace(TRAIN, shape=shape(gpus=1, nodes=2))] * 2, [replace(TRAIN, id=name, gang="g") for name in "ab"]],
    ids=["one job", "pods"],
)
def test_a_gang_is_moved_whole(members):
    dear = [running(member, name=f"dear-{number}") for number, member in enumerate(members)]
    half = plan_for(*dear, SPOT_NODE)
    assert (asked_for(half), moved(half), named(half, ActionKind.CLOSE)) == ({"spot": 1}, [], [])
    whole = plan_for(*dear, SPOT_NODE, replace(SPOT_NODE, name="cheap-2"))
    assert moved(whole) == sorted({member.id for member in members})


def test_a_job_moves_to_an_unused_reservation_even_from_spot():
    pools, group = [*POOLS, pool("paid", A100)], {"pools": [*GROUP["pools"], "paid"], "reserved": {"paid": 1}}
    on_spot = running(TRAIN, in_pool="spot")
    assert asked_for(plan_for(on_spot, group=group, pools=pools)) == {"paid": 1}
    (move,) = actions(plan_for(on_spot, node("free", "paid"), group=group, pools=pools), ActionKind.MOVE)
    assert (move.placement.destination.priority, move.placement.destination.vm_size) == (Priority.REGULAR, A100)
    assert not plan_for(running(TRAIN, in_pool="paid"), group=group, pools=pools).actions


def test_a_move_that_did_not_take_is_repeated_ever_later():
    job, memory, minutes = replace(TRAIN, expected_runtime_s=100 * HOUR), plan_for().memory, []
    for minute in range(0, 480, 30):
        decision = plan_for(running(job), SPOT_NODE, memory=memory, now=NOW + timedelta(minutes=minute))
        memory = decision.memory
        minutes += [minute] * len(moved(decision))
    assert minutes == [0, 60, 180, 420]


def test_a_job_that_was_evicted_after_its_move_may_move_again():
    first = plan_for(running(TRAIN), SPOT_NODE)
    evicted = {"train": EvictedJob(at=NOW + timedelta(minutes=20), times=1, longest_s=1200, total_s=1200)}
    again = running(replace(TRAIN, started_at=NOW + timedelta(minutes=30)))
    assert moved(plan_for(again, SPOT_NODE, memory=first.memory, evicted_jobs=evicted, now=NOW + timedelta(minutes=40)))


def test_a_move_whose_room_never_comes_is_given_up():
    first = plan_for(running(TRAIN))
    given_up = plan_for(running(TRAIN), memory=first.memory, now=NOW + timedelta(minutes=40))
    assert not asked_for(plan_for(running(TRAIN), memory=given_up.memory, now=NOW + timedelta(minutes=41)))


def test_the_work_before_a_move_does_not_count_as_waiting():
    flexibility = Flexibility(movable=True, max_wait_s=2 * HOUR)
    first = plan_for(running(replace(TRAIN, flexibility=flexibility)), SPOT_NODE)
    next_attempt = gpu_job(work_id="train", flexibility=flexibility, submitted_at=TRAIN.started_at)
    context = PlanContext(*scene({"gpu": GROUP}, POOLS, memory=first.memory))
    assert Allowances(context).latest_start(next_attempt) == NOW + timedelta(hours=2)


def test_while_the_job_stops_its_old_node_stays_closed_and_its_new_one_is_its_own():
    first = plan_for(running(TRAIN), SPOT_NODE)
    stopping = replace(running(replace(TRAIN, steering=None)), cordon=CordonState.CLOSED)
    other = running(replace(TRAIN, id="other"), name="dear-2")
    second = plan_for(stopping, other, SPOT_NODE, memory=first.memory, now=NOW + timedelta(minutes=10))
    assert [action.kind for action in second.actions] == [ActionKind.SCALE_UP]


def test_a_move_is_under_way_while_pods_that_share_their_work_and_started_apart_are_stopping():
    first_pod = replace(TRAIN, gang="g", work_id="train")
    second_pod = replace(first_pod, id="second", started_at=ago(minutes=59))
    nodes = running(first_pod), running(second_pod, name="dear-2"), SPOT_NODE, node("cheap-2", "spot")
    first = plan_for(*nodes)
    assert len(moved(first)) == 2
    assert plan_for(*nodes, memory=first.memory).memory.job_moves["train"].passage


def test_the_next_attempt_is_admitted_where_the_move_said():
    first = plan_for(running(TRAIN), SPOT_NODE)
    # Weighed afresh, a job this long that has never checkpointed would be kept off spot.
    next_attempt = gpu_job(work_id="train", steering=HELD, expected_runtime_s=100 * HOUR)
    older = gpu_job(id="older", steering=HELD, expected_runtime_s=60, submitted_at=ago(minutes=1))
    nodes = SPOT_NODE, node("dear", "regular", cordon=CordonState.CLOSED)
    decision = plan_for(*nodes, jobs=[older, next_attempt], memory=first.memory)
    admissions = {each.jobs: each.placement.destination.priority for each in actions(decision, ActionKind.ADMIT)}
    assert admissions[(next_attempt.id,)] is Priority.SPOT
