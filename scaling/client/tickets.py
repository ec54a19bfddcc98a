"""A submitter's side of the answers: waiting for one, and going on without it if the app has stopped."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from time import monotonic, sleep
from typing import Any

from azure.core.exceptions import AzureError, ClientAuthenticationError

from catalog.errors import InputError
from scaling.workloads.queue.answers import KEEP_ALIVE_EVERY, Answer, answer_blob, release_blob, wait_ends_at
from scaling.workloads.queue.messages import CLOCK_SKEW, Message, new_reply_key

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 15
_FORBIDDEN = 403


def utc_now() -> datetime:
    return datetime.now(UTC)


class Ticket:
    """One attempt at a job whose submitter waits to be told when and where. `JobClient.request` makes it."""

    def __init__(
        self,
        fields: Mapping[str, Any],
        send: Callable[[Mapping[str, Any]], None],
        read: Callable[[str], bytes | None],
        now: Callable[[], datetime] = utc_now,
    ) -> None:
        """`fields` are those of its `submitted` message. `read` gives a blob of `answers`, if it exists."""
        self.reply_key: str = fields.get("reply_key") or new_reply_key()
        self._fields = {**fields, "reply_key": self.reply_key}
        self._message = Message.checked(self._fields)
        self._send, self._read, self._now = send, read, now
        self._submitted_at = self._sent_at = now()
        self.first_submitted_at = self._message.first_submitted_at or self._submitted_at
        # The latest that has been read, such as a hold with its reason.
        self.answer: Answer | None = None
        self._has_given_up = False

    def submit(self) -> None:
        self._send(self._fields)
        self._sent_at = self._now()

    def wait(self, timeout_s: float | None = None, on_hold: Callable[[Answer], None] | None = None) -> Answer:
        """Returns the answer `start`. Raises `InputError` if the job is refused, and `TimeoutError`.

        The job is still submitted after a timeout, so wait again or report it as cancelled.
        """
        reason = None

        def look() -> Answer | None:
            nonlocal reason
            start = self.poll()
            if start is None and on_hold and self.answer and self.answer.reason != reason:
                reason = self.answer.reason
                on_hold(self.answer)
            return start

        answer = _until_answered(look, timeout_s)
        if answer is None:
            raise TimeoutError(f"job {self._message.job_id} is still held after {timeout_s:g} s")
        return answer

    def poll(self) -> Answer | None:
        """One look, for a submitter with a loop of its own: the answer `start`, or `None` while the job is held."""
        if self._has_given_up:
            return self.answer
        # The time comes first, so that a process which is held up between the two does not act on an old hold.
        now = self._now()
        is_current, answer = self.refresh(), self.answer
        if answer and answer.verdict == "refused":
            raise InputError(f"job {answer.job_id} was refused: {answer.reason}")
        if answer and answer.verdict != "hold":
            return answer
        # A fleet's job may have gone elsewhere since a hold was read, so only a current one says where it may start.
        knows_where = not self._message.fleet or (is_current and answer and answer.cluster)
        if knows_where and now >= self._end_of_wait():
            return self._give_up("its time has come, and Poolcast has said nothing more")
        if knows_where and answer is None and self._is_released():
            return self._give_up("let through unsteered by `poolcast release`")
        if self._is_time_to_repeat(now):
            try:
                self.submit()
            except AzureError as error:
                _raise_unless_passing(error)
        return None

    def wait_for_move(self, timeout_s: float | None = None) -> Answer | None:
        """For a movable job that runs: the answer `move`, or `None` after the timeout. With 0 it looks once."""
        return _until_answered(self._move, timeout_s)

    def resubmit(self, *, evicted: bool = False) -> "Ticket":
        """Call it once the job has stopped, for a move or by an eviction. It frees its nodes, and is placed afresh."""
        end = "failed" if evicted else "cancelled"
        self._send({"event": end, **{name: self._fields.get(name) for name in ("job_id", "cluster", "fleet", "user")}})
        fields = {**self._fields, "reply_key": None, "first_submitted_at": self.first_submitted_at}
        ticket = Ticket(fields, self._send, self._read, self._now)
        ticket.submit()
        return ticket

    def refresh(self) -> bool:
        """Reads `answer` again, and says whether there was one to be read."""
        answer = Answer.parse(self._blob(answer_blob(self.reply_key)) or b"")
        if answer and answer.job_id != self._message.job_id:
            raise InputError("reply_key: it is another job's; make up a new one for each attempt")
        self.answer = answer or self.answer
        return answer is not None

    def _end_of_wait(self) -> datetime:
        if self.answer and self.answer.expires_at:
            return self.answer.expires_at
        return wait_ends_at(self._message.latest_start(self._submitted_at), self._submitted_at)

    def _is_time_to_repeat(self, now: datetime) -> bool:
        """A job whose `start` was taken back keeps its nodes, and its cluster, until it says that it still waits."""
        taken_back_at = self.answer.taken_back_at if self.answer else None
        if taken_back_at and self._sent_at <= taken_back_at + 2 * CLOCK_SKEW < now:
            return True
        return now - self._sent_at >= KEEP_ALIVE_EVERY

    def _move(self) -> Answer | None:
        self.refresh()
        answer = self.answer
        if answer and answer.verdict == "move" and answer.expires_at and self._now() < answer.expires_at:
            return answer
        return None

    def _is_released(self) -> bool:
        released_at = self._blob(release_blob(self._message.cluster))
        # Storage's clock has whole seconds.
        submitted_at = self._submitted_at.replace(microsecond=0)
        return released_at is not None and datetime.fromisoformat(released_at.decode()) >= submitted_at

    def _give_up(self, reason: str) -> Answer | None:
        """A submission with no key takes back the promise to wait, so no node that the job may be on is deleted.

        While storage is down that cannot be said, and the wait goes on.
        """
        job_id, cluster, fields = self._message.job_id, self._message.cluster, {**self._fields, "reply_key": None}
        if self._message.fleet and self.answer:
            cluster = fields["starting_in"] = self.answer.cluster
        try:
            self._send(fields)
        except AzureError as error:
            _raise_unless_passing(error)
            return None
        self.answer = Answer(job_id=job_id, cluster=cluster, verdict="start", reason=reason, at=self._now())
        self._has_given_up = True
        return self.answer

    def _blob(self, name: str) -> bytes | None:
        try:
            return self._read(name)
        except AzureError as error:
            _raise_unless_passing(error)
            return None


def _raise_unless_passing(error: AzureError) -> None:
    """A wait of days outlasts an outage of storage, but a missing right must be seen at once."""
    if isinstance(error, ClientAuthenticationError) or getattr(error, "status_code", None) == _FORBIDDEN:
        raise error


def _until_answered(look: Callable[[], Answer | None], timeout_s: float | None) -> Answer | None:
    ends_at = monotonic() + (float("inf") if timeout_s is None else timeout_s)
    pause_s = _FIRST_PAUSE_S
    while True:
        answer, left_s = look(), ends_at - monotonic()
        if answer or left_s <= 0:
            return answer
        sleep(min(pause_s, left_s))
        pause_s = min(pause_s * 1.5, _LONGEST_PAUSE_S)
