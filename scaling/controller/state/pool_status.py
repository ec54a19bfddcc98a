"""A pool as the planner should see it: as AKS showed it, and in the light of what we have asked for."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from scaling.aks import backoff_rules
from scaling.aks.documents import UPGRADING, PoolReading
from scaling.aks.failures import Failure
from scaling.aks.operations import Operation, Phase
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.state.pool_failures import UnfinishedUpgrade
from scaling.model.decision import ActionKind
from scaling.model.pools import Pool, PoolState

# A count above the machines must last this long before it is lowered, in case the machine list was behind.
SHORTFALL_CONFIRMED_AFTER = timedelta(seconds=30)


@dataclass(slots=True, kw_only=True)
class PoolBackoff:
    # The failure that the pool shows has had its hold.
    failure_is_known: bool = False
    unfinished_upgrade: UnfinishedUpgrade = UnfinishedUpgrade.NONE
    # Since when its count has been above its machines.
    short_since: datetime | None = None
    # AKS has asked us to wait, or found the pool busy.
    busy_until: datetime | None = None
    # Removals and repairs that failed in a row, and the pause that they earned.
    failures: int = 0
    paused_until: datetime | None = None
    pause_cause: str = ""

    def pause(self, failure: Failure, now: datetime) -> None:
        self.paused_until, self.pause_cause = now + backoff_rules.backoff(self.failures), failure.code
        self.failures += 1


def describe_pool(
    reading: PoolReading,
    operation: Operation | None,
    backoff: PoolBackoff | None,
    config: ClusterConfig,
    seen: Observation,
) -> Pool:
    pool = reading.pool
    is_plain = reading.provisioning_state == "succeeded" and not (reading.off_limits or pool.autoscaled)
    if is_plain and operation is None and backoff is None:
        return pool
    backoff = backoff or PoolBackoff()
    # A dry run shows what Poolcast would do with a group's pool that the cluster autoscaler still runs.
    autoscaled = pool.autoscaled and not (config.dry_run and config.policy.group_of(pool))
    if autoscaled:
        state, remark = PoolState.FROZEN, reading.off_limits or "run by the cluster autoscaler"
    elif reading.off_limits and (reading.off_limits != UPGRADING or reading.is_busy):
        state, remark = PoolState.FROZEN, reading.off_limits
    elif _may_resume_upgrade(reading, operation, backoff):
        state, remark = _without_writes(reading, operation, backoff, seen.now)
    else:
        state, remark = _condition(reading, operation, backoff, seen.now)
    since = backoff.short_since
    has_lasted = since is not None and (seen.is_final or seen.now - since >= SHORTFALL_CONFIRMED_AFTER)
    return replace(
        pool,
        count=max(pool.count, operation.target if operation and operation.kind is ActionKind.SCALE_UP else 0),
        state=state,
        remark=remark,
        recovers_once_empty=backoff.unfinished_upgrade is UnfinishedUpgrade.POSSIBLE,
        autoscaled=autoscaled,
        # While a source is unreadable, nothing could contradict a short machine list.
        shortfall_confirmed=(has_lasted or reading.has_failed) and not seen.workloads.failures,
    )


def _may_resume_upgrade(reading: PoolReading, operation: Operation | None, backoff: PoolBackoff) -> bool:
    if reading.off_limits == UPGRADING or backoff.unfinished_upgrade is not UnfinishedUpgrade.NONE:
        return True
    return reading.has_failed and not (backoff.failure_is_known or operation)


def _without_writes(
    reading: PoolReading, operation: Operation | None, backoff: PoolBackoff, now: datetime
) -> tuple[PoolState, str]:
    cause = f" ({reading.error.code})" if reading.error else ""
    condition = "half upgraded" if reading.off_limits else f"left by a failure{cause} that may be an upgrade's"
    remark = f"{condition}; `az aks nodepool update` reconciles it, and may drain its nodes"
    is_paused = any(until and until > now for until in (backoff.busy_until, backoff.paused_until))
    return PoolState.FROZEN if is_paused or operation or reading.is_busy else PoolState.SHRINK_ONLY, remark


def _condition(
    reading: PoolReading, operation: Operation | None, backoff: PoolBackoff, now: datetime
) -> tuple[PoolState, str]:
    if backoff.paused_until and backoff.paused_until > now:
        return PoolState.FROZEN, f"paused until {backoff.paused_until:%H:%M:%S} UTC after {backoff.pause_cause}"
    asked_to_wait = backoff.busy_until is not None and backoff.busy_until > now
    if operation:
        return _under_operation(reading, operation, asked_to_wait)
    if reading.is_busy and reading.provisioning_state not in ("scaling", "deletingmachines"):
        # An update may be replacing nodes, and its surge nodes would look idle.
        return PoolState.FROZEN, reading.provisioning_state
    if reading.has_failed:
        remark = f"failed with {reading.error.code}" if reading.error else reading.state_text
        return PoolState.FROZEN if asked_to_wait else PoolState.FAILED, remark
    return PoolState.BUSY if reading.is_busy or asked_to_wait else PoolState.READY, ""


def _under_operation(reading: PoolReading, operation: Operation, asked_to_wait: bool) -> tuple[PoolState, str]:
    if operation.kind is ActionKind.DELETE_POOL:
        return PoolState.FROZEN, "being deleted"
    if operation.phase is not Phase.HUNG:
        return PoolState.BUSY, ""
    # An abort hits the latest operation, whoever began it.
    ours = operation.decision_id and reading.pool.count == operation.target
    abortable = ours and reading.provisioning_state in ("scaling", "creating") and not asked_to_wait
    return PoolState.HUNG if abortable else PoolState.FROZEN, "stuck in an operation"
