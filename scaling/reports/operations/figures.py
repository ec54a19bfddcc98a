"""The report's figures, from the records."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean, median

from scaling.model.jobs import JobRun
from scaling.model.pools import Offering
from scaling.model.records import Attempt, Status
from scaling.reports.operations.hindsight import Prediction

ALL_JOBS = "All jobs"
# With fewer runs, a share of them is mostly chance.
MIN_RUNS_FOR_SHARES = 20


@dataclass(frozen=True, slots=True)
class Percentiles:
    count: int
    median: float
    p95: float
    most: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Percentiles":
        rising = sorted(values)
        return cls(len(rising), median(rising), rising[math.ceil(0.95 * len(rising)) - 1], rising[-1])


@dataclass(frozen=True, slots=True)
class Wait:
    run: JobRun
    submitted_at: datetime
    seconds: float

    @property
    def kind(self) -> str:
        return "GPU jobs" if self.run.resources.gpus else "CPU jobs"


@dataclass(frozen=True, slots=True, kw_only=True)
class Provisioning:
    offering: Offering
    requests: int
    # By error code.
    failures: Counter[str]
    usable_s: list[float]

    @property
    def spread(self) -> Percentiles | None:
        return Percentiles.of(self.usable_s) if self.usable_s else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Accuracy:
    runs: int
    median_error_s: float
    share_within_twice: float
    share_within_range: float

    @property
    def has_enough_runs(self) -> bool:
        return self.runs >= MIN_RUNS_FOR_SHARES


def waits(runs: Iterable[JobRun]) -> list[Wait]:
    return [
        Wait(run, run.submitted_at, max((run.started_at - run.submitted_at).total_seconds(), 0))
        for run in runs
        if run.started_at and run.submitted_at
    ]


def waits_by_kind(waited: Iterable[Wait]) -> dict[str, Percentiles]:
    by_kind: dict[str, list[float]] = defaultdict(list)
    for wait in waited:
        for kind in (ALL_JOBS, wait.kind):
            by_kind[kind].append(wait.seconds)
    return {kind: Percentiles.of(by_kind[kind]) for kind in sorted(by_kind)}


def provisioning(attempts: Iterable[Attempt]) -> list[Provisioning]:
    by_offering: dict[Offering, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_offering[attempt.offering].append(attempt)
    return [
        Provisioning(
            offering=offering,
            requests=len(alike),
            failures=Counter(
                each.outcome.error_code or each.outcome.status
                for each in alike
                if each.outcome.status in (Status.FAILED, Status.LOST)
            ),
            usable_s=[each.usable_s for each in alike if each.usable_s is not None],
        )
        for offering, alike in sorted(by_offering.items(), key=lambda pair: pair[0].key)
    ]


def accuracy(made: Sequence[Prediction]) -> Accuracy | None:
    if not made:
        return None
    return Accuracy(
        runs=len(made),
        median_error_s=median(abs(each.median_s - each.actual_s) for each in made),
        share_within_twice=fmean(each.actual_s / 2 <= each.median_s <= each.actual_s * 2 for each in made),
        share_within_range=fmean(each.range_s[0] <= each.actual_s <= each.range_s[1] for each in made),
    )
