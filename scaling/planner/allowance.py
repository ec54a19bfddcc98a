"""How long a job may wait for a lower price, whatever the mode and whoever steers it.

A job says so with `max_wait_s`, a `deadline`, or both. One that says neither has its team's default, or else its
groups'. Each comes to one time, the job's *latest start*: if it starts by then and runs through, it is not late.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from scaling.config.policy import Policy
from scaling.forecast.distribution import ForecastLevel
from scaling.forecast.runtimes import RunTimes
from scaling.model.availability import EvictedJob
from scaling.model.jobs import Job, RunningJob, Shape
from scaling.model.placement import INFLEXIBLE
from scaling.planner.context import PlanContext
from scaling.planner.provisioning.selection import fitting_orders

# A deadline is planned for the run time that this share of like jobs have stayed within.
_SHARE_OF_RUNS = 0.99
# A job of unknown length is taken to need this share of the time that it was given. What is left lets the first jobs
# of a sweep end, and so tell how long the others take.
_SHARE_NEEDED_IF_UNKNOWN = 0.9
# A pod may state any limit, and a time must stay within the calendar.
_LONGEST_RUN_S = 100 * 365 * 86400


class Allowances:
    """Make one for each decision."""

    def __init__(self, context: PlanContext, run_times: RunTimes | None = None) -> None:
        self._context = context
        self._run_times = run_times or RunTimes(context.snapshot.forecasts, context.cache)
        self._groups_have_defaults = any(group.default_max_wait is not None for group in context.policy.groups.values())
        self.have_defaults = self._groups_have_defaults or bool(context.policy.team_max_waits)
        # By the id of a shape, which is kept so that no other takes its id.
        self._group_defaults: dict[int, tuple[Shape, timedelta | None]] = {}

    def apply_to_any(self, jobs: Sequence[Job]) -> bool:
        """A quick look, which spares jobs that allow nothing all further work."""
        return self.have_defaults or _any_says_so(jobs)

    def latest_start(self, job: Job | RunningJob) -> datetime | None:
        """Until when the job's waiting is free, with no margin; `None` if it allows nothing. It may have passed.

        For a running job, it is when it would have to go on if it were stopped now and kept its progress.
        """
        max_wait = self.max_wait(job)
        if job.flexibility.deadline is None and max_wait is None:
            return None
        deadline = _must_end_by(job)
        starts = []
        if max_wait is not None:
            starts.append(_waiting_since(job) + max_wait)
        if deadline is not None:
            starts.append(deadline - timedelta(seconds=self.run_s(job)))
        # All the time since then has been lost, but for the work that need not be done again.
        return min(starts) + timedelta(seconds=self.kept_s(job))

    def max_wait(self, job: Job | RunningJob) -> timedelta | None:
        """How long the job may lose in all. A default is only for a job that has said nothing itself."""
        if job.flexibility.max_wait_s is not None:
            return timedelta(seconds=job.flexibility.max_wait_s)
        if job.flexibility.deadline is not None or (isinstance(job, Job) and not job.takes_default_wait):
            return None
        of_team = self._context.policy.team_max_waits.get(job.team)
        if of_team is not None or not self._groups_have_defaults:
            return of_team
        return self._group_default(job.shape)

    def run_s(self, job: Job | RunningJob) -> float:
        """The time to set aside before the job's deadline, for the whole of its work."""
        stated_s = job.time_limit_s or job.expected_runtime_s
        evicted = self._context.snapshot.evicted_jobs.get(job.work_id or job.id)
        at_least_s = max(self.kept_s(job), evicted.longest_s if evicted else 0)
        if stated_s:
            return max(min(stated_s, _LONGEST_RUN_S), at_least_s)
        run_time = self._run_times.of(job, at_least_s)
        if run_time is not None and not run_time.is_outlived(at_least_s):
            return run_time.quantile(_SHARE_OF_RUNS, at_least_s)
        deadline = _must_end_by(job)
        given_s = (deadline - _waiting_since(job)).total_seconds() if deadline else 0
        return max(_SHARE_NEEDED_IF_UNKNOWN * given_s, at_least_s)

    def likely_run_s(self, job: Job) -> float | None:
        """By its estimate, else its history, else its time limit; `None` if nothing is known."""
        run_time = self._run_times.of(job)
        if run_time is None or run_time.level is ForecastLevel.LIMIT:
            return job.time_limit_s and min(job.time_limit_s, _LONGEST_RUN_S)
        return min(job.expected_runtime_s or run_time.quantile(0.5), _LONGEST_RUN_S)

    def kept_s(self, job: Job | RunningJob) -> float:
        """The work that the job is sure not to do again: up to a checkpoint of each evicted run, and this run's."""
        kept_s = 0.0
        evicted = self._context.snapshot.evicted_jobs.get(job.work_id or job.id)
        if evicted and job.checkpoint_s:
            kept_s = _checkpointed_s(evicted, job.checkpoint_s, self._context.policy.tuning.restart_s)
        if evicted:
            kept_s += evicted.moved_s
        moved = self._context.snapshot.memory.job_moves.get(job.work_id or job.id)
        if moved:
            kept_s += moved.kept_s(job.started_at if isinstance(job, RunningJob) else None)
        if isinstance(job, RunningJob):
            kept_s += max((self._context.now - job.started_at).total_seconds(), 0)
        return kept_s

    def _group_default(self, shape: Shape) -> timedelta | None:
        """The shortest of the groups that could run the job. If one of them has none, the job may be meant for it."""
        if id(shape) not in self._group_defaults:
            groups = self._context.policy.groups
            names = {order.options[0].group for order in fitting_orders(self._context, [shape], groups)}
            defaults = [wait for name in names if (wait := groups[name].default_max_wait) is not None]
            shortest = min(defaults) if names and len(defaults) == len(names) else None
            self._group_defaults[id(shape)] = shape, shortest
        return self._group_defaults[id(shape)][1]


def may_allow_a_wait(policy: Policy, jobs: Sequence[Job | RunningJob]) -> bool:
    """Whether any of the jobs says that it can wait, or could have a default."""
    return policy.has_default_waits or _any_says_so(jobs)


def _any_says_so(jobs: Sequence[Job | RunningJob]) -> bool:
    said = [job.flexibility for job in jobs if job.flexibility is not INFLEXIBLE]
    return any(each.max_wait_s is not None or each.deadline for each in said)


def _checkpointed_s(evicted: EvictedJob, checkpoint_s: float, restart_s: float) -> float:
    """A run works only once it has started up. One that is no longer listed is taken to have lost a whole interval."""
    listed = evicted.runs_s or (evicted.longest_s,)
    of_listed_s = sum(max(run_s - restart_s, 0) // checkpoint_s * checkpoint_s for run_s in listed)
    of_others_s = evicted.total_s - sum(listed) - max(evicted.times - len(listed), 0) * checkpoint_s
    return of_listed_s + max(of_others_s, 0)


def _must_end_by(job: Job | RunningJob) -> datetime | None:
    return min(filter(None, (job.flexibility.deadline, job.flexibility.cut_off_at)), default=None)


def _waiting_since(job: Job | RunningJob) -> datetime:
    if isinstance(job, RunningJob):
        return job.flexibility.first_submitted_at or job.submitted_at or job.started_at
    submitted_at = job.flexibility.first_submitted_at or job.submitted_at
    return max(submitted_at, job.not_before or submitted_at)
