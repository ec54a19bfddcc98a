"""Takes our AdmissionCheck out of the ClusterQueues, so that no later Workload waits for an app that has gone.

Deleting the check would be worse, since a ClusterQueue with a missing check admits nothing. Kueue drops a check that is
no longer listed from the queue's Workloads, and evicts none for it. The app's role has no right to do this.
"""

from typing import Any

from scaling.workloads.kubernetes.api import Api
from scaling.workloads.kubernetes.kueue_documents import KUEUE_VERSIONS, AdmissionCheck, ClusterQueue
from scaling.workloads.kubernetes.kueue_objects import CONTROLLER_NAME
from scaling.workloads.source import SourceError


def leave_cluster_queues(api: Api, *, dry_run: bool) -> dict[str, str | None]:
    """By each ClusterQueue that lists a check of ours: why it still does, or `None` if it no longer does."""
    for version in KUEUE_VERSIONS:
        checks = api.items(f"/apis/{version}/admissionchecks", AdmissionCheck, optional=True)
        ours = {check.metadata.name for check in checks if check.spec.controller_name == CONTROLLER_NAME}
        if ours:
            break
    else:
        return {}
    path, outcomes = f"/apis/{version}/clusterqueues", dict[str, str | None]()
    for queue in list(api.items(path, ClusterQueue)):
        name, change = queue.metadata.name, _without(queue, ours)
        if not change:
            continue
        try:
            is_done = dry_run or api.swap(f"{path}/{name}", queue.metadata.resource_version, {"spec": change})
            outcomes[name] = None if is_done else "it changed meanwhile"
        except SourceError as error:
            outcomes[name] = str(error)
    return outcomes


def _without(queue: ClusterQueue, ours: set[str]) -> dict[str, Any]:
    """The patch to its spec. `None` takes a field out."""
    change: dict[str, Any] = {}
    rules = queue.spec.admission_checks_strategy.admission_checks
    kept = [rule.as_written() for rule in rules if rule.name not in ours]
    if len(kept) < len(rules):
        change["admissionChecksStrategy"] = {"admissionChecks": kept} if kept else None
    if ours.intersection(queue.spec.admission_checks):
        change["admissionChecks"] = [name for name in queue.spec.admission_checks if name not in ours] or None
    return change
