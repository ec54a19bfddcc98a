"""Where a price comes from, and what to say beside a figure that rests on one which is not the region's own."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

_MOST_SIZES_NAMED = 3


class PriceSource(StrEnum):
    # From the configuration.
    OWN = "own"
    # Azure's list price in the catalog's region.
    REGION = "region"
    # eastus2's list price, in a region whose own is not known.
    EASTUS2 = "eastus2"
    # The list price of another US region, for a size that eastus2 does not sell.
    ELSEWHERE = "elsewhere"
    # eastus2's list price, because nothing says which region the cluster is in.
    NO_REGION = "no_region"
    # The regular price, for a spot node of a size that has no spot price.
    REGULAR = "regular"
    # Worked out from a node's hardware, so that limits and budgets count something.
    GUESS = "guess"
    # Not even the hardware is known, so the price counts as 0.
    NONE = "none"

    @property
    def is_unknown(self) -> bool:
        return self in (PriceSource.GUESS, PriceSource.NONE)


_REMARKS = {
    PriceSource.EASTUS2: "eastus2's price",
    PriceSource.ELSEWHERE: "another region's price",
    PriceSource.NO_REGION: "eastus2's price",
    PriceSource.REGULAR: "the regular price",
    PriceSource.GUESS: "a guessed price",
    PriceSource.NONE: "without the node's price",
}
_CAVEATS = {
    PriceSource.NO_REGION: "Prices are eastus2's, since the cluster's region is not known; give it with `--region`.",
    PriceSource.EASTUS2: "The price of {sizes} in {region} is not known, so eastus2's is used.",
    PriceSource.ELSEWHERE: "The price of {sizes} in {region} is not known, so another region's is used.",
    PriceSource.REGULAR: "No spot price is known for {sizes}, so the regular one is used.",
    PriceSource.GUESS: "No price is known for {sizes}, so totals count a guess; give one under `sizes:`.",
    PriceSource.NONE: "No price is known for {sizes}, so totals leave such nodes out; give one under `sizes:`.",
}


def hourly(dollars: float, source: PriceSource) -> str:
    """As in "$3.67 an hour (eastus2's price)", or "an unknown price"."""
    if source.is_unknown:
        return "an unknown price"
    return f"${dollars:,.2f} an hour{remark_on(source)}"


def remark_on(source: PriceSource) -> str:
    """What follows a figure that rests on such a price. It is empty for the user's and the region's."""
    return f" ({_REMARKS[source]})" if source in _REMARKS else ""


def price_caveat(region: str, prices: Iterable[tuple[str, PriceSource]]) -> str | None:
    """The sentences for a figure that rests on these sizes' prices. `None` if each is the user's or the region's."""
    names_by_source: dict[PriceSource, set[str]] = defaultdict(set)
    for size_name, source in prices:
        names_by_source[source].add(size_name)
    sentences = [
        sentence.format(region=region, sizes=_some_of(sorted(names_by_source[source])))
        for source, sentence in _CAVEATS.items()
        if source in names_by_source
    ]
    return " ".join(sentences) or None


def _some_of(names: list[str]) -> str:
    more = len(names) - _MOST_SIZES_NAMED
    return ", ".join(names[:_MOST_SIZES_NAMED]) + (f" and {more} more" if more > 0 else "")
