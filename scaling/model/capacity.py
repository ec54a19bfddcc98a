"""What Azure has said about what can be had: holds, quotas and each offering's record."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from catalog.sizes import VmSize, quota_key
from scaling.model.pools import Offering, Priority

REGIONAL_QUOTA = "cores"
SPOT_QUOTA = "lowprioritycores"
_SUBNET = "subnet:"
RECORD_HALF_LIFE = timedelta(hours=12)
# Evictions are counted by the node and are the price of spot, where a failure is a whole request refused.
_EVICTION_WEIGHT = 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class Hold:
    """Rules offerings out until a time. Each field that is set narrows it."""

    code: str
    until: datetime
    vm_size: str | None = None
    family: str | None = None
    min_cpus: int = 0
    zones: tuple[str, ...] | None = None
    zonal: bool | None = None
    priority: Priority | None = None
    subnet: str | None = None
    # Above 1, it holds back only a gang that needs so many new nodes at once.
    min_nodes: int = 1
    # The dollars that requests have wasted, if that is the cause, and the error with which the last one failed.
    wasted_cost: float = 0
    error_code: str | None = None
    # Whether the cause is a quota, which other clusters in the subscription and region have too.
    is_for_quota: bool = False

    def covers(self, offering: Offering, size: VmSize, *, subnet: str, nodes: int = 1) -> bool:
        return (
            nodes >= self.min_nodes
            and self.vm_size in (None, size.name)
            and self.priority in (None, offering.priority)
            and self.zones in (None, offering.zones)
            and self.zonal in (None, bool(offering.zones))
            and self.subnet in (None, subnet)
            and size.full_cpus >= self.min_cpus
            and (self.family is None or self.family == quota_key(size.family))
        )

    def __str__(self) -> str:
        text = f"in back-off until {self.until:%H:%M:%S} UTC after {self.code}"
        if self.min_nodes == 1:
            return text
        cost = f"machines that came and went unused have cost ${self.wasted_cost:,.2f}"
        if self.error_code:
            text += f" ({self.error_code})"
        return f"{text}, for gangs of {self.min_nodes} or more nodes: {cost}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Quota:
    """A vCPU quota, or under a `subnet_key` the nodes that a subnet may have room for.

    Our own use is left out, so that the figure stays true as we scale up and down.
    """

    key: str
    limit: int
    used_elsewhere: int
    until: datetime
    # What our other clusters in the subscription and region said that they used, when `used_elsewhere` was found.
    peer_cores: int = 0

    @property
    def subnet(self) -> str | None:
        return self.key.removeprefix(_SUBNET) if is_subnet_key(self.key) else None


def is_subnet_key(key: str) -> bool:
    return key.startswith(_SUBNET)


def subnet_key(subnet: str) -> str:
    return _SUBNET + subnet


def quota_keys(size: VmSize, priority: Priority) -> tuple[str, ...]:
    """The quotas that a machine counts against. Spot has one of its own, in place of the other two."""
    return (SPOT_QUOTA,) if priority is Priority.SPOT else (REGIONAL_QUOTA, quota_key(size.family))


def quota_title(key: str, sizes: Iterable[VmSize]) -> str:
    """As it reads before "quota": a family as Azure spells it, or one of the two totals."""
    families = (size.family for size in sizes if quota_key(size.family) == key)
    return {REGIONAL_QUOTA: "regional", SPOT_QUOTA: "spot"}.get(key) or next(families, key)


def cores_by_quota(machines: Iterable[tuple[Offering, int]], sizes: Mapping[str, VmSize]) -> Counter[str]:
    cores: Counter[str] = Counter()
    for offering, count in machines:
        if size := sizes.get(offering.vm_size):
            for key in quota_keys(size, offering.priority):
                cores[key] += size.full_cpus * count
    return cores


@dataclass(frozen=True, slots=True, kw_only=True)
class OfferingStats:
    """How an offering has served. The tallies fade, because Azure's capacity moves within a day."""

    at: datetime
    successes: float = 0
    failures: float = 0
    evictions: float = 0
    failures_in_a_row: int = 0
    last_failure_at: datetime | None = None
    # A learnt hold ends early. Until this time, a fixed order turns to the offering only if it has no other.
    last_resort_until: datetime | None = None
    # From the request until the nodes were usable, smoothed.
    boot_s: float | None = None
    # Only in the record of a size with no zone: how often in a row its new spot nodes were soon evicted, in any zone.
    early_evictions: int = 0
    last_early_eviction_at: datetime | None = None
    # The requests in a row that delivered a part which then went unused, and their dollars in all.
    wasted_in_a_row: int = 0
    wasted_cost: float = 0
    last_waste_at: datetime | None = None
    # How many machines the last of them delivered.
    last_partial_delivery: int = 0

    def faded(self, now: datetime) -> "OfferingStats":
        weight = self._weight(now)
        return replace(
            self,
            at=now,
            successes=self.successes * weight,
            failures=self.failures * weight,
            evictions=self.evictions * weight,
        )

    def trouble_at(self, now: datetime) -> float:
        """The share of requests that failed or were taken back, from 0 to nearly 1."""
        weight = self._weight(now)
        bad = self.failures * weight + self.evictions * weight * _EVICTION_WEIGHT
        return bad / (bad + self.successes * weight + 1)

    def _weight(self, now: datetime) -> float:
        return math.pow(0.5, max((now - self.at) / RECORD_HALF_LIFE, 0))
