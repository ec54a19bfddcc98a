"""The configuration and the pools with which a history of one cluster begins."""

from dataclasses import dataclass

from scaling.aks.documents import GROUP_TAG
from tests.builders import A100, D4, D8, T4
from tests.faults.ports import WatchedRig
from tests.faults.promises import MAX_NODES
from tests.faults.world import LARGE


@dataclass(frozen=True, kw_only=True)
class Scene:
    with_scheduler: bool
    minimum: int
    step_size: int | None
    spot: bool
    mode: str | None
    renames: bool
    shared: bool
    replaces: bool
    steers: bool
    reserved: int

    @property
    def groups(self):
        solo = {"pools": ["solo"], "min_nodes": self.minimum, "scale_step_size": self.step_size, "max_nodes": MAX_NODES}
        sizing = {"mode": self.mode} if self.mode else {"idle_time": "1m"}
        groups = {
            "solo": solo | sizing | {"priorities": ["spot", "regular"] if self.spot else ["regular"]},
            "gangs": sizing | {"template": "theirs", "vm_sizes": [T4], "max_nodes": MAX_NODES},
        }
        if self.steers and self.spot:
            groups["gangs"]["priorities"] = ["spot", "regular"]
        if self.shared:
            # No service goes on spot, so beside services an idle spot node would not show a purchase to be needless.
            priorities = ["spot", "regular"] if self.spot and not self.with_scheduler else ["regular"]
            sizes = {"template": "theirs", "vm_sizes": [D8, LARGE] if self.replaces else [D8], "priorities": priorities}
            groups["shared"] = sizing | sizes | {"max_nodes": MAX_NODES}
        return groups

    @property
    def cluster_limit(self):
        """Only after a renaming could the groups' own limits let the cluster have more than their sum."""
        return MAX_NODES + 2 + self.shared if self.renames else 1000

    @property
    def settings(self):
        top = {"scaling": {"mode": {"basic": {"flavor_gpu": 0}}}}
        if self.reserved:
            top["reservations"] = {"paid": {"vm_size": A100, "region": "eastus2", "nodes": self.reserved}}
        cluster = {"timing": {"poll": "1m"}, "max_nodes": self.cluster_limit}
        cluster |= {"kubernetes": {}} if self.with_scheduler else {}
        return {"cluster": cluster, "top": top}

    def rig(self, quirks, start):
        rig = WatchedRig(self.groups, **self.settings, quirks=quirks, start=start)
        rig.add_pool("system", D4, count=1, mode="System")
        rig.add_pool("theirs", D4, count=1)
        if self.renames:
            rig.add_pool("other", D4, count=1, tags={GROUP_TAG: "of-another-installation"})
        rig.add_pool("solo", A100, zones=["1"])
        return rig
