"""Joins the sources' reports into one view of the work and of each node."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from scaling.model.decision import Note
from scaling.model.jobs import POD_SOURCE, Job, JobLocation, RunningJob, Shape
from scaling.model.nodes import CordonState, Occupancy
from scaling.model.reasons import ReasonCode
from scaling.model.resources import Resources
from scaling.model.topology import NodePods
from scaling.workloads.queue.messages import parent_of
from scaling.workloads.queue.reading import SOURCE_NAME
from scaling.workloads.source import OPEN_ANNOUNCEMENTS, NodeReport, Report, SourceMemory

KUBERNETES = POD_SOURCE
SLURM = "slurm"
QUEUE = SOURCE_NAME
# Where sources disagree, the first of these that any of them has is the node's.
_CORDON_PRECEDENCE = (
    CordonState.FOREIGN,
    CordonState.DELETING,
    CordonState.CLOSED,
    CordonState.AVOIDED,
    CordonState.OPEN,
)
_UNREADABLE = Occupancy(unreadable=True)


class Workloads:
    def __init__(self, reports: Mapping[str, Report] | None = None, failures: Mapping[str, str] | None = None) -> None:
        """Both are by source. One that is configured and could not be read is in `failures`, with why."""
        self.reports, self.failures = reports or {}, failures or {}
        on_nodes = dict(self.reports)
        if self.has_kubernetes and QUEUE in on_nodes:
            on_nodes[QUEUE] = self._outside_kubernetes(on_nodes[QUEUE])
        # A node is busy if any source says so. The first that knows a node's room has the last word on that.
        self._on_nodes = sorted(
            (report for report in on_nodes.values() if report.nodes or report.lists_every_node),
            key=lambda report: (not report.owns_machines, report.lists_every_node),
        )
        self._only = self._on_nodes[0].nodes if len(self._on_nodes) == 1 and not self.failures else None

    @property
    def notes(self) -> list[Note]:
        unread = [
            Note(source, f"could not be read: {why}", ReasonCode.SOURCE_UNREADABLE)
            for source, why in self.failures.items()
        ]
        return [*(note for report in self.reports.values() for note in report.notes), *unread]

    @property
    def has_kubernetes(self) -> bool:
        return KUBERNETES in self.reports or KUBERNETES in self.failures

    @property
    def unknown(self) -> tuple[str, ...]:
        unread = [f"{source} could not be read ({why})" for source, why in self.failures.items()]
        return (*unread, *filter(None, (report.forbids_removal for report in self.reports.values())))

    @property
    def daemons(self) -> tuple[Shape, ...] | None:
        return next((report.daemons for report in self.reports.values() if report.daemons is not None), None)

    @property
    def topology(self) -> Mapping[str, NodePods] | None:
        return self.reports[KUBERNETES].topology if KUBERNETES in self.reports else None

    def owns_machines(self, group: str) -> bool:
        return any(report.owns_machines and _speaks_for(report, group) for report in self.reports.values())

    def jobs(self) -> tuple[Job, ...]:
        jobs: list[Job] = []
        for source, report in self.reports.items():
            if source == QUEUE and self.has_kubernetes:
                jobs += filter(None, map(self._without_its_pods, report.jobs))
            else:
                jobs += report.jobs
        return tuple(jobs)

    def taken_over(self) -> dict[str, int]:
        """The announced jobs all of whose pods have appeared. From then on the pods speak for them."""
        if KUBERNETES not in self.reports or QUEUE not in self.reports:
            return {}
        queue = self.reports[QUEUE]
        waiting = {job.id for job in queue.jobs if self._without_its_pods(job)}
        running = {job.id for node in queue.nodes.values() for job in node.occupancy.running}
        pods = {job: self._pods_of(job) for job in ({job.id for job in queue.jobs} | running) - waiting}
        return {job: count for job, count in pods.items() if count}

    def may_have_live_pods(self, job_id: str) -> bool:
        """For an announced job."""
        if KUBERNETES in self.reports:
            return job_id in self.reports[KUBERNETES].announced_alive
        return KUBERNETES in self.failures

    def alive_in(self, pool: str) -> set[str]:
        """The pool's nodes that a scheduler finds ready, or that a submitter says a job is running on."""
        return {
            name
            for report in self._on_nodes
            for name, node in report.nodes.items()
            if (node.pool == pool or name.startswith(f"aks-{pool}-") or name[:-6] == f"aks{pool}")
            and (node.ready if report.lists_every_node else node.occupancy.running)
        }

    def is_scheduled(self, group: str) -> bool:
        """Whether a scheduler speaks for the group's nodes, so that one which it does not list has not joined."""
        return any(report.lists_every_node and _speaks_for(report, group) for report in self._on_nodes)

    def node(self, name: str, group: str) -> NodeReport | None:
        """One machine according to all sources. `None` only if all were read, and none has seen it."""
        if self._only is not None:
            return self._only.get(name)
        views = [report.nodes[name] for report in self._on_nodes if name in report.nodes]
        if not views and not self.failures:
            return None
        schedulers = [report for report in self._on_nodes if report.lists_every_node and _speaks_for(report, group)]
        cordons = {view.cordon for view in views}
        occupancies = [view.occupancy for view in views]
        if self.failures:
            occupancies.append(_UNREADABLE)
        return NodeReport(
            occupancy=_together(occupancies),
            pool=next((view.pool for view in views if view.pool), None),
            ready=all(name in report.nodes and report.nodes[name].ready for report in schedulers),
            cordon=next((cordon for cordon in _CORDON_PRECEDENCE if cordon in cordons), None),
            allocatable=next((view.allocatable for view in views if view.allocatable), None),
            profile=next((view.profile for view in views if view.profile), None),
            # One scheduler's date says nothing of whether the node has joined another.
            joined_at=next((view.joined_at for view in views if view.joined_at), None)
            if len(schedulers) == 1
            else None,
            eviction_notice=any(view.eviction_notice for view in views),
            symptom=next((view.symptom for view in views if view.symptom), None),
            whole_gpus=next((view.whole_gpus for view in views if view.whole_gpus), None),
        )

    def _pods_of(self, job_id: str) -> int:
        """How many pods of an announced job have been seen. A copy's pods may name the job that it is a copy of."""
        announced = self.reports[KUBERNETES].announced if KUBERNETES in self.reports else {}
        if job_id in announced:
            return announced[job_id]
        parent = parent_of(job_id)
        return int(parent is not None and parent[0] in announced)

    def _outside_kubernetes(self, queue: Report) -> Report:
        """Submitters' reports without the jobs whose pods have been seen, and with the room that the rest leave."""
        hosts = self.reports[KUBERNETES].nodes if KUBERNETES in self.reports else {}
        nodes = {}
        for name, node in queue.nodes.items():
            running = tuple(job for job in node.occupancy.running if not self._pods_of(job.id))
            free = _room_beside(running, hosts[name]) if name in hosts else None
            nodes[name] = replace(node, occupancy=replace(node.occupancy, running=running, free=free))
        return replace(queue, nodes=nodes)

    def _without_its_pods(self, job: Job) -> Job | None:
        """What is left of an announced job once the pods that exist for it count for themselves."""
        pods = self._pods_of(job.id)
        # A job that is held has not started, so any pods that name it are an earlier attempt's.
        if not pods or (job.is_held and job.location is JobLocation.WAITING):
            return job
        if job.location is JobLocation.UNLOCATED:
            return None
        whole_copies, members = divmod(pods, job.shape.nodes)
        count = job.count - whole_copies
        if count <= 0:
            return None
        shape = replace(job.shape, nodes=job.shape.nodes - members) if members and count == 1 else job.shape
        # Its submitter has acted, so no answer would reach the rest.
        return replace(job, shape=shape, count=count, location=JobLocation.WAITING, steering=None)


def memory_for(source: str, stored: SourceMemory, read_so_far: Mapping[str, Report]) -> SourceMemory:
    """Kubernetes must remember an announced job's pods while the rest of it waits, which only the queue knows."""
    if source != KUBERNETES or QUEUE not in read_so_far or not read_so_far[QUEUE].jobs:
        return stored
    return {**stored, OPEN_ANNOUNCEMENTS: {job.id: job.submitted_at for job in read_so_far[QUEUE].jobs}}


def _room_beside(jobs: Iterable[RunningJob], host: NodeReport) -> Resources | None:
    """Kubernetes counts the room that these jobs take as free, since they are no pods."""
    free = host.occupancy.free
    if free is None:
        return None
    vm_size = host.profile.label_sets[0].get("node.kubernetes.io/instance-type", "") if host.profile else ""
    for job in jobs:
        free = free.minus(job.shape.needs_on(vm_size))
    return free


def _speaks_for(report: Report, group: str | None) -> bool:
    return report.groups is None or group in report.groups


def _together(parts: list[Occupancy]) -> Occupancy:
    if len(parts) == 1:
        return parts[0]
    return Occupancy(
        running=tuple(job for part in parts for job in part.running),
        services=tuple(service for part in parts for service in part.services),
        movable=tuple(service for part in parts for service in part.movable),
        replicas=tuple(each for part in parts for each in part.replicas),
        pins=tuple(pin for part in parts for pin in part.pins),
        stuck=tuple(pod for part in parts for pod in part.stuck),
        free=next((part.free for part in parts if part.free is not None), None),
        carries=frozenset().union(*(part.carries for part in parts)),
        repels=frozenset().union(*(part.repels for part in parts)),
        last_busy_at=max((part.last_busy_at for part in parts if part.last_busy_at), default=None),
        unreadable=any(part.unreadable for part in parts),
    )
