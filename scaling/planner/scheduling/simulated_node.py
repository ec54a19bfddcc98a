"""One node, existing or planned, as jobs are tried on it."""

from collections.abc import Hashable
from dataclasses import dataclass

from scaling.model.constraints import NodeProfile
from scaling.model.jobs import Shape
from scaling.model.nodes import Node, NodeState
from scaling.model.pools import Priority
from scaling.model.resources import Resources
from scaling.planner.scheduling.node_template import COVERED_SHARE_OF_PRICE, NEW_NODE, NodeOption
from scaling.planner.scheduling.topology import Site


@dataclass(eq=False, slots=True)
class SimulatedNode:
    option: NodeOption
    # A node that this decision buys has `None` here.
    node: Node | None
    free: Resources
    carries: frozenset[str] = frozenset()
    repels: frozenset[str] = frozenset()
    # Jobs that this decision counts on the node for. Such a node is kept.
    placed: int = 0
    # Whether any of them can start now, rather than wait for the rest of its gang to have nodes.
    starting: bool = False
    site: Site | None = None
    # For a new node: whether a commitment had room for it when it was bought.
    bought_covered: bool = False

    @classmethod
    def new(cls, option: NodeOption) -> "SimulatedNode":
        return cls(option, None, option.room, option.node_template.carries, option.node_template.repels)

    @classmethod
    def of(cls, node: Node, option: NodeOption) -> "SimulatedNode":
        occupancy = node.occupancy
        if occupancy.free is not None:
            return cls(option, node, occupancy.free, occupancy.carries, occupancy.repels)
        # No scheduler has said what is free, so the running jobs are taken from an empty node's room.
        sim_node = cls.new(option)
        for job in occupancy.running:
            sim_node.place(job.shape)
        sim_node.node = node
        sim_node.placed = 0
        return sim_node

    @property
    def name(self) -> str:
        return self.node.name if self.node else NEW_NODE

    @property
    def is_new(self) -> bool:
        """Whether this decision buys it."""
        return self.node is None

    @property
    def is_arriving(self) -> bool:
        """Whether an earlier decision bought it, and it is not usable yet."""
        return self.node is not None and self.node.state is NodeState.ARRIVING

    @property
    def is_covered(self) -> bool:
        """Whether a commitment pays for it, so that nothing is saved if it goes."""
        return self.node.name in self.option.covered_nodes if self.node else self.bought_covered

    @property
    def is_cheap(self) -> bool:
        return self.is_covered or self.option.pool.offering.priority is Priority.SPOT

    @property
    def marginal_price(self) -> float:
        """What this node adds to the bill, in dollars an hour."""
        return self.option.list_price * (COVERED_SHARE_OF_PRICE if self.is_covered else 1)

    @property
    def effective_price(self) -> float:
        return self.marginal_price * (1 if self.is_covered else self.option.markup_for_refusals)

    @property
    def profile(self) -> NodeProfile | None:
        return self.node.profile if self.node else None

    @property
    def vm_size(self) -> str:
        return self.option.size.name

    @property
    def has_jobs(self) -> bool:
        return bool(self.placed or (self.node and self.node.occupancy.running))

    @property
    def kind(self) -> Hashable:
        return self.option, id(self.node.profile if self.node else None)

    def mismatch_reason(self, shape: Shape) -> str | None:
        return self.option.node_template.mismatch_reason(shape, self.profile, self.name)

    def copy(self) -> "SimulatedNode":
        return SimulatedNode(self.option, self.node, self.free, self.carries, self.repels, self.placed)

    def place(self, shape: Shape, count: int = 1) -> None:
        needs = shape.needs_on(self.vm_size) if shape.resources_by_size else shape.resources
        self.free = Resources() if shape.whole_node else self.free.plus(needs, -count)
        self.placed += count
        if shape.repels:
            self.repels |= shape.repels
        if shape.carries:
            self.carries |= shape.carries
            if self.site:
                self.site.topology.add_pods(self.site, shape.carries, count)
