"""From jobs' stories to demand, occupancy and history."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.config.clusters import QueueSettings
from scaling.model.decision import Note
from scaling.model.jobs import Ending, Job, JobLocation, JobRun, RunningJob, Shape
from scaling.model.nodes import Occupancy
from scaling.model.placement import INFLEXIBLE, Flexibility, Steering
from scaling.model.pools import MAX_NODES_PER_CLUSTER
from scaling.model.reasons import ReasonCode
from scaling.model.records import Closure, HeardMessage
from scaling.model.resources import Resources
from scaling.workloads.queue.answers import KEEP_ALIVE_EVERY
from scaling.workloads.queue.fold import Story
from scaling.workloads.queue.messages import Message, parent_of
from scaling.workloads.queue.shapes import Shapes
from scaling.workloads.queue.standing import Standings
from scaling.workloads.source import NodeReport, Report

SOURCE_NAME = "queue"
# Ends the id of the waiting job that stands in for a moving job's next attempt.
NEXT_ATTEMPT = "/next"
# Longer than a function may run. A handler that saw no tombstone has stored its row by then, and stragglers are in.
_STRAGGLER_TIME = timedelta(minutes=10)
# Beside Kubernetes, a job that has just been announced may be starting outside it. Later it is taken to wait for pods.
_MAY_BE_STARTING_FOR = timedelta(minutes=15)
_LEAST_OVERRUN = timedelta(minutes=10)
_UNKNOWN_SHAPE = Shape(resources=Resources(pods=1))
# Linux, then Windows. Any other name, an address say, does not tell which machine is meant.
_AKS_NODE_NAME = re.compile(r"aks-[a-z0-9]+-\d+-vms(s[0-9a-z]{6}|\d+)|aks[a-z0-9]{7,12}")


class Reading:
    def __init__(
        self,
        stories: Iterable[Story],
        settings: QueueSettings,
        shapes: Shapes,
        now: datetime,
        *,
        beside_kubernetes: bool,
        deleted: Mapping[str, datetime],
        is_complete: bool,
        standings: Standings,
        default_wait: Callable[[Message], timedelta],
    ) -> None:
        """`deleted` has the nodes that Poolcast has lately deleted, each with about when.

        Unless the stories are known to be complete, no job expires: after an outage its keep-alive may still be queued.
        """
        self._is_complete = is_complete
        self.has_put_off_an_expiry = False
        self._settings, self._shapes, self._now = settings, shapes, now
        self._beside_kubernetes, self._deleted = beside_kubernetes, deleted
        self._standings, self._default_wait = standings, default_wait
        self._jobs: list[Job] = []
        self._runs: list[JobRun] = []
        self._notes: list[Note] = []
        self._running: dict[str, list[RunningJob]] = defaultdict(list)
        self._last_busy: dict[str, datetime] = {}
        # About jobs that have just lost their nodes, or their claim to them.
        self.losses: list[Note] = []
        # Once the report's runs are stored: the jobs to close, those whose rows can go, and single rows that can.
        self.to_close: dict[str, Closure] = {}
        self.to_forget: list[str] = []
        self.to_drop: dict[str, list[HeardMessage]] = {}
        needed = set()
        for story in stories:
            family = [each.job_id for each in (*story.copies, story)]
            for each in (*story.copies, story):
                self._drop_needless_messages(each)
            if self._read(story):
                self.to_forget += family
            else:
                needed.update(family)
        self.to_forget = [job_id for job_id in dict.fromkeys(self.to_forget) if job_id not in needed]

    def report(self) -> Report:
        nodes = {
            name: NodeReport(
                occupancy=Occupancy(running=tuple(self._running.get(name, ())), last_busy_at=self._last_busy.get(name))
            )
            for name in self._running.keys() | self._last_busy.keys()
        }
        return Report(jobs=tuple(self._jobs), nodes=nodes, runs=tuple(self._runs), notes=tuple(self._notes))

    def job_of(self, story: Story) -> Job:
        """What any attempt asks for, whether or not it is in the report."""
        return self._job(story, story, 1, JobLocation.WAITING)

    def _read(self, story: Story) -> bool:
        """Says whether the rows of the attempt and of its copies can go."""
        for each in (story, *story.copies):
            self._fail_if_its_nodes_were_deleted(each, story)
        if story.rivals and not story.is_over:
            text = "was submitted as more than one job; their nodes are kept until each has reported an end"
            self._notes.append(Note(story.job_id, text))
        for copy in story.copies:
            if story.is_over and not copy.is_over:
                copy.ending, copy.ended_at = story.ending or Ending.CANCELLED, story.ended_at or self._now
                copy.until, copy.is_exact = story.until, story.is_exact
            self._follow(copy, story)
        unreported = (story.submission.count if story.submission else 1) - len({each.job_id for each in story.copies})
        family = [story, *story.copies]
        if story.is_over or story.started_at:
            self._follow(story, story, max(unreported, 0))
        elif unreported > 0 and story.submission and not self._wait(story, story.submission, unreported, family):
            return all(copy.closure for copy in story.copies)
        if unreported <= 0 and not story.is_over and all(copy.is_over for copy in story.copies):
            self._close(story, max(story.copies, key=lambda copy: copy.until or self._now))
        # A copy whose parent has not been heard of is kept for it, or the parent would count it as waiting.
        orphan = story.submission is None and story.ending and parent_of(story.job_id)
        keep = self._settings.expire_after if orphan else _STRAGGLER_TIME
        return all(
            each.closed_at and self._now - max(each.closed_at, _last_late(each) or each.closed_at) >= keep
            for each in family
        )

    def _wait(self, story: Story, submission: Message, copies: int, family: list[Story]) -> bool:
        """False once it has expired."""
        silent_since = max(*(each.last_heard_at for each in family), submission.not_before or story.last_heard_at)
        standing = self._standings.of_waiting(story)
        # The time for which Poolcast may keep a job waiting is not held against its submitter.
        due_at = max(silent_since, standing.kept_until or silent_since)
        if story.submitted_at and not standing.is_told_to_start:
            due_at = max(due_at, submission.latest_start(story.submitted_at, self._default_wait(submission)))
        expires_at, location = due_at + self._settings.expire_after, JobLocation.UNREPORTED
        if standing.free_since is None:
            expires_at, location = max(expires_at, silent_since + 2 * KEEP_ALIVE_EVERY), JobLocation.WAITING
        elif not self._beside_kubernetes:
            # It may start at any time while it waits, and never say so.
            expires_at += timedelta(seconds=submission.expected_runtime_s or 0)
        elif self._now - max(filter(None, (standing.free_since, submission.not_before))) >= _MAY_BE_STARTING_FOR:
            location = JobLocation.WAITING
        if self._now < expires_at:
            self._jobs.append(self._job(story, story, copies, location, standing.steering))
            return True
        if not self._is_complete:
            self.has_put_off_an_expiry = True
            return True
        text = f"expired: it was last heard of at {silent_since:%Y-%m-%d %H:%M} UTC"
        if self._beside_kubernetes:
            self._notes.append(Note(story.job_id, text))
        else:
            text += ", and no node is kept for it any more; if it runs, send `started` with its nodes"
            self.losses.append(Note(story.job_id, text, ReasonCode.PROTECTION_ENDED))
        if all(copy.closure for copy in story.copies):
            # No tombstone, so that a job that is heard of after all counts again.
            self._runs.append(self._run(story, story, Ending.EXPIRED, expires_at))
        return False

    def _follow(self, story: Story, parent: Story, copies: int = 1) -> None:
        """A job, or a copy of `parent`, that has started or ended."""
        if story.ending and story.ended_at:
            # An end that a fast clock has dated would keep its nodes from being idle until that date.
            for name in story.node_names if story.ended_at <= self._now else ():
                self._last_busy[name] = max(self._last_busy.get(name, story.ended_at), story.ended_at)
            complete = (parent.submission and story.started_at) or not story.is_latest
            if not story.closure and (complete or self._now - story.last_heard_at >= _STRAGGLER_TIME):
                self._runs += [self._run(story, parent, story.ending, story.ended_at)] if copies else []
                self._close(story, story)
        elif story.started_at and not story.closure:
            self._occupy(story, parent, story.started_at, copies)

    def _close(self, story: Story, last: Story) -> None:
        """A job of several copies ends with the last of them."""
        until, known = last.until or self._now, self.to_close.get(story.job_id)
        if known is None or known.until < until:
            copies = story.submission.count if story.submission else 1
            self.to_close[story.job_id] = Closure(at=self._now, until=until, is_exact=last.is_exact, copies=copies)

    def _drop_needless_messages(self, story: Story) -> None:
        """Only old ones go, since an end that is still on its way could fall between two that look alike."""
        for heard in story.needless_messages():
            if self._now - heard.first_heard_at >= _STRAGGLER_TIME:
                self.to_drop.setdefault(story.job_id, []).append(heard)

    def _fail_if_its_nodes_were_deleted(self, story: Story, parent: Story) -> None:
        """A job that starts on a node after its last check goes with it, and can then report nothing."""
        lost = sorted(story.node_names & self._deleted.keys())
        if not lost or story.started_at is None or story.is_over:
            return
        text = f"started on {lost[0]} while that node was being deleted"
        nodes_to_report = parent.submission.nodes if parent.submission else 1
        if len(lost) < max(len(story.node_names), nodes_to_report):
            text += "; it keeps its other nodes until it reports an end"
            self._notes.append(Note(story.job_id, text, ReasonCode.JOB_LOST))
            return
        story.ending, story.ended_at = Ending.FAILED, max(story.started_at, self._deleted[lost[0]])
        # Whatever its submitter sends after its last message is a retry.
        story.until, story.is_exact = story.entries[-1].order, True
        self.losses.append(Note(story.job_id, f"{text}, and has failed; submit it again", ReasonCode.JOB_LOST))

    def _occupy(self, story: Story, parent: Story, started_at: datetime, copies: int) -> None:
        job = self._job(story, parent, copies, JobLocation.UNLOCATED)
        named = set(filter(_AKS_NODE_NAME.fullmatch, story.node_names))
        running = RunningJob(
            id=job.id,
            shape=job.shape,
            started_at=started_at,
            submitted_at=parent.submitted_at,
            name=job.name,
            user=job.user,
            team=job.team,
            expected_runtime_s=job.expected_runtime_s,
            checkpoint_s=job.checkpoint_s,
            source=SOURCE_NAME,
            flexibility=job.flexibility,
            gang=job.id if job.shape.nodes > 1 else None,
        )
        missing = job.shape.nodes * copies - len(named)
        if job.flexibility.movable and missing <= 0:
            running = self._as_movable(running, job, parent)
        for name in named:
            self._running[name].append(running)
        if missing > 0:
            self._jobs.append(replace(job, shape=replace(job.shape, nodes=1), count=missing, not_before=None))
        for name in sorted(story.node_names - named)[:1]:
            self._notes.append(Note(job.id, f"reported the node {name}, which is not the name of an AKS node"))
        expected = timedelta(seconds=job.expected_runtime_s or 0)
        allowed = expected + max(expected, _LEAST_OVERRUN) if expected else self._settings.overdue_after
        if self._now - story.last_heard_at > allowed:
            since = f"{story.last_heard_at:%Y-%m-%d %H:%M} UTC"
            text = f"is overdue: silent since {since}; it keeps its nodes until it reports its end"
            self._notes.append(Note(job.id, text, ReasonCode.JOB_OVERDUE))

    def _as_movable(self, running: RunningJob, job: Job, story: Story) -> RunningJob:
        """A job that has been told to move keeps its nodes until it reports its end, and its next room meanwhile."""
        assert story.submission
        answer = self._standings.answer_to(story)
        if self._standings.key_of(story) is None:
            return replace(running, immovable_because="it has no `reply_key`, so its submitter cannot be told to move")
        if answer is None or answer.verdict == "refused" or story.rivals:
            return running
        if answer.verdict != "move":
            return replace(running, steering=Steering(admitted_to=answer.destination), grace_s=story.submission.grace_s)
        if answer.expires_at and answer.expires_at <= self._now:
            return replace(running, immovable_because="its submitter has not acted on an earlier move")
        if answer.leaves_its_cluster:
            return running  # the other cluster keeps the room
        steering = Steering(admitted_to=answer.destination)
        self._jobs.append(
            replace(job, id=job.id + NEXT_ATTEMPT, work_id=job.id, location=JobLocation.WAITING, steering=steering)
        )
        return running

    def _job(
        self, story: Story, parent: Story, copies: int, location: JobLocation, steering: Steering | None = None
    ) -> Job:
        submission = parent.submission or Message(job_id=story.job_id)
        return Job(
            id=story.job_id,
            shape=self._shapes.of(submission) if parent.submission else _UNKNOWN_SHAPE,
            submitted_at=parent.submitted_at or story.last_heard_at,
            count=copies,
            name=submission.name,
            user=submission.user,
            team=getattr(submission, self._settings.team_field),
            source=SOURCE_NAME,
            priority=submission.priority,
            location=location,
            not_before=submission.not_before,
            expected_runtime_s=submission.expected_runtime_s,
            checkpoint_s=submission.checkpoint_s or None,
            flexibility=_flexibility(submission, parent.submitted_at),
            steering=steering,
        )

    def _run(self, story: Story, parent: Story, ending: Ending, ended_at: datetime) -> JobRun:
        job = self._job(story, parent, 1, JobLocation.WAITING)
        return JobRun(
            id=job.id,
            source=SOURCE_NAME,
            ending=ending,
            ended_at=ended_at,
            submitted_at=parent.submitted_at,
            # A start that is dated after the end says nothing of how long the job ran.
            started_at=story.started_at if story.started_at and story.started_at <= ended_at else None,
            name=job.name,
            user=job.user,
            team=job.team,
            resources=job.shape.resources,
            nodes=job.shape.nodes,
            node_names=tuple(sorted(story.node_names))[:MAX_NODES_PER_CLUSTER],
            expected_runtime_s=job.expected_runtime_s,
        )


def _flexibility(submission: Message, submitted_at: datetime | None) -> Flexibility:
    first = submission.first_submitted_at
    if submission.max_wait_s is None and not (submission.deadline or submission.movable or first):
        return INFLEXIBLE
    return Flexibility(
        max_wait_s=submission.max_wait_s,
        deadline=submission.deadline,
        movable=submission.movable,
        first_submitted_at=min(first, submitted_at) if first and submitted_at else None,
    )


def _last_late(story: Story) -> datetime | None:
    """An end that came after the closure may have overtaken a new attempt's other messages, and waits for them."""
    return max((each.heard.last_heard_at for each in story.entries if each.heard.is_late), default=None)
