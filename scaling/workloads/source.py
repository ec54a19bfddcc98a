"""What the controller asks of a source of work."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

from scaling.model.constraints import NodeProfile
from scaling.model.decision import Action, Decision, Note
from scaling.model.fleet import Assignment, FleetJob
from scaling.model.health import Symptom
from scaling.model.jobs import Job, JobRun, Shape
from scaling.model.nodes import CordonState, Occupancy
from scaling.model.resources import Resources
from scaling.model.topology import NodePods

# Plain JSON that a source wants back at its next reading. It is kept with the cluster's state.
SourceMemory = Mapping[str, Any]
# The key under which a reading's memory also has the announced jobs that are not over, each with when it was submitted.
# It is made afresh for each reading, and never kept.
OPEN_ANNOUNCEMENTS = "open_announcements"


class SourceError(Exception):
    """The scheduler could not be read or changed. The message is stored and shown, so it holds no secret."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeReport:
    """One node as one source sees it."""

    occupancy: Occupancy = field(default_factory=Occupancy)
    # The pool that the node says it is in, where the source knows.
    pool: str | None = None
    # Whether the scheduler finds it healthy, whatever its cordon. The controller itself waits for the GPUs to show.
    ready: bool = True
    # `None` from a source that keeps no marks.
    cordon: CordonState | None = None
    # Before daemons are taken off.
    allocatable: Resources | None = None
    profile: NodeProfile | None = None
    joined_at: datetime | None = None
    # Azure has announced that it takes the machine away. Such a node is not ready.
    eviction_notice: bool = False
    # The most pressing sign that it is unhealthy although it is ready.
    symptom: Symptom | None = None
    # How many GPUs it offers, if each must be a whole one of its size's: none is sliced, shared or handed out by claim.
    whole_gpus: int | None = None

    def shows_gpus(self, gpus: int) -> bool:
        """A node with that many GPUs is Ready minutes before it advertises them, whole or in slices."""
        return not gpus or self.allocatable is None or self.allocatable.has_gpus


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    jobs: tuple[Job, ...] = ()
    # By machine name.
    nodes: Mapping[str, NodeReport] = field(default_factory=dict)
    # True from a scheduler: a machine that it does not list has not joined.
    lists_every_node: bool = False
    # The groups whose nodes this source speaks for; `None` is all of them.
    groups: frozenset[str] | None = None
    # True from a scheduler that hands out whole machines. Its figures for a node's room win over Kubernetes'.
    owns_machines: bool = False
    daemons: tuple[Shape, ...] | None = None
    # As in `Snapshot.topology`.
    topology: Mapping[str, NodePods] | None = None
    # Ended since the reading that `memory` came from. A crash can make the same run come twice.
    runs: tuple[JobRun, ...] = ()
    # By the id of a job that a message announced: how many of its pods have been seen, in whatever phase.
    announced: Mapping[str, int] = field(default_factory=dict)
    # Those of them with a pod that has not ended, or is yet to be made.
    announced_alive: frozenset[str] = frozenset()
    # Why no node may be removed although the reading is whole, such as a scheduler that cannot drain.
    forbids_removal: str | None = None
    notes: tuple[Note, ...] = ()
    memory: SourceMemory = field(default_factory=dict)


class Source(Protocol):
    """Every method raises `SourceError` rather than answer in part, and may be called again after a crash."""

    name: str

    def read(self, memory: SourceMemory, now: datetime) -> Report:
        """The waiting jobs and the nodes. Changes nothing."""

    def set_cordon(self, node: str, cordon: CordonState) -> bool:
        """Moves a node's durable cordon by compare-and-swap, and says whether the node now has it.

        It refuses what `CordonState.may_become` rules out. A source that has no soft mark takes AVOIDED for OPEN.
        A node that the source does not know can take no work from it, so the answer for it is yes.
        """

    def in_use(self, nodes: Collection[str], now: datetime) -> Mapping[str, str]:
        """The last check, read afresh and never from a cache: those nodes that may not be empty, each with why."""

    def evict(self, node: str) -> None:
        """Asks the node's movable services to leave, within their disruption budgets.

        It never touches a job, and does nothing if a service has come to the node since the last reading.
        """

    def tell(self, decision: Decision, report: Report, still_ours: Callable[[], None]) -> SourceMemory:
        """Lets waiting jobs know what was decided, and returns the memory to keep in place of `report.memory`.

        `still_ours` raises once the cycle has lost its lease, and is called before each write.
        """


@runtime_checkable
class JobSteerer(Protocol):
    """A source that has a means to hold some of its jobs. It reports those with a `Steering`."""

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> Mapping[str, str]:
        """Holds, admits or moves the jobs of the action's placement. Returns those that it could not, each with why.

        Each write is a compare-and-swap on what the last reading saw, so a job that has changed since is left alone.
        Holding a job that is held changes nothing. Only a move stops a job, and only one that still says that it is
        movable. `still_ours` is called before each write.
        """

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> Sequence[str]:
        """Lets every job that the last reading found held start wherever it would without Poolcast, and names them."""


@dataclass(frozen=True, slots=True)
class Deregistration:
    """The nodes whose machines must stay, each with why."""

    # The scheduler has them as before.
    refused: dict[str, str] = field(default_factory=dict)
    # Work came just as they were taken out. What hung on their old records is lost, so they are not to be reopened.
    put_back: dict[str, str] = field(default_factory=dict)


@runtime_checkable
class NodeRegistry(Protocol):
    """A source whose cordon does not keep off all work, so that a node must leave it before its machine is deleted."""

    def deregister(self, nodes: Sequence[str], now: datetime) -> Deregistration:
        """Takes out nodes that are marked DELETING and have passed every source's last check.

        After a `SourceError` any of them may be out. A node that is out already stays so.
        """


class Inbox(Protocol):
    """Where jobs are submitted to a fleet. Every method raises `SourceError`, and may be called again after a crash.

    `still_ours` raises once the fleet step has lost its lease, and is called before each write.
    """

    name: str

    def read(self, now: datetime) -> Sequence[FleetJob]:
        """Every job that has not ended, running ones too. Changes nothing."""

    def send(self, job: FleetJob, assignment: Assignment, now: datetime, still_ours: Callable[[], None]) -> None:
        """Has the job appear in the assignment's cluster, so that `sent_to` says so, and tells its owner why."""

    def withdraw(self, job: FleetJob, now: datetime, still_ours: Callable[[], None]) -> bool:
        """Takes the job out of the cluster that it was sent to. True only once it is sure not to start there."""

    def tell(self, unplaced: Mapping[str, str], now: datetime, still_ours: Callable[[], None]) -> None:
        """Ends each step. By key, `unplaced` has the jobs that no cluster has, each with why."""
