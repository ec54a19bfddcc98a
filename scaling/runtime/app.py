"""What one process of the function app keeps between invocations. Nothing here is needed for correctness."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from azure.core.credentials import TokenCredential

from catalog.errors import InputError
from catalog.sizes import Catalog, builtin_catalog
from scaling.aks.api import AksApi
from scaling.aks.prices import PRICES_ENDPOINT
from scaling.aks.sdk import SdkAks
from scaling.config.clusters import Cluster
from scaling.config.configuration import Configuration
from scaling.config.policy import make_policy
from scaling.controller.inputs import ClusterConfig
from scaling.controller.sharing import Neighbours, Sharing
from scaling.runtime import settings
from scaling.runtime.catalogs import mended_catalog, policy_within, stored_catalog
from scaling.runtime.clock import Clock, SystemClock
from scaling.runtime.cluster import ManagedCluster, connect_schedulers
from scaling.runtime.dispatcher import connect_inboxes
from scaling.runtime.fleet import ManagedFleet
from scaling.runtime.published import Published
from scaling.runtime.shared_use import StoredLedger
from scaling.runtime.stored_state import read_state_unless_damaged, state_of
from scaling.runtime.stranding import refuse_stranding
from scaling.store.ports import Storage, StorageError


@dataclass(frozen=True, slots=True)
class _Connected:
    cluster: ManagedCluster
    configuration: Configuration


class App:
    def __init__(
        self,
        storage: Storage,
        *,
        clock: Clock,
        credential: TokenCredential,
        environ: Mapping[str, str],
        connect_aks: Callable[[str], AksApi] | None = None,
        keeps_copy: bool = True,
    ) -> None:
        """A command that only looks has no `keeps_copy`: it writes nothing, not even the last good configuration."""
        self.storage, self.clock, self._credential, self._environ = storage, clock, credential, environ
        arm_endpoint = environ.get(settings.ARM_ENDPOINT)
        self._simulated = bool(arm_endpoint or connect_aks)
        self._connect_aks = connect_aks or (lambda resource_id: SdkAks(resource_id, credential, arm_endpoint))
        # The sandbox keeps to this machine.
        self.prices_endpoint = environ.get(settings.PRICES_ENDPOINT) or (None if self._simulated else PRICES_ENDPOINT)
        self.published = Published(storage.blobs, self.check, keeps_copy=keeps_copy)
        self._keeps_copy = keeps_copy
        self.last_tick_at: dict[str, datetime] = {}
        self.last_request_at: dict[str, datetime] = {}
        self._connected: dict[str, _Connected] = {}
        self._fleets: dict[str, tuple[ManagedFleet, Configuration]] = {}
        # By resource id, whose region never changes.
        self._regions: dict[str, str] = {}
        self._lock = threading.RLock()

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> "App":
        identity = settings.Identity(environ.get(settings.CLIENT_ID))
        storage = settings.account_from(environ, identity).storage()
        return cls(storage, clock=SystemClock(), credential=identity, environ=environ)

    def configuration(self) -> Configuration:
        with self._lock:
            return self.published.get(self.clock.now())

    def cluster(self, name: str) -> ManagedCluster:
        with self._lock:
            configuration, known = self.configuration(), self._connected.get(name)
            if known is None or known.configuration is not configuration:
                cluster = self._connect(
                    name, configuration, configuration.clusters[name], configuration.completed(self._catalog(name))
                )
                known = self._connected[name] = _Connected(cluster, configuration)
            return known.cluster

    def fleet(self, name: str) -> ManagedFleet:
        with self._lock:
            configuration, known = self.configuration(), self._fleets.get(name)
            if known is None or known[1] is not configuration:
                fleet = configuration.fleets[name]
                managed = ManagedFleet(
                    name=name,
                    settings=fleet,
                    configuration=configuration,
                    region_of=self.region_of,
                    clusters=lambda: {each: self._cluster_config(configuration, each) for each in fleet.clusters},
                    connect_inboxes=lambda: connect_inboxes(
                        configuration, name, self._connect_aks, self._credential, self._environ
                    ),
                    storage=self.storage,
                    clock=self.clock,
                )
                known = self._fleets[name] = managed, configuration
            return known[0]

    def region_of(self, name: str) -> str | None:
        """As AKS has told it to a cycle. A catalog's region is only a guess until then."""
        cluster = self.configuration().clusters.get(name)
        if cluster is None:
            return None
        if cluster.resource_id not in self._regions:
            inventory = state_of(
                cluster.resource_id, read_state_unless_damaged(self.storage.blobs, name)
            ).pools.inventory
            if inventory is None:
                return None
            self._regions[cluster.resource_id] = inventory.region
        return self._regions[cluster.resource_id]

    def reconnect(self, name: str) -> None:
        """Has the cluster's catalog read again at its next use."""
        with self._lock:
            self._connected.pop(name, None)

    def check(self, configuration: Configuration) -> None:
        """What only the catalogs and the stored jobs can tell is wrong with a configuration."""
        if not configuration.clusters:
            raise InputError("the configuration has no clusters")
        for name, cluster in configuration.clusters.items():
            try:
                make_policy(configuration, cluster, self._catalog(name))
            except InputError as error:
                raise InputError(f"clusters.{name}.{error}") from None
        refuse_stranding(self.storage, configuration)

    def _cluster_config(self, configuration: Configuration, name: str) -> ClusterConfig:
        """One cluster's catalog that cannot be read must not stop its fleet, so the built-in one stands in."""
        if name in self.configuration().clusters:
            with suppress(StorageError):
                return self.cluster(name).config
        return _config_of(configuration, name, configuration.completed(builtin_catalog()))

    def _catalog(self, name: str) -> Catalog:
        if self._keeps_copy:
            return mended_catalog(self.storage, name, self.clock.now()) or builtin_catalog()
        return stored_catalog(self.storage.blobs, name) or builtin_catalog()

    def _connect(self, name: str, configuration: Configuration, cluster: Cluster, catalog: Catalog) -> ManagedCluster:
        config = _config_of(configuration, name, catalog)
        policy = config.policy
        aks = self._connect_aks(cluster.resource_id)
        neighbours = Neighbours.of(configuration, name)
        return ManagedCluster(
            name=name,
            settings=cluster,
            config=config,
            aks=aks,
            schedulers=connect_schedulers(
                cluster, policy, aks, self._credential, self._environ, configuration.dispatchers
            ),
            storage=self.storage,
            clock=self.clock,
            simulated=self._simulated,
            sharing=Sharing(StoredLedger(self.storage.tables), neighbours) if neighbours else None,
        )


def _config_of(configuration: Configuration, name: str, catalog: Catalog) -> ClusterConfig:
    policy, dry_run = policy_within(configuration, name, catalog), configuration.clusters[name].dry_run
    return ClusterConfig(policy=policy, catalog=catalog, prices=configuration.prices, dry_run=dry_run)


_current: list[App] = []
_starting = threading.Lock()


def current_app() -> App:
    """Made at the first invocation, not at import, which the host allows 30 seconds."""
    with _starting:
        if not _current:
            _current.append(App.from_environment(os.environ))
        return _current[-1]


@contextmanager
def running(app: App) -> Iterator[None]:
    """Has the functions of this process use `app`, as the sandbox does."""
    _current.append(app)
    try:
        yield
    finally:
        _current.remove(app)
