"""`poolcast status`."""

import argparse
import json
from collections.abc import Iterator, Sequence

from pydantic import TypeAdapter

from scaling.cli.arguments import add_json_argument
from scaling.cli.connection import add_connection_arguments, connected
from scaling.cli.decisions import result_lines
from scaling.cli.tables import format_table, wrapped
from scaling.model.pools import PoolState
from scaling.planner.wording import counted, noun_for, some_of
from scaling.reports.attention import attention_of
from scaling.reports.phrases import clock_time, dollars, since, time_and_distance
from scaling.reports.status import ClusterStatus, PoolStatus, SpendStatus, status_of
from scaling.reports.view import look_at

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

# A title, the headers and the rows.
_Section = tuple[str, Sequence[str], Sequence[Sequence[object]]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It reads only the app's storage account, so it works while the app is down. It exits with 0 even if "
        "something needs attention."
    )
    parser.add_argument(
        "--all", action="store_true", help=f"show every row (default: the first {_MOST_ROWS} of each list)"
    )
    add_connection_arguments(parser)
    add_json_argument(parser, "every row, and `alarms`, which is empty when all is well")


def run(arguments: argparse.Namespace) -> int:
    with connected(arguments) as app:
        view = look_at(app, arguments.cluster)
        status = status_of(view)
    if arguments.json:
        print(json.dumps(TypeAdapter(ClusterStatus).dump_python(status, mode="json"), indent=2))
        return 0
    noun, nouns = noun_for(view.snapshot.jobs), {job.id: noun_for([job]) for job in view.snapshot.jobs}
    attention = attention_of(view, status)
    waiting = f"{counted(status.waiting_jobs, noun)} waiting" if status.waiting_jobs else "nothing waiting"
    cost = "an unknown price" if _unpriced_groups(status) else f"{dollars(status.spend.dollars_per_hour)} an hour"
    nodes = f"{counted(len(status.nodes), 'node')} at {cost}"
    print(wrapped(f"Cluster {status.cluster}: {nodes}, {waiting}. {attention.verdict}."))
    if status.spend.price_caveat:
        print(wrapped(status.spend.price_caveat))
    for problem in (*attention.problems, *attention.broken_nodes[: None if arguments.all else _MOST_REASONS]):
        print(wrapped(problem, "!! ", "   "))
    for line in result_lines(attention.stuck, nouns, None if arguments.all else _MOST_REASONS):
        print(line)
    read = f"; AKS was last read {since(status.read_at, status.at)} ago" if status.read_at else ""
    print(f"\n{wrapped(_spend(status.spend))}\nIt is {clock_time(status.at, status.at)}{read}.")
    for title, headers, rows in (*_capacity(status), *_work(status, noun)):
        shown = rows if arguments.all else rows[:_MOST_ROWS]
        if shown:
            print(f"\n{title}\n{format_table(headers, shown, right=_FIGURES)}")
        if len(shown) < len(rows):
            print(f"and {len(rows) - len(shown)} more; --all shows them")
    return 0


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


def _capacity(status: ClusterStatus) -> Iterator[_Section]:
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


def _work(status: ClusterStatus, noun: str) -> Iterator[_Section]:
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
