"""Charging a job for the time that it ran, rather than for the cycles that saw it.

The meter's rates change only when a cycle sees a change. A job of eight seconds is seen for ten or for none, so each
start and end is put right from the job's own times. That reaches back only to the meter's last reading, before which it
is not known what was charged. So no time is charged twice, even for a run that is reported twice.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from scaling.controller.attribution import Tariff, shares_of
from scaling.model.commitments import HOUR
from scaling.model.jobs import JobRun
from scaling.model.nodes import Node
from scaling.model.usage import Charge

# By node, its jobs' ids, each with its dollars an hour. A node that could not be read is left out.
Tenants = dict[str, dict[str, float]]
_Period = tuple[datetime, datetime]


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
    period: _Period,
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
        runs = ended_on.get(node.name, ())
        # The meter took a node with no tenant for idle, and what was left of any other for unused room.
        was_idle = not was
        charges = [
            (job.team, job.name, is_now[job.id] * hours(job.started_at, now), was_idle)
            for job in node.occupancy.running
            if job.id not in was
        ]
        gaps = _gaps(_stays(node, was, is_now, runs, period), period)
        for run in runs:
            if run.id in is_now or run.started_at is None:
                continue
            if run.id in was:
                empty = sum(hours(max(start, run.ended_at), end) for start, end in gaps)
                charges.append((run.team, run.name, -was[run.id] * empty, True))
                charges.append((run.team, run.name, -was[run.id] * (hours(run.ended_at, now) - empty), False))
            else:
                dollars = tariff.price_per_hour * tariff.share_of(run.resources) * hours(run.started_at, run.ended_at)
                charges.append((run.team, run.name, dollars, was_idle))
        for team, name, dollars, is_from_idle in charges:
            if dollars:
                yield CatchUp(Charge(tariff.group, team, name, dollars), is_from_idle)


def _stays(
    node: Node, was: Collection[str], is_now: Collection[str], runs: Sequence[JobRun], period: _Period
) -> Iterator[_Period]:
    """When each tenant was on the node. One whose start or end is not known is taken to have been there all along."""
    since, now = period
    starts = {job.id: job.started_at for job in node.occupancy.running if job.id not in was}
    ended = {run.id for run in runs}
    yield from ((starts.get(tenant, since), now) for tenant in is_now)
    yield from (period for tenant in was if tenant not in ended)
    for run in runs:
        yield (since if run.id in was else run.started_at or since), run.ended_at


def _gaps(stays: Iterable[_Period], period: _Period) -> list[_Period]:
    """The parts of the period in which the node had no tenant."""
    free_from, now = period
    gaps = []
    for start, end in (*sorted(stays), (now, now)):
        if start > free_from:
            gaps.append((free_from, start))
        free_from = max(free_from, end)
    return gaps
