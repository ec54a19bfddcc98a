"""Buys the cheapest nodes for the jobs that have none, and turns what a decision has bought into its scale-ups.

Single jobs are bought for largest first, and smaller ones fill the gaps (`scheduling/node_packing.py`). Gangs and pods
with topology rules are handed on to `gangs.py` and `domains.py`. `keep_minimums` then adds what the groups' minimums
still lack, and `request_scale_ups` makes one action of each pool's purchases.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import groupby, islice

from scaling.model.decision import ActionKind
from scaling.model.nodes import CordonState, NodeState
from scaling.model.pools import PoolState
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.domains import scale_up_by_domain
from scaling.planner.provisioning.gangs import scale_up_for_gangs
from scaling.planner.provisioning.selection import Chooser, ChooserFor, best_options, fitting_orders
from scaling.planner.scheduling.cluster_model import Purchase
from scaling.planner.scheduling.demand import JobGroup, SingleJobs
from scaling.planner.scheduling.first_fit import Pods
from scaling.planner.scheduling.node_packing import MAX_JOB_GROUPS, Markup, NodePacking, Waiting, best_packing
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.results import record_single_jobs
from scaling.planner.scheduling.schedule import Placement, Supply, schedule
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import counted, some_of

# Says whether to give up the best packing, whose pool is busy, for the best that can be requested at once.
PreferSooner = Callable[[NodePacking, NodePacking], bool]


def scale_up_cheapest(
    context: PlanContext,
    job_groups: Sequence[JobGroup],
    groups: Sequence[str],
    prefer_sooner: PreferSooner | None = None,
    chooser_for: ChooserFor | None = None,
    markup: Markup | None = None,
) -> None:
    chooser_for = chooser_for or (lambda _job_group: Chooser(context))
    in_order = sorted((each for each in job_groups if each.left), key=_buying_order)
    for _, alike in groupby(in_order, key=_bought_together):
        batch = list(alike)
        if batch[0].is_gang:
            for job_group in batch:
                scale_up_for_gangs(context, job_group, groups, chooser_for)
        elif batch[0].goes_by_domain:
            scale_up_by_domain(context, batch, chooser_for)
        else:
            jobs = SingleJobs(batch)
            supplier = Cheapest(context, jobs, groups, chooser_for, markup, prefer_sooner)
            record_single_jobs(context, jobs, schedule(context.cluster, jobs.pods, context.cluster.new_nodes, supplier))


def _buying_order(job_group: JobGroup) -> tuple[int, bool]:
    """Pods with topology rules come last within their priority: other pods and nodes change what the rules allow."""
    return -job_group.jobs[0].priority, job_group.goes_by_domain


def _bought_together(job_group: JobGroup) -> tuple[bool, int | None]:
    """Pods with topology rules take turns, so they go together only within one priority."""
    return job_group.is_gang, job_group.jobs[0].priority if job_group.goes_by_domain else None


class Cheapest:
    """Supplies the nodes that the waiting jobs fill best for their price, as the mode reckons prices."""

    def __init__(
        self,
        context: PlanContext,
        jobs: SingleJobs,
        groups: Sequence[str],
        chooser_for: ChooserFor,
        markup: Markup | None,
        prefer_sooner: PreferSooner | None,
    ) -> None:
        self._context, self._cluster, self._jobs, self._groups = context, context.cluster, jobs, groups
        self._chooser_for, self._markup, self._prefer_sooner = chooser_for, markup, prefer_sooner

    def next_nodes(
        self, pods: Pods, placement: Placement[SimulatedNode], later: Iterator[Pods]
    ) -> Supply[SimulatedNode] | None:
        chooser = self._chooser_for(self._jobs.job_groups[pods])
        options = chooser.options(fitting_orders(self._context, [pods.shape], self._groups))
        if not options:
            return None
        waiting = self._jobs.waiting([pods, *islice(later, MAX_JOB_GROUPS - 1)], placement)
        packing = self._best(waiting, options, chooser)
        if self._prefer_sooner and packing.option.pool.state is PoolState.BUSY:
            prompt = [option for option in options if option.pool.state is not PoolState.BUSY]
            sooner = self._best(waiting, prompt, chooser) if prompt else None
            if sooner and self._prefer_sooner(packing, sooner):
                packing = sooner
        purpose = some_of((each.describe(count * packing.nodes) for each, count in packing.jobs), 2, " and ")
        purchase = Purchase(purpose, remark=chooser.remark(packing.option))
        sim_nodes = self._cluster.add_nodes(packing.option, packing.nodes, purchase)
        return Supply(sim_nodes, self._jobs.pods_of(packing.jobs[1:]))

    def _best(self, waiting: Waiting, options: Sequence[NodeOption], chooser: Chooser) -> NodePacking:
        limits = self._cluster.limits
        _, jobs = waiting[0]
        node_cap = 0
        for option in options:
            node_cap = max(node_cap, limits.remaining(option))
            if node_cap >= jobs:
                break  # A cap that allows each job a node of its own does not bind.
        return best_packing(
            self._cluster, waiting, options, limits.at_next_price, node_cap, chooser.price, self._markup
        )


def keep_minimums(context: PlanContext, without: Collection[str] = ()) -> None:
    """`without` names nodes that are to be replaced, and so do not count."""
    minimums = {group: context.minimum(group) for group in context.policy.groups}
    if not any(minimums.values()):
        return
    nodes = Counter(sim_node.option.group for sim_node in context.cluster.new_nodes)
    for node, sim_node in context.cluster.existing_nodes:
        is_sound = node.state in (NodeState.READY, NodeState.ARRIVING)
        # Closed nodes count: the scale-down reopens those that the minimum needs.
        is_ours = node.cordon in (CordonState.OPEN, CordonState.CLOSED)
        if is_sound and is_ours and node.name not in context.snapshot.draining and node.name not in without:
            nodes[sim_node.option.group] += 1
    if without:
        groups = {sim_node.option.group for node, sim_node in context.cluster.existing_nodes if node.name in without}
        minimums = {group: minimum for group, minimum in minimums.items() if group in groups}
    for group, minimum in minimums.items():
        if nodes[group] >= minimum:
            continue
        purpose = f"the group's minimum of {minimum}{', in place of a node that is to go' if without else ''}"
        short = _scale_up_to_minimum(context, group, minimum - nodes[group], Purchase(purpose))
        if not short:
            continue
        if without:
            lack = f"lacks {counted(short, 'replacement')} for its minimum"
        else:
            lack = f"is {counted(short, 'node')} below its minimum"
        context.note(group, f"{lack}: its VM sizes are in back-off or at a limit")
        for hold in context.snapshot.holds:
            context.requeue_at(hold.until)


def _scale_up_to_minimum(context: PlanContext, group: str, short: int, purchase: Purchase) -> int:
    """Returns how many of the nodes could not be bought."""
    node_options = context.cluster.node_options
    orders = [
        order for order in node_options.fallback_orders(group) if not node_options.layout.exclusion(group, order.size)
    ]
    while short:
        options = best_options(context, orders)
        if not options:
            break
        option = min(options, key=lambda option: option.effective_price)
        nodes = min(short, context.cluster.limits.at_next_price(option))
        context.cluster.add_nodes(option, nodes, purchase)
        short -= nodes
    return short


def request_scale_ups(context: PlanContext) -> None:
    for option, purchases in context.cluster.purchases.items():
        wanted = purchases.total()
        count = _first_step(purchases, (option.rule and option.rule.scale_step_size) or wanted)
        # The target counts from the machines that exist, since an eviction can leave the pool's count above them.
        target = context.cluster.node_counts[option.pool.name] + count
        # The list of machines may only be lagging. Writing a lower count would then have AKS delete some.
        could_shrink = target < option.pool.count and not option.pool.shortfall_confirmed
        if could_shrink or not context.can_operate(option):
            continue
        purposes = some_of((purchase.purpose for purchase in purchases), 3, "; ")
        step = f", the first step of {wanted}" if count < wanted else ""
        each = " each" if count > 1 else ""
        covered = min(_bought_covered(context, option), count)
        paid_for = f", {covered} paid for by commitments" if covered else ""
        reason = f"{counted(count, 'node')}{step} at {option.price_text()}{each}{paid_for}, for {purposes}"
        reason += next((f"; {purchase.remark}" for purchase in purchases if purchase.remark), "")
        context.act(ActionKind.SCALE_UP, option, reason + _passed_over(context, option), count=count, target=target)


def _bought_covered(context: PlanContext, option: NodeOption) -> int:
    if not context.cluster.commitments.could_cover(option):
        return 0
    return sum(sim_node.is_covered for sim_node in context.cluster.new_nodes if sim_node.option is option)


def _first_step(purchases: Mapping[Purchase, int], step: int) -> int:
    """How many nodes to ask for now. A gang's come all or not at all, and may exceed the step if they come first."""
    count = 0
    for purchase, nodes in purchases.items():
        room = max(step - count, 0)
        if not purchase.indivisible:
            count += min(nodes, room)
        elif nodes <= room or not count:
            count += nodes
    return count


def _passed_over(context: PlanContext, chosen: NodeOption) -> str:
    """What else of its group is in back-off, since that may be why a dearer pool was chosen."""
    if not context.snapshot.holds:
        return ""
    orders = context.cluster.node_options.fallback_orders(chosen.group)
    held = [option.blocked_reason.text for order in orders for option in order.options if option.blocked_reason]
    return f" ({some_of(held, 2, '; ')})" if held else ""
