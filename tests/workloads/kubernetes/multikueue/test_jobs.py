"""What a Workload of the manager comes to for the fleet."""

import pytest

from scaling.config.kubernetes import KubernetesSettings
from scaling.workloads.kubernetes.documents import Metadata
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload, ResourceFlavor
from scaling.workloads.kubernetes.mending import mended
from scaling.workloads.kubernetes.multikueue.jobs import FleetJobs
from scaling.workloads.kubernetes.multikueue.manager import ManagerObjects
from scaling.workloads.kubernetes.multikueue.owners import Owners
from tests.builders import NOW
from tests.workloads.kubernetes.kueue_objects import TOLERATE_SPOT, check_state, flavor, workload
from tests.workloads.kubernetes.objects import template

REGIONS, FOLLOWS = "poolcast/regions", "poolcast/checkpoint-follows"


def original(*other_checks, annotations=None, count=1, **fields):
    return workload(check_state("fleet"), *other_checks, count=count, pods=template(annotations=annotations, **fields))


def job_of(made, on_the_job=(), flavors=(), **settings):
    objects = ManagerObjects([mended(KueueWorkload, made)], {"fleet": ("east",)}, {"east"}, list(flavors))
    owners = {"default/job-train": Owners((Metadata(annotations=dict(on_the_job)),), succeeded=0)}
    (dispatch,) = FleetJobs("gpus", {"east": "east"}, KubernetesSettings(**settings), "").read(objects, owners, NOW)
    return dispatch.job


def test_it_is_a_gang_with_the_marks_of_its_template_and_its_flavors_tolerations():
    marks = {REGIONS: "West Europe, eastus2", FOLLOWS: "true", "poolcast/max-wait-s": "60"}
    claim = [{"name": "data", "persistentVolumeClaim": {"claimName": "only-in-the-workers"}}]
    tolerant = ResourceFlavor.model_validate(flavor(tolerations=TOLERATE_SPOT, nodeLabels={"only": "here"}))
    job = job_of(original(annotations=marks, count=3, gpus=2, volumes=claim), flavors=[tolerant], team="kueue_queue")
    assert (job.regions, job.checkpoint_follows, job.held_because) == (("eastus2", "westeurope"), True, None)
    (part,) = job.parts
    assert (part.count, part.shape.resources.gpus, part.team, part.obstacle) == (3, 2, "vision", None)
    assert part.flexibility.max_wait_s == 60
    assert part.shape == job_of(original(gpus=2, tolerations=TOLERATE_SPOT)).parts[0].shape


def test_the_marks_of_the_job_the_workload_and_the_template_only_narrow_each_other():
    made = original(annotations={REGIONS: "a,b,c", FOLLOWS: "true"})
    made["metadata"]["annotations"] = {REGIONS: "b,c,d"}
    job = job_of(made, {REGIONS: "a,b", FOLLOWS: "false"})
    assert (job.regions, job.checkpoint_follows) == (("b",), False)
    assert "no region in common" in job_of(made, {REGIONS: "a"}).held_because


@pytest.mark.parametrize(
    "text", ["", " ", "eastus2,", "eastus2;westus3", "*", "x" * 41, "a," * 100_000 + "a", "é"], ids=len
)
def test_a_binding_that_cannot_be_read_holds_the_job(text):
    why = job_of(original(annotations={REGIONS: text})).held_because
    assert (REGIONS in why, len(why) < 200) == (True, True)


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (original(annotations={FOLLOWS: "yes"}), 'not "true" or "false"'),
        (original(check_state("approval")), "admission check approval"),
        (original(count=20_001), "more than 20,000"),
        (original(count="many"), "cannot be read"),
        (original(tolerations="all"), "template of its Workload cannot be read"),
    ],
)
def test_one_that_is_not_ready_or_cannot_be_read_is_held(made, why):
    job = job_of(made)
    assert (why in job.held_because, len(job.parts)) == (True, 1)


@pytest.mark.parametrize("record", ["", "[]", "{", '{"fleet": "gpus", "uid": "another", "sentTo": "east"}'])
def test_a_record_that_is_damaged_or_another_workloads_counts_for_nothing(record):
    made = original()
    made["metadata"] |= {"uid": "own", "annotations": {"poolcast/dispatch": record}}
    assert (job_of(made).key, job_of(made).sent_to) == ("multikueue/default/own", None)


def test_only_a_batch_job_may_change_cluster_once_it_has_run():
    made = original()
    made["status"]["clusterName"] = "east"
    assert (job_of(made).last_ran_in, job_of(made).stays_because) == ("east", None)
    made["metadata"]["ownerReferences"][0] |= {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    assert "only of a batch Job" in job_of(made).stays_because
