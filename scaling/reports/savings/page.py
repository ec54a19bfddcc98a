"""The page of `poolcast replay --compare`."""

from itertools import cycle

from scaling.reports.page import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, render
from scaling.reports.savings import charts
from scaling.reports.savings.wording import AUTOSCALER, YOU_PAID, Findings, difference, scores_table


def savings_page(findings: Findings) -> str:
    is_claimed = findings.comparison.saving is not None
    others = findings.others if is_claimed else {}
    if findings.by_regions:
        others = {findings.fleet_title: findings.by_regions.after, **others}
    more_colours = cycle((GREEN, PURPLE, RED, SKY))
    colours = {name: GREY if charts.is_idle_policy(name) else next(more_colours) for name in others}
    colours |= {YOU_PAID: INK, AUTOSCALER: ORANGE, findings.title: BLUE}
    # The first line is drawn on top, and more than three over a month cannot be told apart.
    lines = {**dict(reversed(findings.outcomes.items())), **others}
    # A record has no floor, and does not say what its nodes were doing.
    simulated = {name: outcome for name, outcome in lines.items() if name != YOU_PAID}
    return render(
        "savings.html",
        findings=findings,
        difference=difference,
        others=scores_table(others),
        trade_off=charts.trade_off(simulated, colours) if is_claimed else None,
        overhead=charts.overhead(simulated) if is_claimed else None,
        nodes=charts.over_time(lines, colours, "nodes", "nodes", hidden=others, origin_s=findings.origin_s),
        queue=charts.over_time(lines, colours, "waiting", "waiting jobs", hidden=others, origin_s=findings.origin_s),
    )
