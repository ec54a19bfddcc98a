"""Submitters that wait for their answers, through the real cycle."""

from datetime import timedelta

from scaling.model.decision import ActionKind
from scaling.model.jobs import Ending
from scaling.model.pools import Priority
from scaling.model.records import Status
from tests.rig import CLUSTER, Rig
from tests.workloads.queue.submitters import request

A100 = "Standard_NC24ads_A100_v4"


def test_a_job_is_told_to_start_once_its_node_is_there_and_keeps_it_from_then():
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "2m"}})
    rig.add_pool("gpu", A100)
    ticket = request(rig, "a", gpus=1)
    rig.run(seconds=20)
    assert (ticket.poll(), ticket.answer.verdict, rig.usable()) == (None, "hold", [])
    rig.run(minutes=14, until=ticket.poll)
    assert (ticket.answer.priority, ticket.answer.pools) == (Priority.REGULAR, ("gpu",))
    (node,) = (machine.name for machine in rig.machines())
    rig.run(minutes=10)
    assert (rig.usable(), rig.counts_written()) == ([node], [1])
    assert [outcome.status for _, outcome in rig.actions(ActionKind.ADMIT)] == [Status.SUCCEEDED]
    rig.start("a", node)
    rig.finish("a")
    rig.run(minutes=30, until=lambda: not rig.machines())


def without_spot():
    rig = Rig({"gpu": {"pools": ["gpu", "spot"]}})
    rig.tick_every = timedelta(minutes=1)
    rig.add_pool("gpu", A100, zones=["1"])
    rig.add_pool("spot", A100, zones=["1"], priority="spot")
    for zone in ("1", "2"):
        rig.aks.set_capacity(A100, zone, 0, priority="spot")
    return rig


def start(rig, ticket, pool):
    rig.run(hours=2, until=lambda: ticket.poll() and rig.usable(pool))
    assert ticket.answer.pools == (pool,)
    (node,) = rig.usable(pool)
    rig.start("a", node)
    return node


def test_a_job_that_may_wait_is_held_for_spot_and_placed_afresh_after_an_eviction():
    rig = without_spot()
    ticket = request(rig, "a", gpus=1, max_wait_s=60 * 3600, expected_runtime_s=7200, checkpoint_s=600)
    rig.run(minutes=20)
    assert ticket.poll() is None
    assert "spot" in ticket.answer.reason
    assert ticket.answer.until > rig.now + timedelta(hours=48)
    rig.aks.set_capacity(A100, "1", None, priority="spot")
    node = start(rig, ticket, "spot")
    rig.run(minutes=5)
    rig.aks.evict(CLUSTER, node)
    rig.run(minutes=1)
    second = ticket.resubmit(evicted=True)
    rig.run(hours=2, until=second.poll)
    assert (second.answer.priority, len(rig.machines())) == (Priority.SPOT, 1)
    assert {action.offering.priority for action, _ in rig.actions(ActionKind.SCALE_UP)} == {Priority.SPOT}


def test_a_movable_job_keeps_its_dear_node_until_its_submitter_has_moved_it():
    rig = without_spot()
    ticket = request(rig, "a", gpus=1, movable=True, expected_runtime_s=100 * 3600, checkpoint_s=600)
    dear = start(rig, ticket, "gpu")
    rig.aks.set_capacity(A100, "1", None, priority="spot")
    rig.run(hours=3, until=lambda: ticket.wait_for_move(0))
    assert ticket.answer.priority is Priority.SPOT
    rig.run(minutes=12)
    (cheap,) = rig.usable("spot")
    assert rig.usable("gpu") == [dear]
    assert start(rig, ticket.resubmit(), "spot") == cheap
    rig.run(hours=1, until=lambda: not rig.machines("gpu"))
    assert [outcome.status for _, outcome in rig.actions(ActionKind.MOVE)] == [Status.SUCCEEDED]
    assert [run.ending for run in rig.runs()] == [Ending.CANCELLED]
