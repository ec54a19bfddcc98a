"""What the planner answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from scaling.model.capacity import Hold
from scaling.model.placement import Placement
from scaling.model.pools import Offering
from scaling.model.reasons import NodeCode, ReasonCode
from scaling.model.snapshot import PlannerMemory


class ActionKind(StrEnum):
    SCALE_UP = "scale_up"
    CLOSE = "close"
    # Have the scheduler use a node only where no other has room.
    AVOID = "avoid"
    REOPEN = "reopen"
    # Move the services off a closed node.
    EVICT = "evict"
    REMOVE = "remove"
    # Set a pool's count to the machines that exist.
    REPAIR = "repair"
    ABORT = "abort"
    DELETE_POOL = "delete_pool"
    # Keep a job from starting, or take back the admission of one that has not started.
    HOLD = "hold"
    # Let a held job start, on a destination.
    ADMIT = "admit"
    # Stop a running job that allows it, so that it goes on at a destination.
    MOVE = "move"

    @property
    def is_placement(self) -> bool:
        return self in (ActionKind.HOLD, ActionKind.ADMIT, ActionKind.MOVE)

    @property
    def is_operation(self) -> bool:
        """Whether it is a write to AKS, rather than to a scheduler."""
        changes_nodes = self in (ActionKind.CLOSE, ActionKind.AVOID, ActionKind.REOPEN, ActionKind.EVICT)
        return not (changes_nodes or self.is_placement)


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    kind: ActionKind
    group: str
    pool: str
    offering: Offering
    reason: str
    # Nodes added or removed; 0 for the other kinds.
    count: int = 0
    # The pool's new count, for a scale-up or a repair.
    target: int | None = None
    nodes: tuple[str, ...] = ()
    # If they are on their way out: why each of them should go, in the same order.
    causes: tuple[NodeCode, ...] = ()
    # The pool to copy, if `pool` is yet to be made.
    template: str | None = None
    # For a hold, an admission or a move. Its pool and offering are those that the jobs wait for, or go to.
    placement: Placement | None = None

    @property
    def jobs(self) -> tuple[str, ...]:
        """Those that it holds, admits or moves."""
        return self.placement.jobs if self.placement else ()


class SchedulingStatus(StrEnum):
    # There is room on a node that is ready.
    FITS = "fits"
    ARRIVING = "arriving"
    BOUGHT = "bought"
    # Nothing was bought yet, by choice or because a pool is busy.
    DEFERRED = "deferred"
    # It could run, but for a limit or a hold.
    BLOCKED = "blocked"
    # Nothing that the groups allow can run it.
    IMPOSSIBLE = "impossible"

    @property
    def is_stuck(self) -> bool:
        return self in (SchedulingStatus.BLOCKED, SchedulingStatus.IMPOSSIBLE)


@dataclass(frozen=True, slots=True, kw_only=True)
class SchedulingResult:
    """What a decision means for some waiting jobs. A job with several copies can be in more than one."""

    jobs: tuple[str, ...]
    status: SchedulingStatus
    reason: str
    # Everything that `reason` sums up, as codes.
    codes: tuple[ReasonCode, ...] = ()
    # The pools that the jobs' new nodes are to come from.
    pools: tuple[str, ...] = ()
    # Of the holds that block the jobs, the one that ends first.
    hold: Hold | None = None
    # For jobs that wait for a lower price: the latest time at which that ends.
    until: datetime | None = None


@dataclass(frozen=True, slots=True)
class Note:
    """Something that a person should know, about a node, pool, group, job or source."""

    subject: str
    text: str
    code: ReasonCode | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    at: datetime
    actions: tuple[Action, ...] = ()
    results: tuple[SchedulingResult, ...] = ()
    notes: tuple[Note, ...] = ()
    # By node of ours that a stuck pod holds: a sentence on what that has cost, for the pod's owner.
    stuck_costs: Mapping[str, str] = field(default_factory=dict)
    # When the answer would change although nothing else did.
    requeue_at: datetime | None = None
    memory: PlannerMemory = field(default_factory=PlannerMemory)
