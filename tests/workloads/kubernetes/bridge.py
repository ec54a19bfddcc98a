"""Plays the kubelets: the simulated AKS's machines appear as Nodes, and the pods bound to them run."""

from datetime import datetime, timedelta

from catalog.allocatable import allocatable
from catalog.sizes import builtin_catalog
from tests.workloads.kubernetes.control_plane import wait_for
from tests.workloads.kubernetes.objects import DISK_ZONE, ZONE, node, stamp

SPOT = "kubernetes.azure.com/scalesetpriority"


def aks_node(name, pool, vm_size, zone, priority, labels, taints, max_pods=110, region="eastus2"):
    """A Node as AKS's documentation describes it, written apart from the planner's prediction so as to check it."""
    size = builtin_catalog().require(vm_size)
    labels = {
        **labels,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": size.architecture,
        "node.kubernetes.io/instance-type": vm_size,
        "topology.kubernetes.io/region": region,
        ZONE: f"{region}-{zone}" if zone else "0",
        DISK_ZONE: f"{region}-{zone}" if zone else "",
    }
    if size.gpus:
        labels |= {"accelerator": "nvidia", "kubernetes.azure.com/accelerator": "nvidia"}
    if priority == "spot":
        labels[SPOT] = "spot"
        taints = {*taints, f"{SPOT}=spot:NoSchedule"}
    parts = (taint.replace("=", ":").split(":") for taint in sorted(taints))
    room = allocatable(size, max_pods)
    made = node(
        name,
        pool,
        f"{room.millicpus}m",
        f"{room.memory_mib}Mi",
        labels=labels,
        taints=[dict(zip(("key", "value", "effect"), each, strict=True)) for each in parts],
    )
    made["status"]["allocatable"]["pods"] = str(max_pods)
    return made


class Bridge:
    def __init__(self, plane, aks, cluster_id, now, region="eastus2"):
        self._plane, self._aks, self._cluster_id, self._now = plane, aks, cluster_id, now
        self._region = region
        self._joined = {}
        self._gpus_due = {}
        self._last_seen = None
        # From Ready until the device plugin shows the GPUs. `None` is never.
        self.gpu_delay = timedelta(0)
        # Jobs' pods that were running on a machine when it went.
        self.killed = []

    def sync(self):
        """Brings the cluster up to the simulated time, and waits until the scheduler has answered."""
        while True:
            self._sync_nodes()
            nodes, pods = self._plane.all("Node"), self._plane.all("Pod")
            for name, pod in pods.items():
                self._run(name, pod)
            seen = [
                {name: item["metadata"]["resourceVersion"] for name, item in each.items()} for each in (nodes, pods)
            ]
            if seen == self._last_seen:
                return
            self._last_seen = seen
            self._plane.let_scheduler_catch_up()
            # Having no node at all is an error to the scheduler, after which it sits out a second of real time.
            if nodes:
                wait_for(lambda: "no nodes available" not in str(self._plane.all("Pod")), "the scheduler to try again")

    def _sync_nodes(self):
        plane = self._plane
        machines = {machine.name: machine for machine in self._aks.machines(self._cluster_id.rpartition("/")[2])}
        for name in self._joined.keys() - machines.keys():
            plane.delete("Node", name)
            del self._joined[name]
        for name, machine in machines.items():
            if machine.usable and name not in self._joined:
                self._join(machine)
        for name, (gpus, due) in list(self._gpus_due.items()):
            if due <= self._now():
                shown = {"nvidia.com/gpu": str(gpus)}
                plane.patch("Node", name, {"status": {"capacity": shown, "allocatable": shown}})
                del self._gpus_due[name]

    def _join(self, machine):
        path = f"{self._cluster_id}/agentPools/{machine.pool}?api-version=2025-10-01"
        pool = self._aks.handle("GET", path, {"Authorization": "Bearer kubelet"}).body["properties"]
        labels = (pool.get("nodeLabels") or {}) | {"kubernetes.azure.com/mode": pool["mode"].lower()}
        made = aks_node(
            machine.name,
            machine.pool,
            machine.vm_size,
            machine.zone,
            machine.priority,
            labels,
            pool.get("nodeTaints") or (),
            pool.get("maxPods", 110),
            self._region,
        )
        self._plane.create(made)
        # The API server taints a new node as not ready, and the controller that would lift that is not running.
        self._plane.patch("Node", machine.name, {"spec": {"taints": made["spec"]["taints"]}})
        self._joined[machine.name] = machine
        if (gpus := builtin_catalog().require(machine.vm_size).gpus) and self.gpu_delay is not None:
            self._gpus_due[machine.name] = (gpus, self._now() + self.gpu_delay)

    def _run(self, name, pod):
        plane, now, metadata, status = self._plane, self._now(), pod["metadata"], pod["status"]
        if not (node_name := pod["spec"].get("nodeName")):
            return
        is_over = status["phase"] in ("Succeeded", "Failed")
        if "deletionTimestamp" in metadata or (node_name not in self._joined and not is_over):
            if not is_over and pod["spec"]["restartPolicy"] != "Always" and name not in self.killed:
                self.killed.append(name)
                # A Job with a failure policy waits for this before it replaces the pod.
                plane.patch("Pod", name, {"status": {"phase": "Failed"}})
            plane.delete("Pod", name)
        elif status["phase"] == "Pending":
            ready = [{"type": "Ready", "status": "True"}, {"type": "PodScheduled", "status": "True"}]
            plane.patch("Pod", name, {"status": {"phase": "Running", "startTime": stamp(now), "conditions": ready}})
        elif not is_over and (runtime_s := metadata.get("annotations", {}).get("test/runtime-s")):
            end = datetime.fromisoformat(status["startTime"]) + timedelta(seconds=int(runtime_s))
            if end <= now:
                ended = {"name": "main", "state": {"terminated": {"exitCode": 0, "finishedAt": stamp(end)}}}
                plane.patch("Pod", name, {"status": {"phase": "Succeeded", "containerStatuses": [ended]}})
