"""Submitters' messages: stored, or kept with the reason why not."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from catalog.errors import InputError
from scaling.model.records import Closure
from scaling.runtime.addressing import Address, addresses_of
from scaling.runtime.answers import refuse
from scaling.runtime.app import App
from scaling.runtime.published import NoConfigurationError
from scaling.runtime.telemetry import report_rejection
from scaling.runtime.wakeups import request_cycle, request_step
from scaling.store import names
from scaling.store.job_log import JobLog
from scaling.store.ports import RefusedRowError, StorageError
from scaling.store.rejected import Rejected, Rejection
from scaling.workloads.queue.fold import attempts
from scaling.workloads.queue.messages import Message, parent_of, parse_message, sender_of, without_foreign_values

logger = logging.getLogger(__name__)

# At most. A message that seems older is worth a call to storage, to tell an outage from a fast clock.
_USUAL_TIME_IN_QUEUE = timedelta(minutes=5)


def receive_job_message(app: App, body: bytes, inserted_at: datetime | None = None) -> None:
    """Raises only what a retry could cure. A message that is bad in itself is set aside at once."""
    try:
        as_sent = parse_message(body)
    except InputError as error:
        if sender := sender_of(body):
            refuse(app.storage.blobs, sender, str(error), app.clock.now())
        _reject(app, names.JOBS_QUEUE, body, str(error))
        return
    inserted_at = inserted_at or app.clock.now()
    message = as_sent.dated(inserted_at)
    try:
        now = _heard_at(app, inserted_at)
        for address in addresses_of(app, message, now):
            _store(app, address, body, now)
    except (InputError, RefusedRowError) as error:
        refuse(app.storage.blobs, message, str(error), app.clock.now())
        _reject(app, names.JOBS_QUEUE, body, str(error))
    except StorageError:
        if message is as_sent:
            raise
        # The move to the poison queue would give it a new insertion time, so it goes round again with its date.
        app.storage.queues.send(names.JOBS_QUEUE, message.text())


def receive_poisoned_job_message(app: App, body: bytes, inserted_at: datetime | None = None) -> None:
    """A sound message is poisoned by an outage, and losing it could cost a job its node, so it gets another try."""
    logger.error("A message reached %s", names.JOBS_POISON_QUEUE)
    try:
        receive_job_message(app, body, inserted_at)
    except StorageError:
        raise
    except Exception as error:  # noqa: BLE001 - whatever the cause, the message must end up where people can see it
        cause = "there is no configuration" if isinstance(error, NoConfigurationError) else "it could not be handled"
        _reject(app, names.JOBS_POISON_QUEUE, body, f"{cause}: {error}")


def receive_poisoned_cycle_message(app: App, body: bytes) -> None:
    _reject(app, names.CYCLES_POISON_QUEUE, body, "its cycle failed at every attempt; the app's log has the errors")


def _heard_at(app: App, inserted_at: datetime) -> datetime:
    """Now, even if the app's clock is wrong. A job's expiry and its alarms count from this."""
    now = app.clock.now()
    if now - inserted_at > _USUAL_TIME_IN_QUEUE:
        now -= app.clock.ahead_of(app.storage.blobs.service_time(names.STATE_CONTAINER))
    return max(now, inserted_at)


def _store(app: App, address: Address, body: bytes, now: datetime) -> None:
    log, message = JobLog(app.storage.tables, address.log), address.message
    closure = _closure_of(log, message)
    if closure and closure.is_exact and message.at and message.at < closure.until:
        if not message.is_an_end:
            # It is listed, but a plain redelivery is worth no alert.
            reason = f"it is dated before the end of job {message.job_id}, at {closure.until:%Y-%m-%d %H:%M:%S} UTC"
            refuse(app.storage.blobs, message, reason, now)
            _keep(app, names.JOBS_QUEUE, body, f"{reason}, so it changes nothing")
        return
    log.add(message.job_id, message.text(), essence=message.identity(), now=now, after=closure)
    if message.event == "submitted":
        _reject_rivals(app, log, message)
    _wake(app, address)


def _wake(app: App, address: Address) -> None:
    """A start or an end calls for no new node, so it can wait for the timer where every tick brings a cycle."""
    message, fleet = address.message, app.configuration().fleets.get(address.log)
    clusters: Sequence[str] = [address.log]
    if fleet:
        if message.event == "submitted":
            request_step(app, address.log)
        # The step wakes the cluster that it gives a job to. The attempt after a move within a cluster needs no step.
        if message.event == "submitted" and not (message.starting_in or message.first_submitted_at):
            return
        named = message.starting_in or message.cluster
        clusters = [named] if named else fleet.clusters
    for cluster in clusters:
        if message.event == "submitted" or app.cluster(cluster).policy.service_frequency:
            request_cycle(app, cluster)


def _reject_rivals(app: App, log: JobLog, message: Message) -> None:
    """Of two jobs with one id, the later is rejected, whichever was delivered first."""
    story = attempts(log.file_of(message.job_id), app.clock.now())[-1]
    if story.is_over:
        return
    for rival in story.rivals.values():
        if message in (rival, story.submission):
            reason = (
                f"another job has the id {message.job_id} and has not ended, so nothing is bought for this one. "
                "Send `cancelled` for it, and submit it under an id of its own"
            )
            _reject(app, names.JOBS_QUEUE, rival.text().encode(), reason)


def _closure_of(log: JobLog, message: Message) -> Closure | None:
    """The job's own, or else that of a job of several copies which had this one."""
    closure, parent = log.closure(message.job_id), parent_of(message.job_id)
    if closure is None and parent and message.event != "submitted" and (theirs := log.closure(parent[0])):
        return theirs if theirs.copies > 1 and parent[1] <= theirs.copies else None
    return closure


def _reject(app: App, queue: str, body: bytes, reason: str) -> None:
    report_rejection(queue, reason)
    _keep(app, queue, body, reason)


def _keep(app: App, queue: str, body: bytes, reason: str) -> None:
    # A cycle message is the app's own, and holds nothing of a submitter's.
    redacted = None if queue == names.CYCLES_POISON_QUEUE else without_foreign_values(body)
    text = redacted or body.decode(errors="backslashreplace")
    Rejected(app.storage.tables).add(Rejection(at=app.clock.now(), queue=queue, message=text, reason=reason))
