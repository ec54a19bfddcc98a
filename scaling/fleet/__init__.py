"""Several clusters as one: a job that is submitted to a fleet runs in the cluster where it is expected to cost least.

A fleet is a layer above the controller. No party ever waits for another: they meet only on a *board* in storage
(`ports.py`), which has each cluster's quotes, and one *assignment* for each job.

- The *fleet step* (`step.py`), under its own lease, gives each job that has no cluster to one, and has the job's
  *inbox* send it there.
- A cluster's cycle (`member.py`) buys only for the jobs that it has been given, and publishes its quotes. It *claims* a
  job before it lets it start. It *returns* a held job that would now cost less elsewhere, instead of buying for it.

Both choose by `choice.py`. An assignment changes only by compare-and-swap, and a claimed job is freed only by its own
cluster, which has seen it held again, or by an inbox that can withdraw it for certain. So a job runs once, wherever a
process dies.
"""
