"""Turns the waiting jobs into job groups, so that planning costs little more for many jobs than for few.

Jobs that are to get no node now are set aside first, with their results. The members of each gang are joined, and split
into *roles*: the members that belong in one pool, such as a head on a CPU node and its workers on GPU nodes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from operator import attrgetter
from typing import NamedTuple

from scaling.model.decision import SchedulingResult, SchedulingStatus
from scaling.model.jobs import MAX_GANG_MEMBERS, Job, JobLocation, Shape
from scaling.model.reasons import ReasonCode
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.options import usual_boot_s
from scaling.planner.provisioning.selection import fitting_orders
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.wording import Reason

# Of one gang. Each may be a role of its own, which is tried against every pool. A cluster has at most 100 pools.
MAX_GANG_SHAPES = 128

# Shapes, each with how many jobs have it.
_Parts = list[tuple[Shape, int]]


class _SetAside(NamedTuple):
    """Why a job is to get no node now."""

    status: SchedulingStatus
    reason: Reason


def group_jobs(context: PlanContext, waiting: Sequence[Job]) -> list[JobGroup]:
    """The jobs that are demand now, in the order in which they are served. The rest get their results here."""
    spent_teams = context.snapshot.spent_teams
    # Jobs are grouped by their shape's identity first: hashing a shape is slow, and sources share them.
    by_identity: dict[tuple[int, int, JobLocation, str, str | None, bool | None], list[Job]] = defaultdict(list)
    gangs: dict[str, list[Job]] = defaultdict(list)
    narrowest: dict[int, Shape] = {}
    for job in _demand(context, waiting):
        if job.shape.wider:
            if id(job.shape) not in narrowest:
                narrowest[id(job.shape)] = _narrowest(context, job.shape)
            job = replace(job, shape=narrowest[id(job.shape)])
        if job.gang is not None and not job.beyond_minimum:
            gangs[job.gang].append(job)
        else:
            # Teams' jobs are planned together, unless a team may buy nothing.
            team = job.team if job.team in spent_teams else ""
            means = job.can_be_moved if job.steering else None
            by_identity[id(job.shape), job.priority, job.location, team, job.gang, means].append(job)
    alike: dict[tuple[Shape, tuple[object, ...]], list[Job]] = {}
    for identity, jobs in by_identity.items():
        alike.setdefault((jobs[0].shape, identity[1:]), []).extend(jobs)
    job_groups = [_join_gang(context, members) for members in gangs.values()]
    for (shape, _), jobs in alike.items():
        jobs.sort(key=attrgetter("submitted_at"))
        job_groups.append(JobGroup(parts=((shape, 1),), jobs=jobs, left=sum([job.count for job in jobs])))
    return sorted(job_groups, key=_serving_order)


def _serving_order(job_group: JobGroup) -> tuple[object, ...]:
    """Running jobs come first, then by priority; gangs and large jobs before small ones, which fill the gaps."""
    first = job_group.jobs[0]
    return (
        first.location is not JobLocation.UNLOCATED,
        -first.priority,
        not job_group.is_gang,
        -job_group.shape.resources.worth,
        -sum([shape.nodes * count for shape, count in job_group.parts]),
        not job_group.shape.constraints.names_nodes,
        first.submitted_at,
    )


def _join_gang(context: PlanContext, members: list[Job]) -> JobGroup:
    counts: Counter[Shape] = Counter()
    for job in members:
        counts[job.shape] += job.count
    parts = sorted(counts.items(), key=_largest_first)
    jobs = sorted(members, key=attrgetter("submitted_at"))
    roles = _split_into_roles(context, parts)
    if len(roles) == 1:
        return JobGroup(tuple(parts), jobs, left=1, joined=True)
    split = tuple(JobGroup(tuple(role), jobs, left=1, joined=True) for role in roles)
    return JobGroup(tuple(parts), jobs, left=1, joined=True, split=split)


def _largest_first(part: tuple[Shape, int]) -> tuple[float, bool]:
    """Among equals, a member that must have a certain node takes it before another can."""
    shape, _ = part
    return -shape.resources.worth, not shape.constraints.names_nodes


def _split_into_roles(context: PlanContext, parts: _Parts) -> list[_Parts]:
    """Members are of one role if the same pools admit them and one of those can run them all."""
    if len(parts) == 1:
        return [parts]
    options = context.cluster.node_options.buyable
    roles: list[tuple[object, _Parts]] = []
    for shape, count in parts:
        admitted_by = [option for option in options if not option.node_template.mismatch_reason(shape)]
        kind = shape.wants_gpus, admitted_by, shape.kept_apart_by
        for kind_of_role, role in roles:
            together = [*(member for member, _ in role), shape]
            if kind_of_role == kind and fitting_orders(context, together, context.policy.groups):
                role.append((shape, count))
                break
        else:
            roles.append((kind, [(shape, count)]))
    return [role for _, role in roles]


def _narrowest(context: PlanContext, shape: Shape) -> Shape:
    """Of the ways to lay a job out, the one on the fewest nodes that some allowed size can run."""
    on_gpu_nodes = None
    for layout in (shape, *shape.wider):
        orders = fitting_orders(context, [layout], context.policy.groups)
        if not orders:
            continue
        if shape.resources.gpus or not orders[0].size.gpus:
            return layout
        # A job without GPUs spreads over more nodes rather than pay for a GPU's.
        on_gpu_nodes = on_gpu_nodes or layout
    return on_gpu_nodes or shape


def _demand(context: PlanContext, waiting: Sequence[Job]) -> Sequence[Job]:
    """Sets aside the jobs that are to get no node now, and with each of them its gang."""
    stalled = context.snapshot.memory.stalled_until
    # By the id of a job, and by the name of a gang.
    of_job: dict[int, _SetAside] = {}
    of_gang = _gangs_too_large(waiting)
    for job in [job for job in waiting if job.obstacle or job.not_before or job.id in stalled]:
        why = _why_set_aside(context, job)
        if why is None:
            continue
        of_job[id(job)] = why
        if job.gang is not None and not job.beyond_minimum:
            text = f"is in a gang with {job.id}, which gets no node: {why.reason.text}"
            of_gang.setdefault(job.gang, _SetAside(why.status, Reason(ReasonCode.GANG, text)))
    if not of_job and not of_gang:
        return waiting
    set_aside: dict[_SetAside, list[str]] = defaultdict(list)
    demand = []
    for job in waiting:
        why = of_job.get(id(job))
        if why is None and job.gang is not None:
            why = of_gang.get(job.gang)
        if why:
            set_aside[why].append(job.id)
        else:
            demand.append(job)
    for (status, reason), ids in set_aside.items():
        result = SchedulingResult(jobs=tuple(ids), status=status, reason=reason.text, codes=(reason.code,))
        context.results.append(result)
    return demand


def _why_set_aside(context: PlanContext, job: Job) -> _SetAside | None:
    # Any other reason would have a held job let through, to take whatever room it finds.
    if job.is_held and job.team in context.snapshot.spent_teams:
        return _SetAside(SchedulingStatus.BLOCKED, Reason(ReasonCode.BUDGET, context.snapshot.spent_teams[job.team]))
    if job.obstacle:
        return _SetAside(SchedulingStatus.IMPOSSIBLE, Reason(ReasonCode.BLOCKED_AT_SOURCE, job.obstacle))
    stalled_until = context.snapshot.memory.stalled_until.get(job.id)
    if stalled_until and stalled_until > context.now:
        context.next_memory.stalled_until[job.id] = stalled_until
        context.requeue_at(stalled_until)
        text = f"did not start on an empty node that seemed to fit it; next try at {stalled_until:%H:%M} UTC"
        if job.refusal:
            text += f"; the scheduler says: {job.refusal}"
        return _SetAside(SchedulingStatus.BLOCKED, Reason(ReasonCode.STALLED, text))
    if job.not_before:
        buy_at = job.not_before - timedelta(seconds=usual_boot_s(job.shape.resources.gpus))
        if buy_at > context.now:
            context.requeue_at(buy_at)
            text = f"not before {job.not_before:%Y-%m-%d %H:%M} UTC; its node will be requested in time"
            return _SetAside(SchedulingStatus.DEFERRED, Reason(ReasonCode.NOT_BEFORE, text))
    return None


def _gangs_too_large(waiting: Sequence[Job]) -> dict[str, _SetAside]:
    """The gangs that are past a limit, which are not planned at all."""
    minimums: dict[str, list[Job]] = defaultdict(list)
    for job in waiting:
        if job.gang is not None and not job.beyond_minimum:
            minimums[job.gang].append(job)
    too_large = {}
    for gang, jobs in minimums.items():
        members = sum(job.count * job.shape.nodes for job in jobs)
        shapes = {id(job.shape): job.shape for job in jobs}.values()
        if members > MAX_GANG_MEMBERS:
            text = f"is in a gang of {members:,}; a gang may have at most {MAX_GANG_MEMBERS:,} members"
        elif len(shapes) > MAX_GANG_SHAPES and len(set(shapes)) > MAX_GANG_SHAPES:
            text = f"is in a gang whose members differ in more than {MAX_GANG_SHAPES} ways, which is the limit"
        else:
            continue
        too_large[gang] = _SetAside(SchedulingStatus.IMPOSSIBLE, Reason(ReasonCode.MISFIT, text))
    return too_large
