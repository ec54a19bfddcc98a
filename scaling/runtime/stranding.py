"""A configuration must not drop, rename or replace a fleet or a cluster on which a fleet's job still depends.

No cycle or step would follow such a job: its submitter would wait for ever, or its nodes would be taken for idle. A
cluster may leave a fleet's list at any time, since it goes on serving the jobs that it has (`membership.py`).
"""

from collections.abc import Collection, Iterable

from scaling.config.configuration import Configuration
from scaling.model.fleet import Assignment, Custody
from scaling.runtime.published import NotYetError
from scaling.runtime.stored_state import read_state_unless_damaged
from scaling.store.assignments import Assignments
from scaling.store.fleet_steps import FleetSteps
from scaling.store.ports import Storage, StorageError

_MOST_JOBS_NAMED = 3


def refuse_stranding(storage: Storage, configuration: Configuration) -> None:
    steps = FleetSteps(storage.tables)
    for fleet in steps.fleets():
        assignments = Assignments(storage.tables, fleet).read().by_key.values()
        if fleet not in configuration.fleets:
            record = steps.latest(fleet)
            jobs = {each.job for each in assignments} | set(record.unplaced if record else ())
            if jobs:
                raise NotYetError(
                    f"fleets: {fleet} is missing, and still has {_listed(jobs)}. Keep it until its jobs have ended or "
                    "are cancelled; without its `multikueue`, it lets go of Kueue's"
                )
        for cluster, claimed in claims_by_cluster(assignments).items():
            if change := _change_to(cluster, storage, configuration):
                raise NotYetError(
                    f"{change} may be running {_listed(claimed)} of the fleet {fleet}. Take it out of the fleet's list "
                    "first, and keep it until those have ended or are cancelled"
                )


def claims_by_cluster(assignments: Iterable[Assignment]) -> dict[str, list[str]]:
    """The jobs that only their cluster could free."""
    jobs: dict[str, list[str]] = {}
    for assignment in assignments:
        if assignment.custody is Custody.CLAIMED:
            jobs.setdefault(assignment.cluster, []).append(assignment.job)
    return jobs


def _change_to(name: str, storage: Storage, configuration: Configuration) -> str | None:
    """How the name no longer stands for the cluster that its cycles have served, if so."""
    cluster = configuration.clusters.get(name)
    if cluster is None:
        return f"clusters: {name} is missing, and"
    try:
        state = read_state_unless_damaged(storage.blobs, name)
    except StorageError:
        return None  # one cluster's blob must not keep the configuration from all of them
    if state and state.resource_id != cluster.resource_id.lower():
        return f"clusters.{name}.resource_id: it has changed, and the former cluster"
    return None


def _listed(jobs: Collection[str]) -> str:
    named = ", ".join(sorted(jobs)[:_MOST_JOBS_NAMED])
    return f"{named} and other jobs" if len(jobs) > _MOST_JOBS_NAMED else named
