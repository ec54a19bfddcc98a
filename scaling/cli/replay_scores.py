"""Each policy's scores from `poolcast replay`, for the terminal and as JSON."""

from scaling.cli.tables import format_table, wrapped
from scaling.planner.wording import counted
from scaling.reports.phrases import dollars, minutes, with_caveat
from scaling.simulation.replay import ReplayOutcome

_PARTS_OF_COST = {"COST": "cost", "OVERHEAD": "overspend", "BOOTING": "transit", "IDLE": "idle", "UNUSED": "stranded"}


def scores_document(outcomes: dict[str, ReplayOutcome]) -> dict[str, object]:
    """The first policy's scores, and those of all if there are several."""
    scores = [{"policy": name, **_scores(outcome)} for name, outcome in outcomes.items()]
    return {**scores[0], **({"policies": scores} if len(scores) > 1 else {})}


def _scores(outcome: ReplayOutcome) -> dict[str, float]:
    fields = ["cost", "floor", "overspend", "mean_wait_s", "p95_wait_s"]
    fields += ["transit", "idle", "stranded", "jobs", "lost", "refusals", "jobs_evicted", "moves"]
    fields += ["transfer", "transfers"]
    scores = {field: round(getattr(outcome, field), 2) for field in fields}
    if outcome.late_share is not None:
        scores["late_share"] = round(outcome.late_share, 4)
        scores["mean_allowed_wait_s"] = round(outcome.mean_allowed_wait_s, 2)
    return scores


def scores_lead(outcomes: dict[str, ReplayOutcome], caveat: str | None, worth: str | None = None) -> str:
    """`worth` is a sentence on what the other regions are worth."""
    policy, first = next(iter(outcomes.items()))
    lead = (
        f"Simulated: under {policy}, {counted(first.jobs, 'job')} would cost {dollars(first.cost)}, with a mean wait "
        f"of {minutes(first.mean_wait_s)}. `--compare` sets that against the cluster autoscaler."
    )
    return wrapped(with_caveat(f"{lead} {worth}" if worth else lead, caveat))


def scores_summary(outcomes: dict[str, ReplayOutcome]) -> str:
    first, lines = next(iter(outcomes.values())), []
    for name, each in outcomes.items():
        if each.refusals or each.jobs_evicted:
            lost = f"{counted(each.jobs_evicted, 'eviction')} of a job undid work worth {dollars(each.lost)}"
            lines.append(wrapped(f"{name}: {counted(each.refusals, 'request')} refused; {lost}.", rest="  "))
        if each.late_share is not None and each.mean_allowed_wait_s:
            left_out = f"the mean wait leaves out {minutes(each.mean_allowed_wait_s)} that jobs allowed"
            lines.append(
                wrapped(f"{name}: {left_out}; {each.late_share:.1%} of those that allow a wait were late.", rest="  ")
            )
        if each.moves:
            lines.append(f"{name}: {counted(each.moves, 'move')} of a job to a cheaper node.")
    has_transfers = any(each.transfers for each in outcomes.values())
    parts = _PARTS_OF_COST | ({"TRANSFER": "transfer"} if has_transfers else {})
    columns = ("POLICY", *parts, "MEAN WAIT", "P95 WAIT")
    rows = [
        (
            name,
            *(dollars(getattr(each, part)) for part in parts.values()),
            *map(minutes, (each.mean_wait_s, each.p95_wait_s)),
        )
        for name, each in outcomes.items()
    ]
    key = (
        f"What the jobs themselves requested is worth {dollars(first.floor)} at the best prices. OVERHEAD is the rest "
        "of the cost: nodes starting or being deleted (BOOTING), empty nodes (IDLE), and spare room or a higher price "
        "on busy nodes (UNUSED)."
    )
    if has_transfers:
        key += " It also has the fees for starting jobs away from their data (TRANSFER)."
    paragraphs = ["\n".join(lines), format_table(columns, rows, right=columns[1:]), wrapped(key)]
    return "\n\n".join(filter(None, paragraphs))
