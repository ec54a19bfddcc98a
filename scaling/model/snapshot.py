"""Everything that one decision rests on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from catalog.sizes import VmSize
from scaling.model.arrivals import Arrivals, Patience
from scaling.model.availability import Availability, EvictedJob
from scaling.model.capacity import Hold, OfferingStats, Quota
from scaling.model.commitments import Rental
from scaling.model.forecasts import Forecasts
from scaling.model.health import Outbreak
from scaling.model.jobs import Job, JobRun, Shape
from scaling.model.learnt import LearntNode
from scaling.model.moves import JobMove, Move
from scaling.model.nodes import Node
from scaling.model.placement import LastWord
from scaling.model.pools import Pool
from scaling.model.reasons import KeptNodes, ReasonCode
from scaling.model.resources import Resources
from scaling.model.shares import FleetRoom
from scaling.model.topology import NodePods


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannerMemory:
    """What one decision hands to the next."""

    idle_since: Mapping[str, datetime] = field(default_factory=dict)
    # When each idle node's idle time will be over. Only for explanations; a node held as a spare has none.
    idle_until: Mapping[str, datetime] = field(default_factory=dict)
    # Why each of the groups' nodes is still there. It serves explanations, and the order in which stale nodes go.
    kept_nodes: tuple[KeptNodes, ...] = ()
    # By pool, for the empty ones that Poolcast made.
    unused_since: Mapping[str, datetime] = field(default_factory=dict)
    # By job: it would not start on a node that seemed to fit it, and buys no other until then.
    stalled_until: Mapping[str, datetime] = field(default_factory=dict)
    # By job: since when the scheduler has refused it although it has room.
    refused_since: Mapping[str, datetime] = field(default_factory=dict)
    # By such a job: when it began to try a new node, or `None` once that is over.
    trials: Mapping[str, datetime | None] = field(default_factory=dict)
    # By node, for those whose services are being moved to a replacement, or were and are still there.
    moves: Mapping[str, Move] = field(default_factory=dict)
    # By `work_id`, or else by id.
    job_moves: Mapping[str, JobMove] = field(default_factory=dict)
    # By job, for a bounded number of those that can be steered.
    last_words: Mapping[str, LastWord] = field(default_factory=dict)
    # A mode's own clocks, under keys of its choosing.
    timers: Mapping[str, datetime] = field(default_factory=dict)
    arrivals: Arrivals = field(default_factory=Arrivals)
    patience: Patience = field(default_factory=Patience)


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    now: datetime
    region: str
    # By exact name: the sizes that the groups allow and those that the pools have.
    sizes: Mapping[str, VmSize]
    # All of the cluster's, ours or not.
    pools: tuple[Pool, ...] = ()
    nodes: tuple[Node, ...] = ()
    jobs: tuple[Job, ...] = ()
    # The jobs that have ended since the last decision.
    ended: tuple[JobRun, ...] = ()
    # What lands on every new node that admits it. `None` where no scheduler has said, and an allowance is made.
    daemons: tuple[Shape, ...] | None = None
    # Every node that the scheduler knows, by name. `None` unless some pod that may need a node has topology rules.
    topology: Mapping[str, NodePods] | None = None
    # The groups whose scheduler, as Slurm does, hands out whole machines whatever Kubernetes sets aside.
    whole_machine_groups: frozenset[str] = frozenset()
    # By pool, what its real nodes have shown.
    learnt: Mapping[str, LearntNode] = field(default_factory=dict)
    # Under `allocatable_key`, what is known without a node, as in a replay. It takes the place of the estimate.
    allocatable: Mapping[str, Resources] = field(default_factory=dict)
    holds: tuple[Hold, ...] = ()
    quotas: tuple[Quota, ...] = ()
    # What the other clusters run, as far as it takes from the commitments that all share.
    rented_elsewhere: tuple[Rental, ...] = ()
    is_rented_elsewhere_known: bool = True
    fleet_room: FleetRoom = field(default_factory=FleetRoom)
    # By `Offering.key`.
    records: Mapping[str, OfferingStats] = field(default_factory=dict)
    # By `availability_key`, for spot and for whatever Azure has refused.
    availability: Mapping[str, Availability] = field(default_factory=dict)
    # By job id.
    evicted_jobs: Mapping[str, EvictedJob] = field(default_factory=dict)
    forecasts: Forecasts = field(default_factory=Forecasts)
    # By group: why it may buy nothing, which also ends its minimum; and a minimum that an operator has set for now.
    embargoes: Mapping[str, str] = field(default_factory=dict)
    floors: Mapping[str, int] = field(default_factory=dict)
    # By group, the code of its embargo, if that is more exact than `ReasonCode.EMBARGO`.
    embargo_codes: Mapping[str, ReasonCode] = field(default_factory=dict)
    # Where nodes keep failing, so that few or none are bought.
    outbreaks: tuple[Outbreak, ...] = ()
    # By team, why its jobs buy no node.
    spent_teams: Mapping[str, str] = field(default_factory=dict)
    # Nodes that an operator wants emptied and removed, and nodes that one wants left open.
    draining: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()
    # Why nothing may be changed, such as a cluster that is starting.
    halted: str | None = None
    # What could not be read. While there is any, nothing is removed.
    unknown: tuple[str, ...] = ()
    memory: PlannerMemory = field(default_factory=PlannerMemory)
    # For a decision made once from files: delays before buying and idle times before removal count as over.
    waits_are_over: bool = False
    # The last decision was not carried out, and this one will not be.
    dry_run: bool = False


def allocatable_key(group: str, vm_size: str) -> str:
    """Pod limits and disks come from a group's template, so one size can differ between groups."""
    return f"{group}/{vm_size}"
