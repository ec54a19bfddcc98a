"""A replay's cluster: machines that boot, are refused or are evicted as its world says, their bill, and the event log.

Which job runs where is left to the scheduler.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from scaling.model.commitments import Rental
from scaling.model.nodes import CordonState
from scaling.model.placement import Destination
from scaling.model.pools import Priority
from scaling.simulation.billing import Billing
from scaling.simulation.outages import Timetable
from scaling.simulation.scheduler import Run, Scheduler, SchedulerNode, Steer
from scaling.simulation.traces.jobs import TraceJob
from scaling.simulation.world import OutageDomain, World, WorldSize, need_of

Event = dict[str, object]

_CORDON_EVENTS = {CordonState.OPEN: "open", CordonState.AVOIDED: "avoid", CordonState.CLOSED: "close"}


@dataclass(eq=False, slots=True, kw_only=True)
class SimulatedMachine(SchedulerNode):
    requested_s: float
    ready_s: float
    market: OutageDomain
    price_per_hour: float
    # What it is billed under.
    account: Rental | None = None


class LostMachine(NamedTuple):
    """A machine that was evicted, or whose request was refused."""

    at_s: float
    machine: SimulatedMachine
    refused: bool


@dataclass(frozen=True, slots=True)
class Books:
    """What the clusters of one replay share."""

    billing: Billing
    log: Callable[[Event], None] = lambda _event: None
    node_numbers: Iterator[int] = field(default_factory=lambda: count(1))
    serial: Iterator[int] = field(default_factory=count)


class SimulatedCluster:
    """Holds only the past and the present. Jobs are handed to its scheduler as they are submitted."""

    def __init__(self, world: World, books: Books) -> None:
        """`world` is one of `World.by_cluster`."""
        self.world, self.name, self._books, self.billing = world, world.home or "", books, books.billing
        self._region = world.clusters[0].region if world.clusters else ""
        self.scheduler = Scheduler(self._record_cordon, self._record_steering, move_s=world.move_s, serial=books.serial)
        # What events add to say which cluster they are about.
        self._named = {"cluster": self.name} if self.name else {}
        self.now = 0.0
        # Whether a job or a node has changed since a scaler last cleared this.
        self.has_news = True
        # When a node's cordon last changed.
        self.cordoned_s = -math.inf
        self.machines: dict[str, SimulatedMachine] = {}
        # By pool.
        self.busy_until: dict[str, float] = {}
        # In order, until a scaler takes them out.
        self.losses: list[LostMachine] = []
        self.refusals = self.jobs_evicted = self.moves = 0
        # By pool, when it was last asked in vain.
        self._refused_s: dict[str, float] = {}
        self._boots: list[tuple[float, int, SimulatedMachine]] = []
        # A machine that is to be refused looks like any other that is booting, until then.
        self._refusals: list[tuple[float, int, SimulatedMachine]] = []
        self._evictions: list[tuple[float, int, SimulatedMachine]] = []
        self._timetable = Timetable(world)
        self._reserved = {each.pool for each in world.reserved}
        self._serial = count()

    @property
    def waiting(self) -> dict[str, TraceJob]:
        return self.scheduler.waiting

    @property
    def next_change_s(self) -> float:
        """When a job next ends, or a machine next boots or is refused. Infinite if none ever will."""
        next_boot_s = self._boots[0][0] if self._boots else math.inf
        next_refusal_s = self._refusals[0][0] if self._refusals else math.inf
        return min(self.scheduler.next_end_s, next_boot_s, next_refusal_s)

    @property
    def next_eviction_s(self) -> float:
        while self._evictions and self._evictions[0][2].name not in self.machines:
            heapq.heappop(self._evictions)
        return self._evictions[0][0] if self._evictions else math.inf

    def advance(self, now: float) -> list[Run]:
        """Returns the runs that have ended."""
        self.now = now
        if min(self.next_change_s, self.next_eviction_s) <= now:
            self.has_news = True
        ended = self.scheduler.advance(now)
        while self.next_eviction_s <= now:
            self._evict(heapq.heappop(self._evictions)[2])
        while self._refusals and self._refusals[0][0] <= now:
            self._lose(heapq.heappop(self._refusals)[2], refused=True)
        while self._boots and self._boots[0][0] <= now:
            self.scheduler.set_ready(heapq.heappop(self._boots)[2], ready=True)
        return ended

    def schedule(self) -> list[Run]:
        """Runs the scheduler. It is for the caller to record the starts, in one order for all clusters."""
        started = self.scheduler.schedule()
        for run in started:
            self.has_news = True
            for node in run.nodes:
                was_empty = next(iter(node.running)) == run.job.job_id
                if was_empty:
                    self._bill_idleness(self.machines[node.name])
            if run.transfer_s is not None:
                self.billing.add_transfer(self.world.transfer_price * len(run.nodes))
        return started

    def request(
        self, pool: str, size: WorldSize, nodes: int, zones: Sequence[str] = (), priority: Priority = Priority.REGULAR
    ) -> list[SimulatedMachine]:
        """A request that names no zone, or several, gets the first that has nodes."""
        world, now, is_reserved = self.world, self.now, pool in self._reserved
        markets = [OutageDomain(size.family, zone, priority) for zone in zones or world.zones_of(size) or (None,)]
        up = [market for market in markets if is_reserved or not self._timetable.is_out(market, now)]
        market, is_spot = (up or markets)[0], priority is Priority.SPOT
        price = (is_spot and size.spot_price_per_hour) or size.price_per_hour
        # What one pool is asked for in one cycle is one request.
        if not up and self._refused_s.get(pool) != now:
            self._refused_s[pool] = now
            self.refusals += 1
        self.busy_until[pool] = now + (world.operation_s if up else world.refusal_s)
        where = {"zone": market.zone, "priority": priority.value} if world.outages or is_spot else {}
        machines = [self._add_machine(pool, size, market, price) for _ in range(nodes)]
        for machine in machines:
            if up:
                heapq.heappush(self._boots, (machine.ready_s, next(self._serial), machine))
            else:
                heapq.heappush(self._refusals, (now + world.refusal_s, next(self._serial), machine))
            if up and is_spot:
                evicted_s = self._timetable.next_outage_s(market, now)
                heapq.heappush(self._evictions, (evicted_s, next(self._serial), machine))
            self.record("request", node=machine.name, **self._named, pool=pool, vm_size=size.name, **where)
        return machines

    def delete(self, machines: Iterable[SimulatedMachine]) -> None:
        gone_s = self.now + self.world.delete_s
        for machine in machines:
            self._remove(machine)
            self.busy_until[machine.pool] = gone_s
            self._bill(machine, gone_s)
            self.record("delete", node=machine.name)

    def _add_machine(self, pool: str, size: WorldSize, market: OutageDomain, price: float) -> SimulatedMachine:
        is_spot = market.priority is Priority.SPOT
        machine = SimulatedMachine(
            # As in a scale set, names sort by age.
            name=f"n{next(self._books.node_numbers):07d}",
            pool=pool,
            vm_size=size.name,
            capacity=size.capacity,
            disk_gib=size.temp_disk_gib,
            is_spot=is_spot,
            requested_s=self.now,
            ready_s=self.now + size.boot_s,
            market=market,
            price_per_hour=price,
            account=self.billing.account_for(Rental(self._region, size.name, price, 1, pool), is_spot=is_spot),
        )
        self.machines[machine.name] = machine
        self.scheduler.add(machine)
        return machine

    def _remove(self, machine: SimulatedMachine) -> None:
        self.scheduler.remove(machine)
        del self.machines[machine.name]

    def _evict(self, machine: SimulatedMachine) -> None:
        checkpoint_s = self.world.checkpoint_s
        for run in list(machine.running.values()):
            ran_s = run.progress_s(self.now)
            saved_s = ran_s // checkpoint_s * checkpoint_s if checkpoint_s else 0
            for member in (self.machines[node.name] for node in run.nodes):
                self.billing.bill(member.account).lost += (ran_s - saved_s) * _share_price(run.job, member) / 3600
            self.jobs_evicted += 1
            self.scheduler.requeue(run, saved_s)
        self._bill(machine, self.now)
        self._lose(machine, refused=False)

    def _lose(self, machine: SimulatedMachine, *, refused: bool) -> None:
        self._remove(machine)
        self.losses.append(LostMachine(self.now, machine, refused))
        self.record("refuse" if refused else "evict", node=machine.name)

    def _bill(self, machine: SimulatedMachine, gone_s: float) -> None:
        bill, per_second = self.billing.bill(machine.account), machine.price_per_hour / 3600
        self.billing.add_use(machine.account, machine.requested_s, gone_s)
        bill.total += (gone_s - machine.requested_s) * per_second
        bill.transit += (gone_s - self.now + min(machine.ready_s, self.now) - machine.requested_s) * per_second
        self._bill_idleness(machine)

    def _bill_idleness(self, machine: SimulatedMachine) -> None:
        idle_s = max(self.now - (machine.last_busy_s or machine.ready_s), 0)
        self.billing.bill(machine.account).idle += idle_s * machine.price_per_hour / 3600

    def _record_cordon(self, node: SchedulerNode, cordon: CordonState) -> None:
        """To the log, a node that is marked for deletion is still just closed."""
        self.cordoned_s = self.now
        if CordonState.DELETING not in (node.cordon, cordon):
            self.record(_CORDON_EVENTS[cordon], node=node.name)

    def _record_steering(self, steer: Steer, job_id: str, destination: Destination | None) -> None:
        self.moves += steer == "move"
        where = {} if steer == "hold" else dict(self._named)
        if destination is not None:
            if destination.cluster:
                where["cluster"] = destination.cluster
            where["priority"] = destination.priority.value
            if destination.vm_size:
                where["vm_size"] = destination.vm_size
        self.record(steer, job=job_id, **where)

    def record(self, event: str, **details: object) -> None:
        self._books.log({"t": int(self.now) if self.now == int(self.now) else self.now, "event": event, **details})


def _share_price(job: TraceJob, machine: SimulatedMachine) -> float:
    """The hourly price of the share that a job takes of a node, by the resource that it takes most of."""
    shares = (need / room for need, room in zip(need_of(job), machine.capacity, strict=True) if room)
    return machine.price_per_hour * max(shares)
