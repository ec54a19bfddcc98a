import pytest
import yaml

from scaling.sandbox.aks import Quirks
from tests.adoption.estate import autoscaled
from tests.builders import A100, D8
from tests.rig import CLUSTER


def adopted(estate_of, least=1, most=8, count=3, group=None, **settings):
    estate = estate_of({"gpu": {"pools": ["gpu"], **(group or {})}}, **settings)
    estate.add_pool("gpu", A100, count=count, zones=["1"], tags={"owner": "ml"}, properties=autoscaled(least, most))
    assert estate.command("adopt", "gpu").status == 0
    return estate


def resize(estate, count):
    estate.aks.edit_count(CLUSTER, "gpu", count)
    estate.skip(minutes=6)


def test_the_settings_come_back_with_no_app_and_a_second_run_writes_nothing(estate_of):
    estate = adopted(estate_of)
    estate.add_pool("theirs", D8, count=1)
    machines = estate.usable()
    assert [estate.command("release").status for _ in range(2)] == [0, 0]
    assert (estate.autoscaling("gpu"), estate.usable(), estate.counts_written()) == ((1, 8), machines, [3, 3])
    assert (estate.pool("gpu")["tags"], estate.pool("gpu")["nodeLabels"]) == (
        {"owner": "ml"},
        {"poolcast/group": "gpu"},
    )


def test_pools_are_released_with_no_configuration_and_no_way_into_kubernetes(estate_of):
    estate = adopted(estate_of)
    estate.file.unlink()
    assert "--resource-id" in estate.command("release").err
    result = estate.command("release", "--resource-id", estate.resource_id)
    assert (estate.autoscaling("gpu"), result.status, "stay cordoned" in result.out) == ((1, 8), 1, True)


def test_a_count_above_the_saved_maximum_raises_the_maximum(estate_of):
    estate = adopted(estate_of)
    resize(estate, 11)
    result = estate.command("release")
    assert (estate.autoscaling("gpu"), len(estate.usable())) == ((1, 11), 11)
    assert "-n gpu --update-cluster-autoscaler --min-count 1 --max-count 8" in result.out


@pytest.mark.parametrize(("refusals", "limits"), [(0, (2, 8)), (1, (0, 8))])
def test_a_minimum_above_the_count_gives_way_only_if_aks_insists(estate_of, refusals, limits):
    estate = adopted(estate_of, least=2)
    resize(estate, 0)
    if refusals:
        estate.aks.inject(400, method="PUT", code="InvalidParameter")
    result = estate.command("release")
    assert (result.status, estate.autoscaling("gpu"), estate.pool("gpu")["count"]) == (0, limits, 0)
    assert ("--min-count 2" in result.out) == bool(refusals)


def test_a_running_app_stops_touching_the_pool_and_empties_those_that_it_made(estate_of):
    estate = adopted(estate_of, count=1, group={"zones": [1, 2], "idle_time": "5m"})
    estate.aks.set_capacity(A100, "1", 1)
    estate.submit("a", gpus=1, count=2)
    estate.run(minutes=20, until=lambda: len(estate.usable()) == 2)
    made = next(machine.pool for machine in estate.machines() if machine.pool != "gpu")
    estate.finish("a", "cancelled")
    estate.meanwhile = lambda seconds: estate.run(seconds=seconds)

    result = estate.command("release")
    assert (result.status, estate.autoscaling("gpu"), estate.autoscaling(made)) == (0, (1, 8), None)
    assert f"{made}: made by Poolcast for group gpu" in result.out
    assert f"poolcast release {made} --min 0 --max 1" in result.out
    written = len(estate.writes())
    estate.run(minutes=20, until=lambda: not estate.machines(made))
    estate.submit("b", gpus=1, count=4)
    estate.run(minutes=5)
    assert [write.path.rpartition("agentPools/")[2] for write in estate.writes()[written:]] == [
        f"{made}/deleteMachines"
    ]
    assert "and empty. Once the app has stopped: `az aks nodepool delete" in estate.command("release").out


def test_a_pool_with_nothing_saved_needs_limits(estate_of):
    estate = estate_of({"cpu": {"pools": ["cpu"]}})
    estate.add_pool("cpu", D8, count=1)
    assert [estate.command("release", *pools).status for pools in ([], ["cpu"])] == [0, 1]
    assert estate.writes() == []
    assert estate.command("release", "cpu", "--min", 0, "--max", 4).status == 0
    assert estate.autoscaling("cpu") == (0, 4)


@pytest.mark.parametrize("tag", ["", "cpu:4-1", "other:0-4", "cpu:-1-4"])
def test_a_damaged_tag_is_reported_and_not_guessed_at(estate_of, tag):
    estate = estate_of({"gpu": {"pools": ["gpu"]}})
    estate.add_pool("cpu", D8, tags={"poolcast-autoscaler": tag})
    result = estate.command("release")
    assert (result.status, "should read cpu:MIN-MAX" in result.out, estate.writes()) == (1, True, [])


def test_a_count_that_a_failure_inflated_is_not_handed_over_and_other_pools_still_are(estate_of):
    estate = adopted(estate_of, quirks=Quirks(partial_delivery=False))
    estate.add_pool("later", D8, tags={"poolcast-autoscaler": "later:0-2"})
    estate.aks.set_capacity(A100, "1", 3)
    resize(estate, 6)
    result = estate.command("release")
    assert (result.status, estate.autoscaling("gpu"), estate.autoscaling("later")) == (1, None, (0, 2))
    assert "-n gpu --node-count 3" in result.out
    resize(estate, 3)
    assert (estate.command("release").status, estate.autoscaling("gpu")) == (0, (1, 8))


@pytest.mark.parametrize(
    "words",
    [
        ["gpo"],
        ["--min", 0, "--max", 2],
        ["gpu", "--max", 2],
        ["gpu", "--min", 3, "--max", 2],
        ["gpu", "--min", -1, "--max", 2],
        ["--resource-id", "gpu"],
        ["--wait", "soon"],
    ],
)
def test_bad_options_change_nothing(estate_of, words):
    estate = adopted(estate_of)
    assert (estate.command("release", *words).status, estate.autoscaling("gpu")) == (2, None)


def test_it_says_that_multikueue_needs_its_own_dispatcher_back(estate_of):
    estate = adopted(estate_of)
    assert "dispatcherName" not in estate.command("release").out
    written = yaml.safe_load(estate.file.read_text())
    ((name, cluster),) = written["clusters"].items()
    written["clusters"]["other"] = cluster | {"resource_id": estate.resource_id + "2"}
    written["fleets"] = {"gpus": {"clusters": [name, "other"], "home": name, "multikueue": {"kubeconfig": "hub"}}}
    estate.file.write_text(yaml.safe_dump(written))
    for options in ((), ("--held-jobs",)):
        assert "multiKueue.dispatcherName" in estate.command("release", "--cluster", name, *options).out
