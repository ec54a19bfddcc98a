"""A cluster's state blob: the controller's state, the runtime's own, and what `status` and `explain` show."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from heapq import nsmallest

from scaling.config.policy import Policy
from scaling.controller.state import State
from scaling.model.decision import Note, SchedulingResult
from scaling.model.jobs import Job, Shape
from scaling.model.nodes import Node, Occupancy
from scaling.model.pools import Pool
from scaling.model.reasons import ReasonCode
from scaling.model.snapshot import Snapshot
from scaling.rehearsal.record import Rehearsal
from scaling.runtime.backlog import Backlog
from scaling.store.formats import DamagedError, unpack
from scaling.store.migrations import upgrade_state
from scaling.store.names import STATE_CONTAINER
from scaling.store.ports import Blobs

# The state is written often. Jobs beyond these still have their scheduling results.
MAX_JOBS_IN_VIEW = 2000
_MAX_SERVICES_IN_VIEW = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class StatusView:
    """What the latest cycle saw, so that `status` and `explain` need no access to the cluster. No cycle reads it.

    It holds nothing that moves with the clock alone, so an idle cycle still writes no state.
    """

    pools: tuple[Pool, ...] = ()
    nodes: tuple[Node, ...] = ()
    # Those that have waited longest.
    jobs: tuple[Job, ...] = ()
    halted: str | None = None
    embargoes: Mapping[str, str] = field(default_factory=dict)
    embargo_codes: Mapping[str, ReasonCode] = field(default_factory=dict)

    @classmethod
    def of(cls, snapshot: Snapshot, policy: Policy) -> "StatusView":
        ours = {pool.name: pool for pool in snapshot.pools if policy.group_of(pool)}
        oldest = nsmallest(MAX_JOBS_IN_VIEW, snapshot.jobs, key=lambda job: job.submitted_at)
        return cls(
            pools=tuple(ours.values()),
            nodes=tuple(_outline_of_node(node) for node in snapshot.nodes if node.pool in ours),
            jobs=tuple(replace(job, shape=_outline(job.shape)) for job in oldest),
            halted=snapshot.halted,
            embargoes=snapshot.embargoes,
            embargo_codes=snapshot.embargo_codes,
        )


@dataclass(slots=True, kw_only=True)
class Wakeups:
    # The one delayed message that counts.
    wake_at: datetime | None = None
    # A wake-up before this is only for the running operations.
    plan_again_at: datetime | None = None
    # While a burst of messages is being taken in, only the end of an operation brings a cycle before this.
    resting_until: datetime | None = None


@dataclass(slots=True, kw_only=True)
class ClusterState(State):
    resource_id: str
    wakeups: Wakeups = field(default_factory=Wakeups)
    # While there is one, no cycle runs.
    clock_fault: str | None = None
    # The fleet whose jobs the cluster may have. It outlasts the cluster's place in that fleet's settings.
    fleet: str | None = None
    # The running one, or else the latest.
    rehearsal: Rehearsal | None = None
    # The rest is the journal's. The version tells a process whether the forecasts that it holds are current.
    forecasts_version: str = ""
    # Of what the backup row holds.
    backup_digest: str = ""
    has_recalled_tags: bool = False
    decisions_recorded: int = 0
    recorded_gist: str = ""
    backlog: Backlog = field(default_factory=Backlog)
    # What the latest decision said, recorded or not.
    results: tuple[SchedulingResult, ...] = ()
    notes: tuple[Note, ...] = ()
    status_view: StatusView = field(default_factory=StatusView)


def state_blob(cluster: str) -> str:
    return f"clusters/{cluster}.json.gz"


def unpack_state(data: bytes, cluster: str) -> ClusterState:
    return unpack(ClusterState, data, state_blob(cluster), upgrade_state)


def read_state(blobs: Blobs, cluster: str) -> ClusterState | None:
    data = blobs.read(STATE_CONTAINER, state_blob(cluster))
    return unpack_state(data, cluster) if data else None


def read_state_unless_damaged(blobs: Blobs, cluster: str) -> ClusterState | None:
    """For a reader that serves other clusters too. The cluster's own next cycle reports the damage."""
    try:
        return read_state(blobs, cluster)
    except DamagedError:
        return None


def state_of(resource_id: str, stored: ClusterState | None) -> ClusterState:
    """A name that now stands for another cluster has nothing to learn from the old one's pools."""
    resource_id = resource_id.lower()
    return stored if stored and stored.resource_id == resource_id else ClusterState(resource_id=resource_id)


def _outline_of_node(node: Node) -> Node:
    full = node.occupancy
    running, services = (
        tuple(replace(job, shape=_outline(job.shape)) for job in jobs)
        for jobs in (full.running, full.services[:_MAX_SERVICES_IN_VIEW])
    )
    outline = Occupancy(
        running=running, services=services, pins=full.pins, stuck=full.stuck, unreadable=full.unreadable
    )
    return replace(node, profile=None, occupancy=outline)


def _outline(shape: Shape) -> Shape:
    return Shape(resources=shape.resources, nodes=shape.nodes)
