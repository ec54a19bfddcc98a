"""Holds the compiled ARM template against the code. Nothing here is deployed."""

import json
import os
import re
import subprocess
from fcntl import LOCK_EX, flock
from hashlib import sha256

import pytest
import yaml

import function_app
from scaling.adoption.checks.roles import LINKED_ACTIONS
from scaling.store import names
from scaling.store.bench_results import BenchResults
from scaling.store.runs import Runs
from tests.components import CACHE, ROOT, missing
from tests.runtime.metrics import metrics_of_troubled_clusters

NO_BICEP = 69
AZD_ENVIRONMENT = {
    "AZURE_PRINCIPAL_ID": "me",
    "POOLCAST_CLUSTER_IDS": "one, two,",
    "POOLCAST_OPERATOR_IDS": "you",
    "POOLCAST_SUBMITTER_IDS": "",
    "POOLCAST_ALERT_EMAILS": "a@example.com, b@example.com",
    "POOLCAST_LONG_WAIT_MINUTES": "20",
    "POOLCAST_READ_SIZES_AND_QUOTA": "false",
}
HOST_SETTINGS = {
    "AzureWebJobsStorage__credential",
    "APPLICATIONINSIGHTS_CONNECTION_STRING",
    "APPLICATIONINSIGHTS_AUTHENTICATION_STRING",
}


@pytest.fixture(scope="module")
def built():
    """The folder of compiled files, kept for as long as their sources do not change."""
    sources = sorted(path for path in (ROOT / "infra").rglob("*") if path.is_file())
    digest = sha256(b"".join(path.read_bytes() for path in sources) + repr(AZD_ENVIRONMENT).encode()).hexdigest()
    folder = CACHE / "infra" / digest[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with (CACHE / "bicep.lock").open("w") as lock:
        flock(lock, LOCK_EX)
        if not (folder / "complete").exists():
            command = [ROOT / "infra" / "build.sh", folder]
            result = subprocess.run(command, env=os.environ | AZD_ENVIRONMENT, capture_output=True, text=True)
            if result.returncode == NO_BICEP:
                missing("Bicep")
            assert result.returncode == 0, result.stderr
            (folder / "complete").touch()
    return folder


@pytest.fixture(scope="module")
def template(built):
    return json.loads((built / "main.json").read_text())


def module(template, name):
    return template["resources"][name]["properties"]["template"]


def resources(template, kind):
    declared = template["resources"]
    # Bicep writes a mapping where a file uses typed arrays, and a list elsewhere.
    return [each for each in (declared.values() if isinstance(declared, dict) else declared) if each["type"] == kind]


def site(template):
    [found] = resources(module(template, "app"), "Microsoft.Web/sites")
    return found


def test_app_settings_are_those_that_the_code_and_the_host_read(template):
    from scaling.runtime.settings import OPTIONAL_SETTINGS, REQUIRED_SETTINGS

    given = {setting["name"] for setting in site(template)["properties"]["siteConfig"]["appSettings"]}
    assert given >= {*REQUIRED_SETTINGS, *HOST_SETTINGS}
    assert given - {*REQUIRED_SETTINGS, *HOST_SETTINGS} == {"POOLCAST_TIMER_SCHEDULE"} <= set(OPTIONAL_SETTINGS)


def test_storage_has_the_names_that_the_code_uses(template):
    variables = module(template, "storage")["variables"]
    assert set(variables["queueNames"]) == set(names.QUEUES)
    assert set(variables["tableNames"]) == set(names.TABLES)
    assert set(variables["containerNames"]) == {*names.CONTAINERS, variables["packageContainerName"]}


def test_storage_has_no_shared_keys(template):
    [account] = resources(module(template, "storage"), "Microsoft.Storage/storageAccounts")
    assert account["properties"]["allowSharedKeyAccess"] is False
    assert "listKeys" not in json.dumps(template)


def test_only_snapshots_expire(template):
    [policy] = resources(module(template, "storage"), "Microsoft.Storage/storageAccounts/managementPolicies")
    [rule] = policy["properties"]["policy"]["rules"]
    assert rule["definition"]["filters"]["prefixMatch"] == [f"{names.SNAPSHOTS_CONTAINER}/"]
    assert rule["definition"]["actions"] == {"baseBlob": {"delete": {"daysAfterModificationGreaterThan": 30}}}


def test_operators_write_the_configuration_and_submitters_the_jobs_queue(template):
    declared = module(template, "storage")["resources"]
    assert f"indexOf(variables('containerNames'), '{names.CONFIG_CONTAINER}')" in declared["operatorAccess"]["scope"]
    assert f"indexOf(variables('queueNames'), '{names.JOBS_QUEUE}')" in declared["submitterAccess"]["scope"]


def test_submitters_may_read_an_answer_by_its_name_but_list_none_and_have_no_other_right(template):
    storage = module(template, "storage")
    declared = storage["resources"]
    theirs = {name for name, each in declared.items() if "submitterPrincipalIds" in json.dumps(each)}
    assert theirs == {"submitterAccess", "submitterAnswerAccess"}
    for name in ("submitterAnswerAccess", "operatorAnswerAccess"):
        assert f"indexOf(variables('containerNames'), '{names.ANSWERS_CONTAINER}')" in declared[name]["scope"]
    grant = declared["submitterAnswerAccess"]["properties"]
    assert "variables('blobDataReader')" in grant["roleDefinitionId"]
    assert storage["variables"]["blobDataReader"] == "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1"
    read = "Microsoft.Storage/storageAccounts/blobServices/containers/blobs/read"
    assert grant["condition"] == f"(!(ActionMatches{{'{read}'}} AND SubOperationMatches{{'Blob.List'}}))"
    assert grant["conditionVersion"] == "2.0"


def test_operators_can_look_and_give_commands_but_not_rewrite_the_decisions(template):
    storage = module(template, "storage")
    assert set(storage["variables"]["operatorTableNames"]) == {
        names.REQUESTS_TABLE,
        Runs(None, "").table,
        BenchResults(None, "").table,
    }
    declared = storage["resources"]
    assert "variables('tableNames')" in declared["operatorTableAccess"]["scope"]
    assert f"indexOf(variables('queueNames'), '{names.CYCLES_QUEUE}')" in declared["operatorCycleAccess"]["scope"]
    assert "operatorPrincipalIds" in declared["submitterAccess"]["copy"]["count"]
    assert "operatorReads" in declared["operatorReadAccess"]["copy"]["count"]


def test_alerts_query_the_metrics_and_dimensions_that_the_code_sends(template):
    variables = module(template, "alerts")["variables"]
    backoffs = metrics_of_troubled_clusters()
    assert {alert["name"] for alert in variables["alerts"]} == {
        "no-recent-cycle",
        "blind",
        "halted",
        "budget-spent",
        "needs-attention",
        "long-wait",
        "poison-messages",
        "fallback-exhausted",
    }
    for alert in variables["alerts"]:
        query = " ".join(alert["query"]).replace("variables('byCluster')", variables["byCluster"])
        [metric] = re.findall(r'name == "([\w.]+)"', query)
        [(dimensions, value)] = backoffs.get(alert["name"], backoffs["no capacity"])[metric]
        assert value > 0
        assert alert["name"] not in backoffs or backoffs["no capacity"][metric] == [(dimensions, 0)]
        assert re.findall(r"(\w+) = tostring\(customDimensions\.(\w+)\)", query) == [(alert["dimension"],) * 2]
        assert alert["dimension"] in dimensions


def test_app_joins_a_network_only_when_given_a_subnet(template):
    assert template["parameters"]["appSubnetId"]["defaultValue"] == ""
    assert "appSubnetId" in template["resources"]["app"]["properties"]["parameters"]["subnetId"]["value"]
    joined = site(template)["properties"]["virtualNetworkSubnetId"]
    assert joined == "[if(empty(parameters('subnetId')), null(), parameters('subnetId'))]"


def test_cluster_role_can_change_nothing_but_one_clusters_pools(template):
    access = module(template, "clusterAccess")
    [role] = resources(access, "Microsoft.Authorization/roleDefinitions")
    [assignment] = resources(access, "Microsoft.Authorization/roleAssignments")
    [permissions] = role["properties"]["permissions"]
    # Without Entra the credentials are an administrator's, so no value of a parameter grants them.
    cluster = "resourceId('Microsoft.ContainerService/managedClusters', parameters('clusterName'))"
    has_entra = f"not(equals(tryGet(reference({cluster}, '2024-02-01'), 'aadProfile'), null()))"
    only_if_asked = f"if(and(parameters('readKubernetes'), {has_entra}), variables('kubernetesActions'), createArray())"
    assert permissions["actions"] == f"[concat(variables('poolActions'), {only_if_asked})]"
    actions, with_kubernetes = (
        {action.removeprefix("Microsoft.ContainerService/managedClusters/") for action in access["variables"][name]}
        for name in ("poolActions", "kubernetesActions")
    )
    assert {action for action in actions if not action.startswith("agentPools/")} == {"read"}
    assert with_kubernetes == {"listClusterUserCredential/action"}
    assert {"agentPools/write", "agentPools/deleteMachines/action", "agentPools/machines/read"} <= actions
    assert not any("*" in action for action in actions)
    assert "managedClusters" in assignment["scope"]


def test_a_manager_that_is_not_scaled_gives_only_its_address_and_only_under_entra(template):
    access = module(template, "managerAccess")
    [role] = resources(access, "Microsoft.Authorization/roleDefinitions")
    [assignment] = resources(access, "Microsoft.Authorization/roleAssignments")
    [permissions] = role["properties"]["permissions"]
    assert permissions["actions"].startswith("[concat(variables('readActions'), if(not(equals(tryGet(")
    assert permissions["actions"].endswith("'aadProfile'), null())), variables('kubernetesActions'), createArray()))]")
    granted = {
        name: [each.partition("Clusters/")[2] for each in actions] for name, actions in access["variables"].items()
    }
    assert granted == {"readActions": ["read"], "kubernetesActions": ["listClusterUserCredential/action"]}
    assert "managedClusters" in assignment["scope"]


@pytest.mark.parametrize(("action", "parameter"), sorted(set(LINKED_ACTIONS.values())))
def test_each_right_on_what_a_pool_links_to_has_a_parameter_that_grants_it(template, action, parameter):
    loops = {name: each["copy"]["count"] for name, each in template["resources"].items() if "copy" in each}
    [name] = [name for name, count in loops.items() if parameter in count.replace("subnets", "nodeSubnetIds")]
    [role] = resources(module(template, name), "Microsoft.Authorization/roleDefinitions")
    assert role["properties"]["permissions"] == [{"actions": [action]}]


def test_the_functions_that_can_be_kept_ready_are_the_queue_functions_that_jobs_wait_for(template):
    ready = {each["name"].removeprefix("function:") for each in module(template, "app")["variables"]["readyInstances"]}
    assert ready == {
        function_app.job_message.build().get_function_name(),
        function_app.cycle.build().get_function_name(),
    }
    assert "readyInstances" in site(template)["properties"]["functionAppConfig"]["scaleAndConcurrency"]["alwaysReady"]


def test_azd_finds_the_app(template):
    [service] = yaml.safe_load((ROOT / "azure.yaml").read_text())["services"]
    assert f"'azd-service-name', '{service}'" in site(template)["tags"]


def test_azd_environment_becomes_parameters(built):
    parameters = json.loads((built / "azd.parameters.json").read_text())["parameters"]
    assert parameters["clusterIds"]["value"] == ["one", "two"]
    assert parameters["operatorPrincipalIds"]["value"] == ["me", "you"]
    assert parameters["submitterPrincipalIds"]["value"] == []
    assert parameters["readSizesAndQuota"]["value"] is False
    assert parameters["alertEmails"]["value"] == ["a@example.com", "b@example.com"]
    assert parameters["longWaitMinutes"]["value"] == 20


def test_docs_cover_every_parameter_and_output(template):
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "deploying.md").read_text()))
    variables = re.findall(r"'(POOLCAST_\w+)'", (ROOT / "infra" / "main.bicepparam").read_text())
    assert {*template["parameters"], *template["outputs"], *variables} <= documented
