"""Admits, holds and lets through the waiting jobs that can be steered."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from scaling.model.decision import ActionKind, Note, SchedulingResult, SchedulingStatus
from scaling.model.jobs import POD_SOURCE, Job, Shape
from scaling.model.placement import HELD, Destination, LastWord, Word
from scaling.model.reasons import ReasonCode
from scaling.planner.allowance import Allowances
from scaling.planner.context import Fit, PlanContext
from scaling.planner.placement.actions import steer
from scaling.planner.placement.destinations import destination_of, narrowed
from scaling.planner.scheduling.first_fit import NodeIndex
from scaling.planner.scheduling.gangs import autoscaler_could_run
from scaling.planner.scheduling.job_grouping import group_jobs
from scaling.planner.scheduling.packing import place_gangs, place_single_jobs
from scaling.planner.wording import and_others, lasting

# The state has an entry for each. Further jobs are held all the same, and their holds are stored as these leave.
MAX_JOBS_REMEMBERED = 5000
_HOLDS = {
    ReasonCode.WAITING_IS_FREE: Word.HELD_FOR_A_PRICE,
    ReasonCode.CHEAPER_EXPECTED: Word.HELD_FOR_A_PRICE,
    ReasonCode.BUDGET: Word.HELD_FOR_A_BUDGET,
}


def place_admitted(context: PlanContext, jobs: Sequence[Job]) -> Sequence[Job]:
    """Gives the admitted jobs the ready room on their destinations, before any other job. Returns the jobs to plan.

    One whose room has gone is among those, as if it were held, and so is placed afresh. But if it was told something
    new and is admitted still, its source could not do that, and it is planned for the destination that it has.
    """
    snapshot = context.snapshot
    destinations = {job.id: _destination(context, job) for job in jobs if job.steering}
    if not any(destinations.values()):
        return jobs
    gangs_not_admitted = {job.gang for job in jobs if job.gang and not destinations.get(job.id)}
    shapes: dict[tuple[int, Destination], Shape] = {}
    admitted: dict[str, Job] = {}
    for job in jobs:
        destination = destinations.get(job.id)
        if destination and job.gang not in gangs_not_admitted:
            key = id(job.shape), destination
            if key not in shapes:
                shapes[key] = narrowed(job.shape, destination)
            admitted[job.id] = replace(job, shape=shapes[key])

    first_result, ready = len(context.results), context.cluster.usable_nodes.ready
    ready_index = NodeIndex(context.cluster, ready)
    for job_group in group_jobs(context, [job for job in admitted.values() if job.team not in snapshot.spent_teams]):
        if job_group.is_gang:
            place_gangs(context, job_group, ready)
        else:
            place_single_jobs(context, [job_group], ready_index)
    decided = {job for result in context.results[first_result:] for job in result.jobs}
    context.still_admitted = {job for job in decided if not admitted[job].is_held}

    roomless = [job for job in admitted.values() if job.id not in decided and not job.is_held]
    last_words = snapshot.memory.last_words
    bound = {job.id: job for job in roomless if job.id in last_words and last_words[job.id].word is not Word.ADMITTED}
    # Only a held job can leave its cluster, so nothing is bought for a fleet's job until it has been taken back.
    of_a_fleet = tuple(job.id for job in roomless if job.fleet_key and job.id not in bound)
    if of_a_fleet:
        reason, codes = "it is taken back, so that every cluster of its fleet can bid for it", (ReasonCode.TAKEN_BACK,)
        status = SchedulingStatus.DEFERRED
        context.results.append(SchedulingResult(jobs=of_a_fleet, status=status, reason=reason, codes=codes))
        context.requeue_at(context.now + context.policy.timing.poll)
        decided.update(of_a_fleet)
    return [bound.get(job.id, job) for job in jobs if job.id not in decided]


def _destination(context: PlanContext, job: Job) -> Destination | None:
    """Where the job is admitted to. The attempt after a move may come held, and is not weighed a second time."""
    if job.steering and job.steering.admitted_to:
        return job.steering.admitted_to
    move = context.snapshot.memory.job_moves.get(job.work_id or job.id)
    return move.passage.destination if move and move.passage else None


def steer_waiting_jobs(context: PlanContext) -> None:
    """It comes after the nodes' own actions, so a closed node is reopened before a job is admitted to it."""
    jobs = {job.id: job for job in context.snapshot.jobs if job.steering and job.id not in context.still_admitted}
    if jobs:
        _Steering(context, jobs).run()
    if context.snapshot.unknown:
        # The jobs of a source that could not be read are not listed, and their holds must not be stored again.
        remembered = {**context.snapshot.memory.last_words, **context.next_memory.last_words}
        context.next_memory.last_words = dict(islice(remembered.items(), MAX_JOBS_REMEMBERED))


def let_through_while_halted(context: PlanContext) -> None:
    """Nothing can be bought or seen, so a job is held only while its waiting is free, or its team may spend nothing."""
    snapshot, allowances = context.snapshot, Allowances(context)
    held = [job for job in snapshot.jobs if job.steering == HELD and job.team not in snapshot.spent_teams]
    due = set()
    for job in held:
        latest_start = allowances.latest_start(job)
        # That leaves time for somebody else to get it a node.
        due_at = latest_start - context.policy.timing.join_deadline if latest_start else context.now
        context.requeue_at(due_at)
        if due_at <= context.now:
            due.add(job.gang or job.id)
    jobs = [job for job in held if (job.gang or job.id) in due]
    steer(context, ActionKind.ADMIT, jobs, f"let through unsteered, since the cluster is left alone: {snapshot.halted}")


class _Steering:
    def __init__(self, context: PlanContext, jobs: dict[str, Job]) -> None:
        self._context, self._jobs = context, jobs
        self._last_words, self._next_words = context.snapshot.memory.last_words, context.next_memory.last_words
        # A job with several copies is in several results, and goes by the first that is dealt with.
        self._untold = dict(jobs)
        self._fits_elsewhere: dict[tuple[int, bool], bool] = {}

    def run(self) -> None:
        context = self._context
        fitting = {job.id for fit in context.fits for job in fit.jobs}
        # The further members of a gang are of no use before its minimum can start.
        short_gangs = {job.gang for job in self._jobs.values() if not job.beyond_minimum and job.id not in fitting}
        for fit in context.fits:
            jobs = [job for job in fit.jobs if not (job.beyond_minimum and job.gang in short_gangs)]
            self._admit(fit, self._take([job.id for job in jobs]))
        for result in context.results:
            jobs = self._take(result.jobs)
            if jobs:
                self._without_room(result, jobs)
        self._raise_alarm()

    def _take(self, ids: Sequence[str]) -> list[Job]:
        return [self._untold.pop(job) for job in ids if job in self._untold]

    def _admit(self, fit: Fit, jobs: list[Job]) -> None:
        if not jobs:
            return
        context, option = self._context, fit.sim_nodes[0].option
        shapes = list({id(job.shape): job.shape for job in jobs}.values())
        destination = destination_of(context, shapes, fit.sim_nodes)
        reason = f"{context.results[fit.result].reason} ({option.pool.offering}, {option.price_text()})"
        whole = jobs[0].gang is not None
        told = steer(context, ActionKind.ADMIT, jobs, reason, option=option, destination=destination, whole=whole)
        self._remember([job for job in jobs[:told] if job.steering == HELD], Word.ADMITTED)
        self._remember([job for job in jobs[:told] if job.steering != HELD], Word.TAKEN_BACK)
        # However long a node has been idle, the jobs get their chance to start on it only now.
        idle_since = context.next_memory.idle_since
        idle_since.update({each.name: context.now for each in fit.sim_nodes if each.name in idle_since})

    def _without_room(self, result: SchedulingResult, jobs: list[Job]) -> None:
        hold = next((_HOLDS[code] for code in result.codes if code in _HOLDS), None)
        if hold is None:
            staying = {job.gang or job.id for job in jobs if not self._is_for_the_scheduler(result, job)}
            unhelped = [job for job in jobs if (job.gang or job.id) not in staying]
            self._let_through(result, unhelped)
            jobs = [job for job in jobs if (job.gang or job.id) in staying]
        self._hold(result, jobs, hold)

    def _is_for_the_scheduler(self, result: SchedulingResult, job: Job) -> bool:
        """Whether Poolcast will get the job no node, although without the hold it might have one."""
        if job.team in self._context.snapshot.spent_teams:
            return False
        if job.held_back and job.source != POD_SOURCE:
            return False  # no scheduler would keep it back in Poolcast's place
        if not result.status.is_stuck:
            return ReasonCode.ALREADY_RUNNING in result.codes
        if result.status is SchedulingStatus.IMPOSSIBLE:
            return True
        if ReasonCode.STALLED in result.codes or ReasonCode.POOL_AUTOSCALED in result.codes:
            return True
        # Packing has tried a gang on the other pools' room already, and half of it must not start.
        is_single = job.gang is None and job.shape.nodes == 1
        key = id(job.shape), is_single
        if key not in self._fits_elsewhere:
            cluster = self._context.cluster
            has_room = is_single and any(cluster.fit.count(job.shape, each) for each in cluster.other_nodes)
            self._fits_elsewhere[key] = has_room or autoscaler_could_run(self._context, [job.shape])
        return self._fits_elsewhere[key]

    def _let_through(self, result: SchedulingResult, jobs: list[Job]) -> None:
        reason = f"let through unsteered, since Poolcast can get it no node: {result.reason}"
        whole = any(job.gang for job in jobs)
        told = steer(self._context, ActionKind.ADMIT, jobs, reason, whole=whole)
        self._remember(jobs[:told], Word.ADMITTED)

    def _hold(self, result: SchedulingResult, jobs: list[Job], hold: Word | None) -> None:
        """Stores a hold for a price or a budget when it begins, and takes back any job that has been admitted."""
        context, word = self._context, hold or Word.TAKEN_BACK
        to_tell: list[Job] = []
        for job in jobs:
            last = self._last_words.get(job.id)
            is_new = hold is not None and (last is None or last.word is not hold)
            has_an_entry = len(self._next_words) + len(to_tell) < MAX_JOBS_REMEMBERED
            if job.steering != HELD or (is_new and has_an_entry):
                to_tell.append(job)
            elif last is not None and last.word in _HOLDS.values():
                # A hold for a price is interrupted by each request for the cheap node, and is still the same hold.
                self._remember([job], last.word)
        options = context.cluster.node_options.existing
        option = options.get(result.pools[0]) if result.pools else None
        reason = result.reason if hold else f"its room has gone, so it is placed afresh: {result.reason}"
        whole = any(job.gang for job in to_tell)
        told = steer(context, ActionKind.HOLD, to_tell, reason, option=option, until=result.until, whole=whole)
        self._remember(to_tell[:told], word)

    def _remember(self, jobs: Sequence[Job], word: Word) -> None:
        for job in jobs[: max(MAX_JOBS_REMEMBERED - len(self._next_words), 0)]:
            last = self._last_words.get(job.id)
            self._next_words[job.id] = last if last and last.word is word else LastWord(word, self._context.now)

    def _raise_alarm(self) -> None:
        """A held job is overdue if its admission does not take, or if it has waited for longer than it allows."""
        context, timing, allowances = self._context, self._context.policy.timing, Allowances(self._context)
        not_released, late = [], []
        for job in self._jobs.values():
            if job.steering != HELD or job.team in context.snapshot.spent_teams or context.snapshot.dry_run:
                continue
            last = self._next_words.get(job.id)
            if last and last.word is Word.ADMITTED:
                if last.since + timing.start_deadline <= context.now:
                    not_released.append(job)
                continue
            latest_start = allowances.latest_start(job)
            if latest_start is not None:
                # However little a job allows, its node takes some time to come.
                overdue_at = max(latest_start, (job.not_before or job.submitted_at) + timing.join_deadline)
                context.requeue_at(overdue_at)
                if overdue_at <= context.now:
                    late.append(job)
        self._note(not_released, f"although Poolcast has tried to admit it for {lasting(timing.start_deadline)}")
        self._note(late, "after its time to start, since it has no node yet")

    def _note(self, jobs: Sequence[Job], why: str) -> None:
        if jobs:
            text = f"is still held {why}{and_others(jobs)}"
            self._context.notes.append(Note(jobs[0].id, text, ReasonCode.HELD_TOO_LONG))
