"""Once a day: refresh each cluster's catalog, and prune what is past its retention."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from scaling.aks.api import AksError
from scaling.runtime.answers import prune_answers
from scaling.runtime.app import App
from scaling.runtime.catalogs import refresh_catalog
from scaling.runtime.clock import clock_fault
from scaling.store.assignments import ClosedAssignments
from scaling.store.attempts import Attempts
from scaling.store.decisions import Decisions
from scaling.store.fleet_steps import FleetSteps
from scaling.store.job_log import JobLog
from scaling.store.losses import Losses
from scaling.store.names import STATE_CONTAINER
from scaling.store.ports import Tables
from scaling.store.quotes import PublishedQuotes
from scaling.store.rejected import Rejected
from scaling.store.runs import Runs
from scaling.store.samples import Samples

logger = logging.getLogger(__name__)

RETENTION = timedelta(days=90)
# Well beyond the seven days for which a queue keeps a message.
TOMBSTONE_RETENTION = timedelta(days=30)
# Within the function's timeout. What is left goes the next day.
_TIME_ALLOWED = timedelta(minutes=4)


def do_daily_upkeep(app: App) -> None:
    """Each table is pruned by a thread of its own, so that neither a large one nor a failure holds up another."""
    if fault := clock_fault(app.clock, app.storage.blobs.service_time(STATE_CONTAINER)):
        logger.error("Nothing is pruned or refreshed today: %s", fault)
        return
    now, tables = app.clock.now(), app.storage.tables
    clusters = list(app.configuration().clusters)
    timelines = [kind(tables, name) for name in clusters for kind in (Runs, Decisions, Attempts, Samples, Losses)]
    # A fleet that has been removed is still pruned, until nothing of it is left.
    fleets = sorted({*app.configuration().fleets, *FleetSteps(tables).fleets()})
    prunings = [JobLog(tables, name).prune(now - TOMBSTONE_RETENTION) for name in (*clusters, *fleets)]
    prunings += [_prune_fleet(tables, name, now - RETENTION) for name in fleets]
    prunings += [timeline.prune(now - RETENTION) for timeline in (Rejected(tables), *timelines)]
    prunings.append(prune_answers(app.storage, [*clusters, *fleets], now))

    def carry_on(steps: Iterator[None]) -> None:
        for _ in steps:
            if app.clock.now() - now >= _TIME_ALLOWED:
                return

    with ThreadPoolExecutor(len(prunings)) as threads:
        running = [threads.submit(carry_on, steps) for steps in prunings]
        for name in clusters:
            try:
                refresh_catalog(app.cluster(name), app.prices_endpoint)
            except AksError as error:
                logger.warning("%s: the catalog was not refreshed: %s", name, error)
            app.reconnect(name)
    for each in running:
        each.result()


def _prune_fleet(tables: Tables, fleet: str, before: datetime) -> Iterator[None]:
    yield from ClosedAssignments(tables, fleet).prune(before)
    PublishedQuotes(tables, fleet).prune(before)
    record = FleetSteps(tables).latest(fleet)
    if record and record.at < before:
        FleetSteps(tables).forget(fleet)
