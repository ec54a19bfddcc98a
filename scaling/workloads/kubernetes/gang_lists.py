"""What a live reading lists for its gangs and their templates. No kind is listed unless it can matter."""

from collections.abc import Iterator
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
from scaling.workloads.kubernetes.listing import list_into
from scaling.workloads.kubernetes.membership import JOBSET_NAME, Framework
from scaling.workloads.kubernetes.provisioning import is_ours_to_answer
from scaling.workloads.kubernetes.watch import WatchedList


class GangLists:
    """Kueue keeps every queued and finished Workload, so those are followed by a watch from one reading to the next."""

    def __init__(self, api: Api) -> None:
        self._api = api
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
                    list_into(self._api, inventory, path, kind, labels=JOBSET_NAME if kind is BatchJob else "")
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
        for workload in filter(None, watched.read(_trimmed, inventory.now)):
            kueue.add_workload(workload)
        kueue.workloads_were_read = True
        if watched.problem:
            return [f"lists every Workload at each cycle, which is slow, since it cannot watch: {watched.problem}"]
        return []


def _trimmed(workload: KueueWorkload) -> KueueWorkload | None:
    """Its templates are most of a Workload, and are read only while it has quota."""
    if workload.status.is_true("Finished"):
        return None
    if workload.status.is_true("QuotaReserved"):
        return workload
    return workload.model_copy(update={"spec": workload.spec.model_copy(update={"pod_sets": ()})})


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
    elif any(request.workload_id and is_ours_to_answer(request) for request in inventory.requests):
        for version in KUEUE_VERSIONS:
            if not kueue.workloads_were_read:
                yield f"/apis/{version}/workloads", KueueWorkload
