"""A cluster's objects, each trimmed as it is added, whether from the API server or from a dump."""

from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from catalog.errors import InputError
from scaling.config.kubernetes import KubernetesSettings
from scaling.model.resources import Resources
from scaling.workloads.kubernetes import documents
from scaling.workloads.kubernetes.admission import Admission, AdmissionObject
from scaling.workloads.kubernetes.devices import DeviceObject, DeviceObjects
from scaling.workloads.kubernetes.disruption_budgets import DisruptionBudget
from scaling.workloads.kubernetes.gang_documents import GangObject
from scaling.workloads.kubernetes.gang_objects import GangObjects
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload
from scaling.workloads.kubernetes.moved_pods import MovedPod
from scaling.workloads.kubernetes.needs import Needs, excess_of, needs_of, unevaluated
from scaling.workloads.kubernetes.nodes import Host, host_of
from scaling.workloads.kubernetes.owning_jobs import OwningJob
from scaling.workloads.kubernetes.pods import Pod, PodLike, announced_as, claims_of, trim
from scaling.workloads.kubernetes.provisioning_documents import ProvisioningRequest
from scaling.workloads.kubernetes.selectors import label_term
from scaling.workloads.kubernetes.sizing import ExcessError, pod_requests
from scaling.workloads.kubernetes.successors import successor_requests
from scaling.workloads.kubernetes.volume_documents import Claim, CsiNode, PersistentVolume, StorageClass
from scaling.workloads.kubernetes.volumes import Volumes

# Without one of these a node could look free, a pod's reason would be untrue, or a Workload would be held for ever.
_USED_DESPITE_A_FLAW = (
    documents.PodDocument,
    documents.NodeDocument,
    documents.PodTemplate,
    KueueWorkload,
    Claim,
    PersistentVolume,
    documents.Budget,
)


class ClusterObjects:
    def __init__(
        self, settings: KubernetesSettings, now: datetime, *, strict: bool = False, beside_slurm: bool = False
    ) -> None:
        """Under `strict`, which is for files that people edit, a figure that is no quantity is an `InputError`."""
        self.settings, self.now, self._strict = settings, now, strict
        self._beside_slurm = beside_slurm
        self.pods: list[Pod] = []
        self.hosts: dict[str, Host] = {}
        self.daemons: list[PodLike] = []
        self.volumes = Volumes()
        self.devices = DeviceObjects()
        # By namespace: its labels, and its disruption budgets.
        self.namespaces: dict[str, dict[str, str]] = {}
        self.budgets: dict[str, list[DisruptionBudget]] = {}
        self.gangs, self.admission = GangObjects(), Admission()
        # By namespace/name. A template is kept as it was written until `admit_templates`.
        self.templates: dict[str, PodLike] = {}
        self.admitted: dict[str, documents.Template] = {}
        self._written: dict[str, documents.Template] = {}
        self.requests: list[ProvisioningRequest] = []
        # By namespace/name, and only where a pod can wait or be steered.
        self.owning_jobs: dict[str, OwningJob] = {}
        self.moves: list[MovedPod] = []
        # By kind and namespace/name.
        self._replica_owners: dict[tuple[str, str], documents.ReplicaOwner] = {}
        # Objects that are taken not to exist, each in words.
        self.set_aside: list[str] = []
        self._template_flaws: dict[str, str] = {}

    def add(self, item: documents.Object) -> None:
        if item.flaw and not isinstance(item, _USED_DESPITE_A_FLAW):
            self._set_aside(item, item.flaw)
            return
        try:
            self._add(item)
        except InputError as error:
            if self._strict:
                raise
            self._set_aside(item, f"cannot be read: {error}")

    def _set_aside(self, item: documents.Object, why: str) -> None:
        self.set_aside.append(f"the {type(item).__name__} {item.metadata.id} {why}")

    def _add(self, item: documents.Object) -> None:
        metadata = item.metadata
        match item:
            case documents.PodDocument():
                self.pods.append(self.trim(item))
            case documents.NodeDocument():
                self.hosts[metadata.name] = self.host_of(item)
            case documents.DaemonSet() if not metadata.deletion_timestamp:
                self._add_daemon_set(item)
            case documents.ReplicaOwner():
                self._replica_owners[type(item).__name__, metadata.id] = item
            case documents.PodTemplate():
                self._written[metadata.id] = item.template
                self._template_flaws[metadata.id] = item.flaw
            case Claim() | PersistentVolume() | StorageClass() | CsiNode():
                self.volumes.add(item)
            case documents.Budget(spec=documents.BudgetSpec(selector=documents.LabelSelector() as selector)):
                budget = DisruptionBudget.of(item, label_term(selector))
                self.budgets.setdefault(metadata.namespace, []).append(budget)
            case documents.Namespace():
                self.namespaces[metadata.name] = metadata.labels
            case _:
                self._hand_on(item)

    def _add_daemon_set(self, item: documents.DaemonSet) -> None:
        daemon = _pod_like(item.spec.template, item.metadata.namespace, "", strict=self._strict)
        if daemon.needs.blocked_reason:
            self._set_aside(item, daemon.needs.blocked_reason)
        else:
            self.daemons.append(daemon)

    def _hand_on(self, item: documents.Object) -> None:
        if isinstance(item, DeviceObject):
            self.devices.add(item)
        elif isinstance(item, GangObject):
            self.gangs.add(item)
        elif isinstance(item, AdmissionObject):
            self.admission.add(item)
        elif isinstance(item, ProvisioningRequest):
            self.requests.append(item)
        elif isinstance(item, OwningJob):
            self.owning_jobs[item.metadata.id] = item

    def trim(self, item: documents.PodDocument) -> Pod:
        """The pod may be kept for later readings, so it depends on no other object."""
        metadata = item.metadata
        needs = _needs_of(item.spec, item.status, metadata.namespace, metadata.labels, item.flaw, strict=self._strict)
        return trim(item, needs, self.now, self.settings.min_priority, beside_slurm=self._beside_slurm)

    def pod_of_template(self, key: str, metadata: documents.Metadata) -> Pod:
        item = documents.PodDocument(metadata=metadata, spec=self.admitted[key].spec)
        needs = self.templates[key].needs
        return trim(item, needs, self.now, self.settings.min_priority, beside_slurm=self._beside_slurm)

    def host_of(self, item: documents.NodeDocument) -> Host:
        return host_of(item, self.settings, strict=self._strict)

    def successor_of(self, service: Pod) -> Resources | None:
        """What the pod that replaces it will ask for, or `None` if that is not known."""
        if service.resized is None:
            return service.needs.resources
        kind, owner_id, spec = service.resized
        owner = self._replica_owners.get((kind, owner_id))
        try:
            return successor_requests(spec, owner) if owner else None
        except InputError:
            return None

    def follow_claims(self) -> None:
        """The scheduler holds a node for a pod whose disk is being made, and binds it there whatever is tainted."""
        for at, pod in enumerate(self.pods):
            if not (pod.claims and pod.waiting):
                continue
            node = self.volumes.selected_node(pod.namespace, pod.claims)
            if not node:
                continue
            host = self.hosts.get(node)
            if pod.refusal is None and not pod.nominated_node:
                self.pods[at] = replace(pod, nominated_node=node)
            elif host and not host.pin:
                # A pod that was once refused says so until it is bound, so it may be either held or stuck.
                self.hosts[node] = replace(host, pin=f"a disk is being made on it for pod {pod.id}")

    @property
    def has_templates(self) -> bool:
        return bool(self._written or next(self.gangs.templates(self.pods), None))

    def admit_templates(self) -> None:
        """Sizes the templates of requests and of waiting PodGroups, once all that bears on them has been added."""
        for key, template in (*self._written.items(), *self.gangs.templates(self.pods)):
            namespace = key.partition("/")[0]
            # A custom resource's schema allows what a pod's does not, so there it is no slip of the hand.
            strict, flaw = self._strict and key in self._written, self._template_flaws.get(key, "")
            try:
                self.admitted[key] = self.admission.admitted(template, key)
                self.templates[key] = _pod_like(self.admitted[key], namespace, flaw, strict=strict)
            except InputError as error:
                raise InputError(f"the template {key}: {error}") from None

    def job_of(self, pod: Pod) -> OwningJob | None:
        """The batch Job that controls the pod, if it has been read."""
        if pod.owning_job is None:
            return None
        job_id, uid = pod.owning_job
        job = self.owning_jobs.get(job_id)
        return job if job and job.metadata.uid == uid else None

    def serves(self, namespace: str) -> bool:
        return not self.settings.namespaces or namespace in self.settings.namespaces


def _pod_like(template: documents.Template, namespace: str, flaw: str, *, strict: bool) -> PodLike:
    labels = template.metadata.labels
    return PodLike(
        namespace=namespace,
        labels=labels,
        needs=_needs_of(template.spec, None, namespace, labels, flaw, strict=strict),
        claims=claims_of(template.spec, ""),
        announced_as=announced_as(template.metadata),
    )


def _needs_of(
    spec: documents.PodSpec,
    status: documents.PodStatus | None,
    namespace: str,
    labels: dict[str, str],
    flaw: str,
    *,
    strict: bool,
) -> Needs:
    try:
        resources = pod_requests(spec, status)
    except InputError as error:
        if strict and not isinstance(error, ExcessError):
            raise
        return unevaluated(f"asks for {error}", spec, Resources(pods=1))
    why = flaw or excess_of(spec)
    if why:
        return unevaluated(why, spec, resources)
    return _shared(needs_of(spec, resources, namespace, labels))


@lru_cache(maxsize=20_000)
def _shared(needs: Needs) -> Needs:
    """Like pods get one object, in whichever reading they were trimmed, and so their shape is worked out once."""
    return needs
