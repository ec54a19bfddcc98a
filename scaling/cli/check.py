"""`poolcast check`."""

import argparse
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from uuid import UUID

from catalog.errors import InputError
from scaling.adoption.checks import Facts, Finding, Severity, findings_on, findings_on_fleet, require_clusters
from scaling.adoption.checks.facts import facts_from_files, live_facts
from scaling.cli.arguments import CONFIG_FILE, KUBECONFIG, POOL_LIST, add_json_argument
from scaling.cli.connection import add_sandbox_argument, cluster_access, cluster_meant
from scaling.cli.tables import wrapped
from scaling.config.clusters import Cluster
from scaling.config.configuration import Configuration, read_configuration
from scaling.config.fetched_prices import region_named
from scaling.planner.wording import counted
from scaling.reports.phrases import listed
from scaling.store.names import CONFIG_BLOB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if it finds an error, and with 2 if a file cannot be read."
    parser.add_argument("file", nargs="?", type=Path, default=Path(CONFIG_BLOB), help=CONFIG_FILE)
    parser.add_argument(
        "--cluster",
        "--fleet",
        metavar="NAME",
        help="check only this cluster or fleet (default: every one); files, --region and --kubeconfig are "
        "one cluster's",
    )
    add_json_argument(
        parser, "`ok` and `findings`, each with `cluster` or `fleet`, `level`, `code`, `problem` and `fix`"
    )
    offline = parser.add_argument_group("with no access to Azure")
    offline.add_argument("--pools", type=Path, metavar="FILE", help=f"also check the node pools, from {POOL_LIST}")
    offline.add_argument(
        "--kubernetes",
        type=Path,
        metavar="FILE",
        help="with --pools: also check the pods and nodes, from the saved `kubectl get` that `poolcast plan "
        "--help` shows",
    )
    offline.add_argument(
        "--region",
        help="the cluster's Azure region, for its prices, and to check that its zones have the VM sizes",
    )
    offline.add_argument("--regions", metavar="CLUSTER=REGION,...", help="the same for several clusters, as a fleet's")
    live = parser.add_argument_group("with access")
    live.add_argument(
        "--live",
        action="store_true",
        help="read the cluster, its quota and your permissions with your own sign-in, in place of the "
        "options above; changes nothing",
    )
    live.add_argument(
        "--principal-id",
        type=UUID,
        metavar="ID",
        help="with --live: also check the roles of the app's managed identity; the deployment prints its id as "
        "POOLCAST_PRINCIPAL_ID",
    )
    live.add_argument("--kubeconfig", type=Path, metavar="FILE", help=f"with --live: {KUBECONFIG}")
    add_sandbox_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    configuration = read_configuration(arguments.file)
    require_clusters(configuration, str(arguments.file))
    arguments.live |= arguments.sandbox
    of_one_cluster = arguments.pools or arguments.kubernetes or arguments.region
    if arguments.live and (of_one_cluster or arguments.regions):
        flag = "--sandbox" if arguments.sandbox else "--live"
        raise InputError(f"{flag} reads the pools, the pods and the region itself; leave those options out")
    if not arguments.live and (arguments.principal_id or arguments.kubeconfig):
        raise InputError("--principal-id and --kubeconfig need --live")
    if of_one_cluster or arguments.kubeconfig:
        names, fleets = [cluster_meant(configuration, arguments.cluster)], list[str]()
    else:
        names, fleets = _wanted(configuration, arguments.cluster)
    regions = _regions(configuration, arguments.regions)
    facts = {name: _facts(configuration.clusters[name], regions.get(name), arguments) for name in names}
    found = {name: findings_on(configuration, name, facts[name]) for name in names}
    found |= {name: findings_on_fleet(configuration, name, facts) for name in fleets}
    levels = Counter(finding.level for findings in found.values() for finding in findings)
    if arguments.json:
        rows = [
            ({"cluster": None, "fleet": name} if name in fleets else {"cluster": name}) | _fields(finding)
            for name, findings in found.items()
            for finding in findings
        ]
        print(json.dumps({"ok": not levels[Severity.ERROR], "findings": rows}, indent=2))
    else:
        counts = listed([counted(levels[level], level) for level in Severity])
        print(wrapped(f"{arguments.file}: {counts}."), end="\n\n" if levels else "\n")
        print_findings(found)
    return int(levels[Severity.ERROR] > 0)


def _wanted(configuration: Configuration, name: str | None) -> tuple[list[str], list[str]]:
    """The clusters and the fleets to check."""
    if not name:
        return list(configuration.clusters), list(configuration.fleets)
    if name.lower() in configuration.fleets:
        return list(configuration.fleets[name.lower()].clusters), [name.lower()]
    return [configuration.cluster_named(name)], []


def _regions(configuration: Configuration, text: str | None) -> dict[str, str]:
    regions = {}
    for pair in text.split(",") if text else ():
        cluster, equals, region = pair.partition("=")
        if not equals:
            raise InputError(f"--regions: {pair[:80]!r} should be CLUSTER=REGION, as in main=eastus2")
        regions[configuration.cluster_named(cluster.strip())] = region_named(region, "--regions")
    return regions


def _fields(finding: Finding) -> dict[str, object]:
    return {name: value for name, value in asdict(finding).items() if name != "about"}


def print_findings(found: Mapping[str, Sequence[Finding]]) -> None:
    for name, findings in found.items():
        for finding in findings:
            print(wrapped(f"{finding.level}: {name}: {finding.problem}", rest="    "))
            print(wrapped(finding.fix, "  fix: ", "    "))


def _facts(cluster: Cluster, region: str | None, arguments: argparse.Namespace) -> Facts:
    if not arguments.live:
        region = arguments.region or region
        return facts_from_files(cluster, pools=arguments.pools, dump=arguments.kubernetes, region=region)
    access, principal_id = cluster_access(cluster.resource_id, arguments), arguments.principal_id
    return live_facts(cluster, access, principal_id=principal_id and str(principal_id), kubeconfig=arguments.kubeconfig)
