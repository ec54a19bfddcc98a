"""The meter counts what is paid beyond commitments, hour by hour and across clusters."""

from datetime import timedelta

import pytest
import yaml

from scaling.runtime.stored_state import read_state
from scaling.store import names
from scaling.store.ports import StorageError
from tests.builders import A100, NOW
from tests.rig import CLUSTER, Rig

PRICE = 3.673
GROUPS = {"gpu": {"pools": ["gpu"], "make_pools": False, "idle_time": "30d", "max_nodes": 20}}
RESERVED = {"reservations": {"paid": {"vm_size": A100, "region": "eastus2", "nodes": 4}}}
OTHER = "other"


def rig_with(nodes, groups=GROUPS, top=RESERVED):
    rig = Rig(groups, top=top, start=NOW.replace(minute=0))
    rig.tick_every = timedelta(minutes=1)
    rig.add_pool("gpu", A100, count=nodes)
    return rig


def with_second_cluster(rig, nodes):
    resource_id = rig.aks.add_cluster(OTHER)
    rig.aks.add_pool(OTHER, "gpu", A100, count=nodes)
    document = yaml.safe_load(rig.storage.blobs.read(names.CONFIG_CONTAINER, names.CONFIG_BLOB))
    document["clusters"][OTHER] = document["clusters"][CLUSTER] | {"resource_id": resource_id}
    rig.storage.blobs.write(names.CONFIG_CONTAINER, names.CONFIG_BLOB, yaml.safe_dump(document).encode())
    rig.restart()
    return rig


def spent(rig, cluster=CLUSTER):
    return sum(read_state(rig.storage.blobs, cluster).spend.this_month(rig.now).values())


@pytest.mark.parametrize(
    ("groups", "top"), [(GROUPS, RESERVED), ({"gpu": GROUPS["gpu"] | {"reserved": {"gpu": 4}}}, {})]
)
def test_only_the_nodes_beyond_a_reservation_cost_anything(groups, top):
    rig = rig_with(6, groups, top)
    rig.run(minutes=70)
    assert spent(rig) == pytest.approx(2 * PRICE * 70 / 60)


def test_parts_of_an_hour_add_up_and_an_unused_hour_is_lost():
    rig = rig_with(0)
    rig.run(minutes=90)
    rig.add_pool("more", A100, count=10)
    rig.configure({"gpu": GROUPS["gpu"] | {"pools": ["gpu", "more"]}}, top=RESERVED)
    rig.run(minutes=5)
    seen_at = rig.state.spend.account.at
    rig.run(minutes=25)
    hours = (rig.now - seen_at) / timedelta(hours=1)
    assert 0.4 < hours <= 0.5
    assert spent(rig) == pytest.approx((10 * hours - 4) * PRICE)


def test_a_reservation_covers_nothing_after_its_term():
    tomorrow = NOW.date() + timedelta(days=1)
    rig = rig_with(4, top={"reservations": {"paid": RESERVED["reservations"]["paid"] | {"ends": tomorrow}}})
    rig.run(minutes=1)
    # No cycle sees the term end.
    rig.skip(hours=26 - rig.now.hour, minutes=-1)
    rig.run(minutes=0)
    assert spent(rig) == pytest.approx(4 * 2 * PRICE)


def test_two_clusters_do_not_both_count_an_hour_as_free():
    rig = with_second_cluster(rig_with(4), 2)
    rig.run(minutes=66)
    assert (spent(rig), spent(rig, OTHER)) == pytest.approx((4 / 3 * PRICE * 1.1, 2 / 3 * PRICE * 1.1))


def test_a_cluster_that_cannot_read_the_other_goes_on_and_settles_later():
    rig = with_second_cluster(rig_with(4), 4)
    scan = rig.memory.scan

    def failing(table, partition, *keys, **named):
        if partition == "commitments.use":
            raise StorageError("no")
        return scan(table, partition, *keys, **named)

    rig.memory.scan = failing
    rig.run(minutes=119)
    assert spent(rig) == 0
    del rig.memory.scan
    rig.run(minutes=7)
    assert spent(rig) + spent(rig, OTHER) == pytest.approx(4 * PRICE * 2.1)


def test_idle_clusters_write_nothing_more_and_read_one_row_a_minute():
    def calls(top):
        rig = with_second_cluster(rig_with(0, top=top), 0)
        rig.tick_every = timedelta(seconds=10)
        rig.run(minutes=1)
        before = rig.memory.calls.copy()
        rig.run(minutes=5)
        return rig.memory.calls - before

    assert calls(RESERVED) - calls({}) == {"scan": 2 * 5}
