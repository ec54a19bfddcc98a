"""The one cost by which `auto` compares ways to run a job: its slot's price, unused room, evictions and refusals.

Each is in dollars for one slot, and a delay counts at the job's price of waiting. Nothing here knows of a cluster: the
caller says what the slot costs an hour, and what is expected of its zone.
"""

import math
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

from scaling.forecast.distribution import Distribution
from scaling.model.availability import EvictedJob, Lifetime
from scaling.model.tuning import Tuning
from scaling.planner.wording import lasting

# The times that a job may still have to run, each with its chance.
Lengths = tuple[tuple[float, float], ...]

# These only keep the arithmetic finite.
_LEAST_CHANCE, _MOST_HAZARD = 0.01, 20


def lengths_of(
    run_time: Distribution | None, checkpoint_s: float | None, evicted: EvictedJob | None, tuning: Tuning
) -> Lengths:
    """A job that was evicted is known to be at least as long as it ran, and has kept what it checkpointed."""
    kept_s = at_least_s = 0.0
    if evicted:
        if checkpoint_s:
            kept_s = max(evicted.total_s - evicted.times * checkpoint_s / 2, 0)
        kept_s += evicted.moved_s
        at_least_s = max(kept_s, evicted.longest_s)
    if run_time is None:
        return ((max(tuning.unknown_run_s, 2 * at_least_s) - kept_s, 1.0),)
    if run_time.is_outlived(at_least_s):
        return ((max(at_least_s + run_time.remaining_s(at_least_s) - kept_s, 1.0), 1.0),)
    return tuple(
        (max(run_time.mean_between(low, high, at_least_s) - kept_s, 1.0), high - low)
        for low, high in pairwise((0, *tuning.quantiles, 1))
    )


def lengths_left(run_time: Distribution | None, done_s: float, tuning: Tuning) -> Lengths:
    """Of a running job. One with no forecast, or one that has outlived it, is given as long again."""
    if run_time is None or run_time.is_outlived(done_s):
        return ((max(run_time.remaining_s(done_s) if run_time else done_s, 1.0), 1.0),)
    return tuple(
        (max(run_time.mean_between(low, high, done_s) - done_s, 1.0), high - low)
        for low, high in pairwise((0, *tuning.quantiles, 1))
    )


class Risk(NamedTuple):
    # Of being evicted at all.
    chance: float
    # The work that is done again, and the waits for new nodes.
    set_back_s: float
    # That one eviction loses more than the job can bear.
    chance_to_be_late: float


_NO_RISK = Risk(0.0, 0.0, 0.0)


@dataclass(slots=True, kw_only=True, eq=False)
class Work:
    """What one slot has to do: a job, or one node's share of a gang. Choices share it, so none changes it."""

    lengths: Lengths
    # It is infinite for a job that never checkpoints.
    checkpoint_s: float
    # Dollars for an hour's delay.
    wait_price: float
    boot_s: float
    tuning: Tuning
    # For a job that allows a wait: the waiting that costs nothing, and the delay that it can still bear in all once it
    # has a node. The latter is `None` for any other job, and for one that is late already.
    free_s: float = 0
    slack_s: float | None = None
    # Whether `lengths` are only the first part of the run.
    is_stretch: bool = False
    mean_s: float = field(init=False)
    _risks: dict[Lifetime, Risk] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.mean_s = sum([length_s * chance for length_s, chance in self.lengths])

    def next_stretch(self) -> "Work":
        """All that a choice binds a movable job to, since it can be moved as soon as something else is cheaper.

        An eviction loses all since the last checkpoint, so the stretch is at least as long as that.
        """
        stretch_s = max(self.tuning.movable_stretch_s, self.checkpoint_s)
        if all(length_s <= stretch_s for length_s, _ in self.lengths):
            return self
        lengths = tuple((min(length_s, stretch_s), chance) for length_s, chance in self.lengths)
        return replace(self, lengths=lengths, is_stretch=True)

    def describe(self) -> str:
        length = lasting(timedelta(seconds=self.mean_s))
        return f"priced for its next {length}, since it can be moved" if self.is_stretch else f"about {length} to run"

    def waiting_cost(self, seconds: float) -> float:
        return self.wait_price * max(seconds - self.free_s, 0) / 3600

    def risk(self, uptime: Lifetime | None) -> Risk:
        """On a spot node whose zone has so long left to be up. A regular node has `None`."""
        if uptime is None:
            return _NO_RISK
        if uptime not in self._risks:
            self._risks[uptime] = self._risk(uptime)
        return self._risks[uptime]

    def _risk(self, uptime: Lifetime) -> Risk:
        """Each stretch between checkpoints is tried until it gets through, and a failed try loses half of it."""
        evicted = evictions = lost_s = 0.0
        for length_s, chance in self.lengths:
            hazard = uptime.hazard(self.boot_s + length_s)
            stretch_s = min(self.checkpoint_s, length_s)
            stretches = length_s / stretch_s
            failed_tries = stretches * math.expm1(min(hazard / stretches, _MOST_HAZARD))
            evicted += chance * -math.expm1(-hazard)
            evictions += chance * failed_tries
            lost_s += chance * failed_tries * stretch_s / 2
        # An evicted job needs a new node, and its first request is likely to be refused.
        set_back_s = lost_s + evictions * (self.boot_s + self.tuning.refusal_s)
        return Risk(evicted, set_back_s, self._chance_to_be_late(uptime))

    def _chance_to_be_late(self, uptime: Lifetime) -> float:
        """After a loss that it can bear, the job can still go elsewhere."""
        if self.slack_s is None:
            return 0
        bearable_s, late = self.slack_s - self.boot_s - self.tuning.refusal_s, 0.0
        for length_s, chance in self.lengths:
            # An eviction is as likely at any point between two checkpoints.
            loses_more = min(max(1 - bearable_s / min(self.checkpoint_s, length_s), 0), 1)
            if loses_more:
                late += chance * loses_more * -math.expm1(-uptime.hazard(length_s))
        return late


class Quote(NamedTuple):
    """Dollars for one slot. The wait for a boot is left out, since every new node has that."""

    # For the job's run, and for the node's boot.
    run: float
    boot: float
    unused_room: float
    # For the work that is done again, and the delay.
    eviction: float
    # The chance that a request is granted, and what each refusal costs.
    chance: float
    per_refusal: float

    @property
    def on_ready_node(self) -> float:
        return self.run + self.unused_room + self.eviction

    @property
    def if_granted(self) -> float:
        return self.boot + self.on_ready_node

    @property
    def total(self) -> float:
        """With the refusals that it takes on average. Asking in the order of this is best (Weitzman's index)."""
        return self.if_granted + self.per_refusal * (1 - self.chance) / self.chance


def node_cost(
    work: Work, slot_price: float, *, uptime: Lifetime | None = None, chance: float = 1, unused_s: float = 0
) -> Quote:
    """`uptime` is for a spot node, and `chance` is that of getting it. The slot stays empty for `unused_s`."""
    risk = work.risk(uptime)
    per_second = slot_price / 3600
    delay_s = max(risk.set_back_s - risk.chance * (work.slack_s or 0), 0)
    lateness = risk.chance_to_be_late * work.tuning.lateness_per_run * per_second * work.mean_s
    return Quote(
        run=per_second * work.mean_s,
        boot=per_second * work.boot_s,
        unused_room=per_second * unused_s,
        eviction=per_second * risk.set_back_s + work.wait_price * delay_s / 3600 + lateness,
        chance=max(chance, _LEAST_CHANCE),
        # A refusal is never free, since it holds up the pool for other jobs too.
        per_refusal=work.wait_price * work.tuning.refusal_s / 3600,
    )
