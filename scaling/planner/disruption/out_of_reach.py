"""Raises an alarm for idle nodes that Poolcast would give back, and may not."""

from collections import Counter
from datetime import timedelta

from scaling.model.decision import ActionKind, Note
from scaling.model.nodes import CordonState, Node, NodeState
from scaling.model.pools import PoolState
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.wording import counted

# Long enough for an upgrade's surge node to be put to use, or a short pause to end.
_ALARM_AFTER = timedelta(minutes=10)
# The cluster autoscaler waits ten minutes before it removes a node itself.
_ALARM_AFTER_WITH_AUTOSCALER = timedelta(minutes=20)


def report_unreachable_nodes(context: PlanContext) -> None:
    to_close = _nodes_to_close(context)
    idle: Counter[tuple[NodeOption, str]] = Counter()
    for node, sim_node in context.cluster.existing_nodes:
        if node.occupancy.running or sim_node.placed:
            continue
        option = sim_node.option
        if option.pool.state is PoolState.FROZEN:
            why = f"it is {option.pool.remark}"
        elif node.cordon is CordonState.FOREIGN:
            why = "the cordon is somebody else's"
        elif node.name in to_close:
            why = "its own cordon keeps being refused; `poolcast history` has the answer"
        else:
            continue
        if _has_long_been_idle(context, node, option):
            idle[option, why] += 1
    if not idle:
        return
    nodes_by_group = Counter(sim_node.option.group for _, sim_node in context.cluster.existing_nodes)
    for (option, why), nodes in idle.items():
        if nodes_by_group[option.group] > context.minimum(option.group):
            cost = option.price_text(nodes)
            text = f"keeps {counted(nodes, 'idle node')} at {cost}, which Poolcast may not remove: {why}"
            context.notes.append(Note(option.pool.name, text, ReasonCode.IDLE_OUT_OF_REACH))


def _nodes_to_close(context: PlanContext) -> set[str]:
    """A node is closed in one cycle. If every cycle has to ask again, something such as a policy is refusing."""
    if context.snapshot.dry_run or context.snapshot.waits_are_over:
        return set()
    return {node for action in context.actions if action.kind is ActionKind.CLOSE for node in action.nodes}


def _has_long_been_idle(context: PlanContext, node: Node, option: NodeOption) -> bool:
    occupancy = node.occupancy
    if occupancy.services or occupancy.pins or occupancy.unreadable:
        return False
    if node.state in (NodeState.ARRIVING, NodeState.LEAVING) or node.name in context.snapshot.kept:
        return False
    timer = f"unreachable/{node.name}"
    since = context.snapshot.memory.timers.get(timer, context.now)
    if occupancy.last_busy_at:
        since = max(since, occupancy.last_busy_at)
    since = min(since, context.now)
    context.timers[timer] = since
    wait = _ALARM_AFTER_WITH_AUTOSCALER if option.pool.autoscaled else _ALARM_AFTER
    idle_time = option.rule.idle_time if option.rule else None
    return context.has_waited(since, max(wait, idle_time or wait))
