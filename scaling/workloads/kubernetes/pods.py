"""A pod, trimmed to what is kept of it while the rest of the list is read."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from hashlib import blake2s
from typing import Any

from scaling.model.jobs import RunningJob
from scaling.model.placement import INFLEXIBLE, Flexibility
from scaling.workloads.kubernetes.documents import Metadata, PodDocument, PodSpec, PodStatus
from scaling.workloads.kubernetes.membership import Membership, first_of, membership_of, positive, volcano_group
from scaling.workloads.kubernetes.mending import cut
from scaling.workloads.kubernetes.naming import job_name, service_name, work_id
from scaling.workloads.kubernetes.needs import Needs
from scaling.workloads.kubernetes.node_files import disposable_volumes, pin_by_files
from scaling.workloads.kubernetes.placement_marks import PlacementMarks, other_gates, placement_marks
from scaling.workloads.kubernetes.startup import Holdup, Rejection, holdup_of, rejection_of
from scaling.workloads.kubernetes.successors import OWNER_KINDS
from scaling.workloads.kubernetes.volumes import ADD_ONS, SAFE_TO_EVICT, ClaimUse

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DEFAULT_SCHEDULER = "default-scheduler"
WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"
_JOB_ID = "poolcast/job-id"
# As in a message.
_MAX_JOB_ID_LENGTH = 1024
_LIKE_A_DAEMON = "cluster-autoscaler.kubernetes.io/daemonset-pod"
_GPU_VALIDATORS = ("nvidia-cuda-validator", "nvidia-device-plugin-validator")
# Slinky runs slurmd in pods, and marks those whose Slurm node has jobs.
_SLINKY_MODE = "nodeset.slinky.slurm.net/scaling-mode"
_SLINKY_BUSY = "nodeset.slinky.slurm.net/pod-protect"
_SLINKY_BUSY_STATES = ("SlurmNodeStateAllocated", "SlurmNodeStateMixed", "SlurmNodeStateCompleting")
_CONSUMES = tuple(
    f"{prefix}/consume-provisioning-request" for prefix in ("autoscaling.x-k8s.io", "cluster-autoscaler.kubernetes.io")
)


class Role(Enum):
    # A DaemonSet's pod or a mirror pod: it comes and goes with its node, unless `Pod.pin` says why not.
    DAEMON = auto()
    # Runs to an end, and is evicted only if it says that it is movable.
    JOB = auto()
    # Runs until stopped. It may be evicted unless `Pod.pin` says why not.
    SERVICE = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class PodLike:
    """What a pod and a pod template have in common."""

    namespace: str
    labels: Mapping[str, str]
    needs: Needs
    claims: tuple[ClaimUse, ...]
    announced_as: str | None


@dataclass(slots=True)
class Earlier:
    """What an earlier reading made of a pod. A pod that changes is trimmed anew, and starts with none of it."""

    running: RunningJob | None = None
    history_row: list[Any] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod(PodLike):
    name: str
    uid: str
    role: Role
    pin: str | None
    # A service whose files and whose last replica keep its node: no add-on or placeholder, and not safe to evict.
    is_protected: bool
    # The volumes that its owner says may be lost.
    disposable_volumes: tuple[str, ...]
    has_controller: bool
    # The id and UID of the batch Job that controls it.
    owning_job: tuple[str, str] | None
    # Of a service's pod: what its replicas have in common.
    service: str
    # Of a service that may have been resized in place: its owner's kind and id, and its spec as it is now.
    resized: tuple[str, str, PodSpec] | None
    job_name: str
    work_id: str
    phase: str
    # Whether its Ready condition says that it is not.
    unready: bool
    # Below `min_priority`: it buys no node, and as a service it keeps none.
    expendable: bool
    node: str
    # Where the scheduler is making room for it.
    nominated_node: str
    scheduler: str
    # Behind a gate that is not ours.
    gated: bool
    # `None` for the many pods that say nothing of waiting or moving, and never had our gate.
    placement: PlacementMarks | None = None
    # The mark that forbids evicting it.
    protected_by: str | None = None
    # It has been evicted or preempted, so however it ends, its run was cut short.
    is_disrupted: bool = False
    # The scheduler's words if it has found no node, else `None`.
    refusal: str | None
    # Whether the scheduler has had a go at it, which may also have ended in an error.
    was_tried: bool
    priority: int
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    # When its grace period ends, once it has been told to stop.
    stop_by: datetime | None
    grace_s: int
    gang: Membership | None
    # Its PodGroup, which names its queue.
    volcano_group: str | None
    provisioning_request: str | None
    kueue_workload: str | None
    # Each of its claims on a template, with the ResourceClaim that was made for it.
    generated_claims: tuple[tuple[str, str], ...] = ()
    # Why its kubelet would not admit it. Such a pod never ran.
    rejection: Rejection | None = None
    holdup: Holdup | None = None
    expected_runtime_s: int | None
    checkpoint_s: int | None
    time_limit_s: int | None
    # Every reading asks these of every pod, and a pod is kept from one reading to the next.
    id: str = field(init=False)
    # Tells it from an earlier pod of the same name, in few enough characters to store for every pod.
    key: str = field(init=False)
    finished: bool = field(init=False)
    waiting: bool = field(init=False)
    earlier: Earlier = field(init=False, default_factory=Earlier, compare=False)

    def __post_init__(self) -> None:
        set_field = object.__setattr__
        set_field(self, "id", f"{self.namespace}/{self.name}")
        set_field(self, "key", blake2s(f"{self.id}/{self.uid}".encode(errors="replace"), digest_size=6).hexdigest())
        set_field(self, "finished", self.phase in ("Succeeded", "Failed"))
        set_field(self, "waiting", not (self.node or self.finished or self.stop_by or self.role is Role.DAEMON))

    @property
    def is_ready(self) -> bool:
        return bool(self.node) and self.phase != "Pending" and not (self.unready or self.stop_by or self.finished)

    @property
    def flexibility(self) -> Flexibility:
        return self.placement.flexibility if self.placement else INFLEXIBLE

    @property
    def has_our_gate(self) -> bool:
        return self.placement is not None and self.placement.gated_spec is not None

    @property
    def is_never_held(self) -> bool:
        """No node would be bought for it, so there is nothing to hold it for."""
        return self.role is Role.DAEMON or self.expendable or self.needs.blocked_reason is not None

    @property
    def is_held(self) -> bool:
        """Our gate is all that keeps it from the scheduler."""
        return self.has_our_gate and self.waiting and not (self.gated or self.is_never_held)


def trim(document: PodDocument, needs: Needs, now: datetime, min_priority: int, *, beside_slurm: bool) -> Pod:
    """`beside_slurm` is whether Poolcast drains a node in Slurm before it deletes the machine."""
    metadata, spec, status = document.metadata, document.spec, document.status
    marks = metadata.labels | {key: cut(value) for key, value in metadata.annotations.items()}
    gang = membership_of(metadata, spec, marks)
    role = _role(metadata, spec, gang, marks)
    # A Ray worker restarts always, but whatever its priority it is no placeholder.
    is_placeholder = spec.priority < min_priority and (gang is None or gang.is_by_default)
    may_go = is_placeholder or _safe_to_evict(metadata) == "true"
    is_protected = role is Role.SERVICE and not may_go and metadata.namespace != ADD_ONS
    disposable = disposable_volumes(metadata, spec)
    pin = _pin(metadata, role, may_go=may_go)
    if is_protected and not pin:
        pin = pin_by_files(spec, disposable)
    if role is not Role.JOB and _is_slurmd(metadata, spec):
        role, pin = _as_slurmd(document, role, pin, beside_slurm=beside_slurm)
    if role is Role.SERVICE and document.flaw:
        pin = pin or document.flaw  # what was left out may have forbidden its eviction
    ready = status.condition("Ready")
    scheduled = status.condition("PodScheduled")
    refused = scheduled and scheduled.status == "False" and scheduled.reason in ("Unschedulable", "")
    created_at = metadata.creation_timestamp or now
    return Pod(
        namespace=sys.intern(metadata.namespace),
        labels=metadata.labels,
        needs=needs,
        claims=claims_of(spec, metadata.name),
        name=metadata.name,
        uid=metadata.uid,
        role=role,
        pin=pin,
        is_protected=is_protected and role is Role.SERVICE,
        disposable_volumes=disposable,
        has_controller=metadata.owner is not None,
        owning_job=_owning_job(metadata),
        service=service_name(metadata) if role is Role.SERVICE else "",
        resized=_resized(metadata, spec) if role is Role.SERVICE and not pin else None,
        job_name=job_name(metadata),
        work_id=sys.intern(work_id(metadata)),
        phase=status.phase,
        unready=ready is not None and ready.status != "True",
        expendable=spec.priority < min_priority,
        node=spec.node_name,
        nominated_node=status.nominated_node_name,
        # One that was written by hand has no age, so it cannot be told whether its own scheduler has passed it over.
        scheduler=spec.scheduler_name if metadata.creation_timestamp else DEFAULT_SCHEDULER,
        gated=bool(spec.scheduling_gates and other_gates(spec)),
        placement=placement_marks(document, marks),
        protected_by=protection_of(metadata),
        is_disrupted=status.is_true("DisruptionTarget") if metadata.deletion_timestamp else False,
        refusal=sys.intern(scheduled.message) if scheduled and refused else None,
        was_tried=bool(scheduled and (refused or scheduled.reason == "SchedulerError")),
        priority=spec.priority,
        created_at=created_at,
        started_at=status.start_time or (created_at if status.phase == "Running" else None),
        ended_at=(_ended_at(status) or created_at) if status.phase in ("Succeeded", "Failed") else None,
        stop_by=metadata.deletion_timestamp,
        grace_s=metadata.deletion_grace_period_seconds,
        gang=gang,
        volcano_group=volcano_group(marks),
        provisioning_request=first_of(marks, _CONSUMES),
        kueue_workload=marks.get(WORKLOAD_ANNOTATION),
        generated_claims=tuple((each.name, each.resource_claim_name) for each in status.resource_claim_statuses),
        rejection=rejection_of(status),
        holdup=holdup_of(status),
        announced_as=announced_as(metadata),
        expected_runtime_s=positive(marks.get("poolcast/expected-runtime-s")),
        checkpoint_s=positive(marks.get("poolcast/checkpoint-s")),
        time_limit_s=spec.active_deadline_seconds,
    )


def claims_of(spec: PodSpec, pod_name: str) -> tuple[ClaimUse, ...]:
    uses: dict[str, ClaimUse] = {}
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            name = volume.persistent_volume_claim.claim_name
            uses[name] = ClaimUse(name, volume=volume.name)
        elif volume.ephemeral:
            name = f"{pod_name}-{volume.name}"
            uses[name] = ClaimUse(name, volume.ephemeral.volume_claim_template.spec, volume.name)
    return tuple(uses.values())


def announced_as(metadata: Metadata) -> str | None:
    job_id = metadata.annotations.get(_JOB_ID) or metadata.labels.get(_JOB_ID, "")
    return cut(job_id, _MAX_JOB_ID_LENGTH) or None


def forbids_disruption(annotations: Mapping[str, str]) -> bool:
    # Karpenter also takes a duration here. Any such wish is honoured for as long as it stands.
    return annotations.get(DO_NOT_DISRUPT, "false").lower() != "false"


def _role(metadata: Metadata, spec: PodSpec, gang: Membership | None, marks: Mapping[str, str]) -> Role:
    owner = metadata.owner
    owner_kind = owner.kind if owner else ""
    if owner_kind == "DaemonSet" or "kubernetes.io/config.mirror" in metadata.annotations:
        return Role.DAEMON
    # NVIDIA's operator tests each node with these. On a node whose GPU is faulty they never end.
    if owner_kind == "ClusterPolicy" and metadata.labels.get("app") in _GPU_VALIDATORS:
        return Role.DAEMON
    # Volcano puts every pod that it schedules in a group, a Deployment's too.
    in_gang = gang is not None and (gang.framework.takes_every_member or (gang.size or 1) > 1)
    if spec.restart_policy != "Always" or owner_kind.endswith(("Job", "Workflow")) or in_gang or _JOB_ID in marks:
        return Role.JOB
    return Role.DAEMON if metadata.annotations.get(_LIKE_A_DAEMON) == "true" else Role.SERVICE


def _owning_job(metadata: Metadata) -> tuple[str, str] | None:
    owner = metadata.owner
    if owner and owner.controller and owner.kind == "Job" and owner.api_version in ("batch/v1", ""):
        return f"{metadata.namespace}/{owner.name}", owner.uid
    return None


def _safe_to_evict(metadata: Metadata) -> str:
    return metadata.annotations.get(SAFE_TO_EVICT, "").lower()


def protection_of(metadata: Metadata) -> str | None:
    if forbids_disruption(metadata.annotations):
        return DO_NOT_DISRUPT
    return f"{SAFE_TO_EVICT}=false" if _safe_to_evict(metadata) == "false" else None


def _pin(metadata: Metadata, role: Role, *, may_go: bool) -> str | None:
    # Karpenter lets a DaemonSet's pod keep its node by this mark. The cluster autoscaler's has no such power.
    if role is not Role.JOB and forbids_disruption(metadata.annotations):
        return f"is marked {DO_NOT_DISRUPT}"
    if role is not Role.SERVICE:
        return None
    if _safe_to_evict(metadata) == "false":
        return f"is marked {SAFE_TO_EVICT}=false"
    owner = metadata.owner
    if may_go or (owner and owner.kind in ("ReplicaSet", "ReplicationController")):
        return None
    return f"belongs to a {owner.kind} and is not marked safe to evict" if owner else "has no controller"


def _is_slurmd(metadata: Metadata, spec: PodSpec) -> bool:
    labels, owner = metadata.labels, metadata.owner
    if _SLINKY_MODE in labels or (owner and owner.kind == "NodeSet"):
        return True
    return labels.get("app.kubernetes.io/name") == "slurmd" or any(each.name == "slurmd" for each in spec.containers)


def _as_slurmd(document: PodDocument, role: Role, pin: str | None, *, beside_slurm: bool) -> tuple[Role, str | None]:
    """Slurm heeds no taint, so only a drain in Slurm keeps a job from starting on a node that is being deleted."""
    metadata = document.metadata
    if metadata.labels.get(_SLINKY_BUSY) == "true" or any(map(document.status.is_true, _SLINKY_BUSY_STATES)):
        return Role.SERVICE, "runs Slurm jobs"
    if metadata.labels.get(_SLINKY_MODE) == "DaemonSet":
        role, pin = Role.DAEMON, _pin(metadata, Role.DAEMON, may_go=False)
    if not beside_slurm and _safe_to_evict(metadata) != "true":
        pin = "is a slurmd, and with no `slurm:` in the configuration Poolcast cannot drain it"
    return role, pin


def _resized(metadata: Metadata, spec: PodSpec) -> tuple[str, str, PodSpec] | None:
    """A pod's generation rises with each change to its spec."""
    owner = metadata.owner
    if metadata.generation <= 1 or owner is None or owner.kind not in OWNER_KINDS:
        return None
    return owner.kind, f"{metadata.namespace}/{owner.name}", spec


def _ended_at(status: PodStatus) -> datetime | None:
    states = (each.state for each in (*status.container_statuses, *status.init_container_statuses))
    times = [state.terminated.finished_at for state in states if state and state.terminated]
    if not any(times):
        # It was refused or evicted before any container ended.
        times = [condition.last_transition_time for condition in status.conditions]
    return max(filter(None, (*times, status.start_time)), default=None)
