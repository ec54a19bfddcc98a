import csv

import pytest

from catalog.errors import InputError
from catalog.gpus import gpu_of
from catalog.sizes import builtin_catalog, normalise_region, quota_key
from tests.components import shared_data

NOT_IN_EASTUS2 = ("Standard_HB120", "Standard_ND96asr_v4", "Standard_ND40rs_v2", "Standard_ND96isr_MI300X_v5")


def test_size_is_found_in_any_letter_case():
    size = builtin_catalog().require("STANDARD_d2ds_V5")
    assert (size.name, size.cpus, size.memory_mib, size.temp_disk_gib) == ("Standard_D2ds_v5", 2, 8192, 75)
    assert builtin_catalog().get("Standard_Nothing") is None


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Standard_NC24ads_A100v4", "did you mean Standard_NC24ads_A100_v4"),
        ("D2ds_v5", "did you mean Standard_D2ds_v5"),
        ("Standard_banana", "poolcast sizes"),
    ],
)
def test_unknown_size_comes_with_advice(name, advice):
    with pytest.raises(InputError, match=advice):
        builtin_catalog().require(name)


def test_retired_size_is_kept_and_marked():
    size = builtin_catalog().require("Standard_ND24rs")
    assert (size.cpus, size.memory_mib, size.gpus, size.retired) == (24, 448 * 1024, 4, True)


def test_fraction_of_a_gpu_counts_as_one():
    assert builtin_catalog().require("Standard_NV6ads_A10_v5").gpus == 1


@pytest.mark.parametrize(
    ("region", "name", "regular", "spot", "zones"),
    [
        ("eastus2", "NC24ads_A100_v4", (3.673, "region"), (0.67877, "region"), "12"),
        ("West Europe", "NC24ads_A100_v4", (4.775, "region"), (1.097295, "region"), "13"),
        ("westus", "NC24ads_A100_v4", (4.775, "region"), (0.88242, "region"), ""),
        ("australiacentral2", "D16ds_v5", (1.136, "region"), (0.452723, "eastus2"), "123"),
        ("westeurope", "NC6s_v3", (3.06, "eastus2"), (0.565488, "eastus2"), "123"),
        ("westus", "NC6s_v3", (3.06, "eastus2"), (0.565488, "eastus2"), ""),
        ("newregion", "NC24ads_A100_v4", (3.673, "eastus2"), (0.67877, "eastus2"), "123"),
        ("eastus2", "ND96isr_MI300X_v5", (48, "elsewhere"), (8.87, "elsewhere"), ""),
    ],
)
def test_region_has_its_own_prices_and_zones_or_says_whose_they_are(region, name, regular, spot, zones):
    size = builtin_catalog(region).require(f"Standard_{name}")
    assert (size.price_per_hour, size.zones) == (regular[0], tuple(zones))
    assert (size.price_source, size.spot_price_per_hour, size.spot_price_source) == (regular[1], *spot)


def test_regional_figures_agree_with_their_source():
    with shared_data("vm-sizes/prices-by-region.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["region"] != "eastus2"]
    for row in rows:
        size = builtin_catalog(row["region"]).require(row["size"])
        assert size.price_per_hour == float(row["ondemand_2026_08"] or row["ondemand_2026_06"]), row
        assert (size.spot_price_per_hour or 0) <= size.price_per_hour, row
        if spot := row["spot_2026_08"] or row["spot_2026_05"]:
            assert (size.spot_price_per_hour, size.spot_price_source) == (float(spot), "region"), row
        else:
            assert size.spot_price_source != "region", row
        if row["in_sku_list"] == "yes":
            assert size.zones == tuple(row["zones"].split()), row


def test_names_lose_case_and_spaces():
    assert normalise_region("East US 2") == "eastus2"
    assert quota_key("Standard NCASv3_T4 Family") == quota_key("standardNCASv3_T4Family")


def test_every_builtin_size_is_coherent():
    sizes = builtin_catalog().sizes
    assert len({size.name.lower() for size in sizes}) == len(sizes)
    for size in sizes:
        assert 0 < (size.spot_price_per_hour or size.price_per_hour) <= size.price_per_hour, size
        assert bool(size.gpus) == bool(size.gpu_model) == size.name.startswith("Standard_N"), size
        assert size.zones or size.retired or size.name.startswith(NOT_IN_EASTUS2), size
        assert quota_key(size.family).endswith("family"), size


def test_builtin_figures_agree_with_their_source():
    with shared_data("vm-sizes/eastus2-joined.csv").open() as file:
        rows = {row["vm_size"]: row for row in csv.DictReader(file)}
    for size in (
        size for size in builtin_catalog().sizes if not (size.retired or size.name.startswith(NOT_IN_EASTUS2))
    ):
        row = rows[size.name]
        assert (size.full_cpus, size.memory_mib) == (int(row["vcpus"]), int(float(row["memory_gb"]) * 1024))
        assert size.zones == tuple(row["zones"].split())
        # Some rows of the source include the Windows licence: in the AMD v5 series, at 4.6 cents a CPU.
        listed = float(row["ondemand_karpenter"])
        if size.name.endswith(("as_v5", "ads_v5")):
            assert round((listed - size.price_per_hour) / size.full_cpus, 4) in (0, 0.046), size
        else:
            assert size.price_per_hour in (listed, min(listed, float(row["ondemand_locator"] or listed))), size


@pytest.mark.parametrize(
    ("name", "vendor", "memory_gib", "parts"),
    [
        ("Standard_ND96asr_v4", "nvidia", 40, 1),
        ("Standard_ND96amsr_A100_v4", "nvidia", 80, 1),
        ("Standard_NV6ads_A10_v5", "nvidia", 4, 6),
        ("Standard_NV72ads_A10_v5", "nvidia", 24, 1),
        ("Standard_ND96isr_MI300X_v5", "amd", 192, 1),
        ("Standard_NV8as_v4", "amd", 4, 4),
    ],
)
def test_gpu_is_known_by_its_series(name, vendor, memory_gib, parts):
    gpu = gpu_of(builtin_catalog().require(name))
    assert (gpu.vendor, gpu.memory_mib / 1024, gpu.parts) == (vendor, memory_gib, parts)


def test_every_builtin_gpu_has_its_memory():
    assert [size.name for size in builtin_catalog().sizes if size.gpus and not gpu_of(size).memory_mib] == []
