"""A period of the app's own record, compared for `poolcast report`.

As with Prometheus, each job stays on the size and priority that it ran on, so both autoscalers have exactly the pools
that were used. Spot's evictions are in the record, as runs that ended, so none is simulated.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from statistics import median
from typing import NamedTuple

from markupsafe import Markup

from catalog.errors import InputError
from catalog.sizes import builtin_catalog
from scaling.config.configuration import Price
from scaling.config.modes_builtin import AUTO
from scaling.model.commitments import Rental
from scaling.model.jobs import JobRun, RunningJob
from scaling.model.pools import Offering, Priority
from scaling.model.resources import MIB, Resources
from scaling.planner.wording import counted
from scaling.reports.costs import read_costs
from scaling.reports.operations.records import Records
from scaling.reports.page import render
from scaling.reports.savings.wording import Findings
from scaling.reports.view import ClusterView
from scaling.simulation.outages import OutagePattern
from scaling.simulation.replay import ReplayOutcome, simulate
from scaling.simulation.saving import BillCheck, Levers, compare
from scaling.simulation.separate_pools import added_up, shared_out
from scaling.simulation.setting import AKS_DEFAULT, AKS_SPOT, Setting, as_configured
from scaling.simulation.traces import TraceJob

# More take minutes to replay, so the period is cut to hold about this many.
MAX_RUNS = 2000
_NO_OUTAGES = OutagePattern(spot_down=0)


class _Kind(NamedTuple):
    group: str
    vm_size: str
    priority: Priority


@dataclass(frozen=True, slots=True)
class _Stay:
    """A job's or a service's time on its nodes, which for one that still runs ends now."""

    work: JobRun | RunningJob
    kind: _Kind
    resources: Resources
    nodes: int
    ended_at: datetime
    is_service: bool = False


def saving_section(view: ClusterView, records: Records) -> Markup:
    findings, problem = None, "No job ran on a known node in this period."
    try:
        findings = compare_period(view, records)
    except InputError as error:
        problem = f"This period's jobs could not be replayed: {error}"
    return Markup(render("saving_section.html", findings=findings, problem=problem))


def compare_period(view: ClusterView, records: Records) -> Findings | None:
    """`None` where no job is known to have run. Raises `InputError` for a job that cannot be replayed."""
    if not records.samples:
        return None
    start = max(records.since, records.samples[0].at)
    if len(records.runs) > MAX_RUNS:
        start = max(start, records.runs[-MAX_RUNS].ended_at)
    jobs: dict[_Kind, list[TraceJob]] = defaultdict(list)
    for number, stay in enumerate([*_ended(view, records.runs), *_running(view)]):
        if stay.ended_at > start:
            jobs[stay.kind].append(_trace_job(stay, number, start))
    if not jobs:
        return None
    span_s = (view.now - start).total_seconds()
    replays = _Replays(view, records, jobs, span_s)

    # In a dry run, something else scaled the cluster.
    replayed: dict[str, float] = defaultdict(float)
    for kind, outcome in replays.under(AKS_DEFAULT if view.settings.dry_run else AUTO).items():
        replayed[kind.group] += outcome.cost
    recorded = {each.group: each.dollars for each in read_costs(view, start).groups}
    checks = {
        f"group {name}": BillCheck(recorded=recorded.get(name, 0), replayed=replayed[name])
        for name in {**recorded, **replayed}
    }
    count = sum(not job.service for alike in jobs.values() for job in alike)
    return Findings(
        scope=f"{counted(count, 'job')} since {start:%Y-%m-%d %H:%M}, replayed under each autoscaler.",
        span_s=span_s,
        comparison=compare(replays.total, AUTO, checks=checks),
        not_counted="Each job keeps the VM size and priority that it ran on, so gains from choosing those, or from "
        "holding or moving it for cheaper ones, are not counted.",
        price_caveat=view.price_caveat,
        remedies=[
            "A replay starts from an empty cluster, and lacks past services, scheduled minimums and jobs that named no "
            "node. A longer `--since` may come closer."
        ],
    )


class _Replays:
    def __init__(self, view: ClusterView, records: Records, jobs: dict[_Kind, list[TraceJob]], until_s: float) -> None:
        self._view, self._records, self._until_s = view, records, until_s
        self._jobs = {kind: sorted(alike, key=lambda job: job.submit_s) for kind, alike in jobs.items()}
        self._outcomes: dict[str, dict[_Kind, ReplayOutcome]] = {}

    def total(self, policy: str, _levers: Levers) -> ReplayOutcome:
        return added_up({"/".join(kind): outcome for kind, outcome in self.under(policy).items()}).total

    def under(self, policy: str) -> dict[_Kind, ReplayOutcome]:
        if policy not in self._outcomes:
            self._outcomes[policy] = {kind: self._replay(kind, policy) for kind in self._jobs}
        return self._outcomes[policy]

    def _replay(self, kind: _Kind, policy: str) -> ReplayOutcome:
        if policy == AUTO:
            policy = self._view.policy.mode_of(kind.group)
        elif kind.priority is Priority.SPOT:
            policy = AKS_SPOT
        jobs, setting = self._jobs[kind], self._setting(kind)
        return simulate(jobs, setting.world, setting.scaler(policy, jobs), until_s=self._until_s)

    def _setting(self, kind: _Kind) -> Setting:
        """The kind's group alone, with the prices that the meter has and the boot time that was seen."""
        view = self._view
        group = view.policy.groups[kind.group]
        alike = [
            pool
            for pool in view.snapshot.pools
            if (pool.offering.vm_size, pool.offering.priority) == (kind.vm_size, kind.priority)
        ]
        reserved = {pool.name: group.reserved[pool.name] for pool in alike if pool.name in group.reserved}
        busiest = max((each for each in self._jobs if each.group == kind.group), key=self._node_seconds)
        # The model knows no budget or schedule, so neither side has one.
        rules = {
            "pools": tuple(reserved),
            "template": group.template or group.pools[0],
            "reserved": reserved,
            "vm_sizes": (kind.vm_size,),
            "priorities": (kind.priority,),
            "min_nodes": group.min_nodes if kind == busiest else 0,
            "schedule": (),
            "monthly_budget": None,
        }
        groups = {kind.group: group.model_copy(update=rules)}
        cluster = view.settings.model_copy(update={"groups": groups, "teams": {}, "monthly_budget": None})
        size = view.snapshot.sizes[kind.vm_size]
        prices = {size.name: Price(regular=size.price_per_hour, spot=size.spot_price_per_hour)}
        configuration = view.configuration.model_copy(update={"prices": prices})
        catalog = builtin_catalog(view.snapshot.region).including([size])
        setting = as_configured(configuration, cluster, alike, self._jobs[kind], catalog=catalog, outages=_NO_OUTAGES)
        use = {each: self._use(each) for each in self._jobs if each.priority is Priority.REGULAR}
        world = setting.world.model_copy(
            update={"commitments": shared_out(setting.world.commitments, use).get(kind, ())}
        )
        boots = [
            each.usable_s for each in self._records.attempts if each.offering.vm_size == size.name and each.usable_s
        ]
        boot_s = max(median(boots), 1) if boots else world.sizes[0].boot_s
        sizes = tuple(each.model_copy(update={"boot_s": boot_s}) for each in world.sizes)
        return replace(
            setting, world=world.model_copy(update={"sizes": sizes, "operation_s": min(world.operation_s, boot_s)})
        )

    def _use(self, kind: _Kind) -> Rental:
        size = self._view.snapshot.sizes[kind.vm_size]
        return Rental("", size.name, size.price_per_hour, self._node_seconds(kind) / 3600)

    def _node_seconds(self, kind: _Kind) -> float:
        return sum(job.runtime_s * job.nodes for job in self._jobs[kind])


def _ended(view: ClusterView, runs: Sequence[JobRun]) -> Iterator[_Stay]:
    for run in runs:
        if run.started_at and run.vm_size:
            kind = _kind_of(view, Offering(run.vm_size, priority=run.priority or Priority.REGULAR))
            if kind:
                yield _Stay(run, kind, run.resources, run.nodes, run.ended_at)


def _running(view: ClusterView) -> Iterator[_Stay]:
    # A gang is listed on each of its nodes.
    seen: set[str] = set()
    for node in view.snapshot.nodes:
        kind = _kind_of(view, view.pool(node.pool).offering)
        for job in (*node.occupancy.running, *node.occupancy.services):
            if kind and job.id not in seen:
                seen.add(job.id)
                # A replay's services never run on spot, so one that did is replayed as a job.
                is_service = job in node.occupancy.services and kind.priority is Priority.REGULAR
                yield _Stay(job, kind, job.shape.resources, job.shape.nodes, view.now, is_service)


def _kind_of(view: ClusterView, offering: Offering) -> _Kind | None:
    """A run does not record its group. It is the first that has a pool of that size, or else may make one."""
    with_pool = [
        view.policy.group_of(pool) for pool in view.snapshot.pools if pool.offering.vm_size == offering.vm_size
    ]
    allowed = [name for name, group in view.policy.groups.items() if offering.vm_size in group.vm_sizes]
    groups = [name for name in (*with_pool, *allowed) if name and name in view.settings.groups]
    if not groups or offering.vm_size not in view.snapshot.sizes:
        return None
    return _Kind(groups[0], offering.vm_size, offering.priority)


def _trace_job(stay: _Stay, number: int, start: datetime) -> TraceJob:
    """Only its part within the period."""
    work = stay.work
    assert work.started_at is not None
    return TraceJob(
        job_id=f"{work.id}#{number}",
        submit_s=max(round(((work.submitted_at or work.started_at) - start).total_seconds()), 0),
        runtime_s=max(round((stay.ended_at - max(work.started_at, start)).total_seconds()), 1),
        nodes=stay.nodes,
        cpus=stay.resources.millicpus / 1000,
        memory_mib=stay.resources.memory_bytes / MIB,
        gpus=stay.resources.gpus,
        name=work.identity or work.name,
        user=work.user,
        time_limit_s=work.time_limit_s,
        service=stay.is_service,
        source=work.source,
    )
