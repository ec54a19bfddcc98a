"""The fields that Poolcast reads of pods, nodes and their like, with their limits. All others are dropped in parsing.

`mending` says what becomes of an object that is past a limit.
"""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from scaling.model.constraints import Operator
from scaling.workloads.kubernetes.mending import FLAW_KEY, Message, Text, Time

# Of lists whose entries are compared with each other, or with every pod: affinity terms, expressions, resources.
MAX_RULES = 100
MAX_CONTAINERS = 200
# Of labels, tolerations, volumes, ports and the like.
MAX_ENTRIES = 1000
# An expression may name every node of the largest cluster.
MAX_VALUES = 5000

Strings = Annotated[dict[Text, Text], Field(default_factory=dict, max_length=MAX_ENTRIES)]
Quantities = Annotated[dict[Text, Any], Field(default_factory=dict, max_length=MAX_RULES)]


class Document(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class Owner(Document):
    api_version: Text = ""
    kind: Text
    name: Text = ""
    uid: Text = ""
    controller: bool = False


class Metadata(Document):
    name: Text = ""
    generate_name: Text = ""
    namespace: Text = "default"
    uid: Text = ""
    resource_version: Text = ""
    generation: int = 0
    creation_timestamp: Time = None
    deletion_timestamp: Time = None
    deletion_grace_period_seconds: int = 0
    labels: Strings
    # The API server limits these to 256 KiB in all. Whatever is kept of one is cut then.
    annotations: dict[str, str] = Field(default_factory=dict)
    owner_references: tuple[Owner, ...] = Field((), max_length=MAX_RULES)
    # Only where one of them stands is kept, so they need no limit but the API server's.
    finalizers: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def owner(self) -> Owner | None:
        return max(self.owner_references, key=lambda owner: owner.controller, default=None)


class Condition(Document):
    type: Text
    status: Text
    reason: Text = ""
    message: Message = ""
    last_transition_time: Time = None
    observed_generation: int | None = None


class ObjectStatus(Document):
    conditions: tuple[Condition, ...] = Field((), max_length=MAX_ENTRIES)

    def condition(self, name: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == name), None)

    def is_true(self, name: str) -> bool:
        return any(condition.type == name and condition.status == "True" for condition in self.conditions)


class Expression(Document):
    key: Text
    operator: Operator
    values: tuple[Text, ...] = Field((), max_length=MAX_VALUES)


class LabelSelector(Document):
    match_labels: Strings
    match_expressions: tuple[Expression, ...] = Field((), max_length=MAX_RULES)


class NodeTerm(Document):
    match_expressions: tuple[Expression, ...] = Field((), max_length=MAX_RULES)
    match_fields: tuple[Expression, ...] = Field((), max_length=MAX_RULES)


class NodeSelector(Document):
    node_selector_terms: tuple[NodeTerm, ...] | None = Field(None, max_length=MAX_ENTRIES)


class PodTerm(Document):
    topology_key: Text
    label_selector: LabelSelector | None = None
    namespaces: tuple[Text, ...] = Field((), max_length=MAX_ENTRIES)
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[Text, ...] = Field((), max_length=MAX_RULES)
    mismatch_label_keys: tuple[Text, ...] = Field((), max_length=MAX_RULES)


class WeightedTerm(Document):
    weight: int = 1
    preference: NodeTerm = Field(default_factory=NodeTerm)


class NodeAffinity(Document):
    required: NodeSelector | None = Field(None, alias="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[WeightedTerm, ...] = Field(
        (), alias="preferredDuringSchedulingIgnoredDuringExecution", max_length=MAX_ENTRIES
    )


class PodAffinity(Document):
    required: tuple[PodTerm, ...] = Field(
        (), alias="requiredDuringSchedulingIgnoredDuringExecution", max_length=MAX_RULES
    )


class Affinity(Document):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class TopologySpread(Document):
    topology_key: Text = ""
    when_unsatisfiable: Text = "DoNotSchedule"
    max_skew: int = 1
    min_domains: int = 1
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[Text, ...] = Field((), max_length=MAX_RULES)
    node_affinity_policy: Text = "Honor"
    node_taints_policy: Text = "Ignore"


class TaintRule(Document):
    """A taint, or a toleration."""

    key: Text = ""
    operator: Text = "Equal"
    value: Text = ""
    effect: Text = ""
    time_added: Text | None = None


class Requirements(Document):
    requests: Quantities
    limits: Quantities


class Port(Document):
    container_port: int = 0
    host_port: int = 0
    host_ip: Text = Field("", alias="hostIP")
    protocol: Text = "TCP"


class Variable(Document):
    name: Text = ""
    # A file that was written by hand may have a number here.
    value: Any = ""


class Container(Document):
    name: Text = ""
    resources: Requirements | None = None
    restart_policy: Text = ""
    ports: tuple[Port, ...] = Field((), max_length=MAX_ENTRIES)
    env: tuple[Variable, ...] = Field((), max_length=MAX_VALUES)


class Named(Document):
    name: Text = ""


class ClaimReference(Document):
    claim_name: Text


class ClaimSpec(Document):
    volume_name: Text = ""
    storage_class_name: Text | None = None
    access_modes: tuple[Text, ...] = Field((), max_length=MAX_RULES)


class ClaimTemplate(Document):
    spec: ClaimSpec = Field(default_factory=ClaimSpec)


class EphemeralVolume(Document):
    volume_claim_template: ClaimTemplate = Field(default_factory=ClaimTemplate)


class EmptyDir(Document):
    medium: Text = ""


class HostPath(Document):
    path: Text = ""
    type: Text = ""


class Volume(Named):
    empty_dir: EmptyDir | None = None
    host_path: HostPath | None = None
    persistent_volume_claim: ClaimReference | None = None
    ephemeral: EphemeralVolume | None = None


class ClaimSource(Named):
    """A pod's resource claim. In its status, the claim that was made from the template."""

    resource_claim_name: Text = ""
    resource_claim_template_name: Text = ""


class PodSpec(Document):
    containers: tuple[Container, ...] = Field(max_length=MAX_CONTAINERS)
    init_containers: tuple[Container, ...] = Field((), max_length=MAX_CONTAINERS)
    resources: Requirements | None = None
    overhead: Quantities
    node_name: Text = ""
    node_selector: Strings
    affinity: Affinity | None = None
    tolerations: tuple[TaintRule, ...] = Field((), max_length=MAX_ENTRIES)
    topology_spread_constraints: tuple[TopologySpread, ...] = Field((), max_length=MAX_RULES)
    volumes: tuple[Volume, ...] = Field((), max_length=MAX_ENTRIES)
    resource_claims: tuple[ClaimSource, ...] = Field((), max_length=MAX_RULES)
    # `needs.excess_of` has their limit. They are all read, so that our own can be lifted from any pod.
    scheduling_gates: tuple[Named, ...] = ()
    scheduler_name: Text = "default-scheduler"
    runtime_class_name: Text = ""
    subdomain: Text = ""
    host_network: bool = False
    os: Named | None = None
    restart_policy: Text = "Always"
    priority: int = 0
    priority_class_name: Text = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30


class Termination(Document):
    finished_at: Time = None
    exit_code: int = 0


class Waiting(Document):
    reason: Text = ""


class ContainerState(Document):
    waiting: Waiting | None = None
    running: Document | None = None
    terminated: Termination | None = None


class ContainerStatus(Named):
    state: ContainerState | None = None
    allocated_resources: Quantities
    resources: Requirements | None = None


class PodStatus(ObjectStatus):
    phase: Text = "Pending"
    reason: Text = ""
    message: Message = ""
    start_time: Time = None
    nominated_node_name: Text = ""
    resource_claim_statuses: tuple[ClaimSource, ...] = Field((), max_length=MAX_RULES)
    container_statuses: tuple[ContainerStatus, ...] = Field((), max_length=MAX_CONTAINERS)
    init_container_statuses: tuple[ContainerStatus, ...] = Field((), max_length=MAX_CONTAINERS)


class Object(Document):
    metadata: Metadata
    # Why fields of it were left out, if any were, as in "has more than the limit of 100 entries in ...".
    flaw: Text = Field("", alias=FLAW_KEY)


class PodDocument(Object):
    spec: PodSpec
    status: PodStatus = Field(default_factory=PodStatus)


class Template(Document):
    metadata: Metadata = Field(default_factory=Metadata)
    spec: PodSpec


class Templated(Document):
    template: Template


class ReplicaOwner(Object):
    spec: Templated


class ReplicaSet(ReplicaOwner):
    pass


class StatefulSet(ReplicaOwner):
    pass


class DaemonContainer(Container):
    """These fields tell a device plugin or a DRA driver. Reading them of every pod would be slow."""

    image: Text = ""
    args: tuple[str, ...] = Field((), max_length=MAX_VALUES)


class DaemonPodSpec(PodSpec):
    containers: tuple[DaemonContainer, ...] = Field(max_length=MAX_CONTAINERS)


class DaemonTemplate(Template):
    spec: DaemonPodSpec


class DaemonSetSpec(Document):
    template: DaemonTemplate


class DaemonSet(Object):
    spec: DaemonSetSpec


class PodTemplate(Object):
    template: Template


class NodeSpec(Document):
    unschedulable: bool = False
    taints: tuple[TaintRule, ...] = ()


class NodeDocumentStatus(ObjectStatus):
    allocatable: Quantities
    capacity: Quantities


class NodeDocument(Object):
    spec: NodeSpec = Field(default_factory=NodeSpec)
    status: NodeDocumentStatus = Field(default_factory=NodeDocumentStatus)


class WholeNode(Object):
    """A Node with all that it takes to make it again."""

    spec: dict[str, Any] = Field(default_factory=dict)
    status: dict[str, Any] = Field(default_factory=dict)

    def as_new(self) -> dict[str, Any]:
        metadata = self.metadata.model_dump(include={"name", "labels", "annotations"})
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": self.spec, "status": self.status}

    def trimmed(self) -> NodeDocument:
        return NodeDocument.model_validate(self.as_new())


class Namespace(Object):
    pass


class BudgetSpec(Document):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: Text = "IfHealthyBudget"


class BudgetStatus(Document):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class Budget(Object):
    spec: BudgetSpec = Field(default_factory=BudgetSpec)
    status: BudgetStatus = Field(default_factory=BudgetStatus)
