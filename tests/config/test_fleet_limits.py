from datetime import timedelta

import pytest

from catalog.errors import InputError
from catalog.sizes import builtin_catalog
from scaling.config.configuration import parse_configuration
from scaling.config.policy import make_policy

AKS = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/g/providers/Microsoft.ContainerService"
FLEET = f"""\
clusters:
  east:
    resource_id: {AKS}/managedClusters/east
    groups: {{gpu: {{pools: [gpu], max_nodes: 8}}}}
    teams: {{ml: {{default_max_wait: 1h}}}}
  alone:
    resource_id: {AKS}/managedClusters/alone
    groups: {{gpu: {{pools: [gpu], max_nodes: 8}}}}
fleets:
  world:
    clusters: [east]
    home: east
"""


def policy_of(cluster, line):
    configuration = parse_configuration(f"{FLEET}    {line}\n", "poolcast.yaml")
    return make_policy(configuration, configuration.clusters[cluster], builtin_catalog())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("max_nodes:", "line 13: fleets.world.max_nodes: has no value"),
        ("max_gpus: ~", "fleets.world.max_gpus: has no value"),
        ("max_spend_per_hour:", "fleets.world.max_spend_per_hour: has no value"),
        ("monthly_budget:", "fleets.world.monthly_budget: has no value"),
        ("teams: {ml: {monthly_budget: }}", "fleets.world.teams.ml.monthly_budget: has no value"),
        ("teams: {ml: {regions: }}", "fleets.world.teams.ml.regions: has no value"),
        ("max_gpus: -1", "should be greater than or equal to 0"),
    ],
)
def test_a_limit_without_a_figure_is_refused(line, message):
    with pytest.raises(InputError, match=message):
        policy_of("east", line)


def test_a_fleets_limits_reach_only_its_own_clusters():
    assert policy_of("east", "max_gpus: 0").fleet.limits.max_gpus == 0
    assert policy_of("alone", "max_gpus: 0").fleet is None
    assert policy_of("east", "transfer_price: 2").fleet is None


def test_a_clusters_own_wait_for_a_team_comes_before_the_fleets():
    policy = policy_of("east", "teams: {ml: {default_max_wait: 2h}, bio: {default_max_wait: 3h}}")
    assert policy.team_max_waits == {"ml": timedelta(hours=1), "bio": timedelta(hours=3)}
