"""Forecast against actual. Each run is predicted from those that had ended before it was submitted."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from scaling.config.policy import Policy
from scaling.forecast.distribution import ForecastLevel
from scaling.forecast.learner import Learner
from scaling.forecast.runtimes import RunTimes
from scaling.forecast.trimming import recalled
from scaling.model.forecasts import Forecasts
from scaling.model.jobs import Ending, Job, JobRun, Shape
from scaling.planner.policies.history import name_rule


@dataclass(frozen=True, slots=True, kw_only=True)
class Prediction:
    run: JobRun
    level: ForecastLevel
    actual_s: float
    median_s: float
    # From the 10th to the 90th percentile.
    range_s: tuple[float, float]


def predictions(runs: Sequence[JobRun], since: datetime, policy: Policy) -> list[Prediction]:
    """For the runs that finished since then. One that nothing was known about is left out."""
    learner, day = Learner(Forecasts(name_rule=name_rule(policy))), None
    unlearned = deque(sorted(runs, key=lambda run: run.ended_at))
    asked = [
        (min(run.submitted_at or run.started_at, run.started_at), run)
        for run in runs
        if run.started_at and run.runtime_s and run.ending is Ending.FINISHED and run.ended_at >= since
    ]
    made = []
    for at, run in sorted(asked, key=lambda pair: pair[0]):
        while unlearned and unlearned[0].ended_at < at:
            learner.record(unlearned.popleft())
        if at.date() != day:
            learner, day = Learner(recalled(learner.forecasts, at, policy.history_recall.days)), at.date()
        if found := RunTimes(learner.forecasts).of(_as_submitted(run, at)):
            median_s, range_s = found.quantile(0.5), (found.quantile(0.1), found.quantile(0.9))
            made.append(
                Prediction(run=run, level=found.level, actual_s=run.work_s or 0, median_s=median_s, range_s=range_s)
            )
    return made


def _as_submitted(run: JobRun, at: datetime) -> Job:
    return Job(
        id=run.id,
        shape=Shape(resources=run.resources, nodes=run.nodes),
        submitted_at=at,
        name=run.name,
        identity=run.identity,
        user=run.user,
        expected_runtime_s=run.expected_runtime_s,
        time_limit_s=run.time_limit_s,
    )
