"""A running job's move to another cluster. As within a cluster, the new room comes first.

1. The job's cluster proposes the move, in the job's row. The job stays its own.
2. The other cluster plans for a *stand-in* of the job's next attempt, and says in the row when that has room.
3. The job's cluster stops the job. Its next attempt comes held, and is returned, and the fleet step gives it on.

Only the last step stops anything, so a move that is given up before it costs the job nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.fleet.ports import FleetConfig
from scaling.model.decision import Decision, SchedulingStatus
from scaling.model.fleet import Assignment, Custody, FleetMove
from scaling.model.jobs import RunningJob
from scaling.model.nodes import Node
from scaling.model.pools import Priority
from scaling.model.quotes import Quotes
from scaling.model.snapshot import Snapshot

# How long ready room is kept for the order to stop and the next attempt's way there, besides the job's grace period.
_ROOM_KEPT_FOR = timedelta(minutes=5)
# Between two moves of one job. It grows with each that is given up, since that may have cost a boot.
_FIRST_REST, _LONGEST_REST = timedelta(minutes=5), timedelta(hours=1)


def with_stand_ins(snapshot: Snapshot, arriving: Iterable[Assignment]) -> Snapshot:
    """Each stands in until the job itself is here, since an inbox takes a while to send it."""
    moves = {each.key: each.move for each in arriving if each.move}
    if not moves:
        return snapshot
    here = {job.fleet_key for job in snapshot.jobs} | {job.fleet_key for job in running_jobs(snapshot)}
    stand_ins = [job for key, move in moves.items() if key not in here for job in move.stand_ins]
    return replace(snapshot, jobs=(*snapshot.jobs, *stand_ins))


def with_departures(snapshot: Snapshot, leaving: Iterable[Assignment]) -> Snapshot:
    departures = {each.key: each.move.departure for each in leaving if each.move}
    if not departures:
        return snapshot

    def marked(node: Node) -> Node:
        if not any(job.fleet_key in departures for job in node.occupancy.running):
            return node
        running = tuple(replace(job, departure=departures.get(job.fleet_key)) for job in node.occupancy.running)
        return replace(node, occupancy=replace(node.occupancy, running=running))

    return replace(snapshot, nodes=tuple(map(marked, snapshot.nodes)))


def running_jobs(snapshot: Snapshot) -> list[RunningJob]:
    return [job for node in snapshot.nodes for job in node.occupancy.running if job.fleet_key]


def movable_on_dear_nodes(snapshot: Snapshot, decision: Decision) -> set[str]:
    """A quick look, by key. Jobs for which the decision has a move within the cluster are left out."""
    movable = [
        (node, job) for node in snapshot.nodes for job in node.occupancy.running if job.fleet_key and job.steering
    ]
    if not movable:
        return set()
    regular = {pool.name for pool in snapshot.pools if pool.offering.priority is Priority.REGULAR}
    moving = {key for key, move in decision.memory.job_moves.items() if move.awaited_since or move.passage}
    return {
        job.fleet_key
        for node, job in movable
        if job.flexibility.movable and node.pool in regular and (job.work_id or job.id) not in moving
    }


def has_cheap_nodes(config: FleetConfig, quotes: Mapping[str, Quotes]) -> bool:
    """Whether any cluster could have spot or a committed hour. Without either, no move would pay."""
    for policy in config.policies.values():
        if policy.commitments or any(Priority.SPOT in group.priorities for group in policy.groups.values()):
            return True
    pools = (pool for each in quotes.values() if each.supply for pool in each.supply.pools)
    return any(pool.offering.priority is Priority.SPOT for pool in pools)


def may_begin_a_move(assignment: Assignment, now: datetime) -> bool:
    terms, last = assignment.terms, assignment.move
    if assignment.custody is not Custody.CLAIMED or not terms.has_run or terms.stays_because:
        return False
    return last is None or now >= last.until + min(_FIRST_REST * (last.failures + 1), _LONGEST_REST)


def given_up(assignment: Assignment, now: datetime) -> Assignment:
    return replace(assignment, move=assignment.move and replace(assignment.move, until=now))


def statuses_of(decision: Decision) -> Mapping[str, SchedulingStatus]:
    """By job. One with several copies counts as having room only if all of them have."""
    by_room = sorted(decision.results, key=lambda result: result.status is not SchedulingStatus.FITS)
    return {job: result.status for result in by_room for job in result.jobs}


def followed(move: FleetMove, statuses: Mapping[str, SchedulingStatus], now: datetime) -> FleetMove:
    """The move, as the cluster that it goes to has now planned for it."""
    own = [statuses.get(job.id) for job in move.stand_ins]
    if not any(own):
        # The stand-ins have given way to the job, or the cluster is halted and says nothing of any job.
        return move
    if any(status and status.is_stuck for status in own):
        return replace(move, until=now)
    is_ready = all(status is SchedulingStatus.FITS for status in own)
    if is_ready == move.departure.is_ready:
        return move
    until = now + _ROOM_KEPT_FOR + timedelta(seconds=move.grace_s) if is_ready else move.until
    return replace(move, departure=replace(move.departure, is_ready=is_ready), until=until)
