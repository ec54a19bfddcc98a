"""Kueue's objects, as its controller leaves them."""

from tests.builders import NOW
from tests.workloads.kubernetes.objects import stamp, template

VERSION = "kueue.x-k8s.io/v1beta2"
OURS = "poolcast/placement"
WORKLOAD = "job-train"
SPOT = "kubernetes.azure.com/scalesetpriority"
TOLERATE_SPOT = [{"key": SPOT, "value": "spot", "effect": "NoSchedule"}]


def kueue_object(kind, name, **spec):
    return {"apiVersion": VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def check(name="poolcast", controller=OURS):
    return kueue_object("AdmissionCheck", name, controllerName=controller)


def flavor(**spec):
    return kueue_object("ResourceFlavor", "any", **spec)


def cluster_queue(name="main", checks=("poolcast",), pending=0, **spec):
    strategy = {"admissionChecks": [{"name": each} for each in checks]}
    made = kueue_object("ClusterQueue", name, admissionChecksStrategy=strategy, **spec)
    return made | {"status": {"pendingWorkloads": pending}}


def local_queue(active="True"):
    return kueue_object("LocalQueue", "vision", clusterQueue="main") | {
        "status": {"conditions": [condition("Active", active)]}
    }


def condition(kind, status="True", reason="Because", at=NOW):
    return {"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": stamp(at)}


def check_state(name="poolcast", state="Pending", selector=None, at=NOW):
    updates = {"podSetUpdates": [{"name": "main", "nodeSelector": selector}]} if selector else {}
    return {"name": name, "state": state, "message": "", "lastTransitionTime": stamp(at), **updates}


def quota(pod_sets):
    assignments = [{"name": each["name"], "count": each["count"], "flavors": {"cpu": "any"}} for each in pod_sets]
    return {"clusterQueue": "main", "podSetAssignments": assignments}


def workload(*checks, count=1, pods=None, conditions=(), job="train", at=NOW):
    """A Job's Workload that has its quota. Each of `conditions` is true."""
    pod_sets = [{"name": "main", "count": count, "template": pods or template(gpus=1, tolerations=TOLERATE_SPOT)}]
    made = kueue_object("Workload", f"job-{job}", queueName="vision", podSets=pod_sets)
    made["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": "1"}]
    status = {
        "conditions": [condition(kind, at=at) for kind in ("QuotaReserved", *conditions)],
        "admission": quota(pod_sets),
        "admissionChecks": list(checks) or [check_state(at=at)],
    }
    return made | {"status": status}


def create_with_status(plane, *objects):
    for each in objects:
        plane.create(each)
        if "status" in each:
            plane.patch(each["kind"], each["metadata"]["name"], {"status": each["status"]})
