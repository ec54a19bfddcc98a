"""The report opens with what `status` opens with, and both pages can be read on a phone and in the dark."""

import json
import re
from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.cli.main import main
from scaling.model.decision import Action, ActionKind, SchedulingResult, SchedulingStatus
from scaling.model.health import Fault
from scaling.model.nodes import NodeState
from scaling.model.placement import Placement
from scaling.model.pools import Offering, Priority
from scaling.model.records import Outcome, Status
from scaling.reports import operations
from scaling.reports.operations import operations_report
from scaling.reports.operations.records import TakenAction, read_records
from scaling.reports.view import look_at
from tests.builders import A100, ago
from tests.reports.browser import AUTOMATIC_DARKENING, DARK_MODE, Page, measured_on_a_phone
from tests.reports.scenes import AWKWARD_NAME, full_zone, gpu_cluster, poolcast, run_job, start_job


def opening(view):
    """The page's text before its figures."""
    return Page(operations_report(view, ago(hours=1))).text.partition("spent on nodes")[0]


@pytest.fixture(scope="module")
def out_of_quota():
    rig = full_zone()
    run_job(rig, "earlier", name=AWKWARD_NAME)
    rig.run(minutes=15)
    start_job(rig)
    rig.aks.set_quota("StandardNCADSA100v4Family", 24)
    rig.submit("finetune-7", gpus=1, user="ada")
    rig.run(minutes=3)
    return rig


def out_of_budget():
    rig = gpu_cluster(monthly_budget=1)
    start_job(rig)
    rig.run(minutes=20)
    rig.submit("finetune-7", gpus=1, user="ada")
    rig.run(minutes=3)
    return rig


@pytest.mark.parametrize(("cause", "remedy"), [("quota", "ask Azure for more"), ("budget", "raise the monthly_budget")])
def test_the_report_opens_with_the_job_the_cause_and_the_remedy_that_status_gives(out_of_quota, cause, remedy):
    rig = out_of_quota if cause == "quota" else out_of_budget()
    text, status = opening(look_at(rig.app, None)), json.loads(poolcast(rig, "status", "--json"))
    [job] = status["waiting"]
    assert cause in job["reason"]
    assert "Needs attention" in text
    assert re.search(r"finetune-7 of ada needs 1 GPU.*has waited 3 min", text)
    assert f"Why: {job['reason']}. What would help: {remedy}" in text
    assert remedy in poolcast(rig, "status")
    assert all(hold["scope"] in text for hold in status["holds"])
    assert all(alarm["text"].replace("`", "") in text for alarm in status["alarms"])


def test_a_quiet_cluster_says_so():
    rig = gpu_cluster()
    start_job(rig)
    assert "All is well No job is waiting." in opening(look_at(rig.app, None))


def test_a_job_that_is_held_for_a_price_is_shown_with_its_latest_start_and_is_no_alarm():
    rig = gpu_cluster()
    start_job(rig)
    view = look_at(rig.app, None)
    until = view.now + timedelta(hours=3)
    held = SchedulingResult(jobs=(AWKWARD_NAME,), status=SchedulingStatus.DEFERRED, reason="spot is out", until=until)
    view.state.results = (held,)
    text = opening(view)
    assert "All is well 1 job held for a lower price" in text
    assert f"Why: spot is out. Held until {until:%H:%M:%S} UTC (in 3.0 h)" in text
    assert '<a href="x"' in text


def test_a_broken_node_needs_attention():
    rig = gpu_cluster()
    name = start_job(rig)
    view = look_at(rig.app, None)
    fault = Fault(text="has the condition XIDErrors", found_at=view.now)
    broken = replace(view.state.status_view.nodes[0], state=NodeState.UNHEALTHY, fault=fault)
    view.state.status_view = replace(view.state.status_view, nodes=(broken,))
    assert re.search(f"Needs attention.*Node {name} is unhealthy: it has the condition XIDErrors", opening(view))


def test_every_reason_in_a_tooltip_is_also_in_the_text_and_holds_and_moves_are_among_them(out_of_quota, monkeypatch):
    view = look_at(out_of_quota.app, None)
    records = read_records(view, ago(hours=1))
    fields = {"group": "gpu", "pool": "gpu", "offering": Offering(A100, priority=Priority.SPOT), "reason": "it pays"}
    for kind in (ActionKind.HOLD, ActionKind.ADMIT, ActionKind.MOVE):
        action = Action(kind=kind, placement=Placement(source="queue", jobs=("train",)), **fields)
        records.actions.append(
            TakenAction(at=view.now, decision_id="d", action=action, outcome=Outcome(Status.SUCCEEDED))
        )
    monkeypatch.setattr(operations, "read_records", lambda *_: records)
    html = operations_report(view, ago(hours=1))
    demand = json.loads(re.search(r'<script type="application/json">(.*?)</script>', html)[1])
    assert {"held", "admitted", "moved", "failed"} < {row for _, row in demand["scales"]["events"]["marks"]}
    tooltips = [at["text"] for each in demand["datasets"] if each["yAxisID"] == "events" for at in each["data"]]
    text = Page(html).text
    assert [tooltip for tooltip in tooltips if tooltip.removesuffix(" [...]") not in text] == []
    assert "was to move train to any node: it pays" in text


@pytest.fixture(scope="module", params=["report", "savings"])
def page(request, out_of_quota, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    if request.param == "report":
        poolcast(out_of_quota, "report", "-o", str(folder / "page.html"))
    else:
        (folder / "trace.csv").write_text("job_id,submit_s,runtime_s,cpus\na,0,3600,4\n")
        assert main(["replay", str(folder / "trace.csv"), "--spot", "--compare", str(folder / "page.html")]) == 0
    return (folder / "page.html").read_text(encoding="utf-8")


# Notes each text that is drawn on a canvas: its colour, and whether it goes beyond the canvas.
WATCH_TEXTS = """
const inks = new Set(), cutOff = [], fillText = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (text, x, y, ...rest) {
  const { actualBoundingBoxLeft, actualBoundingBoxRight } = this.measureText(text), moved = this.getTransform();
  const ends = [x - actualBoundingBoxLeft, x + actualBoundingBoxRight]
    .map((end) => moved.transformPoint({ x: end, y }).x);
  if (ends.some((end) => end < -1 || end > this.canvas.width + 1)) cutOff.push(text);
  inks.add(this.fillStyle);
  fillText.call(this, text, x, y, ...rest);
}"""
MEASURES = """{
  cutOff,
  narrowAxes: Object.values(Chart.instances).flatMap((chart) => Object.values(chart.scales))
    .filter((axis) => axis.axis === "y" && axis._getLabelSizes().widest.width + 8 > axis.width).map(({ id }) => id),
  inks: [...inks],
  tooWide: [...document.querySelectorAll("html, section")]
    .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.innerText.slice(0, 40)),
  behindCharts: [...document.querySelector("canvas").getContext("2d").getImageData(0, 0, 1, 1).data],
  card: getComputedStyle(document.querySelector("section")).backgroundColor.match(/\\d+/g).map(Number),
}"""


@pytest.mark.parametrize("mode", [DARK_MODE, AUTOMATIC_DARKENING], ids=["dark", "darkened"])
def test_on_a_phone_nothing_is_cut_off_and_in_the_dark_the_charts_can_be_read(page, mode, tmp_path):
    found = measured_on_a_phone(page, tmp_path, MEASURES, mode, before=WATCH_TEXTS)
    assert (found["tooWide"], found["cutOff"], found["narrowAxes"]) == ([], [], [])
    *behind, opacity = found["behindCharts"]
    assert (behind, opacity) == (found["card"], 255)
    assert min(abs(int(ink[3:5], 16) - behind[1]) for ink in found["inks"]) > 100
    assert max(behind) < 60 or mode != DARK_MODE
