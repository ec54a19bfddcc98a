"""Which waiting pods are demand, and which of them belong together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from scaling.model.decision import Note
from scaling.model.jobs import POD_SOURCE, Job
from scaling.model.placement import INFLEXIBLE, Flexibility
from scaling.model.reasons import ReasonCode
from scaling.planner.wording import counted, some_of
from scaling.workloads.kubernetes.flexibility import STARTS_AT_ONCE
from scaling.workloads.kubernetes.gang_documents import PodGroup
from scaling.workloads.kubernetes.gang_objects import template_key
from scaling.workloads.kubernetes.gang_pools import GangPools
from scaling.workloads.kubernetes.gangs import (
    GangSpec,
    Shortfall,
    shortfall_of,
    spec_of,
    spec_of_pod_group,
    works_as_one,
)
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.pod_jobs import PodJobs, brief_refusal, eviction_notice_for
from scaling.workloads.kubernetes.pods import DEFAULT_SCHEDULER, Pod, PodLike
from scaling.workloads.kubernetes.reservations import RoomReservations
from scaling.workloads.kubernetes.shapes import PodShapes
from scaling.workloads.kubernetes.volcano_queues import within_queues

SOURCE = POD_SOURCE
# How long another scheduler may take to look at a pod before it is taken to be absent.
_SCHEDULER_PATIENCE = timedelta(minutes=2)


@dataclass(frozen=True, slots=True)
class _Gang:
    key: str
    spec: GangSpec
    # The members that have a node, and will keep it.
    running: Sequence[Pod]
    pod_group: PodGroup | None
    scheduler: str


class Demand:
    def __init__(
        self, inventory: ClusterObjects, shapes: PodShapes, rooms: Mapping[str, Room], pod_jobs: PodJobs
    ) -> None:
        self._inventory, self._shapes, self._rooms = inventory, shapes, rooms
        self._pod_jobs, self._pools = pod_jobs, GangPools(shapes, rooms)
        self._reservations = RoomReservations(shapes, rooms.values())
        self.jobs: list[Job] = []
        self.notes: list[Note] = []
        # By announced job: members of its gangs that are in `jobs` although they have no pod yet.
        self.foreseen: Counter[str] = Counter()
        # Jobs that have yet to pass their Volcano queue.
        self._queued: list[tuple[PodGroup, list[Job]]] = []
        # By what was not read and what follows from that, the gangs that it bears on.
        self._unread: dict[str, list[str]] = defaultdict(list)

    def gather(self, spoken_for: Collection[str]) -> None:
        """`spoken_for` are the ids of the pods that a request or a Workload stands for, so that they count once."""
        gangs: dict[str, list[Pod]] = defaultdict(list)
        gated = 0
        for pod in self._inventory.pods:
            request = pod.provisioning_request and f"{pod.namespace}/{pod.provisioning_request}"
            if not self._inventory.serves(pod.namespace) or pod.id in spoken_for:
                continue
            gated += pod.waiting and pod.gated
            key = _gang_key(pod) or request
            if key:
                gangs[key].append(pod)
            elif self._needs_a_node(pod):
                self._add_alone([pod])
        for key, members in gangs.items():
            self._add_gang(key, members)
        for group in self._inventory.gangs.without_pods(self._inventory.pods):
            if self._inventory.serves(group.metadata.namespace):
                self._add_group_without_pods(group)
        if self._queued:
            self.jobs += within_queues(self._inventory, self._queued)
        if gated:
            self.notes.append(
                Note(SOURCE, f"has {counted(gated, 'pod')} behind a scheduling gate, for which no node is added")
            )
        self.notes += [
            Note(SOURCE, f"listed no {what}: {some_of(keys)}", ReasonCode.NOT_READ)
            for what, keys in self._unread.items()
        ]

    def _add(self, jobs: list[Job], group: PodGroup | None) -> None:
        if group is None or not jobs:
            self.jobs += jobs
            return
        self._queued.append((group, jobs))
        if not self._inventory.gangs.queues:
            self._unread["Volcano queues, so their capability is not known"].append(group.metadata.id)

    def _add_alone(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            if self._are_stuck([pod]):
                self._add([self._job(pod)], self._inventory.gangs.volcano_group_of(pod))

    def _add_gang(self, key: str, members: list[Pod]) -> None:
        waiting = sorted(filter(self._needs_a_node, members), key=lambda pod: (pod.created_at, pod.name))
        if not waiting:
            return
        placed = [pod for pod in members if pod.node or pod.nominated_node in self._rooms]
        placed = [pod for pod in placed if pod.phase != "Failed" and not (pod.stop_by or self._needs_a_node(pod))]
        spec = spec_of(self._inventory, waiting[0].namespace, waiting[0].gang, members)
        if spec.unread:
            self._unread[f"{spec.unread}, so it is not known how many pods must start together"].append(key)
        short = shortfall_of(spec, waiting, placed)
        running = [pod for pod in placed if not pod.finished]
        gang = _Gang(key, spec, running, self._inventory.gangs.volcano_group_of(waiting[0]), waiting[0].scheduler)
        has_gpus = any(self._shapes.of(pod)[0].wants_gpus for pod in waiting)
        keeps_together = has_gpus and len(members) > 1 and works_as_one(spec, waiting[0].gang)
        is_lone_member = short.size + len(placed) == 1 and not short.has_followers
        if (is_lone_member or not short.size) and not keeps_together:
            self._add_alone(waiting)
            return
        # A gang scheduler refuses only some members, although it places none.
        refusal = next((pod.refusal for pod in waiting if pod.refusal is not None), None)
        # Where further members go depends on the minimum, so the planner hears of that even if it has room.
        at_once = waiting if keeps_together else short.waiting or waiting
        if short.size and (refusal is not None or self._are_stuck(at_once)):
            gated = sum(pod.waiting and pod.gated for pod in members)
            self._add_minimum(gang, short, gated, self._job(waiting[0], refusal))
            further = [self._job(pod, refusal) for pod in short.beyond_minimum]
        elif short.size and keeps_together:
            return
        else:
            further = [self._job(pod) for pod in short.beyond_minimum if self._are_stuck([pod])]
        self._add_beyond_minimum(gang, further, keeps_together=keeps_together)

    def _add_minimum(self, gang: _Gang, short: Shortfall, gated: int, first: Job) -> None:
        # Members that share a claim go to one node, which the first of them asks for on behalf of all.
        companions = {each.id for pod in short.waiting for each in self._shapes.companions_of(pod)}
        self.jobs += [self._job(pod, first.refusal) for pod in short.waiting if pod.id in companions]
        jobs = {pod.id: self._job(pod, first.refusal) for pod in short.waiting if pod.id not in companions}
        for model, count in short.foreseen:
            if isinstance(model, Pod) and model.id in jobs:
                jobs[model.id] = replace(jobs[model.id], count=jobs[model.id].count + count)
            else:
                job_id = f"{gang.key}/{len(jobs)}"
                jobs[job_id] = self._foreseen_job(job_id, model, count, first)
            if model.announced_as:
                self.foreseen[model.announced_as] += max(count - gated, 0)
            gated = max(gated - count, 0)
        if gang.running:
            text = f"is a gang that holds nodes for {len(gang.running)} of its pods while others wait"
            self.notes.append(Note(gang.key, text))
            jobs = {job_id: _without_free_waiting(job) for job_id, job in jobs.items()}
        self._add(self._joined(gang, list(jobs.values())), gang.pod_group)

    def _add_beyond_minimum(self, gang: _Gang, jobs: list[Job], *, keeps_together: bool) -> None:
        """Those with GPUs belong in the pool of their role. Any other may go where it fits."""
        tied = [job for job in jobs if keeps_together and job.shape.wants_gpus]
        free = [job for job in jobs if not (keeps_together and job.shape.wants_gpus)]
        for job in (*self._joined(gang, tied), *self._pools.untie(free)):
            self._add([replace(job, gang=gang.key, beyond_minimum=True)], gang.pod_group)

    def _add_group_without_pods(self, group: PodGroup) -> None:
        """Volcano's and Kubeflow's controllers make no pod until the cluster could hold the whole group."""
        metadata, spec = group.metadata, spec_of_pod_group(self._inventory, group)
        short = shortfall_of(spec, (), ())
        if short.size < sum(spec.roles.values()) or not short.size:
            what = "Job with readable templates for a PodGroup that has no pods, so nothing is bought for it"
            self._unread[what].append(metadata.id)
            return
        refusal = f"its PodGroup of {counted(short.size, 'pod')} is {group.status.phase or 'Pending'}"
        jobs: list[Job] = []
        for role, count in spec.roles.items():
            if count <= 0:
                continue
            job = self._pod_jobs.of_template(template_key(group, role), metadata)
            job_id = f"{metadata.namespace}/podgroup/{metadata.name}/{len(jobs)}"
            jobs.append(replace(job, id=job_id, count=count, refusal=refusal))
            announced_as = spec.templates[role].announced_as
            if announced_as:
                self.foreseen[announced_as] += count
        self._add(self._joined(_Gang(metadata.id, spec, (), group, "volcano"), jobs), group)

    def _foreseen_job(self, job_id: str, model: PodLike, count: int, like: Job) -> Job:
        shape, blocked_reason = self._shapes.of(model)
        team = self._inventory.settings.team_of(model.namespace, model.labels)
        return replace(like, id=job_id, shape=shape, count=count, team=team, obstacle=blocked_reason)

    def _joined(self, gang: _Gang, jobs: list[Job]) -> list[Job]:
        tied = self._pools.tie(jobs, gang.spec, gang.running, binds_singly=gang.scheduler == DEFAULT_SCHEDULER)
        return [replace(job, gang=gang.key) for job in tied]

    def _needs_a_node(self, pod: Pod) -> bool:
        return eviction_notice_for(pod, self._inventory) is not None if pod.node else self._is_unplaced(pod)

    def _is_unplaced(self, pod: Pod) -> bool:
        if pod.has_our_gate:
            return pod.is_held
        return pod.waiting and not pod.gated and pod.nominated_node not in self._rooms

    def _are_stuck(self, pods: Sequence[Pod]) -> bool:
        """Whether the scheduler has found no room for them all, or will find none. If it will, the room is taken.

        A held pod is not the scheduler's yet, so the planner hears of it whether or not there is room.
        """
        if any(pod.node or pod.refusal is not None or pod.is_held for pod in pods):
            return True
        others = [pod for pod in pods if pod.scheduler != DEFAULT_SCHEDULER]
        if any(self._inventory.now - pod.created_at > _SCHEDULER_PATIENCE for pod in others):
            return True
        # Another scheduler has rules of its own, so only its word shows that a pod lacks a node.
        return not self._reservations.make_room(pods) and not others

    def _job(self, pod: Pod, gangs_refusal: str | None = None) -> Job:
        job = self._pod_jobs.of_pod(pod)
        notice = eviction_notice_for(pod, self._inventory)
        if notice:
            since = notice.last_transition_time or self._inventory.now
            return replace(job, submitted_at=since, refusal=f"its node {pod.node} is being evicted")
        refusal = gangs_refusal if pod.refusal is None else pod.refusal
        # Volcano does not look at the pods of a group that it has not admitted.
        group = self._inventory.gangs.volcano_group_of(pod)
        if refusal is None and group and group.status.phase == "Pending":
            refusal = "its PodGroup is Pending"
        obstacle = job.obstacle
        if refusal is None and pod.scheduler != DEFAULT_SCHEDULER and not (pod.expendable or pod.is_held):
            obstacle = f"waits for the scheduler {pod.scheduler}, which has not said that it lacks a node"
        elif not obstacle and "unbound immediate PersistentVolumeClaims" in (pod.refusal or ""):
            obstacle = "has a volume claim that is not bound, and no new node would bind it"
        return replace(job, obstacle=obstacle, refusal=brief_refusal(refusal))


def _without_free_waiting(job: Job) -> Job:
    """For a member whose gang is paying for nodes already."""
    if job.flexibility is INFLEXIBLE:
        # A cut-off that has passed ends a default wait, and changes nothing where there is no default.
        return replace(job, flexibility=Flexibility(cut_off_at=job.submitted_at))
    return replace(job, flexibility=STARTS_AT_ONCE)


def _gang_key(pod: Pod) -> str | None:
    if pod.gang is None:
        return None
    framework = "" if pod.gang.framework.declares else f"{pod.gang.framework.name.lower()}/"
    return f"{pod.namespace}/{framework}{pod.gang.name}"
