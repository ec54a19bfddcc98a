"""Writes the answers of one cycle. Each write is a compare-and-swap on what that cycle read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
        why_barred: Callable[[Story], str | None] = lambda _: None,
    ) -> None:
        """`stories` are those with a reply key. `report` was made of them and of `answers`, at `now`.

        `why_barred` says why a fleet's job must not start in the board's cluster, whatever has been decided.
        """
        self._why_barred = why_barred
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
            if why := self._why_withheld(story, answer):
                refused[job_id] = f"it {why}"
            elif not self._is_said_already(story, answer) and not self._write(key, answer, still_ours):
                refused[job_id] = "its answer has changed since the plan"
        return refused

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> list[str]:
        """Admitted jobs are let through as well, since nothing would send them elsewhere if their room went."""
        told = []
        for key, story in list(self._steered()):
            answer = self._go(story, "start", "let through unsteered, since this is a dry run", None, now)
            if not self._why_withheld(story, answer) and self._write(key, answer, still_ours):
                told.append(story.job_id)
        return told

    def finish_moves(self, now: datetime, still_ours: Callable[[], None]) -> None:
        """Tells the jobs that have stopped for a move to start, unless this decision has found their room gone."""
        for key, story in list(self._held()):
            steering = self._waiting[story.job_id].steering
            if steering and steering.admitted_to and self._standings.answer_to(story) is None:
                answer = self._go(story, "start", "its room was kept for its move", steering.admitted_to, now)
                if why := self._why_withheld(story, answer):
                    answer = self._hold(story, why, None, now)
                self._write(key, answer, still_ours)

    def renew_holds(self, decision: Decision, still_ours: Callable[[], None]) -> None:
        """Tells the held jobs that have heard nothing, or whose holds are about to expire, why they wait."""
        due: dict[str, tuple[datetime, Story]] = {}
        for key, story in self._held():
            answer = self._standings.answer_to(story)
            if answer is None or answer.expires_at is None:
                due[key] = wait_ends_at(story.latest_start, story.reply_keys[key]), story
            elif answer.expires_at - decision.at < _RENEW_WITHIN or answer.cluster != self._fallback_of(story):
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

    def hand_over(
        self,
        story: Story,
        cluster: str | None,
        reason: str,
        now: datetime,
        still_ours: Callable[[], None],
        *,
        may_start: bool = True,
    ) -> bool:
        """Gives a fleet's job to a cluster, or to none. False unless the job is sure not to start where it was."""
        key = self._standings.key_of(story)
        if key is None or not self._standings.is_surely_held(story):
            return False
        # A cluster that has yet to read the latest key could still say `start` under an earlier one.
        others = [other for other in story.reply_keys if other and other != key and self._has_a_hold(other, story)]
        if not all(self._write(other, self._refusal(story, other, now), still_ours) for other in others):
            return False
        where = {"given_to": cluster, "cluster": cluster if may_start else None}
        return self._write(key, self._hold(story, reason, None, now).model_copy(update=where), still_ours)

    def hold_unplaced(self, jobs: Iterable[tuple[Story, str]], now: datetime, still_ours: Callable[[], None]) -> None:
        """Tells a fleet's jobs why they have no cluster. Those whose holds still name one come first."""
        naming_one, uninformed = [], []
        for story, why in jobs:
            answer, reason = self._standings.answer_to(story), cut(why, _MAX_REASON_CHARACTERS)
            if answer and answer.given_to:
                naming_one.append((story, reason))
            elif (
                not (answer and answer.expires_at) or answer.reason != reason or answer.expires_at - now < _RENEW_WITHIN
            ):
                uninformed.append((answer.at if answer else story.last_heard_at, story, reason))
        uninformed.sort(key=lambda each: each[0])
        for story, reason in [*naming_one, *(each[1:] for each in uninformed)][:_MOST_WRITES]:
            self.hand_over(story, None, reason, now, still_ours)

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
                if key in self._answers and not self._has_a_hold(key, story):
                    continue
                job = self._waiting.get(story.job_id)
                if key not in waiting:
                    yield key, self._refusal(story, key, now)
                elif waiting[key] is story and job and job.steering is None:
                    yield from self._to_job_in_doubt(key, story, now)

    def _to_job_in_doubt(self, key: str, story: Story, now: datetime) -> Iterator[tuple[str, Answer]]:
        """Its wait may have ended by itself."""
        if story.is_in_a_fleet and story.reported_in:
            return  # its submitter has gone ahead, and reads no more
        why_barred, earlier = self._why_barred(story), self._standings.answer_to(story)
        if why_barred is None:
            reason = "let through unsteered, since Poolcast can no longer be sure that it has not started"
            yield key, self._go(story, "start", reason, None, now)
        elif earlier and earlier.cluster:
            yield key, self._hold(story, why_barred, None, now).model_copy(update={"taken_back_at": now})

    def _has_a_hold(self, key: str, story: Story) -> bool:
        answer = self._answers[key].answer if key in self._answers else None
        return answer is not None and answer.verdict == "hold" and answer.job_id == story.job_id

    def _why_withheld(self, story: Story, answer: Answer) -> str | None:
        """A job that is barred from this cluster may be held, or moved out of it, and keeps a `start` that it has."""
        earlier = self._standings.answer_to(story)
        has_it_already = earlier is not None and earlier.verdict == answer.verdict == "start"
        if answer.verdict == "hold" or answer.leaves_its_cluster or has_it_already:
            return None
        return self._why_barred(story)

    def _fallback_of(self, story: Story) -> str | None:
        """Where a held job may start if its hold runs out."""
        return None if self._why_barred(story) else self._board.cluster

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
        return self._answer(story, "hold", reason, now).model_copy(
            update={**times, "cluster": self._fallback_of(story)}
        )

    def _refusal(self, story: Story, key: str, now: datetime) -> Answer:
        refusal = self._answer(story, "refused", _why_refused(story, key), now)
        if not story.is_in_a_fleet:
            return refusal
        # A job that may have run stays its cluster's, which must record the run.
        earlier = self._standings.answer_to(story) if key == self._standings.key_of(story) else None
        may_have_run = story.started_at or self._standings.may_have_run_on_hold(story)
        given_to = earlier.given_to if earlier and may_have_run else None
        return refusal.model_copy(update={"cluster": None, "given_to": given_to})

    def _go(
        self, story: Story, verdict: Verdict, reason: str, destination: Destination | None, now: datetime
    ) -> Answer:
        assert story.submission
        deleting = tuple(sorted(name for name, cordon in self._cordons().items() if cordon is CordonState.DELETING))
        expires_at = now + LONGEST_SILENCE + timedelta(seconds=story.submission.grace_s) if verdict == "move" else None
        answer = self._answer(story, verdict, reason, now).sending_to(destination)
        return answer.model_copy(update={"avoid_nodes": deleting, "expires_at": expires_at})

    def _answer(self, story: Story, verdict: Verdict, reason: str, now: datetime) -> Answer:
        cluster, reason = self._board.cluster, cut(reason, _MAX_REASON_CHARACTERS)
        given_to = cluster if story.is_in_a_fleet else None
        return Answer(job_id=story.job_id, cluster=cluster, given_to=given_to, verdict=verdict, reason=reason, at=now)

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
