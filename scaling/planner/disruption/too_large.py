"""Picks the idle nodes that only their services keep, where a much cheaper node could run those.

This only says which nodes are worth a look, and on what terms. `replacement.py` looks for the cheaper node, and hands
on to the later methods any node for which it finds none, or whose services have room as it is.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from scaling.model.moves import Move
from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.reasons import NodeCode, NodeReason
from scaling.planner.context import PlanContext
from scaling.planner.disruption.review import Disruption, Level, Review, Saving
from scaling.planner.provisioning.selection import fitting_orders
from scaling.planner.scheduling.relocation import needing_room
from scaling.planner.scheduling.simulated_node import SimulatedNode

# The replacement costs at most this share of the node's price, so two nodes can never take turns replacing each other.
_MAX_SHARE_OF_PRICE = 0.5
# In dollars an hour. A smaller saving is not worth restarting somebody's service.
_LEAST_SAVING = 0.25
_REASON = NodeReason(NodeCode.TOO_LARGE, "it runs only services, and they fit on a much cheaper node")


def too_large(review: Review, nodes: Sequence[tuple[Node, SimulatedNode]]) -> Iterator[Disruption]:
    context = review.context
    moves = context.snapshot.memory.moves
    if not (review.idle.since or moves):
        return
    surplus: Counter[str] | None = None
    for node, sim_node in nodes:
        move = moves.get(node.name)
        if not (move or node.occupancy.movable) or sim_node.has_jobs or node.state is not NodeState.READY:
            continue
        if sim_node in review.spares and not node.occupancy.movable:
            continue
        price = sim_node.marginal_price
        max_price = much_cheaper_than(sim_node)
        if not (move and move.is_under_way):
            if not _is_candidate(review, node, sim_node, move, max_price):
                continue
            surplus = _above_minimums(context) if surplus is None else surplus
            if surplus[sim_node.option.group] <= 0 and context.minimum(sim_node.option.group):
                continue
            surplus[sim_node.option.group] -= 1
        saving = Saving(price, max_price, idle_since=review.idle.since.get(node.name, context.now))
        yield Disruption(node, sim_node, Level.REMOVE, _REASON, replace_first=True, saving=saving)


def much_cheaper_than(sim_node: SimulatedNode) -> float:
    """The most that a node may cost, in dollars an hour, to be worth moving this one's services to."""
    price = sim_node.marginal_price
    return min(price * _MAX_SHARE_OF_PRICE, price - _LEAST_SAVING)


def _is_candidate(review: Review, node: Node, sim_node: SimulatedNode, earlier: Move | None, max_price: float) -> bool:
    context = review.context
    if max_price <= 0 or node.name not in review.idle.since or sim_node in review.spares:
        return False
    if sim_node.is_covered or not needing_room(node):
        return False
    if earlier and earlier.was_in_vain:
        context.note(node.name, "is too large for its services, but moving them did not free it, and is not repeated")
        return False
    return _any_fits_a_cheap_node(context, node, max_price) and review.idle.wait_out(sim_node)


def _any_fits_a_cheap_node(context: PlanContext, node: Node, max_price: float) -> bool:
    """The others may have room on nodes that stay. This spares most nodes the real search."""
    for service in needing_room(node):
        orders = fitting_orders(context, [service.shape], context.policy.groups)
        if any(order.options[0].marginal_price <= max_price for order in orders):
            return True
    return False


def _above_minimums(context: PlanContext) -> Counter[str]:
    """By group, how many more open nodes it has than its minimum, besides those whose services are being moved."""
    moves = context.snapshot.memory.moves
    surplus = Counter({group: -context.minimum(group) for group in context.policy.groups})
    for node, sim_node in context.cluster.existing_nodes:
        is_moving = node.name in moves and moves[node.name].is_under_way
        if node.state is NodeState.READY and node.cordon is CordonState.OPEN and not is_moving:
            surplus[sim_node.option.group] += 1
    return surplus
