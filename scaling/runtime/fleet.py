"""One configured fleet, with its connections. It lasts until the configuration changes."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from scaling.config.configuration import Configuration
from scaling.config.fleets import Fleet
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.snapshot import build_snapshot
from scaling.fleet.ports import FleetConfig
from scaling.model.forecasts import Forecasts
from scaling.planner.cache import PlannerCache
from scaling.runtime.announced import fleet_inbox
from scaling.runtime.answers import MessageCache
from scaling.runtime.board import StoredBoard
from scaling.runtime.clock import Clock
from scaling.runtime.learning import Learning
from scaling.runtime.stored_state import read_state
from scaling.store.assignments import AssignmentCache
from scaling.store.ports import Storage, StorageError
from scaling.workloads.source import Inbox

logger = logging.getLogger(__name__)

_FORECASTS_KEPT_FOR = timedelta(minutes=5)


@dataclass(slots=True, kw_only=True)
class ManagedFleet:
    name: str
    settings: Fleet
    configuration: Configuration
    region_of: Callable[[str], str | None]
    # By name, each of its clusters' own configuration. It needs no word from the cluster.
    clusters: Callable[[], Mapping[str, ClusterConfig]]
    # The inboxes that keep a connection from step to step. They are made for the first, since a cycle needs none.
    connect_inboxes: Callable[[], Sequence[Inbox]]
    storage: Storage
    clock: Clock
    assignment_cache: AssignmentCache = field(default_factory=dict)
    message_cache: MessageCache = field(default_factory=MessageCache)
    _connected: Sequence[Inbox] | None = None
    _planner_caches: dict[str, PlannerCache] = field(default_factory=lambda: defaultdict(PlannerCache))
    _forecasts: dict[str, tuple[datetime, Forecasts]] = field(default_factory=dict)

    def config(self) -> FleetConfig:
        policies = {name: cluster.policy for name, cluster in self.clusters().items()}
        return FleetConfig(name=self.name, settings=self.settings, policies=policies, caches=self._planner_caches)

    def board(self, confirm_lease: Callable[[], None]) -> StoredBoard:
        return StoredBoard(self.storage.tables, self.name, cache=self.assignment_cache, confirm_lease=confirm_lease)

    def message_inbox(self) -> Inbox:
        """For one step, under its lease."""
        catalog = self.clusters()[self.settings.home].catalog
        return fleet_inbox(self.storage, self.configuration, self.name, catalog, self.message_cache, self.region_of)

    def scheduler_inboxes(self) -> Sequence[Inbox]:
        if self._connected is None:
            self._connected = self.connect_inboxes()
        return self._connected

    def forecasts(self, cluster: str) -> Forecasts:
        """What the cluster has stored. While that cannot be read, jobs are priced on the last reading, or on none."""
        now, known = self.clock.now(), self._forecasts.get(cluster)
        if known and abs(now - known[0]) < _FORECASTS_KEPT_FOR:
            return known[1]
        try:
            forecasts = self._read_forecasts(cluster, now)
        except StorageError as error:
            logger.error("%s: the run times that %s has learnt cannot be read: %r", self.name, cluster, str(error))
            forecasts = known[1] if known else Forecasts()
        self._forecasts[cluster] = now, forecasts
        return forecasts

    def _read_forecasts(self, cluster: str, now: datetime) -> Forecasts:
        config, state = self.clusters().get(cluster), read_state(self.storage.blobs, cluster)
        if config is None or state is None:
            return Forecasts()
        snapshot = build_snapshot(state, config, Observation(now=now))
        return Learning(self.storage, cluster, config.policy).read(snapshot)
