"""Jobs that do not start although they seem to fit. Something that Poolcast cannot see keeps them off the nodes.

| the job has had room for | and                              | then                                                |
|--------------------------|----------------------------------|-----------------------------------------------------|
| five minutes             | the scheduler still refuses it   | that is said, and one new node is tried, once       |
| `timing.start_deadline`  | that room is idle, or was bought | it neither keeps nor buys a node for two hours      |
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.model.constraints import NODE_NAME_KEY, Requirement
from scaling.model.decision import SchedulingResult, SchedulingStatus
from scaling.model.jobs import Job, JobLocation
from scaling.model.nodes import CordonState, Node
from scaling.model.placement import HELD
from scaling.model.pools import PoolState
from scaling.model.reasons import ReasonCode
from scaling.planner.context import Fit, PlanContext
from scaling.planner.provisioning.selection import fitting_orders
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import lasting, some_of

_STALL_PAUSE = timedelta(hours=2)
# kube-scheduler tries every waiting pod again within this time, whether or not anything has changed.
_SCHEDULER_RETRY = timedelta(minutes=5)


class Stalls:
    """`jobs` comes before the jobs are placed, and `review` after."""

    def __init__(self, context: PlanContext) -> None:
        self._context = context
        self._memory, self._next_memory = context.snapshot.memory, context.next_memory
        self._start_deadline = context.policy.timing.start_deadline
        # One job stands for all that are like it, so that a hundred replicas do not each try a node.
        self._tried: set[object] = set()

    def jobs(self) -> Sequence[Job]:
        """The waiting jobs. One that is trying a new node is kept off the nodes that were there before."""
        snapshot, trials = self._context.snapshot, self._memory.trials
        if snapshot.unknown:
            # The jobs of a source that could not be read are not listed, and must not get a second trial for that.
            self._next_memory.trials.update(trials)
        if not trials:
            return snapshot.jobs
        return [self._on_trial(job, trials[job.id]) if job.id in trials else job for job in snapshot.jobs]

    def review(self) -> None:
        refused = []
        for fit in self._context.fits:
            if any(job.steering == HELD for job in fit.jobs):
                continue  # the scheduler has not had its chance yet
            self._notice_idle_room(fit)
            overdue = self._overdue(fit)
            if overdue:
                refused.append((fit, overdue))
                self._start_trial(fit, overdue)
                self._give_up_on(fit, overdue)
        for fit, overdue in refused:
            self._say_so(fit, overdue)

    def _on_trial(self, job: Job, began_at: datetime | None) -> Job:
        context = self._context
        self._tried.add(_likeness(job))
        if began_at is None or job.id in self._memory.stalled_until:
            self._next_memory.trials[job.id] = None
            return job
        self._next_memory.trials[job.id] = began_at
        context.note(job.id, f"is trying one new node, since the scheduler refused those with room: {job.refusal}")
        older = tuple(each.name for each in context.snapshot.nodes if not _came_since(each, began_at))
        constraints = job.shape.constraints.requiring(Requirement(NODE_NAME_KEY, "NotIn", older))
        return replace(job, shape=replace(job.shape, constraints=constraints))

    def _overdue(self, fit: Fit) -> list[Job]:
        """The jobs that the scheduler has gone on refusing, in every cycle in which they had room on open nodes."""
        context = self._context
        refused = [job for job in fit.jobs if job.refusal is not None]
        if not refused or not all(each.node and each.node.cordon is CordonState.OPEN for each in fit.sim_nodes):
            return []
        if context.snapshot.waits_are_over:
            # One reading cannot tell a lasting refusal from one that is about to be withdrawn.
            context.note(refused[0].id, f"seems to fit, but the scheduler last said: {refused[0].refusal}")
            return []
        overdue = []
        for job in refused:
            since = self._memory.refused_since.get(job.id, context.now)
            self._next_memory.refused_since[job.id] = since
            if context.has_waited(since, min(_SCHEDULER_RETRY, self._start_deadline)):
                overdue.append(job)
        return overdue

    def _start_trial(self, fit: Fit, overdue: list[Job]) -> None:
        """Lets the largest of the jobs try one new node, unless it or a job like it has had one."""
        context, trials = self._context, self._next_memory.trials
        job = max(overdue, key=lambda job: job.shape.resources.worth)
        if job.id in trials or _likeness(job) in self._tried:
            return
        self._tried.add(_likeness(job))
        idle = [each.node for each in fit.sim_nodes if each.node and _is_idle(each)]
        has_had_one = any(_came_since(node, job.submitted_at) for node in idle)
        can_try = job.count == 1 and fitting_orders(context, [job.shape], context.policy.groups)
        trials[job.id] = context.now if can_try and not has_had_one else None
        # The node is bought by the next decision, which sees the job on trial.
        context.requeue_at(context.now + timedelta(seconds=1))

    def _give_up_on(self, fit: Fit, overdue: list[Job]) -> None:
        """Pauses each job that is past the deadline and keeps a node: the one of its trial, or else an idle one."""
        context = self._context
        has_idle_room = any(map(_is_idle, fit.sim_nodes))
        for job in overdue:
            trial_began_at = self._next_memory.trials.get(job.id)
            keeps_a_node = trial_began_at < context.now if trial_began_at else has_idle_room
            if keeps_a_node and context.has_waited(self._next_memory.refused_since[job.id], self._start_deadline):
                self._next_memory.stalled_until[job.id] = context.now + _STALL_PAUSE

    def _say_so(self, fit: Fit, overdue: list[Job]) -> None:
        """Changes the jobs' result from "there is room" to "blocked"."""
        results, ids = self._context.results, dict.fromkeys(job.id for job in overdue)
        where = some_of(each.name for each in fit.sim_nodes)
        refused = SchedulingResult(
            jobs=tuple(ids),
            status=SchedulingStatus.BLOCKED,
            reason=f"seems to fit on {where}, but the scheduler goes on refusing it: {overdue[0].refusal}",
            codes=(ReasonCode.STALLED,),
        )
        others = tuple(job for job in results[fit.result].jobs if job not in ids)
        if others:
            results[fit.result] = replace(results[fit.result], jobs=others)
            results.append(refused)
        else:
            results[fit.result] = refused

    def _notice_idle_room(self, fit: Fit) -> None:
        """This needs no word from a scheduler: the nodes' idle clocks say how long the jobs have had their chance."""
        context, idle_since = self._context, self._memory.idle_since
        deadline = context.policy.timing.start_deadline
        if context.snapshot.unknown or not all(each.name in idle_since and _is_idle(each) for each in fit.sim_nodes):
            return
        chance_since = max(idle_since[sim_node.name] for sim_node in fit.sim_nodes)
        for job in fit.jobs:
            if context.has_waited(max(chance_since, job.submitted_at, job.not_before or chance_since), deadline):
                name = fit.sim_nodes[0].name
                context.note(
                    job.id, f"has not started in {lasting(deadline)}, although {name} is empty and seems to fit it"
                )
                # A job that only a message speaks for may be running there unreported, and so keeps the node.
                if job.location is JobLocation.WAITING:
                    context.next_memory.stalled_until[job.id] = context.now + _STALL_PAUSE


def _likeness(job: Job) -> object:
    return job.gang or job.shape


def _came_since(node: Node, time: datetime) -> bool:
    return node.requested_at is not None and node.requested_at >= time


def _is_idle(sim_node: SimulatedNode) -> bool:
    """Whether it is ours, and only the waiting jobs keep it."""
    node, option = sim_node.node, sim_node.option
    if node is None or not option.group or option.pool.state is PoolState.FROZEN:
        return False
    return node.cordon is CordonState.OPEN and not node.occupancy.running
