"""Buys for pods with affinity or spread, in the domains that their rules call for.

Each node changes what the rules allow next, so nodes are bought one at a time, and pods are placed after each. Six pods
that are spread over three zones get a node in the first zone, which may take only one of them for now; then one in the
second and in the third, after which the first takes more.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import islice

from scaling.model.constraints import HOSTNAME_LABEL
from scaling.model.jobs import Shape
from scaling.model.topology import ZONE_LABELS
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.balanced_zones import batch_size
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.provisioning.selection import ChooserFor, fitting_orders
from scaling.planner.scheduling.cluster_model import Purchase
from scaling.planner.scheduling.demand import JobGroup, SingleJobs
from scaling.planner.scheduling.first_fit import Pods
from scaling.planner.scheduling.node_packing import MAX_JOB_GROUPS, Waiting, best_packing, node_packing
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.packing import choosiest_first
from scaling.planner.scheduling.results import record_single_jobs
from scaling.planner.scheduling.schedule import Placement, Supply, schedule
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.scheduling.sites import Sites
from scaling.planner.scheduling.topology_limits import SpreadLimit

# Whatever is still wrong after this many rounds is left to the next cycle, which sees the nodes arriving.
_MAX_ROUNDS = 4
# Up to this many new nodes, any new domain causes another round: it is quick, and may find a node missing.
_FEW_NODES = 32


def scale_up_by_domain(context: PlanContext, job_groups: Sequence[JobGroup], chooser_for: ChooserFor) -> None:
    """A node in a new domain brings a spread's lowest count down to zero, so pods placed before it may be too many.

    Then the round is rolled back, and done again with its nodes there from the start, as the scheduler will see them.
    """
    cluster = context.cluster
    if cluster.sites is None:
        return
    jobs = SingleJobs(choosiest_first(context, job_groups))
    supplier = InAllowedDomains(context, cluster.sites, jobs, chooser_for)
    limits = (limit for pods in jobs.pods for limit in cluster.sites.topology.limits(pods.shape).all)
    spreads = [limit for limit in limits if isinstance(limit, SpreadLimit)]
    ready, arriving, closed = cluster.usable_nodes
    for round_number in range(1, _MAX_ROUNDS + 1):
        domains_before = {spread: len(spread.counts.domains) for spread in spreads}
        nodes_before = len(cluster.new_nodes)
        with cluster.transaction() as transaction:
            placement = schedule(cluster, jobs.pods, [*ready, *arriving, *closed, *cluster.new_nodes], supplier)
            grown = [spread for spread in spreads if len(spread.counts.domains) > domains_before[spread]]
            if round_number == _MAX_ROUNDS or not _may_be_skewed(grown, len(cluster.new_nodes)):
                transaction.commit()
                record_single_jobs(context, jobs, placement)
                return
            bought = list(cluster.new_nodes.items())[nodes_before:]
        for sim_node, purchase in bought:
            cluster.add_nodes(sim_node.option, 1, purchase)


def _may_be_skewed(spreads_with_new_domains: Sequence[SpreadLimit], new_nodes: int) -> bool:
    if new_nodes <= _FEW_NODES:
        return bool(spreads_with_new_domains)
    # Counts that are all within the skew hold whatever the minimum is.
    return any(max(each.counts.values(), default=0) > each.rule.max_skew for each in spreads_with_new_domains)


def topology_refusal(context: PlanContext, shape: Shape, option: NodeOption) -> str | None:
    """Why the pod's topology rules make it useless to buy the option's next node."""
    if not (context.cluster.sites and shape.topology):
        return None
    return context.cluster.sites.refusal(shape, option) or _zone_refusal(context, shape, option)


def _zone_refusal(context: PlanContext, shape: Shape, option: NodeOption) -> str | None:
    """Why a pod with a rule over zones cannot rely on a pool that has none, or several."""
    pool = option.pool
    if len(pool.offering.zones) != 1 and shape.topology and not shape.topology.topology_keys.isdisjoint(ZONE_LABELS):
        if pool.made_for and not pool.offering.zones and _has_zones(context, option):
            # Its label would pass for one more zone, although the machine may stand in any of them.
            return "has a zone affinity or spread, and so does not fall back to a pool without a zone"
        stray = _stray_node(context, shape, option) if len(pool.offering.zones) > 1 else None
        if stray:
            return f"cannot use {stray.name}, since Azure chose its zone; another may land there too"
    return None


def _has_zones(context: PlanContext, option: NodeOption) -> bool:
    orders = context.cluster.node_options.fallback_orders(option.group)
    return any(each.pool.offering.zones for order in orders for each in order.options)


def _stray_node(context: PlanContext, shape: Shape, option: NodeOption) -> SimulatedNode | None:
    """An empty node of the pool, in a zone that has too many. Azure leaves the balance when a zone is out of room."""
    empty = (each for each in context.cluster.unused_nodes if each.option is option and not each.placed)
    return next((each for each in empty if context.cluster.fit.count(shape, each, alone=True)), None)


class InAllowedDomains:
    """Supplies nodes where the pods' rules let them go. Any group's pools may serve, since a rule may span groups."""

    def __init__(self, context: PlanContext, sites: Sites, jobs: SingleJobs, chooser_for: ChooserFor) -> None:
        self._context, self._cluster, self._sites, self._jobs = context, context.cluster, sites, jobs
        self._choosers = {pods: chooser_for(job_group) for pods, job_group in jobs.job_groups.items()}
        # The options that each of the pods have been filling whole nodes of, with how many a node takes.
        self._filling: dict[Pods, dict[NodeOption, int]] = defaultdict(dict)
        self._likenesses: dict[NodeOption, Hashable] = {}
        self._purposes: dict[Pods, str] = {}

    def next_nodes(
        self, pods: Pods, placement: Placement[SimulatedNode], later: Iterator[Pods]
    ) -> Supply[SimulatedNode] | None:
        """One node, or where no single node would do, several of a pool that spans zones."""
        option = self._for_one_node(pods, placement)
        choice = (option, 1) if option else self._batch(pods, placement)
        if choice is None:
            return None
        option, count = choice
        if pods not in self._purposes:
            self._purposes[pods] = self._jobs.job_groups[pods].describe(pods.count)
        purchase = Purchase(self._purposes[pods], indivisible=count > 1, remark=self._choosers[pods].remark(option))
        return Supply(self._cluster.add_nodes(option, count, purchase))

    def _for_one_node(self, pods: Pods, placement: Placement[SimulatedNode]) -> NodeOption | None:
        shape = pods.shape
        for option, per_node in self._filling[pods].items():
            would_be_filled = per_node <= self._share(pods, placement)
            if would_be_filled and self._is_useful(shape, option) and self._cluster.limits.remaining(option):
                return option
        options = self._best(pods, partial(self._is_useful, shape))
        if len({self._likeness(option) for option in options}) < 2:
            return options[0] if options else None
        # The size is chosen as for any other jobs, but only for as many of the pods as one node can expect.
        others = islice((each for each in placement.unplaced() if each is not pods), MAX_JOB_GROUPS - 1)
        waiting = [(self._jobs.job_groups[each], self._share(each, placement)) for each in (pods, *others)]
        if shape.topology and any(term.topology_key == HOSTNAME_LABEL for term in shape.topology.affinity):
            options = self._roomiest(options, waiting, shape.topology.affinity[0].pods)
        packing = best_packing(self._cluster, waiting, options, lambda _: 1, 1, self._choosers[pods].price)
        if not packing.option.free_nodes:  # Its price is about to rise.
            self._filling[pods][packing.option] = packing.jobs[0][1]
        return packing.option

    def _batch(self, pods: Pods, placement: Placement[SimulatedNode]) -> tuple[NodeOption, int] | None:
        def spans_zones(option: NodeOption) -> bool:
            return len(option.pool.offering.zones) > 1 and not _zone_refusal(self._context, pods.shape, option)

        def price_per_pod(option: NodeOption) -> float:
            per_node = min(self._cluster.pods_per_new_node(pods.shape, option), self._share(pods, placement))
            return self._choosers[pods].price(option) / per_node

        for option in sorted(self._best(pods, spans_zones), key=price_per_pod):
            count = batch_size(self._context, option, placement.placers[pods])
            if count:
                return option, count
        return None

    def _best(self, pods: Pods, is_allowed: Callable[[NodeOption], bool]) -> list[NodeOption]:
        orders = []
        for order in fitting_orders(self._context, [pods.shape], self._context.policy.groups):
            allowed = tuple(filter(is_allowed, order.options))
            if allowed:
                orders.append(FallbackOrder(order.size, order.tier, allowed))
        return self._choosers[pods].options(orders)

    def _likeness(self, option: NodeOption) -> Hashable:
        """Options that are alike in this, as one size's pools in several zones mostly are, pack equally well."""
        if option not in self._likenesses:
            shapes = (self._cluster.fit.representative(pods.shape) for pods in self._jobs.pods)
            runs = [self._cluster.could_run(shape, option) for shape in {id(each): each for each in shapes}.values()]
            self._likenesses[option] = option.size.name, option.room, option.marginal_price, *runs
        return self._likenesses[option]

    def _is_useful(self, shape: Shape, option: NodeOption) -> bool:
        """Whether `topology_refusal` would find nothing. It is quicker, since it words no reason."""
        return self._sites.allows(shape, option) and not _zone_refusal(self._context, shape, option)

    def _share(self, pods: Pods, placement: Placement[SimulatedNode]) -> int:
        """About how many of the pods that are left the rules will let one new node have."""
        left = placement.left_of(pods)
        return min((limit.share(left) for limit in self._sites.topology.limits(pods.shape).all), default=left)

    def _roomiest(self, options: list[NodeOption], waiting: Waiting, key: str) -> list[NodeOption]:
        """Pods that must share a node cannot overflow to a second, so the one that takes the most is needed."""
        together = [waiting[0], *(each for each in waiting[1:] if key in each[0].shape.carries)]
        taken = {}
        for option in options:
            packing = node_packing(self._cluster.fit, together, option, 1, option.marginal_price)
            taken[option] = sum(count for _, count in packing.jobs)
        return [option for option in options if taken[option] == max(taken.values())]
