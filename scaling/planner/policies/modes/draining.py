"""Close the nodes that are larger than any waiting job needs, so that they empty and go."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from scaling.config.modes import Mode
from scaling.config.modes_sizes import is_high_memory
from scaling.model.nodes import CordonState, NodeState
from scaling.planner.context import PlanContext
from scaling.planner.policies.modes.grouping import AvailableSizes
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode


def is_draining(context: PlanContext, sim_node: SimulatedNode) -> bool:
    """Whether the last decision was draining it, as opposed to closing it for being idle."""
    return _draining_key(sim_node) in context.snapshot.memory.timers


def nodes_to_drain(
    context: PlanContext, name: str, groups: Sequence[str], available: AvailableSizes, pending: Sequence[JobGroup]
) -> dict[str, str]:
    """By node, why it is to be drained."""
    mode = context.policy.modes[name]
    prices_needed = []
    # Nothing can be bought for these, so they need whatever node can run them.
    unserved = []
    for job_group in pending:
        options = available.options(job_group)
        if options:
            prices_needed.append(options[0].size.price_per_hour)
        else:
            unserved.append(job_group)
    dearest_needed = max(prices_needed, default=-1)
    reasons = {}
    for size, sim_nodes in _drainable_by_size(context, mode, groups).items():
        if sim_nodes[0].option.size.price_per_hour <= dearest_needed:
            continue
        if _could_run_any(context, unserved, {sim_node.option for sim_node in sim_nodes}):
            continue
        if mode.drain_delay > 0:
            since = _keep_timer(context, f"unneeded/{name}/{size}")
            if not context.has_waited(since, timedelta(seconds=mode.drain_delay)):
                continue
        chosen = [sim_node for sim_node in sim_nodes if not sim_node.placed]
        if not prices_needed:
            # An empty queue says nothing of what size is needed, so it begins no drain and ends none.
            chosen = [sim_node for sim_node in chosen if is_draining(context, sim_node)]
        if mode.drain_delay < 0:
            # A negative delay drains in stages: somewhat under half of the nodes at a time, the emptiest first.
            chosen.sort(key=lambda sim_node: (not is_draining(context, sim_node), _jobs_on(sim_node)))
            already_draining = sum(is_draining(context, sim_node) for sim_node in chosen)
            chosen = chosen[: max((len(sim_nodes) + mode.drain_delay) // 2, already_draining)]
        for sim_node in chosen:
            _keep_timer(context, _draining_key(sim_node))
            reasons[sim_node.name] = f"{size} is larger than any waiting job needs (drain_large_nodes in mode {name})"
    return reasons


def _drainable_by_size(context: PlanContext, mode: Mode, groups: Sequence[str]) -> dict[str, list[SimulatedNode]]:
    by_size: dict[str, list[SimulatedNode]] = defaultdict(list)
    for node, sim_node in context.cluster.existing_nodes:
        option = sim_node.option
        in_service = node.state is NodeState.READY and node.cordon in (CordonState.OPEN, CordonState.CLOSED)
        if option.group not in groups or not in_service or sim_node.is_covered:
            continue
        if is_high_memory(option.size) or not mode.drain_only_hmf:
            by_size[option.size.name].append(sim_node)
    return by_size


def _keep_timer(context: PlanContext, key: str) -> datetime:
    """Starts a timer or carries it over, and says when it began."""
    context.timers[key] = context.snapshot.memory.timers.get(key, context.now)
    return context.timers[key]


def _could_run_any(context: PlanContext, job_groups: Sequence[JobGroup], options: set[NodeOption]) -> bool:
    return any(context.cluster.could_run(job_group.shape, option) for job_group in job_groups for option in options)


def _jobs_on(sim_node: SimulatedNode) -> int:
    return len(sim_node.node.occupancy.running) if sim_node.node else 0


def _draining_key(sim_node: SimulatedNode) -> str:
    return f"draining/{sim_node.name}"
