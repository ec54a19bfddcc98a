"""Turns what is said to jobs into actions that a row can store and a cycle can carry out."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from scaling.model.decision import Action, ActionKind
from scaling.model.jobs import Job, RunningJob
from scaling.model.placement import Destination, Placement
from scaling.model.pools import Offering
from scaling.model.text import cut
from scaling.planner.context import PlanContext
from scaling.planner.scheduling.node_template import NodeOption

# A row holds 1 MiB, in which an id of 320 characters takes 640 bytes.
MAX_JOBS_IN_AN_ACTION = 500
# Each job is a write to its scheduler, and the cycle waits for them all. The next cycle goes on with the rest.
MAX_JOBS_IN_A_DECISION = 1000
_MAX_REASON_CHARACTERS = 1000
# Of an action that has no pool to name.
_NO_OFFERING = Offering("")


def steer(
    context: PlanContext,
    kind: ActionKind,
    jobs: Sequence[Job] | Sequence[RunningJob],
    reason: str,
    *,
    option: NodeOption | None = None,
    destination: Destination | None = None,
    until: datetime | None = None,
    whole: bool = False,
) -> int:
    """Says it to as many of the first jobs as this decision has writes left for, and returns how many.

    A gang is told `whole` or not at all, and may exceed the limit if it is the one that reaches it.
    """
    writes_left = max(MAX_JOBS_IN_A_DECISION - context.jobs_steered, 0)
    count = len(jobs) if whole and writes_left else min(len(jobs), writes_left)
    if count < len(jobs):
        context.requeue_at(context.now + context.policy.timing.poll)
    context.jobs_steered += count
    by_source: dict[str, list[str]] = defaultdict(list)
    for position in range(count):
        by_source[jobs[position].source].append(jobs[position].id)
    for source, ids in by_source.items():
        for first in range(0, len(ids), MAX_JOBS_IN_AN_ACTION):
            batch = tuple(ids[first : first + MAX_JOBS_IN_AN_ACTION])
            action = Action(
                kind=kind,
                group=option.group if option else "",
                pool=option.pool.name if option else "",
                offering=option.pool.offering if option else _NO_OFFERING,
                reason=cut(reason, _MAX_REASON_CHARACTERS),
                placement=Placement(source=source, jobs=batch, destination=destination, until=until),
            )
            context.actions.append(action)
    return count
