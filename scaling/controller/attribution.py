"""Whose each node's price is: a job pays its dominant share of the node, and the rest is unused room."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from catalog.gpus import gpu_of
from catalog.sizes import VmSize
from scaling.config.policy import Policy
from scaling.model.jobs import JobRun, RunningJob
from scaling.model.nodes import Node
from scaling.model.pools import Pool
from scaling.model.resources import MIB, Resources
from scaling.model.snapshot import Snapshot
from scaling.model.text import cut
from scaling.model.usage import Charge

# Linux, then Windows. A node that is gone, such as an evicted one, has only its name to tell its pool.
_POOL_IN_NODE_NAME = re.compile(r"aks-([a-z0-9]+)-\d+-vms\w+|aks([a-z0-9]{1,6})[0-9a-z]{6}")
# The cheapest names beyond these are kept only as their team's total, since names can be unique to a run.
MAX_NAMES = 200
OTHER_NAMES = "(other jobs)"
# So can teams, where CI makes a namespace for each run. The cheapest beyond these, with no budget, become one.
MAX_TEAMS = 500
OTHER_TEAMS = "(other teams)"
_MAX_TEXT_CHARACTERS = 320
# A time slice, where the device plugin renames them.
_SHARED_GPU = "nvidia.com/gpu.shared"
_MIG_INSTANCE = re.compile(r"nvidia\.com/mig-([1-7])g\.")
_MIG_SLICES_A_CARD = 7
# For each card: MiB of its memory, per cent of its memory, and per cent of its cores.
_HAMI_RESOURCES = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
# HAMi manages only the nodes that have this label.
_HAMI_LABEL = ("gpu", "on")
_NOTHING = Resources()


class Tariff(NamedTuple):
    """What a node of one pool costs, and what its jobs divide between them."""

    # Empty for a pool that is in none.
    group: str
    size: VmSize
    # Beyond commitments.
    price_per_hour: float
    # What the node offers pods, which is more GPUs than it has where they are shared.
    advertised: Resources
    runs_hami: bool

    @classmethod
    def of(cls, pool: Pool, snapshot: Snapshot, policy: Policy, covered: Mapping[str, float]) -> "Tariff | None":
        """`covered` is by pool the share of its price that commitments pay for."""
        size, group = snapshot.sizes.get(pool.offering.vm_size), policy.group_of(pool) or ""
        if size is None:
            return None
        learnt, expected = snapshot.learnt.get(pool.name), policy.groups[group].expected_resources if group else None
        advertised = learnt.allocatable if learnt else Resources.of(expected) if expected else _NOTHING
        labels = {**pool.labels, **learnt.labels} if learnt else pool.labels
        price = pool.offering.price_per_hour(size) * (1 - covered.get(pool.name, 0))
        return cls(group, size, price, advertised, _HAMI_LABEL in labels.items())

    def share_of(self, need: Resources) -> float:
        """The largest share of the size's CPUs, memory or GPUs that a job asks for."""
        size = self.size
        asked = (need.millicpus, need.memory_bytes, self._cards(need) if size.gpus else 0)
        had = (size.cpus * 1000, size.memory_mib * MIB, size.gpus)
        return min(max((part / whole for part, whole in zip(asked, had, strict=True) if whole), default=0), 1)

    def _cards(self, need: Resources) -> float:
        """How many whole GPUs a job's GPUs, time slices or MIG instances come to."""
        cards, asked = self.size.gpus, dict(need.extended)
        if self.runs_hami or not asked.keys().isdisjoint(_HAMI_RESOURCES):
            return (need.gpus or int(need.has_gpus)) * self._hami_share(asked)
        total = need.gpus * cards / max(self.advertised.gpus, cards) + need.gpus_wanted - need.gpus
        for name, count in asked.items():
            mig = _MIG_INSTANCE.match(name)
            if mig:
                total += count * int(mig[1]) / _MIG_SLICES_A_CARD
            elif name == _SHARED_GPU:
                total += count * cards / max(dict(self.advertised.extended).get(name, 0), cards)
        return total

    def _hami_share(self, asked: Mapping[str, int]) -> float:
        """Of each card. HAMi gives all its memory to a pod that names none."""
        memory_mib, memory_percent, cores_percent = (asked.get(name, 0) for name in _HAMI_RESOURCES)
        gpu = gpu_of(self.size)
        memory = memory_mib / gpu.memory_mib if gpu and gpu.memory_mib and memory_mib else memory_percent / 100
        return min(max(memory or 1, cores_percent / 100), 1)


def shares_of(node: Node, tariff: Tariff) -> Iterator[tuple[RunningJob, float]]:
    """Each job and service on the node with its share of the price. Together they pay no more than the whole."""
    tenants = (*node.occupancy.running, *node.occupancy.services)
    shares = [1 if job.shape.whole_node else tariff.share_of(job.shape.needs_on(tariff.size.name)) for job in tenants]
    # Jobs with different dominant resources can add up to more than the node.
    total = max(sum(shares), 1)
    return ((job, share / total) for job, share in zip(tenants, shares, strict=True))


def added_up(charges: Iterable[Charge], times: float = 1) -> tuple[Charge, ...]:
    """One charge for each group, team and name, dearest first."""
    dollars: dict[tuple[str, str, str], float] = {}
    for charge in charges:
        dollars[charge[:3]] = dollars.get(charge[:3], 0) + charge.dollars * times
    return tuple(sorted((Charge(*key, amount) for key, amount in dollars.items()), key=lambda c: (-c.dollars, c)))


def bounded(
    charges: Iterable[Charge], budgeted: Collection[str], *, names: int = MAX_NAMES, teams: int = MAX_TEAMS
) -> tuple[Charge, ...]:
    """The same dollars for each group and each team with a budget, in a limited number of charges."""
    whole = added_up(_with_short_text(charge, budgeted) for charge in charges)
    if len(whole) <= names:
        return whole
    unnamed = added_up(charge._replace(name=OTHER_NAMES) for charge in whole[names:])
    rest = [charge if charge.team in budgeted else charge._replace(team=OTHER_TEAMS) for charge in unnamed[teams:]]
    return added_up((*whole[:names], *unnamed[:teams], *rest))


def bounded_totals(
    dollars: Mapping[str, float], budgeted: Collection[str], at_work: Collection[str]
) -> dict[str, float]:
    """The same sum, over a limited number of teams. A team at work is kept, or a newcomer could never add up."""
    kept = {*sorted(dollars, key=lambda team: -dollars[team])[:MAX_TEAMS], *budgeted, *at_work}
    totals: dict[str, float] = {}
    for team, amount in dollars.items():
        key = _short_team(team, budgeted) if team in kept else OTHER_TEAMS
        totals[key] = totals.get(key, 0) + amount
    return totals


def _with_short_text(charge: Charge, budgeted: Collection[str]) -> Charge:
    name = cut(charge.name, _MAX_TEXT_CHARACTERS)
    return Charge(charge.group, _short_team(charge.team, budgeted), name, charge.dollars)


def _short_team(team: str, budgeted: Collection[str]) -> str:
    return team if team in budgeted else cut(team, _MAX_TEXT_CHARACTERS)


def with_costs(snapshot: Snapshot, policy: Policy, covered: Mapping[str, float]) -> Snapshot:
    """Each ended run gets the size and priority of its first node, and its share of all its nodes for its run time."""
    pools = {pool.name: pool for pool in snapshot.pools}

    @cache
    def tariff_of(pool: str) -> Tariff | None:
        return Tariff.of(pools[pool], snapshot, policy, covered) if pool in pools else None

    def with_cost(run: JobRun) -> JobRun:
        names = [_pool_of_node(name) for name in run.node_names]
        tariffs = [tariff for tariff in map(tariff_of, names) if tariff]
        if not tariffs or len(tariffs) < len(names):
            return run
        per_hour = sum(tariff.price_per_hour * tariff.share_of(run.resources) for tariff in tariffs)
        cost = None if run.runtime_s is None else per_hour * run.runtime_s / 3600
        offering = pools[names[0]].offering
        return replace(run, vm_size=offering.vm_size, priority=offering.priority, cost=cost)

    return replace(snapshot, ended=tuple(map(with_cost, snapshot.ended)))


def _pool_of_node(name: str) -> str:
    match = _POOL_IN_NODE_NAME.fullmatch(name)
    return (match[1] or match[2]) if match else ""
