"""The simulated scheduler behind `Source`: its jobs and nodes, as Kubernetes, Slurm or submitters would report them.

A replay reads it in every cycle, so the model's values are made once, and again only for what has changed.
"""

import math
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from scaling.model.constraints import Constraints
from scaling.model.decision import Action, ActionKind, Decision
from scaling.model.health import Symptom
from scaling.model.jobs import Ending, Job, JobLocation, JobRun, RunningJob, Shape
from scaling.model.nodes import CordonState, Occupancy
from scaling.model.placement import HELD, INFLEXIBLE, Destination, Flexibility, Steering
from scaling.model.resources import GIB, MIB, Resources
from scaling.simulation.scheduler import Run, Scheduler, SchedulerNode
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import Amounts
from scaling.workloads.merge import KUBERNETES, QUEUE, SLURM
from scaling.workloads.source import Deregistration, NodeReport, Report, SourceMemory

# A Monday, for schedules to count from.
EPOCH = datetime(2026, 1, 5, tzinfo=UTC)
# The simulated scheduler has no limit on pods.
_POD_SLOTS = 1_000_000


class SimulatedSource:
    """Also a `NodeRegistry` and a `JobSteerer`. It must be its scheduler's only reader."""

    def __init__(
        self,
        scheduler: Scheduler,
        name: str,
        *,
        checkpoint_s: float | None = None,
        one_pool: bool = False,
        admits_to_sizes: bool = True,
        fleet_jobs: Container[str] = (),
    ) -> None:
        """Under the name `queue` it keeps no cordons, and knows only the nodes that jobs have run on.

        With `one_pool`, each gang asks for its nodes in one pool. The scheduler spreads it over any that have room.
        Without `admits_to_sizes`, an admission names only a priority. `fleet_jobs` has the ids of the jobs that came
        through a fleet, which are also their keys there.
        """
        self.name, self.scheduler, self._is_scheduler = name, scheduler, name != QUEUE
        self._checkpoint_s, self._one_pool, self._admits_to_sizes = checkpoint_s, one_pool, admits_to_sizes
        self._fleet_jobs = fleet_jobs
        self._shapes: dict[tuple[object, ...], Shape] = {}
        self._nodes: dict[str, NodeReport] = {}
        self._waiting: dict[str, Job] = {}
        self._running: dict[str, tuple[Run, RunningJob]] = {}
        self._ended: list[JobRun] = []

    @property
    def ended(self) -> list[JobRun]:
        """Every job that has ended so far, in order."""
        for run in self.scheduler.ended:
            self._running.pop(run.job.job_id, None)
            if not run.job.service:
                self._ended.append(self._job_run(run))
        self.scheduler.ended.clear()
        return self._ended

    def read(self, memory: SourceMemory, now: datetime) -> Report:
        scheduler = self.scheduler
        for name, node in scheduler.changed.items():
            if self._is_listed(node):
                self._nodes[name] = self.report_on(node)
            else:
                self._nodes.pop(name, None)
        scheduler.changed.clear()
        for job_id in scheduler.steered:
            self._waiting.pop(job_id, None)
        scheduler.steered.clear()
        self._waiting = {key: self._waiting.get(key) or self._job(job) for key, job in scheduler.waiting.items()}
        ended = self.ended
        return Report(
            jobs=tuple(self._waiting.values()),
            nodes=dict(self._nodes),
            lists_every_node=self._is_scheduler,
            owns_machines=self.name == SLURM,
            # The nodes' capacities have the DaemonSets taken off already.
            daemons=() if self.name == KUBERNETES else None,
            runs=tuple(ended[memory.get("ended", 0) :]),
            memory={"ended": len(ended)},
        )

    def set_cordon(self, node: str, cordon: CordonState) -> bool:
        known = self.scheduler.nodes.get(node)
        if known is None or not known.registered:
            return True
        if not known.cordon.may_become(cordon):
            return False
        if known.cordon is not cordon:
            lacks_soft_mark = cordon is CordonState.AVOIDED and self.name != KUBERNETES
            self.scheduler.set_cordon(known, CordonState.OPEN if lacks_soft_mark else cordon)
        return True

    def in_use(self, nodes: Collection[str], now: datetime) -> Mapping[str, str]:
        return {node.name: f"job {next(iter(node.running))} runs on it" for node in self._known(nodes) if node.running}

    def deregister(self, nodes: Sequence[str], now: datetime) -> Deregistration:
        for node in self._known(nodes):
            self.scheduler.deregister(node)
        return Deregistration()

    def evict(self, node: str) -> None:
        """As the Kubernetes source does, it leaves a node alone unless the plan saw all that is on it as movable."""
        known, seen = self.scheduler.nodes.get(node), self._nodes.get(node)
        if known is None or seen is None or known.cordon not in (CordonState.CLOSED, CordonState.DELETING):
            return
        if known.running.keys() <= {service.id for service in seen.occupancy.movable}:
            for run in list(known.running.values()):
                self._running.pop(run.job.job_id, None)
                self.scheduler.restart(run)

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> Mapping[str, str]:
        assert action.placement is not None
        scheduler, destination, refused = self.scheduler, action.placement.destination, {}
        if destination is not None:
            # A later reading must show only what binds the job.
            vm_size = destination.vm_size if self._admits_to_sizes else None
            destination = Destination(priority=destination.priority, vm_size=vm_size, cluster=destination.cluster)
        for job_id in action.placement.jobs:
            is_move = action.kind is ActionKind.MOVE
            obstacle = self._why_not_moved(job_id) if is_move else self._why_not_steered(job_id)
            if obstacle:
                refused[job_id] = obstacle
                continue
            still_ours()
            if is_move:
                scheduler.move(scheduler.running[job_id], destination)
            elif action.kind is ActionKind.HOLD:
                scheduler.hold(job_id)
            else:
                scheduler.admit(job_id, destination)
        return refused

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> Sequence[str]:
        held = [key for key, job in self._waiting.items() if job.steering == HELD and key in self.scheduler.held]
        for job_id in held:
            still_ours()
            self.scheduler.admit(job_id, None)
        return held

    def tell(self, decision: Decision, report: Report, still_ours: Callable[[], None]) -> SourceMemory:
        return report.memory

    def report_on(self, node: SchedulerNode) -> NodeReport:
        everything = tuple(map(self._running_job, node.running.values()))
        last_busy_at = None if node.last_busy_s is None else time_at(node.last_busy_s)
        if not self._is_scheduler:
            return NodeReport(occupancy=Occupancy(running=everything, last_busy_at=last_busy_at))
        services = [run.job for run in node.running.values() if run.job.service]
        jobs = everything
        if services:
            jobs = tuple(each for each in everything if not node.running[each.id].job.service)
        occupancy = Occupancy(
            running=jobs,
            movable=tuple(self._job(service) for service in services if service.evictable),
            pins=("a service runs on it",) if any(service.pins_its_node for service in services) else (),
            free=_room_beside(everything, allocatable_of(node.capacity, node.disk_gib)),
            last_busy_at=last_busy_at,
        )
        symptom = Symptom(node.fault) if node.fault else None
        return NodeReport(occupancy=occupancy, pool=node.pool, cordon=node.cordon, symptom=symptom)

    def _why_not_steered(self, job_id: str) -> str | None:
        seen = self._waiting.get(job_id)
        if seen is None or job_id not in self.scheduler.waiting:
            return "it no longer waits"
        if seen.steering != self._steering(job_id):
            return "it has changed since it was read"
        return None if seen.steering else "there is no means to steer it"

    def _why_not_moved(self, job_id: str) -> str | None:
        run, seen = self.scheduler.running.get(job_id), self._running.get(job_id)
        if run is None or seen is None or seen[0] is not run:
            return "it no longer runs where it did"
        if not run.job.movable:
            return "it does not say that it is movable"
        return None if run.job.means else "there is no means to steer it"

    def _steering(self, job_id: str) -> Steering | None:
        """Of a waiting job. One that has passed its gate, or was let through unsteered, is the scheduler's."""
        scheduler = self.scheduler
        if job_id in scheduler.held:
            return HELD
        if job_id in scheduler.destinations and scheduler.can_steer(job_id):
            return Steering(admitted_to=scheduler.destinations[job_id])
        return None

    def _known(self, names: Collection[str]) -> list[SchedulerNode]:
        return [self.scheduler.nodes[name] for name in names if name in self.scheduler.nodes]

    def _is_listed(self, node: SchedulerNode) -> bool:
        if not (node.ready and node.registered and node.name in self.scheduler.nodes):
            return False
        return self._is_scheduler or bool(node.running or node.last_busy_s)

    def _job(self, job: TraceJob) -> Job:
        return self.describe(job, self._steering(job.job_id))

    def describe(self, job: TraceJob, steering: Steering | None) -> Job:
        return Job(
            id=job.job_id,
            shape=self._shape(job),
            submitted_at=time_at(job.submit_s),
            name=job.name,
            user=job.user,
            team=job.team,
            source=self.name,
            location=JobLocation.WAITING if self._is_scheduler else JobLocation.UNREPORTED,
            time_limit_s=job.time_limit_s,
            checkpoint_s=self._checkpoint_s,
            flexibility=_flexibility(job),
            steering=steering,
            fleet_key=self._fleet_key(job),
            takes_default_wait=not job.service,
        )

    def _running_job(self, run: Run) -> RunningJob:
        job = run.job
        known = self._running.get(job.job_id)
        if known and known[0] is run:
            return known[1]
        running = RunningJob(
            id=job.job_id,
            shape=self._shape(job),
            started_at=time_at(run.started_s),
            submitted_at=time_at(job.submit_s),
            name=job.name,
            user=job.user,
            team=job.team,
            source=self.name,
            time_limit_s=job.time_limit_s,
            checkpoint_s=self._checkpoint_s,
            flexibility=_flexibility(job),
            steering=Steering(admitted_to=self.scheduler.destinations.get(job.job_id)) if job.means else None,
            fleet_key=self._fleet_key(job),
        )
        self._running[job.job_id] = run, running
        return running

    def _fleet_key(self, job: TraceJob) -> str:
        return job.job_id if job.job_id in self._fleet_jobs else ""

    def _job_run(self, run: Run) -> JobRun:
        job = run.job
        return JobRun(
            id=job.job_id,
            source=self.name,
            ending=Ending.FAILED if run.failed else Ending.FINISHED,
            ended_at=time_at(run.end_s),
            submitted_at=time_at(job.submit_s),
            started_at=time_at(run.started_s),
            name=job.name,
            user=job.user,
            team=job.team,
            resources=self._shape(job).resources,
            nodes=job.nodes,
            time_limit_s=job.time_limit_s,
        )

    def _shape(self, job: TraceJob) -> Shape:
        key = (job.cpus, job.memory_mib, job.gpus, job.nodes, job.vm_size, job.group, job.service)
        if key not in self._shapes:
            # Rounded up, and rooms down, so that whatever the planner fits on a node does fit there.
            need = Resources(_up(job.cpus * 1000), _up(job.memory_mib * MIB), job.gpus, pods=1)
            constraints = Constraints(
                vm_size=job.vm_size or None,
                groups=(job.group,) if job.group else (),
                # Spot pools are tainted.
                tolerations=() if job.service else None,
                one_pool=self._one_pool,
            )
            self._shapes[key] = Shape(resources=need, nodes=job.nodes, constraints=constraints)
        return self._shapes[key]


def time_at(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=seconds)


def seconds_at(time: datetime) -> float:
    return (time - EPOCH).total_seconds()


@lru_cache(maxsize=256)
def allocatable_of(capacity: Amounts, disk_gib: int) -> Resources:
    cpus, memory_mib, gpus = capacity
    return Resources(_down(cpus * 1000), _down(memory_mib * MIB), int(gpus), disk_gib * GIB, _POD_SLOTS)


def _flexibility(job: TraceJob) -> Flexibility:
    if job.max_wait_s is None and not job.movable:
        return INFLEXIBLE
    return Flexibility(max_wait_s=job.max_wait_s, movable=job.movable)


def _room_beside(jobs: Sequence[RunningJob], room: Resources) -> Resources:
    millicpus, memory_bytes, gpus = room.millicpus, room.memory_bytes, room.gpus
    for job in jobs:
        need = job.shape.resources
        millicpus -= need.millicpus
        memory_bytes -= need.memory_bytes
        gpus -= need.gpus
    return Resources(millicpus, memory_bytes, gpus, room.disk_bytes, room.pods - len(jobs))


def _up(amount: float) -> int:
    return math.ceil(round(amount, 6))


def _down(amount: float) -> int:
    return math.floor(round(amount, 6))
