"""Gives every job that gets no node the reason why.

A job is *impossible* if no pool that the groups allow could run it (`misfits.py`), and otherwise *blocked*, by a
back-off, a limit or its own topology rules. Nothing here changes what is bought.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from scaling.model.decision import SchedulingStatus
from scaling.model.pools import MAX_NODES_PER_POOL
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.balanced_zones import batch_sizes
from scaling.planner.provisioning.domains import topology_refusal
from scaling.planner.provisioning.gangs import schedule_roles
from scaling.planner.provisioning.misfits import Misfits
from scaling.planner.provisioning.options import FallbackOrder
from scaling.planner.provisioning.roles import hold_on_gang, try_in_pool
from scaling.planner.provisioning.selection import blocked_reason, fitting_orders
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.gangs import own_roles
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.wording import Reason, some_of


class _Explanation(NamedTuple):
    status: SchedulingStatus
    reasons: list[Reason]
    # The reasons, summed up.
    text: str


def explain_unmet(context: PlanContext, job_groups: Sequence[JobGroup]) -> None:
    misfits = Misfits(context)
    # Plain jobs that fit the same pools are blocked by the same things. The key is the id of their fitting orders.
    of_plain_jobs: dict[int, _Explanation] = {}
    for job_group in job_groups:
        if not job_group.left:
            continue
        orders = fitting_orders(context, job_group.shapes, context.policy.groups)
        if orders and job_group.packs_freely:
            if id(orders) not in of_plain_jobs:
                of_plain_jobs[id(orders)] = _explain_role(context, job_group, misfits)
            explanation = of_plain_jobs[id(orders)]
        else:
            explanation = _explain(context, job_group, misfits)
        status, reasons, text = explanation
        job_group.record_result(context, job_group.left, status, *reasons, text=text)


def _explain(context: PlanContext, job_group: JobGroup, misfits: Misfits) -> _Explanation:
    if len(job_group.roles) == 1:
        return _explain_role(context, job_group, misfits)
    # A role is explained with the earlier ones bought for, since they may share a limit. They are then rolled back.
    with context.cluster.transaction():
        role = _first_unmet_role(context, job_group)
        explanation = _explain_role(context, role, misfits)
    text = f"its gang must start whole, and there is no node for {role.describe_members()}: {explanation.text}"
    return explanation._replace(text=text)


def _first_unmet_role(context: PlanContext, job_group: JobGroup) -> JobGroup:
    # One that no group can run is the lasting cause, whatever else is in the way.
    roles = sorted(
        own_roles(context, job_group),
        key=lambda each: bool(fitting_orders(context, each.shapes, context.policy.groups)),
    )
    met = len(schedule_roles(context, roles))
    return roles[met] if met < len(roles) else roles[0]


def _explain_role(context: PlanContext, role: JobGroup, misfits: Misfits) -> _Explanation:
    """Single jobs count as one role."""
    orders: Sequence[FallbackOrder] = fitting_orders(context, role.shapes, context.policy.groups)
    if not orders:
        text = next(filter(None, map(misfits.why, role.shapes)), "no one pool fits all of its gang")
        return _Explanation(SchedulingStatus.IMPOSSIBLE, [Reason(ReasonCode.MISFIT, text)], text)
    rule, batch_limits = None, []
    if any(shape.topology for shape in role.shapes):
        if not role.is_gang:
            batch_limits = _limits_on_batches(context, role, orders)
        orders, rule = _within_rules(context, role, orders)
    # One reason a size is enough: a limit that stops a size stops it in every zone.
    by_size = [_why_blocked(context, role, order.options) for order in orders]
    if rule and batch_limits:
        by_size.append(batch_limits)
    texts = [some_of([reason.text for reason in reasons], 4, "; ") for reasons in by_size]
    text = some_of(texts, 3, "; ")
    if rule:
        text = f"{rule.text}; {text or 'no group has a pool where that holds'}"
        by_size.append([rule])
    for hold in context.snapshot.holds:
        context.requeue_at(hold.until)
    return _Explanation(SchedulingStatus.BLOCKED, _one_of_each_kind(by_size), text)


def _one_of_each_kind(by_size: Sequence[Sequence[Reason]]) -> list[Reason]:
    """A result keeps only the reasons' codes and holds, and a hundred pools mostly have the same."""
    return list({(reason.code, id(reason.hold)): reason for reasons in by_size for reason in reasons}.values())


def _within_rules(
    context: PlanContext, role: JobGroup, orders: Sequence[FallbackOrder]
) -> tuple[list[FallbackOrder], Reason | None]:
    """The options that the topology rules leave, and the rule that excludes the first of the others."""
    allowed_orders = []
    rule = None
    for order in orders:
        allowed = []
        for option in order.options:
            if role.is_gang:
                why = _gang_refusal(context, role, option)
            else:
                why = topology_refusal(context, role.shape, option)
            if not why:
                allowed.append(option)
            elif rule is None:
                rule = Reason(ReasonCode.TOPOLOGY, why)
        if allowed:
            allowed_orders.append(replace(order, options=tuple(allowed)))
    return allowed_orders, rule


def _limits_on_batches(context: PlanContext, job_group: JobGroup, orders: Sequence[FallbackOrder]) -> list[Reason]:
    """The limits that keep a pool which spans zones from getting a node in each."""
    return [
        context.cluster.limits.refusal(option, nodes)
        for order in orders
        for option in order.options
        for nodes in batch_sizes(context, option, job_group.shape)[:1]
        if context.cluster.limits.remaining(option) < nodes <= job_group.left
    ]


def _gang_refusal(context: PlanContext, job_group: JobGroup, option: NodeOption) -> str | None:
    if try_in_pool(context, job_group, option, MAX_NODES_PER_POOL):
        return None
    return "is a gang whose affinity or spread cannot be met within one pool"


def _why_not_asked(context: PlanContext, job_group: JobGroup, option: NodeOption) -> Reason | None:
    """Of two holds, a gang is told of the one that has cost money, which also lasts longer."""
    why = blocked_reason(context, option)
    if why and why.code is not ReasonCode.CAPACITY_HOLD:
        return why
    if not (job_group.is_gang and hold_on_gang(context, job_group, option, MAX_NODES_PER_POOL)):
        return why
    count = try_in_pool(context, job_group, option, MAX_NODES_PER_POOL)
    hold = hold_on_gang(context, job_group, option, count.new) if count else None
    return Reason(ReasonCode.CAPACITY_HOLD, f"{option.pool.offering} is {hold}", hold) if hold else why


def _why_blocked(context: PlanContext, job_group: JobGroup, options: Sequence[NodeOption]) -> list[Reason]:
    """The limit that stops the first option which is not in back-off; or, if all of them are, why each is."""
    reasons = {option: _why_not_asked(context, job_group, option) for option in options}
    option = next((option for option, reason in reasons.items() if reason is None), None)
    if option is None:
        return list(filter(None, reasons.values()))
    nodes = 1
    if job_group.is_gang:
        count = try_in_pool(context, job_group, option, MAX_NODES_PER_POOL)
        nodes = count.new if count else MAX_NODES_PER_POOL + 1
    return [context.cluster.limits.refusal(option, nodes)]
