"""The two triggers that `host` plays. Each finds what is due for its function; the host decides when to ask."""

import base64
import heapq
import itertools
import logging
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self

from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.functions.queue import QueueMessage
from azure.functions.timer import TimerRequest
from azure.storage.queue import QueueMessage as StoredMessage
from azure.storage.queue import QueueServiceClient

from catalog.errors import InputError
from scaling.sandbox.cron import Cron

Invoke = Callable[[object], bool]  # calls the function, and says whether it returned without raising
DueAt = Callable[[str, str], datetime | None]

logger = logging.getLogger(__name__)
# The real host hides a message for this long while it works on it.
_LEASE = timedelta(minutes=10)
# Storage's clock knows nothing of ours, so a message that waits by ours must stay hidden for the whole run.
_LEASE_ON_OUR_CLOCK = timedelta(days=6)


class TimerTrigger:
    def __init__(self, cron: Cron, invoke: Invoke, now: Callable[[], datetime], *, run_on_startup: bool) -> None:
        self._cron, self._invoke, self._now = cron, invoke, now
        first_tick = cron.next_after(now())
        self.next_tick = now() if run_on_startup else first_tick

    def fire_if_due(self) -> bool:
        """However many ticks were missed, the function runs once. A failure is not retried."""
        now = self._now()
        if now < self.next_tick:
            return False
        self._invoke(TimerRequest(past_due=self._cron.next_after(self.next_tick) <= now))
        self.next_tick = self._cron.next_after(self._now())
        return True


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueTriggerSettings:
    batch_size: int
    # The next batch is fetched once no more messages than this are being handled.
    new_batch_threshold: int
    base64_encoded: bool
    retry_after: timedelta
    max_dequeue_count: int
    max_polling_interval: timedelta

    @classmethod
    def read(cls, host_settings: Mapping[str, Any]) -> Self:
        """From the content of host.json, with the real host's defaults."""
        queues = host_settings.get("extensions", {}).get("queues", {})
        encoding = str(queues.get("messageEncoding", "base64")).lower()
        if encoding not in ("base64", "none"):
            raise _bad_setting("messageEncoding", encoding, "base64 or none")
        batch_size = _count(queues, "batchSize", default=16, most=32)
        return cls(
            batch_size=batch_size,
            new_batch_threshold=_count(queues, "newBatchThreshold", default=batch_size // 2, least=0, most=1000),
            base64_encoded=encoding == "base64",
            retry_after=_time_span(queues, "visibilityTimeout", "00:00:00"),
            max_dequeue_count=_count(queues, "maxDequeueCount", default=5, most=2**31 - 1),
            max_polling_interval=_time_span(queues, "maxPollingInterval", "00:01:00"),
        )


@dataclass(slots=True)
class Delivery:
    stored: StoredMessage
    body: bytes
    inserted_at: datetime | None
    attempt: int


class QueueTrigger:
    """A received message stays in storage, hidden, until its function has succeeded or it has been poisoned."""

    def __init__(
        self,
        name: str,
        service: QueueServiceClient,
        settings: QueueTriggerSettings,
        invoke: Invoke,
        now: Callable[[], datetime],
        due_at: DueAt | None,
    ) -> None:
        self.name = name
        self.is_poison = name.endswith("-poison")
        self.poisoned = 0
        self._queue = service.get_queue_client(name)
        self._poison_queue = service.get_queue_client(f"{name}-poison")
        self._settings, self._invoke, self._now, self._due_at = settings, invoke, now, due_at
        self._held: list[tuple[datetime, int, Delivery]] = []
        self._order = itertools.count()
        self._lock = threading.Lock()  # a batch is delivered on several threads

    def receive(self, *, real_time: bool) -> bool:
        """Fetch one batch in one call. True if it was full, so that there may be more."""
        real_time = real_time and self._due_at is None
        lease = _LEASE + self._settings.retry_after if real_time else _LEASE_ON_OUR_CLOCK
        pages = self._queue.receive_messages(
            messages_per_page=self._settings.batch_size, visibility_timeout=int(lease.total_seconds())
        ).by_page()
        try:
            batch = list(next(pages, ()))
        except ResourceNotFoundError:
            return False  # the real host, too, waits for a queue to appear
        for stored in batch:
            self._accept(stored, stored.inserted_on if real_time else self._now())
        return len(batch) == self._settings.batch_size

    def next_due(self) -> datetime | None:
        with self._lock:
            return self._held[0][0] if self._held else None

    def take_due(self) -> Delivery | None:
        with self._lock:
            return heapq.heappop(self._held)[2] if self._held and self._held[0][0] <= self._now() else None

    def deliver(self, delivery: Delivery) -> None:
        stored = delivery.stored
        message = QueueMessage(  # type: ignore[no-untyped-call]
            id=stored.id,
            body=delivery.body,
            dequeue_count=delivery.attempt,
            insertion_time=delivery.inserted_at,
            expiration_time=stored.expires_on,
            time_next_visible=stored.next_visible_on,
            pop_receipt=stored.pop_receipt,
        )
        if self._invoke(message):
            self._delete(stored)
        elif delivery.attempt >= self._settings.max_dequeue_count and not self.is_poison:
            self._poison(stored)
        else:
            delivery.attempt += 1
            # A poison queue has none of its own: there a message comes back, slowly, for as long as it fails.
            self._hold(delivery, self._now() + (_LEASE if self.is_poison else self._settings.retry_after))

    def release(self) -> None:
        while self._held:
            stored = self._held.pop()[2].stored
            with _unless_gone():
                self._queue.update_message(stored, visibility_timeout=0)

    def _accept(self, stored: StoredMessage, inserted_at: datetime | None) -> None:
        text = stored.content or ""
        try:
            body = base64.b64decode(text, validate=True) if self._settings.base64_encoded else text.encode()
        except ValueError:
            logger.error("Message %s of %s is not base64, as host.json says it should be", stored.id, self.name)
            if not self.is_poison:
                self._poison(stored)
            return
        due = self._due_at(self.name, body.decode(errors="replace")) if self._due_at else None
        self._hold(Delivery(stored, body, inserted_at, stored.dequeue_count or 1), due or self._now())

    def _hold(self, delivery: Delivery, until: datetime) -> None:
        with self._lock:
            heapq.heappush(self._held, (until, next(self._order), delivery))

    def _poison(self, stored: StoredMessage) -> None:
        logger.warning("Moving message %s to %s-poison", stored.id, self.name)
        with suppress(ResourceExistsError):
            self._poison_queue.create_queue()
        self._poison_queue.send_message(stored.content or "")
        self._delete(stored)
        with self._lock:
            self.poisoned += 1

    def _delete(self, stored: StoredMessage) -> None:
        with _unless_gone():
            self._queue.delete_message(stored)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """A message may have expired, or its lease may have, so that another instance has it now."""
    try:
        yield
    except HttpResponseError as error:
        if getattr(error, "error_code", None) not in ("MessageNotFound", "PopReceiptMismatch"):
            raise


def _count(queues: Mapping[str, Any], key: str, *, default: int, least: int = 1, most: int) -> int:
    value = queues.get(key, default)
    if type(value) is not int or not least <= value <= most:
        raise _bad_setting(key, value, f"a whole number from {least} to {most}")
    return value


def _time_span(queues: Mapping[str, Any], key: str, default: str) -> timedelta:
    value = queues.get(key, default)
    parts = re.fullmatch(r"(?:(\d+)\.)?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)", str(value))
    if parts is None:
        raise _bad_setting(key, value, "a time span such as 00:00:10")
    days, hours, minutes, seconds = map(float, parts.groups("0"))
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def _bad_setting(key: str, value: object, expected: str) -> InputError:
    return InputError(f"host.json: extensions.queues.{key} is {value!r}; it must be {expected}")
