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
from datetime import datetime

from scaling.model.placement import HELD, Steering
from scaling.workloads.queue.answers import Answer, wait_ends_at
from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.messages import CLOCK_SKEW

# A hold counts as over this long before it expires, since the submitter's clock may be fast and a deletion takes time.
_EXPIRY_MARGIN = 2 * CLOCK_SKEW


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

    def answer_to(self, story: Story) -> Answer | None:
        stored = (self._answers or {}).get(story.reply_key or "")
        is_its_own = stored and stored.answer and stored.answer.job_id == story.job_id
        return stored.answer if stored and is_its_own else None

    def of_waiting(self, story: Story) -> Standing:
        if story.reply_key is None:
            return Standing(free_since=story.submitted_at or self._now)
        if self._answers is None:
            return Standing(free_since=self._now, kept_until=self._now)
        answer, asked_at = self.answer_to(story), max(story.reply_keys.values())
        if answer and answer.verdict in ("start", "move"):
            steering = Steering(admitted_to=answer.destination) if answer.destination else None
            free_since = max(answer.at, asked_at)
            return Standing(steering=steering, free_since=free_since, kept_until=answer.at, is_told_to_start=True)
        is_unusable = story.reply_key in self._answers and (answer is None or answer.verdict == "refused")
        if is_unusable or self._may_be_started_by_another(story):
            return Standing(free_since=asked_at)
        expires_at = answer.expires_at if answer else None
        expires_at = expires_at or wait_ends_at(story.latest_start, asked_at)
        if self._now >= expires_at - _EXPIRY_MARGIN:
            return Standing(free_since=expires_at, kept_until=expires_at)
        move = None if answer else self._move_before(story)
        if move:
            return Standing(steering=Steering(admitted_to=move.destination), free_since=None)
        taken_back_at = answer.taken_back_at if answer else None
        if taken_back_at and story.last_submitted_at and story.last_submitted_at > taken_back_at + CLOCK_SKEW:
            taken_back_at = None
        return Standing(steering=HELD, free_since=taken_back_at, kept_until=answer.until if answer else None)

    def _move_before(self, story: Story) -> Answer | None:
        """The move for which the last attempt was stopped, while its room is kept."""
        # Another job may take the id of one that has ended, but says nothing of a first submission.
        if story.previous is None or story.submission is None or story.submission.first_submitted_at is None:
            return None
        answer = self.answer_to(story.previous)
        is_good = answer and answer.verdict == "move" and answer.expires_at and self._now < answer.expires_at
        return answer if is_good else None

    def _may_be_started_by_another(self, story: Story) -> bool:
        """The id was also submitted by somebody who does not wait, or who has been told to start."""
        if story.rivals or None in story.reply_keys:
            return True
        answers = self._answers or {}
        earlier_keys = [key for key in story.reply_keys if key and key != story.reply_key]
        earlier = [answers[key].answer for key in earlier_keys if key in answers]
        return any(each is None or each.verdict in ("start", "move") or each.taken_back_at for each in earlier)
