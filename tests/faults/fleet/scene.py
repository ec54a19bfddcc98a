"""The clusters with which a fleet's history begins, all in one simulated subscription."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import cache, lru_cache
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from catalog.sizes import builtin_catalog
from scaling.client import tickets
from scaling.runtime import catalogs
from scaling.runtime.published import Texts
from scaling.sandbox.aks import Quirks, SimulatedAks, Timings
from scaling.store import formats
from tests.builders import A100
from tests.fleet_rig import FleetRig

# The first is home. Twins have one region, and so one capacity and one quota.
LAYOUTS = {
    "pair": {"east": "eastus2", "west": "westus3"},
    "twins": {"east": "eastus2", "twin": "eastus2"},
    "twins and one": {"east": "eastus2", "twin": "eastus2", "west": "westus3"},
    "three": {"east": "eastus2", "west": "westus3", "south": "southcentralus"},
}
MAX_NODES = 4
BOUND_TEAM = "bound"
# A node is there by the next round, so that a short history has whole lives of jobs.
_BOOT, _SOON = timedelta(seconds=30), timedelta(seconds=10)
_TIMINGS = Timings(scale=_BOOT, gpu_boot=_BOOT, delete=_SOON, failure=_SOON)
_parse_once = cache(Texts.parse)
# For catalogs and the columns of rows, which are frozen. A cluster's state is unpacked afresh for each cycle.
_unpack_once = lru_cache(maxsize=200)(formats.unpack)
_NO_COMPRESSION = SimpleNamespace(compress=lambda data, **_: data, decompress=lambda data: data)


@contextmanager
def repeatable_and_quick():
    """Answers are read in the order of their keys, so those must not be random. What never changes is parsed once."""
    keys = (f"{number:032}" for number in count())
    with (
        patch.object(tickets, "new_reply_key", keys.__next__),
        patch.object(Texts, "parse", _parse_once),
        patch.object(formats, "unpack", _unpack_once),
        patch.object(catalogs, "unpack", _unpack_once),
        patch.object(formats, "gzip", _NO_COMPRESSION),
    ):
        yield


@cache
def catalog_of(region):
    """With the one size in use, since each new process unpacks every cluster's."""
    whole = builtin_catalog(region)
    return replace(whole, sizes=(whole.require(A100),))


class FleetScene(FleetRig):
    def __init__(self, *, layout, mode, spot, quirks, checkpoints_follow, limits):
        regions = LAYOUTS[layout]
        self.members, self.limits, self.checkpoints_follow = list(regions), limits, checkpoints_follow
        self.team_regions = [regions[self.members[-1]]]
        self.has_had_shortages = False
        sizing = {"mode": mode} if mode else {"idle_time": "1m"}
        group = sizing | {"pools": ["dear"], "make_pools": False, "max_nodes": MAX_NODES}
        with_spot = {"nowhere": [], "away from home": self.members[1:], "everywhere": self.members}[spot]
        self._with_spot = {name: {"groups": {"gpu": group | {"pools": ["dear", "spot"]}}} for name in with_spot}
        super().__init__({"gpu": group}, regions=regions, quirks=Quirks(**quirks), timings=_TIMINGS, throttling=False)
        self.add_pool("dear", A100, zones=["1"])
        for name in with_spot:
            self.aks.add_pool(name, "spot", A100, zones=["1"], priority="spot")
        for name, region in regions.items():
            catalogs._store(self.storage.blobs, name, catalog_of(region))

    def _add_clusters(self, of_service, of_cluster):
        aks = SimulatedAks(self.clock.now, **of_service)
        self.clouds = dict.fromkeys(self.regions, aks)
        self.resource_ids = {name: aks.add_cluster(name, location=region) for name, region in self.regions.items()}
        self._look_at(self.members[0])

    def configure(self, *_, **__):
        """Publishes the members, limits and bindings as they are now."""
        fleet = {"clusters": self.members, "home": self.members[0], "checkpoints_follow": self.checkpoints_follow}
        fleet |= {"teams": {BOUND_TEAM: {"regions": self.team_regions}}, **self.limits}
        super().configure(cluster={"timing": {"poll": "1m"}}, fleet=fleet, each=self._with_spot)

    def restart(self):
        """The history has its own processes, which find a new configuration by themselves."""

    def set_capacity(self, cluster, machines, priority=None):
        self.has_had_shortages |= machines is not None
        self.aks.set_capacity(A100, "1", machines, priority=priority, region=self.regions[cluster])

    def set_quota(self, quota, nodes):
        self.has_had_shortages = True
        self.aks.set_quota(quota, nodes * builtin_catalog().require(A100).cpus)
