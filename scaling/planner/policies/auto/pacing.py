"""Sets one backlog of jobs that can wait against the cluster, and says how many of them need a node that costs money.

There are three kinds of slot, and each gets only what those before it cannot start in time.

| slots                        | they are bought                                                                  |
|------------------------------|----------------------------------------------------------------------------------|
| committed                    | at once                                                                          |
| of the cheapest paid way     | at once; beside commitments, when a part of the wait has shown how long jobs run |
| dearer, or not preferred     | as late as is safe, since the cheap ones may yet come                            |

It is worked out afresh in each decision, so a wrong forecast is made up for while there is still time.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from scaling.forecast.distribution import ForecastLevel
from scaling.forecast.scenarios import Array
from scaling.model.jobs import Job, RunningJob
from scaling.model.nodes import NodeState
from scaling.planner.policies.auto.backlog import Backlog, as_arrays, checkpoints
from scaling.planner.policies.auto.cheapest_way import CheapestWay
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.policies.auto.supply import jobs_on
from scaling.planner.provisioning.selection import blocked_reason, is_out_for_now
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode


class Entry(NamedTuple):
    """A job in the queue, or a gang."""

    job: Job
    copies: int
    # What one copy takes.
    slots: float
    until: datetime
    job_group: JobGroup


@dataclass(slots=True)
class Pace:
    """Slots are counted from the front of the queue."""

    # The jobs in so many slots take whatever can be had now, and those in so many may have a node of the cheapest way.
    pressed_slots: float = 0
    paid_slots: float = 0
    # A pool whose committed hours the rest wait for.
    committed: NodeOption | None = None
    # The busy nodes that cost money: those that the backlog could do without, and the others.
    surplus: list[SimulatedNode] = field(default_factory=list)
    wanted: list[SimulatedNode] = field(default_factory=list)
    # The jobs that would be late even with all that the limits allow.
    too_late: list[Job] = field(default_factory=list)


@dataclass(slots=True)
class _Room:
    """The slots of one kind, each as when it comes free and how many they are."""

    busy: list[tuple[float, float]] = field(default_factory=list)
    unused: list[tuple[float, float]] = field(default_factory=list)
    arriving: list[tuple[float, float]] = field(default_factory=list)
    # Each with all the slots that it has.
    busy_nodes: dict[SimulatedNode, int] = field(default_factory=dict)

    @property
    def all(self) -> list[tuple[float, float]]:
        return self.busy + self.unused + self.arriving


class Pacer:
    def __init__(
        self, forecast: ForecastContext, way: CheapestWay, unit: JobGroup, queue: Sequence[Entry], share: float
    ) -> None:
        """A slot is the room for one job of `unit`, or for one member. `queue` is in the order in which jobs start."""
        self._forecast, self._tuning, self._cluster = forecast, forecast.tuning, forecast.context.cluster
        self._way, self._shape, self._queue = way, unit.shape, queue
        self._boot_s = forecast.sizes(unit.shape).boot_s
        self._committed, self._cheap, self._dear = _Room(), _Room(), _Room()
        self._sort_nodes()
        self._add_unused_commitments()

        # A job must start in time for those behind it too.
        due_s = np.array([entry.until.timestamp() for entry in queue]) - forecast.now_s
        due_s = np.minimum.accumulate(due_s[::-1])[::-1]
        firsts, self._lasts = checkpoints(due_s, self._tuning.backlog_checkpoints)
        so_far = list(accumulate(entry.copies * entry.slots for entry in queue))
        needed = np.array([so_far[last] for last in self._lasts])
        stretches = [queue[first : last + 1] for first, last in zip(firsts, self._lasts, strict=True)]
        added = [after - before for before, after in pairwise([0, *needed.tolist()])]
        work_s = np.multiply(added, [self._mean_run_s(stretch) for stretch in stretches]).cumsum()
        self._backlog = Backlog(
            due_s=due_s[firsts],
            needed=needed,
            run_s=work_s / needed,
            slots_a_job=needed[-1] / sum(entry.copies for entry in queue),
            gang_slots=max(entry.slots for entry in queue) if unit.is_gang else 0,
            boot_s=self._boot_s,
            share=share,
            tuning=self._tuning,
        )
        self._waited_s = forecast.now_s - np.array([queue[first].job.submitted_at.timestamp() for first in firsts])

    def pace(self, *, closes_nodes: bool) -> Pace:
        """The busy nodes are sorted into surplus and wanted only if the caller `closes_nodes`."""
        backlog, cheap, dear = self._backlog, self._cheap, self._dear
        pace = Pace(committed=self._committed_pool)
        beyond_commitments = backlog.needed - backlog.starts_on(self._committed.all)
        new_slots = self._new_slots_allowed()
        # The jobs at the front take the committed room that is free, before any that is bought.
        free_committed = sum(count for _, count in self._committed.unused + self._committed.arriving) * backlog.share

        to_buy = self._cheap_slots_to_add(beyond_commitments, new_slots)
        pace.paid_slots = to_buy and to_buy + free_committed
        # A node that has been asked for is not counted on here, since a zone that has run out is asked again and again.
        shortfall = beyond_commitments - backlog.starts_on(cheap.busy + cheap.unused)
        asked_for = sum(count for _, count in cheap.arriving)
        pressing = backlog.pressing(shortfall, self._allowed(new_slots + asked_for, dear.all))
        to_press = backlog.slots_to_add(pressing, dear.busy)
        free_cheap = sum(count for _, count in cheap.unused) * backlog.share
        pace.pressed_slots = to_press and to_press + free_committed + free_cheap

        if closes_nodes:
            self._shed(pace, dear, backlog.slots_to_spare(pressing, dear.busy))
            self._shed(pace, cheap, backlog.slots_to_spare(beyond_commitments, cheap.busy) if pace.committed else 0)
        pace.too_late = self._too_late(new_slots)
        return pace

    def _cheap_slots_to_add(self, shortfall: Array, new_slots: float) -> int:
        backlog, tuning = self._backlog, self._tuning
        if not self._way.paid:
            return 0
        if self._committed_pool:
            has_learnt = self._waited_s >= tuning.share_of_wait_to_learn * (self._waited_s + backlog.due_s)
            # A lone job loses nothing by waiting on for a committed hour, unless the spot that it would get may go.
            gains = (shortfall > backlog.slots_a_job) & (backlog.starts_on_a_new_slot(backlog.due_s) > 1)
            is_time = has_learnt & (gains | self._way.is_spot)
            allowed = self._allowed(new_slots, self._cheap.all + self._dear.all)
            shortfall = np.where(is_time, shortfall, backlog.pressing(shortfall, allowed))
        by_s = backlog.due_s
        if self._way.is_spot:
            # Spot may not last. So only short jobs take turns on it, and only until a boot is a small part of the bill.
            is_short = backlog.run_s <= tuning.short_job_boots * self._boot_s
            by_s = np.minimum(by_s, np.where(is_short, tuning.spot_horizon_boots * self._boot_s, 0))
        return backlog.slots_to_add(shortfall, self._cheap.busy, by_s)

    def _allowed(self, new_slots: float, existing: Sequence[tuple[float, float]]) -> Array:
        """The slots that there could be by each checkpoint."""
        due_s = self._backlog.due_s
        free_s, counts = as_arrays([(0, new_slots), *existing])
        return np.asarray((free_s <= due_s[:, None]).dot(counts) * self._backlog.share)

    def _new_slots_allowed(self) -> float:
        """By the limits, beside the committed nodes that are still to be bought."""
        context, most = self._forecast.context, 0
        for option in self._way.all_options:
            slots = self._cluster.limits.remaining(option) * self._slots_on(option)
            if slots > most and (not blocked_reason(context, option) or is_out_for_now(context, option)):
                most = slots
        return max(most - self._unbought_committed_slots, 0)

    def _shed(self, pace: Pace, room: _Room, spare_slots: float) -> None:
        """The dearest slots go first, and of those the ones that are already closed."""

        def rank(sim_node: SimulatedNode) -> tuple[float, bool, str]:
            slot_price = sim_node.option.price_per_hour / room.busy_nodes[sim_node]
            return -slot_price, sim_node not in self._forecast.closed, sim_node.name

        for sim_node in sorted(room.busy_nodes, key=rank):
            if room.busy_nodes[sim_node] <= spare_slots:
                spare_slots -= room.busy_nodes[sim_node]
                pace.surplus.append(sim_node)
            else:
                pace.wanted.append(sim_node)

    def _too_late(self, new_slots: float) -> list[Job]:
        """Only jobs with a deadline are looked for, and only on the word of an estimate or of history."""
        backlog, queue, forecast = self._backlog, self._queue, self._forecast
        due = [(position, last) for position, last in enumerate(self._lasts) if queue[last].job.flexibility.deadline]
        if not due:
            return []
        latest = [forecast.latest_start(queue[last].job) or queue[last].until for last in self._lasts]
        latest_s = np.array([each.timestamp() for each in latest]) - forecast.now_s
        slots = [*self._committed.all, *self._cheap.all, *self._dear.all, (self._boot_s, new_slots)]
        missing = backlog.needed - backlog.starts_on(slots, latest_s)
        too_late: dict[str, Job] = {}
        for position, last in due:
            slots_late = missing[position] if self._known_run_s(queue[last].job) else 0
            while last >= 0 and slots_late >= queue[last].slots and queue[last].job.id not in too_late:
                too_late[queue[last].job.id] = queue[last].job
                slots_late -= queue[last].slots * queue[last].copies
                last -= 1
        return [job for job in too_late.values() if job.flexibility.deadline]

    def _sort_nodes(self) -> None:
        forecast, way = self._forecast, self._way
        for sim_node in self._cluster.all_usable_nodes():
            option, node = sim_node.option, sim_node.node
            if node is None or option not in way.all_options:
                continue
            room = self._cheap if option in way.paid else self._dear
            if sim_node.is_covered and option in way.preferred:
                room = self._committed
            free = self._cluster.fit.count(self._shape, sim_node, alone=True)
            if node.state is NodeState.ARRIVING:
                room.arriving.append((0, free))
                continue
            if free:
                room.unused.append((0, free))
            running, slots = jobs_on(sim_node), self._slots_on(option)
            # A node that keeps the jobs off for another reason than room frees nothing.
            if running and slots and not sim_node.mismatch_reason(self._shape):
                taken = max(slots - free, 0) / len(running)
                room.busy += [(self._remaining_s(job, forecast.now_s), taken) for job in running]
                if not sim_node.is_covered:
                    room.busy_nodes[sim_node] = slots

    def _add_unused_commitments(self) -> None:
        context, committed = self._forecast.context, self._committed
        options = [option for option in self._way.preferred if self._cluster.commitments.could_cover(option)]
        options.sort(key=lambda option: (not option.covered_nodes, option.template_pool is not None, option.pool.name))
        lasting = self._cluster.commitments.nodes_covered(options, self._queue[-1].until) if options else {}
        in_all = sum(nodes * self._slots_on(option) for option, nodes in lasting.items())
        here = sum(count for _, count in committed.all)
        buyable = sum(
            min(int(option.free_nodes), self._cluster.limits.remaining(option)) * self._slots_on(option)
            for option in options
            if not blocked_reason(context, option)
        )
        self._unbought_committed_slots = min(buyable, max(in_all - here, 0))
        if in_all < here:
            # Some of it ends before the backlog does.
            for slots in (committed.busy, committed.unused, committed.arriving):
                slots[:] = [(free_s, count * in_all / here) for free_s, count in slots]
        if self._unbought_committed_slots:
            committed.arriving.append((0, self._unbought_committed_slots))
        is_of_use = min(in_all, here + self._unbought_committed_slots) >= self._queue[0].slots
        self._committed_pool = options[0] if is_of_use else None

    def _slots_on(self, option: NodeOption) -> int:
        return self._cluster.pods_per_new_node(self._shape, option)

    def _mean_run_s(self, entries: Sequence[Entry]) -> float:
        sample = entries[:: math.ceil(len(entries) / self._tuning.sample_size)]
        return _mean((self._run_s(entry.job), entry.copies) for entry in sample)

    def _run_s(self, job: Job) -> float:
        """Whatever history says, a job runs for at least as long as half of the running ones of its size have."""
        if job.time_limit_s and job.flexibility.is_lost_if_late:
            # A forecast that proved too short would cost the jobs at the back of the queue.
            return job.time_limit_s + self._tuning.turnover_s
        age_s = self._forecast.running.median_age_s(job.shape.resources)
        run_s = self._known_run_s(job)
        if run_s is None:
            # A time limit is often far too long. Beside commitments the guess starts low, since it grows with the
            # running jobs' age while there is time to buy, whereas what is bought on a high guess is spent.
            run_s = max(2 * age_s, self._boot_s if self._committed_pool else self._tuning.unknown_run_s)
        return max(min(max(run_s, age_s), job.time_limit_s or math.inf), 1) + self._tuning.turnover_s

    def _known_run_s(self, job: Job) -> float | None:
        run_time = self._forecast.run_times.of(job)
        return None if run_time is None or run_time.level is ForecastLevel.LIMIT else run_time.mean_s

    def _remaining_s(self, job: RunningJob, now_s: float) -> float:
        """A job with no forecast is given as long again."""
        age_s = max(now_s - job.started_at.timestamp(), 0)
        run_time = self._forecast.run_times.of(job, age_s)
        if run_time is None or run_time.level is ForecastLevel.LIMIT:
            return max(min(age_s, (job.time_limit_s or math.inf) - age_s), 1)
        return max(run_time.remaining_s(age_s), 1)


def _mean(weighted: Iterable[tuple[float, int]]) -> float:
    values, weights = zip(*weighted, strict=True)
    return sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights)
