"""`poolcast cost`: who spent what."""

import argparse
import json
from collections.abc import Iterator
from typing import Any, Literal, get_args

from catalog.errors import InputError
from scaling.cli.arguments import WHEN, add_json_argument
from scaling.cli.connection import add_scope_arguments, connected
from scaling.cli.fleet_cost import fleet_document, fleet_text, transfer_rows
from scaling.cli.tables import format_table, warn, wrapped, write_csv
from scaling.controller.state.budgets import month_start
from scaling.reports.budgets import describe_budget
from scaling.reports.costs import NO_NAME, NO_TEAM, Dimension, overhead_of
from scaling.reports.period import parse_start, parse_time
from scaling.reports.phrases import dollars
from scaling.reports.statement import CommitmentUse, Statement, read_statement

_MAX_ROWS = 20
_HEADINGS = {"team": "TEAM", "group": "GROUP", "name": "JOB NAME", "cluster": "CLUSTER"}
_PARTS = ("dollars", "unused_dollars", "idle_dollars", "unattributed_dollars", "settled_dollars", "covered_dollars")
_CSV_COLUMNS = ("since", "until", "cluster", "group", "kind", "team", "name", "dollars", "amount", "unit", "prepaid")
_CSV_DECIMALS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by",
        choices=(*get_args(Dimension), "cluster"),
        default="team",
        help="what each row is: a team, a group of pools, a job name or a cluster (default: %(default)s)",
    )
    parser.add_argument(
        "--since", metavar="WHEN", help=f"the period's start: {WHEN} (default: the start of the month that it ends in)"
    )
    parser.add_argument("--until", metavar="WHEN", help="the period's end, in the same forms (default: now)")
    parser.add_argument("--all", action="store_true", help=f"list every row (default: the {_MAX_ROWS} that cost most)")
    form = parser.add_mutually_exclusive_group()
    add_json_argument(form, "all the breakdowns, the commitments' use and the budgets")
    form.add_argument("--csv", action="store_true", help="print CSV instead: a row for each group, team and job name")
    add_scope_arguments(parser, "all")


def run(arguments: argparse.Namespace) -> int:
    with connected(arguments) as app:
        now = app.clock.now()
        until = min(parse_time(arguments.until, now, "--until"), now) if arguments.until else None
        # A period that ends as a month begins is the month before.
        usual_start = month_start(until - until.resolution if until else now)
        since = parse_start(arguments.since, now, "--since") if arguments.since else usual_start
        if until and until <= since:
            raise InputError("--until: should be after --since")
        statement = read_statement(app, arguments.cluster, since, until)
    if statement.kept_since:
        warn(f"spend from before {statement.kept_since:%Y-%m-%d} is no longer kept, and is missing from these figures")
    if arguments.json:
        print(json.dumps(_document(statement), indent=2))
    elif arguments.csv:
        if statement.price_caveat:
            warn(statement.price_caveat)
        period = {"since": statement.since.isoformat(), "until": statement.until.isoformat()}
        write_csv(_CSV_COLUMNS, [period | row for row in _csv_rows(statement)])
    else:
        _print(statement, arguments)
    return 0


def _print(statement: Statement, arguments: argparse.Namespace) -> None:
    costs, clusters = statement.costs, list(statement.by_cluster)
    who = f"Cluster {clusters[0]} has" if len(clusters) == 1 else f"The {len(clusters)} clusters have"
    beyond = " beyond commitments" if statement.commitments else ""
    period = f"since {statement.since:%Y-%m-%d %H:%M}"
    if arguments.until:
        period = f"from {statement.since:%Y-%m-%d %H:%M} until {statement.until:%Y-%m-%d %H:%M}"
    idle = ""
    # A settlement is of busy and empty hours alike, so the share is of what was metered.
    metered = costs.dollars - costs.settled_dollars
    if costs.dollars and metered > 0:
        idle = f", {costs.idle_dollars / metered:.0%} of it while they were empty or starting"
    print(wrapped(f"{who} spent {dollars(costs.dollars)} on nodes{beyond} {period} UTC{idle}."))
    if statement.price_caveat:
        print(wrapped(statement.price_caveat))
    if costs.covered_dollars:
        print(wrapped(f"Commitments paid for nodes that would have cost another {dollars(costs.covered_dollars)}."))
    budgets = [(cluster, budget) for cluster, alike in statement.budgets.items() for budget in alike]
    budgets += [("", budget) for fleet in statement.fleets for budget in fleet.budgets]
    for cluster, budget in sorted(budgets, key=lambda pair: (not pair[1].is_spent, not pair[1].is_nearly_spent)):
        text = describe_budget(budget)
        text = f"In {cluster}, {text}" if cluster and len(clusters) > 1 else text[0].upper() + text[1:]
        print(wrapped(text, "!! " if budget.is_spent or budget.is_nearly_spent else "", "   "))
    # A fleet's own tables are by cluster and by team.
    is_one_fleet = any(len(fleet.by_cluster) == len(clusters) for fleet in statement.fleets)
    if costs.dollars and not (is_one_fleet and arguments.by in ("cluster", "team")):
        print(f"\n{_table(statement, arguments.by, None if arguments.all else _MAX_ROWS)}")
    for fleet in statement.fleets:
        print(f"\n{fleet_text(fleet, None if arguments.all else _MAX_ROWS)}")
    if statement.commitments:
        print(f"\n{_commitments_table(statement)}")


def _table(statement: Statement, dimension: Dimension | Literal["cluster"], most: int | None) -> str:
    costs = statement.costs
    if dimension == "cluster":
        rows = sorted(((name, each.dollars) for name, each in statement.by_cluster.items()), key=lambda row: -row[1])
    else:
        rows = list(costs.by(dimension).items())
        if most and len(rows) > most:
            rows[most:] = [(f"({len(rows) - most} more)", sum(amount for _, amount in rows[most:]))]
        rows += [(f"({what})", amount) for what, amount in costs.overhead().items()]
    cells = [(name, dollars(amount), f"{amount / costs.dollars:.0%}") for name, amount in rows]
    return format_table((_HEADINGS[dimension], "COST", "SHARE"), cells, right=("COST", "SHARE"))


def _commitments_table(statement: Statement) -> str:
    def row(use: CommitmentUse) -> tuple[str, str, str, str | None, str | None]:
        used, unused = (dollars(n) if use.unit == "dollars" else f"{n:,.1f} {use.unit}" for n in (use.used, use.unused))
        name = f"{use.name} of {use.cluster}" if use.cluster and len(statement.by_cluster) > 1 else use.name
        share = f"{use.used / (use.used + use.unused):.0%}" if use.used or use.unused else None
        lost = use.dollars(use.unused)
        return name, used, unused, share, None if lost is None else dollars(lost)

    headers = ("COMMITMENT", "USED", "UNUSED", "SHARE USED", "PAID FOR NOTHING")
    return format_table(headers, map(row, statement.commitments), right=headers[1:])


def _csv_rows(statement: Statement) -> Iterator[dict[str, object]]:
    """The column `dollars` adds up to the spend. What the commitments themselves cost is in `prepaid`."""
    for cluster, costs in statement.by_cluster.items():
        for charge in costs.charges:
            names = {"group": charge.group, "team": charge.team or NO_TEAM, "name": charge.name or NO_NAME}
            yield {"cluster": cluster, "kind": "job", **names, "dollars": _figure(charge.dollars)}
        for group in costs.groups:
            for kind, amount in overhead_of(group).items():
                yield {"cluster": cluster, "group": group.group, "kind": kind, "dollars": _figure(amount)}
    for fleet in statement.fleets:
        yield from transfer_rows(fleet)
    for use in statement.commitments:
        for kind, amount in (("commitment used", use.used), ("commitment unused", use.unused)):
            figures = {"amount": _figure(amount), "unit": use.unit, "prepaid": _figure(use.dollars(amount))}
            yield {"cluster": use.cluster, "kind": kind, "name": use.name, **figures}


def _figure(amount: float | None) -> float | None:
    return None if amount is None else round(amount, _CSV_DECIMALS) + 0.0


def _document(statement: Statement) -> dict[str, Any]:
    costs, by_cluster = statement.costs, statement.by_cluster
    return {
        "cluster": next(iter(by_cluster)) if len(by_cluster) == 1 else None,
        "since": statement.since.isoformat(),
        "until": statement.until.isoformat(),
        **_fields(costs, *_PARTS),
        "price_caveat": statement.price_caveat,
        "clusters": [{"cluster": name, **_fields(each, *_PARTS)} for name, each in by_cluster.items()],
        "teams": [{"team": team, "dollars": amount} for team, amount in costs.by("team").items()],
        "names": [{"name": name, "dollars": amount} for name, amount in costs.by("name").items()],
        "groups": [
            {"cluster": name, **_fields(group, "group", "charged_dollars", *_PARTS)}
            for name, each in by_cluster.items()
            for group in each.groups
        ],
        "commitments": [
            _fields(use, "name", "cluster", "unit", "used", "unused")
            | {"used_dollars": use.dollars(use.used), "unused_dollars": use.dollars(use.unused)}
            for use in statement.commitments
        ],
        "budgets": _budgets(statement, "team"),
        "group_budgets": _budgets(statement, "group"),
        "cluster_budgets": _budgets(statement, "cluster"),
        "fleets": [fleet_document(fleet) for fleet in statement.fleets],
    }


def _budgets(statement: Statement, kind: str) -> list[dict[str, Any]]:
    return [
        {
            "cluster": cluster,
            kind: budget.name or cluster,
            "monthly_budget": budget.dollars,
            "spent_this_month": budget.spent,
            "projected": budget.projected,
        }
        for cluster, budgets in statement.budgets.items()
        for budget in budgets
        if budget.kind == kind
    ]


def _fields(value: object, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}
