"""Lists a kind of object from the API server into an inventory."""

from scaling.workloads.kubernetes.api import Api
from scaling.workloads.kubernetes.documents import Object
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.pods import Pod

PODS = "/api/v1/pods"
NODES = "/api/v1/nodes"
CLAIMS = "/api/v1/persistentvolumeclaims"
VOLUMES = "/api/v1/persistentvolumes"


def pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def list_into(
    api: Api,
    inventory: ClusterObjects,
    path: str,
    kind: type[Object],
    *,
    fields: str = "",
    labels: str = "",
    optional: bool = False,
) -> None:
    for item in api.items(path, kind, fields=fields, labels=labels, optional=optional):
        inventory.add(item)
