"""`poolcast history`."""

import argparse
import json
import sys
from itertools import islice

from catalog.errors import InputError
from scaling.cli.arguments import WHEN
from scaling.cli.connection import add_connection_arguments, connected
from scaling.cli.history_listings import FILTERS, LISTINGS, Listing, safe_to_show
from scaling.cli.tables import format_table, write_csv
from scaling.config.fields import suggestion
from scaling.reports.period import parse_time
from scaling.reports.phrases import listed

_ROWS_ON_A_SCREEN = 50
_WIDEST_CELL = 160


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="?",
        default="decisions",
        choices=LISTINGS,
        help="what to list: the actions decided on, with their outcomes (decisions, the default); jobs that have "
        "ended (runs); requests to AKS for nodes, with their timings (attempts); or queue messages that "
        "could not be used (rejected)",
    )
    parser.add_argument(
        "--since", metavar="WHEN", help=f"list nothing older than this: {WHEN} (default: all that is kept)"
    )
    parser.add_argument(
        "--until", metavar="WHEN", help="list nothing newer than this, given as for --since (default: now)"
    )
    parser.add_argument(
        "--limit",
        type=int,
        metavar="N",
        help=f"list only the newest N (default: {_ROWS_ON_A_SCREEN}, or all with --json and --csv)",
    )
    filters = parser.add_argument_group("filters, which match whole values in any letter case")
    for name, meaning in FILTERS.items():
        applies = []
        for what, listing in LISTINGS.items():
            if name in listing.filters:
                choices = listing.filters[name]
                applies.append(f"{what} ({', '.join(choices)})" if choices else what)
        filters.add_argument(_option(name), help=f"{meaning}; for {listed(applies)}")
    parser.add_argument(
        "--raw",
        action="store_true",
        help="for rejected: also show text that could not be parsed, which may hold a secret",
    )
    add_connection_arguments(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--json", action="store_true", help="print one JSON document instead, with more fields than the table"
    )
    form.add_argument("--csv", action="store_true", help="print CSV instead, with more fields than the table")


def run(arguments: argparse.Namespace) -> int:
    listing, limit = LISTINGS[arguments.what], arguments.limit
    wanted = _filters(arguments, listing)
    if limit is not None and not 1 <= limit <= sys.maxsize // 2:
        raise InputError("--limit: should be a count of at least 1")
    if limit is None and not (arguments.json or arguments.csv):
        limit = _ROWS_ON_A_SCREEN
    with connected(arguments) as app:
        now = app.clock.now()
        cluster = app.configuration().cluster_named(arguments.cluster) if listing.is_by_cluster else ""
        since = parse_time(arguments.since, now, "--since") if arguments.since else None
        until = parse_time(arguments.until, now, "--until") if arguments.until else None
        if since and until and until < since:
            raise InputError("--until: is before --since")
        found = listing.read(app.storage.tables, cluster, since, wanted)
        entries = list(islice((fields for at, fields in found if until is None or at <= until), limit))
    if arguments.what == "rejected" and not arguments.raw:
        entries = list(map(safe_to_show, entries))
    if arguments.json:
        print(json.dumps({arguments.what: entries}, indent=2))
        return 0
    rows = [row for entry in entries for row in listing.rows(entry)]
    if arguments.csv:
        write_csv(listing.columns, rows)
    elif rows:
        headers = [column.replace("_", " ").upper() for column in listing.shown]
        print(format_table(headers, ([_shown(column, row.get(column)) for column in listing.shown] for row in rows)))
        if len(entries) == limit and arguments.limit is None:
            print(f"These are the newest {limit}; --limit shows more.")
    else:
        print(f"No {arguments.what.replace('rejected', 'rejected messages')} found.")
    return 0


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _filters(arguments: argparse.Namespace, listing: Listing) -> dict[str, str]:
    given = vars(arguments)
    wanted: dict[str, str] = {name: given[name] for name in FILTERS if given[name] is not None}
    for name, value in wanted.items():
        if name not in listing.filters:
            others = ", ".join(map(_option, listing.filters))
            raise InputError(f"{_option(name)}: does not apply to {arguments.what}; these do: {others}")
        choices = listing.filters[name]
        if choices and value.lower() not in choices:
            raise InputError(f"{_option(name)}: {value!r} is unknown{suggestion(value, choices)}")
    return wanted


def _shown(column: str, value: object) -> object:
    if isinstance(value, float):
        return round(value) if column.endswith("_s") else f"{value:g}"
    if not isinstance(value, str):
        return value
    if column == "at" or column.endswith("_at"):
        return value[:19].replace("T", " ")
    return value if len(value) <= _WIDEST_CELL else f"{value[:_WIDEST_CELL]} [cut]"
