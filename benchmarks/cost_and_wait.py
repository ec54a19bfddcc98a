"""What `auto` costs and how long its jobs wait, against the cluster autoscaler and a model of it. All is simulated."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor

from benchmarks.generated import GENERATORS
from benchmarks.runs import (
    OUTAGE_WORLDS,
    RECORDED,
    TRACES,
    UNTUNED,
    Reference,
    Run,
    Score,
    chosen,
    load,
    print_verdicts,
    published,
    refereed,
    reference_scores,
    scores_of,
    world_file,
)
from benchmarks.tables import change, dollars, print_heading, print_row
from scaling.config.configuration import Configuration
from scaling.simulation.cluster import Event
from scaling.simulation.replay import simulate
from scaling.simulation.setting import in_world

# How far a reference policy's bill or mean wait may be from its published score.
_TOLERANCE = 0.1


def _bill_and_wait(scores: Sequence[Score], rivals: Mapping[str, Reference], rival: str) -> None:
    print_heading("trace", "bill, $", f"{rival}, $", "change", "mean wait, s", f"{rival}, s", "change")
    bills, waits = [], []
    for each in scores:
        ours, theirs = each.outcome, rivals[each.trace]
        bills.append(ours.cost / theirs.cost)
        waits.append(ours.mean_wait_s / theirs.mean_wait_s)
        bill = dollars(ours.cost), dollars(theirs.cost), change(bills[-1:])
        print_row(each.trace, *bill, f"{ours.mean_wait_s:.1f}", f"{theirs.mean_wait_s:.1f}", change(waits[-1:]))
    print_row("**geometric mean**", "", "", change(bills), "", "", change(waits))


_OVERSPEND_COLUMNS = ("overhead against the model's", "against the best reference policy's")


def _overspend_changes(scores: Sequence[Score]) -> tuple[str, str]:
    return (
        change(each.outcome.overspend / each.default.overspend for each in scores),
        change(each.outcome.overspend / each.hindsight for each in scores),
    )


def _against_the_model(scores: Sequence[Score]) -> None:
    _bill_and_wait(scores, {each.trace: each.default for each in scores}, "the model's")
    print()
    print_heading("trace", "booting, $", "idle, $", "unused, $", *_OVERSPEND_COLUMNS)
    for each in scores:
        parts = each.outcome.transit, each.outcome.idle, each.outcome.stranded
        print_row(each.trace, *map(dollars, parts), *_overspend_changes([each]))
    print_row("**geometric mean**", "", "", "", *_overspend_changes(scores))


def _against_the_real_program(scores: Sequence[Score]) -> None:
    real = {row["trace"]: each for row, each in published("cluster-autoscaler.csv")}
    if measured := [each for each in scores if each.trace in real]:
        print()
        _bill_and_wait(measured, real, "the real program's")


def recorded(traces: Sequence[str] = TRACES) -> None:
    _where_nothing_runs_out(chosen(RECORDED, traces))


def untuned(traces: Sequence[str] = TRACES) -> None:
    """The same on traces that no setting was chosen by, to show how much of the gain carries over."""
    _where_nothing_runs_out(chosen(UNTUNED, traces))


def _where_nothing_runs_out(names: Sequence[str]) -> None:
    if not names:
        return
    scores = scores_of(map(Run, names))
    _against_the_model(scores)
    _against_the_real_program(scores)
    print_verdicts(scores)


def outages(traces: Sequence[str] = TRACES) -> None:
    names = chosen(dict.fromkeys(name for its in OUTAGE_WORLDS.values() for name in its), traces)
    if runs := [Run(name, world) for world, its in OUTAGE_WORLDS.items() for name in its if name in names]:
        scores = scores_of(runs)
        _against_the_peer(scores)
        print_verdicts(scores)


def _against_the_peer(scores: Sequence[Score]) -> None:
    def changes(some: Sequence[Score]) -> list[str]:
        return [
            change(each.outcome.cost / each.peer.cost for each in some),
            change(each.outcome.mean_wait_s / each.peer.mean_wait_s for each in some),
            change(each.outcome.overspend / each.peer.overspend for each in some),
            change(each.outcome.overspend / each.hindsight for each in some),
            change(each.outcome.cost / each.default.cost for each in some),
            change(each.outcome.mean_wait_s / each.default.mean_wait_s for each in some),
        ]

    against = ("bill against the peer's", "wait", "overhead", "overhead against the best reference policy's")
    print_heading("run", "bill, $", "mean wait, s", *against, "bill against the model's", "wait")
    for kind in ("scarce", "spot"):
        if some := [each for each in scores if each.run.world.endswith(kind)]:
            for each in some:
                print_row(
                    str(each.run), dollars(each.outcome.cost), f"{each.outcome.mean_wait_s:.1f}", *changes([each])
                )
            print_row(f"**geometric mean, {kind}**", "", "", *changes(some))


def _deviation(name: str, policy: str) -> tuple[dict[str, float], str]:
    """How far each figure is from the published one, as a share of it, and the referee's verdict."""
    jobs, world = load(name)
    events: list[Event] = []
    outcome = simulate(jobs, world, in_world(world, Configuration()).scaler(policy, jobs), log=events.append)
    theirs = reference_scores(name)[policy]
    gaps = {"bill": outcome.cost / theirs.cost - 1, "mean wait": outcome.mean_wait_s / theirs.mean_wait_s - 1}
    return gaps, refereed(name, world_file(jobs), events, outcome, "--baseline")


def references(traces: Sequence[str] = TRACES) -> None:
    """How far this simulator's reference policies are from the scores that come with the recorded traces."""
    if not (runs := [(name, policy) for name in chosen(RECORDED, traces) for policy in reference_scores(name)]):
        return
    with ProcessPoolExecutor() as workers:
        results = dict(zip(map(" ".join, runs), workers.map(_deviation, *zip(*runs, strict=True)), strict=True))
    faults = [f"{run}: {verdict}" for run, (_, verdict) in results.items() if verdict != "accepted"]
    print(f"Referee: {len(runs) - len(faults)} of {len(runs)} logs accepted")
    for figure in ("bill", "mean wait"):
        ranked = sorted(((gaps[figure], run) for run, (gaps, _) in results.items()), key=lambda gap: -abs(gap[0]))
        far = [f"{run}: {figure} {gap:+.1%}" for gap, run in ranked if abs(gap) > _TOLERANCE]
        furthest = ", ".join(f"{run} {gap:+.1%}" for gap, run in ranked[:4])
        print(f"{figure}: {len(runs) - len(far)} of {len(runs)} within {_TOLERANCE:.0%}; furthest: {furthest}")
        faults += far
    if faults:
        raise SystemExit("\n".join(faults))


def generated(traces: Sequence[str] = TRACES) -> None:
    if names := chosen(GENERATORS, traces):
        _against_the_model(scores_of(map(Run, names)))
