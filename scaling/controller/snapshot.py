"""The one place where a snapshot is built, from the state and the observation that it was synced with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from catalog.sizes import VmSize
from scaling.aks.documents import PoolReading
from scaling.aks.inventory import Inventory
from scaling.aks.operations import Operation, Phase
from scaling.config.policy import priced
from scaling.controller.attribution import with_costs
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.state import State
from scaling.controller.state.learning import estimate_size
from scaling.controller.state.pools import Pools
from scaling.controller.state.templates import Drift
from scaling.model.decision import ActionKind
from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.pools import Pool, PoolState
from scaling.model.reasons import ReasonCode
from scaling.model.snapshot import Snapshot
from scaling.planner.wording import some_of
from scaling.workloads.merge import Workloads

_MAX_CORDONED_ON_ARRIVAL = 3
_PAUSED = "paused by `poolcast pause`"


def build_snapshot(state: State, config: ClusterConfig, seen: Observation) -> Snapshot:
    """The forecasts are left for the caller, which needs a snapshot to file ended runs under their sizes."""
    policy, workloads, inventory, now = config.policy, seen.workloads, state.pools.inventory, seen.now
    pools = state.pools.describe(config, seen)
    if paused := state.overrides.paused:
        pools = tuple(
            replace(pool, state=PoolState.FROZEN, remark=_PAUSED) if policy.group_of(pool) in paused else pool
            for pool in pools
        )
    blind = state.pools.halted(config)
    nodes = () if blind else tuple(_nodes(state, config, workloads))
    ignored = policy.ignore_workers | state.nodes.ignored
    if ignored:
        # A node that we have closed is reopened first: a cordon of ours is not left behind.
        nodes = tuple(
            replace(node, cordon=CordonState.FOREIGN)
            if node.name in ignored and node.cordon is CordonState.OPEN and not node.avoided
            else node
            for node in nodes
        )
    pools = _with_hidden_failures(pools, nodes, state)
    draining = state.nodes.draining
    if policy.former_groups:
        # A node that has only services goes by the usual rules, which first find them room.
        leaving = {pool.name for pool in pools if policy.group_of(pool) in policy.former_groups}
        arrived = (node for node in nodes if node.pool in leaving and node.state is not NodeState.ARRIVING)
        draining |= {node.name for node in arrived if node.occupancy.running or not node.occupancy.movable}
    sizes = _sizes(state, config, pools)
    ended = tuple(run for report in workloads.reports.values() for run in report.runs)
    snapshot = Snapshot(
        now=now,
        region=inventory.region if inventory else config.catalog.region,
        sizes=sizes,
        pools=pools,
        nodes=nodes,
        jobs=workloads.jobs(),
        ended=ended,
        daemons=workloads.daemons,
        topology=workloads.topology,
        whole_machine_groups=frozenset(filter(workloads.owns_machines, policy.groups)),
        learnt=dict(state.nodes.learnt_nodes),
        allocatable=config.allocatable,
        records=dict(state.capacity.records),
        availability=dict(state.capacity.availability),
        evicted_jobs=state.capacity.evicted_jobs,
        outbreaks=state.nodes.outbreaks.current(now),
        floors=state.overrides.minimums(now),
        draining=draining - ignored,
        kept=ignored,
        halted=blind or (f"it is {_PAUSED}" if "" in paused else None),
        unknown=workloads.unknown,
        memory=state.memory,
        waits_are_over=seen.is_final,
        dry_run=config.dry_run,
        **_limits(state, config, now),
    )
    return with_costs(snapshot, policy, state.spend.covered_shares) if ended and config.itemises_spend else snapshot


def with_newer_limits(snapshot: Snapshot, state: State, config: ClusterConfig) -> Snapshot:
    """After the quotas or the other clusters' use have been read again."""
    return replace(snapshot, **_limits(state, config, snapshot.now))


def _limits(state: State, config: ClusterConfig, now: datetime) -> dict[str, Any]:
    """The snapshot's fields that other clusters can change."""
    capacity, others, embargoes = state.capacity, state.spend.others, dict(_embargoes(state, config, now))
    return {
        "holds": tuple(hold for hold in (*capacity.holds, *capacity.peers.holds) if hold.until > now),
        "quotas": capacity.peers.quotas(capacity.quotas, now),
        "rented_elsewhere": others.running if others else (),
        "is_rented_elsewhere_known": not (others and others.is_unknown(now)),
        "fleet_room": state.fleet_room,
        "embargoes": {group: why for group, (_, why) in embargoes.items()},
        "embargo_codes": {group: code for group, (code, _) in embargoes.items()},
        "spent_teams": state.spend.spent_teams(config.policy, now),
    }


def snapshot_of_pools(config: ClusterConfig, pools: Iterable[PoolReading], now: datetime) -> Snapshot:
    """One with no jobs, nodes or past, for asking which sizes and pools the groups could use."""
    inventory = Drift().mark(Inventory.of(pools, config.catalog.region, now), config)
    state = State(pools=Pools(inventory=inventory))
    return build_snapshot(state, config, Observation(now=now))


def _with_hidden_failures(pools: tuple[Pool, ...], nodes: Iterable[Node], state: State) -> tuple[Pool, ...]:
    """Somebody else's operation can clear a pool's failure and leave its dead machines, which a count would retry."""
    broken = [node for node in nodes if node.state is NodeState.BROKEN and node.cordon is not CordonState.FOREIGN]
    if not (failed := {node.pool for node in broken if state.nodes.machines[node.name].doubtful}):
        return pools
    return tuple(
        replace(pool, state=PoolState.FAILED, remark="left with machines of a failed operation")
        if pool.name in failed and pool.state is PoolState.READY
        else pool
        for pool in pools
    )


def _sizes(state: State, config: ClusterConfig, pools: Sequence[Pool]) -> Mapping[str, VmSize]:
    known = config.sizes(pools)
    unknown = (estimate_size(pool, state.nodes.learnt_nodes) for pool in pools if pool.offering.vm_size not in known)
    estimated = {size.name: priced(size, config.prices) for size in unknown if size}
    return {**known, **estimated} if estimated else known


def _nodes(state: State, config: ClusterConfig, workloads: Workloads) -> list[Node]:
    readings, operations, described = state.pools.readings, state.pools.operations, state.nodes.described
    nodes: list[Node] = []
    theirs = set()
    for name, reading in readings.items():
        if not config.policy.group_of(reading.pool):
            theirs.add(name)
        elif (operation := operations.get(name)) and operation.kind is ActionKind.REMOVE:
            nodes += [
                replace(node, state=NodeState.LEAVING) if node.name in operation.nodes else node
                for node in filter(None, map(described.get, reading.machines))
            ]
        elif reading.machines or reading.pool.count:
            nodes += filter(None, map(described.get, reading.machines))
            nodes += [
                Node(name=unlisted, pool=name, state=NodeState.UNREADY, cordon=CordonState.FOREIGN)
                for unlisted in state.pools.unlisted_nodes(reading, workloads)
            ]
            if not operation:
                nodes += _not_yet_listed(reading)
    for name, operation in operations.items():
        nodes += _not_yet_named(operation, readings.get(name))
    # Other people's nodes matter only as places that an evicted service could go to.
    if theirs:
        nodes += [
            Node(
                name=name,
                pool=n.pool,
                cordon=CordonState.OPEN if n.cordon in (None, CordonState.AVOIDED) else n.cordon,
                avoided=n.cordon is CordonState.AVOIDED,
                occupancy=n.occupancy,
                profile=n.profile,
            )
            for report in workloads.reports.values()
            for name, n in report.nodes.items()
            if n.pool is not None and n.pool in theirs and n.ready and not n.symptom
        ]
    return nodes


def _not_yet_named(operation: Operation, reading: PoolReading | None) -> Iterator[Node]:
    if operation.kind is ActionKind.SCALE_UP and operation.phase is not Phase.HUNG:
        pool = operation.pool.name
        # Somebody may have raised the count further while the operation runs.
        asked = max(operation.target, reading.pool.count if reading and reading.is_busy else 0)
        for number in range(len(reading.machines) if reading else 0, asked):
            yield Node(
                name=f"{pool}/new-{number}", pool=pool, state=NodeState.ARRIVING, requested_at=operation.started_at
            )


def _not_yet_listed(reading: PoolReading) -> Iterator[Node]:
    """Until a pool's machines have been listed its count is believed, so that no node is bought that exists."""
    if reading.machines_read_at is None and reading.provisioning_state == "succeeded" and not reading.off_limits:
        pool = reading.pool
        for number in range(len(reading.machines), pool.count):
            yield Node(name=f"{pool.name}/unlisted-{number}", pool=pool.name, state=NodeState.ARRIVING)


def _embargoes(state: State, config: ClusterConfig, now: datetime) -> Iterator[tuple[str, tuple[ReasonCode, str]]]:
    """The groups that may buy nothing, each with why."""
    # A spent budget still allows nodes that are paid for, so any other embargo takes its place.
    for group, why in state.spend.spent_budgets(config.policy, now).items():
        yield group, (ReasonCode.BUDGET, why)
    for group in config.policy.groups.keys() & state.overrides.paused:
        yield group, (ReasonCode.PAUSED, f"group {group} is {_PAUSED}")
    for group in config.policy.former_groups:
        yield group, (ReasonCode.EMBARGO, f"group {group} is no longer configured, and its pools are being emptied")
    # Nodes that somebody else cordons are not ours to remove, so a check that fails every new one would fill the group.
    cordoned = defaultdict(list)
    for name, machine in state.nodes.machines.items():
        if machine.turned_away and not machine.ignored and (reading := state.pools.readings.get(machine.pool)):
            cordoned[config.policy.group_of(reading.pool) or ""].append(name)
    for group, names in cordoned.items():
        if len(names) >= _MAX_CORDONED_ON_ARRIVAL:
            advice = "uncordon them, delete them, or `poolcast ignore` them"
            yield (
                group,
                (ReasonCode.EMBARGO, f"somebody else cordoned {some_of(names)} on arrival; {advice}"),
            )
