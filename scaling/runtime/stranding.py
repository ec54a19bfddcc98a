"""A configuration must not drop, or rename, a fleet or a cluster on which a fleet's job still depends.

No cycle or step would follow such a job: its submitter would wait for ever, or its nodes would be taken for idle. A
cluster may leave a fleet's list at any time, since it goes on serving the jobs that it has (`membership.py`).
"""

from collections.abc import Collection, Iterable

from scaling.config.configuration import Configuration
from scaling.model.fleet import Assignment, Custody
from scaling.runtime.published import NotYetError
from scaling.store.assignments import Assignments
from scaling.store.fleet_steps import FleetSteps
from scaling.store.ports import Tables

_MOST_JOBS_NAMED = 3


def refuse_stranding(tables: Tables, configuration: Configuration) -> None:
    steps = FleetSteps(tables)
    for fleet in steps.fleets():
        assignments = Assignments(tables, fleet).read().by_key.values()
        if fleet not in configuration.fleets:
            record = steps.latest(fleet)
            jobs = {each.job for each in assignments} | set(record.unplaced if record else ())
            if jobs:
                raise NotYetError(
                    f"fleets: {fleet} is missing, and still has {_listed(jobs)}. Keep it until its jobs have ended or "
                    "are cancelled; without its `multikueue`, it lets go of Kueue's"
                )
        for cluster, claimed in claimed_outside(assignments, configuration.clusters).items():
            raise NotYetError(
                f"clusters: {cluster} is missing, and may be running {_listed(claimed)} of the fleet {fleet}. Take it "
                "out of the fleet's list first, and keep it until those have ended or are cancelled"
            )


def claimed_outside(assignments: Iterable[Assignment], clusters: Collection[str]) -> dict[str, list[str]]:
    """By cluster that is not among these, the jobs that only it could free."""
    jobs: dict[str, list[str]] = {}
    for assignment in assignments:
        if assignment.custody is Custody.CLAIMED and assignment.cluster not in clusters:
            jobs.setdefault(assignment.cluster, []).append(assignment.job)
    return jobs


def _listed(jobs: Collection[str]) -> str:
    named = ", ".join(sorted(jobs)[:_MOST_JOBS_NAMED])
    return f"{named} and other jobs" if len(jobs) > _MOST_JOBS_NAMED else named
