"""Ways in which other autoscalers have hurt their users. Each test names the public report."""

from datetime import timedelta
from itertools import pairwise

import pytest

from scaling.model.decision import ActionKind
from scaling.model.records import Status
from scaling.model.resources import GIB, Resources
from scaling.sandbox.aks import ERROR_SHAPES, Quirks
from scaling.workloads.source import NodeReport
from tests.builders import A100, D8, D16, T4
from tests.faults.world import World
from tests.rig import CLUSTER, Rig

WHOLE_D8 = {"cpus": 7}
both_ways = pytest.mark.parametrize("switch", [True, False])


def busy_pool(count, groups=None, **simulation):
    """A pool of D8 nodes, each filled by a job that has said where it runs."""
    rig = Rig(groups or {"cpu": {"pools": ["cpu"], "max_nodes": 300}}, **simulation)
    rig.add_pool("cpu", D8, count=count, zones=["1"])
    fill(rig, rig.usable())
    return rig


def fill(rig, nodes):
    for node in nodes:
        rig.submit(f"on-{node}", **WHOLE_D8)
        rig.start(f"on-{node}", node)


def scale_ups(rig):
    return [(action.offering, action.count, outcome.error_code) for action, outcome in rig.actions(ActionKind.SCALE_UP)]


def test_a_pool_that_cannot_be_read_is_not_taken_for_empty():
    """kubernetes/autoscaler 3240"""
    rig = busy_pool(200)
    rig.aks.inject(429, method="GET", path="agentPools", times=3, retry_after_s=20)
    rig.submit("more", count=4, **WHOLE_D8)
    rig.run(seconds=55)
    assert rig.writes() == []
    assert [request.status for request in rig.aks.requests()].count(429) == 3
    rig.run(minutes=5)
    assert rig.counts_written() == [204]


def test_a_scale_up_starts_from_the_live_count_not_the_remembered_one():
    """kubernetes/autoscaler 7432"""
    rig = busy_pool(48)
    rig.cycle()
    before = set(rig.usable())
    rig.aks.edit_count(CLUSTER, "cpu", 86)
    rig.skip(minutes=4)
    fill(rig, set(rig.usable()) - before)
    rig.submit("more", count=5, **WHOLE_D8)
    rig.cycle()
    assert rig.counts_written() == [91]


@pytest.mark.parametrize("etags", [True, False])
def test_a_pool_that_changes_under_the_plan_is_planned_again(etags):
    """kubernetes/autoscaler 7432. Without ETags, a last look at the pool stands in for the 412."""
    rig = busy_pool(2, quirks=Quirks(etags=etags))
    rig.submit("more", count=5, **WHOLE_D8)
    rig.before_next_action(lambda: rig.aks.edit_count(CLUSTER, "cpu", 10))
    rig.run(minutes=4)
    assert [request.status for request in rig.writes()] == ([412] if etags else [])
    assert len(rig.machines()) == 10


@both_ways
def test_the_idle_node_goes_by_name_and_the_busy_newer_one_stays(switch):
    """Azure/azure-cli-extensions 912"""
    rig = Rig({"cpu": {"pools": ["cpu"], "idle_time": "5m"}}, quirks=Quirks(delete_lowers_count=switch))
    rig.add_pool("cpu", D8, count=2)
    older, newer = rig.usable()
    fill(rig, [newer])
    rig.run(hours=1)
    assert [request.body for request in rig.writes("POST")] == [{"machineNames": [older]}]
    assert rig.usable() == [newer]
    # A count is written only where AKS left it too high, after the machine has gone.
    assert rig.counts_written() == ([] if switch else [1])


def test_a_job_is_sized_against_allocatable_not_nominal_memory():
    """ITISFoundation/osparc-simcore 4999"""
    rig = Rig({"cpu": {"pools": ["small", "large"]}})
    rig.add_pool("small", D8)
    rig.add_pool("large", D16)
    rig.submit("big", memory="31Gi")
    rig.run(minutes=10)
    assert [machine.pool for machine in rig.machines()] == ["large"]


class ShrunkenNodes(World):
    """A scheduler whose D8 nodes have less memory than the catalog predicts."""

    def report_on(self, node):
        rooms = {D8: Resources(7000, 25 * GIB, pods=100), D16: Resources(15000, 55 * GIB, pods=100)}
        return NodeReport(allocatable=rooms[node.vm_size], cordon=node.cordon)


def test_a_size_that_proves_too_small_is_not_bought_again():
    """ITISFoundation/osparc-simcore 4999"""
    rig = Rig({"cpu": {"pools": ["small", "large"], "idle_time": "1m"}}, cluster={"kubernetes": {}})
    rig.add_pool("small", D8)
    rig.add_pool("large", D16)
    rig.use_schedulers(ShrunkenNodes(rig))
    rig.submit("first", memory="26Gi")
    rig.run(minutes=10)
    assert [machine.pool for machine in rig.machines()] == ["large"]
    rig.submit("second", memory="26Gi", count=3)
    rig.run(minutes=10)
    assert [offering.vm_size for offering, _, _ in scale_ups(rig)] == [D8, D16, D16]


@both_ways
@pytest.mark.parametrize("shape", ERROR_SHAPES)
def test_a_failed_allocation_is_answered_at_once_from_another_pool(shape, switch):
    """Azure/AKS 4405"""
    rig = Rig({"gpu": {"pools": ["first", "second"]}}, quirks=Quirks(error_shape=shape, lists_failed_machines=switch))
    rig.tick_every = timedelta(minutes=1)
    rig.add_pool("first", A100, zones=["1"])
    rig.add_pool("second", A100, zones=["2"])
    rig.aks.set_capacity(A100, "1", 0)
    rig.skip(seconds=7)
    rig.submit("train", gpus=1, count=2)
    rig.run(minutes=8)
    first, second = [request for request in rig.writes("PUT") if request.body["properties"]["count"] == 2][:2]
    assert "/second" in second.path
    assert timedelta(seconds=60) <= second.at - first.at <= timedelta(seconds=65)
    assert [error for _, _, error in scale_ups(rig)] == ["ZonalAllocationFailed", None]
    assert len(rig.usable("second")) == 2


@both_ways
@pytest.mark.parametrize("code", ["ErrCode_InsufficientVCPUQuota", "QuotaExceeded", "OperationNotAllowed"])
def test_spot_is_used_up_to_its_quota_with_no_tour_of_zones(code, switch):
    """Azure/karpenter-provider-azure 91. With the usage list closed to us, one refusal gives the figures."""
    groups = {"gpu": {"template": "gpu", "priorities": ["spot", "regular"]}}
    rig = Rig(groups, quirks=Quirks(compute_forbidden=switch, quota_code=code))
    rig.add_pool("gpu", A100)
    rig.aks.set_quota("lowPriorityCores", 3 * 24)
    rig.submit("train", gpus=1, count=4)
    rig.run(minutes=30)
    assert sorted(machine.priority for machine in rig.machines()) == ["regular", "spot", "spot", "spot"]
    assert [request.status >= 400 for request in rig.writes()] == [True] * switch + [False, False]


def test_a_quota_refusal_that_looks_like_busy_is_answered_within_the_remainder():
    """Azure/karpenter-provider-azure 192"""
    groups = {"cpu": {"pools": ["cpu"], "vm_sizes": [D8, "Standard_E8ds_v5"]}}
    rig = busy_pool(7, groups, quirks=Quirks(compute_forbidden=True, quota_code="OperationNotAllowed"))
    rig.aks.set_quota("standardDDSv5Family", 100)
    rig.submit("more", count=8, **WHOLE_D8)
    rig.cycle()
    asked = [(offering.vm_size, count, error) for offering, count, error in scale_ups(rig)]
    assert asked == [(D8, 8, "OperationNotAllowed"), (D8, 5, None), ("Standard_E8ds_v5", 3, None)]


def test_a_failed_pool_is_repaired_without_losing_a_node():
    """Azure/AKS 671"""
    rig = busy_pool(5)
    live = rig.usable()
    rig.aks.set_capacity(D8, "1", 5)
    rig.aks.edit_count(CLUSTER, "cpu", 6)
    rig.run(seconds=50)  # a failure that was not watched could be an upgrade's
    rig.skip(seconds=15)
    assert rig.aks.pool_properties(CLUSTER)["cpu"]["provisioningState"] == "Failed"
    rig.submit("more", **WHOLE_D8)
    rig.run(minutes=5)
    repaired = rig.aks.pool_properties(CLUSTER)["cpu"]
    assert (repaired["provisioningState"], repaired["count"], rig.usable("cpu")) == ("Succeeded", 5, live)
    assert [(offering.zones, count) for offering, count, _ in scale_ups(rig)] == [((), 1)]


@both_ways
def test_a_gang_beyond_the_quota_holds_no_node_and_says_why(switch):
    """GoogleCloudPlatform/cluster-toolkit 3225"""
    rig = Rig({"cpu": {"pools": ["cpu"]}}, quirks=Quirks(compute_forbidden=switch, quota_code="OperationNotAllowed"))
    rig.add_pool("cpu", D8)
    rig.aks.set_quota("standardDDSv5Family", 12)
    rig.submit("mpi", nodes=2, **WHOLE_D8)
    rig.run(minutes=55)
    assert rig.aks.machine_changes() == []
    assert len(rig.writes()) == (6 if switch else 0)
    assert rig.reason_for("mpi") == "needs 16 vCPUs; the standardDDSv5Family quota is 12"


def test_a_minimum_obeys_holds_so_attempts_are_bounded():
    """kaito-project/kaito 2295"""
    rig = Rig({"gpu": {"pools": ["gpu"], "min_nodes": 2}})
    rig.tick_every = timedelta(minutes=1)
    rig.add_pool("gpu", A100, zones=["1"])
    for zone in "123":
        rig.aks.set_capacity(A100, zone, 0)
    rig.run(hours=4)
    hours = [attempt.requested_at.hour for attempt in rig.attempts()]
    # Three offerings, each held for 10, 20 and 40 minutes, and from then on for an hour.
    assert [hours.count(hour) for hour in (12, 13, 14, 15)] == [9, 3, 3, 3]
    assert any("below its minimum" in note for note in rig.notes())


@both_ways
def test_evicted_spot_nodes_are_noticed_refilled_and_remembered(switch):
    """kubernetes/autoscaler 7373"""
    rig = Rig({"cpu": {"pools": ["spot"], "make_pools": False}}, quirks=Quirks(eviction_lowers_count=switch))
    rig.add_pool("spot", D8, count=9, priority="spot")
    fill(rig, rig.usable())
    rig.run(minutes=1)
    for node in rig.usable()[:2]:
        rig.aks.evict(CLUSTER, node)
        rig.finish(f"on-{node}", "failed")
    rig.submit("again", count=2, **WHOLE_D8)
    rig.run(seconds=40)
    assert rig.counts_written() == [9]
    assert rig.state.capacity.records[f"{D8}/spot/"].evictions == 2
    assert sum("was evicted" in note for note in rig.notes()) == 2


def test_a_machine_that_outlives_its_deletion_is_deleted_again():
    """Azure/cyclecloud-slurm 267"""
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "1m", "max_nodes": 1}})
    rig.add_pool("gpu", T4, count=1)
    rig.aks.ignore_next_deletion(CLUSTER, "gpu", times=2)
    rig.run(minutes=4)
    assert rig.state.spend.meter.usage.groups["gpu"].dollars_per_hour == 0.526
    assert any("MachineStillListed" in note for note in rig.notes())
    rig.run(minutes=20)
    assert rig.machines() == []
    removals = [(outcome.status, outcome.error_code) for _, outcome in rig.actions(ActionKind.REMOVE)]
    assert removals == [(Status.FAILED, "MachineStillListed")] * 2 + [(Status.SUCCEEDED, None)]
    gaps = [later.at - earlier.at for earlier, later in pairwise(rig.writes("POST"))]
    assert gaps[0] < gaps[1]


@pytest.mark.parametrize("state", [("Starting", "Running"), ("Succeeded", "Stopped"), ("Upgrading", "Running")])
def test_nothing_is_written_until_the_cluster_runs(state):
    """kaito-project/kaito 2075"""
    rig = Rig({"cpu": {"pools": ["cpu"], "idle_time": "1m"}})
    rig.add_pool("cpu", D8, count=1)
    rig.aks.set_cluster_state(CLUSTER, *state)
    rig.submit("waiting", count=3, **WHOLE_D8)
    rig.run(minutes=30)
    assert rig.writes() == []
    why = f"the cluster's provisioning state is {state[0]} and its power state {state[1]}"
    assert rig.notes() == [f"cluster is left unchanged: {why}"]
    rig.aks.set_cluster_state(CLUSTER, "Succeeded")
    rig.run(minutes=1)
    assert rig.counts_written() == [3]
