"""Work: what waits, what runs and what has run."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from scaling.model.constraints import HOSTNAME_LABEL, Constraints
from scaling.model.placement import INFLEXIBLE, Departure, Flexibility, Steering
from scaling.model.pools import Priority
from scaling.model.resources import Resources
from scaling.model.topology import AffinityTerm, TopologyRules

# The source whose jobs are pods.
POD_SOURCE = "kubernetes"
# Of one gang. A cluster has at most 5,000 nodes, and a ProvisioningRequest's pod set at most 16,384 pods.
MAX_GANG_MEMBERS = 20_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    """All that placing a job depends on. Jobs of one shape are planned as a count, so sources should share them."""

    # On each node.
    resources: Resources
    # More than 1 is a gang: that many distinct nodes, together.
    nodes: int = 1
    # Replaces `resources` on these VM sizes, for a job whose CPUs and memory follow its share of the node's GPUs.
    resources_by_size: tuple[tuple[str, Resources], ...] = ()
    constraints: Constraints = field(default_factory=Constraints)
    # The keys by which other jobs' rules know this one: its host ports, and the selectors that select it.
    carries: frozenset[str] = frozenset()
    # Two jobs never share a node if one carries a key that the other repels.
    repels: frozenset[str] = frozenset()
    # The rules that look beyond one node, if there are any.
    topology: TopologyRules | None = None
    whole_node: bool = False
    # Of a DaemonSet that is NVIDIA's device plugin: how it names MIG instances, "single" or "mixed".
    mig_strategy: str = ""
    # The same job over more nodes, fewest first, for when no allowed size can run it as it is.
    wider: tuple["Shape", ...] = ()

    @property
    def wants_gpus(self) -> bool:
        """Whole, in slices, shared, or by a claim."""
        return self.resources.has_gpus or self.resources.gpus_wanted > 0

    @property
    def kept_apart_by(self) -> frozenset[AffinityTerm]:
        """Members that keep out of each other's pool or zone, as a JobSet's exclusive Jobs do, differ in these."""
        terms = self.topology.anti_affinity if self.topology else ()
        return frozenset(term for term in terms if term.topology_key != HOSTNAME_LABEL)

    def needs_on(self, vm_size: str) -> Resources:
        for name, resources in self.resources_by_size:
            if name == vm_size:
                return resources
        return self.resources

    def gpu_mismatch(self, room: Resources) -> str | None:
        """A pod names the kind of GPU that it wants. Any other job takes what there is."""
        need = self.resources
        if need.gpus and room.gpus and self.constraints.tolerations is not None:
            wanted, there = need.gpu_resource, room.gpu_resource
            return None if wanted == there else f"asks for {wanted}, and not {there}"
        return None


class JobLocation(StrEnum):
    # The scheduler says so.
    WAITING = "waiting"
    # Announced by a submitter and not reported since, so it may have started.
    UNREPORTED = "unreported"
    # Reported as started, without its nodes.
    UNLOCATED = "unlocated"


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """A job that is not known to be on any node."""

    id: str
    shape: Shape
    submitted_at: datetime
    # Independent copies.
    count: int = 1
    name: str = ""
    # The value of the field that `pattern_id` names. Where there is one, history goes by it in place of the name.
    identity: str = ""
    user: str = ""
    team: str = ""
    source: str = ""
    priority: int = 0
    location: JobLocation = JobLocation.WAITING
    # Jobs with the same key get their nodes all together or not at all.
    gang: str | None = None
    # A member that its gang can start without. It is planned alone, but only if the gang can be had.
    beyond_minimum: bool = False
    not_before: datetime | None = None
    expected_runtime_s: float | None = None
    time_limit_s: float | None = None
    # How often it saves its progress. With `None`, an eviction loses all that it has done.
    checkpoint_s: float | None = None
    # Why no node would help, if the source knows that none would. Such a job is reported and buys nothing.
    obstacle: str | None = None
    # Whether the obstacle is a rule at work, such as a full queue, rather than a fault to mend.
    held_back: bool = False
    # The scheduler's own words, if it has found no node for the job.
    refusal: str | None = None
    # What all attempts at this work go by, where each has an id of its own.
    work_id: str = ""
    flexibility: Flexibility = INFLEXIBLE
    # Whether its team's or group's default may make it wait. It may not if somebody is waiting for it, as for a
    # Deployment's pod, or if its owner may give up on it at a time that Poolcast cannot see.
    takes_default_wait: bool = True
    # `None` where the source has no means to steer it. A gang's members are steered together.
    steering: Steering | None = None
    # As in `RunningJob`, where that is known before the job starts.
    immovable_because: str | None = None
    # Of a job that came through a fleet: `FleetJob.key`, which all its members and attempts share.
    fleet_key: str = ""

    @property
    def is_held(self) -> bool:
        return self.steering is not None and self.steering.admitted_to is None

    @property
    def can_be_moved(self) -> bool:
        return self.flexibility.movable and self.steering is not None and self.immovable_because is None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunningJob:
    id: str
    shape: Shape
    started_at: datetime
    submitted_at: datetime | None = None
    name: str = ""
    identity: str = ""
    user: str = ""
    team: str = ""
    expected_runtime_s: float | None = None
    time_limit_s: float | None = None
    checkpoint_s: float | None = None
    source: str = ""
    # Why no node would be bought for another like it, if the source knows of a cause.
    obstacle: str | None = None
    # As in `Job`.
    work_id: str = ""
    flexibility: Flexibility = INFLEXIBLE
    # `None` where the source could not steer its next attempt, so that it cannot be moved.
    steering: Steering | None = None
    # Why it must not be moved although it says that it may be, such as that a move would use up a retry.
    immovable_because: str | None = None
    # How long it is given to stop, which a move costs it.
    grace_s: float = 0
    # As in `Job`. Jobs with the same key are moved all together or not at all.
    gang: str | None = None
    # As in `Job`.
    fleet_key: str = ""
    # The fleet sets this, and no source.
    departure: Departure | None = None


class Ending(StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"
    # Waited, and was never heard of again.
    EXPIRED = "expired"


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRun:
    """A job that has ended. Source, id and end time identify it, so storing it again changes nothing."""

    id: str
    source: str
    ending: Ending
    ended_at: datetime
    submitted_at: datetime | None = None
    started_at: datetime | None = None
    name: str = ""
    identity: str = ""
    user: str = ""
    team: str = ""
    resources: Resources = field(default_factory=Resources)
    nodes: int = 1
    node_names: tuple[str, ...] = ()
    expected_runtime_s: float | None = None
    time_limit_s: float | None = None
    # How long the attempts ran that this one went on from, after an eviction or a move.
    earlier_s: float = 0
    # Of its first node, and its share of its nodes' price in dollars. `None` where its nodes are not known.
    vm_size: str | None = None
    priority: Priority | None = None
    cost: float | None = None

    @property
    def runtime_s(self) -> float | None:
        return None if self.started_at is None else max((self.ended_at - self.started_at).total_seconds(), 0.0)

    @property
    def work_s(self) -> float | None:
        """What a forecast of the job's run time is about."""
        return None if self.runtime_s is None else self.earlier_s + self.runtime_s
