"""One rule for a saving, by each route: a trace, the report, and a past from Prometheus."""

import json
import re
from contextlib import nullcontext
from datetime import timedelta
from random import Random

import pytest

from catalog.sizes import builtin_catalog
from scaling.aks.documents import read_pool
from scaling.cli.comparison import on_the_sizes_used
from scaling.cli.main import main
from scaling.config.configuration import Configuration
from scaling.model.commitments import Commitment, Rental
from scaling.model.jobs import Ending
from scaling.model.resources import Resources
from scaling.reports.operations.records import read_records
from scaling.reports.operations.serving import serve_report
from scaling.reports.savings import period
from scaling.reports.view import look_at
from scaling.simulation.outages import OutagePattern
from scaling.simulation.prometheus.groups import PastGroup
from scaling.simulation.prometheus.past import PastNode, PastPod
from scaling.simulation.prometheus.replays import PastReplays, Spot
from scaling.simulation.replay import ReplayOutcome
from scaling.simulation.saving import LEVERS, MOVING, REGIONS, SPOT, WAITING, BillCheck, Levers, compare
from scaling.simulation.separate_pools import shared_out
from scaling.simulation.setting import AKS_DEFAULT, AKS_SPOT, Setting
from scaling.workloads.kubernetes.pods import Role
from tests.builders import A100, A100_X4, D8, NOW, RESOURCE_ID
from tests.reports.browser import Page
from tests.reports.scenes import gpu_cluster, poolcast, run_job, start_job
from tests.rig import CLUSTER, Rig
from tests.simulation.worlds import trace

HOUR = 3600
T4, V100 = "Standard_NC16as_T4_v3", "Standard_NC6s_v3"
SEEDS = range(4)


def outcome(cost, wait_s=0, lost=0):
    figures = {"floor": 0, "transit": 0, "idle": 0, "mean_wait_s": 0, "p95_wait_s": 0, "timeline": ()}
    return ReplayOutcome(jobs=1, cost=cost, lost=lost, waits={"job": wait_s}, **figures)


def made_up_replay(policy, levers):
    if policy != "auto":
        return outcome(40, 120, lost=3) if policy == AKS_SPOT else outcome(100, 60)
    if SPOT not in levers:
        return outcome(98, 30)
    cost = 35 - 10 * (WAITING in levers) - 5 * (MOVING in levers) - 4 * (REGIONS in levers)
    return outcome(cost, 90 + 600 * (WAITING in levers), lost=2)


def test_each_lever_has_its_own_gain_and_cost_and_spots_gain_is_not_poolcasts():
    comparison = compare(made_up_replay, "auto", given=Levers(LEVERS) - {REGIONS}, supposed=Levers({REGIONS}))
    changes = [(step.lever, step.change) for step in comparison.parts]
    assert [(lever, each.saved, each.added_wait_s, each.added_lost_work) for lever, each in changes] == [
        (SPOT, 60, 60, 3),
        (None, 5, -30, -1),
        (WAITING, 10, 600, 0),
        (MOVING, 5, 0, 0),
        (REGIONS, 4, 0, 0),
    ]
    assert (comparison.saving.saved, comparison.saving.saved_share) == (20, 0.5)


def test_what_is_only_supposed_is_not_in_the_saving():
    comparison = compare(made_up_replay, "auto", supposed=Levers(LEVERS))
    assert (comparison.saving.saved, len(comparison.parts)) == (2, 5)


@pytest.mark.parametrize(
    ("replayed", "unrecorded", "is_claimed"),
    [((110, 95), 0, True), ((60, 100), 0, False), ((50, 150), 0, False), ((125, 125), 20, True), ((75, 75), 20, False)],
)
def test_a_saving_needs_each_pools_bill_to_be_reproduced(replayed, unrecorded, is_claimed):
    checks = {
        name: BillCheck(recorded=100, replayed=bill, unrecorded=unrecorded)
        for name, bill in zip("ab", replayed, strict=True)
    }
    assert (compare(made_up_replay, "auto", checks=checks).saving is not None) == is_claimed


def test_pools_that_are_replayed_apart_share_a_savings_plan():
    plan = Commitment(name="plan", amount=8, is_savings_plan=True)
    shares = shared_out([plan], {"a": Rental("", D8, 1, 30), "b": Rental("", A100, 5, 2)})
    assert {name: own.amount for name, (own,) in shares.items()} == {"a": 6, "b": 2}


@pytest.fixture
def against_itself(monkeypatch):
    """Poolcast stands in for the cluster autoscaler, so any saving comes from giving the two sides different things."""
    usual = Setting.scaler

    def scaler(setting, policy, jobs):
        return usual(setting, "auto" if policy in (AKS_DEFAULT, AKS_SPOT) else policy, jobs)

    monkeypatch.setattr(Setting, "scaler", scaler)


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def replay(rows, *words, **group):
        lines = ["job_id,submit_s,runtime_s,cpus,max_wait_s,movable", *(",".join(map(str, row)) for row in rows)]
        (tmp_path / "trace.csv").write_text("\n".join(lines))
        groups = {"cpu": {"template": "cpu", "vm_sizes": [D8], "max_nodes": 9, **group}}
        (tmp_path / "c.yaml").write_text(
            json.dumps({"clusters": {"main": {"resource_id": RESOURCE_ID, "groups": groups}}})
        )
        assert main(["replay", "trace.csv", "--config", "c.yaml", "--compare", *words]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else " ".join(out.split())

    return replay


@pytest.mark.parametrize("seed", SEEDS)
def test_against_itself_poolcast_saves_nothing_on_a_trace(against_itself, replay, seed):
    random = Random(seed)
    rows = [
        (job, random.randrange(3 * HOUR), random.randrange(60, HOUR), random.randint(1, 7), *allowed)
        for job in range(6)
        for allowed in [random.choice([("", ""), (HOUR, ""), (HOUR, "true")])]
    ]
    priorities = [["regular"], ["spot"], ["spot", "regular"]][seed % 3]
    scores = replay(
        rows, "--json", "--outages", f"spot_down=0.1,seed={seed}", priorities=priorities, min_nodes=seed // 2
    )
    assert (scores["saving"], scores["saving_share"]) == (0, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_against_itself_poolcast_saves_nothing_in_the_report(against_itself, seed):
    random = Random(seed)
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": f"{random.randint(1, 9)}m", "min_nodes": seed // 2}})
    rig.add_pool("gpu", random.choice([A100, A100_X4]), **({"priority": "spot"} if seed % 2 else {}))
    rig.tick_every = timedelta(minutes=1)
    for job in range(2):
        run_job(rig, f"job-{job}", minutes=random.randint(20, 40))
        rig.run(minutes=random.randint(0, 15))
    assert compared(rig).saving.saved == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_against_itself_poolcast_saves_nothing_on_a_recorded_past(against_itself, seed):
    random = Random(seed)
    scaling = [{"enableAutoScaling": True, "minCount": seed % 2, "maxCount": 5}, {"count": 1}][seed // 2]
    reading = read_pool(
        "cpu", {"vmSize": D8, "scaleSetPriority": random.choice(["Regular", "Spot"]), **scaling}, builtin_catalog()
    )
    pods = [
        PastPod(
            namespace="ml",
            name=f"pod-{at_s}",
            owner="",
            role=Role.JOB,
            node="node",
            requests=Resources(random.randint(1, 3) * 1000),
            created_s=at_s,
            bound_s=at_s,
            running_s=at_s,
            ended_s=at_s + random.randrange(60, 1800),
            ending=Ending.FINISHED,
        )
        for at_s in sorted(random.sample(range(3 * HOUR), 5))
    ]
    node = PastNode(name="node", spans=[(0, 4 * HOUR)], capacity=Resources(), allocatable=Resources())
    group = PastGroup(
        pools=(reading,), size=builtin_catalog().require(D8), nodes=[node], pods=pods, period=(0, 4 * HOUR)
    )
    spot = Spot(OutagePattern(seed=seed), None)
    comparison = PastReplays([group], Configuration(), spot, lambda _: nullcontext(bool)).compared(
        "auto", Levers({SPOT})
    )
    assert comparison.like_for_like.saved == 0
    assert [step.change.saved for step in comparison.steps if step.lever is None] == [0]


def test_with_spot_the_saving_is_against_the_autoscaler_on_spot_and_spots_own_part_is_apart(replay, tmp_path):
    rows = [(job, job * 1800, 2 * HOUR, 7, "", "") for job in range(6)]
    words = ("--spot", "--checkpoint", "30m", "--outages", "spot_down=0.5")
    scores = replay(rows, "--json", *words)
    auto, regular, spot = (
        next(each for each in scores["policies"] if each["policy"] == name) for name in ("auto", AKS_DEFAULT, AKS_SPOT)
    )
    assert scores["saving"] == pytest.approx(spot["cost"] - auto["cost"], abs=0.011)
    assert [part["source"] for part in scores["parts"]] == ["spot", "scaling"]
    assert scores["parts"][0]["saved"] == pytest.approx(regular["cost"] - spot["cost"], abs=0.011)
    assert scores["parts"][0]["added_lost_work"] == spot["lost"] > 0
    for text in (replay(rows, *words), Page((tmp_path / "replay.html").read_text(encoding="utf-8")).text):
        assert f"with spot nodes on both sides: ${auto['cost']:.2f} against ${spot['cost']:.2f}" in text
        assert f"+${spot['lost']:.2f}, +{spot['jobs_evicted']} evictions" in text


def test_the_wait_that_jobs_allow_is_shown_for_every_policy_as_the_price_of_the_saving(replay, tmp_path):
    out = replay([("a", 0, HOUR, 4, "", "")], "--suppose-max-wait", "4h", "--suppose-movable")
    for text in (out, Page((tmp_path / "replay.html").read_text(encoding="utf-8")).text):
        assert "That rests on letting all jobs wait up to 240 min and all jobs move;" in text
        assert " 0.0 min" not in text


@pytest.mark.parametrize(
    ("group", "who_waits"),
    [({}, "3 of 4 jobs wait up to 240 min"), ({"default_max_wait": "5h"}, "jobs wait up to 300 min")],
)
def test_the_headline_gives_the_period_what_jobs_allow_and_the_saving_without_that(replay, group, who_waits):
    rows = [(job, HOUR, 1200, 7, 4 * HOUR, "") for job in "abc"] + [("d", 4 * HOUR, HOUR, 7, "", "true")]
    allowing_nothing = replay([(*row[:4], "", "") for row in rows])
    assert "rests on" not in allowing_nothing
    scaling_alone = re.match(r"Poolcast would cost (.*?) than", allowing_nothing)[1]
    headline = replay(rows, **group).partition(" Jobs would wait")[0]
    assert not headline.startswith(f"Poolcast would cost {scaling_alone}")
    assert headline.endswith(
        f"for 4.0 h of jobs. That rests on letting {who_waits} and 1 of 4 jobs move; "
        f"otherwise it would cost {scaling_alone}."
    )


def test_stored_history_is_replayed_only_on_sizes_that_were_used():
    groups = {"gpu": {"pools": ["gpu"], "vm_sizes": [T4, V100], "max_nodes": 1}}
    published = Configuration.model_validate({"clusters": {"main": {"resource_id": RESOURCE_ID, "groups": groups}}})
    narrowed = [on_the_sizes_used(published, "main", trace((0, 60), ran_on=size)) for size in (T4, "")]
    assert [each.clusters["main"].groups["gpu"].vm_sizes for each in narrowed] == [(T4,), (T4, V100)]


def test_the_savings_page_reads_alone(replay, tmp_path):
    replay([("a", 0, HOUR, 4, "", ""), ("b", 20, 30, 4, "", "")])
    text = Page((tmp_path / "replay.html").read_text(encoding="utf-8")).text
    assert re.search(r"Poolcast would cost \$[\d.]+ \([\d.]+%\) less than the cluster autoscaler", text)
    assert "Cluster autoscaler A model of AKS's built-in autoscaler" in text
    assert not re.search(r"\d (s|h)\b", text)
    assert "poolcast replay --prometheus has one" in text
    assert "add --spot" in text.rpartition("What to try next")[2]


def compared(rig):
    view = look_at(rig.app, None)
    return period.compare_period(view, read_records(view, NOW - timedelta(days=1))).comparison


def reported(rig, tmp_path):
    poolcast(rig, "report", "-o", str(tmp_path / "report.html"))
    return Page((tmp_path / "report.html").read_text(encoding="utf-8")).text


def only_spot():
    rig = Rig({"gpu": {"pools": ["gpu"], "idle_time": "10m"}})
    rig.add_pool("gpu", A100, priority="spot")
    return rig


def sizes_without_pools():
    """The autoscaler would find less waste on the dearer size, if it had a pool of it."""
    rig = Rig({"gpu": {"pools": ["gpu"], "vm_sizes": [T4, V100], "idle_time": "10m"}})
    rig.add_pool("gpu", T4)
    return rig


@pytest.mark.parametrize("cluster", [only_spot, sizes_without_pools])
def test_where_poolcast_changes_nothing_the_report_shows_about_no_saving(cluster, tmp_path):
    rig = cluster()
    run_job(rig, minutes=60, cpus=4, memory="80Gi")
    rig.run(minutes=15)
    section = reported(rig, tmp_path).partition("Against the cluster autoscaler")[2].partition("Demand against")[0]
    shares = [float(share) for share in re.findall(r"([\d.]+)%", section)]
    assert shares
    assert max(shares) < 2


def test_the_report_says_what_its_saving_leaves_out_and_that_waits_are_not_checked(tmp_path):
    rig = gpu_cluster()
    run_job(rig, minutes=30)
    section = reported(rig, tmp_path).partition("Against the cluster autoscaler")[2].partition("Demand against")[0]
    headline, _, rest = section.partition("Bill Mean wait")
    assert re.search(r"for 3\d min of jobs\..* holding or moving it for cheaper ones, are not counted", headline)
    assert "Waits are not checked, and recorded ones can be longer" in rest


def test_the_report_claims_nothing_where_the_replay_misses_much_of_the_bill(tmp_path):
    rig = gpu_cluster(idle_time="2h")
    rig.aks.edit_count(CLUSTER, "gpu", 4)
    rig.skip(minutes=6)
    run_job(rig, minutes=30)
    assert "(simulated) No saving is claimed" in reported(rig, tmp_path)


def test_a_job_that_still_runs_is_replayed_so_far():
    rig = gpu_cluster()
    start_job(rig)
    rig.run(minutes=50)
    assert compared(rig).saving.after.cost == pytest.approx(rig.state.spend.this_month(rig.now)["gpu"], rel=0.03)


def test_a_long_record_is_compared_over_its_newest_part(monkeypatch):
    rig = gpu_cluster()
    for job in "abc":
        run_job(rig, job, minutes=40)
    monkeypatch.setattr(period, "MAX_RUNS", 2)
    comparison = compared(rig)
    assert (comparison.saving.after.jobs, round(comparison.checks["group gpu"].recorded, 1)) == (1, 2.5)


def test_a_dry_runs_bill_is_checked_against_the_autoscalers_model(tmp_path):
    rig = gpu_cluster({"dry_run": True})
    rig.aks.edit_count(CLUSTER, "gpu", 1)
    rig.skip(minutes=6)
    run_job(rig, minutes=60)
    comparison = compared(rig)
    assert comparison.checks["group gpu"].replayed == comparison.saving.before.cost
    assert "What acting would have changed (simulated)" in reported(rig, tmp_path)


def test_a_run_is_replayed_on_the_size_that_it_ran_on():
    rig = Rig({"gpu": {"pools": ["gpu"]}, "small": {"pools": ["small"]}})
    rig.add_pool("gpu", A100, count=1)
    rig.add_pool("small", "Standard_NC8as_T4_v3")
    run_job(rig, minutes=60, cpus=2, memory="8Gi")
    change = compared(rig).like_for_like
    assert min(change.before.cost, change.after.cost) > builtin_catalog().require(A100).price_per_hour


def test_the_app_serves_the_page_without_the_comparison():
    rig = gpu_cluster()
    run_job(rig)
    assert "The app runs no simulation" in Page(serve_report(rig.app, {}, "").get_body().decode()).text
