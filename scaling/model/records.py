"""What is kept of messages, actions and attempts."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from scaling.model.decision import Action, Note, SchedulingResult, SchedulingStatus
from scaling.model.pools import Offering


@dataclass(frozen=True, slots=True, kw_only=True)
class HeardMessage:
    text: str
    first_heard_at: datetime
    last_heard_at: datetime
    # An attempt at the job had been closed when it came.
    is_late: bool = False
    # Of its row.
    key: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Closure:
    """A job's attempts have their runs stored, or its pods speak for it."""

    at: datetime
    # The end of the last of those attempts, and whether that is a real end rather than when its pods appeared.
    until: datetime
    is_exact: bool = False
    copies: int = 1
    # Of a fleet's job: where it last ran.
    cluster: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobFile:
    """The distinct messages about one job id, in no order."""

    job_id: str
    messages: tuple[HeardMessage, ...]
    closure: Closure | None = None


class Status(StrEnum):
    INTENDED = "intended"
    ACCEPTED = "accepted"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # Not carried out, because something had changed since the plan.
    SKIPPED = "skipped"
    # Sent, or about to be when the process died, and never seen to take effect.
    LOST = "lost"
    DRY_RUN = "dry_run"


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    error_code: str | None = None
    detail: str = ""
    # The machines that a scale-up brought.
    machines: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class DecisionRecord:
    id: str
    at: datetime
    actions: tuple[tuple[Action, Outcome], ...]
    results: tuple[SchedulingResult, ...]
    notes: tuple[Note, ...]

    def bought_for(self, scale_up: Action) -> list[str]:
        """The jobs that a scale-up of this decision was for."""
        results = (each for each in self.results if each.status is SchedulingStatus.BOUGHT)
        return list(dict.fromkeys(job for each in results if scale_up.pool in each.pools for job in each.jobs))


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """One request for nodes."""

    decision_id: str
    pool: str
    offering: Offering
    requested_at: datetime
    nodes: int
    step_size: int | None
    outcome: Outcome
    delivered: int = 0
    operation_s: float | None = None
    # Until the last of the delivered nodes could take a job.
    usable_s: float | None = None
    # Of the machines that a failed request delivered, those that went without having run anything; and their dollars.
    wasted: int = 0
    wasted_cost: float = 0
    simulated: bool = False
