"""Job runs and announced pods, from comparing one reading with the last. What is remembered is plain JSON."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from scaling.model.jobs import Ending, JobRun
from scaling.model.resources import Resources
from scaling.workloads.kubernetes.demand import SOURCE
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.moved_pods import recalled
from scaling.workloads.kubernetes.pods import Pod, Role
from scaling.workloads.kubernetes.resumed_runs import resumable_work, with_earlier_pods
from scaling.workloads.source import OPEN_ANNOUNCEMENTS, SourceMemory

# How long pods that have gone are remembered for a message that comes late.
_ANNOUNCED_FOR = timedelta(hours=25)
# A vanished pod ended when it was last seen. Storing that time at every reading would write the state at every
# reading, so it may lag by this share of the youngest pod's age, up to the limit.
_SIGHTING_SLACK = 0.05
_MAX_SIGHTING_SLACK_S = 300


def ended_runs(
    inventory: ClusterObjects, memory: SourceMemory, identity_label: str
) -> tuple[list[JobRun], dict[str, Any]]:
    """The runs that ended since `memory`, and what to remember. The same two readings give the same runs."""
    was_running: Mapping[str, list[Any]] = memory.get("running", {})
    recorded = set(memory.get("finished", ()))
    running: dict[str, list[Any]] = {}
    finished: list[str] = []
    ended: list[tuple[JobRun, str]] = []
    for pod in inventory.pods:
        if pod.role is not Role.JOB or not pod.node or not inventory.serves(pod.namespace):
            continue
        key = pod.key
        if pod.rejection and key not in was_running:
            continue
        if pod.ended_at:
            finished.append(key)
            if key not in recorded:
                ending = Ending.FINISHED if pod.phase == "Succeeded" else Ending.FAILED
                cut_short = pod.is_disrupted or (pod.stop_by and ending is Ending.FAILED)
                row = _row(pod, identity_label, inventory)
                ended.append(_run(row, Ending.CANCELLED if cut_short else ending, pod.ended_at))
        elif pod.phase == "Running":
            running[key] = pod.earlier.history_row = pod.earlier.history_row or _row(pod, identity_label, inventory)
        elif key in was_running:
            # Its node restarted or fell silent. It has not ended.
            running[key] = was_running[key]
    seen_at = memory.get("seen_at", 0)
    moved = {move.id for move in recalled(memory)}
    for key in sorted(was_running.keys() - running.keys() - set(finished)):
        # Workflow engines delete a pod as soon as it succeeds, and keep those that fail.
        row = was_running[key]
        node, stopping = row[1], row[2] or row[0] in moved
        ending = Ending.FAILED if node not in inventory.hosts else Ending.CANCELLED if stopping else Ending.FINISHED
        ended.append(_run(row, ending, _time(seen_at)))
    runs, remembered = with_earlier_pods(ended, inventory.pods, memory, inventory.now)
    if finished:
        remembered["finished"] = sorted(finished)
    if running:
        now = int(inventory.now.timestamp())
        slack = min((now - max(row[4] for row in running.values())) * _SIGHTING_SLACK, _MAX_SIGHTING_SLACK_S)
        still_good = running == was_running and now - seen_at <= slack
        remembered |= {"running": running, "seen_at": seen_at if still_good else now}
    return runs, remembered


def announced_pods(inventory: ClusterObjects, memory: SourceMemory) -> tuple[dict[str, int], dict[str, Any]]:
    """By announced job, how many of its pods have been seen, and what to remember."""
    present: dict[str, list[str]] = defaultdict(list)
    for pod in inventory.pods:
        if pod.announced_as:
            present[pod.announced_as].append(pod.key)
    before: Mapping[str, Mapping[str, Any]] = memory.get("announced", {})
    submitted_at: Mapping[str, datetime] = memory.get(OPEN_ANNOUNCEMENTS, {})
    entries: dict[str, dict[str, Any]] = {}
    for job_id in sorted(before.keys() | present.keys()):
        entry: dict[str, Any] = {"pods": [], "gone": 0, "gone_at": 0, **before.get(job_id, {})}
        pods = sorted(present.get(job_id, ()))
        vanished = len(set(entry["pods"]).difference(pods))
        if vanished:
            entry.update(gone=entry["gone"] + vanished, gone_at=int(inventory.now.timestamp()))
        gone_at = _time(entry["gone_at"])
        # Pods that went before the job was submitted were those of an earlier job with its id.
        is_partly_done = job_id in submitted_at and submitted_at[job_id] <= gone_at
        if pods or is_partly_done or inventory.now - gone_at < _ANNOUNCED_FOR:
            entries[job_id] = entry | {"pods": pods}
    counts = {job_id: len(entry["pods"]) + entry["gone"] for job_id, entry in entries.items()}
    return counts, {"announced": entries} if entries else {}


def _row(pod: Pod, identity_label: str, inventory: ClusterObjects) -> list[Any]:
    """All that a run needs of a pod, as a list: there may be tens of thousands in the stored state."""
    resources, work = pod.needs.resources, resumable_work(pod)
    return [
        pod.id,
        pod.node,
        bool(pod.stop_by),
        int(pod.created_at.timestamp()),
        pod.started_at and int(pod.started_at.timestamp()),
        pod.job_name,
        pod.labels.get(identity_label, ""),
        [*resources[:5], dict(resources.extended)],
        pod.expected_runtime_s,
        pod.time_limit_s,
        inventory.settings.team_of(pod.namespace, pod.labels),
        *([work] if work else []),
    ]


def _run(row: list[Any], ending: Ending, ended_at: datetime) -> tuple[JobRun, str]:
    """The run, and its `resumable_work`."""
    pod_id, node, _, created, started, name, identity, resources, expected_runtime_s, time_limit_s, team, *work = row
    *amounts, extended = resources
    run = JobRun(
        id=pod_id,
        source=SOURCE,
        ending=ending,
        ended_at=ended_at,
        submitted_at=_time(created),
        started_at=None if started is None else _time(started),
        name=name,
        identity=identity,
        user=pod_id.partition("/")[0],
        team=team,
        resources=Resources(*amounts)._replace(extended=tuple(sorted(extended.items()))),
        node_names=(node,),
        expected_runtime_s=expected_runtime_s,
        time_limit_s=time_limit_s,
    )
    return run, work[0] if work else ""


def _time(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
