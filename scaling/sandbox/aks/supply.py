"""What there is to rent: capacity, quota, subnet room and restrictions, and how much of each is taken."""

import math
from collections import Counter
from dataclasses import dataclass

from catalog.sizes import quota_key
from scaling.sandbox.aks.errors import ArmFailure, provisioning_failure, quota_failure
from scaling.sandbox.aks.hardware import quota_cores
from scaling.sandbox.aks.model import AgentPool, Priority

REGIONAL_QUOTA = "cores"
SPOT_QUOTA = "lowPriorityCores"
AMPLE_CORES = 1_000_000

_CapacityKey = tuple[str | None, str, str | None, Priority]  # region, size, zone, priority


@dataclass(frozen=True, slots=True)
class SupplyLimit:
    machines: int
    code: str | None  # of the failure, when it is not to be the usual one


@dataclass(frozen=True, slots=True)
class Restriction:
    vm_size: str
    code: str
    zone: str | None
    priority: Priority | None


class RegionSupply:
    """A limit that names no region holds in each, against its own use. What has no limit set is ample."""

    def __init__(self) -> None:
        self.capacity: dict[_CapacityKey, SupplyLimit] = {}
        self.quotas: dict[str, int] = {}  # by quota_key
        self.subnets: dict[str, SupplyLimit] = {}  # by lower-case id; a cluster's own subnet goes by the cluster's id
        self.restrictions: list[Restriction] = []
        self._machines: Counter[tuple[str, str, str | None, Priority]] = Counter()
        self._cores: Counter[tuple[str, str, str]] = Counter()
        self._addresses: Counter[str] = Counter()

    def take(self, pool: AgentPool, zone: str | None, machines: int) -> None:
        """Count machines as rented, or with a negative number as given back."""
        cluster = pool.cluster
        for place in {zone, None} if not pool.zones else {zone}:
            self._machines[cluster.location, pool.size.name, place, pool.priority] += machines
        for quota in _quotas_of(pool):
            self._cores[cluster.subscription, cluster.location, quota_key(quota)] += machines * quota_cores(pool.size)
        self._addresses[_subnet_of(pool)] += machines

    def usage(self, subscription: str, region: str, quota: str) -> tuple[int, int]:
        """Cores used, and their limit."""
        key = quota_key(quota)
        return self._cores[subscription, region, key], self.quotas.get(key, AMPLE_CORES)

    def refusal(self, pool: AgentPool, machines: int, quota_code: str) -> ArmFailure | None:
        """Why the service would refuse these further machines before even trying to allocate them."""
        region = pool.cluster.location
        for rule in self.restrictions:
            in_place = rule.zone is None or rule.zone in pool.zones
            if rule.vm_size == pool.size.name and in_place and rule.priority in (None, pool.priority):
                return provisioning_failure(rule.code, pool.size.name, region)
        if machines <= 0:
            return None
        wanted = machines * quota_cores(pool.size)
        for quota in _quotas_of(pool):
            used, limit = self.usage(pool.cluster.subscription, region, quota)
            if used + wanted > limit:
                return quota_failure(quota_code, quota, region, limit=limit, used=used, wanted=wanted)
        subnet = self.subnets.get(_subnet_of(pool))
        if subnet and self._addresses[_subnet_of(pool)] + machines > subnet.machines:
            return provisioning_failure(subnet.code or "SubnetIsFull")
        return None

    def place(self, pool: AgentPool, machines: int) -> list[str | None]:
        """A zone for as many of the machines as there is room for, keeping the pool balanced. Nothing is taken."""
        zones: list[str | None] = [*(pool.zones or pool.size.zones)] or [None]
        if not pool.zones:
            machines = int(min(machines, self._room(pool, None)))
        room = {zone: self._room(pool, zone) for zone in zones}
        spread = Counter(machine.zone for machine in pool.machines.values() if machine.allocated)
        placed: list[str | None] = []
        while len(placed) < machines and (open_zones := [zone for zone in zones if room[zone] > 0]):
            zone = min(open_zones, key=spread.__getitem__)
            room[zone] -= 1
            spread[zone] += 1
            placed.append(zone)
        return placed

    def shortage(self, pool: AgentPool) -> ArmFailure:
        """The failure of a pool that `place` could not satisfy."""
        places: list[str | None] = [*pool.zones] or [None]
        limits = (self._limit(pool, zone) for zone in places)
        code = next((limit.code for limit in limits if limit and limit.code), None)
        if code is None and pool.priority == "spot":
            # The plain codes would rule out regular machines too.
            code = "OverconstrainedZonalAllocationRequest" if pool.zones else "OverconstrainedAllocationRequest"
        elif code is None:
            code = "ZonalAllocationFailed" if pool.zones else "AllocationFailed"
        return provisioning_failure(code, pool.size.name, pool.cluster.location)

    def _limit(self, pool: AgentPool, zone: str | None) -> SupplyLimit | None:
        offering = pool.size.name, zone, pool.priority
        return self.capacity.get((pool.cluster.location, *offering)) or self.capacity.get((None, *offering))

    def _room(self, pool: AgentPool, zone: str | None) -> float:
        limit = self._limit(pool, zone)
        if limit is None:
            return math.inf
        return limit.machines - self._machines[pool.cluster.location, pool.size.name, zone, pool.priority]


def _quotas_of(pool: AgentPool) -> tuple[str, ...]:
    return (SPOT_QUOTA,) if pool.priority == "spot" else (pool.size.family, REGIONAL_QUOTA)


def _subnet_of(pool: AgentPool) -> str:
    return str(pool.properties.get("vnetSubnetID") or pool.cluster.id).lower()
