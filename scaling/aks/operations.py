"""The life of an operation on a pool. The pool is the source of truth: the operation's own URL may be closed to us."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from scaling.aks.documents import PoolReading
from scaling.model.decision import ActionKind
from scaling.model.pools import Pool

# How long a write that was sent, or may have been, can take to show in the pool.
SHOW_WITHIN = timedelta(minutes=2)
# The error code of an operation that AKS accepted and reported no failure of, but whose pool is not as asked.
NOT_AS_ASKED = "NotAsAsked"
# How long the machine list may lag behind a pool that has come to rest.
_LIST_LAG = timedelta(minutes=1)


class Phase(StrEnum):
    """
    | from               | to        | when                                                       |
    |--------------------|-----------|------------------------------------------------------------|
    |                    | INTENDED  | stored, before the write is sent; it is never sent again   |
    | INTENDED           | ACCEPTED  | AKS said yes                                               |
    | any open phase     | RUNNING   | the pool is busy                                           |
    | RUNNING            | HUNG      | a scale-up is still running at its deadline                |
    | RUNNING            | LAGGING   | the pool is at rest, but its machines are not as asked     |
    | any open phase     | SUCCEEDED | the pool is at rest, and as asked                          |
    | any open phase     | FAILED    | the pool has failed, or an accepted write came to nothing  |
    | INTENDED           | LOST      | nothing showed in time                                     |
    | any open phase     | LOST      | somebody's scale-up has overtaken a repair or a removal    |
    """

    INTENDED = "intended"
    ACCEPTED = "accepted"
    RUNNING = "running"
    HUNG = "hung"
    LAGGING = "lagging"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    LOST = "lost"

    @property
    def is_open(self) -> bool:
        return self not in (Phase.SUCCEEDED, Phase.FAILED, Phase.LOST)


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    kind: ActionKind
    # As it will be, for a pool that is yet to be made.
    pool: Pool
    makes_pool: bool = False
    # The `drift.digest` of the template that such a pool is a copy of.
    template_digest: str = ""
    # The action behind it; `None` for somebody else's scale-up, whose nodes we count on but which we never abort.
    decision_id: str | None
    index: int = 0
    started_at: datetime
    phase: Phase = Phase.INTENDED
    # Until when a pool that shows no sign of the operation is given the benefit of the doubt.
    show_by: datetime
    target: int = 0
    machines_before: tuple[str, ...] = ()
    # The machines to remove.
    nodes: tuple[str, ...] = ()
    step_size: int | None = None

    def age(self, now: datetime) -> timedelta:
        return now - self.started_at

    @property
    def has_etag(self) -> bool:
        """Whether its write is conditional on the pool's eTag."""
        return not self.makes_pool and self.kind is not ActionKind.REMOVE

    @property
    def nodes_asked(self) -> int:
        return self.target - len(self.machines_before)


def advance(operation: Operation, reading: PoolReading | None, now: datetime, deadline: timedelta) -> Operation:
    """The operation in the light of a fresh reading of its pool, or of the pool's absence."""
    if reading and _is_overtaken(operation, reading):
        return replace(operation, phase=Phase.LOST)
    if reading and reading.is_busy:
        overdue = operation.kind is ActionKind.SCALE_UP and operation.age(now) >= deadline
        return replace(operation, phase=Phase.HUNG if overdue else Phase.RUNNING)
    if _is_as_asked(operation, reading):
        return operation if _may_be_stale(operation, now) else replace(operation, phase=Phase.SUCCEEDED)
    # Only a sound pool is scaled up, so there a failure is news. Other operations may have begun on a failed pool.
    was_running = operation.phase in (Phase.RUNNING, Phase.HUNG)
    if reading and reading.has_failed and (was_running or operation.kind is ActionKind.SCALE_UP):
        return replace(operation, phase=Phase.FAILED)
    if reading is None and (was_running or not operation.makes_pool):
        return replace(operation, phase=Phase.FAILED)  # somebody has deleted the pool
    if was_running:
        return replace(operation, phase=Phase.LAGGING, show_by=now + _LIST_LAG)
    if now < operation.show_by:
        return operation
    return replace(operation, phase=Phase.LOST if operation.phase is Phase.INTENDED else Phase.FAILED)


def _may_be_stale(operation: Operation, now: datetime) -> bool:
    """Refilling a count leaves it the same, so a pool list from before the write looks like one from after its end."""
    is_refill = operation.kind is ActionKind.SCALE_UP and not operation.makes_pool
    is_refill &= operation.pool.count >= operation.target
    return is_refill and operation.phase in (Phase.INTENDED, Phase.ACCEPTED) and now < operation.show_by


def _is_overtaken(operation: Operation, reading: PoolReading) -> bool:
    """Whether the pool is growing where we asked it to shrink. That is another operation, to be followed as such."""
    ceiling = {ActionKind.REPAIR: operation.target, ActionKind.REMOVE: operation.pool.count}.get(operation.kind)
    return ceiling is not None and reading.provisioning_state == "scaling" and reading.pool.count > ceiling


def _is_as_asked(operation: Operation, reading: PoolReading | None) -> bool:
    if reading is None:
        return operation.kind is not ActionKind.SCALE_UP
    match operation.kind:
        case ActionKind.SCALE_UP:
            return not reading.has_failed and min(reading.pool.count, len(reading.machines)) >= operation.target
        case ActionKind.REMOVE:
            return set(operation.nodes).isdisjoint(reading.machines)
        case ActionKind.REPAIR:
            return not reading.has_failed and reading.pool.count == operation.target
    return False
