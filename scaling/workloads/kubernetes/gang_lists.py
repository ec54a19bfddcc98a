"""What a live reading lists for its gangs and their templates. No kind is listed unless it can matter."""

from collections.abc import Callable, Iterator
from http import HTTPStatus

from scaling.workloads.kubernetes.admission import LimitRange, PriorityClass, RuntimeClass
from scaling.workloads.kubernetes.api import RefusedError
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
from scaling.workloads.kubernetes.membership import JOBSET_NAME, Framework
from scaling.workloads.kubernetes.provisioning import is_ours_to_answer


def list_gang_objects(inventory: ClusterObjects, list_if_installed: Callable[..., None]) -> list[str]:
    """Says which resources could not be listed, and why. The reading does without them."""
    forbidden, unconverted = [], []
    for path, kind in _wanted(inventory):
        try:
            list_if_installed(path, kind, labels=JOBSET_NAME if kind is BatchJob else "")
        except RefusedError as error:
            inventory.gangs.kueue.lacks_workloads |= kind is KueueWorkload
            # A role that lacks one of these kinds must not cost other pods their nodes.
            if error.status == HTTPStatus.FORBIDDEN:
                forbidden.append(_resource_at(path))
            # The webhook's own pod may be waiting for a node.
            elif "conversion webhook" in str(error):
                unconverted.append(_resource_at(path))
            else:
                raise
    problems = [f"could not list {name}, whose conversion webhook fails" for name in dict.fromkeys(unconverted)]
    if forbidden:
        names = ", ".join(dict.fromkeys(forbidden))
        problems.append(f"may not list {names}, which size gangs or hold them; apply infra/kubernetes-role.yaml again")
    return problems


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
            if not kueue.workloads:
                yield f"/apis/{version}/workloads", KueueWorkload
