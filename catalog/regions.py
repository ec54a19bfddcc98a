"""The built-in prices and zones of the commonest GPU sizes, Ddsv5 and Edsv5 in regions other than eastus2.

In `regions.csv` a blank is unknown. Zones are a digit each, and a dash is a size that is sold without a zone.
docs/catalog.md credits the sources.
"""

import csv
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ASSUMED_ZONES = ("1", "2", "3")


@dataclass(frozen=True, slots=True)
class RegionalOffer:
    """Prices are US dollars an hour. `None` is unknown."""

    regular: float
    spot: float | None
    zones: tuple[str, ...] | None


def regional_offers(region: str) -> Mapping[str, RegionalOffer]:
    """By the size's name. It is empty for a region that the table lacks."""
    return _offers_by_region().get(region, {})


def is_known_not_to_sell(region: str, size: str) -> bool:
    """Whether the table covers both the region and the size, and has no such offer."""
    by_region = _offers_by_region()
    is_covered = region in by_region and any(size in offers for offers in by_region.values())
    return is_covered and size not in by_region[region]


@cache
def _offers_by_region() -> Mapping[str, Mapping[str, RegionalOffer]]:
    offers: dict[str, dict[str, RegionalOffer]] = {}
    with Path(__file__).with_name("regions.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            offers.setdefault(row["region"], {})[f"Standard_{row['size']}"] = RegionalOffer(
                regular=float(row["regular"]),
                spot=float(row["spot"]) if row["spot"] else None,
                zones=tuple(row["zones"].removeprefix("-")) if row["zones"] else None,
            )
    return offers


def assumed_zones(region: str) -> tuple[str, ...]:
    """For a size whose own zones are unknown: every zone in which the region is known to sell anything."""
    known = [offer.zones for offer in regional_offers(region).values() if offer.zones is not None]
    return tuple(sorted({zone for zones in known for zone in zones})) if known else ASSUMED_ZONES
