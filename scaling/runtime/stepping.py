"""The fleet step in the app: its lease, its record, and the wake-ups that follow from it.

A fleet has a *requested* flag and messages on the cycle queue, as a cluster has, since the two share no name.

Its messages and its schedulers are two *lanes*, each with a step, a lease and a record of its own. So a scheduler that
hangs holds up no message's job. A job is in one inbox only, so the two steps never write the same assignment.
"""

import logging
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from heapq import nsmallest

from scaling.fleet.assignments import HEARTBEAT
from scaling.fleet.ports import BoardError, FleetPorts
from scaling.fleet.step import MAX_JOBS_IN_A_STEP, StepResult, run_step
from scaling.model.decision import Note
from scaling.model.reasons import ReasonCode
from scaling.model.text import cut
from scaling.planner.wording import counted
from scaling.runtime.app import App
from scaling.runtime.board import StoredBoard
from scaling.runtime.clock import clock_fault
from scaling.runtime.fleet import ManagedFleet
from scaling.runtime.fleet_health import FleetHealth
from scaling.runtime.stranding import claims_by_cluster
from scaling.runtime.telemetry import report_step
from scaling.runtime.wakeups import pass_on_request, request_cycle, request_step
from scaling.store.cycle_request import CycleRequest
from scaling.store.decisions import brief_notes
from scaling.store.fleet_steps import FleetSteps, Lane, StepRecord, Unplaced, combined
from scaling.store.names import STATE_CONTAINER
from scaling.store.ports import Lease, LeaseLostError

logger = logging.getLogger(__name__)

# A fleet with no job gets a step at every second tick, so that it adds less to the app's bill than a cluster does.
_IDLE_INTERVAL = timedelta(seconds=20)
MAX_UNPLACED_IN_RECORD = 200
_MAX_ID_CHARACTERS = 320
_MAX_REASON_CHARACTERS = 600
_LEASES = {Lane.MESSAGES: "fleets/{}.lease", Lane.SCHEDULERS: "fleets/{}.schedulers.lease"}


def step_interval(app: App, fleet: str) -> timedelta | None:
    """Between the timer's steps; `None` is at every tick."""
    record = FleetSteps(app.storage.tables).latest(fleet)
    return _IDLE_INTERVAL if record and not record.live_jobs else None


def try_step(app: App, name: str, *, is_requested: bool) -> None:
    """A lane that is busy is passed over. The messages' step reads the flag once it has released its lease."""
    fleet = app.fleet(name)
    try:
        # Under a wrong clock, the timer takes up any request once the clocks agree.
        if _try_lane(app, fleet, Lane.MESSAGES, clears_request=is_requested):
            pass_on_request(app, name, not_before=None)
    finally:
        if fleet.scheduler_inboxes():
            _try_lane(app, fleet, Lane.SCHEDULERS, clears_request=False)


def _try_lane(app: App, fleet: ManagedFleet, lane: Lane, *, clears_request: bool) -> bool:
    """False if another step has the lane, or the clock is wrong."""
    lease = app.storage.blobs.lease(STATE_CONTAINER, _LEASES[lane].format(fleet.name))
    if lease is None:
        return False
    try:
        if fault := clock_fault(app.clock, lease.taken_at):
            _record_failure(fleet, lane, lease.taken_at, fault)
            return False
        if clears_request:
            # The flag is cleared before the jobs are read, so that a job stored after this sets it again.
            CycleRequest(app.storage.tables, fleet.name).clear()
        _step(app, fleet, lane, lease)
    finally:
        lease.release()
    return True


def _step(app: App, fleet: ManagedFleet, lane: Lane, lease: Lease) -> None:
    now, board = app.clock.now(), fleet.board(lease.confirm)
    try:
        ports = FleetPorts(
            board=board,
            inboxes=[fleet.message_inbox()] if lane is Lane.MESSAGES else fleet.scheduler_inboxes(),
            forecasts=fleet.forecasts,
            now=app.clock.now,
            confirm_lease=lease.confirm,
        )
        result = run_step(fleet.config(), ports)
        result.notes += board.refusals
        if lane is Lane.MESSAGES:
            # Every fleet has this lane, so it sees to what concerns the whole board.
            _close_orphans(board, {inbox.name for inbox in (*ports.inboxes, *fleet.scheduler_inboxes())}, now)
            result.notes += _notes_on(board, app.configuration().clusters)
    except BoardError as error:
        _record_failure(fleet, lane, now, f"its board cannot be reached in storage: {error}")
        return
    except LeaseLostError:
        raise
    except Exception as error:
        _record_failure(fleet, lane, now, f"its step failed ({type(error).__name__}); the app's log has the error")
        raise
    for cluster in sorted(result.given_to & app.configuration().clusters.keys()):
        request_cycle(app, cluster)
    records = _records_of(fleet)
    earlier = records.get(lane)
    record = records[lane] = _record_of(result, earlier, now)
    # A job that has just lost its cluster may only be waiting for its withdrawal, so it gets one early look.
    has_new_unplaced = record.unplaced_count > (earlier.unplaced_count if earlier else 0)
    if result.has_more or has_new_unplaced:
        request_step(app, fleet.name)
    _store(fleet, lane, record, earlier)
    assignments, of_both = board.last_read or {}, combined(records.values())
    health = FleetHealth(now=now, assignments=assignments, quotes=board.last_quotes, step=of_both)
    report_step(fleet.name, health, (app.clock.now() - now).total_seconds())


def _close_orphans(board: StoredBoard, inboxes: Collection[str], now: datetime) -> None:
    """An inbox that is no longer configured takes its jobs with it: no step would see them end."""
    orphans = [assignment for assignment in (board.last_read or {}).values() if assignment.inbox not in inboxes]
    for assignment in orphans[:MAX_JOBS_IN_A_STEP]:
        board.close(assignment, now)


def _notes_on(board: StoredBoard, clusters: Collection[str]) -> list[Note]:
    notes = list(board.notes)
    for cluster, jobs in claims_by_cluster((board.last_read or {}).values()).items():
        if cluster in clusters:
            continue
        text = f"is not configured, so nothing follows {counted(len(jobs), 'job')} that it may run, such as {jobs[0]}"
        notes.append(Note(f"cluster {cluster}", text, ReasonCode.JOB_LOST))
    return notes


def _records_of(fleet: ManagedFleet) -> dict[Lane, StepRecord]:
    """That of schedulers which are no longer configured is deleted."""
    steps = FleetSteps(fleet.storage.tables)
    records = steps.by_lane(fleet.name)
    if Lane.SCHEDULERS in records and not fleet.scheduler_inboxes():
        steps.put(fleet.name, Lane.SCHEDULERS, None)
        del records[Lane.SCHEDULERS]
    return records


def _record_of(result: StepResult, earlier: StepRecord | None, now: datetime) -> StepRecord:
    known, unplaced = earlier.unplaced if earlier else {}, {}
    for whole_id, reason in result.unplaced.items():
        job = cut(whole_id, _MAX_ID_CHARACTERS)
        unplaced[job] = Unplaced(known[job].since if job in known else now, cut(reason, _MAX_REASON_CHARACTERS))
    return StepRecord(
        at=now,
        live_jobs=result.live_jobs,
        unplaced=dict(nsmallest(MAX_UNPLACED_IN_RECORD, unplaced.items(), key=lambda pair: pair[1].since)),
        unplaced_count=len(unplaced),
        notes=brief_notes(result.notes),
    )


def _record_failure(fleet: ManagedFleet, lane: Lane, now: datetime, why: str) -> None:
    logger.error("%s gives no job to a cluster: %r", fleet.name, why)
    earlier = _records_of(fleet).get(lane)
    _store(fleet, lane, replace(earlier or StepRecord(at=now), at=now, error=cut(why, _MAX_REASON_CHARACTERS)), earlier)


def _store(fleet: ManagedFleet, lane: Lane, record: StepRecord, earlier: StepRecord | None) -> None:
    if earlier and replace(earlier, at=record.at) == record and abs(record.at - earlier.at) < HEARTBEAT:
        return
    FleetSteps(fleet.storage.tables).put(fleet.name, lane, record)
    for note in record.notes:
        if earlier is None or note not in earlier.notes:
            logger.warning("%s: %r %r", fleet.name, note.subject, note.text)
