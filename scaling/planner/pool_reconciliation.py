"""Keeps the pools themselves in order: aborts what hangs, repairs what failed, deletes what is long unused."""

from scaling.model.decision import ActionKind, Note
from scaling.model.nodes import NodeState
from scaling.model.pools import MAX_POOLS_PER_CLUSTER, PoolState
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.wording import counted, lasting, some_of


def reconcile_pools(context: PlanContext) -> None:
    for option in context.cluster.node_options.existing.values():
        if not option.group or option.group in context.policy.former_groups:
            _mention_if_orphaned(context, option)
        if not option.group:
            continue
        restriction = _restriction(option)
        if option.pool.state is PoolState.HUNG:
            waited = lasting(context.policy.timing.operation_deadline)
            context.act(ActionKind.ABORT, option, f"its scale-up has not ended in {waited}")
        elif restriction:
            code = ReasonCode.POOL_NEEDS_RECONCILING if _is_beyond_repair(context, option) else None
            context.notes.append(Note(option.pool.name, restriction, code))
        if context.can_operate(option):
            _repair(context, option)
        _retire(context, option)
    for name, group in context.policy.groups.items():
        for pool in dict.fromkeys((*group.pools, group.template_pool)):
            if pool not in context.cluster.node_options.existing and name not in context.policy.former_groups:
                context.note(name, f"names the pool {pool}, which the cluster does not have")


def _restriction(option: NodeOption) -> str | None:
    pool = option.pool
    if pool.state is PoolState.FROZEN:
        return f"is left alone: it is {pool.remark}"
    if pool.state is PoolState.SHRINK_ONLY:
        return f"is only scaled down: it is {pool.remark}"
    if pool.drift:
        return f"no longer grows: it differs from its template in {some_of(pool.drift)}"
    if not option.size.cpus:
        return f"is never scaled up: the catalog does not know {option.size.name}"
    return None


def _is_beyond_repair(context: PlanContext, option: NodeOption) -> bool:
    """Whether the pool needs `_repair`, whose write could resume an upgrade."""
    pool = option.pool
    is_short = context.cluster.node_counts[pool.name] < pool.count and pool.shortfall_confirmed
    return pool.state is PoolState.SHRINK_ONLY and is_short


def _mention_if_orphaned(context: PlanContext, option: NodeOption) -> None:
    pool = option.pool
    if pool.made_for and pool.count:
        cost = f"{counted(pool.count, 'node')} at {option.price_text(pool.count)} in all"
        advice = (
            "they go as their jobs end"
            if option.group
            else "it may be another installation's; if not, list it in a group's pools, or delete it"
        )
        context.note(pool.name, f"was made for the group {pool.made_for}, which is gone, and keeps {cost}; {advice}")


def _repair(context: PlanContext, option: NodeOption) -> None:
    """Sets a pool's count to the machines that it has.

    A failed scale-up leaves the count above them. AKS could deliver the rest later, when others have been bought.
    """
    pool, machines = option.pool, context.cluster.node_counts[option.pool.name]
    if machines < pool.count and pool.shortfall_confirmed:
        reason = (
            f"its count is {pool.count}, but it has {counted(machines, 'machine')}, and AKS could add the rest later"
        )
    elif pool.state is PoolState.FAILED and machines >= pool.count:
        unsound = (NodeState.UNREADY, NodeState.BROKEN)
        if any(
            sim_node.option is option and node.state in unsound for node, sim_node in context.cluster.existing_nodes
        ):
            return  # writing the count would try those machines again; they are removed first
        reason = f"it is {pool.remark or pool.state}, with {counted(machines, 'machine')}"
    else:
        return
    context.act(ActionKind.REPAIR, option, reason, target=machines)


def _retire(context: PlanContext, option: NodeOption) -> None:
    """Deletes a pool that Poolcast made, once it has long been empty."""
    pool = option.pool
    if not pool.made_for or pool.count or context.cluster.node_counts[pool.name] or option in context.cluster.purchases:
        return
    if any(pool.name in (*group.pools, group.template) for group in context.policy.groups.values()):
        return
    since = context.snapshot.memory.unused_since.get(pool.name, context.now)
    context.next_memory.unused_since[pool.name] = since
    # At AKS's limit on pools, an empty one stands in the way of one that is needed. One that has drifted never grows.
    crowded = len(context.snapshot.pools) >= MAX_POOLS_PER_CLUSTER
    timing = context.policy.timing
    unused_for = timing.operation_deadline if crowded or pool.drift else timing.unused_pool
    if context.now - since >= unused_for and context.can_remove_nodes(option) and not context.snapshot.unknown:
        context.act(
            ActionKind.DELETE_POOL, option, f"Poolcast made it, and it has been empty for {lasting(unused_for)}"
        )
