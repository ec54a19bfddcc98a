"""The part of `poolcast status` that is about a fleet."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from scaling.cli.tables import wrapped
from scaling.planner.wording import counted, some_of
from scaling.reports.attention import WaitingCause
from scaling.reports.fleets.status import FleetStatus
from scaling.reports.fleets.wording import limit_row, standing
from scaling.reports.phrases import dollars, since

# A title, the headers and the rows.
Section = tuple[str, Sequence[str], Sequence[Sequence[object]]]
FLEET_FIGURES = ("GIVEN", "CLAIMED", "USED", "OF")


def fleet_summary(fleet: FleetStatus) -> str:
    open_members = sum(member.state == "open" for member in fleet.members)
    nodes = counted(sum(member.nodes for member in fleet.members), "node")
    unplaced = f", and {fleet.unplaced_jobs:,} with none" if fleet.unplaced_jobs else ""
    return (
        f"Fleet {fleet.name}: {open_members} of {counted(len(fleet.members), 'cluster')} open, {nodes} at "
        f"{dollars(fleet.dollars_per_hour)} an hour, {counted(fleet.placed_jobs, 'job')} with a cluster{unplaced}."
    )


def cause_lines(causes: Sequence[WaitingCause], most: int | None) -> Iterator[str]:
    for cause in causes[:most]:
        yield ""
        yield wrapped(f"{counted(len(cause.ids), 'job')} {cause.heading}:")
        yield wrapped(f"{some_of(cause.ids)}: {cause.reason}", "  ", "    ")
        if cause.remedy:
            yield wrapped(f"What would help: {cause.remedy}.", "  ", "    ")
    if most and len(causes) > most:
        yield f"and {counted(len(causes) - most, 'more reason')}; --all shows them"


def fleet_sections(fleet: FleetStatus, now: datetime) -> Iterator[Section]:
    members = [
        (
            f"{each.cluster} (home)" if each.is_home else each.cluster,
            each.region,
            each.given,
            each.claimed,
            each.nodes,
            dollars(each.dollars_per_hour),
            dollars(each.month_dollars),
            f"{each.state}: {each.reason}" if each.reason else each.state,
        )
        for each in fleet.members
    ]
    headers = ("CLUSTER", "REGION", "GIVEN", "CLAIMED", "NODES", "PER HOUR", "THIS MONTH", "STATE")
    yield f"The clusters of fleet {fleet.name} (`--cluster` shows one's pools and nodes)", headers, members
    yield "The fleet's limits", ("LIMIT", "USED", "OF"), list(map(limit_row, fleet.limits))
    jobs = [
        (job.id, job.cluster, standing(job), since(job.trail[-1].at, now), job.trail[-1].reason) for job in fleet.jobs
    ]
    yield f"The fleet's jobs: {fleet.placed_jobs:,}", ("JOB", "CLUSTER", "STATE", "THERE FOR", "WHY THERE"), jobs
    yield "Notes on the fleet", ("ABOUT", "NOTE"), [(note.subject, note.text) for note in fleet.notes]
