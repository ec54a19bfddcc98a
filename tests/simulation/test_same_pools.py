"""The model of the cluster autoscaler has the pools, priorities and node limits that Poolcast has."""

from dataclasses import replace

import pytest

from scaling.config.configuration import Configuration
from scaling.simulation.outages import OutagePattern
from scaling.simulation.replay import simulate
from scaling.simulation.setting import as_configured
from tests.builders import D4, D8, RESOURCE_ID
from tests.simulation.worlds import outage_world, replay, trace

HOUR = 3600


def requests(groups, jobs, **options):
    """The nodes that `aks-spot` asks for, and its outcome."""
    groups = {name: {"template": name, "max_nodes": 9, **group} for name, group in groups.items()}
    configuration = Configuration.model_validate({"clusters": {"main": {"resource_id": RESOURCE_ID, "groups": groups}}})
    setting = as_configured(configuration, configuration.clusters["main"], (), jobs, **options)
    jobs, events = setting.bound(jobs, print), []
    outcome = simulate(jobs, setting.world, setting.scaler("aks-spot", jobs), log=events.append)
    return [event for event in events if event["event"] == "request"], outcome


@pytest.mark.parametrize("priorities", [["spot"], ["spot", "regular"]])
def test_it_falls_back_to_regular_nodes_only_where_the_group_may(priorities):
    jobs, outages = trace(*((hour * HOUR, 60) for hour in range(6))), OutagePattern(spot_down=0.9, together=1)
    asked, _ = requests({"cpu": {"vm_sizes": [D8], "priorities": priorities}}, jobs, outages=outages)
    assert {event["priority"] for event in asked} == set(priorities)


def test_it_keeps_each_groups_minimum_and_maximum():
    groups = {"small": {"vm_sizes": [D4], "min_nodes": 2}, "large": {"vm_sizes": [D8], "max_nodes": 1}}
    asked, outcome = requests(groups, trace((0, HOUR, 7), (0, HOUR, 7)))
    assert [event["vm_size"] for event in asked] == [D4, D4, D8]
    assert outcome.p95_wait_s > HOUR


def test_it_buys_a_regular_node_for_a_service():
    job, service = trace((0, HOUR, 1), (600, HOUR, 1))
    _, events = replay([job, replace(service, service=True)], "aks-spot", outage_world())
    assert [event["priority"] for event in events if event["event"] == "request"] == ["spot", "regular"]
