"""What needs attention now. `status` and the report both open with it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from scaling.model.decision import SchedulingResult
from scaling.model.nodes import NodeState
from scaling.planner.wording import counted
from scaling.reports.alarms import Alarm
from scaling.reports.remedies import Remedies
from scaling.reports.result_wording import HEADINGS, heading_of
from scaling.reports.status import MOST_REJECTIONS_COUNTED, ClusterStatus, HoldStatus, WaitingJob
from scaling.reports.view import ClusterView


@dataclass(frozen=True, slots=True, kw_only=True)
class WaitingCause:
    """Jobs that wait for the same reason."""

    # It reads after a count: "blocked for now".
    heading: str
    reason: str
    remedy: str
    is_stuck: bool
    # For jobs that are held for a lower price: the latest time at which that ends.
    until: datetime | None
    ids: list[str]
    # Those of them that the state has in full, which are the ones that have waited longest.
    jobs: list[WaitingJob]


@dataclass(frozen=True, slots=True, kw_only=True)
class Attention:
    # Alarms first, each as a sentence.
    problems: list[str] = field(default_factory=list)
    broken_nodes: list[str] = field(default_factory=list)
    stuck: list[SchedulingResult] = field(default_factory=list)
    # Every waiting job, the gravest cause first.
    waiting: list[WaitingCause] = field(default_factory=list)
    holds: list[HoldStatus] = field(default_factory=list)
    # The fleet's jobs that have no cluster, and those that wait in its other clusters.
    elsewhere: list[WaitingCause] = field(default_factory=list)

    @property
    def stuck_elsewhere(self) -> list[WaitingCause]:
        return [cause for cause in self.elsewhere if cause.is_stuck]

    @property
    def causes(self) -> list[WaitingCause]:
        return sorted((*self.elsewhere, *self.waiting), key=lambda cause: not cause.is_stuck)

    @property
    def is_needed(self) -> bool:
        return bool(self.problems or self.broken_nodes or self.stuck or self.stuck_elsewhere)

    @property
    def verdict(self) -> str:
        return "Needs attention" if self.is_needed else "All is well"


def problems_of(alarms: list[Alarm], rejected: int) -> list[str]:
    problems = [str(alarm) for alarm in alarms]
    if rejected:
        least = "At least " if rejected == MOST_REJECTIONS_COUNTED else ""
        count = counted(rejected, "message")
        problems.append(f"{least}{count} rejected in the last day: see `poolcast history rejected`.")
    return problems


def attention_of(view: ClusterView, status: ClusterStatus) -> Attention:
    return Attention(
        problems=problems_of(status.alarms, status.rejected_in_last_day),
        broken_nodes=list(_broken_nodes(view)),
        stuck=[result for result in view.state.results if result.status.is_stuck],
        waiting=list(_waiting(view, status)),
        holds=status.holds,
    )


def _broken_nodes(view: ClusterView) -> Iterator[str]:
    stays = {name: kept.stays.text for kept in view.state.memory.kept_nodes for name in kept.nodes}
    for node in view.state.status_view.nodes:
        if node.state in (NodeState.UNREADY, NodeState.UNHEALTHY, NodeState.BROKEN):
            fault = f": it {node.fault.text}" if node.fault else ""
            fate = f" It {stays[node.name]}." if node.name in stays else ""
            yield f"Node {node.name} is {node.state}{fault}.{fate}"


def _waiting(view: ClusterView, status: ClusterStatus) -> Iterator[WaitingCause]:
    known, remedies = {job.id: job for job in status.waiting}, Remedies(view)
    alike: dict[tuple[str, str, datetime | None], list[SchedulingResult]] = defaultdict(list)
    for result in sorted(view.state.results, key=lambda each: list(HEADINGS).index(each.status)):
        alike[heading_of(result), result.reason, result.until].append(result)
    for (heading, reason, until), results in alike.items():
        ids = list(dict.fromkeys(job for result in results for job in result.jobs))
        yield WaitingCause(
            heading=heading,
            reason=reason,
            remedy=remedies.of(results[0]),
            is_stuck=results[0].status.is_stuck,
            until=until,
            ids=ids,
            jobs=[known[job] for job in ids if job in known],
        )
    # A halted cycle plans for no job.
    if unplanned := [job for job in status.waiting if job.prospect is None]:
        yield WaitingCause(
            heading="with nothing planned",
            reason=unplanned[0].reason or "no cycle has planned for it yet",
            remedy="",
            is_stuck=False,
            until=None,
            ids=[job.id for job in unplanned],
            jobs=unplanned,
        )
