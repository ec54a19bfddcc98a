"""What is asked of a cluster's `Market`, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from scaling.model.jobs import Shape
from scaling.model.pools import Priority
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode


@dataclass(frozen=True, slots=True)
class Role:
    """One job, or the members of a gang that belong in one pool. Each member counts as large as the first shape."""

    shapes: Sequence[Shape]
    members: int


@dataclass(slots=True, eq=False)
class Room:
    """Like nodes, of which `sim_node` is one."""

    sim_node: SimulatedNode
    nodes: int
    # `None` if they are ready.
    arriving_since: datetime | None
    # As in `SpareRoom`.
    is_closed: bool = False
    is_headroom: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Offer:
    """One way to run a role."""

    # Dollars for all its members, and what their slots cost an hour.
    cost: float
    price: float
    option: NodeOption
    is_covered: bool = False
    # The room that it takes; with none it takes new nodes.
    rooms: Sequence[Room] = ()
    # Whether it has to wait for a zone to come back.
    must_wait: bool = False
    # For a family's new node: when a zone is next worth asking, for work whose delay costs little.
    unhurried_at: datetime | None = None

    @property
    def is_cheap(self) -> bool:
        return self.is_covered or self.option.pool.offering.priority is Priority.SPOT

    def __str__(self) -> str:
        kind = "committed" if self.is_covered else self.option.pool.offering.priority
        if self.rooms:
            kind = "paid-for" if self.is_covered else kind
            return f"on {kind} room that is {'on its way' if self.rooms[-1].arriving_since else 'ready'}"
        return f"after a wait for a {kind} node" if self.must_wait else f"on a new {kind} node"
