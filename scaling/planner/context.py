"""`PlanContext` is one decision while it is being worked out. Every step of `plan` reads it and adds to it.

It has three parts: the inputs, which never change; the `cluster`, on which pods are placed and nodes bought, and which
can be rolled back; and the answer so far, which cannot. So a step tries things on the cluster first, and records a
result or an action only once it is sure.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from scaling.config.policy import Policy
from scaling.model.decision import Action, ActionKind, Decision, Note, SchedulingResult
from scaling.model.jobs import Job, RunningJob
from scaling.model.moves import JobMove, Move
from scaling.model.placement import LastWord
from scaling.model.pools import PoolState
from scaling.model.reasons import KeptNodes, NodeCode
from scaling.model.snapshot import PlannerMemory, Snapshot
from scaling.planner.cache import PlannerCache
from scaling.planner.scheduling.cluster_model import ClusterModel
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode


class Fit(NamedTuple):
    """Jobs that have room on nodes that are here."""

    # Where their result is in `PlanContext.results`.
    result: int
    jobs: list[Job]
    sim_nodes: list[SimulatedNode]


class PlannedMove(NamedTuple):
    """A running job or gang whose new room is ready."""

    jobs: list[RunningJob]
    old_nodes: list[SimulatedNode]
    # Empty if it goes to another cluster.
    new_nodes: list[SimulatedNode]
    reason: str


@dataclass(slots=True)
class NextMemory:
    """The `PlannerMemory` for the next decision, which describes these fields.

    It starts empty, and each step carries over what it still needs. So the clock of a node or a job that has gone is
    dropped without anybody deleting it.
    """

    idle_since: dict[str, datetime] = field(default_factory=dict)
    idle_until: dict[str, datetime] = field(default_factory=dict)
    kept_nodes: list[KeptNodes] = field(default_factory=list)
    unused_since: dict[str, datetime] = field(default_factory=dict)
    stalled_until: dict[str, datetime] = field(default_factory=dict)
    refused_since: dict[str, datetime] = field(default_factory=dict)
    trials: dict[str, datetime | None] = field(default_factory=dict)
    moves: dict[str, Move] = field(default_factory=dict)
    job_moves: dict[str, JobMove] = field(default_factory=dict)
    last_words: dict[str, LastWord] = field(default_factory=dict)
    timers: dict[str, datetime] = field(default_factory=dict)

    def finished(self, last: PlannerMemory) -> PlannerMemory:
        """What has been learnt of arrivals is handed on as it is."""
        return PlannerMemory(
            idle_since=self.idle_since,
            idle_until=self.idle_until,
            kept_nodes=tuple(self.kept_nodes),
            unused_since=self.unused_since,
            stalled_until=self.stalled_until,
            refused_since=self.refused_since,
            trials=self.trials,
            moves=self.moves,
            job_moves=self.job_moves,
            last_words=self.last_words,
            timers=self.timers,
            arrivals=last.arrivals,
            patience=last.patience,
        )


class PlanContext:
    def __init__(self, snapshot: Snapshot, policy: Policy, cache: PlannerCache | None = None) -> None:
        self.snapshot, self.policy, self.now = snapshot, policy, snapshot.now
        self.cache = cache or PlannerCache()
        self.actions: list[Action] = []
        self.results: list[SchedulingResult] = []
        self.fits: list[Fit] = []
        self.moves: list[PlannedMove] = []
        # The nodes that moves are emptying, each with why.
        self.vacated: dict[str, str] = {}
        self.notes: list[Note] = []
        # By job: what its result and its purchase should say besides, such as why it passed over some room.
        self.remarks: dict[str, str] = {}
        self.stuck_costs: dict[str, str] = {}
        # The jobs whose earlier admission stands, and how many jobs this decision holds, admits or moves.
        self.still_admitted: set[str] = set()
        self.jobs_steered = 0
        self.next_memory = NextMemory()
        self._requeue_at: datetime | None = None
        self._pools_with_an_operation: set[str] = set()

    @cached_property
    def cluster(self) -> ClusterModel:
        """A caller that only asks how long jobs may wait seldom needs it."""
        return ClusterModel(self.snapshot, self.policy, self.cache)

    @property
    def timers(self) -> dict[str, datetime]:
        """Clocks that a mode or an alarm keeps under keys of its own. The last decision's are in the snapshot."""
        return self.next_memory.timers

    def minimum(self, group: str) -> int:
        """The fewest nodes that a group should have now."""
        if group in self.snapshot.embargoes:
            return 0
        rule = self.policy.groups[group]
        minimum = max(rule.min_nodes, self.snapshot.floors.get(group, 0))
        for scheduled in rule.schedule:
            for start, end in scheduled.spans_around(self.now):
                self.requeue_at(start if self.now < start else end)
                if start <= self.now < end:
                    minimum = max(minimum, scheduled.min_nodes)
        return minimum

    def act(
        self,
        kind: ActionKind,
        option: NodeOption,
        reason: str,
        *,
        count: int = 0,
        target: int | None = None,
        nodes: tuple[str, ...] = (),
        causes: tuple[NodeCode, ...] = (),
    ) -> None:
        if kind.is_operation:
            self._pools_with_an_operation.add(option.pool.name)
        self.actions.append(
            Action(
                kind=kind,
                group=option.group,
                pool=option.pool.name,
                offering=option.pool.offering,
                reason=reason,
                count=count,
                target=target,
                nodes=nodes,
                causes=causes,
                template=option.template_pool,
            )
        )

    def can_remove_nodes(self, option: NodeOption) -> bool:
        return option.pool.state is PoolState.SHRINK_ONLY or self.can_operate(option)

    def can_operate(self, option: NodeOption) -> bool:
        """A pool takes one operation at a time, whether it is running already or part of this decision."""
        pool = option.pool
        return pool.state in (PoolState.READY, PoolState.FAILED) and pool.name not in self._pools_with_an_operation

    def note(self, subject: str, text: str) -> None:
        self.notes.append(Note(subject, text))

    def requeue_at(self, at: datetime) -> None:
        """Asks for another decision at this time, unless an earlier one has been asked for."""
        if at > self.now and (self._requeue_at is None or at < self._requeue_at):
            self._requeue_at = at

    def has_waited(self, since: datetime, wait: timedelta) -> bool:
        """Whether a wait is over. If not, the decision asks to be made again when it is."""
        if self.snapshot.waits_are_over or since + wait <= self.now:
            return True
        self.requeue_at(since + wait)
        return False

    def decision(self) -> Decision:
        return Decision(
            at=self.now,
            actions=tuple(self.actions),
            results=tuple(self.results),
            notes=tuple(self.notes),
            stuck_costs=self.stuck_costs,
            requeue_at=self._requeue_at,
            memory=self.next_memory.finished(self.snapshot.memory),
        )
