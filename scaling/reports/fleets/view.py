"""A fleet as its storage account shows it, and what a command that covers fleets is about."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from catalog.errors import InputError
from scaling.config.configuration import Configuration
from scaling.config.fields import suggestion
from scaling.config.fleets import Fleet
from scaling.config.policy import fleet_limits
from scaling.controller.ledger import FleetUse, LedgerError, fleet_use
from scaling.reports.view import ClusterView, look_at
from scaling.runtime.app import App
from scaling.runtime.fleet_health import FleetHealth
from scaling.runtime.shared_use import StoredLedger
from scaling.store.assignments import Assignments
from scaling.store.fleet_steps import FleetSteps
from scaling.store.ports import Storage, StorageError
from scaling.store.quotes import PublishedQuotes


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetView(FleetHealth):
    name: str
    settings: Fleet
    storage: Storage
    # Its clusters, and then any that it no longer lists and that still have jobs of its.
    clusters: Mapping[str, ClusterView]
    use: FleetUse

    def region_of(self, cluster: str) -> str | None:
        """`None` until the cluster has been read."""
        inventory = self.clusters[cluster].state.pools.inventory if cluster in self.clusters else None
        return inventory.region if inventory else None

    def place(self, cluster: str) -> str:
        region = self.region_of(cluster)
        return f"{cluster} ({region})" if region else cluster


@dataclass(frozen=True, slots=True)
class Scope:
    """A cluster, a fleet, or a cluster and the fleet that it is in."""

    cluster: ClusterView | None
    fleet: FleetView | None
    # The fleet's clusters whose troubles are told too. There are none if one cluster was asked for by name.
    others: tuple[ClusterView, ...] = ()

    @property
    def views(self) -> list[ClusterView]:
        return [self.cluster, *self.others] if self.cluster else list(self.others)

    @property
    def now(self) -> datetime:
        return self.views[0].now


def look_at_fleet(app: App, name: str) -> FleetView:
    configuration, tables, now = app.configuration(), app.storage.tables, app.clock.now()
    settings, assignments = configuration.fleets[name], Assignments(tables, name).read().by_key
    with_jobs = sorted({each.cluster for each in assignments.values()} & configuration.clusters.keys())
    return FleetView(
        name=name,
        now=now,
        settings=settings,
        storage=app.storage,
        clusters={cluster: look_at(app, cluster) for cluster in dict.fromkeys((*settings.clusters, *with_jobs))},
        assignments=assignments,
        quotes=PublishedQuotes(tables, name).read(),
        step=FleetSteps(tables).latest(name),
        use=_use_of(app, name, now),
    )


def _use_of(app: App, name: str, now: datetime) -> FleetUse:
    if fleet_limits(app.configuration(), name) is None:
        return FleetUse()
    try:
        return fleet_use(app.configuration(), name, StoredLedger(app.storage.tables).read(), now)
    except LedgerError as error:
        raise StorageError(str(error)) from error


def scope_named(app: App, name: str | None) -> Scope:
    """With no name it is the default cluster and all its fleet, or else the only fleet."""
    configuration = app.configuration()
    meant = cluster_or_fleet(configuration, name)
    fleet_name = meant if meant in configuration.fleets else configuration.fleet_of(meant)
    if fleet_name is None:
        return Scope(look_at(app, meant), None)
    fleet = look_at_fleet(app, fleet_name)
    cluster = fleet.clusters.get(meant)
    others = () if cluster and name else tuple(each for each in fleet.clusters.values() if each is not cluster)
    return Scope(cluster, fleet, others)


def every_scope(app: App) -> list[Scope]:
    """Each fleet, and each cluster that is in none. The default cluster comes first."""
    configuration = app.configuration()
    first = configuration.implied_cluster
    scopes = [scope_named(app, None)] if first else []
    told = {first, configuration.fleet_of(first or "")}
    alone = [name for name in configuration.clusters if not configuration.fleet_of(name)]
    return scopes + [scope_named(app, name) for name in (*configuration.fleets, *alone) if name not in told]


def cluster_or_fleet(configuration: Configuration, name: str | None) -> str:
    fleets = list(configuration.fleets)
    if not fleets or (name is None and configuration.implied_cluster):
        return configuration.cluster_named(name)
    known = [*fleets, *configuration.clusters]
    if name is None:
        if len(fleets) > 1:
            raise InputError(f"cluster or fleet: must be given; the configuration has {', '.join(known)}")
        return fleets[0]
    if name.lower() not in known:
        raise InputError(f"cluster or fleet: {name} is not configured{suggestion(name, known)}")
    return name.lower()
