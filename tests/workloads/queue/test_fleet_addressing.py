"""Which messages a fleet takes, and which job a report reaches."""

import json

import pytest

from scaling.client import InputError
from scaling.model.decision import ActionKind
from scaling.runtime.stored_state import state_blob
from scaling.store.names import STATE_CONTAINER
from scaling.workloads.queue.messages import parse_message
from tests.fleet_rig import FLEET, FleetRig
from tests.workloads.queue.cycles import NODE, SPOT, Cycle
from tests.workloads.queue.fleets import (
    GROUPS,
    Step,
    admitted_in,
    held_in,
    nothing_is_left,
    pass_time,
    report,
    running_in,
    two_clusters,
)
from tests.workloads.queue.submitters import request


@pytest.fixture
def rig():
    return two_clusters()


KEY = "k" * 32
OTHER_NODE = "aks-gpu-12345678-vmss000001"


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"cluster": "east"}, "`fleet` or `cluster`, not both"),
        ({"fleet": "globl"}, "fleet: globl is not configured"),
        ({"fleet": None, "cluster": FLEET}, "is a fleet"),
        ({"fleet": None, "cluster": "east", "regions": ["westus3"]}, "east is in eastus2"),
        ({"group": "cpu"}, "group: global has no cpu"),
        ({"vm_size": "Standard_Z9"}, "unknown VM size"),
        ({"regions": ["eastus2", "westus33"]}, "westus33 is no known region"),
        ({"regions": ["westeurope"]}, "where global has no cluster"),
        ({"regions": ["eastus2"], "team": "ml"}, "the team ml is bound to westus3"),
        ({"regions": []}, "regions: should name regions"),
        ({"regions": ""}, "regions: should name regions"),
        ({"regions": ["eastus2"] * 101}, "at most 100"),
        ({"region": "westus3"}, "region: unknown key"),
        ({"checkpoint_follows": "perhaps"}, "checkpoint_follows"),
        ({"starting_in": "east"}, "`starting_in` ends the wait"),
    ],
)
def test_a_contradiction_is_refused_with_its_cause_and_the_submitter_is_told(fields, problem):
    rig = two_clusters(fleet={"teams": {"ml": {"regions": ["westus3"]}}})
    rig.submit("a", **{"fleet": FLEET, "reply_key": KEY, **fields})
    assert not Step(rig).jobs
    assert problem in rig.rejected()[0].reason
    answer = json.loads(rig.storage.blobs.read("answers", f"{KEY}.json"))
    assert (answer["verdict"], problem in answer["reason"]) == ("refused", True)


def test_a_fleets_job_needs_a_key():
    with pytest.raises(InputError, match="needs a `reply_key`"):
        parse_message(b'{"job_id": "a", "fleet": "f"}')


@pytest.mark.parametrize("name", ["region", "Region", "fleets", "starting_on", "checkpoint_follow"])
def test_outside_a_fleet_a_field_that_is_nearly_a_fleets_is_the_submitters_own(name):
    assert parse_message(json.dumps({"job_id": "a", name: "x"}).encode()).regions == ()


def test_a_job_for_one_cluster_may_be_bound_to_its_region_and_is_no_job_of_the_fleet(rig):
    request(rig, "a", cluster="west", regions="westeurope, westus3")
    assert (Step(rig).jobs, Cycle(rig, "west").jobs["a"].fleet_key) == ({}, "")


def test_a_binding_is_not_checked_against_a_guess_at_the_region():
    rig = FleetRig(GROUPS)
    rig.submit("own", cluster="west", regions=["eastus2"])
    request(rig, "a", fleet=FLEET, regions=["westus3"])
    assert list(Step(rig).jobs) == ["a"]
    assert "has not been read yet" in rig.rejected()[0].reason


def test_one_clusters_damaged_state_keeps_out_no_job(rig):
    rig.storage.blobs.write(STATE_CONTAINER, state_blob("east"), b"damaged")
    rig.restart()
    request(rig, "a", fleet=FLEET, regions=["westus3"])
    assert list(Step(rig).jobs) == ["a"]


@pytest.mark.parametrize(
    "address", [{"fleet": FLEET}, {"cluster": "west"}, {"fleet": FLEET, "cluster": "west"}, {}], ids=str
)
@pytest.mark.parametrize("order", [(0, 1, 0, 1), (1, 0, 1, 0)])
def test_reports_reach_the_job_however_they_are_addressed_ordered_and_repeated(rig, address, order):
    admitted_in(rig, "west")
    reports = []
    for event in ("started", "finished"):
        reports.append(({"event": event, "job_id": "a", "node_names": [NODE], **address}, rig.now))
        rig.skip(minutes=5)
    for index in order:
        rig.deliver_late(*reports[index])
    runs = pass_time(rig, 3)
    for index in order:
        rig.deliver_late(*reports[index])
    report(rig, "finished", **address)
    assert (runs + pass_time(rig, 3), nothing_is_left(rig)) == ([("west", "finished")], True)


def test_a_cancellation_may_name_the_cluster_of_an_earlier_hold(rig):
    held_in(rig, "east")
    Step(rig).send("west")
    rig.skip(seconds=1)
    report(rig, "cancelled", cluster="east")
    assert not Step(rig).jobs


def test_reports_about_another_clusters_own_job_leave_the_fleets_alone(rig):
    running_in(rig, "west")
    report(rig, "finished", cluster="east")
    assert list(Cycle(rig, "west").running) == ["a"]


def test_reports_reach_a_job_whose_cluster_has_left_the_fleet(rig):
    running_in(rig, "west")
    rig.configure(fleet={"clusters": ["east"]})
    report(rig, "finished", cluster="west")
    assert not Step(rig).jobs


def test_a_fleets_job_waits_for_the_end_of_the_clusters_own_with_its_id(rig):
    rig.submit("a", cluster="west")
    rig.skip(seconds=1)
    ticket = held_in(rig, "west")
    report(rig, "started", cluster="west", node_names=[NODE])
    west = Cycle(rig, "west").end()
    assert (west.running["a"].fleet_key, list(west.jobs)) == ("", ["global:a"])
    assert "same id" in west.say(ActionKind.ADMIT, "global:a", SPOT)["global:a"]
    for _ in range(2):
        rig.skip(minutes=10)
        report(rig, "finished", cluster="west")
    assert ticket.poll() is None
    assert not Cycle(rig, "west").say(ActionKind.ADMIT, destination=SPOT)
    rig.skip(seconds=1)
    report(rig, "started", cluster="west", node_names=[OTHER_NODE])
    assert Cycle(rig, "west").running["a"].fleet_key


def test_a_job_that_is_kept_out_by_its_id_is_not_admitted_in_vain_at_each_cycle(rig):
    rig.submit("a", cluster="west")
    ticket = request(rig, "a", fleet=FLEET, gpus=1, regions=["westus3"])
    rig.run(minutes=1)
    assert (ticket.poll(), rig.at("west").actions(ActionKind.ADMIT)) == (None, [])
    assert "same id" in ticket.answer.reason


def test_two_running_jobs_with_one_id_keep_their_nodes_until_each_has_ended(rig):
    admitted_in(rig, "west")
    rig.submit("a", cluster="west")
    for node in (NODE, OTHER_NODE):
        rig.skip(seconds=1)
        report(rig, "started", cluster="west", node_names=[node])
    for busy in ({NODE, OTHER_NODE}, set()):
        rig.skip(minutes=1)
        report(rig, "finished", cluster="west")
        assert {name for name, node in Cycle(rig, "west").report.nodes.items() if node.occupancy.running} == busy
