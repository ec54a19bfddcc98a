"""What luck, each part of `auto` and its one setting do to the bill and the wait, over several shifts of each run."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.runs import FLEXIBLE, OUTAGE_WORLDS, PLACEMENT_WORLDS, RECORDED, TRACES, Run, Variant, chosen, replay
from benchmarks.tables import change, print_heading, print_row
from scaling.model.tuning import Part
from scaling.simulation.setting import AKS_DEFAULT, AKS_SPOT, FAILOVER

SHIFTS = (0, 1, 2)
# Each part is tried on a run in which it has something to do.
_RUNS_OF_PARTS = {
    Part.DEFERRAL: Run("bursts-of-seconds"),
    Part.SPARES: Run("mag"),
    Part.FIRST_IDLING: Run("hourly", jobs=120),
    Part.UNUSED_ROOM: Run("julia-ci", jobs=1500),
    Part.CLOSING: Run("mag"),
    Part.AVOIDING: Run("surf"),
    Part.CALENDAR: Run("julia-ci", jobs=1500),
    Part.DRAINING: Run("thetagpu", "gpu-spot", 500),
    Part.WAITING_FOR_CHEAPER: Run("thetagpu", "gpu-spot", 500),
}
_RUNS_OF_WAIT_WORTH = (Run("rnaseq"), Run("short-pipeline"), Run("itp08", jobs=500))


def _bill_and_mean_wait(run: Run, variant: Variant) -> tuple[float, float]:
    outcome = replay(run, variant)
    return outcome.cost, outcome.mean_wait_s


class _Comparison(NamedTuple):
    run: Run
    variant: Variant
    against: Variant


def _ratios(comparisons: Sequence[_Comparison]) -> dict[_Comparison, NDArray[np.float64]]:
    """For each comparison and shift, the ratios of the bills and of the mean waits. Both sides have the same shift."""
    tasks = {
        (run._replace(shift=shift), variant): None
        for run, *variants in comparisons
        for variant in variants
        for shift in SHIFTS
    }
    with ProcessPoolExecutor() as workers:
        results = dict(zip(tasks, workers.map(_bill_and_mean_wait, *zip(*tasks, strict=True)), strict=True))

    def by_shift(run: Run, variant: Variant) -> NDArray[np.float64]:
        return np.array([results[run._replace(shift=shift), variant] for shift in SHIFTS])

    return {each: by_shift(each.run, each.variant) / by_shift(each.run, each.against) for each in comparisons}


def _with_noise(ratios: NDArray[np.float64]) -> list[str]:
    """The mean change of the bill and of the wait over the shifts, each with half of its range."""
    return [f"{change(column)} ± {50 * np.ptp(column):.0f}" for column in ratios.T]


def _mean_by_shift(ratios: Iterable[NDArray[np.float64]]) -> NDArray[np.float64]:
    means: NDArray[np.float64] = np.exp(np.log(list(ratios)).mean(axis=0))
    return means


def noise(traces: Sequence[str] = TRACES) -> None:
    """How much of `auto`'s gain over its peer is luck."""
    names = chosen(RECORDED, traces)
    runs = [Run(name) for name in names]
    runs += [Run(name, world) for world, its in OUTAGE_WORLDS.items() for name in its if name in names]
    if not runs:
        return
    peers = {run: AKS_SPOT if run.world.endswith("spot") else AKS_DEFAULT for run in runs}
    ratios = _ratios([_Comparison(run, Variant(), Variant(peer)) for run, peer in peers.items()])
    print_heading("run", "bill against the peer's", "mean wait")
    for kind in ("", "scarce", "spot"):
        alike = {each.run: ratio for each, ratio in ratios.items() if each.run.world.partition("-")[2] == kind}
        for run, ratio in alike.items():
            print_row(str(run), *_with_noise(ratio))
        if len(alike) > 1:
            print_row("**geometric mean**", *_with_noise(_mean_by_shift(alike.values())))


def placement_noise(traces: Sequence[str] = TRACES, worlds: Sequence[str] = PLACEMENT_WORLDS[:1]) -> None:
    names = chosen(FLEXIBLE, traces)
    runs = [Run(name, world) for world in worlds for name in names]
    if not runs:
        return
    ratios = _ratios([_Comparison(run, Variant(), Variant(FAILOVER)) for run in runs])
    print_heading("run", "bill against failover's", "mean wait")
    for world in worlds:
        alike = {each.run: ratio for each, ratio in ratios.items() if each.run.world == world}
        for run, ratio in alike.items():
            print_row(str(run), *_with_noise(ratio))
        print_row("**geometric mean**", *_with_noise(_mean_by_shift(alike.values())))


def ingredients(traces: Sequence[str] = TRACES) -> None:
    names = chosen(dict.fromkeys(run.trace for run in _RUNS_OF_PARTS.values()), traces)
    parts = {part: run for part, run in _RUNS_OF_PARTS.items() if run.trace in names}
    if not parts:
        return
    ratios = _ratios([_Comparison(run, Variant(without=part), Variant()) for part, run in parts.items()])
    print_heading("turned off", "run", "bill", "mean wait")
    for comparison, ratio in ratios.items():
        print_row(str(comparison.variant.without), str(comparison.run), *_with_noise(ratio))


def wait_worth(traces: Sequence[str] = TRACES) -> None:
    names = chosen((run.trace for run in _RUNS_OF_WAIT_WORTH), traces)
    runs = [run for run in _RUNS_OF_WAIT_WORTH if run.trace in names]
    if not runs:
        return
    variants = [Variant(wait_worth=value) for value in (0, 2, 32)]
    ratios = _ratios([_Comparison(run, variant, Variant()) for variant in variants for run in runs])
    print(f"On {', '.join(map(str, runs))}:\n")
    print_heading("`wait_worth`", "bill", "mean wait")
    for variant in variants:
        mean = _mean_by_shift(ratios[_Comparison(run, variant, Variant())] for run in runs)
        print_row(str(variant.wait_worth), *_with_noise(mean))
