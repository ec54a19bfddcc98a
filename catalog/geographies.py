"""Where Azure's regions are, and which other one to suggest for a VM size that has run out."""

from collections.abc import Collection
from typing import NamedTuple

from catalog.regions import RegionalOffer, regional_offers
from catalog.sizes import BUILTIN_REGION, builtin_catalog

# By part of the world, the regions of each geography: Azure's name for the bounds within which data is kept.
# They are as in Azure's list of regions of September 2025. That lacks Jio's two, which are in India.
_PARTS = (
    (
        "centralus eastus eastus2 northcentralus southcentralus westcentralus westus westus2 westus3",
        "canadacentral canadaeast",
        "mexicocentral",
        "brazilsouth brazilsoutheast",
        "chilecentral",
    ),
    (
        "northeurope westeurope",
        "austriaeast",
        "belgiumcentral",
        "francecentral francesouth",
        "germanynorth germanywestcentral",
        "italynorth",
        "norwayeast norwaywest",
        "polandcentral",
        "spaincentral",
        "swedencentral swedensouth",
        "switzerlandnorth switzerlandwest",
        "uksouth ukwest",
    ),
    (
        "eastasia southeastasia",
        "australiacentral australiacentral2 australiaeast australiasoutheast",
        "centralindia southindia westindia jioindiacentral jioindiawest",
        "indonesiacentral",
        "japaneast japanwest",
        "koreacentral koreasouth",
        "malaysiawest",
        "newzealandnorth",
    ),
    ("israelcentral", "qatarcentral", "southafricanorth southafricawest", "uaecentral uaenorth"),
)
# By region, the numbers of its part of the world and of its geography there.
_PLACES = {
    region: (part, geography)
    for part, geographies in enumerate(_PARTS)
    for geography, regions in enumerate(geographies)
    for region in regions.split()
}
KNOWN_REGIONS = tuple(_PLACES)


class OtherRegion(NamedTuple):
    region: str
    # Dollars an hour, at the priority that was asked about.
    price: float
    zones: tuple[str, ...]
    is_in_same_geography: bool


def other_region(size: str, near: str, *, spot: bool, besides: Collection[str] = ()) -> OtherRegion | None:
    """The nearest that is known to sell the size, and of those the cheapest, and then the one with most zones."""
    found = []
    for region in KNOWN_REGIONS:
        offer = None if region == near or region in besides else _offer(size, region)
        # A price alone does not show that a size can be had: the price list has regions that are closed to most.
        if offer is None or offer.zones is None:
            continue
        price = offer.spot if spot else offer.regular
        if price is not None:
            found.append(OtherRegion(region, price, offer.zones, _PLACES[region] == _PLACES.get(near)))

    def rank(other: OtherRegion) -> tuple[bool, bool, float, int]:
        is_near = near in _PLACES and _PLACES[other.region][0] == _PLACES[near][0]
        return not other.is_in_same_geography, not is_near, other.price, -len(other.zones)

    return min(found, key=rank, default=None)


def _offer(size: str, region: str) -> RegionalOffer | None:
    if region != BUILTIN_REGION:
        return regional_offers(region).get(size)
    known = builtin_catalog().get(size)
    if known is None or known.retired or not known.zones:
        return None
    return RegionalOffer(known.price_per_hour, known.spot_price_per_hour, known.zones)
