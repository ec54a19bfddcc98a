"""VM sizes, and the catalog of them for one region.

`sizes.csv` holds the built-in figures of eastus2, and `regions.py` what differs elsewhere.
docs/catalog.md credits their sources. These figures are estimates:

- The source mixes Linux and Windows prices for the AMD v5 series, so each of those series uses its lowest rate a CPU.
- The temp disks of CPU sizes from after 2020 are set by series, or are 0 until a refresh.
- ND96asr_v4, ND40rs_v2, ND96isr_MI300X_v5 and the HB120 sizes are not in the source's list for eastus2. They have no
  zones there, and US list prices from public price tables.
- The four P40 sizes are retired. They have no zones, and their prices are old ones.
"""

import csv
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path

from catalog.errors import InputError
from catalog.prices import PriceSource
from catalog.regions import RegionalOffer, assumed_zones, regional_offers

BUILTIN_REGION = "eastus2"
# The sources are dated no more closely than the middle of 2026.
BUILTIN_PRICED_ON = date(2026, 7, 1)
_CONSTRAINED = re.compile(r"Standard_([A-Z]+)(\d+)-\d", re.IGNORECASE)
# In these old series the number is a rank, and not a count of vCPUs.
_CPUS_BY_RANK = {"DS11": 2, "DS12": 4, "DS13": 8, "DS14": 16, "GS4": 16, "GS5": 32}


@dataclass(frozen=True, slots=True, kw_only=True)
class VmSize:
    """One VM size as a region offers it. Prices are US dollars for Linux."""

    name: str
    family: str = ""  # Compute's quota name; compare through `quota_key`
    cpus: int
    memory_mib: int
    gpus: int = 0  # as Kubernetes counts them: a fraction of a card is 1
    gpu_model: str = ""
    gpu_memory_mib: int = 0  # of each GPU; 0 leaves it to `gpus.gpu_of`, which knows it by the name
    temp_disk_gib: int = 0
    architecture: str = "amd64"  # or "arm64", as in the label kubernetes.io/arch
    zones: tuple[str, ...] = ()
    price_per_hour: float
    spot_price_per_hour: float | None = None  # None: not sold as spot, or at no known price
    price_source: PriceSource = PriceSource.REGION
    spot_price_source: PriceSource = PriceSource.REGION
    retired: bool = False  # Azure no longer lists it
    restricted: bool = False  # this subscription may not have it here; only a refresh can tell
    estimated: bool = False  # no catalog has it: its figures are a node's, and its price is a guess

    @property
    def full_cpus(self) -> int:
        """The vCPUs that quota counts. A constrained size such as E32-8ds_v5 has 8 to use, and counts as 32."""
        constrained = _CONSTRAINED.match(self.name) if "-" in self.name else None
        if constrained is None:
            return self.cpus
        series, number = constrained.groups()
        return _CPUS_BY_RANK.get(series.upper() + number, int(number))

    def at_prices(self, regular: float | None, spot: float | None, source: PriceSource) -> "VmSize":
        """With those of the two prices that are given."""
        size = self
        if regular is not None:
            size = replace(size, price_per_hour=regular, price_source=source)
        if spot is not None:
            return replace(size, spot_price_per_hour=spot, spot_price_source=source)
        # Azure never charges more for spot than its list price, so an older spot price must not end up above that.
        if source is PriceSource.REGION and (size.spot_price_per_hour or 0) > size.price_per_hour:
            return replace(size, spot_price_per_hour=size.price_per_hour)
        return size


@dataclass(frozen=True)
class Catalog:
    """The sizes of one region, and the day on which their prices were read."""

    region: str
    priced_on: date
    sizes: tuple[VmSize, ...]

    @cached_property
    def _by_name(self) -> dict[str, VmSize]:
        return {size.name.lower(): size for size in self.sizes}

    def get(self, name: str) -> VmSize | None:
        """The size of that name in any letter case, as Azure itself accepts it."""
        return self._by_name.get(name.lower())

    def including(self, sizes: Iterable[VmSize]) -> "Catalog":
        """With those of the sizes that it lacks."""
        added = {size.name.lower(): size for size in sizes if not self.get(size.name)}
        return replace(self, sizes=(*self.sizes, *added.values())) if added else self

    def require(self, name: str) -> VmSize:
        """The size of that name, or an InputError that suggests the nearest."""
        size = self.get(name)
        if size:
            return size
        # Nearly every name has the prefix, which would make any two look alike.
        by_short_name = {key.removeprefix("standard_"): size for key, size in self._by_name.items()}
        nearest = get_close_matches(name.lower().removeprefix("standard_"), by_short_name, n=1)
        advice = f"did you mean {by_short_name[nearest[0]].name}?" if nearest else "`poolcast sizes` lists them"
        raise InputError(f"unknown VM size {name!r} in {self.region}; {advice}")


def normalise_region(region: str) -> str:
    """A region's name as ARM spells it: "East US 2" is "eastus2"."""
    return "".join(region.split()).lower()


def quota_key(family: str) -> str:
    """A quota's name, without the letter case and spaces in which Compute's lists disagree."""
    return "".join(family.split()).lower()


@cache
def builtin_catalog(region: str = BUILTIN_REGION) -> Catalog:
    """The sizes that ship with Poolcast.

    Where the region's own price of a size is not built in, eastus2's stands in, and its source says so.
    """
    region = normalise_region(region)
    with Path(__file__).with_name("sizes.csv").open(encoding="utf-8", newline="") as file:
        sizes = [_read_size(row) for row in csv.DictReader(file)]
    if region != BUILTIN_REGION:
        offers, zones = regional_offers(region), assumed_zones(region)
        sizes = [_in_another_region(size, offers.get(size.name), zones) for size in sizes]
    return Catalog(region, BUILTIN_PRICED_ON, tuple(sizes))


def _in_another_region(size: VmSize, offer: RegionalOffer | None, usual_zones: tuple[str, ...]) -> VmSize:
    if size.retired:
        return size
    source = PriceSource.EASTUS2 if size.price_source is PriceSource.REGION else size.price_source
    zones = usual_zones if offer is None or offer.zones is None else offer.zones
    borrowed = replace(size, zones=zones, price_source=source, spot_price_source=source)
    return borrowed.at_prices(offer.regular, offer.spot, PriceSource.REGION) if offer else borrowed


def _read_size(row: Mapping[str, str]) -> VmSize:
    # A size without zones is one that eastus2 does not list.
    source = PriceSource.REGION if row["zones"] else PriceSource.ELSEWHERE
    return VmSize(
        name=row["name"],
        family=row["family"],
        cpus=int(row["cpus"]),
        memory_mib=int(row["memory_mib"]),
        gpus=int(row["gpus"]),
        gpu_model=row["gpu_model"],
        temp_disk_gib=int(row["temp_disk_gib"]),
        architecture=row["architecture"],
        zones=tuple(row["zones"].split()),
        price_per_hour=float(row["price_per_hour"]),
        spot_price_per_hour=float(row["spot_price_per_hour"]) if row["spot_price_per_hour"] else None,
        price_source=source,
        spot_price_source=source,
        retired=bool(row["retired"]),
    )
