"""`poolcast explain`."""

import argparse
import json
from dataclasses import asdict

from catalog.errors import InputError
from scaling.cli.arguments import WHEN, add_json_argument
from scaling.cli.connection import add_connection_arguments, connected
from scaling.cli.tables import wrapped
from scaling.reports.alarms import alarms_of
from scaling.reports.explanations import explain
from scaling.reports.period import parse_time
from scaling.reports.view import look_at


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
    add_connection_arguments(parser)
    add_json_argument(parser, "the same sentences and any `alarms`")


def run(arguments: argparse.Namespace) -> int:
    if not arguments.subject.strip():
        raise InputError("JOB|NODE|DECISION: is empty")
    with connected(arguments) as app:
        view = look_at(app, arguments.cluster)
        alarms = alarms_of(view)
        try:
            explanation = explain(view, arguments.subject, parse_time(arguments.since, view.now, "--since"))
        except InputError as error:
            # An app that is down is the likeliest reason for never having heard of a job.
            raise InputError("\n".join([*map(str, alarms), str(error)])) from None
    caveat = view.price_caveat if any("$" in sentence for sentence in explanation.sentences) else None
    if arguments.json:
        document = {"cluster": view.name, "subject": arguments.subject, **asdict(explanation)}
        print(json.dumps(document | {"alarms": list(map(asdict, alarms)), "price_caveat": caveat}, indent=2))
    else:
        first, *rest = (wrapped(sentence, rest="  ") for sentence in explanation.sentences)
        print(first, *(wrapped(str(alarm), "!! ", "   ") for alarm in alarms), *rest, sep="\n")
        if caveat:
            print(wrapped(caveat, rest="  "))
    return 0
