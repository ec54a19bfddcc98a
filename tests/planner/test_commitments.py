"""Commitments are filled first, and no further than they reach."""

from datetime import timedelta

import pytest

from scaling.model.commitments import Rental
from scaling.model.nodes import NodeState
from scaling.model.pools import Priority
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from tests.builders import A100, A100_X2, A100_X4, D8, NOW, decide, gpu_job, job, node, pool, scene, shape

POOLS = [pool("regular", A100), pool("spot", A100, priority=Priority.SPOT)]
GROUP = {"pools": ["regular", "spot"], "make_pools": False}
TODAY, TOMORROW = NOW.date(), NOW.date() + timedelta(days=1)


def reserving(nodes=4, **fields):
    return {"reservations": {"paid": {"vm_size": A100, "region": "East US 2", "nodes": nodes, **fields}}}


def saving(dollars):
    return {"savings_plans": {"plan": {"dollars_per_hour": dollars, "discount_percent": 16.8}}}


def started(top, jobs, group=None, pools=POOLS, **fields):
    decision = decide({"gpu": GROUP | (group or {})}, pools, top=top, jobs=jobs, **fields)
    return {action.pool: action.count for action in decision.actions if action.kind == "scale_up"}


def short_jobs(count):
    return [gpu_job(count=count, expected_runtime_s=1800, checkpoint_s=60)]


def busy(count, in_pool="regular", **fields):
    return [node(f"{in_pool}-{number}", in_pool, [shape(gpus=1)], **fields) for number in range(count)]


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({}, {"spot": 6}),
        (reserving(), {"regular": 4, "spot": 2}),
        (reserving(region="westus3"), {"spot": 6}),
        (reserving(ends=TODAY), {"spot": 6}),
        (reserving(starts=TOMORROW), {"spot": 6}),
        (reserving(starts=TODAY, ends=TOMORROW), {"regular": 4, "spot": 2}),
        (reserving(1, vm_size=A100_X4), {"spot": 6}),
        (reserving(1, vm_size=A100_X4, flexible=True), {"regular": 4, "spot": 2}),
        # A node takes $3.06 of the plan. A third that is 10% covered costs more than spot, and one 95% covered less.
        (saving(6.42), {"regular": 2, "spot": 4}),
        (saving(9.02), {"regular": 3, "spot": 3}),
        (reserving(1) | saving(6.42), {"regular": 3, "spot": 3}),
    ],
)
def test_what_is_paid_for_is_filled_before_spot(top, expected):
    assert started(top, short_jobs(6)) == expected


def test_a_strict_order_of_priorities_gives_way_to_a_reservation():
    pools = [pool("regular", D8), pool("spot", D8, priority=Priority.SPOT)]
    jobs, basic = [job(shape(cpus=6), count=20)], {"mode": "basic"}
    nodes = started({}, jobs, basic, pools)["spot"]
    assert started(reserving(1, vm_size=D8), jobs, basic, pools) == {"regular": 1, "spot": nodes - 1}


def test_a_pool_grows_past_a_reservation_if_there_is_no_other():
    assert started(reserving(), short_jobs(6), {"pools": ["regular"]}) == {"regular": 6}


@pytest.mark.parametrize("one_pool", [True, False])
@pytest.mark.parametrize("top", [reserving(), saving(1)])
def test_so_it_does_for_a_gang(top, one_pool):
    gang = job(shape(gpus=1, nodes=6, one_pool=one_pool))
    assert started(top, [gang], {"pools": ["regular"]}) == {"regular": 6}


def test_pools_of_any_group_or_none_and_other_clusters_take_from_one_reservation():
    pools = [*POOLS, pool("theirs", A100, count=1)]
    elsewhere = [Rental("eastus2", A100, 3.673, 1), Rental("westus3", A100, 3.673, 9)]
    assert started(reserving(), short_jobs(6), pools=pools, rented_elsewhere=elsewhere) == {"regular": 2, "spot": 4}


@pytest.mark.parametrize(("cap", "nodes"), [(0, 4), (4, 5)])
def test_a_cap_on_spend_counts_only_what_is_paid_beyond_commitments(cap, nodes):
    group = {"pools": ["regular"], "max_spend_per_hour": cap}
    assert started(reserving(), short_jobs(9), group) == {"regular": nodes}
    pools = [pool("regular", A100, count=3)]
    assert started(reserving(), short_jobs(90), group, pools, nodes=busy(3)) == {"regular": nodes - 3}


def test_other_limits_count_covered_nodes():
    assert started(reserving(), short_jobs(9), {"max_gpus": 3}) == {"regular": 3}


@pytest.mark.parametrize(
    ("code", "jobs", "expected"),
    [
        (ReasonCode.BUDGET, short_jobs(6), {"regular": 4}),
        (ReasonCode.BUDGET, [gpu_job(nodes=6)], {}),
        (ReasonCode.PAUSED, short_jobs(6), {}),
    ],
)
def test_a_spent_budget_still_allows_what_is_paid_for(code, jobs, expected):
    assert started(reserving(), jobs, embargoes={"gpu": "no"}, embargo_codes={"gpu": code}) == expected


def cluster_with(top, nodes):
    pools = [pool("regular", A100, count=len(nodes)), POOLS[1], pool("double", A100_X2)]
    groups = {"gpu": GROUP | {"pools": [each.name for each in pools]}}
    return PlanContext(*scene(groups, pools, top=top, nodes=nodes)).cluster


def test_busy_nodes_are_the_covered_ones():
    cluster = cluster_with(reserving(3), [node("a", "regular"), node("b", "regular"), *busy(2)])
    assert [each.name for each, sim_node in cluster.existing_nodes if not sim_node.is_covered] == ["b"]
    option = cluster.node_options.existing["regular"]
    assert (option.is_reserved, option.is_covered) == (False, False)


def test_a_node_that_is_being_deleted_leaves_its_hour_to_the_next():
    cluster = cluster_with(reserving(1), [node("a", "regular", state=NodeState.LEAVING)])
    assert cluster.node_options.existing["regular"].is_reserved


def test_options_that_share_a_reservation_are_not_given_it_twice():
    cluster = cluster_with(reserving(5, flexible=True, ends=TOMORROW), busy(1))
    options = [cluster.node_options.existing[name] for name in ("spot", "double", "regular")]
    assert list(cluster.commitments.nodes_covered(options).values()) == [0, 2, 1]
    assert not any(cluster.commitments.nodes_covered(options, until=NOW + timedelta(days=2)).values())


def test_a_rollback_gives_the_hours_back():
    cluster = cluster_with(reserving(2, flexible=True), [])
    regular, double = (cluster.node_options.existing[name] for name in ("regular", "double"))
    with cluster.transaction():
        cluster.add_nodes(regular, 1, None)
        assert (regular.is_reserved, double.marginal_price) == (True, pytest.approx(double.price_per_hour / 2))
    assert double.is_reserved
