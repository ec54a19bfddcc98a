"""A fleet in the app: its wake-ups, its record, and its upkeep."""

from contextlib import contextmanager
from datetime import timedelta

import pytest

from scaling.fleet.assignments import LONGEST_SILENCE, is_silent
from scaling.model.fleet import Custody
from scaling.runtime import daily, triggers
from scaling.runtime.stored_state import state_blob
from scaling.sandbox.scenery import BRISK_TIMINGS
from scaling.sandbox.submitter import SimulatedJob
from scaling.store import names
from scaling.store.assignments import ClosedAssignments
from scaling.store.fleet_steps import FleetSteps
from scaling.store.ports import StorageError
from tests.builders import A100
from tests.fleet_rig import FLEET, FleetRig

SECONDS = timedelta(seconds=1)


def new_rig(**options):
    rig = FleetRig(
        {"gpu": {"pools": ["gpu"], "make_pools": False, "idle_time": "30s"}}, timings=BRISK_TIMINGS, **options
    )
    rig.add_pool("gpu", A100, zones=["1"])
    rig.run(seconds=15)
    return rig


def play(rig, job_id="train", minutes=1):
    runtime = timedelta(minutes=minutes)
    return rig.play(SimulatedJob(id=job_id, submit_at=rig.now, runtime=runtime, gpus=1, fleet=FLEET))


def clusters_of(submitter):
    return [job.cluster for job in submitter.running]


def test_each_cluster_quotes_for_its_own_region():
    rig = new_rig()
    assert {name: quotes.region for name, quotes in rig.board.quotes().items()} == rig.regions
    assert rig.last_step.error is None


def test_with_no_timer_a_refused_job_is_bought_for_elsewhere_within_seconds_and_runs_once():
    rig = new_rig()
    rig.fill("east", A100)
    rig.run(seconds=10)
    rig.stop_timer()
    submitter = play(rig)
    rig.run(minutes=5, until=lambda: any(each.outcome.error_code for each in rig.at("east").attempts()))
    rig.run(seconds=12, until=lambda: rig.at("west").writes("PUT"))
    rig.start_timer()
    rig.run(minutes=30, until=lambda: submitter.finished and not rig.board.assignments())
    assert [(job.id, job.cluster) for job in submitter.finished] == [("train", "west")]
    assert (rig.at("west").counts_written(), rig.at("east").machines()) == ([1], [])
    (closed,) = ClosedAssignments(rig.storage.tables, FLEET).read(job="train")
    assert [(step.cluster, step.custody) for step in closed.assignment.trail] == [
        ("east", Custody.GIVEN),
        ("east", Custody.RETURNED),
        ("west", Custody.GIVEN),
    ]


@pytest.mark.parametrize("copies", [0, 3])
def test_wake_ups_that_are_lost_or_repeated_change_nothing(copies):
    rig = new_rig()
    rig.fill("east", A100)
    send = rig.memory.send

    def send_badly(queue, text, *, delay=None, keep=None):
        # The timer's own messages have no delay.
        for _ in range(copies if delay else 1):
            send(queue, text, delay=delay, keep=keep)

    rig.memory.send = send_badly
    submitter = play(rig)
    rig.run(minutes=15, until=lambda: submitter.running)
    assert (clusters_of(submitter), rig.at("west").counts_written()) == (["west"], [1])


def test_a_step_that_leaves_jobs_over_asks_for_the_next(monkeypatch):
    monkeypatch.setattr("scaling.fleet.step.MAX_JOBS_IN_A_STEP", 1)
    rig = new_rig()
    rig.stop_timer()
    rig.silent = {"east", "west"}
    for job_id in "abc":
        play(rig, job_id)
    rig.run(seconds=20, until=lambda: len(rig.board.assignments()) == 3)


def test_a_silent_cluster_loses_a_job_that_waits_and_keeps_one_that_runs():
    rig = new_rig()
    running = play(rig, "running", minutes=60)
    rig.run(minutes=15, until=lambda: running.running)
    rig.silent = {"east"}
    waiting = play(rig, "waiting")
    rig.run(minutes=20, until=lambda: waiting.running)
    assert (clusters_of(running), clusters_of(waiting)) == (["east"], ["west"])
    assert (rig.assignment("running").cluster, rig.at("west").counts_written()) == ("east", [1])


def test_a_cluster_whose_stored_data_cannot_be_read_stops_neither_the_others_nor_the_step():
    rig = new_rig()
    rig.skip(seconds=LONGEST_SILENCE.total_seconds() + 1)
    read = rig.memory.read

    def read_but_for_east(container, name):
        if "east" in name:
            raise StorageError(f"could not read {name}")
        return read(container, name)

    rig.app.configuration()
    rig.app.reconnect("east")
    rig.memory.read = read_but_for_east
    rig.stop_timer()
    with pytest.raises(StorageError):
        triggers.tick(rig.app)
    play(rig)
    rig.run(seconds=20, until=lambda: rig.at("west").writes("PUT"))


def test_a_cluster_whose_mode_has_few_cycles_is_not_silent():
    scaling = {"active_mode": "rare", "mode": {"rare": {"service_frequency": 900}}}
    rig = new_rig(top={"scaling": scaling})
    assert rig.app.cluster("east").policy.service_frequency == timedelta(minutes=15)
    for _ in range(10):
        rig.run(seconds=30)
        assert not is_silent(rig.board.quotes()["east"], rig.now)


def test_a_step_under_a_wrong_clock_gives_no_job_and_says_why():
    rig = new_rig()
    rig.app_clock.error = timedelta(minutes=2)
    submitter = play(rig)
    rig.run(seconds=30)
    assert (rig.board.assignments(), "clock is about 2 min ahead" in rig.last_step.error) == ({}, True)
    rig.app_clock.error = timedelta(0)
    rig.run(minutes=15, until=lambda: submitter.running)
    assert rig.last_step.error is None


def test_only_one_step_runs_at_a_time_and_the_request_that_it_blocked_is_kept():
    rig = new_rig()
    lease = rig.storage.blobs.lease(names.STATE_CONTAINER, f"fleets/{FLEET}.lease")
    play(rig)
    rig.run(seconds=10)
    assert rig.assignment("train") is None
    lease.release()
    rig.run(seconds=12, until=lambda: rig.assignment("train"))


def test_the_record_says_since_when_and_why_a_job_has_no_cluster():
    rig = new_rig()
    rig.submit("bound", gpus=1, fleet=FLEET, regions=["westus3"], reply_key="k" * 32)
    rig.silent = {"west"}
    rig.skip(minutes=4)
    began_at = rig.now
    rig.run(seconds=100)
    record = rig.last_step
    assert (record.live_jobs, record.unplaced_count) == (1, 1)
    assert record.unplaced["bound"].since - began_at < 5 * SECONDS
    assert record.unplaced["bound"].reason
    assert rig.now - record.at <= 80 * SECONDS


def test_a_board_that_takes_no_writes_is_recorded_and_outlasted():
    rig = new_rig()

    @contextmanager
    def around(call, is_write):
        if call == "swap row":
            raise StorageError("the server is busy")
        yield

    rig.memory.around = around
    submitter = play(rig)
    rig.run(seconds=30)
    assert "the server is busy" in rig.last_step.error
    rig.memory.around = None
    rig.run(minutes=15, until=lambda: submitter.running)


@pytest.mark.parametrize("damage", ["row", "whole row", "state"])
def test_a_running_job_keeps_its_node_and_cluster_through_damage(damage):
    rig = new_rig()
    submitter = play(rig, minutes=30)
    rig.run(minutes=15, until=lambda: submitter.running)
    (stored,) = rig.memory.rows[names.JOBS_TABLE, f"{FLEET}|assignments"].values()
    if damage == "state":
        rig.storage.blobs.write(names.STATE_CONTAINER, state_blob("east"), b"junk")
    else:
        lost = {"assignment": "junk", "cluster": ""} if damage == "whole row" else {"assignment": "junk"}
        rig.storage.tables.merge(names.JOBS_TABLE, [stored | lost])
    rig.restart()
    rig.run(minutes=2)
    assert (clusters_of(submitter), submitter.killed, rig.at("west").writes()) == (["east"], [], [])


def test_an_idle_fleet_has_a_step_at_every_second_tick_and_a_busy_one_at_each():
    def steps_in_two_minutes():
        rig.run(seconds=20)
        del steps[:]
        rig.run(seconds=120)
        return steps.count(f"fleets/{FLEET}.lease")

    rig, steps = new_rig(), []
    lease = rig.memory.lease
    rig.memory.lease = lambda container, name: steps.append(name) or lease(container, name)
    assert steps_in_two_minutes() == 6
    submitter = play(rig, minutes=10)
    rig.run(minutes=15, until=lambda: submitter.running)
    assert steps_in_two_minutes() == 12


def test_nothing_is_left_of_a_removed_fleet_once_its_records_are_past_their_retention():
    rig = new_rig()
    submitter = play(rig)
    rig.run(minutes=20, until=lambda: submitter.finished and not rig.board.assignments())
    rig.run(minutes=1)
    rig.configure(top={"fleets": {}})
    closed = ClosedAssignments(rig.storage.tables, FLEET)
    for days, kept in ((89, 1), (2, 0)):
        rig.skip(days=days)
        daily.do_daily_upkeep(rig.app)
        assert len(list(closed.read())) == len(FleetSteps(rig.storage.tables).fleets()) == kept
    assert rig.board.quotes() == {}


def test_the_step_goes_by_the_run_times_that_a_cluster_has_learnt_and_outlasts_their_damage():
    rig = new_rig()
    submitter = play(rig)
    rig.run(minutes=10, until=lambda: submitter.finished and rig.at("east").runs())
    rig.restart()
    assert rig.app.fleet(FLEET).forecasts("east").histograms
    rig.storage.blobs.write(names.STATE_CONTAINER, state_blob("east"), b"junk")
    rig.restart()
    assert not rig.app.fleet(FLEET).forecasts("east").histograms


def test_the_record_names_only_so_many_of_the_jobs_that_have_no_cluster(monkeypatch):
    monkeypatch.setattr("scaling.runtime.stepping.MAX_UNPLACED_IN_RECORD", 2)
    rig = new_rig()
    rig.skip(minutes=4)
    for job_id in "zyx":
        rig.submit(job_id, gpus=1, fleet=FLEET, reply_key=job_id * 32)
        rig.step()
        rig.skip(seconds=1)
    assert (rig.last_step.unplaced.keys(), rig.last_step.unplaced_count) == ({"z", "y"}, 3)
