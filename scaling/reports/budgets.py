"""A budget's state in words, for `status`, the report and `cost`."""

import math

from scaling.controller.state.budgets import Budget
from scaling.reports.phrases import dollars


def describe_budget(budget: Budget) -> str:
    spent = f"{budget.owner} has spent {dollars(budget.spent)} of this month's {dollars(budget.dollars)}"
    if budget.is_spent:
        effect = "its jobs get no new nodes" if budget.kind == "team" else "it gets only nodes that commitments pay for"
        return f"{spent}, so {effect}."
    # Rounded down, so that only a budget that is spent shows as 100%.
    percent = math.floor(round(budget.spent / budget.dollars * 100, 6))
    runs_out_at = budget.runs_out_at(budget.pace)
    runs_out = f"it runs out on {runs_out_at:%Y-%m-%d}, and " if runs_out_at else ""
    return f"{spent}, {percent}% of it. At its pace so far {runs_out}the month comes to {dollars(budget.projected)}."
