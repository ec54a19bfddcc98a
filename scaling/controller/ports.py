"""Everything outside the controller. The app gives it Azure and storage; a replay gives it a simulation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from scaling.aks.api import AksApi
from scaling.aks.spot import SpotApi
from scaling.controller.sharing import Sharing
from scaling.controller.state import State
from scaling.controller.state.events import JournalEntry
from scaling.forecast.arrivals import Seen
from scaling.model.decision import Decision
from scaling.model.forecasts import Forecasts
from scaling.model.snapshot import Snapshot
from scaling.workloads.merge import Workloads
from scaling.workloads.source import Source


class Journal(Protocol):
    """The controller's only way to storage.

    A checkpoint, and a decision that will be acted on, are stored when their method returns. Any other record is either
    stored or kept for a later cycle, with the next checkpoint, so that a failure to store it stops no scaling.
    """

    def append(self, entries: Sequence[JournalEntry]) -> None:
        """Storing an entry again, as happens after a crash, replaces it."""

    def record_runs(self, snapshot: Snapshot, workloads: Workloads) -> Forecasts:
        """Stores the runs that have ended, and returns forecasts that include them. No run is learnt twice."""

    def record_decision(self, snapshot: Snapshot, decision: Decision) -> str:
        """Returns the id under which its actions' outcomes are to be appended."""

    def checkpoint(self, state: State) -> None:
        """Stores the state from which the next cycle starts if this one dies."""


class FleetMember(Protocol):
    """The cluster's part in a fleet, for one cycle."""

    def screen(self, snapshot: Snapshot) -> Snapshot:
        """Without the fleet's jobs that the cluster has not been given."""

    def arrivals(self, seen: Iterable[Seen], since: datetime) -> Iterable[Seen]:
        """The jobs that count as having come since then, given those that the cluster has seen itself."""

    def review(self, snapshot: Snapshot, decision: Decision) -> Snapshot | None:
        """`None` if the decision may be carried out. Otherwise a snapshot to plan again, which has fewer jobs."""

    def publish(self, snapshot: Snapshot, decision: Decision) -> Decision:
        """Tells the fleet what the cluster has to offer. Returns the decision with the fleet's notes and next look."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Ports:
    aks: AksApi
    # A replay has none: its policy may know nothing of an outage in advance.
    spot: SpotApi | None = None
    # Submitters' messages and the schedulers.
    sources: Sequence[Source]
    journal: Journal
    now: Callable[[], datetime]
    # Raises unless this is still the cluster's only running cycle.
    confirm_lease: Callable[[], None]
    fleet: FleetMember | None = None
    # `None` for a cluster that shares no commitment, limit or quota with another.
    sharing: Sharing | None = None
