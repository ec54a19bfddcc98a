"""How long a job with Slurm's `--deadline` may wait for a lower price.

Slurm cancels a pending job once its `--time-min`, or else its time limit, no longer fits before the deadline, and cuts
a job's limit short at the deadline. So being late loses the job, and it waits only while its whole limit fits with time
to spare.
"""

from datetime import datetime, timedelta

from scaling.model.placement import INFLEXIBLE, Flexibility
from scaling.workloads.slurm.records import JobRecord, time_of

# Enough, by the default timings, for a scale-up that hangs and a machine that never joins before one that works.
_TIME_TO_SPARE = timedelta(hours=1)


def flexibility_of(job: JobRecord, waits_from: datetime, *, may_delay_others: bool) -> Flexibility:
    """`may_delay_others` says that a job with a deadline may be unable to start before this one has run."""
    deadline = time_of(job.deadline)
    if deadline is None:
        return Flexibility(max_wait_s=0) if may_delay_others else INFLEXIBLE
    # A job with no limit may need all the time until its deadline.
    if may_delay_others or job.time_limit_s is None:
        return Flexibility(deadline=deadline, max_wait_s=0)
    slack_s = (deadline - waits_from - _TIME_TO_SPARE).total_seconds() - job.time_limit_s
    return Flexibility(deadline=deadline, max_wait_s=max(slack_s, 0))
