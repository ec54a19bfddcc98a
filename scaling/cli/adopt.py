"""`poolcast adopt`."""

import argparse

from scaling.adoption.adopt import adopt
from scaling.cli.connection import cluster_access
from scaling.cli.handover import add_handover_arguments, configured_cluster, editor_for, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "This turns the cluster autoscaler off for each pool, and saves its minimum and maximum in a tag for "
        "`poolcast release`. It runs as you, and needs `dry_run: false`. It exits with 1 if anything is left "
        "undone, and is safe to run again."
    )
    parser.add_argument(
        "pools",
        nargs="+",
        type=str.lower,
        metavar="POOL",
        help="the node pools to take over; each must be listed under a group's `pools` in the configuration",
    )
    parser.add_argument(
        "--label-only",
        action="store_true",
        help="only add the node label poolcast/group, and leave the cluster autoscaler on; safe while the "
        "configuration has `dry_run: true`",
    )
    add_handover_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    _, cluster = configured_cluster(arguments)
    editor = editor_for(cluster_access(cluster.resource_id, arguments), cluster, arguments)
    return report(adopt(editor, cluster, arguments.pools, label_only=arguments.label_only), arguments)
