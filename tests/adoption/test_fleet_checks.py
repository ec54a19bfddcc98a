import json

import pytest
import yaml

from scaling.cli.main import main

A100, H100 = "Standard_NC24ads_A100_v4", "Standard_NC40ads_H100_v5"
ID = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/"
APART = "east=eastus2,west=westus3"


def cluster(name, size=A100, min_nodes=0, **settings):
    group = {"pools": ["gpu"], "vm_sizes": [size] if size else [], "min_nodes": min_nodes, "max_nodes": 8}
    return {"resource_id": ID + name, "groups": {"gpu": group}, **settings}


@pytest.mark.parametrize(
    ("fleet", "west", "regions", "expected"),
    [
        ({"teams": {"eu": {"regions": ["eastus2"]}}}, {}, APART, []),
        ({"teams": {"eu": {"regions": ["westeurope"]}}}, {}, APART, ["error team-regions"]),
        ({"teams": {"eu": {"regions": ["westeurope"]}}}, {}, "east=eastus2", ["note team-regions", "note not-checked"]),
        ({"teams": {"eu": {"regions": ["eastus2", "westeurop"]}}}, {}, APART, ["warning unknown-region"]),
        ({}, {}, "east=eastus2,west=East US 2", ["warning one-region"]),
        ({}, {"size": H100}, APART, ["warning no-common-size"]),
        ({}, {"size": None}, APART, ["note not-checked"]),
        ({}, {"dry_run": True}, APART, ["note fleet-dry-run"]),
        ({"teams": {"eu": {}}}, {"queue": {"team_field": "user"}}, APART, ["warning team-naming"]),
        ({"max_nodes": 2}, {"min_nodes": 3}, APART, ["warning minimum-over-limit"]),
    ],
)
def test_what_only_the_clusters_together_can_tell(tmp_path, capsys, fleet, west, regions, expected):
    clusters = {"east": cluster("east"), "west": cluster("west", **west)}
    fleets = {"gpus": {"clusters": list(clusters), "home": "east", **fleet}}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"clusters": clusters, "fleets": fleets}))
    status = main(["check", str(tmp_path / "p.yaml"), "--json", "--fleet", "gpus", "--regions", regions])
    findings = [each for each in json.loads(capsys.readouterr().out)["findings"] if each.get("fleet") == "gpus"]
    assert [f"{each['level']} {each['code']}" for each in findings] == expected
    assert status == any(each.startswith("error") for each in expected)


def test_options_for_one_cluster_say_that_they_leave_the_others_unchecked(tmp_path, capsys):
    clusters = {"east": cluster("east"), "west": cluster("west")}
    (tmp_path / "p.yaml").write_text(yaml.safe_dump({"clusters": clusters, "default_cluster": "east"}))
    assert main(["check", str(tmp_path / "p.yaml"), "--region", "westus3"]) == 0
    assert "this is for east, the default_cluster, and not for west" in capsys.readouterr().err
