"""The queue as a source of work. It can close no node, so all that it knows of them is what submitters report."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Protocol

from catalog.sizes import Catalog
from scaling.config.clusters import QueueSettings
from scaling.model.decision import Action, Decision, Note
from scaling.model.jobs import Job, JobLocation
from scaling.model.nodes import CordonState
from scaling.model.reasons import ReasonCode
from scaling.model.records import JobFile
from scaling.workloads.queue.answering import AnswerBoard, Answering
from scaling.workloads.queue.fold import Story, fold
from scaling.workloads.queue.loss_memory import LossMemory
from scaling.workloads.queue.messages import Message
from scaling.workloads.queue.reading import SOURCE_NAME, Reading
from scaling.workloads.queue.shapes import Shapes
from scaling.workloads.queue.standing import Standings, StoredAnswer
from scaling.workloads.queue.upkeep import Upkeep, keys_only_in, with_their_keys
from scaling.workloads.queue.whereabouts import Share
from scaling.workloads.source import Report, SourceError, SourceMemory

ShareOf = Callable[[Sequence[Story], Mapping[str, StoredAnswer], datetime], Share]


class JobFiles(Protocol):
    def __call__(self, *, afresh: bool) -> list[JobFile]:
        """The stored messages. Without `afresh`, what has not changed may come from a cache."""


class QueueSource:
    """Lasts for one cycle."""

    name = SOURCE_NAME

    def __init__(
        self,
        settings: QueueSettings,
        catalog: Catalog,
        files: JobFiles,
        backlog: Callable[[], int],
        *,
        beside_kubernetes: bool = False,
        cordons: Callable[[], Mapping[str, CordonState]] = dict,
        board: AnswerBoard | None = None,
        default_wait: Callable[[Message], timedelta] = lambda _: timedelta(0),
        share: ShareOf | None = None,
        why_barred: Callable[[Story], str | None] = lambda _: None,
    ) -> None:
        """`backlog` counts the messages that are yet to be stored. `cordons` gives that of each machine of ours.

        `default_wait` is the longest that the configuration lets a job wait which says nothing of that itself.
        Over a fleet's log, `share` picks the jobs to report, and `why_barred` is as in `Answering`.
        """
        self._settings, self._shapes, self._beside_kubernetes = settings, Shapes(settings, catalog), beside_kubernetes
        self._files, self._backlog, self._cordons = files, backlog, cordons
        self._board, self._default_wait = board, default_wait
        # Set if the last reading found a submitter that waits for an answer.
        self._answering: Answering | None = None
        self._planned_for: set[tuple[str, JobLocation]] = set()
        self._share_of, self._why_barred = share, why_barred
        # These three are of the last reading.
        self._reading: Reading | None = None
        self.share: Share | None = None
        self.upkeep = Upkeep()

    def read(self, memory: SourceMemory, now: datetime) -> Report:
        losses = LossMemory(memory, now)
        deleted = losses.follow_deletions(self._cordons())
        stories, answers, problems = self._fetch(now)
        reading, share = self._read(stories, answers, now, deleted)
        # As in `in_use`, the queue is looked at before the table.
        if reading.has_put_off_an_expiry and not self._backlog():
            stories, answers, problems = self._fetch(now)
            reading, share = self._read(stories, answers, now, deleted, is_complete=True)
        report = reading.report()
        self._reading, self.share, self.upkeep = reading, share, _upkeep_after(reading, stories, share)
        asking = [story for story in (share.stories if share else stories) if story.all_reply_keys]
        self._answering = None
        if self._board and asking and answers is not None:
            self._answering = Answering(self._board, asking, answers, report, self._cordons, now, self._why_barred)
        self._planned_for = {(job.id, job.location) for job in report.jobs}
        running = {job.id for node in report.nodes.values() for job in node.occupancy.running}
        alarms = losses.alarms(reading.losses, live_jobs=running | {job.id for job in report.jobs})
        return replace(report, notes=(*report.notes, *alarms, *problems), memory=losses.memory())

    def job_of(self, story: Story) -> Job:
        assert self._reading, "a story comes from a reading"
        return self._reading.job_of(story)

    def in_use(self, nodes: Collection[str], now: datetime) -> Mapping[str, str]:
        # In this order, a message is always in one place or the other when we look.
        if self._backlog():
            return dict.fromkeys(nodes, "job messages are waiting to be read")
        stories, answers, _ = self._fetch(now, afresh=True)
        reading, _ = self._read(stories, answers, now, {})
        report = reading.report()
        for job in report.jobs:
            cannot_have_started = job.is_held and job.location is JobLocation.WAITING
            if (job.id, job.location) not in self._planned_for and not cannot_have_started:
                return dict.fromkeys(nodes, f"job {job.id} has come since the plan, and has not said where it runs")
        known = {name: report.nodes[name].occupancy for name in nodes if name in report.nodes}
        return {name: f"job {each.running[0].id} runs on it" for name, each in known.items() if each.running}

    def set_cordon(self, node: str, cordon: CordonState) -> bool:
        return True

    def evict(self, node: str) -> None:
        """Messages announce jobs only, so there is never anything to evict."""

    def tell(self, decision: Decision, report: Report, still_ours: Callable[[], None]) -> SourceMemory:
        if self._answering:
            self._answering.finish_moves(decision.at, still_ours)
            self._answering.renew_holds(decision, still_ours)
            self._answering.end_other_waits(self._backlog, still_ours)
        return report.memory

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> Mapping[str, str]:
        if self._answering is None:
            return dict.fromkeys(action.jobs, "its submitter waits for no answer")
        return self._answering.steer(action, now, still_ours)

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> Sequence[str]:
        if self._answering is None:
            return ()
        let_through = self._answering.let_through(now, still_ours)
        self._answering.end_other_waits(self._backlog, still_ours)
        return let_through

    def _fetch(
        self, now: datetime, *, afresh: bool = False
    ) -> tuple[list[Story], dict[str, StoredAnswer] | None, list[Note]]:
        """The jobs and their answers. If those cannot be read, other submitters' jobs are served all the same."""
        stories = fold(self._files(afresh=afresh), now)
        keys = {key for story in stories for key in story.all_reply_keys}
        if self._board is None:
            return stories, None, []
        try:
            return stories, self._board.read(keys), []
        except SourceError as error:
            if self._share_of:
                raise  # only the answers say in which cluster a fleet's job is
            text = f"cannot answer the submitters that wait, so their jobs are not steered: {error}"
            return stories, None, [Note(self.name, text, ReasonCode.HELD_TOO_LONG)]

    def _read(
        self,
        stories: list[Story],
        answers: Mapping[str, StoredAnswer] | None,
        now: datetime,
        deleted: Mapping[str, datetime],
        *,
        is_complete: bool = False,
    ) -> tuple[Reading, Share | None]:
        share = self._share_of(stories, answers or {}, now) if self._share_of else None
        reading = Reading(
            share.stories if share else stories,
            self._settings,
            self._shapes,
            now,
            beside_kubernetes=self._beside_kubernetes,
            deleted=deleted,
            is_complete=is_complete,
            standings=Standings(answers, now),
            default_wait=self._default_wait,
        )
        return reading, share


def _upkeep_after(reading: Reading, stories: Sequence[Story], share: Share | None) -> Upkeep:
    to_close, to_forget = reading.to_close, reading.to_forget
    if share:
        to_close, to_forget = share.closable(to_close), list(filter(share.may_forget, to_forget))
    return Upkeep(
        to_close=to_close,
        to_drop=reading.to_drop,
        dropped_keys=keys_only_in(reading.to_drop, stories),
        to_forget=with_their_keys(to_forget, stories),
    )
