"""A period's spend, broken down. Every breakdown adds up to what the meter counted, which is beyond commitments."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from scaling.controller.attribution import added_up
from scaling.model.usage import Charge, Correction, Sample
from scaling.reports.spending import samples_since
from scaling.reports.view import ClusterView

Dimension = Literal["team", "group", "name"]
NO_TEAM = "(no team)"
NO_NAME = "(no name)"
# What is left of the meter below this is rounding.
_ROUNDING = 1e-6


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupCost:
    group: str
    dollars: float
    # Of those: for jobs and services, for room that they left unused, and for nodes that ran none.
    charged_dollars: float
    unused_dollars: float
    idle_dollars: float
    # And what settling whole hours with the commitments added. It is mostly below zero.
    settled_dollars: float = 0
    # What the nodes would have cost on top of all that without commitments.
    covered_dollars: float = 0

    @property
    def unattributed_dollars(self) -> float:
        """What was spent while a scheduler was unreadable, or before spend was recorded by team."""
        rest = self.dollars - self.charged_dollars - self.unused_dollars - self.idle_dollars - self.settled_dollars
        return rest if rest > _ROUNDING else 0


@dataclass(frozen=True, slots=True)
class Costs:
    # The dearest first, in both.
    groups: list[GroupCost]
    charges: tuple[Charge, ...]
    # As in `Cover.used`.
    commitments_used: Mapping[str, float]

    @classmethod
    def of(cls, samples: Iterable[Sample], present_name: Callable[[str], str] = str) -> "Costs":
        """`present_name` gives that of a group which has been renamed."""
        dollars, unused, idle, settled, covered, used = (Counter[str]() for _ in range(6))
        charged: dict[tuple[str, str, str], float] = {}
        for sample in samples:
            unused.update(sample.unused_dollars)
            parts: tuple[Sample | Correction, ...] = (sample, *sample.corrections)
            for part in parts:
                dollars.update(part.dollars)
                idle.update(part.idle_dollars)
                covered.update(part.cover.dollars)
                used.update(part.cover.used)
            for correction in sample.corrections:
                settled.update(correction.dollars)
                settled.subtract(correction.idle_dollars)
            for charge in sample.charges:
                charged[charge[:3]] = charged.get(charge[:3], 0) + charge.dollars
        whole = added_up(Charge(present_name(key[0]), key[1], key[2], amount) for key, amount in charged.items())

        def total(by_group: Mapping[str, float], name: str) -> float:
            return _rounded(sum(amount for group, amount in by_group.items() if present_name(group) == name))

        groups = [
            GroupCost(
                group=name,
                dollars=total(dollars, name),
                charged_dollars=sum(each.dollars for each in whole if each.group == name),
                unused_dollars=total(unused, name),
                idle_dollars=total(idle, name),
                settled_dollars=total(settled, name),
                covered_dollars=total(covered, name),
            )
            for name in dict.fromkeys(map(present_name, dollars))
        ]
        return cls(sorted(groups, key=lambda each: -each.dollars), whole, dict(used))

    @classmethod
    def of_clusters(cls, by_cluster: Mapping[str, "Costs"]) -> "Costs":
        """With several clusters, a group is named "cluster/group"."""
        groups, charges, used = list[GroupCost](), list[Charge](), Counter[str]()
        for cluster, costs in by_cluster.items():
            prefix = f"{cluster}/" if len(by_cluster) > 1 else ""
            groups += (replace(each, group=prefix + each.group) for each in costs.groups)
            charges += (each._replace(group=prefix + each.group) for each in costs.charges)
            used.update(costs.commitments_used)
        return cls(sorted(groups, key=lambda each: -each.dollars), added_up(charges), dict(used))

    @property
    def dollars(self) -> float:
        return sum(each.dollars for each in self.groups)

    @property
    def unused_dollars(self) -> float:
        return sum(each.unused_dollars for each in self.groups)

    @property
    def idle_dollars(self) -> float:
        return sum(each.idle_dollars for each in self.groups)

    @property
    def settled_dollars(self) -> float:
        return sum(each.settled_dollars for each in self.groups)

    @property
    def covered_dollars(self) -> float:
        return sum(each.covered_dollars for each in self.groups)

    @property
    def unattributed_dollars(self) -> float:
        return sum(each.unattributed_dollars for each in self.groups)

    def by(self, dimension: Dimension) -> dict[str, float]:
        """What jobs and services were charged, the dearest first."""
        dollars: dict[str, float] = {}
        for charge in self.charges:
            key = getattr(charge, dimension) or (NO_TEAM if dimension == "team" else NO_NAME)
            dollars[key] = dollars.get(key, 0) + charge.dollars
        return dict(sorted(dollars.items(), key=lambda pair: -pair[1]))

    def overhead(self) -> dict[str, float]:
        """The rest of the spend, which is no team's."""
        return overhead_of(self)


def overhead_of(costs: Costs | GroupCost) -> dict[str, float]:
    usual = {"unused room on busy nodes": costs.unused_dollars, "idle nodes": costs.idle_dollars}
    rare = {"hours settled with commitments": costs.settled_dollars, "not attributed": costs.unattributed_dollars}
    return usual | {what: amount for what, amount in rare.items() if amount}


def read_costs(view: ClusterView, since: datetime, until: datetime | None = None) -> Costs:
    """The one source of a period's totals."""
    return Costs.of(samples_since(view, since, until), view.state.spend.renames.present_name)


def _rounded(dollars: float) -> float:
    """A refund leaves a trace, which would be shown as $-0.00."""
    return dollars if abs(dollars) > _ROUNDING else 0
