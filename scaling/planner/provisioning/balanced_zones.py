"""Buys from a pool that spans zones when its next node might land where the pods cannot go.

Azure chooses each node's zone, but keeps the zones balanced: of the next three nodes of a balanced pool, each zone gets
one. The zones of such a batch are certain, and it is bought if the pods need every node of it.
"""

from collections.abc import Sequence

from scaling.model.jobs import Shape
from scaling.planner.context import PlanContext, Purchase
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.scheduling.spreading import NodeIndex, Placer, Trial
from scaling.planner.scheduling.topology_limits import Spread


def batch_sizes(context: PlanContext, option: NodeOption, shape: Shape) -> list[int]:
    """The batches to consider, smallest first."""
    if not context.sites or len(option.pool.offering.zones) < 2:
        return []
    # A new host in the zone that is ahead gets no pod at first, and would lower the ceiling of a spread over hosts.
    hosts = (each for each in context.sites.topology.limits(shape).per_node if isinstance(each, Spread))
    return [] if any(spread.counts.lowest() for spread in hosts) else context.sites.balancing_counts(option)


def batch_size(context: PlanContext, option: NodeOption, placer: Placer[SimulatedNode], pods: int) -> int:
    """The smallest batch in which each node lets more of the pods be placed, or 0 if there is none."""
    most = min(pods, context.limits.remaining(option), (option.rule and option.rule.scale_step_size) or pods)
    counts = [count for count in batch_sizes(context, option, placer.shape) if count <= most]
    if not counts:
        return 0
    shape, others = placer.shape, placer.open_nodes(pods)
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
