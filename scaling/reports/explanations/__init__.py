"""Why a job waits, why a node stays, and what a decision saw and did: in sentences, from what is stored.

The sentences quote users' text as it is. Whoever shows them makes it safe for the place.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from catalog.errors import InputError
from scaling.model.fleet import Assignment, Custody, Handover
from scaling.reports.explanations import fleet_jobs
from scaling.reports.explanations.decisions import about_decision
from scaling.reports.explanations.jobs import about_current_job, jobs_called
from scaling.reports.explanations.nodes import about_node, about_removed_node
from scaling.reports.explanations.past_jobs import about_closed_job, about_heard_job, about_rejections, about_run
from scaling.reports.fleets.view import FleetView, Scope
from scaling.reports.phrases import clock_time, listed
from scaling.reports.view import ClusterView


@dataclass(frozen=True, slots=True)
class Explanation:
    kind: str
    sentences: list[str]
    # Where it was found. A fleet's job may have no cluster.
    cluster: str | None = None
    fleet: str | None = None
    trail: tuple[Handover, ...] = ()


def explain(scopes: Sequence[Scope], subject: str, since: datetime) -> Explanation:
    """Looks at the present first, and only then through the records back to `since`."""
    views = [view for scope in scopes for view in scope.views]
    fleets = [scope.fleet for scope in scopes if scope.fleet]
    found = next(filter(None, _findings(views, fleets, subject, since)), None)
    if found and found.kind != "job":
        return found
    # The clusters share one list of rejected messages.
    rejections = about_rejections(views[0], subject, since)
    if found:
        return replace(found, sentences=found.sentences + rejections)
    if rejections:
        return Explanation("job", rejections, views[0].name)
    places = f"{views[0].name} has" if len(views) == 1 else f"{listed([view.name for view in views])} have"
    raise InputError(
        f"{places} no pod, job, node or decision {subject!r} since {clock_time(since, views[0].now)}. "
        "`poolcast status` lists what is there now, and --since looks further back."
    )


def _findings(
    views: Sequence[ClusterView], fleets: Sequence[FleetView], subject: str, since: datetime
) -> Iterator[Explanation | None]:
    """Each place to look in turn. A fleet comes before its clusters, which know only a part of its job's way."""
    if len(views) > 1 or not fleet_jobs.has_own_job(views[0], subject):
        yield from (_in_fleet_now(fleet, subject) for fleet in fleets)
    yield from (_in_cluster_now(view, subject, since) for view in views)
    yield from (_in_fleets_past(fleet, subject, since, exactly=True) for fleet in fleets)
    yield from (_in_clusters_past(view, subject, since) for view in views)
    yield from (_in_fleets_messages(fleet, subject) for fleet in fleets)
    yield from (_in_fleets_past(fleet, subject, since, exactly=False) for fleet in fleets)


def _in_fleet_now(fleet: FleetView, subject: str) -> Explanation | None:
    assignment = fleet_jobs.live_assignment(fleet, subject)
    if assignment:
        return _of_fleet_job(fleet, assignment, fleet_jobs.about_live_job(fleet, assignment, subject))
    sentences = fleet_jobs.about_unplaced_job(fleet, subject)
    return Explanation("job", sentences, fleet=fleet.name) if sentences else None


def _in_fleets_messages(fleet: FleetView, subject: str) -> Explanation | None:
    sentences = fleet_jobs.about_announced_job(fleet, subject)
    return Explanation("job", sentences, fleet=fleet.name) if sentences else None


def _in_fleets_past(fleet: FleetView, subject: str, since: datetime, *, exactly: bool) -> Explanation | None:
    closed = fleet_jobs.closed_assignment(fleet, subject, since, exactly=exactly)
    return _of_fleet_job(fleet, closed.assignment, fleet_jobs.about_ended_job(fleet, closed)) if closed else None


def _of_fleet_job(fleet: FleetView, assignment: Assignment, sentences: list[str]) -> Explanation:
    cluster = None if assignment.custody is Custody.RETURNED else assignment.cluster
    return Explanation("job", sentences, cluster, fleet.name, assignment.trail)


def _in_cluster_now(view: ClusterView, subject: str, since: datetime) -> Explanation | None:
    if sentences := about_decision(view, subject):
        return Explanation("decision", sentences, view.name)
    if sentences := about_node(view, subject.lower()):
        return Explanation("node", sentences, view.name)
    sentences = about_current_job(view, subject) or about_heard_job(view, subject)
    may_be_node = not sentences and subject.lower().startswith("aks")
    if may_be_node and (removal := about_removed_node(view, subject.lower(), since)):
        return Explanation("node", removal, view.name)
    sentences = sentences or _about_namesakes(view, subject)
    return Explanation("job", sentences, view.name) if sentences else None


def _in_clusters_past(view: ClusterView, subject: str, since: datetime) -> Explanation | None:
    sentences = about_run(view, subject, since) or about_closed_job(view, subject)
    return Explanation("job", sentences, view.name) if sentences else None


def _about_namesakes(view: ClusterView, name: str) -> list[str]:
    ids = jobs_called(view, name)
    sentences = about_current_job(view, ids[0]) if ids else []
    return (
        [f"{len(ids)} pods or jobs go by the name {name}; this is about the oldest.", *sentences]
        if len(ids) > 1
        else sentences
    )
