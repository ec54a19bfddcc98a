"""Which nodes should go. Each method picks nodes for one reason, and leaves it to the guards whether that is safe."""

from collections.abc import Callable, Iterator, Sequence

from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.reasons import NodeCode, NodeReason
from scaling.planner.disruption.over_budget import over_budget
from scaling.planner.disruption.review import Disruption, Level, Review
from scaling.planner.disruption.stale import stale
from scaling.planner.disruption.too_large import too_large
from scaling.planner.disruption.unhealthy import unhealthy
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import lasting, some_of

Nodes = Sequence[tuple[Node, SimulatedNode]]
Method = Callable[[Review, Nodes], Iterator[Disruption]]


def unfinished_deletion(review: Review, nodes: Nodes) -> Iterator[Disruption]:
    """A node that has been marked for deletion is never used again, since the deletion may still take effect."""
    for node, sim_node in nodes:
        if node.cordon is CordonState.DELETING:
            reason = NodeReason(NodeCode.UNFINISHED_DELETION, "its deletion was started and has not finished")
            yield Disruption(node, sim_node, Level.REMOVE, reason)


def drain(review: Review, nodes: Nodes) -> Iterator[Disruption]:
    """An operator drains a node by name, or a whole group by taking it out of the configuration."""
    draining, former_groups = review.context.snapshot.draining, review.context.policy.former_groups
    if not draining:
        return
    for node, sim_node in nodes:
        if node.name not in draining:
            continue
        if sim_node.option.group in former_groups:
            reason = NodeReason(NodeCode.FORMER_GROUP, "its group is no longer configured")
        else:
            reason = NodeReason(NodeCode.OPERATOR_DRAIN, "an operator ran `poolcast drain` on it")
        yield Disruption(node, sim_node, Level.REMOVE, reason)


def broken(review: Review, nodes: Nodes) -> Iterator[Disruption]:
    for node, sim_node in nodes:
        if node.state is NodeState.BROKEN:
            reason = NodeReason(NodeCode.BROKEN, "it never became usable, or stopped responding")
            yield Disruption(node, sim_node, Level.REMOVE, reason)


def mode_drain(review: Review, nodes: Nodes) -> Iterator[Disruption]:
    """A mode with `drain_large_nodes` gives up the nodes that are larger than its queue needs, with no idle time."""
    if not review.to_drain:
        return
    for node, sim_node in nodes:
        if node.name in review.to_drain and not (sim_node.placed or node.occupancy.pins):
            reason = NodeReason(NodeCode.MODE_DRAIN, review.to_drain[node.name])
            yield Disruption(node, sim_node, Level.REMOVE, reason)


def emptiness(review: Review, nodes: Nodes) -> Iterator[Disruption]:
    """An idle node goes when its idle time is over, unless a waiting or an expected job is counted on it."""
    if not review.idle.since:
        return
    for node, sim_node in nodes:
        if node.name not in review.idle.since or sim_node.placed or sim_node in review.spares:
            continue
        # A node that was closed in order to go has had its wait. One that consolidation keeps closed has not.
        if node.cordon is CordonState.CLOSED and node.name not in review.to_close:
            text = "it is cordoned and has no batch job" if node.occupancy.services else "it is cordoned and empty"
        elif review.idle.wait_out(sim_node):
            text = _describe_disuse(review, node, sim_node)
        else:
            continue
        # An action is taken only once the guards have found room for the services.
        detail = f"{text}, and its pods fit elsewhere" if node.occupancy.services else ""
        yield Disruption(node, sim_node, Level.REMOVE, NodeReason(NodeCode.EMPTY, text), detail)


def wanted_elsewhere(review: Review, nodes: Nodes) -> Iterator[Disruption]:
    """An idle node has no idle time while a job in another cluster waits for the room that it takes under a cap."""
    wanted_by, fleet = review.context.snapshot.fleet_room.wanted_by, review.context.policy.fleet
    if not (wanted_by and fleet):
        return
    text = f"it runs no batch job, and jobs in {some_of(wanted_by)} wait for room under a cap of fleet {fleet.name}"
    for node, sim_node in nodes:
        option, caps = sim_node.option, fleet.limits
        takes_room = (
            caps.max_nodes is not None
            or (caps.max_gpus is not None and option.size.gpus > 0)
            or (caps.max_spend_per_hour is not None and node.name not in option.covered_nodes)
        )
        if takes_room and node.name in review.idle.since and not sim_node.placed:
            yield Disruption(node, sim_node, Level.REMOVE, NodeReason(NodeCode.EMPTY, text))


def consolidation(review: Review, nodes: Nodes) -> Iterator[Disruption]:
    """`auto` closes the nodes that new jobs should keep off, so that they empty. A pinned node never would."""
    if not review.to_close:
        return
    reason = NodeReason(NodeCode.CONSOLIDATION, "new jobs are better run on other nodes")
    for node, sim_node in nodes:
        if node.name in review.to_close and not (sim_node.starting or node.occupancy.pins):
            yield Disruption(node, sim_node, Level.CLOSE, reason, detail=review.to_close[node.name])


# A node's reason is that of the first method to pick it.
METHODS: tuple[Method, ...] = (
    unfinished_deletion,
    drain,
    broken,
    unhealthy,
    stale,
    too_large,
    mode_drain,
    emptiness,
    wanted_elsewhere,
    over_budget,
    consolidation,
)


def find_disruptions(review: Review) -> dict[str, Disruption]:
    """By node. No method is shown a node that is not Poolcast's to change."""
    ignored = review.context.snapshot.kept
    nodes = [
        (node, sim_node)
        for node, sim_node in review.context.cluster.existing_nodes
        if not is_out_of_our_hands(node)
        # `poolcast ignore` comes too late for a node that has been marked for deletion.
        if node.name not in ignored or node.cordon is CordonState.DELETING
    ]
    disruptions: dict[str, Disruption] = {}
    for method in METHODS:
        picked_before = len(disruptions)
        for disruption in method(review, nodes):
            disruptions[disruption.node.name] = disruption
        if len(disruptions) > picked_before:
            nodes = [(node, sim_node) for node, sim_node in nodes if node.name not in disruptions]
    return disruptions


def if_not_too_large(review: Review, node: Node, sim_node: SimulatedNode) -> Disruption | None:
    """What the later methods make of a node for which, in the end, no smaller one is to be bought."""
    later = METHODS[METHODS.index(too_large) + 1 :]
    return next((each for method in later for each in method(review, [(node, sim_node)])), None)


def is_out_of_our_hands(node: Node) -> bool:
    return node.cordon is CordonState.FOREIGN or node.state is NodeState.LEAVING


def _describe_disuse(review: Review, node: Node, sim_node: SimulatedNode) -> str:
    """People are not told that a node which runs services is idle."""
    idle_time = review.idle.idle_time(sim_node)
    has_services = bool(node.occupancy.services)
    state = "it runs no batch job" if has_services else "it is empty"
    if not idle_time:
        return f"{state}, and no job is expected that would make it worth keeping"
    if review.context.snapshot.waits_are_over:
        return f"{state} (the app would wait {lasting(idle_time)} first)"
    return f"no batch job for {lasting(idle_time)}" if has_services else f"idle for {lasting(idle_time)}"
