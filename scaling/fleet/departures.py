"""Which of a cluster's running jobs should begin a move to another cluster. `moves.py` has the way from there.

Only a job or gang that has its nodes to itself goes, since a move saves only what it empties. A move within the cluster
comes first: it needs no transfer.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from scaling.fleet.move_prices import MoveBid, MovePrices
from scaling.fleet.moves import running_jobs
from scaling.fleet.ports import FleetConfig
from scaling.model.fleet import Assignment, FleetMove
from scaling.model.jobs import Job, RunningJob, Shape
from scaling.model.placement import Departure, Flexibility
from scaling.model.quotes import Quotes
from scaling.model.snapshot import Snapshot
from scaling.planner.context import PlanContext
from scaling.planner.placement import movable_tenancies
from scaling.planner.placement.destinations import narrowed
from scaling.planner.placement.movable import Tenancy

# Each is a write that the cycle waits for. The dearest go first, and the next cycle goes on with the rest.
_MAX_IN_A_CYCLE = 50


def departures(
    config: FleetConfig,
    cluster: str,
    candidates: Mapping[str, Assignment],
    quotes: Mapping[str, Quotes],
    snapshot: Snapshot,
) -> Iterator[Assignment]:
    """The rows of those candidates whose move pays, each with that move. The snapshot has the decision's memory."""
    policy = config.policies[cluster]
    context = PlanContext(snapshot, policy, config.caches[cluster])
    priced = [
        (sum(sim_node.marginal_price for sim_node in tenancy.sim_nodes), tenancy.jobs)
        for tenancy in movable_tenancies(context)
        if len(tenancy.movers) == 1 and tenancy.jobs[0].fleet_key in candidates
        if not _is_kept_by_a_minimum(context, tenancy)
    ]
    priced.sort(key=lambda each: each[0], reverse=True)
    prices = MovePrices(config, cluster, quotes, snapshot)
    for old_price, jobs in priced[:_MAX_IN_A_CYCLE]:
        assignment = candidates[jobs[0].fleet_key]
        # Where a Job's pods run as no gang, stopping those of one node would free none of it to go.
        if {job.id for job in jobs} != _members(snapshot, assignment.key):
            continue
        bid = prices.best(jobs, assignment.terms, old_price)
        if bid:
            waits_for = policy.timing.operation_deadline + policy.timing.join_deadline
            earlier = assignment.move
            move = FleetMove(
                departure=Departure(destination=bid.destination, is_ready=False, reason=bid.reason),
                stand_ins=_stand_ins(assignment, jobs, bid, snapshot),
                until=snapshot.now + waits_for,
                grace_s=max(job.grace_s for job in jobs),
                failures=earlier.failures + 1 if earlier and earlier.stand_ins else 0,
            )
            yield replace(assignment, move=move)


def _is_kept_by_a_minimum(context: PlanContext, tenancy: Tenancy) -> bool:
    """Its nodes would then stay, and be paid for beside the new ones."""
    in_groups = Counter(sim_node.option.group for _, sim_node in context.cluster.existing_nodes)
    leaving = Counter(sim_node.option.group for sim_node in tenancy.sim_nodes)
    return any(in_groups[group] - count < context.minimum(group) for group, count in leaving.items())


def _members(snapshot: Snapshot, key: str) -> set[str]:
    running = {job.id for job in running_jobs(snapshot) if job.fleet_key == key}
    return running | {job.id for job in snapshot.jobs if job.fleet_key == key}


def _stand_ins(assignment: Assignment, jobs: Sequence[RunningJob], bid: MoveBid, snapshot: Snapshot) -> tuple[Job, ...]:
    """One for each shape, so that a large gang's row stays small."""
    alike: dict[Shape, list[RunningJob]] = {}
    for job in jobs:
        alike.setdefault(job.shape, []).append(job)
    name = f"{assignment.job}/moved"
    return tuple(
        Job(
            id=f"{name}/{position}" if len(alike) > 1 else name,
            shape=narrowed(replace(shape, wider=()), bid.destination),
            # It is no new job, so no spare is bought for more like it.
            submitted_at=members[0].submitted_at or members[0].started_at,
            not_before=snapshot.now,
            count=len(members),
            name=members[0].name,
            user=members[0].user,
            team=members[0].team,
            gang=name if len(jobs) > 1 else None,
            checkpoint_s=members[0].checkpoint_s,
            # Its dear nodes are being paid for meanwhile, so no default lets it wait.
            flexibility=Flexibility(max_wait_s=0),
        )
        for position, (shape, members) in enumerate(alike.items())
    )
