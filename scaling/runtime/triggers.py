"""The timer and the cycle queue."""

import logging
from datetime import timedelta

from scaling.controller.cycle import run_cycle
from scaling.fleet.assignments import HEARTBEAT
from scaling.model.decision import Note
from scaling.runtime.app import App
from scaling.runtime.catalogs import start_catalog
from scaling.runtime.journal import StoredJournal, exclusive
from scaling.runtime.membership import join_fleet
from scaling.runtime.published import NoConfigurationError
from scaling.runtime.rehearsals import advance_rehearsal, begin_rehearsal, next_step_at
from scaling.runtime.stepping import step_interval, try_step
from scaling.runtime.wakeups import (
    CycleMessage,
    arrange_wakeup,
    has_no_news,
    pass_on_request,
    request_cycle,
    send_cycle,
)
from scaling.store.commands import Commands
from scaling.store.cycle_request import CycleRequest
from scaling.store.names import JOBS_QUEUE
from scaling.store.ports import StorageError

logger = logging.getLogger(__name__)

# Ticks do not come exactly on time.
_TICK_JITTER = timedelta(seconds=2)
# With this many messages still to be taken in, cycles are spaced out: each would be out of date at once.
_BURST_MESSAGES = 100
_REST_IN_A_BURST = timedelta(seconds=30)


def tick(app: App) -> None:
    """Runs a lone cluster's cycle at once, since every invocation is billed for a second and queue functions go cold.

    Several clusters and fleets get a message each, so that they spread over instances and a slow one holds up no other.
    """
    try:
        configuration = app.configuration()
    except NoConfigurationError as error:
        logger.error("Nothing is scaled: %r", str(error))
        return
    names = [*configuration.fleets, *configuration.clusters]
    if len(names) == 1:
        if message := _due_cycle(app, names[0]):
            _try_cycle(app, message)
        return
    failure = None
    for name in names:
        try:
            if message := _due_cycle(app, name):
                send_cycle(app.storage.queues, app.clock, message)
        except StorageError as error:
            failure = error  # the others still get their turn
    if failure:
        raise failure


def _tick_interval(app: App, name: str) -> timedelta | None:
    """`None` is at every tick."""
    configuration = app.configuration()
    if name in configuration.fleets:
        return step_interval(app, name)
    interval = app.cluster(name).policy.service_frequency
    # A fleet hears of a cluster only from its cycles, and would take one that has few for silent.
    return min(interval, HEARTBEAT) if interval and configuration.fleet_of(name) else interval


def _due_cycle(app: App, name: str) -> CycleMessage | None:
    now, interval, last = app.clock.now(), _tick_interval(app, name), app.last_tick_at.get(name)
    # The request has a message of its own, but the function that takes it may need minutes to start.
    if token := CycleRequest(app.storage.tables, name).token():
        return CycleMessage(cluster=name, reason="request", due=now, token=token)
    if interval and last and timedelta(0) <= now - last < interval - _TICK_JITTER:
        return None
    app.last_tick_at[name] = now
    return CycleMessage(cluster=name, reason="tick", due=now)


def receive_cycle_message(app: App, body: bytes, *, is_retry: bool = False) -> None:
    message = CycleMessage.model_validate_json(body)
    name, configuration = message.cluster, app.configuration()
    if name not in configuration.clusters and name not in configuration.fleets:
        return
    if is_retry and message.reason != "tick":
        # The first try may have cleared the flag before it failed, with commands still unread.
        request_cycle(app, name)
    if message.reason == "request" and CycleRequest(app.storage.tables, name).token() != message.token:
        return  # a cycle has answered it already
    if name in configuration.fleets:
        try_step(app, name, is_requested=message.reason != "tick")
        return
    if _try_cycle(app, message) or message.reason == "tick":
        return
    # The holder reads the flag once it has released the lease. A request has set it already.
    if message.reason == "wake":
        request_cycle(app, name)


def _try_cycle(app: App, message: CycleMessage) -> bool:
    """False if another cycle has the cluster."""
    with exclusive(app.cluster(message.cluster)) as journal:
        if journal is None:
            return False
        if fault := journal.state.clock_fault:
            # The timer takes up any request once the clocks agree.
            logger.error("%s is not scaled: %s", message.cluster, fault)
            journal.checkpoint(journal.state)
            return True
        if _calls_for_a_cycle(journal, message):
            _run(app, journal, message)
    pass_on_request(app, message.cluster, not_before=journal.state.wakeups.resting_until)
    return True


def _calls_for_a_cycle(journal: StoredJournal, message: CycleMessage) -> bool:
    wakeups = journal.state.wakeups
    if message.reason != "wake":
        return wakeups.resting_until is None or wakeups.resting_until <= journal.leased_at
    if wakeups.wake_at != message.due:
        return False  # a later one has superseded it
    wakeups.wake_at = None
    if has_no_news(journal):
        arrange_wakeup(journal)
        return False
    return True


def _run(app: App, journal: StoredJournal, message: CycleMessage) -> None:
    state, config, now = journal.state, journal.cluster.config, journal.leased_at
    wakeups, commands, waiting = state.wakeups, Commands(app.storage.tables, message.cluster), {}
    if wakeups.wake_at and wakeups.wake_at <= now:
        wakeups.wake_at = None
    # An idle tick is spared these calls: a request has a message of its own.
    if message.reason != "tick":
        # The flag is cleared before the jobs are read, so that a job stored after this sets it again.
        CycleRequest(app.storage.tables, message.cluster).clear()
        waiting = commands.waiting()
        in_burst = app.storage.queues.length(JOBS_QUEUE) >= _BURST_MESSAGES
        wakeups.resting_until = now + _REST_IN_A_BURST if in_burst else None
    notes = [state.obey(command, config) for command in waiting.values()]
    if app.published.problem:
        notes.append(Note("configuration", f"the last good one is in use, because {app.published.problem}"))
    membership = join_fleet(app, journal, notes)
    result = run_cycle(state, config, journal.ports(membership), notes)
    if membership:
        membership.leave_if_done(state)
    begin_rehearsal(state, waiting.values(), now)
    state.notes = result.decision.notes
    due = min(filter(None, (result.requeue_at, next_step_at(journal))), default=None)
    wakeups.plan_again_at = due and max(due, wakeups.resting_until or due)
    arrange_wakeup(journal)
    commands.remove(waiting)
    if membership:
        membership.wake_others(app)
    _adopt_region(app, journal)
    advance_rehearsal(journal)


def _adopt_region(app: App, journal: StoredJournal) -> None:
    """The first reading of a cluster tells its region, and with that its zones and its rule for the first one."""
    cluster, inventory = journal.cluster, journal.state.pools.inventory
    if inventory and inventory.region != cluster.config.catalog.region:
        start_catalog(app.storage.blobs, cluster.name, inventory.region)
        app.reconnect(cluster.name)
        request_cycle(app, cluster.name)
