"""Whose each node's price is: a job pays its dominant share of the node, and the rest is unused room."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from catalog.sizes import VmSize
from scaling.model.jobs import JobRun, RunningJob
from scaling.model.nodes import Node
from scaling.model.pools import Pool
from scaling.model.resources import MIB, Resources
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


def dominant_share(need: Resources, size: VmSize) -> float:
    """The largest share of the size's CPUs, memory or GPUs that a job asks for."""
    asked = (need.millicpus, need.memory_bytes, need.gpus_wanted)
    had = (size.cpus * 1000, size.memory_mib * MIB, size.gpus)
    return min(max((part / whole for part, whole in zip(asked, had, strict=True) if whole), default=0), 1)


def shares_of(node: Node, size: VmSize) -> Iterator[tuple[RunningJob, float]]:
    """Each job and service on the node with its share of the price. Together they pay no more than the whole."""
    tenants = (*node.occupancy.running, *node.occupancy.services)
    shares = [1 if job.shape.whole_node else dominant_share(job.shape.needs_on(size.name), size) for job in tenants]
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


def with_cost(
    run: JobRun, pools: Mapping[str, Pool], sizes: Mapping[str, VmSize], covered: Mapping[str, float]
) -> JobRun:
    """The run with the size and priority of its first node, and its share of all its nodes for its run time.

    `covered` is by pool the share of its price that commitments pay for, as the run ends.
    """
    ran_in = [pools[name] for name in map(pool_of_node, run.node_names) if name and name in pools]
    if not ran_in or len(ran_in) < len(run.node_names) or any(pool.offering.vm_size not in sizes for pool in ran_in):
        return run
    per_hour = 0.0
    for pool in ran_in:
        size = sizes[pool.offering.vm_size]
        price = pool.offering.price_per_hour(size) * (1 - covered.get(pool.name, 0))
        per_hour += price * dominant_share(run.resources, size)
    cost = None if run.runtime_s is None else per_hour * run.runtime_s / 3600
    return replace(run, vm_size=ran_in[0].offering.vm_size, priority=ran_in[0].offering.priority, cost=cost)


def pool_of_node(name: str) -> str | None:
    match = _POOL_IN_NODE_NAME.fullmatch(name)
    return (match[1] or match[2]) if match else None
