"""The app's figures are at the region's prices, and say where they are not."""

import gzip
import json
from dataclasses import replace
from datetime import date, timedelta

import pytest

from catalog.sizes import builtin_catalog
from scaling.model.decision import ActionKind
from scaling.reports.operations import operations_report
from scaling.reports.view import look_at
from scaling.runtime.catalogs import stored_catalog
from scaling.sandbox.aks import hardware
from scaling.store.formats import pack
from scaling.store.names import CATALOG_CONTAINER
from tests.builders import A100
from tests.reports.browser import Page
from tests.reports.scenes import poolcast
from tests.rig import CLUSTER, Rig

V100, FUTURE = "Standard_NC6s_v3", "Standard_NC24ads_Z9_v9"


def one_node(size, top=None, **pool):
    rig = Rig({"gpu": {"pools": ["gpu"], "make_pools": False, "min_nodes": 1}}, top=top, location="brazilsouth")
    rig.add_pool("gpu", size, count=1, **pool)
    rig.run(minutes=1)
    return rig


def outputs(rig):
    page = operations_report(look_at(rig.app, None), rig.now - timedelta(hours=1))
    commands = [("status",), ("cost",), ("explain", rig.usable()[0])]
    return [Page(page).text, *(poolcast(rig, *words, *form) for words in commands for form in ((), ("--json",)))]


def test_the_first_purchase_is_at_the_regions_price():
    rig = Rig({"gpu": {"pools": ["gpu"], "make_pools": False}}, location="brazilsouth")
    rig.add_pool("gpu", A100)
    rig.submit("train", gpus=1)
    rig.run(minutes=1)
    [(action, _)] = rig.actions(ActionKind.SCALE_UP)
    assert "at $7.35 an hour," in action.reason


@pytest.mark.parametrize(("size", "top", "price"), [(A100, None, 7.35), (V100, {"prices": {V100: {"regular": 2}}}, 2)])
def test_the_regions_price_or_the_users_needs_no_remark(size, top, price):
    rig = one_node(size, top)
    assert f"1 node at ${price:.2f} an hour" in poolcast(rig, "status")
    assert not any("is not known" in text for text in outputs(rig))


def test_another_regions_price_is_said_wherever_it_is_used():
    for text in outputs(one_node(V100)):
        assert f"The price of {V100} in brazilsouth is not known" in text


@pytest.mark.parametrize("has_tags", [True, False])
def test_an_unknown_price_is_shown_as_unknown(monkeypatch, has_tags):
    catalog = builtin_catalog("brazilsouth")
    with_future = catalog.including([replace(catalog.require(A100), name=FUTURE)])
    monkeypatch.setattr(hardware, "builtin_catalog", lambda *_: with_future)
    prefix = "k8s.io_cluster-autoscaler_node-template_resources_"
    rig = one_node(FUTURE, tags={f"{prefix}cpu": "24", f"{prefix}memory": "200Gi"} if has_tags else {})
    assert "1 node at an unknown price" in poolcast(rig, "status")
    assert "at an unknown price." in poolcast(rig, "explain", rig.usable()[0])
    [pool] = [each for each in json.loads(poolcast(rig, "status", "--json"))["pools"] if each["name"] == "gpu"]
    assert (pool["price_per_hour"], pool["price_source"]) == (None, "guess" if has_tags else "none")
    for text in outputs(rig):
        assert f"No price is known for {FUTURE}" in text or "at an unknown price." in text


@pytest.mark.parametrize(
    ("region", "priced_on", "stored_prices", "expected"),
    [
        ("brazilsouth", "2026-07-01", {}, [(7.346, "region"), (3.06, "eastus2")]),
        ("brazilsouth", "2026-12-01", {A100: 7.0, V100: 6.0}, [(7.0, "region"), (6.0, "region")]),
        ("westus3", "2026-12-01", {}, [(3.673, "region"), (3.06, "eastus2")]),
        ("eastus2", "2026-07-01", {}, [(3.673, "region"), (3.06, "region")]),
    ],
)
def test_a_catalog_stored_without_sources_has_them_worked_out(region, priced_on, stored_prices, expected):
    old = replace(builtin_catalog(), region=region, priced_on=date.fromisoformat(priced_on))
    document = json.loads(gzip.decompress(pack(old)))
    for size in document["value"]["sizes"]:
        del size["price_source"], size["spot_price_source"]
        size["price_per_hour"] = stored_prices.get(size["name"], size["price_per_hour"])
    blobs = Rig({"gpu": {"pools": ["gpu"]}}).storage.blobs
    blobs.write(CATALOG_CONTAINER, f"{CLUSTER}.json.gz", gzip.compress(json.dumps(document).encode(), 1))
    sizes = map(stored_catalog(blobs, CLUSTER).require, (A100, V100))
    assert [(size.price_per_hour, size.price_source) for size in sizes] == expected
