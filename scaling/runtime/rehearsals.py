"""Carries a rehearsal on after each cycle, under the cycle's lease. It is the one thing that writes in a dry run."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from scaling.model.controls import Command, Verb
from scaling.rehearsal.record import TIME_LIMIT, Rehearsal, Step, left_behind
from scaling.rehearsal.steps import Rehearser
from scaling.runtime.journal import StoredJournal
from scaling.runtime.stored_state import ClusterState


def begin_rehearsal(state: ClusterState, commands: Iterable[Command], now: datetime) -> None:
    """One runs at a time. A command that comes again, or long after somebody confirmed it, begins none."""
    for command in commands:
        last = state.rehearsal
        is_new = last is None or (not last.is_running and last.asked_at != command.at)
        if command.verb is Verb.REHEARSE and is_new and command.until and now < command.until:
            state.rehearsal = Rehearsal(
                asked_at=command.at, vm_size=command.subject, template=command.template, step_began_at=now
            )
    if state.rehearsal is None or not state.rehearsal.is_running:
        _look_for_leftovers(state, now)


def next_step_at(journal: StoredJournal) -> datetime | None:
    record, cluster = journal.state.rehearsal, journal.cluster
    if record is None or not record.is_running:
        return None
    soonest = cluster.clock.now() + cluster.policy.timing.poll
    return max(soonest, record.not_before or soonest)


def advance_rehearsal(journal: StoredJournal) -> None:
    state, cluster = journal.state, journal.cluster
    if state.rehearsal is None or not state.rehearsal.is_running:
        return

    def before_write() -> None:
        journal.checkpoint(state)
        journal.confirm_lease()

    Rehearser(
        record=state.rehearsal,
        aks=cluster.aks,
        schedulers=cluster.schedulers,
        catalog=cluster.config.catalog,
        now=cluster.clock.now,
        before_write=before_write,
    ).advance()
    journal.checkpoint(state)


def _look_for_leftovers(state: ClusterState, now: datetime) -> None:
    """A write that landed late, or a state that was lost, can leave a pool behind. Only a fresh reading has tags."""
    last = state.rehearsal
    for name, reading in state.pools.readings.items():
        found = left_behind(name, reading.properties, now) if reading.properties else None
        if found and last and last.asked_at == found.asked_at:
            state.rehearsal = replace(last, step=Step.CLEAN_UP)
            return
        # A younger one may be another installation's, and still in use.
        if found and now - found.asked_at > TIME_LIMIT:
            state.rehearsal = found
            return
