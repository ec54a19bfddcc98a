"""What an operation's end means: its outcome for the record, and the events that the rest of the state learns from."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from scaling.aks.documents import PoolReading
from scaling.aks.failures import Cause, Failure
from scaling.aks.operations import NOT_AS_ASKED, Operation, Phase
from scaling.controller.state.events import (
    ActionOutcome,
    Event,
    MachinesDelivered,
    MachinesInDoubt,
    MachinesPartlyDelivered,
    NodeEvicted,
    ScaleUpFailed,
    failed,
)
from scaling.controller.state.pool_status import SHORTFALL_CONFIRMED_AFTER, PoolBackoff
from scaling.model.decision import ActionKind
from scaling.model.pools import Priority
from scaling.model.records import Attempt, Outcome, Status

_HUNG = Failure(code="OperationHung", message="the operation ran past its deadline")
_STILL_LISTED = Failure(code="MachineStillListed", message="the deletion was accepted, but the machine is still listed")
_NO_EFFECT = Failure(code=NOT_AS_ASKED, message="the operation was accepted, but the pool did not become as asked")
_UNEXPLAINED = Failure(
    code="ProvisioningFailed", message="AKS left the pool failed, and did not say why", cause=Cause.UNEXPLAINED
)


def conclude(
    operation: Operation,
    reading: PoolReading | None,
    pool_backoff: PoolBackoff,
    *,
    now: datetime,
    ended_at: datetime | None,
    was: Phase,
) -> Iterator[Event]:
    """For an operation that is over, and that `was` in some phase. `ended_at` is `None` if that may be long ago."""
    new = _new_machines(operation, reading)
    shown = reading.error if reading and reading.has_failed else None
    # Whatever became of the operation, a failure that the pool shows after it is taken to be its doing.
    pool_backoff.failure_is_known = bool(reading and reading.has_failed)
    if operation.phase is Phase.LOST:
        yield from ended(operation, Outcome(Status.LOST, detail="it never showed in the pool"), 0, ended_at)
    elif operation.phase is Phase.SUCCEEDED:
        pool_backoff.failures = 0
        yield from (entries := ended(operation, Outcome(Status.SUCCEEDED, machines=new), len(new), ended_at))
        if operation.kind is ActionKind.SCALE_UP:
            yield MachinesDelivered(new, next((each for each in entries if isinstance(each, Attempt)), None))
        elif operation.kind is ActionKind.REMOVE:
            # If the count was not lowered with the machines, the gap needs no confirming: we made it.
            pool_backoff.short_since = min(operation.started_at, now) - SHORTFALL_CONFIRMED_AFTER
    elif operation.kind is ActionKind.SCALE_UP:
        failure = _HUNG if was is Phase.HUNG else why_not_grown(reading)
        yield from (doubts := _doubts(operation, reading))
        entries = ended(operation, replace(failed(failure), machines=new), 0 if doubts else len(new), ended_at)
        yield from entries
        for each in entries:
            if isinstance(each, Attempt) and each.delivered:
                yield MachinesPartlyDelivered(new, each)
        if was is not Phase.HUNG and failure.cause is not Cause.BUSY:
            yield ScaleUpFailed(failure, operation.pool, operation.nodes_asked - len(new))
        if was is Phase.LAGGING and failure is _NO_EFFECT and operation.pool.offering.priority is Priority.SPOT:
            # Azure reported success, so the missing machines came and went between two readings.
            yield NodeEvicted(operation.pool.offering, operation.started_at)
    else:
        failure = shown or (_STILL_LISTED if operation.kind is ActionKind.REMOVE else _NO_EFFECT)
        yield from outcome_of(operation, failed(failure))
        pool_backoff.pause(failure, now)


def on_hanging(operation: Operation, reading: PoolReading) -> list[Event]:
    """A scale-up that runs past its deadline counts as failed from then on, although it has not ended."""
    return [*_doubts(operation, reading), ScaleUpFailed(_HUNG, operation.pool, 0)]


def why_not_grown(reading: PoolReading | None) -> Failure:
    if reading is None or not reading.has_failed:
        return _NO_EFFECT
    return reading.error or (_UNEXPLAINED if reading.provisioning_state == "failed" else _NO_EFFECT)


def lost_spot_machines(operation: Operation, reading: PoolReading) -> bool:
    """Whether an eviction has lowered the count under a running scale-up, whose nodes would be awaited in vain."""
    is_growing = operation.kind is ActionKind.SCALE_UP and operation.phase is Phase.RUNNING and reading.is_busy
    return is_growing and reading.pool.offering.priority is Priority.SPOT and reading.pool.count < operation.target


def _new_machines(operation: Operation, reading: PoolReading | None) -> tuple[str, ...]:
    before = set(operation.machines_before)
    return tuple(machine for machine in reading.machines if machine not in before) if reading else ()


def _doubts(operation: Operation, reading: PoolReading | None) -> list[Event]:
    """If fewer machines are listed than were asked for, those are real. If all are, some are listed and dead."""
    if reading is None or len(reading.machines) < operation.target:
        return []
    return [MachinesInDoubt(reading.pool.name, _new_machines(operation, reading))]


def outcome_of(operation: Operation, outcome: Outcome) -> list[Event]:
    return [ActionOutcome(operation.decision_id, operation.index, outcome)] if operation.decision_id else []


def ended(operation: Operation, outcome: Outcome, delivered: int, ended_at: datetime | None) -> list[Event]:
    """The final outcome, and for a scale-up of ours the attempt."""
    entries = outcome_of(operation, outcome)
    if operation.decision_id and operation.kind is ActionKind.SCALE_UP:
        attempt = Attempt(
            decision_id=operation.decision_id,
            pool=operation.pool.name,
            offering=operation.pool.offering,
            requested_at=operation.started_at,
            nodes=operation.nodes_asked,
            step_size=operation.step_size,
            outcome=replace(outcome, detail="", machines=()),
            delivered=delivered,
            operation_s=(ended_at - operation.started_at).total_seconds() if ended_at else None,
        )
        entries.append(attempt)
    return entries
