"""Places waiting jobs on the nodes that are here or on their way, before any node is bought.

Each decision does this afresh for every waiting job. That is what keeps it from buying twice: a job that had a node
bought ten seconds ago finds that node arriving. A job takes the first of these that has room:

1. a ready node;
2. a closed node that its mode prefers to reopen;
3. an arriving node;
4. any other closed node that its mode lets it reopen.

A gang is tried on all of them at once, since it needs room for every member. Pods with affinity or spread come last.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice, permutations

from scaling.model.decision import SchedulingStatus
from scaling.model.jobs import JobLocation
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.scheduling.cluster_model import ClusterModel, UsableNodes
from scaling.planner.scheduling.demand import JobGroup, SingleJobs
from scaling.planner.scheduling.first_fit import NodeIndex, Pods
from scaling.planner.scheduling.gangs import own_roles, place_role
from scaling.planner.scheduling.node_packing import MAX_JOB_GROUPS, Markup, best_packing
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.results import record_placement, record_single_jobs
from scaling.planner.scheduling.schedule import Placement, Supply, schedule
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import Reason

# Every order of four roles. A gang with more has only this many of its orders tried.
_MAX_ROLE_ORDERS = 24


def pack(
    context: PlanContext,
    job_groups: Sequence[JobGroup],
    reopen_first: Callable[[JobGroup], Sequence[SimulatedNode]],
    may_reopen: Callable[[SimulatedNode, JobGroup], bool],
    markup: Markup | None = None,
    passed_over: Callable[[JobGroup], frozenset[SimulatedNode]] = lambda _: frozenset(),
) -> None:
    """Jobs that find room get their results. The others are still `left` in their job groups.

    `passed_over` is asked only of jobs that can be held, since a scheduler gives any other whatever room is open.
    """
    alike: dict[tuple[bool, frozenset[SimulatedNode] | None], list[JobGroup]] = defaultdict(list)
    for job_group in job_groups:
        is_steered = job_group.jobs[0].steering is not None
        can_wait = is_steered and job_group.free_wait is not None
        alike[can_wait, passed_over(job_group) if is_steered else None].append(job_group)
    for (_, unwanted), of_one_room in alike.items():
        nodes = context.cluster.usable_nodes
        if unwanted is not None:
            nodes = UsableNodes(*(_cheap_first(each, unwanted) for each in nodes))
        _pack_on(context, of_one_room, nodes, reopen_first, may_reopen, markup)


def _cheap_first(sim_nodes: list[SimulatedNode], unwanted: frozenset[SimulatedNode]) -> list[SimulatedNode]:
    wanted = [each for each in sim_nodes if each not in unwanted]
    return sorted(wanted, key=lambda each: (not each.is_covered, not each.is_cheap))


def _pack_on(
    context: PlanContext,
    job_groups: Sequence[JobGroup],
    nodes: UsableNodes,
    reopen_first: Callable[[JobGroup], Sequence[SimulatedNode]],
    may_reopen: Callable[[SimulatedNode, JobGroup], bool],
    markup: Markup | None,
) -> None:
    cluster = context.cluster
    ready, arriving, closed = nodes
    ready_index, is_offered = NodeIndex(cluster, ready), set(closed).__contains__

    def reopenable(job_group: JobGroup) -> list[SimulatedNode]:
        candidates = cluster.closed_with_room(job_group.shape) if len(job_group.parts) == 1 else closed
        return [sim_node for sim_node in candidates if is_offered(sim_node) and may_reopen(sim_node, job_group)]

    for job_group in job_groups:
        if job_group.jobs[0].location is JobLocation.UNLOCATED:
            _account_for_running(context, job_group, ready + closed + arriving)
        elif job_group.is_gang:
            place_gangs(context, job_group, ready + reopenable(job_group) + arriving)
        else:
            place_single_jobs(context, [job_group], ready_index)
            if closed and job_group.left and job_group.packs_freely:
                place_single_jobs(context, [job_group], filter(is_offered, reopen_first(job_group)))

    plain = [job_group for job_group in job_groups if job_group.left and job_group.packs_freely]
    if plain and arriving:
        _place_on_arriving(context, plain, arriving, markup)
    for job_group in plain:
        if closed and job_group.left:
            place_single_jobs(context, [job_group], reopenable(job_group))

    by_domain = [job_group for job_group in job_groups if job_group.left and job_group.goes_by_domain]
    if by_domain:
        # A pod on an arriving node may let the next one onto a ready node, so all are tried together.
        ready_index.add(arriving + closed)
        place_single_jobs(context, choosiest_first(context, by_domain), ready_index)
    _wait_on_unlike_nodes(context, [job_group for job_group in job_groups if job_group.left], ready, arriving)


def place_single_jobs(
    context: PlanContext, job_groups: Sequence[JobGroup], nodes: Iterable[SimulatedNode] | NodeIndex[SimulatedNode]
) -> None:
    jobs = SingleJobs(job_groups)
    record_single_jobs(context, jobs, schedule(context.cluster, jobs.pods, nodes))


def _account_for_running(context: PlanContext, job_group: JobGroup, sim_nodes: list[SimulatedNode]) -> None:
    """A job that runs somewhere takes up room, but never needs a new node."""
    schedule(context.cluster, [Pods.of_jobs(job_group.shape, job_group.left)], sim_nodes)
    reason = Reason(ReasonCode.ALREADY_RUNNING, "is running, but has not reported on which nodes")
    job_group.record_result(context, job_group.left, SchedulingStatus.FITS, reason)


def choosiest_first(context: PlanContext, job_groups: Sequence[JobGroup]) -> list[JobGroup]:
    """Within a priority, pods that few pools can run come first, so that others do not take the only room they have."""
    cluster = context.cluster
    of_groups = {option.node_template for option in cluster.node_options.existing.values() if option.group}

    def rank(job_group: JobGroup) -> tuple[int, int]:
        return -job_group.jobs[0].priority, len(cluster.templates_for(job_group.shape) & of_groups)

    return sorted(job_groups, key=rank)


def place_gangs(context: PlanContext, job_group: JobGroup, sim_nodes: list[SimulatedNode]) -> None:
    """Places as many copies of the gang as have room for every role, each copy in a transaction of its own.

    A role that has a choice may take the nodes that were bought for another, so other orders are tried too.
    """
    for roles in islice(permutations(own_roles(context, job_group)), _MAX_ROLE_ORDERS):
        copies_of_roles = [place_role(context, role, sim_nodes) for role in roles]
        while job_group.left:
            with context.cluster.transaction() as transaction:
                placements = _next_of_each(copies_of_roles)
                if len(placements) < len(roles):
                    break
                transaction.commit()
            record_placement(context, job_group, 1, [sim_node for each in placements for sim_node in each.nodes])
        if not job_group.left:
            return
        # Without topology rules, a role that has no room even when it goes first has none in any order.
        if not placements and not roles[0].shape.topology:
            return


def _next_of_each(copies_of_roles: Iterable[Iterator[Placement[SimulatedNode]]]) -> list[Placement[SimulatedNode]]:
    """Places one more copy of each role, and stops at the first role that has no room."""
    placements = []
    for copies in copies_of_roles:
        placement = next(copies, None)
        if placement is None:
            break
        placements.append(placement)
    return placements


def _place_on_arriving(
    context: PlanContext, job_groups: Sequence[JobGroup], arriving: list[SimulatedNode], markup: Markup | None
) -> None:
    empty: dict[NodeOption, list[SimulatedNode]] = defaultdict(list)
    in_use: list[SimulatedNode] = []
    for sim_node in arriving:
        if sim_node.free == sim_node.option.room and not sim_node.profile:
            empty[sim_node.option].append(sim_node)
        else:
            in_use.append(sim_node)
    jobs = SingleJobs(job_groups)
    supplier = EmptyArrivingNodes(context.cluster, jobs, empty, markup)
    record_single_jobs(context, jobs, schedule(context.cluster, jobs.pods, in_use, supplier))


class EmptyArrivingNodes:
    """Hands them out by the rule by which they were bought. Packed in any other way, they could leave a job over."""

    def __init__(
        self,
        cluster: ClusterModel,
        jobs: SingleJobs,
        empty: dict[NodeOption, list[SimulatedNode]],
        markup: Markup | None,
    ) -> None:
        self._cluster, self._jobs, self._markup = cluster, jobs, markup
        # An option is dropped from here once its last node has been handed out.
        self._empty = dict(empty)

    def next_nodes(
        self, pods: Pods, placement: Placement[SimulatedNode], later: Iterator[Pods]
    ) -> Supply[SimulatedNode] | None:
        able = self._cluster.templates_for(pods.shape)
        available = {option: len(nodes) for option, nodes in self._empty.items() if option.node_template in able}
        if not available:
            return None
        companions = list(islice(later, MAX_JOB_GROUPS - 1))
        waiting = self._jobs.waiting([pods, *companions], placement)
        packing = best_packing(
            self._cluster, waiting, available, available.__getitem__, sys.maxsize, markup=self._markup
        )
        sim_nodes = [self._empty[packing.option].pop() for _ in range(packing.nodes)]
        if not self._empty[packing.option]:
            del self._empty[packing.option]
        return Supply(sim_nodes, self._jobs.pods_of(packing.jobs[1:]))


def _wait_on_unlike_nodes(
    context: PlanContext, job_groups: Sequence[JobGroup], ready: list[SimulatedNode], arriving: list[SimulatedNode]
) -> None:
    """A new node that turns out unlike its template must not lead to buying another.

    An agent may still add the label or lift the taint. So the job waits on that node, and if it never starts there,
    that is noticed like any other stall.
    """
    if not job_groups:
        return
    waiting_since = min(job_group.jobs[0].submitted_at for job_group in job_groups)
    unused = [
        sim_node
        for sim_node in context.cluster.unused_nodes
        if sim_node.profile and _came_since(sim_node, waiting_since) and not sim_node.placed
    ]
    if not unused:
        return
    is_ready = set(ready)
    unused = [sim_node for sim_node in unused if sim_node in is_ready]
    for job_group in job_groups:
        unlike = [sim_node for role in job_group.roles for sim_node in _reset_unlike_nodes(context, role, unused)]
        if unlike and job_group.is_gang:
            place_gangs(context, job_group, ready + arriving)
        elif unlike:
            place_single_jobs(context, [job_group], unlike)


def _reset_unlike_nodes(context: PlanContext, role: JobGroup, unused: Iterable[SimulatedNode]) -> list[SimulatedNode]:
    """The nodes that came while these jobs waited, and refuse them. Each is made to look like its template."""
    cluster, shape, oldest = context.cluster, role.shape, role.jobs[0]
    able = cluster.templates_for(shape)
    unlike = []
    for sim_node in unused:
        if sim_node.placed or sim_node.option.node_template not in able:
            continue
        node = sim_node.node
        if node is None or node.occupancy.free is None or not _came_since(sim_node, oldest.submitted_at):
            continue
        if cluster.fit.count(shape, sim_node, alone=True):
            continue
        why = sim_node.mismatch_reason(shape) or "needs more than the node has"
        context.note(node.name, f"is not what Poolcast expected of its pool: {oldest.id} {why}")
        sim_node.node = replace(node, profile=None)
        sim_node.free = sim_node.option.room
        unlike.append(sim_node)
    return unlike


def _came_since(sim_node: SimulatedNode, time: datetime) -> bool:
    requested_at = sim_node.node.requested_at if sim_node.node else None
    return requested_at is not None and requested_at >= time
