"""What a cluster's cycles remember: only what the cloud and the schedulers cannot tell them.

Each part has one owner. Owners do no I/O and never call each other: they return events, which `State` delivers.
The state is stored as it stands, nested by owner. A field that is `Derived` is worked out again by each `sync`, and is
not stored.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from scaling.aks.api import AksError
from scaling.aks.inventory import Inventory, UnreadableInventory
from scaling.aks.usages import Usages
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.state import events
from scaling.controller.state.capacity import Capacity
from scaling.controller.state.derived import Derived
from scaling.controller.state.events import Event, JournalEntry
from scaling.controller.state.nodes import Nodes
from scaling.controller.state.overrides import Overrides, describe_command
from scaling.controller.state.pools import Pools
from scaling.controller.state.spend import Spend
from scaling.model.controls import Command, Verb
from scaling.model.decision import ActionKind, Decision, Note
from scaling.model.records import Attempt
from scaling.model.shares import FleetRoom
from scaling.model.snapshot import PlannerMemory, Snapshot
from scaling.workloads.source import SourceMemory

# A duration is measured only if no two observations during it were further apart than this.
MAX_OBSERVATION_GAP = timedelta(minutes=2)


class Changes(NamedTuple):
    entries: list[JournalEntry]
    notes: list[Note]


@dataclass(slots=True, kw_only=True)
class State:
    pools: Pools = field(default_factory=Pools)
    nodes: Nodes = field(default_factory=Nodes)
    capacity: Capacity = field(default_factory=Capacity)
    overrides: Overrides = field(default_factory=Overrides)
    spend: Spend = field(default_factory=Spend)
    # What the last decision handed on, and each source's cursor.
    memory: PlannerMemory = field(default_factory=PlannerMemory)
    sources: dict[str, SourceMemory] = field(default_factory=dict)
    # While something is being timed: when the whole cluster was last observed, and when the last gap in that ended.
    observed_at: datetime | None = None
    observed_since: datetime | None = None
    # `Sharing` sets it before a cycle, if the cluster's fleet has limits.
    fleet_room: Derived[FleetRoom] = field(default_factory=FleetRoom)

    def sync(self, seen: Observation, config: ClusterConfig) -> Changes:
        """Makes the transitions that follow from an observation. What was not observed causes none."""
        now, pools, changes = seen.now, self.pools, Changes([], [])
        self._notice_gap(now)
        self.capacity.expire(now)
        self.spend.renames.sync(config.policy, now)
        if isinstance(seen.aks, UnreadableInventory):
            pools.take_unreadable(seen.aks, now)
        elif isinstance(seen.aks, Inventory):
            happened = pools.sync(
                seen.aks,
                config,
                self.nodes.machines.keys(),
                observed_since=self.observed_since,
                polled_at=self.observed_at,
            )
            changes = self.dispatch(happened, config, now)
        # While the cluster is stopped or unseen, no node changes and no deadline of a node's runs.
        if not pools.halted(config):
            happened = self.nodes.sync(pools.readings, pools.operations, seen, config, self.observed_since)
            happened += self.capacity.follow_partial_deliveries(self.nodes.machines, self.nodes.described, now)
            more = self.dispatch([*happened, *pools.notes_on_unlisted(seen.workloads)], config, now)
            changes = Changes(changes.entries + more.entries, changes.notes + more.notes)
            if isinstance(seen.aks, Inventory):
                self.capacity.watch(pools.readings.values(), config.catalog, now)
            if not seen.workloads.failures:
                self.confirm_unchanged(now)
        return changes

    def confirm_unchanged(self, at: datetime) -> None:
        """Notes that the cluster was as the state has it at that time, as a poll of running operations can tell."""
        self._notice_gap(at)
        self.assume_observed(at)

    def assume_observed(self, until: datetime) -> None:
        """Takes the cluster to have been observed without a gap until then."""
        self.observed_at = until if self.is_timing else None

    def poll_interval(self, config: ClusterConfig) -> timedelta | None:
        """How often to look, whatever the timer does, so that operations, boots and nodes' deadlines are watched."""
        if not (self.is_timing or self.nodes.next_deadline) or self.pools.throttled_until:
            return None
        return config.policy.timing.poll if self.pools.operations else MAX_OBSERVATION_GAP / 2

    @property
    def is_timing(self) -> bool:
        return bool(self.pools.operations or self.nodes.deliveries)

    def sync_quotas(self, usages: Usages | AksError, snapshot: Snapshot, config: ClusterConfig) -> None:
        ours = self.pools.cores_by_quota(config.catalog)
        self.capacity.sync_quotas(usages, snapshot.sizes.values(), ours, snapshot.now)

    def meter(self, snapshot: Snapshot, config: ClusterConfig) -> list[JournalEntry]:
        ours = (each for each in self.pools.operations.values() if each.decision_id)
        scale_ups = [each for each in ours if each.kind is ActionKind.SCALE_UP]
        is_visible = self.pools.is_billing_visible(config)
        return self.spend.sync(snapshot, config, is_visible=is_visible, scale_ups=scale_ups, listed=self.nodes.machines)

    def obey(self, command: Command, config: ClusterConfig) -> Note:
        """Carries out an operator's command, and returns a note for the record."""
        match command.verb:
            case Verb.PAUSE | Verb.RESUME | Verb.SCALE:
                self.overrides.obey(command)
            case Verb.DRAIN | Verb.UNDRAIN | Verb.IGNORE | Verb.UNIGNORE:
                self.nodes.obey(command)
            case Verb.CLEAR_HOLD:
                self.capacity.clear(command.subject, config.catalog)
                self.nodes.forget_allocatable(command.subject)
                self.nodes.outbreaks.clear(command.subject)
                self.pools.clear_backoffs(command.subject)
        return describe_command(command)

    def dispatch(self, happened: Iterable[Event], config: ClusterConfig, now: datetime) -> Changes:
        """Hands each event to the owner that it concerns, and returns those that are for the record."""
        changes = Changes([], [])
        # A whole zone's nodes may be evicted at once, and this goes through all the others.
        running: set[str] = set()
        for event in happened:
            match event:
                case events.ScaleUpFailed():
                    self.capacity.take_failure(event, config.catalog, self.pools.cores_by_quota(config.catalog), now)
                case events.NodeNeverRegistered():
                    self.capacity.take_failed_registration(event.pool, config.catalog, now)
                case events.NodesRegistered():
                    self.capacity.take_success(event.offering, event.boot_s, now)
                case events.NodeEvicted():
                    running = running or self.nodes.running_jobs()
                    self.capacity.take_eviction(event, config.catalog, running, now)
                case events.MachinesDelivered():
                    self.nodes.take_delivery(event)
                    self.capacity.take_delivery(event, config.catalog)
                case events.MachinesPartlyDelivered():
                    self.capacity.take_partial_delivery(event, config)
                case events.MachinesInDoubt():
                    self.nodes.take_doubt(event, now)
                    self.spend.refusals.take_doubt(event.pool)
                case Attempt():
                    self.spend.refusals.take_attempt(event)
                    changes.entries.append(event)
                case Note():
                    changes.notes.append(event)
                case _:
                    changes.entries.append(event)
        return changes

    def next_deadline(self, config: ClusterConfig, decision: Decision, *others: datetime | None) -> datetime | None:
        """The first time after the decision at which the passing of time alone could change it."""
        if self.pools.throttled_until:
            return self.pools.throttled_until
        moments = (
            *others,
            decision.requeue_at,
            self.nodes.next_deadline,
            *self.nodes.outbreaks.deadlines(decision.at),
            *self.pools.deadlines(),
            *self.spend.deadlines(config.policy, decision.at),
        )
        return min((at for at in moments if at and at > decision.at), default=None)

    def _notice_gap(self, now: datetime) -> None:
        if self.is_timing and self.pools.inventory:
            # An operation begins in a cycle that has just read AKS.
            self.observed_at = self.observed_at or self.pools.inventory.read_at
            if now - self.observed_at > MAX_OBSERVATION_GAP:
                self.observed_since = now
