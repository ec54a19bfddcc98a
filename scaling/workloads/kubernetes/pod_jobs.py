"""The job that the planner is told of for a pod, or for the pods that a template will make."""

from dataclasses import replace

from scaling.model.jobs import POD_SOURCE, Job, Shape
from scaling.workloads.kubernetes.documents import Condition, Metadata
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload
from scaling.workloads.kubernetes.placement_marks import other_gates
from scaling.workloads.kubernetes.pods import Pod, Role
from scaling.workloads.kubernetes.shapes import PodShapes

# Kueue puts these on a template, and lifts them itself once it has admitted the pods.
_KUEUE_GATES = "kueue.x-k8s.io/"
_QUEUE_LABEL = "kueue.x-k8s.io/local-queue-name"
_MAX_REFUSAL_LENGTH = 400


class PodJobs:
    def __init__(self, inventory: ClusterObjects, shapes: PodShapes, identity_label: str) -> None:
        self._inventory, self._shapes, self._identity_label = inventory, shapes, identity_label

    def of_pod(self, pod: Pod) -> Job:
        return self._job(pod, *self._shapes.of(pod))

    def of_template(self, key: str, origin: Metadata) -> Job:
        """`origin` is of the request or PodGroup. Its pods get its owner, and any label that they do not set."""
        template = self._inventory.admitted[key]
        marks = {"labels": origin.labels | template.metadata.labels, "annotations": template.metadata.annotations}
        pod = self._inventory.pod_of_template(key, origin.model_copy(update=marks))
        job = self._job(pod, *self._shapes.of(self._inventory.templates[key]))
        if _QUEUE_LABEL in origin.labels and pod.role is Role.JOB:
            # Kueue has its owner suspended, so no deadline is running.
            job = replace(job, takes_default_wait=True)
        gates = [gate for gate in other_gates(template.spec) if not gate.startswith(_KUEUE_GATES)]
        if gates and not job.obstacle:
            why = f"its pods will wait behind the scheduling gate {gates[0]}, so no node is added for them"
            return replace(job, obstacle=why, held_back=True)
        return job

    def _job(self, pod: Pod, shape: Shape, blocked_reason: str | None) -> Job:
        settings = self._inventory.settings
        if pod.expendable:
            blocked_reason = (
                f"has priority {pod.priority}, and no node is added for a pod below {settings.min_priority}"
            )
        return Job(
            id=pod.id,
            shape=shape,
            submitted_at=pod.created_at,
            name=pod.job_name,
            work_id=pod.work_id,
            identity=pod.labels.get(self._identity_label, ""),
            user=pod.namespace,
            team=settings.team_of(pod.namespace, pod.labels),
            source=POD_SOURCE,
            priority=pod.priority,
            expected_runtime_s=pod.expected_runtime_s,
            checkpoint_s=pod.checkpoint_s,
            time_limit_s=pod.time_limit_s,
            obstacle=blocked_reason,
            held_back=pod.expendable,
            takes_default_wait=self._shows_its_deadline(pod),
            flexibility=pod.flexibility,
        )

    def _shows_its_deadline(self, pod: Pod) -> bool:
        """Argo, Kubeflow and Airflow give up on a pending pod by limits of their own, and only a Job's is read."""
        job = self._inventory.job_of(pod)
        return job is not None and (job.metadata.owner is None or job.metadata.owner.kind == "CronJob")


def brief_refusal(words: str | None) -> str | None:
    return words and words.partition(" preemption: ")[0][:_MAX_REFUSAL_LENGTH]


def origin_in(workload: KueueWorkload, metadata: Metadata) -> Metadata:
    """The pods of a Workload will belong to its owner, and Kueue will label them with their queue."""
    labels = metadata.labels | {_QUEUE_LABEL: workload.spec.queue_name}
    return metadata.model_copy(update={"labels": labels, "owner_references": workload.metadata.owner_references})


def eviction_notice_for(pod: Pod, inventory: ClusterObjects) -> Condition | None:
    """The notice of its node, if the pod will be replaced. That takes minutes, in which the next node can boot."""
    host = inventory.hosts.get(pod.node)
    # Once it is told to stop, its controller makes the successor, which counts for itself.
    if host is None or not pod.has_controller or pod.finished or pod.stop_by or pod.role is Role.DAEMON:
        return None
    return host.eviction_notice
