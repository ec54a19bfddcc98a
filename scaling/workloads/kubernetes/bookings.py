"""Takes room on the nodes that are ready for the pods of a ProvisioningRequest, or of an admitted Workload.

A booking changes the room that is left for pods that the scheduler has yet to try, so it is part of reading. An
atomic request that finds no room here goes to the planner as a gang.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scaling.model.constraints import HOSTNAME_LABEL, INSTANCE_TYPE_LABEL
from scaling.model.jobs import Job, Shape
from scaling.planner.scheduling.first_fit import Pods
from scaling.planner.scheduling.fit import FitChecker
from scaling.planner.scheduling.schedule import Placement, schedule, schedule_whole
from scaling.planner.scheduling.transactions import SchedulingModel
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.kubernetes.selectors import equalities


def book(holder: str, jobs: Sequence[Job], rooms: Sequence[Room], *, by_pool: bool, in_part: bool = False) -> bool:
    """Takes room for all the jobs or for none, unless `in_part`. With `by_pool`, each role stays within one pool."""
    open_rooms = [room for room in rooms if room.is_open]
    roles: dict[object, list[Job]] = defaultdict(list)
    for job in sorted(jobs, key=lambda job: (job.shape.resources.gpus, job.shape.resources), reverse=True):
        roles[job.shape.constraints, job.shape.wants_gpus].append(job)
    model, booked = SchedulingModel(FitChecker()), set[Room]()
    with model.transaction() as transaction:
        for members in roles.values():
            pods = [Pods(job.shape, job.count) for job in members]
            if in_part:
                placement: Placement[Room] | None = schedule(model, pods, open_rooms)
            else:
                choices = _choices(members[0].shape, open_rooms, by_pool=by_pool)
                placement = next(filter(None, (schedule_whole(model, pods, choice) for choice in choices)), None)
            if placement is None:
                return False
            booked.update(placement.nodes)
        transaction.commit()
    for room in booked:
        room.pins.append(f"its capacity is booked for {holder}")
    return True


def selecting(job: Job, node_selector: Mapping[str, str]) -> Job:
    """The job, once Kueue has added this to its pods."""
    if not node_selector:
        return job
    own = job.shape.constraints
    constraints = replace(own, selectors=(*own.selectors, (equalities(node_selector),)))
    return replace(job, shape=replace(job.shape, constraints=constraints))


def without_arrived(jobs: list[Job], arrived: Sequence[Pod]) -> list[Job]:
    """The pod sets without the pods that have come. A pod does not name its set, so its size has to tell."""
    counts = [job.count for job in jobs]
    for pod in arrived:
        size = pod.needs.resources
        # The set of its very size is the likeliest, and then one with as many GPUs. Among equals it is the first.
        likeness = {
            position: (job.shape.resources == size, job.shape.resources.gpus == size.gpus)
            for position, job in enumerate(jobs)
            if counts[position] > 0
        }
        if likeness:
            counts[max(likeness, key=likeness.__getitem__)] -= 1
    return [replace(job, count=count) for job, count in zip(jobs, counts, strict=True) if count > 0]


def _choices(shape: Shape, rooms: Sequence[Room], *, by_pool: bool) -> list[list[Room]]:
    """The sets of nodes within which a role may be placed."""
    # First fit would begin in the first zone with any room, so pods that must share a domain are tried in each.
    shared = (
        [term.topology_key for term in shape.topology.affinity if term.pods in shape.carries] if shape.topology else []
    )
    if by_pool and shape.wants_gpus:
        shared.append(INSTANCE_TYPE_LABEL)
    alike: dict[object, list[Room]] = defaultdict(list)
    for room in rooms:
        pool = room.host.pool if by_pool and shape.constraints.one_pool else None
        alike[pool, *(_domain(room, key) for key in shared)].append(room)
    return list(alike.values())


def _domain(room: Room, topology_key: str) -> str | None:
    return room.host.name if topology_key == HOSTNAME_LABEL else room.host.profile.label_sets[0].get(topology_key)
