"""What a cluster's past cost, beside what the same pods would have cost under other policies.

No pod can move from one kind of node to another, so each kind is replayed on its own, and the results are added up.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from scaling.config.configuration import Configuration
from scaling.model.pools import Priority
from scaling.model.resources import MIB
from scaling.simulation.outages import OutagePattern, with_outages
from scaling.simulation.prometheus.groups import PastGroup, counts_over_time
from scaling.simulation.prometheus.past import PastPod
from scaling.simulation.reference import Reactive
from scaling.simulation.replay import ReplayOutcome, ReplaySample, simulate
from scaling.simulation.setting import in_world
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import World, WorldSize
from scaling.workloads.kubernetes.pods import Role

# As in a group's default configuration.
_POOLS_PER_OFFERING = 3


class Spot(NamedTuple):
    """The assumptions of a replay that may use spot nodes."""

    outages: OutagePattern
    checkpoint_s: float | None


@dataclass(frozen=True, slots=True)
class PolicyResult:
    """One policy's outcome, or the recorded one."""

    total: ReplayOutcome
    # By the name of each group.
    groups: Mapping[str, ReplayOutcome]


def recorded(groups: Sequence[PastGroup]) -> PolicyResult:
    return _added_up({group.name: _recorded(group) for group in groups})


def replayed(
    groups: Sequence[PastGroup],
    configuration: Configuration,
    policy: str,
    progress: Callable[[float], None],
    spot: Spot | None = None,
) -> PolicyResult:
    outcomes, done, pods = {}, 0, max(sum(len(group.pods) for group in groups), 1)
    for group in groups:

        def report(share: float, before: int = done, own: int = len(group.pods)) -> None:
            progress((before + share * own) / pods)

        outcomes[group.name] = _replay(group, configuration, policy, spot, report)
        done += len(group.pods)
    return _added_up(outcomes)


def could_use_spot(group: PastGroup) -> bool:
    return group.pool.offering.priority is Priority.REGULAR and group.size.spot_price_per_hour is not None


def _scored(group: PastGroup) -> Iterator[tuple[str, PastPod]]:
    """The jobs whose waits were seen, each with its id in the replay."""
    return ((_id(group, n), pod) for n, pod in enumerate(group.pods) if pod.role is Role.JOB and not pod.carried_over)


def _id(group: PastGroup, index: int) -> str:
    pod = group.pods[index]
    return f"{pod.namespace}/{pod.name}#{index}"


def _recorded(group: PastGroup) -> ReplayOutcome:
    start_s = group.period[0]
    waiting = [(pod.created_s, pod.bound_s) for _, pod in _scored(group)]
    nodes = [ReplaySample(max(at_s - start_s, 0), count, 0) for at_s, count in counts_over_time(group.spans)]
    queue = [ReplaySample(max(at_s - start_s, 0), 0, count) for at_s, count in counts_over_time(waiting)]
    outcome = ReplayOutcome(
        jobs=0,
        cost=group.node_hours * group.price_per_hour,
        floor=0,
        transit=0,
        idle=0,
        mean_wait_s=0,
        p95_wait_s=0,
        timeline=_summed([nodes, queue]),
    )
    return _with_waits(outcome, _jobs_in(group), {key: pod.running_s - pod.created_s for key, pod in _scored(group)})


def _replay(
    group: PastGroup, configuration: Configuration, policy: str, spot: Spot | None, progress: Callable[[float], None]
) -> ReplayOutcome:
    world, jobs = _world(group, spot if could_use_spot(group) else None), _trace(group)
    setting = in_world(world, configuration)
    # Nothing but a person removed the nodes of a pool that has no autoscaler.
    is_fixed = isinstance(setting.scaler(policy, jobs), Reactive) and not group.is_autoscaled
    least = group.fewest_nodes if is_fixed else group.min_nodes
    rules = {name: each.model_copy(update={"min_nodes": least}) for name, each in setting.cluster.groups.items()}
    scaler = replace(setting, cluster=setting.cluster.model_copy(update={"groups": rules})).scaler(policy, jobs)
    outcome = simulate(jobs, world, scaler, progress=progress, until_s=group.period[1] - group.period[0])
    # A pod takes as long to start on its node as it really did.
    waits = {key: outcome.waits[key] + pod.running_s - pod.bound_s for key, pod in _scored(group)}
    return _with_waits(outcome, _jobs_in(group), waits)


def _trace(group: PastGroup) -> list[TraceJob]:
    start_s = group.period[0]
    return [
        TraceJob(
            job_id=_id(group, index),
            submit_s=max(pod.created_s - start_s, 0),
            runtime_s=max(pod.ended_s - max(pod.bound_s, start_s), 1),
            cpus=pod.requests.millicpus / 1000,
            memory_mib=pod.requests.memory_bytes / MIB,
            gpus=pod.requests.gpus,
            name=pod.job_name,
            user=pod.namespace,
            service=pod.role is Role.SERVICE,
        )
        for index, pod in enumerate(group.pods)
        if pod.role is not Role.DAEMON
    ]


def _world(group: PastGroup, spot: Spot | None) -> World:
    """A pool that was on spot stays at that price. Its evictions are in the record, as pods that ended."""
    size, room, boot_s = group.size, group.room, group.boot_s
    offered = WorldSize(
        name=size.name,
        cpus=size.cpus,
        memory_mib=size.memory_mib,
        gpus=room.gpus,
        allocatable_cpus=room.millicpus / 1000,
        allocatable_memory_mib=room.memory_bytes / MIB,
        temp_disk_gib=size.temp_disk_gib,
        price_per_hour=max(group.price_per_hour, 1e-6),
        spot_price_per_hour=max(size.spot_price_per_hour or 0, 1e-6) if spot else None,
        family=size.family,
        boot_s=boot_s,
    )
    world = World(sizes=(offered,), max_nodes=group.max_nodes, max_pools=_POOLS_PER_OFFERING)
    world = world.model_copy(update={"operation_s": min(world.operation_s, boot_s)})
    if spot is None:
        return world
    world = with_outages(world, spot.outages)
    pools = _POOLS_PER_OFFERING * len(Priority) * len(world.zones)
    return world.model_copy(update={"checkpoint_s": spot.checkpoint_s, "max_pools": pools})


def _jobs_in(group: PastGroup) -> int:
    return sum(pod.role is Role.JOB for pod in group.pods)


def _with_waits(outcome: ReplayOutcome, jobs: int, waits: Mapping[str, float]) -> ReplayOutcome:
    ordered = sorted(waits.values()) or [0]
    mean_s, p95_s = sum(ordered) / len(ordered), ordered[math.ceil(0.95 * len(ordered)) - 1]
    return replace(outcome, jobs=jobs, waits=waits, mean_wait_s=mean_s, p95_wait_s=p95_s)


def _added_up(groups: Mapping[str, ReplayOutcome]) -> PolicyResult:
    parts = groups.values()
    names = ("cost", "floor", "transit", "idle", "lost", "refusals", "jobs_evicted")
    sums: dict[str, Any] = {name: sum(getattr(each, name) for each in parts) for name in names}
    total = replace(next(iter(parts)), timeline=_summed(each.timeline for each in parts), **sums)
    waits = {f"{name}/{key}": wait for name, each in groups.items() for key, wait in each.waits.items()}
    return PolicyResult(_with_waits(total, sum(each.jobs for each in parts), waits), groups)


def _summed(timelines: Iterable[Sequence[ReplaySample]]) -> tuple[ReplaySample, ...]:
    changes: dict[float, list[int]] = defaultdict(lambda: [0, 0])
    for timeline in timelines:
        for before, sample in pairwise([ReplaySample(0, 0, 0), *timeline]):
            changes[sample.at_s][0] += sample.nodes - before.nodes
            changes[sample.at_s][1] += sample.waiting - before.waiting
    summed, nodes, waiting = [], 0, 0
    for at_s, (more_nodes, more_waiting) in sorted(changes.items()):
        nodes, waiting = nodes + more_nodes, waiting + more_waiting
        summed.append(ReplaySample(at_s, nodes, waiting))
    return tuple(summed)
