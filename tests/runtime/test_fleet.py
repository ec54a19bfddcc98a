"""A fleet in the app: its wake-ups, its record, and what it does when a cluster or its configuration changes."""

from tests.fleet_rig import FleetRig

A100 = "Standard_NC24ads_A100_v4"


def test_each_cluster_quotes_for_its_own_region():
    rig = FleetRig({"gpu": {"pools": ["gpu"]}})
    rig.add_pool("gpu", A100, zones=["1"])
    rig.run(seconds=30)
    assert {name: quotes.region for name, quotes in rig.board.quotes().items()} == rig.regions
    assert rig.last_step.error is None
