"""What a simulated cluster can rent, and how long things take there."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BeforeValidator, Field, InstanceOf, ValidationInfo, field_validator, model_validator

from scaling.config.fields import Amount, Count, PositiveCount, Section, validated
from scaling.config.files import read_json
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
    # From the request until the node takes jobs.
    boot_s: Annotated[_Seconds, Field(ge=1)]

    @property
    def capacity(self) -> Amounts:
        return self.allocatable_cpus, self.allocatable_memory_mib, self.gpus


class LocalPrice(Section):
    price_per_hour: _Positive
    spot_price_per_hour: _Positive | None = None


class WorldCluster(Section):
    name: Annotated[str, Field(min_length=1, max_length=63)]
    zones: tuple[_Zone, ...] = ()
    # By size, where they are not the size's own.
    prices: dict[str, LocalPrice] = Field(default_factory=dict)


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


class Reservation(Section):
    """A pool whose nodes are already paid for. They cost nothing more, and are never refused."""

    pool: str
    vm_size: str
    nodes: PositiveCount


class World(Section):
    # In a world that lists its cluster, every job arrives held. `sizes` and `zones` are as they are in that cluster.
    clusters: tuple[WorldCluster, ...] = ()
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
    def _is_one_cluster(cls, clusters: tuple[WorldCluster, ...]) -> tuple[WorldCluster, ...]:
        if len(clusters) > 1:
            raise ValueError(f"lists {len(clusters)}, and a replay has only one cluster; keep one, with its outages")
        return clusters

    @field_validator("sizes")
    @classmethod
    def _at_local_prices(cls, sizes: tuple[WorldSize, ...], info: ValidationInfo) -> tuple[WorldSize, ...]:
        clusters = info.data.get("clusters")
        prices = clusters[0].prices if clusters else {}
        if unknown := sorted(prices.keys() - {size.name for size in sizes}):
            raise ValueError(f"lacks {unknown[0]}, which the cluster has prices for")
        return tuple(size.model_copy(update=dict(prices.get(size.name, {}))) for size in sizes)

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
        return self

    @model_validator(mode="after")
    def _each_outage_can_happen(self) -> Self:
        families, seen = {size.family for size in self.sizes}, set()
        home = self.clusters[0].name if self.clusters else None
        for number, outage in enumerate(self.outages):
            problems = {
                f"its cluster should be {home or 'left out, as the world lists none'}": outage.cluster != home,
                f"the zone {outage.zone} is not among the zones": outage.zone not in self.zones,
                f"no size has the family {outage.family!r}": outage.family not in families,
                "its family, zone and priority are given twice": outage.market in seen,
                "a spell ends after outage_period_s": any(e > (self.outage_period_s or e) for _, e in outage.spells),
            }
            if problem := next((text for text, is_so in problems.items() if is_so), None):
                raise ValueError(f"outages.{number}: {problem}")
            seen.add(outage.market)
        return self

    def holds_on_arrival(self, job: TraceJob) -> bool:
        is_flexible = bool(job.max_wait_s) or job.movable
        return not job.service and (bool(self.clusters) or (self.gates_flexible_jobs and is_flexible))

    @property
    def has_spot(self) -> bool:
        return any(size.spot_price_per_hour for size in self.sizes)


def read_world(path: Path) -> World:
    return validated(World, read_json(path), str(path))


def need_of(job: TraceJob) -> Amounts:
    return job.cpus, job.memory_mib, job.gpus


def holds(room: Amounts, need: Amounts) -> bool:
    return need[0] <= room[0] + TOLERANCE and need[1] <= room[1] + TOLERANCE and need[2] <= room[2]


def less(room: Amounts, need: Amounts, times: int = 1) -> Amounts:
    return room[0] - need[0] * times, room[1] - need[1] * times, room[2] - need[2] * times
