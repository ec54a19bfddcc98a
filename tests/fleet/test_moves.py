"""A running job's move from regular nodes in `east` to spot in `west`."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.model.decision import ActionKind
from scaling.model.fleet import Custody
from scaling.model.jobs import RunningJob
from scaling.model.nodes import Occupancy
from scaling.model.placement import Destination, Flexibility, Steering
from tests.builders import actions, ago, named, node
from tests.fleet.clusters import HOUR, REGULAR, SPOT, cluster, held
from tests.fleet.parties import Parties

JOB = held(hours=10, flexibility=Flexibility(movable=True))
RUN = RunningJob(
    id=JOB.id,
    fleet_key=JOB.fleet_key,
    shape=JOB.shape,
    started_at=ago(hours=1),
    expected_runtime_s=10 * HOUR,
    checkpoint_s=1800,
    flexibility=JOB.flexibility,
    steering=Steering(admitted_to=Destination(priority=REGULAR)),
)
WITH_ROOM = cluster(spot=True, nodes=[node("cheap", "spot")])[0]


def running(*jobs, east_has_spot=False, group=None, **fields):
    dear = node("dear", "regular", occupancy=Occupancy(running=jobs or (RUN,)))
    east = cluster(nodes=[dear], spot=east_has_spot, group=group)
    fleet = Parties({"checkpoints_follow": True}, east=east, west=cluster(spot=True))
    fleet.submit(JOB, **{"started_in": "east", "last_ran_in": "east", "sent_to": "east", **fields})
    fleet.step()
    return fleet


def stopped():
    fleet = running()
    fleet.cycle("east")
    fleet.snapshots["west"] = WITH_ROOM
    fleet.cycle("west")
    assert actions(fleet.cycle("east"), ActionKind.MOVE)
    fleet.snapshots["east"] = cluster()[0]
    fleet.inbox.change(JOB.id, started_in=None)
    return fleet


def test_the_job_is_stopped_only_once_the_other_cluster_has_room():
    fleet = running()
    east = fleet.member("east")
    assert not fleet.cycle("east", member=east).actions
    assert east.to_wake == {"west"}
    assert [(each.pool, each.count) for each in fleet.cycle("west").actions] == [("spot", 1)]
    assert not fleet.cycle("east").actions
    fleet.snapshots["west"] = WITH_ROOM
    assert not fleet.cycle("west").actions
    decision = fleet.cycle("east")
    [move] = actions(decision, ActionKind.MOVE)
    assert (move.jobs, move.placement.destination.cluster) == ((JOB.id,), "west")
    assert "$0.68 in west against $3.67 an hour" in move.reason
    assert named(decision, ActionKind.CLOSE) == ["dear"]


def test_its_room_is_kept_until_it_arrives_and_is_not_bought_twice():
    fleet = stopped()
    assert not fleet.cycle("east", JOB).actions
    fleet.step()
    assert fleet.custody(JOB) == ("west", Custody.GIVEN)
    assert [result.jobs for result in fleet.cycle("west").results] == [(f"{JOB.id}/moved",)]
    assert [(each.kind, each.jobs) for each in fleet.cycle("west", JOB).actions] == [(ActionKind.ADMIT, (JOB.id,))]
    assert not fleet.cycle("west").results


def test_its_row_outlasts_the_gap_between_two_attempts_but_not_its_end():
    fleet = stopped()
    fleet.inbox.jobs.clear()
    fleet.step()
    assert fleet.row(JOB)
    fleet.now += timedelta(minutes=6)
    fleet.step()
    assert fleet.row(JOB) is None


def test_it_goes_on_where_it_was_if_the_other_cluster_has_closed_meanwhile():
    fleet = stopped()
    fleet.cycle("east", JOB)
    fleet.cycle("west", halted="it is paused")
    fleet.step()
    assert actions(fleet.cycle("east", JOB), ActionKind.SCALE_UP)


def test_it_is_not_stopped_for_room_in_a_cluster_that_has_closed_or_gone_silent():
    for minutes, changes in ((0, {"halted": "it is paused"}), (4, None)):
        fleet = running()
        fleet.cycle("east")
        fleet.snapshots["west"] = WITH_ROOM
        fleet.cycle("west")
        fleet.now += timedelta(minutes=minutes)
        if changes:
            fleet.cycle("west", **changes)
        assert not actions(fleet.cycle("east"), ActionKind.MOVE)


def test_a_refused_move_is_given_up_and_rests():
    fleet = running()
    fleet.cycle("east")
    with_spot, fleet.snapshots["west"] = fleet.snapshots["west"], cluster(spot=True, out=[SPOT])[0]
    assert not fleet.cycle("west").actions
    fleet.snapshots["west"] = with_spot
    for minutes, cluster_name in ((1, None), (5, "west")):
        fleet.now += timedelta(minutes=minutes)
        fleet.cycle("west")
        fleet.cycle("east")
        assert fleet.row(JOB).moving_to(fleet.now) == cluster_name


@pytest.mark.parametrize(
    ("jobs", "fields"),
    [
        ([RUN], {"checkpoint_follows": False}),
        ([RUN], {"last_ran_in": None}),
        ([RUN], {"regions": ("eastus",)}),
        ([RUN], {"east_has_spot": True}),
        ([RUN], {"group": {"min_nodes": 1}}),
        ([replace(RUN, flexibility=Flexibility())], {}),
        ([replace(RUN, immovable_because="it would use up a retry")], {}),
        ([replace(RUN, expected_runtime_s=HOUR + 60, time_limit_s=HOUR + 300)], {}),
        ([RUN, replace(RUN, id="other", fleet_key="")], {}),
    ],
)
def test_no_move_begins_that_is_not_allowed_or_would_not_pay(jobs, fields):
    fleet = running(*jobs, **fields)
    fleet.cycle("east")
    assert fleet.row(JOB).move is None
