from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.placement import INFLEXIBLE, Flexibility
from tests.builders import NOW
from tests.planner.policies.auto.test_free_waiting import NO_SPOT, asked, gpus
from tests.workloads.slurm.replies import T0, job, read

HOUR_S = 3600
DUE = {"submit_time": T0, "deadline": T0 + 10 * HOUR_S, "time_limit": 120, "user_name": "one"}


@pytest.mark.parametrize("deadline", [DUE["deadline"], {"set": True, "infinite": False, "number": DUE["deadline"]}])
def test_a_job_waits_until_an_hour_before_its_limit_stops_fitting(deadline):
    (found,) = read(job(**DUE | {"deadline": deadline})).jobs
    due = NOW + timedelta(hours=10)
    assert found.flexibility == Flexibility(deadline=due, cut_off_at=due, max_wait_s=7 * HOUR_S)
    assert found.steering is None


@pytest.mark.parametrize("deadline", [0, None, 2**32 - 2, {"set": True, "number": 0}, {"set": False, "number": 0}])
def test_each_versions_way_to_say_no_deadline(deadline):
    assert read(job(deadline=deadline)).jobs[0].flexibility is INFLEXIBLE


def test_the_wait_counts_from_the_begin_time():
    (found,) = read(job(**DUE, state_reason="BeginTime", eligible_time=T0 + 3 * HOUR_S)).jobs
    assert found.flexibility.max_wait_s == 4 * HOUR_S


@pytest.mark.parametrize(
    "fields", [{"time_limit": {"set": False, "infinite": True}}, {"time_limit": 570}, {"array_task_string": "0-99%4"}]
)
def test_a_job_does_not_wait_if_that_could_lose_work(fields):
    assert read(job(**DUE | fields)).jobs[0].flexibility.max_wait_s == 0


def test_no_job_waits_while_slurm_holds_back_another_of_its_users_that_is_due():
    records = [
        job(**DUE, job_id=1),
        job(**DUE | {"deadline": 0}, job_id=2),
        job(**DUE, job_id=3, state_reason="Dependency"),
        job(**DUE | {"user_name": "other"}, job_id=4),
    ]
    assert {each.id: each.flexibility.max_wait_s for each in read(*records).jobs} == {"1": 0, "2": 0, "4": 7 * HOUR_S}


def waits_of(*records):
    return [each.flexibility.max_wait_s for each in read(*records).jobs]


@pytest.mark.parametrize("limited", [{"account": "physics"}, {"qos": "normal"}, {"licenses": "solver:1"}])
def test_jobs_that_may_share_a_limit_leave_time_to_run_one_after_another(limited):
    due = DUE | limited
    assert waits_of(job(**due)) == [7 * HOUR_S]
    without_deadline = job(**due | {"user_name": "other", "deadline": 0, "time_limit": 60})
    assert waits_of(without_deadline, job(**due, array_task_string="0-2")) == [None, 2 * HOUR_S - 3 * 60]
    assert waits_of(job(**due, array_task_string="0-99")) == [0]
    assert waits_of(without_deadline | {"time_limit": None}, job(**due)) == [None, 0]


def test_without_accounting_a_backlog_may_run_side_by_side():
    assert waits_of(job(**DUE, array_task_string="0-99")) == [7 * HOUR_S]


def test_a_job_that_can_never_run_takes_no_turn():
    due = DUE | {"qos": "normal"}
    assert waits_of(job(**due), job(**due, state_reason="DependencyNeverSatisfied"))[0] == 7 * HOUR_S


@pytest.mark.parametrize(
    ("reason", "wait_s"),
    [("AssocGrpGRES", 0), ("QOSGrpJobsLimit", 0), ("MaxJobsPerAccount", 0), ("QOSMaxJobsPerUserLimit", 7 * HOUR_S)],
)
def test_no_job_waits_while_a_limit_that_it_may_share_holds_back_one_that_is_due(reason, wait_s):
    due = DUE | {"qos": "normal"}
    assert waits_of(job(**due), job(**due | {"user_name": "other"}, state_reason=reason)) == [wait_s]


def test_a_backlog_is_paced_by_its_limits_however_short_its_jobs_are_expected_to_be():
    def bought(tasks):
        (backlog,) = read(job(**DUE, array_task_string=f"1-{tasks}", tres_per_node="gres/gpu:1")).jobs
        expected_short = replace(backlog, expected_runtime_s=60)
        return asked(gpus([expected_short], {"max_nodes": 4}, holds=NO_SPOT))

    assert (bought(2), bought(16)) == ({}, {"regular": 4})
