"""What a snapshot's nodes cost for an hour, and what of that is whose."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from catalog.sizes import VmSize
from scaling.controller.attribution import Tariff, bounded, shares_of
from scaling.controller.inputs import ClusterConfig
from scaling.controller.tenants import Tenants, tenants_of
from scaling.model.jobs import JobLocation
from scaling.model.nodes import Node, NodeState
from scaling.model.snapshot import Snapshot
from scaling.model.usage import Charge, Cover, GroupUsage, Usage


class _Tally(NamedTuple):
    """Some nodes. Those that are none of busy, idle and unreadable are arriving, unready or leaving."""

    nodes: int
    busy: int
    idle: int
    unreadable: int
    gpus: int
    cpus: int
    gpus_in_use: int
    millicpus_in_use: int
    dollars_per_hour: float
    idle_dollars_per_hour: float
    unused_dollars_per_hour: float = 0


class PoolRates(NamedTuple):
    nodes: list[Node]
    tariff: Tariff
    tally: _Tally
    charges: list[Charge]
    tenants: Tenants


class Rates(NamedTuple):
    usage: Usage
    # What jobs are charged for an hour.
    charges: tuple[Charge, ...]
    tenants: Tenants | None


def rates_by_pool(
    snapshot: Snapshot, config: ClusterConfig, covered: Mapping[str, float], known: Mapping[str, PoolRates]
) -> dict[str, PoolRates]:
    """For the groups' pools that have nodes. Most are as they were in `known`, the last cycle's answer."""
    pools, rates = {pool.name: pool for pool in snapshot.pools}, {}
    # The nodes that AKS has yet to name come last, apart from their pools' others.
    by_pool: dict[str, list[Node]] = {}
    for name, alike in groupby(snapshot.nodes, attrgetter("pool")):
        by_pool.setdefault(name, []).extend(alike)
    for name, nodes in by_pool.items():
        tariff = Tariff.of(pools[name], snapshot, config.policy, covered)
        if tariff is None or not tariff.group:
            continue
        before = known.get(name)
        is_same = before is not None and (before.nodes, before.tariff) == (nodes, tariff)
        rates[name] = known[name] if is_same else _pool_rates(nodes, tariff, is_itemised=config.itemises_spend)
    return rates


def _pool_rates(nodes: list[Node], tariff: Tariff, *, is_itemised: bool) -> PoolRates:
    price = tariff.price_per_hour
    tally = _tally(nodes, tariff.size, price)
    if not is_itemised:
        return PoolRates(nodes, tariff, tally, [], {})
    shares = (pair for node in nodes for pair in shares_of(node, tariff))
    charges = [Charge(tariff.group, job.team, job.name, price * share) for job, share in shares]
    unused = max(tally.busy * price - sum(each.dollars for each in charges), 0)
    return PoolRates(nodes, tariff, tally._replace(unused_dollars_per_hour=unused), charges, tenants_of(nodes, tariff))


def cluster_rates(
    snapshot: Snapshot, config: ClusterConfig, pools: Mapping[str, PoolRates], cover: Cover, last: Usage
) -> Rates:
    by_group: dict[str, list[_Tally]] = {}
    charges: list[Charge] = []
    tenants: Tenants = {}
    for pool in pools.values():
        by_group.setdefault(pool.tariff.group, []).append(pool.tally)
        charges += pool.charges
        tenants |= pool.tenants
    jobs = gpus = millicpus = 0
    for job in snapshot.jobs:
        if job.location is not JobLocation.UNLOCATED:
            shape = job.shape
            jobs += job.count
            gpus += job.count * shape.nodes * shape.resources.gpus_wanted
            millicpus += job.count * shape.nodes * shape.resources.millicpus
    groups = {name: _group_usage(each, last.groups.get(name)) for name, each in by_group.items()}
    usage = Usage(
        groups=groups, waiting_jobs=jobs, waiting_gpus=gpus, waiting_cpus=millicpus / 1000, cover_per_hour=cover
    )
    limited = bounded(charges, config.policy.budgeted_teams) if charges else ()
    return Rates(usage, limited, tenants if config.itemises_spend else None)


def _tally(nodes: Sequence[Node], size: VmSize, price: float) -> _Tally:
    busy = idle = unreadable = gpus = millicpus = 0
    for node in nodes:
        occupancy = node.occupancy
        if occupancy.running or occupancy.services:
            busy += 1
            on_node = 0
            for job in occupancy.running + occupancy.services:
                need = job.shape.needs_on(size.name)
                on_node += need.gpus_wanted
                millicpus += need.millicpus
            # Several pods can share one card.
            gpus += min(on_node, size.gpus)
        elif occupancy.unreadable:
            unreadable += 1
        elif node.state is NodeState.READY:
            idle += 1
    count = len(nodes)
    jobless = count - busy - unreadable
    return _Tally(
        count,
        busy,
        idle,
        unreadable,
        size.gpus * count,
        size.cpus * count,
        gpus,
        millicpus,
        price * count,
        price * jobless,
    )


def _group_usage(tallies: Sequence[_Tally], last: GroupUsage | None) -> GroupUsage:
    total = tallies[0] if len(tallies) == 1 else _Tally(*map(sum, zip(*tallies, strict=True)))
    busy, gpus_in_use, cpus_in_use = total.busy, total.gpus_in_use, total.millicpus_in_use / 1000
    if total.unreadable and last:
        # A node whose scheduler cannot be read is not idle. The last figures are the best guess at what runs there.
        busy = max(busy, min(last.busy_nodes, busy + total.unreadable))
        gpus_in_use = max(gpus_in_use, min(last.gpus_in_use, total.gpus))
        cpus_in_use = max(cpus_in_use, min(last.cpus_in_use, total.cpus))
    return GroupUsage(
        busy_nodes=busy,
        idle_nodes=total.idle,
        other_nodes=total.nodes - busy - total.idle,
        gpus=total.gpus,
        gpus_in_use=gpus_in_use,
        cpus=total.cpus,
        cpus_in_use=cpus_in_use,
        dollars_per_hour=total.dollars_per_hour,
        idle_dollars_per_hour=total.idle_dollars_per_hour,
        unused_dollars_per_hour=total.unused_dollars_per_hour,
    )
