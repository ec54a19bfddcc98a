"""Reasons, and figures as they read in one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from scaling.model.capacity import Hold
from scaling.model.jobs import POD_SOURCE, Job, JobRun, RunningJob
from scaling.model.reasons import ReasonCode


@dataclass(frozen=True, slots=True)
class Reason:
    """One cause of a `SchedulingResult`: a code for programs, and words for people."""

    code: ReasonCode
    text: str
    hold: Hold | None = None


def counted(number: float, noun: str) -> str:
    """As in "1 node", "0.5 CPUs" and "1,080 waiting jobs"."""
    figure = f"{number:,.3f}".rstrip("0").removesuffix(".")
    return f"{figure} {noun}{'' if figure == '1' else 's'}"


def noun_for(jobs: Iterable[Job | RunningJob | JobRun]) -> str:
    """What these are called: pods if all of them are, and otherwise jobs."""
    return "pod" if {job.source for job in jobs} == {POD_SOURCE} else "job"


def and_others(jobs: Sequence[Job] | Sequence[RunningJob]) -> str:
    """Ends a note about the first of the jobs, if it is about others too."""
    if len(jobs) < 2:
        return ""
    others = counted(len(jobs) - 1, f"other {noun_for(jobs)}")
    return f"; the same goes for {others}: {some_of(job.id for job in jobs[1:])}"


def lasting(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def clock_time(at: datetime, now: datetime) -> str:
    """As in "14:20 UTC", with the date unless that is today's."""
    at = at.astimezone(UTC)
    return f"{at:%H:%M} UTC" if at.date() == now.astimezone(UTC).date() else f"{at:%Y-%m-%d %H:%M} UTC"


def some_of(items: Iterable[str], most: int = 3, separator: str = ", ") -> str:
    distinct = list(dict.fromkeys(items))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return separator.join(distinct[:most]) + rest
