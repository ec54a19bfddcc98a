"""Who spent what."""

import json
import random
import subprocess
from datetime import timedelta

import azure.functions as func
import pytest

import function_app
from catalog.sizes import builtin_catalog
from scaling.controller import attribution
from scaling.model.reasons import ReasonCode
from scaling.reports.operations import operations_report
from scaling.reports.view import look_at
from scaling.runtime.app import running
from tests import prometheus
from tests.builders import A100, D8, NOW
from tests.reports.browser import Page
from tests.reports.scenes import AWKWARD_NAME, gpu_cluster, poolcast, run_job, start_job
from tests.rig import CLUSTER, Rig

A100_PRICE = builtin_catalog().require(A100).price_per_hour
D8_PRICE = builtin_catalog().require(D8).price_per_hour


def cost(rig, *words):
    return json.loads(poolcast(rig, "cost", "--json", *words))


def by(document, kind):
    return {row[kind]: row["dollars"] for row in document[f"{kind}s"]}


def shared_node(**cluster):
    rig = Rig({"cpu": {"pools": ["cpu"], "idle_time": "10h"}}, cluster=cluster)
    rig.add_pool("cpu", D8, count=1)
    return rig


def start(rig, job_id, node=None, **fields):
    rig.submit(job_id, **fields)
    rig.start(job_id, node or rig.usable()[0])


def test_each_job_pays_its_dominant_share_and_the_rest_is_unused_room():
    rig = shared_node()
    start(rig, "a", name="align", team="bio", cpus=4, memory="1Gi")
    start(rig, "b", name="sort", team="ops", cpus=1, memory="8Gi")
    rig.cycle()
    rig.skip(hours=2)
    spent = cost(rig)
    assert by(spent, "team") == pytest.approx({"bio": D8_PRICE, "ops": D8_PRICE / 2})
    assert by(spent, "name") == pytest.approx({"align": D8_PRICE, "sort": D8_PRICE / 2})
    assert (spent["unused_dollars"], spent["idle_dollars"]) == pytest.approx((D8_PRICE / 2, 0))


def test_jobs_with_different_dominant_resources_pay_no_more_than_their_node():
    rig = shared_node()
    start(rig, "a", team="bio", cpus=6, memory="1Gi")
    start(rig, "b", team="ops", cpus=1, memory="24Gi")
    rig.cycle()
    rig.skip(hours=1)
    assert by(cost(rig), "team") == pytest.approx({"bio": D8_PRICE / 2, "ops": D8_PRICE / 2})


@pytest.mark.parametrize("seed", range(8))
def test_cost_by_team_sums_to_the_meter(seed, monkeypatch):
    monkeypatch.setattr(attribution, "MAX_NAMES", 3)
    chance, live = random.Random(seed), []
    groups = {"cpu": {"pools": ["cpu"], "idle_time": "20m"}, "gpu": {"pools": ["gpu"], "min_nodes": 1}}
    # Half of the histories cross the end of a month.
    rig = Rig(groups, start=NOW.replace(day=31, hour=22) if seed % 2 else NOW)
    rig.add_pool("cpu", D8, count=3)
    rig.add_pool("gpu", A100, count=1)
    for step in range(40):
        if live and chance.random() < 0.4:
            rig.finish(live.pop(chance.randrange(len(live))))
        elif nodes := rig.usable():
            live.append(f"job-{step}")
            needs = {"cpus": chance.choice([0.5, 2, 7]), "memory": f"{chance.choice([1, 9, 25])}Gi"}
            start(rig, live[-1], chance.choice(nodes), name=live[-1], team=chance.choice(["", "bio", "ops"]), **needs)
        rig.cycle()
        rig.skip(seconds=chance.choice([3, 40, 400, 1000]))
    if seed % 2:
        rig.cycle()
    spent, meter = cost(rig), rig.state.spend
    total = sum(meter.this_month(rig.now).values())
    overhead = spent["unused_dollars"] + spent["idle_dollars"]
    assert (spent["dollars"], spent["unattributed_dollars"]) == (pytest.approx(total, abs=0.01), 0)
    for kind in ("team", "name"):
        assert sum(by(spent, kind).values()) + overhead == pytest.approx(spent["dollars"])
    charged = {team or "(no team)": amount for team, amount in meter.teams_this_month(rig.now).items() if amount}
    assert {k: v for k, v in by(spent, "team").items() if v} == pytest.approx(charged, abs=0.01)
    assert sum(by(spent, "group").values()) == pytest.approx(spent["dollars"]) != 0


def test_a_run_records_its_team_size_priority_and_cost():
    rig = gpu_cluster()
    run_job(rig, minutes=30, team="vision")
    [run] = json.loads(poolcast(rig, "history", "runs", "--team", "vision", "--json"))["runs"]
    assert (run["vm_size"], run["priority"]) == (A100, "regular")
    assert run["cost"] == pytest.approx(A100_PRICE * run["runtime_s"] / 3600, abs=0.001)


def test_a_run_on_an_evicted_node_still_has_its_cost():
    rig = Rig({"gpu": {"pools": ["gpu"]}})
    rig.add_pool("gpu", A100, priority="spot")
    rig.aks.evict(CLUSTER, start_job(rig))
    rig.run(minutes=2)
    rig.finish("train", "failed")
    rig.run(seconds=10)
    assert (rig.runs()[0].priority, rig.runs()[0].cost > 0) == ("spot", True)


def test_a_team_whose_budget_is_spent_buys_no_node_while_others_do():
    rig = gpu_cluster({"teams": {"vision": {"monthly_budget": 1}}})
    start_job(rig, team="vision")
    rig.run(minutes=20)
    rig.submit("more", gpus=1, team="vision")
    rig.submit("theirs", gpus=1, team="speech")
    rig.run(minutes=1)
    assert rig.counts_written() == [1, 2]
    [result] = [each for each in rig.state.results if each.codes == (ReasonCode.BUDGET,)]
    assert (result.jobs, result.reason) == (("more",), "the monthly_budget of team vision, $1.00, is spent")
    assert "so its jobs get no new nodes" in poolcast(rig, "cost")


def test_a_team_s_budget_starts_anew_with_the_month():
    rig = gpu_cluster({"teams": {"vision": {"monthly_budget": 1}}})
    run_job(rig, minutes=20, team="vision")
    rig.run(minutes=15)
    rig.clock.skip_to(NOW + timedelta(days=31))
    rig.submit("next-month", gpus=1, team="vision")
    rig.run(seconds=20)
    assert rig.counts_written() == [1, 1]


@pytest.mark.parametrize(
    ("queue", "fields", "team"),
    [
        ({}, {"team": 7, "user": "ada"}, "7"),
        ({}, {}, "(no team)"),
        ({"team_field": "user"}, {"team": "bio", "user": "ada"}, "ada"),
    ],
)
def test_a_message_names_its_team(queue, fields, team):
    rig = shared_node(queue=queue)
    start(rig, "a", **fields)
    rig.cycle()
    rig.skip(hours=1)
    assert (list(by(cost(rig), "team")), rig.rejected()) == ([team], [])


def test_the_table_shows_names_as_text_and_its_rows_add_up():
    rig = shared_node()
    start(rig, "a", team=AWKWARD_NAME, cpus=2)
    rig.cycle()
    rig.skip(hours=10)
    text = poolcast(rig, "cost")
    assert ("\x1b" in text, "has spent $4.52" in text) == (False, True)
    assert [line.split()[-2:] for line in text.splitlines()[3:6]] == [
        ["$1.13", "25%"],
        ["$3.39", "75%"],
        ["$0.00", "0%"],
    ]


@pytest.mark.parametrize("is_gone", [False, True])
def test_explain_and_history_say_why_and_for_whom_a_node_was_bought(is_gone):
    rig = gpu_cluster()
    node = run_job(rig, "run-41")
    rig.run(minutes=15 * is_gone)
    assert bool(rig.machines()) != is_gone
    said = poolcast(rig, "explain", node)
    assert ("It was requested at 12:00:0" in said, "That was for run-41." in said) == (True, True)
    assert "[run-41]" in poolcast(rig, "history", "--node", node, "--kind", "scale_up")


def test_promtool_accepts_the_metrics_and_they_outlive_the_worker():
    rig = gpu_cluster({"teams": {"vision": {"monthly_budget": 100}}})
    start_job(rig, team=AWKWARD_NAME + '"\n\\')
    rig.submit("too-wide", gpus=8, count=2)
    rig.run(minutes=1)
    rig.skip(hours=1)
    [route] = [each for each in function_app.app.get_functions() if each.get_function_name() == "metrics"]
    with running(rig.new_app()):
        reply = route.get_user_function()(func.HttpRequest("GET", "/api/metrics", body=b""))
    checked = subprocess.run(
        [prometheus.program("promtool"), "check", "metrics"], input=reply.get_body(), capture_output=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    assert {
        'poolcast_gpus_in_use{cluster="main",group="gpu"} 1.0',
        'poolcast_jobs_waiting{cluster="main"} 2.0',
        'poolcast_team_budget_dollars{cluster="main",team="vision"} 100.0',
        'poolcast_alarm{cluster="main",kind="stale"} 1.0',
    } <= set(reply.get_body().decode().split("\n"))


def test_the_report_sets_its_period_against_the_dry_run_before_it():
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "1m"}}, cluster={"dry_run": True})
    rig.add_pool("gpu", A100, count=4)
    rig.tick_every = timedelta(minutes=1)
    start(rig, "long", gpus=1)
    rig.run(hours=2)
    rig.configure({"gpu": {"pools": ["gpu"], "idle_time": "1m"}})
    rig.run(minutes=40)
    text = " ".join(Page(operations_report(look_at(rig.app, None), rig.now - timedelta(minutes=30))).text.split())
    assert "Against the time before adoption (recorded)" in text
    assert f"${4 * 24 * A100_PRICE:.2f} 25%" in text
    assert f"${24 * A100_PRICE:.2f} 100%" in text
