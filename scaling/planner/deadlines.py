"""Says that a job will miss its deadline as soon as that is known, whatever the mode."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.model.decision import Note, SchedulingStatus
from scaling.model.jobs import Job, JobLocation
from scaling.model.reasons import ReasonCode
from scaling.planner.allowance import Allowances
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.options import usual_boot_s
from scaling.planner.wording import clock_time, counted, lasting, noun_for

_MAX_NOTES = 20


def report_missed_deadlines(context: PlanContext, behind_a_backlog: Collection[str]) -> None:
    """It comes last, since it splits the results. `behind_a_backlog` are the jobs that the limits hold up too long."""
    due = {job.id: job for job in context.snapshot.jobs if job.flexibility.deadline}
    if not due:
        return
    allowances, results = Allowances(context), []
    missed: dict[str, dict[str, Job]] = defaultdict(dict)
    for result in context.results:
        by_text: dict[str, list[str]] = defaultdict(list)
        for job_id in result.jobs:
            job, text = due.get(job_id), ""
            if job and job.location is not JobLocation.UNLOCATED:
                text = _why_missed(context, allowances, job, result.status, job_id in behind_a_backlog)
            if job and text:
                missed[text][job_id] = job
            by_text[text].append(job_id)
        for text, ids in by_text.items():
            part = replace(result, jobs=tuple(ids))
            if text:
                codes = (*part.codes, ReasonCode.DEADLINE_MISSED)
                part = replace(part, reason=f"{part.reason}; it {text}", codes=codes)
            results.append(part)
    if not missed:
        return
    context.results[:] = results
    for text, jobs in list(missed.items())[:_MAX_NOTES]:
        first, *others = jobs.values()
        more = f"; the same goes for {counted(len(others), f'other {noun_for(others)}')}" if others else ""
        context.notes.append(Note(first.id, text + more, ReasonCode.DEADLINE_MISSED))


def _why_missed(
    context: PlanContext, allowances: Allowances, job: Job, status: SchedulingStatus, is_behind: bool
) -> str:
    """Empty while the deadline can be met."""
    deadline, run_s = job.flexibility.deadline, allowances.likely_run_s(job)
    assert deadline is not None
    when = clock_time(deadline, context.now)
    if deadline <= context.now:
        return f"has missed its deadline of {when}"
    missed = f"is not expected to end by its deadline of {when}"
    if run_s is not None:
        run = timedelta(seconds=max(run_s - allowances.kept_s(job), 0))
        if _earliest_start(context, job, status) + run > deadline:
            return f"{missed}: it needs about {lasting(run)} to run"
    return f"{missed}: the limits allow too few nodes for the jobs ahead of it" if is_behind else ""


def _earliest_start(context: PlanContext, job: Job, status: SchedulingStatus) -> datetime:
    has_a_node = status in (SchedulingStatus.FITS, SchedulingStatus.ARRIVING)
    boot = timedelta(seconds=0 if has_a_node else usual_boot_s(job.shape.resources.gpus))
    return max(context.now + boot, job.not_before or context.now)
