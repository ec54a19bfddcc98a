"""`poolcast status`."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from scaling.cli.arguments import add_json_argument
from scaling.cli.connection import add_scope_arguments, connected
from scaling.cli.decisions import result_lines
from scaling.cli.fleet_status import FLEET_FIGURES, Section, cause_lines, fleet_sections, fleet_summary
from scaling.cli.tables import format_table, wrapped
from scaling.model.pools import PoolState
from scaling.planner.wording import counted, noun_for, some_of
from scaling.reports.fleets.alarms import alarms_in
from scaling.reports.fleets.attention import attention_in
from scaling.reports.fleets.status import FleetStatus, fleet_status
from scaling.reports.fleets.view import Scope, scope_named
from scaling.reports.phrases import clock_time, dollars, since, time_and_distance
from scaling.reports.remedies import Remedies
from scaling.reports.status import ClusterStatus, PoolStatus, SpendStatus, status_of

_MOST_ROWS = 15
_MOST_REASONS = 5
# The flags of a node that do not speak for themselves.
_FLAGS = {
    "closed": "cordoned by Poolcast",
    "cordoned": "cordoned by others",
    "pinned": "not drainable",
    "serving": "has service pods",
}
_FIGURES = ("NODES", "BUSY", "IDLE", "MIN", "MAX", "GPUS IN USE", "PER HOUR", "THIS MONTH", "BUDGET", "COUNT", "COPIES")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It reads only the app's storage account, so it works while the app is down. It exits with 0 even if "
        "something needs attention."
    )
    parser.add_argument(
        "--all", action="store_true", help=f"show every row (default: the first {_MOST_ROWS} of each list)"
    )
    add_scope_arguments(parser, "the only or default cluster, and its fleet")
    add_json_argument(parser, "every row, and `alarms`, which is empty when all is well")


def run(arguments: argparse.Namespace) -> int:
    with connected(arguments) as app:
        scope = scope_named(app, arguments.cluster)
        status = status_of(scope.cluster) if scope.cluster else None
        fleet = fleet_status(scope.fleet) if scope.fleet else None
        if arguments.json:
            print(json.dumps(_document(scope, status, fleet), indent=2))
            return 0
        print(*_opening(scope, status, fleet, None if arguments.all else _MOST_REASONS), sep="\n")
    sections = list(fleet_sections(fleet, scope.now)) if fleet else []
    if scope.cluster and status:
        read = f"; AKS was last read {since(status.read_at, status.at)} ago" if status.read_at else ""
        print(f"\n{wrapped(_spend(status.spend))}\nIt is {clock_time(status.at, status.at)}{read}.")
        sections = [*_capacity(status), *_work(status, noun_for(scope.cluster.snapshot.jobs)), *sections]
    for title, headers, rows in sections:
        shown = rows if arguments.all else rows[:_MOST_ROWS]
        if shown:
            print(f"\n{title}\n{format_table(headers, shown, right=(*_FIGURES, *FLEET_FIGURES))}")
        if len(shown) < len(rows):
            print(f"and {len(rows) - len(shown)} more; --all shows them")
    return 0


def _document(scope: Scope, status: ClusterStatus | None, fleet: FleetStatus | None) -> dict[str, Any]:
    document: dict[str, Any] = {"cluster": None, "at": TypeAdapter(datetime).dump_python(scope.now, mode="json")}
    if status:
        document = TypeAdapter(ClusterStatus).dump_python(status, mode="json")
    if fleet:
        document["alarms"] = list(map(asdict, alarms_in(scope)))
    return document | {"fleet": TypeAdapter(FleetStatus).dump_python(fleet, mode="json") if fleet else None}


def _opening(scope: Scope, status: ClusterStatus | None, fleet: FleetStatus | None, most: int | None) -> Iterator[str]:
    """The sums and the verdict, and then all that needs attention."""
    view, attention = scope.cluster, attention_in(scope, status, fleet)
    summaries = [_summary(status, noun_for(view.snapshot.jobs))] if view and status else []
    summaries += [fleet_summary(fleet)] if fleet else []
    summaries[-1] += f" {attention.verdict}."
    views = scope.fleet.clusters.values() if scope.fleet else filter(None, [view])
    yield from map(wrapped, (*summaries, *dict.fromkeys(filter(None, (each.price_caveat for each in views)))))
    for problem in (*attention.problems, *attention.broken_nodes[:most]):
        yield wrapped(problem, "!! ", "   ")
    if view:
        nouns = {job.id: noun_for([job]) for job in view.snapshot.jobs}
        yield from result_lines(attention.stuck, nouns, most, Remedies(view).of)
    yield from cause_lines(attention.stuck_elsewhere, most)


def _summary(status: ClusterStatus, noun: str) -> str:
    waiting = f"{counted(status.waiting_jobs, noun)} waiting" if status.waiting_jobs else "nothing waiting"
    cost = "an unknown price" if _unpriced_groups(status) else f"{dollars(status.spend.dollars_per_hour)} an hour"
    return f"Cluster {status.cluster}: {counted(len(status.nodes), 'node')} at {cost}, {waiting}."


def _spend(spend: SpendStatus) -> str:
    cap = "" if spend.max_spend_per_hour is None else f" The limit is {dollars(spend.max_spend_per_hour)} an hour."
    budget = "" if spend.monthly_budget is None else f" of a budget of {dollars(spend.monthly_budget)}"
    return (
        f"Spent this month: {dollars(spend.month_dollars)}{budget}. "
        f"Nodes that are empty or starting cost {dollars(spend.idle_dollars_per_hour)} an hour.{cap}"
    )


def _unpriced_groups(status: ClusterStatus) -> set[str]:
    """Those that have a node whose price is unknown."""
    return {pool.group for pool in status.pools if pool.group and pool.count and pool.price_source.is_unknown}


def _price(amount: float | None) -> str | None:
    return None if amount is None else dollars(amount)


def _pool_state(pool: PoolStatus) -> str:
    return pool.remark or ("being changed" if pool.state == PoolState.BUSY else pool.state)


def _capacity(status: ClusterStatus) -> Iterator[Section]:
    unpriced = _unpriced_groups(status)
    groups = [
        (
            group.name,
            group.mode,
            group.usage.busy_nodes + group.usage.idle_nodes + group.usage.other_nodes,
            group.usage.busy_nodes,
            group.usage.idle_nodes,
            group.min_nodes,
            group.max_nodes,
            f"{group.usage.gpus_in_use} of {group.usage.gpus}" if group.usage.gpus else None,
            "unknown" if group.name in unpriced else dollars(group.usage.dollars_per_hour),
            *map(_price, (group.month_dollars, group.monthly_budget)),
        )
        for group in status.groups
    ]
    headers = (
        "GROUP",
        "MODE",
        "NODES",
        "BUSY",
        "IDLE",
        "MIN",
        "MAX",
        "GPUS IN USE",
        "PER HOUR",
        "THIS MONTH",
        "BUDGET",
    )
    yield "Groups", headers, groups
    pools = [
        (pool.name, pool.group, pool.vm_size, pool.zone, pool.priority, pool.count, _pool_state(pool))
        for pool in sorted(status.pools, key=lambda pool: -pool.count)
    ]
    yield "Pools", ("POOL", "GROUP", "VM SIZE", "ZONE", "PRIORITY", "COUNT", "STATE"), pools
    retiring = [
        (
            each.pool,
            each.nodes,
            each.busy_nodes,
            ", ".join(f"{code.replace('_', ' ')} ({nodes})" for code, nodes in each.kept_for.items()) or None,
            some_of(each.differs_in),
        )
        for each in status.retiring
    ]
    yield "Pools being retired", ("POOL", "NODES", "BUSY", "KEPT FOR", "DIFFERS FROM ITS TEMPLATE IN"), retiring
    nodes = [
        (
            node.name,
            ", ".join([node.state, *(_FLAGS.get(flag, flag) for flag in node.flags)]),
            since(node.idle_since, status.at) if node.idle_since else None,
            some_of(node.jobs) or None,
        )
        # Those that are paid for and do nothing come first.
        for node in sorted(status.nodes, key=lambda node: bool(node.jobs))
    ]
    yield "Nodes", ("NODE", "STATE", "IDLE FOR", "RUNNING"), nodes


def _work(status: ClusterStatus, noun: str) -> Iterator[Section]:
    now = status.at
    waiting = [(job.id, job.count, job.needs, since(job.submitted_at, now), job.reason) for job in status.waiting]
    yield f"Waiting {noun}s: {status.waiting_jobs:,}", (noun.upper(), "COPIES", "NEEDS", "WAITED", "WHY"), waiting
    operations = [
        (each.pool, each.kind, each.nodes, each.phase, since(each.started_at, now), each.decision or "not Poolcast's")
        for each in status.operations
    ]
    yield "AKS operations in progress", ("POOL", "KIND", "NODES", "PHASE", "RUNNING FOR", "DECISION"), operations
    holds = [(hold.code, time_and_distance(hold.until, now), hold.scope) for hold in status.holds]
    yield (
        "Holds: back-offs after Azure refused, or nodes failed (`poolcast clear-hold` ends them)",
        ("ERROR", "UNTIL", "ON"),
        holds,
    )
    commands = [(each.verb, each.subject or None, each.by, time_and_distance(each.at, now)) for each in status.commands]
    yield "Commands that the app has yet to take", ("COMMAND", "SUBJECT", "BY", "GIVEN"), commands
    yield "Notes", ("ABOUT", "NOTE"), [(note.subject, note.text) for note in status.notes]
