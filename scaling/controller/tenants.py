"""Charging a job for the time that it ran, rather than for the cycles that saw it.

The meter's rates change only when a cycle sees a change. A job of eight seconds is seen for ten or for none, so each
start and end is put right from the job's own times. That reaches back only to the meter's last reading, before which it
is not known what was charged. So no time is charged twice, even for a run that is reported twice.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from scaling.controller.attribution import Tariff, shares_of
from scaling.model.commitments import HOUR
from scaling.model.jobs import JobRun
from scaling.model.nodes import Node
from scaling.model.usage import Charge

# By node, its jobs' ids, each with its dollars an hour. A node that could not be read is left out.
Tenants = dict[str, dict[str, float]]


class CatchUp(NamedTuple):
    # Below zero for time that a job was charged after its end.
    charge: Charge
    # Otherwise the dollars were counted as unused room.
    is_from_idle: bool


def tenants_of(nodes: Iterable[Node], tariff: Tariff) -> Tenants:
    return {
        node.name: {job.id: tariff.price_per_hour * share for job, share in shares_of(node, tariff)}
        for node in nodes
        if not node.occupancy.unreadable
    }


def catch_ups(
    before: Tenants,
    after: Tenants,
    nodes: Iterable[tuple[Node, Tariff]],
    ended: Sequence[JobRun],
    period: tuple[datetime, datetime],
) -> Iterator[CatchUp]:
    """For the jobs that have come or gone in the period, all through which those of `before` were charged."""
    since, now = period
    ended_on: dict[str, list[JobRun]] = defaultdict(list)
    for run in ended:
        for name in run.node_names:
            ended_on[name].append(run)

    def hours(start: datetime, end: datetime) -> float:
        return max((min(end, now) - max(start, since)) / HOUR, 0)

    for node, tariff in nodes:
        was, is_now = before.get(node.name), after.get(node.name)
        if was is None or is_now is None or (was == is_now and node.name not in ended_on):
            continue
        charges = [
            Charge(tariff.group, job.team, job.name, is_now[job.id] * hours(job.started_at, now))
            for job in node.occupancy.running
            if job.id not in was
        ]
        for run in ended_on.get(node.name, ()):
            if run.id in is_now or run.started_at is None:
                continue
            if run.id in was:
                dollars = -was[run.id] * hours(run.ended_at, now)
            else:
                dollars = tariff.price_per_hour * tariff.share_of(run.resources) * hours(run.started_at, run.ended_at)
            charges.append(Charge(tariff.group, run.team, run.name, dollars))
        yield from (CatchUp(each, is_from_idle=was.keys().isdisjoint(is_now)) for each in charges if each.dollars)
