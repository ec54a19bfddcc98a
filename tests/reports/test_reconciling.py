"""What finance needs of the figures: each is what was paid, and all of them agree."""

import csv
import json
import random
import re
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scaling.reports.metrics import prometheus_text
from scaling.reports.operations import operations_report, records
from scaling.reports.view import look_at
from scaling.sandbox.aks.settings import Quirks
from scaling.store.ports import StorageError
from scaling.store.samples import Samples
from tests.builders import A100, D4, D8, NOW
from tests.reports.browser import Page
from tests.reports.scenes import AWKWARD_NAME, gpu_cluster, poolcast
from tests.reports.test_costs import A100_PRICE, by, cost, start
from tests.rig import CLUSTER, Rig
from tests.runtime.test_commitments import GROUPS, OTHER, RESERVED, lose_the_state, rig_with, with_second_cluster

MONTH_START = NOW.replace(day=1, hour=0, minute=0)


def series(rig, name):
    families = text_string_to_metric_families(prometheus_text([look_at(rig.app, CLUSTER)]).decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


def report_text(rig, since):
    return " ".join(Page(operations_report(look_at(rig.app, CLUSTER), since)).text.split())


def alarms(rig):
    return {each["kind"]: each["text"] for each in json.loads(poolcast(rig, "status", "--json"))["alarms"]}


def busy_node(cluster=None, **group):
    rig = Rig({"gpu": GROUPS["gpu"] | group}, cluster=cluster)
    rig.add_pool("gpu", A100, count=1)
    start(rig, "train", gpus=1, team="vision", expected_runtime_s=10**6)
    rig.cycle()
    return rig


def later(rig, **duration):
    rig.skip(**duration)
    rig.cycle()


def test_reserved_nodes_cost_nothing_more_and_their_use_is_shown():
    rig = rig_with(3, {"gpu": GROUPS["gpu"] | {"reserved": {"gpu": 4}}}, {})
    rig.cycle()
    later(rig, hours=10)
    spent = cost(rig)
    assert spent["dollars"] == 0
    assert spent["covered_dollars"] == pytest.approx(30 * A100_PRICE)
    [reservation] = spent["commitments"]
    assert (reservation["used"], reservation["unused"], reservation["unit"]) == (30, 10, "node-hours")


def test_what_went_unused_outlasts_a_lost_state():
    rig = rig_with(3)
    rig.cycle()
    later(rig, hours=10)
    lose_the_state(rig)
    rig.cycle()
    later(rig, hours=2)
    [reservation] = cost(rig)["commitments"]
    assert (reservation["used"], reservation["unused"]) == pytest.approx((36, 12))


@pytest.mark.parametrize(("nodes", "unused"), [(8, 10 + 2 * 5), (2, 10)])
def test_a_reservation_that_is_changed_had_its_old_size_until_then(nodes, unused):
    rig = rig_with(3, {"gpu": GROUPS["gpu"] | {"reserved": {"gpu": 4}}}, {})
    rig.cycle()
    later(rig, hours=10)
    rig.configure({"gpu": GROUPS["gpu"] | {"reserved": {"gpu": nodes}}})
    rig.cycle()
    later(rig, hours=2)
    assert cost(rig)["commitments"][0]["unused"] == pytest.approx(unused)


def test_a_term_that_has_ended_leaves_nothing_more_unused():
    ends = NOW.date() + timedelta(days=1)
    rig = rig_with(3, top={"reservations": {"paid": RESERVED["reservations"]["paid"] | {"ends": ends}}})
    rig.cycle()
    covered_hours = 24 - NOW.hour
    later(rig, hours=covered_hours + 5)
    spent = cost(rig)
    [reservation] = spent["commitments"]
    assert (reservation["used"], reservation["unused"]) == pytest.approx((3 * covered_hours, covered_hours))
    assert spent["dollars"] == pytest.approx(3 * 5 * A100_PRICE)


@pytest.mark.parametrize("top", [{}, RESERVED])
@pytest.mark.parametrize("nodes", [1, 6])
def test_a_refused_request_costs_nothing(top, nodes):
    rig = Rig(GROUPS, top=top)
    rig.tick_every = timedelta(minutes=1)
    rig.add_pool("gpu", A100, zones=["1"])
    rig.aks.set_capacity(A100, "1", 0)
    rig.submit("train", gpus=1, count=nodes)
    rig.run(seconds=30)
    rig.finish("train", "cancelled")
    rig.run(minutes=10)
    assert [attempt.outcome.status for attempt in rig.attempts()] == ["failed"]
    assert (cost(rig)["dollars"], cost(rig)["idle_dollars"]) == pytest.approx((0, 0), abs=1e-9)
    later(rig, hours=1)
    spent = cost(rig)
    used = sum(each["used"] for each in spent["commitments"])
    assert (spent["dollars"], spent["covered_dollars"], used) == pytest.approx((0, 0, 0), abs=1e-9)
    assert sum(rig.state.spend.this_month(rig.now).values()) == pytest.approx(0, abs=1e-9)


def test_the_delivered_part_of_a_refused_request_is_paid_for():
    rig = Rig(GROUPS)
    rig.add_pool("gpu", A100, zones=["1"])
    rig.aks.set_capacity(A100, "1", 1)
    rig.submit("train", gpus=1, count=3)
    rig.run(minutes=6)
    assert cost(rig)["dollars"] == pytest.approx(A100_PRICE / 10, rel=0.02)


def refunded(rig):
    samples = [*Samples(rig.storage.tables, CLUSTER).read(), rig.state.spend.meter.unsampled()]
    return -sum(sum(each.idle_dollars.values()) for sample in samples for each in sample.corrections)


def test_a_listed_machine_is_not_refunded_since_it_cannot_be_told_from_one_that_is_billed():
    rig = Rig(GROUPS, quirks=Quirks(lists_failed_machines=True))
    rig.tick_every = timedelta(minutes=1)
    rig.add_pool("gpu", A100, zones=["1"])
    rig.aks.set_capacity(A100, "1", 0)
    rig.submit("train", gpus=1)
    rig.run(seconds=30)
    rig.finish("train", "cancelled")
    rig.run(minutes=10)
    assert not rig.machines()
    assert refunded(rig) == 0
    assert cost(rig)["dollars"] > 0


def test_a_refund_leaves_out_an_hour_that_the_reservation_has_paid_for():
    rig = Rig(GROUPS, top=RESERVED, start=NOW.replace(minute=59, second=40))
    rig.add_pool("gpu", A100, zones=["1"])
    rig.aks.set_capacity(A100, "1", 0)
    rig.submit("train", gpus=1, count=6)
    rig.run(seconds=30)
    rig.finish("train", "cancelled")
    rig.run(minutes=10)
    later(rig, hours=1)
    assert refunded(rig) > 0
    assert sum(rig.state.spend.this_month(rig.now).values()) == pytest.approx(0, abs=1e-9)


def test_a_node_is_idle_only_from_the_end_of_its_last_job():
    rig = Rig(GROUPS)
    rig.add_pool("gpu", A100, count=1)
    [node] = rig.usable()
    start(rig, "first", node, cpus=2)
    start(rig, "second", node, cpus=2)
    rig.cycle()
    rig.skip(seconds=10)
    rig.finish("first")
    rig.skip(seconds=30)
    rig.finish("second")
    rig.cycle()
    assert cost(rig)["idle_dollars"] == pytest.approx(0, abs=1e-9)


def test_a_short_job_is_charged_what_it_cost():
    rig = Rig(GROUPS)
    rig.add_pool("gpu", A100, count=1)
    rig.cycle()
    [node], began = rig.usable(), rig.now
    # Jobs of 8 s start every 15 s, and a cycle comes every 10 s. It sees some of them, and for too long or too short.
    for second in range(1, 301):
        rig.skip(seconds=1)
        if second % 15 == 1:
            start(rig, f"job-{second}", node, gpus=1, team="vision")
        elif second % 15 == 9:
            rig.finish(f"job-{second - 8}")
        if second % 10 == 0:
            rig.cycle()
    spent = cost(rig)
    assert by(spent, "team") == pytest.approx({"vision": 20 * 8 * A100_PRICE / 3600})
    assert spent["idle_dollars"] == pytest.approx(((rig.now - began).seconds - 20 * 8) * A100_PRICE / 3600)
    assert rig.state.spend.teams_this_month(rig.now) == pytest.approx(by(spent, "team"))


def test_the_reports_total_is_of_every_row(monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDS", 3)
    rig = busy_node()
    for _ in range(10):
        later(rig, hours=1)
    assert f"${10 * A100_PRICE:.2f}" in report_text(rig, MONTH_START)


def test_samples_that_storage_has_yet_to_take_are_in_the_total(monkeypatch):
    def refuse(*_):
        raise StorageError("down")

    rig = busy_node()
    later(rig, hours=1)
    monkeypatch.setattr(Samples, "put", refuse)
    later(rig, hours=1)
    later(rig, hours=1)
    assert cost(rig)["dollars"] == pytest.approx(3 * A100_PRICE)


@pytest.mark.parametrize("group", [{"pools": ["gpu"]}, {"template": "system", "vm_sizes": [A100]}])
def test_a_renamed_group_keeps_what_it_has_spent(group):
    others = {"cpu": {"template": "system", "vm_sizes": [D8], "monthly_budget": 10}}
    group = group | {"monthly_budget": 10, "min_nodes": 1, "idle_time": "1m"}
    rig = Rig({"old": group, **others})
    rig.tick_every = timedelta(minutes=1)
    rig.add_pool("system", D4, count=1, mode="System")
    rig.add_pool("gpu", A100)
    rig.run(minutes=7)
    later(rig, hours=3)
    rig.run(minutes=5)
    writes = len(rig.writes("PUT"))
    rig.configure({**others, "new": group})
    rig.submit("train", gpus=1)
    rig.run(minutes=2)
    assert len(rig.writes("PUT")) == writes
    assert "the monthly_budget of group new, $10.00, is spent" in rig.reason_for("train")
    assert list(by(cost(rig), "group")) == ["new"]


def test_a_teams_budget_warns_with_a_projection_and_is_then_an_alarm():
    rig = busy_node({"teams": {"vision": {"monthly_budget": 100 * A100_PRICE}}})
    later(rig, hours=79)
    assert alarms(rig) == {}
    later(rig, hours=2)
    month_end = (MONTH_START + timedelta(days=32)).replace(day=1)
    projected = (month_end - NOW) / timedelta(hours=1) * A100_PRICE
    warning = alarms(rig)["budget_nearly_spent"]
    assert re.search(rf"team vision .* 81% .*{NOW + timedelta(hours=100):%Y-%m-%d}.*\${projected:,.2f}", warning)
    assert cost(rig)["budgets"][0]["projected"] == pytest.approx(projected)
    later(rig, hours=20)
    assert list(alarms(rig)) == ["budget_spent"]
    assert "All is well" not in poolcast(rig, "status")


@pytest.mark.parametrize(("cluster", "group"), [({"monthly_budget": 4}, {}), ({}, {"monthly_budget": 4})])
def test_so_does_a_clusters_or_a_groups(cluster, group):
    rig = busy_node(cluster, **group)
    later(rig, hours=1)
    assert list(alarms(rig)) == ["budget_nearly_spent"]
    assert "91%" in poolcast(rig, "cost")


@pytest.mark.parametrize("command", ["report", "cost"])
def test_a_bare_number_is_no_period(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = poolcast(gpu_cluster(), command, "--since", "30", exits=2)
    assert "needs a unit" in said


def test_a_team_named_like_no_team_is_one_series():
    rig = Rig({"cpu": {"pools": ["cpu"]}})
    rig.add_pool("cpu", D8, count=1)
    start(rig, "a", team="(no team)", cpus=2)
    start(rig, "b", cpus=2)
    rig.cycle()
    rig.skip(hours=1)
    [sample] = series(rig, "poolcast_team_spend_this_month_dollars")
    assert sample.value == pytest.approx(by(cost(rig), "team")["(no team)"])


def two_clusters():
    top = {
        "reservations": {"paid": RESERVED["reservations"]["paid"] | {"price_per_hour": 2}},
        "savings_plans": {"plan": {"dollars_per_hour": A100_PRICE / 2, "discount_percent": 50}},
    }
    rig = with_second_cluster(rig_with(4, top=top), 2)
    rig.submit("train", gpus=1, team=AWKWARD_NAME, cluster=CLUSTER)
    rig.send({"event": "started", "job_id": "train", "node_names": rig.usable()[:1], "cluster": CLUSTER})
    rig.run(minutes=70)
    return rig


def test_all_clusters_are_covered_and_an_hour_is_settled_within_its_own_period():
    rig = two_clusters()
    first_hour = ("--until", f"{NOW.replace(minute=0) + timedelta(hours=1):%Y-%m-%dT%H:%M}")
    spent = cost(rig, *first_hour)
    assert by(spent, "cluster") == pytest.approx({CLUSTER: A100_PRICE * 2 / 3, OTHER: A100_PRICE / 3})
    uses = {each["name"]: (each["used_dollars"], each["unused_dollars"]) for each in spent["commitments"]}
    assert uses == {"paid": pytest.approx((8, 0)), "plan": pytest.approx((A100_PRICE / 2, 0))}
    rest = cost(rig, "--since", first_hour[1])
    assert spent["dollars"] + rest["dollars"] == pytest.approx(cost(rig)["dollars"])
    # What the other cluster uses is not unused.
    [paid, _] = cost(rig, "--cluster", OTHER, *first_hour)["commitments"]
    assert (paid["used"], paid["unused"]) == pytest.approx((4 / 3, 0))

    rows = list(csv.DictReader(poolcast(rig, "cost", "--csv", *first_hour).splitlines()))
    assert sum(float(row["dollars"] or 0) for row in rows) == pytest.approx(spent["dollars"], abs=1e-3)
    assert [row["team"][:2] for row in rows if row["kind"] == "job"] == ["'="]
    assert {row["name"] for row in rows if row["kind"] == "commitment used"} == {"paid", "plan"}
    assert re.search(r"paid +4.0 node-hours +0.0 node-hours +100%", poolcast(rig, "cost", *first_hour))


def test_a_period_must_end_after_it_starts():
    assert "--until: should be after" in poolcast(gpu_cluster(), "cost", "--since", "1d", "--until", "2d", exits=2)


@pytest.mark.parametrize("seed", range(6))
def test_cost_the_report_and_the_metrics_agree_on_one_account(seed):
    chance, live = random.Random(seed), []
    plan = {"savings_plans": {"plan": {"dollars_per_hour": 0.5, "discount_percent": 30}}}
    top = {"reservations": {"paid": RESERVED["reservations"]["paid"] | {"nodes": 1}}} | plan if seed % 3 else {}
    groups = {"cpu": {"pools": ["cpu"], "idle_time": "20m"}, "gpu": {"pools": ["gpu"], "idle_time": "15m"}}
    rig = Rig(groups, top=top)
    rig.add_pool("cpu", D8, count=3)
    rig.add_pool("gpu", A100, count=2, zones=["1"])
    rig.aks.set_capacity(A100, "1", 3)
    for step in range(40):
        action = chance.random()
        if step == 25 and seed % 2:
            rig.configure({f"{name}-2": group for name, group in groups.items()}, top=top)
        elif live and action < 0.3:
            rig.finish(live.pop(chance.randrange(len(live))))
        elif action < 0.4:
            live.append(f"job-{step}")
            rig.submit(live[-1], gpus=1, count=3)
        elif nodes := rig.usable():
            live.append(f"job-{step}")
            team = chance.choice(["", "(no team)", "bio"])
            start(rig, live[-1], chance.choice(nodes), team=team, cpus=chance.choice([1, 7]))
        rig.skip(seconds=chance.choice([0, 4]))
        rig.cycle()
        rig.skip(seconds=chance.choice([3, 40, 400, 1000]))
    spent = cost(rig)
    groups = {each.labels["group"]: each.value for each in series(rig, "poolcast_spend_this_month_dollars")}
    teams = {each.labels["team"]: each.value for each in series(rig, "poolcast_team_spend_this_month_dollars")}
    assert sum(groups.values()) == pytest.approx(spent["dollars"]) != 0
    assert {name: groups[name] for name in by(spent, "group")} == pytest.approx(by(spent, "group"))
    assert teams == pytest.approx(by(spent, "team"))
    parts = [spent[f"{part}_dollars"] for part in ("unused", "idle", "settled")]
    assert sum(teams.values()) + sum(parts) == pytest.approx(spent["dollars"])
    text = report_text(rig, MONTH_START)
    assert all(f"${amount:,.2f}" in text for amount in (spent["dollars"], *teams.values()))
