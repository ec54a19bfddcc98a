"""Jobs whose waiting is free get nothing dearer than their cheapest way, and no more nodes than they need.

Before any job is placed, `split` takes them out of their job groups. Those that compete for the same pools form a
backlog, and `pacing.py` says how many at its front need a node now. That makes three kinds of job group:

- *pressed* jobs must start now, for their own sake or that of the jobs behind them, and are planned like any others;
- the next may have a node of their cheapest way, and keep asking for it while it has run out;
- the rest get only room that is there, or a node that a commitment pays for.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from enum import Enum, auto
from itertools import groupby
from operator import attrgetter

from scaling.model.constraints import POOL_LABELS, Requirement
from scaling.model.decision import SchedulingResult, SchedulingStatus
from scaling.model.jobs import Job, JobLocation, Shape
from scaling.model.reasons import ReasonCode
from scaling.planner.policies.auto.cheapest_way import CheapestWay, preferred_shape
from scaling.planner.policies.auto.choice import Choices
from scaling.planner.policies.auto.families import family_of
from scaling.planner.policies.auto.forecast_context import ForecastContext, undecided
from scaling.planner.policies.auto.pacing import Entry, Pace, Pacer
from scaling.planner.provisioning.selection import blocked_reason, fitting_orders
from scaling.planner.scheduling.demand import FreeWait, JobGroup
from scaling.planner.scheduling.node_template import FamilyKey, NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import Reason, clock_time

# Buys for job groups, as the mode would.
Buy = Callable[[Sequence[JobGroup]], None]

_WHY_CLOSED = "the waiting jobs can wait for cheaper room, and the scheduler would give them this"


class _Turn(Enum):
    PRESSED = auto()
    PAID = auto()
    WAITS = auto()


class FreeWaiting:
    def __init__(self, forecast: ForecastContext, choices: Choices) -> None:
        self._forecast, self._context, self._choices = forecast, forecast.context, choices
        self._ways: dict[JobGroup, CheapestWay] = {}
        self._surplus: set[SimulatedNode] = set()
        self._wanted: set[SimulatedNode] = set()
        # The jobs that the limits will not let start in time.
        self.too_late: list[Job] = []

    def split(self, job_groups: list[JobGroup]) -> list[JobGroup]:
        """The job groups in the order in which they are served, those whose waiting is free last."""
        others: list[JobGroup] = []
        backlogs: dict[Hashable, list[JobGroup]] = defaultdict(list)
        for job_group in job_groups:
            for part, is_free in self._by_allowance(job_group):
                if is_free:
                    way = self._ways[part] = CheapestWay(self._forecast, self._choices, part)
                    is_held, gang_size = part.jobs[0].steering is not None, way.members if part.is_gang else 0
                    backlogs[way.all_options, way.preferred, way.paid, is_held, gang_size].append(part)
                else:
                    others.append(part)
        if not backlogs:
            return others
        self._context.requeue_at(self._forecast.next_step_of_waits)
        paced: list[JobGroup] = []
        # Only jobs that cannot be held are kept off a node by closing it.
        closes_nodes = any(job_group.jobs[0].steering is None for job_group in self._ways)
        for backlog, share in self._shares(list(backlogs.values())):
            paced += self._pace(backlog, share, closes_nodes=closes_nodes)
        # Further members of a gang wait as its minimum does.
        of_gangs = {each.jobs[0].gang: each.free_wait for each in paced if each.joined}
        for job_group in others:
            if job_group.jobs[0].beyond_minimum:
                job_group.free_wait = of_gangs.get(job_group.jobs[0].gang)
        return sorted(others + paced, key=self._serving_order)

    def buy_preferred(self, job_groups: Sequence[JobGroup], buy: Buy) -> None:
        """Jobs that have no time to wait for the nodes that they prefer still get those, if they can be had now."""
        parts = {}
        for job_group in job_groups:
            shape = job_group.shape
            if job_group.left and shape.constraints.preferred and not self._choices.of_group(job_group).is_overdue:
                preferred = preferred_shape(self._context, shape, self._forecast.groups)
                parts[job_group] = job_group.oldest(job_group.left, {shape: preferred})
        _buy_parts(parts, buy)

    def buy(self, job_groups: Sequence[JobGroup], buy: Buy) -> None:
        """For job groups that have a `free_wait`. It comes after the other jobs' purchases, and gives all a result."""
        paid = {}
        for job_group in job_groups:
            wait = job_group.free_wait
            assert wait is not None
            self._buy_committed(job_group, wait, buy)
            if job_group.left and wait.ask_at is not None:
                self._context.requeue_at(wait.ask_at)
                if wait.ask_at <= self._context.now:
                    paid[job_group] = _kept_to(job_group, job_group.left, wait.paid)
        _buy_parts(paid, buy)
        results, first = self._context.results, len(self._context.results)
        for job_group in job_groups:
            self._record_waits(job_group)
        results[first:] = _merged(results[first:])

    def to_close(self) -> dict[str, str]:
        """The nodes that cost money, and that a backlog of jobs which cannot be held would keep busy needlessly."""
        return {
            sim_node.name: _WHY_CLOSED
            for sim_node in self._surplus - self._wanted
            if sim_node.option.group in self._forecast.closable_groups and not sim_node.placed
            if sim_node.node and not (sim_node.node.occupancy.pins or sim_node.node.occupancy.movable)
        }

    def _by_allowance(self, job_group: JobGroup) -> Iterator[tuple[JobGroup, bool]]:
        """The group in parts whose jobs have about as long left, each with whether their waiting is free."""
        if not (self._forecast.allowances.apply_to_any(job_group.jobs) and self._can_wait(job_group)):
            yield job_group, False
        elif job_group.joined:
            yield job_group, all(self._time_class(job) > 0 for job in job_group.jobs)
        else:
            by_class: dict[int, list[Job]] = defaultdict(list)
            for job in job_group.jobs:
                by_class[self._time_class(job)].append(job)
            for time_class, jobs in sorted(by_class.items()):
                yield self._with_jobs(job_group, jobs), time_class > 0

    def _can_wait(self, job_group: JobGroup) -> bool:
        first, shape = job_group.jobs[0], job_group.shape
        # A gang that has begun pays for nodes while it waits.
        if first.location is JobLocation.UNLOCATED or first.beyond_minimum or shape.constraints.preferred_pools:
            return False
        # The other modes buy as their settings say, whatever a job allows.
        of_other_modes = [group for group in self._context.policy.groups if group not in self._forecast.groups]
        if of_other_modes and fitting_orders(self._context, [shape], of_other_modes):
            return False
        return self._forecast.sizes(shape).exist

    def _time_class(self, job: Job) -> int:
        """0 for a job that allows nothing, and -1 for one whose time is up. It grows by 1 as the time left doubles."""
        until = self._forecast.free_until(job)
        if until is None:
            return 0
        hours_left = (until.timestamp() - self._forecast.now_s) / 3600
        return int(hours_left + 1).bit_length() if hours_left > 0 else -1

    def _with_jobs(self, job_group: JobGroup, jobs: list[Job]) -> JobGroup:
        """Those whose time is up first are served first."""
        jobs = sorted(jobs, key=lambda job: self._forecast.free_until(job) or job.submitted_at)
        return replace(job_group, jobs=jobs, left=sum([job.count for job in jobs]))

    def _until(self, job_group: JobGroup, job: Job) -> datetime:
        jobs = job_group.jobs if job_group.joined else [job]
        return min(self._forecast.free_until(each) or self._context.now for each in jobs)

    def _shares(self, backlogs: Sequence[list[JobGroup]]) -> Iterator[tuple[list[JobGroup], float]]:
        """Backlogs share the nodes of a family in proportion to the pace that each must keep."""
        if len(backlogs) == 1:
            yield backlogs[0], 1.0
            return
        paces = [sum(map(self._dollars_an_hour, backlog)) for backlog in backlogs]
        families = [{family_of(option) for option in self._ways[backlog[0]].preferred} for backlog in backlogs]
        totals: dict[FamilyKey, float] = defaultdict(float)
        for pace, keys in zip(paces, families, strict=True):
            for key in keys:
                totals[key] += pace
        for backlog, pace, keys in zip(backlogs, paces, families, strict=True):
            yield backlog, pace / max(totals[key] for key in keys)

    def _dollars_an_hour(self, job_group: JobGroup) -> float:
        """Of the nodes that would run the group's jobs at an even pace."""
        forecast, last = self._forecast, job_group.jobs[-1]
        run_time = forecast.run_times.of(last)
        run_s = max(run_time.mean_s, 1) if run_time else forecast.tuning.unknown_run_s
        left_s = self._until(job_group, last).timestamp() - forecast.now_s
        return job_group.left * self._price(job_group) * run_s / (left_s + run_s)

    def _price(self, job_group: JobGroup) -> float:
        return self._forecast.sizes(job_group.shape).slot_price * self._ways[job_group].members

    def _pace(self, job_groups: Sequence[JobGroup], share: float, *, closes_nodes: bool) -> Iterator[JobGroup]:
        unit = min(job_groups, key=self._price)
        slot_price = self._forecast.sizes(unit.shape).slot_price
        queue = []
        for job_group in job_groups:
            slots = self._price(job_group) / slot_price
            for job, copies in undecided(job_group):
                queue.append(Entry(job, copies, slots, self._until(job_group, job), job_group))
        is_held = unit.jobs[0].steering is not None
        # Held jobs are admitted as they are due. A scheduler starts the others by priority and age.
        queue.sort(key=attrgetter("until") if is_held else lambda entry: (-entry.job.priority, entry.job.submitted_at))
        pace = Pacer(self._forecast, self._ways[unit], unit, queue, share).pace(closes_nodes=closes_nodes)
        self.too_late += pace.too_late
        self._wanted.update(pace.wanted)
        if not is_held:
            self._surplus.update(pace.surplus)

        jobs_by_turn: dict[tuple[JobGroup, _Turn], list[Job]] = defaultdict(list)
        for entry, turn, copies in _turns(queue, pace):
            job = entry.job if entry.job_group.joined or copies == entry.copies else replace(entry.job, count=copies)
            jobs_by_turn[entry.job_group, turn].append(job)
        for (job_group, turn), jobs in jobs_by_turn.items():
            part = job_group if job_group.joined else self._with_jobs(job_group, jobs)
            if turn is _Turn.PRESSED:
                self._forecast.press(part.jobs)
            else:
                part.free_wait = self._free_wait(self._ways[job_group], pace, may_pay=turn is _Turn.PAID)
            yield part

    def _free_wait(self, way: CheapestWay, pace: Pace, *, may_pay: bool) -> FreeWait:
        committed = None if may_pay else pace.committed
        awaited, figures = way.describe_commitment() if committed else way.describe_paid()
        pool = committed or way.pool
        return FreeWait(
            preferred=way.preferred,
            paid=frozenset() if committed else way.paid,
            ask_at=min(quote.outlook.unhurried_retry_at for quote in way.quotes) if may_pay else None,
            awaited=awaited,
            figures=figures,
            pools=(pool.pool.name,) if pool else (),
        )

    def _serving_order(self, job_group: JobGroup) -> tuple[int, float]:
        if job_group.free_wait is None:
            return 0, -job_group.jobs[0].priority
        turn = 2 if job_group.free_wait.ask_at is None else 1
        return turn, self._until(job_group, job_group.jobs[0]).timestamp()

    def _buy_committed(self, job_group: JobGroup, wait: FreeWait, buy: Buy) -> None:
        cluster, shape = self._context.cluster, job_group.shape
        members = sum(each.nodes * count for each, count in job_group.roles[0].parts)
        with_free_nodes = [option for option in wait.preferred if option.is_reserved]
        for option in sorted(with_free_nodes, key=_smallest_first):
            if not (job_group.left and option.is_reserved) or blocked_reason(self._context, option):
                continue
            slots = cluster.limits.at_next_price(option) * cluster.pods_per_new_node(shape, option)
            # A gang also takes the room that was too little for it by itself.
            here = [each for each in cluster.usable_nodes_of(option) if each.is_covered] if job_group.is_gang else []
            slots += sum(cluster.fit.count(shape, sim_node, alone=True) for sim_node in here)
            if slots >= members:
                _buy_parts({job_group: _kept_to(job_group, min(slots // members, job_group.left), [option])}, buy)

    def _record_waits(self, job_group: JobGroup) -> None:
        wait, context = job_group.free_wait, self._context
        if wait is None or not job_group.left:
            return
        verb = "waits for" if job_group.jobs[0].steering is None else "held for"
        waiting = list(undecided(job_group))
        for until, alike in groupby(waiting, key=lambda each: self._until(job_group, each[0])):
            text = f"{verb} {wait.awaited} until {clock_time(until, context.now)} at the latest: {wait.figures}"
            reason, copies = Reason(ReasonCode.WAITING_IS_FREE, text), sum(copies for _, copies in alike)
            job_group.record_result(context, copies, SchedulingStatus.DEFERRED, reason, pools=wait.pools, until=until)


def _turns(queue: Sequence[Entry], pace: Pace) -> Iterator[tuple[Entry, _Turn, int]]:
    """Each entry with its turn, and how many of its copies have that turn."""
    ahead = 0.0
    for entry in queue:
        left = entry.copies
        for turn, slots in ((_Turn.PRESSED, pace.pressed_slots), (_Turn.PAID, pace.paid_slots)):
            if left and ahead < slots:
                copies = min(int(-((ahead - slots) // entry.slots)), left)
                ahead, left = ahead + copies * entry.slots, left - copies
                yield entry, turn, copies
        if left:
            yield entry, _Turn.WAITS, left


def _merged(results: Sequence[SchedulingResult]) -> list[SchedulingResult]:
    """One result for each sentence, since each may be stored as a hold, and a sweep's jobs may differ in shape."""
    jobs: dict[SchedulingResult, list[str]] = defaultdict(list)
    for result in results:
        jobs[replace(result, jobs=())] += result.jobs
    return [replace(result, jobs=tuple(dict.fromkeys(ids))) for result, ids in jobs.items()]


def _kept_to(job_group: JobGroup, copies: int, options: Collection[NodeOption]) -> JobGroup:
    """The oldest copies, which only these pools can run. Of a gang, only the dearest role is bound."""
    pools = tuple(sorted(option.pool.name for option in options))
    in_pools = [Requirement(label, "In", pools) for label in POOL_LABELS]
    shapes: dict[Shape, Shape] = {}
    for shape in job_group.roles[0].shapes:
        shapes[shape] = replace(shape, constraints=shape.constraints.requiring(*in_pools))
    return job_group.oldest(copies, shapes)


def _buy_parts(parts: dict[JobGroup, JobGroup], buy: Buy) -> None:
    if parts:
        buy(list(parts.values()))
    for job_group, part in parts.items():
        job_group.take_results_of(part)


def _smallest_first(option: NodeOption) -> tuple[int, bool, str]:
    return option.size.cpus, option.template_pool is not None, option.pool.name
