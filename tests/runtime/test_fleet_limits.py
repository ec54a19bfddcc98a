"""A fleet's caps and budgets hold for all its clusters together."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.controller.ledger import CapUse, fleet_use
from scaling.model.reasons import ReasonCode
from scaling.model.shares import Share
from scaling.reports.budgets import describe_budget
from scaling.runtime.shared_use import StoredLedger
from scaling.runtime.stored_state import state_blob
from scaling.store import names
from scaling.store.formats import row
from scaling.store.ports import LeaseLostError, StorageError
from tests.builders import A100
from tests.fleet_rig import FLEET, FleetRig

PRICE = 3.673
REPLY_KEY = "k" * 32
GROUP = {"pools": ["gpu"], "make_pools": False, "idle_time": "30d"}


def fleet_with(group=GROUP, top=None, **limits):
    """Both clusters are at one price, so that dollars count nodes."""
    rig = FleetRig({"gpu": group}, fleet=limits, top={"prices": {A100: {"regular": PRICE}}, **(top or {})})
    rig.tick_every = timedelta(seconds=30)
    rig.add_pool("gpu", A100)
    rig.run(seconds=30)
    return rig


def counts(rig):
    return tuple(aks.pool_properties(name)["gpu"]["count"] for name, aks in rig.clouds.items())


def occupy(rig, cluster, jobs, **fields):
    """Runs so many jobs there, each on a node of its own."""
    for number in range(jobs):
        rig.submit(f"{cluster}{number}", gpus=1, cluster=cluster, **fields)
    rig.run(minutes=15, until=lambda: len(rig.at(cluster).usable()) == jobs)
    for number, node in enumerate(rig.at(cluster).usable()):
        rig.send({"event": "started", "job_id": f"{cluster}{number}", "node_names": [node], "cluster": cluster})
    rig.run(seconds=10)


def silence(rig, cluster):
    rig.each_step = [lambda: rig.storage.blobs.lease(names.STATE_CONTAINER, state_blob(cluster))]


def use_of(rig):
    return fleet_use(rig.app.configuration(), FLEET, StoredLedger(rig.storage.tables).read(), rig.now)


def alarms(rig, cluster):
    return [note.text for note in rig.at(cluster).state.notes if note.code is ReasonCode.NOT_RECORDED]


@pytest.mark.parametrize(
    ("key", "cap", "used"), [("max_nodes", 3, 3), ("max_gpus", 3, 3), ("max_spend_per_hour", 12, 3 * PRICE)]
)
def test_a_cap_counts_the_nodes_of_every_cluster(key, cap, used):
    rig = fleet_with(**{key: cap})
    rig.submit("first", gpus=1, count=2, cluster="east")
    rig.run(seconds=5)
    rig.submit("second", gpus=1, count=2, cluster="west")
    rig.run(minutes=1)
    assert counts(rig) == (2, 1)
    assert f"{key} of fleet {FLEET}" in rig.at("west").reason_for("second")
    assert use_of(rig).caps == (CapUse(key, cap, pytest.approx(used)),)


def test_a_savings_plan_is_not_spent_twice_under_a_cap_on_spend():
    # It pays for two nodes, and the cap for one more.
    plan = {"savings_plans": {"plan": {"dollars_per_hour": PRICE, "discount_percent": 50}}}
    rig = fleet_with(top=plan, max_spend_per_hour=4)
    rig.submit("first", gpus=1, count=2, cluster="east")
    rig.run(seconds=5)
    rig.submit("second", gpus=1, count=5, cluster="west")
    rig.run(minutes=8)
    assert counts(rig) == (2, 1)
    assert use_of(rig).caps[0].used == pytest.approx(PRICE)


def test_idle_nodes_give_way_to_a_job_in_another_cluster_and_busy_ones_do_not():
    rig = fleet_with(max_nodes=2)
    occupy(rig, "east", 2)
    rig.submit("next", gpus=1, cluster="west")
    rig.run(minutes=3)
    assert counts(rig) == (2, 0)
    rig.send({"event": "finished", "job_id": "east0", "cluster": "east"})
    rig.run(minutes=10, until=lambda: counts(rig) == (1, 1))
    assert any("jobs in west wait for room" in action.reason for action, _ in rig.at("east").actions())


def test_a_job_that_no_room_would_help_takes_no_idle_node_from_another_cluster():
    rig = fleet_with(max_nodes=2)
    occupy(rig, "east", 1)
    rig.send({"event": "finished", "job_id": "east0", "cluster": "east"})
    rig.submit("wide", gpus=1, nodes=3, cluster="west")
    rig.run(minutes=6)
    assert counts(rig) == (1, 0)
    assert "max_nodes of fleet" in rig.at("west").reason_for("wide")


def test_room_that_azure_refused_goes_to_the_other_cluster():
    rig = fleet_with(max_nodes=2)
    rig.clouds["east"].exhaust_quota("east", "cores")
    rig.submit("first", gpus=1, count=2, cluster="east")
    rig.run(seconds=5)
    rig.submit("second", gpus=1, count=2, cluster="west")
    rig.run(seconds=30)
    assert counts(rig) == (0, 2)


def test_a_silent_clusters_share_stands_and_the_rest_can_be_used():
    rig = fleet_with(max_nodes=3)
    occupy(rig, "east", 2)
    silence(rig, "east")
    rig.skip(hours=5)
    rig.submit("next", gpus=1, count=3, cluster="west")
    rig.run(minutes=1)
    assert counts(rig) == (2, 1)


def test_a_cluster_that_has_lost_its_state_and_cannot_see_aks_keeps_its_share():
    rig = fleet_with(max_nodes=2)
    occupy(rig, "east", 2)
    del rig.memory.contents[names.STATE_CONTAINER][state_blob("east")]
    rig.clouds["east"].inject(403, code="AuthorizationFailed", times=1000)
    rig.restart()
    rig.submit("next", gpus=1, cluster="west")
    rig.run(minutes=2)
    assert counts(rig) == (2, 0)


def test_a_cycle_that_has_lost_its_lease_does_not_lower_the_share_that_the_next_has_taken():
    rig = fleet_with(max_nodes=2)
    ledger = StoredLedger(rig.storage.tables)
    # As a cycle leaves it that died before it bought.
    stored = ledger.read().shares[FLEET]
    ledger.swap(FLEET, replace(stored, by_cluster={**stored.by_cluster, "east": Share(nodes=1)}))
    swap = rig.memory.swap_row

    def stalling(table, new_row, version):
        del rig.memory.swap_row
        rig.skip(seconds=70)
        rig.submit("train", gpus=1, count=2, cluster="east")
        rig.restart()
        rig.at("east").cycle()
        return swap(table, new_row, version)

    rig.memory.swap_row = stalling
    rig.restart()
    with pytest.raises(LeaseLostError):
        rig.at("east").cycle()
    assert (counts(rig), use_of(rig).shares["east"].nodes) == ((2, 0), 2)


@pytest.mark.parametrize("call", ["scan_with_versions", "swap_row"])
def test_nothing_is_bought_while_the_ledger_fails_and_people_are_told(call):
    rig = fleet_with(max_nodes=3)
    works = getattr(rig.memory, call)

    def failing(*arguments):
        if "clusters.ledger" in str(arguments):
            raise StorageError("it is down")
        return works(*arguments)

    setattr(rig.memory, call, failing)
    rig.submit("train", gpus=1, cluster="east")
    rig.run(minutes=1)
    assert counts(rig) == (0, 0)
    assert "it is down" in rig.at("east").reason_for("train")
    assert any("it is down" in text for text in alarms(rig, "east"))
    delattr(rig.memory, call)
    rig.run(seconds=30)
    assert (counts(rig), alarms(rig, "east")) == ((1, 0), [])


def test_damaged_shares_allow_nothing_until_every_cluster_has_entered_its_own_again():
    rig = fleet_with(max_nodes=3)
    occupy(rig, "east", 2)
    silence(rig, "east")
    rig.storage.tables.merge(names.REQUESTS_TABLE, [row("clusters.ledger", f"shares.{FLEET}", shares="rubbish")])
    rig.submit("next", gpus=1, count=3, cluster="west")
    rig.run(minutes=1)
    assert (counts(rig), use_of(rig).unheard) == ((2, 0), ("east",))
    assert any("nothing is known yet of the nodes in east" in text for text in alarms(rig, "west"))
    rig.each_step = []
    rig.run(minutes=3)
    assert counts(rig) == (2, 1)


def test_a_budget_sums_the_clusters_warns_and_then_stops_them_all():
    rig = fleet_with(monthly_budget=100)
    occupy(rig, "east", 2)
    # Its nodes go on costing what they did.
    silence(rig, "east")
    rig.skip(hours=11)
    (budget,) = use_of(rig).budgets
    assert budget.is_nearly_spent
    assert budget.spent == pytest.approx(sum(rig.at("east").state.spend.this_month(rig.now).values()))
    assert describe_budget(budget).startswith(f"fleet {FLEET} has spent")
    rig.submit("early", gpus=1, cluster="west")
    rig.run(minutes=1)
    # East's 13 hours come to $96, so it takes west's part to spend the budget.
    rig.skip(hours=2)
    rig.submit("late", gpus=1, count=3, cluster="west")
    rig.run(minutes=1)
    assert counts(rig) == (2, 1)
    assert f"the monthly_budget of fleet {FLEET}, $100.00, is spent" in rig.at("west").reason_for("late")


def test_a_teams_budget_follows_it_to_every_cluster_and_stops_no_other_team():
    rig = fleet_with(teams={"ml": {"monthly_budget": 5}})
    occupy(rig, "east", 1, team="ml")
    rig.skip(hours=2)
    rig.submit("theirs", gpus=1, cluster="west", team="ml")
    rig.run(minutes=1)
    assert counts(rig) == (1, 0)
    assert f"team ml in fleet {FLEET}" in rig.at("west").reason_for("theirs")
    rig.submit("ours", gpus=1, cluster="west", team="bio")
    rig.run(minutes=1)
    assert counts(rig) == (1, 1)


def test_limits_cost_an_idle_fleet_one_reading_a_minute_for_each_cluster():
    def calls(**limits):
        rig = fleet_with(**limits)
        rig.run(minutes=2)
        before = rig.memory.calls.copy()
        rig.run(minutes=5)
        return rig.memory.calls - before

    assert calls(max_nodes=5, monthly_budget=100) - calls() == {"scan": 2 * 5}


def test_a_job_that_is_bound_to_one_region_gets_the_room_of_an_idle_node_in_another():
    rig = fleet_with(max_nodes=1)
    occupy(rig, "east", 1)
    rig.send({"event": "finished", "job_id": "east0", "cluster": "east"})
    rig.run(minutes=1)
    rig.submit("bound", gpus=1, fleet=FLEET, reply_key=REPLY_KEY, regions=[rig.regions["west"]])
    rig.run(minutes=10, until=lambda: counts(rig) == (0, 1))
    assert len(rig.assignment("bound").trail) == 1


def test_a_job_that_leaves_a_full_region_at_the_cap_takes_its_room_along():
    rig = fleet_with(max_nodes=1)
    rig.fill("east", A100)
    rig.submit("train", gpus=1, fleet=FLEET, reply_key=REPLY_KEY)
    seen = set()
    rig.each_step.append(lambda: seen.add(counts(rig)))
    rig.run(minutes=10, until=lambda: counts(rig) == (0, 1))
    assert rig.at("east").writes("PUT")
    assert max(map(sum, seen)) == 1


def test_a_new_fleets_home_is_open_once_every_cluster_has_had_a_cycle():
    rig = FleetRig({"gpu": GROUP}, fleet={"max_gpus": 4})
    rig.add_pool("gpu", A100)
    rig.run(seconds=11)
    rig.submit("train", gpus=1, fleet=FLEET, reply_key=REPLY_KEY)
    rig.run(seconds=30)
    assert counts(rig) == (1, 0)
