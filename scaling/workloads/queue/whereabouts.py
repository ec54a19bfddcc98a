"""Which cluster has an attempt at a fleet's job, and whose task it is to see it out.

A fleet has one log of messages, which its step and all its clusters read. An attempt is in the cluster that its answer
is `given_to`. That changes only by compare-and-swap on the answer, so of one cluster's `start` and a handover to
another at most one is ever written.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from scaling.model.records import Closure
from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.reading import SOURCE_NAME
from scaling.workloads.queue.standing import Standings, StoredAnswer


def fleet_key(job_id: str) -> str:
    return f"{SOURCE_NAME}/{job_id}"


class Whereabouts:
    def __init__(self, answers: Mapping[str, StoredAnswer], home: str, now: datetime) -> None:
        self.answers, self.standings, self._home = answers, Standings(answers, now), home

    def given_to(self, story: Story) -> str | None:
        answer = self.standings.answer_to(story) or self.standings.move_before(story)
        return answer.given_to if answer else None

    def started_in(self, story: Story) -> str | None:
        """Where it has been told to start, or may have started. For attempts that are closed, where the last ran."""
        if story.closure:
            return story.closure.cluster
        if story.reported_in:
            return story.reported_in
        if story.started_at:
            # Some cluster must record the run of a job that has started unasked, and has not said where.
            return self.given_to(story) or self._ran_before(story) or self._home
        if story.ending:
            answer = self.standings.answer_to(story)
            was_free = answer is not None and (answer.verdict != "hold" or self.standings.may_have_run_on_hold(story))
            return self.given_to(story) if was_free else None
        return None if self.standings.is_surely_held(story) else self.given_to(story)

    def last_ran_in(self, story: Story) -> str | None:
        """Where the work that this attempt goes on from was done."""
        is_another_job = story.submission is not None and story.submission.first_submitted_at is None
        return None if is_another_job else self._ran_before(story)

    def keeper(self, story: Story) -> str | None:
        """The cluster that reports it, records its run and closes it. The fleet step sees to one that has none."""
        return self.started_in(story) or (None if story.is_over else self.given_to(story))

    def _ran_before(self, story: Story) -> str | None:
        if story.previous is None:
            return None
        return self.started_in(story.previous) or self.last_ran_in(story.previous)


class Share:
    """The attempts in a fleet's log that one cluster, or the step, sees to.

    A job's attempts may be in different clusters, and closing one closes all before it. So they take turns.
    """

    def __init__(self, everything: Sequence[Story], whereabouts: Whereabouts, is_ours: Callable[[Story], bool]) -> None:
        self.everything, self.whereabouts = everything, whereabouts
        self.stories: list[Story] = []
        # By job: the end of its first attempt whose run another has yet to record.
        self._awaited: dict[str, datetime] = {}
        self._needed_by_others: set[str] = set()
        for story in everything:
            if is_ours(story):
                if not (story.ending and story.job_id in self._awaited):
                    self.stories.append(story)
                continue
            if story.is_latest or not story.closure:
                self._needed_by_others.add(story.job_id)
            if story.until and not story.closure:
                self._awaited.setdefault(story.job_id, story.until)

    def closable(self, closures: Mapping[str, Closure]) -> dict[str, Closure]:
        """Those whose turn it is, each with where its job last ran. That outlasts the job's messages."""
        allowed = {
            job_id: closure
            for job_id, closure in closures.items()
            if job_id not in self._awaited or closure.until < self._awaited[job_id]
        }
        for story in self.stories:
            closure = allowed.get(story.job_id)
            if closure and (story.retried_at is None or story.retried_at <= closure.until):
                ran_in = self.whereabouts.started_in(story) or self.whereabouts.last_ran_in(story)
                allowed[story.job_id] = replace(closure, cluster=ran_in)
        return allowed

    def may_forget(self, job_id: str) -> bool:
        return job_id not in self._needed_by_others and job_id not in self._awaited
