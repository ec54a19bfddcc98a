"""The part of `poolcast cost` that is about a fleet. Its transfers are never added to its rent."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from scaling.cli.tables import format_table, wrapped
from scaling.planner.wording import counted
from scaling.reports.fleets.costs import TRANSFERS_CAVEAT, CostRow, FleetCosts
from scaling.reports.phrases import dollars

_FIGURES = ("RENT", "TRANSFERS (ESTIMATE)")


def fleet_text(fleet: FleetCosts, most: int | None) -> str:
    lead = (
        f"Fleet {fleet.name}: {dollars(fleet.rent.dollars)} in rent, and about {dollars(fleet.transfer_dollars)} for "
        f"{counted(len(fleet.transfers), 'transfer')}. {TRANSFERS_CAVEAT}"
    )
    teams = fleet.teams()
    if most and len(teams) > most:
        rest = teams[most:]
        sums = sum(row.dollars for row in rest), sum(row.transfer_dollars for row in rest)
        teams[most:] = [CostRow(f"({len(rest)} more)", *sums)]
    teams += [CostRow(f"({what})", amount, 0) for what, amount in fleet.rent.overhead().items()]
    return f"{wrapped(lead)}\n{_table('CLUSTER', fleet.clusters())}\n\n{_table('TEAM', teams)}"


def _table(heading: str, rows: list[CostRow]) -> str:
    cells = [(row.name, dollars(row.dollars), dollars(row.transfer_dollars)) for row in rows]
    return format_table((heading, *_FIGURES), cells, right=_FIGURES)


def fleet_document(fleet: FleetCosts) -> dict[str, Any]:
    def listed(key: str, rows: list[CostRow]) -> list[dict[str, Any]]:
        return [
            {key: row.name, "dollars": row.dollars, "estimated_transfer_dollars": row.transfer_dollars} for row in rows
        ]

    return {
        "fleet": fleet.name,
        "dollars": fleet.rent.dollars,
        "transfers": len(fleet.transfers),
        "estimated_transfer_dollars": fleet.transfer_dollars,
        "clusters": listed("cluster", fleet.clusters()),
        "teams": listed("team", fleet.teams()),
        "budgets": [
            {
                "team": budget.name if budget.kind == "team" else None,
                "monthly_budget": budget.dollars,
                "spent_this_month": budget.spent,
                "projected": budget.projected,
            }
            for budget in fleet.budgets
        ],
    }


def transfer_rows(fleet: FleetCosts) -> Iterator[dict[str, object]]:
    """For the CSV, whose column `dollars` is rent alone."""
    amounts: dict[tuple[str, str], float] = defaultdict(float)
    for each in fleet.transfers:
        amounts[each.cluster, each.team] += each.dollars
    for (cluster, team), amount in amounts.items():
        figures = {"amount": round(amount, 4), "unit": "dollars"}
        yield {"cluster": cluster, "kind": "estimated transfer", "team": team, "name": fleet.name, **figures}
