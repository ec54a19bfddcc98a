"""The fields that Poolcast reads of the objects that say how large a gang is."""

from abc import abstractmethod
from typing import Any, NamedTuple

from pydantic import AliasChoices, Field

from scaling.workloads.kubernetes.admission import PriorityClass
from scaling.workloads.kubernetes.documents import Document, Object, ObjectStatus, Quantities
from scaling.workloads.kubernetes.kueue_documents import (
    AdmissionCheck,
    ClusterQueue,
    KueueObject,
    KueueWorkload,
    LocalQueue,
    ResourceFlavor,
)
from scaling.workloads.kubernetes.mending import Text
from scaling.workloads.kubernetes.provisioning_documents import Count

# Of one object: its tasks, replica specs or worker groups.
MAX_ROLES = 256


class RoleMembers(NamedTuple):
    """The members of one role."""

    most: int
    least: int
    # It is parsed only when it is needed, since a custom resource's schema may let nonsense through.
    template: Any = None


class Workload(Object):
    """An object whose controller makes pods."""

    @abstractmethod
    def roles(self) -> dict[str, RoleMembers]: ...

    @property
    def minimum(self) -> int | None:
        """How many members must start together, if that is not the sum over its roles."""
        return None

    @property
    def is_active(self) -> bool:
        return True

    def pod_labels(self, _role: str) -> dict[str, str]:
        """What its controller adds to a role's template. Affinity and spread select by these."""
        return {}


class PhaseStatus(Document):
    phase: Text = ""


class PodGroupSpec(Document):
    min_member: Count = 1
    min_task_member: dict[Text, Count] = Field(default_factory=dict, max_length=MAX_ROLES)
    min_resources: Quantities
    queue: Text = ""


class PodGroup(Object):
    """Volcano's, or the coscheduling plugin's."""

    api_version: Text = "scheduling.volcano.sh/v1beta1"
    spec: PodGroupSpec = Field(default_factory=PodGroupSpec)
    status: PhaseStatus = Field(default_factory=PhaseStatus)

    @property
    def is_volcanos(self) -> bool:
        return self.api_version.startswith("scheduling.volcano.sh/")

    @property
    def awaits_room(self) -> bool:
        return self.status.phase in ("", "Pending", "Inqueue") and not self.metadata.deletion_timestamp


class QueueSpec(Document):
    capability: Quantities
    parent: Text = ""


class QueueStatus(Document):
    state: Text = ""
    allocated: Quantities


class Queue(Object):
    spec: QueueSpec = Field(default_factory=QueueSpec)
    status: QueueStatus = Field(default_factory=QueueStatus)


class Task(Document):
    name: Text = ""
    replicas: Count = 0
    min_available: Count | None = None
    template: Any = None


class VolcanoJobSpec(Document):
    tasks: tuple[Task, ...] = Field((), max_length=MAX_ROLES)


class VolcanoJobStatus(Document):
    state: PhaseStatus = Field(default_factory=PhaseStatus)


class VolcanoJob(Workload):
    spec: VolcanoJobSpec = Field(default_factory=VolcanoJobSpec)
    status: VolcanoJobStatus = Field(default_factory=VolcanoJobStatus)

    def roles(self) -> dict[str, RoleMembers]:
        return {
            task.name.lower(): RoleMembers(
                task.replicas, task.replicas if task.min_available is None else task.min_available, task.template
            )
            for task in self.spec.tasks
        }

    @property
    def is_active(self) -> bool:
        return self.status.state.phase in ("", "Pending", "Inqueue", "Restarting", "Running")

    def pod_labels(self, role: str) -> dict[str, str]:
        job = {"volcano.sh/job-name": self.metadata.name, "volcano.sh/job-namespace": self.metadata.namespace}
        return job | {"volcano.sh/task-spec": role}


class BatchJobSpec(Document):
    parallelism: Count = 1
    completions: Count | None = None


class BatchJob(Workload):
    spec: BatchJobSpec = Field(default_factory=BatchJobSpec)

    @property
    def takes_turns(self) -> bool:
        return (self.spec.completions or 0) > self.spec.parallelism

    def roles(self) -> dict[str, RoleMembers]:
        at_once = self.spec.parallelism
        # Pods that take turns cannot be waiting for each other.
        least = min(at_once, 1) if self.takes_turns else self.spec.completions or at_once
        return {self.metadata.name: RoleMembers(at_once, least)}


class ReplicaSpec(Document):
    replicas: Count = 1
    template: Any = None


class Minimum(Document):
    least: Count | None = Field(None, validation_alias=AliasChoices("minReplicas", "minAvailable"))


class RunPolicy(Document):
    suspend: bool = False
    scheduling_policy: Minimum = Minimum()


class KubeflowJobSpec(Document):
    replica_specs: dict[Text, ReplicaSpec] = Field(
        default_factory=dict,
        validation_alias=AliasChoices("pytorchReplicaSpecs", "mpiReplicaSpecs"),
        max_length=MAX_ROLES,
    )
    elastic_policy: Minimum = Minimum()
    run_policy: RunPolicy = Field(default_factory=RunPolicy)


class KubeflowJob(Workload):
    """A PyTorchJob or an MPIJob."""

    spec: KubeflowJobSpec = Field(default_factory=KubeflowJobSpec)
    status: ObjectStatus = Field(default_factory=ObjectStatus)

    def roles(self) -> dict[str, RoleMembers]:
        specs = self.spec.replica_specs.items()
        return {name.lower(): RoleMembers(each.replicas, each.replicas, each.template) for name, each in specs}

    @property
    def minimum(self) -> int | None:
        return self.spec.elastic_policy.least or self.spec.run_policy.scheduling_policy.least

    @property
    def is_active(self) -> bool:
        return not (self.spec.run_policy.suspend or any(map(self.status.is_true, ("Succeeded", "Failed"))))

    def pod_labels(self, role: str) -> dict[str, str]:
        return {"training.kubeflow.org/job-name": self.metadata.name, "training.kubeflow.org/replica-type": role}


class WorkerGroup(Document):
    group_name: Text = ""
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class RayClusterSpec(Document):
    enable_in_tree_autoscaling: bool = False
    worker_group_specs: tuple[WorkerGroup, ...] = Field((), max_length=MAX_ROLES)


class RayCluster(Workload):
    spec: RayClusterSpec = Field(default_factory=RayClusterSpec)

    def roles(self) -> dict[str, RoleMembers]:
        """What KubeRay itself asks of a gang scheduler: every worker, or with autoscaling each group's minimum."""
        roles = {"head": RoleMembers(1, 1)}
        for group in self.spec.worker_group_specs:
            wanted = min(max(group.replicas, group.min_replicas), group.max_replicas)
            least = group.min_replicas if self.spec.enable_in_tree_autoscaling else wanted
            hosts = 0 if group.suspend else group.num_of_hosts
            roles[group.group_name] = RoleMembers(wanted * hosts, least * hosts)
        return roles


GangObject = PodGroup | Workload | Queue | KueueObject

# By kind and API group, since other projects have a Job or a Queue too.
KINDS: dict[tuple[str, str], type[Object]] = {
    ("Job", "batch"): BatchJob,
    ("Job", "batch.volcano.sh"): VolcanoJob,
    ("Queue", "scheduling.volcano.sh"): Queue,
    ("PyTorchJob", "kubeflow.org"): KubeflowJob,
    ("MPIJob", "kubeflow.org"): KubeflowJob,
    ("RayCluster", "ray.io"): RayCluster,
    ("Workload", "kueue.x-k8s.io"): KueueWorkload,
    ("AdmissionCheck", "kueue.x-k8s.io"): AdmissionCheck,
    ("ResourceFlavor", "kueue.x-k8s.io"): ResourceFlavor,
    ("ClusterQueue", "kueue.x-k8s.io"): ClusterQueue,
    ("LocalQueue", "kueue.x-k8s.io"): LocalQueue,
    ("PriorityClass", "scheduling.k8s.io"): PriorityClass,
}
