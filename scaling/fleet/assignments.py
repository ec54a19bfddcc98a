"""The rules of an assignment that the fleet step and the clusters' cycles share."""

from dataclasses import replace
from datetime import datetime, timedelta

from scaling.config.fleets import Fleet
from scaling.model.fleet import Assignment, Custody, FleetJob, Handover, Terms
from scaling.model.quotes import Quotes
from scaling.model.text import cut

# A cluster whose quotes have not changed publishes them again this often.
HEARTBEAT = timedelta(minutes=1)
# One that has been silent for this long gets no new job, and loses those that it has not claimed.
LONGEST_SILENCE = 3 * HEARTBEAT
_LONGEST_TRAIL = 8
# Enough for a job that changes cluster every hour for three weeks, and a small part of what a row holds.
_MAX_GIVEN_EARLIER = 500
_MAX_REASON_CHARACTERS = 1000


def is_silent(quotes: Quotes | None, now: datetime) -> bool:
    return quotes is None or now - quotes.at > LONGEST_SILENCE


def why_not_in(fleet: Fleet, cluster: str, quotes: Quotes | None, terms: Terms, now: datetime) -> str | None:
    """Why a job must not be left to wait in the cluster, or be stopped to move there."""
    if cluster not in fleet.clusters:
        return f"{cluster} is no longer in the fleet"
    if quotes is None or is_silent(quotes, now):
        return f"{cluster} has gone silent"
    if not terms.allow(cluster, quotes.region):
        return f"it may no longer run in {cluster}"
    # A cluster that cannot read its jobs cannot return them either.
    return quotes.closed_because and f"{cluster} takes no jobs: {quotes.closed_because}"


def terms_of(job: FleetJob, fleet: Fleet) -> Terms:
    bindings = [set(job.regions)] if job.regions else []
    for name in job.teams.union(part.team for part in job.parts):
        team = fleet.teams.get(name)
        if team and team.regions:
            bindings.append(set(team.regions))
    regions = tuple(sorted(set.intersection(*bindings))) if bindings else None
    clusters = () if job.held_because else job.clusters
    if job.last_ran_in is None:
        return Terms(regions=regions, clusters=clusters, data_in=fleet.home)
    follows = fleet.checkpoints_follow if job.checkpoint_follows is None else job.checkpoint_follows
    stays_because = job.stays_because or (None if follows else "nothing says that its checkpoint can follow it")
    return Terms(regions=regions, clusters=clusters, data_in=job.last_ran_in, has_run=True, stays_because=stays_because)


def handover(cluster: str, custody: Custody, reason: str, now: datetime) -> Handover:
    return Handover(at=now, cluster=cluster, custody=custody, reason=cut(reason, _MAX_REASON_CHARACTERS))


def after(assignment: Assignment, step: Handover) -> Assignment:
    steps = (*assignment.trail, step)
    dropped, trail = steps[:-_LONGEST_TRAIL], steps[-_LONGEST_TRAIL:]
    given = (replace(each, reason="") for each in dropped if each.custody is Custody.GIVEN)
    given_earlier = (*assignment.given_earlier, *given)[-_MAX_GIVEN_EARLIER:]
    return replace(assignment, cluster=step.cluster, custody=step.custody, trail=trail, given_earlier=given_earlier)


def returned(assignment: Assignment, reason: str, now: datetime) -> Assignment:
    return after(assignment, handover(assignment.cluster, Custody.RETURNED, reason, now))
