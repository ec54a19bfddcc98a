"""Connects a fleet to MultiKueue's manager, and to the clusters whose copies it looks at."""

from collections.abc import Callable, Mapping
from datetime import timedelta

from azure.core.credentials import TokenCredential

from scaling.aks.api import AksApi
from scaling.config.configuration import Configuration
from scaling.config.kubernetes import KubernetesSettings
from scaling.runtime.cluster import address_from, tokens_from
from scaling.runtime.settings import SANDBOX_KUBECONFIG
from scaling.workloads.source import Inbox

# The whole fleet's step waits for a worker's answer, and can do without it.
_WORKER_TIMEOUT = timedelta(seconds=5)


def connect_inboxes(
    configuration: Configuration,
    name: str,
    connect_aks: Callable[[str], AksApi],
    credential: TokenCredential,
    environ: Mapping[str, str],
) -> list[Inbox]:
    """The schedulers that a fleet's settings name. Their clients are loaded only then."""
    fleet, clusters = configuration.fleets[name], configuration.clusters
    settings = fleet.multikueue
    # From the sandbox, the user's real schedulers must not be reached.
    if settings is None or SANDBOX_KUBECONFIG in environ:
        return []
    from scaling.workloads.kubernetes.api import Api
    from scaling.workloads.kubernetes.multikueue.inbox import MultiKueueInbox

    def api(resource_id: str, reach: KubernetesSettings, role_file: str) -> Api:
        return Api(reach, lambda: address_from(connect_aks(resource_id)), tokens_from(credential), role_file)

    # Not only the fleet's, since a cluster that has been taken out of it sees its jobs out.
    workers = {}
    for cluster, its in clusters.items():
        if its.kubernetes:
            brief = its.kubernetes.model_copy(update={"timeout": min(its.kubernetes.timeout, _WORKER_TIMEOUT)})
            workers[cluster] = api(its.resource_id, brief, "infra/kubernetes-role.yaml")
    if settings.manager:
        resource_id, reach = clusters[settings.manager].resource_id, clusters[settings.manager].kubernetes
        assert reach is not None
    else:
        resource_id = settings.resource_id or ""
        reach = KubernetesSettings(kubeconfig=settings.kubeconfig, context=settings.context)
    manager = api(resource_id, reach, "infra/multikueue-role.yaml")
    # A home without Kubernetes does not say what a pod's team is, and a team's binding rests on that.
    readings = (clusters[cluster].kubernetes for cluster in (fleet.home, *fleet.clusters))
    reading = next(filter(None, readings), KubernetesSettings())
    return [MultiKueueInbox(name, settings, manager, workers, reading, configuration.scaling.pattern_id)]
