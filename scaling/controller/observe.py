"""Reading the sources and AKS. Nothing here changes the state or anything outside."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.aks.api import AksError
from scaling.aks.inventory import Interest, read_inventory
from scaling.aks.usages import Usages, read_usages
from scaling.config.modes_builtin import AUTO
from scaling.config.policy import Policy
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.ports import Ports
from scaling.controller.state import State
from scaling.model.availability import availability_key
from scaling.model.decision import Action
from scaling.model.pools import Priority
from scaling.model.snapshot import Snapshot
from scaling.workloads.merge import Workloads, memory_for
from scaling.workloads.source import Report, SourceError

# How long the remembered pools may stand in for AKS. Nothing is ever acted on without a fresh reading.
_MAX_AGE_WHEN_QUIET = timedelta(minutes=2)
_MAX_AGE_OTHERWISE = timedelta(seconds=30)


def observe(state: State, config: ClusterConfig, ports: Ports, *, refresh: bool) -> Observation:
    """Reads every source, and AKS too if `refresh` is set or the remembered pools will not do."""
    now = ports.now()
    reports: dict[str, Report] = {}
    failures: dict[str, str] = {}
    for source in ports.sources:
        memory = memory_for(source.name, state.sources.get(source.name, {}), reports)
        try:
            reports[source.name] = source.read(memory, now)
        except SourceError as error:
            failures[source.name] = str(error)
    seen = Observation(now=now, workloads=Workloads(reports, failures))
    has_failed_node = any(machine.unready_since for machine in state.nodes.machines.values())
    is_quiet = not has_failed_node and not any(report.jobs for report in reports.values())
    max_age = _MAX_AGE_WHEN_QUIET if is_quiet else _MAX_AGE_OTHERWISE
    if refresh or state.pools.is_stale(config.policy, now - max_age):
        return observe_aks(seen, state, config, ports)
    return seen


def observe_aks(seen: Observation, state: State, config: ClusterConfig, ports: Ports) -> Observation:
    """Adds a reading of AKS, unless AKS has asked for a pause."""
    pools = state.pools
    if pools.throttled_until and seen.now < pools.throttled_until:
        return seen
    inventory = read_inventory(
        ports.aks,
        pools.inventory,
        pools.unfinished_reading,
        catalog=config.catalog,
        interest=_interest(seen, state, config),
        now=seen.now,
    )
    return replace(seen, aks=inventory)


def _interest(seen: Observation, state: State, config: ClusterConfig) -> Interest:
    machines = state.nodes.machines

    def presumed_machines(pool: str) -> set[str]:
        return seen.workloads.alive_in(pool) | {name for name, each in machines.items() if each.pool == pool}

    failed_node_at: dict[str, datetime] = {}
    for machine in machines.values():
        if since := machine.unready_since:
            failed_node_at[machine.pool] = max(since, failed_node_at.get(machine.pool, since))
    return Interest(
        is_ours=config.policy.group_of,
        needed=sorted({*state.pools.operations, *state.pools.unconfirmed}),
        presumed_machines=presumed_machines,
        failed_node_at=failed_node_at,
    )


def sizes_to_score(snapshot: Snapshot, policy: Policy, purchases: Sequence[Action]) -> list[str]:
    """One size of each family that `auto` could rent as spot, if it is buying for such a group. Those come first."""
    by_group: dict[str, list[str]] = {}
    for name, group in policy.groups.items():
        offerings = [pool.offering for pool in snapshot.pools if policy.group_of(pool) == name]
        if policy.mode_of(name) == AUTO and Priority.SPOT in {*group.priorities, *(o.priority for o in offerings)}:
            by_group[name] = [*group.vm_sizes, *(offering.vm_size for offering in offerings)]
    bought = [action for action in purchases if action.group in by_group]
    if not bought:
        return []
    names = [action.offering.vm_size for action in bought]
    names += [size for group in (*(action.group for action in bought), *by_group) for size in by_group[group]]
    by_family: dict[str, str] = {}
    for size in filter(None, map(snapshot.sizes.get, names)):
        by_family.setdefault(availability_key(size, Priority.SPOT), size.name)
    return list(by_family.values())


def observe_quotas(region: str, ports: Ports) -> Usages | AksError:
    """The role to read them is optional; without it, refusals tell."""
    try:
        return read_usages(ports.aks.list_usages(region))
    except AksError as error:
        return error
