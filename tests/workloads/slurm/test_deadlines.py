from datetime import timedelta

import pytest

from scaling.model.placement import INFLEXIBLE, Flexibility
from tests.builders import NOW
from tests.workloads.slurm.replies import T0, job, read

HOUR_S = 3600
DUE = {"submit_time": T0, "deadline": T0 + 10 * HOUR_S, "time_limit": 120, "user_name": "one"}


@pytest.mark.parametrize("deadline", [DUE["deadline"], {"set": True, "infinite": False, "number": DUE["deadline"]}])
def test_a_job_waits_until_an_hour_before_its_limit_stops_fitting(deadline):
    (found,) = read(job(**DUE | {"deadline": deadline})).jobs
    assert found.flexibility == Flexibility(deadline=NOW + timedelta(hours=10), max_wait_s=7 * HOUR_S)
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
