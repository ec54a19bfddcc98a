"""What accepted operations do to pools and machines as time passes."""

import itertools
import string
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Literal

from scaling.sandbox.aks.admission import EARLIER_VERSION, KUBERNETES_VERSION, LATER_NODE_IMAGE
from scaling.sandbox.aks.errors import ArmFailure, provisioning_failure
from scaling.sandbox.aks.model import AgentPool, ArmOperation, Cause, Json, MachineChange, PoolMachine
from scaling.sandbox.aks.settings import Quirks, Timings
from scaling.sandbox.aks.supply import RegionSupply
from scaling.sandbox.aks.timeline import EventQueue

LOG_LENGTH = 100_000
_BASE_36 = string.digits + string.ascii_lowercase


class Operations:
    """Runs what `admission` has let through. A pool has at most one operation, and so at most one next step."""

    def __init__(self, start: datetime, quirks: Quirks, timings: Timings) -> None:
        self.quirks = quirks
        self.timings = timings
        self.timeline = EventQueue(start)
        self.supply = RegionSupply()
        self.by_id: OrderedDict[str, ArmOperation] = OrderedDict()
        self.changes: deque[MachineChange] = deque(maxlen=LOG_LENGTH)
        self._serials = itertools.count(1)

    def seed(self, pool: AgentPool) -> None:
        """Add a pool that has long been there, whatever the supply."""
        self._register(pool)
        if self.quirks.stale_versions and pool.properties["orchestratorVersion"] == KUBERNETES_VERSION:
            pool.stated_version = EARLIER_VERSION
        zones: list[str | None] = [*(pool.zones or pool.size.zones)] or [None]
        for index in range(pool.count):
            self._add_machine(pool, zones[index % len(zones)], "seed").joined = True

    def put(self, wanted: AgentPool) -> ArmOperation:
        pool = wanted.cluster.pools.get(wanted.name)
        if pool is None:
            self._register(wanted)
            return self.scale(wanted, "Creating", "put")
        state = "Updating" if wanted.count == pool.count else "Scaling"
        resumes_upgrade = wanted.properties["orchestratorVersion"] == pool.stated_version
        rolls_back = wanted.properties["nodeImageVersion"] != pool.properties["nodeImageVersion"]
        pool.properties, pool.stated_version = wanted.properties, None
        if resumes_upgrade or rolls_back or pool.next_image:
            return self._resume_upgrade(pool, "resumed_upgrade")
        return self.scale(pool, state, "put")

    def edit(self, pool: AgentPool, properties: Json) -> None:
        pool.properties, pool.etag = properties, self._new_id()

    def scale(self, pool: AgentPool, state: str, cause: Cause) -> ArmOperation:
        """Bring the machines to the pool's count."""
        if pool.next_image:
            return self._resume_upgrade(pool, "upgrade")

        def work() -> None:
            # A scale set gives up its newest instances, whatever runs on them.
            surplus = list(pool.machines.values())[pool.count :]
            for machine in list(pool.machines.values())[: pool.count]:
                if not machine.allocated:
                    self.remove_machine(pool, machine, cause)
            missing = pool.count - (len(pool.machines) - len(surplus))
            for machine in surplus:
                machine.deleting = True
            failure = self._allocate(pool, missing, cause) if missing else None

            def end() -> None:
                for machine in surplus:
                    self.remove_machine(pool, machine, cause)
                self._end(pool, failure)

            timings = self.timings
            takes = timings.scale if missing else timings.delete if surplus else timings.update
            self._then(pool, timings.failure if failure else takes, end)

        return self._begin(pool, state, work)

    def delete_machines(self, pool: AgentPool, machines: Sequence[PoolMachine]) -> ArmOperation:
        earlier_failure = pool.failure

        def work() -> None:
            for machine in machines:
                machine.deleting = True
            self._then(pool, self.timings.delete, end)

        def end() -> None:
            if pool.sabotage.ignored_deletions:
                pool.sabotage.ignored_deletions -= 1
            else:
                removed = sum(self.remove_machine(pool, machine, "delete_machines") for machine in machines)
                if self.quirks.delete_lowers_count:
                    pool.properties["count"] = max(0, pool.count - removed)
            self._end(pool)
            if earlier_failure and not self.quirks.delete_clears_failure:
                pool.state, pool.failure = "Failed", earlier_failure

        return self._begin(pool, "DeletingMachines", work)

    def delete_pool(self, pool: AgentPool) -> ArmOperation:
        def work() -> None:
            for machine in pool.machines.values():
                machine.deleting = True
            self._then(pool, self.timings.delete, end)

        def end() -> None:
            for machine in list(pool.machines.values()):
                self.remove_machine(pool, machine, "delete_pool")
            pool.properties["count"] = 0
            self._end(pool)
            del pool.cluster.pools[pool.name]

        return self._begin(pool, "Deleting", work)

    def upgrade(self, pool: AgentPool) -> ArmOperation:
        if pool.next_image:
            return self._resume_upgrade(pool, "upgrade")

        def work() -> None:
            surge = [self._boot_machine(pool, zone, "upgrade") for zone in self.supply.place(pool, 1)]

            def end() -> None:
                for machine in surge:
                    self.remove_machine(pool, machine, "upgrade")
                self._end(pool)

            self._then(pool, self.timings.upgrade, end)

        return self._begin(pool, "Upgrading", work)

    def fail_image_upgrade(self, pool: AgentPool, stage: Literal["surge", "drain"], *, fails_cluster: bool) -> None:
        """Begin a node-image upgrade, which fails after `Timings.failure`. The surge machine of a drain stays."""

        def work() -> None:
            failure = self.supply.shortage(pool)
            if stage == "drain":
                failure = ArmFailure("UpgradeFailed", "Draining a node timed out.")
                for zone in self.supply.place(pool, 1):
                    self._boot_machine(pool, zone, "upgrade")

            def end() -> None:
                if fails_cluster:
                    pool.cluster.provisioning_state = "Failed"
                self._end(pool, failure)

            self._then(pool, self.timings.failure, end)

        pool.next_image = LATER_NODE_IMAGE
        self._begin(pool, "UpgradingNodeImageVersion", work)

    def _resume_upgrade(self, pool: AgentPool, cause: Cause) -> ArmOperation:
        """Drain and replace every machine, whatever runs on it."""

        def work() -> None:
            for machine in list(pool.machines.values()):
                self.remove_machine(pool, machine, cause)
            failure = self._allocate(pool, pool.count, cause) if pool.count else None

            def end() -> None:
                if not failure:
                    pool.properties["nodeImageVersion"] = pool.next_image or pool.properties["nodeImageVersion"]
                    pool.next_image = None
                self._end(pool, failure)

            self._then(pool, self.timings.upgrade, end)

        return self._begin(pool, "Upgrading", work)

    def abort(self, pool: AgentPool) -> ArmOperation:
        """Stop the running operation where it is. Returns the abort's own operation."""
        self._end(pool, cancelled=True)
        operation = self._new_operation()
        operation.status, operation.ended_at = "Succeeded", self.timeline.now
        return operation

    def evict(self, pool: AgentPool, machine: PoolMachine, notice: timedelta) -> None:
        def take_away() -> None:
            if not self.remove_machine(pool, machine, "eviction"):
                return
            if pool.properties["scaleSetEvictionPolicy"] == "Deallocate":
                # It stays in the list and in the count, stopped and unbilled.
                machine.allocated = machine.joined = False
                pool.machines[machine.name] = machine
            elif self.quirks.eviction_lowers_count:
                pool.properties["count"] = max(0, pool.count - 1)
                pool.etag = self._new_id()

        machine.evicted_at = machine.evicted_at or self.timeline.now + notice
        self.timeline.after(notice, take_away)
        self.timeline.advance(self.timeline.now)

    def reconcile(self, pool: AgentPool) -> None:
        """Deliver what the count still promises, if any of it can be had by now."""
        missing = pool.count - pool.allocated
        if pool.operation or missing <= 0:
            return
        if self.supply.place(pool, missing) and not self.supply.refusal(pool, missing, self.quirks.quota_code):
            self.scale(pool, "Updating", "reconcile")
        else:
            self._plan_reconcile(pool)

    def remove_machine(self, pool: AgentPool, machine: PoolMachine, cause: Cause) -> bool:
        """False if it had gone already, as when an eviction overtakes a deletion."""
        if pool.machines.pop(machine.name, None) is None:
            return False
        if machine.boot:
            machine.boot.cancelled = True
        if machine.allocated:
            self.supply.take(pool, machine.zone, -1)
            self._log("deleted", cause, pool, machine)
        return True

    def _begin(self, pool: AgentPool, state: str, work: Callable[[], None]) -> ArmOperation:
        if pool.operation:
            self._end(pool, provisioning_failure("AKSOperationPreempted"), cancelled=True)
        self._cancel_next_step(pool)
        operation = pool.operation = self._new_operation()
        pool.state, pool.failure, pool.etag = state, None, self._new_id()
        sabotage = pool.sabotage
        if sabotage.hang:
            sabotage.hang = False
            if sabotage.hang_for is not None:
                self._then(pool, sabotage.hang_for, work)
        elif failure := sabotage.failure:
            sabotage.failure = None
            self._then(pool, self.timings.failure, lambda: self._end(pool, failure))
        else:
            work()
        return operation

    def _end(self, pool: AgentPool, failure: ArmFailure | None = None, *, cancelled: bool = False) -> None:
        operation = pool.operation
        assert operation is not None
        operation.status = "Canceled" if cancelled else "Failed" if failure else "Succeeded"
        operation.ended_at, operation.failure = self.timeline.now, failure
        pool.operation, pool.state, pool.failure, pool.etag = None, operation.status, failure, self._new_id()
        for machine in pool.machines.values():
            machine.deleting = False
        self._plan_reconcile(pool)

    def _plan_reconcile(self, pool: AgentPool) -> None:
        self._cancel_next_step(pool)
        if self.timings.reconcile and pool.count > pool.allocated:
            self._then(pool, self.timings.reconcile, lambda: self.reconcile(pool))

    def _then(self, pool: AgentPool, delay: timedelta, step: Callable[[], None]) -> None:
        pool.next_step = self.timeline.after(delay, step)

    def _cancel_next_step(self, pool: AgentPool) -> None:
        if pool.next_step:
            pool.next_step.cancelled = True

    def _allocate(self, pool: AgentPool, wanted: int, cause: Cause) -> ArmFailure | None:
        # Quota may have gone to another pool while this operation hung.
        failure = self.supply.refusal(pool, wanted, self.quirks.quota_code)
        zones = [] if failure else self.supply.place(pool, wanted)
        if len(zones) < wanted:
            failure = failure or self.supply.shortage(pool)
            zones = zones if self.quirks.partial_delivery else []
        for zone in zones:
            self._boot_machine(pool, zone, cause)
        if self.quirks.lists_failed_machines:
            for _ in range(wanted - len(zones)):
                self._add_machine(pool, next(iter(pool.zones), None), cause, allocated=False)
        return failure

    def _boot_machine(self, pool: AgentPool, zone: str | None, cause: Cause) -> PoolMachine:
        machine = self._add_machine(pool, zone, cause)
        if pool.sabotage.machines_never_joining:
            pool.sabotage.machines_never_joining -= 1
            return machine

        def join() -> None:
            machine.joined = True

        usual = self.timings.gpu_boot if pool.size.gpus else self.timings.boot
        machine.boot = self.timeline.after(self.timings.boot_by_size.get(pool.size.name, usual), join)
        return machine

    def _add_machine(self, pool: AgentPool, zone: str | None, cause: Cause, *, allocated: bool = True) -> PoolMachine:
        index = pool.machines_made
        pool.machines_made += 1
        suffix = "".join(_BASE_36[index // 36**place % 36] for place in reversed(range(6)))
        machine = PoolMachine(pool.scale_set + suffix, index, zone, allocated)
        pool.machines[machine.name] = machine
        if allocated:
            self.supply.take(pool, zone, 1)
            self._log("created", cause, pool, machine)
        return machine

    def _log(self, kind: Literal["created", "deleted"], cause: Cause, pool: AgentPool, machine: PoolMachine) -> None:
        where = (pool.cluster.name, pool.name, machine.name)
        self.changes.append(MachineChange(self.timeline.now, kind, cause, *where, pool.size.name, pool.priority))

    def _register(self, pool: AgentPool) -> None:
        pool.serial, pool.etag = next(self._serials), self._new_id()
        pool.cluster.pools[pool.name] = pool

    def _new_operation(self) -> ArmOperation:
        operation = ArmOperation(self._new_id(), self.timeline.now)
        self.by_id[operation.id] = operation
        if len(self.by_id) > LOG_LENGTH:
            self.by_id.popitem(last=False)
        return operation

    def _new_id(self) -> str:
        # Counted, not random, so that a seeded run repeats exactly.
        return str(uuid.UUID(int=next(self._serials)))
