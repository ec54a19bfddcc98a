"""When a world's zones have nothing to give: as its file says, or generated from a few figures."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import timedelta
from random import Random
from typing import Annotated

from pydantic import Field

from scaling.config.fields import Amount, Count, Duration, Section
from scaling.model.pools import Priority
from scaling.simulation.world import Outage, OutageDomain, World

_PERIOD_S = 45 * 86400
_ZONES = ("1", "2", "3")
# Spells are log-normal. These are the standard deviations of their logarithms.
_DOWN_SPREAD, _UP_SPREAD = 1.0, 1.7

_Share = Annotated[Amount, Field(le=0.95)]


class OutagePattern(Section):
    """The defaults are rounded from 45 days of probes for spot GPUs on AWS. Nobody has published Azure's."""

    # The share of the time in which a zone has no nodes of a family.
    spot_down: _Share = 0.11
    regular_down: _Share = 0
    # The share of that time in which the other zones have none either.
    together: Annotated[Amount, Field(le=1)] = 0.4
    median_outage: Annotated[Duration, Field(ge=timedelta(minutes=1), le=timedelta(days=1))] = timedelta(minutes=25)
    seed: Count = 0


def with_outages(world: World, pattern: OutagePattern) -> World:
    """The world with generated outages in place of its own. Each region, family and priority has its own."""
    clusters = tuple(each.model_copy(update={"zones": each.zones or _ZONES}) for each in world.clusters)
    world = world.model_copy(update={"clusters": clusters, "zones": world.zones or _ZONES})
    outages: list[Outage] = []
    for local in world.by_cluster():
        # Home has the same outages with other clusters as without, so that the two replays can be compared.
        is_at_home = not clusters or local.clusters[0].region == clusters[0].region
        outages += _outages(local, pattern, "" if is_at_home else f"/{local.clusters[0].region}")
    return world.model_copy(update={"outages": tuple(outages), "outage_period_s": _PERIOD_S})


def _outages(local: World, pattern: OutagePattern, salt: str) -> Iterator[Outage]:
    median_s = pattern.median_outage.total_seconds()
    for family in dict.fromkeys(size.family for size in local.sizes):
        for priority, down in ((Priority.SPOT, pattern.spot_down), (Priority.REGULAR, pattern.regular_down)):
            if not down or (priority is Priority.SPOT and not local.has_spot):
                continue
            random = Random(f"{pattern.seed}/{family}/{priority}{salt}")
            everywhere = list(_spells(random, down * pattern.together, median_s))
            alone = 1 - (1 - down) / (1 - down * pattern.together)
            for zone in local.zones:
                spells = _joined([*everywhere, *_spells(random, alone, median_s)])
                yield Outage(cluster=local.home, family=family, zone=zone, priority=priority, spells=spells)


def shifted(world: World, by_s: int) -> World:
    """The world with its spells that much later, to see how much of a result is luck."""
    period_s, outages = world.outage_period_s or math.inf, []
    for outage in world.outages:
        moved = [(start + by_s % period_s, end + by_s % period_s) for start, end in outage.spells]
        parts = [(start, min(end, period_s)) for start, end in moved if start < period_s]
        parts += [(max(start - period_s, 0), end - period_s) for start, end in moved if end > period_s]
        outages.append(outage.model_copy(update={"spells": _joined(parts)}))
    return world.model_copy(update={"outages": tuple(outages)})


def _spells(random: Random, down: float, median_s: float) -> Iterator[tuple[float, float]]:
    if down < 1e-9:
        return
    mean_up_s = median_s * math.exp(_DOWN_SPREAD**2 / 2) * (1 - down) / down
    at_s = 0
    while (at_s := at_s + math.ceil(mean_up_s * random.lognormvariate(-(_UP_SPREAD**2) / 2, _UP_SPREAD))) < _PERIOD_S:
        start_s, at_s = at_s, min(at_s + math.ceil(median_s * random.lognormvariate(0, _DOWN_SPREAD)), _PERIOD_S)
        yield start_s, at_s


def _joined(spells: Iterable[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    joined: list[tuple[float, float]] = []
    for start, end in sorted(spells):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return tuple(joined)


class Timetable:
    """The spells of a world's first cluster, for the simulated cluster alone. No policy may read it."""

    def __init__(self, world: World) -> None:
        self._period_s = world.outage_period_s or math.inf
        outages = [each for each in world.outages if each.cluster == world.home]
        self._edges = {each.market: [edge for spell in each.spells for edge in spell] for each in outages}

    def is_out(self, market: OutageDomain, now: float) -> bool:
        return bisect_right(self._edges.get(market, ()), now % self._period_s) % 2 == 1

    def next_outage_s(self, market: OutageDomain, now: float) -> float:
        """When a market that is up now will next run out."""
        edges, phase = self._edges.get(market), now % self._period_s
        if not edges:
            return math.inf
        index = bisect_right(edges, phase)
        return now - phase + (edges[index] if index < len(edges) else edges[0] + self._period_s)
