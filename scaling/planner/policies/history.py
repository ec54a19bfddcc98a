"""The history that a policy's modes need. Whoever calls `plan` keeps it up to date with these functions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from scaling.config.modes_builtin import AUTO
from scaling.config.modes_sizes import by_price
from scaling.config.policy import Policy
from scaling.forecast.arrivals import Seen, as_seen, countable_since, with_jobs
from scaling.forecast.averages import Averaging
from scaling.forecast.learner import Learner
from scaling.forecast.runtimes import RunTimes
from scaling.forecast.trimming import trimmed
from scaling.model.arrivals import Patience
from scaling.model.forecasts import Forecasts, NameRule
from scaling.model.jobs import JobRun
from scaling.model.resources import Resources
from scaling.model.snapshot import Snapshot
from scaling.model.tuning import USUAL_TUNING
from scaling.planner.allowance import Allowances, may_allow_a_wait
from scaling.planner.cache import PlannerCache
from scaling.planner.context import PlanContext
from scaling.planner.policies.filters import groups_by_mode
from scaling.planner.provisioning.options import NodeOptions, usual_boot_s

# Given the jobs that a snapshot shows to have come since a time, those that are to count.
Counting = Callable[[Iterable[Seen], datetime], Iterable[Seen]]


def learn_arrivals(
    snapshot: Snapshot, policy: Policy, cache: PlannerCache | None = None, counting: Counting | None = None
) -> Snapshot:
    """The snapshot with its new jobs added to `memory.arrivals`. Call it before `plan`, which hands them on.

    No job counts twice, so it is safe to call again on the same jobs.
    """
    groups = groups_by_mode(policy).get(AUTO)
    if snapshot.halted or not groups:
        return snapshot
    pools = {pool.name for pool in snapshot.pools if policy.group_of(pool) in groups}
    known = snapshot.memory.arrivals
    seen: Iterable[Seen] = _lately_submitted(snapshot, pools)
    if counting:
        seen = counting(seen, countable_since(known, snapshot.now))
    # Spare nodes must not be bought for a team that may buy none.
    jobs = [job for job in seen if job.team not in snapshot.spent_teams]
    urgent = jobs
    if jobs and may_allow_a_wait(policy, jobs):
        allowances = Allowances(PlanContext(snapshot, policy, cache))
        urgent = [job for job in jobs if not _can_wait_for_a_boot(allowances, job)]
    arrivals = with_jobs(known, urgent, RunTimes(snapshot.forecasts, cache))
    patience = _with_patience_of(snapshot.memory.patience, jobs, urgent, policy.tuning.patience_step)
    if arrivals is known and patience is snapshot.memory.patience:
        return snapshot
    return replace(snapshot, memory=replace(snapshot.memory, arrivals=arrivals, patience=patience))


def _with_patience_of(known: Patience, jobs: Sequence[Seen], urgent: Sequence[Seen], step: float) -> Patience:
    """Jobs that come together count once, so that one sweep does not speak for all the cluster's users."""
    if known.counted_until is None and len(urgent) == len(jobs):
        return known

    def new_times(of: Sequence[Seen]) -> list[datetime]:
        times = (job.submitted_at for job in of if job.submitted_at)
        return [time for time in times if known.counted_until is None or time > known.counted_until]

    times = new_times(jobs)
    if not times:
        return known
    share = 1 - len(new_times(urgent)) / len(times)
    return Patience(share=known.share + step * (share - known.share), counted_until=max(times))


def _can_wait_for_a_boot(allowances: Allowances, job: Seen) -> bool:
    """A spare would save such a job nothing. It goes by the time since submission, so the answer does not change."""
    latest_start = allowances.latest_start(job)
    if latest_start is None or job.submitted_at is None:
        return False
    allowed_s = (latest_start - job.submitted_at).total_seconds() - allowances.kept_s(job)
    return allowed_s > USUAL_TUNING.margin_boots * usual_boot_s(job.shape.resources.gpus)


def _lately_submitted(snapshot: Snapshot, pools: set[str]) -> Iterator[Seen]:
    """The jobs that may be new arrivals. Announced jobs are left out: they get their nodes in time anyway."""
    arrivals, now = snapshot.memory.arrivals, snapshot.now
    since = countable_since(arrivals, now)
    for job in snapshot.jobs:
        if since <= job.submitted_at <= now and not (job.obstacle or job.not_before):
            yield job
    # A gang is listed on each of its nodes.
    yield from {
        job.id: job
        for node in snapshot.nodes
        for job in node.occupancy.running
        if job.submitted_at and since <= job.submitted_at <= now and node.pool in pools
    }.values()
    if runs := [run for run in snapshot.ended if run.submitted_at and since <= run.submitted_at <= now]:
        ours = {node.name for node in snapshot.nodes if node.pool in pools}
        here = (run for run in runs if not run.node_names or run.node_names[0] in ours)
        yield from filter(None, (as_seen(arrivals, run) for run in here))


def learner_for(snapshot: Snapshot, policy: Policy, forecasts: Forecasts | None = None) -> Learner:
    """A learner that adds to `forecasts`, or starts afresh. The snapshot says only which sizes can be bought."""
    if forecasts is None:
        forecasts = Forecasts(name_rule=name_rule(policy))
    node_options = NodeOptions(snapshot, policy)
    return Learner(forecasts, [(each, size_finder(node_options, policy, each.mode)) for each in averagings(policy)])


def forecasts_from(runs: Iterable[JobRun], snapshot: Snapshot, policy: Policy) -> Forecasts:
    return learner_for(snapshot, policy).record_all(runs)


def forecasts_needed(snapshot: Snapshot, policy: Policy) -> Forecasts:
    """The part of the snapshot's forecasts that its decision rests on."""
    return trimmed(snapshot, averagings(policy))


def name_rule(policy: Policy) -> NameRule:
    return policy.modes[AUTO].name_rule if AUTO in policy.modes else NameRule()


def averagings(policy: Policy) -> list[Averaging]:
    return [averaging_of(policy, name) for name, mode in policy.modes.items() if mode.forecasts]


def averaging_of(policy: Policy, name: str) -> Averaging:
    mode = policy.modes[name]
    days = policy.history_recall.days
    return Averaging(mode=name, name_rule=mode.name_rule, smoothing=mode.smoothing_coefficient, recall_days=days)


def size_finder(node_options: NodeOptions, policy: Policy, mode: str) -> Callable[[Resources], str | None]:
    """The size that a job's history is filed under: the cheapest that the mode allows, whatever is held just now."""
    excluded = node_options.layout.excluded_sizes(mode)
    orders = [order for group in groups_by_mode(policy)[mode] for order in node_options.fallback_orders(group)]
    options = [order.options[0] for order in orders if order.size.name not in excluded]
    default = policy.modes[mode].flavor_default.lower()
    options.sort(
        key=lambda option: (option.size.name.lower() != default, bool(option.size.gpus), by_price(option.size))
    )

    @lru_cache(maxsize=4096)
    def size_for(need: Resources) -> str | None:
        return next((option.size.name for option in options if option.room.holds(need)), None)

    return size_for
