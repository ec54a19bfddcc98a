"""`poolcast report`."""

import argparse
from pathlib import Path

from catalog.errors import InputError
from scaling.cli.arguments import WHEN
from scaling.cli.connection import add_scope_arguments, connected
from scaling.cli.tables import printable
from scaling.config.output_files import whole_file
from scaling.reports.fleets.view import scope_named
from scaling.reports.operations import report_on
from scaling.reports.period import DEFAULT_PERIOD, parse_start
from scaling.reports.savings.period import saving_section


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="poolcast-report.html",
        metavar="FILE",
        help="the HTML file to write (default: %(default)s)",
    )
    parser.add_argument(
        "--since", default=DEFAULT_PERIOD, metavar="WHEN", help=f"the period's start: {WHEN} (default: %(default)s)"
    )
    add_scope_arguments(parser, "the only or default cluster, and its fleet")


def run(arguments: argparse.Namespace) -> int:
    with connected(arguments) as app:
        scope = scope_named(app, arguments.cluster)
        page = report_on(scope, parse_start(arguments.since, scope.now, "--since"), saving_section)
    try:
        with whole_file(arguments.output) as file:
            file.write(page)
    except OSError as error:
        raise InputError(f"{arguments.output}: cannot be written: {error.strerror}") from None
    print(printable(f"Wrote {arguments.output}. It opens in a browser, and needs no network."))
    return 0
