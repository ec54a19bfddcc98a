"""One configured cluster, with its connections. It lasts until the configuration or the catalog changes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError

from scaling.aks.api import AksApi, AksError
from scaling.config.clusters import Cluster, split_resource_id
from scaling.config.kubernetes import KubernetesSettings
from scaling.config.policy import Policy
from scaling.controller.inputs import ClusterConfig
from scaling.controller.sharing import Sharing
from scaling.runtime.answers import MessageCache
from scaling.runtime.clock import Clock
from scaling.runtime.learning import Learning
from scaling.runtime.settings import SANDBOX_KUBECONFIG
from scaling.store.ports import Storage
from scaling.workloads.source import Source, SourceError


@dataclass(slots=True, kw_only=True)
class ManagedCluster:
    name: str
    settings: Cluster
    config: ClusterConfig
    aks: AksApi
    schedulers: Sequence[Source]
    storage: Storage
    clock: Clock
    # AKS is the sandbox's, so timings must never pass for real ones.
    simulated: bool
    # `None` unless other clusters share commitments, a fleet's limits or a subscription with this one.
    sharing: Sharing | None = None
    learning: Learning = field(init=False)
    # By the log's owner: the cluster itself, or its fleet.
    message_caches: dict[str, MessageCache] = field(default_factory=dict)
    # The fleets whose jobs may run here, once intake has looked.
    fleets_served: list[str] | None = None

    def __post_init__(self) -> None:
        self.learning = Learning(self.storage, self.name, self.policy)

    @property
    def policy(self) -> Policy:
        return self.config.policy


def connect_schedulers(
    settings: Cluster,
    policy: Policy,
    aks: AksApi,
    credential: TokenCredential,
    environ: Mapping[str, str],
    dispatchers: Collection[str] = (),
) -> list[Source]:
    """The schedulers that a cluster's settings name. Their clients are loaded only then."""
    if SANDBOX_KUBECONFIG in environ:
        # The user's real schedulers must not be reached.
        context = split_resource_id(settings.resource_id)[2].lower()
        stand_in = KubernetesSettings(kubeconfig=Path(environ[SANDBOX_KUBECONFIG]), context=context)
        settings = settings.model_copy(update={"kubernetes": settings.kubernetes and stand_in, "slurm": None})
    sources: list[Source] = []
    if settings.kubernetes is not None:
        from scaling.workloads.kubernetes import KubernetesSource

        sources.append(
            KubernetesSource(
                settings.kubernetes,
                cluster_kubeconfig=lambda: address_from(aks),
                token=tokens_from(credential),
                identity_label=policy.pattern_id,
                beside_slurm=settings.slurm is not None,
                has_default_waits=policy.has_default_waits,
                fleets=dispatchers,
            )
        )
    if settings.slurm is not None:
        from scaling.workloads.slurm import SlurmSource

        sources.append(
            SlurmSource(
                settings.slurm, environ=environ, identity_field=policy.pattern_id, history_recall=policy.history_recall
            )
        )
    return sources


def address_from(aks: AksApi) -> bytes:
    """The cluster's kubeconfig, which holds no credential."""
    try:
        return aks.user_kubeconfig()
    except AksError as error:
        raise SourceError(f"AKS did not give the cluster's address: {error}") from error


def tokens_from(credential: TokenCredential) -> Callable[[str], str]:
    def token(scope: str) -> str:
        try:
            return credential.get_token(scope).token
        except AzureError as error:
            raise SourceError(f"no Entra token could be had ({type(error).__name__})") from error

    return token
