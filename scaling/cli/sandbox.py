"""`poolcast sandbox`, and the commands that make things go wrong in a running one."""

import argparse
import logging
import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from catalog.errors import InputError
from catalog.sizes import BUILTIN_REGION, builtin_catalog, normalise_region
from scaling.adoption.checks import require_clusters
from scaling.cli.arguments import CLUSTER_NAME, POOL_LIST
from scaling.cli.progress import FleetNarrator, Narrator
from scaling.cli.tables import printable, wrapped
from scaling.config.clusters import split_resource_id
from scaling.config.configuration import parse_configuration, read_configuration
from scaling.config.files import read_text
from scaling.config.policy import make_policy
from scaling.planner.wording import counted
from scaling.runtime.app import App
from scaling.runtime.clock import SystemClock
from scaling.runtime.settings import SANDBOX_KUBECONFIG
from scaling.sandbox.address import CLUSTER_ID, CONTROLS, announce_sandbox, running_sandbox
from scaling.sandbox.aks import SimulatedAks, serve
from scaling.sandbox.azurite import Azurite
from scaling.sandbox.controls import Controls, ask
from scaling.sandbox.kubernetes import SimulatedKubernetes, serve_kubernetes
from scaling.sandbox.replica import copy_cluster
from scaling.sandbox.routes import serve_routes
from scaling.sandbox.sandbox import open_sandbox
from scaling.sandbox.scenery import BRISK_TIMINGS, CLUSTER, FLEET, SECOND_CLUSTER, SECOND_REGION, set_the_scene
from scaling.simulation.pool_list import read_pool_documents
from scaling.store.names import CLOUDINFO_BLOB, CONFIG_CONTAINER

_ARGUMENTS_OF_CONTROLS = ("zone", "size", "name", "quota", "node")
_WELCOME = """\
The sandbox is up: Azurite, a simulated AKS and the real functions.
{scene}
Nodes come in seconds here. In another terminal:

  poolcast submit run-1 --gpus 1 --sandbox
  poolcast submit run-1 --event started --node NODE --sandbox
  poolcast submit run-1 --event finished --sandbox
  poolcast rehearse --sandbox
  poolcast adopt POOL --sandbox       (or check, release)
  poolcast sandbox fill-zone 2        (or fill-region, exhaust-quota, evict, break-gpu, restore)

The report:  {report}
The metrics: {metrics}
For your own code: JobClient.from_connection_string("{connection_string}")
Ctrl-C stops it, and nothing is kept.
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class _SimulatedCluster:
    # As the configuration names it.
    name: str
    resource_id: str
    region: str

    @property
    def name_in_azure(self) -> str:
        return split_resource_id(self.resource_id)[2]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Scene:
    clusters: list[_SimulatedCluster]
    configuration: str
    cloudinfo: str | None = None
    description: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fleet", action="store_true", help=f"add a cluster in {SECOND_REGION}, and make the two the fleet `{FLEET}`"
    )
    own = parser.add_argument_group("to simulate your own cluster")
    own.add_argument(
        "--pools", type=Path, metavar="FILE", help=f"{POOL_LIST}; needs --config (default: a made-up cluster)"
    )
    own.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="that cluster's configuration, as `poolcast init` writes it; needs --pools",
    )
    own.add_argument("--cluster", metavar="NAME", help=CLUSTER_NAME)
    own.add_argument("--region", help=f"that cluster's Azure region (default: {BUILTIN_REGION})")
    controls = parser.add_subparsers(title="while a sandbox runs", dest="control", metavar="CONTROL")
    zone = controls.add_parser("fill-zone", help="leave a zone no room for new nodes")
    zone.add_argument("zone", metavar="ZONE", help="an availability zone, such as 2")
    zone.add_argument("--size", metavar="VM_SIZE", help="only this VM size runs out (default: every size)")
    region = controls.add_parser("fill-region", help="leave a whole region no room for new nodes")
    region.add_argument("name", metavar="REGION", help=f"an Azure region, such as {BUILTIN_REGION}")
    quota = controls.add_parser("exhaust-quota", help="lower a vCPU quota to what is in use")
    quota.add_argument(
        "quota", metavar="QUOTA", help="a VM size or its family, or `regional` or `spot` for those totals"
    )
    evict = controls.add_parser("evict", help="evict spot nodes, after 20 seconds' notice")
    evict.add_argument("node", nargs="?", metavar="NODE", help="the spot node to evict (default: every one)")
    gpu = controls.add_parser("break-gpu", help="make a node lose a GPU, and stay Ready")
    gpu.add_argument("node", nargs="?", metavar="NODE", help="the GPU node to break (default: the first sound one)")
    controls.add_parser("restore", help="give every zone and quota room again, and mend every GPU")


def run(arguments: argparse.Namespace) -> int:
    if arguments.control:
        given = {name: value for name, value in vars(arguments).items() if name in _ARGUMENTS_OF_CONTROLS}
        print(printable(ask(running_sandbox()[CONTROLS], arguments.control, **given)))
        return 0
    # The narration says all that the cycle would warn of.
    logging.getLogger("scaling.runtime").addHandler(logging.NullHandler())
    clock, stop = SystemClock(), threading.Event()
    aks = SimulatedAks(clock.now, timings=BRISK_TIMINGS)
    is_own = arguments.pools or arguments.config or arguments.cluster or arguments.region
    scene = _own_scene(aks, arguments) if is_own else _stock_scene(aks, as_fleet=arguments.fleet)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())

    def say(at: datetime, text: str) -> None:
        print(wrapped(text, f"{at:%H:%M:%S}  ", " " * 10), flush=True)

    stand_ins = [SimulatedKubernetes(aks, cluster.name_in_azure, cluster.region) for cluster in scene.clusters]
    controls = Controls(aks, stand_ins, lambda text: say(clock.now(), text))
    with ExitStack() as stack:
        connection_string = stack.enter_context(Azurite(progress=print)).connection_string
        app_settings = {
            SANDBOX_KUBECONFIG: str(stack.enter_context(serve_kubernetes(*stand_ins))),
            CONTROLS: stack.enter_context(serve(controls)),
            CLUSTER_ID: scene.clusters[0].resource_id,
        }
        sandbox = stack.enter_context(open_sandbox(connection_string, aks, scene.configuration, clock, app_settings))
        if scene.cloudinfo is not None:
            sandbox.app.storage.blobs.write(CONFIG_CONTAINER, CLOUDINFO_BLOB, scene.cloudinfo.encode())
        stack.enter_context(announce_sandbox(sandbox.environ))
        urls = stack.enter_context(serve_routes(sandbox.host.http_functions))
        print(_WELCOME.format(scene=scene.description, connection_string=connection_string, **urls), flush=True)
        host = threading.Thread(target=sandbox.host.run, args=(stop,))
        host.start()
        stack.callback(host.join)
        stack.callback(stop.set)
        _narrate(scene, sandbox.app, aks, say, stop)
    return 0


def _narrate(
    scene: _Scene, app: App, aks: SimulatedAks, say: Callable[[datetime, str], None], stop: threading.Event
) -> None:
    def say_of(cluster: str, at: datetime, text: str) -> None:
        say(at, f"{cluster}: {text}" if len(scene.clusters) > 1 else text)

    def usable_nodes() -> dict[str, str]:
        """Each with its cluster."""
        machines = [(machine, each.name) for each in scene.clusters for machine in aks.machines(each.name_in_azure)]
        return {machine.name: cluster for machine, cluster in machines if machine.usable}

    tables, usable = app.storage.tables, usable_nodes()
    narrators = [Narrator(tables, each.name, partial(say_of, each.name)) for each in scene.clusters]
    of_rejections, of_fleets = Narrator(tables, scene.clusters[0].name, say), FleetNarrator(tables, say)
    while not stop.wait(1):
        now = app.clock.now()
        for narrator in narrators:
            narrator.catch_up(now)
        of_fleets.catch_up(app.configuration().fleets)
        of_rejections.tell_of_rejections(now)
        before, usable = usable, usable_nodes()
        for node in sorted(usable.keys() ^ before.keys()):
            say_of((before | usable)[node], now, f"node {node} is {'ready' if node in usable else 'gone'}")


def _stock_scene(aks: SimulatedAks, *, as_fleet: bool) -> _Scene:
    text = set_the_scene(aks, idle_time="30s", cpu_priorities=("spot", "regular"), as_fleet=as_fleet)
    regions = {CLUSTER: BUILTIN_REGION, SECOND_CLUSTER: SECOND_REGION}
    clusters = [
        _SimulatedCluster(name=name, resource_id=cluster.resource_id, region=regions[name])
        for name, cluster in parse_configuration(text, CLUSTER).clusters.items()
    ]
    description = "Zone 1 has no GPUs left."
    if as_fleet:
        description = (
            f"The fleet {FLEET} has its home, {CLUSTER}, in {BUILTIN_REGION}, where zone 1 has no GPUs left, and "
            f"{SECOND_CLUSTER} in {SECOND_REGION}.\n"
            f"Send it a job with `--fleet {FLEET} --wait`, and its later events with `--fleet {FLEET}`."
        )
    return _Scene(clusters=clusters, configuration=text, description=description)


def _own_scene(aks: SimulatedAks, arguments: argparse.Namespace) -> _Scene:
    if arguments.fleet:
        raise InputError("--fleet is for the made-up clusters; leave out --pools, --config, --cluster and --region")
    if not (arguments.pools and arguments.config):
        raise InputError("give both --pools and --config; `poolcast init --pools FILE` writes a configuration")
    configuration = read_configuration(arguments.config)
    require_clusters(configuration, str(arguments.config))
    name, region = configuration.cluster_named(arguments.cluster), normalise_region(arguments.region or BUILTIN_REGION)
    cluster = configuration.clusters[name]
    try:
        make_policy(configuration, cluster, builtin_catalog(region))
    except InputError as error:
        raise InputError(f"{arguments.config}: clusters.{name}.{error}") from None
    warnings = list(copy_cluster(aks, cluster.resource_id, region, read_pool_documents(arguments.pools)))
    pools = aks.pool_properties(split_resource_id(cluster.resource_id)[2])
    if not pools:
        raise InputError("\n".join([f"{arguments.pools}: has no pool that can be simulated", *warnings]))
    if cluster.slurm:
        warnings.append("Slurm is neither simulated nor reached; send its jobs with `poolcast submit`")
    as_dry_run = ", as a dry run" if cluster.dry_run else ""
    summary = f"It has {counted(len(pools), 'pool')} of {name}, in {region}{as_dry_run}."
    cloudinfo = arguments.config.with_name(CLOUDINFO_BLOB)
    return _Scene(
        clusters=[_SimulatedCluster(name=name, resource_id=cluster.resource_id, region=region)],
        configuration=read_text(arguments.config),
        cloudinfo=read_text(cloudinfo) if cloudinfo.exists() else None,
        description="\n".join([summary, *(printable(f"warning: {warning}") for warning in warnings)]),
    )
