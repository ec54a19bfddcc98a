"""The machines of our pools: AKS says that one exists, and the sources say whether it works and what is on it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from catalog.sizes import VmSize
from scaling.aks.documents import PoolReading
from scaling.aks.operations import Operation, Phase
from scaling.config.policy import priced
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.state.derived import Derived
from scaling.controller.state.events import (
    Event,
    MachinesDelivered,
    MachinesInDoubt,
    NodeEvicted,
    NodeNeverRegistered,
    NodesRegistered,
)
from scaling.controller.state.health import Health, symptom_of
from scaling.controller.state.learning import Shown, estimate_size, has_gpus_by_name, learn
from scaling.controller.state.node_lifecycle import Machine, NodePhase, NodeSignal
from scaling.controller.state.outbreaks import NodeFailure, Outbreaks, Scope
from scaling.model.controls import Command, Verb
from scaling.model.decision import ActionKind, Note
from scaling.model.learnt import LearntNode, learnt_for
from scaling.model.nodes import CordonState, Node, NodeState, Occupancy
from scaling.model.pools import Offering, Pool, Priority
from scaling.model.records import Attempt
from scaling.workloads.source import NodeReport

# How long a pool has had no node when what was learnt of it becomes stale.
_STALE_AFTER = timedelta(hours=24)
_NODES_TO_LEARN_FROM = 10
_EMPTY = Occupancy()


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingRegistration:
    """The machines that a scale-up of ours brought, followed until they are usable."""

    attempt: Attempt
    machines: tuple[str, ...]


@dataclass(slots=True, kw_only=True)
class Nodes:
    machines: dict[str, Machine] = field(default_factory=dict)
    deliveries: list[PendingRegistration] = field(default_factory=list)
    # By pool.
    learnt_nodes: dict[str, LearntNode] = field(default_factory=dict)
    # By such a pool: since when it has had no node that could confirm what was learnt.
    empty_since: dict[str, datetime] = field(default_factory=dict)
    outbreaks: Outbreaks = field(default_factory=Outbreaks)
    # As of the last `sync`: each machine as the planner takes it, and the report that this came from.
    described: Derived[dict[str, Node]] = field(default_factory=dict)
    reports: Derived[dict[str, NodeReport | None]] = field(default_factory=dict)
    next_deadline: Derived[datetime | None] = None

    @property
    def ignored(self) -> frozenset[str]:
        return frozenset([name for name, machine in self.machines.items() if machine.ignored])

    @property
    def draining(self) -> frozenset[str]:
        return frozenset([name for name, machine in self.machines.items() if machine.draining])

    @property
    def deleting(self) -> list[str]:
        """Each is stored as such before its last check, so a job announced before this is read can avoid them all."""
        return sorted(name for name, machine in self.machines.items() if machine.cordon is CordonState.DELETING)

    def obey(self, command: Command) -> None:
        # After a lost state no machine is known yet. The next `sync` finds its pool, or forgets it.
        machine = self.machines.setdefault(command.subject, Machine(pool="", first_seen_at=command.at))
        if command.verb in (Verb.DRAIN, Verb.UNDRAIN):
            machine.draining = command.verb is Verb.DRAIN
        else:
            machine.ignored = command.verb is Verb.IGNORE

    def forget_allocatable(self, vm_size: str) -> None:
        """That of one size, or of all."""
        self.learnt_nodes = {
            pool: each for pool, each in self.learnt_nodes.items() if vm_size.lower() not in ("", each.vm_size.lower())
        }

    def set_cordon(self, name: str, cordon: CordonState, now: datetime) -> None:
        machine = self.machines[name]
        machine.cordon = cordon
        if cordon is not CordonState.DELETING:
            machine.closed_at = now if cordon is CordonState.CLOSED else None
        self.described.pop(name, None)

    def restart_settling(self, name: str, now: datetime) -> None:
        """Evicted pods take time to go, and the node settles anew before they are asked again."""
        self.machines[name].closed_at = now
        self.described.pop(name, None)

    def take_delivery(self, delivery: MachinesDelivered) -> None:
        if delivery.attempt:
            self.deliveries.append(PendingRegistration(attempt=delivery.attempt, machines=delivery.machines))
        for machine in filter(None, map(self.machines.get, delivery.machines)):
            machine.signal(NodeSignal.ALIVE, machine.first_seen_at)

    def take_doubt(self, doubt: MachinesInDoubt, now: datetime) -> None:
        for name in doubt.machines:
            machine = self.machines.setdefault(name, Machine(pool=doubt.pool, first_seen_at=now))
            machine.signal(NodeSignal.OPERATION_FAILED, now)

    def sync(
        self,
        readings: Mapping[str, PoolReading],
        operations: Mapping[str, Operation],
        seen: Observation,
        config: ClusterConfig,
        observed_since: datetime | None,
    ) -> list[Event]:
        happened = list(self._forget_the_departed(readings, config))
        self.next_deadline = None
        for name, reading in readings.items():
            if reading.machines and (group := config.policy.group_of(reading.pool)):
                happened += self._sync_pool(reading, group, operations.get(name), seen, config)
            if not config.catalog.get(reading.pool.offering.vm_size) and config.policy.group_of(reading.pool):
                happened.append(self._note_on_unknown_size(reading.pool, config))
        happened += [
            Note(job.id, f"has started on {node.name}, which AKS is deleting; submit it again")
            for operation in operations.values()
            for node in filter(None, map(self.described.get, operation.nodes))
            if operation.kind is ActionKind.REMOVE and operation.phase is not Phase.INTENDED
            for job in node.occupancy.running
        ]
        if self.outbreaks.breakers and not seen.workloads.failures:
            self.outbreaks.review(self._machines_by_scope(readings, config), seen.now)
        if seen.is_final:
            happened += self._notes_on_suspects()
        happened += self._time_registrations(seen.now, observed_since)
        self._age_what_was_learnt(readings, seen.now)
        return happened

    def _machines_by_scope(
        self, readings: Mapping[str, PoolReading], config: ClusterConfig
    ) -> dict[Scope, dict[str, Machine]]:
        machines: dict[Scope, dict[str, Machine]] = defaultdict(dict)
        for reading in readings.values():
            known = {name: self.machines[name] for name in reading.machines if name in self.machines}
            machines[_scope_of(reading.pool, config)].update(known)
        return machines

    def _notes_on_suspects(self) -> Iterator[Note]:
        for name, machine in self.machines.items():
            if machine.health and machine.health.suspected and not machine.health.fault:
                yield Note(name, f"{machine.health.suspected}; the app would close and replace it if that lasts")

    def _note_on_unknown_size(self, pool: Pool, config: ClusterConfig) -> Note:
        effect = "it cannot grow"
        if size := estimate_size(pool, self.learnt_nodes):
            size = priced(size, config.prices)
            price = f"${pool.offering.price_per_hour(size):.2f} an hour"
            if pool.offering.price_source(size).is_unknown:
                effect = f"its price is unknown, and limits and totals count a guess of {price}"
            else:
                effect = f"it is taken to cost {price}"
        advice = "describe the size under `sizes:` in the configuration"
        return Note(pool.name, f"is a pool of {pool.offering.vm_size}, which the catalog lacks, so {effect}; {advice}")

    def _sync_pool(
        self, reading: PoolReading, group: str, operation: Operation | None, seen: Observation, config: ClusterConfig
    ) -> Iterator[Event]:
        report_on, described, reports, ready = seen.workloads.node, self.described, self.reports, NodeState.READY
        changed = []
        for name in reading.machines:
            report, node = report_on(name, group), described.get(name)
            # A ready node with no symptom has no deadline, and changes only with its report.
            if node is None or node.state is not ready or reports[name] is not report or (report and report.symptom):
                reports[name] = report
                changed.append(name)
        if not changed:
            return
        size = config.catalog.get(reading.pool.offering.vm_size)
        gpus = size.gpus if size else int(has_gpus_by_name(reading.pool.offering.vm_size))
        is_scheduled = seen.workloads.is_scheduled(group)
        scale_up = operation if operation and operation.kind is ActionKind.SCALE_UP else None
        for name in changed:
            machine = self.machines.get(name)
            if machine is None:
                machine = self.machines[name] = _first_seen(reading, reports[name], seen.now, config)
            machine.pool = reading.pool.name
            is_in_flight = scale_up is not None and name not in scale_up.machines_before
            if not machine.bought and scale_up and is_in_flight:
                machine.bought = scale_up.decision_id is not None
            elif not machine.bought:
                machine.bought = any(name in each.machines for each in self.deliveries)
            _take_cordon(machine, reports[name], seen, config.policy.timing.join_deadline)
            if reading.pool.offering.priority is Priority.SPOT and (report := reports[name]):
                yield from _follow_spot(name, machine, report, reading.pool.offering, seen.now)
            if not seen.workloads.failures:
                usable = _is_usable(machine, reports[name], gpus, is_scheduled=is_scheduled, is_in_flight=is_in_flight)
                if _advance(machine, usable, reports[name] is not None, seen.now, config.policy.timing.join_deadline):
                    yield NodeNeverRegistered(reading.pool)
                    self._count_if_without_gpus(name, reading.pool, config, seen.now)
                self._check_health(name, reading.pool, size, seen, config)
            described[name] = self._describe(name, machine, seen, config.policy.timing.join_deadline)
        if not seen.workloads.failures:
            self._learn(reading, group, size, seen.now - config.policy.timing.join_deadline)

    def _count_if_without_gpus(self, name: str, pool: Pool, config: ClusterConfig, now: datetime) -> None:
        """A machine that joined, and was given up all the same, is how a bad driver mostly shows."""
        report = self.reports[name]
        if report and report.ready:
            failure = NodeFailure(
                self.machines[name].first_seen_at, now, "never showed its GPUs", pool.offering.vm_size
            )
            self.outbreaks.take_failure(_scope_of(pool, config), name, failure)

    def _check_health(
        self, name: str, pool: Pool, size: VmSize | None, seen: Observation, config: ClusterConfig
    ) -> None:
        """A node that is starting has until its join deadline, and one that is silent shows only stale conditions."""
        machine, report = self.machines[name], self.reports[name]
        if report is None or not (report.symptom or report.whole_gpus or machine.health):
            return
        if not (report.ready and machine.was_usable):
            if machine.health:
                machine.health.time_symptom(None, seen.now)
            return
        symptom = symptom_of(report, size)
        if symptom and machine.health is None:
            machine.health = Health()
        # One reading cannot tell a lost GPU from a plugin's restart. It is enough only to say which empty node goes.
        waits_are_over = seen.is_final and not report.occupancy.running
        if machine.health and machine.health.observe(symptom, seen.now, waits_are_over=waits_are_over):
            occupancy = report.occupancy
            if symptom and symptom.may_come_from_a_job and (occupancy.running or occupancy.services or occupancy.stuck):
                return
            failure = NodeFailure(machine.first_seen_at, seen.now, machine.health.text, pool.offering.vm_size)
            self.outbreaks.take_failure(_scope_of(pool, config), name, failure)

    def _describe(self, name: str, machine: Machine, seen: Observation, join_deadline: timedelta) -> Node:
        report, deadline = self.reports[name], machine.deadline(join_deadline)
        self._wake_at(deadline, seen.now)
        is_cut_short = seen.is_final and not machine.evicted
        state = machine.state(is_overdue=deadline is not None and (is_cut_short or deadline <= seen.now))
        fault = None
        if machine.health:
            self._wake_at(machine.health.deadline, seen.now)
            fault = machine.health.fault
        if fault and state in (NodeState.READY, NodeState.UNREADY):
            state = NodeState.UNHEALTHY
        occupancy, profile = (report.occupancy, report.profile) if report else (_EMPTY, None)
        if state is NodeState.ARRIVING and report:
            # Until it has arrived, a node's own figures and taints are not those that it will have.
            occupancy, profile = replace(occupancy, free=None), None
        return Node(
            name=name,
            pool=machine.pool,
            state=state,
            cordon=CordonState.OPEN if machine.cordon is CordonState.AVOIDED else machine.cordon,
            avoided=machine.cordon is CordonState.AVOIDED,
            closed_at=machine.closed_at,
            requested_at=None if seen.is_final else machine.first_seen_at,
            occupancy=occupancy,
            profile=profile,
            doubtful=machine.doubtful,
            fault=fault,
        )

    def _wake_at(self, deadline: datetime | None, now: datetime) -> None:
        if deadline and deadline > now:
            self.next_deadline = min(deadline, self.next_deadline or deadline)

    def _learn(self, reading: PoolReading, group: str, size: VmSize | None, settled_by: datetime) -> None:
        """Machines are listed in order of age. Agents go on labelling a node for minutes after it is ready."""
        new: list[Shown] = []
        settled: list[Shown] = []
        for name in reversed(reading.machines):
            report = self.reports[name]
            if not (report and report.allocatable):
                continue
            if self.described[name].state is NodeState.READY and self.machines[name].is_sound:
                is_settled = (report.joined_at or self.machines[name].first_seen_at) <= settled_by
                (settled if is_settled else new).append((report.allocatable, report.profile))
                if len(settled) + len(new) == _NODES_TO_LEARN_FROM:
                    break
        if settled or new:
            pool = reading.pool
            still_to_come = None if settled else learnt_for(pool, group, self.learnt_nodes)
            learnt = learn(pool, group, size, settled or new, still_to_come)
            if learnt != self.learnt_nodes.get(pool.name):
                self.learnt_nodes[pool.name] = learnt

    def _age_what_was_learnt(self, readings: Mapping[str, PoolReading], now: datetime) -> None:
        learnt = {pool: node for pool, node in self.learnt_nodes.items() if pool in readings}
        empty = [pool for pool, node in learnt.items() if not (node.stale or readings[pool].machines)]
        self.empty_since = {pool: self.empty_since.get(pool, now) for pool in empty}
        for pool in empty:
            if now - self.empty_since[pool] >= _STALE_AFTER:
                learnt[pool] = replace(learnt[pool], stale=True)
                del self.empty_since[pool]
        self.learnt_nodes = learnt

    def _forget_the_departed(self, readings: Mapping[str, PoolReading], config: ClusterConfig) -> Iterator[Event]:
        departed = set(self.machines).difference(*[reading.machines for reading in readings.values()])
        for name in sorted(departed):
            machine = self.machines.pop(name)
            self.described.pop(name, None)
            self.reports.pop(name, None)
            reading = readings.get(machine.pool)
            if reading and self.outbreaks.breakers:
                self.outbreaks.take_departure(_scope_of(reading.pool, config), machine)
            is_spot = reading and reading.machines_read_at and reading.pool.offering.priority is Priority.SPOT
            was_there = machine.was_usable or any(name in each.machines for each in self.deliveries)
            if reading and is_spot and was_there and machine.cordon is not CordonState.DELETING and not machine.evicted:
                yield NodeEvicted(reading.pool.offering, machine.first_seen_at, machine.jobs)
                yield Note(name, f"was evicted by Azure: it was a {reading.pool.offering}")

    def running_jobs(self) -> set[str]:
        """Each by what all its attempts go by."""
        return {job.work_id or job.id for node in self.described.values() for job in node.occupancy.running}

    def _time_registrations(self, now: datetime, observed_since: datetime | None) -> Iterator[Event]:
        for pending in list(self.deliveries):
            machines = [self.machines[name] for name in pending.machines if name in self.machines]
            if not all(machine.was_usable or machine.phase is NodePhase.NEVER_READY for machine in machines):
                continue
            self.deliveries.remove(pending)
            if machines and all(machine.was_usable for machine in machines):
                attempt = pending.attempt
                was_observed = observed_since is None or observed_since <= attempt.requested_at
                was_observed &= attempt.operation_s is not None
                usable_s = (now - attempt.requested_at).total_seconds() if was_observed else None
                yield replace(attempt, usable_s=usable_s)
                yield NodesRegistered(attempt.offering, usable_s)


def _scope_of(pool: Pool, config: ClusterConfig) -> Scope:
    size = config.catalog.get(pool.offering.vm_size)
    has_gpus = bool(size.gpus) if size else has_gpus_by_name(pool.offering.vm_size)
    return Scope(config.policy.group_of(pool) or "", has_gpus, pool.offering.vm_size)


def _first_seen(reading: PoolReading, report: NodeReport | None, now: datetime, config: ClusterConfig) -> Machine:
    machine = Machine(pool=reading.pool.name, first_seen_at=now)
    if report and not (report.ready or reading.is_busy):
        joined_at = report.joined_at
        if joined_at is not None and now - joined_at >= config.policy.timing.join_deadline:
            machine.signal(NodeSignal.JOINED_LONG_AGO, now)
    return machine


def _follow_spot(name: str, machine: Machine, report: NodeReport, offering: Offering, now: datetime) -> Iterator[Event]:
    is_news = report.eviction_notice and not machine.evicted
    if is_news or (report.ready and not report.occupancy.unreadable):
        machine.jobs = {job.work_id or job.id: job.started_at for job in report.occupancy.running}
        machine.evicted = is_news
    if is_news:
        machine.signal(NodeSignal.EVICTION_NOTICE, now)
        yield NodeEvicted(offering, machine.first_seen_at, machine.jobs)
        yield Note(name, f"is about to be evicted by Azure: it is a {offering}")


def _take_cordon(machine: Machine, report: NodeReport | None, seen: Observation, join_deadline: timedelta) -> None:
    """A scheduler's cordon is the truth. Ours stands in where no scheduler keeps one."""
    shown, is_foreign = report.cordon if report else None, machine.cordon is CordonState.FOREIGN
    if seen.workloads.failures and (shown is None or is_foreign):
        return  # the scheduler that could not be read may be the one that has it
    machine.cordon = shown or (CordonState.OPEN if is_foreign else machine.cordon)
    # A machine that joined during an outage is still new when it is first seen, however long ago it was listed.
    is_new = machine.phase is NodePhase.REGISTERING or seen.now - machine.first_seen_at < join_deadline
    machine.turned_away = machine.cordon is CordonState.FOREIGN and (machine.turned_away or (machine.bought and is_new))
    is_closed = machine.cordon in (CordonState.CLOSED, CordonState.DELETING)
    machine.closed_at = (machine.closed_at or seen.now) if is_closed else None


def _is_usable(
    machine: Machine, report: NodeReport | None, gpus: int, *, is_scheduled: bool, is_in_flight: bool
) -> bool:
    if is_scheduled:
        return report is not None and report.ready and report.shows_gpus(gpus)
    # With no scheduler, only AKS and submitters can tell whether a machine works.
    return machine.was_usable or report is not None or not (is_in_flight or machine.doubtful)


def _advance(machine: Machine, usable: bool, is_reported: bool, now: datetime, join_deadline: timedelta) -> bool:
    """Signals what was observed. Says whether the machine has just been given up."""
    machine.signal(NodeSignal.USABLE if usable else NodeSignal.UNUSABLE, now)
    if usable:
        return False
    if is_reported:
        machine.signal(NodeSignal.ALIVE, now)
    is_late = machine.phase is NodePhase.REGISTERING and now - machine.first_seen_at >= join_deadline
    return is_late and machine.signal(NodeSignal.JOIN_DEADLINE_PASSED, now)
