"""Learning how jobs arrive, from those that a snapshot shows. `scenarios.py` makes forecasts of it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from scaling.forecast.runtimes import RunTimes
from scaling.model.arrivals import Arrivals, ArrivalStream
from scaling.model.constraints import Constraints
from scaling.model.jobs import Job, JobRun, RunningJob, Shape

MAX_STREAMS = 12
MAX_TIMES = 1024
_MAX_SHAPES = 8
# Jobs that come within so long count as one arrival.
RESOLUTION_S = 10
# A job can show up this long after a younger one. The first reading, or one after a pause, goes back this far at most.
_LATE_S, _FURTHEST_BACK_S = 60, 600
# What is left of a tally after each arrival, and the least share of it that keeps a shape in the mix.
_FADE, _FAINTEST = 0.97, 0.01
# What matters of a run time here is how soon the job's slot is free again, and not the long tail.
_EARLY_S = 300
_FORECASTS_A_SHAPE = 8

Seen = Job | RunningJob
_Key = tuple[int, Constraints]


def countable_since(arrivals: Arrivals, now: datetime) -> datetime:
    """The earliest submission that may not have been counted yet."""
    latest = max((stream.counted[-1][0] for stream in arrivals.streams), default=0)
    return datetime.fromtimestamp(max(latest - _LATE_S, int(now.timestamp()) - _FURTHEST_BACK_S), UTC)


def as_seen(arrivals: Arrivals, run: JobRun) -> RunningJob | None:
    """A job can end before any cycle sees it. Its record has no constraints, so it joins the likeliest stream."""
    alike = [stream for stream in arrivals.streams if stream.shape.resources.gpus == run.resources.gpus]
    if not alike or run.started_at is None:
        return None
    stream = max(alike, key=lambda s: (any(shape.resources == run.resources for shape, _ in s.mix), s.times_s[-1]))
    return RunningJob(
        id=run.id,
        shape=Shape(resources=run.resources, nodes=run.nodes, constraints=stream.shape.constraints),
        started_at=run.started_at,
        submitted_at=run.submitted_at,
        name=run.name,
        identity=run.identity,
        user=run.user,
        team=run.team,
    )


def with_jobs(arrivals: Arrivals, jobs: Iterable[Seen], run_times: RunTimes) -> Arrivals:
    """`jobs` are all that were submitted since `countable_since`, counted or not. With none new, nothing changes."""
    by_shape: dict[int, list[Seen]] = defaultdict(list)
    for job in jobs:
        by_shape[id(job.shape)].append(job)
    if not by_shape:
        return arrivals
    by_stream: dict[_Key, list[list[Seen]]] = defaultdict(list)
    for alike in by_shape.values():
        if not (alike[0].shape.constraints.names_nodes or alike[0].shape.topology):
            by_stream[_key(alike[0].shape)].append(alike)
    streams = {_key(stream.shape): stream for stream in arrivals.streams}
    for key, groups in by_stream.items():
        streams[key] = _extended(streams.get(key) or ArrivalStream(mix=()), groups, run_times)
    latest = sorted(streams.values(), key=lambda stream: -stream.times_s[-1])[:MAX_STREAMS]
    # Those with the most GPUs first, as they have the fewest sizes to choose from.
    ordered = tuple(sorted(latest, key=lambda stream: -stream.shape.resources.gpus))
    return arrivals if ordered == arrivals.streams else Arrivals(streams=ordered)


def _key(shape: Shape) -> _Key:
    return shape.resources.gpus, shape.constraints


def _second(job: Seen) -> int:
    return int(job.submitted_at.timestamp()) if job.submitted_at else 0


def _copies(job: Seen) -> int:
    return job.count if isinstance(job, Job) else 1


def _extended(stream: ArrivalStream, groups: Sequence[list[Seen]], run_times: RunTimes) -> ArrivalStream:
    visible: dict[int, int] = defaultdict(int)
    asked: dict[int, float] = defaultdict(float)
    copies = []
    for alike in groups:
        each, total = alike[0].shape.resources.worth * alike[0].shape.nodes, 0
        for job in alike:
            second, count = _second(job), _copies(job)
            visible[second] += count
            asked[second] += count * each
            total += count
        copies.append(float(total))
    counted = dict(stream.counted)
    # Which jobs of a second are new is not known, only how many.
    new_share = {}
    for second, seen in visible.items():
        if seen > counted.get(second, 0):
            new_share[second] = (seen - counted.get(second, 0)) / seen
    if not new_share:
        return stream
    if not counted.keys().isdisjoint(visible):
        copies = [sum(new_share.get(_second(job), 0) * _copies(job) for job in alike) for alike in groups]
    news = [(alike, count) for alike, count in zip(groups, copies, strict=True) if count]
    added: dict[int, float] = defaultdict(float)
    for second, share in new_share.items():
        added[-(-second // RESOLUTION_S) * RESOLUTION_S] += share * asked[second]
    times_s, amounts = list(stream.times_s), list(stream.amounts)
    for time_s, amount in added.items():
        index = bisect_left(times_s, time_s)
        if times_s[index : index + 1] != [time_s]:
            times_s.insert(index, time_s)
            amounts.insert(index, 0)
        amounts[index] = float(f"{amounts[index] + amount:.5g}")
    known = sorted((counted | {second: visible[second] for second in new_share}).items())
    return replace(
        _tallied(stream, news, _FADE ** (len(times_s) - len(stream.times_s)), run_times),
        checkpoint_s=news[-1][0][-1].checkpoint_s if news else stream.checkpoint_s,
        times_s=tuple(times_s[-MAX_TIMES:]),
        amounts=tuple(amounts[-MAX_TIMES:]),
        counted=tuple(entry for entry in known if entry[0] >= known[-1][0] - _LATE_S),
    )


def _tallied(
    stream: ArrivalStream, news: Sequence[tuple[list[Seen], float]], fade: float, run_times: RunTimes
) -> ArrivalStream:
    mix = {shape: amount * fade for shape, amount in stream.mix}
    jobs, places, total = stream.jobs * fade, stream.places * fade, stream.asked * fade
    endings, running_s = stream.endings * fade, stream.running_s * fade
    for alike, copies in news:
        shape = alike[0].shape
        asked = copies * shape.nodes * shape.resources.worth
        one_node = replace(shape, nodes=1, wider=())
        mix[one_node] = mix.get(one_node, 0) + asked
        jobs, places, total = jobs + copies, places + copies * shape.nodes, total + asked
        sample = alike[-_FORECASTS_A_SHAPE:]
        for run_time in map(run_times.of, sample):
            chance = run_time.chance_within(_EARLY_S) if run_time else 0
            mean_s = run_time.mean_s - (1 - chance) * run_time.remaining_s(_EARLY_S) if run_time else _EARLY_S
            endings += chance * asked / len(sample)
            running_s += max(mean_s, 1) * asked / len(sample)
    ranked = sorted(mix.items(), key=lambda entry: -entry[1])[:_MAX_SHAPES]
    kept = tuple(entry for entry in ranked if entry[1] >= ranked[0][1] * _FAINTEST)
    return ArrivalStream(mix=kept, jobs=jobs, places=places, asked=total, endings=endings, running_s=running_s)
