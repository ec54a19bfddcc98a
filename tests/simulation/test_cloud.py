"""One contract for both simulations of AKS: replay's cloud and the sandbox's."""

from datetime import timedelta

import pytest

from catalog.sizes import builtin_catalog
from scaling.aks.api import AksError
from scaling.aks.documents import cluster_halt, read_pool, with_count
from scaling.aks.failures import Cause
from scaling.sandbox.aks import SimulatedAks
from scaling.sandbox.clock import SkippingClock
from scaling.simulation.billing import Billing
from scaling.simulation.cloud import SimulatedCloud
from scaling.simulation.cluster import Books, SimulatedCluster
from scaling.simulation.world import World
from tests.builders import D8, NOW
from tests.direct_aks import DirectAks
from tests.simulation.worlds import size

SCALE_S, DELETE_S, REFUSAL_S, EVICTION_S = 180, 35, 60, 1000


class Aks:
    """A cluster with one empty pool, `cpu`, and a way to let time pass. Zone 2 is full, and zone 3 takes spot back."""

    def __init__(self, api, wait, evict=lambda machine: None):
        self.api, self.wait, self.evict = api, wait, evict

    def make(self, zone, priority):
        placement = {"availabilityZones": [zone], "scaleSetPriority": priority}
        self.api.create_pool("made", {"vmSize": D8, "count": 2, "mode": "User", **placement})

    def properties(self, pool="cpu"):
        return self.api.get_pool(pool)["properties"]

    def shown(self, pool="cpu"):
        properties = self.properties(pool)
        return properties["provisioningState"], properties["count"], len(self.api.list_machines(pool))

    def scale(self, count):
        properties = self.properties()
        self.api.update_pool("cpu", with_count(properties, count), properties["eTag"])

    def grow_to(self, count):
        self.scale(count)
        self.wait(SCALE_S)
        return self.api.list_machines("cpu")


@pytest.fixture(params=["replay", "sandbox"])
def aks(request):
    if request.param == "replay":
        spells = [("2", "regular", 0), ("2", "spot", 0), ("3", "spot", EVICTION_S)]
        outages = [{"zone": zone, "priority": priority, "spells": [(at, 9999)]} for zone, priority, at in spells]
        world = World.model_validate({"sizes": [size(D8, 8, 0.45)], "zones": [1, 2, 3], "outages": outages})
        cluster = SimulatedCluster(world, Books(Billing(world)))
        cloud = SimulatedCloud(cluster, "eastus2", [("cpu", {"vmSize": D8, "count": 0})])
        return Aks(cloud, lambda seconds: cluster.advance(cluster.now + seconds))
    clock = SkippingClock(NOW)
    service = SimulatedAks(clock.now)
    api = DirectAks(service, service.add_cluster("main"))
    service.add_pool("main", "cpu", D8)
    service.set_capacity(D8, "2", 0)
    return Aks(
        api,
        lambda seconds: clock.skip_to(clock.now() + timedelta(seconds=seconds)),
        lambda machine: service.evict("main", machine),
    )


def refusal(call, *arguments):
    with pytest.raises(AksError) as raised:
        call(*arguments)
    return raised.value


def test_a_running_cluster_lists_its_pools(aks):
    assert cluster_halt(aks.api.get_cluster()) is None
    assert aks.api.get_pool("cpu") in aks.api.list_pools()


def test_a_scale_up_shows_its_count_at_once_and_keeps_the_pool_busy_until_it_ends(aks):
    aks.scale(2)
    aks.wait(SCALE_S - 1)
    assert aks.shown()[:2] == ("Scaling", 2)
    aks.wait(1)
    assert aks.shown() == ("Succeeded", 2, 2)


def test_a_pool_takes_one_operation_at_a_time(aks):
    machines = aks.grow_to(1)
    aks.scale(2)
    for error in (refusal(aks.scale, 3), refusal(aks.api.delete_machines, "cpu", machines)):
        assert (error.status, error.failure.cause) == (409, Cause.BUSY)


def test_a_write_with_a_stale_etag_changes_nothing(aks):
    stale = aks.properties()
    aks.grow_to(1)
    assert refusal(aks.api.update_pool, "cpu", with_count(stale, 3), stale["eTag"]).status == 412
    assert refusal(aks.api.delete_pool, "cpu", stale["eTag"]).status == 412
    assert aks.shown() == ("Succeeded", 1, 1)


def test_a_pool_is_made_only_once(aks):
    properties = {"vmSize": D8, "count": 1, "mode": "User"}
    aks.api.create_pool("made", properties)
    assert aks.properties("made")["provisioningState"] == "Creating"
    aks.wait(SCALE_S)
    assert refusal(aks.api.create_pool, "made", properties | {"count": 5}).status == 412
    assert aks.shown("made") == ("Succeeded", 1, 1)


def test_deleted_machines_are_listed_until_the_operation_ends_and_then_the_count_is_lower(aks):
    first, *others = aks.grow_to(3)
    aks.api.delete_machines("cpu", [first])
    aks.wait(DELETE_S - 1)
    assert (aks.shown()[0], first in aks.api.list_machines("cpu")) == ("DeletingMachines", True)
    aks.wait(1)
    assert (aks.shown(), aks.api.list_machines("cpu")) == (("Succeeded", 2, 2), others)


def test_deleting_machines_that_do_not_exist_is_refused(aks):
    aks.grow_to(1)
    error = refusal(aks.api.delete_machines, "cpu", ["gone"])
    assert (error.status, "Cannot find any valid machines" in error.failure.message) == (400, True)


def test_a_count_below_the_machines_deletes_some(aks):
    aks.grow_to(3)
    aks.scale(1)
    aks.wait(SCALE_S)
    assert aks.shown() == ("Succeeded", 1, 1)


def test_a_deleted_pool_is_gone_once_its_operation_ends(aks):
    aks.api.delete_pool("cpu", aks.properties()["eTag"])
    assert aks.properties()["provisioningState"] == "Deleting"
    aks.wait(SCALE_S)
    assert refusal(aks.api.get_pool, "cpu").status == refusal(aks.api.list_machines, "cpu").status == 404


def test_an_aborted_scale_up_leaves_its_count(aks):
    aks.scale(2)
    aks.api.abort("cpu")
    aks.wait(SCALE_S)
    assert aks.shown()[:2] == ("Canceled", 2)


@pytest.mark.parametrize(("priority", "cause"), [("Regular", Cause.ZONE_FULL), ("Spot", Cause.ZONE_OVERCONSTRAINED)])
def test_a_refusal_comes_late_and_leaves_the_pool_failed_until_its_count_is_repaired(aks, priority, cause):
    aks.make("2", priority)
    aks.wait(REFUSAL_S - 1)
    assert (aks.shown("made")[:2], "status" in aks.properties("made")) == (("Creating", 2), False)
    aks.wait(1)
    failed = aks.properties("made")
    assert aks.shown("made") == ("Failed", 2, 0)
    assert read_pool("made", failed, builtin_catalog()).error.cause is cause
    aks.api.update_pool("made", with_count(failed, 0), failed["eTag"])
    aks.wait(10)
    assert aks.shown("made") == ("Succeeded", 0, 0)
    assert read_pool("made", aks.properties("made"), builtin_catalog()).error is None


def test_an_eviction_shrinks_a_spot_pool_for_good(aks):
    aks.make("3", "Spot")
    aks.wait(EVICTION_S - 1)
    before = aks.properties("made")
    assert aks.shown("made") == ("Succeeded", 2, 2)
    for machine in aks.api.list_machines("made"):
        aks.evict(machine)
    aks.wait(1)
    assert aks.shown("made") == ("Succeeded", 0, 0)
    assert aks.properties("made")["eTag"] != before["eTag"]
