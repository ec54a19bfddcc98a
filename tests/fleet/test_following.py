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
from tests.builders import NOW, actions, ago
from tests.fleet.clusters import AT_HOME, HOUR, REGULAR, SPOT, Clusters, cluster, held, row


def board_with(fleet, assignment):
    board = MemoryBoard()
    for quotes in fleet.quotes.values():
        board.publish(quotes)
    board.swap(assignment)
    return board


def cycle(fleet, board, name, job, **changes):
    """The snapshot that the cluster's cycle would act on."""
    member, policy = Member(fleet.config, name, board), fleet.config.policies[name]
    snapshot = learn_arrivals(member.screen(replace(fleet.snapshots[name], jobs=(job,), **changes)), policy)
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


def test_a_job_that_only_passed_through_is_no_reason_for_a_spare():
    fleet, job = Clusters(east=cluster(out=[REGULAR]), west=cluster()), held()
    for terms, streams in ((AT_HOME, 1), (Terms(data_in="west"), 0)):
        snapshot = cycle(fleet, board_with(fleet, row(job, "east", terms)), "east", job)
        assert (snapshot.jobs, len(snapshot.memory.arrivals.streams)) == ((), streams)


def test_an_evicted_job_is_taken_back_before_a_dear_node_is_bought_for_it():
    fleet = Clusters(east=cluster(spot=True, out=[SPOT]))
    job = held(submitted_at=ago(hours=1), steering=Steering(admitted_to=Destination(priority=SPOT)))
    _, decision = fleet.cycle("east", job)
    assert [action.kind for action in decision.actions] == [ActionKind.HOLD]
    _, decision = fleet.cycle("east", replace(job, fleet_key=""))
    assert actions(decision, ActionKind.SCALE_UP)
