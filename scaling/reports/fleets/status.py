"""A fleet now. `poolcast status --json` prints these values field for field, under `fleet`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from heapq import nlargest
from typing import Literal

from scaling.fleet.assignments import is_silent
from scaling.model.decision import Note
from scaling.model.fleet import Assignment, Custody, Handover
from scaling.model.usage import GroupUsage
from scaling.reports.alarms import Alarm
from scaling.reports.fleets.alarms import fleet_alarms
from scaling.reports.fleets.view import FleetView
from scaling.reports.phrases import time_and_distance

MOST_JOBS_LISTED = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberStatus:
    cluster: str
    # `None` until it has been read.
    region: str | None
    is_home: bool
    state: Literal["open", "closed", "silent"]
    # Why it is not open.
    reason: str
    heard_at: datetime | None
    # The fleet's jobs that it buys for and has not let start, and those that may be running in it.
    given: int
    claimed: int
    # These cover all its work, the fleet's or not.
    nodes: int
    dollars_per_hour: float
    month_dollars: float


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetJobStatus:
    id: str
    cluster: str
    custody: Custody
    moving_to: str | None
    trail: tuple[Handover, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class UnplacedJobs:
    """Jobs that have no cluster for the same reason."""

    ids: list[str]
    # Of the one that has had none for longest.
    since: datetime
    # What keeps it from each cluster, and what would help there.
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class LimitStatus:
    # Its key in the configuration.
    name: str
    # For a team's budget.
    team: str | None = None
    limit: float
    used: float


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetStatus:
    name: str
    stepped_at: datetime | None
    # Its own, without its clusters'.
    alarms: list[Alarm]
    members: list[MemberStatus]
    # Every job that has no cluster. `unplaced` lists those that have had none for longest.
    unplaced_jobs: int
    unplaced: list[UnplacedJobs]
    # Every job that has one. `jobs` lists those that got it last.
    placed_jobs: int
    jobs: list[FleetJobStatus]
    limits: list[LimitStatus]
    notes: list[Note]

    @property
    def dollars_per_hour(self) -> float:
        return sum(member.dollars_per_hour for member in self.members)


def fleet_status(fleet: FleetView) -> FleetStatus:
    placed = [each for each in fleet.assignments.values() if each.custody is not Custody.RETURNED]
    latest = nlargest(MOST_JOBS_LISTED, placed, key=lambda each: each.trail[-1].at)
    told = {*fleet.unreadable_inboxes, *fleet.alarming_notes}
    unheard = [Note(name, "has yet to report its use, which the limits' figures lack") for name in fleet.use.unheard]
    return FleetStatus(
        name=fleet.name,
        stepped_at=fleet.step.at if fleet.step else None,
        alarms=fleet_alarms(fleet),
        members=list(members_of(fleet)),
        unplaced_jobs=fleet.step.unplaced_count if fleet.step else 0,
        unplaced=_unplaced(fleet),
        placed_jobs=len(placed),
        jobs=[job_status(each, fleet.now) for each in latest],
        limits=list(limits_of(fleet)),
        notes=[*(note for note in fleet.notes if note not in told), *unheard],
    )


def job_status(assignment: Assignment, now: datetime) -> FleetJobStatus:
    return FleetJobStatus(
        id=assignment.job,
        cluster=assignment.cluster,
        custody=assignment.custody,
        moving_to=assignment.moving_to(now),
        trail=assignment.trail,
    )


def members_of(fleet: FleetView) -> Iterator[MemberStatus]:
    jobs = Counter((each.cluster, each.custody) for each in fleet.assignments.values())
    for name, view in fleet.clusters.items():
        spend, quotes = view.state.spend, fleet.quotes.get(name)
        groups: list[GroupUsage] = list(spend.meter.usage.groups.values()) if spend.meter else []
        state, reason = _state_of(fleet, name)
        yield MemberStatus(
            cluster=name,
            region=fleet.region_of(name),
            is_home=name == fleet.settings.home,
            state=state,
            reason=reason,
            heard_at=quotes.at if quotes else None,
            given=jobs[name, Custody.GIVEN],
            claimed=jobs[name, Custody.CLAIMED],
            nodes=sum(each.busy_nodes + each.idle_nodes + each.other_nodes for each in groups),
            dollars_per_hour=sum(each.dollars_per_hour for each in groups),
            month_dollars=sum(spend.this_month(fleet.now).values()),
        )


def limits_of(fleet: FleetView) -> Iterator[LimitStatus]:
    for cap in fleet.use.caps:
        yield LimitStatus(name=cap.name, limit=cap.cap, used=cap.used)
    for budget in fleet.use.budgets:
        team = budget.name if budget.kind == "team" else None
        yield LimitStatus(name="monthly_budget", team=team, limit=budget.dollars, used=budget.spent)


def _state_of(fleet: FleetView, cluster: str) -> tuple[Literal["open", "closed", "silent"], str]:
    quotes = fleet.quotes.get(cluster)
    if quotes is None:
        return "silent", "it has not been heard of yet"
    if is_silent(quotes, fleet.now):
        return "silent", f"it was last heard of at {time_and_distance(quotes.at, fleet.now)}"
    if cluster not in fleet.settings.clusters:
        return "closed", "the fleet no longer lists it, and it sees its jobs out"
    return ("closed", quotes.closed_because) if quotes.closed_because else ("open", "")


def _unplaced(fleet: FleetView) -> list[UnplacedJobs]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for job, each in sorted(fleet.unplaced.items(), key=lambda pair: pair[1].since):
        by_reason[each.reason].append(job)
    return [
        UnplacedJobs(ids=ids, since=fleet.unplaced[ids[0]].since, reason=reason) for reason, ids in by_reason.items()
    ]
