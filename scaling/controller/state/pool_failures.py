"""Telling a failed scale-up, which a PUT repairs, from a failed upgrade, which a PUT resumes.

A node-image upgrade that fails may show no cause, or the same want of capacity as a scale-up, and deleting a machine
may even clear the failure. So a failure is taken for an upgrade's unless it is known to be something else's, and that
is remembered until somebody else has written to the pool.
"""

from datetime import datetime, timedelta
from enum import StrEnum

from scaling.aks.documents import PoolReading
from scaling.aks.failures import Cause
from scaling.aks.inventory import Inventory
from scaling.aks.operations import Operation, Phase
from scaling.model.decision import ActionKind

# An upgrade that finds no surge machine can begin and fail within a minute, but not between readings this close.
_TOO_SHORT_FOR_AN_UPGRADE = timedelta(seconds=30)


class UnfinishedUpgrade(StrEnum):
    """Whether a pool has an upgrade that a PUT would resume, draining its jobs."""

    NONE = "none"
    # Something else explains the failure, but not for certain. Once the pool is empty, there is nothing to drain.
    POSSIBLE = "possible"
    LIKELY = "likely"


class UpgradeSearch:
    """Sets one reading of the cluster against the one before."""

    def __init__(self, previous: Inventory | None, inventory: Inventory, polled_at: datetime | None) -> None:
        """At `polled_at` the running operations were last seen, and no upgrade had overtaken them."""
        self._earlier = previous.pools if previous else {}
        self._cluster_is_sound = not (inventory.has_failed or inventory.is_busy)
        self._was_watched = False
        if previous and not previous.halted:
            last_seen_at = max(previous.read_at, polled_at or previous.read_at)
            self._was_watched = inventory.read_at - last_seen_at <= _TOO_SHORT_FOR_AN_UPGRADE
        # With no memory, a failed cluster is all that is left of an upgrade whose pool no longer shows it.
        self._is_unexplained = (
            inventory.has_failed and not self._earlier and not any(each.has_failed for each in inventory.pools.values())
        )

    def is_suspect(self, reading: PoolReading) -> bool:
        return reading.provisioning_state != "succeeded" or self._is_unexplained

    def verdict(
        self, so_far: UnfinishedUpgrade, reading: PoolReading, operation: Operation | None, *, failure_is_known: bool
    ) -> UnfinishedUpgrade:
        """`operation` has run on the pool since the earlier reading."""
        earlier = self._earlier.get(reading.pool.name)
        if self._is_unexplained and so_far is UnfinishedUpgrade.NONE:
            so_far = UnfinishedUpgrade.POSSIBLE
        is_empty = reading.machines_read_at is not None and not reading.machines and not reading.is_busy
        if reading.shows_upgrade:
            return UnfinishedUpgrade.LIKELY
        if earlier and _was_reconciled(earlier, reading, operation):
            return UnfinishedUpgrade.NONE
        if so_far is UnfinishedUpgrade.POSSIBLE and is_empty:
            return UnfinishedUpgrade.NONE
        if so_far is not UnfinishedUpgrade.NONE or not reading.has_failed:
            return so_far
        if earlier and earlier.machines and _has_new_image(earlier, reading):
            return UnfinishedUpgrade.LIKELY
        if earlier and _has_gained_a_surge_machine(earlier, reading):
            return UnfinishedUpgrade.POSSIBLE

        if earlier and self._is_same_failure(earlier, reading) and (failure_is_known or operation):
            return UnfinishedUpgrade.NONE
        if operation is None and not failure_is_known:
            # An upgrade does not leave a pool without any of its machines, and an empty pool needs no surge node.
            has_other_cause = reading.pool.count > 0 or (reading.error and reading.error.cause is not Cause.UNKNOWN)
            return UnfinishedUpgrade.NONE if is_empty and has_other_cause else UnfinishedUpgrade.LIKELY
        if is_empty or (operation and self._is_the_cause(operation, reading, failure_is_known)):
            return UnfinishedUpgrade.NONE
        return UnfinishedUpgrade.POSSIBLE

    def _is_the_cause(self, operation: Operation, reading: PoolReading, failure_is_known: bool) -> bool:
        """Only watching rules out that an upgrade followed the operation: a pool's own need not fail the cluster."""
        is_short = reading.machines_read_at is not None and len(reading.machines) < operation.target
        # A write that got no answer may have been refused, and then explains nothing.
        has_landed = operation.phase is not Phase.INTENDED or reading.pool.count >= operation.target
        explains_it = failure_is_known or (operation.kind is ActionKind.SCALE_UP and has_landed and is_short)
        return self._was_watched and (explains_it or self._cluster_is_sound)

    def _is_same_failure(self, earlier: PoolReading, reading: PoolReading) -> bool:
        """An earlier reading that lacks the node image could not have shown an upgrade, and vouches for nothing."""
        would_show_another = self._was_watched or bool(reading.etag and earlier.etag)
        says_the_same = (reading.error, reading.node_image) == (earlier.error, earlier.node_image)
        return would_show_another and says_the_same and reading.looks_like(earlier)


def _has_gained_a_surge_machine(earlier: PoolReading, reading: PoolReading) -> bool:
    """No scale-up or repair brings a machine beyond the pool's count. An upgrade does."""
    is_listed = earlier.machines_read_at is not None and reading.machines_read_at is not None
    is_above_count = len(reading.machines) > reading.pool.count
    return is_listed and is_above_count and not set(reading.machines) <= set(earlier.machines)


def _has_new_image(earlier: PoolReading, reading: PoolReading) -> bool:
    return bool(earlier.node_image and reading.node_image) and earlier.node_image != reading.node_image


def _was_reconciled(earlier: PoolReading, reading: PoolReading, operation: Operation | None) -> bool:
    """Whether the pool has become sound by anything but the loss of a machine."""
    if reading.provisioning_state != "succeeded":
        return False
    if earlier.is_upgrading or _has_new_image(earlier, reading):
        return True
    if earlier.provisioning_state == "deletingmachines" or (operation and operation.kind is ActionKind.REMOVE):
        return False
    if earlier.is_busy:
        return True
    kept_its_machines = reading.machines_read_at is not None and set(earlier.machines) <= set(reading.machines)
    return kept_its_machines and not reading.looks_like(earlier)
