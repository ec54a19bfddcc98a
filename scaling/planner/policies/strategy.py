"""Where modes differ. Packing, limits and the safety of a scale-down are the same for all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from scaling.model.jobs import Job
from scaling.planner.context import PlanContext
from scaling.planner.placement.movable import Tenancy
from scaling.planner.provisioning.scale_up import scale_up_cheapest
from scaling.planner.provisioning.selection import Chooser
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.node_packing import NodePacking
from scaling.planner.scheduling.simulated_node import SimulatedNode


@dataclass(frozen=True, slots=True)
class Retention:
    """What a strategy's scale-up found out that the scale-down must go by."""

    # Idle nodes that are held for expected jobs, whatever their idle time.
    spares: frozenset[SimulatedNode] = frozenset()
    # The groups whose spares were chosen by forecast, so that their other idle nodes need not wait.
    forecast_led: frozenset[str] = frozenset()
    # The nodes to close, or keep closed, so that they empty and go; each with why. Nothing is evicted.
    to_drain: Mapping[str, str] = field(default_factory=dict)


class Strategy:
    """One mode at work on its groups for one decision. This base class is a plain reactive autoscaler."""

    def __init__(self, context: PlanContext, groups: Sequence[str]) -> None:
        self.context, self.groups = context, groups
        # The running jobs that `scale_up` may move. Only `auto` does.
        self.movable: Sequence[Tenancy] = ()

    def reopen_first(self, job_group: JobGroup) -> Sequence[SimulatedNode]:
        """Closed nodes to reopen for these jobs even though others are on their way, best first."""
        return ()

    def may_reopen(self, sim_node: SimulatedNode, job_group: JobGroup) -> bool:
        """Whether these waiting jobs are reason enough to reopen a closed node."""
        return True

    def weigh_room(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """The waiting jobs, each kept off any room that would cost it more than another node."""
        return jobs

    def plan_waits(self, job_groups: list[JobGroup]) -> list[JobGroup]:
        """The job groups, with the jobs whose waiting is free in groups of their own. Only `auto` lets jobs wait so."""
        return job_groups

    def too_late(self) -> Sequence[Job]:
        """The jobs that `plan_waits` has found too far back in a queue to meet their deadlines."""
        return ()

    def passed_over(self, job_group: JobGroup) -> frozenset[SimulatedNode]:
        """The nodes that these jobs, which can be held, had better not take."""
        return frozenset()

    def chooser(self, job_group: JobGroup) -> Chooser:
        """What chooses the nodes to buy for these jobs."""
        return Chooser(self.context)

    def markup(self, packing: NodePacking) -> float:
        """How many times its nominal cost a node with these jobs is expected to come to."""
        return 1.0

    def review_nodes(self, job_groups: Sequence[JobGroup]) -> Mapping[str, str]:
        """Sets every waiting job, whichever mode buys for it, against the nodes. Returns those to drain, with why."""
        return {}

    def scale_up(self, job_groups: Sequence[JobGroup], to_drain: Mapping[str, str]) -> Retention:
        """Buys for the jobs that fit no node. Any that it gives no result are reported as blocked."""
        scale_up_cheapest(self.context, job_groups, self.groups)
        return Retention(to_drain=to_drain)

    def idle_time(self, sim_node: SimulatedNode, retention: Retention) -> timedelta:
        """How long an idle node is kept, where its group does not say."""
        return timedelta(minutes=5)

    def to_close(self, retention: Retention) -> Mapping[str, str]:
        """The nodes to close, or keep closed, each with why. One that is empty still stays for its idle time."""
        return {}

    def to_avoid(self, retention: Retention) -> Mapping[str, str]:
        """The nodes that are to take a job only where no other has room, each with why."""
        return {}
