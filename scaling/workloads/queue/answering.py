"""Writes the answers of one cycle. Each write is a compare-and-swap on what that cycle read."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Protocol

from scaling.model.decision import Action, ActionKind, Decision
from scaling.model.nodes import CordonState
from scaling.model.placement import Destination
from scaling.model.text import cut
from scaling.workloads.queue.answers import LONGEST_SILENCE, Answer, Verdict, wait_ends_at
from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.reading import NEXT_ATTEMPT
from scaling.workloads.queue.standing import Standings, StoredAnswer
from scaling.workloads.source import Report

_RENEW_WITHIN = timedelta(minutes=10)
# Of each kind of answer that no action asks for. A cycle waits for its writes, and the next one goes on with the rest.
_MOST_WRITES = 200
_MAX_REASON_CHARACTERS = 1000
# A job's new submission may be read before the end of its last attempt, which was sent first.
_OVERTAKING_TIME = timedelta(seconds=30)


class AnswerBoard(Protocol):
    """One cluster's stored answers. Both methods raise `SourceError`."""

    cluster: str

    def read(self, keys: Collection[str]) -> dict[str, StoredAnswer]:
        """Those of the keys that have one, as they are now."""

    def swap(self, key: str, answer: Answer, version: str | None) -> StoredAnswer | None:
        """Writes only over that version, or with `None` only a first answer. Returns `None` if it did not write."""


class Answering:
    def __init__(
        self,
        board: AnswerBoard,
        stories: Sequence[Story],
        answers: Mapping[str, StoredAnswer],
        report: Report,
        cordons: Callable[[], Mapping[str, CordonState]],
        now: datetime,
    ) -> None:
        """`stories` are those with a reply key. `report` was made of them and of `answers`, at `now`."""
        self._board, self._stories, self._cordons, self._read_at = board, stories, cordons, now
        self._answers = dict(answers)
        self._standings = Standings(self._answers, now)
        self._live = {story.job_id: story for story in stories if not story.is_over}
        self._waiting = {job.id: job for job in report.jobs}
        self._movable = {job.id for node in report.nodes.values() for job in node.occupancy.running if job.steering}

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> dict[str, str]:
        assert action.placement
        refused = {}
        for job_id in action.jobs:
            story, job = self._live.get(job_id), self._waiting.get(job_id)
            if story is None and job and job_id == job.work_id + NEXT_ATTEMPT:
                continue  # it is told once it has been submitted
            can_be_told = job_id in self._movable if action.kind is ActionKind.MOVE else bool(job and job.steering)
            key = self._standings.key_of(story) if story else None
            if story is None or key is None or not can_be_told:
                refused[job_id] = "its submitter waits for no such answer"
                continue
            if action.kind is ActionKind.HOLD:
                answer = self._hold(story, action.reason, action.placement.until, now)
            else:
                verdict: Verdict = "move" if action.kind is ActionKind.MOVE else "start"
                answer = self._go(story, verdict, action.reason, action.placement.destination, now)
            if not self._is_said_already(story, answer) and not self._write(key, answer, still_ours):
                refused[job_id] = "its answer has changed since the plan"
        return refused

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> list[str]:
        """Admitted jobs are let through as well, since nothing would send them elsewhere if their room went."""
        told = []
        for key, story in list(self._steered()):
            answer = self._go(story, "start", "let through unsteered, since this is a dry run", None, now)
            if self._write(key, answer, still_ours):
                told.append(story.job_id)
        return told

    def finish_moves(self, now: datetime, still_ours: Callable[[], None]) -> None:
        """Tells the jobs that have stopped for a move to start, unless this decision has found their room gone."""
        for key, story in list(self._held()):
            steering = self._waiting[story.job_id].steering
            if steering and steering.admitted_to and self._standings.answer_to(story) is None:
                answer = self._go(story, "start", "its room was kept for its move", steering.admitted_to, now)
                self._write(key, answer, still_ours)

    def renew_holds(self, decision: Decision, still_ours: Callable[[], None]) -> None:
        """Tells the held jobs that have heard nothing, or whose holds are about to expire, why they wait."""
        due: dict[str, tuple[datetime, Story]] = {}
        for key, story in self._held():
            answer = self._standings.answer_to(story)
            if answer is None or answer.expires_at is None:
                due[key] = wait_ends_at(story.latest_start, story.reply_keys[key]), story
            elif answer.expires_at - decision.at < _RENEW_WITHIN:
                due[key] = answer.expires_at, story
        if not due:
            return
        results = {job: result for result in decision.results for job in result.jobs}
        soonest_first = sorted(due, key=lambda key: due[key][0])
        for key in soonest_first[:_MOST_WRITES]:
            _, story = due[key]
            result = results.get(story.job_id)
            reason, until = (result.reason, result.until) if result else ("no node is ready for it yet", None)
            self._write(key, self._hold(story, reason, until, decision.at), still_ours)

    def end_other_waits(self, backlog: Callable[[], int], still_ours: Callable[[], None]) -> None:
        """Gives a last word to each submitter that may be waiting, although no action will ever name its job."""
        last_words = list(islice(self._last_words(), _MOST_WRITES))
        if last_words and not backlog():
            for key, answer in last_words:
                self._write(key, answer, still_ours)

    def _last_words(self) -> Iterator[tuple[str, Answer]]:
        now = self._read_at
        waiting = {self._standings.key_of(story): story for story in self._live.values() if not story.started_at}
        for story in self._stories:
            if not story.is_over and now - max(story.reply_keys.values(), default=now) < _OVERTAKING_TIME:
                continue
            for key in sorted(story.all_reply_keys):
                stored = self._answers.get(key)
                earlier = stored.answer if stored else None
                if stored and not (earlier and earlier.verdict == "hold" and earlier.job_id == story.job_id):
                    continue
                job = self._waiting.get(story.job_id)
                if key not in waiting:
                    yield key, self._answer(story, "refused", _why_refused(story, key), now)
                elif waiting[key] is story and job and job.steering is None:
                    reason = "let through unsteered, since Poolcast can no longer be sure that it has not started"
                    yield key, self._go(story, "start", reason, None, now)

    def _steered(self) -> Iterator[tuple[str, Story]]:
        """The waiting jobs that are held or admitted, each with its key."""
        for story in self._live.values():
            key, job = self._standings.key_of(story), self._waiting.get(story.job_id)
            if key and job and job.steering:
                yield key, story

    def _held(self) -> Iterator[tuple[str, Story]]:
        """Those of them that have not been told to start."""
        for key, story in self._steered():
            answer = self._standings.answer_to(story)
            if answer is None or answer.verdict == "hold":
                yield key, story

    def _hold(self, story: Story, reason: str, until: datetime | None, now: datetime) -> Answer:
        expires_at = wait_ends_at(until or story.latest_start, now)
        earlier, taken_back_at = self._standings.answer_to(story), None
        if earlier:
            taken_back_at = earlier.taken_back_at if earlier.verdict == "hold" else now
        times = {"until": until, "expires_at": expires_at, "taken_back_at": taken_back_at}
        return self._answer(story, "hold", reason, now).model_copy(update=times)

    def _go(
        self, story: Story, verdict: Verdict, reason: str, destination: Destination | None, now: datetime
    ) -> Answer:
        assert story.submission
        deleting = tuple(sorted(name for name, cordon in self._cordons().items() if cordon is CordonState.DELETING))
        expires_at = now + LONGEST_SILENCE + timedelta(seconds=story.submission.grace_s) if verdict == "move" else None
        answer = self._answer(story, verdict, reason, now).sending_to(destination)
        return answer.model_copy(update={"avoid_nodes": deleting, "expires_at": expires_at})

    def _answer(self, story: Story, verdict: Verdict, reason: str, now: datetime) -> Answer:
        reason = cut(reason, _MAX_REASON_CHARACTERS)
        return Answer(job_id=story.job_id, cluster=self._board.cluster, verdict=verdict, reason=reason, at=now)

    def _is_said_already(self, story: Story, answer: Answer) -> bool:
        earlier, times = self._standings.answer_to(story), {"at", "expires_at"}
        return earlier is not None and earlier.model_dump(exclude=times) == answer.model_dump(exclude=times)

    def _write(self, key: str, answer: Answer, still_ours: Callable[[], None]) -> bool:
        earlier = self._answers.get(key)
        still_ours()
        written = self._board.swap(key, answer, earlier.version if earlier else None)
        if written:
            self._answers[key] = written
        return written is not None


def _why_refused(story: Story, key: str) -> str:
    if key not in story.reply_keys:
        return "another job has its id and has not ended; send `cancelled` for it, and submit it under an id of its own"
    if story.is_over:
        return "it has been reported as ended, or its pods have appeared"
    if story.started_at:
        return "it has been reported as started"
    return (
        "it is answered under another `reply_key`; if that one's submitter has gone and the job does not run, "
        "send `cancelled` and submit it again"
    )
