"""What a scheduling result means for its pods or jobs, and what would help those that get no node."""

from scaling.model.decision import SchedulingResult, SchedulingStatus
from scaling.model.reasons import ReasonCode

# Each reads after a count, singular or plural: "3 pods blocked for now". What most needs attention comes first.
NO_NODE_HELPS = "that a new node would not help"
HEADINGS = {
    SchedulingStatus.IMPOSSIBLE: "that no group can run",
    SchedulingStatus.BLOCKED: "blocked for now",
    SchedulingStatus.DEFERRED: "left to wait for now",
    SchedulingStatus.BOUGHT: "with new nodes requested",
    SchedulingStatus.ARRIVING: "waiting for nodes that are starting",
    SchedulingStatus.FITS: "with room on existing nodes",
}
_REMEDIES = {
    ReasonCode.MISFIT: "change what it asks for, or give a group a pool or VM size that suits it",
    ReasonCode.TOPOLOGY: "relax its affinity or spread, or give a group a pool where they can be met",
    ReasonCode.CAPACITY_HOLD: "allow the group more vm_sizes, zones or priorities to fall back to",
    ReasonCode.QUOTA: "ask Azure for more vCPU quota, or allow a VM size of another family",
    ReasonCode.SIZE_RESTRICTED: "ask Azure support for access to that VM size, or allow another",
    ReasonCode.POOL_AUTOSCALED: "take the pool over with `poolcast adopt`",
    ReasonCode.LIMIT: "raise that limit in the configuration, or wait for other work to end",
    ReasonCode.FLEET_LIMIT: "raise that limit of the fleet, or wait for work in its other clusters to end",
    ReasonCode.BUDGET: "raise the monthly_budget, or wait for next month",
    ReasonCode.PAUSED: "run `poolcast resume`",
}


def heading_of(result: SchedulingResult) -> str:
    is_at_source = ReasonCode.BLOCKED_AT_SOURCE in result.codes or ReasonCode.GANG in result.codes
    return NO_NODE_HELPS if is_at_source and result.status is SchedulingStatus.IMPOSSIBLE else HEADINGS[result.status]


def remedy_of(result: SchedulingResult) -> str:
    """Empty where the job is not stuck, or the reason says it all."""
    remedies = (_REMEDIES[code] for code in result.codes if code in _REMEDIES and result.status.is_stuck)
    return "; or ".join(remedies)
