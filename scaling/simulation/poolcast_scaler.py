"""Poolcast as a replay's scaler: the app's cycles and fleet step on simulated ports, when the app would run them.

The app runs each cluster's cycle on every tick. A replay leaves out those that would find nothing new. In the app, a
job that is given or returned wakes the next party within about a second, so here that happens within the tick.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from scaling.controller.cycle import CycleResult, run_cycle
from scaling.controller.inputs import ClusterConfig
from scaling.controller.ledger import MemoryLedger
from scaling.controller.ports import Ports
from scaling.controller.sharing import Neighbours, Sharing
from scaling.controller.state import State
from scaling.fleet.member import Member
from scaling.fleet.moves import has_cheap_nodes
from scaling.fleet.ports import FleetConfig, FleetPorts
from scaling.fleet.step import run_step
from scaling.model.pools import Priority
from scaling.model.reasons import ReasonCode
from scaling.simulation.board import MemoryBoard
from scaling.simulation.cloud import SimulatedCloud
from scaling.simulation.cluster import SimulatedCluster
from scaling.simulation.fleet import SimulatedFleet
from scaling.simulation.inbox import SimulatedInbox
from scaling.simulation.journal import MemoryJournal
from scaling.simulation.replay import CYCLE_S
from scaling.simulation.source import SimulatedSource, seconds_at, time_at
from scaling.simulation.traces import TraceJob
from scaling.workloads.merge import QUEUE

TEMPLATE_POOL = "template"
# How often jobs may change hands in one tick. The next goes on from there.
_MAX_ROUNDS = 4
# A waiting job with one of these is not returned merely because another cluster has changed.
_STAYS = frozenset({ReasonCode.WAITING_IS_FREE, ReasonCode.QUEUE_CLEARS, ReasonCode.NODES_ARRIVING})


class PoolcastScaler:
    steers_jobs = True

    def __init__(self, configs: Sequence[ClusterConfig], source: str, fleet_config: FleetConfig | None = None) -> None:
        """`configs` has one for each cluster. `source` names what jobs come through: kubernetes, slurm or queue."""
        self._configs, self._source, self._fleet_config = configs, source, fleet_config
        self._controllers: list[_Controller] = []
        self._dispatcher: _Dispatcher | None = None

    def act(self, fleet: SimulatedFleet) -> float | None:
        if not self._controllers:
            self._connect(fleet)
        dispatcher = self._dispatcher
        due = [each for each in self._controllers if each.is_due]
        for _ in range(_MAX_ROUNDS):
            if dispatcher:
                dispatcher.step_if_due()
                due += [each for each in self._controllers if each.is_woken and each not in due]
            for controller in due:
                if dispatcher:
                    dispatcher.cycle(controller)
                else:
                    controller.cycle(None)
            if not (dispatcher and due):
                break
            due = []
        if dispatcher and dispatcher.is_due:
            return fleet.now
        wake_s = min([each.next_cycle_s for each in self._controllers])
        return None if wake_s == math.inf else wake_s

    def why_waiting(self, job: TraceJob) -> str:
        if self._dispatcher and job.job_id in self._dispatcher.inbox.unplaced:
            return self._dispatcher.inbox.unplaced[job.job_id]
        cycles = [each.last for each in self._controllers if each.last and job.job_id in each.cluster.waiting]
        results = (result for cycle in cycles for result in cycle.decision.results)
        return next((each.reason for each in results if job.job_id in each.jobs), "the policy buys no node for it")

    def _connect(self, fleet: SimulatedFleet) -> None:
        pairs = zip(fleet.clusters, self._configs, strict=True)
        self._controllers = [_Controller(fleet, cluster, config, self._source) for cluster, config in pairs]
        if self._fleet_config:
            self._dispatcher = _Dispatcher(fleet, self._fleet_config, self._controllers)


class _Controller:
    """One cluster's cycles."""

    def __init__(self, fleet: SimulatedFleet, cluster: SimulatedCluster, config: ClusterConfig, source: str) -> None:
        self.cluster, self._config, self._state, world = cluster, config, State(), cluster.world
        # Each message asks for a cycle. A scheduler is read only at the routine ones.
        routine = None if source == QUEUE else config.policy.service_frequency
        self._routine_s = max(math.ceil((routine or timedelta(0)).total_seconds() / CYCLE_S), 1) * CYCLE_S
        template = {"vmSize": world.sizes[0].name, "count": 0}
        reserved = [(each.pool, {"vmSize": each.vm_size, "count": 0}) for each in world.reserved]
        self._cloud = SimulatedCloud(cluster, config.catalog.region, [(TEMPLATE_POOL, template), *reserved])
        self.source = SimulatedSource(
            cluster.scheduler,
            source,
            checkpoint_s=world.checkpoint_s,
            # The rules of a world file that lists clusters let an admission name a cluster and a priority, and no more.
            admits_to_sizes=all(each.site for each in world.clusters),
            fleet_jobs=fleet.jobs,
        )
        self.journal = MemoryJournal(config.policy)
        self._ports = Ports(
            aks=self._cloud,
            sources=(self.source,),
            journal=self.journal,
            now=lambda: time_at(cluster.now),
            confirm_lease=lambda: None,
        )
        self.last: CycleResult | None = None
        self._wake_s = math.inf
        self._is_called = False

    @property
    def next_cycle_s(self) -> float:
        cluster = self.cluster
        if self._is_called:
            return cluster.now
        if cluster.has_news or cluster.scheduler.steered:
            return min(math.ceil(cluster.now / self._routine_s) * self._routine_s, self._wake_s)
        return self._wake_s

    @property
    def is_due(self) -> bool:
        return self.next_cycle_s <= self.cluster.now

    @property
    def is_woken(self) -> bool:
        """A replay's rules allow one action on a node in a tick, so a cluster that has cordoned one has to wait."""
        return self._is_called and self.cluster.cordoned_s < self.cluster.now

    def share(self, ledger: MemoryLedger, others: tuple[str, ...]) -> bool:
        """Keeps the fleet's limits and the commitments with the others, if there are any. A replay has no quota."""
        policy = self._config.policy
        if not (policy.fleet or policy.shared_commitments):
            return False
        neighbours = Neighbours(
            cluster=self.cluster.name,
            resource_id=self.cluster.name,
            by_commitments=others if policy.shared_commitments else (),
            by_subscription={},
            is_in_a_fleet=True,
            fleet=policy.fleet,
        )
        self._ports = replace(self._ports, sharing=Sharing(ledger, neighbours, read_every=timedelta(0)))
        return True

    def wake(self) -> None:
        self._is_called = True

    def cycle(self, member: Member | None) -> None:
        now, state = self.cluster.now, self._state
        self.cluster.has_news = self._is_called = False
        # The cycles that the replay skipped would have found nothing new.
        state.assume_observed(time_at(now))
        self.last = run_cycle(state, self._config, replace(self._ports, fleet=member) if member else self._ports)
        requeue_at = self.last.requeue_at
        wakes = [self._cloud.next_operation_end_s, seconds_at(requeue_at) if requeue_at else None]
        if self._routine_s > CYCLE_S and not state.pools.operations and (poll := state.poll_interval(self._config)):
            wakes.append(now + poll.total_seconds())
        self._wake_s = min((wake for wake in wakes if wake is not None), default=math.inf)


class _Dispatcher:
    """The fleet's step, and who wakes whom."""

    def __init__(self, fleet: SimulatedFleet, config: FleetConfig, controllers: Sequence[_Controller]) -> None:
        self._fleet, self._config, self._board = fleet, config, MemoryBoard()
        self._controllers = {each.cluster.name: each for each in controllers}
        self.inbox = SimulatedInbox(fleet, controllers[0].source)
        self._ports = FleetPorts(
            board=self._board,
            inboxes=(self.inbox,),
            forecasts=lambda cluster: self._controllers[cluster].journal.forecasts,
            now=lambda: time_at(fleet.now),
            confirm_lease=lambda: None,
        )
        self.is_due = False
        self._ledger = MemoryLedger()
        sharing = [
            controller
            for name, controller in self._controllers.items()
            if controller.share(self._ledger, tuple(other for other in self._controllers if other != name))
        ]
        # A cluster buys nothing until it has heard of the others. A real fleet is past that when its first job comes.
        for controller in 2 * sharing:
            self.cycle(controller)

    def step_if_due(self) -> None:
        fleet, now = self._fleet, time_at(self._fleet.now)
        self._board.assume_heard(now)
        # The row of a job that has ended can wait for the next step, unless a cluster is buying for its move.
        ends_a_move = fleet.has_endings and any(row.moving_to(now) for row in self._board.assignments().values())
        is_due = self.is_due or fleet.has_news or ends_a_move
        fleet.has_news = fleet.has_endings = False
        if is_due:
            result = run_step(self._config, self._ports)
            self.is_due = result.has_more
            self._wake(result.given_to)
            if any(row.arrival and row.trail[-1].at == now for row in self._board.assignments().values()):
                # Its forecast of arrivals counts some jobs that went elsewhere.
                fleet.home.has_news = True

    def cycle(self, controller: _Controller) -> None:
        name = controller.cluster.name
        member = Member(self._config, name, self._board)
        writes = self._ledger.writes
        controller.cycle(member)
        if self._ledger.writes != writes:
            for other in self._fleet.clusters:
                other.has_news |= other is not controller.cluster
        self._wake(set())
        if member.returns:
            self.is_due = True
        if name in self._board.requoted:
            self._board.requoted.clear()
            self.is_due |= bool(self.inbox.unplaced) or bool(self._board.quotes()[name].closed_because)
            for minding in self._controllers.values():
                if minding is not controller and self._minds_quotes(minding, name):
                    minding.cluster.has_news = True

    def _wake(self, clusters: set[str]) -> None:
        for name in clusters | self._board.moves_changed_in:
            self._controllers[name].wake()
        self._board.moves_changed_in.clear()

    def _minds_quotes(self, controller: _Controller, other: str) -> bool:
        """Whether it has a job that could leave for the other before the cycle that it has asked for anyway."""
        results = controller.last.decision.results if controller.last else ()
        if any(not _STAYS.intersection(result.codes) for result in results):
            return True
        if not has_cheap_nodes(self._config, {other: self._board.quotes()[other]}):
            return False
        # Those that have a node, or one on its way, give it up only if it is a regular one.
        return any(
            any(run.job.movable for run in machine.running.values()) if machine.ready else controller.cluster.waiting
            for machine in controller.cluster.machines.values()
            if machine.market.priority is Priority.REGULAR
        )
