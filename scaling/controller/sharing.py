"""How a cluster's cycle keeps to what it shares with other clusters: commitments, a fleet's limits, and quota.

A cycle *looks* at the ledger, *takes* room before it buys, and at its end *publishes* what it then has. It never waits
for another cluster. A fleet's caps hold because:

- No purchase is made without a compare-and-swap on the fleet's shares, which finds that it fits beside the others.
- A share is lowered only by its own cluster, under its lease, to nodes that it has seen. A silent cluster's stands.
- While a share is unknown or the ledger fails, no cluster adds to its own.

A share is never more than the cluster has or has asked for, so what it took and did not use is free again when the
cycle ends, or if that dies, when the next does.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from scaling.config.clusters import split_resource_id
from scaling.config.configuration import Configuration
from scaling.config.policy import FleetLimits, fleet_limits
from scaling.controller.inputs import ClusterConfig
from scaling.controller.ledger import Entries, Ledger, LedgerError, Report, Shares, cap_uses
from scaling.controller.own_use import latest_scale_up, own_quota_use, own_share
from scaling.controller.state import State
from scaling.controller.state.commitments import OtherClusters
from scaling.controller.state.peers import Peers
from scaling.model.commitments import beyond, in_force
from scaling.model.decision import Action, Decision, Note
from scaling.model.reasons import ReasonCode
from scaling.model.shares import FleetRoom, Share
from scaling.model.snapshot import Snapshot
from scaling.planner.wording import some_of

_READ_EVERY = timedelta(minutes=1)
# Peers read before they buy. While nothing else is shared, this only mends the cluster's own report.
_READ_WHILE_IDLE_EVERY = timedelta(minutes=10)
# A cluster that falls silent stops taking the others' idle nodes from them after this.
_WANT_LASTS = timedelta(minutes=6)
# Each swap that is lost is one that another cluster has won, so the fleet gets on. The next cycle tries again.
_MAX_LOST_SWAPS = 8
_WAITS_FOR_ROOM = frozenset({ReasonCode.FLEET_LIMIT, ReasonCode.LIMIT, ReasonCode.QUOTA})
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True, kw_only=True)
class Neighbours:
    """The other clusters with which one shares something."""

    cluster: str
    resource_id: str
    by_commitments: tuple[str, ...] = ()
    # Each with its resource id. Which of them are peers is known only once they have reported their regions.
    by_subscription: Mapping[str, str]
    is_in_a_fleet: bool = False
    fleet: FleetLimits | None = None

    @classmethod
    def of(cls, configuration: Configuration, cluster: str) -> "Neighbours | None":
        """`None` for a cluster that shares nothing."""
        others = {name: each.resource_id.lower() for name, each in configuration.clusters.items()}
        own_id, fleet = others.pop(cluster), configuration.fleet_of(cluster)
        subscription = split_resource_id(own_id)[0]
        neighbours = cls(
            cluster=cluster,
            resource_id=own_id,
            by_commitments=tuple(others) if configuration.reservations or configuration.savings_plans else (),
            by_subscription={name: each for name, each in others.items() if split_resource_id(each)[0] == subscription},
            is_in_a_fleet=fleet is not None,
            fleet=fleet_limits(configuration, fleet) if fleet else None,
        )
        return neighbours if neighbours.by_commitments or neighbours.by_subscription or neighbours.fleet else None

    @property
    def by_fleet(self) -> list[str]:
        return [name for name in self.fleet.clusters if name != self.cluster] if self.fleet else []


class Sharing:
    """Lasts as long as the process keeps the cluster, so that most cycles read nothing. No cap rests on that memory."""

    def __init__(self, ledger: Ledger, neighbours: Neighbours, read_every: timedelta = _READ_EVERY) -> None:
        self._ledger, self._neighbours, self._read_every = ledger, neighbours, read_every
        self._capped = neighbours.fleet if neighbours.fleet and neighbours.fleet.has_caps else None
        # The last reading stands while storage fails.
        self._entries = Entries()
        self._read_at: datetime | None = None
        self._tried_at: datetime | None = None
        self._read_fault = self._share_fault = self._report_fault = ""
        # The cluster's own report, as far as this process knows it to be stored.
        self._reported: Report | None = None
        self._waits_for_room = False
        self._lost_swaps = 0

    def look(self, state: State, now: datetime) -> None:
        """At the start of a cycle, gives the state what is known of the other clusters."""
        self._share_fault, self._lost_swaps = "", 0
        interval = self._time_between_readings(state)
        if self._tried_at is None or (interval is not None and abs(now - self._tried_at) >= interval):
            self._read(now)
        self._inform(state, now)

    def look_again(self, state: State, now: datetime) -> None:
        """Before a purchase, which should not rest on a reading that is a minute old."""
        if self._neighbours.fleet or self._possible_peers(state):
            self._read(now)
            self._inform(state, now)

    def take(
        self,
        state: State,
        config: ClusterConfig,
        snapshot: Snapshot,
        purchases: Sequence[Action],
        confirm_lease: Callable[[], None],
    ) -> bool:
        """Whether the purchases may be made. If not, the state has newer limits, and they are to be planned again."""
        needs_share = self._capped and not snapshot.fleet_room.closed_because
        if needs_share and not self._take_share(state, config, snapshot, purchases, confirm_lease):
            return False
        if self._possible_peers(state):
            self._report(self._own_report(state, config, snapshot, purchases, wants_room=False), confirm_lease)
        return True

    def publish(
        self,
        state: State,
        config: ClusterConfig,
        snapshot: Snapshot,
        decision: Decision,
        confirm_lease: Callable[[], None],
    ) -> Decision:
        """At the end of a cycle. It writes only what has changed, and returns the decision with what has gone wrong."""
        codes = {code for result in decision.results if result.status.is_stuck for code in result.codes}
        self._waits_for_room = not codes.isdisjoint(_WAITS_FOR_ROOM)
        if self._capped:
            self._settle_share(state, config, snapshot, confirm_lease)
        wants_room = ReasonCode.FLEET_LIMIT in codes and not config.dry_run
        self._report(self._own_report(state, config, snapshot, (), wants_room=wants_room), confirm_lease)
        notes = self._notes(state, snapshot.now)
        return replace(decision, notes=(*decision.notes, *notes)) if notes else decision

    # Reading.

    def _time_between_readings(self, state: State) -> timedelta | None:
        neighbours, has_peers = self._neighbours, bool(self._possible_peers(state))
        # Room that another cluster frees is used at once. A refusal's figures are set against the peers' of that time.
        if (self._waits_for_room and (self._capped or has_peers)) or (has_peers and latest_scale_up(state)):
            return timedelta(0)
        # Until every share is known the cluster's quotes say that it cannot buy, and jobs would go elsewhere.
        if self._unheard():
            return timedelta(0)
        if neighbours.by_commitments or neighbours.fleet:
            return self._read_every
        if not has_peers:
            return None
        # A fleet's quotes rest on the quotas, so there they matter before any job has come.
        return self._read_every if neighbours.is_in_a_fleet or state.capacity.quotas else _READ_WHILE_IDLE_EVERY

    def _read(self, now: datetime) -> None:
        self._tried_at = now
        try:
            self._entries = self._ledger.read()
        except LedgerError as error:
            self._read_fault = str(error)
        else:
            self._read_at, self._read_fault = now, ""
            self._reported = self._entries.reports.get(self._neighbours.cluster)

    def _inform(self, state: State, now: datetime) -> None:
        neighbours, entries = self._neighbours, self._entries
        if neighbours.by_commitments:
            state.spend.others = self._reading_of(neighbours.by_commitments)
        peers = filter(None, self._possible_peers(state).values())
        state.capacity.peers = Peers(tuple(report.quota for report in peers if report.quota))
        if neighbours.fleet:
            members = entries.reports_of(neighbours.by_fleet)
            state.spend.elsewhere_in_fleet = tuple(report.spend for report in members.values() if report.spend)
            wanting = (name for name, each in members.items() if each.wants_room_until and each.wants_room_until > now)
            state.fleet_room = FleetRoom(
                elsewhere=self._elsewhere(),
                closed_because=self._why_closed(neighbours.fleet, now),
                wanted_by=tuple(wanting) if self._capped else (),
            )

    def _possible_peers(self, state: State) -> dict[str, Report | None]:
        """Each with its report, or with `None` while its region or this cluster's is not known."""
        region = state.pools.inventory.region if state.pools.inventory else ""
        peers: dict[str, Report | None] = {}
        for name, resource_id in self._neighbours.by_subscription.items():
            report = self._entries.reports.get(name)
            if not (region and report and report.region and report.resource_id == resource_id):
                peers[name] = None
            elif report.region == region:
                peers[name] = report
        return peers

    def _reading_of(self, clusters: Sequence[str]) -> OtherClusters:
        """One that lacks a damaged report counts as none, so no hour is settled on it."""
        uses = (report.commitments for report in self._entries.reports_of(clusters).values())
        damage = next((self._entries.damaged[name] for name in clusters if name in self._entries.damaged), "")
        return OtherClusters(tuple(filter(None, uses)), None if damage else self._read_at, self._read_fault or damage)

    def _shares(self) -> dict[str, Share]:
        return self._entries.shares_of(self._capped.name, self._capped.clusters) if self._capped else {}

    def _elsewhere(self) -> Share:
        return Share.sum_of([share for name, share in self._shares().items() if name != self._neighbours.cluster])

    def _unheard(self) -> list[str]:
        shares = self._shares()
        return [name for name in self._neighbours.by_fleet if name not in shares] if self._capped else []

    def _why_closed(self, fleet: FleetLimits, now: datetime) -> str | None:
        if fleet.has_caps and (self._read_fault or self._share_fault):
            return f"the use of its caps cannot be checked: {self._read_fault or self._share_fault}"
        if self._unheard():
            return f"nothing is known yet of the nodes in {some_of(self._unheard())}"
        # Spend goes on at a known rate, so a budget can do with a reading that is a few minutes old.
        reading = self._reading_of(self._neighbours.by_fleet)
        if fleet.has_budgets and reading.is_unknown(now):
            return f"the use of its budgets cannot be checked: {reading.fault}"
        return None

    # Writing.

    def _take_share(
        self,
        state: State,
        config: ClusterConfig,
        snapshot: Snapshot,
        purchases: Sequence[Action],
        confirm_lease: Callable[[], None],
    ) -> bool:
        """It writes even a share that is held already, so that a lowering which is still under way cannot land."""
        present, wanted = own_share(state, config, snapshot), own_share(state, config, snapshot, purchases)
        while True:
            room = state.fleet_room
            # The planner has kept to the caps beside the shares that it saw.
            is_as_planned = room.elsewhere == snapshot.fleet_room.elsewhere
            if room.closed_because or not (is_as_planned or self._fits(config, snapshot.now, present, wanted)):
                return False
            if self._swap(wanted, snapshot.now, confirm_lease):
                return True
            self._inform(state, snapshot.now)

    def _fits(self, config: ClusterConfig, now: datetime, present: Share, wanted: Share) -> bool:
        """A cap that is exceeded already, having been lowered, allows what adds nothing to it."""
        assert self._capped is not None
        elsewhere, commitments = self._elsewhere(), in_force(config.policy.shared_commitments, now)
        other_rentals = beyond(self._entries.running_in(self._neighbours.by_commitments), elsewhere.rentals)
        uses = []
        for own in (present, wanted):
            total = Share.sum_of([own, elsewhere])
            uses.append(cap_uses(self._capped.limits, total, total.paid_per_hour(commitments, other_rentals)))
        return all(after.used <= max(after.cap, before.used) + _ROUNDING for before, after in zip(*uses, strict=True))

    def _settle_share(
        self, state: State, config: ClusterConfig, snapshot: Snapshot, confirm_lease: Callable[[], None]
    ) -> None:
        share = own_share(state, config, snapshot)
        while not (self._read_fault or self._share_fault):
            stored = self._shares().get(self._neighbours.cluster)
            # Nodes that cannot be seen may be there. With no share yet, the last that were seen are all that is known.
            if stored == share or (stored and not state.pools.is_billing_visible(config)):
                return
            self._swap(share, snapshot.now, confirm_lease)

    def _swap(self, share: Share, now: datetime, confirm_lease: Callable[[], None]) -> bool:
        """If another cluster has written since the last reading, it reads again instead."""
        assert self._capped is not None
        fleet = self._capped.name
        version = self._entries.shares.get(fleet, Shares()).version
        # The lease is confirmed after the version was read. A later cycle's purchase would change that version.
        confirm_lease()
        try:
            stored = self._ledger.swap(fleet, Shares(self._shares() | {self._neighbours.cluster: share}, version))
        except LedgerError as error:
            # The write may have landed, so the next cycle reads.
            self._share_fault, self._tried_at = str(error), None
            return False
        if stored is None:
            self._lost_swaps += 1
            if self._lost_swaps >= _MAX_LOST_SWAPS:
                self._share_fault = "other clusters keep changing their shares"
            self._read(now)
            return False
        self._entries = replace(self._entries, shares={**self._entries.shares, fleet: stored})
        return True

    def _own_report(
        self, state: State, config: ClusterConfig, snapshot: Snapshot, purchases: Sequence[Action], *, wants_room: bool
    ) -> Report:
        neighbours, account, now = self._neighbours, state.spend.account, snapshot.now
        wants_until = self._reported.wants_room_until if self._reported else None
        if wants_room and (wants_until is None or wants_until - now < _WANT_LASTS / 2):
            wants_until = now + _WANT_LASTS
        return Report(
            resource_id=neighbours.resource_id,
            region=state.pools.inventory.region if state.pools.inventory else "",
            commitments=account.shared_use if account else None,
            spend=state.spend.for_fleet(neighbours.fleet) if neighbours.fleet else None,
            quota=own_quota_use(state, config, snapshot, purchases) if self._possible_peers(state) else None,
            wants_room_until=wants_until if wants_room or purchases else None,
        )

    def _report(self, report: Report, confirm_lease: Callable[[], None]) -> None:
        if report == self._reported:
            self._report_fault = ""
            return
        confirm_lease()
        try:
            self._ledger.report(self._neighbours.cluster, report)
        except LedgerError as error:
            self._reported, self._report_fault = None, str(error)
        else:
            self._reported, self._report_fault = report, ""

    def _notes(self, state: State, now: datetime) -> list[Note]:
        fleet, others, texts = self._neighbours.fleet, state.spend.others, []
        if others and others.is_unknown(now):
            text = "does not give the other clusters' use of the commitments, so no new node counts as free"
            texts.append(("the ledger", f"{text}: {others.fault}"))
        if self._report_fault:
            text = "has not taken this cluster's latest use; each cycle tries again"
            texts.append(("the ledger", f"{text}: {self._report_fault}"))
        # When a fleet starts, its clusters have not heard of each other. That is no news unless a job waits for it.
        is_starting = self._unheard() and not (self._read_fault or self._share_fault or self._waits_for_room)
        why = self._why_closed(fleet, now) if fleet and not is_starting else None
        if fleet and why:
            texts.append((f"fleet {fleet.name}", f"lets this cluster add no nodes, since {why}"))
        return [Note(subject, text, ReasonCode.NOT_RECORDED) for subject, text in texts]
