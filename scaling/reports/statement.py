"""A period's account of one cluster or all of them: the spend, the commitments' use, and the budgets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from scaling.controller.state.budgets import Budget
from scaling.model.commitments import Commitment
from scaling.reports.costs import Costs, read_costs
from scaling.reports.fleets.costs import FleetCosts, fleet_costs
from scaling.reports.fleets.view import cluster_or_fleet, look_at_fleet
from scaling.reports.view import look_at
from scaling.runtime.app import App
from scaling.runtime.daily import RETENTION


@dataclass(frozen=True, slots=True, kw_only=True)
class CommitmentUse:
    name: str
    # For a group's `reserved` pool. The rest are all the clusters'.
    cluster: str | None
    unit: str
    # By the statement's clusters, and by none at all.
    used: float
    unused: float
    # `None` for a reservation whose price is not configured.
    dollars_per_unit: float | None

    def dollars(self, amount: float) -> float | None:
        return None if self.dollars_per_unit is None else amount * self.dollars_per_unit


@dataclass(frozen=True, slots=True, kw_only=True)
class Statement:
    since: datetime
    until: datetime
    # Set if the period begins before what is kept.
    kept_since: datetime | None
    by_cluster: Mapping[str, Costs]
    costs: Costs
    commitments: list[CommitmentUse]
    # By cluster. They are this month's, whatever the period.
    budgets: Mapping[str, list[Budget]]
    # Set if the figures rest on another region's price, or on none.
    price_caveat: str | None
    # Those of which it has every cluster.
    fleets: list[FleetCosts]


def read_statement(app: App, name: str | None, since: datetime, until: datetime | None) -> Statement:
    """Of all the clusters unless one, or a fleet, is named. What is unused depends on the others even then."""
    configuration, now = app.configuration(), app.clock.now()
    wanted, fleet_names = list(configuration.clusters), list(configuration.fleets)
    if name:
        name = cluster_or_fleet(configuration, name)
        fleet_names = [name] if name in configuration.fleets else []
        wanted = list(configuration.fleets[name].clusters) if fleet_names else [name]
    shared, fleets = configuration.commitments(), [look_at_fleet(app, each) for each in fleet_names]
    seen = {cluster: view for fleet in fleets for cluster, view in fleet.clusters.items()}
    views = {each: seen.get(each) or look_at(app, each) for each in (configuration.clusters if shared else wanted)}
    until = min(until or now, now)
    costs = {name: read_costs(view, since, until) for name, view in views.items()}
    by_cluster = {name: costs[name] for name in wanted}

    def use_of(commitment: Commitment, users: Sequence[str]) -> CommitmentUse:
        used = {name: costs[name].commitments_used.get(commitment.name, 0) for name in users}
        accounts = filter(None, (views[name].state.spend.account for name in users))
        # A cluster that was added later knows of less.
        offered = max((each.offered(commitment, max(since, now - RETENTION), until) for each in accounts), default=0)
        price = commitment.dollars_per_hour
        return CommitmentUse(
            name=commitment.name,
            cluster=users[0] if commitment.pool else None,
            unit="dollars" if commitment.is_savings_plan else "node-hours",
            used=max(sum(used.get(name, 0) for name in wanted), 0),
            unused=max(offered - sum(used.values()), 0),
            dollars_per_unit=None if price is None else price / commitment.amount,
        )

    caveats = dict.fromkeys(filter(None, (views[name].price_caveat for name in wanted)))
    pools = [use_of(each, [name]) for name in wanted for each in views[name].policy.commitments if each.pool]
    return Statement(
        since=since,
        until=until,
        kept_since=now - RETENTION if since < now - RETENTION else None,
        by_cluster=by_cluster,
        costs=Costs.of_clusters(by_cluster),
        commitments=[*pools, *(use_of(each, list(views)) for each in shared)],
        budgets={name: list(views[name].state.spend.budgets(views[name].policy, now)) for name in wanted},
        price_caveat=" ".join(caveats) or None,
        fleets=[fleet_costs(fleet, costs, since, until) for fleet in fleets],
    )
