"""As much of a Kubernetes API server as Poolcast reads, for the sandbox.

The simulated AKS's usable machines are its nodes. It has no pods: the sandbox's jobs come as messages.
"""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qsl

from catalog.sizes import builtin_catalog
from scaling.aks.documents import read_pool
from scaling.model.constraints import HOSTNAME_LABEL
from scaling.planner.scheduling.prediction import predict_allocatable, predict_profile
from scaling.sandbox.aks import MachineView, Reply, SimulatedAks, serve
from scaling.sandbox.aks.model import Json

_NODE = re.compile(r"/api/v1/nodes/([^/]+)")
_EMPTY_LISTS = (
    "/api/v1/pods",
    "/api/v1/persistentvolumes",
    "/apis/apps/v1/daemonsets",
    "/apis/storage.k8s.io/v1/csinodes",
)


class SimulatedKubernetes:
    def __init__(self, aks: SimulatedAks, cluster: str, region: str) -> None:
        self._aks, self.cluster, self.region = aks, cluster, region
        self._lock = threading.Lock()
        # By node: how often it has been patched, and the taints that the last patch gave it.
        self._patched: dict[str, tuple[int, list[Json]]] = {}
        # Machines whose Node was deleted. A kubelet does not register again.
        self._deleted: set[str] = set()
        # Machines that have lost a GPU.
        self.broken: set[str] = set()

    def handle(self, method: str, target: str, headers: Mapping[str, str], body: Json | None = None) -> Reply:
        path, _, query = target.partition("?")
        parameters = dict(parse_qsl(query))
        with self._lock:
            if (method, path) == ("POST", "/api/v1/nodes"):
                return self._create(body or {})
            nodes = {name: node for name, node in self._nodes().items() if name not in self._deleted}
            if (named := _NODE.fullmatch(path)) and named[1] in nodes:
                node = nodes[named[1]]
                if method == "PATCH":
                    return self._patch(node, body or {}, "dryRun" in parameters)
                if method == "DELETE":
                    return self._delete(node, body or {})
                return Reply(200, {}, node)
        if path == "/api/v1/nodes":
            return _listed(list(nodes.values()), parameters)
        if path in _EMPTY_LISTS:
            return _listed([], parameters)
        return Reply(404, {}, {"kind": "Status", "message": "the server could not find the requested resource"})

    def _patch(self, node: Json, patch: Json, is_trial: bool) -> Reply:
        name, version = node["metadata"]["name"], node["metadata"]["resourceVersion"]
        if patch.get("metadata", {}).get("resourceVersion", version) != version:
            return Reply(409, {}, {"kind": "Status", "message": "the object has been modified"})
        if not is_trial:
            self._patched[name] = (int(version) + 1, (patch.get("spec") or node["spec"])["taints"])
        return Reply(200, {}, self._nodes().get(name, node))

    def _delete(self, node: Json, options: Json) -> Reply:
        version = node["metadata"]["resourceVersion"]
        if options.get("preconditions", {}).get("resourceVersion", version) != version:
            return Reply(409, {}, {"kind": "Status", "message": "the object has been modified"})
        self._deleted.add(node["metadata"]["name"])
        return Reply(200, {}, {"kind": "Status", "status": "Success"})

    def _create(self, node: Json) -> Reply:
        name = node.get("metadata", {}).get("name")
        if name not in self._deleted:
            return Reply(409, {}, {"kind": "Status", "message": "the node exists already, or has no machine"})
        self._deleted.remove(name)
        return Reply(201, {}, node)

    def _nodes(self) -> dict[str, Json]:
        machines = [machine for machine in self._aks.machines(self.cluster) if machine.usable]
        pools = self._aks.pool_properties(self.cluster)
        return {each.name: self._node(each, pools[each.pool]) for each in machines if each.pool in pools}

    def _node(self, machine: MachineView, properties: Json) -> Json:
        properties = properties | {"availabilityZones": [machine.zone] if machine.zone else None}
        pool = read_pool(machine.pool, properties, builtin_catalog(self.region)).pool
        profile = predict_profile(pool, machine.size, self.region, {})
        room = predict_allocatable(pool, machine.size, None)
        taints = [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in profile.taints]
        version, taints = self._patched.get(machine.name, (1, taints))
        is_broken = machine.name in self.broken
        return {
            "metadata": {
                "name": machine.name,
                "resourceVersion": str(version),
                "labels": {**profile.label_sets[0], HOSTNAME_LABEL: machine.name},
            },
            "spec": {"taints": taints},
            "status": {
                "capacity": {"nvidia.com/gpu": str(room.gpus)},
                "allocatable": {
                    "cpu": f"{room.millicpus}m",
                    "memory": str(room.memory_bytes),
                    "nvidia.com/gpu": str(room.gpus - is_broken),
                    "ephemeral-storage": str(room.disk_bytes),
                    "pods": str(room.pods),
                },
                "conditions": [
                    {"type": "Ready", "status": "True"},
                    _scheduled_event(machine.evicted_at),
                    {"type": "GPUMissing", "status": str(is_broken)},
                ],
            },
        }


@contextmanager
def serve_kubernetes(*clusters: SimulatedKubernetes) -> Iterator[Path]:
    """Yields a kubeconfig with a context for each cluster, under its name in Azure in lower case."""
    with ExitStack() as stack:
        servers = {each.cluster.lower(): stack.enter_context(serve(each)) for each in clusters}
        path = Path(stack.enter_context(TemporaryDirectory(prefix="poolcast-")), "kubeconfig")
        document = {
            "current-context": next(iter(servers)),
            "contexts": [{"name": name, "context": {"cluster": name}} for name in servers],
            "clusters": [{"name": name, "cluster": {"server": server}} for name, server in servers.items()],
        }
        path.write_text(json.dumps(document))
        yield path


def _scheduled_event(evicted_at: datetime | None) -> Json:
    """The condition in which AKS's node problem detector passes on Azure's notice."""
    if evicted_at is None:
        return {"type": "VMEventScheduled", "status": "False", "message": "VM has no scheduled event"}
    message = f"Preempt Scheduled: {evicted_at:%a, %d %b %Y %H:%M:%S} GMT. DurationInSeconds: -1."
    return {"type": "VMEventScheduled", "status": "True", "message": message}


def _listed(items: list[Json], parameters: Mapping[str, str]) -> Reply:
    """It knows the field selectors of the form `part.field=value`."""
    for part, field, value in re.findall(r"(\w+)\.(\w+)=([^,]*)", parameters.get("fieldSelector", "")):
        items = [item for item in items if item[part].get(field) == value]
    return Reply(200, {}, {"metadata": {}, "items": items})
