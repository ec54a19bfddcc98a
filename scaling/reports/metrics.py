"""The metrics in Prometheus's text format, from stored state, so that they outlive the worker that ran the cycle."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import islice

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from scaling.model.reasons import NodeCode
from scaling.reports.alarms import alarms_of
from scaling.reports.costs import NO_TEAM
from scaling.reports.fleets.alarms import fleet_alarms
from scaling.reports.fleets.status import limits_of, members_of
from scaling.reports.fleets.view import FleetView
from scaling.reports.status import MOST_REJECTIONS_COUNTED
from scaling.reports.view import ClusterView
from scaling.runtime.telemetry import Metric, cluster_levels, fleet_levels, group_levels
from scaling.store.rejected import Rejected

# Prometheus wants a unit at the end of a name.
_NAMES = {
    Metric.WAITING: ("poolcast_jobs_waiting", "Waiting jobs, each copy counted."),
    Metric.LONGEST_WAIT: ("poolcast_jobs_longest_wait_seconds", "How long the oldest waiting job has waited."),
    Metric.EXHAUSTED: ("poolcast_jobs_fallback_exhausted", "Jobs blocked by a hold or a quota."),
    Metric.HOLDS: ("poolcast_holds", "Holds in force."),
    Metric.UNREADABLE: ("poolcast_sources_unreadable", "How many of AKS and the sources of jobs cannot be read."),
    Metric.HALTED: ("poolcast_halted", "1 while the cluster is stopped, paused or otherwise not to be changed."),
    Metric.SPENT_BUDGETS: ("poolcast_budgets_spent", "Groups and teams that buy nothing, since a budget is spent."),
    Metric.NEEDS_ATTENTION: ("poolcast_needs_attention", "Alarms about a job, idle nodes or a record."),
    Metric.NODES: ("poolcast_nodes", "Nodes, those on their way included."),
    Metric.IDLE_NODES: ("poolcast_nodes_idle", "Nodes that are ready and run no job or service."),
    Metric.GPUS: ("poolcast_gpus", "GPUs rented."),
    Metric.GPUS_IN_USE: ("poolcast_gpus_in_use", "GPUs that jobs and services hold."),
    Metric.HOURLY_SPEND: ("poolcast_spend_hourly_dollars", "What the nodes cost for an hour."),
    Metric.MONTHLY_SPEND: ("poolcast_spend_this_month_dollars", "Spend in this calendar month of UTC."),
}
_TEAM_SPEND = ("poolcast_team_spend_this_month_dollars", "What a team has been charged in this calendar month of UTC.")
_TEAM_BUDGET = ("poolcast_team_budget_dollars", "A team's monthly_budget.")
_LEAVING = ("poolcast_nodes_leaving", "Nodes that are closed or are to be, by why they should go.")
_ALARM = ("poolcast_alarm", "1 for each kind of alarm that `poolcast status` shows.")
_LAST_READING = ("poolcast_last_reading_timestamp_seconds", "When a cycle last read AKS.")
_MEMBER_OPEN = ("poolcast_fleet_member_open", "1 while the fleet may give the member a job.")
_FLEET_JOBS = ("poolcast_fleet_jobs", "The fleet's jobs that a member has been given, or has claimed.")
_FLEET_LIMIT = ("poolcast_fleet_limit", "A limit or a budget of the fleet, or of a team in it.")
_FLEET_USED = ("poolcast_fleet_limit_used", "How much of it is used.")
_REJECTED = ("poolcast_messages_rejected_lately", "Messages set aside in the last 15 minutes, up to 1,000.")
_REJECTED_WITHIN = timedelta(minutes=15)
_WANTED_AFTER_ALL = (NodeCode.MINIMUM, NodeCode.RELOCATION)

_Labels = tuple[tuple[str, str], ...]
Point = tuple[tuple[str, str], dict[str, str], float]


class _Collector:
    def __init__(self, views: Sequence[ClusterView], fleets: Sequence[FleetView]) -> None:
        self._views, self._fleets = views, fleets

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # Points whose labels read the same, as do no team and a team named "(no team)", are one series.
        points: dict[tuple[str, str], dict[_Labels, float]] = defaultdict(lambda: defaultdict(float))
        owners = [(view.name, _points(view)) for view in self._views]
        # A fleet goes by the label `cluster` too, so the same rules watch it.
        owners += [(fleet.name, _fleet_points(fleet)) for fleet in self._fleets]
        for owner, theirs in owners:
            for metric, labels, value in theirs:
                texts = {key: each.encode(errors="backslashreplace").decode() for key, each in labels.items()}
                points[metric][tuple({"cluster": owner, **texts}.items())] += value
        for (name, meaning), alike in points.items():
            family = GaugeMetricFamily(name, meaning, labels=[key for key, _ in next(iter(alike))])
            for pairs, value in alike.items():
                family.add_metric([text for _, text in pairs], value)
            yield family
        if self._views:
            yield GaugeMetricFamily(*_REJECTED, value=_rejected_lately(self._views[0]))


def prometheus_text(views: Iterable[ClusterView], fleets: Sequence[FleetView] = ()) -> bytes:
    return generate_latest(_Collector(list(views), fleets))


def _rejected_lately(view: ClusterView) -> int:
    """The clusters share one list."""
    rows = Rejected(view.storage.tables).rows(view.now - _REJECTED_WITHIN)
    return sum(1 for _ in islice(rows, MOST_REJECTIONS_COUNTED))


def _points(view: ClusterView) -> Iterator[Point]:
    state = view.state
    for metric, value in cluster_levels(view.snapshot, state).items():
        yield _NAMES[metric], {}, value
    # A group that is no longer configured has spent part of the month's total all the same.
    for group in dict.fromkeys((*view.policy.groups, *state.spend.this_month(view.now))):
        for metric, value in group_levels(group, state, view.now).items():
            yield _NAMES[metric], {"group": group}, value
    for team, spent in state.spend.teams_this_month(view.now).items():
        yield _TEAM_SPEND, {"team": team or NO_TEAM}, spent
    for team, budget in view.policy.team_budgets.items():
        yield _TEAM_BUDGET, {"team": team}, budget
    leaving: Counter[str] = Counter()
    for kept in state.memory.kept_nodes:
        if kept.should_go and kept.stays.code not in _WANTED_AFTER_ALL:
            leaving[kept.should_go.code] += len(kept.nodes)
    for cause, count in leaving.items():
        yield _LEAVING, {"cause": cause}, count
    for kind in dict.fromkeys(alarm.kind for alarm in alarms_of(view)):
        yield _ALARM, {"kind": kind}, 1
    if state.pools.inventory:
        yield _LAST_READING, {}, state.pools.inventory.read_at.timestamp()


def _fleet_points(fleet: FleetView) -> Iterator[Point]:
    for metric, value in fleet_levels(fleet).items():
        yield _NAMES[metric], {}, value
    for kind in dict.fromkeys(alarm.kind for alarm in fleet_alarms(fleet)):
        yield _ALARM, {"kind": kind}, 1
    for member in members_of(fleet):
        yield _MEMBER_OPEN, {"member": member.cluster}, member.state == "open"
        yield _FLEET_JOBS, {"member": member.cluster, "custody": "given"}, member.given
        yield _FLEET_JOBS, {"member": member.cluster, "custody": "claimed"}, member.claimed
    for limit in limits_of(fleet):
        labels = {"limit": limit.name, "team": limit.team or ""}
        yield _FLEET_LIMIT, labels, limit.limit
        yield _FLEET_USED, labels, limit.used
