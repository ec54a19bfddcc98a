"""What follows a job from one cluster to the next, and what it leaves behind."""

from dataclasses import replace

from scaling.fleet.member import Member
from scaling.model.availability import EvictedJob
from scaling.model.decision import ActionKind
from scaling.model.fleet import Custody, Terms
from scaling.model.moves import JobMove
from scaling.model.placement import Destination, Flexibility, Steering
from scaling.model.snapshot import PlannerMemory
from scaling.planner import learn_arrivals, plan
from scaling.planner.allowance import Allowances
from scaling.planner.context import PlanContext
from scaling.simulation.board import MemoryBoard
from tests.builders import NOW, actions, ago, node
from tests.fleet.clusters import HOUR, REGULAR, SPOT, Clusters, cluster, held, row


def board_with(fleet, assignment):
    board = MemoryBoard()
    for quotes in fleet.quotes.values():
        board.publish(quotes)
    board.swap(assignment)
    return board


def cycle(fleet, board, name, *jobs, **changes):
    """The snapshot that the cluster's cycle would act on."""
    member, policy = Member(fleet.config, name, board), fleet.config.policies[name]
    snapshot = member.screen(replace(fleet.snapshots[name], jobs=jobs, **changes))
    snapshot = learn_arrivals(snapshot, policy, counting=member.arrivals)
    return member.review(snapshot, plan(snapshot, policy)) or snapshot


def test_the_work_that_a_job_has_done_counts_in_its_next_cluster():
    fleet = Clusters(east=cluster(out=[REGULAR]), west=cluster())
    job = held(hours=20, submitted_at=ago(hours=6), flexibility=Flexibility(max_wait_s=HOUR))
    evicted = {job.id: EvictedJob(at=NOW, times=1, longest_s=2.2 * HOUR, total_s=2.2 * HOUR)}
    moved = {job.id: JobMove(ordered_at=ago(hours=3), run_started_at=ago(hours=6), run_s=3.1 * HOUR)}
    board = board_with(fleet, row(job, "east"))
    cycle(fleet, board, "east", job, evicted_jobs=evicted, memory=PlannerMemory(job_moves=moved))
    returned = board.assignments()[job.id]
    assert returned.custody is Custody.RETURNED

    board.swap(replace(returned, cluster="west", custody=Custody.GIVEN))
    in_west = PlanContext(cycle(fleet, board, "west", job), fleet.config.policies["west"])
    assert Allowances(in_west).kept_s(job) == 5.1 * HOUR


def arrivals(fleet, name, assignment, *jobs):
    snapshot = cycle(fleet, board_with(fleet, assignment), name, *jobs)
    return sum(len(stream.times_s) for stream in snapshot.memory.arrivals.streams)


def test_a_job_that_came_only_for_an_idle_node_is_no_reason_for_a_spare():
    idle, job = [node("idle", "regular")], held()
    for out, is_for_room in (([], True), ([REGULAR], False)):
        fleet = Clusters(east=cluster(out=out), west=cluster(nodes=idle))
        (choice,) = fleet.choose(job)
        assert (choice.cluster, choice.is_for_room) == ("west", is_for_room)
        assert arrivals(fleet, "west", row(job, "west", came_for_room=is_for_room), job) == (not is_for_room)


def test_home_learns_of_the_jobs_that_went_elsewhere_if_a_spare_would_have_kept_them():
    fleet, job = Clusters(east=cluster(), west=cluster(), north=cluster()), held()
    assert arrivals(fleet, "east", row(job, "west", arrival=(job,))) == 1
    assert arrivals(fleet, "north", row(job, "west", arrival=(job,))) == 0

    out = Clusters(east=cluster(out=[REGULAR]), west=cluster())
    assert out.choose(job)[0].wanted_a_spare
    assert not out.choose(job, terms=Terms(data_in="east", regions=("westus",)))[0].wanted_a_spare
    # A regular spare would keep the first job, but a spot one in west is cheaper. None would keep the second.
    no_spot = Clusters(east=cluster(spot=True, out=[SPOT]), west=cluster(spot=True))
    dear = Clusters(east=cluster(price=9), west=cluster())
    choices = [*no_spot.choose(held(hours=0.6)), *dear.choose(held(hours=9))]
    assert [(each.cluster, each.wanted_a_spare) for each in choices] == [("west", False)] * 2


def test_an_evicted_job_is_taken_back_before_a_dear_node_is_bought_for_it():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT]))
    job = held(submitted_at=ago(hours=1), steering=Steering(admitted_to=Destination(priority=SPOT)))
    _, decision = fleet.cycle("east", job)
    assert [action.kind for action in decision.actions] == [ActionKind.HOLD]
    _, decision = fleet.cycle("east", replace(job, fleet_key=""))
    assert actions(decision, ActionKind.SCALE_UP)
