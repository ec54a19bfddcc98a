"""`poolcast sandbox`, and the commands that make things go wrong in a running one."""

import argparse
import logging
import signal
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from catalog.errors import InputError
from catalog.sizes import BUILTIN_REGION, builtin_catalog, normalise_region
from scaling.adoption.checks import require_clusters
from scaling.cli.arguments import CLUSTER_NAME, POOL_LIST
from scaling.cli.progress import Narrator
from scaling.cli.tables import printable, wrapped
from scaling.config.clusters import split_resource_id
from scaling.config.configuration import parse_configuration, read_configuration
from scaling.config.files import read_text
from scaling.config.policy import make_policy
from scaling.planner.wording import counted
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
from scaling.sandbox.scenery import BRISK_TIMINGS, CLUSTER, set_the_scene
from scaling.simulation.pool_list import read_pool_documents
from scaling.store.names import CLOUDINFO_BLOB, CONFIG_CONTAINER

_WELCOME = """\
The sandbox is up: Azurite, a simulated AKS and the real functions.
{scene}
Nodes come in seconds here. In another terminal:

  poolcast submit run-1 --gpus 1 --sandbox
  poolcast submit run-1 --event started --node NODE --sandbox
  poolcast submit run-1 --event finished --sandbox
  poolcast rehearse --sandbox
  poolcast adopt POOL --sandbox       (or check, release)
  poolcast sandbox fill-zone 2        (or exhaust-quota, evict, break-gpu, restore)

The report:  {report}
The metrics: {metrics}
For your own code: JobClient.from_connection_string("{connection_string}")
Ctrl-C stops it, and nothing is kept.
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Scene:
    # As the configuration names it.
    cluster: str
    resource_id: str
    region: str
    configuration: str
    cloudinfo: str | None = None
    description: str

    @property
    def name_in_azure(self) -> str:
        return split_resource_id(self.resource_id)[2]


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
        given = {name: value for name, value in vars(arguments).items() if name in ("zone", "size", "quota", "node")}
        print(printable(ask(running_sandbox()[CONTROLS], arguments.control, **given)))
        return 0
    # The narration says all that the cycle would warn of.
    logging.getLogger("scaling.runtime").addHandler(logging.NullHandler())
    clock, stop = SystemClock(), threading.Event()
    aks = SimulatedAks(clock.now, timings=BRISK_TIMINGS)
    is_own = arguments.pools or arguments.config or arguments.cluster or arguments.region
    scene = _own_scene(aks, arguments) if is_own else _stock_scene(aks)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())

    def say(at: datetime, text: str) -> None:
        print(wrapped(text, f"{at:%H:%M:%S}  ", " " * 10), flush=True)

    name = scene.name_in_azure
    kubernetes = SimulatedKubernetes(aks, name, scene.region)
    controls = Controls(aks, kubernetes, name, scene.region, lambda text: say(clock.now(), text))
    with ExitStack() as stack:
        connection_string = stack.enter_context(Azurite(progress=print)).connection_string
        app_settings = {
            SANDBOX_KUBECONFIG: str(stack.enter_context(serve_kubernetes(kubernetes))),
            CONTROLS: stack.enter_context(serve(controls)),
            CLUSTER_ID: scene.resource_id,
        }
        sandbox = stack.enter_context(open_sandbox(connection_string, aks, scene.configuration, clock, app_settings))
        if scene.cloudinfo is not None:
            sandbox.app.storage.blobs.write(CONFIG_CONTAINER, CLOUDINFO_BLOB, scene.cloudinfo.encode())
        stack.enter_context(announce_sandbox(sandbox.environ))
        urls = stack.enter_context(serve_routes(sandbox.host.http_functions))
        print(_WELCOME.format(scene=scene.description, connection_string=connection_string, **urls), flush=True)
        narrator = Narrator(sandbox.app.storage.tables, scene.cluster, say)
        host = threading.Thread(target=sandbox.host.run, args=(stop,))
        host.start()
        stack.callback(host.join)
        stack.callback(stop.set)
        usable = {machine.name for machine in aks.machines(name)}
        while not stop.wait(1):
            narrator.catch_up(clock.now())
            narrator.tell_of_rejections(clock.now())
            before, usable = usable, {machine.name for machine in aks.machines(name) if machine.usable}
            for node in sorted(usable ^ before):
                say(clock.now(), f"node {node} is {'ready' if node in usable else 'gone'}")
    return 0


def _stock_scene(aks: SimulatedAks) -> _Scene:
    text = set_the_scene(aks, idle_time="30s", cpu_priorities=("spot", "regular"))
    return _Scene(
        cluster=CLUSTER,
        resource_id=parse_configuration(text, CLUSTER).clusters[CLUSTER].resource_id,
        region=BUILTIN_REGION,
        configuration=text,
        description="Zone 1 has no GPUs left.",
    )


def _own_scene(aks: SimulatedAks, arguments: argparse.Namespace) -> _Scene:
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
        cluster=name,
        resource_id=cluster.resource_id,
        region=region,
        configuration=read_text(arguments.config),
        cloudinfo=read_text(cloudinfo) if cloudinfo.exists() else None,
        description="\n".join([summary, *(printable(f"warning: {warning}") for warning in warnings)]),
    )
