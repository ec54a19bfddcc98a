"""Submitters that wait for their answers, through the real cycle."""

from scaling.model.decision import ActionKind
from scaling.model.pools import Priority
from scaling.model.records import Status
from tests.rig import Rig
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
