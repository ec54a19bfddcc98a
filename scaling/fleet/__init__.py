"""Several clusters as one: a job that is submitted to a fleet runs in the cluster where it is expected to cost least.

A fleet is a layer above the controller. No party ever waits for another: they meet only on a *board* in storage
(`ports.py`), which has each cluster's quotes, and one *assignment* for each job.

- The *fleet step* (`step.py`), under its own lease, gives each job that has no cluster to one, and has the job's
  *inbox* send it there.
- A cluster's cycle (`member.py`) buys only for the jobs that it has been given, and publishes its quotes. It *claims* a
  job before it lets it start. It *returns* a held job that would now cost less elsewhere, instead of buying for it.

An assignment changes only by compare-and-swap, and a claimed job is freed only by its own cluster, which has seen it
held again, or by an inbox that can withdraw it for certain. So a job runs once, wherever a process dies.

Both parties choose by `choice.py`, which is pure: `pricing.py` makes each cluster's bid, `giving.py` goes by the bids
for the step, and `leaving.py` for a cluster. A running job's move to another cluster is priced in `move_prices.py`,
begun in `departures.py`, and carried through by `mover.py` under the rules of `moves.py`.
"""
