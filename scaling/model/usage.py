"""What the groups have and cost, over time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import reduce
from typing import NamedTuple

_ROUNDING = 1e-9
_MAX_CORRECTIONS = 200


class Charge(NamedTuple):
    """What the jobs of one name cost a team in one group: in all, or for an hour where it is a rate."""

    group: str
    team: str
    name: str
    dollars: float


@dataclass(frozen=True, slots=True)
class Cover:
    """What commitments paid for: in all, or for an hour where it is a rate."""

    # By group, what its covered nodes would have cost without them.
    dollars: Mapping[str, float] = field(default_factory=dict)
    # By commitment: VM-hours of a reservation, and dollars of a savings plan.
    used: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_nothing(self) -> bool:
        return all(abs(amount) < _ROUNDING for amount in (*self.dollars.values(), *self.used.values()))

    def plus(self, other: "Cover") -> "Cover":
        return Cover(_sum(self.dollars, other.dollars), _sum(self.used, other.used))

    def scaled(self, share: float) -> "Cover":
        return Cover(_scaled(self.dollars, share), _scaled(self.used, share))


@dataclass(frozen=True, slots=True)
class Correction:
    """What turned out to be paid for a past period, less what was metered for it.

    It refunds nodes that Azure refused, or settles an hour with the commitments.
    """

    since: datetime
    until: datetime
    # By group. Those of a refund are idle dollars too.
    dollars: Mapping[str, float]
    idle_dollars: Mapping[str, float] = field(default_factory=dict)
    cover: Cover = Cover()

    def plus(self, other: "Correction") -> "Correction":
        return Correction(
            min(self.since, other.since),
            max(self.until, other.until),
            _sum(self.dollars, other.dollars),
            _sum(self.idle_dollars, other.idle_dollars),
            self.cover.plus(other.cover),
        )

    def within(self, since: datetime, until: datetime) -> "Correction":
        """The part that belongs to a period."""
        share = max((min(until, self.until) - max(since, self.since)) / (self.until - self.since), 0)
        if not share:
            return Correction(self.since, self.until, {})
        dollars, idle_dollars = _scaled(self.dollars, share), _scaled(self.idle_dollars, share)
        return Correction(self.since, self.until, dollars, idle_dollars, self.cover.scaled(share))


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupUsage:
    busy_nodes: int = 0
    # Ready and running no job or service.
    idle_nodes: int = 0
    # Arriving, unready, leaving or unreadable.
    other_nodes: int = 0
    gpus: int = 0
    gpus_in_use: int = 0
    cpus: float = 0
    cpus_in_use: float = 0
    # Here and in a sample, dollars are what is paid beyond commitments.
    dollars_per_hour: float = 0
    # The part of that which is paid for nodes that run no job, whatever their state.
    idle_dollars_per_hour: float = 0
    # The part that is paid for room which jobs leave unused on their nodes.
    unused_dollars_per_hour: float = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """A cluster at one moment. A group with no node is left out."""

    groups: Mapping[str, GroupUsage]
    waiting_jobs: int = 0
    waiting_gpus: int = 0
    waiting_cpus: float = 0
    cover_per_hour: Cover = Cover()


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """`usage` is as of `at`, and stands until the next sample. The dollars are by group, since the sample before."""

    at: datetime
    usage: Usage
    dollars: Mapping[str, float]
    idle_dollars: Mapping[str, float]
    unused_dollars: Mapping[str, float] = field(default_factory=dict)
    charges: tuple[Charge, ...] = ()
    cover: Cover = Cover()
    # Those made since the sample before. They are in none of the figures above.
    corrections: tuple[Correction, ...] = ()
    # Something else was scaling the cluster, so this is what it cost without Poolcast.
    dry_run: bool = False
    # The month's totals up to `at`, by group and by team, from which a lost meter goes on.
    month_dollars: Mapping[str, float] | None = None
    month_team_dollars: Mapping[str, float] = field(default_factory=dict)

    def plus(self, earlier: "Sample") -> "Sample":
        """One sample that also covers the time of the one before. Its charges are yet to be added up."""
        return replace(
            self,
            dollars=_sum(self.dollars, earlier.dollars),
            idle_dollars=_sum(self.idle_dollars, earlier.idle_dollars),
            unused_dollars=_sum(self.unused_dollars, earlier.unused_dollars),
            charges=self.charges + earlier.charges,
            cover=self.cover.plus(earlier.cover),
            corrections=bounded_corrections(earlier.corrections + self.corrections),
        )

    def scaled(self, share: float) -> "Sample":
        return replace(
            self,
            dollars=_scaled(self.dollars, share),
            idle_dollars=_scaled(self.idle_dollars, share),
            unused_dollars=_scaled(self.unused_dollars, share),
            charges=tuple(each._replace(dollars=each.dollars * share) for each in self.charges),
            cover=self.cover.scaled(share),
        )


def bounded_corrections(corrections: Sequence[Correction]) -> tuple[Correction, ...]:
    """They come oldest first. Beyond the limit, the oldest become one."""
    if len(corrections) <= _MAX_CORRECTIONS:
        return tuple(corrections)
    oldest, rest = corrections[: 1 - _MAX_CORRECTIONS], corrections[1 - _MAX_CORRECTIONS :]
    return (reduce(Correction.plus, oldest), *rest)


def _scaled(amounts: Mapping[str, float], share: float) -> dict[str, float]:
    return {name: amount * share for name, amount in amounts.items()}


def _sum(one: Mapping[str, float], other: Mapping[str, float]) -> dict[str, float]:
    return {name: one.get(name, 0) + other.get(name, 0) for name in {**one, **other}}
