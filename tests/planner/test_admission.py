from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.capacity import Hold
from scaling.model.decision import ActionKind
from scaling.model.nodes import CordonState, NodeState
from scaling.model.placement import HELD, Destination, Flexibility, Steering
from scaling.model.pools import Priority
from scaling.model.reasons import ReasonCode
from scaling.model.snapshot import PlannerMemory
from scaling.planner.placement.actions import MAX_JOBS_IN_A_DECISION, MAX_JOBS_IN_AN_ACTION
from scaling.planner.placement.admission import MAX_JOBS_REMEMBERED
from tests.builders import A100, A100_X4, D4, NOW, actions, ago, bought, decide, gpu_job, job, node, pool, shape

SPOT, REGULAR = Priority.SPOT, Priority.REGULAR
POOLS = [pool("regular", A100), pool("spot", A100, priority=SPOT), pool("large", A100_X4), pool("theirs", D4)]
ON_SPOT = Steering(admitted_to=Destination(priority=SPOT))
WITH_GPUS = {"scaling": {"mode": {"basic": {"flavor_gpu": 0}}}}
ALL_OUT = [Hold(code="AllocationFailed", until=NOW + timedelta(hours=1))]


def plan_for(jobs, nodes=(), group=None, **fields):
    pools = [replace(each, count=sum(one.pool == each.name for one in nodes)) for each in POOLS]
    groups = {"gpu": {"pools": ["regular", "spot", "large"], "make_pools": False, **(group or {})}}
    return decide(groups, pools, jobs=list(jobs), nodes=list(nodes), **fields)


def held(name="train", **fields):
    return gpu_job(**{"id": name, "steering": HELD, "expected_runtime_s": 600, **fields})


def admitted(decision):
    placements = [action.placement for action in actions(decision, ActionKind.ADMIT)]
    return {name: each.destination and each.destination.priority for each in placements for name in each.jobs}


def on_hold(decision):
    return [name for action in actions(decision, ActionKind.HOLD) for name in action.placement.jobs]


def alarms(decision):
    return [note.subject for note in decision.notes if note.code is ReasonCode.HELD_TOO_LONG]


@pytest.mark.parametrize("mode", ["auto", "basic"])
def test_a_held_job_is_bought_for_and_admitted_only_when_its_node_is_ready(mode):
    group = {"mode": mode}
    first = plan_for([held()], group=group, top=WITH_GPUS, waits_are_over=True)
    assert bought(first)
    assert not admitted(first)
    assert not admitted(plan_for([held()], [node("a", "spot", state=NodeState.ARRIVING)], group, top=WITH_GPUS))
    assert admitted(plan_for([held()], [node("a", "spot")], group, top=WITH_GPUS)) == {"train": SPOT}


def test_a_job_that_cannot_be_steered_is_told_nothing():
    assert not admitted(plan_for([gpu_job()], [node("a", "spot")]))


def test_a_closed_node_is_reopened_before_the_admission():
    decision = plan_for([held()], [node("a", "spot", cordon=CordonState.CLOSED)])
    assert [action.kind for action in decision.actions] == [ActionKind.REOPEN, ActionKind.ADMIT]


def test_like_jobs_are_each_admitted_to_the_priority_of_their_own_room():
    jobs = [held(name) for name in "abc"]
    decision = plan_for(jobs, [node("a", "spot"), node("b", "regular")], {"max_nodes": 2})
    assert sorted(admitted(decision).values()) == [REGULAR, SPOT]


def test_a_gang_is_admitted_whole_or_not_at_all():
    gang = [held(name, gang="g") for name in "ab"]
    assert not admitted(plan_for(gang, [node("a", "spot"), node("b", "spot", state=NodeState.ARRIVING)]))
    assert admitted(plan_for(gang, [node("a", "spot"), node("b", "spot")])) == {"a": SPOT, "b": SPOT}


def test_the_size_is_named_only_where_a_dearer_node_could_take_the_job():
    def size(*nodes):
        (action,) = actions(plan_for([held()], nodes, {"max_nodes": len(nodes)}), ActionKind.ADMIT)
        return action.placement.destination.vm_size

    assert size(node("a", "regular")) is None
    assert size(node("a", "regular"), node("b", "large")) == A100


@pytest.mark.parametrize(
    ("stranded", "fields"),
    [
        (held(gpus=64), {}),
        (held(obstacle="its volume is in another region"), {}),
        (job(id="train", steering=HELD), {"holds": ALL_OUT, "nodes": [node("system", "theirs")]}),
        (held(), {"halted": "it is paused"}),
    ],
)
def test_a_job_that_poolcast_cannot_help_is_let_through_unsteered(stranded, fields):
    assert admitted(plan_for([stranded], **fields)) == {"train": None}


def test_a_job_that_only_waits_for_capacity_stays_held():
    assert not plan_for([held()], holds=ALL_OUT).actions


def test_while_halted_a_job_is_held_for_as_long_as_its_waiting_is_free():
    patient = held(flexibility=Flexibility(max_wait_s=7200))
    early = plan_for([patient], halted="AKS could not be read")
    assert not early.actions
    assert early.requeue_at < NOW + timedelta(hours=2)
    assert admitted(plan_for([patient], halted="AKS could not be read", now=early.requeue_at)) == {"train": None}


def test_an_admitted_job_keeps_its_room_from_an_older_held_one():
    jobs = [held("older", submitted_at=ago(minutes=5)), held(steering=ON_SPOT)]
    decision = plan_for(jobs, [node("a", "spot")])
    assert not admitted(decision)
    assert not on_hold(decision)


def test_a_job_whose_room_has_gone_is_admitted_anew_or_taken_back():
    evicted = held(steering=ON_SPOT)
    assert admitted(plan_for([evicted], [node("a", "regular")], {"max_nodes": 1})) == {"train": REGULAR}
    taken_back = plan_for([evicted])
    assert on_hold(taken_back) == ["train"]
    assert bought(taken_back)


def test_a_job_that_could_not_be_taken_back_is_bought_for_on_its_destination():
    stuck = held(steering=Steering(admitted_to=Destination(priority=REGULAR, vm_size=A100_X4)))
    first = plan_for([stuck])
    assert bought(first) == {A100: 1}
    assert bought(plan_for([stuck], memory=first.memory)) == {A100_X4: 1}


def test_a_spent_team_is_held_off_idle_room_and_that_is_stored_once():
    fields = {"nodes": [node("a", "spot")], "spent_teams": {"ml": "team ml has spent $51 of $50"}}
    first = plan_for([held(team="ml")], **fields)
    assert not admitted(first)
    assert on_hold(first) == ["train"]
    assert "$51 of $50" in actions(first, ActionKind.HOLD)[0].reason
    assert not on_hold(plan_for([held(team="ml")], memory=first.memory, **fields))


def test_an_obstacle_is_no_way_round_a_spent_budget():
    assert not admitted(plan_for([held(team="ml", obstacle="its queue is full")], spent_teams={"ml": "spent"}))


def test_a_blocked_gang_is_let_through_whole_to_a_pool_of_the_cluster_autoscaler():
    gang, groups = [held(name, gang="g") for name in "ab"], {"gpu": {"pools": ["ours"], "make_pools": False}}
    for autoscaled, expected in ((True, {"a": None, "b": None}), (False, {})):
        pools = [pool("ours", A100), pool("theirs", A100, count=1, autoscaled=autoscaled)]
        assert admitted(decide(groups, pools, nodes=[node("n", "theirs")], jobs=gang, holds=ALL_OUT)) == expected


def test_no_job_is_stranded_while_not_even_the_pools_can_be_read():
    decision = decide({"gpu": {"pools": ["ours"]}}, [], jobs=[held()], halted="AKS could not be read")
    assert admitted(decision) == {"train": None}


def test_actions_writes_and_memory_are_bounded():
    needs, memory, told = shape(gpus=1), PlannerMemory(), []
    jobs = [job(needs, team="ml", steering=HELD) for _ in range(MAX_JOBS_REMEMBERED + 100)]
    for _ in range(7):
        decision = plan_for(jobs, spent_teams={"ml": "spent"}, memory=memory)
        assert all(len(action.placement.jobs) <= MAX_JOBS_IN_AN_ACTION for action in decision.actions)
        assert len(on_hold(decision)) <= MAX_JOBS_IN_A_DECISION
        memory, told = decision.memory, told + on_hold(decision)
    assert len(told) == len(set(told)) == len(memory.last_words) == MAX_JOBS_REMEMBERED


def test_a_long_held_job_is_not_stalled_by_a_long_idle_node():
    waiting, nodes = held(submitted_at=ago(hours=3)), [node("a", "spot")]
    first = plan_for([waiting], nodes, memory=PlannerMemory(idle_since={"a": ago(hours=2)}))
    second = plan_for([replace(waiting, steering=None)], nodes, memory=first.memory)
    assert admitted(first)
    assert not first.memory.stalled_until
    assert not second.memory.stalled_until


def test_an_admission_that_does_not_take_is_an_alarm():
    first = plan_for([held()], [node("a", "spot")])
    later = plan_for([held()], [node("a", "spot")], memory=first.memory, now=NOW + timedelta(minutes=15))
    assert not alarms(first)
    assert alarms(later) == ["train"]


def test_a_job_that_is_held_past_its_allowance_is_an_alarm():
    patient = held(flexibility=Flexibility(max_wait_s=7200))
    assert not alarms(plan_for([replace(patient, submitted_at=ago(hours=1))], holds=ALL_OUT))
    assert alarms(plan_for([replace(patient, submitted_at=ago(hours=3))], holds=ALL_OUT)) == ["train"]
