"""What the options of `poolcast replay` describe: the jobs, and the simulated cluster that runs them."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from catalog.errors import InputError
from catalog.sizes import Catalog
from scaling.cli.comparison import on_the_sizes_used
from scaling.cli.region import replay_region
from scaling.cli.supposition import supposition_of
from scaling.cli.tables import warn
from scaling.config.auto import AutoSettings
from scaling.config.configuration import Configuration, read_configuration
from scaling.config.fetched_prices import local_catalog
from scaling.config.fields import Duration, Section, validated
from scaling.simulation.outages import OutagePattern, with_outages
from scaling.simulation.setting import Setting, as_configured, in_world
from scaling.simulation.traces import TraceJob, read_trace
from scaling.simulation.traces.jobs import from_runs
from scaling.simulation.world import read_world


def workload_of(arguments: argparse.Namespace) -> tuple[str, list[TraceJob], Configuration, Catalog]:
    configuration = read_configuration(arguments.config) if arguments.config else None
    if not arguments.history:
        configuration = configuration or Configuration()
        catalog = local_catalog(replay_region(arguments, configuration))
        return str(arguments.trace), read_trace(arguments.trace, warn), configuration, catalog
    # Only stored history needs the Azure SDKs, which are slow to load.
    from scaling.cli.connection import connected
    from scaling.reports.view import look_at
    from scaling.runtime.catalogs import stored_catalog
    from scaling.store.runs import Runs

    with connected(arguments) as app:
        published = app.configuration()
        cluster = published.cluster_named(arguments.cluster)
        jobs = from_runs(Runs(app.storage.tables, cluster).read())
        stored = stored_catalog(app.storage.blobs, cluster)
        inventory = look_at(app, cluster).state.pools.inventory
    if not jobs:
        raise InputError(f"the history of {cluster} holds no job that ran")
    configuration = configuration or on_the_sizes_used(published, cluster, jobs)
    # The app's own catalog has the prices that its meter goes by.
    region = inventory.region if inventory and not arguments.region else replay_region(arguments, configuration)
    catalog = stored if stored and stored.region == region else local_catalog(region)
    return f"the history of {cluster}", jobs, configuration, catalog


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


def setting_of(
    arguments: argparse.Namespace, configuration: Configuration, catalog: Catalog, jobs: Sequence[TraceJob]
) -> Setting:
    configuration = tuned(configuration, arguments)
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
        named = configuration.clusters or arguments.cluster
        cluster = configuration.clusters[configuration.cluster_named(arguments.cluster)] if named else None
        return as_configured(
            configuration,
            cluster,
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
