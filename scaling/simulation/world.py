"""What a simulated cluster can rent, and how long things take there."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, InstanceOf, ValidationInfo, field_validator, model_validator

from scaling.config.fields import Amount, Count, PositiveCount, Section, validated
from scaling.config.files import read_json
from scaling.config.fleets import MAX_CLUSTERS
from scaling.model.commitments import Commitment
from scaling.model.pools import MAX_NODES_PER_CLUSTER, MAX_POOLS_PER_CLUSTER, Priority
from scaling.simulation.traces import TraceJob

# CPUs, MiB and GPUs.
Amounts = tuple[float, float, float]
TOLERANCE = 1e-6

_Seconds = Annotated[Amount, Field(le=86400)]
_Positive = Annotated[Amount, Field(gt=0)]
_Zone = Annotated[str, Field(pattern="^[1-9]$"), BeforeValidator(str)]


class WorldSize(Section):
    name: Annotated[str, Field(min_length=1)]
    cpus: PositiveCount
    memory_mib: Annotated[int, Field(ge=1, le=10**9)]
    gpus: Count = 0
    # What is left for jobs.
    allocatable_cpus: _Positive
    allocatable_memory_mib: _Positive
    temp_disk_gib: Count = 0
    price_per_hour: _Positive
    spot_price_per_hour: _Positive | None = None
    # The sizes of a family run out together.
    family: str = ""
    # Those of its cluster's zones that sell it. Left out, all do.
    zones: tuple[_Zone, ...] = ()
    # From the request until the node takes jobs.
    boot_s: Annotated[_Seconds, Field(ge=1)]

    @property
    def capacity(self) -> Amounts:
        return self.allocatable_cpus, self.allocatable_memory_mib, self.gpus


class LocalPrice(Section):
    price_per_hour: _Positive
    spot_price_per_hour: _Positive | None = None


class Reservation(Section):
    """A pool whose nodes are already paid for. They cost nothing more, and are never refused."""

    pool: str
    vm_size: str
    nodes: PositiveCount


@dataclass(frozen=True, slots=True, kw_only=True)
class Site:
    """What one of a fleet's clusters has in place of the world's own, by its configuration and its region's catalog."""

    region: str
    sizes: tuple[WorldSize, ...]
    reserved: tuple[Reservation, ...]
    max_nodes: int


class WorldCluster(Section):
    name: Annotated[str, Field(min_length=1, max_length=63)]
    zones: tuple[_Zone, ...] = ()
    # By size, where they are not the size's own.
    prices: dict[str, LocalPrice] = Field(default_factory=dict)
    # A file cannot give it.
    site: Annotated[InstanceOf[Site] | None, Field(exclude=True)] = None

    @property
    def region(self) -> str:
        return self.site.region if self.site else self.name


class OutageDomain(NamedTuple):
    """What runs out as one."""

    family: str
    zone: str | None
    priority: Priority


class Outage(Section):
    # In a world that lists clusters.
    cluster: str | None = None
    family: str = ""
    zone: _Zone
    priority: Priority
    # Each is from one time until just before another.
    spells: tuple[tuple[Amount, Amount], ...]

    @property
    def market(self) -> OutageDomain:
        return OutageDomain(self.family, self.zone, self.priority)

    @model_validator(mode="after")
    def _spells_are_in_order(self) -> Self:
        if any(later < earlier for earlier, later in pairwise(edge for spell in self.spells for edge in spell)):
            raise ValueError("spells: should be in rising order, and not overlap")
        return self


class World(Section):
    # In a world that lists clusters, every job arrives held. The first is home, and has `zones` and `reserved`.
    clusters: Annotated[tuple[WorldCluster, ...], Field(max_length=MAX_CLUSTERS)] = ()
    sizes: Annotated[tuple[WorldSize, ...], Field(min_length=1)]
    zones: tuple[_Zone, ...] = Field(default=(), validate_default=True)
    outages: tuple[Outage, ...] = ()
    # The spells repeat after this long.
    outage_period_s: _Positive | None = None
    # Until a refusal shows. Its pool is busy for that long.
    refusal_s: Annotated[_Seconds, Field(ge=1)] = 60
    # An evicted job keeps its progress up to the last multiple of this. With `None` it starts over.
    checkpoint_s: _Positive | None = None
    # Whether a job that allows a wait or a move arrives held, as if it had the gate, although no cluster is listed.
    gates_flexible_jobs: bool = False
    # How much longer a job runs for each move.
    move_s: _Seconds = 120
    # What it takes to start a job in a cluster that does not have its data: time, and dollars a node.
    transfer_s: _Seconds = 0
    transfer_price: Amount = 0
    reserved: tuple[Reservation, ...] = ()
    # The configuration's reservations and savings plans. A file cannot give them.
    commitments: Annotated[tuple[InstanceOf[Commitment], ...], Field(exclude=True)] = ()
    # How long a request keeps its pool busy.
    operation_s: _Seconds = 180
    # How long a deletion keeps its pool busy and its nodes billed.
    delete_s: _Seconds = 35
    max_pools: PositiveCount = MAX_POOLS_PER_CLUSTER
    max_nodes: Annotated[PositiveCount, Field(le=MAX_NODES_PER_CLUSTER)] = MAX_NODES_PER_CLUSTER

    @field_validator("clusters")
    @classmethod
    def _each_cluster_appears_once(cls, clusters: tuple[WorldCluster, ...]) -> tuple[WorldCluster, ...]:
        names = [cluster.name for cluster in clusters]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]} is given twice")
        return clusters

    @field_validator("sizes")
    @classmethod
    def _has_each_priced_size(cls, sizes: tuple[WorldSize, ...], info: ValidationInfo) -> tuple[WorldSize, ...]:
        for cluster in info.data.get("clusters", ()):
            if unknown := sorted(cluster.prices.keys() - {size.name for size in sizes}):
                raise ValueError(f"lacks {unknown[0]}, which the cluster {cluster.name} has prices for")
        return sizes

    @field_validator("zones")
    @classmethod
    def _of_the_cluster(cls, zones: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        clusters = info.data.get("clusters")
        if clusters and zones and zones != clusters[0].zones:
            raise ValueError("should be left out, as the cluster lists its own")
        return clusters[0].zones if clusters else zones

    @model_validator(mode="after")
    def _each_size_appears_once(self) -> Self:
        names = [size.name for size in self.sizes]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"sizes: {repeated[0]} is given twice")
        if unknown := [each.vm_size for each in self.reserved if each.vm_size not in names]:
            raise ValueError(f"reserved: {unknown[0]} is not among the sizes")
        for size in self.sizes:
            if any(zone not in local.zones for local in self.by_cluster() for zone in size.zones):
                raise ValueError(f"sizes: {size.name} has a zone that is not among the zones of every cluster")
        return self

    @model_validator(mode="after")
    def _each_outage_can_happen(self) -> Self:
        families, seen = {size.family for size in self.sizes}, set()
        zones: dict[str | None, tuple[str, ...]] = {each.name: each.zones for each in self.clusters}
        zones = zones or {None: self.zones}
        names = " or ".join(cluster.name for cluster in self.clusters) or "left out, as the world lists none"
        for number, outage in enumerate(self.outages):
            problems = {
                f"its cluster should be {names}": outage.cluster not in zones,
                f"the zone {outage.zone} is not among the zones": outage.zone not in zones.get(outage.cluster, ()),
                f"no size has the family {outage.family!r}": outage.family not in families,
                "its family, zone and priority are given twice": (outage.cluster, outage.market) in seen,
                "a spell ends after outage_period_s": any(e > (self.outage_period_s or e) for _, e in outage.spells),
            }
            if problem := next((text for text, is_so in problems.items() if is_so), None):
                raise ValueError(f"outages.{number}: {problem}")
            seen.add((outage.cluster, outage.market))
        for number, cluster in enumerate(self.clusters):
            if self.outages and not cluster.zones:
                raise ValueError(f"clusters.{number}: needs zones, as the world has outages")
        return self

    @property
    def home(self) -> str | None:
        return self.clusters[0].name if self.clusters else None

    @property
    def is_fleet(self) -> bool:
        return len(self.clusters) > 1

    def by_cluster(self) -> list["World"]:
        """The world as each cluster has it, home first: it lists only that cluster, and has its zones and prices."""
        return [self._in(cluster) for cluster in self.clusters] or [self]

    def _in(self, cluster: WorldCluster) -> "World":
        site = cluster.site or Site(
            region=cluster.name,
            sizes=tuple(size.model_copy(update=dict(cluster.prices.get(size.name, {}))) for size in self.sizes),
            reserved=self.reserved if cluster.name == self.home else (),
            max_nodes=self.max_nodes,
        )
        own = {"sizes": site.sizes, "reserved": site.reserved, "max_nodes": site.max_nodes}
        return self.model_copy(update={"clusters": (cluster,), "zones": cluster.zones, **own})

    def zones_of(self, size: WorldSize) -> tuple[str, ...]:
        return size.zones or self.zones

    def holds_on_arrival(self, job: TraceJob) -> bool:
        is_flexible = bool(job.max_wait_s) or job.movable
        return not job.service and (bool(self.clusters) or (self.gates_flexible_jobs and is_flexible))

    @property
    def has_spot(self) -> bool:
        return any(size.spot_price_per_hour for local in self.by_cluster() for size in local.sizes)


def read_world(path: Path) -> World:
    return validated(World, read_json(path), str(path))


def need_of(job: TraceJob) -> Amounts:
    return job.cpus, job.memory_mib, job.gpus


def holds(room: Amounts, need: Amounts) -> bool:
    return need[0] <= room[0] + TOLERANCE and need[1] <= room[1] + TOLERANCE and need[2] <= room[2]


def less(room: Amounts, need: Amounts, times: int = 1) -> Amounts:
    return room[0] - need[0] * times, room[1] - need[1] * times, room[2] - need[2] * times
