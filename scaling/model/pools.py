"""What is rented, and what could be."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from catalog.prices import PriceSource, hourly
from catalog.sizes import VmSize

MAX_POOLS_PER_CLUSTER = 100
MAX_NODES_PER_CLUSTER = 5000
MAX_NODES_PER_POOL = 1000
# In place of a pool's zones: AKS puts each node in any zone that offers the size.
AUTOMATIC_ZONES = ("auto",)
_USUAL_OS_DISK_GIB = 128
SPOT_TAINT = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"


class Priority(StrEnum):
    REGULAR = "regular"
    SPOT = "spot"


@dataclass(frozen=True, slots=True)
class Offering:
    """One way to rent a machine. None of it can change after a pool is made."""

    vm_size: str
    priority: Priority = Priority.REGULAR
    # Empty lets Azure choose. The pools that Poolcast makes have one zone or none.
    zones: tuple[str, ...] = ()

    @property
    def zone(self) -> str | None:
        return ",".join(self.zones) or None

    @property
    def key(self) -> str:
        return f"{self.vm_size}/{self.priority}/{self.zone or ''}"

    def price_per_hour(self, size: VmSize) -> float:
        spot_price = size.spot_price_per_hour
        return spot_price if self.priority is Priority.SPOT and spot_price is not None else size.price_per_hour

    def price_source(self, size: VmSize | None) -> PriceSource:
        if size is None:
            return PriceSource.NONE
        if self.priority is not Priority.SPOT:
            return size.price_source
        if size.spot_price_per_hour is not None:
            return size.spot_price_source
        return size.price_source if size.price_source.is_unknown else PriceSource.REGULAR

    def price_text(self, size: VmSize | None, nodes: int = 1) -> str:
        """As in "$3.67 an hour", with a remark if that is neither the user's price nor the region's."""
        return hourly(self.price_per_hour(size) * nodes if size else 0, self.price_source(size))

    def __str__(self) -> str:
        return f"{self.vm_size} ({self.priority}, {f'zone {self.zone}' if self.zones else 'no zone'})"


class PoolState(StrEnum):
    READY = "ready"
    # An operation is running or may be about to; a pool takes one at a time.
    BUSY = "busy"
    # Poolcast's own scale-up has run past its deadline.
    HUNG = "hung"
    # Left with a count that it could not fill.
    FAILED = "failed"
    # An upgrade may have stopped half way. A PUT would resume it and drain nodes; a deletion by name would not.
    SHRINK_ONLY = "shrink_only"
    # Not ours to change for now; `Pool.remark` says why.
    FROZEN = "frozen"


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeTags:
    """What the cluster autoscaler's node-template tags say that a pool's nodes will have."""

    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[str, ...] = ()
    # As `Resources.of` takes them.
    resources: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Pool:
    name: str
    offering: Offering
    # What AKS has been asked for, which after a failure is more than exists.
    count: int = 0
    state: PoolState = PoolState.READY
    remark: str = ""
    # Of a pool that may only shrink: it can be written to again once it has been empty.
    recovers_once_empty: bool = False
    # The group that Poolcast made this pool for, or `None` for a user's own.
    made_for: str | None = None
    # The settings in which a pool that Poolcast made differs from its template. With any, no new work grows it.
    drift: tuple[str, ...] = ()
    # Whether its nodes are being replaced for that.
    retiring: bool = False
    system: bool = False
    autoscaled: bool = False
    # The machine list can lag behind the count, so a shortfall is believed only once it has lasted.
    shortfall_confirmed: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[str, ...] = ()
    max_pods: int = 110
    os_type: str = "linux"
    os_sku: str = "Ubuntu"
    os_disk_gib: int = 128
    os_disk_is_ephemeral: bool = False
    kubelet_on_temp_disk: bool = False
    subnet: str = ""
    # The id of its proximity placement group, in lower case.
    placement_group: str = ""
    # What AKS puts on the nodes for such settings as FIPS and pod sandboxing.
    feature_labels: Mapping[str, str] = field(default_factory=dict)
    # The sevenths of a card that each MIG instance has, or 0; and "single" or "mixed", where AKS knows.
    mig_slices: int = 0
    mig_strategy: str = ""
    tags: NodeTags = NodeTags()


def inheritable_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Those that a pool can be given. AKS sets the labels under its own prefix, and refuses them from us."""
    return {key: value for key, value in labels.items() if not key.startswith("kubernetes.azure.com/")}


def inheritable_disks(template: Pool, size: VmSize) -> tuple[int, bool]:
    """A new pool's OS disk in GiB, and whether its kubelet is on the temp disk.

    An ephemeral OS disk is by default the whole temp disk. Copied to a size that has less, it would be a billed disk.
    """
    if size.name == template.offering.vm_size:
        return template.os_disk_gib, template.kubelet_on_temp_disk
    largest = max(size.temp_disk_gib, _USUAL_OS_DISK_GIB) if template.os_disk_is_ephemeral else template.os_disk_gib
    return min(template.os_disk_gib, largest), template.kubelet_on_temp_disk and size.temp_disk_gib > 0


def inheritable_taints(taints: Iterable[str]) -> tuple[str, ...]:
    return tuple(taint for taint in taints if taint != SPOT_TAINT)
