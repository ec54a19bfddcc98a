"""Which jobs a cluster returns, and which running jobs would cost less elsewhere."""

from dataclasses import replace
from datetime import timedelta

from scaling.fleet.choice import with_review
from scaling.fleet.move_prices import MovePrices
from scaling.model.fleet import Terms
from scaling.model.jobs import RunningJob
from scaling.model.nodes import NodeState
from scaling.model.placement import Destination, Flexibility
from scaling.model.quotes import Appraisal, Verdict
from tests.builders import D16, NOW, ago, node, shape
from tests.fleet.clusters import AT_HOME, HOUR, REGULAR, SPOT, Clusters, cluster, held, row

MOVABLE = Flexibility(movable=True)


def test_after_a_refusal_a_job_leaves_rather_than_have_a_dear_node_bought():
    fleet, job = Clusters(east=cluster(spot=True, out=[SPOT]), west=cluster(spot=True)), held(submitted_at=ago(hours=1))
    leaving = fleet.review("east", job)[job.id]
    assert leaving.reason.startswith("west is cheaper, at $")
    returned = row(job, "east", verdicts={"east": leaving.verdict}, appraisal=leaving.appraisal)
    assert fleet.where(job, rows={job.id: returned}) == ["west"]
    assert not fleet.review("west", job, verdicts=returned.verdicts, appraisal=leaving.appraisal)


def test_it_falls_back_at_home_when_spot_is_out_everywhere():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT]), west=cluster(spot=True, out=[SPOT]))
    assert not fleet.review("east", held(flexibility=MOVABLE), held(hours=9, submitted_at=ago(hours=1)))


def test_a_long_job_passes_over_an_idle_dear_node_and_a_short_one_takes_it():
    east = cluster(spot=True, out=[SPOT], nodes=[node("idle", "regular")])
    fleet, long = Clusters(east=east, west=cluster(spot=True)), held(hours=9, submitted_at=ago(hours=1))
    assert list(fleet.review("east", long)) == [long.id]
    assert not fleet.review("east", held(hours=0.2))


def test_a_job_whose_node_is_on_its_way_at_a_fair_price_stays():
    arriving = node("new", "regular", state=NodeState.ARRIVING, requested_at=NOW)
    idle = cluster(price=2, nodes=[node("idle", "regular")])
    assert not Clusters(east=cluster(nodes=[arriving]), west=idle).review("east", held(hours=9))
    assert Clusters(east=cluster(), west=idle).review("east", held(hours=9))


def test_only_as_many_leave_as_have_something_better():
    fleet = Clusters(east=cluster(out=[REGULAR]), west=cluster(group={"max_nodes": 2}))
    jobs = [held() for _ in range(5)]
    assert list(fleet.review("east", *jobs)) == [each.id for each in jobs[:2]]


def test_a_small_saving_is_not_worth_a_return():
    free = {"transfer_price": 0, "transfer_time": "0s"}
    fleet = Clusters(free, east=cluster(price=4), west=cluster(price=3.95))
    assert fleet.where(held()) == ["west"]
    assert not fleet.review("east", held())


def test_a_cluster_prices_a_job_as_the_step_did_whatever_it_has_learnt_itself():
    fleet, job = Clusters(east=cluster(price=4), west=cluster(price=3)), held(hours=0.1)
    assert fleet.review("west", job)
    long = Appraisal(at=NOW, lengths=((9 * HOUR, 1.0),), wait_price=20)
    assert not fleet.review("west", job, appraisal=long)


def test_a_job_does_not_go_back_to_a_cluster_whose_quotes_promised_too_much():
    fleet, job = Clusters(east=cluster(), west=cluster()), held()
    assert fleet.review("west", job)
    for verdict in (Verdict(at=ago(minutes=1)), Verdict(at=ago(minutes=1), cost=50)):
        assert not fleet.review("west", job, verdicts={"east": verdict})
        assert fleet.review("west", job, verdicts={"east": replace(verdict, at=ago(minutes=6))})


def test_a_job_that_cannot_run_is_returned_even_with_nowhere_to_go():
    job = held()
    assert "GPU" in Clusters(east=cluster(size=D16)).review("east", job)[job.id].verdict.misfit


def test_a_job_that_is_bound_stays_where_it_is_stuck():
    fleet = Clusters(east=cluster(out=[REGULAR]), west=cluster())
    assert not fleet.review("east", held(), terms=Terms(data_in="east", regions=("eastus",)))


def test_a_job_without_room_is_looked_at_again():
    fleet = Clusters(east=cluster(group={"max_nodes": 0}))
    _, decision = fleet.cycle("east", held())
    assert with_review(fleet.config, "east", decision).requeue_at == NOW + timedelta(minutes=5)


def move_of(fleet, hours, terms=AT_HOME, **fields):
    fields = {"flexibility": MOVABLE, "checkpoint_s": 1800, "expected_runtime_s": hours * HOUR, **fields}
    running = RunningJob(id="r", shape=shape(gpus=1), started_at=NOW, **fields)
    return MovePrices(fleet.config, "east", fleet.quotes, fleet.snapshots["east"]).best([running], terms, 3.67)


def test_a_long_running_job_would_move_to_spot_elsewhere():
    fleet = Clusters(east=cluster(), west=cluster(spot=True, out=[SPOT]), north=cluster(spot=True))
    move = move_of(fleet, hours=9)
    assert move.destination == Destination(priority=SPOT, cluster="north")
    assert move.moving < move.staying / 2
    assert move_of(fleet, hours=0.5) is None
    assert move_of(fleet, hours=9, terms=Terms(data_in="east", regions=("eastus", "westus"))) is None
    assert move_of(fleet, hours=9, flexibility=Flexibility(movable=True, max_wait_s=200)) is None


def test_no_running_job_moves_to_a_regular_node_that_is_merely_cheaper():
    assert move_of(Clusters(east=cluster(), west=cluster(price=1)), hours=9) is None


def test_a_node_that_a_minimum_keeps_up_is_paid_for_already():
    idle, job = [node("idle", "regular")], held(hours=9)
    for minimum, expected in ((0, "west"), (1, "east")):
        fleet = Clusters(east=cluster(nodes=idle, group={"min_nodes": minimum}), west=cluster(spot=True))
        assert fleet.where(job) == [expected]
        assert bool(fleet.review("east", job)) is (expected == "west")


def test_room_does_not_draw_a_job_back_to_a_cluster_that_has_just_passed_it_on():
    fleet, job = Clusters(east=cluster(nodes=[node("idle", "regular")]), west=cluster()), held()
    assert fleet.review("west", job)
    assert not fleet.review("west", job, verdicts={"east": Verdict(at=ago(seconds=10), cost=50)})
