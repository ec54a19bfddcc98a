"""What a live reading lists for its gangs and their templates. No kind is listed unless it can matter."""

from collections.abc import Collection, Iterator
from http import HTTPStatus

from scaling.workloads.kubernetes.admission import LimitRange, PriorityClass, RuntimeClass
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.documents import Object
from scaling.workloads.kubernetes.gang_documents import BatchJob, KubeflowJob, PodGroup, Queue, RayCluster, VolcanoJob
from scaling.workloads.kubernetes.gang_objects import owner_kind
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_documents import (
    KUEUE_VERSIONS,
    AdmissionCheck,
    ClusterQueue,
    KueueWorkload,
    LocalQueue,
    ResourceFlavor,
)
from scaling.workloads.kubernetes.kueue_objects import trimmed
from scaling.workloads.kubernetes.listing import list_into
from scaling.workloads.kubernetes.membership import JOBSET_NAME, Framework
from scaling.workloads.kubernetes.multikueue.record import ORIGIN_LABEL, is_copy, record_of
from scaling.workloads.kubernetes.owning_jobs import OwningJob
from scaling.workloads.kubernetes.provisioning import is_ours_to_answer
from scaling.workloads.kubernetes.watch import WatchedList

_LABELS: dict[type[Object], str] = {BatchJob: JOBSET_NAME, OwningJob: ORIGIN_LABEL}


class GangLists:
    """Kueue keeps every queued and finished Workload, so those are followed by a watch from one reading to the next."""

    def __init__(self, api: Api, fleets: Collection[str]) -> None:
        self._api, self._fleets = api, fleets
        # By path, which has the API's version.
        self._workloads: dict[str, WatchedList[KueueWorkload, KueueWorkload | None]] = {}

    def read(self, inventory: ClusterObjects) -> list[str]:
        """Says which resources could not be listed or watched, and why. The reading does without them."""
        forbidden, problems = [], []
        for path, kind in _wanted(inventory):
            try:
                if kind is KueueWorkload:
                    problems += self._read_workloads(inventory, path)
                else:
                    list_into(self._api, inventory, path, kind, labels=_LABELS.get(kind, ""))
            except RefusedError as error:
                # A role that lacks one of these kinds must not cost other pods their nodes.
                if error.status == HTTPStatus.FORBIDDEN:
                    forbidden.append(_resource_at(path))
                # The webhook's own pod may be waiting for a node.
                elif "conversion webhook" in str(error):
                    problems.append(f"could not list {_resource_at(path)}, whose conversion webhook fails")
                # None of these kinds need be installed.
                elif error.status != HTTPStatus.NOT_FOUND:
                    raise
        if forbidden:
            names, remedy = ", ".join(dict.fromkeys(forbidden)), "apply infra/kubernetes-role.yaml again"
            problems.append(f"may not list {names}, which size gangs or hold them; {remedy}")
        return list(dict.fromkeys(problems))

    def _read_workloads(self, inventory: ClusterObjects, path: str) -> list[str]:
        watched = self._workloads.setdefault(path, WatchedList(self._api, path, KueueWorkload))
        kueue = inventory.gangs.kueue
        workloads = list(filter(None, watched.read(trimmed, inventory.now)))
        if not watched.is_fresh and any(map(self._may_pass_for_held, workloads)):
            # The fleet hands on a job that seems held, and a watch may not have heard yet that it was admitted.
            copies = filter(None, map(trimmed, self._api.items(path, KueueWorkload, labels=ORIGIN_LABEL)))
            workloads = [*(workload for workload in workloads if not is_copy(workload)), *copies]
        for workload in workloads:
            kueue.add_workload(workload, self._fleets)
        kueue.workloads_were_read = True
        if watched.problem:
            return [f"lists every Workload at each cycle, which is slow, since it cannot watch: {watched.problem}"]
        return []

    def _may_pass_for_held(self, workload: KueueWorkload) -> bool:
        is_pending = any(state.state != "Ready" for state in workload.status.admission_checks)
        return is_pending and record_of(workload, self._fleets) is not None


def _resource_at(path: str) -> str:
    _, root, group, *_, resource = path.split("/")
    return f"{resource}.{group}" if root == "apis" else resource


def _wanted(inventory: ClusterObjects) -> Iterator[tuple[str, type[Object]]]:
    """Each is listed before the next is decided on."""
    # Always, since a group may be waiting that has no pods.
    yield "/apis/scheduling.volcano.sh/v1beta1/podgroups", PodGroup
    waiting = [pod for pod in inventory.pods if pod.waiting]
    frameworks = {pod.gang.framework for pod in waiting if pod.gang}
    owners = set(map(owner_kind, inventory.gangs.awaiting_room()))
    if owners or any(pod.volcano_group for pod in waiting):
        yield "/apis/scheduling.volcano.sh/v1beta1/queues", Queue
    if VolcanoJob in owners:
        yield "/apis/batch.volcano.sh/v1alpha1/jobs", VolcanoJob
    if KubeflowJob in owners or Framework.KUBEFLOW in frameworks:
        yield "/apis/kubeflow.org/v1/pytorchjobs", KubeflowJob
        yield "/apis/kubeflow.org/v2beta1/mpijobs", KubeflowJob
    if Framework.COSCHEDULING in frameworks:
        yield "/apis/scheduling.x-k8s.io/v1alpha1/podgroups", PodGroup
    if Framework.JOBSET in frameworks:
        yield "/apis/batch/v1/jobs", BatchJob
    if Framework.RAY in frameworks:
        yield "/apis/ray.io/v1/rayclusters", RayCluster
    yield from _wanted_of_kueue(inventory)
    if inventory.has_templates:
        yield "/apis/node.k8s.io/v1/runtimeclasses", RuntimeClass
        yield "/api/v1/limitranges", LimitRange
        yield "/apis/scheduling.k8s.io/v1/priorityclasses", PriorityClass


def _wanted_of_kueue(inventory: ClusterObjects) -> Iterator[tuple[str, type[Object]]]:
    kueue = inventory.gangs.kueue
    for version in KUEUE_VERSIONS:
        if not kueue.checks:
            yield f"/apis/{version}/admissionchecks", AdmissionCheck
    if kueue.our_checks:
        version = kueue.our_checks[0].api_version
        yield f"/apis/{version}/workloads", KueueWorkload
        if kueue.with_our_check():
            yield f"/apis/{version}/resourceflavors", ResourceFlavor
        if kueue.may_have_movable:
            yield f"/apis/{version}/clusterqueues", ClusterQueue
            yield f"/apis/{version}/localqueues", LocalQueue
        if any(kueue.fleet_key(each) and each.status.is_true("Admitted") for each in kueue.unsettled(inventory.pods)):
            yield "/apis/batch/v1/jobs", OwningJob
    elif any(request.workload_id and is_ours_to_answer(request) for request in inventory.requests):
        for version in KUEUE_VERSIONS:
            if not kueue.workloads_were_read:
                yield f"/apis/{version}/workloads", KueueWorkload
