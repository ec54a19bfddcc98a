"""A replay's bill: what is paid beyond commitments, by the same ledger as the app's meter."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from scaling.config.configuration import Configuration
from scaling.model.commitments import Commitment, Rental, in_force, match, reservation_of_pool
from scaling.simulation.world import World, WorldSize

_HOUR_S = 3600


@dataclass(slots=True)
class Bill:
    """Dollars, by what the nodes were doing. The rest of `total` went on nodes that ran at least one job."""

    total: float = 0
    # Booting, or being deleted.
    transit: float = 0
    idle: float = 0
    # Work that evictions undid, at its share of its nodes' price.
    lost: float = 0
    # The fees for taking jobs' data to other clusters. It is the one part that is not rent.
    transfer: float = 0

    def add(self, other: "Bill", share: float) -> None:
        self.total += other.total * share
        self.transit += other.transit * share
        self.idle += other.idle * share
        self.lost += other.lost * share
        self.transfer += other.transfer * share


def commitments_for_replay(configuration: Configuration, region: str, now: datetime) -> tuple[Commitment, ...]:
    """A trace has no dates, so those that are in force in the region now hold throughout."""
    current = (each for each in in_force(configuration.commitments(), now) if each.region in (None, region))
    return tuple(replace(each, region=None, starts_at=None, ends_at=None) for each in current)


def commitments_for_fleet(configuration: Configuration, now: datetime) -> tuple[Commitment, ...]:
    """The same for several regions, among which a reservation keeps to its own."""
    return tuple(replace(each, starts_at=None, ends_at=None) for each in in_force(configuration.commitments(), now))


class Billing:
    """Machines are billed at their prices as they go. The commitments are applied at the end, hour by hour."""

    def __init__(self, world: World) -> None:
        self._commitments = _commitments_of(world)
        # By one VM of each pool that a commitment could cover, and under `None` for all the rest.
        self._bills: dict[Rental | None, Bill] = defaultdict(Bill)
        self._vm_hours: dict[int, dict[Rental, float]] = defaultdict(lambda: defaultdict(float))

    def account_for(self, one_vm: Rental, *, is_spot: bool) -> Rental | None:
        return one_vm if not is_spot and any(each.taken_by(one_vm) for each in self._commitments) else None

    def bill(self, account: Rental | None) -> Bill:
        return self._bills[account]

    def add_transfer(self, fee: float) -> None:
        self._bills[None].total += fee
        self._bills[None].transfer += fee

    def add_use(self, account: Rental | None, since_s: float, until_s: float) -> None:
        if account is None:
            return
        for hour in range(int(since_s // _HOUR_S), math.ceil(until_s / _HOUR_S)):
            used_s = min(until_s, (hour + 1) * _HOUR_S) - max(since_s, hour * _HOUR_S)
            self._vm_hours[hour][account] += used_s / _HOUR_S

    def settled(self) -> Bill:
        """Each part of a pool's bill falls by the share of its hours that were covered."""
        hours, uncovered = Counter[Rental](), Counter[Rental]()
        for vm_hours in self._vm_hours.values():
            matches = match(self._commitments, [account._replace(vms=vms) for account, vms in vm_hours.items()])
            hours.update(vm_hours)
            uncovered.update(
                {account: m.rental.vms * (1 - m.share) for account, m in zip(vm_hours, matches, strict=True)}
            )
        whole = Bill()
        for account, bill in self._bills.items():
            whole.add(bill, uncovered[account] / hours[account] if account and hours[account] else 1)
        return whole


def committed_capacity(world: World, resource: int, until_s: float) -> float:
    """The most of a resource that the commitments could have paid for until then, times seconds."""

    def most_for(commitment: Commitment, sizes: Sequence[WorldSize]) -> float:
        region, pool = commitment.region or "", commitment.pool or ""
        one_each = [(size, Rental(region, size.name, size.price_per_hour, 1, pool)) for size in sizes]
        taken = [(size, commitment.taken_by(one_vm)) for size, one_vm in one_each]
        return max((size.capacity[resource] * commitment.amount / part for size, part in taken if part), default=0)

    sizes = [size for local in world.by_cluster() for size in local.sizes]
    reserved = [each for local in world.by_cluster() for each in local.reserved]
    size_of = {each.pool: [size for size in sizes if size.name == each.vm_size] for each in reserved}
    capacity = sum(most_for(each, size_of.get(each.pool or "", sizes)) for each in _commitments_of(world))
    # An hour that has begun can be used whole, by more VMs for a part of it.
    return capacity * math.ceil(until_s / _HOUR_S) * _HOUR_S


def _commitments_of(world: World) -> list[Commitment]:
    pools = [
        replace(reservation_of_pool(each.pool, each.nodes), region=local.clusters[0].region if world.is_fleet else None)
        for local in world.by_cluster()
        for each in local.reserved
    ]
    return in_force((*pools, *world.commitments), datetime.min.replace(tzinfo=UTC))
