"""When, and on what, a job runs: what the job allows, and what Poolcast says to it.

Poolcast can *steer* a job whose source has a means of holding it, such as a scheduling gate. Such a job arrives *held*,
and starts only once it is *admitted* to a destination. Any other job is the scheduler's, and Poolcast only buys for it.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from scaling.model.pools import Priority


@dataclass(frozen=True, slots=True, kw_only=True)
class Flexibility:
    """What a job allows, for a lower price."""

    # It may lose this long in all: to waiting, evictions and moves.
    max_wait_s: float | None = None
    # It should have ended by then.
    deadline: datetime | None = None
    # Its scheduler ends it then, whether or not it has started. That allows no waiting, but shortens what is allowed.
    cut_off_at: datetime | None = None
    # It may be stopped, with its grace period, to go on somewhere cheaper.
    movable: bool = False
    # When `max_wait_s` began to count, if that was before this attempt was submitted, as for a Job's second pod.
    first_submitted_at: datetime | None = None

    @property
    def is_lost_if_late(self) -> bool:
        return self.deadline is not None and self.cut_off_at is not None and self.cut_off_at <= self.deadline


INFLEXIBLE = Flexibility()


@dataclass(frozen=True, slots=True, kw_only=True)
class Destination:
    """Where a job is admitted to. It only ever narrows what the job's own selectors allow."""

    priority: Priority
    # Only where the size matters too, as it does under a reservation.
    vm_size: str | None = None
    # Where the job's room is now. They bind only a means that has no way to say the two fields above.
    pools: tuple[str, ...] = ()
    # Only for a move to another cluster of the fleet. The job is stopped, and its next attempt must come held.
    cluster: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Steering:
    """Says that a job's source can hold it, or take it back, and admit it to a destination."""

    # `None` while it is held.
    admitted_to: Destination | None = None


HELD = Steering()


@dataclass(frozen=True, slots=True, kw_only=True)
class Departure:
    """Says that another cluster of the fleet is getting room for a running job."""

    destination: Destination
    is_ready: bool
    # The figures.
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    """What an action that holds, admits or moves says to some jobs of one source."""

    source: str
    jobs: tuple[str, ...]
    # For an admission or a move. An admission with none lets the jobs through unsteered, to start wherever they can.
    destination: Destination | None = None
    # For a hold: the latest time at which it ends, if it has one.
    until: datetime | None = None


class Word(StrEnum):
    ADMITTED = "admitted"
    # Put back on hold, or admitted elsewhere, since its room had gone.
    TAKEN_BACK = "taken_back"
    HELD_FOR_A_PRICE = "held_for_a_price"
    HELD_FOR_A_BUDGET = "held_for_a_budget"


@dataclass(frozen=True, slots=True)
class LastWord:
    """What the planner last said to a job that still waits, and since when it has been saying that."""

    word: Word
    since: datetime
