import csv
import json
from pathlib import Path

import pytest

import catalog
from catalog.geographies import KNOWN_REGIONS, other_region
from scaling.reports.operations import operations_report
from scaling.reports.view import look_at
from tests.builders import A100, ago
from tests.fleet_rig import FLEET, FleetRig
from tests.reports.browser import Page
from tests.reports.scenes import full_zone, gpu_cluster, poolcast
from tests.workloads.queue.submitters import request


def remedy(rig, *options):
    return json.loads(poolcast(rig, "status", "--json", *options))["waiting"][0]["remedy"]


@pytest.mark.parametrize(
    ("near", "options", "expected"),
    [
        # eastus costs the same, and has one zone.
        ("eastus2", {}, ("westus2", 3.673, True)),
        ("eastus2", {"besides": ["westus2", "westus3"], "spot": True}, ("eastus", 0.67877, True)),
        ("westus2", {"besides": ["westus3"]}, ("eastus2", 3.673, True)),
        ("westeurope", {}, ("northeurope", 4.408, True)),
        # The United States are cheaper, and far away.
        ("uksouth", {}, ("northeurope", 4.408, False)),
        # The Jio regions have a price, and no known zones.
        ("centralindia", {}, ("southeastasia", 4.775, False)),
    ],
)
def test_the_nearest_and_then_cheapest_region_that_sells_the_size_is_named(near, options, expected):
    other = other_region(A100, near, **{"spot": False, **options})
    assert (other.region, other.price, other.is_in_same_geography) == expected


def test_every_region_with_prices_has_a_geography_and_an_unknown_size_has_no_region():
    with (Path(catalog.__file__).parent / "regions.csv").open() as file:
        assert {row["region"] for row in csv.DictReader(file)} <= set(KNOWN_REGIONS)
    assert other_region("Standard_Unheard_of", "eastus2", spot=False) is None


def test_a_lone_cluster_that_has_run_out_is_told_of_another_region_everywhere():
    rig = full_zone(make_pools=False)
    rig.submit("train", gpus=1)
    rig.run(minutes=2)
    advice = (
        f"make a fleet with a cluster in westus2 (the same geography), which sells {A100} in 3 zones at a list price "
        "of $3.67 an hour; poolcast replay --history --regions eastus2,westus2 shows what that would be worth"
    )
    page = Page(operations_report(look_at(rig.app, None), ago(hours=1))).text
    for text in (poolcast(rig, "status"), poolcast(rig, "explain", "train"), remedy(rig), page):
        assert advice in " ".join(text.replace("`", "").split())


def test_no_region_is_named_for_what_another_would_not_mend():
    rig = gpu_cluster(make_pools=False)
    rig.cycle()
    rig.aks.inject(400, code="SubnetIsFull", method="PUT", times=100)
    rig.submit("train", gpus=1)
    rig.run(seconds=40)
    assert rig.state.results[0].hold.code == "SubnetIsFull"
    assert "region" not in remedy(rig)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"cluster": "east"}, f"submit it to the fleet {FLEET}, which also has westus2"),
        ({"fleet": FLEET}, "add a cluster in westus3 to the fleet"),
        ({"fleet": FLEET, "regions": ["eastus2", "centralus"]}, "--regions eastus2,westus2,centralus`"),
    ],
)
def test_in_a_fleet_the_advice_is_not_for_what_it_has_or_the_job_may_not_use(fields, advice):
    rig = FleetRig({"gpu": {"pools": ["gpu"], "make_pools": False}}, regions={"east": "eastus2", "west": "westus2"})
    rig.add_pool("gpu", A100, zones=["1"])
    for cluster in rig.regions:
        rig.fill(cluster, A100)
    rig.run(seconds=10)
    request(rig, "train", gpus=1, **fields)
    rig.run(minutes=4)
    assert advice in "".join(json.loads(poolcast(rig, "explain", "train", "--json"))["sentences"])
