"""What the options of `poolcast replay` describe: the jobs, and the simulated cluster that runs them."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from catalog.errors import InputError
from catalog.sizes import Catalog
from scaling.cli.comparison import on_the_sizes_used
from scaling.cli.region import replay_region
from scaling.cli.replay_places import home_of, places_of, wants_a_fleet
from scaling.cli.supposition import supposition_of
from scaling.cli.tables import warn
from scaling.config.auto import AutoSettings
from scaling.config.configuration import Configuration, read_configuration
from scaling.config.fetched_prices import local_catalog
from scaling.config.fields import Duration, Section, validated
from scaling.simulation.outages import OutagePattern, with_outages
from scaling.simulation.regions import Place, as_a_fleet
from scaling.simulation.setting import Setting, as_configured, in_world
from scaling.simulation.traces import TraceJob, read_trace
from scaling.simulation.traces.jobs import from_runs
from scaling.simulation.world import read_world


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    origin: str
    jobs: list[TraceJob]
    configuration: Configuration
    catalog: Catalog
    # The cluster whose history it is, and the members of its fleet as the app has seen them.
    cluster: str | None = None
    seen: Mapping[str, Place] = field(default_factory=dict)


def workload_of(arguments: argparse.Namespace) -> Workload:
    configuration = read_configuration(arguments.config) if arguments.config else None
    if arguments.history:
        return _stored_workload(arguments, configuration)
    configuration = configuration or Configuration()
    catalog = local_catalog(replay_region(arguments, configuration))
    jobs = read_trace(arguments.trace, warn)
    return Workload(origin=str(arguments.trace), jobs=jobs, configuration=configuration, catalog=catalog)


def _stored_workload(arguments: argparse.Namespace, configuration: Configuration | None) -> Workload:
    # Only stored history needs the Azure SDKs, which are slow to load.
    from scaling.cli.connection import connected
    from scaling.reports.view import look_at
    from scaling.runtime.catalogs import stored_catalog
    from scaling.store.runs import Runs

    seen = {}
    with connected(arguments) as app:
        published = app.configuration()
        cluster = published.cluster_named(arguments.cluster)
        jobs = from_runs(Runs(app.storage.tables, cluster).read())
        fleet = published.fleet_of(cluster)
        for name in published.fleets[fleet].clusters if fleet else (cluster,):
            view, stored = look_at(app, name), stored_catalog(app.storage.blobs, name)
            if view.state.pools.inventory:
                region = view.state.pools.inventory.region
                # The app's own catalog has the prices that its meter goes by.
                catalog = stored if stored and stored.region == region else local_catalog(region)
                pools = [pool for pool in view.snapshot.pools if catalog.get(pool.offering.vm_size)]
                seen[name] = Place(name=name, region=region, catalog=catalog, pools=pools, is_seen=True)
        stored = stored_catalog(app.storage.blobs, cluster)
    if not jobs:
        raise InputError(f"the history of {cluster} holds no job that ran")
    configuration = configuration or on_the_sizes_used(published, cluster, jobs)
    given = replay_region(arguments, configuration) if arguments.region or cluster not in seen else seen[cluster].region
    return Workload(
        origin=f"the history of {cluster}",
        jobs=jobs,
        configuration=configuration,
        catalog=stored if stored and stored.region == given else local_catalog(given),
        cluster=cluster,
        seen=seen,
    )


def tuned(configuration: Configuration, arguments: argparse.Namespace) -> Configuration:
    for flag, key, value in (
        ("--wait-worth", "wait_worth", arguments.wait_worth),
        ("--wait-price", "wait_price_per_hour", arguments.wait_price),
    ):
        if value is not None:
            # A configured price would override `--wait-worth`.
            settings = configuration.auto.model_dump() | {"wait_price_per_hour": None, key: value}
            configuration = configuration.model_copy(update={"auto": validated(AutoSettings, settings, flag)})
    return configuration


def setting_of(arguments: argparse.Namespace, workload: Workload, jobs: Sequence[TraceJob]) -> Setting:
    configuration, catalog = tuned(workload.configuration, arguments), workload.catalog
    world = read_world(arguments.world) if arguments.world else None
    outages, checkpoint_s = outage_pattern_of(arguments), checkpoint_s_of(arguments)
    pools = []
    if arguments.pools:
        from scaling.simulation.pool_list import read_pool_list

        pools = [reading.pool for reading in read_pool_list(arguments.pools, catalog)]
    with blamed_on(arguments.world or arguments.config or arguments.trace or "the configuration"):
        if world:
            if arguments.spot and not world.has_spot:
                raise InputError("--spot needs a size with a spot_price_per_hour")
            world = world.model_copy(update={"checkpoint_s": checkpoint_s or world.checkpoint_s})
            if not supposition_of(arguments).is_empty:
                world = world.model_copy(update={"gates_flexible_jobs": True})
            return in_world(with_outages(world, outages) if outages else world, configuration)
        home = workload.cluster if workload.cluster in configuration.clusters else home_of(arguments, configuration)
    if wants_a_fleet(arguments, configuration, home):
        # One list of pools serves every cluster that the app has not seen.
        places = places_of(arguments, configuration, home, workload.seen)
        places = [replace(place, pools=place.pools or pools) for place in places]
        return as_a_fleet(
            configuration,
            places,
            jobs,
            allow_spot=arguments.spot,
            outages=outages,
            checkpoint_s=checkpoint_s,
            checkpoints_follow=arguments.checkpoints_follow,
        )
    with blamed_on(arguments.config or arguments.trace or "the configuration"):
        return as_configured(
            configuration,
            configuration.clusters[home] if home else None,
            pools,
            jobs,
            catalog=catalog,
            allow_spot=arguments.spot,
            outages=outages,
            checkpoint_s=checkpoint_s,
        )


def outage_pattern_of(arguments: argparse.Namespace) -> OutagePattern | None:
    pairs = [each.partition("=") for listed in arguments.outages or () for each in listed.split(",")]
    return validated(OutagePattern, {key.strip(): value for key, _, value in pairs}, "--outages") if pairs else None


class _Checkpoint(Section):
    interval: Duration


def checkpoint_s_of(arguments: argparse.Namespace) -> float | None:
    checkpoint = validated(_Checkpoint, {"interval": arguments.checkpoint or 0}, "--checkpoint")
    return checkpoint.interval.total_seconds() or None


@contextmanager
def blamed_on(origin: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
