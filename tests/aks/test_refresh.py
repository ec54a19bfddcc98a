import json
from dataclasses import replace
from datetime import date

import pytest

from catalog.sizes import Catalog, VmSize, builtin_catalog
from scaling.aks.refresh import refreshed_catalog
from tests.components import shared_data

TODAY = date(2026, 12, 1)
SIZE = VmSize(name="A", cpus=4, memory_mib=8192, zones=("1",), price_per_hour=1.0, spot_price_per_hour=0.2)
PREVIOUS = Catalog("eastus2", date(2026, 1, 1), tuple(replace(SIZE, name=name) for name in "ABCD"))


def sku(name, restrictions=(), **capabilities):
    return {
        "resourceType": "virtualMachines",
        "name": name,
        "locations": ["EastUS2"],
        "locationInfo": [{"location": "EastUS2", "zones": ["3", "2"]}],
        "capabilities": [{"name": k, "value": v} for k, v in ({"vCPUs": "4", "MemoryGB": "8"} | capabilities).items()],
        "restrictions": list(restrictions),
    }


def price(name, amount, tier="", **changes):
    return {
        "armSkuName": name,
        "skuName": f"{name} {tier}",
        "retailPrice": amount,
        "productName": "Virtual Machines A Series",
        "serviceName": "Virtual Machines",
        "type": "Consumption",
        "armRegionName": "eastus2",
        "currencyCode": "USD",
        "unitOfMeasure": "1 Hour",
        "effectiveStartDate": "2026-02-01T00:00:00Z",
    } | changes


def refreshed(skus=None, prices=None, previous=PREVIOUS):
    return refreshed_catalog(previous, skus, prices, TODAY)


@pytest.mark.parametrize("reply", [None, [], [None, {}, "text", {"resourceType": "virtualMachines"}]])
def test_missing_or_unreadable_lists_change_nothing(reply):
    assert refreshed(reply, reply) == PREVIOUS


@pytest.mark.parametrize("changes", [{"vCPUs": "0"}, {"MemoryGB": "NaN"}, {"GPUs": "-1"}])
def test_impossible_hardware_changes_nothing(changes):
    assert refreshed([sku("A", **changes)]) == PREVIOUS


@pytest.mark.parametrize(
    "row",
    [
        *(price("A", amount) for amount in (0, -1, float("nan"), float("inf"), None, 0.001, 8760)),
        price("A", 5, "Spot"),
        price("A", 0.5, "Low Priority"),
        price("A", 2, productName="Virtual Machines A Series Windows"),
        price("A", 2, productName="A Series Cloud Services"),
        price("A", 2, type="DevTestConsumption"),
        price("A", 2, currencyCode="EUR"),
        price("A", 2, armRegionName="westus"),
        price("A", 2, effectiveStartDate="2027-01-01T00:00:00Z"),
        price("A", 2, effectiveEndDate="2026-03-01T00:00:00Z"),
    ],
)
def test_implausible_or_irrelevant_price_changes_nothing(row):
    assert refreshed(prices=[row]) == PREVIOUS


def test_newest_price_in_force_wins():
    rows = [price("a", 3, effectiveStartDate="2026-06-01T00:00:00Z"), price("a", 2), price("a", 0.5, "Spot")]
    assert refreshed(prices=rows).require("A") == replace(SIZE, price_per_hour=3, spot_price_per_hour=0.5)


def test_date_moves_only_when_most_prices_are_fresh():
    assert refreshed(prices=[price("A", 2)]).priced_on == PREVIOUS.priced_on
    assert refreshed(prices=[price(name, 2) for name in "ABC"]).priced_on == TODAY


def test_short_list_updates_its_sizes_and_retires_none():
    assert refreshed([sku("A")]).sizes == (replace(SIZE, zones=("2", "3")), *PREVIOUS.sizes[1:])


def test_size_missing_from_a_complete_list_is_retired_until_it_returns():
    without = refreshed([sku(name) for name in "ABC"])
    assert [size.name for size in without.sizes if size.retired] == ["D"]
    assert not refreshed([sku("D")], previous=without).require("D").retired


def test_restriction_lasts_until_a_list_lifts_it():
    denied = refreshed([sku("A", [{"type": "Location", "values": ["eastus2"]}])])
    assert refreshed(previous=denied).require("A").restricted
    elsewhere = sku("A", [{"type": "Location", "values": ["westus"]}])
    assert not refreshed([elsewhere], previous=denied).require("A").restricted


def test_new_size_needs_both_hardware_and_a_price():
    name = "Standard_ND96_B200_v7"
    skus = [sku(name, GPUs="8", CpuArchitectureType="Arm64", NvmeDiskSizeInMiB="2048")]
    prices = [price(name, 90), price(name, 30, "Spot")]
    assert refreshed(skus).get(name) is None
    assert refreshed(prices=prices).get(name) is None
    size = refreshed(skus, prices).require(name)
    assert (size.gpus, size.gpu_model, size.architecture, size.temp_disk_gib) == (8, "B200", "arm64", 2)
    assert (size.price_per_hour, size.spot_price_per_hour) == (90, 30)


def test_quoted_spot_price_does_not_make_a_size_spot_capable():
    quote = [price("A", 0.3, "Spot")]
    incapable = refreshed([sku("A", LowPriorityCapable="False")], quote)
    assert incapable.require("A").spot_price_per_hour is None
    assert refreshed(None, quote, incapable).require("A").spot_price_per_hour is None
    assert refreshed([sku("A")], quote, incapable).require("A").spot_price_per_hour == 0.3


def test_recorded_skus_replace_the_assumed_zones():
    items = json.loads(shared_data("vm-sizes/compute-skus-eastus-2020.json").read_text())["value"]
    catalog = refreshed(iter(items), previous=builtin_catalog("eastus"))
    size = catalog.require("Standard_ND24rs")
    assert (size.retired, size.gpu_model, size.price_per_hour) == (False, "P40", 9.108)
    assert any(size.zones == ("1", "3") for size in catalog.sizes)
    assert not catalog.require("Standard_D2ds_v5").retired  # the list is older than most of the catalog


def test_recorded_prices_replace_those_of_eastus2():
    items = json.loads(shared_data("vm-sizes/retail-price-items.json").read_text())
    catalog = refreshed(prices=iter(items), previous=builtin_catalog("francecentral"))
    for name, expected in {"Standard_D2ds_v5": (0.132, 0.0528), "Standard_E16as_v5": (1.064, 0.4256)}.items():
        assert (catalog.require(name).price_per_hour, catalog.require(name).spot_price_per_hour) == expected


def test_only_a_price_that_was_read_becomes_the_regions():
    name = "Standard_NC6s_v3"
    catalog = refreshed(prices=[price(name, 3.06, armRegionName="westus")], previous=builtin_catalog("westus"))
    assert (catalog.require(name).price_source, catalog.require(name).spot_price_source) == ("region", "eastus2")
    assert catalog.require("Standard_NC12s_v3").price_source == "eastus2"
