import pytest
import yaml

from catalog.errors import InputError
from scaling.config.configuration import parse_configuration
from scaling.config.kubernetes import KubernetesSettings
from scaling.runtime.dispatcher import connect_inboxes
from scaling.workloads.kubernetes.multikueue import inbox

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


def test_teams_are_read_as_in_a_cluster_with_kubernetes_if_the_home_has_none(monkeypatch):
    configuration = parsed({"manager": "c"})
    by_label = KubernetesSettings(team="label")
    for name, settings in (("a", None), ("b", by_label)):
        configuration.clusters[name] = configuration.clusters[name].model_copy(update={"kubernetes": settings})
    monkeypatch.setattr(inbox, "MultiKueueInbox", lambda fleet, block, manager, workers, reading, label: reading)
    assert connect_inboxes(configuration, "gpus", None, None, {}) == [by_label]
