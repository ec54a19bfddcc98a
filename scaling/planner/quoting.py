"""Between a cluster's snapshot and its `Quotes`, which are as much of it as a job that is not there yet could need.

The way back gives a `PlanContext` like any other. So another cluster's fit check, limits and commitments are the very
code that its own planner will run.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from scaling.config.policy import Policy
from scaling.forecast.keys import SHAPES
from scaling.model.decision import ActionKind, Decision, SchedulingStatus
from scaling.model.forecasts import Forecasts
from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.placement import Destination
from scaling.model.quotes import Quotes, SpareRoom
from scaling.model.reasons import NodeCode, ReasonCode
from scaling.model.snapshot import PlannerMemory, Snapshot
from scaling.planner.cache import PlannerCache
from scaling.planner.context import PlanContext
from scaling.planner.policies.filters import groups_by_mode, mode_limits
from scaling.planner.scheduling.first_fit import Pods
from scaling.planner.scheduling.schedule import schedule
from scaling.planner.scheduling.simulated_node import SimulatedNode

# The roomiest are quoted. A cluster's own jobs still find the rest.
MAX_KINDS_OF_ROOM = 64
_NO_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_NO_FORECASTS = Forecasts()
_LIMITS = frozenset(
    {
        ReasonCode.LIMIT,
        ReasonCode.FLEET_LIMIT,
        ReasonCode.QUOTA,
        ReasonCode.AKS_LIMIT,
        ReasonCode.BUDGET,
        ReasonCode.EMBARGO,
    }
)


def quote(cluster: str, snapshot: Snapshot, policy: Policy, decision: Decision, cache: PlannerCache) -> Quotes:
    """As the cluster will be once the decision has been carried out."""
    closed_because = "it is in a dry run" if snapshot.dry_run else snapshot.halted or next(iter(snapshot.unknown), None)
    if closed_because:
        return Quotes(cluster=cluster, region=snapshot.region, at=snapshot.now, closed_because=closed_because)
    supply = replace(
        snapshot,
        now=_NO_TIME,
        nodes=(),
        jobs=(),
        ended=(),
        topology=None,
        evicted_jobs={},
        forecasts=_NO_FORECASTS,
        draining=frozenset(),
        kept=frozenset(),
        memory=PlannerMemory(patience=snapshot.memory.patience),
    )
    return Quotes(
        cluster=cluster,
        region=snapshot.region,
        at=snapshot.now,
        supply=supply,
        nodes=dict(Counter([node.pool for node in snapshot.nodes if node.state is not NodeState.LEAVING])),
        bought={each.pool: each.count for each in decision.actions if each.kind is ActionKind.SCALE_UP},
        room=_spare_room(PlanContext(snapshot, policy, cache), decision) if snapshot.nodes else (),
        queued=_queued(snapshot, decision),
        experience=sum(each.runs for each in snapshot.forecasts.histograms.get(SHAPES, {}).values()).bit_length(),
    )


def context_of(quotes: Quotes, supply: Snapshot, policy: Policy, cache: PlannerCache) -> PlanContext:
    """`supply` is that of the quotes, at the time of pricing. The nodes count for the limits, and have no room."""
    snapshot = replace(
        supply,
        holds=tuple(hold for hold in supply.holds if hold.until > supply.now),
        quotas=tuple(quota for quota in supply.quotas if quota.until > supply.now),
        # A cluster may have thousands, and only commitments go by more than their number.
        nodes=tuple(_nameless_nodes(quotes.nodes)) if policy.commitments else (),
    )
    context = PlanContext(snapshot, policy, cache)
    cluster = context.cluster
    cluster.node_counts = Counter(quotes.nodes)
    for mode, groups in groups_by_mode(policy).items():
        for limit in mode_limits(mode, policy.modes[mode], groups):
            cluster.limits.add(limit)
    if quotes.bought:
        for option in cluster.node_options.buyable:
            if option.pool.name in quotes.bought:
                cluster.limits.charge(option, quotes.bought[option.pool.name])
    return context


def _nameless_nodes(counts: Mapping[str, int]) -> Iterator[Node]:
    for pool, count in counts.items():
        yield from [Node(name=pool, pool=pool)] * count


def _spare_room(context: PlanContext, decision: Decision) -> tuple[SpareRoom, ...]:
    removed = {name for each in decision.actions if each.kind is ActionKind.REMOVE for name in each.nodes}
    sim_nodes = [each for each in context.cluster.all_usable_nodes() if _has_room(each) and each.name not in removed]
    if sim_nodes and decision.results:
        _place_waiting_jobs(context, decision, sim_nodes)
    kept = decision.memory.kept_nodes
    headroom = {name for each in kept if each.stays.code is NodeCode.HEADROOM for name in each.nodes}
    alike: Counter[SpareRoom] = Counter()
    for sim_node in filter(_has_room, sim_nodes):
        assert sim_node.node is not None
        one = SpareRoom(
            pool=sim_node.node.pool,
            free=sim_node.free,
            nodes=1,
            has_jobs=sim_node.has_jobs,
            is_covered=sim_node.is_covered,
            is_closed=sim_node.node.cordon is CordonState.CLOSED,
            is_headroom=sim_node.name in headroom,
            arriving_since=(sim_node.node.requested_at or _NO_TIME) if sim_node.is_arriving else None,
        )
        alike[one] += 1
    roomiest = sorted(alike, key=lambda room: (-room.free.worth, room.pool))[:MAX_KINDS_OF_ROOM]
    return tuple(replace(room, nodes=alike[room]) for room in roomiest)


def _has_room(sim_node: SimulatedNode) -> bool:
    """The CPUs that are left beside busy GPUs are not worth a transfer, and would change the quotes with every job."""
    return sim_node.free.millicpus > 0 and (sim_node.free.gpus > 0 or not sim_node.option.room.gpus)


def _place_waiting_jobs(context: PlanContext, decision: Decision, sim_nodes: list[SimulatedNode]) -> None:
    """A decision says in which pools its jobs have room, but not on which nodes."""
    jobs = {job.id: job for job in context.snapshot.jobs}
    destinations: dict[str, Destination | None] = {}
    for action in decision.actions:
        if action.kind is ActionKind.ADMIT and action.placement:
            destinations |= dict.fromkeys(action.jobs, action.placement.destination)
    for result in decision.results:
        if result.status not in (SchedulingStatus.FITS, SchedulingStatus.ARRIVING):
            continue
        first = jobs[result.jobs[0]]
        destination = destinations.get(first.id) or (first.steering.admitted_to if first.steering else None)
        pools = result.pools or (destination.pools if destination else ())
        is_arriving = result.status is SchedulingStatus.ARRIVING
        nodes = [each for each in sim_nodes if not pools or each.option.pool.name in pools]
        nodes.sort(key=lambda sim_node: sim_node.is_arriving is not is_arriving)
        copies = Counter[int]()
        shapes = {}
        for job in map(jobs.__getitem__, result.jobs):
            copies[id(job.shape)] += job.count
            shapes[id(job.shape)] = job.shape
        schedule(context.cluster, [Pods.of_jobs(shapes[key], count) for key, count in copies.items()], nodes)


def _queued(snapshot: Snapshot, decision: Decision) -> int:
    blocked = (result for result in decision.results if result.status is SchedulingStatus.BLOCKED)
    ids = {job for result in blocked if _LIMITS.intersection(result.codes) for job in result.jobs}
    return sum(job.count * job.shape.nodes for job in snapshot.jobs if job.id in ids) if ids else 0
