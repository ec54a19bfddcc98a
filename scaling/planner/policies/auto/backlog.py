"""The arithmetic of a backlog: how many slots it takes to start every job in time.

Jobs start in turn, each on the first slot that comes free (list scheduling). A slot that is free at `f` has started
`(t - f) // run + 1` jobs by the time `t`. At each time by which some job must start, that is set against the jobs up
to it in the queue. What is missing is the *shortfall*. Nothing here knows of a cluster, and times are seconds from now.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from scaling.forecast.scenarios import Array
from scaling.model.tuning import Tuning

# When some slots come free, and how many they are.
Slots = Sequence[tuple[float, float]]

_ROUNDING = 1e-6


@dataclass(frozen=True, slots=True, kw_only=True)
class Backlog:
    """Each array has an entry for each checkpoint: a job in the queue, with all that are ahead of it."""

    # By when they must have started, how many slots they take in all, and how long they hold one on average.
    due_s: Array
    needed: Array
    run_s: Array
    # The slots that an average job takes, and those that a job must have at once if it is a gang.
    slots_a_job: float
    gang_slots: float
    boot_s: float
    # Other backlogs want the same nodes, so this one counts on only this share of them.
    share: float
    tuning: Tuning

    def starts_on(self, slots: Slots, by_s: Array | None = None) -> Array:
        """How many slots' worth of the jobs these slots start, by each checkpoint or else `by_s`."""
        by_s = self.due_s if by_s is None else by_s
        if not slots:
            return np.zeros(len(by_s))
        free_s, counts = as_arrays(slots)
        rounds = np.maximum((by_s[:, None] - free_s) // self.run_s[:, None] + 1, 0)
        starts: Array = rounds.dot(counts) * self.share
        if self.gang_slots:
            # Slots that are too few for one more gang stay empty.
            free = np.maximum((rounds > 0).dot(counts), _ROUNDING)
            starts *= (free + _ROUNDING) // self.gang_slots * self.gang_slots / free
        return starts

    def starts_on_a_new_slot(self, by_s: Array) -> Array:
        starts: Array = np.maximum(by_s - self.boot_s, 0) // self.run_s + 1
        return starts

    def slots_to_add(self, shortfall: Array, busy: Slots, by_s: Array | None = None) -> int:
        """How many slots, beside the `busy` ones, make up a shortfall if they start now and keep an even pace."""
        by_s = self.due_s if by_s is None else by_s
        missing = shortfall - self.starts_on(busy, by_s)
        return max(math.ceil((missing / self.starts_on_a_new_slot(by_s)).max() - _ROUNDING), 0)

    def slots_to_spare(self, shortfall: Array, busy: Slots) -> float:
        """How many of the `busy` slots a shortfall could do without, even if it grew a little."""
        is_short = shortfall > _ROUNDING
        if not is_short.any():
            return math.inf
        spare = self.starts_on(busy) - shortfall * self.tuning.backlog_error
        return max(float((spare / self.starts_on_a_new_slot(self.due_s))[is_short].min()) / self.share, 0)

    def pressing(self, shortfall: Array, allowed_slots: Array) -> Array:
        """The part of a shortfall that cannot be left any longer. `allowed_slots` are the most that could be had.

        A job can be left until it is due, and then get a node of its own. A backlog cannot, if that would take most
        of what the limits allow, or if the nodes would then run too few short jobs to be worth their boots.
        """
        rounds_for_limits = np.ceil(shortfall / np.maximum(allowed_slots * self.tuning.share_of_limits, 1) - _ROUNDING)
        # An early start needs fewer slots only where a slot has the time for a second job.
        needs_fewer = (rounds_for_limits > 1) & (self.starts_on_a_new_slot(self.due_s) > 1)
        by_limits = self._is_time_for(rounds_for_limits) & (needs_fewer | (shortfall > allowed_slots + _ROUNDING))

        jobs_worth_a_boot = self.tuning.short_job_boots * self.boot_s // self.run_s
        rounds_for_boots = np.minimum(jobs_worth_a_boot, np.ceil(shortfall / self.slots_a_job - _ROUNDING))
        by_boots = (rounds_for_boots > 1) & self._is_time_for(rounds_for_boots)
        # Jobs that can get no node at all are told so now, while somebody can still do something about it.
        return np.where(by_limits | by_boots | (allowed_slots == 0), shortfall, 0)

    def _is_time_for(self, rounds: Array) -> NDArray[np.bool_]:
        """Whether a new slot has only just the time to start so many jobs, with half a run to spare."""
        return np.asarray(self.due_s <= self.boot_s + (rounds - 0.5) * self.run_s)


def as_arrays(slots: Slots) -> Array:
    """When they come free, and how many they are. NumPy is several times slower to take the pairs as they are."""
    return np.fromiter(chain.from_iterable(slots), float, 2 * len(slots)).reshape(-1, 2).T


def checkpoints(due_s: Array, most: int) -> tuple[list[int], list[int]]:
    """Cuts a queue into stretches, and returns where each begins and ends. `due_s` never falls along the queue.

    A stretch counts as due when its first job is. Each time has its own stretch, unless there are too many.
    """
    firsts = np.concatenate(([True], due_s[1:] > due_s[:-1])).nonzero()[0]
    if len(firsts) > most:
        firsts = firsts[np.linspace(0, len(firsts), most, endpoint=False).astype(int)]
    return firsts.tolist(), [*(firsts[1:] - 1).tolist(), len(due_s) - 1]
