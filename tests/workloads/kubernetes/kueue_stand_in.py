"""Plays Kueue's controller for Jobs, on the real API server. It has one ClusterQueue, with quota for everything.

It keeps the habits of the real one that could hurt:

- nothing gets quota while a check of the queue is missing or not active;
- no annotation of a Job reaches its Workload;
- a selector that clashes with the Job's own ends the Workload;
- the updates of a check that is Ready cannot be changed, and an eviction leaves them behind;
- an evicted Workload gets its quota again as soon as its pods have been told to stop;
- a lost node evicts nothing, but pods that are not ready for 30 minutes do, and one that has succeeded is ready.
"""

from contextlib import contextmanager
from copy import deepcopy
from datetime import datetime, timedelta

import yaml

from tests.components import ROOT
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.kueue_objects import check_state, condition, kueue_object, quota

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_PODS_READY_TIMEOUT = timedelta(minutes=30)
_SCHEMAS = ROOT.parent / "shared" / "data" / "kueue"
_KINDS = {"AdmissionCheck": "admissionchecks", "Workload": "workloads"}


@contextmanager
def kueues_kinds(plane):
    """With Kueue's own schemas where those are kept beside the checkout, and else with none."""

    def forget():
        for plural in _KINDS.values():
            name = f"{plural}.kueue.x-k8s.io"
            plane.delete("CustomResourceDefinition", name)
            wait_for(lambda name=name: not plane.get("CustomResourceDefinition", name), f"{name} to go")

    forget()
    for kind, plural in _KINDS.items():
        if _SCHEMAS.exists():
            plane.create(yaml.load((_SCHEMAS / f"{plural}.yaml").read_text(), yaml.CSafeLoader))
            wait_for(lambda plural=plural: plane.call("GET", f"/apis/kueue.x-k8s.io/v1beta2/{plural}").ok, kind)
        else:
            plane.define(kind)
    for kind in ("ClusterQueue", "LocalQueue", "ResourceFlavor"):
        plane.define(kind)
    try:
        yield
    finally:
        forget()


def is_true(item, kind):
    return any(each["type"] == kind and each["status"] == "True" for each in item["status"].get("conditions", ()))


class KueueStandIn:
    def __init__(self, plane, now):
        self._plane, self.now = plane, now
        # By Workload and check: its updates while it is Ready.
        self._ready_with = {}

    def sync(self):
        """Takes steps until there is none left to take."""
        for name in self._plane.all("Job", labelSelector=QUEUE_LABEL):
            while self._step(self._plane.get("Job", name)):
                pass

    def _step(self, job):
        name = f"job-{job['metadata']['name']}"
        workload = self._plane.get("Workload", name)
        if workload is None:
            self._make_workload(name, job)
            return True
        before = deepcopy(workload.setdefault("status", {}))
        if not is_true(workload, "Finished"):
            self._follow_the_queues_checks(workload)
            self._advance(job, workload)
        if workload["status"] == before:
            return False
        self._plane.patch("Workload", name, {"status": workload["status"]})
        return True

    def _make_workload(self, name, job):
        pod_set = {"name": "main", "count": job["spec"]["parallelism"], "template": job["spec"]["template"]}
        made = kueue_object("Workload", name, queueName=job["metadata"]["labels"][QUEUE_LABEL], podSets=[pod_set])
        owner = {key: job["metadata"][key] for key in ("name", "uid")}
        made["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "controller": True, **owner}]
        self._plane.create(made)

    def _follow_the_queues_checks(self, workload):
        rules = self._plane.get("ClusterQueue", "main")["spec"].get("admissionChecksStrategy", {})
        known = {each["name"]: each for each in workload["status"].get("admissionChecks", ())}
        names = [rule["name"] for rule in rules.get("admissionChecks", ())]
        checks = [known.get(name) or check_state(name, at=self.now()) for name in names]
        workload["status"]["admissionChecks"] = checks
        for check in checks:
            key, updates = (workload["metadata"]["name"], check["name"]), check.get("podSetUpdates")
            if check["state"] == "Ready":
                assert self._ready_with.setdefault(key, updates) == updates, "Kueue's webhook would have refused this"
            else:
                self._ready_with.pop(key, None)

    def _advance(self, job, workload):
        status = workload["status"]
        states = {check["state"] for check in status["admissionChecks"]}
        assert "Rejected" not in states, "that deactivates the Workload"
        if is_true(job, "Complete") or is_true(job, "Failed"):
            self._set(workload, "Finished", True)
        elif not is_true(workload, "QuotaReserved"):
            self._reserve_quota(workload)
        elif is_true(workload, "Evicted"):
            self._stop(job, workload)
        elif "Retry" in states:
            self._evict(workload, "AdmissionCheck")
        elif is_true(workload, "Admitted"):
            self._watch_pods(job, workload)
        elif states <= {"Ready"}:
            self._start(job, workload)

    def _reserve_quota(self, workload):
        checks = [self._plane.get("AdmissionCheck", each["name"]) for each in workload["status"]["admissionChecks"]]
        if all(check and "status" in check and is_true(check, "Active") for check in checks):
            workload["status"]["admission"] = quota(workload["spec"]["podSets"])
            self._set(workload, "QuotaReserved", True)
            self._set(workload, "Evicted", False)

    def _start(self, job, workload):
        self._set(workload, "Admitted", True)
        selector = dict(job["spec"]["template"]["spec"].get("nodeSelector", {}))
        added = [self._plane.get("ResourceFlavor", "any")["spec"].get("nodeLabels", {})]
        for check in workload["status"]["admissionChecks"]:
            added += [update.get("nodeSelector", {}) for update in check.get("podSetUpdates", ())]
        for key, value in (pair for each in added for pair in each.items()):
            if selector.setdefault(key, value) != value:
                self._set(workload, "Finished", True, "FailedToStart")
                return
        marks = {"annotations": {"kueue.x-k8s.io/workload": workload["metadata"]["name"]}}
        change = {"suspend": False, "template": {"metadata": marks, "spec": {"nodeSelector": selector}}}
        self._change(job, change, until_active=job["spec"]["parallelism"])
        self._set(workload, "PodsReady", False, "WaitForStart")

    def _watch_pods(self, job, workload):
        pods = self._plane.all("Pod", labelSelector=f"batch.kubernetes.io/job-name={job['metadata']['name']}").values()
        ready = [pod for pod in pods if is_true(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]]
        are_ready = len(ready) + job["status"].get("succeeded", 0) >= job["spec"]["parallelism"]
        since = self._set(workload, "PodsReady", are_ready, "WaitForRecovery")
        if not is_true(workload, "PodsReady") and self.now() - since >= _PODS_READY_TIMEOUT:
            self._evict(workload, "PodsReadyTimeout")

    def _evict(self, workload, reason):
        self._set(workload, "Evicted", True, reason)
        for check in workload["status"]["admissionChecks"]:
            check |= check_state(check["name"], at=self.now()) | {"message": "Reset after an eviction"}

    def _stop(self, job, workload):
        name = job["metadata"]["name"]
        self._change(job, {"suspend": True}, until_active=0)
        wait_for(lambda: is_true(self._plane.get("Job", name), "Suspended"), "the Job to be suspended")
        # Kubernetes lets a Job's selector change only while it has no start time.
        self._plane.patch("Job", name, {"status": {"startTime": None}})
        added = dict.fromkeys(job["spec"]["template"]["spec"].get("nodeSelector", {}))
        own = workload["spec"]["podSets"][0]["template"]["spec"].get("nodeSelector", {})
        self._plane.patch("Job", name, {"spec": {"template": {"spec": {"nodeSelector": added | own}}}})
        workload["status"]["admission"] = None
        for kind in ("QuotaReserved", "Admitted", "PodsReady"):
            self._set(workload, kind, False)

    def _change(self, job, spec, until_active):
        name = job["metadata"]["name"]
        self._plane.patch("Job", name, {"spec": spec})
        wait_for(lambda: self._plane.get("Job", name)["status"].get("active", 0) == until_active, "the Job controller")

    def _set(self, workload, kind, value, reason="Because"):
        """Returns since when the condition has had this value."""
        conditions = {each["type"]: each for each in workload["status"].get("conditions", ())}
        if conditions.get(kind, {}).get("status") != str(value):
            conditions[kind] = condition(kind, str(value), reason, self.now())
        workload["status"]["conditions"] = list(conditions.values())
        return datetime.fromisoformat(conditions[kind]["lastTransitionTime"])
