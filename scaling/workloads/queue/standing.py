"""What follows from a job's messages and its answer: whether it can be steered, and whether it may be running.

| the answer under its key             | the job is                  | and may be running                          |
|--------------------------------------|-----------------------------|---------------------------------------------|
| none yet, or a hold                  | held                        | no                                          |
| none yet, just after a move          | admitted, as the move said  | no                                          |
| a hold that has taken back a `start` | held                        | yes, until its submitter says that it waits |
| `start`, with a destination          | admitted                    | yes                                         |
| anything else, or one that ran out   | like any other message's    | yes                                         |
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from scaling.model.placement import HELD, Steering
from scaling.workloads.queue.answers import Answer, wait_ends_at
from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.messages import CLOCK_SKEW

# A hold counts as over this long before it expires, since the submitter's clock may be fast and a deletion takes time.
_EXPIRY_MARGIN = 2 * CLOCK_SKEW
_NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class StoredAnswer:
    # `None` for a blob that is no answer of this release's.
    answer: Answer | None
    version: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
    """Of a job that has not reported a start."""

    steering: Steering | None = None
    # Since when its submitter may have started it. `None` if it is known not to have.
    free_since: datetime | None
    # Poolcast has kept it waiting until then, so its submitter's silence means nothing before.
    kept_until: datetime | None = None
    is_told_to_start: bool = False


class Standings:
    def __init__(self, answers: Mapping[str, StoredAnswer] | None, now: datetime) -> None:
        """`answers` are by reply key. With `None` they could not be read, so any job may have been told to start."""
        self._answers, self._now = answers, now

    def key_of(self, story: Story) -> str | None:
        """The one key under which the job is answered, so that no two submitters are told to start it.

        A submitter that was restarted takes over with its new key, unless the first may have started the job.
        """
        keys = [key for key in story.reply_keys if key]
        if len(keys) > 1:
            told = [key for key in keys if self._was_told_to_start(key, story)]
            keys = told or [key for key in keys if self._may_have_given_up(key, story)] or keys[-1:]
        return keys[0] if keys else None

    def answer_to(self, story: Story) -> Answer | None:
        key = self.key_of(story)
        return self._answer_under(key, story) if key else None

    def of_waiting(self, story: Story) -> Standing:
        key = self.key_of(story)
        if key is None:
            return Standing(free_since=story.submitted_at or self._now)
        if self._answers is None:
            return Standing(free_since=self._now, kept_until=self._now)
        answer, asked_at = self.answer_to(story), max(story.reply_keys.values())
        if answer and answer.verdict in ("start", "move"):
            steering = Steering(admitted_to=answer.destination) if answer.destination else None
            free_since = max(answer.at, asked_at)
            return Standing(steering=steering, free_since=free_since, kept_until=answer.at, is_told_to_start=True)
        is_unusable = key in self._answers and (answer is None or answer.verdict == "refused")
        # Whoever else has submitted the id, or has done so without a key, may start it without a word.
        # In a fleet a rival has a key, and has nowhere to start until it is told.
        if is_unusable or (story.rivals and not story.is_in_a_fleet) or None in story.reply_keys:
            return Standing(free_since=asked_at)
        expires_at = self._end_of_wait(key, story)
        if self.has_run_out(key, story):
            return Standing(free_since=expires_at, kept_until=expires_at)
        move = None if answer else self.move_before(story)
        if move:
            return Standing(steering=Steering(admitted_to=move.destination), free_since=None)
        return Standing(
            steering=HELD, free_since=self.taken_back_at(story), kept_until=answer.until if answer else None
        )

    def is_surely_held(self, story: Story) -> bool:
        """It has not started, and cannot before its answer changes."""
        if story.is_over or story.started_at:
            return False
        standing = self.of_waiting(story)
        return standing.steering == HELD and standing.free_since is None

    def has_run_out(self, key: str, story: Story) -> bool:
        """Whether the wait under this key may have ended by itself."""
        return self._now >= self._end_of_wait(key, story) - _EXPIRY_MARGIN

    def taken_back_at(self, story: Story) -> datetime | None:
        """When its `start` was taken back, unless its submitter has said since that it waits."""
        key, answer = self.key_of(story), self.answer_to(story)
        if key is None or answer is None or answer.taken_back_at is None:
            return None
        return None if story.last_submitted_at[key] > answer.taken_back_at + CLOCK_SKEW else answer.taken_back_at

    def may_have_run_on_hold(self, story: Story) -> bool:
        """For an attempt that has ended with a hold for its answer. Its other reports may still be on their way."""
        key = self.key_of(story)
        had_run_out = key and story.ended_at and story.ended_at >= self._end_of_wait(key, story) - _EXPIRY_MARGIN
        return bool(had_run_out or self.taken_back_at(story))

    def move_before(self, story: Story) -> Answer | None:
        """The move within its cluster for which the last attempt was stopped, while its room is kept."""
        # Another job may take the id of one that has ended, but says nothing of a first submission.
        if story.previous is None or story.submission is None or story.submission.first_submitted_at is None:
            return None
        answer = self.answer_to(story.previous)
        is_good = answer and answer.verdict == "move" and answer.expires_at and self._now < answer.expires_at
        return answer if answer and is_good and not answer.leaves_its_cluster else None

    def _was_told_to_start(self, key: str, story: Story) -> bool:
        answer = self._answer_under(key, story)
        return answer is not None and (answer.verdict in ("start", "move") or answer.taken_back_at is not None)

    def _may_have_given_up(self, key: str, story: Story) -> bool:
        """By the time that the latest key came. A submitter says so without its key, which may still be on its way."""
        answer = self._answer_under(key, story)
        if answer and answer.verdict == "refused":
            return False
        if story.is_in_a_fleet:
            # Its hold must not be left to run out in one cluster while the latest key is sent to another.
            return self.has_run_out(key, story)
        return None in story.reply_keys or self._end_of_wait(key, story) <= max(story.reply_keys.values())

    def _end_of_wait(self, key: str, story: Story) -> datetime:
        answer = self._answer_under(key, story)
        if story.is_in_a_fleet and not (answer and answer.cluster):
            return _NEVER
        if answer and answer.expires_at:
            return answer.expires_at
        return wait_ends_at(story.latest_start, story.reply_keys[key])

    def _answer_under(self, key: str, story: Story) -> Answer | None:
        """Two jobs may have been given one key, and then its answer is only the first's."""
        stored = (self._answers or {}).get(key)
        answer = stored.answer if stored else None
        return answer if answer and answer.job_id == story.job_id else None
