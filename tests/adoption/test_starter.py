import json

import pytest

from scaling.config.configuration import read_configuration
from scaling.sandbox.aks import Reply
from tests.adoption.estate import autoscaled
from tests.builders import A100, D8


@pytest.fixture
def estate(estate_of):
    estate = estate_of({"unused": {"pools": ["unused"]}})
    estate.file.unlink()
    estate.add_pool("system", D8, count=1, mode="System")
    return estate


def groups(estate):
    (cluster,) = read_configuration(estate.file).clusters.values()
    return {name: (group.pools, group.min_nodes, group.max_nodes) for name, group in cluster.groups.items()}


def test_like_pools_make_one_group_within_todays_numbers_and_it_passes_check(estate):
    estate.add_pool("gpu1", A100, zones=["1"], properties=autoscaled(0, 4))
    estate.add_pool("gpu2", A100, priority="spot", tags={"poolcast-autoscaler": "gpu2:1-3"}, count=1)
    estate.add_pool("infer", A100, taints=["serving=yes:NoSchedule"], count=2)
    estate.add_pool("no", D8)
    estate.add_pool("kept", D8, labels={"poolcast/group": "batch"}, properties=autoscaled(0, 9))
    estate.add_pool("batch0a1b2c0", D8, tags={"poolcast-group": "batch"})
    assert estate.command("init", "--resource-id", estate.resource_id).status == 0
    assert groups(estate) == {
        "gpu": (("gpu1", "gpu2"), 1, 7),
        "infer": (("infer",), 2, 2),
        "no": (("no",), 0, 1),
        "batch": (("kept",), 0, 9),
    }
    (cluster,) = read_configuration(estate.file).clusters.values()
    assert (cluster.dry_run, cluster.kubernetes is not None, estate.writes()) == (True, True, [])
    assert estate.findings("--live")["status"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_azure_clis_list_gives_the_same_file_as_the_cluster(estate, encoding):
    estate.add_pool("gpu", A100, properties=autoscaled(1, 4), count=1)
    listed = [{**pool.pop("properties"), **pool} for pool in estate.api.list_pools()]
    (estate.file.parent / "pools.json").write_text(json.dumps(listed), encoding=encoding)
    asked = len(estate.aks.requests())
    from_file = estate.command("init", "--pools", "pools.json", "-o", "-")
    assert len(estate.aks.requests()) == asked
    assert from_file.out == estate.command("init", "--resource-id", estate.resource_id, "-o", "-").out
    assert "max_nodes: 4" in from_file.out


def test_a_file_is_replaced_only_by_force(estate):
    estate.add_pool("gpu", A100)
    estate.file.write_text("mine")
    assert (estate.command("init", "--resource-id", estate.resource_id).status, estate.file.read_text()) == (2, "mine")
    assert estate.command("init", "--resource-id", estate.resource_id, "--force").status == 0
    assert list(groups(estate)) == ["gpu"]


@pytest.mark.parametrize(
    ("pools", "words"),
    [
        ([{"name": "system", "mode": "System", "id": "ID/agentPools/system"}], "system is a system pool"),
        ([{"name": "a"}], "add --resource-id"),
        ([{"name": "a", "id": "ID/agentPools/a"}, {"name": "b", "id": "ID2/agentPools/b"}], "several clusters"),
        ([{"name": "a]\ndry_run: false", "id": "ID/agentPools/a"}], "not a name"),
        ([{"name": "a", "id": "nonsense"}], "should be the cluster's id"),
    ],
)
def test_a_list_that_will_not_do_says_why_and_writes_nothing(estate, pools, words):
    text = json.dumps([pool | {"vmSize": D8} for pool in pools]).replace("ID", estate.resource_id)
    (estate.file.parent / "pools.json").write_text(text)
    result = estate.command("init", "--pools", "pools.json")
    assert (result.status, words in result.err, estate.file.exists()) == (2, True, False)


def test_a_pools_reservation_is_found_and_only_its_own_count_is_taken(estate):
    group = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/capacityReservationGroups/paid"
    rows = [(A100, "1", 4), (A100, "2", 9), (D8, "1", 9)]
    reservations = [{"sku": {"name": size, "capacity": count}, "zones": [zone]} for size, zone, count in rows]
    handle = estate.aks.handle
    estate.aks.handle = lambda method, path, *rest: (
        Reply(200, {}, {"value": reservations})
        if f"{group}/capacityReservations?" in path
        else handle(method, path, *rest)
    )
    for name in ("gpu1", "gpu2"):
        estate.add_pool(name, A100, zones=["1"], count=6, properties={"capacityReservationGroupID": group})
    estate.command("init", "--resource-id", estate.resource_id)
    (cluster,) = read_configuration(estate.file).clusters.values()
    assert cluster.groups["gpu"].reserved == {"gpu1": 4}
    assert "reservation" not in estate.findings("--live")
    reservations[0]["sku"]["capacity"] = 2
    assert "for 2 nodes, but reserved says 4" in estate.findings("--live")["reservation"]

    # A list of pools names the reservation, but not its size.
    (estate.file.parent / "pools.json").write_text(json.dumps(estate.api.list_pools()))
    estate.command("init", "--pools", "pools.json", "--force")
    assert "# reserved: {gpu1: NODES, gpu2: NODES}" in estate.file.read_text()
    assert "pool gpu2 has a capacity reservation" in estate.findings("--pools", "pools.json")["reservation"]


@pytest.mark.parametrize(
    ("priority", "region", "is_unused"),
    [("regular", "eastus2", False), ("spot", "eastus2", True), ("regular", "westus3", True)],
)
def test_a_reservation_that_no_group_can_fill_is_a_warning(estate_of, priority, region, is_unused):
    top = {"reservations": {"paid": {"vm_size": A100, "region": region, "nodes": 4}}}
    estate = estate_of({"gpu": {"pools": ["gpu"]}}, top=top)
    estate.add_pool("gpu", A100, priority=priority)
    assert ("paid covers no node" in estate.findings("--live").get("reservation", "")) == is_unused
