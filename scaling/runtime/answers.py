"""Submitters' answers in Blob Storage. `workloads/queue/answers.py` says what they mean.

A cycle lists the container and reads only what has changed, so an answer is deleted as soon as its job's messages are.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from scaling.store.job_log import JobCache, JobLog
from scaling.store.names import ANSWERS_CONTAINER
from scaling.store.ports import Blobs, Storage, StorageError
from scaling.workloads.queue.answers import Answer, answer_blob, release_blob
from scaling.workloads.queue.fold import fold
from scaling.workloads.queue.messages import Message
from scaling.workloads.queue.standing import StoredAnswer
from scaling.workloads.source import SourceError

# How long an answer stays that belongs to no live job, such as a refusal.
_STRAYS_KEPT_FOR = timedelta(days=1)
_SECRET_NAME = re.compile(r"[A-Za-z0-9_-]{32,}\.json")
_RELEASED = "let through unsteered by `poolcast release`"
_MOST_RELEASE_ROUNDS = 10

# What a process keeps of a cluster's answers between cycles, by reply key.
AnswerCache = dict[str, StoredAnswer]


@dataclass(frozen=True, slots=True)
class MessageCache:
    """What one cluster or fleet keeps of one log between its cycles or steps."""

    jobs: JobCache = field(default_factory=dict)
    answers: AnswerCache = field(default_factory=dict)


class StoredAnswers:
    def __init__(self, blobs: Blobs, cluster: str, cache: AnswerCache) -> None:
        self._blobs, self.cluster, self._cache = blobs, cluster, cache

    def read(self, keys: Collection[str]) -> dict[str, StoredAnswer]:
        for key in self._cache.keys() - keys:
            del self._cache[key]
        if not keys:
            return {}
        with _hiding_keys(SourceError):
            versions = self._blobs.versions(ANSWERS_CONTAINER)
        for key in sorted(keys):
            version, known = versions.get(answer_blob(key)), self._cache.get(key)
            if version is None:
                self._cache.pop(key, None)
            elif known is None or known.version != version:
                # If it changes between the listing and this, the old version only makes a swap fail.
                with _hiding_keys(SourceError):
                    self._cache[key] = StoredAnswer(_answer_in(self._blobs, answer_blob(key)), version)
        return dict(self._cache)

    def swap(self, key: str, answer: Answer, version: str | None) -> StoredAnswer | None:
        with _hiding_keys(SourceError):
            written = self._blobs.swap(ANSWERS_CONTAINER, answer_blob(key), _encoded(answer), version)
        if written is None:
            return None
        self._cache[key] = StoredAnswer(answer, written)
        return self._cache[key]

    def forget(self, keys: Iterable[str]) -> None:
        for key in sorted(keys):
            if key in self._cache:
                with _hiding_keys():
                    self._blobs.remove(ANSWERS_CONTAINER, answer_blob(key))


def answers_under(blobs: Blobs, keys: Iterable[str]) -> dict[str, StoredAnswer]:
    """A few answers, without a listing. They have no version to write over."""
    answers = {key: _answer_in(blobs, answer_blob(key)) for key in keys}
    return {key: StoredAnswer(answer, "") for key, answer in answers.items() if answer}


def refuse(blobs: Blobs, message: Message, reason: str, now: datetime) -> None:
    """Tells a submitter that waits why its message was rejected. A job that has been answered keeps its answer."""
    if message.event == "submitted" and message.reply_key:
        # What follows the cause lists the configuration's clusters or groups, which are not for a submitter to see.
        cause = reason.partition(";")[0]
        answer = Answer(job_id=message.job_id, verdict="refused", reason=cause, at=now)
        with _hiding_keys():
            blobs.swap(ANSWERS_CONTAINER, answer_blob(message.reply_key), _encoded(answer), None)


def release_held_jobs(blobs: Blobs, cluster: str, *, dry_run: bool = False) -> list[str]:
    """Tells every submitter that waits for the cluster to start, without the app. Returns the jobs that had a hold."""
    now = blobs.service_time(ANSWERS_CONTAINER)
    if not dry_run:
        # A message may leave its cluster out where there is only one.
        for name in (release_blob(cluster), release_blob(None)):
            blobs.write(ANSWERS_CONTAINER, name, now.isoformat().encode())
    released: list[str] = []
    to_look_at = blobs.versions(ANSWERS_CONTAINER)
    for _ in range(_MOST_RELEASE_ROUNDS):
        changed = []
        for name, version in to_look_at.items():
            answer = _answer_in(blobs, name)
            if answer is None or answer.cluster != cluster.lower():
                continue
            # An admitted job whose room goes would wait for ever to be sent elsewhere.
            is_steered = answer.verdict == "hold" or (answer.verdict == "start" and answer.destination)
            if is_steered and not dry_run and not _release(blobs, name, answer, version, now):
                changed.append(name)
            elif answer.verdict == "hold":
                released.append(answer.job_id)
        if not changed:
            return sorted(released)
        versions = blobs.versions(ANSWERS_CONTAINER)
        to_look_at = {name: versions[name] for name in changed if name in versions}
    raise StorageError("the app keeps changing some answers; stop it, and run this again")


def _release(blobs: Blobs, name: str, answer: Answer, version: str, now: datetime) -> bool:
    """By compare-and-swap, since a running app may have given a fleet's job to another cluster meanwhile."""
    start = Answer(
        job_id=answer.job_id,
        cluster=answer.cluster,
        given_to=answer.given_to,
        verdict="start",
        reason=_RELEASED,
        at=now,
        avoid_nodes=answer.avoid_nodes,
    )
    with _hiding_keys():
        return blobs.swap(ANSWERS_CONTAINER, name, _encoded(start), version) is not None


def prune_answers(storage: Storage, clusters_and_fleets: Iterable[str], now: datetime) -> Iterator[None]:
    """Deletes the old answers that belong to no live job, one at each step."""
    names = [name for name in storage.blobs.versions(ANSWERS_CONTAINER) if name.endswith(answer_blob(""))]
    if not names:
        return
    stories = [story for owner in clusters_and_fleets for story in fold(JobLog(storage.tables, owner).read(), now)]
    live = {answer_blob(key) for story in stories for key in story.all_reply_keys}
    for name in names:
        if name not in live:
            answer = _answer_in(storage.blobs, name)
            if answer is None or now - answer.at >= _STRAYS_KEPT_FOR:
                with _hiding_keys():
                    storage.blobs.remove(ANSWERS_CONTAINER, name)
            yield


def _answer_in(blobs: Blobs, name: str) -> Answer | None:
    with _hiding_keys():
        return Answer.parse(blobs.read(ANSWERS_CONTAINER, name) or b"")


def _encoded(answer: Answer) -> bytes:
    return answer.model_dump_json().encode()


@contextmanager
def _hiding_keys(raised_as: type[Exception] = StorageError) -> Iterator[None]:
    """Storage's errors name the blob, and are logged and shown in `status`."""
    try:
        yield
    except StorageError as error:
        raise raised_as(_SECRET_NAME.sub(answer_blob("KEY"), str(error))) from None
