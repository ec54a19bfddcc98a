"""A cluster as its storage account shows it. Looking takes no lease, and needs no access to AKS or a scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from catalog.prices import PriceSource, hourly, price_caveat
from catalog.sizes import BUILTIN_REGION, VmSize, builtin_catalog
from scaling.config.clusters import Cluster
from scaling.config.configuration import Configuration
from scaling.config.policy import Policy
from scaling.controller.former_groups import with_former_groups
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.snapshot import build_snapshot
from scaling.forecast.runtimes import RunTimes
from scaling.model.forecasts import Forecasts
from scaling.model.pools import Offering, Pool
from scaling.model.snapshot import Snapshot
from scaling.planner.context import PlanContext
from scaling.runtime.app import App
from scaling.runtime.catalogs import open_catalog, policy_within
from scaling.runtime.learning import Learning
from scaling.runtime.recovery import open_state
from scaling.runtime.stored_state import ClusterState, state_blob
from scaling.store.losses import Loss
from scaling.store.names import STATE_CONTAINER
from scaling.store.ports import Storage


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterView:
    name: str
    now: datetime
    configuration: Configuration
    settings: Cluster
    policy: Policy
    storage: Storage
    # Empty until a cycle has run.
    state: ClusterState
    # The outline of what the latest cycle saw, as of `now`.
    snapshot: Snapshot
    # Those that the catalog lacks, as the meter takes them to be.
    estimated_sizes: Mapping[str, VmSize]
    # What is wrong with the published configuration, while the last good one is in use.
    configuration_problem: str | None
    # Damage that the app has yet to come upon. The rest of the view is what it will make of it.
    unmended: tuple[Loss, ...] = ()

    def pool(self, name: str) -> Pool:
        return next(pool for pool in self.snapshot.pools if pool.name == name)

    def price_per_hour(self, offering: Offering) -> float | None:
        """`None` if it is unknown."""
        size = self._size(offering)
        return offering.price_per_hour(size) if size and not self.price_source(offering).is_unknown else None

    def price_source(self, offering: Offering) -> PriceSource:
        return offering.price_source(self._size(offering))

    def price_text(self, offering: Offering) -> str:
        return hourly(self.price_per_hour(offering) or 0, self.price_source(offering))

    @property
    def price_caveat(self) -> str | None:
        """For any sum of this cluster's. An empty pool counts, since it may have had nodes in the period."""
        offerings = (pool.offering for pool in self.snapshot.pools if self.policy.group_of(pool))
        return price_caveat(self.snapshot.region, ((each.vm_size, self.price_source(each)) for each in offerings))

    def _size(self, offering: Offering) -> VmSize | None:
        return self.snapshot.sizes.get(offering.vm_size) or self.estimated_sizes.get(offering.vm_size)

    def minimum(self, group: str) -> int:
        return PlanContext(replace(self.snapshot, nodes=()), self.policy).minimum(group)

    def notes_on(self, subject: str) -> list[str]:
        return [note.text for note in self.state.notes if note.subject == subject]

    def forecasts(self) -> Forecasts:
        return Learning(self.storage, self.name, self.policy).read(self.snapshot)

    def run_times(self) -> RunTimes:
        return RunTimes(self.forecasts())


def look_at(app: App, cluster: str | None) -> ClusterView:
    configuration, now = app.configuration(), app.clock.now()
    name = configuration.cluster_named(cluster)
    settings, opened = configuration.clusters[name], open_catalog(app.storage.blobs, name)
    data = app.storage.blobs.read(STATE_CONTAINER, state_blob(name))
    state, loss = open_state(app.storage.tables, name, settings.resource_id, data, now)
    inventory = state.pools.inventory
    region = inventory.region if inventory else BUILTIN_REGION
    catalog = configuration.completed(opened.catalog or builtin_catalog(region))
    policy = policy_within(configuration, name, catalog)
    config = ClusterConfig(policy=policy, catalog=catalog, prices=configuration.prices, dry_run=settings.dry_run)
    config = with_former_groups(config, state.pools)
    remembered, seen = build_snapshot(state, config, Observation(now=now)), state.status_view
    pools = {pool.name: pool for pool in (*remembered.pools, *seen.pools)}
    snapshot = replace(
        remembered,
        pools=tuple(pools.values()),
        sizes=config.sizes(pools.values()),
        nodes=seen.nodes,
        jobs=seen.jobs,
        embargoes=seen.embargoes,
        halted=seen.halted,
    )
    return ClusterView(
        name=name,
        now=now,
        configuration=configuration,
        settings=settings,
        policy=config.policy,
        storage=app.storage,
        state=state,
        snapshot=snapshot,
        estimated_sizes={key: size for key, size in remembered.sizes.items() if size.estimated},
        configuration_problem=app.published.problem,
        unmended=tuple(filter(None, (loss, opened.loss(name, now)))),
    )
