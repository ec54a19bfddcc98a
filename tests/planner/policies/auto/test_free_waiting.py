from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.capacity import Hold, Quota, quota_keys
from scaling.model.constraints import Requirement
from scaling.model.decision import ActionKind, SchedulingStatus
from scaling.model.jobs import RunningJob
from scaling.model.nodes import CordonState, Node, Occupancy
from scaling.model.placement import HELD, Flexibility
from scaling.model.pools import Priority
from scaling.model.reasons import ReasonCode
from scaling.planner import learn_arrivals
from tests.builders import A100, A100_X2, D8, NOW, actions, ago, decide, job, named, node, pool, scene, shape

HOUR = 3600
GPU = shape(cpus=20, gpus=1)
BOTH = {"gpu": {"pools": ["spot", "regular"], "make_pools": False, "priorities": ["spot", "regular"]}}
ONLY_REGULAR = {"pools": ["regular"], "priorities": ["regular"]}
NO_SPOT = [Hold(code="AllocationFailed", until=NOW + timedelta(minutes=10), priority=Priority.SPOT)]
PRICES = {"prices": {A100: {"regular": 3.67, "spot": 0.68}}}


def patient(needs=GPU, hours=4, run_s=2 * HOUR, deadline=None, **fields):
    flexibility = Flexibility(max_wait_s=None if deadline else hours * HOUR, deadline=deadline)
    return job(needs, **{"checkpoint_s": 1800, **fields}, expected_runtime_s=run_s, flexibility=flexibility)


def busy(name, in_pool, left_s, **fields):
    running = RunningJob(id=f"on-{name}", shape=GPU, started_at=ago(seconds=60), expected_runtime_s=left_s + 60)
    return Node(name=name, pool=in_pool, occupancy=Occupancy(running=(running,)), **fields)


def gpus(jobs, group=None, nodes=(), **fields):
    def count(name):
        return sum(each.pool == name for each in nodes)

    pools = [pool("spot", A100, priority=Priority.SPOT, count=count("spot"))]
    pools += [pool(name, A100, count=count(name)) for name in ("regular", "paid")]
    groups = {"gpu": BOTH["gpu"] | (group or {})}
    return decide(groups, pools, jobs=jobs, nodes=list(nodes), daemons=(), top=PRICES, **fields)


def reserving(nodes):
    return {"pools": ["spot", "regular", "paid"], "reserved": {"paid": nodes}}


def asked(decision):
    return {action.pool: action.count for action in actions(decision, ActionKind.SCALE_UP)}


def result_of(decision, waiting):
    (result,) = [each for each in decision.results if waiting.id in each.jobs]
    return result


@pytest.mark.parametrize(("steering", "verb"), [(None, "waits for"), (HELD, "held for")])
def test_a_job_waits_for_spot_and_says_until_when(steering, verb):
    waiting = patient(steering=steering)
    decision = gpus([waiting], holds=NO_SPOT)
    result = result_of(decision, waiting)
    # Two boots and one checkpoint before its four hours are up, on a multiple of five minutes.
    until = NOW + timedelta(hours=3, minutes=15)
    assert asked(decision) == {}
    assert (result.status, result.codes) == (SchedulingStatus.DEFERRED, (ReasonCode.WAITING_IS_FREE,))
    assert (result.until, result.pools) == (until, ("spot",))
    assert result.reason == f"{verb} spot until {until:%H:%M} UTC at the latest: $0.68 against $3.67 an hour"
    assert decision.requeue_at <= NO_SPOT[0].until
    assert result_of(gpus([waiting], holds=NO_SPOT, now=NOW + timedelta(minutes=7)), waiting) == result


def test_it_asks_for_spot_whenever_it_may():
    assert asked(gpus([patient()])) == {"spot": 1}


def test_jobs_of_one_shape_go_each_by_its_own_time():
    waits, due, plain = patient(), patient(submitted_at=ago(hours=3.5)), job(GPU, submitted_at=ago(minutes=20))
    decision = gpus([waits, due, plain], holds=NO_SPOT)
    assert asked(decision) == {"regular": 2}
    assert result_of(decision, waits).status is SchedulingStatus.DEFERRED


def test_a_groups_default_lets_a_plain_job_wait():
    plain = job(GPU, submitted_at=ago(minutes=20))
    assert asked(gpus([plain], {"default_max_wait": "4h"}, holds=NO_SPOT)) == {}


def test_a_workload_mode_buys_whatever_a_job_allows():
    pools = [pool("spot", D8, priority=Priority.SPOT), pool("regular", D8)]
    for mode, nodes in (("auto", {}), ("basic", {"regular": 1})):
        groups = {"cpu": BOTH["gpu"] | {"mode": mode}}
        assert asked(decide(groups, pools, jobs=[patient(shape())], holds=NO_SPOT)) == nodes


def test_nobody_waits_for_spot_that_a_quota_rules_out():
    snapshot, _ = scene(BOTH, [pool("spot", A100, priority=Priority.SPOT), pool("regular", A100)])
    key = next(iter(quota_keys(snapshot.sizes[A100], Priority.SPOT)))
    quota = Quota(key=key, limit=0, used_elsewhere=0, until=NOW + timedelta(hours=9))
    assert asked(gpus([patient()], quotas=[quota])) == {"regular": 1}


@pytest.mark.parametrize("obstacle", [{"group": {"max_nodes": 0}}, {"embargoes": {"gpu": "its budget is spent"}}])
def test_a_job_that_can_get_no_node_at_all_is_told_so_at_once(obstacle):
    assert gpus([patient()], **obstacle).results[0].status is SchedulingStatus.BLOCKED


def test_jobs_of_several_shapes_that_are_told_the_same_have_one_result():
    (result,) = gpus([patient(shape(cpus=20, gib=gib, gpus=1)) for gib in (1, 2, 3)], holds=NO_SPOT).results
    assert len(result.jobs) == 3


def test_a_time_limit_that_runs_off_the_calendar_stops_no_decision():
    endless = job(GPU, time_limit_s=10**12, flexibility=Flexibility(deadline=NOW + timedelta(hours=9)))
    assert missed(gpus([endless]))[0] == [endless.id]


def test_a_job_that_one_eviction_would_make_late_is_kept_off_spot():
    assert asked(gpus([patient(run_s=12 * HOUR, submitted_at=ago(hours=3.7))])) == {"regular": 1}
    # Once it is late, there is nothing left to protect.
    assert asked(gpus([patient(run_s=12 * HOUR, submitted_at=ago(hours=5))])) == {"spot": 1}


@pytest.mark.parametrize(
    "gang", [lambda: [patient(shape(cpus=20, gpus=1, nodes=3))], lambda: [patient(gang="ring") for _ in range(3)]]
)
def test_a_gang_waits_whole_and_is_bought_for_whole(gang):
    decision = gpus(gang(), holds=NO_SPOT)
    assert (asked(decision), [each.codes for each in decision.results]) == ({}, [(ReasonCode.WAITING_IS_FREE,)])
    assert "$2.04 against $11.01 an hour" in decision.results[0].reason
    assert asked(gpus(gang())) == {"spot": 3}
    assert asked(gpus(gang(), holds=NO_SPOT, now=NOW + timedelta(hours=3.5))) == {"regular": 3}


def test_further_members_wait_with_their_gang():
    gang = [patient(gang="ring", beyond_minimum=number >= 2, submitted_at=ago(minutes=30)) for number in range(4)]
    assert asked(gpus(gang, holds=NO_SPOT)) == {}


def test_a_gang_does_not_wait_for_a_reservation_that_is_too_small_for_it():
    gang = patient(shape(cpus=20, gpus=1, nodes=3), run_s=600)
    assert sum(asked(gpus([gang], reserving(2))).values()) == 3


def test_a_committed_hour_is_filled_and_then_waited_for_although_spot_is_there():
    sweep = [patient(run_s=1200) for _ in range(6)]
    decision = gpus(sweep, reserving(2))
    assert asked(decision) == {"paid": 2}
    last = result_of(decision, sweep[-1])
    assert last.pools == ("paid",)
    assert last.reason.startswith("waits for a committed hour until")
    assert last.reason.endswith("$0.00 against $0.68 an hour")


def test_what_the_commitments_cannot_start_in_time_goes_on_spot():
    sweep = [patient(hours=8, submitted_at=ago(hours=3)) for _ in range(5)]
    # The reserved node has time for two more.
    assert asked(gpus(sweep, reserving(1), [busy("a", "paid", HOUR)])) == {"spot": 3}


def test_the_copies_of_one_message_are_paced_too():
    assert asked(gpus([patient(count=60, run_s=1200, hours=11)], ONLY_REGULAR)) == {"regular": 2}


@pytest.mark.parametrize(("left_s", "nodes"), [(HOUR, {}), (9 * HOUR, {"regular": 1})])
def test_a_job_waits_for_room_only_if_that_comes_in_time(left_s, nodes):
    assert asked(gpus([patient()], ONLY_REGULAR, [busy("a", "regular", left_s)])) == nodes


@pytest.mark.parametrize(("max_nodes", "nodes"), [(100, {}), (12, {"regular": 6})])
def test_dear_nodes_are_bought_early_only_where_a_limit_forbids_buying_late(max_nodes, nodes):
    sweep = [patient(run_s=HOUR, hours=5) for _ in range(30)]
    assert asked(gpus(sweep, {"max_nodes": max_nodes}, holds=NO_SPOT)) == nodes


def test_a_held_job_is_kept_off_a_dear_node_until_its_backlog_needs_it():
    idle = [node("a", "regular")]
    assert not actions(gpus([patient(steering=HELD)], nodes=idle, holds=NO_SPOT), ActionKind.ADMIT)
    sweep = [patient(run_s=HOUR, hours=5, steering=HELD) for _ in range(30)]
    (admission,) = actions(gpus(sweep, {"max_nodes": 12}, idle, holds=NO_SPOT), ActionKind.ADMIT)
    assert admission.placement.jobs == (sweep[0].id,)


def test_a_dear_node_is_closed_before_the_scheduler_gives_it_to_jobs_that_can_wait():
    nodes = [busy("dear", "regular", 600), busy("free", "paid", 600)]
    assert named(gpus([patient(run_s=1200)], reserving(1), nodes), ActionKind.CLOSE) == ["dear"]
    closed = [node("dear", "regular", cordon=CordonState.CLOSED), nodes[1]]
    assert named(gpus([patient(run_s=1200)], reserving(1), closed), ActionKind.REOPEN) == []


def test_backlogs_of_different_kinds_do_not_each_count_on_all_of_a_reservation():
    def sweep(**fields):
        return [patient(run_s=HOUR, hours=12, submitted_at=ago(hours=4), **fields) for _ in range(6)]

    nodes = [busy("a", "paid", 600)]
    assert asked(gpus(sweep(), reserving(1), nodes)) == {}
    assert asked(gpus(sweep() + sweep(steering=HELD), reserving(1), nodes))


def preferring(size):
    return shape(cpus=20, gpus=1, preferred=((Requirement("node.kubernetes.io/instance-type", "In", (size,)),),))


def in_two_zones(jobs, **fields):
    pools = [pool("one", A100, zones="1"), pool("two", A100, zones="2")]
    return decide({"gpu": {"pools": ["one", "two"], "make_pools": False}}, pools, jobs=jobs, daemons=(), **fields)


def test_a_preference_is_honoured_while_the_job_can_wait():
    likes_two = shape(cpus=20, gpus=1, preferred=((Requirement("topology.kubernetes.io/zone", "In", ("eastus2-2",)),),))
    two_is_out = [Hold(code="ZonalAllocationFailed", until=NOW + timedelta(minutes=10), zones=("2",))]
    assert asked(in_two_zones([patient(likes_two)])) == {"two": 1}
    decision = in_two_zones([patient(likes_two)], holds=two_is_out)
    assert asked(decision) == {}
    assert decision.results[0].reason.startswith("waits for a node that it prefers until")
    assert asked(in_two_zones([patient(likes_two, submitted_at=ago(hours=3.9))], holds=two_is_out)) == {"one": 1}
    # A job that allows no wait gets what it prefers only if that can be had at once.
    assert asked(in_two_zones([job(likes_two)])) == {"two": 1}
    assert asked(in_two_zones([job(likes_two)], holds=two_is_out)) == {"one": 1}


def test_a_preference_that_no_pool_meets_is_not_waited_for():
    assert asked(in_two_zones([patient(preferring(A100_X2))])) == {"one": 1}


@pytest.mark.parametrize(("hours", "streams"), [(0, 1), (4, 0)])
def test_jobs_that_can_wait_are_no_reason_for_spares(hours, streams):
    snapshot, policy = scene({"cpu": {"pools": ["cpu"]}}, [pool("cpu", D8)], jobs=[patient(shape(), hours)])
    assert len(learn_arrivals(snapshot, policy).memory.arrivals.streams) == streams


def missed(decision):
    ids = [id_ for each in decision.results if ReasonCode.DEADLINE_MISSED in each.codes for id_ in each.jobs]
    return ids, [note.text for note in decision.notes if note.code is ReasonCode.DEADLINE_MISSED]


@pytest.mark.parametrize("mode", ["auto", "basic"])
def test_a_deadline_that_is_too_near_is_reported_at_once_and_for_that_job_alone(mode):
    late, plain = patient(deadline=NOW + timedelta(hours=1)), job(GPU)
    decision = gpus([late, plain, patient(deadline=NOW + timedelta(hours=9))], {"mode": mode})
    due = f"{NOW + timedelta(hours=1):%H:%M} UTC"
    text = f"is not expected to end by its deadline of {due}: it needs about 2.0 h to run"
    assert missed(decision) == ([late.id], [text])
    assert result_of(decision, late).reason.endswith(text)


@pytest.mark.parametrize(("max_nodes", "late"), [(2, 10), (4, 0)])
def test_a_backlog_that_the_limits_cannot_finish_is_reported_at_once(max_nodes, late):
    sweep = [patient(run_s=HOUR, deadline=NOW + timedelta(hours=10.5)) for _ in range(30)]
    ids, notes = missed(gpus(sweep, {"max_nodes": max_nodes}))
    assert sorted(ids) == sorted(each.id for each in sweep[30 - late :])
    assert [("the limits allow too few nodes" in text) for text in notes] == [True] * bool(late)


def test_a_job_of_unknown_length_is_not_said_to_be_late_before_it_is():
    unknown = replace(patient(deadline=NOW + timedelta(hours=1), submitted_at=ago(hours=9)), expected_runtime_s=None)
    assert missed(gpus([unknown])) == ([], [])
    assert missed(gpus([unknown], now=NOW + timedelta(hours=2)))[0] == [unknown.id]
