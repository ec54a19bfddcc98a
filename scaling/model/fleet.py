"""A job that was submitted to a fleet, and the one stored row that says which cluster has it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from scaling.model.availability import EvictedJob
from scaling.model.jobs import Job
from scaling.model.placement import Departure
from scaling.model.quotes import Appraisal, Verdict


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetJob:
    """One job or gang that has not ended, as its inbox knows it. Its attempts are all one `FleetJob`."""

    # Unique in the fleet. A cluster's source reports the same as `Job.fleet_key`.
    key: str
    # What people call it, as in `poolcast explain`.
    id: str
    # What it needs: one job, or one for each role of a gang. There is always at least one.
    parts: tuple[Job, ...]
    # The regions that it is bound to; empty for any.
    regions: tuple[str, ...] = ()
    # Teams whose bindings hold besides those of its parts, as one does that only the job's own object names.
    teams: frozenset[str] = frozenset()
    # The only clusters that its inbox could send it to; `None` for any.
    clusters: tuple[str, ...] | None = None
    # Why it is given to no cluster for now, such as that its binding cannot be read.
    held_because: str | None = None
    # The cluster that the inbox has sent it to.
    sent_to: str | None = None
    # The cluster in which it has been told to start, or may be running.
    started_in: str | None = None
    # Where an attempt has run, if any has. Its data is there.
    last_ran_in: str | None = None
    # Whether its checkpoint can be read in every cluster; `None` leaves that to the fleet's setting.
    checkpoint_follows: bool | None = None
    # Why it must stay where it has run even so, such as that it would redo finished completions elsewhere.
    stays_because: str | None = None
    # Once sent, it may start without a word from the cluster's cycle, as a copy does that meets no admission check.
    starts_unaided: bool = False
    # Its inbox lets only one of a start and a withdrawal succeed, so it can be withdrawn even while it is claimed.
    is_fenced: bool = False


class Custody(StrEnum):
    # The cluster buys for it. It has not started, and cannot until the cluster has claimed it.
    GIVEN = "given"
    # It may be running in the cluster, so nobody but that cluster can free it, unless it `is_fenced`.
    CLAIMED = "claimed"
    # The cluster buys nothing more for it, and will not start it. The fleet step gives it anew.
    RETURNED = "returned"


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What bounds and prices a job's choice of cluster."""

    # By the job's own binding and its team's; `None` is any region, and empty is none.
    regions: tuple[str, ...] | None = None
    # Those that its inbox could send it to; `None` is any cluster, and empty is none.
    clusters: tuple[str, ...] | None = None
    # The cluster that has its data. Starting anywhere else costs the transfer.
    data_in: str
    # Until it is known to have run, nothing is known of whether it could go on elsewhere.
    has_run: bool = False
    # Why it may run only there.
    stays_because: str | None = None

    def allow(self, cluster: str, region: str) -> bool:
        if self.clusters is not None and cluster not in self.clusters:
            return False
        is_in_bounds = self.regions is None or region in self.regions
        return is_in_bounds and (self.stays_because is None or cluster == self.data_in)


@dataclass(frozen=True, slots=True, kw_only=True)
class Handover:
    """One step of a job's way through the fleet."""

    at: datetime
    cluster: str
    # `GIVEN` or `RETURNED`.
    custody: Custody
    reason: str
    # With `GIVEN`: the cluster that had the job's data then. `cost` estimates the transfers from it.
    data_in: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetMove:
    """A running job's move to another cluster, which gets its room first."""

    departure: Departure
    # Its next attempt, for which the other cluster buys. It is empty once the move is over.
    stand_ins: tuple[Job, ...]
    # Then it is given up, if it is not over.
    until: datetime
    grace_s: float = 0
    # How many of the job's earlier moves were given up, in a row.
    failures: int = 0

    def is_under_way(self, now: datetime) -> bool:
        return bool(self.stand_ins) and now < self.until


@dataclass(frozen=True, slots=True, kw_only=True)
class Assignment:
    """It is only ever changed by compare-and-swap, so of a claim and a take-back at most one succeeds."""

    key: str
    job: str
    inbox: str
    cluster: str
    custody: Custody
    terms: Terms
    # The latest few, oldest first. There is always one.
    trail: tuple[Handover, ...]
    # The times that it was given before those, without their reasons. `cost` counts its transfers from both.
    given_earlier: tuple[Handover, ...] = ()
    # Whose transfers they are, and to how many nodes.
    team: str = ""
    nodes: int = 1
    # What it was last priced by; and by cluster, what each found when it last returned the job.
    appraisal: Appraisal | None = None
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    # For the forecasts of arrivals: its first few parts, if a spare would have kept it with its data; and whether it
    # went to its cluster only for room that was there.
    arrival: tuple[Job, ...] = ()
    came_for_room: bool = False
    # By cluster that it has left: the runs that it had there.
    progress: Mapping[str, EvictedJob] = field(default_factory=dict)
    # Its latest move to another cluster, if it has had one.
    move: FleetMove | None = None
    # Of the stored row that this was read from; `None` for one that is yet to be stored.
    version: str | None = None

    @property
    def reason(self) -> str:
        return self.trail[-1].reason

    def is_with(self, cluster: str) -> bool:
        return self.cluster == cluster and self.custody is not Custody.RETURNED

    def moving_to(self, now: datetime) -> str | None:
        return self.move.departure.destination.cluster if self.move and self.move.is_under_way(now) else None
