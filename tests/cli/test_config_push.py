"""Against Azurite."""

import os
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import yaml

from catalog.sizes import builtin_catalog
from scaling.cli.main import main
from scaling.runtime.app import App
from scaling.runtime.clock import SystemClock
from scaling.runtime.intake import receive_job_message
from scaling.runtime.published import Published
from scaling.sandbox.sandbox import NoIdentity
from scaling.store import names
from scaling.store.formats import pack
from tests.builders import NOW
from tests.components import ROOT

EXAMPLE = (ROOT / "examples/poolcast.yaml").read_text()
ZONE_2 = "cloud: {azure: {region: {eastus2: {representativeZone: '2'}}}}"


@pytest.fixture
def blobs(account):
    return account.storage().blobs


@pytest.fixture
def push(blobs, connection_string, tmp_path, capsys):
    def push(text, *options, encoding="utf-8"):
        (tmp_path / "poolcast.yaml").write_text(text, encoding=encoding)
        status = main(["config", "push", str(tmp_path / "poolcast.yaml"), "--storage", connection_string, *options])
        return status, "".join(capsys.readouterr())

    return push


def published(blobs):
    return blobs.read(names.CONFIG_CONTAINER, names.CONFIG_BLOB).decode()


def test_a_running_app_takes_up_what_is_pushed_and_the_change_is_shown(push, blobs):
    in_the_app = Published(blobs, lambda _: None, keeps_copy=True)
    assert "research: dry run" in push(EXAMPLE, encoding="utf-16")[1]
    assert in_the_app.get(NOW).clusters["research"].dry_run
    status, printed = push(EXAMPLE.replace("dry_run: true", "dry_run: false"))
    assert (status, "+    dry_run: false" in printed, "research: live" in printed) == (0, True, True)
    assert not in_the_app.get(NOW + timedelta(seconds=30)).clusters["research"].dry_run


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (EXAMPLE.replace("max_gpus", "max_gpu"), "did you mean max_gpus"),
        (EXAMPLE.replace("D32ds_v5", "D33ds_v5"), "poolcast.yaml: clusters.research.groups.cpu.vm_sizes"),
        ("scaling: {}", "has no clusters"),
        ("", "poolcast.yaml"),
    ],
    ids=["key", "size", "no clusters", "empty"],
)
def test_a_broken_file_replaces_nothing(push, blobs, tmp_path, text, words):
    push(EXAMPLE)
    before = blobs.versions(names.CONFIG_CONTAINER)
    (tmp_path / "cloudinfo.yaml").write_text(ZONE_2)
    status, printed = push(text)
    assert (status, words in printed, blobs.versions(names.CONFIG_CONTAINER)) == (2, True, before)


def test_neither_the_same_file_nor_a_dry_run_writes(push, blobs):
    push(EXAMPLE)
    before = blobs.versions(names.CONFIG_CONTAINER)
    assert "published already" in push(EXAMPLE)[1]
    assert "+    monthly_budget: 9" in push(EXAMPLE.replace("15000", "9"), "--dry-run")[1]
    assert blobs.versions(names.CONFIG_CONTAINER) == before


def test_a_size_that_only_the_apps_catalog_has_is_taken(push, blobs):
    catalog = builtin_catalog()
    refreshed = replace(catalog, sizes=(*catalog.sizes, replace(catalog.sizes[0], name="Standard_D32ds_v9")))
    blobs.write(names.CATALOG_CONTAINER, "research.json.gz", pack(refreshed))
    assert push(EXAMPLE.replace("D32ds_v5", "D32ds_v9"))[0] == 0


def test_cloudinfo_goes_along_and_one_left_from_before_is_pointed_out(push, blobs, tmp_path):
    (tmp_path / "cloudinfo.yaml").write_text(ZONE_2)
    push(EXAMPLE)
    (tmp_path / "cloudinfo.yaml").unlink()
    assert "published cloudinfo.yaml stays" in push(EXAMPLE)[1]
    configuration = Published(blobs, lambda _: None, keeps_copy=False).get(NOW)
    assert configuration.cloud.zone_rule("eastus2").representative_zone == "2"


def test_the_deployments_script_publishes_a_sound_file_and_no_other(blobs, connection_string, tmp_path):
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    for text, status in ((EXAMPLE, 0), (EXAMPLE.replace("max_gpus", "max_gpu"), 1)):
        (tmp_path / "poolcast.yaml").write_text(text)
        command = [ROOT / "infra/upload-config.sh", connection_string]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (result.returncode, published(blobs)) == (status, EXAMPLE), result.stderr


def test_a_second_cluster_may_not_get_the_messages_of_running_jobs_rejected(push, account):
    first = yaml.safe_load(EXAMPLE)
    (settings,) = first["clusters"].values()
    second = {"clusters": first["clusters"] | {"west": settings | {"resource_id": settings["resource_id"] + "2"}}}
    assert push(EXAMPLE)[0] == push(yaml.safe_dump(second), "--dry-run")[0] == 0
    app = App(account.storage(), clock=SystemClock(), credential=NoIdentity(), environ={})
    receive_job_message(app, b'{"job_id": "train", "gpus": 1}', app.clock.now())
    status, printed = push(yaml.safe_dump(second))
    assert (status, "default_cluster: research" in printed) == (2, True)
    assert push(yaml.safe_dump(second | {"default_cluster": "research"}))[0] == 0
