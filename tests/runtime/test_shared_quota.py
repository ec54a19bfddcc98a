"""Clusters in one subscription and region draw on one quota, whether or not they are in a fleet."""

from datetime import timedelta

import pytest
import yaml

from scaling.model.fleet import Custody
from scaling.runtime.stored_state import read_state
from scaling.sandbox.aks import Timings
from scaling.store import names
from tests.builders import A100
from tests.fleet_rig import FLEET, FleetRig
from tests.rig import CLUSTER, Rig

PEER = "peer"
FAMILY, CORES = "StandardNCADSA100v4Family", 24


def peers(nodes_of_quota, *, may_list=False, **place):
    rig = Rig(
        {"gpu": {"pools": ["gpu"], "make_pools": False, "idle_time": "0s"}}, timings=Timings(scale=timedelta(seconds=5))
    )
    rig.tick_every = timedelta(seconds=30)
    document = yaml.safe_load(rig.storage.blobs.read(names.CONFIG_CONTAINER, names.CONFIG_BLOB))
    document["clusters"][PEER] = document["clusters"][CLUSTER] | {"resource_id": rig.aks.add_cluster(PEER, **place)}
    rig.storage.blobs.write(names.CONFIG_CONTAINER, names.CONFIG_BLOB, yaml.safe_dump(document).encode())
    rig.restart()
    for name in (CLUSTER, PEER):
        rig.aks.add_pool(name, "gpu", A100)
    rig.aks.set_quota(FAMILY, nodes_of_quota * CORES)
    if not may_list:
        rig.aks.inject(403, code="AuthorizationFailed", path="usages", times=100)
    rig.run(seconds=30)
    return rig


def requests_of(rig, cluster):
    """The counts that it has asked for, each with whether AKS accepted."""
    own = [each for each in rig.writes("PUT") if f"/{cluster}/" in each.path]
    return [(each.body["properties"]["count"], each.status < 300) for each in own]


def ask(rig, cluster, count):
    rig.submit(cluster, gpus=1, count=count, cluster=cluster)
    rig.run(seconds=6)


def test_what_one_asks_for_counts_against_the_others_last_listing():
    rig = peers(3, may_list=True)
    ask(rig, PEER, 1)
    ask(rig, CLUSTER, 2)
    # Its listing is seconds old, and shows room for two more.
    rig.submit("another", gpus=1, cluster=PEER)
    rig.run(seconds=40)
    assert "48 used elsewhere" in read_state(rig.storage.blobs, PEER).results[-1].reason
    assert (requests_of(rig, PEER), requests_of(rig, CLUSTER)) == ([(1, True)], [(2, True)])


def test_a_refusal_is_not_tried_again_in_the_peer():
    rig = peers(2)
    ask(rig, CLUSTER, 3)
    assert requests_of(rig, CLUSTER) == [(3, False), (2, True)]
    ask(rig, PEER, 1)
    rig.run(minutes=2)
    assert requests_of(rig, PEER) == []
    assert "48 used elsewhere" in read_state(rig.storage.blobs, PEER).results[0].reason


def test_nor_is_one_that_gives_no_figures():
    rig = peers(2)
    rig.aks.inject(
        400, code="QuotaExceeded", message=f"It would exceed the approved {FAMILY} Cores quota.", method="PUT"
    )
    ask(rig, CLUSTER, 1)
    ask(rig, PEER, 1)
    assert (requests_of(rig, CLUSTER), requests_of(rig, PEER)) == ([(1, False)], [])


def test_room_that_one_frees_is_used_by_the_other_in_its_next_cycle():
    rig = peers(1)
    ask(rig, CLUSTER, 1)
    rig.run(minutes=10, until=rig.usable)
    ask(rig, PEER, 1)
    assert requests_of(rig, PEER) == [(1, False)]
    rig.send({"event": "cancelled", "job_id": CLUSTER, "cluster": CLUSTER})
    rig.run(minutes=6, until=lambda: not rig.machines())
    # The refusal itself would stand for ten minutes.
    rig.run(minutes=1)
    assert requests_of(rig, PEER) == [(1, False), (1, True)]


def test_another_region_has_its_own_quota():
    rig = peers(2, location="westus3")
    ask(rig, CLUSTER, 3)
    ask(rig, PEER, 1)
    assert requests_of(rig, PEER) == [(1, True)]


@pytest.mark.parametrize(("location", "readings"), [("eastus2", 2 * 2), ("westus3", 0)])
def test_idle_peers_seldom_read_the_ledger_and_other_clusters_never(location, readings):
    rig = peers(2, location=location)
    rig.tick_every = timedelta(minutes=2)
    rig.run(minutes=13)
    partitions, scan = [], rig.memory.scan_with_versions
    rig.memory.scan_with_versions = lambda table, partition: partitions.append(partition) or scan(table, partition)
    before = rig.memory.calls["merge"]
    rig.run(minutes=20)
    assert (partitions.count("clusters.ledger"), rig.memory.calls["merge"]) == (readings, before)


def test_a_fleets_job_does_not_go_back_and_forth_between_peers():
    rig = FleetRig({"gpu": {"pools": ["gpu"], "make_pools": False}}, regions={"one": "eastus2", "two": "eastus2"})
    rig.tick_every = timedelta(seconds=30)
    rig.add_pool("gpu", A100)
    for aks in rig.clouds.values():
        aks.set_quota(FAMILY, 0)
        aks.inject(403, code="AuthorizationFailed", path="usages", times=100)
    rig.run(seconds=30)
    rig.submit("train", gpus=1, fleet=FLEET, reply_key="k" * 32)
    rig.run(minutes=12)
    given_to = [step.cluster for step in rig.assignment("train").trail if step.custody is Custody.GIVEN]
    assert given_to in (["one"], ["one", "two"])
    assert (len(rig.at("one").writes("PUT")), rig.at("two").writes("PUT")) == (1, [])
