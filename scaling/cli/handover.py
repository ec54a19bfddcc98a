"""What `adopt` and `release` share: their options, and how they report."""

import argparse
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from time import sleep

from catalog.errors import InputError
from scaling.adoption.access import Access, described
from scaling.adoption.pool_edits import EditResult, PoolEditor
from scaling.aks.api import AksError
from scaling.cli.arguments import CLUSTER_NAME, CONFIG_FILE, add_json_argument
from scaling.cli.connection import add_sandbox_argument, cluster_meant
from scaling.cli.tables import wrapped
from scaling.config.clusters import Cluster
from scaling.config.configuration import read_configuration
from scaling.config.fields import Duration, Section, validated
from scaling.store.names import CONFIG_BLOB


class _Options(Section):
    wait: Duration


def add_handover_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help=CONFIG_FILE)
    parser.add_argument("--cluster", metavar="NAME", help=CLUSTER_NAME)
    parser.add_argument("--dry-run", action="store_true", help="say what would be done, and change nothing")
    parser.add_argument(
        "--wait",
        default="10m",
        metavar="DURATION",
        help="how long to wait for AKS to finish changing each pool (default: %(default)s)",
    )
    add_json_argument(parser, "`ok`, `dry_run` and `results`, each with `subject`, `text` and `ok`")
    add_sandbox_argument(parser)


def configured_cluster(arguments: argparse.Namespace) -> tuple[str, Cluster]:
    """With its name."""
    configuration = read_configuration(arguments.config or Path(CONFIG_BLOB))
    name = cluster_meant(configuration, arguments.cluster)
    return name, configuration.clusters[name]


def editor_for(access: Access, cluster: Cluster, arguments: argparse.Namespace) -> PoolEditor:
    wait = validated(_Options, {"wait": arguments.wait}, "options").wait
    return PoolEditor(
        aks=access.aks, resource_id=cluster.resource_id, timeout=wait, dry_run=arguments.dry_run, sleep=sleep
    )


def report(results: Iterable[EditResult], arguments: argparse.Namespace) -> int:
    """Prints each result as it comes, since a pool can take minutes. 1 if anything was left undone."""
    seen: list[EditResult] = []
    progress = sys.stderr if arguments.json else sys.stdout
    if arguments.dry_run:
        print("A dry run: nothing is changed. This would be the outcome.", file=progress)

    def show(result: EditResult) -> None:
        seen.append(result)
        print(wrapped(f"{result.subject}: {result.text}", rest="  "), file=progress, flush=True)

    try:
        for result in results:
            show(result)
    except AksError as error:
        if not seen:
            raise InputError(f"the cluster could not be read: {described(error)}") from None
        show(EditResult("cluster", f"could not be read any further, so run this again: {described(error)}", ok=False))
    is_done = all(result.ok for result in seen)
    if arguments.json:
        document = {"ok": is_done, "dry_run": arguments.dry_run, "results": [asdict(result) for result in seen]}
        print(json.dumps(document, indent=2))
    return 0 if is_done else 1
