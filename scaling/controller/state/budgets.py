"""Monthly budgets: how much of each is spent, and where the month is heading."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from scaling.config.policy import FleetLimits, Policy
from scaling.model.commitments import HOUR

WARNING_SHARE = 0.8
# One busy hour says little about a month, so a pace is taken over at least this long.
_LEAST_HOURS_FOR_A_PACE = 24
# As long as the records that have the old name are kept.
_RENAMES_KEPT_FOR = timedelta(days=90)

Kind = Literal["fleet", "cluster", "group", "team"]


def month_start(at: datetime) -> datetime:
    return at.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def month_end(at: datetime) -> datetime:
    return month_start(month_start(at) + timedelta(days=32))


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    kind: Kind
    # Empty for the cluster's.
    name: str
    # For a team's budget that covers a whole fleet, that fleet.
    fleet: str = ""
    dollars: float
    # From `since`, which is the month's start or else the meter's, until `at`.
    spent: float
    since: datetime
    at: datetime
    dollars_per_hour: float

    @property
    def owner(self) -> str:
        if self.fleet:
            return f"team {self.name} in fleet {self.fleet}"
        return "the cluster" if self.kind == "cluster" else f"{self.kind} {self.name}"

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.dollars

    @property
    def is_nearly_spent(self) -> bool:
        return WARNING_SHARE * self.dollars <= self.spent < self.dollars

    @property
    def refusal(self) -> str:
        return f"the monthly_budget of {self.owner}, ${self.dollars:,.2f}, is spent"

    @property
    def pace(self) -> float:
        """Dollars an hour, on average so far."""
        return self.spent / max((self.at - self.since) / HOUR, _LEAST_HOURS_FOR_A_PACE)

    @property
    def projected(self) -> float:
        """The whole month's spend at that pace, if the budget did not stop it."""
        return self.spent + self.pace * ((month_end(self.at) - self.at) / HOUR)

    def runs_out_at(self, dollars_per_hour: float) -> datetime | None:
        """`None` if it is spent already, or lasts the month."""
        left = self.dollars - self.spent
        if left <= 0 or dollars_per_hour * ((month_end(self.at) - self.at) / HOUR) <= left:
            return None
        return self.at + HOUR * (left / dollars_per_hour)

    @property
    def deadline(self) -> datetime | None:
        """When it starts anew, or runs out at today's rate."""
        if self.is_spent:
            return month_end(self.at)
        runs_out_at = self.runs_out_at(self.dollars_per_hour)
        # The next whole minute, so that rounding does not move the deadline from one cycle to the next.
        return runs_out_at and runs_out_at.replace(second=0, microsecond=0) + timedelta(minutes=1)


class Spent(NamedTuple):
    """Dollars so far this month, and what each hour adds."""

    dollars: float = 0
    per_hour: float = 0

    @classmethod
    def sum_of(cls, parts: Collection["Spent"]) -> "Spent":
        return cls(sum(part.dollars for part in parts), sum(part.per_hour for part in parts))

    def later(self, at: datetime, now: datetime) -> "Spent":
        """As it is now, if this is how it was at that time. A month starts anew."""
        start = month_start(now)
        hours = max((now - max(at, start)) / HOUR, 0)
        return self._replace(dollars=(self.dollars if at >= start else 0) + self.per_hour * hours)


@dataclass(frozen=True, slots=True, kw_only=True)
class MonthSpend:
    """One cluster's meter, as its fleet needs to know it. A cluster that falls silent goes on at the same rates."""

    at: datetime
    # When the meter began to count, if that is known.
    started_at: datetime | None = None
    whole: Spent
    # Only the teams that have a budget in the fleet.
    teams: Mapping[str, Spent] = field(default_factory=dict)


def budget_of(
    kind: Kind, name: str, dollars: float, spent: Spent, started_at: datetime | None, now: datetime
) -> Budget:
    since = max(month_start(now), started_at or month_start(now))
    return Budget(
        kind=kind, name=name, dollars=dollars, spent=spent.dollars, dollars_per_hour=spent.per_hour, since=since, at=now
    )


def fleet_budgets(fleet: FleetLimits, clusters: Iterable[MonthSpend], now: datetime) -> Iterator[Budget]:
    """The fleet's own, and its teams'."""
    spends = list(clusters)
    started_at = min((each.started_at or month_start(now) for each in spends), default=None)
    if fleet.limits.monthly_budget is not None:
        spent = Spent.sum_of([each.whole.later(each.at, now) for each in spends])
        yield budget_of("fleet", fleet.name, fleet.limits.monthly_budget, spent, started_at, now)
    for team, dollars in fleet.team_budgets.items():
        spent = Spent.sum_of([each.teams[team].later(each.at, now) for each in spends if team in each.teams])
        yield replace(budget_of("team", team, dollars, spent, started_at, now), fleet=fleet.name)


class _Marks(NamedTuple):
    """What a group is known by under another name."""

    pools: tuple[str, ...]
    template: str
    vm_sizes: tuple[str, ...]


@dataclass(slots=True, kw_only=True)
class Renames:
    """Spend follows the pools: a group that leaves the configuration hands its spend to the one that takes them."""

    groups: dict[str, _Marks] = field(default_factory=dict)
    # By old name: the present one, and since when.
    heirs: dict[str, tuple[str, datetime]] = field(default_factory=dict)

    def present_name(self, group: str) -> str:
        return self.heirs[group][0] if group in self.heirs else group

    def sync(self, policy: Policy, now: datetime) -> None:
        groups = {
            name: _Marks(group.pools, group.template_pool, group.vm_sizes)
            for name, group in policy.groups.items()
            if name not in policy.former_groups
        }
        if groups == self.groups:
            return
        found = {old: self._heir_of(marks, groups) for old, marks in self.groups.items() if old not in groups}
        heirs = {old: (found.get(heir) or heir, since) for old, (heir, since) in self.heirs.items()}
        heirs |= {old: (heir, now) for old, heir in found.items() if heir}
        self.heirs = {
            old: (heir, since)
            for old, (heir, since) in heirs.items()
            if old not in groups and now - since < _RENAMES_KEPT_FOR
        }
        self.groups = groups

    def _heir_of(self, old: _Marks, groups: dict[str, _Marks]) -> str | None:
        """The group that lists most of its pools, or else a new one that would make the same pools."""
        likeness = {}
        for name, marks in groups.items():
            pools, sizes = set(marks.pools) & set(old.pools), set(marks.vm_sizes) & set(old.vm_sizes)
            makes_the_same = marks.template == old.template and (sizes or marks.vm_sizes == old.vm_sizes)
            if pools or (makes_the_same and name not in self.groups):
                likeness[name] = len(pools), len(sizes)
        return max(likeness, key=likeness.__getitem__, default=None)
