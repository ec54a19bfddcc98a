"""Adding up what the nodes cost, for budgets and reports. Prices are the catalog's or the user's, not the invoice's."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from scaling.aks.operations import Operation
from scaling.config.policy import FleetLimits, Policy
from scaling.controller.attribution import bounded_totals
from scaling.controller.inputs import ClusterConfig
from scaling.controller.metering import PoolRates, Rates, cluster_rates, rates_by_pool
from scaling.controller.state.budgets import Budget, MonthSpend, Renames, Spent, budget_of, fleet_budgets, month_start
from scaling.controller.state.commitments import Account, OtherClusters
from scaling.controller.state.derived import Derived
from scaling.controller.state.events import JournalEntry, SpendSampled
from scaling.controller.state.meter import Meter, add_to
from scaling.controller.state.refusals import Refund, Refusals
from scaling.controller.tenants import CatchUp, catch_ups
from scaling.model.commitments import HOUR
from scaling.model.pools import Priority
from scaling.model.snapshot import Snapshot
from scaling.model.usage import Correction, Cover, Usage
from scaling.planner.provisioning.commitments import rentals_of

_SAMPLE_WHEN_CHANGED = timedelta(minutes=1)
_SAMPLE_WHEN_STEADY = timedelta(minutes=30)
_NOTHING = Usage(groups={})


@dataclass(slots=True, kw_only=True)
class Spend:
    meter: Meter | None = None
    # There is none until the configuration has a commitment.
    account: Account | None = None
    refusals: Refusals = field(default_factory=Refusals)
    renames: Renames = field(default_factory=Renames)
    # Those that share commitments with this cluster, if there are any, and what the others of its fleet have spent.
    # `Sharing` sets both before a cycle.
    others: Derived[OtherClusters | None] = None
    elsewhere_in_fleet: Derived[tuple[MonthSpend, ...]] = ()
    # As of the last `sync`.
    pool_rates: Derived[dict[str, PoolRates]] = field(default_factory=dict)

    @property
    def covered_shares(self) -> Mapping[str, float]:
        """By pool, the share of its price that commitments pay for."""
        return self.account.shares if self.account else {}

    def this_month(self, now: datetime) -> dict[str, float]:
        """Dollars by group in this calendar month of UTC. A group that was renamed goes by its present name."""
        if self.meter is None:
            return {}
        return self._renamed(self.meter.this_month(self.meter.month_dollars, self._group_rates(), now).items())

    def teams_this_month(self, now: datetime) -> dict[str, float]:
        return self.meter.this_month(self.meter.month_team_dollars, self._team_rates(), now) if self.meter else {}

    def budgets(self, policy: Policy, now: datetime) -> Iterator[Budget]:
        """The groups', the cluster's, and the teams'."""
        started_at = self.meter.started_at if self.meter else None
        groups = {name: each.monthly_budget for name, each in policy.groups.items() if each.monthly_budget is not None}
        whole = policy.limits.monthly_budget
        by_group = self._by_group(now) if groups or whole is not None else {}
        by_team = self._by_team(now) if policy.team_budgets else {}
        for name, dollars in groups.items():
            yield budget_of("group", name, dollars, by_group.get(name, Spent()), started_at, now)
        if whole is not None:
            yield budget_of("cluster", "", whole, Spent.sum_of(by_group.values()), started_at, now)
        for name, dollars in policy.team_budgets.items():
            yield budget_of("team", name, dollars, by_team.get(name, Spent()), started_at, now)

    def for_fleet(self, fleet: FleetLimits) -> MonthSpend | None:
        """It stays the same for as long as the meter does, which spares a write."""
        if self.meter is None or not fleet.has_budgets:
            return None
        at = self.meter.at
        return MonthSpend(
            at=at,
            started_at=self.meter.started_at,
            whole=Spent.sum_of(self._by_group(at).values()),
            teams={team: spent for team, spent in self._by_team(at).items() if team in fleet.team_budgets},
        )

    def spent_teams(self, policy: Policy, now: datetime) -> dict[str, str]:
        """By team, the budget that keeps its jobs from buying."""
        budgets = self._with_the_fleets(policy, now) if policy.budgeted_teams else ()
        return {each.name: each.refusal for each in budgets if each.kind == "team" and each.is_spent}

    def spent_budgets(self, policy: Policy, now: datetime) -> dict[str, str]:
        """By group, the budget that keeps it from buying."""
        refusals: dict[str, str] = {}
        for budget in self._with_the_fleets(policy, now):
            if budget.kind != "team" and budget.is_spent:
                refusals |= dict.fromkeys([budget.name] if budget.kind == "group" else policy.groups, budget.refusal)
        return refusals

    def deadlines(self, policy: Policy, now: datetime) -> Iterator[datetime | None]:
        for commitment in policy.shared_commitments:
            yield from (commitment.starts_at, commitment.ends_at)
        yield from (budget.deadline for budget in self._with_the_fleets(policy, now))

    def sync(
        self,
        snapshot: Snapshot,
        config: ClusterConfig,
        *,
        is_visible: bool,
        scale_ups: Collection[Operation] = (),
        listed: Collection[str] = (),
    ) -> list[JournalEntry]:
        """Leaves the meter as it is while nothing changes, which spares a write."""
        now, budgeted = snapshot.now, config.policy.budgeted_teams
        meter = self.meter or Meter(at=now, started_at=now, sampled_at=now, usage=_NOTHING, sampled=_NOTHING)
        self.meter = meter
        # Two instances' clocks may differ by some seconds.
        if now < meter.at or (self.account and now < self.account.at):
            return []
        # Nodes that cannot be seen go on costing what they did.
        rates = last = Rates(meter.usage, meter.rates, meter.tenants)
        corrections, late = list[Correction](), list[CatchUp]()
        if is_visible:
            unlisted = (node for node in snapshot.nodes if node.name not in listed)
            refunds = self.refusals.sync(scale_ups, unlisted, self.covered_shares, now)
            corrections += filter(None, (self._refund(each, snapshot, config.policy) for each in refunds))
            rates = self._rates(snapshot, config, meter.usage)
            late = self._catch_ups(meter, rates, snapshot)
        if self.account:
            corrections += self.account.settle(config.policy.commitments, self.others, now)
        is_due = _is_sample_due(meter, rates.usage, now, is_corrected=bool(corrections))
        if (rates, config.dry_run) == (last, meter.dry_run) and not (is_due or corrections or late):
            return []
        meter.count(meter.uncounted(now), budgeted)
        meter.month_dollars, meter.month_team_dollars = self.this_month(now), self.teams_this_month(now)
        meter.at, meter.dry_run = now, config.dry_run
        meter.usage, meter.rates, meter.tenants = rates
        meter.catch_up(late, budgeted)
        meter.correct(corrections)
        at_work = {charge.team for charge in meter.rates}
        meter.month_team_dollars = bounded_totals(meter.month_team_dollars, budgeted, at_work)
        since = meter.sampled_at
        return [SpendSampled(meter.take_sample(), since)] if is_due else []

    def _rates(self, snapshot: Snapshot, config: ClusterConfig, last: Usage) -> Rates:
        commitments = config.policy.commitments
        if commitments or self.account:
            self.account = self.account or Account(at=snapshot.now)
            running = rentals_of(snapshot, config.policy, Counter(node.pool for node in snapshot.nodes))
            self.account.take(running, commitments, self.others, snapshot.now)
        self.pool_rates = rates_by_pool(snapshot, config, self.covered_shares, self.pool_rates)
        cover = self.account.cover_per_hour if self.account else _NOTHING.cover_per_hour
        return cluster_rates(snapshot, config, self.pool_rates, cover, last)

    def _catch_ups(self, meter: Meter, rates: Rates, snapshot: Snapshot) -> list[CatchUp]:
        if not (meter.tenants and rates.tenants) or (meter.tenants == rates.tenants and not snapshot.ended):
            return []
        nodes = ((node, pool.tariff) for pool in self.pool_rates.values() for node in pool.nodes)
        period = max(meter.at, month_start(snapshot.now)), snapshot.now
        return list(catch_ups(meter.tenants, rates.tenants, nodes, snapshot.ended, period))

    def _refund(self, refund: Refund, snapshot: Snapshot, policy: Policy) -> Correction | None:
        """What nodes that never came were metered at, as empty ones."""
        now, pool, since = snapshot.now, refund.pool, refund.since
        if self.account and pool.offering.priority is not Priority.SPOT:
            # Settling an hour may have given back what was paid for them in it.
            since = max(since, self.account.unsettled_since)
        size, group = snapshot.sizes.get(pool.offering.vm_size), policy.group_of(pool)
        if size is None or not group or now <= since:
            return None
        dollars = pool.offering.price_per_hour(size) * refund.nodes * ((now - since) / HOUR)
        covered = dollars * refund.covered_share
        if self.account:
            self.account.take_back(refund._replace(since=since), policy.commitments, now)
        paid = {group: covered - dollars}
        return Correction(since, now, paid, idle_dollars=paid, cover=Cover({group: -covered}))

    def _with_the_fleets(self, policy: Policy, now: datetime) -> Iterator[Budget]:
        """Every budget that the cluster keeps to."""
        yield from self.budgets(policy, now)
        if policy.fleet:
            spends = filter(None, (self.for_fleet(policy.fleet), *self.elsewhere_in_fleet))
            yield from fleet_budgets(policy.fleet, spends, now)

    def _by_group(self, now: datetime) -> dict[str, Spent]:
        return _with_rates(self.this_month(now), self._renamed(self._group_rates()).items())

    def _by_team(self, now: datetime) -> dict[str, Spent]:
        return _with_rates(self.teams_this_month(now), self._team_rates())

    def _group_rates(self) -> list[tuple[str, float]]:
        return [(name, each.dollars_per_hour) for name, each in self.meter.usage.groups.items()] if self.meter else []

    def _team_rates(self) -> list[tuple[str, float]]:
        return [(each.team, each.dollars) for each in self.meter.rates] if self.meter else []

    def _renamed(self, by_group: Iterable[tuple[str, float]]) -> dict[str, float]:
        totals: dict[str, float] = {}
        add_to(totals, ((self.renames.present_name(group), dollars) for group, dollars in by_group))
        return totals


def _with_rates(dollars: Mapping[str, float], rates: Iterable[tuple[str, float]]) -> dict[str, Spent]:
    per_hour: dict[str, float] = {}
    add_to(per_hour, rates)
    return {name: Spent(amount, per_hour.get(name, 0)) for name, amount in dollars.items()}


def _is_sample_due(meter: Meter, usage: Usage, now: datetime, *, is_corrected: bool) -> bool:
    age = now - meter.sampled_at
    if usage != meter.sampled or is_corrected or meter.corrections:
        return age >= _SAMPLE_WHEN_CHANGED
    return age >= _SAMPLE_WHEN_STEADY and bool(usage.groups or any(meter.dollars.values()))
