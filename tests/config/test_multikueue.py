import pytest
import yaml

from catalog.errors import InputError
from scaling.config.configuration import parse_configuration

CLUSTER_ID = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/"


def parsed(block, **other_fleets):
    clusters = {
        name: {"resource_id": CLUSTER_ID + name, "groups": {"g": {"pools": ["p"], "max_nodes": 1}}} for name in "abcd"
    }
    clusters["d"]["kubernetes"] = False
    fleets = {"gpus": {"clusters": ["a", "b"], "home": "a", "multikueue": block}, **other_fleets}
    return parse_configuration(yaml.safe_dump({"clusters": clusters, "fleets": fleets}), "poolcast.yaml")


@pytest.mark.parametrize("manager", [{"manager": "c"}, {"resource_id": CLUSTER_ID + "hub"}, {"kubeconfig": "hub"}])
def test_a_cluster_goes_by_its_own_name_unless_another_is_given(manager):
    block = parsed(manager | {"cluster_names": {"b": "worker.2"}}).fleets["gpus"].multikueue
    assert [block.worker_name(cluster) for cluster in "ab"] == ["a", "worker.2"]


@pytest.mark.parametrize(
    ("block", "why"),
    [
        (None, "exactly one of"),
        ({"manager": "c", "kubeconfig": "hub"}, "exactly one of"),
        ({"manager": "c", "context": "hub"}, "needs a kubeconfig"),
        ({"resource_id": "hub"}, "az aks show"),
        ({"manager": "hub"}, "hub is not configured"),
        ({"manager": "d"}, "kubernetes: false"),
        ({"manager": "c", "cluster_names": {"e": "x"}}, "e is not configured"),
        ({"manager": "c", "cluster_names": {"a": "b"}}, "both be the MultiKueueCluster b"),
    ],
)
def test_a_block_that_could_not_work_is_refused(block, why):
    with pytest.raises(InputError, match=why):
        parsed(block)


def test_two_fleets_cannot_share_a_manager():
    other = {"clusters": ["c"], "home": "c", "multikueue": {"resource_id": CLUSTER_ID + "C"}}
    with pytest.raises(InputError, match="same MultiKueue manager"):
        parsed({"manager": "c"}, other=other)
