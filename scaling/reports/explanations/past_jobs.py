"""Jobs that no cycle sees: those that have ended, were rejected, or have only just been heard of."""

import base64
import json
import re
from datetime import datetime
from itertools import islice

from scaling.model.jobs import Ending
from scaling.planner.wording import lasting, some_of
from scaling.reports.explanations.jobs import goes_by, title
from scaling.reports.explanations.trail import trail_of
from scaling.reports.phrases import needs, seconds, since, time_and_distance
from scaling.reports.view import ClusterView
from scaling.store.job_log import JobLog
from scaling.store.rejected import Rejected, Rejection
from scaling.store.runs import Runs
from scaling.workloads.queue.fold import attempts
from scaling.workloads.queue.messages import parse_message

_MAX_REJECTIONS = 3
_ENDINGS = {Ending.FINISHED: "finished", Ending.FAILED: "failed", Ending.CANCELLED: "was cancelled"}


def about_heard_job(view: ClusterView, job_id: str) -> list[str]:
    """One whose messages are stored, though the latest decision did not have it."""
    files = JobLog(view.storage.tables, view.name).read()
    file = next((each for each in files if each.job_id == job_id and each.messages), None)
    if (
        file is None
        or attempts(file, view.now)[-1].closure
        or any(each.job_id.startswith(f"{job_id}/") for each in files)
    ):
        return []
    heard = sorted((each.heard for each in attempts(file, view.now)[-1].entries), key=lambda each: each.first_heard_at)
    messages = [parse_message(each.text.encode()) for each in heard]
    events = (
        f"`{it.event}` at {time_and_distance(each.first_heard_at, view.now)}"
        for it, each in zip(messages, heard, strict=True)
    )
    elsewhere = [name for message in messages for name in message.node_names if name not in view.state.nodes.machines]
    if any(message.event in _ENDINGS for message in messages):
        standing = "It has ended, so nothing is bought for it. Its run is stored once late messages have had time."
    elif elsewhere:
        standing = f"It says that it runs on {some_of(elsewhere)}, which none of the groups has."
    elif view.snapshot.halted:
        standing = f"Nothing is planned for it: {view.snapshot.halted}."
    else:
        standing = "The app has yet to plan for it."
    return [f"Job {job_id} is known from its messages: {some_of(events, 5)}.", standing]


def about_closed_job(view: ClusterView, job_id: str) -> list[str]:
    """One of which only its id is left."""
    if not JobLog(view.storage.tables, view.name).is_closed(job_id):
        return []
    return [
        f"Job {job_id} was announced by message, and only a retry would change anything.",
        "Either its pods have appeared, and `poolcast explain` takes their names, or it ended before --since.",
    ]


def about_run(view: ClusterView, subject: str, earliest: datetime) -> list[str]:
    """The latest run with that id or name."""
    runs = Runs(view.storage.tables, view.name).read(earliest)
    run = next((run for run in runs if goes_by(run, subject)), None)
    if run is None:
        return []
    when = time_and_distance(run.ended_at, view.now)
    if run.ending is Ending.EXPIRED:
        silence = f"{lasting(view.settings.queue.expire_after)} (queue.expire_after)"
        if run.expected_runtime_s and view.settings.kubernetes is None:
            silence += " and its expected run time"
        sentences = [
            f"{title(run)} expired at {when}: it never reported a start, and was not heard of for {silence}.",
            "Nothing is bought for it any more. If it still waits, send its `submitted` message again.",
        ]
    else:
        where = f" on {some_of(run.node_names, 5)}" if run.node_names else ""
        ran = "with no start on record" if run.runtime_s is None else f"after running for {seconds(run.runtime_s)}"
        sentences = [f"{title(run)} {_ENDINGS[run.ending]} at {when}, {ran}{where}."]
    wait_ended = run.started_at or run.ended_at
    waited = f", and waited for {since(run.submitted_at, wait_ended)}" if run.submitted_at else ""
    sentences.append(f"It needed {needs(run.resources, run.nodes)}{waited}.")
    return sentences + (trail_of(view, run.id, run.submitted_at, run.ended_at) if run.submitted_at else [])


def about_rejections(view: ClusterView, job_id: str, earliest: datetime) -> list[str]:
    rejections = (each for each in Rejected(view.storage.tables).read(earliest) if is_about(each, job_id))
    return [
        f"A message about job {job_id} was rejected at {time_and_distance(each.at, view.now)}, "
        f"and had no effect: {each.reason}"
        for each in islice(rejections, _MAX_REJECTIONS)
    ]


def is_about(rejection: Rejection, job_id: str) -> bool:
    """By its text, since a rejected message need not be JSON."""
    text = rejection.message
    if "{" not in text:
        try:
            text = base64.b64decode(text).decode(errors="replace")
        except ValueError:
            return False
    spellings = "|".join(map(re.escape, (job_id, json.dumps(job_id)[1:-1])))
    return re.search(rf"""(?i:job_?id)["']?\s*:\s*(["']?)({spellings})\1\s*([,}}]|$)""", text) is not None
