"""What the app itself costs a month. Simulated: see `running_cost_meter.py`."""

import json
import subprocess
import sys
from collections.abc import Mapping

from scaling.sandbox.azurite import Azurite

# Live jobs, and the hours that each runs before another takes its place. Jobs of 0 hours never end.
LOADS = {
    "idle": (0, 0),
    "2,000 long jobs": (2000, 0),
    "2,000 jobs of 8 hours": (2000, 8),
    "2,000 jobs of 1 hour": (2000, 1),
}
FLEET_SIZES = (2, 10)
_MONTH_S = 30 * 24 * 3600
# Dollars for one of each, at list prices for Flex Consumption and locally redundant storage, before any free grant.
_PRICES = {
    "gb_seconds": 0.000026,
    "invocations": 0.40 / 1e6,
    "blob_writes": 0.05 / 1e4,
    "blob_reads": 0.004 / 1e4,
    "queue_calls": 0.004 / 1e4,
    "table_calls": 0.00036 / 1e4,
}
_STORAGE_CALLS = ("blob_writes", "blob_reads", "queue_calls", "table_calls")


def _monthly_use(jobs: int, hours: int, clusters: int = 1, *, as_fleet: bool = False) -> dict[str, float]:
    with Azurite(["metered"]) as azurite:
        arguments = [azurite.connection_string_for("metered"), *map(str, (jobs, hours, clusters, int(as_fleet)))]
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.running_cost_meter", *arguments])
    per_second = json.loads(output)
    return {name: per_second.get(name, 0) * _MONTH_S for name in _PRICES}


def _dollars(use: Mapping[str, float]) -> float:
    return sum(use[name] * price for name, price in _PRICES.items())


def compare_idle_fleets() -> None:
    one_cluster = _dollars(_monthly_use(*LOADS["idle"]))
    print(f"| idle clusters | with no fleet | as a fleet | the growth, over one cluster's ${one_cluster:.2f} |")
    print("|--:|--:|--:|--:|")
    for clusters in FLEET_SIZES:
        apart, together = (_dollars(_monthly_use(*LOADS["idle"], clusters, as_fleet=each)) for each in (False, True))
        print(f"| {clusters} | ${apart:.2f} | ${together:.2f} | {(together - apart) / one_cluster:.2f} |", flush=True)


def main() -> None:
    print("| load | invocations | GB-seconds | storage calls | a month |")
    print("|---|--:|--:|--:|--:|")
    for name, load in LOADS.items():
        use = _monthly_use(*load)
        counts = (use["invocations"], use["gb_seconds"], sum(use[each] for each in _STORAGE_CALLS))
        print(
            f"| {name} | {' | '.join(f'{count / 1e6:.2f} M' for count in counts)} | ${_dollars(use):.2f} |", flush=True
        )
    print()
    compare_idle_fleets()
