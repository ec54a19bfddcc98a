"""What a case will cost, before anybody agrees to it."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from catalog.prices import PriceSource
from scaling.config.fetched_prices import local_catalog
from scaling.provisioning_bench.matrix import Case
from scaling.provisioning_bench.removal import REMOVAL_TIMEOUT

# A guess, for the estimate alone.
USUAL_STEP = timedelta(minutes=5)
_HOUR = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class Cost:
    """US dollars for the VMs, at the prices of the case's region."""

    peak_per_hour: float
    likely: float
    # If every step takes the whole timeout, and the full pool then takes as long to delete as is waited for.
    if_all_time_out: float
    price_source: PriceSource


def cost_of(case: Case, timeout: timedelta) -> Cost:
    size = local_catalog(case.region).require(case.vm_size)
    price = case.offering.price_per_hour(size)
    # A node is paid for through the whole step that adds it, and the whole step that removes it.
    node_steps = sum(max(counts) for counts in pairwise([0, *case.counts_up, *case.counts_down]))
    return Cost(
        peak_per_hour=price * case.nodes,
        likely=price * node_steps * (min(USUAL_STEP, timeout) / _HOUR),
        if_all_time_out=price * ((node_steps * timeout + case.nodes * REMOVAL_TIMEOUT) / _HOUR),
        price_source=case.offering.price_source(size),
    )
