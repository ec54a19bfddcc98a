from datetime import timedelta

import pytest

from scaling.forecast.learner import Learner
from scaling.model.availability import EvictedJob
from scaling.model.jobs import Ending, JobRun, RunningJob
from scaling.model.placement import Flexibility
from scaling.planner.allowance import Allowances
from scaling.planner.context import PlanContext
from tests.builders import D8, NOW, ago, job, pool, scene, shape

HOUR = 3600
DUE = NOW + timedelta(hours=10)


def hours_left(of_job, first=None, second=None, **fields):
    groups = {"first": {"pools": ["a"], **(first or {})}, "second": {"pools": ["b"], **(second or {})}}
    context = PlanContext(*scene(groups, [pool("a", D8), pool("b", D8)], **fields))
    latest = Allowances(context).latest_start(of_job)
    return None if latest is None else (latest - NOW) / timedelta(hours=1)


def allowing(needs=None, fields=None, **flexibility):
    return job(needs, **{"id": "train", "submitted_at": NOW, **(fields or {})}, flexibility=Flexibility(**flexibility))


def test_a_job_that_allows_nothing_has_no_latest_start():
    assert hours_left(allowing(movable=True)) is None


def test_a_cut_off_shortens_a_wait_but_allows_none():
    assert hours_left(allowing(cut_off_at=DUE)) is None
    by_default = {"default_max_wait": "24h"}
    eight_hours = allowing(fields={"expected_runtime_s": 8 * HOUR}, cut_off_at=DUE)
    assert hours_left(eight_hours, by_default, by_default) == 2


def test_the_wait_counts_from_the_first_attempt_or_from_when_the_job_may_start():
    assert hours_left(allowing(max_wait_s=4 * HOUR, first_submitted_at=ago(hours=1))) == 3
    assert hours_left(allowing(fields={"not_before": DUE}, max_wait_s=4 * HOUR)) == 14


@pytest.mark.parametrize(("checkpoint_s", "left"), [(None, -1), (HOUR, 1)])
def test_of_an_evicted_run_only_what_was_saved_is_not_lost(checkpoint_s, left):
    evicted = {"train": EvictedJob(at=NOW, times=1, longest_s=2.5 * HOUR, total_s=2.5 * HOUR)}
    again = allowing(fields={"submitted_at": ago(hours=5), "checkpoint_s": checkpoint_s}, max_wait_s=4 * HOUR)
    assert hours_left(again, evicted_jobs=evicted) == left


def test_a_running_job_has_lost_only_its_wait():
    times = {"submitted_at": ago(hours=9), "started_at": ago(hours=8)}
    assert hours_left(RunningJob(id="a", shape=shape(), flexibility=Flexibility(max_wait_s=4 * HOUR), **times)) == 3


@pytest.mark.parametrize(
    ("fields", "left"),
    [({"time_limit_s": 4 * HOUR, "expected_runtime_s": HOUR}, 6), ({"expected_runtime_s": HOUR}, 9), ({}, 1)],
)
def test_a_deadline_leaves_room_for_the_limit_or_else_the_estimate_or_else_most_of_the_time(fields, left):
    assert hours_left(allowing(fields=fields, deadline=DUE)) == left


def test_a_deadline_leaves_room_for_the_longer_runs_in_history():
    runs = [
        JobRun(id="", source="", ending=Ending.FINISHED, started_at=ago(hours=hours), ended_at=NOW, name="train")
        for hours in [1, 1, 1, 3] * 5
    ]
    left = hours_left(allowing(fields={"name": "train"}, deadline=DUE), forecasts=Learner().record_all(runs))
    assert left == pytest.approx(7, abs=0.4)


def test_each_evicted_run_has_lost_only_what_it_did_after_its_last_checkpoint():
    runs_s = (1.1 * HOUR, 2.1 * HOUR, 1.1 * HOUR, 1.01 * HOUR)
    evicted = {"train": EvictedJob(at=NOW, times=4, longest_s=max(runs_s), total_s=sum(runs_s), runs_s=runs_s)}
    fields = {"id": "train", "checkpoint_s": HOUR, "submitted_at": ago(hours=6)}
    assert hours_left(allowing(fields=fields, max_wait_s=4 * HOUR), evicted_jobs=evicted) == 2


def test_the_earlier_of_a_wait_and_a_deadline_counts():
    assert hours_left(allowing(fields={"time_limit_s": HOUR}, deadline=DUE, max_wait_s=2 * HOUR)) == 2


def test_a_job_goes_before_its_team_and_its_team_before_its_group():
    defaults = {
        "first": {"default_max_wait": "3h"},
        "second": {"default_max_wait": "5h"},
        "cluster": {"teams": {"vision": {"default_max_wait": "8h"}}},
    }
    assert hours_left(allowing(fields={"team": "vision"}, max_wait_s=0), **defaults) == 0
    assert hours_left(allowing(fields={"team": "vision", "time_limit_s": HOUR}, deadline=DUE), **defaults) == 9
    assert hours_left(allowing(fields={"team": "vision"}), **defaults) == 8
    assert hours_left(allowing(), **defaults) == 3


def test_no_default_makes_a_service_wait():
    assert (
        hours_left(allowing(shape(groups=("first",)), {"takes_default_wait": False}), {"default_max_wait": "3h"})
        is None
    )


def test_a_groups_default_is_not_for_a_job_that_a_group_without_one_could_run():
    assert hours_left(allowing(), first={"default_max_wait": "3h"}) is None
    assert hours_left(allowing(shape(groups=("first",))), first={"default_max_wait": "3h"}) == 3
