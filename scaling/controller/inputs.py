"""The two inputs of every step of a cycle: a cluster's configuration, and what has just been observed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from catalog.sizes import Catalog, VmSize
from scaling.aks.inventory import Inventory, UnreadableInventory
from scaling.config.configuration import Price
from scaling.config.policy import Policy, sizes_in_play
from scaling.model.pools import Pool
from scaling.model.resources import Resources
from scaling.planner.cache import PlannerCache
from scaling.workloads.merge import Workloads


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterConfig:
    policy: Policy
    catalog: Catalog
    # The user's own, by VM size.
    prices: Mapping[str, Price] = field(default_factory=dict)
    # What nodes are known to have allocatable before any is seen, under `allocatable_key`.
    allocatable: Mapping[str, Resources] = field(default_factory=dict)
    # A dry run records its decisions and writes nothing to AKS or a scheduler, but to let held jobs through.
    dry_run: bool = False
    # Whether spend is recorded by team and job name. A replay needs that only for team budgets.
    itemises_spend: bool = True
    planner_cache: PlannerCache = field(default_factory=PlannerCache, compare=False, repr=False)
    _sizes: dict[frozenset[str], dict[str, VmSize]] = field(default_factory=dict, init=False, compare=False)

    def sizes(self, pools: Iterable[Pool]) -> Mapping[str, VmSize]:
        """The sizes that the groups allow and those that these pools have, at the user's prices."""
        by_size = {pool.offering.vm_size: pool for pool in pools}
        key = frozenset(by_size)
        if key not in self._sizes:
            self._sizes[key] = sizes_in_play(self.policy, by_size.values(), self.catalog, self.prices)
        return self._sizes[key]


@dataclass(frozen=True, slots=True, kw_only=True)
class Observation:
    """What could not be read is a value of its own here, and never an empty one."""

    now: datetime
    workloads: Workloads = field(default_factory=Workloads)
    # `None` when AKS was not asked, and the remembered pools stand in.
    aks: Inventory | UnreadableInventory | None = None
    # No later observation will come, as in `poolcast plan`, so every delay and deadline counts as over.
    is_final: bool = False
