"""Everything outside the fleet. The app gives it storage; a replay gives it memory."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from scaling.config.fleets import Fleet
from scaling.config.policy import Policy
from scaling.model.fleet import Assignment
from scaling.model.forecasts import Forecasts
from scaling.model.quotes import Quotes
from scaling.planner.cache import PlannerCache
from scaling.workloads.source import Inbox


class BoardError(Exception):
    """Storage failed. If it was a write, it may still have taken effect."""


class Board(Protocol):
    """What one fleet's step and cycles share. Every method raises `BoardError`."""

    def assignments(self) -> Mapping[str, Assignment]:
        """By key, as they are now."""

    def swap(self, assignment: Assignment) -> Assignment | None:
        """Writes only over `assignment.version`, or with none only a new row. Returns it as stored, if it wrote."""

    def close(self, assignment: Assignment, now: datetime) -> None:
        """Deletes the row of a job that has ended, unless it has changed, and keeps its trail for `explain`."""

    def quotes(self) -> Mapping[str, Quotes]:
        """By cluster, the latest that each has published."""

    def publish(self, quotes: Quotes) -> None:
        """Where only the time has changed, it may write as seldom as `assignments.HEARTBEAT`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetConfig:
    name: str
    settings: Fleet
    # By cluster.
    policies: Mapping[str, Policy]
    # By cluster. They only save time, so keep one `FleetConfig` for as long as the configuration stands.
    caches: Mapping[str, PlannerCache] = field(default_factory=lambda: defaultdict(PlannerCache), compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetPorts:
    board: Board
    inboxes: Sequence[Inbox]
    # The run times that one of the clusters has learnt. It is called only when a job is to be given.
    forecasts: Callable[[str], Forecasts]
    now: Callable[[], datetime]
    # Raises unless this is still the fleet's only running step.
    confirm_lease: Callable[[], None]
