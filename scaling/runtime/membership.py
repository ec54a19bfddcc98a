"""Which fleet a cluster's cycle serves, and its part in that fleet for one cycle.

A cluster serves one fleet at a time. When the configuration takes it out of a fleet, it goes on serving that fleet
until it has none of its jobs: a job that is running keeps its nodes, and one that starts is still claimed first.
"""

from dataclasses import replace

from scaling.fleet.member import Member
from scaling.model.decision import Note
from scaling.runtime.app import App
from scaling.runtime.fleet import ManagedFleet
from scaling.runtime.journal import StoredJournal
from scaling.runtime.stored_state import ClusterState
from scaling.runtime.wakeups import request_cycle, request_step


class Membership:
    """It must be made under the cluster's lease, before any of its sources is read."""

    def __init__(self, fleet: ManagedFleet, journal: StoredJournal) -> None:
        self.fleet, self._cluster = fleet, journal.cluster.name
        self._journal, self._board = journal, fleet.board(journal.confirm_lease)
        config = fleet.config()
        config = replace(config, policies={**config.policies, self._cluster: journal.cluster.policy})
        self.member = Member(config, self._cluster, self._board)

    def leave_if_done(self, state: ClusterState) -> None:
        """Call it after the cycle. A job can outlast its row: it may have ended, or been released, meanwhile."""
        rows = self._board.last_read
        may_have_rows = rows is None or any(each.is_with(self._cluster) for each in rows.values())
        is_done = not (may_have_rows or self._journal.may_have_fleet_messages)
        if is_done and self._cluster not in self.fleet.settings.clusters:
            state.fleet = None

    def wake_others(self, app: App) -> None:
        if self.member.returns:
            request_step(app, self.fleet.name)
        for other in sorted(self.member.to_wake & app.configuration().clusters.keys()):
            request_cycle(app, other)


def join_fleet(app: App, journal: StoredJournal, notes: list[Note]) -> Membership | None:
    """`None`, and no call to storage, for a cluster that is in no fleet and has no job of one."""
    configuration, state, cluster = app.configuration(), journal.state, journal.cluster.name
    configured = configuration.fleet_of(cluster)
    if state.fleet and state.fleet != configured and state.fleet in configuration.fleets:
        then = f", and joins {configured} after them" if configured else ""
        notes.append(Note(f"fleet {state.fleet}", f"no longer lists {cluster}, which sees its jobs out{then}"))
        return Membership(app.fleet(state.fleet), journal)
    if state.fleet != configured:
        state.fleet = configured
        journal.checkpoint(state)  # before any job is claimed
    return Membership(app.fleet(configured), journal) if configured else None
