"""How long a job with Slurm's `--deadline` may wait for a lower price.

Slurm cancels a pending job once its `--time-min`, or else its time limit, no longer fits before the deadline, and cuts
a job's limit short at the deadline. So being late loses the job, and it waits only while its whole limit fits with time
to spare.

A limit on running jobs shows only once it binds, and any jobs may share one, through a QOS or a parent account. All
that is known to be allowed is one job at a time, so a job that could be under a limit leaves time for all the others.
"""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from scaling.model.placement import INFLEXIBLE, Flexibility
from scaling.workloads.slurm.records import JobRecord, time_of

# Enough, by the default timings, for a scale-up that hangs and a machine that never joins before one that works.
_TIME_TO_SPARE = timedelta(hours=1)
# From the end of one job's limit to the start of the next job.
_TURNOVER_S = 60
# The pending reasons of limits that several users share.
_SHARED_LIMIT = re.compile(r"Grp|PerAccount|Licenses")


class Deadlines:
    def __init__(self, demand: Iterable[tuple[JobRecord, int]], held_back: Sequence[JobRecord]) -> None:
        """`demand` has the jobs that wait only for nodes, each with its number of tasks.

        `held_back` are those of which some or all tasks will be demand later, such as the rest of a throttled array.
        """
        due_later = [job for job in held_back if job.deadline]
        self._users_with_more_due = {job.user_name for job in due_later}
        self._shared_limit_binds = any(_SHARED_LIMIT.search(job.state_reason) for job in due_later)
        self._all_turns_s = sum(_turn_s(job) * tasks for job, tasks in demand if tasks and _may_be_limited(job))

    def flexibility_of(self, job: JobRecord, waits_from: datetime) -> Flexibility:
        deadline = time_of(job.deadline)
        if deadline is None:
            return Flexibility(max_wait_s=0) if self._may_delay_others(job) else INFLEXIBLE
        slack_s = (deadline - waits_from - _TIME_TO_SPARE).total_seconds() - self._time_needed_s(job)
        max_wait_s = 0 if self._may_delay_others(job) else max(slack_s, 0)
        return Flexibility(deadline=deadline, cut_off_at=deadline, max_wait_s=max_wait_s)

    def _may_delay_others(self, job: JobRecord) -> bool:
        """A job that has a deadline, and that the planner does not see, may be unable to start before this has run."""
        return job.user_name in self._users_with_more_due or (self._shared_limit_binds and _may_be_limited(job))

    def _time_needed_s(self, job: JobRecord) -> float:
        """From when nodes are there until the job has ended, at worst."""
        turns_s = _turn_s(job)
        if _may_be_limited(job):
            turns_s = max(turns_s, self._all_turns_s)
        return turns_s - _TURNOVER_S


def _may_be_limited(job: JobRecord) -> bool:
    """Slurm keeps its limits in the accounting database, which gives every job an account and a QOS."""
    return bool(job.account or job.qos or job.licenses)


def _turn_s(job: JobRecord) -> float:
    return (job.time_limit_s or math.inf) + _TURNOVER_S
