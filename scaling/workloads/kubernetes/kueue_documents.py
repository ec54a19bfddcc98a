"""The fields that Poolcast reads of Kueue's objects, in v1beta1 and v1beta2."""

from typing import Any

from pydantic import AliasChoices, ConfigDict, Field

from scaling.workloads.kubernetes.documents import MAX_RULES, Document, Named, Object, ObjectStatus, Strings, TaintRule
from scaling.workloads.kubernetes.mending import Text, Time
from scaling.workloads.kubernetes.provisioning_documents import MAX_POD_SETS, Count

# The newer first.
KUEUE_VERSIONS = ("kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1")
# Kueue allows eight.
_MAX_CHECKS = 64


class _WrittenBack(Document):
    """A patch replaces a whole list, so the entries of others are kept whole and uncut."""

    model_config = ConfigDict(extra="allow")

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)


class PodSetUpdate(_WrittenBack):
    name: str = ""
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[dict[str, Any], ...] = ()


class CheckState(_WrittenBack):
    name: str = ""
    state: str = ""
    message: str = ""
    last_transition_time: Time = None
    pod_set_updates: tuple[PodSetUpdate, ...] = ()


class PodSet(Named):
    count: Count = 1
    # It is parsed only when it is needed. Most Workloads are queued, running or finished.
    template: Any = None


class KueueWorkloadSpec(Document):
    queue_name: Text = ""
    active: bool = True
    pod_sets: tuple[PodSet, ...] = Field((), max_length=MAX_POD_SETS)
    maximum_execution_time_seconds: Count | None = None


class Assignment(Named):
    # By resource.
    flavors: Strings
    # Fewer than the pod set has, if it was admitted in part.
    count: Count | None = None
    topology_assignment: Document | None = None


class Quota(Document):
    cluster_queue: Text = ""
    pod_set_assignments: tuple[Assignment, ...] = Field((), max_length=MAX_POD_SETS)


class ReclaimablePods(Named):
    count: Count = 0


class KueueWorkloadStatus(ObjectStatus):
    admission: Quota | None = None
    admission_checks: tuple[CheckState, ...] = Field((), max_length=_MAX_CHECKS)
    reclaimable_pods: tuple[ReclaimablePods, ...] = Field((), max_length=MAX_POD_SETS)
    # Of its admissions that have ended; `None` if none has. v1beta1 has the second spelling.
    past_runtime_s: int | None = Field(
        None,
        validation_alias=AliasChoices("accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"),
    )
    # On MultiKueue's manager: the workers that are to have a copy, and the one that has admitted its own.
    nominated_cluster_names: tuple[Text, ...] = Field((), max_length=MAX_RULES)
    cluster_name: Text = ""


class KueueWorkload(Object):
    api_version: Text = KUEUE_VERSIONS[0]
    spec: KueueWorkloadSpec = Field(default_factory=KueueWorkloadSpec)
    status: KueueWorkloadStatus = Field(default_factory=KueueWorkloadStatus)

    @property
    def path(self) -> str:
        return f"/apis/{self.api_version}/namespaces/{self.metadata.namespace}/workloads/{self.metadata.name}"

    @property
    def batch_job(self) -> str | None:
        """The name of its owner, if that is one of Kubernetes' own Jobs."""
        owner = self.metadata.owner
        return owner.name if owner and (owner.api_version, owner.kind) == ("batch/v1", "Job") else None

    @property
    def survives_eviction(self) -> bool:
        """Kueue evicts a job by suspending it. Pods that it manages one by one, it deletes."""
        return not any(
            each.kind in ("Pod", "StatefulSet", "LeaderWorkerSet") for each in self.metadata.owner_references
        )

    def assignment(self, pod_set: PodSet) -> Assignment:
        assignments = self.status.admission.pod_set_assignments if self.status.admission else ()
        return next((each for each in assignments if each.name == pod_set.name), Assignment(flavors={}))

    def pods_needed(self, pod_set: PodSet) -> int:
        assigned = self.assignment(pod_set).count
        done = sum(each.count for each in self.status.reclaimable_pods if each.name == pod_set.name)
        # An assignment that is made after some pods have succeeded leaves those out already.
        return max(min(pod_set.count - done, pod_set.count if assigned is None else assigned), 0)


class AdmissionCheckSpec(Document):
    controller_name: Text = ""
    parameters: Named = Field(default_factory=Named)


class AdmissionCheck(Object):
    api_version: Text = KUEUE_VERSIONS[0]
    spec: AdmissionCheckSpec = Field(default_factory=AdmissionCheckSpec)
    status: ObjectStatus = Field(default_factory=ObjectStatus)


class FlavorSpec(Document):
    node_labels: Strings
    tolerations: tuple[TaintRule, ...] = Field((), max_length=MAX_RULES)


class ResourceFlavor(Object):
    spec: FlavorSpec = Field(default_factory=lambda: FlavorSpec(node_labels={}))


class CheckRule(_WrittenBack):
    name: str = ""


class CheckStrategy(Document):
    admission_checks: tuple[CheckRule, ...] = ()


class ClusterQueueSpec(Document):
    # v1beta1 has the second spelling.
    cohort: Text = Field("", validation_alias=AliasChoices("cohortName", "cohort"))
    admission_checks_strategy: CheckStrategy = CheckStrategy()
    # Only in v1beta1.
    admission_checks: tuple[str, ...] = ()


class ClusterQueueStatus(Document):
    pending_workloads: Count = 0


class ClusterQueue(Object):
    api_version: Text = KUEUE_VERSIONS[0]
    spec: ClusterQueueSpec = Field(default_factory=ClusterQueueSpec)
    status: ClusterQueueStatus = Field(default_factory=ClusterQueueStatus)


class LocalQueue(Object):
    # It is not `Active` while it or its ClusterQueue is stopped, or that lacks a flavor or a check.
    status: ObjectStatus = Field(default_factory=ObjectStatus)


KueueObject = KueueWorkload | AdmissionCheck | ResourceFlavor | ClusterQueue | LocalQueue
