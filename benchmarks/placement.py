"""What holding jobs, moving them and choosing their region are worth. All is simulated.

The peer is `failover`, which takes the cheapest node to be had in any region, and neither holds nor moves. The model of
the cluster autoscaler sees only home, and uses spot where the world has it.
"""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.runs import (
    FLEXIBLE,
    PLACEMENT_WORLDS,
    TRACES,
    Run,
    Score,
    chosen,
    print_verdicts,
    reference_scores,
    scores_of,
)
from benchmarks.tables import dollars, print_heading, print_row
from scaling.simulation.setting import FAILOVER

_RATIOS = ("bill ÷ failover's", "wait ÷ failover's", "bill ÷ the model's", "wait ÷ the model's")


def main(traces: Sequence[str] = TRACES, worlds: Sequence[str] = PLACEMENT_WORLDS) -> None:
    names = chosen(FLEXIBLE, traces)
    if not names:
        return
    scores = scores_of(Run(name, world) for world in worlds for name in names)
    print_heading("run", "bill, $", "mean wait, s", *_RATIOS, "late", "moves", "transfers")
    for world in worlds:
        in_world = [score for score in scores if score.run.world == world]
        for score in in_world:
            ours = score.outcome
            counts = f"{ours.late_share or 0:.1%}", str(ours.moves), str(ours.transfers)
            print_row(str(score.run), dollars(ours.cost), f"{ours.mean_wait_s:.1f}", *_mean_ratios([score]), *counts)
        print_row(f"**geometric mean, {world}**", "", "", *_mean_ratios(in_world), "", "", "")
    print_verdicts(scores)


def _mean_ratios(scores: Sequence[Score]) -> list[str]:
    return [f"{geometric_mean(column):.3f}" for column in zip(*map(_ratios, scores), strict=True)]


def _ratios(score: Score) -> tuple[float, ...]:
    ours, failover = score.outcome, reference_scores(score.trace, score.run.world)[FAILOVER]
    return (
        ours.cost / failover.cost,
        ours.mean_wait_s / failover.mean_wait_s,
        ours.cost / score.peer.cost,
        ours.mean_wait_s / score.peer.mean_wait_s,
    )
