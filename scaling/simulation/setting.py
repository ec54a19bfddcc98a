"""Where a replay takes place: a world, and the configuration that Poolcast has in it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from catalog.errors import InputError
from catalog.prices import price_caveat
from catalog.sizes import BUILTIN_PRICED_ON, BUILTIN_REGION, Catalog, VmSize, builtin_catalog
from scaling.config.clusters import Cluster, Timing
from scaling.config.configuration import Configuration
from scaling.config.fields import suggestion
from scaling.config.fleets import Fleet
from scaling.config.groups import NO_ZONE, Group
from scaling.config.policy import make_policy, priced, sizes_in_play
from scaling.controller.inputs import ClusterConfig
from scaling.fleet.ports import FleetConfig
from scaling.model.pools import Offering, Pool, Priority
from scaling.model.resources import MIB
from scaling.model.snapshot import allocatable_key
from scaling.model.tuning import USUAL_TUNING, Tuning
from scaling.planner.provisioning.options import usual_boot_s
from scaling.planner.scheduling.node_template import DAEMON_ALLOWANCE
from scaling.planner.scheduling.prediction import predict_allocatable
from scaling.planner.wording import some_of
from scaling.simulation.billing import commitments_for_fleet, commitments_for_replay
from scaling.simulation.failover import Failover
from scaling.simulation.outages import OutagePattern, with_outages
from scaling.simulation.poolcast_scaler import TEMPLATE_POOL, PoolcastScaler
from scaling.simulation.reference import NodeLimits, Reactive
from scaling.simulation.replay import Scaler
from scaling.simulation.source import allocatable_of
from scaling.simulation.traces import TraceJob
from scaling.simulation.traces.records import Warn
from scaling.simulation.world import Reservation, World, WorldSize
from scaling.workloads.merge import KUBERNETES, QUEUE, SLURM

AKS_DEFAULT = "aks-default"
AKS_SPOT = "aks-spot"
FAILOVER = "failover"
_REFERENCES = (AKS_DEFAULT, AKS_SPOT, FAILOVER, "idle-N", "spot-idle-N", "patient-idle-N")
# What is on offer when neither a world nor a configuration says.
USUAL_SIZES = (
    *(f"Standard_D{cpus}ds_v5" for cpus in (2, 4, 8, 16, 32, 64)),
    *(f"Standard_E{cpus}ds_v5" for cpus in (16, 32, 64)),
    *(f"Standard_NC{cpus}ads_A100_v4" for cpus in (24, 48, 96)),
)
_MAX_POOLS_PER_OFFERING = 10
_SPOT_OR_REGULAR = (Priority.SPOT, Priority.REGULAR)


@dataclass(frozen=True, slots=True)
class Setting:
    world: World
    configuration: Configuration
    # Home's settings.
    cluster: Cluster
    # What the jobs come through.
    source: str = KUBERNETES
    tuning: Tuning = USUAL_TUNING
    # Set if the world has another region's price for something.
    price_caveat: str | None = None
    # In a world of several clusters: the settings of the others, by name, and the fleet's.
    others: Mapping[str, Cluster] = field(default_factory=dict)
    fleet: Fleet | None = None
    # The same without the others, against which they are measured.
    home_alone: "Setting | None" = None

    def bound(self, jobs: Sequence[TraceJob], warn: Warn) -> list[TraceJob]:
        """The jobs, each with the sizes that its `vm_size` and `group` leave it.

        One that names neither stays in the group that it ran in, if only one group in any cluster has that size.
        """
        spellings = {size.name.lower(): size.name for size in self.world.sizes}
        groups: dict[str, frozenset[str]] = {}
        for cluster in (self.cluster, *self.others.values()):
            groups |= {name: groups.get(name, frozenset()).union(g.vm_sizes) for name, g in cluster.groups.items()}
        has_groups = bool(self.cluster.resource_id)
        if not has_groups and any(job.group for job in jobs):
            warn("the column group is not used: only a configuration, without --world, says what a group has")
        if any(job.movable and not self.world.holds_on_arrival(job) for job in jobs):
            cause = (
                "Poolcast cannot move a Slurm job" if self.source == SLURM else "the world lacks gates_flexible_jobs"
            )
            warn(f"no job will be moved: {cause}")

        def bind(job: TraceJob) -> TraceJob:
            owners = [name for name, sizes in groups.items() if job.ran_on in sizes]
            group = (job.group or (owners[0] if len(owners) == 1 else "")) if has_groups else ""
            vm_size = spellings.get(job.vm_size.lower(), job.vm_size)
            if group and group not in groups:
                raise InputError(f"job {job.job_id}: there is no group {group}{suggestion(group, list(groups))}")
            sizes = groups[group] if group else frozenset(spellings.values())
            if vm_size and vm_size not in sizes:
                where = f"the group {group}" if group else "this replay"
                raise InputError(
                    f"job {job.job_id} can never start: {where} has no {vm_size}, only {some_of(sorted(sizes), 12)}"
                )
            return replace(job, group=group, vm_size=vm_size, sizes=frozenset({vm_size}) if vm_size else sizes)

        return [bind(job) if job.vm_size or job.group or job.ran_on else job for job in jobs]

    def scaler(self, policy_name: str, jobs: Sequence[TraceJob]) -> Scaler:
        if policy_name in (AKS_DEFAULT, AKS_SPOT):
            return self._on_the_same_pools(Reactive.aks_default(spot=policy_name == AKS_SPOT))
        if policy_name == FAILOVER:
            return Failover()
        if idle := re.fullmatch(r"(spot-|patient-)?idle-([0-9]{1,8})", policy_name):
            model = Reactive(idle_s=int(idle[2]), spot=idle[1] == "spot-", patient=idle[1] == "patient-")
            return self._on_the_same_pools(model)
        modes = self.configuration.scaling.mode_names
        if policy_name not in modes:
            raise InputError(f"there is no policy {policy_name}{suggestion(policy_name, [*modes, *_REFERENCES])}")
        worlds, clusters = self.world.by_cluster(), [self.cluster, *self.others.values()]
        configs = [self._config(*pair, policy_name, jobs) for pair in zip(worlds, clusters, strict=True)]
        if self.fleet is None:
            return PoolcastScaler(configs, self.source)
        policies = {each.name: config.policy for each, config in zip(self.world.clusters, configs, strict=True)}
        return PoolcastScaler(configs, self.source, FleetConfig(name="fleet", settings=self.fleet, policies=policies))

    def _config(self, local: World, cluster: Cluster, policy_name: str, jobs: Sequence[TraceJob]) -> ClusterConfig:
        region = local.clusters[0].region if self.fleet else BUILTIN_REGION
        catalog = Catalog(region, BUILTIN_PRICED_ON, tuple(_vm_size(size, local) for size in local.sizes))
        policy = replace(make_policy(self.configuration, cluster, catalog, policy_name), tuning=self.tuning)
        policy = replace(policy, shared_commitments=local.commitments)
        if any(job.gpus for job in jobs):
            # The ten modes rule GPU sizes out unless told otherwise.
            modes_with_gpus = {
                n: m.model_copy(update={"flavor_gpu": 0}) if m.flavor_gpu == 1 else m for n, m in policy.modes.items()
            }
            policy = replace(policy, modes=modes_with_gpus)
        rooms = {
            allocatable_key(group, size.name): allocatable_of(size.capacity, size.temp_disk_gib)
            for group in policy.groups
            for size in local.sizes
        }
        # With no scheduler to list the DaemonSets, the planner makes its allowance for them, as the world has.
        if self.source == QUEUE:
            rooms = {key: room.plus(DAEMON_ALLOWANCE) for key, room in rooms.items()}
        itemises = bool(policy.budgeted_teams)
        return ClusterConfig(policy=policy, catalog=catalog, allocatable=rooms, itemises_spend=itemises)

    def _on_the_same_pools(self, model: Reactive) -> Reactive:
        """The model with the groups' priorities and node limits. It knows a node by its size, and not by its group."""
        limits: list[NodeLimits] = []
        on_regular: set[str] = set()
        for group in self.cluster.groups.values():
            overlapping = [limit for limit in limits if set(limit.sizes) & set(group.vm_sizes)]
            parts = [*overlapping, NodeLimits(group.vm_sizes, group.min_nodes, group.max_nodes)]
            sizes = tuple(dict.fromkeys(size for part in parts for size in part.sizes))
            joined = NodeLimits(sizes, sum(part.least for part in parts), sum(part.most for part in parts))
            limits = [*(limit for limit in limits if limit not in overlapping), joined]
            if Priority.REGULAR in group.priorities:
                on_regular.update(group.vm_sizes)
        on_spot = {size.name for size in self.world.by_cluster()[0].sizes if size.spot_price_per_hour}
        return replace(model, limits=limits, spot_only=frozenset(on_spot - on_regular))


def in_world(
    world: World, configuration: Configuration, source: str = KUBERNETES, region: str | None = None
) -> Setting:
    """Several clusters are one fleet, in which every cluster can read a job's checkpoint."""
    home, *others = (_with_every_offering(local) for local in world.by_cluster())
    setting = Setting(with_commitments(world, configuration, region), configuration, home, source)
    if not others:
        return setting
    names = tuple(cluster.name for cluster in world.clusters)
    fleet = Fleet.model_construct(
        clusters=names,
        home=names[0],
        transfer_price=world.transfer_price,
        transfer_time=timedelta(seconds=world.transfer_s),
        checkpoints_follow=True,
    )
    alone = in_world(world.by_cluster()[0], configuration, source, region or names[0])
    return replace(setting, others=dict(zip(names[1:], others, strict=True)), fleet=fleet, home_alone=alone)


def _with_every_offering(world: World) -> Cluster:
    """One group that may have every offering, and an equal share of the world's pools for each."""
    priorities = _SPOT_OR_REGULAR if world.has_spot else (Priority.REGULAR,)
    zones = world.zones if world.outages else (NO_ZONE,)
    offerings = len(zones) * sum(2 if size.spot_price_per_hour else 1 for size in world.sizes)
    twins = min(world.max_pools // offerings, _MAX_POOLS_PER_OFFERING)
    if not twins:
        what = "sizes" if offerings == len(world.sizes) else "offerings"
        raise InputError(f"max_pools: {world.max_pools} is too few for {offerings} {what}; each needs a pool")
    group = Group(
        pools=tuple(each.pool for each in world.reserved),
        reserved={each.pool: each.nodes for each in world.reserved},
        template=TEMPLATE_POOL,
        vm_sizes=tuple(size.name for size in world.sizes),
        priorities=priorities,
        zones=zones,
        max_nodes=world.max_nodes,
        pools_per_offering=twins,
    )
    # Whoever had so slow a cloud would raise the deadlines.
    usual, slowest = Timing(), timedelta(seconds=max(world.operation_s, *(size.boot_s for size in world.sizes)))
    timing = Timing(
        operation_deadline=max(usual.operation_deadline, 2 * slowest),
        join_deadline=max(usual.join_deadline, 2 * slowest),
    )
    return Cluster.model_construct(resource_id="", groups={"all": group}, timing=timing)


def as_configured(
    configuration: Configuration,
    cluster: Cluster | None,
    pools: Sequence[Pool] = (),
    jobs: Sequence[TraceJob] = (),
    *,
    catalog: Catalog | None = None,
    allow_spot: bool = False,
    outages: OutagePattern | None = None,
    checkpoint_s: float | None = None,
) -> Setting:
    """The user's own groups, limits, prices and scheduler. `pools` say what a group has that does not say itself.

    `allow_spot` lets every group choose between spot and regular nodes.
    """
    catalog = configuration.completed(catalog or builtin_catalog(configuration.likely_region))
    source, pattern = _source(cluster, jobs), outages or OutagePattern()
    # Poolcast has no means to hold or move a Slurm job. It can only put off buying for one.
    can_steer = source != SLURM
    if cluster is None:
        names = dict.fromkeys((*USUAL_SIZES, *(job.vm_size for job in jobs if job.vm_size)))
        offered = dict.fromkeys(priced(catalog.require(name), configuration.prices) for name in names)
        usual = tuple(_world_size(size, source, allow_spot) for size in offered)
        world = World(sizes=usual, checkpoint_s=checkpoint_s, gates_flexible_jobs=can_steer)
        setting = in_world(with_outages(world, pattern), configuration, source, catalog.region)
        return replace(setting, price_caveat=_price_caveat(world, offered, catalog.region))
    groups, reserved = {}, list[Reservation]()
    for name, group in make_policy(configuration, cluster, catalog).groups.items():
        listed = [
            pool for pool in pools if pool.name in group.pools or (pool.name == group.template and not group.vm_sizes)
        ]
        size_of = {pool.name: catalog.require(pool.offering.vm_size).name for pool in listed}
        sizes = tuple(dict.fromkeys((*group.vm_sizes, *size_of.values())))
        if not sizes:
            raise InputError(f"groups.{name}: names no vm_sizes; add them, or give its pools with --pools")
        for pool, nodes in group.reserved.items():
            if pool not in size_of and len(sizes) > 1:
                raise InputError(f"groups.{name}: the size of the reserved pool {pool} is unknown; give --pools")
            reserved.append(Reservation(pool=pool, vm_size=size_of.get(pool, sizes[0]), nodes=nodes))
        had = {pool.offering.priority for pool in pools if pool.name in (*group.pools, group.template)}
        priorities = _SPOT_OR_REGULAR if allow_spot else group.priorities or tuple(sorted(had, reverse=True))
        groups[name] = _simulated(group, sizes, priorities or (Priority.REGULAR,), pattern)
    simulated = cluster.model_copy(update={"groups": groups})
    in_play = sizes_in_play(make_policy(configuration, simulated, catalog), (), catalog, configuration.prices)
    caps = [
        sum(group.max_nodes for group in groups.values()),
        cluster.max_nodes,
        World.model_fields["max_nodes"].default,
    ]
    most = max(min(cap for cap in caps if cap is not None), 1)
    on_spot = {size for group in groups.values() if Priority.SPOT in group.priorities for size in group.vm_sizes}
    world = World(
        sizes=tuple(_world_size(size, source, size.name in on_spot) for size in in_play.values()),
        max_nodes=most,
        checkpoint_s=checkpoint_s,
        gates_flexible_jobs=can_steer,
        reserved=tuple(reserved),
    )
    world = with_commitments(with_outages(world, pattern), configuration, catalog.region)
    caveat = _price_caveat(world, in_play.values(), catalog.region)
    return Setting(world, configuration, simulated, source, price_caveat=caveat)


def _price_caveat(world: World, sizes: Collection[VmSize], region: str) -> str | None:
    on_spot = {size.name for size in world.sizes if size.spot_price_per_hour}
    sources = [(size.name, size.price_source) for size in sizes]
    sources += [(size.name, size.spot_price_source) for size in sizes if size.name in on_spot]
    return price_caveat(region, sources)


def with_commitments(world: World, configuration: Configuration, region: str | None) -> World:
    if world.is_fleet:
        commitments = commitments_for_fleet(configuration, datetime.now(UTC))
    else:
        commitments = commitments_for_replay(configuration, region or configuration.likely_region, datetime.now(UTC))
    return world.model_copy(update={"commitments": commitments}) if commitments else world


def _source(cluster: Cluster | None, jobs: Sequence[TraceJob]) -> str:
    """The cluster's scheduler. Where its settings name two, or there are none, the trace says which."""
    from_trace = SLURM if any(job.source == SLURM for job in jobs) else KUBERNETES
    if cluster is None:
        return from_trace
    if cluster.slurm:
        names_kubernetes_too = cluster.kubernetes and "kubernetes" in cluster.model_fields_set
        return from_trace if names_kubernetes_too else SLURM
    return KUBERNETES if cluster.kubernetes else QUEUE


def _simulated(group: Group, sizes: tuple[str, ...], priorities: tuple[Priority, ...], pattern: OutagePattern) -> Group:
    """A replay starts with no pools but the reserved ones. Where nothing runs out, zones add nothing."""
    runs_out = pattern.regular_down or Priority.SPOT in priorities
    return group.model_copy(
        update={
            "pools": tuple(group.reserved),
            "template": TEMPLATE_POOL,
            "make_pools": True,
            "pools_per_offering": group.pools_per_offering if group.make_pools else 1,
            "vm_sizes": sizes,
            "priorities": priorities,
            "zones": group.zones if runs_out else (NO_ZONE,),
        }
    )


def _world_size(size: VmSize, source: str, on_spot: bool) -> WorldSize:
    pool = Pool(name="", offering=Offering(size.name))
    room = predict_allocatable(pool, size, None)
    # Slurm hands out all of a machine's CPUs, whatever Kubernetes sets aside.
    room = room._replace(millicpus=size.cpus * 1000) if source == SLURM else room.minus(DAEMON_ALLOWANCE)
    spot_price = size.spot_price_per_hour if on_spot else None
    return WorldSize(
        name=size.name,
        cpus=size.cpus,
        memory_mib=size.memory_mib,
        gpus=size.gpus,
        allocatable_cpus=room.millicpus / 1000,
        allocatable_memory_mib=max(room.memory_bytes // MIB, 1),
        temp_disk_gib=size.temp_disk_gib,
        price_per_hour=max(size.price_per_hour, 1e-6),
        spot_price_per_hour=max(spot_price, 1e-6) if spot_price is not None else None,
        family=size.family,
        boot_s=usual_boot_s(size.gpus),
    )


def _vm_size(size: WorldSize, world: World) -> VmSize:
    return VmSize(
        name=size.name,
        cpus=size.cpus,
        memory_mib=size.memory_mib,
        gpus=size.gpus,
        temp_disk_gib=size.temp_disk_gib,
        price_per_hour=size.price_per_hour,
        spot_price_per_hour=size.spot_price_per_hour,
        family=size.family,
        zones=world.zones_of(size) if world.outages else (),
    )
