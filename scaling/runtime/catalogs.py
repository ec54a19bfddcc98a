"""Each cluster's catalog: the built-in one until a refresh has stored a better."""

import logging
from datetime import datetime
from typing import Any, NamedTuple

from azure.core.exceptions import AzureError

from catalog.prices import PriceSource
from catalog.sizes import BUILTIN_PRICED_ON, Catalog, builtin_catalog, normalise_region
from scaling.aks.api import AksError
from scaling.aks.prices import price_pages
from scaling.aks.refresh import refreshed_catalog
from scaling.config.configuration import Configuration
from scaling.config.policy import Policy, make_policy
from scaling.runtime.cluster import ManagedCluster
from scaling.runtime.losses import set_aside
from scaling.store.formats import DamagedError, pack, unpack
from scaling.store.losses import Loss
from scaling.store.names import CATALOG_CONTAINER, CONFIG_CONTAINER
from scaling.store.ports import Blobs, Storage, StorageError

logger = logging.getLogger(__name__)

# Every instance watches the configuration's container, and reads everything again when a blob there changes.
_CHANGE_NOTICE = "catalog-changed"


def _blob(cluster: str) -> str:
    """One a cluster, since restrictions differ between subscriptions."""
    return f"{cluster}.json.gz"


def _spare(cluster: str) -> str:
    """A cluster's name has no dot."""
    return f"{cluster}.spare.json.gz"


class OpenedCatalog(NamedTuple):
    catalog: Catalog | None
    # What is wrong with the blob, if anything, and its bytes.
    fault: str | None
    data: bytes | None

    def loss(self, cluster: str, now: datetime) -> Loss | None:
        consequence = (
            "Its spare copy took its place."
            if self.catalog
            else "The built-in sizes and prices stand in until the daily refresh, and no other size is bought."
        )
        blob = f"{CATALOG_CONTAINER}/{_blob(cluster)}"
        return Loss(at=now, blob=blob, fault=self.fault, consequence=consequence) if self.fault else None


def open_catalog(blobs: Blobs, cluster: str) -> OpenedCatalog:
    """Writes nothing."""
    first = _open(blobs, _blob(cluster))
    if first.catalog:
        return first
    spare = _open(blobs, _spare(cluster)).catalog
    return OpenedCatalog(spare, first.fault or ("missing" if spare else None), first.data)


def stored_catalog(blobs: Blobs, cluster: str) -> Catalog | None:
    return open_catalog(blobs, cluster).catalog


def mended_catalog(storage: Storage, cluster: str, now: datetime) -> Catalog | None:
    """The stored one, after setting a damaged blob aside."""
    opened = open_catalog(storage.blobs, cluster)
    if loss := opened.loss(cluster, now):
        try:
            set_aside(storage, cluster, loss, opened.data)
            storage.blobs.write(CATALOG_CONTAINER, _blob(cluster), pack(opened.catalog or builtin_catalog()))
        except StorageError as error:
            logger.error("%s: the damaged catalog will be set aside when it is next read: %r", cluster, str(error))
    return opened.catalog


def policy_within(configuration: Configuration, name: str, catalog: Catalog) -> Policy:
    """A configuration was checked against the catalog of its day. Sizes that have been lost since are left out."""
    cluster, groups = configuration.clusters[name], {}
    for key, group in cluster.groups.items():
        known = tuple(filter(catalog.get, group.vm_sizes))
        # With no size named, new pools would take the template's.
        make_pools = group.make_pools and bool(known or not group.vm_sizes)
        groups[key] = group.model_copy(update={"vm_sizes": known, "make_pools": make_pools})
    return make_policy(configuration, cluster.model_copy(update={"groups": groups}), catalog)


def _open(blobs: Blobs, name: str) -> OpenedCatalog:
    data = blobs.read(CATALOG_CONTAINER, name)
    try:
        return OpenedCatalog(None if data is None else unpack(Catalog, data, name, _add_price_sources), None, data)
    except DamagedError as error:
        return OpenedCatalog(None, error.fault, data)


def _add_price_sources(stored: dict[str, Any], _format: int) -> None:
    """A catalog from before prices had sources began with eastus2's, and kept each until a refresh read a better."""
    unsourced = [size for size in stored["sizes"] if "price_source" not in size]
    was_refreshed = stored["priced_on"] != BUILTIN_PRICED_ON.isoformat()
    for size in unsourced:
        original, regional = builtin_catalog().get(size["name"]), builtin_catalog(stored["region"]).get(size["name"])
        if original is None or regional is None:
            continue
        for price, source in (("price_per_hour", "price_source"), ("spot_price_per_hour", "spot_price_source")):
            is_unchanged = size.get(price) is not None and size[price] == getattr(original, price)
            # A refresh will have read the price of a size that the region is known to sell, and found it the same.
            is_confirmed = was_refreshed and getattr(regional, source) is PriceSource.REGION
            if is_unchanged and not is_confirmed:
                size[price], size[source] = getattr(regional, price), getattr(regional, source)


def refresh_catalog(cluster: ManagedCluster, prices_endpoint: str | None) -> None:
    """Whatever cannot be read keeps its last good figures."""
    blobs, region = cluster.storage.blobs, normalise_region(cluster.aks.get_cluster()["location"])
    stored = mended_catalog(cluster.storage, cluster.name, cluster.clock.now())
    builtin = builtin_catalog(region)
    previous = stored.including(builtin.sizes) if stored and stored.region == region else builtin
    skus = items = None
    try:
        skus = cluster.aks.list_skus(region)
    except AksError as error:
        logger.warning("%s: sizes and zones were not refreshed: %s", cluster.name, error)
    try:
        items = [item for page in price_pages(region, prices_endpoint) for item in page] if prices_endpoint else None
    except AzureError as error:
        logger.warning("%s: prices were not refreshed: %s", cluster.name, error)
    catalog = refreshed_catalog(previous, skus, items, cluster.clock.now().date())
    _store(blobs, cluster.name, catalog)


def start_catalog(blobs: Blobs, cluster: str, region: str) -> None:
    """Gives a cluster the built-in figures for its region, unless it has better."""
    stored = stored_catalog(blobs, cluster)
    if stored is None or stored.region != region:
        _store(blobs, cluster, builtin_catalog(region))


def _store(blobs: Blobs, cluster: str, catalog: Catalog) -> None:
    data = pack(catalog)
    for name in (_blob(cluster), _spare(cluster)):
        blobs.write(CATALOG_CONTAINER, name, data)
    blobs.write(CONFIG_CONTAINER, _CHANGE_NOTICE, b"")
