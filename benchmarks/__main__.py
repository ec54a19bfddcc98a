"""Prints the tables of docs/benchmarks.md. Name some of them to run only those."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from benchmarks import (
    cost_and_wait,
    decision_speed,
    fleet_speed,
    forecast_error,
    forecast_speed,
    import_time,
    installed_size,
    placement,
    prometheus_month,
    running_cost,
    sensitivity,
)
from benchmarks.runs import PLACEMENT_WORLDS, TRACES, recorded_traces


def _forecast_error() -> None:
    traces = recorded_traces()
    if traces:
        forecast_error.main(traces)
    else:
        print("Skipped: the recorded traces are not in ../shared/data/traces.")


def _alone(module: str) -> None:
    """Runs in a process of its own, which earlier tables have not warmed or grown."""
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], check=True)


REPLAYS: Mapping[str, Callable[[Sequence[str]], None]] = {
    "recorded": cost_and_wait.recorded,
    "untuned": cost_and_wait.untuned,
    "outages": cost_and_wait.outages,
    "placement": placement.main,
    "references": cost_and_wait.references,
    "generated": cost_and_wait.generated,
    "noise": sensitivity.noise,
    "placement-noise": sensitivity.placement_noise,
    "ingredients": sensitivity.ingredients,
    "wait-worth": sensitivity.wait_worth,
}
# Those of them that `--worlds` applies to.
IN_WORLDS: Mapping[str, Callable[[Sequence[str], Sequence[str]], None]] = {
    "placement": placement.main,
    "placement-noise": sensitivity.placement_noise,
}
OTHERS: Mapping[str, Callable[[], object]] = {
    "decision": decision_speed.main,
    "fleet-speed": fleet_speed.main,
    "import": import_time.main,
    "size": installed_size.main,
    "running-cost": running_cost.main,
    "forecast-error": _forecast_error,
    "forecast-speed": forecast_speed.main,
    "prometheus": prometheus_month.main,
    "scheduler": partial(_alone, "scheduler_agreement"),
    "watch": partial(_alone, "kubernetes_watch"),
    "cycle": partial(_alone, "cycle_speed"),
    "allowance": partial(_alone, "shared_allowance"),
    "spread": partial(_alone, "spread_speed"),
    "fallback": partial(_alone, "fallback"),
    "burst": partial(_alone, "burst"),
}


def main() -> None:
    tables = [*REPLAYS, *OTHERS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    parser.add_argument(
        "--traces",
        nargs="+",
        choices=TRACES,
        default=TRACES,
        metavar="TRACE",
        help=f"replay only some of {', '.join(TRACES)}",
    )
    parser.add_argument(
        "--worlds",
        nargs="+",
        choices=PLACEMENT_WORLDS,
        metavar="WORLD",
        help=f"some of {', '.join(PLACEMENT_WORLDS)} (default: all for placement, the first for placement-noise)",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.tables if name not in tables]:
        parser.error(f"there is no table {unknown[0]}; the choices are {', '.join(tables)}")
    for name in arguments.tables or tables:
        print(f"\n## {name}\n", flush=True)
        if arguments.worlds and name in IN_WORLDS:
            IN_WORLDS[name](arguments.traces, list(dict.fromkeys(arguments.worlds)))
        elif name in REPLAYS:
            REPLAYS[name](arguments.traces)
        else:
            OTHERS[name]()


if __name__ == "__main__":
    main()
