"""What is reported of pods that can wait, are gated or are movable, from a dump."""

from datetime import timedelta

import pytest

from scaling.model.constraints import Requirement
from scaling.model.placement import HELD, Flexibility
from scaling.workloads.kubernetes.selectors import MAX_PREFERRED_TERMS
from tests.builders import NOW
from tests.workloads.kubernetes.gated import GATE, IGNORE_EVICTIONS, MOVABLE, gated_job, gated_pod
from tests.workloads.kubernetes.objects import (
    HOSTNAME,
    bound,
    budget,
    expression,
    node,
    report_of,
    request,
    stamp,
    waiting,
)

FAIL_ON_42 = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
AN_HOUR = {"poolcast/max-wait-s": "3600"}


def test_a_pod_with_only_our_gate_is_held_although_there_is_room():
    (job,) = report_of(node("n"), gated_pod("p", annotations=AN_HOUR)).jobs
    assert (job.steering, job.flexibility, job.obstacle) == (HELD, Flexibility(max_wait_s=3600), None)


@pytest.mark.parametrize(
    ("other", "is_demand"), [("kueue.x-k8s.io/admission", False), ("scheduling.volcano.sh/queue-allocation-gate", True)]
)
def test_another_gate_comes_first_unless_it_waits_for_ours(other, is_demand):
    fields = {"schedulerName": "volcano", "meta": {"creationTimestamp": stamp(NOW)}}
    jobs = report_of(gated_pod("p", schedulingGates=[{"name": other}, GATE], **fields)).jobs
    assert [(job.steering, job.obstacle) for job in jobs] == [(HELD, None)] * is_demand


def test_our_gate_on_a_requests_template_does_not_keep_it_from_its_nodes():
    (job,) = report_of(*request("r", 2, schedulingGates=[GATE])).jobs
    assert (job.obstacle, job.steering) == (None, None)


def test_a_gang_of_gated_pods_is_held_whole():
    marks = {"poolcast/gang": "g", "poolcast/gang-size": "3", **AN_HOUR}
    jobs = report_of(node("n"), *(gated_pod(name, annotations=marks) for name in "ab")).jobs
    assert ({(job.gang, job.steering) for job in jobs}, sum(job.count for job in jobs)) == ({("default/g", HELD)}, 3)


def test_a_member_does_not_wait_for_a_price_while_its_gang_has_nodes():
    marks = {"poolcast/gang": "g", **AN_HOUR}
    (job,) = report_of(node("n"), bound("a", "n", annotations=marks), gated_pod("b", annotations=marks)).jobs
    assert job.flexibility.max_wait_s == 0


def test_nor_does_a_default_wait_apply_to_such_a_member():
    marks = {"poolcast/gang": "g"}
    (job,) = report_of(node("n"), bound("a", "n", annotations=marks), gated_pod("b", annotations=marks)).jobs
    assert job.flexibility == Flexibility(cut_off_at=job.submitted_at)


def test_a_bad_annotation_is_noted_and_bears_on_no_other_pod():
    report = report_of(gated_pod("bad", annotations={"poolcast/max-wait-s": "2h"}), gated_pod("p", annotations=AN_HOUR))
    assert [job.flexibility.max_wait_s for job in report.jobs] == [0, 3600]
    assert "default/bad has poolcast/max-wait-s: '2h'" in report.notes[0].text


def test_the_heaviest_preferred_terms_are_kept():
    terms = [{"weight": n, "preference": {"matchExpressions": [expression("k", "In", str(n))]}} for n in range(1, 20)]
    terms.append({"weight": 100, "preference": {"matchExpressions": [expression(HOSTNAME, "In", "n")]}})
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
    preferred = report_of(waiting("p", affinity=affinity)).jobs[0].shape.constraints.preferred
    assert (len(preferred), preferred[0]) == (MAX_PREFERRED_TERMS, (Requirement("k", "In", ("19",)),))


def test_a_later_pod_has_its_jobs_allowance_and_is_not_held_past_the_jobs_own_deadline():
    began = NOW - timedelta(minutes=30)
    job = gated_job("train", job_spec={"activeDeadlineSeconds": 7200}) | {"status": {"startTime": stamp(began)}}
    (held,) = report_of(job, gated_pod("p", owner="Job/train", annotations=AN_HOUR)).jobs
    assert held.flexibility == Flexibility(
        max_wait_s=3600, first_submitted_at=began, cut_off_at=began + timedelta(hours=2)
    )


def running(*others, owner="Job/train", annotations=MOVABLE, **fields):
    pod = bound("p", "n", owner=owner, annotations=annotations, terminationGracePeriodSeconds=90, **fields)
    (job,) = report_of(node("n"), pod, *others).nodes["n"].occupancy.running
    return job


@pytest.mark.parametrize("job_spec", [{}, {"completionMode": "Indexed", "backoffLimitPerIndex": 0}])
def test_a_pod_can_be_moved_if_its_job_first_ignores_evictions(job_spec):
    job = running(gated_job("train", rules=[IGNORE_EVICTIONS, FAIL_ON_42], job_spec=job_spec))
    assert (job.steering is not None, job.immovable_because, job.grace_s) == (True, None, 90)


def test_a_pod_that_does_not_say_movable_is_not():
    job = running(gated_job("train"), annotations=AN_HOUR)
    assert (job.steering, job.flexibility.movable) == (None, False)


NEVER = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "False"}]}


@pytest.mark.parametrize(
    ("others", "fields", "why"),
    [
        ([gated_job("train", rules=())], {}, "use up a retry"),
        ([gated_job("train", rules=[NEVER])], {}, "use up a retry"),
        ([gated_job("train", rules=[IGNORE_EVICTIONS | {"action": "Count"}])], {}, "use up a retry"),
        ([gated_job("train", rules=[FAIL_ON_42, IGNORE_EVICTIONS])], {}, "comes before"),
        ([gated_job("train", schedulingGates=[])], {}, "lacks the scheduling gate"),
        ([gated_job("train", job_spec={"podReplacementPolicy": "TerminatingOrFailed"})], {}, "two pods"),
        ([gated_job("train", job_spec={"managedBy": "example.com/x"})], {}, "managed by example.com/x"),
        ([gated_job("train", job_spec={"completions": None, "parallelism": 2})], {}, "replaces no pod"),
        ([gated_job("train", job_spec={"suspend": True})], {}, "is ending"),
        ([gated_job("train") | {"metadata": {"name": "train", "uid": "anew"}}], {}, "could not be read"),
        ([], {}, "could not be read"),
        ([], {"owner": None}, "only a Job"),
        ([], {"owner": "Workflow/train"}, "only a Job"),
        ([gated_job("train")], {"labels": {"jobset.sigs.k8s.io/jobset-name": "set"}}, "in a gang"),
        ([gated_job("train")], {"priority": -100}, "priority"),
        ([gated_job("train")], {"annotations": MOVABLE | {"karpenter.sh/do-not-disrupt": "true"}}, "do-not-disrupt"),
        ([gated_job("train"), budget("keep", "train")], {"labels": {"app": "train"}}, "PodDisruptionBudget keep"),
    ],
)
def test_a_movable_pod_says_why_it_is_not_moved(others, fields, why):
    job = running(*others, **fields)
    assert (job.steering, job.flexibility.movable) == (None, True)
    assert why in job.immovable_because


@pytest.mark.parametrize(
    "fields",
    [
        {"owner": "ReplicaSet/web", "restartPolicy": "Always"},
        {"owner": "Workflow/etl"},
        {"owner": "PyTorchJob/train"},
        {"owner": "Job/unread"},
        {"owner": None},
    ],
)
def test_no_default_makes_a_pod_wait_whose_owner_may_give_up_on_it_unseen(fields):
    (job,) = report_of(waiting("p", **fields)).jobs
    assert not job.takes_default_wait


@pytest.mark.parametrize(("owner", "waits"), [(None, True), ("CronJob", True), ("MPIJob", False)])
def test_a_default_makes_a_jobs_pod_wait_unless_that_job_is_part_of_something_else(owner, waits):
    owning = gated_job("train")
    owning["metadata"] |= {"namespace": "default", "uid": "u"}
    owning["metadata"]["ownerReferences"] = [{"kind": owner, "name": "o", "controller": True}] if owner else []
    reference = {"kind": "Job", "name": "train", "uid": "u", "controller": True}
    (job,) = report_of(owning, waiting("p", meta={"ownerReferences": [reference]})).jobs
    assert job.takes_default_wait is waits


@pytest.mark.parametrize(("labels", "waits"), [({}, False), ({"kueue.x-k8s.io/local-queue-name": "q"}, True)])
def test_a_default_makes_a_request_wait_only_if_kueue_has_suspended_its_owner(labels, waits):
    objects = request("r", 2)
    next(each for each in objects if each["kind"] == "ProvisioningRequest")["metadata"]["labels"] = labels
    (job,) = report_of(*objects).jobs
    assert job.takes_default_wait is waits
