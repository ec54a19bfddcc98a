"""What a reading finds can go from the stored messages and answers."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from scaling.model.records import Closure, HeardMessage
from scaling.workloads.queue.fold import Story


@dataclass(frozen=True, slots=True, kw_only=True)
class Upkeep:
    """It may be done only once the reading's runs are stored. All is by job id."""

    to_close: Mapping[str, Closure] = field(default_factory=dict)
    # Single rows of jobs that are still needed.
    to_drop: Mapping[str, list[HeardMessage]] = field(default_factory=dict)
    # The reply keys that only those rows have, as an earlier attempt's do. Their answers go with them.
    dropped_keys: Collection[str] = ()
    # The jobs whose rows can all go, each with the reply keys of the answers that go with them.
    to_forget: Mapping[str, set[str]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.to_close or self.to_drop or self.to_forget)

    def closing_also(self, closures: Mapping[str, Closure]) -> Self:
        return replace(self, to_close={**self.to_close, **closures})

    def keeping(self, job_ids: Collection[str]) -> Self:
        return replace(self, to_forget={job: keys for job, keys in self.to_forget.items() if job not in job_ids})


def with_their_keys(job_ids: Iterable[str], stories: Iterable[Story]) -> dict[str, set[str]]:
    """For `Upkeep.to_forget`. An answer stays if a job that is still needed was given the same key."""
    keys_by_job: dict[str, set[str]] = {job_id: set() for job_id in job_ids}
    if not keys_by_job:
        return {}
    needed: set[str] = set()
    for story in stories:
        keys_by_job.get(story.job_id, needed).update(story.all_reply_keys)
    return {job_id: keys - needed for job_id, keys in keys_by_job.items()}


def keys_only_in(to_drop: Mapping[str, list[HeardMessage]], stories: Iterable[Story]) -> set[str]:
    """For `Upkeep.dropped_keys`."""
    rows = {heard.key for of_job in to_drop.values() for heard in of_job}
    if not rows:
        return set()
    keyed = [(entry.message.reply_key, entry.heard.key) for story in stories for entry in story.entries]
    kept = {key for key, row in keyed if row not in rows}
    return {key for key, _ in keyed if key and key not in kept}
