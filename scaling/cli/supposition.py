"""The options of `poolcast replay` that suppose what jobs allow."""

import argparse

from scaling.config.fields import Duration, Section, validated
from scaling.simulation.supposition import Supposition


class _MaxWait(Section):
    value: Duration


def add_supposition_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suppose-max-wait",
        metavar="DURATION",
        help="suppose that each job with no max_wait_s of its own may be held for a lower price, and lose this long "
        "in all, such as 4h",
    )
    parser.add_argument(
        "--suppose-movable",
        action="store_true",
        help="suppose that each job may be stopped, to go on from where it was on a cheaper node",
    )


def supposition_of(arguments: argparse.Namespace) -> Supposition:
    max_wait_s = None
    if arguments.suppose_max_wait is not None:
        max_wait = validated(_MaxWait, {"value": arguments.suppose_max_wait}, "--suppose-max-wait")
        max_wait_s = max_wait.value.total_seconds()
    return Supposition(max_wait_s=max_wait_s, movable=arguments.suppose_movable)
