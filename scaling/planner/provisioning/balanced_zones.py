"""Buys from a pool that spans zones when its next node might land where the pods cannot go.

Azure chooses each node's zone, but keeps the zones balanced: of the next three nodes of a balanced pool, each zone gets
one. So several nodes together are no gamble, and they are bought if the pods need every one of them.
"""

from collections.abc import Sequence

from scaling.model.jobs import Shape
from scaling.planner.context import PlanContext, Purchase
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.scheduling.spreading import NodeIndex, Placer, Trial


def nodes_in_known_zones(context: PlanContext, option: NodeOption, placer: Placer[SimulatedNode], pods: int) -> int:
    """The fewest new nodes whose zones are certain and which that many more pods all need; 0 if there are none."""
    counts = context.sites.balancing_counts(option) if context.sites else []
    counts = [count for count in counts if count <= min(pods, context.limits.remaining(option))]
    shape, others = placer.shape, placer.open_nodes(pods) if counts else []
    for count in counts:
        new = context.add_purchase(option, Purchase(count, ""))
        placed = _placeable(context, shape, pods, others + new)
        without_one = (others + [each for each in new if each is not left_out] for left_out in new)
        are_needed = all(_placeable(context, shape, pods, fewer) < placed for fewer in without_one)
        context.cancel_purchase(option)
        if are_needed:
            return count
    return 0


def _placeable(context: PlanContext, shape: Shape, pods: int, sim_nodes: Sequence[SimulatedNode]) -> int:
    trial = Trial[SimulatedNode]()
    placed = NodeIndex(context.fit, sim_nodes).placer(shape, trial.place).place_some(pods)
    trial.undo()
    return placed
