"""The controller's journal in a storage account, under the cluster's lease."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from scaling.aks.spot import SpotApi
from scaling.config.policy import Policy
from scaling.controller.former_groups import with_former_groups
from scaling.controller.ports import Ports
from scaling.controller.state import State
from scaling.controller.state.events import JournalEntry, SpendSampled
from scaling.model.decision import Decision, SchedulingStatus
from scaling.model.forecasts import Forecasts
from scaling.model.jobs import JobRun
from scaling.model.reasons import ReasonCode
from scaling.model.records import Status
from scaling.model.snapshot import Snapshot
from scaling.planner.policies.history import forecasts_needed
from scaling.runtime.announced import AnnouncedJobs
from scaling.runtime.backlog import MAX_RUNS, SUBJECT
from scaling.runtime.clock import clock_fault
from scaling.runtime.cluster import ManagedCluster
from scaling.runtime.losses import set_aside
from scaling.runtime.recorder import Recorder
from scaling.runtime.recovery import Backup, open_state, recall_own_tags, store_backup
from scaling.runtime.stored_state import StatusView, state_blob
from scaling.runtime.telemetry import report_cycle
from scaling.store import names
from scaling.store.decisions import Decisions, brief_notes, brief_results, decision_id
from scaling.store.formats import digest, pack, to_json
from scaling.store.ports import Lease, StorageError
from scaling.store.runs import brief_run, key_of
from scaling.workloads.merge import QUEUE, Workloads
from scaling.workloads.source import SourceMemory

if TYPE_CHECKING:
    from scaling.runtime.membership import Membership

logger = logging.getLogger(__name__)

# A lease that was taken this recently cannot have run out.
_SURELY_HELD = timedelta(seconds=5)
MAX_SNAPSHOT_BYTES = 32 * 2**20
_RUNS = "runs"
_WORTH_RECORDING = (SchedulingStatus.DEFERRED, SchedulingStatus.BLOCKED, SchedulingStatus.IMPOSSIBLE)


@dataclass(frozen=True, slots=True)
class DecisionInputs:
    """Enough to explain a decision, and to plan it again."""

    snapshot: Snapshot
    policy: Policy
    decision: Decision


def inputs_blob(cluster: str, identifier: str) -> str:
    return f"{cluster}/{identifier}.json.gz"


class StoredJournal:
    """Lasts as long as the lease. The lease fences the state blob itself, and is confirmed before any other write."""

    def __init__(self, cluster: ManagedCluster, lease: Lease) -> None:
        self.cluster, self._lease = cluster, lease
        fault = clock_fault(cluster.clock, lease.taken_at)
        self.leased_at = self._round_began_at = lease.taken_at if fault else cluster.clock.now()
        self._stored = cluster.storage.blobs.read(names.STATE_CONTAINER, state_blob(cluster.name))
        self.state, loss = open_state(
            cluster.storage.tables, cluster.name, cluster.settings.resource_id, self._stored, self.leased_at
        )
        # The sources' cursors from before the runs that could be neither stored nor kept.
        self._held_cursors: dict[str, SourceMemory] | None = None
        if loss:
            report = partial(set_aside, cluster.storage, cluster.name, loss, self._stored)
            self.state.backlog.try_once(f"records of {loss.blob}, which was {loss.fault}", report, self.leased_at)
            self._write_state()
        self.state.clock_fault = fault
        recall_own_tags(cluster.storage.tables, cluster.name, self.state)
        if (config := with_former_groups(cluster.config, self.state.pools)) is not cluster.config:
            self.cluster = copy(cluster)
            self.cluster.config = config
        self._decisions = Decisions(cluster.storage.tables, cluster.name)
        self._recorder = Recorder(self.cluster, self.state.backlog, self._confirm_before)
        self._announced = AnnouncedJobs(cluster, self.state.nodes)

    def ports(self, membership: "Membership | None" = None) -> Ports:
        cluster = self.cluster
        if membership:
            self._announced.join(membership.fleet.name, membership.fleet.settings, membership.fleet.region_of)
        return Ports(
            aks=cluster.aks,
            spot=cluster.aks if isinstance(cluster.aks, SpotApi) else None,
            sources=(self._announced.source, *cluster.schedulers),
            journal=self,
            now=cluster.clock.now,
            confirm_lease=self._lease.confirm,
            fleet=membership.member if membership else None,
            sharing=cluster.sharing,
        )

    @property
    def may_have_fleet_messages(self) -> bool:
        return self._announced.may_have_fleet_jobs

    def confirm_lease(self) -> None:
        self._lease.confirm()

    def append(self, entries: Sequence[JournalEntry]) -> None:
        self._recorder.append(entries)

    def record_runs(self, snapshot: Snapshot, workloads: Workloads) -> Forecasts:
        """A job's messages are closed only after its run is stored."""
        state, backlog, learning = self.state, self.state.backlog, self.cluster.learning
        ended = (*backlog.runs, *snapshot.ended)
        if ended or self._announced.has_any_to_close(workloads, snapshot.now):
            self._lease.confirm()
        forecasts, self._held_cursors = None, None
        with backlog.trying(_RUNS):
            forecasts, state.forecasts_version = learning.learn(
                replace(snapshot, ended=ended), state.forecasts_version, self._lease.confirm
            )
        for run, why in learning.take_refused():
            self._recorder.set_aside(_RUNS, f"the run of {run.id} was refused: {why}")
        if forecasts is None:
            self._keep_for_later(ended)
            return learning.latest
        backlog.runs = []
        with backlog.trying("ends of announced jobs"):
            self._announced.close_ended(workloads, snapshot.now)
        return forecasts

    def _keep_for_later(self, ended: Sequence[JobRun]) -> None:
        # Messages that are not closed give their runs again.
        runs = {key_of(run): run for run in map(brief_run, ended) if run.source != QUEUE}
        if len(runs) <= MAX_RUNS:
            self.state.backlog.runs = list(runs.values())
        else:
            self._held_cursors = dict(self.state.sources)

    def record_decision(self, snapshot: Snapshot, decision: Decision) -> str:
        """A decision that does nothing and says nothing new gets no row. One that acts waits for its row."""
        state, cluster, dry_run = self.state, self.cluster, self.cluster.config.dry_run
        state.results, state.notes = brief_results(decision.results), decision.notes
        state.status_view = StatusView.of(snapshot, cluster.policy)
        gist = _gist(decision, with_actions=dry_run)
        is_news = gist != state.recorded_gist and bool(gist)
        will_act = bool(decision.actions) and not dry_run
        identifier = ""
        if is_news or will_act:
            state.decisions_recorded += 1
            identifier = decision_id(decision.at, state.decisions_recorded)
        if will_act:
            self._store_decision(identifier, snapshot, decision)
        with state.backlog.trying("decisions"):
            if is_news and not will_act:
                self._store_decision(identifier, snapshot, decision)
            state.recorded_gist = gist
        for note in brief_notes(decision.notes) if is_news else ():
            logger.warning("%s %s: %r %r", cluster.name, identifier, note.subject, note.text)
        began_at, self._round_began_at = self._round_began_at, cluster.clock.now()
        report_cycle(cluster, snapshot, decision, state, (self._round_began_at - began_at).total_seconds())
        return identifier

    def checkpoint(self, state: State) -> None:
        assert state is self.state, "a lease is for one state"
        backup, backlog = Backup.of(self.state), self.state.backlog
        version = digest(to_json(backup))
        if version != self.state.backup_digest:
            # A backup with no blob means a loss, so a new cluster's blob comes first.
            if not self._stored:
                self._write_state()
            elif not self._is_surely_held:
                self._lease.confirm()
            with backlog.trying("backup of the state"):
                # A write that fails may have taken effect, so until one succeeds the row is not known.
                self.state.backup_digest = ""
                store_backup(self.cluster.storage.tables, self.cluster.name, backup)
                self.state.backup_digest = version
        self._write_state()

    @property
    def _is_surely_held(self) -> bool:
        return timedelta(0) <= self.cluster.clock.now() - self.leased_at < _SURELY_HELD

    def _confirm_before(self, entry: JournalEntry) -> None:
        if not (isinstance(entry, SpendSampled) and self._is_surely_held):
            self._lease.confirm()

    def _write_state(self) -> None:
        state = self.state
        if self._held_cursors is not None:
            state.sources = dict(self._held_cursors)
        others = [note for note in state.notes if (note.subject, note.code) != (SUBJECT, ReasonCode.NOT_RECORDED)]
        state.notes = brief_notes([*state.backlog.notes(self.leased_at), *others])
        data = pack(state)
        if data != self._stored:
            self._lease.write(data)
            self._stored = data

    def _store_decision(self, identifier: str, snapshot: Snapshot, decision: Decision) -> None:
        cluster = self.cluster
        self._lease.confirm()
        if decision.actions:
            store_inputs = partial(self._store_inputs, identifier, snapshot, decision)
            self.state.backlog.try_once("decisions' snapshots", store_inputs, self.leased_at)
        self._decisions.add(identifier, decision, Status.DRY_RUN if cluster.config.dry_run else Status.INTENDED)
        for action in decision.actions:
            logger.info("%s %s: %s in pool %s: %r", cluster.name, identifier, action.kind, action.pool, action.reason)

    def _store_inputs(self, identifier: str, snapshot: Snapshot, decision: Decision) -> None:
        cluster = self.cluster
        trimmed = replace(snapshot, forecasts=forecasts_needed(snapshot, cluster.policy))
        inputs = pack(DecisionInputs(trimmed, cluster.policy, decision))
        if len(inputs) > MAX_SNAPSHOT_BYTES:
            raise StorageError(f"that of {identifier} has {len(inputs):,} bytes, and may have {MAX_SNAPSHOT_BYTES:,}")
        cluster.storage.blobs.write(names.SNAPSHOTS_CONTAINER, inputs_blob(cluster.name, identifier), inputs)


@contextmanager
def exclusive(cluster: ManagedCluster) -> Iterator[StoredJournal | None]:
    """`None` while another cycle has the cluster."""
    lease = cluster.storage.blobs.lease(names.STATE_CONTAINER, state_blob(cluster.name))
    if lease is None:
        yield None
        return
    try:
        yield StoredJournal(cluster, lease)
    finally:
        lease.release()


def _gist(decision: Decision, *, with_actions: bool) -> str:
    """What must change for a decision to be worth a row. A deferral's figures always move, and do not count."""
    parts = {f"{note.subject} {note.text}" for note in decision.notes}
    parts |= {
        f"{result.jobs} {result.status} {'' if result.status is SchedulingStatus.DEFERRED else result.reason}"
        for result in decision.results
        if result.status in _WORTH_RECORDING
    }
    if with_actions:
        parts |= {
            f"{action.kind} {action.pool} {action.count} {action.nodes} {action.jobs}" for action in decision.actions
        }
    return digest("\n".join(sorted(parts))) if parts else ""
