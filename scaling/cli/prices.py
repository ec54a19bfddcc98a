"""`poolcast prices`: fetches a region's retail prices, and keeps them for the commands that work offline."""

import argparse
import os
from datetime import UTC, datetime

from azure.core.exceptions import AzureError

from catalog.errors import InputError
from catalog.sizes import builtin_catalog
from scaling.aks.prices import PRICES_ENDPOINT, price_pages, read_prices
from scaling.aks.refresh import believable_prices
from scaling.cli.tables import printable, wrapped
from scaling.config.fetched_prices import FetchedPrices, keep_prices, region_named
from scaling.planner.wording import counted
from scaling.runtime import settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        f"It reads Azure's Retail Prices API, which needs no sign-in, or else ${settings.PRICES_ENDPOINT}. "
        "The deployed app fetches its own prices daily."
    )
    parser.add_argument("region", metavar="REGION", help="the Azure region, such as westeurope")


def run(arguments: argparse.Namespace) -> int:
    region, today = region_named(arguments.region, "REGION"), datetime.now(UTC).date()
    endpoint = os.environ.get(settings.PRICES_ENDPOINT) or PRICES_ENDPOINT
    try:
        items = [item for page in price_pages(region, endpoint) for item in page]
    except AzureError as error:
        raise InputError(printable(f"the prices of {region} could not be read, and none changed: {error}")) from None

    listed, catalog = read_prices(items, region, today), builtin_catalog(region)
    regular, spot = {}, {}
    for size in catalog.sizes:
        regular_price, spot_price = believable_prices(size, listed)
        if regular_price:
            regular[size.name] = regular_price
        # The list also quotes spot for sizes that cannot be had as spot.
        if spot_price and size.spot_price_per_hour:
            spot[size.name] = spot_price
    if not regular:
        raise InputError(f"Azure lists no VM prices for {region}; `az account list-locations -o table` names regions")

    path = keep_prices(region, FetchedPrices(fetched_on=today, regular=regular, spot=spot))
    print(wrapped(f"Fetched the prices of {counted(len(regular), 'size')} in {region}, {len(spot):,} also on spot."))
    print(f"They are kept in {printable(str(path))}, for `sizes`, `plan`, `replay`, `check` and `bench`.")
    return 0
