"""Adding up what the nodes cost, for budgets and reports. Prices are the catalog's or the user's, not the invoice's."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from catalog.sizes import VmSize
from scaling.config.policy import Policy
from scaling.controller.attribution import added_up, bounded, bounded_totals, shares_of
from scaling.controller.inputs import ClusterConfig
from scaling.controller.state.commitments import Account, OtherClusters
from scaling.controller.state.derived import Derived
from scaling.controller.state.events import JournalEntry, SpendSampled
from scaling.model.jobs import JobLocation
from scaling.model.nodes import Node, NodeState
from scaling.model.snapshot import Snapshot
from scaling.model.usage import Charge, Cover, GroupUsage, Sample, Settlement, Usage, bounded_settlements
from scaling.planner.provisioning.commitments import rentals_of

_HOUR = timedelta(hours=1)
_SAMPLE_WHEN_CHANGED = timedelta(minutes=1)
_SAMPLE_WHEN_STEADY = timedelta(minutes=30)
_NOTHING = Usage(groups={})


@dataclass(slots=True, kw_only=True)
class Meter:
    """`usage` has held since `at`, and the dollars are counted up to then."""

    at: datetime
    usage: Usage
    month_dollars: dict[str, float] = field(default_factory=dict)
    sampled_at: datetime
    sampled: Usage
    # Since the last sample.
    dollars: dict[str, float] = field(default_factory=dict)
    idle_dollars: dict[str, float] = field(default_factory=dict)
    unused_dollars: dict[str, float] = field(default_factory=dict)
    charges: tuple[Charge, ...] = ()
    cover: Cover = field(default_factory=Cover)
    settlements: tuple[Settlement, ...] = ()
    # What jobs are charged for an hour under `usage`, and each team's dollars this month up to `at`.
    rates: tuple[Charge, ...] = ()
    month_team_dollars: dict[str, float] = field(default_factory=dict)
    dry_run: bool = False

    @classmethod
    def resumed(cls, samples: Iterable[Sample]) -> "Meter | None":
        """The meter as it was at the first of these, which come newest first. The teams' rates are not known."""
        meter = None
        for sample in samples:
            at, usage = sample.at, sample.usage
            meter = meter or cls(at=at, usage=usage, sampled_at=at, sampled=usage, dry_run=sample.dry_run)
            if at < _month_start(meter.at):
                break
            if sample.month_dollars is not None:
                _add(meter.month_dollars, sample.month_dollars.items())
                _add(meter.month_team_dollars, sample.month_team_dollars.items())
                break
            # This sample was stored without its detail, so the totals are those of an earlier one plus its own dollars.
            _add(meter.month_dollars, sample.dollars.items())
            _add(meter.month_team_dollars, ((each.team, each.dollars) for each in sample.charges))
            meter.settle_month(sample.settlements)
        return meter

    def settle_month(self, settlements: Iterable[Settlement]) -> None:
        for each in settlements:
            if each.hour >= _month_start(self.at):
                _add(self.month_dollars, each.cover.scaled(-1).dollars.items())

    def unsampled(self) -> Sample:
        """What has been counted since the last sample, up to `at`."""
        return Sample(
            at=self.at,
            usage=self.usage,
            dollars=self.dollars,
            idle_dollars=self.idle_dollars,
            unused_dollars=self.unused_dollars,
            charges=self.charges,
            cover=self.cover,
            settlements=self.settlements,
            dry_run=self.dry_run,
            month_dollars=self.month_dollars,
            month_team_dollars=self.month_team_dollars,
        )

    def uncounted(self, now: datetime) -> Sample:
        """What has been spent since `at`."""
        hours, groups = max((now - self.at) / _HOUR, 0), self.usage.groups
        return Sample(
            at=max(now, self.at),
            usage=self.usage,
            dollars={name: each.dollars_per_hour * hours for name, each in groups.items()},
            idle_dollars={name: each.idle_dollars_per_hour * hours for name, each in groups.items()},
            unused_dollars={name: each.unused_dollars_per_hour * hours for name, each in groups.items()},
            charges=added_up(self.rates, hours),
            cover=self.usage.cover_per_hour.scaled(hours),
            dry_run=self.dry_run,
        )

    def this_month(
        self, counted: dict[str, float], rates: Iterable[tuple[str, float]], now: datetime
    ) -> dict[str, float]:
        """Brings dollars that were counted up to `at` up to now, starting anew with a month."""
        is_same_month = (self.at.year, self.at.month) >= (now.year, now.month)
        spent = dict(counted) if is_same_month else {}
        hours = max((now - (self.at if is_same_month else _month_start(now))) / _HOUR, 0)
        _add(spent, ((name, rate * hours) for name, rate in rates))
        return spent


class _Tally(NamedTuple):
    """Some nodes. Those that are none of busy, idle and unreadable are arriving, unready or leaving."""

    nodes: int
    busy: int
    idle: int
    unreadable: int
    gpus: int
    cpus: int
    gpus_in_use: int
    millicpus_in_use: int
    dollars_per_hour: float
    idle_dollars_per_hour: float
    unused_dollars_per_hour: float = 0


@dataclass(slots=True, kw_only=True)
class Spend:
    meter: Meter | None = None
    # There is none until the configuration has a commitment.
    account: Account | None = None
    # Those that share commitments with this cluster, if there are any. The journal reads them before a cycle.
    others: Derived[OtherClusters | None] = None
    # By pool, its nodes and price at the last `sync`, and their tally. Most do not change from one cycle to the next.
    tallies: Derived[dict[str, tuple[list[Node], float, _Tally, list[Charge]]]] = field(default_factory=dict)

    @property
    def covered_shares(self) -> Mapping[str, float]:
        """By pool, the share of its price that commitments pay for."""
        return self.account.shares if self.account else {}

    def this_month(self, now: datetime) -> dict[str, float]:
        """Dollars by group in this calendar month of UTC."""
        if (meter := self.meter) is None:
            return {}
        rates = [(name, group.dollars_per_hour) for name, group in meter.usage.groups.items()]
        return meter.this_month(meter.month_dollars, rates, now)

    def teams_this_month(self, now: datetime) -> dict[str, float]:
        if (meter := self.meter) is None:
            return {}
        return meter.this_month(meter.month_team_dollars, [(each.team, each.dollars) for each in meter.rates], now)

    def spent_teams(self, policy: Policy, now: datetime) -> dict[str, str]:
        """By team, the budget that keeps its jobs from buying."""
        spent = self.teams_this_month(now) if policy.team_budgets else {}
        return {
            team: f"the monthly_budget of team {team}, ${budget:,.2f}, is spent"
            for team, budget in policy.team_budgets.items()
            if spent.get(team, 0) >= budget
        }

    def spent_budgets(self, policy: Policy, now: datetime) -> dict[str, str]:
        """By group, the budget that keeps it from buying."""
        return {
            group: f"the monthly_budget of {owner}, ${budget:,.2f}, is spent"
            for owner, budget, groups, dollars in self._budgets(policy, now)
            if dollars >= budget
            for group in groups
        }

    def deadlines(self, policy: Policy, now: datetime) -> Iterator[datetime]:
        """When a commitment's term starts or ends, and when a budget starts anew or runs out at today's rate."""
        for commitment in policy.shared_commitments:
            yield from filter(None, (commitment.starts_at, commitment.ends_at))
        usage, charges = (self.meter.usage.groups, self.meter.rates) if self.meter else ({}, ())
        budgets = [
            (budget, dollars, sum(usage[group].dollars_per_hour for group in groups if group in usage))
            for _, budget, groups, dollars in self._budgets(policy, now)
        ]
        if policy.team_budgets:
            spent, rates = self.teams_this_month(now), dict[str, float]()
            _add(rates, ((each.team, each.dollars) for each in charges))
            for team, budget in policy.team_budgets.items():
                budgets.append((budget, spent.get(team, 0), rates.get(team, 0)))
        for budget, dollars, rate in budgets:
            next_month = _month_start(_month_start(now) + timedelta(days=32))
            if dollars >= budget:
                yield next_month
            elif rate * ((next_month - now) / _HOUR) > budget - dollars:
                # The next whole minute, so that rounding does not move the deadline from one cycle to the next.
                runs_out_at = now + _HOUR * ((budget - dollars) / rate)
                yield runs_out_at.replace(second=0, microsecond=0) + timedelta(minutes=1)

    def sync(self, snapshot: Snapshot, config: ClusterConfig, *, is_visible: bool) -> list[JournalEntry]:
        """Leaves the meter as it is while nothing changes, which spares a write."""
        now = snapshot.now
        meter = self.meter = self.meter or Meter(at=now, sampled_at=now, usage=_NOTHING, sampled=_NOTHING)
        # Two instances' clocks may differ by some seconds.
        if now < meter.at or (self.account and now < self.account.at):
            return []
        settlements = self._sync_account(snapshot, config.policy, is_visible=is_visible)
        # Nodes that cannot be seen go on costing what they did.
        usage, rates = self._usage(snapshot, config, meter.usage) if is_visible else (meter.usage, meter.rates)
        age = now - meter.sampled_at
        is_due = age >= _SAMPLE_WHEN_CHANGED and (
            usage != meter.sampled
            or bool(settlements or meter.settlements)
            or (age >= _SAMPLE_WHEN_STEADY and bool(usage.groups or any(meter.dollars.values())))
        )
        is_same = (usage, rates, config.dry_run) == (meter.usage, meter.rates, meter.dry_run)
        if is_same and not (is_due or settlements):
            return []
        hours = (now - meter.at) / _HOUR
        for name, group in meter.usage.groups.items():
            meter.dollars[name] = meter.dollars.get(name, 0) + group.dollars_per_hour * hours
            meter.idle_dollars[name] = meter.idle_dollars.get(name, 0) + group.idle_dollars_per_hour * hours
            meter.unused_dollars[name] = meter.unused_dollars.get(name, 0) + group.unused_dollars_per_hour * hours
        meter.cover = meter.cover.plus(meter.usage.cover_per_hour.scaled(hours))
        budgeted, at_work = config.policy.team_budgets, {charge.team for charge in rates}
        if meter.rates or meter.charges:
            meter.charges = bounded((*meter.charges, *added_up(meter.rates, hours)), budgeted)
        meter.month_dollars = self.this_month(now)
        meter.month_team_dollars = bounded_totals(self.teams_this_month(now), budgeted, at_work)
        meter.at, meter.usage, meter.rates, meter.dry_run = now, usage, rates, config.dry_run
        meter.settlements = bounded_settlements((*meter.settlements, *settlements))
        meter.settle_month(settlements)
        if not is_due:
            return []
        sampled = SpendSampled(meter.unsampled(), since=meter.sampled_at)
        meter.sampled_at, meter.sampled = now, usage
        meter.dollars, meter.idle_dollars, meter.unused_dollars, meter.charges = {}, {}, {}, ()
        meter.cover, meter.settlements = Cover(), ()
        return [sampled]

    def _sync_account(self, snapshot: Snapshot, policy: Policy, *, is_visible: bool) -> list[Settlement]:
        commitments, now = policy.commitments, snapshot.now
        if not (commitments or self.account):
            return []
        account = self.account = self.account or Account(at=now)
        if is_visible:
            running = rentals_of(snapshot, policy, Counter(node.pool for node in snapshot.nodes))
            account.take(running, commitments, self.others, now)
        return account.settle(commitments, self.others, now)

    def _budgets(self, policy: Policy, now: datetime) -> Iterator[tuple[str, float, Sequence[str], float]]:
        """Each budget's owner and amount, the groups that it covers, and what has been spent of it."""
        budgets = {name: each.monthly_budget for name, each in policy.groups.items() if each.monthly_budget is not None}
        if not budgets and policy.limits.monthly_budget is None:
            return
        spent = self.this_month(now)
        for name, budget in budgets.items():
            yield f"group {name}", budget, [name], spent.get(name, 0)
        if policy.limits.monthly_budget is not None:
            yield "the cluster", policy.limits.monthly_budget, list(policy.groups), sum(spent.values())

    def _usage(self, snapshot: Snapshot, config: ClusterConfig, last: Usage) -> tuple[Usage, tuple[Charge, ...]]:
        """The cluster now, and what its jobs are charged for an hour."""
        policy, rates = config.policy, list[Charge]()
        pools, known, self.tallies = {pool.name: pool for pool in snapshot.pools}, self.tallies, {}
        by_group: dict[str, list[_Tally]] = {}
        for name, alike in groupby(snapshot.nodes, attrgetter("pool")):
            pool = pools[name]
            if (group := policy.group_of(pool)) and (size := snapshot.sizes.get(pool.offering.vm_size)):
                nodes, before = list(alike), known.get(name)
                price = pool.offering.price_per_hour(size) * (1 - self.covered_shares.get(name, 0))
                if before and before[:2] == (nodes, price):
                    _, _, tally, charges = before
                else:
                    tally = _tally(nodes, size, price)
                    charges = list(_charges(nodes, group, size, price)) if config.itemises_spend else []
                    unused = max(tally.busy * price - sum(each.dollars for each in charges), 0)
                    tally = tally._replace(unused_dollars_per_hour=unused) if config.itemises_spend else tally
                self.tallies[name] = (nodes, price, tally, charges)
                by_group.setdefault(group, []).append(tally)
                rates += charges
        jobs = gpus = millicpus = 0
        for job in snapshot.jobs:
            if job.location is not JobLocation.UNLOCATED:
                shape = job.shape
                jobs += job.count
                gpus += job.count * shape.nodes * shape.resources.gpus_wanted
                millicpus += job.count * shape.nodes * shape.resources.millicpus
        groups = {name: _group_usage(each, last.groups.get(name)) for name, each in by_group.items()}
        cover = self.account.cover_per_hour if self.account else _NOTHING.cover_per_hour
        usage = Usage(
            groups=groups, waiting_jobs=jobs, waiting_gpus=gpus, waiting_cpus=millicpus / 1000, cover_per_hour=cover
        )
        return usage, bounded(rates, policy.team_budgets) if rates else ()


def _add(totals: dict[str, float], amounts: Iterable[tuple[str, float]]) -> None:
    for name, amount in amounts:
        totals[name] = totals.get(name, 0) + amount


def _month_start(at: datetime) -> datetime:
    return at.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def _tally(nodes: Sequence[Node], size: VmSize, price: float) -> _Tally:
    busy = idle = unreadable = gpus = millicpus = 0
    for node in nodes:
        occupancy = node.occupancy
        if occupancy.running or occupancy.services:
            busy += 1
            on_node = 0
            for job in occupancy.running + occupancy.services:
                need = job.shape.needs_on(size.name)
                on_node += need.gpus_wanted
                millicpus += need.millicpus
            # Several pods can share one card.
            gpus += min(on_node, size.gpus)
        elif occupancy.unreadable:
            unreadable += 1
        elif node.state is NodeState.READY:
            idle += 1
    count = len(nodes)
    jobless = count - busy - unreadable
    return _Tally(
        count,
        busy,
        idle,
        unreadable,
        size.gpus * count,
        size.cpus * count,
        gpus,
        millicpus,
        price * count,
        price * jobless,
    )


def _charges(nodes: Sequence[Node], group: str, size: VmSize, price: float) -> Iterator[Charge]:
    for node in nodes:
        for job, share in shares_of(node, size):
            yield Charge(group, job.team, job.name, price * share)


def _group_usage(tallies: Sequence[_Tally], last: GroupUsage | None) -> GroupUsage:
    total = tallies[0] if len(tallies) == 1 else _Tally(*map(sum, zip(*tallies, strict=True)))
    busy, gpus_in_use, cpus_in_use = total.busy, total.gpus_in_use, total.millicpus_in_use / 1000
    if total.unreadable and last:
        # A node whose scheduler cannot be read is not idle. The last figures are the best guess at what runs there.
        busy = max(busy, min(last.busy_nodes, busy + total.unreadable))
        gpus_in_use = max(gpus_in_use, min(last.gpus_in_use, total.gpus))
        cpus_in_use = max(cpus_in_use, min(last.cpus_in_use, total.cpus))
    return GroupUsage(
        busy_nodes=busy,
        idle_nodes=total.idle,
        other_nodes=total.nodes - busy - total.idle,
        gpus=total.gpus,
        gpus_in_use=gpus_in_use,
        cpus=total.cpus,
        cpus_in_use=cpus_in_use,
        dollars_per_hour=total.dollars_per_hour,
        idle_dollars_per_hour=total.idle_dollars_per_hour,
        unused_dollars_per_hour=total.unused_dollars_per_hour,
    )
