"""`poolcast release`."""

import argparse
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from catalog.errors import InputError
from scaling.adoption.autoscaler import Range
from scaling.adoption.pool_edits import EditResult
from scaling.adoption.release import Wish, release, release_held_jobs
from scaling.cli.arguments import KUBECONFIG
from scaling.cli.connection import STORAGE_VARIABLE, add_storage_argument, cluster_access
from scaling.cli.handover import add_handover_arguments, configured_cluster, editor_for, report
from scaling.cli.release_submitters import release_submitters
from scaling.config.clusters import Cluster, split_resource_id
from scaling.config.configuration import read_configuration
from scaling.config.kubernetes import KubernetesSettings
from scaling.model.pools import MAX_NODES_PER_POOL
from scaling.store.names import CONFIG_BLOB

_DISPATCHER = (
    "once the app has stopped, nobody gives MultiKueue's jobs a cluster until you unset multiKueue.dispatcherName in "
    "Kueue's configuration on the manager, and restart Kueue. Its own dispatcher heeds no binding to regions"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "This restores each pool's autoscaler settings, lifts Poolcast's cordons and lists the pools that it "
        "made. Unless pools are named, it first lets every held job go. It deletes nothing, and runs as you. It "
        "exits with 1 if anything is left undone, and is safe to run again."
    )
    parser.add_argument(
        "pools",
        nargs="*",
        type=str.lower,
        metavar="POOL",
        help="the node pools to give back (default: every adopted pool)",
    )
    parser.add_argument(
        "--min",
        type=int,
        metavar="NODES",
        help="the cluster autoscaler's minimum for the named pools, from 0 to --max (default: what `adopt` saved)",
    )
    parser.add_argument(
        "--max",
        type=int,
        metavar="NODES",
        help=f"its maximum, from 1 to {MAX_NODES_PER_POOL:,}; --min and --max go together (default: what `adopt` "
        "saved)",
    )
    parser.add_argument(
        "--resource-id",
        metavar="ID",
        help="the cluster's Azure resource id, in place of --config and --cluster if the configuration is lost; "
        "Kubernetes is then reached, but not Slurm",
    )
    parser.add_argument("--kubeconfig", type=Path, metavar="FILE", help=KUBECONFIG)
    parser.add_argument(
        "--app-stopped",
        action="store_true",
        help="also uncordon the nodes that Poolcast was about to delete; safe only once the app is stopped and "
        "its last cycle has ended",
    )
    parser.add_argument(
        "--held-jobs",
        action="store_true",
        help="only let the jobs that Poolcast holds go, unsteered; pools and nodes stay as they are",
    )
    add_storage_argument(parser, default=f"${STORAGE_VARIABLE}; without one, no submitter that waits is let go")
    add_handover_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.held_jobs and (arguments.pools or arguments.app_stopped):
        raise InputError("--held-jobs changes no pool or node, so it takes no pools and no --app-stopped")
    name, cluster = _cluster(arguments)
    wish = Wish(
        pools=list(dict.fromkeys(arguments.pools)),
        listed=[pool for group in cluster.groups.values() for pool in group.pools],
        limits=_limits(arguments),
        app_stopped=arguments.app_stopped,
    )
    access = cluster_access(cluster.resource_id, arguments)
    schedulers = access.schedulers(cluster, arguments.kubeconfig)
    rest = (
        ()
        if arguments.pools
        else chain(release_submitters(arguments, cluster.resource_id, name), _advice_on_dispatching(arguments, name))
    )
    if arguments.held_jobs:
        return report(chain(release_held_jobs(schedulers, dry_run=arguments.dry_run), rest), arguments)
    return report(chain(release(editor_for(access, cluster, arguments), schedulers, wish), rest), arguments)


def _advice_on_dispatching(arguments: argparse.Namespace, name: str | None) -> Iterator[EditResult]:
    if name is None:
        yield EditResult("if a fleet dispatches for MultiKueue", _DISPATCHER)
        return
    for fleet_name, fleet in read_configuration(arguments.config or Path(CONFIG_BLOB)).fleets.items():
        if fleet.multikueue and name in (*fleet.clusters, fleet.multikueue.manager):
            yield EditResult(f"fleet {fleet_name}", _DISPATCHER)


def _cluster(arguments: argparse.Namespace) -> tuple[str | None, Cluster]:
    if not arguments.resource_id:
        try:
            return configured_cluster(arguments)
        except InputError as error:
            raise InputError(f"{error}\nwith --resource-id, no configuration is needed") from None
    if arguments.config or arguments.cluster:
        raise InputError("--resource-id stands in for --config and --cluster; give one or the other")
    try:
        split_resource_id(arguments.resource_id)
    except ValueError as error:
        raise InputError(f"--resource-id: {error}") from None
    return None, Cluster.model_construct(resource_id=arguments.resource_id, groups={}, kubernetes=KubernetesSettings())


def _limits(arguments: argparse.Namespace) -> Range | None:
    if arguments.min is None and arguments.max is None:
        return None
    if arguments.min is None or arguments.max is None or not arguments.pools:
        raise InputError("--min and --max go together, and with the pools that they are for")
    if not 0 <= arguments.min <= arguments.max <= MAX_NODES_PER_POOL or not arguments.max:
        raise InputError(f"--max should be from 1 to {MAX_NODES_PER_POOL}, and --min from 0 to --max")
    return Range(arguments.min, arguments.max)
