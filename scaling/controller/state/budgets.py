"""Monthly budgets: how much of each is spent, and where the month is heading."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from scaling.config.policy import Policy
from scaling.model.commitments import HOUR

WARNING_SHARE = 0.8
# One busy hour says little about a month, so a pace is taken over at least this long.
_LEAST_HOURS_FOR_A_PACE = 24
# As long as the records that have the old name are kept.
_RENAMES_KEPT_FOR = timedelta(days=90)


def month_start(at: datetime) -> datetime:
    return at.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def month_end(at: datetime) -> datetime:
    return month_start(month_start(at) + timedelta(days=32))


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    kind: Literal["cluster", "group", "team"]
    # Empty for the cluster's.
    name: str
    dollars: float
    # From `since`, which is the month's start or else the meter's, until `at`.
    spent: float
    since: datetime
    at: datetime
    dollars_per_hour: float

    @property
    def owner(self) -> str:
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
