"""`promtool` evaluates the shipped rules on what the app really serves for clusters in each kind of trouble."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from scaling.reports.operations.serving import serve_metrics
from tests import prometheus
from tests.reports import fleet_scenes
from tests.reports.scenes import full_zone, gpu_cluster
from tests.rig import CLUSTER

INFRA = Path(__file__).parents[2] / "infra"
RULES = INFRA / "prometheus-rules.yaml"


def all_is_well():
    rig = gpu_cluster()
    rig.submit("train", gpus=1)
    rig.run(seconds=20)
    return rig


def no_recent_cycle():
    rig = all_is_well()
    rig.skip(minutes=4)
    return rig


def blind():
    rig = gpu_cluster()
    rig.aks.inject(403, times=100)
    rig.run(seconds=20)
    return rig


def halted():
    rig = gpu_cluster()
    rig.aks.set_cluster_state(CLUSTER, "Succeeded", "Stopped")
    rig.run(seconds=20)
    return rig


def budget_spent():
    rig = gpu_cluster(monthly_budget=0)
    rig.run(seconds=20)
    return rig


def needs_attention():
    rig = gpu_cluster({"queue": {"expire_after": "10s"}})
    rig.submit("train", gpus=1)
    rig.run(seconds=30)
    return rig


def long_wait():
    rig = gpu_cluster({"queue": {"expire_after": "1d"}})
    rig.submit("too-wide", gpus=8)
    rig.cycle()
    rig.skip(minutes=61)
    rig.run(seconds=20)
    return rig


def poison_messages():
    rig = gpu_cluster()
    rig.send("{not JSON")
    rig.run(seconds=20)
    return rig


def fallback_exhausted():
    rig = full_zone(make_pools=False)
    rig.submit("train", gpus=1)
    rig.run(minutes=2)
    return rig


TROUBLES = (
    no_recent_cycle,
    blind,
    halted,
    budget_spent,
    needs_attention,
    long_wait,
    poison_messages,
    fallback_exhausted,
)


def alert_name(words):
    return "Poolcast" + re.sub("[-_]", "", words.title())


def scraped(rig):
    lines = serve_metrics(rig.app, "").get_body().decode().splitlines()
    return [line.rpartition(" ")[::2] for line in lines if not line.startswith("#")]


def assert_fires(alerts, samples, folder):
    """When those samples have stood for 20 minutes."""
    case = {
        "interval": "1m",
        "input_series": [{"series": series, "values": f"{float(value):f}+0x20"} for series, value in samples],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "20m",
                "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
            }
        ],
    }
    (folder / "case.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))
    command = [prometheus.program("promtool"), "test", "rules", folder / "case.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("trouble", TROUBLES)
def test_each_trouble_fires_its_own_alert_and_no_other(trouble, tmp_path):
    assert_fires([alert_name(trouble.__name__)], scraped(trouble()), tmp_path)


@pytest.mark.parametrize(
    ("trouble", "alerts"),
    [
        (fleet_scenes.a_stopped_step, ["no-recent-cycle"]),
        (fleet_scenes.a_silent_cluster, ["no-recent-cycle", "needs-attention"]),
        (fleet_scenes.an_unreadable_inbox, ["blind"]),
        (fleet_scenes.a_job_with_no_cluster, ["needs-attention"]),
    ],
)
def test_the_same_rules_watch_a_fleet(trouble, alerts, tmp_path):
    rig = fleet_scenes.two_regions()
    trouble(rig)
    assert_fires(list(map(alert_name, alerts)), scraped(rig), tmp_path)


def test_a_sound_cluster_fires_none(tmp_path):
    assert_fires([], scraped(all_is_well()), tmp_path)


def test_an_app_that_cannot_be_scraped_counts_as_silent(tmp_path):
    assert_fires(["PoolcastNoRecentCycle"], [], tmp_path)


def test_the_rules_are_the_template_s_alerts():
    in_template = re.findall(r"^    name: '([a-z-]+)'$", (INFRA / "modules" / "alerts.bicep").read_text(), re.MULTILINE)
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    assert [rule["alert"] for rule in group["rules"]] == list(map(alert_name, in_template))
    assert len(in_template) == len(TROUBLES)
