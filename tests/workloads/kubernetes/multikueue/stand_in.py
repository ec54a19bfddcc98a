"""Plays Kueue's controllers on a MultiKueue manager and its workers, for Jobs, on real API servers.

It writes the manager's Workloads as the real one does, by server-side apply as `kueue-admission`. So the API server
itself punishes a nomination that is written any other way. It keeps these habits too:

- a copy has the original's annotations as of when it was made, a new UID and no owner;
- the Job is made in a worker as soon as its copy is admitted, before the manager's Workload names that worker;
- the manager names only a worker that is nominated, and makes no other copy while one is admitted;
- an eviction forgets the worker and the nomination, and deletes the worker's Job without waiting for its pods;
- if the copy was evicted on the worker first, the manager never hears that its pods have stopped, and stays stuck;
- a worker that the manager cannot reach keeps its copy and its Job.
"""

from copy import deepcopy

from tests.workloads.kubernetes.kueue_objects import VERSION, check_state, condition, quota
from tests.workloads.kubernetes.kueue_stand_in import QUEUE_LABEL, KueueStandIn, is_true

CHECK = "fleet"
ORIGIN = {"kueue.x-k8s.io/multikueue-origin": "multikueue"}
_APPLIED = ("admission", "admissionChecks", "conditions", "clusterName", "nominatedClusterNames")
_PAST_RUNTIME = "accumulatedPastExecutionTimeSeconds"


def apply_status(plane, name, status, **query):
    applied = {"apiVersion": VERSION, "kind": "Workload", "metadata": {"name": name}, "status": status}
    path = f"/apis/{VERSION}/namespaces/default/workloads/{name}/status"
    return plane.call("PATCH", path, applied, fieldManager="kueue-admission", force="true", **query)


class WorkerStandIn(KueueStandIn):
    """A copy is queued and admitted before it has a Job."""

    def sync(self):
        for name in self._plane.all("Workload"):
            while self._step_copy(self._plane.get("Workload", name)):
                pass

    def _step_copy(self, copy):
        name, status = copy["metadata"]["name"], copy.setdefault("status", {})
        job, before = self._plane.get("Job", name.removeprefix("job-")), deepcopy(status)
        if job is None:
            self._follow_the_queues_checks(copy)
            if not is_true(copy, "QuotaReserved"):
                self._reserve_quota(copy)
            elif all(check["state"] == "Ready" for check in status["admissionChecks"]):
                self._set(copy, "Admitted", True)
        elif not copy["metadata"].get("ownerReferences"):
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job["metadata"]["name"], "controller": True}
            self._plane.patch(
                "Workload", name, {"metadata": {"ownerReferences": [owner | {"uid": job["metadata"]["uid"]}]}}
            )
            self._start(job, copy)
        else:
            return self._step({"status": {}} | job)
        if status != before:
            self._plane.patch("Workload", name, {"status": status})
        return status != before


class MultiKueueStandIn(KueueStandIn):
    def __init__(self, manager, workers, now):
        """`workers` has each MultiKueueCluster's control plane."""
        super().__init__(manager, now)
        self._workers = workers
        self._kueues = [WorkerStandIn(plane, now) for plane in workers.values()]
        self._lost = set()
        self.has_quota = True
        # Kueue's default dispatcher.
        self.all_at_once = False

    def sync(self):
        while True:
            for kueue in self._kueues:
                kueue.now = self.now
                kueue.sync()
            if not self.sync_manager():
                return

    def sync_manager(self):
        """Takes one step for each Job, and says whether any changed something."""
        return any([self._step(job) for job in self._plane.all("Job", labelSelector=QUEUE_LABEL).values()])  # noqa: C419

    def connect(self, worker, is_active=True):
        self._lost = self._lost - {worker} if is_active else self._lost | {worker}
        self._plane.patch(
            "MultiKueueCluster", worker, {"status": {"conditions": [condition("Active", str(is_active))]}}
        )

    def time_out(self, name):
        """As `workerLostTimeout` does after 15 minutes."""
        self._apply(name, self._plane.get("Workload", name)["status"] | self._check("Retry"))

    def _step(self, job):
        name = f"job-{job['metadata']['name']}"
        workload = self._plane.get("Workload", name)
        if workload is None:
            self._make_workload(name, job)
            return True
        before = deepcopy(workload.setdefault("status", {}))
        reached = {worker: plane for worker, plane in self._workers.items() if worker not in self._lost}
        copies = {worker: copy for worker, plane in reached.items() if (copy := plane.get("Workload", name))}
        has_acted = self._reconcile(job, workload, copies)
        return (workload["status"] != before and self._apply(name, workload["status"])) or has_acted

    def _reconcile(self, job, workload, copies):
        """Changes the status in place, and says whether it has changed a worker."""
        status = workload["status"]
        state = status.setdefault("admissionChecks", self._check("Pending")["admissionChecks"])[0]["state"]
        running = [worker for worker, copy in copies.items() if "status" in copy and is_true(copy, "Admitted")]
        if is_true(workload, "Finished") or not is_true(workload, "QuotaReserved"):
            if self.has_quota and not is_true(workload, "Finished"):
                status["admission"] = quota(workload["spec"]["podSets"])
                self._set(workload, "QuotaReserved", True)
                self._set(workload, "Evicted", False)
            return self._remove(job, copies)
        if is_true(workload, "Evicted"):
            if running or self._lost or not is_true(workload, "Admitted"):
                self._release_quota(workload)
            else:
                return self._remove(job, copies)
        elif state == "Retry":
            status |= self._check("Pending") | {"clusterName": None, "nominatedClusterNames": None}
            self._set(workload, "Evicted", True, "AdmissionCheck")
        elif any("status" in copy and is_true(copy, "Finished") for copy in copies.values()):
            self._set(workload, "Finished", True)
        elif running:
            has_made_the_job = self._sync_job(job, self._workers[running[0]])
            self._admit(workload, running[0])
            return self._remove(job, copies.keys() - {running[0]}) or has_made_the_job
        elif state == "Ready":
            if status["clusterName"] not in self._lost:
                status |= self._check("Retry")
        elif "admission" in status:
            return self._copy_to_nominated(job, workload, copies)
        return False

    def _release_quota(self, workload):
        status = workload["status"]
        if is_true(workload, "Admitted"):
            since = self._set(workload, "Admitted", True)
            status[_PAST_RUNTIME] = status.get(_PAST_RUNTIME, 0) + int((self.now() - since).total_seconds())
        status["admission"] = None
        self._set(workload, "QuotaReserved", False)
        self._set(workload, "Admitted", False)

    def _admit(self, workload, worker):
        status = workload["status"]
        # Kueue's webhook refuses any other.
        if "clusterName" in status or worker not in status.get("nominatedClusterNames", ()):
            return
        admitted = status | self._check("Ready") | {"clusterName": worker, "nominatedClusterNames": None}
        # The schema allows no nomination beside a name. That is looked at here too, for where there is no schema.
        trial = apply_status(self._plane, workload["metadata"]["name"], _kueues_fields(admitted), dryRun="All")
        if trial.ok and not trial.json()["status"].get("nominatedClusterNames"):
            status |= admitted
            self._set(workload, "Admitted", True)

    def _copy_to_nominated(self, job, workload, copies):
        if self.all_at_once:
            workload["status"]["nominatedClusterNames"] = sorted(self._workers.keys() - self._lost)
        nominated = set(workload["status"].get("nominatedClusterNames", ())) - self._lost
        for worker in nominated - copies.keys():
            self._workers[worker].create(_clone(workload))
        return self._remove(job, copies.keys() - nominated) or bool(nominated - copies.keys())

    def _sync_job(self, job, plane):
        name = job["metadata"]["name"]
        remote = plane.get("Job", name)
        if remote:
            self._plane.patch("Job", name, {"status": {"succeeded": remote["status"].get("succeeded", 0)}})
            return False
        made = _clone(job)
        del made["spec"]["selector"], made["spec"]["managedBy"]
        made["spec"]["template"]["metadata"]["labels"] = {}
        plane.create(made)
        return True

    def _remove(self, job, workers):
        name = job["metadata"]["name"]
        for plane in (self._workers[worker] for worker in workers):
            plane.delete("Job", name)
            plane.delete("Workload", f"job-{name}")
            collect_pods(plane)
        return bool(workers)

    def _check(self, state):
        return {"admissionChecks": [check_state(CHECK, state, at=self.now())]}

    def _apply(self, name, status):
        reply = apply_status(self._plane, name, _kueues_fields(status))
        assert reply.ok, reply.text
        return True


def collect_pods(plane):
    """Plays the garbage collector, which tells the pods of a deleted Job to stop."""
    jobs = {job["metadata"]["uid"] for job in plane.all("Job").values()}
    for name, pod in plane.all("Pod").items():
        if any(owner["uid"] not in jobs for owner in pod["metadata"].get("ownerReferences", ())):
            plane.delete("Pod", name, grace_s=30)


def _kueues_fields(status):
    return {field: status[field] for field in (*_APPLIED, _PAST_RUNTIME) if status.get(field) is not None}


def _clone(original):
    metadata = original["metadata"]
    labels, annotations = metadata.get("labels", {}) | ORIGIN, metadata.get("annotations", {})
    return {
        "kind": "Workload" if "podSets" in original["spec"] else "Job",
        "metadata": {"name": metadata["name"], "labels": labels, "annotations": annotations},
        "spec": deepcopy(original["spec"]),
    }
