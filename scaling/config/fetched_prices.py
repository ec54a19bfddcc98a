"""The prices that `poolcast prices` has fetched, and the catalog that the other commands make of them offline.

Only prices are kept, so that an old file does not hide a later release's sizes and zones. The app reads no such file.
"""

import re
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import Field

from catalog.errors import InputError
from catalog.prices import PriceSource
from catalog.sizes import Catalog, builtin_catalog, normalise_region
from scaling.config.cache import cache_directory
from scaling.config.fields import Amount, Section, validated
from scaling.config.files import read_json
from scaling.config.output_files import whole_file

# A region's name becomes that of a file.
_REGION = re.compile("[a-z][a-z0-9]{1,39}")
_BySize = dict[str, Annotated[Amount, Field(gt=0)]]


class FetchedPrices(Section):
    """US dollars an hour."""

    fetched_on: date
    regular: _BySize
    spot: _BySize


def region_named(text: str, origin: str) -> str:
    region = normalise_region(text)
    if not _REGION.fullmatch(region):
        raise InputError(f"{origin}: {text[:80]!r} is not the name of a region, such as eastus2")
    return region


def keep_prices(region: str, prices: FetchedPrices) -> Path:
    path = _path(region)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path) as file:
            file.write(prices.model_dump_json())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; set POOLCAST_CACHE_DIR to another folder") from None
    return path


def local_catalog(region: str | None) -> Catalog:
    """The region's built-in catalog, at its fetched prices if there are any. `None` is a region that is not known."""
    if region is None:
        return _for_unknown_region(local_catalog(builtin_catalog().region))
    catalog = builtin_catalog(region_named(region, "the region"))
    fetched = _read(catalog.region)
    if fetched is None or fetched.fetched_on < catalog.priced_on:
        return catalog
    sizes = tuple(
        size.at_prices(fetched.regular.get(size.name), fetched.spot.get(size.name), PriceSource.REGION)
        for size in catalog.sizes
    )
    return Catalog(catalog.region, fetched.fetched_on, sizes)


def _for_unknown_region(catalog: Catalog) -> Catalog:
    source = PriceSource.NO_REGION
    sizes = tuple(replace(size, price_source=source, spot_price_source=source) for size in catalog.sizes)
    return replace(catalog, sizes=sizes)


def _path(region: str) -> Path:
    return cache_directory() / "prices" / f"{region}.json"


def _read(region: str) -> FetchedPrices | None:
    path = _path(region)
    try:
        return validated(FetchedPrices, read_json(path), str(path)) if path.is_file() else None
    except InputError as error:
        raise InputError(f"{error}\nRun `poolcast prices {region}` again, or delete that file.") from None
