"""A job that was submitted to a fleet: which cluster has it and why, and then that cluster's story of it."""

from collections.abc import Iterator
from datetime import datetime
from itertools import zip_longest

from scaling.model.fleet import Assignment, Custody
from scaling.model.jobs import Job, RunningJob
from scaling.planner.wording import counted
from scaling.reports.explanations.jobs import about_current_job, id_goes_by, jobs_called
from scaling.reports.explanations.past_jobs import about_run
from scaling.reports.explanations.trail import trail_of
from scaling.reports.fleets.view import FleetView
from scaling.reports.fleets.wording import step_text
from scaling.reports.phrases import listed, time_and_distance
from scaling.reports.view import ClusterView
from scaling.store.assignments import ClosedAssignment, ClosedAssignments
from scaling.store.job_log import JobLog


def live_assignment(fleet: FleetView, subject: str) -> Assignment | None:
    """By the job's id, or by that or the name of one of its pods or copies, or by what stands in for it in a move."""
    assignments = fleet.assignments.values()
    found = next((each for each in assignments if each.job == subject), None)
    found = found or next((each for each in assignments if id_goes_by(each.job, subject)), None)
    found = found or next((each for each in assignments if subject in _stand_ins(each)), None)
    if found:
        return found
    for view in fleet.clusters.values():
        ids = jobs_called(view, subject)
        for job in _current_jobs(view):
            if job.id in ids and job.fleet_key in fleet.assignments:
                return fleet.assignments[job.fleet_key]
    return None


def _stand_ins(assignment: Assignment) -> list[str]:
    return [job.id for job in assignment.move.stand_ins] if assignment.move else []


def has_own_job(view: ClusterView, job_id: str) -> bool:
    """One that was sent to the cluster itself, which may have the id of one of the fleet's."""
    return any(job.id == job_id and not job.fleet_key for job in _current_jobs(view))


def closed_assignment(fleet: FleetView, subject: str, since: datetime, *, exactly: bool) -> ClosedAssignment | None:
    """The latest. Unless it is `exactly` the job's id, every row of the period has to be unpacked."""
    closed = ClosedAssignments(fleet.storage.tables, fleet.name).read(since, job=subject if exactly else None)
    return next((each for each in closed if id_goes_by(each.assignment.job, subject)), None)


def about_unplaced_job(fleet: FleetView, subject: str) -> list[str]:
    job = next((each for each in fleet.unplaced if id_goes_by(each, subject)), None)
    if job is None:
        return []
    unplaced = fleet.unplaced[job]
    since = time_and_distance(unplaced.since, fleet.now)
    return [f"Job {job} of the fleet {fleet.name} has had no cluster since {since}: {unplaced.reason}."]


def about_announced_job(fleet: FleetView, job_id: str) -> list[str]:
    """One whose messages are stored, though the latest step has no word of it."""
    if not JobLog(fleet.storage.tables, fleet.name).file_of(job_id).messages:
        return []
    sentences = [f"Job {job_id} was submitted to the fleet {fleet.name}, and has not been given to a cluster."]
    if fleet.step and fleet.step.unplaced_count > len(fleet.unplaced):
        unplaced = counted(fleet.step.unplaced_count, "job")
        sentences.append(f"Of the {unplaced} with no cluster, `poolcast status` has the reasons of the oldest.")
    return sentences


def about_live_job(fleet: FleetView, assignment: Assignment, subject: str) -> list[str]:
    who, place = f"Job {assignment.job} of the fleet {fleet.name}", fleet.place(assignment.cluster)
    way = [*_way(fleet, assignment), *_bounds(assignment), *_move(fleet, assignment)]
    if assignment.custody is Custody.RETURNED:
        leaving = [f"{who} has left {place}, and is about to be given to a cluster again."]
        return [*(about_unplaced_job(fleet, assignment.job) or leaving), *way]
    if assignment.custody is Custody.GIVEN:
        lead = f"{who} waits in {place}. Until it may start there, it can still go to another cluster."
    elif assignment.moving_to(fleet.now) in (None, assignment.cluster):
        lead = f"{who} is in {place}, which has claimed it, so it starts nowhere else."
    else:
        lead = f"{who} is in {place}, and starts elsewhere only once it has been stopped there."
    if assignment.job in fleet.unplaced:
        way.append(f"It is held up: {fleet.unplaced[assignment.job].reason}.")
    view = fleet.clusters.get(assignment.cluster)
    story = []
    if view:
        story = _story_now(view, assignment, subject) or _story_of_run(fleet, view, assignment)
    return [lead, *way, *_told_by(assignment.cluster, story or ["the latest cycle did not have it."])]


def about_ended_job(fleet: FleetView, closed: ClosedAssignment) -> list[str]:
    assignment = closed.assignment
    lead = (
        f"Job {assignment.job} of the fleet {fleet.name} had ended by {time_and_distance(closed.at, fleet.now)}. "
        f"Its last cluster was {fleet.place(assignment.cluster)}."
    )
    view = fleet.clusters.get(assignment.cluster)
    story = _story_of_run(fleet, view, assignment) if view else []
    return [lead, *_way(fleet, assignment), *_told_by(assignment.cluster, story)]


def _way(fleet: FleetView, assignment: Assignment) -> Iterator[str]:
    """Each handover, with what a cluster that the job has since left tried for it."""
    for step, later in zip_longest(assignment.trail, assignment.trail[1:]):
        yield step_text(step, fleet.now)
        if later and step.custody is Custody.GIVEN and step.cluster in fleet.clusters:
            yield from trail_of(fleet.clusters[step.cluster], assignment.job, step.at, later.at)


def _bounds(assignment: Assignment) -> Iterator[str]:
    terms = assignment.terms
    if terms.regions:
        yield f"It is bound to {listed(terms.regions)}."
    if terms.stays_because:
        yield f"It may run only in {terms.data_in}: {terms.stays_because}."


def _move(fleet: FleetView, assignment: Assignment) -> Iterator[str]:
    move, destination = assignment.move, assignment.moving_to(fleet.now)
    if move is None or destination is None or destination == assignment.cluster:
        return
    place, until = fleet.place(destination), time_and_distance(move.until, fleet.now)
    yield f"It is to move to {place}: {move.departure.reason}."
    if move.departure.is_ready:
        yield f"Its room there is ready, and is kept until {until}."
    else:
        yield f"It runs on until it has room there. If it has none by {until}, the move is given up."


def _story_now(view: ClusterView, assignment: Assignment, subject: str) -> list[str]:
    """Of the pod or copy that was asked about, or else of the job's first."""
    ids = [job.id for job in _current_jobs(view) if job.fleet_key == assignment.key]
    asked_about = [each for each in ids if id_goes_by(each, subject)]
    return about_current_job(view, (asked_about or ids)[0]) if ids else []


def _story_of_run(fleet: FleetView, view: ClusterView, assignment: Assignment) -> list[str]:
    """A cluster that has a job of its own with the same id puts the fleet's name before this one's."""
    since = assignment.trail[-1].at
    return about_run(view, f"{fleet.name}:{assignment.job}", since) or about_run(view, assignment.job, since)


def _current_jobs(view: ClusterView) -> list[Job | RunningJob]:
    return [*view.snapshot.jobs, *(job for node in view.snapshot.nodes for job in node.occupancy.running)]


def _told_by(cluster: str, story: list[str]) -> list[str]:
    return [f"In {cluster}: {story[0]}", *story[1:]] if story else []
