"""The meter: dollars counted at rates that hold from one change to the next, and samples of them for the record."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from scaling.controller.attribution import added_up, bounded
from scaling.controller.state.budgets import month_start
from scaling.controller.tenants import CatchUp, Tenants
from scaling.model.commitments import HOUR
from scaling.model.usage import Charge, Correction, Cover, Sample, Usage, bounded_corrections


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
    corrections: tuple[Correction, ...] = ()
    # What jobs are charged for an hour under `usage`, and each team's dollars this month up to `at`.
    rates: tuple[Charge, ...] = ()
    month_team_dollars: dict[str, float] = field(default_factory=dict)
    dry_run: bool = False
    # The jobs behind those rates. `None` where they are not known, and then no job's time is put right.
    tenants: Tenants | None = None
    # When it began to count, if that is known.
    started_at: datetime | None = None

    @classmethod
    def resumed(cls, samples: Iterable[Sample]) -> "Meter | None":
        """The meter as it was at the first of these, which come newest first. The teams' rates are not known."""
        meter = None
        for sample in samples:
            at, usage = sample.at, sample.usage
            meter = meter or cls(at=at, usage=usage, sampled_at=at, sampled=usage, dry_run=sample.dry_run)
            if at < month_start(meter.at):
                break
            if sample.month_dollars is not None:
                add_to(meter.month_dollars, sample.month_dollars.items())
                add_to(meter.month_team_dollars, sample.month_team_dollars.items())
                break
            # This sample was stored without its detail, so the totals are those of an earlier one plus its own dollars.
            add_to(meter.month_dollars, sample.dollars.items())
            add_to(meter.month_team_dollars, ((each.team, each.dollars) for each in sample.charges))
            meter.correct_month(sample.corrections)
        return meter

    def count(self, counted: Sample, budgeted: Collection[str]) -> None:
        """Adds to what has been counted since the last sample."""
        add_to(self.dollars, counted.dollars.items())
        add_to(self.idle_dollars, counted.idle_dollars.items())
        add_to(self.unused_dollars, counted.unused_dollars.items())
        self.cover = self.cover.plus(counted.cover)
        if self.charges or counted.charges:
            self.charges = bounded((*self.charges, *counted.charges), budgeted)

    def catch_up(self, catch_ups: Iterable[CatchUp], budgeted: Collection[str]) -> None:
        """Moves dollars between jobs and the overhead. Jobs that claim more than their nodes cost get what there is."""
        charges = []
        for charge, is_from_idle in sorted(catch_ups, key=lambda each: each.charge.dollars):
            overhead = self.idle_dollars if is_from_idle else self.unused_dollars
            dollars = min(charge.dollars, overhead.get(charge.group, 0))
            add_to(overhead, [(charge.group, -dollars)])
            add_to(self.month_team_dollars, [(charge.team, dollars)])
            charges.append(charge._replace(dollars=dollars))
        if charges:
            self.charges = bounded((*self.charges, *charges), budgeted)

    def correct(self, corrections: Collection[Correction]) -> None:
        self.corrections = bounded_corrections((*self.corrections, *corrections))
        self.correct_month(corrections)

    def correct_month(self, corrections: Iterable[Correction]) -> None:
        for each in corrections:
            add_to(self.month_dollars, each.within(month_start(self.at), self.at).dollars.items())

    def take_sample(self) -> Sample:
        sample = self.unsampled()
        self.sampled_at, self.sampled = self.at, self.usage
        self.dollars, self.idle_dollars, self.unused_dollars = {}, {}, {}
        self.charges, self.cover, self.corrections = (), Cover(), ()
        return sample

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
            corrections=self.corrections,
            dry_run=self.dry_run,
            month_dollars=self.month_dollars,
            month_team_dollars=self.month_team_dollars,
        )

    def uncounted(self, now: datetime) -> Sample:
        """What has been spent since `at`."""
        hours, groups = max((now - self.at) / HOUR, 0), self.usage.groups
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
        hours = max((now - (self.at if is_same_month else month_start(now))) / HOUR, 0)
        add_to(spent, ((name, rate * hours) for name, rate in rates))
        return spent


def add_to(totals: dict[str, float], amounts: Iterable[tuple[str, float]]) -> None:
    for name, amount in amounts:
        totals[name] = totals.get(name, 0) + amount
