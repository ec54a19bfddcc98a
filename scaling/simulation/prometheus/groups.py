"""A cluster's past, sorted by kind of node. The series show no selectors, so a pod needs the kind that it ran on."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import median_low

from catalog.errors import InputError
from catalog.sizes import Catalog, VmSize
from scaling.aks.documents import PoolReading
from scaling.config.configuration import Price
from scaling.config.policy import priced
from scaling.model.pools import MAX_NODES_PER_CLUSTER, Pool
from scaling.model.resources import MIB, Resources
from scaling.planner.provisioning.options import usual_boot_s
from scaling.planner.scheduling.prediction import predict_allocatable
from scaling.planner.wording import some_of
from scaling.simulation.prometheus.past import Past, PastNode, PastPod
from scaling.simulation.prometheus.series import Span
from scaling.workloads.kubernetes.pods import Role

# A Linux node, and a Windows one.
_NODE_NAME = re.compile(r"aks-([a-z][a-z0-9]*)-\d+-\w+|aks([a-z][a-z0-9]{0,5})[0-9a-z]{6}")
_FEWEST_BOOTS = 3
# A pod that waited longer for a new node waited for capacity or quota too.
_LONGEST_BOOT_S = 1200


@dataclass(frozen=True, slots=True, kw_only=True)
class PastGroup:
    """Pools that differ only in their zones, with their nodes and the pods that ran on them."""

    pools: tuple[PoolReading, ...]
    size: VmSize
    nodes: list[PastNode]
    pods: list[PastPod]
    period: Span

    @property
    def name(self) -> str:
        return ", ".join(reading.pool.name for reading in self.pools)

    @property
    def pool(self) -> Pool:
        return self.pools[0].pool

    @property
    def is_autoscaled(self) -> bool:
        return any(reading.pool.autoscaled for reading in self.pools)

    @property
    def is_fixed(self) -> bool:
        """Whether it has no autoscaler, and always had nodes. Nothing but a person removed those."""
        return not self.is_autoscaled and self.fewest_nodes > 0

    @property
    def hides_gpu_requests(self) -> bool:
        """Pods that get their GPUs through a resource claim request none in the series."""
        jobs = [pod for pod in self.pods if pod.role is Role.JOB]
        return bool(self.size.gpus and jobs) and not all(pod.requests.gpus for pod in jobs)

    @property
    def may_count_stopped_nodes(self) -> bool:
        return any(map(_deallocates, self.pools)) and any(node.ready is None for node in self.nodes)

    @property
    def price_per_hour(self) -> float:
        return self.pool.offering.price_per_hour(self.size)

    @property
    def spans(self) -> list[Span]:
        return [span for node in self.nodes for span in node.spans]

    @property
    def node_hours(self) -> float:
        return sum(end - start for start, end in self.spans) / 3600

    @property
    def fewest_nodes(self) -> int:
        """At any time of the period."""
        counts = counts_over_time(self.spans)
        held = [count for at_s, count in counts if at_s < self.period[1]]
        return min(held) if counts[0][0] <= self.period[0] else 0

    @property
    def min_nodes(self) -> int:
        """The autoscaler's minimum, unless the pools had fewer: it may have been raised since."""
        return min(sum(self._setting("minCount")), self.fewest_nodes)

    @property
    def max_nodes(self) -> int:
        peak = max(count for _, count in counts_over_time(self.spans))
        return min(max(sum(self._setting("maxCount")), peak), MAX_NODES_PER_CLUSTER)

    @property
    def room(self) -> Resources:
        """What a node has for pods, after its DaemonSets. Whatever ran on one evidently fits."""
        seen = [node.allocatable for node in self.nodes if node.allocatable.millicpus and node.allocatable.memory_bytes]
        room = _typical(seen) if seen else predict_allocatable(self.pool, self.size, None)
        # By node and DaemonSet: a rollout replaces a pod, and adds none.
        daemons = {(pod.node, pod.namespace, pod.owner): pod.requests for pod in self.pods if pod.role is Role.DAEMON}
        taken: dict[str, Resources] = defaultdict(Resources)
        for (node, _, _), requests in daemons.items():
            taken[node] = taken[node].plus(requests)
        room = room.minus(_typical(list(taken.values()) or [Resources()]))
        needs = [room, Resources(1, MIB), *(pod.requests for pod in self.pods if pod.role is not Role.DAEMON)]
        return Resources(
            max(need.millicpus for need in needs),
            max(need.memory_bytes for need in needs),
            max(need.gpus for need in needs),
        )

    @property
    def boot_s(self) -> float:
        """How long a pod usually waited for a new node, or the usual figure where too few did."""
        boots = [bound_s - created_s for created_s, _, bound_s in self._first_pods()]
        return max(median_low(boots), 1) if len(boots) >= _FEWEST_BOOTS else usual_boot_s(self.size.gpus)

    @property
    def unregistered_hours(self) -> float:
        """An estimate of the time in which new nodes were on their way, and had no series yet."""
        leads = [joined_s - created_s for created_s, joined_s, _ in self._first_pods()]
        return median_low(leads or [0]) * sum(start > self.period[0] for start, _ in self.spans) / 3600

    def _first_pods(self) -> Iterator[tuple[float, float, float]]:
        """For each node that a pod was waiting for: when that pod was created, the node joined and the pod got it."""
        joined = {node.name: node.spans[0][0] for node in self.nodes}
        first: dict[str, PastPod] = {}
        for pod in sorted(self.pods, key=lambda pod: pod.bound_s):
            if pod.role is not Role.DAEMON:
                first.setdefault(pod.node, pod)
        for name, pod in first.items():
            if not pod.carried_over and pod.created_s < joined[name] and pod.bound_s - pod.created_s < _LONGEST_BOOT_S:
                yield pod.created_s, joined[name], pod.bound_s

    def _setting(self, key: str) -> Iterator[int]:
        return ((reading.properties or {}).get(key) or 0 for reading in self.pools if reading.pool.autoscaled)


def past_groups(
    past: Past, pools: Sequence[PoolReading], catalog: Catalog, prices: Mapping[str, Price]
) -> tuple[list[PastGroup], dict[str, float]]:
    """The groups of the user pools that had nodes; and the node hours that are left out, by why."""
    listed = {reading.pool.name.lower(): reading for reading in pools}
    by_pool: dict[str, list[PastNode]] = defaultdict(list)
    for node in past.nodes:
        match = _NODE_NAME.fullmatch(node.name.lower())
        by_pool[(match[1] or match[2]) if match else ""].append(node)
    left_out: dict[str, float] = defaultdict(float)
    alike: dict[object, tuple[list[PoolReading], list[PastNode]]] = defaultdict(lambda: ([], []))
    for name, listed_nodes in sorted(by_pool.items()):
        reading = listed.get(name)
        if reading and _deallocates(reading):
            nodes = [replace(node, spans=node.ready or node.spans) for node in listed_nodes if node.ready != []]
        else:
            nodes = listed_nodes
        kept = _of_the_latest_size(nodes) if nodes and reading and not reading.pool.system else []
        if hours := (_hours(nodes) - _hours(kept)):
            left_out[_why_left_out(name, reading)] += hours
        if reading and kept:
            members = alike[_kind(reading.pool)]
            members[0].append(reading)
            members[1].extend(kept)
    if not alike:
        raise InputError(
            f"none of its user pools had a node in that period; nodes were {some_of(n.name for n in past.nodes)}"
        )
    pods: dict[str, list[PastPod]] = defaultdict(list)
    for pod in past.pods:
        pods[pod.node].append(pod)
    groups = [
        PastGroup(
            pools=tuple(readings),
            size=priced(_size(readings[0].pool, catalog), prices),
            nodes=nodes,
            pods=sorted((pod for node in nodes for pod in pods[node.name]), key=lambda pod: pod.created_s),
            period=(past.start_s, past.end_s),
        )
        for readings, nodes in alike.values()
    ]
    return groups, dict(left_out)


def counts_over_time(spans: Iterable[Span]) -> list[tuple[float, int]]:
    """How many of the spans there are from each time at which that changes."""
    changes: Counter[float] = Counter()
    for start, end in spans:
        changes[start] += 1
        changes[end] -= 1
    times = sorted(changes)
    return list(zip(times, accumulate(changes[at_s] for at_s in times), strict=True))


def _size(pool: Pool, catalog: Catalog) -> VmSize:
    try:
        return catalog.require(pool.offering.vm_size)
    except InputError as error:
        advice = "take it out of the list, or describe its size in the configuration"
        raise InputError(f"pool {pool.name} cannot be priced, so {advice}: {error}") from None


def _deallocates(reading: PoolReading) -> bool:
    """Such a pool's stopped nodes stay listed, as NotReady, and are not billed."""
    return str((reading.properties or {}).get("scaleDownMode")).lower() == "deallocate"


def _kind(pool: Pool) -> object:
    offering = pool.offering
    return offering.vm_size, offering.priority, frozenset(pool.labels.items()), frozenset(pool.taints), pool.os_type


def _of_the_latest_size(nodes: Sequence[PastNode]) -> list[PastNode]:
    """A pool that was made again under its name may have had another size, which nothing records."""
    latest = max(nodes, key=lambda node: node.spans[-1][1])
    cpus, scale_set = latest.capacity.millicpus, latest.name.rpartition("-")[0]
    return [node for node in nodes if node.name.startswith(scale_set) or node.capacity.millicpus in (0, cpus)]


def _why_left_out(name: str, reading: PoolReading | None) -> str:
    if reading is None:
        return f"the pool {name}, which is not in the list of pools" if name else "nodes whose names show no pool"
    return f"the pool {name}, a system pool" if reading.pool.system else f"the pool {name} when it had another size"


def _hours(nodes: Iterable[PastNode]) -> float:
    return sum(end - start for node in nodes for start, end in node.spans) / 3600


def _typical(amounts: Sequence[Resources]) -> Resources:
    return Resources(
        millicpus=median_low(each.millicpus for each in amounts),
        memory_bytes=median_low(each.memory_bytes for each in amounts),
        # A node shows its GPUs some minutes after it joins.
        gpus=max(each.gpus for each in amounts),
    )
