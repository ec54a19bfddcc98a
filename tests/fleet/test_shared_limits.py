"""One burst of jobs counts a limit that clusters share only once."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.config.groups import Limits
from scaling.config.policy import FleetLimits
from scaling.model.capacity import REGIONAL_QUOTA, Quota
from scaling.model.fleet import Terms
from scaling.model.shares import FleetRoom, Share
from tests.builders import NOW
from tests.fleet.clusters import Clusters, cluster, held

TWO_NODES = (Quota(key=REGIONAL_QUOTA, limit=48, used_elsewhere=0, until=NOW + timedelta(minutes=5)),)


def capped(max_nodes, elsewhere=0):
    snapshot, policy = cluster(fleet_room=FleetRoom(elsewhere=Share(nodes=elsewhere)))
    fleet = FleetLimits(name="f", clusters=("east", "west"), limits=Limits(max_nodes=max_nodes))
    return snapshot, replace(policy, fleet=fleet)


def bought_for(choices):
    return [choice.cluster for choice in choices if "on a new" in choice.reason]


def test_a_fleets_cap():
    fleet = Clusters(east=capped(2), west=capped(2))
    choices = fleet.choose(*(held() for _ in range(6)))
    assert bought_for(choices) == ["east", "east"]
    # One job waits behind each of those, and none in a cluster that has no room to give it.
    assert [choice.cluster for choice in choices[2:]] == ["east", "east", None, None]


@pytest.mark.parametrize(("region", "expected"), [("eastus", ["east"] * 2), ("westus", ["east"] * 2 + ["west"] * 2)])
def test_a_quota_of_one_subscription_and_region(region, expected):
    fleet = Clusters(east=cluster(quotas=TWO_NODES), west=cluster(quotas=TWO_NODES))
    fleet.cycle("west", region=region)
    assert bought_for(fleet.choose(*(held() for _ in range(6)))) == expected


def test_a_job_does_not_leave_for_a_cluster_under_the_same_full_quota():
    full = (replace(TWO_NODES[0], used_elsewhere=48),)
    fleet = Clusters(east=cluster(quotas=full), west=cluster(quotas=full))
    assert fleet.review("east", held()) == {}


def test_one_job_asks_for_the_room_that_other_clusters_hold():
    fleet = Clusters(east=capped(2), west=capped(2, elsewhere=2))
    in_the_west = Terms(data_in="east", regions=("westus",))
    first, second = held(), held()
    assert fleet.where(first, second, terms=in_the_west) == ["west", None]
    fleet.cycle("west", first)
    assert fleet.where(second, terms=in_the_west) == [None]
