"""An observation from dumps of a cluster's pools and of its scheduler."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from catalog.errors import InputError
from catalog.sizes import Catalog, builtin_catalog, normalise_region
from scaling.aks.documents import PoolReading
from scaling.aks.inventory import Inventory
from scaling.config.clusters import Cluster
from scaling.config.configuration import Configuration
from scaling.config.fetched_prices import local_catalog
from scaling.config.groups import Group
from scaling.config.policy import make_policy
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.model.decision import Note
from scaling.model.nodes import Occupancy
from scaling.model.pools import MAX_NODES_PER_POOL
from scaling.model.reasons import ReasonCode
from scaling.model.resources import Resources
from scaling.planner.scheduling.prediction import predict_allocatable
from scaling.planner.wording import counted
from scaling.simulation.pool_list import read_pool_list
from scaling.simulation.saved_output import read_saved_output
from scaling.simulation.unconfigured import cluster_of
from scaling.workloads.merge import Workloads
from scaling.workloads.source import NodeReport, Report

_REGION_LABEL = "topology.kubernetes.io/region"


def read_dumps(
    pools_path: Path,
    source: str,
    dump_path: Path,
    *,
    configuration: Configuration,
    cluster: Cluster | None,
    mode: str | None,
    now: datetime,
    region: str | None = None,
) -> tuple[ClusterConfig, Observation]:
    readings = read_pool_list(pools_path, configuration.completed(builtin_catalog()))
    cluster = cluster or _every_pool_a_group(readings)
    report = _read_dump(source, dump_path, cluster, configuration.scaling.pattern_id, now)
    if source == "kubernetes":
        report = _with_missing_nodes(report, readings, str(dump_path))
    labelled = _region(report)
    if region and labelled and region != labelled:
        raise InputError(f"{dump_path}: its nodes are in {labelled}, not in {region}")
    catalog = configuration.completed(local_catalog(labelled or region or configuration.reserved_region))
    policy = make_policy(configuration, cluster, catalog, mode)
    config = ClusterConfig(policy=policy, catalog=catalog, prices=configuration.prices, dry_run=cluster.dry_run)
    return config, observation_of(readings, source, report, catalog, now)


def observation_of(
    readings: list[PoolReading], source: str, report: Report, catalog: Catalog, now: datetime
) -> Observation:
    report = (
        _with_full_nodes(report, readings) if report.owns_machines else _with_gaps_filled(report, readings, catalog)
    )
    # There is no list of machines, so the scheduler's nodes stand in for it.
    machines: dict[str | None, list[str]] = {}
    for name, node in report.nodes.items():
        machines.setdefault(node.pool, []).append(name)
    listed = [
        replace(each, machines=tuple(machines.get(each.pool.name, ())), machines_read_at=now) for each in readings
    ]
    inventory = Inventory.of(listed, _region(report) or catalog.region, now)
    return Observation(now=now, workloads=Workloads({source: report}), aks=inventory, is_final=True)


def _read_dump(source: str, path: Path, cluster: Cluster, pattern_id: str, now: datetime) -> Report:
    if source == "slurm":
        from scaling.workloads import slurm

        return slurm.read_dump(read_saved_output(path), str(path), now, cluster.slurm, pattern_id)
    from scaling.workloads import kubernetes

    report = kubernetes.read_dump(read_saved_output(path), str(path), now, cluster.kubernetes, pattern_id)
    if cluster.slurm and not report.forbids_removal:
        return replace(report, forbids_removal=f"{path} does not show Slurm's jobs")
    return report


def _every_pool_a_group(readings: list[PoolReading]) -> Cluster:
    """Where the cluster autoscaler runs them all, the plan is what Poolcast would do in its place."""
    pools = [reading for reading in readings if not reading.pool.system]
    managed = [reading for reading in pools if not reading.pool.autoscaled]
    groups = {}
    for reading in managed or pools:
        name, limits = reading.pool.name, (reading.properties or {}) if reading.pool.autoscaled else {}
        least, most = limits.get("minCount") or 0, limits.get("maxCount") or MAX_NODES_PER_POOL
        groups[name] = Group.model_construct(pools=(name,), make_pools=False, min_nodes=least, max_nodes=most)
    return cluster_of(groups).model_copy(update={"dry_run": not managed})


def _region(report: Report) -> str | None:
    label_sets = (labels for node in report.nodes.values() if node.profile for labels in node.profile.label_sets)
    return next((normalise_region(labels[_REGION_LABEL]) for labels in label_sets if labels.get(_REGION_LABEL)), None)


def _with_gaps_filled(report: Report, readings: list[PoolReading], catalog: Catalog) -> Report:
    """A kubelet always reports pod slots and disk. A dump that was written or trimmed by hand may not."""
    pools, nodes = {reading.pool.name: reading.pool for reading in readings}, dict(report.nodes)
    for name, node in report.nodes.items():
        pool, seen, free = pools.get(node.pool or ""), node.allocatable, node.occupancy.free
        if pool and seen and free and (size := catalog.get(pool.offering.vm_size)):
            usual = predict_allocatable(pool, size, None)
            gap = Resources(pods=0 if seen.pods else usual.pods, disk_bytes=0 if seen.disk_bytes else usual.disk_bytes)
            nodes[name] = replace(
                node, allocatable=seen.plus(gap), occupancy=replace(node.occupancy, free=free.plus(gap))
            )
    return replace(report, nodes=nodes)


def _with_missing_nodes(report: Report, readings: list[PoolReading], origin: str) -> Report:
    """A pool at rest has as many machines as its count. Those that the dump lacks are taken to be full, and to stay."""
    listed = Counter(node.pool for node in report.nodes.values())
    nodes, notes = dict(report.nodes), list(report.notes)
    for reading in readings:
        pool, missing = reading.pool, reading.pool.count - listed[reading.pool.name]
        # A busy pool's machines may be on their way, and a failed pool's may never have come.
        is_explained = reading.is_busy or (reading.has_failed and report.nodes)
        if missing <= 0 or is_explained or pool.system:
            continue
        unseen = NodeReport(pool=pool.name, occupancy=Occupancy(free=Resources(), unreadable=True))
        nodes.update({f"{pool.name}/{number}": unseen for number in range(missing)})
        text = f"lacks {counted(missing, 'node')} of pool {pool.name}, which this plan takes to be full"
        notes.append(Note(origin, text, ReasonCode.NOT_READ))
    return replace(report, nodes=nodes, notes=tuple(notes))


def _with_full_nodes(report: Report, readings: list[PoolReading]) -> Report:
    """A list of Slurm's jobs has no nodes, and the waiting jobs evidently do not fit those that there are."""
    nodes = {
        f"{each.pool.name}/{number}": NodeReport(pool=each.pool.name, occupancy=Occupancy(free=Resources()))
        for each in readings
        for number in range(each.pool.count)
    }
    return replace(report, nodes=nodes)
