"""What `auto` knows in one decision: its nodes, the jobs that it expects, and what a job's waiting is worth."""

import math
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

from scaling.forecast.runtimes import RunTimes
from scaling.model.jobs import Job, Shape
from scaling.model.nodes import CordonState, NodeState
from scaling.model.placement import INFLEXIBLE
from scaling.model.tuning import Part
from scaling.planner.allowance import Allowances
from scaling.planner.context import PlanContext
from scaling.planner.policies.auto.demand_classes import DemandClass, SuitableSizes, UnlikeOptions
from scaling.planner.policies.auto.supply import RunningJobs, jobs_on
from scaling.planner.scheduling.demand import JobGroup
from scaling.planner.scheduling.simulated_node import SimulatedNode


class ForecastContext:
    def __init__(self, context: PlanContext, groups: Sequence[str]) -> None:
        self.context, self.groups, self.tuning = context, groups, context.policy.tuning
        self.now_s = context.now.timestamp()
        self.run_times = RunTimes(context.snapshot.forecasts, context.cache)
        self.allowances = Allowances(context, self.run_times)
        # The jobs that could wait, but that a backlog needs to start now.
        self._pressed: set[str] = set()
        # By the id of a job, which is kept so that no other takes its id: its latest start, and `free_until`.
        self._allowed: dict[int, tuple[Job, datetime | None, datetime | None]] = {}
        self._sizes: dict[int, SuitableSizes] = {}
        self._unlike_options = UnlikeOptions()
        self._usual_node_prices: dict[bool, float] = {}
        # The nodes that could take a job, now or once they are up or reopened. A closed one is also busy or empty.
        self.busy: list[SimulatedNode] = []
        self.empty: list[SimulatedNode] = []
        self.arriving: list[SimulatedNode] = []
        self.closed: set[SimulatedNode] = set()
        self._sort_nodes()
        # Where only queue messages speak for a group, nothing would heed a cordon.
        on_slurm, has_kubernetes = context.snapshot.whole_machine_groups, context.snapshot.daemons is not None
        self.closable_groups = {name for name in groups if has_kubernetes or name in on_slurm}
        # Only Kubernetes has a soft taint.
        self.avoidable_groups = self.closable_groups - on_slurm

    def wait_price(self, job: Job) -> float:
        """Dollars for an hour of this job's waiting beyond `free_s`. Jobs with GPUs have one price, and others one."""
        settings = self.context.policy.auto
        if settings.wait_price_per_hour is not None:
            return settings.wait_price_per_hour
        with_gpus = job.shape.resources.gpus > 0
        if with_gpus not in self._usual_node_prices:
            self._usual_node_prices[with_gpus] = self._usual_node_price(with_gpus)
        node_price = self._usual_node_prices[with_gpus] or self._node_price(job.shape) * job.shape.nodes
        return settings.wait_worth * node_price

    def mean_wait_price(self, jobs: Sequence[Job]) -> float:
        """The scheduler decides which of these jobs gets which slot, so any of them may be the one that waits."""
        sample = self.sample(jobs)
        return sum(map(self.wait_price, sample)) / len(sample)

    def deadline(self, job: Job) -> datetime:
        """Until when the job may be left to wait by choice.

        That is `auto.max_wait`, which begins anew after an eviction. What a job allows lengthens it or cuts it short.
        """
        since = job.not_before or job.submitted_at
        evicted = self.context.snapshot.evicted_jobs.get(job.work_id or job.id)
        if evicted:
            since = max(evicted.at, since)
        at_a_price = since + self.context.policy.auto.max_wait
        _, latest_start, free_until = self._allowed_to(job)
        if latest_start is None or free_until is None:
            return at_a_price
        if job.id in self._pressed:
            return min(free_until, self.context.now)
        return max(free_until, min(at_a_price, latest_start - timedelta(seconds=self._margin_s(job))))

    def latest_start(self, job: Job) -> datetime | None:
        return self._allowed_to(job)[1]

    def free_until(self, job: Job) -> datetime | None:
        """When the job needs a node at any price, so as not to be late; `None` if it allows nothing."""
        return self._allowed_to(job)[2]

    def free_s(self, job: Job) -> float:
        """For how much longer the job's price of waiting is zero."""
        until = self.free_until(job)
        return 0 if until is None or job.id in self._pressed else max(until.timestamp() - self.now_s, 0)

    def press(self, jobs: Sequence[Job]) -> None:
        """Ends their free waiting, for this decision."""
        self._pressed.update(job.id for job in jobs)

    @property
    def next_step_of_waits(self) -> datetime:
        step_s = self.tuning.wait_step_s
        return datetime.fromtimestamp((self.now_s // step_s + 1) * step_s, UTC)

    def _allowed_to(self, job: Job) -> tuple[Job, datetime | None, datetime | None]:
        if job.flexibility is INFLEXIBLE and not self.allowances.have_defaults:
            return job, None, None
        if id(job) not in self._allowed:
            latest_start, until = self.allowances.latest_start(job), None
            if latest_start is not None:
                until_s = latest_start.timestamp() - self._margin_s(job) - self._eviction_margin_s(job, latest_start)
                until = datetime.fromtimestamp(until_s // self.tuning.wait_step_s * self.tuning.wait_step_s, UTC)
            self._allowed[id(job)] = job, latest_start, until
        return self._allowed[id(job)]

    def _margin_s(self, job: Job) -> float:
        return self.tuning.margin_boots * self.sizes(job.shape).boot_s

    def _eviction_margin_s(self, job: Job, latest_start: datetime) -> float:
        """What one eviction can lose, so that a job which gets spot at the last can afford it, and then go elsewhere.

        It takes at most half of the job's wait. One that stands to lose more is kept off spot by `node_cost`.
        A movable job keeps more: it can begin on a regular node, and needs the time for its later spells on spot.
        """
        if not self.sizes(job.shape).has_spot:
            return 0
        run_time = self.run_times.of(job)
        lost_s = run_time.mean_s if run_time else self.tuning.unknown_run_s
        if not job.can_be_moved:
            lost_s = min(job.checkpoint_s or math.inf, lost_s)
        return min(lost_s, max((latest_start - job.submitted_at).total_seconds() / 2, 0))

    def sample(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """A few of the jobs, evenly spread, from the youngest back."""
        return jobs[:: -max(len(jobs) // self.tuning.sample_size, 1)]

    def uses(self, part: Part) -> bool:
        return part not in self.tuning.turned_off

    def sizes(self, shape: Shape) -> SuitableSizes:
        shape = self.context.cluster.fit.representative(shape)
        if id(shape) not in self._sizes:
            self._sizes[id(shape)] = SuitableSizes(self.context, shape, self.groups, self._unlike_options)
        return self._sizes[id(shape)]

    def set_aside(self, sim_nodes: Collection[SimulatedNode]) -> None:
        """These nodes are to take no more jobs, so nothing counts on them. It must come before `running` is read."""
        if sim_nodes:
            self.busy = [sim_node for sim_node in self.busy if sim_node not in sim_nodes]
            self.empty = [sim_node for sim_node in self.empty if sim_node not in sim_nodes]
            self.closed.difference_update(sim_nodes)

    @cached_property
    def demand_classes(self) -> list[DemandClass]:
        context = self.context
        if context.snapshot.waits_are_over:
            return []
        demand_classes = []
        for stream in context.snapshot.memory.arrivals.streams:
            sizes = self.sizes(stream.shape)
            if sizes.exist:
                demand_classes.append(DemandClass(context, stream, sizes))
        reviews_s = [demand.next_review_s for demand in demand_classes if demand.next_review_s is not None]
        if reviews_s:
            context.requeue_at(datetime.fromtimestamp(min(reviews_s), UTC))
        return demand_classes

    @cached_property
    def running(self) -> RunningJobs:
        """Ages are taken at the last review of a forecast or start of a job, so that the cycles in between agree."""
        at_s = self.now_s
        if self.demand_classes:
            changes_s = [demand.reviewed_s for demand in self.demand_classes]
            starts = [job.started_at for sim_node in self.busy for job in jobs_on(sim_node)]
            if starts:
                changes_s.append(max(starts).timestamp())
            at_s = min(max(changes_s), self.now_s)
        return RunningJobs(self.busy, self.run_times, at_s)

    def _usual_node_price(self, with_gpus: bool) -> float:
        """What the last day's average job would pay an hour for nodes of its own; 0 if there was none."""
        classes = [demand for demand in self.demand_classes if (demand.gpus > 0) == with_gpus]
        if not classes:
            return 0.0
        since_s = max(demand.stream.times_s[-1] for demand in classes) - self.tuning.longest_gap_s
        dollars = jobs = 0.0
        for demand in classes:
            slots = demand.history.arrived_since(since_s)
            dollars += slots * self._mean_node_price(demand)
            # A gang takes several slots, and waits as one job.
            jobs += slots * demand.stream.jobs / demand.stream.places
        return dollars / jobs if jobs else 0.0

    def _mean_node_price(self, demand: DemandClass) -> float:
        dollars = jobs = 0.0
        for shape, amount in demand.stream.mix:
            count = amount / shape.resources.worth
            dollars += count * self._node_price(shape)
            jobs += count
        return dollars / jobs

    def _node_price(self, shape: Shape) -> float:
        """What a job's time is measured by.

        That a job tolerates spot is taken as a sign of patience, so the spot price counts. But the more jobs say
        outright that they can wait, the less patient are those that do not, and the nearer it is to the regular price.
        """
        sizes, share = self.sizes(shape), self.context.snapshot.memory.patience.share
        return sizes.node_price + share * (sizes.regular_node_price - sizes.node_price)

    def _sort_nodes(self) -> None:
        groups, draining = self.groups, self.context.snapshot.draining
        ready, is_open, is_closed = NodeState.READY, CordonState.OPEN, CordonState.CLOSED
        for node, sim_node in self.context.cluster.existing_nodes:
            if sim_node.option.group not in groups or node.name in draining or self.context.cluster.is_retired(node):
                continue
            if node.state is ready and (node.cordon is is_open or node.cordon is is_closed):
                if node.occupancy.running:
                    self.busy.append(sim_node)
                elif node.occupancy.unreadable:
                    continue  # it may not be empty, so it is no spare
                else:
                    self.empty.append(sim_node)
                if node.cordon is is_closed:
                    self.closed.add(sim_node)
            elif node.state is NodeState.ARRIVING and node.cordon is is_open:
                self.arriving.append(sim_node)


def undecided(job_group: JobGroup) -> Iterator[tuple[Job, int]]:
    """The jobs that have no result yet, oldest first, each with its number of such copies."""
    if job_group.joined:
        yield job_group.jobs[0], 1
        return
    decided = sum(job_group.decided.values())
    for job in job_group.jobs:
        if job.count > decided:
            yield job, job.count - decided
        decided = max(decided - job.count, 0)
