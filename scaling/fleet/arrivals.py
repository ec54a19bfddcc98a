"""Which of a fleet's jobs a cluster takes for a sign of jobs to come, and so keeps spare nodes for.

The cluster that has the jobs' data also counts those that went elsewhere, if a spare would have kept them. Any other
counts a job only if it was the best place to buy for it. If it counted those that came for its idle nodes, it would
keep more, and draw more, and each would pay a transfer for ever.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from scaling.forecast.arrivals import Seen
from scaling.model.fleet import Assignment


def arrivals_in(cluster: str, seen: Iterable[Seen], rows: Mapping[str, Assignment], since: datetime) -> Iterator[Seen]:
    """`seen` are the jobs in the cluster that were submitted since then."""
    keys = set()
    drawn = {row.job for row in rows.values() if row.cluster == cluster and row.came_for_room}
    for job in seen:
        keys.add(job.fleet_key)
        row = rows.get(job.fleet_key)
        # The record of a job that has ended has only its id.
        if not (row.came_for_room if row else job.id in drawn):
            yield job
    for key, row in rows.items():
        if row.arrival and row.terms.data_in == cluster and key not in keys:
            yield from (job for job in row.arrival if job.submitted_at >= since and not job.not_before)
