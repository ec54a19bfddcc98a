"""A running job's move to another cluster. As within a cluster, the new room comes first.

1. The job's cluster proposes the move, in the job's row. The job stays its own.
2. The other cluster plans for a *stand-in* of the job's next attempt, and says in the row when that has room.
3. The job's cluster stops the job. Its next attempt comes held, and is returned, and the fleet step gives it on.

Only the last step stops anything, so a move that is given up before it costs the job nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.model.decision import Decision, SchedulingStatus
from scaling.model.fleet import Assignment, FleetMove
from scaling.model.jobs import RunningJob
from scaling.model.nodes import Node
from scaling.model.snapshot import Snapshot

# How long ready room is kept for the order to stop and the next attempt's way there, besides the job's grace period.
_ROOM_KEPT_FOR = timedelta(minutes=5)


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
