import gzip
import json
import re
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import azure.functions as func
import pytest

import function_app
from scaling.config.policy import Policy
from scaling.model.jobs import Ending, JobRun
from scaling.reports.costs import Costs
from scaling.reports.operations import charts, operations_report, records
from scaling.reports.operations.figures import Percentiles
from scaling.reports.operations.hindsight import predictions
from scaling.reports.page import BLUE, dollar_bars, render
from scaling.reports.view import look_at
from scaling.runtime.app import running
from scaling.store.attempts import Attempts
from tests.builders import NOW, ago
from tests.components import ROOT
from tests.reports.browser import Page, shown_in_browser
from tests.reports.scenes import AWKWARD_NAME, full_zone, gpu_cluster, poolcast, run_job, start_job

A100_PRICE = 3.673


@pytest.fixture(scope="module")
def rig():
    rig = full_zone()
    for job_id in ("first", "second", AWKWARD_NAME):
        run_job(rig, job_id, minutes=10, name=AWKWARD_NAME, user=AWKWARD_NAME)
    rig.run(minutes=15)
    return rig


def report(rig):
    return operations_report(look_at(rig.app, None), ago(hours=1))


def figures(html):
    return list(map(json.loads, re.findall(r'<script type="application/json">(.*?)</script>', html)))


def spent(rig, since):
    [cost] = Costs.of(records.read_records(look_at(rig.app, None), since).samples).groups
    return cost


def test_a_browser_draws_every_chart_with_no_network_and_names_stay_text(rig, tmp_path):
    page = shown_in_browser(report(rig), tmp_path)
    assert page.count("painted") == 5
    for words in ("rented", "failed", "unused room", "1 ZonalAllocationFailed", "Simulated", '<a href="x"'):
        assert words in page.text
    assert not [tag for tag, attributes in page.elements if attributes.get("id") == "injected" or "src" in attributes]


def test_shares_of_forecasts_are_shown_only_for_enough_jobs(rig, monkeypatch):
    text = Page(report(rig)).text
    assert "Jobs forecast Median error 2 " in text
    assert "80% range" not in text
    monkeypatch.setattr("scaling.reports.operations.figures.MIN_RUNS_FOR_SHARES", 2)
    assert re.search(r"Within the 80% range 2 \d+ \w+ 100% \d+%", Page(report(rig)).text)


def test_a_label_is_drawn_as_it_was_written(tmp_path):
    name = '</script><a href="x">b</a><b>&amp;'
    figure = dollar_bars([name], [("part", BLUE, [1])], height=200)
    page = shown_in_browser(render("frame.html").replace("</main>", f"{figure}</main>"), tmp_path)
    assert name in page.text


def test_a_reader_can_point_at_a_mark_zoom_and_hide_a_series(rig, tmp_path):
    steps = """
      const canvas = document.querySelector("canvas"), chart = Chart.getChart(canvas);
      const { left, top } = canvas.getBoundingClientRect(), span = () => chart.scales.x.max - chart.scales.x.min;
      const send = (type, x) =>
        canvas.dispatchEvent(new MouseEvent(type, { clientX: left + x, clientY: top + 99, bubbles: true }));
      const whole = span(), area = { ...chart.chartArea };
      send("mousedown", area.left);
      send("mouseup", area.left + area.width / 4);
      document.body.append(`zoomed ${Math.round(whole / span())} times, `);
      send("dblclick", 0);
      document.body.append(`then ${whole / span()}; `);
      chart.options.plugins.legend.onClick(null, { text: "waiting" }, chart.legend);
      document.body.append(`${chart.data.datasets.length - chart.getVisibleDatasetCount()} hidden. `);
      chart.tooltip.setActiveElements([{ datasetIndex: 2, index: 0 }], { x: 0, y: 0 });
      chart.draw();
    """
    page = shown_in_browser(report(rig), tmp_path, steps)
    assert "zoomed 4 times, then 1; 2 hidden." in page.text
    assert re.search(r"Decision \S+ was to .*ZonalAllocationFailed", page.text)


def test_demand_chart_follows_the_waiting_job_and_marks_the_failure(rig):
    demand = figures(report(rig))[0]
    gpus = {each["label"]: [at["y"] for at in each["data"]] for each in demand["datasets"] if each["yAxisID"] == "gpus"}
    assert [max(gpus[name]) for name in ("waiting", "in use", "rented")] == [1, 1, 1]
    assert gpus["rented"][-1] == 0
    marks = [at for each in demand["datasets"] if each["yAxisID"] == "events" for at in each["data"]]
    rows = {row: [at["text"] for at in marks if at["y"] == y] for y, row in demand["scales"]["events"]["marks"]}
    assert "ZonalAllocationFailed" in rows["failed"][0]
    assert min(at["x"] for at in marks) > demand["scales"]["x"]["min"]
    assert len(rows["added"]) == len(rows["removed"]) == 1


@pytest.mark.parametrize(
    ("minutes", "drawn"),
    [([1, 2, 3, 4, 30], [[3], [30], [[2, 4]], [[1, 4]]]), ([5], [[5], [], [[5, 5]], [[5, 5]]])],
)
def test_a_box_plot_has_the_median_outliers_quartiles_and_whiskers(minutes, drawn):
    [figure] = figures(charts.provisioning([SimpleNamespace(offering="D8", usable_s=[60 * each for each in minutes])]))
    assert [[point["x"] for point in each["data"]] for each in figure["datasets"]] == drawn


def test_cost_agrees_with_the_budgets_meter_and_idle_cost_is_all_but_the_jobs(rig):
    cost = spent(rig, ago(hours=1))
    assert cost.dollars == pytest.approx(rig.state.spend.this_month(rig.now)["gpu"])
    assert cost.dollars - cost.idle_dollars == pytest.approx(A100_PRICE / 2, rel=0.03)


@pytest.mark.parametrize("minutes", [1, 20, 45])
def test_cost_counts_only_the_period_whatever_the_samples_span(minutes):
    rig = gpu_cluster()
    start_job(rig)
    rig.tick_every = timedelta(minutes=1)
    rig.run(minutes=70)
    cost = spent(rig, rig.now - timedelta(minutes=minutes))
    assert (cost.dollars, cost.idle_dollars) == (pytest.approx(A100_PRICE * minutes / 60), 0)


def test_simulated_attempts_are_never_mixed_with_real_ones():
    rig = gpu_cluster()
    start_job(rig)
    [simulated] = rig.attempts()
    Attempts(rig.storage.tables, "main").put(replace(simulated, pool="real", simulated=False, usable_s=1800))
    real, _, sandboxed = Page(report(rig)).text.partition("On Azure")[2].partition("On a simulated AKS")
    assert "NC24ads_A100_v4 1 1 30 min 30 min" in real
    assert "NC24ads_A100_v4 1 1 3 min 3 min" in sandboxed


def finished(name, submitted_h, hours, **fields):
    at = NOW + timedelta(hours=submitted_h)
    times = {"submitted_at": at, "started_at": at, "ended_at": at + timedelta(hours=hours)}
    return JobRun(**{"id": name, "name": "train", "source": "queue", "ending": Ending.FINISHED, **times, **fields})


def test_a_run_is_forecast_only_from_those_that_ended_before_it_was_submitted():
    runs = [finished("a", 0, 1), finished("overlaps", 0.5, 9), finished("b", 2, 5), finished("c", 3, 5)]
    made = predictions(runs, NOW, Policy(groups={}))
    assert [(each.run.id, each.median_s, each.actual_s) for each in made] == [("b", 3600, 18000), ("c", 3600, 18000)]


def test_runs_before_the_period_inform_forecasts_until_they_are_forgotten():
    runs = [finished("old", -48, 1), finished("new", 1, 2), finished("killed", 1, 2, ending=Ending.FAILED)]
    assert [each.run.id for each in predictions(runs, NOW, Policy(groups={}))] == ["new"]
    assert predictions(runs, NOW, Policy(groups={}, history_recall=timedelta(days=1))) == []


def test_percentiles_are_by_nearest_rank():
    assert Percentiles.of(range(100, 0, -1)) == Percentiles(100, 50.5, 95, 100)


def test_too_many_records_are_cut_with_a_notice_and_charts_keep_their_peaks(rig, monkeypatch):
    monkeypatch.setattr(charts, "MOST_POINTS", 1)
    [waits] = figures(report(rig))[2]["datasets"]
    assert [point["y"] for point in waits["data"]] == [pytest.approx(6, abs=0.5)]
    monkeypatch.setattr(records, "MAX_RECORDS", 2)
    assert "too many job runs" in Page(report(rig)).text


def test_a_cluster_with_no_records_still_has_a_page(tmp_path):
    path = tmp_path / "page.html"
    poolcast(gpu_cluster(), "report", "-o", str(path))
    assert "STALE: the app has not run" in Page(path.read_text(encoding="utf-8")).text
    assert "cannot be written" in poolcast(gpu_cluster(), "report", "-o", str(tmp_path), exits=2)


@pytest.mark.parametrize(("link", "shown"), [('https://portal.example/?a="b"', True), ("javascript:void(0)", False)])
def test_the_portal_is_linked_only_by_a_web_address(link, shown):
    rig = gpu_cluster()
    rig.configure({"gpu": {"pools": ["gpu"]}}, top={"scaling": {"portal_webapp_link": link}})
    assert [attributes for tag, attributes in Page(report(rig)).elements if tag == "a"] == [{"href": link}] * shown


def get(rig, headers=None, **parameters):
    with running(rig.app):
        request = func.HttpRequest("GET", "/api/report", params=parameters, headers=headers, body=b"")
        return function_app.report(request)


def test_the_http_function_needs_a_key_and_takes_only_get():
    trigger = json.loads(function_app.report.build().get_raw_bindings()[0])
    assert (trigger["authLevel"], trigger["methods"]) == ("FUNCTION", ["GET"])


def test_the_http_function_serves_the_same_page_and_writes_nothing(rig, monkeypatch):
    for port, writes in (
        ("tables", ("insert", "merge", "delete")),
        ("blobs", ("write", "lease")),
        ("queues", ["send"]),
    ):
        for write in writes:
            monkeypatch.setattr(getattr(rig.storage, port), write, None)
    reply = get(rig, {"Accept-Encoding": "gzip, br"}, since="2026-01-05T11:00")
    assert (reply.status_code, reply.mimetype, reply.headers["Cache-Control"]) == (200, "text/html", "no-store")
    assert gzip.decompress(reply.get_body()).decode() == report(rig)
    assert get(rig).get_body().startswith(b"<!doctype html>")


@pytest.mark.parametrize("parameters", [{"cluster": "<b>"}, {"since": "<b>"}, {"since": "2030-01-01"}])
def test_a_bad_parameter_is_answered_in_plain_text(rig, parameters):
    reply = get(rig, **parameters)
    assert (reply.status_code, reply.mimetype) == (400, "text/plain")
    assert reply.get_body().decode().startswith(*parameters)


def test_the_app_loads_reports_and_telemetry_only_when_they_are_used():
    code = (
        "import sys, function_app; print(*sys.modules); import scaling.reports.operations.serving; print(*sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    at_start, when_serving = (line.split() for line in output.splitlines())
    heavy = ("scaling.reports", "jinja2", "chartkick", "opentelemetry.sdk", "azure.monitor")
    assert not [name for name in at_start if name.startswith(heavy)]
    assert not [
        name for name in when_serving if name.startswith(("scaling.cli", "scaling.sandbox", "scaling.simulation"))
    ]
