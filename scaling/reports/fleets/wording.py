"""A fleet's facts as they read in `status`, `explain` and the report."""

from datetime import datetime

from scaling.model.fleet import Custody, Handover
from scaling.reports.fleets.status import FleetJobStatus, LimitStatus
from scaling.reports.phrases import clock_time, dollars

_LIMITS_IN_DOLLARS = ("max_spend_per_hour", "monthly_budget")


def step_text(step: Handover, now: datetime) -> str:
    deed = f"it was given to {step.cluster}" if step.custody is Custody.GIVEN else f"it left {step.cluster}"
    return f"At {clock_time(step.at, now)}, {deed}: {step.reason.removesuffix('.')}."


def standing(job: FleetJobStatus) -> str:
    """A move's room is kept for a moment after the job has been given to that cluster."""
    return job.custody.value if job.moving_to in (None, job.cluster) else f"moving to {job.moving_to}"


def limit_row(limit: LimitStatus) -> tuple[str, str, str]:
    """What it is, how much is used, and of how much."""
    name = limit.name if limit.team is None else f"{limit.name} of team {limit.team}"
    if limit.name in _LIMITS_IN_DOLLARS:
        return name, dollars(limit.used), dollars(limit.limit)
    return name, f"{limit.used:,g}", f"{limit.limit:,g}"
