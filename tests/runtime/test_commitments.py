"""The meter counts what is paid beyond commitments, hour by hour and across clusters."""

from datetime import timedelta

import pytest
import yaml

from scaling.runtime.stored_state import read_state, state_blob
from scaling.store import names
from scaling.store.formats import row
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
    scan = rig.memory.scan_with_versions

    def failing(table, partition, *keys, **named):
        if partition == "clusters.ledger":
            raise StorageError("no")
        return scan(table, partition, *keys, **named)

    rig.memory.scan_with_versions = failing
    rig.run(minutes=119)
    assert spent(rig) == 0
    del rig.memory.scan_with_versions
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


def lose_the_state(rig):
    del rig.memory.contents[names.STATE_CONTAINER][state_blob(CLUSTER)]
    rig.restart()


def test_a_lost_state_does_not_give_its_hour_the_reservation_twice():
    rig = rig_with(6)
    rig.run(minutes=31)
    lose_the_state(rig)
    rig.run(minutes=35)
    assert spent(rig) == pytest.approx(2 * PRICE * 1.1)


def test_nor_does_it_give_that_hour_to_the_other_cluster():
    rig = with_second_cluster(rig_with(4), 4)
    rig.run(minutes=31)
    lose_the_state(rig)
    rig.run(minutes=35)
    assert spent(rig, OTHER) == pytest.approx(2 * PRICE * 1.1)


def test_a_refused_request_costs_the_other_cluster_nothing():
    rig = with_second_cluster(rig_with(0), 4)
    rig.aks.set_capacity(A100, None, 0)
    for zone in "123":
        rig.aks.set_capacity(A100, zone, 0)
    rig.submit("train", gpus=1, count=4, cluster=CLUSTER)
    rig.run(seconds=30)
    rig.send({"event": "cancelled", "job_id": "train", "cluster": CLUSTER})
    rig.run(minutes=66)
    assert [attempt.outcome.status for attempt in rig.attempts()] == ["failed"]
    assert (spent(rig), spent(rig, OTHER)) == pytest.approx((0, 0), abs=1e-9)


def test_a_spent_budget_buys_nothing_while_the_other_clusters_use_is_unknown():
    rig = with_second_cluster(rig_with(0, {"gpu": GROUPS["gpu"] | {"monthly_budget": 0}}), 4)
    rig.run(minutes=2)
    rig.storage.tables.merge(names.REQUESTS_TABLE, [row("clusters.ledger", OTHER, report="rubbish")])
    rig.each_step = [lambda: rig.storage.blobs.lease(names.STATE_CONTAINER, state_blob(OTHER))]
    rig.restart()
    rig.submit("train", gpus=1, count=4, cluster=CLUSTER)
    rig.run(minutes=3)
    assert not rig.writes("PUT")
    assert [note for note in rig.state.notes if "other clusters" in note.text and OTHER in note.text]
    # Its owner writes the row anew when it next reads it.
    rig.each_step = []
    rig.run(minutes=3)
    assert not [note for note in rig.state.notes if "other clusters" in note.text]
