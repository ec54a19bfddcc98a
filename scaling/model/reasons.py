"""Reasons as codes. Programs read these; the sentences beside them are for people, and may be reworded."""

from dataclasses import dataclass
from enum import StrEnum


class ReasonCode(StrEnum):
    # The job has room, now or soon.
    ROOM = "room"
    ALREADY_RUNNING = "already_running"
    NODES_ARRIVING = "nodes_arriving"
    NODES_REQUESTED = "nodes_requested"

    # The purchase is deferred.
    POOL_BUSY = "pool_busy"
    NOT_BEFORE = "not_before"
    # `auto` expects running jobs to make room before a new node would pay.
    QUEUE_CLEARS = "queue_clears"
    # `auto` expects a cheaper kind of node to be had again soon enough.
    CHEAPER_EXPECTED = "cheaper_expected"
    # The job's waiting is free for now, and it waits for spot or for a committed hour.
    WAITING_IS_FREE = "waiting_is_free"
    # A workload mode buys for only part of the queue.
    MODE_SETTINGS = "mode_settings"
    SCALE_DELAY = "scale_delay"
    # A fleet's job has lost its room, and is put on hold before any cluster buys for it.
    TAKEN_BACK = "taken_back"

    # Azure stands in the way.
    CAPACITY_HOLD = "capacity_hold"
    QUOTA = "quota"
    SIZE_RESTRICTED = "size_restricted"
    AKS_LIMIT = "aks_limit"
    # The pool has failed, hangs, or is not ours to change for now.
    POOL_UNAVAILABLE = "pool_unavailable"
    POOL_AUTOSCALED = "pool_autoscaled"

    # The configuration or an operator stands in the way.
    LIMIT = "limit"
    # A cap of the fleet, under which there would be room but for its other clusters.
    FLEET_LIMIT = "fleet_limit"
    BUDGET = "budget"
    PAUSED = "paused"
    # The group may buy nothing for another reason, such as that somebody cordons each of its new nodes.
    EMBARGO = "embargo"
    # So many nodes have turned out unhealthy that replacing them has stopped.
    NODES_FAILING = "nodes_failing"

    # The job did not start on a node that seemed to fit it.
    STALLED = "stalled"
    # It cannot start without other members of its gang, which get no nodes.
    GANG = "gang"
    # Its affinity or spread allows no node that could be had.
    TOPOLOGY = "topology"
    # No allowed node could run the job.
    MISFIT = "misfit"
    # The job's source says that no node would help.
    BLOCKED_AT_SOURCE = "blocked_at_source"

    # No cluster of its fleet can take the job for now.
    NO_CLUSTER = "no_cluster"

    # A scheduler or the job messages could not be read.
    SOURCE_UNREADABLE = "source_unreadable"
    # A dump or a role leaves out a kind of object that could matter.
    NOT_READ = "not_read"

    # Nodes are idle in a pool that Poolcast may not change.
    IDLE_OUT_OF_REACH = "idle_out_of_reach"
    # A pool that Poolcast may not write to has a count above its machines, so AKS may add nodes that nothing needs.
    POOL_NEEDS_RECONCILING = "pool_needs_reconciling"
    # A job that may be running no longer keeps any node.
    PROTECTION_ENDED = "protection_ended"
    # A job started on a node that was being deleted.
    JOB_LOST = "job_lost"
    # A job has long been silent, and keeps its nodes.
    JOB_OVERDUE = "job_overdue"
    # Storage refused a record, and scaling went on without it.
    NOT_RECORDED = "not_recorded"
    # A pod that never starts, or never stops, holds a node.
    POD_STUCK = "pod_stuck"
    # A job cannot end by its deadline any more.
    DEADLINE_MISSED = "deadline_missed"
    # A job is still held although its time to start has passed.
    HELD_TOO_LONG = "held_too_long"
    # Jobs that cannot be held have taken new nodes, although their team has spent its budget.
    BUDGET_OVERRUN = "budget_overrun"
    # A job says that it is movable, but Poolcast has no safe way to move it.
    NOT_MOVED = "not_moved"


class NodeCode(StrEnum):
    # Why a node should go: `planner/disruption/methods.py`.
    UNFINISHED_DELETION = "unfinished_deletion"
    OPERATOR_DRAIN = "operator_drain"
    FORMER_GROUP = "former_group"
    BROKEN = "broken"
    UNHEALTHY = "unhealthy"
    STALE = "stale"
    MODE_DRAIN = "mode_drain"
    TOO_LARGE = "too_large"
    EMPTY = "empty"
    OVER_BUDGET = "over_budget"
    CONSOLIDATION = "consolidation"

    # What it is kept for: `planner/disruption/in_use.py`.
    IGNORED = "ignored"
    FOREIGN_CORDON = "foreign_cordon"
    ARRIVING = "arriving"
    UNREADY = "unready"
    LEAVING = "leaving"
    PINNED = "pinned"
    RUNNING_JOB = "running_job"
    WAITING_JOB = "waiting_job"
    HEADROOM = "headroom"
    IDLE_TIME = "idle_time"
    REPLACES_ANOTHER = "replaces_another"

    # Why it may not go yet, besides a running job or a pin: `planner/disruption/guards.py`.
    MINIMUM = "minimum"
    RELOCATION = "relocation"
    REPLACEMENT = "replacement"
    UNREADABLE = "unreadable"
    POOL_FROZEN = "pool_frozen"
    UNREPORTED_JOB = "unreported_job"
    MAY_RECOVER = "may_recover"
    SETTLING = "settling"
    OTHER_REPLICAS = "other_replicas"
    POOL_BUSY = "pool_busy"

    # Nothing keeps it, and the decision has an action for it.
    NEXT_STEP = "next_step"


@dataclass(frozen=True, slots=True)
class NodeReason:
    """It is part of the state, so its text has no figure that moves with the clock: an idle cycle writes nothing."""

    code: NodeCode
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class KeptNodes:
    """Nodes that a decision left in place for the same reasons."""

    nodes: tuple[str, ...]
    # Its text reads after a node's name, as a note's does: "is kept while a job runs on it".
    stays: NodeReason
    # If they are to be closed or removed all the same. Its text stands alone, as an action's does: "idle for 10 min".
    should_go: NodeReason | None = None


# A note with one of these codes is also an alarm of the same name, for as long as each cycle repeats it.
ALARM_CODES = frozenset(
    {
        ReasonCode.IDLE_OUT_OF_REACH,
        ReasonCode.PROTECTION_ENDED,
        ReasonCode.JOB_LOST,
        ReasonCode.JOB_OVERDUE,
        ReasonCode.NOT_RECORDED,
        ReasonCode.NODES_FAILING,
        ReasonCode.POD_STUCK,
        ReasonCode.HELD_TOO_LONG,
        ReasonCode.BUDGET_OVERRUN,
        ReasonCode.POOL_NEEDS_RECONCILING,
    }
)
