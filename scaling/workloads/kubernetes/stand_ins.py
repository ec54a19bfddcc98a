"""Keeps the room of a pod that is being moved.

Its Job makes the next pod only once the old one has stopped, and after a back-off. Until then a stand-in, made from the
Job's template, waits at the destination.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from scaling.model.jobs import Job
from scaling.model.placement import Destination, Steering
from scaling.model.pools import Priority
from scaling.workloads.kubernetes.documents import Owner, PodTemplate
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.moved_pods import MovedPod
from scaling.workloads.kubernetes.pod_jobs import PodJobs


def await_replacements(inventory: ClusterObjects, moves: Sequence[MovedPod]) -> None:
    """Adds to the inventory the moves whose next pod is still to come, and their templates, to be sized."""
    if not moves:
        return
    arrived = Counter(pod.work_id for pod in inventory.pods if pod.has_our_gate)
    stopping = {pod.id for pod in inventory.pods if pod.stop_by and not pod.finished}
    for move in moves:
        job = inventory.owning_jobs.get(move.job_id)
        if arrived[move.work_id] and move.id not in stopping:
            arrived[move.work_id] -= 1
        elif job and not job.objection_to_evicting() and inventory.now.timestamp() < move.kept_until:
            assert job.spec.template is not None
            # No name of an object has a slash, so this is no real PodTemplate's.
            metadata = job.metadata.model_copy(update={"name": f"job/{job.metadata.name}"})
            inventory.add(PodTemplate(metadata=metadata, template=job.spec.template))
            inventory.moves.append(move)


def stand_ins(inventory: ClusterObjects, pod_jobs: PodJobs) -> Iterator[Job]:
    for move in inventory.moves:
        owning_job = inventory.owning_jobs[move.job_id]
        metadata = owning_job.metadata
        owners = (Owner(kind="Job", name=metadata.name, controller=True),)
        origin = metadata.model_copy(update={"owner_references": owners})
        job = pod_jobs.of_template(f"{metadata.namespace}/job/{metadata.name}", origin)
        if not job.obstacle:
            job_id, destination = f"{move.id}/next", Destination(priority=Priority(move.priority), vm_size=move.vm_size)
            yield replace(job, id=job_id, work_id=move.work_id, steering=Steering(admitted_to=destination))
