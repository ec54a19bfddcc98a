"""`poolcast explain`."""

import argparse
import json
from dataclasses import asdict

from pydantic import TypeAdapter

from catalog.errors import InputError
from scaling.cli.arguments import WHEN, add_json_argument
from scaling.cli.connection import add_scope_arguments, connected
from scaling.cli.tables import wrapped
from scaling.reports.explanations import Explanation, explain
from scaling.reports.fleets.alarms import alarms_in
from scaling.reports.fleets.view import Scope, every_scope, scope_named
from scaling.reports.period import parse_time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 2 if it finds nothing of that name."
    parser.add_argument(
        "subject",
        metavar="JOB|NODE|DECISION",
        help="a pod's name, with or without its namespace; a job's id or name; a node's name; or a decision's id "
        "from `poolcast history`",
    )
    parser.add_argument(
        "--since", default="30d", metavar="WHEN", help=f"how far back to search: {WHEN} (default: %(default)s)"
    )
    add_scope_arguments(parser, "all")
    add_json_argument(parser, "the same sentences, a fleet's job's `trail`, and any `alarms`")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.subject.strip():
        raise InputError("JOB|NODE|DECISION: is empty")
    with connected(arguments) as app:
        scopes = every_scope(app) if arguments.cluster is None else [scope_named(app, arguments.cluster)]
        try:
            explanation = explain(scopes, arguments.subject, parse_time(arguments.since, scopes[0].now, "--since"))
        except InputError as error:
            # An app that is down is the likeliest reason for never having heard of a job.
            raise InputError(
                "\n".join([*(str(each) for scope in scopes for each in alarms_in(scope)), str(error)])
            ) from None
        scope = _scope_of(explanation, scopes)
        alarms = alarms_in(scope)
    has_prices = any("$" in sentence for sentence in explanation.sentences)
    # A fleet's job was priced in other clusters than its own.
    priced_in = scope.fleet.clusters.values() if scope.fleet else scope.views
    caveats = dict.fromkeys(filter(None, (view.price_caveat for view in priced_in if has_prices)))
    caveat = " ".join(caveats) or None
    if arguments.json:
        document = {"subject": arguments.subject, **TypeAdapter(Explanation).dump_python(explanation, mode="json")}
        print(json.dumps(document | {"alarms": list(map(asdict, alarms)), "price_caveat": caveat}, indent=2))
    else:
        first, *rest = (wrapped(sentence, rest="  ") for sentence in explanation.sentences)
        print(first, *(wrapped(str(alarm), "!! ", "   ") for alarm in alarms), *rest, sep="\n")
        if caveat:
            print(wrapped(caveat, rest="  "))
    return 0


def _scope_of(explanation: Explanation, scopes: list[Scope]) -> Scope:
    """Whose alarms bear on it: its cluster's, and its fleet's. For a job with no cluster, every cluster's do."""
    fleet = next((each.fleet for each in scopes if each.fleet and each.fleet.name == explanation.fleet), None)
    views = {view.name: view for scope in scopes for view in scope.views} | dict(fleet.clusters if fleet else {})
    if explanation.cluster in views:
        return Scope(views[explanation.cluster], fleet)
    return Scope(None, fleet, tuple(fleet.clusters.values()) if fleet else ())
