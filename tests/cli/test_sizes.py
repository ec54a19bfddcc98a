import json

import pytest

from scaling.cli.main import main


def listed(capsys, *words):
    assert main(["sizes", "--json", *words]) == 0
    return json.loads(capsys.readouterr().out)["sizes"]


def test_filters_combine_and_the_cheapest_comes_first(capsys):
    sizes = listed(capsys, "a100", "--gpus", "2", "--zone", "1", "--max-price", "20")
    assert [size["name"] for size in sizes] == ["Standard_NC48ads_A100_v4", "Standard_NC96ads_A100_v4"]


def test_memory_is_compared_with_what_pods_can_have(capsys):
    cheapest = listed(capsys, "ds_v5", "--memory", "31Gi")[0]
    assert cheapest["memory_mib"] == 64 * 1024


def test_gpu_memory_is_that_of_one_gpu_or_of_its_fraction(capsys):
    sizes = listed(capsys, "A10_", "--gpu-memory", "12Gi")
    assert [(size["gpu_cards"], size["gpu_memory_mib"] // 1024) for size in sizes] == [
        (0.5, 12),
        (1, 24),
        (1, 24),
        (2, 24),
    ]
    main(["sizes", "NV6ads"])
    assert "1/6 A10" in capsys.readouterr().out


def test_zero_gpus_means_none(capsys):
    assert {size["gpus"] for size in listed(capsys, "--gpus", "0")} == {0}


def test_spot_orders_by_the_spot_price(capsys):
    sizes = listed(capsys, "--spot", "--architecture", "arm64")
    prices = [size["spot_price_per_hour"] for size in sizes]
    assert prices == sorted(prices)
    assert {size["architecture"] for size in sizes} == {"arm64"}


def test_table_says_what_is_retired_or_assumed(capsys):
    main(["sizes", "ND24rs", "--region", "West Europe"])
    output = capsys.readouterr().out
    assert output.splitlines()[1].endswith("retired")
    main(["sizes", "NC24", "--region", "West Europe"])
    output = capsys.readouterr().out
    rows = {line.split()[0]: line.split()[-3:] for line in output.splitlines() if line}
    assert rows["Standard_NC24ads_A100_v4"] == ["1,3", "4.775", "1.097"]
    assert rows["Standard_NC24s_v3"] == ["1,2,3?", "*12.240", "*2.262"]
    assert "zones of westeurope are assumed" in output
    assert "* eastus2's price" in output


def test_no_match_is_said(capsys):
    assert listed(capsys, "--gpus", "99") == []
    assert main(["sizes", "--gpus", "99"]) == 0
    assert "No size" in capsys.readouterr().out


@pytest.mark.parametrize(
    "word", ["--memory=64", "--memory=64GB", "--cpus=many", "--gpus=-1", "--max-pods=0", "--max-price=nan", "--region="]
)
def test_bad_filter_is_named(capsys, word):
    assert main(["sizes", word]) == 2
    output = capsys.readouterr()
    assert (output.out, word.split("=")[0] in output.err) == ("", True)
