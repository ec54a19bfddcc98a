"""The pools as AKS last showed them, and the operations on them. `aks/operations.py` has an operation's life."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from http import HTTPStatus

from catalog.sizes import Catalog
from scaling.aks.allowance import Allowance
from scaling.aks.api import AksError
from scaling.aks.documents import PoolReading
from scaling.aks.etags import EtagForm
from scaling.aks.failures import WITHDRAWN_CODE, Cause, Failure
from scaling.aks.inventory import Inventory, UnreadableInventory
from scaling.aks.operations import Operation, Phase, advance
from scaling.config.policy import Policy
from scaling.controller.inputs import ClusterConfig, Observation
from scaling.controller.state.events import (
    Event,
    NodeEvicted,
    ScaleUpFailed,
    failed,
)
from scaling.controller.state.operation_outcomes import (
    conclude,
    ended,
    lost_spot_machines,
    on_hanging,
    outcome_of,
    why_not_grown,
)
from scaling.controller.state.pool_failures import UpgradeSearch
from scaling.controller.state.pool_status import SHORTFALL_CONFIRMED_AFTER, PoolBackoff, describe_pool
from scaling.controller.state.templates import Drift
from scaling.model.capacity import cores_by_quota, subnet_key
from scaling.model.decision import ActionKind, Note
from scaling.model.pools import Pool, PoolState
from scaling.model.records import Outcome, Status
from scaling.planner.wording import lasting
from scaling.workloads.merge import Workloads

_BUSY_PAUSE = timedelta(seconds=10)
_ABORT_PAUSE = timedelta(minutes=2)
_PAUSE_AFTER_ERROR = timedelta(seconds=10)

_NO_BACKOFF = PoolBackoff()


@dataclass(slots=True, kw_only=True)
class Pools:
    inventory: Inventory | None = None
    # The pools that a reading of AKS got through before it failed.
    unfinished_reading: Mapping[str, PoolReading] = field(default_factory=dict)
    # The pools for which a write was dropped, since they were not as planned on. The next reading begins with them.
    unconfirmed: tuple[str, ...] = ()
    # By pool, which takes one at a time.
    operations: dict[str, Operation] = field(default_factory=dict)
    backoffs: dict[str, PoolBackoff] = field(default_factory=dict)
    # No call goes to AKS before this, and why.
    throttled_until: datetime | None = None
    aks_error: str | None = None
    etag_form: EtagForm = field(default_factory=EtagForm)
    drift: Drift = field(default_factory=Drift)
    # By template, its Kubernetes version if AKS has refused that for a new pool. Copies get the control plane's.
    withdrawn_versions: dict[str, str] = field(default_factory=dict)
    # The groups for which this installation has made pools that still exist.
    own_tags: tuple[str, ...] = ()

    @property
    def readings(self) -> Mapping[str, PoolReading]:
        return self.inventory.pools if self.inventory else {}

    def known(self) -> list[Pool]:
        """Those that are being made included."""
        return [each.pool for each in self.readings.values()] + [each.pool for each in self.operations.values()]

    def claim(self, groups: Iterable[str | None]) -> None:
        self.own_tags = tuple(sorted({*self.own_tags, *filter(None, groups)}))

    def halted(self, config: ClusterConfig) -> str | None:
        """Why the cluster's nodes can be neither seen nor changed, if that is so."""
        inventory = self.inventory
        if self.aks_error or inventory is None:
            return self.aks_error or "AKS has not been read yet"
        if inventory.region != config.catalog.region:
            return inventory.halted or f"the catalog of {inventory.region} is being loaded"
        return inventory.halted

    def can_confirm(self, now: datetime) -> bool:
        """Whether the subscription's allowance would let a pool be read again for a write."""
        return self.inventory is not None and not self.inventory.allowance.is_paused(now)

    def is_billing_visible(self, config: ClusterConfig) -> bool:
        """A stopped cluster is known to cost nothing. One that is halted for another reason costs an unknown amount."""
        return not self.halted(config) or bool(self.inventory and self.inventory.stopped)

    def is_stale(self, policy: Policy, oldest: datetime) -> bool:
        if self.inventory is None or self.inventory.read_at <= oldest or self.aks_error or self.operations:
            return True
        return any(each.short_since for each in self.backoffs.values()) or any(
            each.machines_read_at is None and not each.off_limits and policy.group_of(each.pool)
            for each in self.inventory.pools.values()
        )

    def describe(self, config: ClusterConfig, seen: Observation) -> tuple[Pool, ...]:
        """Each pool as the planner should see it, those that are being made included."""
        readings, operations, backoffs = self.readings, self.operations, self.backoffs
        existing = [
            describe_pool(reading, operations.get(name), backoffs.get(name), config, seen)
            for name, reading in readings.items()
        ]
        being_made = [
            replace(operation.pool, count=operation.target, state=PoolState.BUSY)
            for name, operation in operations.items()
            if name not in readings
        ]
        return (*existing, *being_made)

    def unlisted_nodes(self, reading: PoolReading, workloads: Workloads) -> list[str]:
        """Nodes that a source says are alive, that the pool's count allows for, and that AKS does not list.

        They count as machines, so that no count is written below them: if it is the list that is wrong, that would
        delete nodes under their jobs.
        """
        gap = reading.pool.count - len(reading.machines)
        if gap <= 0 or reading.is_busy or reading.pool.name in self.operations:
            return []
        return sorted(workloads.alive_in(reading.pool.name) - set(reading.machines))[:gap]

    def notes_on_unlisted(self, workloads: Workloads) -> list[Note]:
        return [
            Note(node, f"is reported to be alive, but AKS does not list it; the count of {pool} still covers it")
            for pool, pool_backoff in self.backoffs.items()
            if pool_backoff.short_since and pool in self.readings
            for node in self.unlisted_nodes(self.readings[pool], workloads)
        ]

    def cores_by_quota(self, catalog: Catalog) -> Counter[str]:
        """The vCPUs of the machines that the cluster has or is being given, and for each subnet their number."""
        machines = {
            name: (each.pool, len(each.machines) if each.machines_read_at else each.pool.count)
            for name, each in self.readings.items()
        }
        for name, operation in self.operations.items():
            if operation.kind is ActionKind.SCALE_UP:
                machines[name] = (operation.pool, operation.target)
        offerings = [(pool.offering, count) for pool, count in machines.values()]
        sizes = {offering.vm_size: size for offering, _ in offerings if (size := catalog.get(offering.vm_size))}
        used = cores_by_quota(offerings, sizes)
        for pool, count in machines.values():
            used[subnet_key(pool.subnet)] += count
        return used

    def deadlines(self) -> Iterator[datetime | None]:
        if self.unconfirmed and self.inventory:
            yield self.inventory.allowance.paused_until
        for pool_backoff in self.backoffs.values():
            yield from (pool_backoff.busy_until, pool_backoff.paused_until)
            yield pool_backoff.short_since and pool_backoff.short_since + SHORTFALL_CONFIRMED_AFTER

    # What follows from acting. The executor calls these.

    def intend(self, operation: Operation) -> None:
        self.operations[operation.pool.name] = operation
        if operation.makes_pool:
            self.claim([operation.pool.made_for])

    def withdraw(self, pools: Iterable[str]) -> None:
        """For intents that have not been sent."""
        for pool in pools:
            del self.operations[pool]

    def narrow_removal(self, pool: str, nodes: tuple[str, ...]) -> None:
        self.operations[pool] = replace(self.operations[pool], nodes=nodes)

    def accept(self, pool: str, remark: str) -> list[Event]:
        operation = self.operations[pool] = replace(self.operations[pool], phase=Phase.ACCEPTED)
        if operation.has_etag:
            self.etag_form.take_acceptance()
        return outcome_of(operation, Outcome(Status.ACCEPTED, detail=remark))

    def skip(self, pool: str, why: str) -> list[Event]:
        return outcome_of(self.operations.pop(pool), Outcome(Status.SKIPPED, detail=why))

    def take_error(self, pool: str, error: AksError, now: datetime, template: str | None = None) -> list[Event]:
        """`template` is the pool that was copied, if the write was to make one."""
        if error.may_have_landed:
            return outcome_of(self.operations[pool], Outcome(Status.INTENDED, detail=f"no clear answer: {error}"))
        operation = self.operations.pop(pool)
        happened = ended(operation, failed(error.failure), 0, now)
        if operation.has_etag:
            self.etag_form.take_error(error, now)
        if error.status == 412 and not (operation.has_etag and self.etag_form.is_exhausted):
            pass  # the pool changed under the plan, or the other form is next: reading it again is all that it takes
        elif error.status == 429 or error.failure.cause is Cause.BUSY:
            self._backoff(pool).busy_until = now + (error.retry_after or _BUSY_PAUSE)
        elif error.failure.cause is Cause.VERSION_WITHDRAWN and template and self._has_untried_version(template):
            # Nothing is held, so the next plan asks for the same pool again.
            self.withdrawn_versions[template] = self.readings[template].version
        elif operation.kind is ActionKind.SCALE_UP:
            happened.append(ScaleUpFailed(error.failure, operation.pool, operation.nodes_asked))
        else:
            self.back_off(pool, error.failure, now)
        return happened

    def _has_untried_version(self, template: str) -> bool:
        if template in self.withdrawn_versions or self.inventory is None:
            return False
        return self.inventory.version not in ("", self.readings[template].version)

    def intend_abort(self, pool: str, now: datetime) -> None:
        self._backoff(pool).busy_until = now + _ABORT_PAUSE

    def back_off(self, pool: str, failure: Failure, now: datetime) -> None:
        """Leaves a pool alone for a while, after a removal, repair or abort has failed."""
        self._backoff(pool).pause(failure, now)

    def clear_backoffs(self, code: str) -> None:
        """Those with this error code, or all."""
        if code.lower() in ("", "preconditionfailed"):
            self.etag_form.take_acceptance()
        if code.lower() in ("", WITHDRAWN_CODE.lower()):
            self.withdrawn_versions = {}
        for pool_backoff in self.backoffs.values():
            if code.lower() in ("", pool_backoff.pause_cause.lower()):
                pool_backoff.paused_until = None

    def distrust_machine_list(self, pool: str) -> None:
        self.unconfirmed = tuple(sorted({*self.unconfirmed, pool}))
        if self.inventory:
            stale = replace(self.inventory.pools[pool], machines_read_at=None)
            self.inventory = replace(self.inventory, pools={**self.inventory.pools, pool: stale})

    def take_unconfirmed(self, pool: str, error: Exception, now: datetime) -> None:
        """For a pool that could not be confirmed before a write."""
        self.distrust_machine_list(pool)
        if self.inventory and isinstance(error, AksError) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
            self.inventory = replace(self.inventory, allowance=Allowance.exhausted(error, now))

    # What follows from observing.

    def take_unreadable(self, unreadable: UnreadableInventory, now: datetime) -> None:
        error, self.unfinished_reading = unreadable.error, unreadable.unfinished
        self.throttled_until = now + (error.retry_after or _PAUSE_AFTER_ERROR)
        self.aks_error = f"AKS could not be read ({error.status or 'no reply'}, {error.failure.code})"

    def sync(
        self,
        inventory: Inventory,
        config: ClusterConfig,
        known: Collection[str],
        *,
        observed_since: datetime | None,
        polled_at: datetime | None,
    ) -> list[Event]:
        """Follows each operation, and notices what others have done.

        `known` are the machines seen before, and `polled_at` is when the operations were last seen to be running.
        """
        previous = self.inventory
        if not inventory.halted:
            being_made = {name: each.template_digest for name, each in self.operations.items() if each.makes_pool}
            inventory = self.drift.mark(inventory, config, being_made)
        self.inventory, self.throttled_until, self.aks_error = inventory, None, None
        if inventory.halted:
            return []
        self._look_for_unfinished_upgrades(previous, inventory, config.policy, polled_at)
        self.unfinished_reading = {}
        self.withdrawn_versions = {
            template: version
            for template, version in self.withdrawn_versions.items()
            if template in inventory.pools and inventory.pools[template].version == version
        }
        now, happened = inventory.read_at, list[Event]()
        # Until a pool at rest has been listed, nothing is concluded from its machines.
        unlisted = {
            name
            for name, each in inventory.pools.items()
            if each.machines_read_at is None and not (each.is_busy or each.off_limits)
        }
        self.unconfirmed = tuple(name for name in self.unconfirmed if name in unlisted)
        for name, operation in list(self.operations.items()):
            if name in unlisted:
                continue
            was_observed = observed_since is None or observed_since <= operation.started_at
            happened += self._follow(operation, inventory.pools.get(name), config.policy, now, was_observed)
        for name, reading in inventory.pools.items():
            is_ordinary = reading.provisioning_state == "succeeded" and reading.pool.count == len(reading.machines)
            if (name in self.backoffs or not is_ordinary) and name not in self.operations and name not in unlisted:
                happened += self._notice_outside_changes(reading, config, known, now)
        ours = {*self.own_tags, *(() if config.dry_run else config.policy.groups)}
        self.own_tags = tuple(sorted(ours & {pool.made_for for pool in self.known()}))
        self.backoffs = {
            name: each
            for name, each in self.backoffs.items()
            if (name in inventory.pools or name in self.operations) and each != _NO_BACKOFF
        }
        return happened

    def _look_for_unfinished_upgrades(
        self, previous: Inventory | None, inventory: Inventory, policy: Policy, polled_at: datetime | None
    ) -> None:
        search = UpgradeSearch(previous, inventory, polled_at)
        for name, reading in inventory.pools.items():
            if (name in self.backoffs or search.is_suspect(reading)) and policy.group_of(reading.pool):
                pool_backoff = self._backoff(name)
                pool_backoff.unfinished_upgrade = search.verdict(
                    pool_backoff.unfinished_upgrade,
                    reading,
                    self.operations.get(name),
                    failure_is_known=pool_backoff.failure_is_known,
                )

    def _follow(
        self, before: Operation, reading: PoolReading | None, policy: Policy, now: datetime, was_observed: bool
    ) -> Iterator[Event]:
        name, deadline = before.pool.name, policy.timing.operation_deadline
        if before.decision_id is None and reading and reading.pool.count < before.target:
            # All that we know of somebody else's scale-up is the pool's count, which an eviction can lower.
            before = replace(before, target=reading.pool.count)
        elif reading and lost_spot_machines(before, reading):
            stayed = tuple(name for name in before.machines_before if name in reading.machines)
            if reading.pool.count - len(stayed) < before.nodes_asked:
                yield NodeEvicted(reading.pool.offering, before.started_at)
            before = replace(before, target=reading.pool.count, machines_before=stayed)
        operation = advance(before, reading, now, deadline)
        if not operation.phase.is_open:
            del self.operations[name]
            ended_at = now if was_observed else None
            yield from conclude(operation, reading, self._backoff(name), now=now, ended_at=ended_at, was=before.phase)
            return
        self.operations[name] = operation
        if operation.phase is Phase.HUNG and before.phase is not Phase.HUNG and reading:
            yield from on_hanging(operation, reading)
        if operation.age(now) >= deadline:
            yield Note(name, f"has not ended its {operation.kind.replace('_', ' ')} in {lasting(deadline)}")

    def _notice_outside_changes(
        self, reading: PoolReading, config: ClusterConfig, known: Collection[str], now: datetime
    ) -> Iterator[Event]:
        """What a person, a reconcile or a lost state has left on a pool that we have no operation on."""
        pool = reading.pool
        if not config.policy.group_of(pool):
            return
        pool_backoff, short = self._backoff(pool.name), pool.count - len(reading.machines)
        pool_backoff.short_since = (pool_backoff.short_since or now) if short > 0 and not reading.is_busy else None
        if reading.off_limits or (pool.autoscaled and not config.dry_run):
            return
        before = tuple(name for name in reading.machines if name in known) or reading.machines
        if reading.provisioning_state in ("scaling", "creating") and pool.count > len(before):
            self.operations[pool.name] = Operation(
                kind=ActionKind.SCALE_UP,
                pool=pool,
                decision_id=None,
                started_at=now,
                phase=Phase.RUNNING,
                show_by=now,
                target=pool.count,
                machines_before=before,
            )
        elif not reading.has_failed:
            pool_backoff.failure_is_known &= reading.is_busy
        elif not pool_backoff.failure_is_known and (
            short > 0 or (reading.error and reading.error.cause is not Cause.UNKNOWN)
        ):
            pool_backoff.failure_is_known = True
            yield ScaleUpFailed(why_not_grown(reading), pool, short)

    def _backoff(self, pool: str) -> PoolBackoff:
        return self.backoffs.setdefault(pool, PoolBackoff())
