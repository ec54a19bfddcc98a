"""Forecast error on recorded traces, each job predicted at its submission from the jobs that had ended by then.

    python benchmarks/forecast_error.py [TRACE ...]

A job is taken to start when it is submitted. With no arguments it reads the traces in ../shared/data/traces.
"""

import heapq
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean, median

from benchmarks.runs import recorded_traces
from scaling.forecast.averages import Averages, Averaging
from scaling.forecast.learner import Learner
from scaling.forecast.runtimes import RunTimes
from scaling.model.jobs import Ending, Job, JobRun, Shape
from scaling.model.resources import MIB, Resources
from scaling.simulation.traces import TraceJob, read_trace

START = datetime(2026, 1, 5, tzinfo=UTC)
BY_NAME = Averaging(mode="sequence", recall_days=14)


@dataclass(frozen=True)
class Prediction:
    actual_s: float
    # By forecaster.
    seconds: dict[str, float]
    # From the 10th to the 90th percentile.
    range_s: tuple[float, float]


def predictions(jobs: Sequence[TraceJob]) -> Iterator[Prediction]:
    """One for each job that was submitted after some other had ended."""
    learner = Learner(modes=[(BY_NAME, lambda _: None)])
    running: list[tuple[float, int, JobRun]] = []
    ended, ended_s = 0, 0.0
    for number, traced in enumerate(jobs):
        while running and running[0][0] <= traced.submit_s:
            run = heapq.heappop(running)[2]
            learner.record(run)
            ended, ended_s = ended + 1, ended_s + (run.runtime_s or 0)
        job, run = _as_job(traced)
        heapq.heappush(running, (traced.submit_s + traced.runtime_s, number, run))
        if not ended:
            continue
        plain = ended_s / ended
        seconds = {"plain mean": plain}
        if traced.name:
            estimate = Averages(learner.forecasts, BY_NAME, job.submitted_at).of_name(job.name)
            seconds["mean by name"] = estimate.seconds if estimate else plain
        found = RunTimes(learner.forecasts).of(job)
        seconds["distribution's mean"] = found.mean_s if found else plain
        seconds["distribution's median"] = found.quantile(0.5) if found else plain
        yield Prediction(traced.runtime_s, seconds, (found.quantile(0.1), found.quantile(0.9)) if found else (0, 0))


def _as_job(traced: TraceJob) -> tuple[Job, JobRun]:
    need = Resources(round(traced.cpus * 1000), round(traced.memory_mib * MIB), traced.gpus)
    at, limit_s = START + timedelta(seconds=traced.submit_s), traced.time_limit_s
    shape = Shape(resources=need, nodes=traced.nodes)
    job = Job(id="", shape=shape, submitted_at=at, name=traced.name, user=traced.user, time_limit_s=limit_s)
    return job, JobRun(
        id=traced.job_id,
        source="trace",
        ending=Ending.FINISHED,
        started_at=at,
        ended_at=at + timedelta(seconds=traced.runtime_s),
        name=job.name,
        user=job.user,
        resources=need,
        nodes=traced.nodes,
        time_limit_s=limit_s,
    )


def main(paths: Sequence[Path]) -> None:
    print("| trace | jobs predicted | forecast | mean error | median error | typical factor | within 2x |")
    print("|---|--:|---|--:|--:|--:|--:|")
    coverage = []
    for path in paths:
        jobs = read_trace(path)
        if not any(job.name or job.user for job in jobs):
            continue
        made = list(predictions(jobs))
        for forecaster in dict.fromkeys(name for each in made for name in each.seconds):
            pairs = [(max(p.seconds.get(forecaster, p.seconds["plain mean"]), 1), max(p.actual_s, 1)) for p in made]
            errors = [abs(said - actual) for said, actual in pairs]
            logs = [abs(math.log2(said / actual)) for said, actual in pairs]
            print(
                f"| {path.stem} | {len(made):,} | {forecaster} | {fmean(errors):,.0f} s | {median(errors):,.0f} s "
                f"| {2 ** fmean(logs):.2f} | {fmean(log <= 1 for log in logs):.0%} |"
            )
        coverage.append(f"{path.stem} {fmean(p.range_s[0] <= p.actual_s <= p.range_s[1] for p in made):.0%}")
    print(f"\nJobs between the 10th and the 90th percentile: {', '.join(coverage)}")


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]] or recorded_traces())
