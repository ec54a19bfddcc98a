"""Submitters' answers in Blob Storage. `workloads/queue/answers.py` says what they mean.

A cycle lists the container and reads only what has changed, so an answer is deleted as soon as its job's messages are.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta

from scaling.store.job_log import JobLog
from scaling.store.names import ANSWERS_CONTAINER
from scaling.store.ports import Blobs, Storage, StorageError
from scaling.workloads.queue.answers import Answer, answer_blob, release_blob
from scaling.workloads.queue.fold import fold
from scaling.workloads.queue.messages import Message
from scaling.workloads.queue.standing import StoredAnswer
from scaling.workloads.source import SourceError

# How long an answer stays that belongs to no live job, such as a refusal.
_STRAYS_KEPT_FOR = timedelta(days=1)
_RELEASED = "let through unsteered by `poolcast release`"

# What a process keeps of a cluster's answers between cycles, by reply key.
AnswerCache = dict[str, StoredAnswer]


class StoredAnswers:
    def __init__(self, blobs: Blobs, cluster: str, cache: AnswerCache) -> None:
        self._blobs, self.cluster, self._cache = blobs, cluster, cache

    def read(self, keys: Collection[str]) -> dict[str, StoredAnswer]:
        for key in self._cache.keys() - keys:
            del self._cache[key]
        if not keys:
            return {}
        try:
            versions = self._blobs.versions(ANSWERS_CONTAINER)
        except StorageError as error:
            raise SourceError(str(error)) from error
        for key in sorted(keys):
            version, known = versions.get(answer_blob(key)), self._cache.get(key)
            if version is None:
                self._cache.pop(key, None)
            elif known is None or known.version != version:
                # If it changes between the listing and this, the old version only makes a swap fail.
                self._cache[key] = StoredAnswer(self._download(key), version)
        return dict(self._cache)

    def swap(self, key: str, answer: Answer, version: str | None) -> StoredAnswer | None:
        try:
            written = self._blobs.swap(ANSWERS_CONTAINER, answer_blob(key), _encoded(answer), version)
        except StorageError as error:
            raise _without_key(error, key) from None
        if written is None:
            return None
        self._cache[key] = StoredAnswer(answer, written)
        return self._cache[key]

    def forget(self, keys: Iterable[str]) -> None:
        for key in sorted(keys):
            if key in self._cache:
                self._blobs.remove(ANSWERS_CONTAINER, answer_blob(key))

    def _download(self, key: str) -> Answer | None:
        try:
            return Answer.parse(self._blobs.read(ANSWERS_CONTAINER, answer_blob(key)) or b"")
        except StorageError as error:
            raise _without_key(error, key) from None


def refuse(blobs: Blobs, message: Message, reason: str, now: datetime) -> None:
    """Tells a submitter that waits why its message was rejected. A job that has been answered keeps its answer."""
    if message.event == "submitted" and message.reply_key:
        # What follows the cause lists the configuration's clusters or groups, which are not for a submitter to see.
        cause = reason.partition(";")[0]
        answer = Answer(job_id=message.job_id, verdict="refused", reason=cause, at=now)
        blobs.swap(ANSWERS_CONTAINER, answer_blob(message.reply_key), _encoded(answer), None)


def release_held_jobs(blobs: Blobs, cluster: str, *, dry_run: bool = False) -> list[str]:
    """Tells every submitter that waits for the cluster to start, without the app. Returns the jobs that had a hold."""
    now = blobs.service_time(ANSWERS_CONTAINER)
    if not dry_run:
        # A message may leave its cluster out where there is only one.
        for name in (release_blob(cluster), release_blob(None)):
            blobs.write(ANSWERS_CONTAINER, name, now.isoformat().encode())
    released = []
    for name in blobs.versions(ANSWERS_CONTAINER):
        hold = _answer_in(blobs, name)
        if hold and hold.verdict == "hold" and hold.cluster == cluster.lower():
            start = Answer(job_id=hold.job_id, cluster=hold.cluster, verdict="start", reason=_RELEASED, at=now)
            if not dry_run:
                # This wins over whatever a running app writes meanwhile, whose own next swap then fails.
                blobs.write(ANSWERS_CONTAINER, name, _encoded(start))
            released.append(hold.job_id)
    return sorted(released)


def prune_answers(storage: Storage, clusters: Iterable[str], now: datetime) -> Iterator[None]:
    """Deletes the old answers that belong to no live job, one at each step."""
    names = [name for name in storage.blobs.versions(ANSWERS_CONTAINER) if name.endswith(answer_blob(""))]
    if not names:
        return
    stories = [story for cluster in clusters for story in fold(JobLog(storage.tables, cluster).read(), now)]
    live = {answer_blob(key) for story in stories for key in story.all_reply_keys}
    for name in names:
        if name not in live:
            answer = _answer_in(storage.blobs, name)
            if answer is None or now - answer.at >= _STRAYS_KEPT_FOR:
                storage.blobs.remove(ANSWERS_CONTAINER, name)
            yield


def _answer_in(blobs: Blobs, name: str) -> Answer | None:
    return Answer.parse(blobs.read(ANSWERS_CONTAINER, name) or b"")


def _encoded(answer: Answer) -> bytes:
    return answer.model_dump_json().encode()


def _without_key(error: StorageError, key: str) -> SourceError:
    return SourceError(str(error).replace(key, "KEY"))
