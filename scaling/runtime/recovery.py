"""A cluster's state, from its blob or, if that is damaged or missing, from what the tables hold.

AKS and the schedulers can tell nearly everything again. The rest is kept in a backup row, which seldom changes.
"""

import base64
from dataclasses import dataclass, field, replace
from datetime import datetime

from scaling.aks.operations import SHOW_WITHIN, Operation, Phase
from scaling.controller.state.commitments import Account, Listing
from scaling.controller.state.meter import Meter
from scaling.controller.state.node_lifecycle import Machine, NodePhase
from scaling.controller.state.overrides import Overrides
from scaling.controller.state.pool_failures import UnfinishedUpgrade
from scaling.controller.state.pool_status import PoolBackoff
from scaling.model.commitments import hour_of
from scaling.model.nodes import CordonState
from scaling.runtime.shared_use import last_report
from scaling.runtime.stored_state import ClusterState, state_blob, state_of, unpack_state
from scaling.store.attempts import Attempts
from scaling.store.decisions import Decisions
from scaling.store.formats import DamagedError, checked, pack, row, unpack
from scaling.store.losses import Loss
from scaling.store.migrations import upgrade_backup
from scaling.store.names import REQUESTS_TABLE, STATE_CONTAINER
from scaling.store.ports import Tables
from scaling.store.samples import Samples

_BACKUP_KEY = "backup"


@dataclass(frozen=True, slots=True, kw_only=True)
class Backup:
    resource_id: str
    overrides: Overrides = field(default_factory=Overrides)
    operations: dict[str, Operation] = field(default_factory=dict)
    own_tags: tuple[str, ...] = ()
    # The pools whose failure has had its hold.
    failed_pools: tuple[str, ...] = ()
    # By pool. A pool need not show this, and a write would resume it.
    unfinished_upgrades: dict[str, UnfinishedUpgrade] = field(default_factory=dict)
    # Those that must not be taken for ordinary ones.
    machines: dict[str, Machine] = field(default_factory=dict)
    # By commitment. What went unused cannot be told without them.
    listings: dict[str, tuple[Listing, ...]] = field(default_factory=dict)
    fleet: str | None = None

    @classmethod
    def of(cls, state: ClusterState) -> "Backup":
        return cls(
            resource_id=state.resource_id,
            overrides=state.overrides,
            own_tags=state.pools.own_tags,
            # Each is followed again from its intent, so its later phases need no write.
            operations={
                pool: replace(each, phase=Phase.INTENDED, show_by=each.started_at + SHOW_WITHIN)
                for pool, each in state.pools.operations.items()
            },
            failed_pools=tuple(pool for pool, each in state.pools.backoffs.items() if each.failure_is_known),
            unfinished_upgrades={
                pool: each.unfinished_upgrade
                for pool, each in state.pools.backoffs.items()
                if each.unfinished_upgrade is not UnfinishedUpgrade.NONE
            },
            machines={name: replace(each, jobs={}) for name, each in state.nodes.machines.items() if _stands_out(each)},
            listings=state.spend.account.listings if state.spend.account else {},
            fleet=state.fleet,
        )

    def restore(self, state: ClusterState) -> None:
        state.overrides, state.nodes.machines, state.pools.operations = self.overrides, self.machines, self.operations
        state.pools.own_tags, state.fleet = self.own_tags, self.fleet
        state.pools.backoffs = {pool: PoolBackoff(failure_is_known=True) for pool in self.failed_pools}
        for pool, upgrade in self.unfinished_upgrades.items():
            state.pools.backoffs.setdefault(pool, PoolBackoff()).unfinished_upgrade = upgrade


def store_backup(tables: Tables, cluster: str, backup: Backup) -> None:
    """It is compressed, since a row holds 1 MiB and an operation lists its pool's machines."""
    tables.merge(REQUESTS_TABLE, [row(cluster, _BACKUP_KEY, backup=base64.b64encode(pack(backup)).decode())])


def open_state(
    tables: Tables, cluster: str, resource_id: str, data: bytes | None, now: datetime
) -> tuple[ClusterState, Loss | None]:
    """`data` is the blob's. Writes nothing, so a command that only looks sees what the next cycle will start from."""
    try:
        if data:
            return state_of(resource_id, unpack_state(data, cluster)), None
        fault = "missing"
    except DamagedError as error:
        fault = error.fault
    state, backup = state_of(resource_id, None), _read_backup(tables, cluster)
    meter = Meter.resumed(Samples(tables, cluster).read())
    if backup and backup.resource_id != state.resource_id:
        backup, meter = Backup(resource_id=state.resource_id) if data else None, None  # they are another cluster's
    if not (data or backup or meter):
        return state, None
    state.spend.meter, state.observed_since = meter, now
    state.decisions_recorded = Decisions(tables, cluster).latest_serial()
    if backup and backup.listings:
        use = last_report(tables, cluster).commitments
        state.spend.account = Account(at=now, listings=backup.listings, shared_use=use, lost_hour=hour_of(now))
    if backup:
        backup.restore(state)
        consequence = "Operators' commands, running operations and the month's spend came back from the tables."
    else:
        consequence = (
            "The month's spend came back from the tables, but operators' commands did not: give again any "
            "`pause`, `scale`, `drain` or `ignore` that should hold."
        )
    consequence += " Holds, idle times, boot times and what `auto` knew of arrivals start afresh."
    return state, Loss(at=now, blob=f"{STATE_CONTAINER}/{state_blob(cluster)}", fault=fault, consequence=consequence)


def recall_own_tags(tables: Tables, cluster: str, state: ClusterState) -> None:
    """A state that was begun afresh does not say which tags are ours. The record does."""
    if state.has_recalled_tags or state.pools.inventory is None:
        return
    unclaimed = {p.name: p.made_for for p in state.pools.known() if p.made_for not in (None, *state.pools.own_tags)}
    if unclaimed:
        state.pools.claim(unclaimed.get(attempt.pool) for attempt in Attempts(tables, cluster).read())
    state.has_recalled_tags = True


def _read_backup(tables: Tables, cluster: str) -> Backup | None:
    stored = tables.get(REQUESTS_TABLE, cluster, _BACKUP_KEY)
    try:
        return (
            unpack(Backup, base64.b64decode(checked(stored)["backup"]), _BACKUP_KEY, upgrade_backup) if stored else None
        )
    except (DamagedError, KeyError, ValueError):
        return None


def _stands_out(machine: Machine) -> bool:
    is_commanded = machine.ignored or machine.draining
    is_unsound = machine.phase in (NodePhase.IN_DOUBT, NodePhase.NEVER_READY) or machine.turned_away
    return is_commanded or is_unsound or machine.cordon is CordonState.DELETING
