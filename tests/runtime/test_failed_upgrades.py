"""A PUT resumes a failed upgrade and drains its pool, and nothing in the pool need say that it was one."""

from dataclasses import replace

import pytest

from scaling.controller.state.pool_status import PoolBackoff
from scaling.model.decision import ActionKind
from scaling.model.reasons import ReasonCode
from scaling.runtime.journal import exclusive
from scaling.runtime.stored_state import state_blob
from scaling.sandbox.aks import Quirks
from scaling.store import names
from tests.builders import A100
from tests.direct_aks import DirectAks
from tests.faults.world import World
from tests.rig import CLUSTER, Rig

stages = pytest.mark.parametrize("stage", ["surge", "drain"])


def gpu_rig(busy=1, idle=0, group=None, **quirks):
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "5m", **(group or {})}}, quirks=Quirks(**quirks))
    rig.add_pool("gpu", A100, count=busy + idle, zones=["1"])
    rig.busy = rig.usable()[:busy]
    for node in rig.busy:
        rig.submit(f"on-{node}", gpus=1)
        rig.start(f"on-{node}", node)
    return rig


def puts(rig):
    return [request for request in rig.writes("PUT") if request.path.endswith("/gpu")]


def assert_only_the_idle_go_and_another_pool_grows(rig):
    rig.run(minutes=15, until=lambda: [machine.name for machine in rig.machines()] == rig.busy)
    rig.submit("next", gpus=1)
    rig.run(minutes=8, until=lambda: len(rig.usable()) == len(rig.busy) + 1)
    assert (puts(rig), rig.usable("gpu")) == ([], rig.busy)


def alarms(rig):
    return [f"{note.subject} {note.text}" for note in rig.state.notes if note.code is ReasonCode.IDLE_OUT_OF_REACH]


@stages
def test_in_the_sandbox_any_later_write_resumes_the_upgrade_and_drains_the_pool(stage):
    rig = gpu_rig(idle=1)
    api = DirectAks(rig.aks, rig.resource_id)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", stage)
    rig.skip(minutes=2)
    assert api.get_pool("gpu")["properties"]["provisioningState"] == "Failed"
    api.delete_machines("gpu", rig.usable()[1:])
    rig.skip(minutes=1)
    assert rig.busy[0] in rig.usable()
    api.update_pool("gpu", api.get_pool("gpu")["properties"], None)
    assert rig.busy[0] not in rig.usable()


@stages
@pytest.mark.parametrize("was_watched", [True, False])
@pytest.mark.parametrize(
    "quirks",
    [{}, {"provisioning_error": False, "etags": False}, {"delete_clears_failure": False, "delete_lowers_count": False}],
    ids=["plain", "no cause", "deletion changes nothing"],
)
def test_a_failed_image_upgrade_gives_idle_nodes_back_and_is_never_resumed(stage, was_watched, quirks):
    rig = gpu_rig(idle=3, **quirks)
    rig.cycle()
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", stage)
    if was_watched:
        rig.run(minutes=3)
    else:
        rig.skip(minutes=3)
    assert_only_the_idle_go_and_another_pool_grows(rig)


def test_a_pool_that_is_short_after_an_unseen_failure_is_not_repaired():
    """AKS counts a surge node that it could not get."""
    rig = gpu_rig()
    rig.aks.set_capacity(A100, "1", 1)
    rig.aks.edit_count(CLUSTER, "gpu", 2)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "surge")
    rig.skip(minutes=3)
    assert_only_the_idle_go_and_another_pool_grows(rig)


@pytest.mark.parametrize("fails_cluster", [True, False])
@pytest.mark.parametrize("was_watched", [True, False])
def test_an_upgrade_that_overtakes_a_scale_up_is_not_taken_for_its_failure(was_watched, fails_cluster):
    rig = gpu_rig()
    rig.submit("second", gpus=1)
    rig.run(minutes=1, until=rig.writes)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "surge", fails_cluster=fails_cluster)
    if not was_watched:
        rig.skip(minutes=6)
    rig.run(minutes=6, until=lambda: len(rig.usable("gpu")) == 2)
    rig.start("second", rig.usable("gpu")[1])
    rig.run(minutes=3)
    assert len(puts(rig)) == 1
    assert rig.busy[0] in rig.usable()


@pytest.mark.parametrize("was_watched", [True, False])
def test_a_busy_pool_is_repaired_only_if_its_scale_up_was_seen_to_fail(was_watched):
    """Unseen, an upgrade may have followed it and failed for the same want of capacity, leaving the cluster sound."""
    rig = gpu_rig()
    rig.aks.set_capacity(A100, "1", 1)
    rig.submit("second", gpus=1)
    rig.run(minutes=1, until=rig.writes)
    if not was_watched:
        rig.skip(minutes=2)
        rig.aks.fail_image_upgrade(CLUSTER, "gpu", "surge", fails_cluster=False)
        rig.skip(minutes=2)
    rig.run(minutes=6)
    assert (len(puts(rig)), rig.usable("gpu")) == (1 + was_watched, rig.busy)


def test_a_minimum_does_not_keep_an_idle_pool_in_doubt_for_ever():
    rig = gpu_rig(busy=0, idle=1, group={"make_pools": False, "min_nodes": 1})
    rig.aks.set_capacity(A100, "1", 1)
    rig.submit("pair", gpus=1, count=2)
    rig.run(minutes=1, until=rig.writes)
    rig.skip(minutes=2)
    rig.finish("pair", "cancelled")
    rig.run(minutes=25)
    pool = rig.aks.pool_properties(CLUSTER)["gpu"]
    assert (pool["provisioningState"], pool["count"], len(rig.usable())) == ("Succeeded", 1, 1)


def test_with_no_etag_a_failure_that_was_out_of_sight_may_be_another_one():
    rig = gpu_rig(etags=False)
    rig.aks.set_capacity(A100, "1", 1)
    rig.submit("second", gpus=1)
    rig.run(minutes=1, until=rig.writes)
    rig.aks.inject(429, method="PUT")
    rig.run(minutes=3, until=lambda: rig.actions(ActionKind.REPAIR))
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "surge", fails_cluster=False)
    rig.skip(minutes=2)
    rig.run(minutes=6)
    assert rig.usable("gpu") == rig.busy


def test_a_cluster_that_shows_another_pool_s_operation_does_not_vouch_for_a_failed_pool():
    """The upgrade has failed the cluster too, but the cluster says only that it is updating."""
    quirks = Quirks(cluster_shows_operations=True, provisioning_error=False)
    rig = Rig({"solo": {"pools": ["gpu"], "idle_time": "1h"}}, cluster={"kubernetes": {}}, quirks=quirks)
    rig.add_pool("gpu", A100, count=1, zones=["1"])
    rig.add_pool("theirs", A100)
    world = World(rig)
    rig.use_schedulers(world)
    rig.each_step.append(world.step)
    for _ in range(2):
        world.submit(1, minutes=600)
    rig.run(minutes=1, until=rig.writes)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "drain")
    rig.aks.edit_count(CLUSTER, "theirs", 1)
    rig.skip(seconds=65)
    rig.run(minutes=15)
    assert (len(puts(rig)), len(world.running)) == (1, 2)


def test_a_surge_machine_is_found_in_an_empty_pool_that_had_failed_already():
    rig = gpu_rig(busy=0, etags=False, provisioning_error=False)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "surge")
    rig.run(minutes=3)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "drain")
    rig.run(minutes=3)
    assert list(rig.state.nodes.machines) == [machine.name for machine in rig.machines()] != []


def test_a_failed_upgrade_that_overtakes_a_repair_is_not_taken_for_the_failure_being_repaired():
    quirks = Quirks(provisioning_error=False, cluster_shows_failures=False, etags=False)
    rig = Rig({"solo": {"pools": ["gpu"], "make_pools": False}}, cluster={"kubernetes": {}}, quirks=quirks)
    rig.add_pool("gpu", A100, count=1, zones=["1"])
    world = World(rig)
    rig.use_schedulers(world)
    rig.each_step.append(world.step)
    rig.aks.set_capacity(A100, "1", 1)
    for _ in range(2):
        world.submit(1, minutes=600)
    rig.run(minutes=10, until=lambda: rig.actions(ActionKind.REPAIR))
    rig.aks.set_capacity(A100, "1", 10)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "drain")
    written = len(puts(rig))
    rig.skip(seconds=65)
    rig.run(minutes=15)
    assert len(puts(rig)) == written


def test_a_scale_up_that_got_no_answer_and_left_no_trace_does_not_explain_a_failure():
    rig = Rig({"solo": {"pools": ["gpu"]}}, cluster={"kubernetes": {}}, quirks=Quirks(provisioning_error=False))
    rig.add_pool("gpu", A100, count=1, zones=["1"])
    world = World(rig)
    rig.use_schedulers(world)
    rig.each_step.append(world.step)
    for _ in range(3):
        world.submit(1, minutes=600)
    rig.aks.inject(500, method="PUT")
    rig.run(minutes=1, until=rig.writes)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "drain")
    rig.skip(seconds=65)
    rig.run(minutes=15)
    assert (len(puts(rig)), len(world.running)) == (1, 3)


@pytest.mark.parametrize("loses_the_backup", [False, True])
def test_a_failure_that_a_deletion_has_cleared_outlives_the_state(loses_the_backup):
    rig = gpu_rig(idle=1)
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "surge")
    rig.run(minutes=15, until=lambda: len(rig.machines()) == 1)
    rig.run(minutes=1)
    assert rig.aks.pool_properties(CLUSTER)["gpu"]["provisioningState"] == "Succeeded"
    if loses_the_backup:
        rig.memory.rows[names.REQUESTS_TABLE, CLUSTER].clear()
    else:
        rig.aks.set_cluster_state(CLUSTER, "Succeeded")
    rig.storage.blobs.write(names.STATE_CONTAINER, state_blob(CLUSTER), b"damaged")
    rig.restart()
    assert_only_the_idle_go_and_another_pool_grows(rig)


@pytest.mark.parametrize("was_watched", [True, False])
def test_the_pool_grows_again_once_somebody_has_finished_the_upgrade(was_watched):
    rig = gpu_rig(busy=0, idle=2, group={"make_pools": False, "min_nodes": 1})
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "drain")
    rig.run(minutes=15, until=lambda: len(rig.machines()) == 1)
    rig.run(minutes=1)
    rig.aks.edit_count(CLUSTER, "gpu", 1)
    if not was_watched:
        rig.skip(minutes=11)
    rig.submit("train", gpus=1, count=2)
    rig.run(minutes=20, until=lambda: len(rig.usable()) == 2 and puts(rig))


def test_a_failure_that_was_stored_without_its_node_image_is_not_repaired():
    """The first release stored no image, and took this failure for a scale-up's."""
    rig = gpu_rig()
    rig.aks.fail_image_upgrade(CLUSTER, "gpu", "surge")
    rig.run(minutes=4)
    with exclusive(rig.app.cluster(CLUSTER)) as journal:
        pools = journal.state.pools
        pools.backoffs["gpu"] = PoolBackoff(failure_is_known=True)
        pools.inventory = replace(pools.inventory, pools={"gpu": replace(pools.readings["gpu"], node_image="")})
        journal.checkpoint(journal.state)
    rig.restart()
    rig.run(minutes=3)
    assert_only_the_idle_go_and_another_pool_grows(rig)


def test_no_write_names_a_node_image():
    rig = gpu_rig()
    rig.submit("next", gpus=1)
    rig.run(minutes=1, until=rig.writes)
    assert "nodeImageVersion" not in puts(rig)[0].body["properties"]


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"scaleDownMode": "Deallocate"}, "set to scaleDownMode Deallocate; set Delete"),
        ({"enableAutoScaling": True, "minCount": 3, "maxCount": 5}, "run by the cluster autoscaler"),
    ],
)
def test_idle_nodes_in_a_pool_that_is_left_alone_are_an_alarm_with_a_steady_text(settings, why):
    rig = Rig({"gpu": {"pools": ["gpu"]}})
    rig.add_pool("gpu", A100, count=4, properties=settings)
    rig.submit("train", gpus=1, expected_runtime_s=86400)
    rig.start("train", rig.usable()[0])
    rig.run(minutes=5)
    assert alarms(rig) == []
    rig.run(minutes=16)
    expected = [f"gpu keeps 3 idle nodes at $11.02 an hour, which Poolcast may not remove: it is {why}"]
    recorded = len(rig.decisions())
    assert alarms(rig) == expected
    rig.run(minutes=5)
    assert (alarms(rig), len(rig.decisions())) == (expected, recorded)


def test_nodes_that_the_minimum_keeps_anyway_are_no_alarm():
    rig = Rig({"gpu": {"pools": ["gpu"], "min_nodes": 2}})
    rig.add_pool("gpu", A100, count=2, properties={"scaleDownMode": "Deallocate"})
    rig.run(minutes=12)
    assert alarms(rig) == []


def scheduled_rig(**cluster):
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "1m"}}, cluster=cluster)
    rig.add_pool("gpu", A100, count=1)
    rig.tick_every *= 6
    rig.use_schedulers(world := World(rig))
    return rig, world


def test_an_idle_node_that_a_failed_drain_left_cordoned_is_an_alarm():
    rig, world = scheduled_rig()
    world.cordon_by_hand(rig.usable()[0])
    rig.run(minutes=12)
    [alarm] = alarms(rig)
    assert alarm.startswith("gpu keeps 1 idle node at $3.67 an hour")
    assert "somebody else's" in alarm


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_idle_node_that_a_policy_keeps_from_being_closed_is_an_alarm(dry_run):
    rig, world = scheduled_rig(dry_run=dry_run)
    world.set_cordon = lambda node, cordon: False
    rig.run(minutes=14)
    assert ["keeps being refused" in alarm for alarm in alarms(rig)] == ([] if dry_run else [True])
