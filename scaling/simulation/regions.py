"""A replay's fleet, made of the user's own clusters and of copies in regions where there is none yet.

Each cluster is set up as if it were replayed alone, at its region's prices and in its zones. Then they are joined.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from catalog.errors import InputError
from catalog.prices import PriceSource, price_caveat
from catalog.regions import is_known_not_to_sell
from catalog.sizes import BUILTIN_REGION, Catalog, VmSize
from scaling.config.clusters import Cluster
from scaling.config.configuration import Configuration
from scaling.config.fleets import Fleet
from scaling.config.groups import NO_ZONE
from scaling.config.policy import priced
from scaling.model.pools import Pool
from scaling.planner.wording import some_of
from scaling.simulation.outages import OutagePattern, with_outages
from scaling.simulation.setting import Setting, as_configured, with_commitments
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import Site, WorldCluster, WorldSize, holds, need_of

# A size that is sold without a zone runs out everywhere at once, as if it had one.
_ONE_ZONE = ("1",)


@dataclass(frozen=True, slots=True, kw_only=True)
class Place:
    """One of the clusters to replay."""

    name: str
    # `None` if nothing says.
    region: str | None
    catalog: Catalog
    # `None` is a copy of home or, for home itself, the usual sizes.
    cluster: Cluster | None = None
    pools: Sequence[Pool] = ()
    # Whether the app has seen the cluster in that region. If so, its sizes are not doubted.
    is_seen: bool = False


def as_a_fleet(
    configuration: Configuration,
    places: Sequence[Place],
    jobs: Sequence[TraceJob],
    *,
    allow_spot: bool = False,
    outages: OutagePattern | None = None,
    checkpoint_s: float | None = None,
    checkpoints_follow: bool = False,
) -> Setting:
    """The first place is home. Its fleet gives the transfer costs and the limits; if it has none, the defaults do."""
    pattern = outages or OutagePattern()
    members: list[Setting] = []
    caveats: list[str] = []
    home = None
    for place in places:
        cluster = _copy_of(home, place.name) if home and not place.cluster else place.cluster
        try:
            whole = as_configured(
                configuration,
                cluster,
                place.pools,
                jobs,
                catalog=place.catalog,
                allow_spot=allow_spot,
                outages=pattern,
                checkpoint_s=checkpoint_s,
            )
        except InputError as error:
            raise InputError(f"{place.name}: {error}") from None
        if place.cluster and not members:
            home = whole.cluster
        member = _as_sold(whole, place)
        _refuse_if_useless(whole, member, place, jobs, is_home=not members)
        caveats += _price_caveats(whole, member, place)
        members.append(replace(member, world=with_outages(member.world, pattern)))
    if len(members) == 1:
        return replace(members[0], price_caveat=" ".join(caveats) or None)
    if configuration.prices:
        caveats.append("Your own `prices` apply in every region.")
    joined = _joined(configuration, places, members, pattern)
    if joined.fleet and checkpoints_follow:
        joined = replace(joined, fleet=joined.fleet.model_copy(update={"checkpoints_follow": True}))
    return replace(joined, price_caveat=" ".join(dict.fromkeys(caveats)) or None)


def _copy_of(home: Cluster, name: str) -> Cluster:
    """Home's groups and limits, without what ties them to its region or keeps nodes up there."""
    untied = {"pools": (), "reserved": {}, "zones": (), "min_nodes": 0, "schedule": ()}
    groups = {key: group.model_copy(update=untied) for key, group in home.groups.items()}
    return home.model_copy(update={"resource_id": f"{home.resource_id}-{name}", "groups": groups})


def _as_sold(whole: Setting, place: Place) -> Setting:
    """With only the sizes that the region sells, each in the zones that have it."""
    catalog, groups = whole.configuration.completed(place.catalog), whole.cluster.groups
    # Azure numbers zones differently in each subscription, so a group that names its zones knows better.
    zoned = {size for group in groups.values() if set(group.zones) - {NO_ZONE} for size in group.vm_sizes}
    reserved = {each.vm_size for each in whole.world.reserved}
    sizes = []
    for size in whole.world.sizes:
        offer = catalog.require(size.name)
        if place.region and not (place.is_seen or size.name in reserved or _is_sold(offer, place.region)):
            continue
        keeps_its_zones = bool(whole.cluster.resource_id) and size.name in zoned
        zones = tuple(zone for zone in offer.zones if zone in whole.world.zones) or _ONE_ZONE
        sizes.append(size if keeps_its_zones else size.model_copy(update={"zones": zones}))
    sold = {size.name for size in sizes}
    kept = {
        name: group.model_copy(update={"vm_sizes": tuple(size for size in group.vm_sizes if size in sold)})
        for name, group in groups.items()
        if sold.intersection(group.vm_sizes)
    }
    world = whole.world.model_copy(update={"sizes": tuple(sizes)})
    return replace(whole, world=world, cluster=whole.cluster.model_copy(update={"groups": kept}))


def _is_sold(size: VmSize, region: str) -> bool:
    """A size that the catalog knows nothing about in the region is taken to be, with a caveat on its price."""
    if region == BUILTIN_REGION:
        return size.price_source is not PriceSource.ELSEWHERE
    is_borrowed = size.price_source in (PriceSource.EASTUS2, PriceSource.ELSEWHERE)
    return not (is_borrowed and is_known_not_to_sell(region, size.name))


def _refuse_if_useless(whole: Setting, sold: Setting, place: Place, jobs: Sequence[TraceJob], *, is_home: bool) -> None:
    """Home must be able to run every job, and another region at least one."""
    runnable = [job for job in jobs if _sizes_for(job, whole)]
    stranded = [job for job in runnable if not _sizes_for(job, sold)]
    if sold.world.sizes and not (stranded and (is_home or len(stranded) == len(runnable))):
        return
    lacking = _sizes_for(stranded[0], whole) if stranded else whole.world.sizes
    who = f"job {stranded[0].job_id} cannot" if stranded and is_home else "no job can"
    raise InputError(
        f"{place.region} does not sell {some_of([size.name for size in lacking])}, so {who} run there; choose another "
        f"region, or if it does by now, run `poolcast prices {place.region}`"
    )


def _sizes_for(job: TraceJob, setting: Setting) -> list[WorldSize]:
    fitting = [size for size in setting.world.sizes if holds(size.capacity, need_of(job))]
    return [size for size in fitting if job.vm_size.lower() in ("", size.name.lower())]


def _price_caveats(whole: Setting, sold: Setting, place: Place) -> Iterator[str]:
    if place.region is None:
        yield "A cluster whose region is not known has eastus2's prices; give each with `--regions CLUSTER=REGION,...`."
        return
    configuration, sources = whole.configuration, []
    catalog = configuration.completed(place.catalog)
    for size in sold.world.sizes:
        offer = priced(catalog.require(size.name), configuration.prices)
        sources.append((size.name, offer.price_source))
        if size.spot_price_per_hour:
            sources.append((size.name, offer.spot_price_source))
    yield from filter(None, [price_caveat(place.region, sources)])
    unsold = {size.name for size in whole.world.sizes} - {size.name for size in sold.world.sizes}
    if unsold:
        yield f"{place.region} does not sell {some_of(sorted(unsold))}."


def _joined(
    configuration: Configuration, places: Sequence[Place], members: Sequence[Setting], pattern: OutagePattern
) -> Setting:
    home, names = members[0], tuple(place.name for place in places)
    clusters = {place.name: member.cluster for place, member in zip(places, members, strict=True)}
    fleet_name = configuration.fleet_of(names[0]) if places[0].cluster else None
    if fleet_name:
        fleet = configuration.fleets[fleet_name].model_copy(update={"clusters": names, "home": names[0]})
        configuration = configuration.model_copy(update={"clusters": clusters, "fleets": {fleet_name: fleet}})
    else:
        fleet = Fleet.model_construct(clusters=names, home=names[0])
    sizes: dict[str, WorldSize] = {}
    sites = []
    for place, member in zip(places, members, strict=True):
        local = member.world
        sizes |= {size.name: size for size in local.sizes if size.name not in sizes}
        region = place.region or place.name
        site = Site(region=region, sizes=local.sizes, reserved=local.reserved, max_nodes=local.max_nodes)
        sites.append(WorldCluster(name=place.name, zones=local.zones, site=site))
    world = home.world.model_copy(
        update={
            "clusters": tuple(sites),
            "sizes": tuple(sizes.values()),
            "transfer_s": fleet.transfer_time.total_seconds(),
            "transfer_price": fleet.transfer_price,
            "commitments": (),
        }
    )
    return replace(
        home,
        world=with_commitments(with_outages(world, pattern), configuration, None),
        configuration=configuration,
        others={name: clusters[name] for name in names[1:]},
        fleet=fleet,
        home_alone=home,
    )
