"""When a VM family can be had, zone by zone, as learnt from requests and evictions.

A zone has spells in which it is up, and spells in which it is down. Both are heavy-tailed: the longer one has lasted,
the longer it is likely to go on. They are modelled as Lomax distributions of a fixed scale, whose shape is learnt.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from catalog.sizes import VmSize, quota_key
from scaling.model.pools import Priority

_HALF_LIFE = timedelta(days=7)
# A spell that has just begun is expected to end at the rate of its shape over this time.
_SCALE_S = 1200.0
# By whether the spell is up: the shape before anything is known, and the age of a spell whose start is unknown.
# So at first a tenth of spot nodes are taken to go in an hour, and a fifth of outages to end in twenty minutes.
_PRIOR_SHAPE = {True: 0.5, False: 0.5}
_USUAL_AGE_S = {True: 4 * 3600.0, False: 1200.0}
# What a request to a zone that is down costs, as seconds of waiting. It is little, since a break in an outage is often
# over in minutes, and whoever misses it waits for the next.
_REQUEST_COST_S = 1
# AKS allows a pool one write a minute, and a request and its repair are two.
_SHORTEST_REST_S, _LONGEST_REST_S = 120, 3600
# A longer gap between two observations tells no more of what filled it.
_UNSEEN_S = 3600.0
# A prior weighs as much as this much exposure, which is about two spells.
_PRIOR_EXPOSURE = 2.0
_PRIOR_CHANCE, _PRIOR_TIME_S = 0.95, 6 * 3600.0
# The chance that a zone goes down when another does.
TOGETHER = 0.4


class Lifetime(NamedTuple):
    """What is left of a spell."""

    shape: float
    # The distribution's scale, plus the spell's age.
    scale_s: float

    @property
    def rate(self) -> float:
        """The chance for each second, just now, that it ends."""
        return self.shape / self.scale_s

    def hazard(self, seconds: float) -> float:
        """The cumulative hazard over the next so many seconds."""
        return self.shape * math.log1p(seconds / self.scale_s)

    def survival(self, seconds: float) -> float:
        return math.exp(-self.hazard(seconds))


@dataclass(frozen=True, slots=True, kw_only=True)
class Spell:
    """A zone, as it was last seen."""

    up: bool
    seen_at: datetime
    age_s: float
    # Spot nodes are running there, so the spell's end will be seen when it comes.
    watched: bool = False
    # In a spell that is down, the CPUs of the smallest size that was refused.
    refused_cpus: int = 0


@dataclass(frozen=True, slots=True)
class SpellTally:
    ended: float = 0
    # The cumulative hazard that the spells have run, for a shape of 1.
    exposure: float = 0
    seconds: float = 0

    def plus(self, ended: float, exposure: float, seconds: float) -> "SpellTally":
        return SpellTally(self.ended + ended, self.exposure + exposure, self.seconds + seconds)

    def times(self, weight: float) -> "SpellTally":
        return SpellTally(self.ended * weight, self.exposure * weight, self.seconds * weight)


@dataclass(frozen=True, slots=True, kw_only=True)
class Availability:
    """One family at one priority. Its zones share the tallies, which fade."""

    at: datetime
    up: SpellTally = SpellTally()
    down: SpellTally = SpellTally()
    # By `Offering.zone`; the empty name is for requests that leave the zone to Azure.
    zones: Mapping[str, Spell] = field(default_factory=dict)
    # Priors, where Azure states them: the share of spot nodes evicted in an hour, and each zone's chance of one.
    stated_eviction_rate: float | None = None
    stated_chances: Mapping[str, float] = field(default_factory=dict)
    # Whether an outage has ever been seen to end.
    has_recovered: bool = False

    def __hash__(self) -> int:
        return hash((self.at, self.up, self.down))

    def rest(self, zone: str) -> timedelta:
        """How long to leave a zone that was just seen down: the interval with the least cost of requests and delay."""
        rate = self.lifetime(zone, self.zones[zone].seen_at, up=False).rate
        return timedelta(
            seconds=round(min(max(math.sqrt(2 * _REQUEST_COST_S / rate), _SHORTEST_REST_S), _LONGEST_REST_S))
        )

    def chance(self, zone: str, now: datetime) -> float:
        """The chance that a request made now is granted."""
        spell, usual = self.zones.get(zone), self._usual_chance(zone)
        if spell and spell.up and spell.watched:
            return 1.0
        lasts = self._lasts(spell, now) if spell else 0.0
        chance = lasts * bool(spell and spell.up) + (1 - lasts) * usual
        news = [s for s in self.zones.values() if not s.up and (spell is None or s.seen_at > spell.seen_at)]
        return chance * (1 - TOGETHER * max((self._lasts(each, now) for each in news), default=0))

    def lifetime(self, zone: str, now: datetime, *, up: bool) -> Lifetime:
        """What would be left of the zone's spell, if it were found up now, or down."""
        return Lifetime(self._shape(up), _SCALE_S + self._age_s(zone, now, up))

    def observed(self, zone: str, now: datetime, *, up: bool, cpus: int = 0) -> "Availability":
        """After a request that was granted or refused, or an eviction. News older than the last changes nothing."""
        spell = self.zones.get(zone)
        if spell and now < spell.seen_at:
            return self
        weight = math.pow(0.5, max((now - self.at) / _HALF_LIFE, 0))
        tallies = {True: self.up.times(weight), False: self.down.times(weight)}
        watched = False
        if spell:
            gap_s, shape = (now - spell.seen_at).total_seconds(), self._shape(spell.up)
            exposure = math.log1p(gap_s / (_SCALE_S + spell.age_s))
            if spell.up and spell.watched:
                tallies[True], watched = tallies[True].plus(not up, exposure, gap_s), up
            elif gap_s > 0:
                # This is a step of expectation maximisation. If the spell ended unseen, it did so after `before`.
                same = self._same_spell(zone, now) if spell.up == up else 0.0
                before = 1 / shape - exposure / math.expm1(min(shape * exposure, 50))
                half_s = min(gap_s, _UNSEEN_S) / 2
                tallies[spell.up] = tallies[spell.up].plus(1 - same, same * exposure + (1 - same) * before, half_s)
                tallies[up] = tallies[up].plus(0, 0, half_s)
            if not (up or spell.up) and self._same_spell(zone, now) > 0.5:
                cpus = min(cpus, spell.refused_cpus)
        seen = Spell(up=up, seen_at=now, age_s=self._age_s(zone, now, up), watched=watched, refused_cpus=cpus)
        zones = {**self.zones, zone: seen}
        has_recovered = self.has_recovered or bool(up and spell and not spell.up)
        return replace(
            self, at=max(now, self.at), up=tallies[True], down=tallies[False], zones=zones, has_recovered=has_recovered
        )

    def watching(self, zone: str, now: datetime, *, watched: bool) -> "Availability":
        """After the first spot node has come in a zone that is up, or the last has gone without an eviction."""
        known = self if watched else self.observed(zone, now, up=True)
        return replace(known, zones={**known.zones, zone: replace(known.zones[zone], watched=watched)})

    def _shape(self, up: bool) -> float:
        prior, tally = _PRIOR_SHAPE[up], self.up if up else self.down
        if up and self.stated_eviction_rate is not None:
            an_hour = Lifetime(1, _SCALE_S + _USUAL_AGE_S[True]).hazard(3600)
            prior = -math.log1p(-min(max(self.stated_eviction_rate, 0.001), 0.99)) / an_hour
        return (prior * _PRIOR_EXPOSURE + tally.ended) / (_PRIOR_EXPOSURE + tally.exposure)

    def _usual_chance(self, zone: str) -> float:
        share = (_PRIOR_CHANCE * _PRIOR_TIME_S + self.up.seconds) / (
            _PRIOR_TIME_S + self.up.seconds + self.down.seconds
        )
        # The tallies cannot tell zones apart, so a stated chance never stops counting.
        return share * min(max(self.stated_chances.get(zone, _PRIOR_CHANCE), 0.01) / _PRIOR_CHANCE, 1)

    def _lasts(self, spell: Spell, now: datetime) -> float:
        """The chance that a spell has gone on since it was seen."""
        if spell.up and spell.watched:
            return 1.0
        left = Lifetime(self._shape(spell.up), _SCALE_S + spell.age_s)
        return left.survival(max((now - spell.seen_at).total_seconds(), 0))

    def _same_spell(self, zone: str, now: datetime) -> float:
        """If the zone is now as it was last seen, the chance that it has been so all along."""
        spell, usual = self.zones[zone], self._usual_chance(zone)
        lasts = self._lasts(spell, now) if now - spell.seen_at < _HALF_LIFE or spell.watched else 0.0
        return lasts / (lasts + (1 - lasts) * (usual if spell.up else 1 - usual))

    def _age_s(self, zone: str, now: datetime, up: bool) -> float:
        spell = self.zones.get(zone)
        if spell is None:
            return _USUAL_AGE_S[up]
        gap_s = max((now - spell.seen_at).total_seconds(), 0)
        if_new_s = 0 if spell.watched else min(gap_s / 2, _USUAL_AGE_S[up])
        same = self._same_spell(zone, now) if spell.up == up else 0.0
        return same * (spell.age_s + gap_s) + (1 - same) * if_new_s


def availability_key(size: VmSize, priority: Priority) -> str:
    """The sizes of a family share their hosts, so they are taken to run out together."""
    return f"{quota_key(size.family)}/{priority}"


@dataclass(frozen=True, slots=True, kw_only=True)
class EvictedJob:
    """What is remembered of a job that has lost its node."""

    at: datetime
    times: int
    # Of its runs so far.
    longest_s: float
    total_s: float
    # The latest few of them. With its checkpoints, they tell how much of its allowance the job has lost.
    runs_s: tuple[float, ...] = ()
    # Only for a job of a fleet: the runs that moves have stopped in other clusters, all of whose work it has kept.
    moved_s: float = 0
