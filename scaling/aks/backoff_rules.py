"""What each failure rules out, and for how long."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from catalog.sizes import VmSize, quota_key
from scaling.aks.failures import Cause, Failure, codes_of
from scaling.model.capacity import REGIONAL_QUOTA, SPOT_QUOTA, Hold, Quota, quota_keys, subnet_key
from scaling.model.pools import Pool, Priority
from scaling.model.records import Attempt

_HOUR = timedelta(hours=1)
_DAY = timedelta(hours=23)
# Capacity comes and goes within minutes, so the first hold is short. Each failure in a row doubles it, up to an hour.
_FIRST_CAPACITY_HOLD = timedelta(minutes=10)
OUT_OF_CAPACITY = (Cause.ZONE_FULL, Cause.ZONE_OVERCONSTRAINED, Cause.PLACEMENT_FULL, Cause.PLACEMENT_OVERCONSTRAINED)
# Spot nodes of a size that are evicted this soon, this many times in a row, are of no use in any zone.
EARLY_EVICTION = timedelta(minutes=15)
_EARLY_EVICTIONS_TO_HOLD = 3
_FIRST_BACKOFF = timedelta(minutes=1)
# A request that rents machines for nothing starts where one that costs nothing ends, and doubles from there.
PARTIAL_DELIVERY = "PartialDelivery"
_SPOT_EVICTIONS = "SpotEvictions"
# A hold with one of these codes says that the region has too few such machines, so another region may help.
SHORTAGE_CODES = {*codes_of(*OUT_OF_CAPACITY, Cause.NOT_OFFERED), PARTIAL_DELIVERY, _SPOT_EVICTIONS}
_LONGEST_HOLD_AFTER_WASTE = timedelta(hours=6)
_QUOTA_KEYS = {Cause.SPOT_QUOTA: SPOT_QUOTA, Cause.REGIONAL_QUOTA: REGIONAL_QUOTA}
QUOTA_CAUSES = (Cause.FAMILY_QUOTA, *_QUOTA_KEYS)
# These say nothing about whether the offering that was tried has machines.
NOT_ABOUT_CAPACITY = (*QUOTA_CAUSES, Cause.SUBNET_FULL, Cause.FORBIDDEN, Cause.VERSION_WITHDRAWN)


def backoff(failures_before: int, first: timedelta = _FIRST_BACKOFF) -> timedelta:
    return min(first * (1 << min(failures_before, 6)), _HOUR)


def capacity_backoff(failures_before: int) -> timedelta:
    return backoff(failures_before, _FIRST_CAPACITY_HOLD)


def hold_after_evictions(vm_size: str, in_a_row: int, now: datetime) -> Hold | None:
    if in_a_row < _EARLY_EVICTIONS_TO_HOLD:
        return None
    until = now + capacity_backoff(in_a_row - _EARLY_EVICTIONS_TO_HOLD)
    return Hold(code=_SPOT_EVICTIONS, until=until, vm_size=vm_size, priority=Priority.SPOT)


def hold_after_waste(attempt: Attempt, in_a_row: int, cost: float, now: datetime) -> Hold:
    """Whatever can use as few machines as were delivered may still ask, since that wastes nothing."""
    offering = attempt.offering
    return Hold(
        code=PARTIAL_DELIVERY,
        until=now + min(_HOUR * (1 << min(in_a_row - 1, 6)), _LONGEST_HOLD_AFTER_WASTE),
        vm_size=offering.vm_size,
        zones=offering.zones,
        priority=offering.priority,
        min_nodes=attempt.delivered + 1,
        wasted_cost=cost,
        error_code=attempt.outcome.error_code,
    )


def hold_for(
    failure: Failure, pool: Pool, size: VmSize, now: datetime, failures_before: int, rest: timedelta | None = None
) -> Hold:
    """`rest` is how long such a lack of capacity is best left alone, where that has been learnt."""
    offering = pool.offering
    zones, zonal, priority = offering.zones, bool(offering.zones), offering.priority
    family = quota_key(size.family)
    length = capacity_backoff(failures_before)
    hold = Hold(code=failure.code, until=now + min(length, rest or length), is_for_quota=failure.cause in QUOTA_CAUSES)
    this_size = replace(hold, vm_size=size.name)
    this_offering = replace(this_size, zones=zones, priority=priority)
    this_family = replace(hold, family=family) if family else this_size
    # A reply that lists the supported zones is about the zone that was tried, not about zones as such.
    not_offered = this_offering if "supported zones" in failure.message else replace(this_size, zonal=zonal)
    not_offered_for = _HOUR if priority is Priority.SPOT else _DAY
    by_cause = {
        Cause.ZONE_FULL: replace(this_family, min_cpus=size.full_cpus, zones=zones),
        Cause.ZONE_OVERCONSTRAINED: this_offering,
        Cause.PLACEMENT_FULL: replace(this_size, zonal=zonal),
        Cause.PLACEMENT_OVERCONSTRAINED: replace(this_size, zonal=zonal, priority=priority),
        Cause.NOT_OFFERED: replace(not_offered, priority=priority, until=now + not_offered_for),
        Cause.SIZE_UNSUPPORTED: replace(this_size, until=now + _DAY),
        Cause.FAMILY_QUOTA: replace(this_family, priority=priority),
        Cause.SPOT_QUOTA: replace(hold, priority=priority),
        Cause.REGIONAL_QUOTA: replace(hold, priority=priority),
        Cause.SUBNET_FULL: replace(hold, subnet=pool.subnet),
        # Every copy of a pool has its subnets, so no other zone or size would help. A placement group is not copied.
        Cause.FORBIDDEN: replace(hold, subnet=pool.subnet) if "subnets/join" in failure.message else this_offering,
        # Long enough for the other offerings to be tried, each of which may take minutes to fail.
        Cause.UNEXPLAINED: this_offering,
    }
    return by_cause.get(failure.cause) or replace(this_offering, until=now + backoff(failures_before))


def quota_from(
    failure: Failure,
    pool: Pool,
    size: VmSize,
    *,
    nodes_refused: int,
    our_cores: Mapping[str, int],
    now: datetime,
    peer_cores: Mapping[str, int] | None = None,
) -> Quota | None:
    """The quota that a refusal gives figures for, so that the remainder can still be used.

    `None` unless keeping to it would have avoided the refusal; otherwise the same request would be made again.
    `peer_cores` are those of our other clusters in the subscription and region.
    """
    if failure.cause is Cause.SUBNET_FULL and nodes_refused > 1:
        # How many addresses a node takes depends on the network plugin, so the room is found by halving.
        key = subnet_key(pool.subnet)
        nodes = our_cores.get(key, 0) + nodes_refused // 2
        return Quota(key=key, limit=nodes, used_elsewhere=0, until=now + _FIRST_CAPACITY_HOLD)
    key = _QUOTA_KEYS.get(failure.cause, quota_key(size.family))
    if failure.cause not in QUOTA_CAUSES or key not in quota_keys(size, pool.offering.priority):
        return None
    ours, peers = our_cores.get(key, 0), peer_cores.get(key, 0) if peer_cores else 0
    limit = _figure("current limit|maximum allowed", failure.message)
    used = _figure("current usage|current in use", failure.message)
    left = _figure("remaining|left regional vcpu quota", failure.message)
    if limit is not None and used is not None:
        left = max(limit - used, 0)
    if left is None or left >= nodes_refused * size.full_cpus:
        return None
    # A refusal that names no limit shows that there is room for all that is known to run.
    limit = ours + peers + left if limit is None else max(limit, ours + left)
    until = now + (_FIRST_CAPACITY_HOLD if limit else _HOUR)
    return Quota(key=key, limit=limit, used_elsewhere=limit - ours - left, until=until, peer_cores=peers)


def _figure(names: str, message: str) -> int | None:
    match = re.search(rf"(?:{names}):? (\d{{1,9}})", message, re.IGNORECASE)
    return int(match[1]) if match else None
