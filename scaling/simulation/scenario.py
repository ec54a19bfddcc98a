"""A what-if file: sizes, waiting jobs, and optionally history and nodes."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from catalog.errors import InputError
from catalog.regions import ASSUMED_ZONES
from catalog.sizes import Catalog, VmSize, builtin_catalog
from catalog.zones import zone_ladder
from scaling.aks.documents import PoolReading
from scaling.aks.inventory import Inventory
from scaling.config.clusters import Cluster
from scaling.config.configuration import Configuration
from scaling.config.fields import Amount, Count, Section, refuse_misspellings, validated
from scaling.config.files import read_json
from scaling.config.groups import Group
from scaling.config.policy import make_policy
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.model.jobs import Ending, Job, JobRun, Shape
from scaling.model.pools import MAX_NODES_PER_CLUSTER, Offering, Pool
from scaling.model.resources import GIB, MIB, Resources
from scaling.model.snapshot import allocatable_key
from scaling.planner.scheduling.node_template import DAEMON_ALLOWANCE
from scaling.planner.scheduling.prediction import predict_allocatable
from scaling.simulation.unconfigured import cluster_of
from scaling.workloads.merge import KUBERNETES, Workloads
from scaling.workloads.source import Report

_TEMPLATE = "template"
# The file says nothing of pod slots, so they never stand in the way.
_ENDLESS_PODS = 10**6
_Cpus = Annotated[Amount, Field(le=100_000)]


class _Size(Section):
    name: Annotated[str, Field(min_length=1)]
    cpus: Annotated[Count, Field(gt=0)]
    memory_mib: Annotated[Amount, Field(gt=0)]
    gpus: Count = 0
    allocatable_cpus: _Cpus | None = None
    allocatable_memory_mib: Amount | None = None
    temp_disk_gib: Amount = 0
    price_per_hour: Amount
    # Accepted so that a replay's world can lend its sizes.
    boot_s: Amount | None = None


class _Work(Section):
    name: str = ""
    cpus: _Cpus = 1
    memory_mib: Amount = 0
    gpus: Count = 0

    def resources(self) -> Resources:
        return Resources(round(self.cpus * 1000), round(self.memory_mib * MIB), self.gpus, pods=1)


class _Pending(_Work):
    count: Count = 1
    nodes: Annotated[Count, Field(ge=1, le=MAX_NODES_PER_CLUSTER)] = 1


class _Finished(_Work):
    runtime_s: Annotated[Amount, Field(le=1e9)]


class _Nodes(Section):
    vm_size: str
    count: Annotated[Count, Field(le=MAX_NODES_PER_CLUSTER)] = 1


class _Scenario(Section):
    sizes: Annotated[list[_Size], Field(min_length=1)]
    pending: list[_Pending]
    finished: list[_Finished] = Field(default_factory=list)
    nodes: list[_Nodes] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        """Other keys are passed over, so that a file may carry remarks or an expected answer. Near misses are not."""
        if not isinstance(data, dict):
            return data
        refuse_misspellings(data, list(cls.model_fields))
        return {key: value for key, value in data.items() if key in cls.model_fields}


def read_scenario(
    path: Path, configuration: Configuration, cluster: Cluster | None, mode: str | None, now: datetime
) -> tuple[ClusterConfig, Observation]:
    scenario = validated(_Scenario, read_json(path), str(path))
    catalog = Catalog(configuration.likely_region, now.date(), tuple(map(_vm_size, scenario.sizes)))
    groups = _groups(cluster, catalog)
    pools = [Pool(name=_TEMPLATE, offering=Offering(catalog.sizes[0].name), system=True)]
    pools += _pools(path, scenario, groups, catalog, configuration)
    settings = cluster.model_copy(update={"groups": groups}) if cluster else cluster_of(groups)
    policy = make_policy(configuration, settings, catalog, mode)
    rooms = {allocatable_key(group, size.name): _room(size, pools[0]) for group in groups for size in scenario.sizes}
    readings = [
        PoolReading(
            pool=pool,
            provisioning_state="succeeded",
            machines=tuple(f"{pool.name}-{number}" for number in range(pool.count)),
            machines_read_at=now,
        )
        for pool in pools
    ]
    runs = [
        JobRun(
            id=str(number),
            source="",
            name=job.name,
            resources=job.resources(),
            ending=Ending.FINISHED,
            started_at=now - timedelta(seconds=job.runtime_s),
            ended_at=now,
        )
        for number, job in enumerate(scenario.finished)
    ]
    workloads = Workloads({KUBERNETES: Report(jobs=tuple(_jobs(scenario, now)), daemons=(), runs=tuple(runs))})
    return (
        ClusterConfig(policy=policy, catalog=catalog, prices=configuration.prices, allocatable=rooms),
        Observation(now=now, workloads=workloads, aks=Inventory.of(readings, catalog.region, now), is_final=True),
    )


def _vm_size(size: _Size) -> VmSize:
    known = builtin_catalog().get(size.name)
    return VmSize(
        name=size.name,
        cpus=size.cpus,
        memory_mib=round(size.memory_mib),
        gpus=size.gpus,
        temp_disk_gib=round(size.temp_disk_gib),
        zones=known.zones if known else ASSUMED_ZONES,
        price_per_hour=size.price_per_hour,
    )


def _room(size: _Size, template: Pool) -> Resources:
    usual = predict_allocatable(template, _vm_size(size), None).minus(DAEMON_ALLOWANCE)
    cpus, memory_mib = size.allocatable_cpus, size.allocatable_memory_mib
    return usual._replace(
        millicpus=usual.millicpus if cpus is None else round(cpus * 1000),
        memory_bytes=usual.memory_bytes if memory_mib is None else round(memory_mib * MIB),
        disk_bytes=round(size.temp_disk_gib * GIB) or usual.disk_bytes,
        pods=_ENDLESS_PODS,
    )


def _groups(cluster: Cluster | None, catalog: Catalog) -> dict[str, Group]:
    """A configuration's groups keep their rules, over those of their sizes that the file has, at its one price."""
    configured = cluster.groups if cluster else {"all": Group(template=_TEMPLATE, max_nodes=MAX_NODES_PER_CLUSTER)}
    groups = {}
    for name, group in configured.items():
        sizes = filter(None, map(catalog.get, group.vm_sizes)) if group.vm_sizes else catalog.sizes
        if names := tuple(size.name for size in sizes):
            fresh = {"pools": (), "reserved": {}, "priorities": (), "template": _TEMPLATE, "make_pools": True}
            groups[name] = group.model_copy(update={"vm_sizes": names, **fresh})
    if not groups:
        raise InputError("no group of the configuration allows any size of the what-if file")
    return groups


def _pools(
    path: Path, scenario: _Scenario, groups: dict[str, Group], catalog: Catalog, configuration: Configuration
) -> Iterator[Pool]:
    for number, nodes in enumerate(scenario.nodes):
        size = catalog.get(nodes.vm_size)
        owner = next((name for name, group in groups.items() if size and size.name in group.vm_sizes), None)
        if size is None or owner is None:
            raise InputError(f"{path}: nodes.{number}.vm_size: {nodes.vm_size} is not one of the sizes on offer")
        zone = zone_ladder(configuration.cloud.zone_rule(catalog.region), size.zones)[0]
        offering = Offering(size.name, zones=(zone,) if zone else ())
        yield Pool(name=f"pool{number + 1}", offering=offering, count=nodes.count, made_for=owner)


def _jobs(scenario: _Scenario, now: datetime) -> Iterator[Job]:
    shapes: dict[tuple[float, float, int, int], Shape] = {}
    for number, job in enumerate(scenario.pending):
        key = (job.cpus, job.memory_mib, job.gpus, job.nodes)
        if key not in shapes:
            shapes[key] = Shape(resources=job.resources(), nodes=job.nodes)
        if job.count:
            yield Job(
                id=job.name or f"pending.{number}", name=job.name, shape=shapes[key], count=job.count, submitted_at=now
            )
