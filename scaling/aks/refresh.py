"""Brings a catalog up to date from the SKU list and the price list, without ever losing a good figure."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import date
from typing import Any

from catalog.prices import PriceSource
from catalog.sizes import Catalog, VmSize
from scaling.aks.prices import Prices, read_prices
from scaling.aks.skus import Sku, read_skus

# A list that lacks more than a quarter of the known sizes is likelier to be cut short than to be true.
_COMPLETE_LIST_SHARE = 0.75
_FRESH_PRICES_SHARE = 0.5
_LARGEST_PRICE_CHANGE = 10
_GPU_MODEL = re.compile(r"_([A-Z]{1,3}\d+[A-Z]?)_v\d", re.IGNORECASE)


def refreshed_catalog(
    previous: Catalog,
    skus: Iterable[Mapping[str, Any]] | None,
    price_items: Iterable[Mapping[str, Any]] | None,
    today: date,
) -> Catalog:
    """The previous catalog with whatever the two lists say about its region. None is a list that could not be read.

    No size is dropped: one that a complete SKU list lacks is marked retired. A new size needs to be in both lists.
    `priced_on` moves only when at least half of the sizes got a price. An error from either iterable is not caught.
    """
    listed = read_skus(skus or (), previous.region)
    prices = read_prices(price_items or (), previous.region, today)
    complete = _covers(listed, previous.sizes, _COMPLETE_LIST_SHARE)
    added = [
        VmSize(name=sku.name, cpus=sku.cpus, memory_mib=sku.memory_mib, price_per_hour=prices.regular[key])
        for key, sku in sorted(listed.items())
        if key in prices.regular and previous.get(key) is None
    ]
    sizes = []
    for size in (*previous.sizes, *added):
        sku = listed.get(size.name.lower())
        described = _as_listed(size, sku) if sku else replace(size, retired=size.retired or complete)
        sizes.append(_repriced(described, sku, prices))
    fresh = {size.name.lower() for size in (*previous.sizes, *added) if believable_prices(size, prices)[0]}
    priced_on = today if _covers(fresh, sizes, _FRESH_PRICES_SHARE) else previous.priced_on
    return Catalog(previous.region, priced_on, tuple(sizes))


def _covers(names: Collection[str], sizes: Iterable[VmSize], share: float) -> bool:
    current = [size.name.lower() for size in sizes if not size.retired]
    return bool(names) and sum(name in names for name in current) >= share * len(current)


def believable_prices(size: VmSize, prices: Prices) -> tuple[float | None, float | None]:
    """The list's regular and spot price of the size. Either is `None` if it is missing or implausible."""
    regular, spot = prices.regular.get(size.name.lower()), prices.spot.get(size.name.lower())
    if regular and not regular / _LARGEST_PRICE_CHANGE <= size.price_per_hour <= regular * _LARGEST_PRICE_CHANGE:
        regular = None
    # Azure never charges more for spot than for a regular VM, nor as little as a hundredth.
    ceiling = regular or size.price_per_hour
    if spot and not ceiling / 100 < spot <= ceiling:
        spot = None
    return regular, spot


def _as_listed(size: VmSize, sku: Sku) -> VmSize:
    model = _GPU_MODEL.search(sku.name) if sku.gpus else None
    return replace(
        size,
        family=sku.family or size.family,
        cpus=sku.cpus,
        memory_mib=sku.memory_mib,
        gpus=sku.gpus or size.gpus,  # a missing capability does not take a size's GPUs away
        gpu_model=size.gpu_model or (model[1].upper() if model else ""),
        temp_disk_gib=sku.temp_disk_gib or size.temp_disk_gib,
        architecture=sku.architecture or size.architecture,
        zones=sku.zones,
        restricted=sku.restricted,
        retired=False,
    )


def _repriced(size: VmSize, sku: Sku | None, prices: Prices) -> VmSize:
    repriced = size.at_prices(*believable_prices(size, prices), PriceSource.REGION)
    # The price list also quotes spot for sizes that cannot be had as spot. Only the SKU list knows.
    spot_capable = sku.spot_capable if sku else size.spot_price_per_hour is not None
    return repriced if spot_capable else replace(repriced, spot_price_per_hour=None)
