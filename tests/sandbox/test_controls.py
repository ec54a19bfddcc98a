from datetime import UTC, datetime, timedelta

import pytest

from catalog.errors import InputError
from scaling.aks.api import AksError
from scaling.sandbox.aks import SimulatedAks, serve
from scaling.sandbox.clock import SkippingClock
from scaling.sandbox.controls import NOTICE, Controls, ask
from scaling.sandbox.kubernetes import SimulatedKubernetes
from scaling.sandbox.replica import copy_cluster
from tests.direct_aks import DirectAks
from tests.workloads.kubernetes.objects import report_of

ID = "/subscriptions/abc/resourceGroups/ML/providers/Microsoft.ContainerService/managedClusters/Prod"
A100 = "Standard_NC24ads_A100_v4"
POOLS = [
    {"name": "gpu", "vmSize": A100, "count": 1, "availabilityZones": ["2"]},
    {"name": "spot", "vmSize": A100, "count": 2, "availabilityZones": ["3"], "scaleSetPriority": "Spot"},
]


class Copy:
    def __init__(self, pools=POOLS):
        self.clock = SkippingClock(datetime(2026, 1, 5, tzinfo=UTC))
        self.aks = SimulatedAks(self.clock.now)
        self.warnings = list(copy_cluster(self.aks, ID, "eastus2", pools))
        self.kubernetes = SimulatedKubernetes(self.aks, "Prod", "eastus2")
        self.api = DirectAks(self.aks, ID)

    def ask(self, control, **arguments):
        with serve(Controls(self.aks, [self.kubernetes], lambda text: None)) as endpoint:
            return ask(endpoint, control, **arguments)

    def grow(self, pool):
        """The code of the failure, if one more node cannot be had."""
        properties = self.api.get_pool(pool)["properties"]
        try:
            self.api.update_pool(pool, properties | {"count": len(self.api.list_machines(pool)) + 1}, None)
        except AksError as error:
            return error.failure.code
        self.clock.skip_to(self.clock.now() + timedelta(minutes=10))
        return self.api.get_pool(pool)["properties"].get("status", {}).get("provisioningError", {}).get("code")


def test_a_full_zone_refuses_only_its_own_pools_until_it_is_restored():
    copy = Copy()
    copy.ask("fill-zone", zone="2")
    assert (copy.grow("gpu"), copy.grow("spot")) == ("ZonalAllocationFailed", None)
    copy.ask("restore")
    assert copy.grow("gpu") is None


def test_a_full_region_refuses_every_pool_of_its_own_and_none_of_another_region():
    copy, elsewhere = Copy([*POOLS, {"name": "any", "vmSize": A100, "count": 0}]), ID.replace("Prod", "West")
    assert not list(copy_cluster(copy.aks, elsewhere, "westus3", [POOLS[0] | {"availabilityZones": None}]))
    copy.ask("fill-region", name="East US 2")
    assert all(copy.grow(pool) for pool in ("gpu", "spot", "any"))
    copy.api = DirectAks(copy.aks, elsewhere)
    assert copy.grow("gpu") is None


@pytest.mark.parametrize(
    ("quota", "refused"),
    [
        (A100.lower(), "gpu"),
        ("standardNCADSA100v4Family", "gpu"),
        ("regional", "gpu"),
        ("spot", "spot"),
    ],
)
def test_an_exhausted_quota_refuses_the_next_node_that_counts_against_it(quota, refused):
    copy = Copy()
    copy.ask("exhaust-quota", quota=quota)
    assert [pool for pool in ("gpu", "spot") if copy.grow(pool)] == [refused]


def test_an_evicted_node_goes_when_its_notice_ends():
    copy = Copy()
    first, second = copy.api.list_machines("spot")
    copy.ask("evict", node=first)
    assert copy.api.list_machines("spot") == [first, second]
    copy.clock.skip_to(copy.clock.now() + NOTICE)
    assert copy.api.list_machines("spot") == [second]


def test_an_evicted_node_that_is_deallocated_stays_listed_and_counted():
    copy = Copy([POOLS[1] | {"scaleSetEvictionPolicy": "Deallocate"}])
    copy.ask("evict")
    copy.clock.skip_to(copy.clock.now() + NOTICE)
    assert [machine.usable for machine in copy.aks.machines("Prod")] == [False, False]
    assert copy.api.get_pool("spot")["properties"]["count"] == 2


@pytest.mark.parametrize(
    ("control", "arguments", "message"),
    [
        ("fill-zone", {"zone": "4"}, "zone 4 is not one of the region's: 1, 2, 3"),
        ("fill-zone", {"zone": "1", "size": "A100"}, "A100"),
        ("fill-region", {"name": "westus3"}, "no cluster in westus3; it has eastus2"),
        ("exhaust-quota", {"quota": "spott"}, "did you mean spot"),
        ("evict", {"node": "aks-gpu-10000001-vmss000000"}, "not a spot node; these are: aks-spot-"),
    ],
)
def test_a_mistake_is_named(control, arguments, message):
    with pytest.raises(InputError, match=message):
        Copy().ask(control, **arguments)


def test_a_real_pool_is_copied_whatever_its_disk_and_one_of_an_unknown_size_is_named():
    on_the_cache = {"osDiskType": "Ephemeral", "osDiskSizeGB": 2000}
    copy = Copy([POOLS[0] | on_the_cache, {"name": "new", "vmSize": "Standard_Z9", "count": None}])
    assert copy.grow("gpu") is None
    assert [warning.partition(":")[0] for warning in copy.warnings] == ["pool new is left out"]


def test_a_broken_gpu_shows_on_its_node_until_it_is_restored():
    copy = Copy()

    def symptoms():
        nodes = copy.kubernetes.handle("GET", "/api/v1/nodes", {}).body["items"]
        report = report_of(*(each | {"kind": "Node"} for each in nodes))
        return {name: each.symptom.text for name, each in report.nodes.items() if each.symptom}

    name = copy.ask("break-gpu").split()[0]
    assert symptoms() == {name: "has the condition GPUMissing"}
    with pytest.raises(InputError, match="is not a sound GPU node"):
        copy.ask("break-gpu", node=name)
    copy.ask("restore")
    assert symptoms() == {}
