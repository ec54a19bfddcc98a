"""From a cluster's inventory to what the cycle is told."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from scaling.model.decision import Note
from scaling.model.jobs import Job, RunningJob
from scaling.model.reasons import ReasonCode
from scaling.model.topology import NodePods
from scaling.planner.wording import some_of
from scaling.workloads.kubernetes.demand import SOURCE, Demand
from scaling.workloads.kubernetes.history import announced_pods, ended_runs
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_demand import KueueDemand, Standing
from scaling.workloads.kubernetes.moved_pods import remembering
from scaling.workloads.kubernetes.occupancy import Room, occupy
from scaling.workloads.kubernetes.pod_jobs import PodJobs
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.kubernetes.provisioning import Answer, consider_requests, foreseen_pods, pods_spoken_for
from scaling.workloads.kubernetes.rejections import find_rejecting_nodes
from scaling.workloads.kubernetes.shapes import PodShapes
from scaling.workloads.kubernetes.stand_ins import stand_ins
from scaling.workloads.kubernetes.steerable_pods import SteerablePods
from scaling.workloads.source import Report, SourceMemory


@dataclass(frozen=True, slots=True)
class GateReading:
    """What steering by the gate needs of a reading."""

    steerable: SteerablePods
    # By id: those that were reported with a `Steering`.
    jobs: Mapping[str, Job | RunningJob]
    left_out: Sequence[Pod]
    rooms: Collection[Room]


@dataclass(frozen=True, slots=True)
class EventTargets:
    """Who is to hear what was decided."""

    pods: tuple[Pod, ...] = ()
    answers: tuple[Answer, ...] = ()
    gate: GateReading | None = None
    workloads: Sequence[Standing] = ()


def make_report(inventory: ClusterObjects, memory: SourceMemory, identity_label: str) -> tuple[Report, EventTargets]:
    inventory.follow_claims()
    shapes = PodShapes(inventory)
    rooms = occupy(inventory, shapes, identity_label)
    of_rejections = find_rejecting_nodes(inventory, rooms, memory)
    pod_jobs = PodJobs(inventory, shapes, identity_label)
    answers = consider_requests(inventory, pod_jobs, rooms)
    steerable = SteerablePods(inventory)
    marked = steerable.mark_running(rooms.values())
    # After that, since a running pod that has passed both our check and our gate is moved by the check.
    kueue = KueueDemand(inventory, pod_jobs, rooms, answers)
    kueue.gather()
    demand = Demand(inventory, shapes, rooms, pod_jobs)
    demand.gather(spoken_for=pods_spoken_for(inventory, answers) | kueue.spoken_for)
    runs, of_runs = ended_runs(inventory, memory, identity_label)
    announced, of_announced = announced_pods(inventory, memory)
    foreseen = demand.foreseen + kueue.foreseen + foreseen_pods(inventory, answers)
    alive = [pod.announced_as for pod in inventory.pods if pod.announced_as and not pod.finished] if announced else []
    of_pods = (*steerable.waiting(demand.jobs), *stand_ins(inventory, pod_jobs))
    steered: dict[str, Job | RunningJob] = {job.id: job for job in of_pods if job.steering}
    steered |= {job.id: job for job in marked if job.steering}
    gate = GateReading(steerable, steered, steerable.left_out(steered), rooms.values())
    of_pods = _with_fleet_keys(inventory, of_pods, rooms.values())
    jobs = (*of_pods, *kueue.jobs, *(job for answer in answers for job in answer.jobs))
    unread = (*_unread(inventory), *_unread_devices(inventory, rooms.values()))
    told = {"told": memory["told"]} if "told" in memory else {}
    report = Report(
        jobs=jobs,
        topology=_topology(jobs, rooms.values()) if shapes.has_topology else None,
        nodes={name: room.report() for name, room in rooms.items()},
        lists_every_node=True,
        daemons=tuple(shapes.of(daemon)[0] for daemon in inventory.daemons),
        runs=tuple(runs),
        announced=dict(Counter(announced) + foreseen),
        announced_alive=frozenset(foreseen).union(alive),
        notes=(
            *demand.notes,
            *kueue.notes,
            *steerable.notes(gate.left_out),
            *(replace(note, code=ReasonCode.NOT_READ) for note in unread),
            *_shared_devices(inventory),
        ),
        memory=remembering(of_runs | of_announced | of_rejections | told, inventory.moves),
    )
    waiting = {job.id for job in demand.jobs}
    return report, EventTargets(
        tuple(pod for pod in inventory.pods if pod.waiting and pod.id in waiting), tuple(answers), gate, kueue.standings
    )


def _with_fleet_keys(inventory: ClusterObjects, waiting: tuple[Job, ...], rooms: Iterable[Room]) -> tuple[Job, ...]:
    """Gives the pods of the fleet's jobs their keys: the running ones in their rooms, and the waiting ones returned."""
    keys = inventory.gangs.kueue.fleet_keys_of(inventory.pods)
    if not keys:
        return waiting
    for room in rooms:
        room.running = [replace(job, fleet_key=keys[job.id]) if job.id in keys else job for job in room.running]
    # A pod behind our gate would pass for a job that has not started, although its Workload has been admitted.
    return tuple(replace(job, fleet_key=keys[job.id]) if job.id in keys and not job.is_held else job for job in waiting)


def _topology(jobs: Iterable[Job], rooms: Collection[Room]) -> dict[str, NodePods] | None:
    if not any(job.shape.topology for job in (*jobs, *(service for room in rooms for service in room.movable))):
        return None
    return next((room.site.topology.nodes() for room in rooms if room.site), {})


def _unread_devices(inventory: ClusterObjects, rooms: Iterable[Room]) -> Iterator[Note]:
    devices = inventory.devices
    if any(room.hides_devices for room in rooms):
        yield Note(SOURCE, "listed no resourceslices, so a node that uses a DRA driver is taken to have its GPUs")
    if not devices.were_read and any(pod.needs.device_claims and not pod.finished for pod in inventory.pods):
        kinds = "deviceclasses, resourceclaims or resourceclaimtemplates"
        yield Note(SOURCE, f"listed no {kinds}, so a pod with a resource claim gets no new node and is not moved")


def _shared_devices(inventory: ClusterObjects) -> Iterator[Note]:
    for driver in inventory.devices.shared_drivers:
        yield Note(SOURCE, f"has devices of {driver} that overlap or are shared by capacity; each counts as one device")


def _unread(inventory: ClusterObjects) -> Iterator[Note]:
    """What an older dump or role leaves out, where it could matter."""
    live = [pod for pod in inventory.pods if (pod.claims or pod.needs.rules) and not pod.finished]
    if not inventory.namespaces and any(pod.needs.rules and pod.needs.rules.reads_namespace_labels for pod in live):
        yield Note(SOURCE, "listed no namespaces, so an anti-affinity's namespaceSelector is taken to match them all")
    if inventory.hosts and not inventory.volumes.limits and any(pod.claims for pod in live):
        yield Note(SOURCE, "listed no csinodes, so the nodes' limits on attached disks are not known")
    if inventory.admission.unread_priorities:
        names = some_of(sorted(inventory.admission.unread_priorities))
        yield Note(SOURCE, f"listed no PriorityClass {names}, so templates that name it are taken to have priority 0")
    if inventory.admission.unread_classes:
        names = some_of(sorted(inventory.admission.unread_classes))
        yield Note(SOURCE, f"listed no RuntimeClass {names}, so templates are sized without its overhead")
