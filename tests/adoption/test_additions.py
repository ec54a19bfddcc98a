"""`poolcast init` on a file that exists."""

import codecs
import difflib
import json
from pathlib import Path

import pytest
import yaml

from scaling.cli.main import main
from scaling.config.configuration import read_configuration
from tests.rig import Rig

A100 = "Standard_NC24ads_A100_v4"
ID = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/"
MINE = f"""\
# Équipe de recherche 🚀
clusters:
  east:  # the first
    resource_id: '{ID}east'
    groups:
      gpu: &usual
        pools: [gpu]
        max_nodes: 010
      more: {{<<: *usual, pools: [more]}}
      last: {{<<: *usual, pools: [last]}}
    kubernetes:

    # monthly_budget: 5

# What we pay.
prices:
  {A100}: {{regular: 3.50}}
"""
FLEET = "fleets:\n  gpus:\n    home: east\n    clusters:{}\n"


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(cluster, *options):
        pools = [{"name": "gpu", "vmSize": A100, "count": 1, "id": f"{ID}{cluster}/agentPools/gpu"}]
        Path("pools.json").write_text(json.dumps(pools))
        status = main(["init", "--pools", "pools.json", *options])
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


FILE = Path("poolcast.yaml")


def only_inserted(before, after):
    changes = difflib.SequenceMatcher(None, before.splitlines(True), after.splitlines(True), autojunk=False)
    return {kind for kind, *_ in changes.get_opcodes()} == {"equal", "insert"}


@pytest.mark.parametrize(
    ("mark", "encoding", "line_end"),
    [
        (b"", "utf-8", "\n"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
        (b"", "utf-16-le", "\r"),
    ],
)
def test_a_second_cluster_and_a_fleet_are_added_and_nothing_is_lost(init, mark, encoding, line_end):
    before = MINE.replace("\n", line_end)
    FILE.write_bytes(mark + before.encode(encoding))
    assert init("west", "--fleet", "gpus")[0] == 0
    assert FILE.read_bytes().startswith(mark + "# É".encode(encoding))
    after = FILE.read_bytes().removeprefix(mark).decode(encoding)
    assert only_inserted(before, after)
    assert not set(after.replace(line_end, "")) & set("\r\n")
    assert after.index("monthly_budget: 5") < after.index("  west:") < after.index("# What we pay")
    configuration = read_configuration(FILE)
    assert (configuration.fleets["gpus"].clusters, configuration.fleets["gpus"].home) == (("east", "west"), "east")
    assert [each.dry_run for each in configuration.clusters.values()] == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        MINE + FLEET.format(" [east]  # so far"),
        MINE + FLEET.format(" [\n      east,  # so far\n    ]"),
        MINE + FLEET.format("\n    - east"),
        FLEET.format("\n      -   'east'  # so far") + MINE.rstrip(),
        "---\n" + MINE + FLEET.format(" [east]") + "...\n",
        yaml.safe_dump(yaml.safe_load(MINE + FLEET.format(" [east]")), indent=4),
        json.dumps(yaml.safe_load(MINE + FLEET.format(" [east]")), indent=2),
    ],
)
def test_a_cluster_joins_a_fleet_however_the_file_is_laid_out(init, text):
    FILE.write_text(text)
    before = read_configuration(FILE)
    assert init("no", "--fleet", "gpus")[0] == 0
    after = read_configuration(FILE)
    assert (after.fleets["gpus"].clusters, after.clusters["east"]) == (("east", "no"), before.clusters["east"])
    remaining = iter(FILE.read_text())
    assert all(character in remaining for character in text)
    if text.startswith("{"):
        assert "no" in json.loads(FILE.read_text())["clusters"]


def test_clusters_that_the_file_has_already_can_be_made_a_fleet(init):
    assert [init(name)[0] for name in ("east", "west", "north")] == [0, 0, 0]
    status, said = init("west", "--fleet", "gpus")
    assert (status, "needs --home" in said) == (2, True)
    assert init("west", "--fleet", "gpus", "--home", "north")[0] == 0
    configuration = read_configuration(FILE)
    assert (configuration.fleets["gpus"].clusters, configuration.default_cluster) == (("north", "west"), "east")


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        (MINE, ["EAST"], "has this cluster as east"),
        (MINE, ["west", "--name", "east"], "give this one a name with --name"),
        (MINE, ["west", "--name", "West!"], "--name"),
        (MINE, ["west", "--fleet", "east"], "is a cluster's name"),
        (MINE, ["west", "--home", "east"], "goes with --fleet"),
        (MINE + "colour: red\n", ["west"], "line 18: colour"),
        (MINE + FLEET.format(" [east]"), ["east", "--fleet", "other"], "in the fleet gpus already"),
        (MINE + "fleets:\n  gpus:\n    <<: {clusters: [east], home: east}\n", ["west", "--fleet", "gpus"], "merge key"),
        (
            MINE + FLEET.format(" &all [east]") + "scaling:\n  ignore_workers: *all\n",
            ["west", "--fleet", "gpus"],
            "would change other parts",
        ),
    ],
)
def test_what_cannot_be_added_is_refused_and_the_file_is_as_it_was(init, text, words, said):
    FILE.write_text(text)
    status, printed = init(*words)
    assert (status, FILE.read_text()) == (2, text)
    assert said in printed


def test_messages_that_name_no_cluster_are_still_taken_once_there_are_two(init):
    rig = Rig({"gpu": {"pools": ["gpu"]}})
    rig.add_pool("gpu", A100)
    FILE.write_bytes(rig.storage.blobs.read("config", "poolcast.yaml"))
    assert init("west", "--fleet", "gpus")[0] == 0
    rig.storage.blobs.write("config", "poolcast.yaml", FILE.read_bytes())
    rig.restart()
    rig.submit("train", gpus=1)
    rig.cycle()
    assert [job.id for job in rig.state.status_view.jobs] == ["train"]
