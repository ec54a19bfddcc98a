"""The nodes and pods that a cluster had, from the series that Azure Monitor keeps by default and from better ones."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, NamedTuple, TypeVar

from catalog.errors import InputError
from scaling.config.kubernetes import KubernetesSettings
from scaling.model.jobs import Ending, JobRun
from scaling.model.resources import Resources
from scaling.simulation.prometheus.series import NODE_INFO, Key, SeriesReader, Span, missing
from scaling.workloads.kubernetes.documents import Metadata
from scaling.workloads.kubernetes.naming import job_name
from scaling.workloads.kubernetes.pods import Role
from scaling.workloads.merge import KUBERNETES

_INFO, _OWNER, _PHASE = "kube_pod_info", "kube_pod_owner", "kube_pod_status_phase"
_REQUESTS = "kube_pod_container_resource_requests"
_INIT_REQUESTS, _INIT_INFO = "kube_pod_init_container_resource_requests", "kube_pod_init_container_info"
_OVERHEADS = {"cpu": "kube_pod_overhead_cpu_cores", "memory": "kube_pod_overhead_memory_bytes"}
_POD = ("namespace", "pod", "uid")
_GPU = re.compile(r"(nvidia|amd)_com_(gpu|mig).*")
_SERVICE_OWNERS = ("replicaset", "replicationcontroller", "statefulset")

Fact = TypeVar("Fact")


@dataclass(frozen=True, slots=True, kw_only=True)
class PastNode:
    name: str
    spans: list[Span]
    # When it was Ready. `None` where the series is not kept.
    ready: list[Span] | None = None
    # Empty where the series is not kept.
    capacity: Resources
    allocatable: Resources


@dataclass(frozen=True, slots=True, kw_only=True)
class PastPod:
    """Times are seconds since 1970. Those of a pod that ran when the period began are from that beginning."""

    namespace: str
    name: str
    # The owner's name, if it has one.
    owner: str
    role: Role
    node: str
    requests: Resources
    created_s: float
    # When it was given its node. Until `running_s` it pulled images and ran init containers there.
    bound_s: float
    running_s: float
    ended_s: float
    # `None` for one that still runs.
    ending: Ending | None
    carried_over: bool = False
    # No scrape saw it run, so its times are a guess.
    too_short: bool = False

    @property
    def job_name(self) -> str:
        owners = [{"kind": "", "name": self.owner}] if self.owner else []
        return job_name(Metadata.model_validate({"name": self.name, "ownerReferences": owners}))


@dataclass(frozen=True, slots=True, kw_only=True)
class Past:
    cluster: str
    # The part of the period that has samples.
    start_s: float
    end_s: float
    scrape_s: float
    gaps: list[Span]
    nodes: list[PastNode]
    pods: list[PastPod]
    never_scheduled: int
    # Whether the series tell the wait for a node from the start-up on it.
    shows_binding: bool
    has_exact_times: bool
    # Whether the series have init containers' requests, which is where a native sidecar's are.
    shows_init_containers: bool
    warnings: list[str]

    def runs(self, settings: KubernetesSettings) -> list[JobRun]:
        """The jobs whose whole run was seen, as the app would have recorded them."""
        return [
            JobRun(
                id=f"{pod.namespace}/{pod.name}",
                source=KUBERNETES,
                ending=pod.ending,
                submitted_at=datetime.fromtimestamp(pod.created_s, UTC),
                started_at=datetime.fromtimestamp(pod.bound_s, UTC),
                ended_at=datetime.fromtimestamp(pod.ended_s, UTC),
                name=pod.job_name,
                user=pod.namespace,
                # The series have no labels.
                team=settings.team_of(pod.namespace, {}),
                resources=pod.requests._replace(pods=1),
                node_names=(pod.node,),
            )
            for pod in self.pods
            if pod.role is Role.JOB and pod.ending and not pod.carried_over
            if not settings.namespaces or pod.namespace in settings.namespaces
        ]


class _ByPod(Generic[Fact]):
    """A fact for each pod. A name may be used again, and not every server keeps the label `uid` that tells."""

    def __init__(self, facts: Iterable[tuple[Key, Fact]]) -> None:
        self._facts: dict[Key, dict[str, Fact]] = defaultdict(dict)
        for key, fact in facts:
            self._facts[key[:2]][key[2]] = fact

    def __bool__(self) -> bool:
        return bool(self._facts)

    def get(self, pod: Key) -> Fact | None:
        by_uid = self._facts.get(pod[:2], {})
        return by_uid.get(pod[2], by_uid.get("")) if pod[2] else next(reversed(by_uid.values()), None)


class _Life(NamedTuple):
    """A pod's phases, as the scrapes saw them."""

    pod: Key
    first_s: float
    running_s: float | None
    end_s: float
    # Succeeded or Failed, if it was seen in either.
    ending: Ending | None


def read_past(reader: SeriesReader) -> Past:
    facts = _PodFacts(reader)
    lives = list(_lives(reader))
    if not lives:
        raise missing(reader.api, _PHASE)
    nodes = _nodes(reader)
    spans = [*(span for node in nodes for span in node.spans), *((life.first_s, life.end_s) for life in lives)]
    period = min(start for start, _ in spans), max(end for _, end in spans)
    by_name = {node.name: node for node in nodes}
    pods = [facts.pod(life, period, by_name) for life in lives]
    return Past(
        cluster=reader.cluster,
        start_s=period[0],
        end_s=period[1],
        scrape_s=reader.scrape_s,
        gaps=reader.gaps,
        nodes=nodes,
        pods=sorted(filter(None, pods), key=lambda pod: (pod.created_s, pod.namespace, pod.name)),
        never_scheduled=sum(not facts.nodes.get(life.pod) for life in lives),
        shows_binding=bool(facts.unbound or facts.scheduled),
        has_exact_times=bool(facts.created),
        shows_init_containers=facts.shows_init_containers,
        warnings=list(reader.api.warnings),
    )


def _nodes(reader: SeriesReader) -> list[PastNode]:
    capacity, allocatable = (
        _resources(reader.values(f"kube_node_status_{kind}", ("node", "resource")), 1)
        for kind in ("capacity", "allocatable")
    )
    ready = reader.spans("kube_node_status_condition", ("node",), 'condition="Ready"', 'status="true"')
    return [
        PastNode(
            name=key[0],
            spans=spans,
            ready=ready.get(key, []) if ready else None,
            capacity=capacity.get(key, Resources()),
            allocatable=allocatable.get(key, Resources()),
        )
        for key, spans in sorted(reader.spans(NODE_INFO, ("node",)).items())
    ]


def _resources(amounts: Mapping[Key, float], key_length: int) -> dict[Key, Resources]:
    """The sums for each pod or node. The last label is the resource's name."""
    sums: dict[Key, Resources] = defaultdict(Resources)
    for key, amount in amounts.items():
        resource = key[-1].lower()
        sums[key[:key_length]] = sums[key[:key_length]].plus(
            Resources(
                millicpus=round(amount * 1000) if resource == "cpu" else 0,
                memory_bytes=round(amount) if resource == "memory" else 0,
                gpus=round(amount) if _GPU.fullmatch(resource) else 0,
            )
        )
    return dict(sums)


def _pod_requests(
    reader: SeriesReader, requests: Mapping[Key, float], init_requests: Mapping[Key, float]
) -> dict[Key, Resources]:
    """As the scheduler counts them: the containers and sidecars, or the largest init container if that is more.

    The series do not give the order of init containers, so each is taken to run before the sidecars.
    """
    pod_length = len(_POD)
    sidecars = reader.values(_INIT_INFO, (*_POD, "container"), 'restart_policy="Always"') if init_requests else {}
    of_sidecars = {key: amount for key, amount in init_requests.items() if key[:-1] in sidecars}
    totals = _resources({**requests, **of_sidecars}, pod_length)
    for container, needs in _resources(init_requests, pod_length + 1).items():
        pod = container[:pod_length]
        total = totals.get(pod, Resources())
        totals[pod] = Resources(
            max(total.millicpus, needs.millicpus),
            max(total.memory_bytes, needs.memory_bytes),
            max(total.gpus, needs.gpus),
        )
    overheads = {
        (*pod, resource): amount
        for resource, metric in _OVERHEADS.items()
        for pod, amount in reader.values(metric, _POD).items()
    }
    for pod, overhead in _resources(overheads, pod_length).items():
        totals[pod] = totals.get(pod, Resources()).plus(overhead)
    return totals


def _lives(reader: SeriesReader) -> Iterator[_Life]:
    by = (*_POD, "phase")
    phases: dict[Key, dict[str, list[Span]]] = defaultdict(dict)
    for key, spans in reader.spans(_PHASE, by, 'phase=~"Pending|Running"').items():
        phases[key[:3]][key[3].lower()] = spans
    ends = {
        key[:3]: (at_s, Ending.FINISHED if key[3].lower() == "succeeded" else Ending.FAILED)
        for key, at_s in reader.first_seen(_PHASE, by, 'phase=~"Succeeded|Failed"').items()
    }
    for pod, seen in phases.items():
        spans = reader.joined(span for each in seen.values() for span in each)
        # A pod with a uid is one pod, even if its node fell silent for a while.
        for first_s, end_s in [(spans[0][0], spans[-1][1])] if pod[2] else spans:
            running = (start for start, _ in seen.get("running", ()) if first_s <= start < end_s)
            yield _Life(pod, first_s, next(running, None), end_s, ends[pod][1] if pod in ends else None)
    # A pod that has ended stays listed, so those of the first scrape ended before the period.
    earliest_s = max(reader.start_s, reader.first_scrape_s)
    for pod, (at_s, ending) in ends.items():
        if pod not in phases and at_s > earliest_s:
            yield _Life(pod, at_s, None, at_s, ending)


class _PodFacts:
    def __init__(self, reader: SeriesReader) -> None:
        self._scrape_s = reader.scrape_s
        if not (info := reader.values(_INFO, (*_POD, "node", "created_by_kind", "created_by_name"))):
            raise missing(reader.api, _INFO)
        if not (requests := reader.values(_REQUESTS, (*_POD, "exported_pod", "container", "resource"))):
            raise missing(reader.api, _REQUESTS)
        if any(key[3] for key in requests):
            cause = "the label pod names kube-state-metrics itself; it must be scraped with honor_labels"
            raise InputError(f"{reader.api.name}: {cause}")
        owners = reader.values(_OWNER, (*_POD, "owner_kind", "owner_name"))
        if not owners and not any(key[4] for key in info):
            raise missing(reader.api, _OWNER)
        self.nodes = _ByPod((key, key[3]) for key in info if key[3])
        init_requests = reader.values(_INIT_REQUESTS, (*_POD, "container", "resource"))
        self.shows_init_containers = bool(init_requests)
        self._requests = _ByPod(_pod_requests(reader, requests, init_requests).items())
        self._owners = _ByPod((key, key[-2:]) for key in (*info, *owners) if key[-2] not in ("", "<none>"))
        # Until a pod is given a node, its label `node` is empty.
        unbound = reader.spans(_INFO, _POD, 'node=""') if any(not key[3] for key in info) else {}
        self.unbound = _ByPod(unbound.items())
        self.created = _ByPod(reader.values("kube_pod_created", _POD).items())
        self.scheduled = _ByPod(
            (
                reader.values("kube_pod_status_scheduled_time", _POD) or reader.values("kube_pod_start_time", _POD)
            ).items()
        )
        self._completed = _ByPod(reader.values("kube_pod_completion_time", _POD).items())

    def pod(self, life: _Life, period: Span, nodes: Mapping[str, PastNode]) -> PastPod | None:
        """`None` for one that never had a node."""
        if not (node := self.nodes.get(life.pod)):
            return None
        kind, owner = self._owners.get(life.pod) or ("", "")
        created_s, bound_s, running_s, ended_s = self._times(life, nodes[node].spans[0][0] if node in nodes else 0)
        ending = life.ending
        if ending is None and life.end_s < period[1]:
            # Workflow engines delete a pod as soon as it succeeds. One that went with its node did not.
            went_too = node in nodes and any(abs(end - life.end_s) < self._scrape_s for _, end in nodes[node].spans)
            ending = Ending.FAILED if went_too or life.running_s is None else Ending.FINISHED
        is_exact = self._exact(self.created, life) is not None
        return PastPod(
            namespace=life.pod[0],
            name=life.pod[1],
            owner=owner,
            role=_role(kind.lower(), has_ended=ending is not None),
            node=node,
            requests=self._requests.get(life.pod) or Resources(),
            created_s=max(created_s, period[0] - 2 * self._scrape_s),
            bound_s=max(bound_s, period[0] - 2 * self._scrape_s),
            running_s=max(running_s, period[0] - 2 * self._scrape_s),
            ended_s=ended_s,
            ending=ending,
            carried_over=life.running_s == period[0] and not (is_exact and created_s > period[0] - 2 * self._scrape_s),
            too_short=life.running_s is None and life.ending is not None and self._exact(self._completed, life) is None,
        )

    def _times(self, life: _Life, node_since_s: float) -> tuple[float, float, float, float]:
        """When it was created, was bound, began to run and ended."""
        half_s = self._scrape_s / 2
        ended_s = self._exact(self._completed, life) or life.end_s
        # One that no scrape saw running gets half a scrape.
        seen_running_s = ended_s - half_s if life.running_s is None else life.running_s
        created_s = self._exact(self.created, life) or min(life.first_s, seen_running_s)
        bound_s = self._exact(self.scheduled, life)
        if bound_s is None and self.unbound:
            waits = [end for start, end in self.unbound.get(life.pod) or () if life.first_s <= start <= life.end_s]
            bound_s = min(max(*waits, created_s, node_since_s), seen_running_s)
        elif bound_s is None:
            bound_s = seen_running_s
        elif life.running_s is None or 0 < seen_running_s - bound_s < 2 * self._scrape_s:
            # A scrape sees the change of phase that much later.
            seen_running_s = bound_s
        bound_s = max(bound_s, created_s)
        running_s = max(seen_running_s, bound_s)
        return created_s, bound_s, running_s, max(ended_s, running_s + 1)

    def _exact(self, times: _ByPod[float], life: _Life) -> float | None:
        """Without a uid, the time may be that of a later pod of the same name."""
        at_s = times.get(life.pod)
        return at_s if at_s and at_s <= life.end_s + 2 * self._scrape_s else None


def _role(owner_kind: str, *, has_ended: bool) -> Role:
    if owner_kind in ("daemonset", "node", "clusterpolicy"):
        return Role.DAEMON
    if owner_kind.endswith(("job", "workflow")):
        return Role.JOB
    return Role.JOB if has_ended and owner_kind not in _SERVICE_OWNERS else Role.SERVICE
