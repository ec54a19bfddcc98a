"""Places waiting jobs on the nodes that are here or on their way, and reopens closed ones, before any is bought."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice, permutations

from scaling.model.decision import SchedulingStatus
from scaling.model.jobs import JobLocation
from scaling.model.nodes import CordonState, NodeState
from scaling.model.pools import PoolState
from scaling.model.reasons import ReasonCode
from scaling.planner.context import Fit, PlanContext
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.gangs import own_roles, room_for
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.placement import Markup, Placement, best_packing, place_jobs, with_room
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.scheduling.spreading import NodeIndex, Placer, Trial, place_in_turns
from scaling.planner.wording import Reason, some_of

_MAX_ROLE_ORDERS = 24


def usable_nodes(context: PlanContext) -> tuple[list[SimulatedNode], list[SimulatedNode], list[SimulatedNode]]:
    """The nodes that are ready and open, those that are arriving, and those that could be reopened."""
    busy: list[SimulatedNode] = []
    idle: list[SimulatedNode] = []
    arriving, closed = [], []
    draining, is_ready, is_open = context.snapshot.draining, NodeState.READY, CordonState.OPEN
    for node, sim_node in context.existing_nodes:
        if node.name in draining:
            continue
        if node.state is is_ready:
            if node.mark is is_open:
                (busy if node.occupancy.running else idle).append(sim_node)
            elif node.mark is CordonState.CLOSED:
                closed.append(sim_node)
        elif node.mark is is_open and node.state is NodeState.ARRIVING:
            arriving.append(sim_node)
    # Busy nodes come first, which leaves idle ones free to go.
    return busy + idle, arriving, closed


def pack(
    context: PlanContext,
    job_groups: Sequence[JobGroup],
    reopen_first: Callable[[JobGroup], Sequence[SimulatedNode]],
    may_reopen: Callable[[SimulatedNode, JobGroup], bool],
    markup: Markup | None = None,
) -> None:
    if not job_groups:
        return
    ready, arriving, closed = usable_nodes(context)

    def reopenable(job_group: JobGroup) -> list[SimulatedNode]:
        candidates = with_room(context.fit, job_group.shape, closed) if len(job_group.parts) == 1 else closed
        return [sim_node for sim_node in candidates if may_reopen(sim_node, job_group)]

    index = NodeIndex(context.fit, ready) if context.sites else None
    for job_group in job_groups:
        if job_group.jobs[0].whereabouts is JobLocation.UNLOCATED:
            _account_for_running(context, job_group, ready + closed + arriving)
        elif job_group.is_gang:
            _place_gangs(context, job_group, ready + reopenable(job_group) + arriving)
        elif index and job_group.shape.topology:
            _place_by_domain(context, [job_group], index)
        else:
            _place(context, job_group, ready)
            if closed and job_group.left:
                _place(context, job_group, reopen_first(job_group))
    _pack_arriving(context, job_groups, arriving, markup)
    for job_group in job_groups:
        if job_group.left and job_group.packs_freely:
            _place(context, job_group, reopenable(job_group))
    if index and (by_domain := [each for each in job_groups if each.left and each.goes_by_domain]):
        # A pod on an arriving node may let the next one onto a ready node, so all are tried together.
        for sim_node in arriving + closed:
            index.add(sim_node)
        _place_by_domain(context, choosiest_first(context, by_domain), index)
    _wait_on_unlike_nodes(context, job_groups, ready, arriving)


def _wait_on_unlike_nodes(
    context: PlanContext, job_groups: Sequence[JobGroup], ready: list[SimulatedNode], arriving: list[SimulatedNode]
) -> None:
    empty = [sim_node for sim_node in ready if not sim_node.placed and sim_node.profile]
    for job_group in job_groups if empty else ():
        roles = job_group.roles if job_group.left else ()
        if unlike := [each for role in roles for each in template_mismatches(context, role, empty)]:
            if job_group.is_gang:
                _place_gangs(context, job_group, ready + arriving)
            else:
                _place(context, job_group, unlike)


def _account_for_running(context: PlanContext, job_group: JobGroup, sim_nodes: list[SimulatedNode]) -> None:
    """A job that runs somewhere takes up room, but never needs a new node."""
    owed = job_group.left * job_group.shape.nodes
    for sim_node in with_room(context.fit, job_group.shape, sim_nodes):
        if count := min(context.fit.count(job_group.shape, sim_node), owed, job_group.left):
            sim_node.place(job_group.shape, count)
            owed -= count
    reason = Reason(ReasonCode.ALREADY_RUNNING, "is running, but has not reported on which nodes")
    job_group.record_result(context, job_group.left, SchedulingStatus.FITS, reason)


def _place(context: PlanContext, job_group: JobGroup, sim_nodes: Sequence[SimulatedNode]) -> None:
    placed, used = place_jobs(context.fit, job_group, sim_nodes)
    if placed:
        record_placement(context, job_group, placed, used)


def choosiest_first(context: PlanContext, job_groups: Sequence[JobGroup]) -> list[JobGroup]:
    """Within a priority, pods that few pools can run come first, so that others do not take the only room they have."""
    options = [option for option in context.node_options.existing.values() if option.group]
    choices: dict[int, int] = {}

    def rank(job_group: JobGroup) -> tuple[int, int]:
        shape = context.fit.representative(job_group.shape)
        if id(shape) not in choices:
            choices[id(shape)] = sum(context.could_run(shape, option) for option in options)
        return -job_group.jobs[0].priority, choices[id(shape)]

    return sorted(job_groups, key=rank)


def _place_by_domain(context: PlanContext, job_groups: Sequence[JobGroup], index: NodeIndex[SimulatedNode]) -> None:
    placers = {job_group: index.placer(job_group.shape) for job_group in job_groups}
    place_in_turns({placer: job_group.left for job_group, placer in placers.items()})
    for job_group, placer in placers.items():
        record_placer(context, job_group, placer)


def record_placer(context: PlanContext, job_group: JobGroup, placer: Placer[SimulatedNode]) -> None:
    if placer.placed:
        record_placement(context, job_group, sum(placer.placed.values()), list(placer.placed))


def _place_gangs(context: PlanContext, job_group: JobGroup, sim_nodes: list[SimulatedNode]) -> None:
    """A role that has a choice may take the nodes that were bought for another, so other orders are tried too."""
    for roles in islice(permutations(own_roles(context, job_group)), _MAX_ROLE_ORDERS):
        rooms, trial = [room_for(context, role, sim_nodes) for role in roles], Trial[SimulatedNode]()
        while job_group.left and all(_take(next(room, None), trial) for room in rooms):
            record_placement(context, job_group, 1, [sim_node for sim_node, _, _ in trial.keep()])
        is_hopeless = not trial.placement and not roles[0].shape.topology
        trial.undo()
        if is_hopeless or not job_group.left:
            return


def _take(placement: Placement | None, trial: Trial[SimulatedNode]) -> bool:
    for sim_node, shape, count in placement or ():
        trial.place(sim_node, shape, count)
    return placement is not None


def _pack_arriving(
    context: PlanContext, job_groups: Sequence[JobGroup], arriving: list[SimulatedNode], markup: Markup | None
) -> None:
    """Packs empty arriving nodes as they were packed when bought. Any other way could leave a job over."""
    empty: dict[NodeOption, list[SimulatedNode]] = defaultdict(list)
    started: list[SimulatedNode] = []
    for sim_node in arriving:
        is_empty = sim_node.free == sim_node.option.room and not sim_node.profile
        (empty[sim_node.option] if is_empty else started).append(sim_node)
    for position, job_group in enumerate(job_groups):
        if job_group.left and job_group.packs_freely:
            _place(context, job_group, started)
        while job_group.left and job_group.packs_freely:
            supply = {
                o: len(sim_nodes)
                for o, sim_nodes in empty.items()
                if sim_nodes and context.could_run(job_group.shape, o)
            }
            if not supply:
                break
            packing = best_packing(context.fit, job_groups[position:], supply, sys.maxsize, markup=markup)
            sim_nodes = [empty[packing.option].pop() for _ in range(packing.nodes)]
            for member, count in packing.jobs:
                for sim_node in sim_nodes:
                    sim_node.place(member.shape, count)
                record_placement(context, member, count * packing.nodes, sim_nodes)
            started += sim_nodes


def record_placement(context: PlanContext, job_group: JobGroup, copies: int, sim_nodes: list[SimulatedNode]) -> None:
    arriving = NodeState.ARRIVING
    if awaited := {n.option.pool.name: n.option.pool for n in sim_nodes if n.node and n.node.state is arriving}:
        where = some_of(f"pool {name}, {pool.offering}" for name, pool in awaited.items())
        reason = Reason(ReasonCode.NODES_ARRIVING, f"its nodes are on their way in {where}")
        job_group.record_result(context, copies, SchedulingStatus.ARRIVING, reason, pools=list(awaited))
    else:
        for sim_node in sim_nodes:
            sim_node.starting = True
        reason = Reason(ReasonCode.ROOM, f"there is room on {some_of([each.name for each in sim_nodes])}")
        jobs = job_group.record_result(context, copies, SchedulingStatus.FITS, reason)
        context.fits.append(Fit(len(context.results) - 1, jobs, sim_nodes))


def requested_in(options: Sequence[NodeOption]) -> Reason:
    where = " and ".join(f"pool {option.pool.name}, {option.pool.offering}" for option in options)
    return Reason(ReasonCode.NODES_REQUESTED, f"nodes were requested in {where}")


def record_purchase(context: PlanContext, job_group: JobGroup, copies: int, *options: NodeOption) -> None:
    status, reason = SchedulingStatus.BOUGHT, requested_in(options)
    if busy := next((option.pool for option in options if option.pool.state is PoolState.BUSY), None):
        text = f"its nodes are next in line for pool {busy.name}, {busy.offering}, which AKS is still changing"
        status, reason = SchedulingStatus.DEFERRED, Reason(ReasonCode.POOL_BUSY, text)
    job_group.record_result(context, copies, status, reason, pools=[option.pool.name for option in options])


def template_mismatches(
    context: PlanContext, job_group: JobGroup, ready: Iterable[SimulatedNode]
) -> list[SimulatedNode]:
    """The empty nodes that came while the jobs waited and refuse them, each reset to its template.

    A node that turns out unlike its template must not lead to buying another: an agent may still add the label or lift
    the taint. So the job waits on that node, and if it never starts there, that is noticed like any other stall.
    """
    waiting_since, changed = job_group.jobs[0].submitted_at, []
    for sim_node in ready:
        node = sim_node.node
        if node is None or node.occupancy.running or node.occupancy.free is None or sim_node.placed:
            continue
        if node.occupancy.movable or node.occupancy.pins or not node.requested_at or node.requested_at < waiting_since:
            continue
        takes_it = context.fit.count(job_group.shape, sim_node, alone=True)
        if not takes_it and context.could_run(job_group.shape, sim_node.option):
            why = sim_node.mismatch_reason(job_group.shape) or "needs more than the node has"
            context.note(node.name, f"is not what Poolcast expected of its pool: {job_group.jobs[0].id} {why}")
            sim_node.node, sim_node.free = replace(node, profile=None), sim_node.option.room
            changed.append(sim_node)
    return changed
