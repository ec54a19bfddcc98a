"""A cluster now. `poolcast status --json` prints these values field for field."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from catalog.prices import PriceSource
from scaling.model.capacity import quota_title
from scaling.model.controls import Command
from scaling.model.decision import Note, SchedulingResult
from scaling.model.health import OUTBREAK_CODE
from scaling.model.jobs import JobLocation
from scaling.model.nodes import CordonState, Node
from scaling.model.pools import Pool
from scaling.model.usage import GroupUsage
from scaling.planner.wording import counted
from scaling.reports.alarms import Alarm, alarms_of
from scaling.reports.phrases import needs, scope_of
from scaling.reports.remedies import Remedies
from scaling.reports.view import ClusterView
from scaling.store.commands import Commands
from scaling.store.rejected import Rejected

MOST_REJECTIONS_COUNTED = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupStatus:
    name: str
    mode: str
    # As it stands now, with schedules, `scale` and budgets.
    min_nodes: int
    max_nodes: int
    usage: GroupUsage
    month_dollars: float
    monthly_budget: float | None


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolStatus:
    name: str
    group: str | None
    vm_size: str
    zone: str | None
    priority: str
    count: int
    state: str
    remark: str
    # `None` if it is unknown.
    price_per_hour: float | None
    price_source: PriceSource


@dataclass(frozen=True, slots=True, kw_only=True)
class RetiringPool:
    pool: str
    group: str | None
    differs_in: list[str]
    nodes: int
    busy_nodes: int
    # How many of its nodes are still there for each `NodeCode`.
    kept_for: dict[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeStatus:
    name: str
    pool: str
    state: str
    # Such as "closed", "draining" and "ignored".
    flags: list[str]
    jobs: list[str]
    idle_since: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class WaitingJob:
    id: str
    name: str
    user: str
    count: int
    needs: str
    submitted_at: datetime
    # `None` while nothing is planned.
    prospect: str | None
    reason: str
    # What would help, if it is stuck.
    remedy: str
    # Whether it cannot start until Poolcast admits it.
    held: bool
    # If it waits for a lower price: the latest time at which that ends.
    until: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class OperationStatus:
    pool: str
    kind: str
    phase: str
    nodes: int
    started_at: datetime
    # `None` for somebody else's.
    decision: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class HoldStatus:
    code: str
    scope: str
    until: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class SpendStatus:
    dollars_per_hour: float
    idle_dollars_per_hour: float
    month_dollars: float
    max_spend_per_hour: float | None
    monthly_budget: float | None
    # Set if the figures rest on another region's price, or on none.
    price_caveat: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterStatus:
    cluster: str
    at: datetime
    read_at: datetime | None
    alarms: list[Alarm]
    spend: SpendStatus
    groups: list[GroupStatus]
    pools: list[PoolStatus]
    retiring: list[RetiringPool]
    nodes: list[NodeStatus]
    # The nodes on which no job may be started.
    deleting: list[str]
    # Every copy of every job. `waiting` lists those that have waited longest.
    waiting_jobs: int
    waiting: list[WaitingJob]
    operations: list[OperationStatus]
    holds: list[HoldStatus]
    notes: list[Note]
    # Given, and not yet taken in by a cycle.
    commands: list[Command]
    rejected_in_last_day: int


def status_of(view: ClusterView) -> ClusterStatus:
    state, tables = view.state, view.storage.tables
    usage, spent = state.spend.meter.usage.groups if state.spend.meter else {}, state.spend.this_month(view.now)
    waiting = _waiting(view)
    rejections = Rejected(tables).rows(view.now - timedelta(days=1))
    return ClusterStatus(
        cluster=view.name,
        at=view.now,
        read_at=state.pools.inventory.read_at if state.pools.inventory else None,
        alarms=alarms_of(view),
        spend=SpendStatus(
            dollars_per_hour=sum(group.dollars_per_hour for group in usage.values()),
            idle_dollars_per_hour=sum(group.idle_dollars_per_hour for group in usage.values()),
            month_dollars=sum(spent.values()),
            max_spend_per_hour=view.policy.limits.max_spend_per_hour,
            monthly_budget=view.policy.limits.monthly_budget,
            price_caveat=view.price_caveat,
        ),
        groups=[
            GroupStatus(
                name=name,
                mode=view.policy.mode_of(name),
                min_nodes=view.minimum(name),
                max_nodes=group.max_nodes,
                usage=usage.get(name, GroupUsage()),
                month_dollars=spent.get(name, 0),
                monthly_budget=group.monthly_budget,
            )
            for name, group in view.policy.groups.items()
        ],
        pools=[_pool(view, pool) for pool in state.status_view.pools],
        retiring=_retiring(view),
        nodes=[_node(view, node) for node in state.status_view.nodes],
        deleting=state.nodes.deleting,
        waiting_jobs=max(
            state.spend.meter.usage.waiting_jobs if state.spend.meter else 0, sum(job.count for job in waiting)
        ),
        waiting=waiting,
        operations=[
            OperationStatus(
                pool=pool,
                kind=operation.kind,
                phase=operation.phase,
                nodes=len(operation.nodes) or max(operation.nodes_asked, 0),
                started_at=operation.started_at,
                decision=operation.decision_id,
            )
            for pool, operation in state.pools.operations.items()
        ],
        holds=_holds(view),
        notes=list(state.notes),
        commands=list(Commands(tables, view.name).waiting().values()),
        rejected_in_last_day=sum(1 for _ in islice(rejections, MOST_REJECTIONS_COUNTED)),
    )


def _pool(view: ClusterView, pool: Pool) -> PoolStatus:
    return PoolStatus(
        name=pool.name,
        group=view.policy.group_of(pool),
        vm_size=pool.offering.vm_size,
        zone=pool.offering.zone,
        priority=pool.offering.priority,
        count=pool.count,
        state=pool.state,
        remark=pool.remark,
        price_per_hour=view.price_per_hour(pool.offering),
        price_source=view.price_source(pool.offering),
    )


def _retiring(view: ClusterView) -> list[RetiringPool]:
    nodes_by_pool: dict[str, list[Node]] = defaultdict(list)
    for node in view.state.status_view.nodes:
        nodes_by_pool[node.pool].append(node)
    codes = {name: each.stays.code.value for each in view.state.memory.kept_nodes for name in each.nodes}
    return [
        RetiringPool(
            pool=pool.name,
            group=view.policy.group_of(pool),
            differs_in=list(pool.drift),
            nodes=len(nodes_by_pool[pool.name]),
            busy_nodes=sum(bool(node.occupancy.running) for node in nodes_by_pool[pool.name]),
            kept_for=dict(Counter(codes[node.name] for node in nodes_by_pool[pool.name] if node.name in codes)),
        )
        for pool in view.state.status_view.pools
        if pool.retiring
    ]


def _node(view: ClusterView, node: Node) -> NodeStatus:
    machine = view.state.nodes.machines.get(node.name)
    ignored = node.name in view.policy.ignore_workers or bool(machine and machine.ignored)
    flags = {
        "closed": node.cordon in (CordonState.CLOSED, CordonState.DELETING),
        "cordoned": node.cordon is CordonState.FOREIGN and not ignored,
        "draining": machine and machine.draining,
        "ignored": ignored,
        "pinned": node.occupancy.pins,
        "serving": node.occupancy.services,
        "stuck": node.occupancy.stuck,
        "unreadable": node.occupancy.unreadable,
    }
    return NodeStatus(
        name=node.name,
        pool=node.pool,
        state=node.state,
        flags=[flag for flag, is_set in flags.items() if is_set],
        jobs=[job.id for job in node.occupancy.running],
        idle_since=None if node.occupancy.services else view.state.memory.idle_since.get(node.name),
    )


def _waiting(view: ClusterView) -> list[WaitingJob]:
    results: dict[str, list[SchedulingResult]] = defaultdict(list)
    remedies, remedy_for = Remedies(view), dict[str, str]()
    for result in view.state.results:
        remedy = remedies.of(result)
        for job_id in result.jobs:
            results[job_id].append(result)
            remedy_for[job_id] = remedy_for.get(job_id) or remedy
    return [
        WaitingJob(
            id=job.id,
            name=job.name,
            user=job.user,
            count=job.count,
            needs=needs(job.shape.resources, job.shape.nodes),
            submitted_at=job.submitted_at,
            prospect=", ".join(dict.fromkeys(result.status for result in results[job.id])) or None,
            reason="; ".join(result.reason for result in results[job.id]) or view.snapshot.halted or "",
            remedy=remedy_for.get(job.id, ""),
            held=job.is_held,
            until=min((result.until for result in results[job.id] if result.until), default=None),
        )
        for job in view.snapshot.jobs
        if job.location is not JobLocation.UNLOCATED
    ]


def _holds(view: ClusterView) -> list[HoldStatus]:
    """All that `clear-hold` lifts: holds, what refusals have said of quotas, and pools that rest after a failure."""
    sizes = view.snapshot.sizes.values()
    holds = [
        HoldStatus(code=hold.code, scope=scope_of(hold, sizes), until=hold.until) for hold in view.state.capacity.holds
    ]
    holds += [
        HoldStatus(
            code="quota",
            scope=f"the {quota_title(quota.key, sizes)} quota of {counted(quota.limit, 'vCPU')}, "
            f"with {quota.used_elsewhere} used elsewhere"
            if quota.subnet is None
            else f"nodes beyond {quota.limit} on the subnet {quota.subnet or 'of the cluster'}",
            until=quota.until,
        )
        for quota in view.state.capacity.refusal_quotas
    ]
    holds += [
        HoldStatus(code=backoff.pause_cause, scope=f"pool {pool}", until=backoff.paused_until)
        for pool, backoff in view.state.pools.backoffs.items()
        if backoff.paused_until
    ]
    holds += [
        HoldStatus(
            code=OUTBREAK_CODE,
            scope=f"the {each.kind} nodes of group {each.group}",
            until=each.until,
        )
        for each in view.state.nodes.outbreaks.current(view.now)
    ]
    return sorted((hold for hold in holds if hold.until > view.now), key=lambda hold: hold.until)
