"""The ledger: all that clusters tell each other about what they rent. The app keeps it in storage, a replay in memory.

Each cluster has a *report*, which only its own cycle writes. A fleet with caps also has its clusters' *shares*, all in
one record that changes only by compare-and-swap, so that two clusters never take the same room.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple, Protocol

from scaling.config.configuration import Configuration
from scaling.config.groups import Limits
from scaling.config.policy import fleet_limits
from scaling.controller.state.budgets import Budget, MonthSpend, fleet_budgets
from scaling.controller.state.commitments import SharedUse
from scaling.controller.state.peers import QuotaUse
from scaling.model.commitments import Rental, added_up, beyond, in_force
from scaling.model.shares import Share


class LedgerError(Exception):
    """Storage failed. If it was a write, it may still have taken effect."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """A part that no other cluster needs is left out. The last report of a cluster that falls silent stands."""

    resource_id: str = ""
    # Empty until AKS has been read.
    region: str = ""
    commitments: SharedUse | None = None
    spend: MonthSpend | None = None
    quota: QuotaUse | None = None
    # It has jobs that wait for room which other clusters of its fleet hold. It renews this for as long as they do.
    wants_room_until: datetime | None = None


@dataclass(frozen=True, slots=True)
class Shares:
    by_cluster: Mapping[str, Share] = field(default_factory=dict)
    # Of the stored record that this was read from; `None` if there is none.
    version: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Entries:
    # By cluster.
    reports: Mapping[str, Report] = field(default_factory=dict)
    # By cluster, what is wrong with a report that cannot be used.
    damaged: Mapping[str, str] = field(default_factory=dict)
    # By fleet. A damaged record has no shares, so each cluster enters its own again.
    shares: Mapping[str, Shares] = field(default_factory=dict)

    def reports_of(self, clusters: Collection[str]) -> dict[str, Report]:
        return {name: self.reports[name] for name in sorted(clusters) if name in self.reports}

    def shares_of(self, fleet: str, clusters: Collection[str]) -> dict[str, Share]:
        shares = self.shares.get(fleet, Shares()).by_cluster
        return {name: shares[name] for name in clusters if name in shares}

    def running_in(self, clusters: Collection[str]) -> tuple[Rental, ...]:
        """Their VMs, as far as those take from the commitments."""
        uses = (report.commitments for report in self.reports_of(clusters).values())
        return added_up(rental for use in uses if use for rental in use.running)


class Ledger(Protocol):
    """Every method raises `LedgerError`."""

    def read(self) -> Entries: ...

    def report(self, cluster: str, report: Report) -> None: ...

    def swap(self, fleet: str, shares: Shares) -> Shares | None:
        """Writes only over `shares.version`, and always makes a new version. Returns them as stored, if it wrote."""


class MemoryLedger:
    def __init__(self) -> None:
        self._entries = Entries()
        # It rises with each write. A replay that skips idle cycles wakes the other clusters when it does.
        self.writes = 0

    def read(self) -> Entries:
        return self._entries

    def report(self, cluster: str, report: Report) -> None:
        self.writes += 1
        self._entries = replace(self._entries, reports={**self._entries.reports, cluster: report})

    def swap(self, fleet: str, shares: Shares) -> Shares | None:
        if self._entries.shares.get(fleet, Shares()).version != shares.version:
            return None
        self.writes += 1
        stored = replace(shares, version=str(self.writes))
        self._entries = replace(self._entries, shares={**self._entries.shares, fleet: stored})
        return stored


class CapUse(NamedTuple):
    # Its key in the configuration.
    name: str
    cap: float
    used: float


def cap_uses(limits: Limits, share: Share, paid_per_hour: float) -> list[CapUse]:
    caps = (
        ("max_nodes", limits.max_nodes, share.nodes),
        ("max_gpus", limits.max_gpus, share.gpus),
        ("max_spend_per_hour", limits.max_spend_per_hour, paid_per_hour),
    )
    return [CapUse(name, cap, used) for name, cap, used in caps if cap is not None]


@dataclass(frozen=True, slots=True, kw_only=True)
class FleetUse:
    caps: tuple[CapUse, ...] = ()
    # By cluster. There are none unless the fleet has a cap.
    shares: Mapping[str, Share] = field(default_factory=dict)
    budgets: tuple[Budget, ...] = ()
    # The clusters whose use is missing from the figures. While a cap lacks one, no cluster adds to its share.
    unheard: tuple[str, ...] = ()


def fleet_use(configuration: Configuration, name: str, entries: Entries, now: datetime) -> FleetUse:
    """A fleet's use against its caps and budgets, for people."""
    fleet = fleet_limits(configuration, name)
    if fleet is None:
        return FleetUse()
    shares = entries.shares_of(name, fleet.clusters) if fleet.has_caps else {}
    spends = {cluster: each.spend for cluster, each in entries.reports_of(fleet.clusters).items() if each.spend}
    total = Share.sum_of(shares.values())
    other_rentals = beyond(entries.running_in(configuration.clusters), total.rentals)
    paid = total.paid_per_hour(in_force(configuration.commitments(), now), other_rentals)
    return FleetUse(
        caps=tuple(cap_uses(fleet.limits, total, paid)),
        shares=shares,
        budgets=tuple(fleet_budgets(fleet, spends.values(), now)),
        unheard=tuple(
            cluster
            for cluster in fleet.clusters
            if (fleet.has_caps and cluster not in shares) or (fleet.has_budgets and cluster not in spends)
        ),
    )
