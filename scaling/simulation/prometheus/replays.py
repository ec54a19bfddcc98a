"""What a cluster's past cost, beside what the same pods would have cost under other policies.

No pod can move from one kind of node to another, so each kind is replayed on its own, and the results are added up.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import NamedTuple

from catalog.errors import InputError
from catalog.sizes import BUILTIN_REGION
from scaling.config.configuration import Configuration
from scaling.model.commitments import Commitment, Rental
from scaling.model.pools import Priority
from scaling.model.resources import MIB
from scaling.simulation.billing import Billing, commitments_for_replay
from scaling.simulation.outages import OutagePattern, with_outages
from scaling.simulation.prometheus.groups import PastGroup, counts_over_time
from scaling.simulation.prometheus.past import PastPod
from scaling.simulation.replay import ReplayOutcome, ReplaySample, simulate
from scaling.simulation.saving import SPOT, BillCheck, Comparison, Levers, compare, run_name, with_only
from scaling.simulation.separate_pools import PolicyResult, added_up, shared_out, summed_timeline, with_waits
from scaling.simulation.setting import AKS_DEFAULT, in_world
from scaling.simulation.supposition import Supposition
from scaling.simulation.traces import TraceJob
from scaling.simulation.world import World, WorldSize
from scaling.workloads.kubernetes.pods import Role

# As in a group's default configuration.
_POOLS_PER_OFFERING = 3


class Spot(NamedTuple):
    """The assumptions of a replay that may use spot nodes."""

    outages: OutagePattern
    checkpoint_s: float | None


# Takes the name of a run, and gives a function that is told the share of it that is done.
Progress = Callable[[str], AbstractContextManager[Callable[[float], None]]]


@dataclass(frozen=True, slots=True)
class PastReplays:
    """Replays the groups under any policy, each only once."""

    groups: Sequence[PastGroup]
    configuration: Configuration
    spot: Spot
    progress: Progress
    supposition: Supposition = field(default_factory=Supposition)
    region: str = BUILTIN_REGION
    _results: dict[tuple[str, Levers, bool], PolicyResult] = field(default_factory=dict)

    @property
    def recorded(self) -> PolicyResult:
        return added_up({group.name: _recorded(group, self._commitments(group)) for group in self.groups})

    @property
    def model(self) -> PolicyResult:
        """The pools as they were really scaled: by the cluster autoscaler or, where they have none, not at all."""
        return self._result(AKS_DEFAULT, Levers(), keeps_fixed_pools=any(group.is_fixed for group in self.groups))

    def under(self, policy: str, levers: Levers = frozenset()) -> PolicyResult:
        return self._result(policy, levers, keeps_fixed_pools=False)

    def compared(self, policy: str, supposed: Levers) -> Comparison:
        recorded, model = self.recorded.groups, self.model.groups
        checks = {
            group.name: BillCheck(
                recorded=recorded[group.name].cost,
                replayed=model[group.name].cost,
                unrecorded=group.unregistered_hours * group.price_per_hour,
            )
            for group in self.groups
        }
        return compare(lambda name, levers: self.under(name, levers).total, policy, supposed=supposed, checks=checks)

    def _commitments(self, group: PastGroup) -> tuple[Commitment, ...]:
        in_force = commitments_for_replay(self.configuration, self.region, datetime.now(UTC))
        use = {
            each.name: Rental("", each.size.name, each.price_per_hour, each.node_hours)
            for each in self.groups
            if each.pool.offering.priority is Priority.REGULAR
        }
        return shared_out(in_force, use).get(group.name, ())

    def _result(self, policy: str, levers: Levers, *, keeps_fixed_pools: bool) -> PolicyResult:
        key = policy, levers, keeps_fixed_pools
        if key in self._results:
            return self._results[key]
        name = run_name(policy, levers)
        outcomes, done, pods = {}, 0, max(sum(len(group.pods) for group in self.groups), 1)
        with self.progress(name) as show:
            for group in self.groups:

                def report(share: float, before: int = done, own: int = len(group.pods)) -> None:
                    show((before + share * own) / pods)

                min_nodes = group.fewest_nodes if keeps_fixed_pools and group.is_fixed else group.min_nodes
                try:
                    outcomes[group.name] = self._replay(group, policy, levers, min_nodes, report)
                except InputError as error:
                    raise InputError(f"under {name}, {error}") from None
                done += len(group.pods)
        self._results[key] = added_up(outcomes)
        return self._results[key]

    def _replay(
        self, group: PastGroup, policy: str, levers: Levers, min_nodes: int, progress: Callable[[float], None]
    ) -> ReplayOutcome:
        world = _world(group, self.spot if SPOT in levers and could_use_spot(group) else None)
        jobs = with_only(self.supposition.applied(_trace(group)), levers)
        world = world.model_copy(update={"commitments": self._commitments(group)})
        setting = replace(in_world(world, self.configuration), world=world)
        rules = {
            name: each.model_copy(update={"min_nodes": min_nodes}) for name, each in setting.cluster.groups.items()
        }
        scaler = replace(setting, cluster=setting.cluster.model_copy(update={"groups": rules})).scaler(policy, jobs)
        outcome = simulate(jobs, world, scaler, progress=progress, until_s=group.period[1] - group.period[0])
        # A pod takes as long to start on its node as it really did.
        waits = {key: outcome.waits[key] + pod.running_s - pod.bound_s for key, pod in _scored(group)}
        return with_waits(outcome, _jobs_in(group), waits)


def could_use_spot(group: PastGroup) -> bool:
    return group.pool.offering.priority is Priority.REGULAR and group.size.spot_price_per_hour is not None


def _scored(group: PastGroup) -> Iterator[tuple[str, PastPod]]:
    """The jobs whose waits were seen, each with its id in the replay."""
    return ((_id(group, n), pod) for n, pod in enumerate(group.pods) if pod.role is Role.JOB and not pod.carried_over)


def _id(group: PastGroup, index: int) -> str:
    pod = group.pods[index]
    return f"{pod.namespace}/{pod.name}#{index}"


def _recorded(group: PastGroup, commitments: tuple[Commitment, ...]) -> ReplayOutcome:
    start_s = group.period[0]
    billing = Billing(_world(group, None).model_copy(update={"commitments": commitments}))
    account = billing.account_for(Rental("", group.size.name, group.price_per_hour, 1, ""), is_spot=False)
    billing.bill(account).total = group.node_hours * group.price_per_hour
    for since_s, until_s in group.spans:
        billing.add_use(account, since_s - start_s, until_s - start_s)
    waiting = [(pod.created_s, pod.bound_s) for _, pod in _scored(group)]
    nodes = [ReplaySample(max(at_s - start_s, 0), count, 0) for at_s, count in counts_over_time(group.spans)]
    queue = [ReplaySample(max(at_s - start_s, 0), 0, count) for at_s, count in counts_over_time(waiting)]
    outcome = ReplayOutcome(
        jobs=0,
        cost=billing.settled().total,
        floor=0,
        transit=0,
        idle=0,
        mean_wait_s=0,
        p95_wait_s=0,
        timeline=summed_timeline([nodes, queue]),
    )
    return with_waits(outcome, _jobs_in(group), {key: pod.running_s - pod.created_s for key, pod in _scored(group)})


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
    world = World(sizes=(offered,), max_nodes=group.max_nodes, max_pools=_POOLS_PER_OFFERING, gates_flexible_jobs=True)
    world = world.model_copy(update={"operation_s": min(world.operation_s, boot_s)})
    if spot is None:
        return world
    world = with_outages(world, spot.outages)
    pools = _POOLS_PER_OFFERING * len(Priority) * len(world.zones)
    return world.model_copy(update={"checkpoint_s": spot.checkpoint_s, "max_pools": pools})


def _jobs_in(group: PastGroup) -> int:
    return sum(pod.role is Role.JOB for pod in group.pods)
