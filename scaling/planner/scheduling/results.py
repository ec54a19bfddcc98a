"""Turns where jobs were placed into their scheduling results."""

from collections import Counter
from collections.abc import Sequence

from scaling.model.decision import SchedulingStatus
from scaling.model.pools import PoolState, Priority
from scaling.model.reasons import ReasonCode
from scaling.planner.context import Fit, PlanContext
from scaling.planner.scheduling.demand import JobGroup, SingleJobs
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.schedule import Placement
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import Reason, some_of


def record_single_jobs(context: PlanContext, jobs: SingleJobs, placement: Placement[SimulatedNode]) -> None:
    for pods, job_group in jobs.job_groups.items():
        placed = placement.of(pods)
        if not placed:
            continue
        bought_in = [sim_node.option for sim_node in placed if sim_node.is_new]
        if not bought_in:
            for sim_nodes in _by_destination(job_group, list(placed)):
                record_placement(context, job_group, sum([placed[each] for each in sim_nodes]), sim_nodes)
            continue
        by_pool: Counter[NodeOption] = Counter()
        for sim_node, count in placed.items():
            # Under a spread, pods can go to nodes that are here only once the new ones have theirs. So they wait too.
            awaited = sim_node.option if sim_node.is_new else bought_in[0]
            by_pool[awaited] += count
        for option, count in by_pool.items():
            record_purchase(context, job_group, count, option)


def _by_destination(job_group: JobGroup, sim_nodes: list[SimulatedNode]) -> list[list[SimulatedNode]]:
    """A job that is to be admitted must know which kind of node is its own. The scheduler chooses for any other."""
    if job_group.jobs[0].steering is None:
        return [sim_nodes]
    alike: dict[tuple[bool, str, Priority], list[SimulatedNode]] = {}
    for sim_node in sim_nodes:
        offering = sim_node.option.pool.offering
        alike.setdefault((sim_node.is_arriving, offering.vm_size, offering.priority), []).append(sim_node)
    return list(alike.values())


def record_placement(context: PlanContext, job_group: JobGroup, copies: int, sim_nodes: list[SimulatedNode]) -> None:
    """For copies that need no new node. They can start now, unless one of their nodes is still on its way."""
    awaited = {each.option.pool.name: each.option.pool.offering for each in sim_nodes if each.is_arriving}
    if awaited:
        where = some_of(f"pool {name}, {offering}" for name, offering in awaited.items())
        reason = Reason(ReasonCode.NODES_ARRIVING, f"its nodes are on their way in {where}")
        job_group.record_result(context, copies, SchedulingStatus.ARRIVING, reason, pools=list(awaited))
        return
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
    busy = next((option.pool for option in options if option.pool.state is PoolState.BUSY), None)
    if busy:
        text = f"its nodes are next in line for pool {busy.name}, {busy.offering}, which AKS is still changing"
        status, reason = SchedulingStatus.DEFERRED, Reason(ReasonCode.POOL_BUSY, text)
    job_group.record_result(context, copies, status, reason, pools=[option.pool.name for option in options])
