"""Which running jobs may be moved, what is remembered of each move, and the order to move.

A move saves only what it empties, so jobs go by the *tenancy*: some nodes and all the jobs on them, where those jobs
run nowhere else. Mostly that is one job on one node. A gang's nodes are one tenancy, with any job that shares them.
Whether a move pays, and where to, is for the mode to say (`policies/auto/moves.py`).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from scaling.config.modes_builtin import AUTO
from scaling.model.decision import ActionKind, Note
from scaling.model.jobs import RunningJob
from scaling.model.moves import JobMove, Passage, retry_wait
from scaling.model.nodes import CordonState, NodeState
from scaling.model.pools import PoolState, Priority
from scaling.model.reasons import ReasonCode
from scaling.model.resources import Resources
from scaling.planner.context import PlanContext, PlannedMove
from scaling.planner.placement.actions import steer
from scaling.planner.placement.destinations import destination_of
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import and_others

# The state has an entry for each job that has been moved and has not ended. With this many, no other move begins.
MAX_MOVES_REMEMBERED = 2000
# Between two attempts, some sources list a job neither as running nor as waiting.
_REMEMBERED_UNSEEN_FOR = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class Tenancy:
    sim_nodes: list[SimulatedNode]
    # Each job on its own, or a gang's jobs together.
    movers: list[list[RunningJob]]

    @property
    def jobs(self) -> list[RunningJob]:
        return [job for mover in self.movers for job in mover]


def key_of(job: RunningJob) -> str:
    return job.work_id or job.id


def movable_tenancies(context: PlanContext, *, from_spot: bool = True) -> list[Tenancy]:
    """Those whose every job may be moved now. It also carries the moves over, and says why a movable job is not.

    Without `from_spot`, jobs on spot nodes are looked at only if they have a move to follow up.
    """
    _carry_moves_over(context)
    _keep_passages_clear(context)
    moves = context.next_memory.job_moves
    with_movable = [
        sim_node
        for node, sim_node in context.cluster.existing_nodes
        for job in node.occupancy.running
        if job.flexibility.movable
        if from_spot or sim_node.option.pool.offering.priority is Priority.REGULAR or key_of(job) in moves
    ]
    if not with_movable or context.snapshot.unknown:
        return []
    tenancies = []
    refused: dict[str, list[RunningJob]] = defaultdict(list)
    for tenancy in _tenancies(context, with_movable):
        if any(_is_resting(context, job) for job in tenancy.jobs):
            continue
        why = _why_not(context, tenancy)
        if why is None and any(job.departure for job in tenancy.jobs):
            _depart(context, tenancy)
        elif why is None:
            tenancies.append(tenancy)
        elif any(each.option.pool.offering.priority is Priority.REGULAR for each in tenancy.sim_nodes):
            refused[why] += [job for job in tenancy.jobs if job.flexibility.movable]
    for why, jobs in refused.items():
        text = f"says that it is movable, but is not moved: {why}{and_others(jobs)}"
        context.notes.append(Note(jobs[0].id, text, ReasonCode.NOT_MOVED))
    return tenancies


def _depart(context: PlanContext, tenancy: Tenancy) -> None:
    """No room is sought here for a job that another cluster is buying for. It goes once that room is ready."""
    departure = tenancy.jobs[0].departure
    # A job that has come to its nodes since would keep them, and the move would save nothing.
    if departure and departure.is_ready and len(tenancy.movers) == 1:
        context.vacated.update(
            {each.name: f"its jobs are being moved, {departure.reason}" for each in tenancy.sim_nodes}
        )
        reason = f"moved to {departure.destination.cluster}, {departure.reason}"
        context.moves.append(PlannedMove(tenancy.jobs, tenancy.sim_nodes, [], reason))


def _tenancies(context: PlanContext, sim_nodes: Sequence[SimulatedNode]) -> Iterator[Tenancy]:
    """Of these nodes. One that reaches a node outside the groups is left out, since that is not Poolcast's to empty."""
    ours = {node.name: sim_node for node, sim_node in context.cluster.existing_nodes}
    nodes = {node.name: node for node in context.snapshot.nodes}
    nodes_of: dict[str, list[str]] = defaultdict(list)
    for node in nodes.values():
        for job in node.occupancy.running:
            nodes_of[job.gang or job.id].append(node.name)
    seen: set[str] = set()
    for first in sim_nodes:
        names: list[str] = []
        movers: dict[str, dict[str, RunningJob]] = {}
        to_visit = [first.name]
        while to_visit:
            name = to_visit.pop()
            if name in seen:
                continue
            seen.add(name)
            names.append(name)
            for job in nodes[name].occupancy.running:
                mover = job.gang or job.id
                if mover not in movers:
                    to_visit += nodes_of[mover]
                movers.setdefault(mover, {})[job.id] = job
        if names and all(name in ours for name in names):
            yield Tenancy([ours[name] for name in names], [list(jobs.values()) for jobs in movers.values()])


def _why_not(context: PlanContext, tenancy: Tenancy) -> str | None:
    snapshot = context.snapshot
    for job in tenancy.jobs:
        if not job.flexibility.movable:
            return "a job that is not movable keeps its node, or is in its gang"
        if job.immovable_because or job.obstacle:
            return job.immovable_because or job.obstacle
        if job.steering is None:
            return "Poolcast has no means to steer its next attempt"
        if job.team in snapshot.spent_teams:
            return "its team has spent its budget, so it would be held and not go on"
    for sim_node in tenancy.sim_nodes:
        node, option = sim_node.node, sim_node.option
        assert node is not None
        if context.policy.mode_of(option.group) != AUTO:
            return f"group {option.group} is not in mode auto"
        if node.occupancy.pins or node.occupancy.movable:
            return "other pods would keep its node"
        is_ours = node.cordon in (CordonState.OPEN, CordonState.CLOSED) and node.name not in snapshot.kept
        if not is_ours or node.state is not NodeState.READY or option.pool.state is PoolState.FROZEN:
            return "its node is not Poolcast's to give back just now"
    moves = context.next_memory.job_moves
    if len(moves) >= MAX_MOVES_REMEMBERED and any(key_of(job) not in moves for job in tenancy.jobs):
        return f"{MAX_MOVES_REMEMBERED:,} running jobs have been moved already, which is the limit"
    return None


def _carry_moves_over(context: PlanContext) -> None:
    snapshot = context.snapshot
    if not snapshot.memory.job_moves:
        return
    # The pods of one Job may share a key, and need not have started in the same second.
    runs = {(key_of(job), job.started_at) for node in snapshot.nodes for job in node.occupancy.running}
    running = {key for key, _ in runs}
    present = running | {job.work_id or job.id for job in snapshot.jobs}
    for key, move in snapshot.memory.job_moves.items():
        is_between_attempts = move.ordered_at is not None and context.now < move.ordered_at + _REMEMBERED_UNSEEN_FOR
        if not (key in present or snapshot.unknown or is_between_attempts):
            continue
        runs_again = key in running and (key, move.run_started_at) not in runs
        passage = move.passage if move.passage and context.now < move.passage.until and not runs_again else None
        # `await_room` says anew in each decision whose room is still to come.
        has_changed = move.awaited_since is not None or passage is not move.passage
        context.next_memory.job_moves[key] = replace(move, awaited_since=None, passage=passage) if has_changed else move


def _keep_passages_clear(context: PlanContext) -> None:
    """While a job stops, no source may list its next attempt. Its old nodes stay closed, and its new ones its own."""
    passages = [move.passage for move in context.next_memory.job_moves.values() if move.passage]
    new_nodes = {name for passage in passages for name in passage.new_nodes}
    for passage in passages:
        context.requeue_at(passage.until)
        context.vacated.update(dict.fromkeys(passage.old_nodes, "its jobs are being moved"))
    for node, sim_node in context.cluster.existing_nodes if new_nodes else ():
        if node.name in new_nodes and not sim_node.placed:
            sim_node.free, sim_node.placed, sim_node.starting = Resources(), 1, True


def _is_resting(context: PlanContext, job: RunningJob) -> bool:
    """After a move, the next comes ever later, in case that one did not take. An eviction shows that it did."""
    move = context.next_memory.job_moves.get(key_of(job))
    if move is None or move.retry_at is None or move.retry_at <= context.now or _was_evicted_since(context, job, move):
        return False
    context.requeue_at(move.retry_at)
    return True


def _was_evicted_since(context: PlanContext, job: RunningJob, move: JobMove) -> bool:
    evicted = context.snapshot.evicted_jobs.get(key_of(job))
    return evicted is not None and move.ordered_at is not None and evicted.at > move.ordered_at


def await_room(context: PlanContext, tenancy: Tenancy) -> None:
    """For a move whose nodes are not ready yet. If they never are, it is given up for a while."""
    if context.snapshot.dry_run:
        return
    timing, moves = context.policy.timing, context.next_memory.job_moves
    for job in tenancy.jobs:
        move = context.snapshot.memory.job_moves.get(key_of(job), JobMove())
        since = move.awaited_since or context.now
        if context.now < since + timing.operation_deadline + timing.join_deadline:
            moves[key_of(job)] = replace(move, awaited_since=since)
        else:
            retry_at = context.now + retry_wait(0)
            moves[key_of(job)] = replace(move, awaited_since=None, retry_at=retry_at, ordered_at=None)


def order_moves(context: PlanContext) -> None:
    """It comes after the nodes' own actions, so the new nodes are open by then, and the old ones closed."""
    for jobs, old_nodes, new_nodes, reason in context.moves:
        departure = jobs[0].departure
        here = None if departure else destination_of(context, [job.shape for job in jobs], new_nodes)
        destination = departure.destination if departure else here
        option = (new_nodes or old_nodes)[0].option
        is_told = steer(context, ActionKind.MOVE, jobs, reason, option=option, destination=destination, whole=True)
        if not is_told or context.snapshot.dry_run:
            continue
        grace = timedelta(seconds=max(job.grace_s for job in jobs))
        passage = Passage(destination=here, until=context.now + grace + context.policy.timing.start_deadline)
        old, new = tuple(each.name for each in old_nodes), tuple(each.name for each in new_nodes)
        moves = {key_of(job): _ordered(context, job, passage) for job in jobs}
        moves[key_of(jobs[0])] = _ordered(context, jobs[0], replace(passage, old_nodes=old, new_nodes=new))
        context.next_memory.job_moves.update(moves)


def _ordered(context: PlanContext, job: RunningJob, passage: Passage) -> JobMove:
    last = context.next_memory.job_moves.get(key_of(job), JobMove())
    tries = 0 if _was_evicted_since(context, job, last) else last.tries
    return JobMove(
        ordered_at=context.now,
        tries=tries + 1,
        passage=passage,
        retry_at=context.now + retry_wait(tries),
        run_started_at=job.started_at,
        run_s=max((context.now - job.started_at).total_seconds(), 0),
        earlier_runs_s=last.kept_s(job.started_at),
    )
