"""What a pod set's job takes from its Workload, in a cluster and on MultiKueue's manager alike."""

from dataclasses import replace

from scaling.model.jobs import Job
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload


def id_of(workload: KueueWorkload) -> str:
    return f"{workload.metadata.namespace}/workload/{workload.metadata.name}"


def as_pod_set(workload: KueueWorkload, position: int, one_pod: Job) -> Job:
    """The job for all the pods of the pod set at that position."""
    metadata, reserved = workload.metadata, workload.status.condition("QuotaReserved")
    counts = [workload.pods_needed(pod_set) for pod_set in workload.spec.pod_sets]
    limits = (one_pod.time_limit_s, workload.spec.maximum_execution_time_seconds)
    return replace(
        one_pod,
        id=f"{id_of(workload)}/{position}",
        count=counts[position],
        gang=f"workload/{metadata.id}" if sum(counts) > 1 else None,
        submitted_at=(reserved and reserved.last_transition_time) or one_pod.submitted_at,
        time_limit_s=min((limit for limit in limits if limit and limit > 0), default=None),
        flexibility=replace(one_pod.flexibility, first_submitted_at=metadata.creation_timestamp),
    )
