"""What holding and moving jobs is worth, against `failover`, which does neither. All is simulated."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.runs import FLEXIBLE, PLACEMENT_WORLD, TRACES, Run, chosen, print_verdicts, reference_scores, scores_of
from benchmarks.tables import dollars, print_heading, print_row
from scaling.simulation.setting import FAILOVER


def main(traces: Sequence[str] = TRACES) -> None:
    if not (names := chosen(FLEXIBLE, traces)):
        return
    scores = scores_of(Run(name, PLACEMENT_WORLD) for name in names)
    print_heading("trace", "bill, $", "÷ failover's", "mean wait, s", "÷ failover's", "late", "moves")
    bills, waits = [], []
    for score in scores:
        ours, peer = score.outcome, reference_scores(score.trace, PLACEMENT_WORLD)[FAILOVER]
        bills.append(ours.cost / peer.cost)
        waits.append(ours.mean_wait_s / peer.mean_wait_s)
        bill = dollars(ours.cost), f"{bills[-1]:.3f}"
        wait = f"{ours.mean_wait_s:.1f}", f"{waits[-1]:.3f}"
        print_row(score.trace, *bill, *wait, f"{ours.late_share:.1%}", str(ours.moves))
    print_row("**geometric mean**", "", f"{geometric_mean(bills):.3f}", "", f"{geometric_mean(waits):.3f}", "", "")
    print_verdicts(scores)
