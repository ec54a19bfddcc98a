"""The cluster as one decision imagines it: its nodes, its limits, and the nodes that the decision would buy.

`add_nodes` is the only way to buy. It charges the limits and gives each node its place in the topology, so whatever is
placed or bought next sees it. Inside a transaction, a rollback undoes all of that.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from scaling.config.policy import Policy
from scaling.model.jobs import Shape
from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.snapshot import Snapshot
from scaling.planner.cache import PlannerCache
from scaling.planner.provisioning.limits import LimitTracker
from scaling.planner.provisioning.options import NodeOptions
from scaling.planner.provisioning.shape_classes import Templates
from scaling.planner.scheduling.first_fit import NodeIndex
from scaling.planner.scheduling.fit import FitChecker
from scaling.planner.scheduling.node_template import NodeOption, NodeTemplate
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.scheduling.sites import Sites
from scaling.planner.scheduling.transactions import SchedulingModel


@dataclass(frozen=True, slots=True, eq=False)
class Purchase:
    """Why some nodes are bought."""

    # It reads after "for": "3 jobs of 1 GPU".
    purpose: str
    # A gang's nodes are asked for in one operation.
    indivisible: bool = False
    # Why this offering, where there was a choice.
    remark: str = ""


class UsableNodes(NamedTuple):
    # Busy nodes come first, so that first fit leaves idle ones free to go.
    ready: list[SimulatedNode]
    arriving: list[SimulatedNode]
    # They can be reopened.
    closed: list[SimulatedNode]


class ClusterModel(SchedulingModel):
    def __init__(self, snapshot: Snapshot, policy: Policy, cache: PlannerCache | None = None) -> None:
        super().__init__(FitChecker(snapshot.daemons or ()))
        self._snapshot, self._policy = snapshot, policy
        self.node_options = NodeOptions(snapshot, policy, cache)
        self.commitments = self.node_options.commitments
        options = self.node_options.existing
        self.retiring_pools = {pool.name for pool in snapshot.pools if pool.retiring}
        self.node_counts = Counter([node.pool for node in snapshot.nodes])
        # The groups' nodes, each with its simulated copy.
        self.existing_nodes = [
            (node, SimulatedNode.of(node, options[node.pool]))
            for node in snapshot.nodes
            if node.pool in options and options[node.pool].group
        ]
        self.sites = Sites(snapshot, self.existing_nodes) if snapshot.topology is not None else None
        # The nodes that this decision buys, each with why; and by pool, how many nodes each purchase has.
        self.new_nodes: dict[SimulatedNode, Purchase] = {}
        self.purchases: dict[NodeOption, Counter[Purchase]] = {}
        self._empty: dict[NodeOption, SimulatedNode] = {}
        # Both go by the id of a shape's representative.
        self._pods_per_node: dict[int, dict[NodeTemplate, int]] = {}
        self._templates: dict[int, Templates] = {}

    @cached_property
    def limits(self) -> LimitTracker:
        """Most decisions buy nothing, and never ask."""
        return LimitTracker(self._snapshot, self._policy, self.node_options, self.node_counts)

    @cached_property
    def usable_nodes(self) -> UsableNodes:
        """The groups' nodes that a waiting job may count on."""
        busy, idle, arriving, closed = [], [], [], []
        for node, sim_node in self.existing_nodes:
            if node.name in self._snapshot.draining:
                continue
            if node.state is NodeState.READY and node.cordon is CordonState.OPEN:
                if node.occupancy.running:
                    busy.append(sim_node)
                else:
                    idle.append(sim_node)
            elif node.state is NodeState.READY and node.cordon is CordonState.CLOSED:
                if not self.is_retired(node):
                    closed.append(sim_node)
            elif node.state is NodeState.ARRIVING and node.cordon is CordonState.OPEN:
                arriving.append(sim_node)
        return UsableNodes(busy + idle, arriving, closed)

    def is_retired(self, node: Node) -> bool:
        """Whether it was closed to go with its pool. It is then no room, unless a gang can run nowhere else."""
        if node.pool not in self.retiring_pools or node.cordon is not CordonState.CLOSED:
            return False
        return node.pool not in self._pools_that_gangs_wait_for

    @cached_property
    def _pools_that_gangs_wait_for(self) -> set[str]:
        return {pool for job in self._snapshot.jobs for pool in job.shape.constraints.home_pools}

    def closed_with_room(self, shape: Shape) -> list[SimulatedNode]:
        return self._closed_index.with_room(shape) if self.usable_nodes.closed else []

    @cached_property
    def _closed_index(self) -> NodeIndex[SimulatedNode]:
        return NodeIndex(self, self.usable_nodes.closed)

    def all_usable_nodes(self) -> list[SimulatedNode]:
        """With the new ones. Those that can take a job soonest come first."""
        ready, arriving, closed = self.usable_nodes
        return [*ready, *closed, *arriving, *self.new_nodes]

    def usable_nodes_of(self, option: NodeOption) -> list[SimulatedNode]:
        """One pool's part of `all_usable_nodes`."""
        new = [each for each in self.new_nodes if each.option is option] if option in self.purchases else []
        return self._usable_by_pool[option] + new

    @cached_property
    def _usable_by_pool(self) -> dict[NodeOption, list[SimulatedNode]]:
        ready, arriving, closed = self.usable_nodes
        by_pool = defaultdict(list)
        for sim_node in (*ready, *closed, *arriving):
            by_pool[sim_node.option].append(sim_node)
        return by_pool

    @cached_property
    def other_nodes(self) -> list[SimulatedNode]:
        """The usable nodes of the pools that are in no group."""
        options, sim_nodes = self.node_options.existing, []
        if len(self._snapshot.nodes) == len(self.existing_nodes):
            return []
        for node in self._snapshot.nodes:
            is_usable = node.state is NodeState.READY and node.cordon is CordonState.OPEN
            if is_usable and node.pool in options and not options[node.pool].group:
                sim_node = SimulatedNode.of(node, options[node.pool])
                sim_node.site = self.sites.topology.sites.get(node.name) if self.sites else None
                sim_nodes.append(sim_node)
        return sim_nodes

    @cached_property
    def unused_nodes(self) -> list[SimulatedNode]:
        """The ready nodes that Poolcast asked for, and on which nothing runs or is about to."""
        return [
            sim_node
            for node, sim_node in self.existing_nodes
            if node.state is NodeState.READY and node.requested_at
            if not (node.occupancy.running or node.occupancy.movable or node.occupancy.pins)
        ]

    def pods_per_new_node(self, shape: Shape, option: NodeOption) -> int:
        """Rules that look beyond one node are left out."""
        shape = self.fit.representative(shape)
        known = self._pods_per_node.get(id(shape))
        if known is None:
            known = self._pods_per_node[id(shape)] = self.node_options.layout.shape_classes.pods_per_node(shape)
        pods = known.get(option.node_template)
        if pods is None:
            if option not in self._empty:
                self._empty[option] = SimulatedNode.new(option)
            pods = known[option.node_template] = self.fit.count(shape, self._empty[option])
        return pods

    def could_run(self, shape: Shape, option: NodeOption) -> bool:
        """Whether a new node of this option could run one such job, or one member of such a gang."""
        return self.pods_per_new_node(shape, option) > 0

    def templates_for(self, shape: Shape) -> Templates:
        """`could_run` for every option at once: the templates of those that could."""
        shape = self.fit.representative(shape)
        if id(shape) not in self._templates:
            classes = self.node_options.layout.shape_classes
            self._templates[id(shape)] = classes.templates_for(shape, self._try_every_option)
        return self._templates[id(shape)]

    def _try_every_option(self, shape: Shape) -> Templates:
        options = {*self.node_options.existing.values(), *self.node_options.buyable}
        return frozenset(option.node_template for option in options if self.could_run(shape, option))

    def add_nodes(self, option: NodeOption, count: int, purchase: Purchase) -> list[SimulatedNode]:
        """Adds nodes to a pool's scale-up. The caller keeps within `limits.remaining(option)`."""
        sim_nodes = [SimulatedNode.new(option) for _ in range(count)]
        for sim_node in sim_nodes[: int(option.free_nodes)]:
            sim_node.bought_covered = True
        self.limits.charge(option, count)
        self.purchases.setdefault(option, Counter())[purchase] += count
        for sim_node in sim_nodes:
            self.new_nodes[sim_node] = purchase
            if self.sites:
                self.sites.add(sim_node)
        self.on_rollback(partial(self._take_back_nodes, sim_nodes))
        return sim_nodes

    def cancel(self, sim_nodes: list[SimulatedNode]) -> None:
        """Does not buy these nodes of one purchase after all. They keep their sites, and so their pods still count."""
        option, purchase = sim_nodes[0].option, self.new_nodes[sim_nodes[0]]
        self.limits.refund(option, len(sim_nodes))
        for sim_node in sim_nodes:
            del self.new_nodes[sim_node]
        of_pool = self.purchases[option]
        of_pool[purchase] -= len(sim_nodes)
        if not of_pool[purchase]:
            del of_pool[purchase]
        if not of_pool:
            del self.purchases[option]

    def _take_back_nodes(self, sim_nodes: list[SimulatedNode]) -> None:
        self.cancel(sim_nodes)
        if self.sites:
            for sim_node in sim_nodes:
                self.sites.remove(sim_node)
