"""Which Jobs are read for the sake of their pods, from the real API server."""

from datetime import timedelta

import pytest

from scaling.model.placement import INFLEXIBLE
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.objects import batch_job, pod
from tests.workloads.kubernetes.test_source import now

pytestmark = pytest.mark.xdist_group("kubernetes")


def submit(plane, *jobs):
    for job in jobs:
        job["spec"]["activeDeadlineSeconds"] = 3600
    plane.create(*jobs)
    wait_for(lambda: len(plane.all("Pod")) == len(jobs), "the Jobs' pods")


def seconds_left(source, at):
    return [round((job.flexibility.cut_off_at - now()).total_seconds(), -2) for job in source.read({}, at).jobs]


@pytest.mark.parametrize("count", [1, 6])
def test_a_jobs_deadline_is_read_for_a_pod_that_says_nothing_only_where_a_default_could_make_it_wait(plane, count):
    submit(plane, *(batch_job(f"train-{n}") for n in range(count)))
    assert seconds_left(plane.source(has_default_waits=True), now()) == [3600] * count
    assert {job.flexibility for job in plane.source().read({}, now()).jobs} == {INFLEXIBLE}


def test_a_deadline_that_is_brought_forward_is_seen_although_the_job_is_past_a_limit(plane):
    job = batch_job("train", annotations={"poolcast/max-wait-s": "7200"})
    job["metadata"]["labels"] = {f"l{n}": "" for n in range(1001)}
    submit(plane, job)
    source = plane.source()
    assert seconds_left(source, now()) == [3600]
    plane.patch("Job", "train", {"spec": {"activeDeadlineSeconds": 1800}})
    assert seconds_left(source, now() + timedelta(minutes=5)) == [1800]


def test_an_owner_that_no_job_could_be_called_stops_no_reading(plane):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "a,b=c", "uid": "u", "controller": True}
    plane.create(pod("p", meta={"ownerReferences": [owner]}))
    assert [job.id for job in plane.source(has_default_waits=True).read({}, now()).jobs] == ["default/p"]
