"""The steps of one decision, in order."""

from dataclasses import replace

from scaling.config.policy import Policy
from scaling.model.decision import Decision, Note
from scaling.model.snapshot import Snapshot
from scaling.planner.cache import PlannerCache
from scaling.planner.context import PlanContext
from scaling.planner.deadlines import report_missed_deadlines
from scaling.planner.disruption import (
    disrupt_nodes,
    fall_back_on_retiring_nodes,
    pick_nodes,
    report_outbreaks,
    report_overruns,
    report_stuck_pods,
    report_unreachable_nodes,
)
from scaling.planner.placement import (
    let_through_while_halted,
    movable_tenancies,
    order_moves,
    place_admitted,
    steer_waiting_jobs,
)
from scaling.planner.policies.strategies import Strategies
from scaling.planner.pool_reconciliation import reconcile_pools
from scaling.planner.provisioning.beyond_minimum import tie_to_minimum
from scaling.planner.provisioning.scale_up import keep_minimums, request_scale_ups
from scaling.planner.provisioning.surplus import drop_surplus
from scaling.planner.provisioning.unschedulable import explain_unmet
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.job_grouping import group_jobs
from scaling.planner.scheduling.packing import pack
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.scheduling.stalls import Stalls
from scaling.planner.scheduling.team_budgets import pack_without_buying, split_off_spent


def plan(snapshot: Snapshot, policy: Policy, cache: PlannerCache | None = None) -> Decision:
    """A caller that plans again and again should keep one `cache`."""
    if snapshot.halted:
        return _while_halted(snapshot, policy, cache)
    context = PlanContext(snapshot, policy, cache)
    strategies = Strategies(context)
    stalls = Stalls(context)

    # What is waiting, as groups of like jobs in the order in which they are served. A mode may first keep a job off
    # some room, as `auto` keeps a long job off a spot node, and set apart the jobs that can wait for a lower price.
    jobs = strategies.weigh_room(place_admitted(context, stalls.jobs()))
    job_groups, over_budget = split_off_spent(context, group_jobs(context, jobs))
    job_groups = tie_to_minimum(context, strategies.plan_waits(job_groups), strategies.chooser)

    def reopen_first(job_group: JobGroup) -> list[SimulatedNode]:
        return [sim_node for strategy in strategies.all for sim_node in strategy.reopen_first(job_group)]

    # The jobs take the room that is here or on its way. A mode's markup adds to a size's price what it would waste.
    pack(context, job_groups, reopen_first, strategies.may_reopen, strategies.markup, strategies.passed_over)
    pack_without_buying(context, over_budget)

    # Nodes are bought for the rest, each by the mode of its group. Every job has its result after this, and each mode
    # has said which idle nodes it wants to retain. Running jobs that are to move get what the waiting ones leave.
    # Only a committed hour is cheaper than spot.
    movable = movable_tenancies(context, from_spot=bool(policy.commitments))
    retentions = strategies.scale_up(job_groups, movable)
    drop_surplus(context, job_groups)
    fall_back_on_retiring_nodes(context, job_groups)
    explain_unmet(context, job_groups)
    stalls.review()
    keep_minimums(context)

    # Only now is it known which nodes the jobs need, and so which may go. Replacements get what the jobs have left.
    review, picked = pick_nodes(context, retentions)
    request_scale_ups(context)
    disrupt_nodes(review, picked)
    steer_waiting_jobs(context)
    order_moves(context)
    reconcile_pools(context)
    report_unreachable_nodes(context)
    report_outbreaks(context)
    report_overruns(context)
    report_stuck_pods(context)
    report_missed_deadlines(context, strategies.too_late())
    return context.decision()


def _while_halted(snapshot: Snapshot, policy: Policy, cache: PlannerCache | None) -> Decision:
    """No node is touched, but held jobs are not left stranded."""
    notes = (Note("cluster", f"is left unchanged: {snapshot.halted}"),)
    if not any(job.steering for job in snapshot.jobs):
        return Decision(at=snapshot.now, notes=notes, memory=snapshot.memory)
    context = PlanContext(snapshot, policy, cache)
    let_through_while_halted(context)
    return replace(context.decision(), notes=notes, memory=snapshot.memory)
