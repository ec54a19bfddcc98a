"""Jobs that wait or run."""

from collections.abc import Iterator

from scaling.forecast.distribution import Distribution, ForecastLevel
from scaling.model.decision import ActionKind, SchedulingResult, SchedulingStatus
from scaling.model.jobs import Job, JobLocation, JobRun, RunningJob
from scaling.model.nodes import NodeState
from scaling.planner.wording import counted, noun_for, some_of
from scaling.reports.explanations.trail import trail_of
from scaling.reports.phrases import clock_time, needs, seconds, since, time_and_distance
from scaling.reports.remedies import Remedies
from scaling.reports.result_wording import NO_NODE_HELPS, heading_of
from scaling.reports.view import ClusterView

_STATUS_SENTENCES = {
    SchedulingStatus.FITS: "It needs no new node: {}.",
    SchedulingStatus.ARRIVING: "It waits for nodes to come up: {}.",
    SchedulingStatus.BOUGHT: "It waits for nodes to come up: {}.",
    SchedulingStatus.DEFERRED: "No node has been requested for it yet: {}.",
    SchedulingStatus.BLOCKED: "It can get no node for now: {}.",
    SchedulingStatus.IMPOSSIBLE: "No group can run it: {}.",
}
_BASES = {
    ForecastLevel.NAME: "of that name",
    ForecastLevel.USER: "of that user",
    ForecastLevel.SHAPE: "with the same requests",
}


def about_current_job(view: ClusterView, job_id: str) -> list[str]:
    """A job of several copies may both run and wait."""
    sentences = list(_running(view, job_id))
    results = [result for result in view.state.results if job_id in result.jobs]
    jobs = [job for job in view.snapshot.jobs if job.id == job_id]
    for job in jobs:
        if job.location is JobLocation.UNLOCATED:
            sentences.append(
                f"{title(job)} has started, and has not named all of its nodes. Until it does, or ends, "
                "no node is removed from the groups that it may be in."
            )
        else:
            sentences += _waiting(view, job, results)
    if results and not jobs:
        sentences += [f"Job {job_id} is waiting.", *_result_sentences(view, results)]
    return sentences + [f"It {text}." for text in view.notes_on(job_id)] if sentences else []


def jobs_called(view: ClusterView, name: str) -> list[str]:
    """The ids of current jobs with this name, of a job's running copies, or of a pod in any namespace. Oldest first."""
    running = [job for node in view.snapshot.nodes for job in node.occupancy.running]
    jobs: list[Job | RunningJob] = [*view.snapshot.jobs, *sorted(running, key=lambda job: job.started_at)]
    return list(dict.fromkeys(job.id for job in jobs if goes_by(job, name)))


def goes_by(job: Job | RunningJob | JobRun, name: str) -> bool:
    return name.lower() == job.name.lower() or id_goes_by(job.id, name)


def id_goes_by(job_id: str, name: str) -> bool:
    """An id with a slash is a job and the number of its copy, or a namespace and a pod."""
    before, _, after = job_id.rpartition("/")
    return name.lower() in (job_id.lower(), (before if after.isdecimal() else after).lower())


def title(job: Job | RunningJob | JobRun) -> str:
    details = [job.name] if job.name and job.name != job.id else []
    noun = noun_for([job])
    # A pod's user is its namespace, which its id shows.
    details += [f"submitted by {job.user}"] if job.user and noun != "pod" else []
    return f"{noun.title()} {job.id}" + (f" ({', '.join(details)})" if details else "")


def _running(view: ClusterView, job_id: str) -> Iterator[str]:
    found = {node.name: job for node in view.snapshot.nodes for job in node.occupancy.running if job.id == job_id}
    if not found:
        return
    job = next(iter(found.values()))
    yield f"{title(job)} has been running since {time_and_distance(job.started_at, view.now)}, on {some_of(found, 5)}."
    waited = f", after waiting for {since(job.submitted_at, job.started_at)}" if job.submitted_at else ""
    yield f"It got {needs(job.shape.resources, job.shape.nodes)}{waited}."
    elapsed_s = (view.now - job.started_at).total_seconds()
    if forecast := view.run_times().of(job, elapsed_s):
        if forecast.is_outlived(elapsed_s):
            yield f"It has run for longer than expected, {_basis(forecast)}."
        else:
            yield f"It is expected to need another {seconds(forecast.remaining_s(elapsed_s))}, {_basis(forecast)}."
    if job.submitted_at:
        yield from trail_of(view, job_id, job.submitted_at, view.now if job.steering else job.started_at)


def _waiting(view: ClusterView, job: Job, results: list[SchedulingResult]) -> Iterator[str]:
    waited = f"{since(job.submitted_at, view.now)}, since {clock_time(job.submitted_at, view.now)}"
    subject = f"Each of its {job.count} waiting copies" if job.count > 1 else "It"
    yield f"{title(job)} has waited for {waited}. {subject} needs {needs(job.shape.resources, job.shape.nodes)}."
    if view.snapshot.halted:
        yield f"Nothing is planned for it: {view.snapshot.halted}."
    yield from _result_sentences(view, results)
    if job.is_held:
        yield "Poolcast holds it until its room is ready. `poolcast release --held-jobs` lets every held job go."
    elif any(result.status is SchedulingStatus.FITS for result in results):
        unreported = job.location is JobLocation.UNREPORTED
        yield "Starting it is up to the scheduler." + " No `started` message has come for it." * unreported
    if forecast := view.run_times().of(job):
        yield f"It is expected to run for about {seconds(forecast.quantile(0.5))}, {_basis(forecast)}."
    yield from trail_of(view, job.id, job.submitted_at, view.now)


def _result_sentences(view: ClusterView, results: list[SchedulingResult]) -> Iterator[str]:
    for result in results:
        if result.status is SchedulingStatus.BOUGHT and view.settings.dry_run:
            yield f"No node is requested for it, since this is a dry run. The plan says: {result.reason}."
            continue
        if heading_of(result) == NO_NODE_HELPS:
            yield f"A new node would not help it: {result.reason}."
        else:
            yield _STATUS_SENTENCES[result.status].format(result.reason)
        if remedy := Remedies(view).of(result):
            yield f"What would help: {remedy}."
        if result.status in (SchedulingStatus.ARRIVING, SchedulingStatus.BOUGHT):
            yield from _arrivals(view, result)
        if (first := result.hold) and first in view.snapshot.holds:
            now = f"`poolcast clear-hold {first.code}` tries now"
            yield f"Azure is tried again at {time_and_distance(first.until, view.now)}; {now}."


def _arrivals(view: ClusterView, result: SchedulingResult) -> Iterator[str]:
    for pool in (pool for pool in view.state.status_view.pools if pool.name in result.pools):
        operation = view.state.pools.operations.get(pool.name)
        record = view.state.capacity.records.get(pool.offering.key)
        booting = sum(node.pool == pool.name and node.state is NodeState.ARRIVING for node in view.snapshot.nodes)
        if operation and operation.kind is ActionKind.SCALE_UP:
            asked = f"{counted(operation.nodes_asked, 'node')} at {time_and_distance(operation.started_at, view.now)}"
            yield f"Pool {pool.name} was asked for {asked}, and AKS is not done yet."
        elif booting:
            yield f"Pool {pool.name} has {counted(booting, 'new node')} that cannot take jobs yet."
        if record and record.boot_s:
            yield f"Recent nodes of {pool.offering} were ready {seconds(record.boot_s)} after the request."


def _basis(forecast: Distribution) -> str:
    if forecast.level is ForecastLevel.ESTIMATE:
        return "going by its own estimate"
    if forecast.level is ForecastLevel.LIMIT:
        return "as a guess from its time limit"
    return f"going by {counted(forecast.runs, 'run')} {_BASES[forecast.level]}"
