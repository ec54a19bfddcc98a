"""Hands each job of an action to the means by which it is held: our scheduling gate, or our AdmissionCheck."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Protocol

from scaling.model.decision import Action
from scaling.workloads.source import JobSteerer, SourceError


class Means(JobSteerer, Protocol):
    """One way to steer jobs, made anew from each reading. `steer` is given only its own jobs."""

    @property
    def jobs(self) -> Collection[str]:
        """The ids of the waiting and running jobs that the reading reported with a `Steering` by this means."""


def steer_by(
    all_means: Sequence[Means], action: Action, now: datetime, still_ours: Callable[[], None]
) -> Mapping[str, str]:
    assert action.placement is not None
    refused: dict[str, str] = {}
    unclaimed = action.placement.jobs
    for means in all_means:
        own = tuple(job for job in unclaimed if job in means.jobs)
        unclaimed = tuple(job for job in unclaimed if job not in means.jobs)
        if own:
            refused |= means.steer(replace(action, placement=replace(action.placement, jobs=own)), now, still_ours)
    return refused | dict.fromkeys(unclaimed, "the last reading found no means to steer it")


def let_through_by(all_means: Sequence[Means], now: datetime, still_ours: Callable[[], None]) -> list[str]:
    """A means that fails does not keep the others' jobs held."""
    jobs: list[str] = []
    failures = []
    for means in all_means:
        try:
            jobs += means.let_through(now, still_ours)
        except SourceError as error:
            failures.append(str(error))
    if failures:
        raise SourceError("; ".join(failures))
    return jobs
