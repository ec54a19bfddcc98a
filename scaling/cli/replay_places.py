"""Which clusters `poolcast replay` has, and in which regions: by its options, the configuration and the app."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace

from catalog.errors import InputError
from catalog.geographies import KNOWN_REGIONS
from catalog.prices import PriceSource
from scaling.cli.region import replay_region
from scaling.config.configuration import Configuration
from scaling.config.fetched_prices import local_catalog, region_named
from scaling.config.fields import suggestion
from scaling.config.fleets import MAX_CLUSTERS
from scaling.simulation.regions import Place


def refuse_clashes_with_regions(arguments: argparse.Namespace) -> None:
    if arguments.regions is None:
        if arguments.checkpoints_follow and (arguments.world or arguments.prometheus or not arguments.config):
            raise InputError("--checkpoints-follow: goes with --regions, or a --config that has a fleet")
        return
    if arguments.region:
        raise InputError("--regions: does not go with --region; the first of them is home")
    if arguments.world:
        raise InputError("--regions: does not go with --world, which lists its own clusters")
    if arguments.prometheus is not None:
        raise InputError(
            "--regions: does not go with --prometheus, which keeps each pod in its pool; store those jobs with "
            "`poolcast history import --prometheus`, and replay --history"
        )


def home_of(arguments: argparse.Namespace, configuration: Configuration) -> str | None:
    """The cluster that `--cluster` means. A fleet stands for its home, and so does the only fleet if none is named."""
    fleets, named = configuration.fleets, arguments.cluster
    if named is None and fleets:
        implied = configuration.implied_cluster
        if implied:
            named = configuration.fleet_of(implied)
        elif len(fleets) == 1:
            named = next(iter(fleets))
    if named and named.lower() in fleets:
        return fleets[named.lower()].home
    return configuration.cluster_named(named) if configuration.clusters or named else None


def wants_a_fleet(arguments: argparse.Namespace, configuration: Configuration, home: str | None) -> bool:
    """Without `--regions`, a named cluster is replayed alone, and so is a history under the app's own file."""
    if arguments.regions is not None:
        return True
    named = (arguments.cluster or "").lower()
    if arguments.world or home is None or configuration.fleet_of(home) is None:
        return False
    return named in configuration.fleets or bool(arguments.config and not named)


def places_of(
    arguments: argparse.Namespace, configuration: Configuration, home: str | None, seen: Mapping[str, Place]
) -> list[Place]:
    """Home first. `seen` has the clusters that the app has read."""
    fleet = configuration.fleet_of(home) if home else None
    members = list(dict.fromkeys([home, *(configuration.fleets[fleet].clusters if fleet else ())])) if home else []
    known = {name: seen[name].region for name in members if name in seen}
    if arguments.regions is not None:
        regions = _regions_by_cluster(arguments.regions, configuration, members, known)
    else:
        regions = {name: known.get(name) for name in members}
        if arguments.region or regions[members[0]] is None:
            regions[members[0]] = replay_region(arguments, configuration)
    places = []
    for name, region in regions.items():
        place = seen.get(name) if name in members else None
        if place is None or place.region != region:
            place = Place(name=name, region=region, catalog=local_catalog(region), pools=place.pools if place else ())
            _refuse_unknown_region(place)
        places.append(replace(place, cluster=configuration.clusters[name] if name in members else None))
    return places


def _regions_by_cluster(
    text: str, configuration: Configuration, members: Sequence[str], known: Mapping[str, str | None]
) -> dict[str, str | None]:
    """A bare region gets the members that are there, or else the next whose region is not known, or else a copy."""
    entries = []
    for entry in text.split(","):
        name, _, region = entry.rpartition("=")
        cluster = configuration.cluster_named(name.strip()) if name else None
        if cluster and cluster not in members:
            raise InputError(f"--regions: {cluster} is not in a fleet with {members[0]}")
        entries.append((cluster, region_named(region, "--regions")))
    keys = [cluster or region for cluster, region in entries]
    repeated = [key for key in keys if keys.count(key) > 1]
    if repeated:
        raise InputError(f"--regions: {repeated[0]} is given twice")
    regions: dict[str, str | None] = {}
    for cluster, region in entries:
        free = [name for name in members if name not in regions and name not in dict(entries)]
        there = [name for name in free if known.get(name) == region]
        # Home is a configured cluster wherever it is said to be, since the copies are made of it.
        spare = [name for name in free if name not in known or not regions]
        copy = f"{region}-copy" if region in members else region
        regions |= dict.fromkeys([cluster] if cluster else there or spare[:1] or [copy], region)
    if len(regions) > MAX_CLUSTERS:
        raise InputError(f"--regions: a fleet has at most {MAX_CLUSTERS} clusters")
    if members and next(iter(regions)) not in members:
        raise InputError("--regions: the first is home, so it must be that of a configured cluster")
    return regions


def _refuse_unknown_region(place: Place) -> None:
    """A misspelt region would be eastus2 again, with outages of its own."""
    if place.region is None or place.region in KNOWN_REGIONS:
        return
    if not any(size.price_source is PriceSource.REGION and not size.retired for size in place.catalog.sizes):
        hint = suggestion(place.region, KNOWN_REGIONS)
        raise InputError(f"no prices are known for {place.region} (`poolcast prices` fetches a new region's){hint}")
