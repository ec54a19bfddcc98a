"""The series that kube-state-metrics would have given for some nodes and pods. The program itself cannot run here."""

import math
from dataclasses import dataclass, field

from catalog.sizes import builtin_catalog

GIB = 2**30
PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


@dataclass(frozen=True)
class Node:
    """Times are seconds from the scene's origin."""

    name: str
    size: str
    joined: float
    left: float
    # Each is from one time until another. Left out, the series of conditions is not kept.
    ready: tuple = ()


@dataclass(frozen=True)
class Pod:
    name: str
    node: str
    created: float
    bound: float
    running: float
    ended: float
    cpus: float = 1
    gpus: int = 0
    owner: tuple = ("Job", "train-x7k2p")
    outcome: str = "Succeeded"
    # How long it stays listed after its end.
    lingers: float = 0
    uid: str = ""
    # Each is CPUs, and whether it is a native sidecar.
    init_containers: tuple = ()
    overhead_cpus: float = 0


@dataclass(frozen=True)
class Scene:
    origin: float
    nodes: list
    pods: list
    cluster: str = "main"
    scrape: int = 30
    # Each is from one time until another, in which nothing is scraped.
    gaps: tuple = ()
    # With the series that Azure Monitor does not keep by default.
    exact: bool = False
    has_uids: bool = True
    without: tuple = ()
    phases: tuple = PHASES
    more_labels: dict = field(default_factory=dict)

    def lines(self, since=0, until=math.inf):
        """OpenMetrics, with one metric's lines together."""
        series = [
            each for each in self._series() if each[0] not in self.without and each[3] < until and each[4] > since
        ]
        for metric, labels, value, start, end in sorted(series, key=lambda each: each[0]):
            every = {"cluster": self.cluster, **labels, **self.more_labels}
            head = metric + "{" + ",".join(f'{name}="{text}"' for name, text in every.items() if text) + f"}} {value} "
            first, last = (
                self.origin + math.ceil(at / self.scrape) * self.scrape for at in (max(start, since), min(end, until))
            )
            times = range(int(first), int(last), self.scrape)
            for gap in self.gaps:
                times = [at for at in times if not gap[0] <= at - self.origin < gap[1]]
            yield "".join([f"{head}{at}\n" for at in times])

    def _series(self):
        for node in self.nodes:
            size, life = builtin_catalog().require(node.size), (node.joined, node.left)
            yield "kube_node_info", {"node": node.name}, 1, *life
            for span in node.ready:
                yield (
                    "kube_node_status_condition",
                    {"node": node.name, "condition": "Ready", "status": "true"},
                    1,
                    *span,
                )
            amounts = {"cpu": size.cpus, "memory": size.memory_mib * 2**20, "nvidia_com_gpu": size.gpus}
            for resource, amount in amounts.items():
                labels, share = {"node": node.name, "resource": resource}, 1 if "gpu" in resource else 0.95
                yield "kube_node_status_capacity", labels, amount, *life
                yield "kube_node_status_allocatable", labels, amount * share, *life
        for pod in self.pods:
            yield from self._of_pod(pod)

    def _of_pod(self, pod):
        labels = {"namespace": "ml", "pod": pod.name, "uid": (pod.uid or f"uid-{pod.name}") if self.has_uids else ""}
        gone = pod.ended + pod.lingers
        yield "kube_pod_info", labels, 1, pod.created, pod.bound
        yield "kube_pod_info", labels | {"node": pod.node}, 1, pod.bound, gone
        yield "kube_pod_owner", labels | {"owner_kind": pod.owner[0], "owner_name": pod.owner[1]}, 1, pod.created, gone
        for resource, amount in {"cpu": pod.cpus, "memory": pod.cpus * GIB, "nvidia_com_gpu": pod.gpus}.items():
            for node, *life in (("", pod.created, pod.bound), (pod.node, pod.bound, gone)) if amount else ():
                more = {"container": "main", "resource": resource, "node": node}
                yield "kube_pod_container_resource_requests", labels | more, amount, *life
        for number, (cpus, is_sidecar) in enumerate(pod.init_containers):
            container, life = labels | {"container": f"init-{number}"}, (pod.created, gone)
            yield "kube_pod_init_container_info", container | {"restart_policy": "Always" * is_sidecar}, 1, *life
            yield "kube_pod_init_container_resource_requests", container | {"resource": "cpu"}, cpus, *life
        if pod.overhead_cpus:
            yield "kube_pod_overhead_cpu_cores", labels, pod.overhead_cpus, pod.created, gone
        stages = (
            ("Pending", pod.created, pod.running),
            ("Running", pod.running, pod.ended),
            (pod.outcome, pod.ended, gone),
        )
        for phase in self.phases:
            for current, *stage in stages:
                yield "kube_pod_status_phase", labels | {"phase": phase}, int(phase == current), *stage
        if self.exact:
            moments = {"created": pod.created, "status_scheduled_time": pod.bound, "completion_time": pod.ended}
            for name, at in moments.items():
                yield f"kube_pod_{name}", labels, self.origin + at, at, gone
