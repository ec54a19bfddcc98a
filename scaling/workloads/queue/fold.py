"""What a job's messages add up to. The result is the same in whatever order and however often they came.

An id may be used again: a `submitted` or `started` that is dated after the last attempt's end begins a new attempt.
Intake gives every message a date.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from scaling.model.jobs import Ending
from scaling.model.records import Closure, HeardMessage, JobFile
from scaling.workloads.queue.messages import CLOCK_SKEW, Message, parent_of

_INSTANT = timedelta(microseconds=1)


class _Entry(NamedTuple):
    # Its `at`, unless it has none or that lies well ahead of when it was heard.
    order: datetime
    message: Message
    heard: HeardMessage


@dataclass(slots=True, kw_only=True)
class Story:
    """One attempt at a job."""

    job_id: str
    last_heard_at: datetime
    closure: Closure | None = None
    # Set for each attempt but the first.
    retried_at: datetime | None = None
    previous: "Story | None" = None
    is_latest: bool = True
    submission: Message | None = None
    submitted_at: datetime | None = None
    # Each key under which it was submitted, oldest first, with when. `None` stands for a submission without one.
    reply_keys: dict[str | None, datetime] = field(default_factory=dict)
    # By the same keys: when the submission was last repeated.
    last_submitted_at: dict[str | None, datetime] = field(default_factory=dict)
    # Other jobs that were submitted under this id meanwhile, by `Message.submitter`.
    rivals: dict[Hashable, Message] = field(default_factory=dict)
    # No report says which of the rivals it is about, so the attempt lasts until there has been an end for each.
    ends_awaited: int = 1
    # By user. One who repeats an end must not end somebody else's job.
    jobs_submitted: Counter[str] = field(default_factory=Counter)
    jobs_ended: Counter[str] = field(default_factory=Counter)
    started_at: datetime | None = None
    # Every node that was ever named: a gang's members may each report their own.
    node_names: set[str] = field(default_factory=set)
    # The cluster in which its submitter has said that it starts.
    reported_in: str | None = None
    ending: Ending | None = None
    ended_at: datetime | None = None
    # A message must be later than this to begin another attempt, and whether that is the time of a real end.
    until: datetime | None = None
    is_exact: bool = False
    entries: list[_Entry] = field(default_factory=list)
    # The copies that have reported.
    copies: list["Story"] = field(default_factory=list)

    @property
    def closed_at(self) -> datetime | None:
        return self.closure.at if self.closure else None

    @property
    def is_over(self) -> bool:
        return self.ending is not None or self.closure is not None

    @property
    def is_left_to_its_pods(self) -> bool:
        """It was closed because they had appeared, and no end has been reported since."""
        if self.closure is None or self.closure.is_exact or not self.entries:
            return False
        return not any(entry.message.is_an_end for entry in self.entries)

    @property
    def is_in_a_fleet(self) -> bool:
        return self.submission is not None and self.submission.fleet is not None

    @property
    def latest_start(self) -> datetime:
        """As far as its own messages tell."""
        submitted_at = self.submitted_at or self.last_heard_at
        return self.submission.latest_start(submitted_at) if self.submission else submitted_at

    @property
    def all_reply_keys(self) -> set[str]:
        """With those of its rivals."""
        return {entry.message.reply_key for entry in self.entries if entry.message.reply_key}

    def take(self, entry: _Entry) -> None:
        message, heard = entry.message, entry.heard
        # A submitter's clock may be fast, but nothing happens after it is reported.
        at = min(entry.order, heard.first_heard_at)
        self.last_heard_at = max(self.last_heard_at, heard.last_heard_at) if self.entries else heard.last_heard_at
        self.entries.append(entry)
        is_after_closure = self.closure is not None and heard.is_late
        if message.is_an_end:
            if self.ending is None and not is_after_closure:
                self._take_end(entry, at)
            return
        if self.until:
            self.until = max(self.until, entry.order)
        if message.event == "submitted":
            self._take_submission(message, at)
            self.reported_in = message.starting_in or self.reported_in
        elif not is_after_closure:
            self.started_at = self.started_at or at
            self.node_names.update(message.node_names)
            self.reported_in = message.cluster or self.reported_in

    def is_retried_by(self, entry: _Entry) -> bool:
        message = entry.message
        if self.until is None or message.is_an_end or entry.order <= self.until:
            return False
        # By two machines' clocks, a job that fails at once can seem to have ended before it began.
        is_awaited = (self.submission if message.event == "submitted" else self.started_at) is None
        return self.closure is not None or not is_awaited or entry.order - self.until > CLOCK_SKEW

    def needless_messages(self) -> list[HeardMessage]:
        """Those without which the job reads the same. Keep-alives and a reused id would add rows for ever."""
        alike: dict[str, list[HeardMessage]] = defaultdict(list)
        if self.closure:
            for entry in self.entries:
                alike[entry.message.event].append(entry.heard)
            return [heard for each in alike.values() for heard in each[:-1]]
        if len(self.entries) < 3 or any(entry.message.is_an_end for entry in self.entries):
            return []
        for entry in self.entries:
            alike[entry.message.essence()].append(entry.heard)
        # The first says when it happened, and the last when the job was heard of.
        return [heard for each in alike.values() for heard in each[1:-1]]

    def _take_submission(self, message: Message, at: datetime) -> None:
        if self.submission is None or message.submitter == self.submission.submitter:
            self.reply_keys.setdefault(message.reply_key, at)
            self.last_submitted_at[message.reply_key] = at
        if self.submission is None:
            self.submission, self.submitted_at = message, at
            self.jobs_submitted = Counter([message.user])
            return
        is_new_rival = message.submitter != self.submission.submitter and message.submitter not in self.rivals
        if is_new_rival:
            self.rivals[message.submitter] = message
            self.jobs_submitted[message.user] += 1
        # While the jobs wait, a repetition only keeps one alive. Later it may be a retry by one that has ended.
        if is_new_rival or self.started_at or self.jobs_ended[message.user]:
            self.ends_awaited = min(self.ends_awaited + 1, 1 + len(self.rivals))
        if not is_new_rival and self.jobs_ended[message.user]:
            self.jobs_ended[message.user] -= 1

    def _take_end(self, entry: _Entry, at: datetime) -> None:
        message = entry.message
        if self.jobs_ended[message.user] >= max(self.jobs_submitted[message.user], 1):
            return
        if message.user:
            self.jobs_ended[message.user] += 1
        self.ends_awaited -= 1
        if self.ends_awaited == 0:
            self.ending, self.ended_at = Ending(message.event), at
            self.until = self.until or entry.order
            self.is_exact = self.is_exact or (self.closure is None and entry.order == message.at)


def fold(files: Iterable[JobFile], now: datetime) -> list[Story]:
    """One story an attempt, with its copies inside it."""
    by_id: dict[str, list[Story]] = {}
    tops = []
    # A job's id is shorter than its copies'.
    for file in sorted(files, key=lambda file: len(file.job_id)):
        parent_id, index = parent_of(file.job_id) or ("", 0)
        parents = by_id.get(parent_id, ())
        stories = by_id[file.job_id] = attempts(file, now, parents)
        for story in stories:
            parent = _parent_among(parents, story) if parents and not story.submission else None
            # Indices may start at 0 or at 1.
            if parent and parent.submission and index <= parent.submission.count:
                parent.copies.append(story)
            else:
                tops.append(story)
    return tops


def attempts(file: JobFile, now: datetime, parents: Sequence[Story] = ()) -> list[Story]:
    """Oldest first. If the file is a copy's, `parents` are the attempts at the job that it is a copy of."""
    parents_retries = [each.retried_at for each in parents if each.retried_at]
    # A rival's copies report under the same ids as well.
    parent = parents[-1] if parents and not parents[-1].closure else None

    def new_attempt(retried_at: datetime | None) -> Story:
        story = Story(job_id=file.job_id, last_heard_at=now, retried_at=retried_at)
        if parent:
            story.ends_awaited, story.jobs_submitted = 1 + len(parent.rivals), parent.jobs_submitted
        _close_if_covered(story, file.closure)
        return story

    stories = [new_attempt(None)]
    for entry in _in_order(map(_entry, file.messages)):
        story = stories[-1]
        began = story.entries[0].order if story.entries else story.until
        if story.is_retried_by(entry) or (began and any(began < at <= entry.order for at in parents_retries)):
            story.is_latest = False
            stories.append(new_attempt(entry.order))
            stories[-1].previous = story
        stories[-1].take(entry)
    return stories


def _in_order(entries: Iterable[_Entry]) -> Iterator[_Entry]:
    """By date. The queue's clock has whole seconds, and a script reports a failure and retries within one.

    So where messages share their date with an end, they come before it, unless the attempt has had their like.
    """
    ordered = sorted(entries, key=lambda each: (each.order, each.message.event != "submitted", each.heard.text))
    since_last_end: list[Message] = []
    for _, group in groupby(ordered, attrgetter("order")):
        together = list(group)
        ends = [each for each in together if each.message.is_an_end]
        others = [each for each in together if not each.message.is_an_end]
        if not ends:
            yield from others
            since_last_end += [each.message for each in others]
        elif any(_is_retry(each.message, ends[0].message, since_last_end) for each in others):
            yield from ends
            yield from (each._replace(order=each.order + _INSTANT) for each in others)
            since_last_end = [each.message for each in others]
        else:
            yield from others
            yield from ends
            since_last_end = []


def _is_retry(message: Message, end: Message, earlier: Sequence[Message]) -> bool:
    """For a message with the same date as the end. `earlier` are the attempt's other messages."""
    if message.event == "submitted" and message.first_submitted_at:
        return True  # it says so itself, which holds even once the earlier attempts' messages have been dropped
    if message.event == "started":
        is_another_member = any(each.nodes > 1 for each in earlier)
        # A script may send a keep-alive after its last step, and would have sent `submitted` for another run.
        was_submitted = any(each.event == "submitted" for each in earlier)
        was_said_before = any(each.essence() == message.essence() for each in earlier)
        if is_another_member or (end.event == "finished" and was_submitted and was_said_before):
            return False
    return any(each.event == message.event for each in earlier)


def _close_if_covered(story: Story, closure: Closure | None) -> None:
    """All attempts up to a closure have their runs stored, so they can be read as one."""
    if closure and (story.retried_at is None or story.retried_at <= closure.until):
        story.closure, story.until, story.is_exact = closure, closure.until, closure.is_exact


def _parent_among(parents: Sequence[Story], copy: Story) -> Story | None:
    began = copy.entries[0].order if copy.entries else None
    parent = next(
        (each for each in parents[::-1] if began and each.retried_at and each.retried_at <= began), parents[0]
    )
    # A copy that is tried again after its job has ended stands alone.
    return None if copy.retried_at and parent.until and copy.retried_at > parent.until else parent


@lru_cache(maxsize=20_000)
def _parsed(text: str) -> Message:
    return Message.model_validate_json(text)


def _entry(heard: HeardMessage) -> _Entry:
    message = _parsed(heard.text)
    order = message.at if message.at and message.at <= heard.first_heard_at + CLOCK_SKEW else heard.first_heard_at
    return _Entry(order, message, heard)
