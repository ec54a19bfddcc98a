"""Which cluster a job is given to."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from catalog.prices import PriceSource
from scaling.fleet.candidates import Candidate
from scaling.fleet.choice import choose
from scaling.forecast.keys import SHAPES
from scaling.model.availability import Availability, SpellTally, availability_key
from scaling.model.capacity import REGIONAL_QUOTA, Quota
from scaling.model.constraints import Requirement
from scaling.model.fleet import Terms
from scaling.model.forecasts import Forecasts, Histogram
from scaling.model.nodes import CordonState, NodeState
from scaling.model.placement import Flexibility
from scaling.model.quotes import Verdict
from scaling.planner.quoting import MAX_KINDS_OF_ROOM
from tests.builders import A100, A100_X4, D16, NOW, ago, node, pool, scene, shape
from tests.fleet.clusters import AT_HOME, HOUR, REGULAR, SPOT, Clusters, cluster, held, row


def test_a_job_stays_with_its_data_unless_it_saves_more_than_the_transfer():
    fleet = Clusters(east=cluster(price=4), west=cluster(price=3))
    assert fleet.where(held(hours=1), held(hours=3)) == ["east", "west"]


def test_the_transfer_is_paid_for_each_node_and_from_where_the_data_is():
    fleet = Clusters({"transfer_time": "0s"}, east=cluster(price=4), west=cluster(price=3.2))
    assert fleet.where(held(1, shape(gpus=1, nodes=4))) == ["east"]
    assert fleet.where(held(1), terms=Terms(data_in="west")) == ["west"]


def test_the_reason_has_the_figures():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT]), west=cluster(spot=True))
    (choice,) = fleet.choose(held(hours=2))
    assert choice.reason == (
        "$3.43 expected on a new spot node, with $1.00 of transfer, against $8.25 in east, where spot is out"
    )


def test_a_figure_that_rests_on_another_regions_price_says_so():
    snapshot, policy = cluster(price=3)
    borrowed = replace(snapshot.sizes[A100], price_source=PriceSource.EASTUS2)
    fleet = Clusters(east=cluster(price=4), west=(replace(snapshot, sizes={A100: borrowed}), policy))
    stays, leaves = fleet.choose(held(hours=1), held(hours=3))
    assert stays.reason.endswith(" in west (eastus2's price)")
    assert "on a new regular node (eastus2's price), with" in leaves.reason
    assert leaves.reason.endswith(" in east")


def test_a_job_that_can_wait_waits_at_home_for_spot():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT]), west=cluster(spot=True))
    patient = held(flexibility=Flexibility(max_wait_s=8 * HOUR))
    at_its_end = replace(patient, id="late", submitted_at=ago(hours=7.3))
    assert fleet.where(patient, at_its_end, held()) == ["east", "west", "west"]


def test_a_steadier_region_is_worth_a_higher_price():
    east, west = cluster(spot=True), cluster(spot=True)
    key = availability_key(east[0].sizes[A100], SPOT)
    evicting = Availability(at=NOW, up=SpellTally(60, 12, 40 * HOUR), down=SpellTally(60, 60, 10 * HOUR))
    assert Clusters(east=east, west=west).where(held(hours=8)) == ["east"]
    east = replace(east[0], availability={key: evicting}), east[1]
    assert Clusters(east=east, west=west).where(held(hours=8)) == ["west"]


def test_an_idle_node_elsewhere_goes_to_one_job_only():
    fleet = Clusters(east=cluster(), west=cluster(nodes=[node("idle", "regular")]))
    assert fleet.where(held(), held()) == ["west", "east"]


@pytest.mark.parametrize("state", [NodeState.READY, NodeState.ARRIVING])
def test_room_that_a_waiting_job_counts_on_is_not_offered(state):
    nodes = [node("n", "regular", state=state, requested_at=ago(minutes=6))]
    fleet = Clusters(east=cluster(), west=cluster(nodes=nodes))
    assert fleet.where(held()) == ["west"]
    fleet.cycle("west", held())
    assert fleet.where(held()) == ["east"]


def test_a_committed_hour_is_free_until_it_is_taken():
    top = {"reservations": {"r": {"vm_size": A100, "nodes": 2, "region": "westus"}}}
    fleet = Clusters(east=cluster(), west=cluster(top=top))
    choices = fleet.choose(held(), held(), held())
    assert [each.cluster for each in choices] == ["west", "west", "east"]
    assert "on a new committed node" in choices[0].reason


def test_a_burst_spreads_as_limits_and_quota_are_reached():
    quota = Quota(key=REGIONAL_QUOTA, limit=100, used_elsewhere=28, until=NOW + timedelta(minutes=5))
    fleet = Clusters(east=cluster(group={"max_nodes": 2}), west=cluster(quotas=[quota]), north=cluster(price=5))
    assert fleet.where(*(held() for _ in range(7))) == ["east"] * 2 + ["west"] * 3 + ["north"] * 2


def test_nodes_that_exist_or_were_just_bought_count_against_a_limit():
    busy = node("busy", "regular", running=[shape(gpus=1)])
    fleet = Clusters(east=cluster(group={"max_nodes": 3}, nodes=[busy]), west=cluster())
    fleet.cycle("east", held())
    assert fleet.where(held(), held()) == ["east", "west"]


def test_a_job_that_was_given_counts_until_the_quotes_reflect_it():
    fleet, first = Clusters(east=cluster(group={"max_nodes": 2}), west=cluster()), held()
    given = [Candidate(first.id, [first], AT_HOME, row(first, "east"))]
    assert fleet.where(held(), held(), given=given) == ["east", "west"]
    fleet.cycle("east", first)
    fleet.quotes["east"] = replace(fleet.quotes["east"], latest_given=NOW)
    assert fleet.where(held(), held(), given=given) == ["east", "west"]


def test_at_every_limit_one_job_waits_behind_each_and_the_rest_are_told_why():
    fleet = Clusters(east=cluster(group={"max_nodes": 2}), west=cluster(group={"max_nodes": 1}))
    choices = fleet.choose(*(held() for _ in range(7)))
    assert Counter(each.cluster for each in choices) == {"east": 4, "west": 2, None: 1}
    assert "west: needs 1 node; max_nodes of group gpu is 1, with 1 in use (raise that" in choices[-1].reason


def test_a_job_goes_only_where_it_fits():
    fleet = Clusters(east=cluster(size=D16), west=cluster(), north=cluster(size=A100_X4, price=20))
    in_north = shape(selectors=(((Requirement("topology.kubernetes.io/region", "In", ("northus",)),),),))
    jobs = [held(needs=needs) for needs in (shape(), shape(gpus=1), shape(gpus=2), in_north, shape(gpus=8))]
    choices = fleet.choose(*jobs)
    assert [each.cluster for each in choices] == ["east", "west", "north", "north", None]
    assert "north: no node could run it: needs 8 GPUs; the largest allowed size has 4" in choices[-1].reason


def test_a_gang_goes_whole_to_a_cluster_whose_limits_hold_it():
    fleet = Clusters(east=cluster(group={"max_nodes": 3}), west=cluster())
    assert fleet.where(held(needs=shape(gpus=1, nodes=4)), held(needs=shape(gpus=1, nodes=3))) == ["west", "east"]
    members = [held(gang="g", count=2), held(gang="g", count=2), held(gang="g", count=9, beyond_minimum=True)]
    for parts, expected in ((members, "west"), (members[1:], "east")):
        choices = choose(fleet.config, [Candidate("g", parts, AT_HOME)], fleet.quotes, lambda _: Forecasts(), NOW)
        assert choices["g"].cluster == expected


@pytest.mark.parametrize(("others", "expected"), [([pool("system", D16, count=1, system=True)], "east"), ([], None)])
def test_a_launcher_that_only_a_system_pool_could_run_keeps_no_gang_from_a_cluster(others, expected):
    tainted = pool("gpu", A100, taints=("sku=gpu:NoSchedule",))
    fleet = Clusters(east=scene({"gpu": {"pools": ["gpu"]}}, [tainted, *others]))
    workers = held(needs=shape(gpus=1), gang="g", count=2)
    parts = [held(needs=shape(tolerations=()), gang="g"), workers]
    choices = choose(fleet.config, [Candidate("g", parts, AT_HOME)], fleet.quotes, lambda _: Forecasts(), NOW)
    assert choices["g"].cluster == expected


def test_a_cluster_in_a_workload_mode_is_priced_too():
    basic = {"mode": "basic"}
    fleet = Clusters(east=cluster(size=D16, group=basic, out=[REGULAR]), west=cluster(size=D16, group=basic))
    assert fleet.where(held(needs=shape())) == ["west"]


def test_a_binding_is_never_overridden():
    fleet = Clusters(east=cluster(group={"max_nodes": 0}), west=cluster())
    (choice,) = fleet.choose(held(), terms=Terms(data_in="east", regions=("eastus",)))
    assert choice.cluster is None
    assert "west: it is in westus, and the job is bound to eastus" in choice.reason
    assert fleet.where(held(), terms=Terms(data_in="east", stays_because="its checkpoint")) == [None]


def test_a_silent_or_closed_cluster_gets_nothing():
    fleet, later = Clusters(east=cluster(), west=cluster(), north=cluster(price=9)), NOW + timedelta(minutes=4)
    fleet.cycle("west", now=later, halted="it is paused")
    fleet.cycle("north", now=later)
    assert fleet.where(held(), now=later) == ["north"]
    del fleet.quotes["north"]
    (choice,) = fleet.choose(held(), now=later)
    assert "east: it has not been heard from lately" in choice.reason
    assert "west: it takes no jobs: it is paused" in choice.reason


def test_a_spent_budget_sends_a_job_elsewhere():
    fleet = Clusters(east=cluster(spent_teams={"ml": "spent"}), west=cluster(embargoes={"gpu": "x"}), north=cluster())
    assert fleet.where(held(team="ml"), held(team="bio")) == ["north", "east"]


def test_a_cluster_that_could_not_run_a_job_does_not_get_it_again():
    fleet, job = Clusters(east=cluster(), west=cluster()), held()
    misfit = Verdict(at=ago(hours=5), misfit="a taint")
    assert fleet.where(job, rows={job.id: row(job, "east", verdicts={"east": misfit})}) == ["west"]
    fresh = dict.fromkeys(fleet.quotes, replace(misfit, at=ago(minutes=30)))
    assert fleet.where(job, rows={job.id: row(job, "east", verdicts=fresh)}) == [None]
    assert fleet.where(job, rows={job.id: row(job, "east", verdicts=fresh | {"east": misfit})}) == ["east"]


def test_quotes_stay_equal_while_nothing_happens():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT], nodes=[node("idle", "regular")]))
    before = fleet.quotes["east"]
    fleet.cycle("east", now=NOW + timedelta(seconds=50))
    assert before.room
    assert fleet.quotes["east"] == replace(before, at=NOW + timedelta(seconds=50))


def test_quotes_do_not_grow_with_the_cluster():
    nodes = [node(f"n{i}", "regular", running=[shape(cpus=i / 100)]) for i in range(300)]
    quotes = Clusters(east=cluster(size=D16, nodes=nodes, group={"max_nodes": 300})).quotes["east"]
    assert (len(quotes.room), quotes.supply.nodes, quotes.nodes) == (MAX_KINDS_OF_ROOM, (), {"regular": 300})


def test_a_node_on_its_way_in_a_zone_that_has_just_refused_is_not_counted_on():
    probe = [node("probe", "regular", state=NodeState.ARRIVING, requested_at=NOW)]
    assert Clusters(east=cluster(nodes=probe), west=cluster()).where(held()) == ["east"]
    assert Clusters(east=cluster(nodes=probe, out=[REGULAR]), west=cluster()).where(held()) == ["west"]


def test_a_job_that_can_wait_is_not_drawn_by_dear_room_that_it_would_not_be_given():
    idle = [node("idle", "regular")]
    fleet = Clusters(east=cluster(spot=True, out=[SPOT], nodes=idle), west=cluster(spot=True, out=[SPOT]))
    (choice,) = fleet.choose(held(hours=0.05, flexibility=Flexibility(max_wait_s=HOUR)))
    assert "after a wait for a spot node" in choice.reason


def test_a_long_job_that_can_wait_takes_spot_elsewhere_while_there_is_some():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT]), west=cluster(spot=True))
    patient = Flexibility(max_wait_s=4 * HOUR)
    assert fleet.where(held(0.5, flexibility=patient), held(9, flexibility=patient)) == ["east", "west"]


def test_a_job_that_could_still_leave_later_first_waits_with_its_data():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT]), west=cluster(spot=True))
    patient = held(3, flexibility=Flexibility(max_wait_s=4 * HOUR))
    assert (fleet.where(patient), fleet.review("east", patient)) == (["east"], {})
    assert fleet.review("east", replace(patient, submitted_at=ago(hours=3.3)))


def test_a_closed_node_that_is_too_large_draws_no_job():
    group = {"vm_sizes": [A100, A100_X4], "make_pools": True}
    for cordon, expected in ((CordonState.OPEN, "west"), (CordonState.CLOSED, "east")):
        large = node("large", "regular", running=[shape(gpus=1)], cordon=cordon)
        fleet = Clusters(east=cluster(), west=cluster(size=A100_X4, nodes=[large], group=group))
        assert fleet.where(held()) == [expected]


def test_run_times_come_from_the_cluster_that_has_seen_the_most():
    fleet, asked = Clusters(east=cluster(), west=cluster()), []
    fleet.cycle("west", forecasts=Forecasts(histograms={SHAPES: {"any": Histogram(runs=9)}}))
    job = held()
    choose(
        fleet.config, [Candidate(job.id, [job], AT_HOME)], fleet.quotes, lambda n: asked.append(n) or Forecasts(), NOW
    )
    assert asked == ["west"]
