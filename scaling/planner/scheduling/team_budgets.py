"""A team that has spent its budget buys no node. Its jobs are held, or else may use the room that others leave."""

from collections.abc import Sequence

from scaling.model.decision import SchedulingStatus
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.packing import pack
from scaling.planner.wording import Reason


def split_off_spent(context: PlanContext, job_groups: list[JobGroup]) -> tuple[list[JobGroup], list[JobGroup]]:
    """The job groups that may buy, and those that may not."""
    spent = context.snapshot.spent_teams
    if not spent:
        return job_groups, []
    may_buy = [each for each in job_groups if each.jobs[0].team not in spent]
    may_not = [each for each in job_groups if each.jobs[0].team in spent]
    return may_buy, may_not


def pack_without_buying(context: PlanContext, job_groups: Sequence[JobGroup]) -> None:
    """It comes after the other jobs. If these took a node that was bought for one of those, it would buy another."""
    if not job_groups:
        return
    unheld = [job_group for job_group in job_groups if job_group.jobs[0].steering is None]
    pack(context, unheld, reopen_first=lambda _: (), may_reopen=lambda *_: False)
    for job_group in job_groups:
        if job_group.left:
            reason = Reason(ReasonCode.BUDGET, context.snapshot.spent_teams[job_group.jobs[0].team])
            job_group.record_result(context, job_group.left, SchedulingStatus.BLOCKED, reason)
