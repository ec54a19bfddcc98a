"""The simulated scheduler, which runs the jobs of a replay, of the sandbox and of the fault histories.

It goes through the waiting jobs in order of submission, passes over those that do not fit, and puts each on the node
with the most room left, as kube-scheduler does. It shares no code with the planner, so it is a fair judge of whether a
job could start and whether one was killed. It knows no cloud: its owner adds and removes the nodes, and tells it the
time, in seconds.

A job that has a `Means` is passed over while it is held. It keeps its place in the queue meanwhile.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from operator import itemgetter
from typing import Literal, NamedTuple

from scaling.model.nodes import CordonState
from scaling.model.placement import Destination
from scaling.model.pools import Priority
from scaling.simulation.traces.jobs import Means, TraceJob
from scaling.simulation.world import Amounts, holds, less, need_of

_TAKING_JOBS = (CordonState.OPEN, CordonState.AVOIDED)


@dataclass(eq=False, slots=True, kw_only=True)
class SchedulerNode:
    name: str
    pool: str
    vm_size: str
    # What an empty node has for jobs.
    capacity: Amounts
    disk_gib: int = 0
    is_spot: bool = False
    # Empty where the node's owner knows no groups.
    group: str = ""
    ready: bool = False
    # False once the node has been taken out of the scheduler. A kubelet does not register again.
    registered: bool = True
    # What a health check says of it, as in "has the condition XIDErrors". The scheduler itself takes no notice.
    fault: str | None = None
    cordon: CordonState = CordonState.OPEN
    # These two follow from its status. The scheduler keeps them, since it asks them of every node in every pass.
    takes_jobs: bool = False
    # A PreferNoSchedule taint: the node gets a job only where no open node has room for it.
    avoided: bool = False
    free: Amounts = field(init=False)
    # By job id, in the order in which they started.
    running: dict[str, "Run"] = field(default_factory=dict)
    last_busy_s: float | None = None

    def __post_init__(self) -> None:
        self.free = self.capacity

    @property
    def pinned_services(self) -> int:
        return sum(run.job.pins_its_node for run in self.running.values())

    def admits(self, job: TraceJob) -> bool:
        if job.group and self.group and job.group != self.group:
            return False
        return job.may_use(self.vm_size) and not (job.service and self.is_spot)

    def is_at(self, destination: Destination) -> bool:
        return self.is_spot == (destination.priority is Priority.SPOT) and destination.vm_size in (None, self.vm_size)

    def room_after(self, need: Amounts) -> float:
        """The share of its CPUs plus the share of its memory that would be left."""
        return (self.free[0] - need[0]) / self.capacity[0] + (self.free[1] - need[1]) / self.capacity[1]


@dataclass(eq=False, slots=True)
class Run:
    job: TraceJob
    started_s: float
    nodes: tuple[SchedulerNode, ...]
    # The progress that the job has kept from earlier runs.
    kept_s: float
    # When it ends, or when it was cut short.
    end_s: float
    failed: bool = False
    # How long it first fetches its data from another cluster. `None` if its data is here.
    transfer_s: float | None = None

    def progress_s(self, now: float) -> float:
        return max(now - self.started_s - (self.transfer_s or 0), 0)

    @property
    def node_names(self) -> list[str]:
        return [node.name for node in self.nodes]


class QueuedJob(NamedTuple):
    """A waiting job, as it passes from one cluster's scheduler to another's."""

    job: TraceJob
    # Its place in the order of submission.
    rank: int
    kept_s: float = 0


# What jobs have in common if they fit the same nodes: their need, their number of nodes, and where they may run.
_Kind = tuple[Amounts, int, frozenset[str] | None, str, bool, Means | None, Destination | None]
Steer = Literal["hold", "admit", "move"]


class Scheduler:
    def __init__(
        self,
        on_cordon: Callable[[SchedulerNode, CordonState], None] = lambda _node, _cordon: None,
        on_steer: Callable[[Steer, str, Destination | None], None] = lambda _steer, _job_id, _destination: None,
        *,
        move_s: float = 0,
        serial: Iterator[int] | None = None,
    ) -> None:
        """The callbacks are told of each change just before it is made. A moved job has `move_s` more to run.

        Schedulers that pass jobs to each other share a `serial`, from which jobs get their ranks.
        """
        self._on_cordon, self._on_steer, self._move_s = on_cordon, on_steer, move_s
        self.now = 0.0
        # In the order in which they were added, which breaks ties between them.
        self.nodes: dict[str, SchedulerNode] = {}
        # Both are by job id. The waiting jobs are in order of submission.
        self.waiting: dict[str, TraceJob] = {}
        self.running: dict[str, Run] = {}
        # The waiting jobs that are held, and where the others were admitted to, unless that was anywhere.
        self.held: set[str] = set()
        self.destinations: dict[str, Destination] = {}
        # The runs that have ended, the nodes that have changed, and the jobs that have been held or admitted, since a
        # reader last emptied these.
        self.ended: list[Run] = []
        self.changed: dict[str, SchedulerNode] = {}
        self.steered: set[str] = set()
        # A queue for each kind of job, so that one look at its head passes over them all.
        self._queues: dict[_Kind, deque[tuple[int, TraceJob]]] = {}
        self._endings: list[tuple[float, int, Run]] = []
        # By job id: its place in the queue, and the progress that its checkpoints have kept.
        self._ranks: dict[str, int] = {}
        self._kept_s: dict[str, float] = {}
        self._transfers_s: dict[str, float] = {}
        self._serial = serial or count()
        # Whether a job has come or room has been freed since the last pass.
        self._may_start = False

    @property
    def next_end_s(self) -> float:
        return self._endings[0][0] if self._endings else math.inf

    def advance(self, now: float) -> list[Run]:
        """Ends the runs whose time is up, and returns them."""
        self.now, finished = now, []
        while self._endings and self._endings[0][0] <= now:
            run = heapq.heappop(self._endings)[2]
            self._vacate(run)
            finished.append(run)
        self.ended += finished
        return finished

    def submit(self, job: TraceJob) -> None:
        self._ranks[job.job_id] = next(self._serial)
        self._kept_s.pop(job.job_id, None)
        self.waiting[job.job_id] = job
        if job.means:
            self._put_on_hold(job)
        else:
            self._enqueue(job)

    def take_in(self, queued: QueuedJob, transfer_s: float | None) -> None:
        """Holds a job that has come from elsewhere, in its place in the queue."""
        job = queued.job
        self._ranks[job.job_id], self._kept_s[job.job_id] = queued.rank, queued.kept_s
        if transfer_s is not None:
            self._transfers_s[job.job_id] = transfer_s
        self._wait_in_order(job)
        self._put_on_hold(job)

    def take_out(self, job_id: str) -> QueuedJob:
        job = self._steerable(job_id)
        if job_id not in self.held:
            self._dequeue(job)
        del self.waiting[job_id]
        self.held.discard(job_id)
        self.destinations.pop(job_id, None)
        self._transfers_s.pop(job_id, None)
        return QueuedJob(job, self._ranks[job_id], self._kept_s.pop(job_id, 0))

    def rank_of(self, job_id: str) -> int:
        return self._ranks[job_id]

    def admit(self, job_id: str, destination: Destination | None) -> None:
        """Lets a waiting job start at the destination, or with `None` anywhere."""
        job = self._steerable(job_id)
        self._on_steer("admit", job_id, destination)
        if job_id not in self.held:
            self._dequeue(job)
        self._release(job, destination)

    def hold(self, job_id: str) -> None:
        job = self._steerable(job_id)
        if job_id not in self.held:
            self._on_steer("hold", job_id, None)
            self._dequeue(job)
            self._put_on_hold(job)

    def move(self, run: Run, destination: Destination | None) -> None:
        """Stops the job at once, with all its progress. It waits in its old place, a gang whole."""
        job = run.job
        if not (job.movable and job.means):
            raise RuntimeError(f"job {job.job_id} was moved although it may not be")
        self._on_steer("move", job.job_id, destination)
        self._take_back(run, run.progress_s(self.now) - self._move_s)
        if destination and destination.cluster:
            # It is for the fleet to take it there.
            self._on_steer("hold", job.job_id, None)
            self._put_on_hold(job)
        elif job.means is Means.GATE:
            self._put_on_hold(job)
        else:
            self._release(job, destination)

    def can_steer(self, job_id: str) -> bool:
        """Whether the job waits, and its means can still hold it or say where it goes."""
        return job_id in self.held or (job_id in self.waiting and self.waiting[job_id].means is Means.CHECK)

    def forget_changes(self) -> None:
        """For an owner that has no use for them."""
        self.ended.clear()
        self.changed.clear()
        self.steered.clear()

    def schedule(self, nodes: Sequence[SchedulerNode] | None = None) -> list[Run]:
        """Starts the waiting jobs that fit on these nodes, or else on the nodes that take jobs."""
        if not self.waiting:
            return []
        if nodes is None:
            if not self._may_start:
                return []
            self._may_start = False
            nodes = [node for node in self.nodes.values() if node.takes_jobs]
        if not nodes:
            return []
        # No two jobs have the same rank, so their kinds are never compared.
        heads = [(queue[0][0], kind) for kind, queue in self._queues.items()]
        heapq.heapify(heads)
        # Room only shrinks during a pass, so a node that was too full for a need is not looked at again.
        with_room: dict[Amounts, list[SchedulerNode]] = {}
        started = []
        while heads:
            kind = heapq.heappop(heads)[1]
            need, destination, queue = kind[0], kind[-1], self._queues[kind]
            job = queue[0][1]
            fitting = with_room[need] = [node for node in with_room.get(need, nodes) if holds(node.free, need)]
            if job.sizes is not None or job.group or job.service:
                fitting = [node for node in fitting if node.admits(job)]
            if destination is not None:
                there = [node for node in fitting if node.is_at(destination)]
                if job.means is Means.CHECK or len(there) >= job.nodes:
                    fitting = there
            if len(fitting) < job.nodes:
                continue
            queue.popleft()
            started.append(self._start(job, fitting))
            if queue:
                heapq.heappush(heads, (queue[0][0], kind))
            else:
                del self._queues[kind]
        return started

    def add(self, node: SchedulerNode) -> None:
        self.nodes[node.name] = node
        self._take_status(node)

    def set_ready(self, node: SchedulerNode, *, ready: bool) -> None:
        node.ready = ready
        self._take_status(node)

    def set_fault(self, node: SchedulerNode, fault: str | None) -> None:
        """Breaks a node, or with `None` mends it. Its jobs run on, and it takes more until somebody closes it."""
        node.fault = fault
        self.changed[node.name] = node

    def set_cordon(self, node: SchedulerNode, cordon: CordonState) -> None:
        """Anybody may set any cordon. It is Poolcast's sources that refuse some moves."""
        self._on_cordon(node, cordon)
        node.cordon = cordon
        self._take_status(node)

    def deregister(self, node: SchedulerNode) -> None:
        node.registered = False
        self._take_status(node)

    def remove(self, node: SchedulerNode) -> None:
        if node.running:
            raise RuntimeError(f"{node.name} was deleted under a running job")
        self.changed[node.name] = self.nodes.pop(node.name)

    def stop(self, run: Run, *, failed: bool) -> None:
        """Ends a run before its time, for good."""
        self._cut_short(run)
        run.failed = failed
        self.ended.append(run)

    def requeue(self, run: Run, saved_s: float) -> None:
        """The job waits again in its old place, a gang whole. It goes on from what this run has saved."""
        self._take_back(run, saved_s)
        if run.job.means is Means.GATE:
            self._put_on_hold(run.job)
        else:
            self._enqueue(run.job)

    def restart(self, run: Run) -> None:
        """A service's controller makes a new pod, which joins the end of the queue."""
        left_s = run.end_s - self.now
        self._cut_short(run)
        self.submit(replace(run.job, submit_s=self.now, runtime_s=left_s))

    def _start(self, job: TraceJob, fitting: list[SchedulerNode]) -> Run:
        need = need_of(job)
        if job.pins_its_node:
            # A replay cannot move these. Both autoscalers would in time bring them together, so they start together.
            fitting = [max(fitting, key=lambda node: (node.pinned_services, not node.avoided))]
        chosen = heapq.nlargest(job.nodes, fitting, key=lambda node: (not node.avoided, node.room_after(need)))
        kept_s, transfer_s = self._kept_s.get(job.job_id, 0), self._transfers_s.pop(job.job_id, None)
        end_s = self.now + (transfer_s or 0) + (job.runtime_s - kept_s)
        run = Run(job, self.now, tuple(chosen), kept_s, end_s, transfer_s=transfer_s)
        for node in chosen:
            node.running[job.job_id] = run
            node.free = less(node.free, need)
            self.changed[node.name] = node
        del self.waiting[job.job_id]
        self.running[job.job_id] = run
        heapq.heappush(self._endings, (run.end_s, next(self._serial), run))
        return run

    def _steerable(self, job_id: str) -> TraceJob:
        if not self.can_steer(job_id):
            raise RuntimeError(f"job {job_id} was steered although there is no means to")
        return self.waiting[job_id]

    def _put_on_hold(self, job: TraceJob) -> None:
        self.held.add(job.job_id)
        self.destinations.pop(job.job_id, None)
        self.steered.add(job.job_id)

    def _release(self, job: TraceJob, destination: Destination | None) -> None:
        self.held.discard(job.job_id)
        self.destinations.pop(job.job_id, None)
        if destination is not None:
            self.destinations[job.job_id] = destination
        self.steered.add(job.job_id)
        self._enqueue(job)

    def _take_back(self, run: Run, saved_s: float) -> None:
        self._cut_short(run)
        self._kept_s[run.job.job_id] = run.kept_s + saved_s
        self._wait_in_order(run.job)

    def _wait_in_order(self, job: TraceJob) -> None:
        last = next(reversed(self.waiting), None)
        self.waiting[job.job_id] = job
        if last is not None and self._ranks[last] > self._ranks[job.job_id]:
            self.waiting = dict(sorted(self.waiting.items(), key=lambda entry: self._ranks[entry[0]]))

    def _kind(self, job: TraceJob) -> _Kind:
        destination = self.destinations.get(job.job_id)
        return need_of(job), job.nodes, job.sizes, job.group, job.service, job.means, destination

    def _dequeue(self, job: TraceJob) -> None:
        kind = self._kind(job)
        queue = self._queues[kind]
        del queue[bisect_left(queue, self._ranks[job.job_id], key=itemgetter(0))]
        if not queue:
            del self._queues[kind]

    def _enqueue(self, job: TraceJob) -> None:
        queue, rank = self._queues.setdefault(self._kind(job), deque()), self._ranks[job.job_id]
        if queue and rank < queue[-1][0]:
            insort(queue, (rank, job))
        else:
            queue.append((rank, job))
        self._may_start = True

    def _cut_short(self, run: Run) -> None:
        self._endings = [ending for ending in self._endings if ending[2] is not run]
        heapq.heapify(self._endings)
        run.end_s = min(run.end_s, self.now)
        self._vacate(run)

    def _vacate(self, run: Run) -> None:
        del self.running[run.job.job_id]
        for node in run.nodes:
            del node.running[run.job.job_id]
            # An empty node gets its capacity back exactly, so that errors of rounding do not add up.
            node.free = less(node.free, need_of(run.job), -1) if node.running else node.capacity
            if not run.job.evictable:
                node.last_busy_s = run.end_s
            self.changed[node.name] = node
        self._may_start = True

    def _take_status(self, node: SchedulerNode) -> None:
        node.avoided = node.cordon is CordonState.AVOIDED
        node.takes_jobs = node.ready and node.registered and node.cordon in _TAKING_JOBS
        self.changed[node.name] = node
        self._may_start |= node.takes_jobs
