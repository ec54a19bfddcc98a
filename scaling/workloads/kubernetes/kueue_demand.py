"""What each Kueue Workload that names our AdmissionCheck comes to, so that it is counted exactly once.

| our check | the Workload                                        | it is                                          |
|-----------|-----------------------------------------------------|------------------------------------------------|
| Pending   | cannot be read, or is not for this cluster's nodes  | let through                                    |
| Pending   | waits for another check too                         | no demand yet: its nodes would stand idle      |
| Pending   | has pods of its last attempt that are still ending  | a job that keeps its room, but is not steered  |
| Pending   | cannot be bought for or steered                     | a held job that only a spent budget keeps held |
| Pending   | any other                                           | a held job                                     |
| Ready     | lacks some of its pods                              | a booking, for `booking_time`                  |
| Ready     | still waits for another check after that            | put back to Pending                            |
| Ready     | has no pod running, and no room where it was sent   | an admitted job, which the planner takes back  |
| Ready     | any other                                           | its pods, as if there were no Kueue            |

A ProvisioningRequest of the same Workload waits for our check, and then does the booking. MultiKueue's copy of a
Workload is treated alike, but is taken back only by way of its manager, and not once that would redo finished work.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto

from scaling.model.constraints import INSTANCE_TYPE_LABEL, POOL_LABELS
from scaling.model.decision import Note
from scaling.model.jobs import MAX_GANG_MEMBERS, Job
from scaling.model.placement import HELD, Destination, Steering
from scaling.model.pools import Priority
from scaling.planner.wording import some_of
from scaling.workloads.kubernetes.bookings import book, selecting, without_arrived
from scaling.workloads.kubernetes.destinations import SPOT_LABEL
from scaling.workloads.kubernetes.documents import Template
from scaling.workloads.kubernetes.flexibility import MOVABLE, STARTS_AT_ONCE, read_flexibility
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload, PodSet
from scaling.workloads.kubernetes.kueue_jobs import as_pod_set, id_of
from scaling.workloads.kubernetes.kueue_moves import KueueMoves, lasting_objection
from scaling.workloads.kubernetes.kueue_objects import (
    CONTROLLER_NAME,
    MULTIKUEUE_CONTROLLER,
    pod_set_key,
    pods_by_workload,
)
from scaling.workloads.kubernetes.multikueue.recall import why_recalled
from scaling.workloads.kubernetes.multikueue.record import is_copy
from scaling.workloads.kubernetes.occupancy import Room, keeps_node
from scaling.workloads.kubernetes.placement_marks import has_our_gate
from scaling.workloads.kubernetes.pod_jobs import PodJobs, brief_refusal, origin_in
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.kubernetes.provisioning import Answer

_REQUESTS_CONTROLLER = "kueue.x-k8s.io/provisioning-request"
_ELASTIC = "kueue.x-k8s.io/elastic-job"


class Stage(Enum):
    TO_LET_THROUGH = auto()
    BEHIND_OTHER_CHECKS = auto()
    LAST_ATTEMPT_ENDING = auto()
    HELD = auto()
    ADMITTED = auto()
    ADMITTED_WITHOUT_ROOM = auto()
    MOVABLE = auto()
    # It says that it is movable, but cannot be moved safely.
    IMMOVABLE = auto()


@dataclass(slots=True)
class Standing:
    """Where one Workload stands with our check."""

    workload: KueueWorkload
    stage: Stage
    # What the check is to say, where that is not the planner's to decide.
    message: str = ""
    # By pod set, as the planner is told of them.
    jobs: Mapping[str, Job] = field(default_factory=dict)
    # The ids of its pods: those that the planner hears of as movable, and those that its jobs stand for.
    running_pods: Sequence[str] = ()
    waiting_pods: Sequence[str] = ()
    # Whether it may be given a selector. That takes a way to place it afresh, should that kind of node run out.
    takes_selector: bool = False

    @property
    def job_ids(self) -> list[str]:
        """What it goes by, even if the planner does not hear of it."""
        return [job.id for job in self.jobs.values()] or [id_of(self.workload)]


class KueueDemand:
    def __init__(
        self, inventory: ClusterObjects, pod_jobs: PodJobs, rooms: Mapping[str, Room], answers: Sequence[Answer]
    ) -> None:
        self._inventory, self._kueue = inventory, inventory.gangs.kueue
        self._pod_jobs, self._rooms = pod_jobs, rooms
        self._moves = KueueMoves(inventory, rooms)
        self._with_request = {answer.request.workload_id for answer in answers}
        self._booked_by_request = {answer.request.workload_id for answer in answers if answer.is_open}
        self.standings: list[Standing] = []
        self.notes: list[Note] = []
        # By announced job, the pods that do not exist yet.
        self.foreseen: Counter[str] = Counter()
        # The ids of the pods that a Workload's jobs stand for.
        self.spoken_for: set[str] = set()

    @property
    def jobs(self) -> list[Job]:
        return [job for standing in self.standings for job in standing.jobs.values()]

    def gather(self) -> None:
        """Books room in the rooms, and says of their running pods whether they can be moved."""
        workloads = self._kueue.unsettled(self._inventory.pods)
        pods = pods_by_workload(workloads, self._inventory.pods)
        for workload in workloads:
            is_ready = all(state.state == "Ready" for state in self._kueue.our_states(workload))
            consider = self._ready if is_ready and not self._is_leaving(workload) else self._not_ready
            standing = consider(workload, pods[workload.metadata.id])
            self.standings.append(standing)
            if standing.jobs:
                standing.waiting_pods = [pod.id for pod in pods[workload.metadata.id] if pod.waiting]
                # A pod on a node that is being evicted would otherwise be bought for as well.
                self.spoken_for.update(pod.id for pod in pods[workload.metadata.id])

    def _is_leaving(self, workload: KueueWorkload) -> bool:
        states = self._kueue.our_states(workload)
        if workload.status.is_true("Evicted") or any(state.state == "Retry" for state in states):
            return True
        return why_recalled(states, self._inventory.now) is not None

    def _not_ready(self, workload: KueueWorkload, pods: list[Pod]) -> Standing:
        evicted = workload.status.condition("Evicted") if workload.status.is_true("Evicted") else None
        is_leaving = self._is_leaving(workload)
        if workload.status.is_true("Admitted") and not is_leaving:
            return _let_through(workload, "it was running before its queue had this check")
        jobs = self._jobs(workload, pods)
        # One that was preempted has lost its quota, but one that a check has evicted is about to come back.
        if is_leaving and (isinstance(jobs, str) or (evicted and evicted.reason != "AdmissionCheck")):
            return Standing(workload, Stage.LAST_ATTEMPT_ENDING)
        if isinstance(jobs, str):
            self.notes.append(Note(workload.metadata.id, f"is a Workload that is let through unsteered: {jobs}"))
            return _let_through(workload, jobs)
        self._note_bad_annotation(workload)
        others = self._other_pending_checks(workload)
        if others:
            return _behind(workload, others)
        self._foresee(workload, jobs, pods)
        if is_leaving or self._has_pods_ending(workload, pods):
            return Standing(workload, Stage.LAST_ATTEMPT_ENDING, "waits for the pods of its last attempt to end", jobs)
        templates = self._templates(workload)
        objection = lasting_objection(workload, templates[0])
        held = {name: replace(job, steering=HELD, immovable_because=objection) for name, job in jobs.items()}
        # Pods behind our gate are steered one by one as they come, which a selector from here would tie down.
        is_gated = any(has_our_gate(template.spec) for template in templates)
        # Another check of ours may be Ready with a selector already, and a second could clash with it.
        takes_selector = workload.survives_eviction and not is_gated and not self._kueue.our_selectors(workload)
        if is_copy(workload) and not self._kueue.fleet_key(workload):
            takes_selector = False  # only its own manager could take it back
        return Standing(workload, Stage.HELD, jobs=held, takes_selector=takes_selector)

    def _has_pods_ending(self, workload: KueueWorkload, pods: Sequence[Pod]) -> bool:
        """Kueue gives a Workload its quota again once its pods have been told to stop. Two attempts must not overlap.

        The pods were read before the Workload, so they may not show yet that they were told.
        """
        # MultiKueue makes a new copy for each attempt, which shows nothing of the last.
        was_evicted = workload.status.condition("Evicted") is not None or is_copy(workload)
        return any(self._is_on_a_node(pod) for pod in pods if was_evicted or pod.stop_by)

    def _ready(self, workload: KueueWorkload, pods: list[Pod]) -> Standing:
        status, selectors = workload.status, self._kueue.our_selectors(workload)
        jobs = self._jobs(workload, pods)
        is_booked = self._inventory.now < self._admitted_at(workload) + self._inventory.settings.booking_time
        others = [state.name for state in status.admission_checks if state.state != "Ready"]
        if selectors and others and not (is_booked or status.is_true("Admitted")):
            return _behind(workload, others)
        if isinstance(jobs, str) or any(job.obstacle for job in jobs.values()):
            return Standing(workload, Stage.ADMITTED)
        if workload.metadata.id in self._booked_by_request:
            return Standing(workload, Stage.ADMITTED)
        running = [pod for pod in pods if self._is_on_a_node(pod)]
        refused = [pod for pod in pods if pod.waiting and pod.refusal is not None and not pod.nominated_node]
        if selectors and refused and not running and not self._moves.objection_of_multikueue(workload):
            steering, since = Steering(admitted_to=_destination(selectors)), min(pod.created_at for pod in refused)
            refusal = brief_refusal(refused[0].refusal)
            jobs = {
                name: replace(job, steering=steering, submitted_at=since, refusal=refusal) for name, job in jobs.items()
            }
            self._foresee(workload, jobs, pods)
            return Standing(workload, Stage.ADMITTED_WITHOUT_ROOM, jobs=jobs)
        if is_booked and not status.is_true("PodsReady"):
            self._book(workload, jobs, pods)
        if status.is_true("Admitted") and all(job.flexibility.movable for job in jobs.values()):
            return self._offer_to_move(workload, next(iter(jobs.values())), running)
        if MOVABLE in workload.metadata.annotations:
            self._moves.forbid(running)
        return Standing(workload, Stage.ADMITTED)

    def _jobs(self, workload: KueueWorkload, pods: Sequence[Pod]) -> dict[str, Job] | str:
        """One job for each pod set, or why the Workload is none of Poolcast's business."""
        why_not = next(self._reasons_to_let_through(workload), None)
        if why_not:
            return why_not
        # Kueue copies no annotation of a pod that it manages by itself, but then the pod is there to be read.
        own_pod = None if workload.survives_eviction else next((pod for pod in pods if pod.waiting), None)
        jobs = {}
        for position, pod_set in enumerate(workload.spec.pod_sets):
            if not workload.pods_needed(pod_set):
                continue
            job = self._pod_jobs.of_template(pod_set_key(workload, position), origin_in(workload, workload.metadata))
            obstacle = job.obstacle or next(self._obstacles(workload, pod_set), None)
            if own_pod:
                job = replace(self._pod_jobs.of_pod(own_pod), shape=job.shape, obstacle=None, held_back=False)
            jobs[pod_set.name] = replace(as_pod_set(workload, position, job), fleet_key=self._kueue.fleet_key(workload))
            if obstacle:
                jobs[pod_set.name] = _for_the_scheduler(jobs[pod_set.name], obstacle)
        return jobs or "it needs no pods"

    def _reasons_to_let_through(self, workload: KueueWorkload) -> Iterator[str]:
        if workload.flaw:
            yield f"it {workload.flaw}"
        if not self._inventory.serves(workload.metadata.namespace):
            yield "Poolcast does not serve its namespace"
        if MULTIKUEUE_CONTROLLER in map(self._kueue.controller_of, workload.status.admission_checks):
            yield "it is to run in another cluster"
        if sum(map(workload.pods_needed, workload.spec.pod_sets)) > MAX_GANG_MEMBERS:
            yield f"it has more than {MAX_GANG_MEMBERS:,} pods"
        for position, pod_set in enumerate(workload.spec.pod_sets):
            if pod_set_key(workload, position) not in self._inventory.templates:
                yield f"the template of its pod set {pod_set.name} cannot be read, or is past a limit"

    def _obstacles(self, workload: KueueWorkload, pod_set: PodSet) -> Iterator[str]:
        assignment = workload.assignment(pod_set)
        if workload.metadata.annotations.get(_ELASTIC) == "true":
            yield "it is a slice of an elastic job"
        if assignment.topology_assignment is not None:
            yield "Kueue has chosen its nodes already"
        for flavor in sorted(set(assignment.flavors.values()) - self._kueue.flavors.keys()):
            yield f"its ResourceFlavor {flavor} was not read"

    def _other_pending_checks(self, workload: KueueWorkload) -> list[str]:
        """A ProvisioningRequest that Poolcast answers waits for our check, so our check must not wait for it."""
        ours = [CONTROLLER_NAME, *([_REQUESTS_CONTROLLER] if workload.metadata.id in self._with_request else [])]
        pending = (state for state in workload.status.admission_checks if state.state != "Ready")
        return [state.name for state in pending if self._kueue.controller_of(state) not in ours]

    def _note_bad_annotation(self, workload: KueueWorkload) -> None:
        problems = (read_flexibility(template.metadata.annotations)[1] for template in self._templates(workload))
        problem = next(filter(None, problems), None)
        if problem:
            self.notes.append(Note(workload.metadata.id, f"is a Workload that {problem}"))

    def _templates(self, workload: KueueWorkload) -> list[Template]:
        positions = range(len(workload.spec.pod_sets))
        return [self._inventory.admitted[pod_set_key(workload, position)] for position in positions]

    def _admitted_at(self, workload: KueueWorkload) -> datetime:
        """By our check, or by Kueue if that came later."""
        times = [state.last_transition_time for state in self._kueue.our_states(workload)]
        admitted = workload.status.condition("Admitted")
        if admitted and admitted.status == "True":
            times.append(admitted.last_transition_time)
        return max(filter(None, times), default=self._inventory.now)

    def _is_on_a_node(self, pod: Pod) -> bool:
        """A pod whose machine has gone stays listed for a while, but its work is lost."""
        host = self._inventory.hosts.get(pod.node)
        if host is None or (host.eviction_notice and not host.responds):
            return False
        return keeps_node(pod, host, self._inventory.now)

    def _book(self, workload: KueueWorkload, jobs: Mapping[str, Job], pods: Sequence[Pod]) -> None:
        """A pod that the scheduler can see has room of its own, or is demand of its own."""
        selectors, reserved_at = self._kueue.our_selectors(workload), min(job.submitted_at for job in jobs.values())
        of_this_attempt = (pod for pod in pods if pod.created_at >= reserved_at or not (pod.finished or pod.stop_by))
        arrived = [pod for pod in of_this_attempt if not pod.gated]
        owed = without_arrived([selecting(job, selectors.get(name, {})) for name, job in jobs.items()], arrived)
        holder, rooms = f"the Workload {workload.metadata.id}", list(self._rooms.values())
        if owed and not book(holder, owed, rooms, by_pool=True):
            book(holder, owed, rooms, by_pool=True, in_part=True)
        self._foresee(workload, jobs, pods)

    def _foresee(self, workload: KueueWorkload, jobs: Mapping[str, Job], pods: Sequence[Pod]) -> None:
        """A message may have announced the same pods."""
        foreseen: Counter[str] = Counter()
        for position, pod_set in enumerate(workload.spec.pod_sets):
            announced_as = self._inventory.templates[pod_set_key(workload, position)].announced_as
            if announced_as and pod_set.name in jobs:
                foreseen[announced_as] += jobs[pod_set.name].count
        foreseen.subtract(pod.announced_as for pod in pods if pod.announced_as and not (pod.finished or pod.stop_by))
        self.foreseen += +foreseen

    def _offer_to_move(self, workload: KueueWorkload, job: Job, pods: Sequence[Pod]) -> Standing:
        running = [pod for pod in pods if not pod.stop_by]
        objection = self._moves.offer(workload, job, running)
        pod_ids = [pod.id for pod in running]
        return Standing(workload, Stage.IMMOVABLE if objection else Stage.MOVABLE, running_pods=pod_ids)


def _destination(selectors: Mapping[str, Mapping[str, str]]) -> Destination:
    """What our check's selectors say. Those for spot always have its label."""
    first = next(iter(selectors.values()))
    pools = {selector.get(POOL_LABELS[0], "") for selector in selectors.values()}
    return Destination(
        priority=Priority.SPOT if SPOT_LABEL in first else Priority.REGULAR,
        vm_size=first.get(INSTANCE_TYPE_LABEL),
        pools=() if "" in pools else tuple(sorted(pools)),
    )


def _for_the_scheduler(job: Job, obstacle: str) -> Job:
    """The planner lets such a job through at once, unless its team has spent its budget."""
    return replace(job, obstacle=obstacle, held_back=True, flexibility=STARTS_AT_ONCE)


def _let_through(workload: KueueWorkload, why: str) -> Standing:
    return Standing(workload, Stage.TO_LET_THROUGH, f"let through unsteered: {why}")


def _behind(workload: KueueWorkload, checks: Sequence[str]) -> Standing:
    message = f"waits for the admission check {some_of(checks)}; it is placed once that is ready"
    return Standing(workload, Stage.BEHIND_OTHER_CHECKS, message)
