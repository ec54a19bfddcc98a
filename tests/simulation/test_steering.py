"""Holds, admissions and moves, in the simulated scheduler and through its source."""

import pytest

from scaling.model.decision import Action, ActionKind
from scaling.model.placement import HELD, Destination, Placement, Steering
from scaling.model.pools import Offering, Priority
from scaling.simulation.scheduler import Scheduler, SchedulerNode
from scaling.simulation.source import EPOCH, SimulatedSource
from scaling.simulation.traces.jobs import Means, TraceJob
from scaling.workloads.source import JobSteerer

HOLD, ADMIT, MOVE = ActionKind.HOLD, ActionKind.ADMIT, ActionKind.MOVE
SPOT, REGULAR = Destination(priority=Priority.SPOT), Destination(priority=Priority.REGULAR)


class Cluster:
    """Each node has room for one job."""

    def __init__(self, *nodes, **means_of):
        self.scheduler = Scheduler(move_s=20)
        self.source = SimulatedSource(self.scheduler, "kubernetes")
        self.add(*nodes)
        for job_id, means in means_of.items():
            self.submit(job_id, means=means, movable=True)

    def add(self, *names):
        for name in names:
            node = {"name": name, "pool": name, "vm_size": name, "is_spot": name.startswith("spot")}
            self.scheduler.add(SchedulerNode(**node, capacity=(4, 4096, 0), ready=True))

    def submit(self, job_id, **fields):
        self.scheduler.submit(TraceJob(job_id=job_id, submit_s=0, runtime_s=100, cpus=4, **fields))

    def waiting(self):
        return {job.id: job.steering for job in self.source.read({}, EPOCH).jobs}

    def steer(self, kind, job_id, destination=None, *, reads=True, still_ours=lambda: None):
        if reads:
            self.waiting()
        placement = Placement(source="kubernetes", jobs=(job_id,), destination=destination)
        action = Action(kind=kind, group="all", pool="any", offering=Offering("small"), reason="", placement=placement)
        return self.source.steer(action, EPOCH, still_ours)

    def started(self):
        return {run.job.job_id: run.node_names[0] for run in self.scheduler.schedule()}


@pytest.mark.parametrize("means", Means)
def test_a_held_job_is_passed_over_and_keeps_its_place(means):
    cluster = Cluster("regular", held=means, plain=None, last=None)
    assert isinstance(cluster.source, JobSteerer)
    assert cluster.started() == {"plain": "regular"}
    assert cluster.waiting() == {"held": HELD, "last": None}
    assert cluster.steer(HOLD, "held") == cluster.steer(ADMIT, "held", REGULAR) == {}
    cluster.scheduler.advance(100)
    assert cluster.started() == {"held": "regular"}


def test_a_check_binds_a_job_and_can_take_it_back_or_send_it_elsewhere():
    cluster = Cluster("regular-a", "regular-b", job=Means.CHECK)
    cluster.steer(ADMIT, "job", SPOT)
    assert (cluster.started(), cluster.waiting()) == ({}, {"job": Steering(admitted_to=SPOT)})
    cluster.steer(HOLD, "job")
    cluster.add("spot")
    assert (cluster.started(), cluster.waiting()) == ({}, {"job": HELD})
    cluster.steer(ADMIT, "job", SPOT)
    cluster.steer(ADMIT, "job", Destination(priority=Priority.REGULAR, vm_size="regular-b"))
    assert cluster.started() == {"job": "regular-b"}


def test_a_job_that_has_passed_its_gate_prefers_its_destination_and_is_the_schedulers():
    cluster = Cluster("regular", "spot", first=Means.GATE, second=Means.GATE)
    cluster.steer(ADMIT, "first", SPOT)
    cluster.steer(ADMIT, "second", SPOT)
    assert cluster.waiting() == {"first": None, "second": None}
    assert cluster.steer(HOLD, "first") == {"first": "there is no means to steer it"}
    assert cluster.started() == {"first": "spot", "second": "regular"}


@pytest.mark.parametrize(("means", "afterwards"), [(Means.CHECK, Steering(admitted_to=SPOT)), (Means.GATE, HELD)])
def test_an_evicted_job_waits_where_it_was_admitted_or_behind_its_gate(means, afterwards):
    cluster = Cluster("spot", job=means)
    cluster.steer(ADMIT, "job", SPOT)
    cluster.started()
    cluster.scheduler.requeue(cluster.scheduler.running["job"], 0)
    assert cluster.waiting() == {"job": afterwards}


@pytest.mark.parametrize(("means", "afterwards"), [(Means.CHECK, Steering(admitted_to=SPOT)), (Means.GATE, HELD)])
def test_a_moved_job_keeps_its_progress_and_has_not_ended(means, afterwards):
    cluster = Cluster("regular", "spot", job=means)
    cluster.steer(ADMIT, "job", REGULAR)
    assert cluster.started() == {"job": "regular"}
    cluster.scheduler.advance(70)
    assert cluster.steer(MOVE, "job", SPOT) == {}
    assert (cluster.waiting(), cluster.source.ended) == ({"job": afterwards}, [])
    cluster.steer(ADMIT, "job", SPOT)
    assert cluster.started() == {"job": "spot"}
    assert cluster.scheduler.next_end_s == 120


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"means": Means.CHECK}, "it does not say that it is movable"),
        ({"movable": True}, "there is no means to steer it"),
    ],
)
def test_only_a_movable_job_with_a_means_is_moved(fields, why):
    cluster = Cluster("regular")
    cluster.submit("job", **fields)
    cluster.steer(ADMIT, "job")
    cluster.started()
    assert cluster.steer(MOVE, "job", SPOT) == {"job": why}
    with pytest.raises(RuntimeError, match="may not be"):
        cluster.scheduler.move(cluster.scheduler.running["job"], SPOT)


def test_a_job_that_has_changed_since_it_was_read_is_left_alone():
    cluster = Cluster("regular", job=Means.CHECK)
    cluster.steer(ADMIT, "job", REGULAR)
    assert cluster.steer(ADMIT, "job", SPOT, reads=False) == {"job": "it has changed since it was read"}
    cluster.started()
    assert cluster.steer(HOLD, "job", reads=False) == {"job": "it no longer waits"}
    assert cluster.steer(MOVE, "job", SPOT, reads=False) == {"job": "it no longer runs where it did"}


def test_nothing_is_written_without_the_lease():
    def lost():
        raise PermissionError

    cluster = Cluster("regular", job=Means.CHECK)
    with pytest.raises(PermissionError):
        cluster.steer(ADMIT, "job", still_ours=lost)
    with pytest.raises(PermissionError):
        cluster.source.let_through(EPOCH, lost)
    assert cluster.waiting() == {"job": HELD}


def test_letting_through_frees_the_jobs_that_were_seen_held_to_start_anywhere():
    cluster = Cluster("regular", "spot", "spot-b", gated=Means.GATE, checked=Means.CHECK)
    cluster.waiting()
    cluster.submit("unseen", means=Means.GATE)
    assert cluster.source.let_through(EPOCH, lambda: None) == ["gated", "checked"]
    assert cluster.started() == {"gated": "regular", "checked": "spot"}
