"""Deferral: a job waits for a slot that is about to come free, where that costs less than a new node.

The waiting jobs of one shape are the backlog of a fluid queue, to which nothing arrives. For each number of new slots,
the waiting that remains is priced, and so is the boot of those slots. The oldest jobs get the cheapest number.

A job also waits for a cheaper family that has run out, where the saving is worth more than the wait for it to return.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from scaling.forecast.distribution import ForecastLevel
from scaling.forecast.scenarios import STEPS, STEPS_A_BOOT, Array, ArrivalScenarios
from scaling.model.decision import SchedulingStatus
from scaling.model.reasons import ReasonCode
from scaling.model.resources import Resources
from scaling.planner.policies.auto.choice import Choices
from scaling.planner.policies.auto.fluid_queue import Queue, SlotValue, levels_up_to, luck, slot_value
from scaling.planner.policies.auto.forecast_context import ForecastContext, undecided
from scaling.planner.policies.auto.supply import RunningJobs, SlotSupply, expected_supply
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import Reason, counted, lasting, noun_for

# Five equally likely scenarios, which differ only in how soon jobs end.
_NO_ARRIVALS = ArrivalScenarios(arrivals=np.zeros((STEPS, 5)), chances=np.full(5, 1 / 5), neighbours=0)


@dataclass(frozen=True, slots=True)
class Deferral:
    """So many of a group's youngest jobs get no node for now."""

    copies: int
    reason: Reason


class _RunTime(NamedTuple):
    """Of a group's jobs."""

    # How long one holds its slot, going by how fast the shorter ones end.
    mean_s: float
    chance_to_outlast_a_boot: float


class _WaitingJobs:
    """A group of waiting jobs, as a demand for slots."""

    def __init__(self, forecast: ForecastContext, job_group: JobGroup) -> None:
        self._cluster, self._shape = forecast.context.cluster, job_group.shape
        self.sizes = forecast.sizes(job_group.shape)

    def is_served_by(self, option: NodeOption) -> bool:
        return self.sizes.suit(option) and self._cluster.could_run(self._shape, option)

    def slots_in(self, sim_node: SimulatedNode, room: Resources) -> float:
        imagined = sim_node.copy()
        imagined.free = room
        return self._cluster.fit.count(self._shape, imagined)


class DeferralRule:
    """Make one for each decision, after the waiting jobs have been placed on the room that there is."""

    def __init__(self, forecast: ForecastContext) -> None:
        self._forecast, self._context, self._tuning = forecast, forecast.context, forecast.tuning
        # A job that outlives its forecast ends a deferral, so ages grow here even while nothing else changes.
        review_s = self._tuning.review_s
        reviewed_s = forecast.now_s // review_s * review_s
        self._next_review = datetime.fromtimestamp(reviewed_s + review_s, UTC)
        self._running = RunningJobs(forecast.busy, forecast.run_times, max(forecast.running.at_s, reviewed_s))

    def evaluate(self, job_group: JobGroup) -> Deferral | None:
        """How many of the youngest jobs had better wait than have a node bought; `None` if none had."""
        shape = job_group.shape
        if job_group.is_gang or shape.whole_node or shape.repels or shape.topology or shape.constraints.names_nodes:
            return None
        demand = _WaitingJobs(self._forecast, job_group)
        boot_s = demand.sizes.boot_s
        run_time = self._run_time(job_group, boot_s)
        if run_time is None:
            return None
        at_least, next_deadline = self._overdue(job_group)
        if at_least == job_group.left:
            return None
        # The group's jobs that have been placed are in the queue too, and their slots pass on to the rest.
        room = np.full(STEPS, float(job_group.decided[SchedulingStatus.FITS]))
        room[STEPS_A_BOOT:] += job_group.decided[SchedulingStatus.ARRIVING]
        wanted = job_group.left + _already_placed(job_group)
        supply = expected_supply(demand, self._running, room, wanted, self._tuning)
        if not (supply.releases or _already_placed(job_group)):
            at_least = max(at_least, 1)
        if at_least == job_group.left:
            return None

        value = self._slot_value(job_group, supply, run_time, boot_s)
        levels = self._levels(at_least, job_group.left)
        waiting_s = value.waiting_s(levels, from_step=STEPS_A_BOOT)
        costs = value.cost_of(waiting_s) + self._cost_if_all_are_long(job_group, supply, run_time, levels)
        costs += levels * demand.sizes.slot_price * (boot_s + self._tuning.deletion_s) / 3600
        best = int(costs.argmin())
        bought = int(levels[best])
        if bought == job_group.left:
            return None

        self._running.set_aside(supply.endings)
        self._context.requeue_at(self._next_review)
        if next_deadline:
            self._context.requeue_at(next_deadline)
        text = _why(job_group, bought, run_time, waiting_s[:, best, 0], boot_s)
        return Deferral(job_group.left - bought, Reason(ReasonCode.QUEUE_CLEARS, text))

    def _run_time(self, job_group: JobGroup, boot_s: float) -> _RunTime | None:
        """`None` unless each job of a sample has a history or an estimate."""
        sample = self._forecast.sample(job_group.jobs)
        long_s = self._tuning.long_run_boots * boot_s
        total_s = outlasting = 0.0
        for job in sample:
            run_time = self._forecast.run_times.of(job)
            if run_time is None or not (run_time.runs or job.expected_runtime_s) or job.not_before:
                return None
            # The seconds that are run until `long_s`, for each job that has ended by then; and a few always may.
            ended = run_time.chance_within(long_s)
            run_s = run_time.mean_s - (1 - ended) * run_time.remaining_s(long_s)
            total_s += run_s / max(ended, self._tuning.outlier_chance)
            is_specific = run_time.level in (ForecastLevel.NAME, ForecastLevel.ESTIMATE)
            outlasting += max(1 - run_time.chance_within(boot_s), 0 if is_specific else self._tuning.outlier_chance)
        # Whatever history says, such jobs run for at least as long as half of those that are running have.
        age_s = self._running.median_age_s(job_group.shape.resources)
        return _RunTime(max(total_s / len(sample), age_s, 1.0), outlasting / len(sample))

    def _overdue(self, job_group: JobGroup) -> tuple[int, datetime | None]:
        """How many of the oldest copies must get a node so that none waits past its deadline; and the next deadline."""
        now, seen, overdue = self._context.now, 0, 0
        # Jobs come oldest first, and so do their deadlines, unless some job's wait began later than its submission.
        are_in_order = not (self._context.snapshot.evicted_jobs or any(map(attrgetter("not_before"), job_group.jobs)))
        are_in_order = are_in_order and self._forecast.latest_start(job_group.jobs[0]) is None
        deadlines = []
        for job, copies in undecided(job_group):
            seen += copies
            deadline = self._forecast.deadline(job)
            if deadline <= now:
                overdue = seen
            else:
                deadlines.append(deadline)
                if are_in_order:
                    break
        return overdue, min(deadlines, default=None)

    def _slot_value(self, job_group: JobGroup, supply: SlotSupply, run_time: _RunTime, boot_s: float) -> SlotValue:
        # Where the running jobs end late, the waiting ones are taken to be slow as well.
        slowdown = self._tuning.run_time_error ** np.maximum(-luck(len(_NO_ARRIVALS.chances)), 0)
        queue = Queue(
            backlog=job_group.left + _already_placed(job_group),
            scenarios=_NO_ARRIVALS,
            ending_rate=1 / (run_time.mean_s * slowdown),
            step_s=boot_s / STEPS_A_BOOT,
        )
        return slot_value(supply, queue, self._wait_price(job_group), self._tuning)

    def _levels(self, fewest: int, most: int) -> Array:
        """The numbers of new slots to try. They are closely spaced near none and near all."""
        levels = levels_up_to(most, self._tuning)
        return np.unique(np.clip(np.append(levels, most - levels), fewest, most))

    def _cost_if_all_are_long(
        self, job_group: JobGroup, supply: SlotSupply, run_time: _RunTime, levels: Array
    ) -> Array:
        """Jobs that come together tend to run alike. If they are long, only older jobs free a slot within a boot."""
        boot_s = self._forecast.sizes(job_group.shape).boot_s
        # A slot counts if it is as sure to come free as any forecast is.
        freed = int(supply.freed_in_a_boot(by_jobs_older_than_s=boot_s) + self._tuning.outlier_chance)
        stuck = np.maximum(job_group.left - levels - freed, 0)
        return run_time.chance_to_outlast_a_boot * stuck * boot_s * self._wait_price(job_group) / 3600

    def _wait_price(self, job_group: JobGroup) -> float:
        return self._forecast.mean_wait_price(job_group.jobs)


def _already_placed(job_group: JobGroup) -> int:
    return job_group.decided[SchedulingStatus.FITS] + job_group.decided[SchedulingStatus.ARRIVING]


def _why(job_group: JobGroup, bought: int, run_time: _RunTime, waiting_s: Array, boot_s: float) -> str:
    """`waiting_s` is by step, with neither good luck nor bad."""
    queued_steps = np.flatnonzero(waiting_s > 0)
    steps = queued_steps[-1] + 1 if len(queued_steps) else 1
    when = f"{'within' if steps < STEPS else 'after more than'} {steps * boot_s / STEPS_A_BOOT:.0f} s"
    what = f"new nodes for only {bought}" if bought else "no new node"
    jobs = counted(job_group.left, noun_for(job_group.jobs[:1]))
    run = lasting(timedelta(seconds=run_time.mean_s))
    return (
        f"{what}: {jobs} (about {run} to run) should get room {when} as others end, and a new node takes {boot_s:.0f} s"
    )


def wait_for_cheaper(forecast: ForecastContext, choices: Choices, job_group: JobGroup, wanted: int) -> Deferral | None:
    """How many of the youngest `wanted` jobs had better wait for a cheaper family that has run out."""
    context, shape = forecast.context, job_group.shape
    if not (choices.has_risks and wanted) or shape.topology or len(job_group.roles) > 1:
        return None
    choice = choices.of_group(job_group)
    askable = [quote for quote in choice.quotes if quote.outlook.open_zones]
    if not askable:
        return None
    best = min(askable, key=lambda quote: (quote.family.tier, quote.by_asking_now))
    cheap = min(choice.rivals(best.family), key=lambda quote: quote.if_granted)
    if cheap is best or cheap.by_waiting >= best.by_asking_now or not choice.is_allowed(cheap.family):
        return None
    retry_at = cheap.outlook.retry_at
    deadlines = [(forecast.deadline(job), copies) for job, copies in undecided(job_group)]
    in_time = [(deadline, copies) for deadline, copies in deadlines if deadline > max(context.now, retry_at)]
    if not in_time:
        return None
    copies = min(wanted, sum(copies for _, copies in in_time))
    if copies == wanted and retry_at <= context.now:
        # It is time to ask the cheap family again, and no other.
        choice.awaited = cheap.family.key
        if choice.options(forecast.sizes(shape).orders):
            return None
        choice.awaited = None
    until = min(deadline for deadline, _ in in_time)
    context.requeue_at(until)
    context.requeue_at(retry_at)
    prices = f"${cheap.family.slot_price:.2f} against ${best.family.slot_price:.2f} an hour"
    back = lasting(timedelta(seconds=cheap.outlook.back_in_s))
    figures = f"{choice.work.describe()}, and a zone should have one in about {back}"
    text = f"waits for a cheaper {cheap.family}, {prices}: {figures}; it waits until {until:%H:%M} UTC at most"
    return Deferral(copies, Reason(ReasonCode.CHEAPER_EXPECTED, text))
