"""Which pending jobs more nodes would start."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime

from scaling.model.decision import Note
from scaling.model.jobs import Job
from scaling.planner.wording import counted, some_of
from scaling.workloads.slurm.deadlines import Deadlines
from scaling.workloads.slurm.notation import count_tasks
from scaling.workloads.slurm.records import JobRecord, time_of
from scaling.workloads.slurm.shapes import JobShapes

SOURCE = "slurm"

# A partition with no nodes gives PartitionConfig, and one with too few PartitionNodeLimit.
_FOR_WANT_OF_NODES = re.compile(
    "(None|Resources|Priority|PartitionConfig|PartitionNodeLimit|ReqNodeNotAvail|NodeDown|Nodes required|BadConstraints"
    "|SchedDefer|WaitingForScheduling|Cleaning|BeginTime|$)"
)
# These last until somebody changes the job or the limit. Any other reason passes by itself.
_FOR_GOOD = re.compile(
    r"DependencyNeverSatisfied|PartitionTimeLimit|Invalid\w+|\w+NotAllowed|\w*Max\w+Per(Job|Node)\w*|QOSMin\w+"
)
_MAX_PRIORITIES = 32


def waiting_jobs(records: Sequence[JobRecord], shapes: JobShapes, now: datetime) -> tuple[list[Job], list[Note]]:
    """The jobs that are demand or can never run, and a note for each reason that holds others back for now."""
    pending = sorted((record for record in records if record.is_pending), key=_serving_order)
    # The parts of a heterogeneous job start together, so what holds one holds all.
    held_gangs = {job.het_job_id: _held_by(job) for job in pending if job.het_job_id and _held_by(job)}
    started = Counter(job.array_job_id for job in records if job.array_job_id and job.holds_nodes)
    held: dict[str, list[str]] = defaultdict(list)
    counts: list[tuple[JobRecord, int, str | None]] = []
    held_back: list[JobRecord] = []
    for record in pending:
        reason = _held_by(record) or held_gangs.get(record.het_job_id)
        tasks, throttle = count_tasks(record.array_task_string) if record.array_task_string else (1, 0)
        throttle = record.array_max_tasks or throttle
        all_tasks = tasks
        if not reason and throttle:
            array = record.array_job_id or record.job_id
            tasks = min(tasks, max(throttle - started[array], 0))
            started[array] += tasks
            reason = None if tasks else "JobArrayTaskLimit"
        if tasks < all_tasks or (reason and not _FOR_GOOD.fullmatch(reason)):
            held_back.append(record)
        if not reason:
            counts.append((record, tasks, shapes.blocked_reason(record)))
        elif _FOR_GOOD.fullmatch(reason):
            counts.append((record, tasks, f"is held by Slurm for {reason}, which a new node would not change"))
        else:
            held[reason].append(record.id)
    priorities = _priorities([record for record, _, _ in counts], shapes)
    deadlines = Deadlines([(record, tasks) for record, tasks, obstacle in counts if not obstacle], held_back)
    jobs = [
        Job(
            id=record.id,
            shape=shapes.of(record),
            submitted_at=time_of(record.submit_time) or now,
            count=count,
            name=record.name,
            identity=record.identity,
            user=record.user_name,
            team=record.account,
            source=SOURCE,
            priority=priority,
            gang=f"{SOURCE}/{record.het_job_id}" if record.het_job_id else None,
            not_before=time_of(_begin_time(record)),
            time_limit_s=record.time_limit_s,
            obstacle=blocked_reason,
            flexibility=deadlines.flexibility_of(record, time_of(max(record.submit_time, _begin_time(record))) or now),
        )
        for (record, count, blocked_reason), priority in zip(counts, priorities, strict=True)
    ]
    notes = [
        Note(SOURCE, f"has {counted(len(ids), 'job')} that no node would help, pending for {reason}: {some_of(ids)}")
        for reason, ids in held.items()
    ]
    unknown = [f"{job.id} ({'+'.join(sorted(job.job_state))})" for job in records if job.has_unknown_state]
    if unknown:
        notes.append(Note(SOURCE, f"has jobs in unknown states, which are taken to be running: {some_of(unknown)}"))
    return jobs, notes


def _serving_order(job: JobRecord) -> tuple[int, int]:
    return -(job.priority or 0), job.job_id


def _held_by(job: JobRecord) -> str | None:
    """Slurm gives one reason, and a lack of nodes can hide the others, so the job's own fields are asked too."""
    if not _FOR_WANT_OF_NODES.match(job.state_reason):
        return job.state_reason
    if "Reserved for maintenance" in f"{job.state_reason} {job.state_description}":
        return "a maintenance reservation"
    if job.resv_name:
        # It runs only on the nodes that were set aside for it.
        return f"the reservation {job.resv_name}"
    if job.priority == 0:
        return "a hold"
    if "(unfulfilled)" in job.dependency:
        return "Dependency"
    if job.state_reason == "BeginTime" and not _begin_time(job):
        return "BeginTime"
    return None


def _begin_time(job: JobRecord) -> int:
    if job.state_reason == "BeginTime":
        return job.eligible_time or job.start_time
    return job.eligible_time if job.eligible_time > max(job.submit_time, job.last_sched_evaluation) else 0


def _priorities(in_order: Sequence[JobRecord], shapes: JobShapes) -> list[int]:
    """Slurm's order in a few steps, from 0 down. Its own figures differ for every job, which would forbid batching."""
    steps, step = [], 0
    for job, before in zip(in_order, [*in_order[:1], *in_order], strict=False):
        step += job.priority != before.priority and shapes.of(job) is not shapes.of(before)
        steps.append(step)
    return [-(own * _MAX_PRIORITIES // max(step + 1, _MAX_PRIORITIES)) for own in steps]
