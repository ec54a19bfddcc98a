"""Whose job a report is about, if it names no fleet and a fleet's job has its id.

The cluster may have a job of its own with that id, before, meanwhile or later. So a report belongs to the attempt that
was in the cluster at the report's date. An end that fits neither repeats the later of their ends.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from enum import Flag, auto

from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.messages import CLOCK_SKEW, Message
from scaling.workloads.queue.whereabouts import Whereabouts

_STILL_OPEN = datetime.max.replace(tzinfo=UTC)


class Owner(Flag):
    CLUSTER = auto()
    FLEET = auto()


def owner_of(report: Message, own: Sequence[Story], fleets: Sequence[Story], whereabouts: Whereabouts) -> Owner:
    """`own` and `fleets` are the known attempts under the report's id, oldest first."""
    assert report.at, "intake dates every message"
    here = [story for story in fleets if _may_have_run_in(report.cluster, story, whereabouts)]
    own_end, fleets_end = _end_around(report.at, own, timedelta(0)), _end_around(report.at, here, CLOCK_SKEW)
    if own_end == fleets_end == _STILL_OPEN and not report.is_an_end:
        # As with any two jobs of one id, the nodes are kept until each has sent an end.
        return Owner.CLUSTER | Owner.FLEET
    if own_end and fleets_end:
        return Owner.FLEET if fleets_end < own_end else Owner.CLUSTER
    if own_end or fleets_end:
        return Owner.FLEET if fleets_end else Owner.CLUSTER
    return Owner.FLEET if _is_fleets_all_the_same(report, own, fleets, whereabouts) else Owner.CLUSTER


def _is_fleets_all_the_same(
    report: Message, own: Sequence[Story], fleets: Sequence[Story], whereabouts: Whereabouts
) -> bool:
    """For a report at whose date neither job is known to have been running in the cluster."""
    assert report.at
    if any(story.closure and report.at <= story.closure.until for story in fleets):
        return True  # closed attempts are read as one, which recalls only the last one's cluster
    latest = fleets[-1]
    started_in = whereabouts.started_in(latest)
    if started_in and report.cluster not in (None, started_in):
        # It must not end an attempt that runs elsewhere.
        return False
    if latest.until is None:
        # The job is held, and its submitter may know only a cluster that an earlier hold named.
        if report.is_an_end and not own:
            return True
        is_held_here = report.cluster in (None, whereabouts.given_to(latest))
        return is_held_here and report.event in ("started", "cancelled")
    if not report.is_an_end:
        # By two machines' clocks, a job that fails at once can seem to have ended before it began.
        return latest.started_at is None and report.at - latest.until <= CLOCK_SKEW and not own
    return all(story.until and story.until < latest.until for story in own)


def _may_have_run_in(cluster: str | None, story: Story, whereabouts: Whereabouts) -> bool:
    started_in = whereabouts.started_in(story)
    return started_in is not None and cluster in (None, started_in)


def _end_around(at: datetime, stories: Iterable[Story], slack: timedelta) -> datetime | None:
    """The end of the first of these attempts that had begun at that time, and had not ended."""
    for story in stories:
        has_begun = not story.entries or story.closure is not None or story.entries[0].order - slack <= at
        end = _STILL_OPEN if story.until is None or (story.is_latest and story.is_left_to_its_pods) else story.until
        if has_begun and at <= end:
            return end
    return None
