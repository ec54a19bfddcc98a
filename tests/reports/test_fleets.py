"""`status`, `explain`, `cost`, the report and the metrics, on a fleet that the real app has run."""

import csv
import json
from dataclasses import replace

import pytest

from scaling.fleet.assignments import after, handover, returned
from scaling.model.controls import Command, Verb
from scaling.model.fleet import Assignment, Custody, Terms
from scaling.reports.fleets.costs import transfers_of
from scaling.reports.operations.serving import serve_metrics, serve_report
from scaling.runtime.telemetry import Metric
from scaling.runtime.wakeups import request_cycle
from scaling.store.commands import Commands
from tests.builders import A100, NOW
from tests.fleet_rig import FLEET
from tests.reports.browser import DARK_MODE, Page, measured_on_a_phone
from tests.reports.fleet_scenes import (
    a_job_with_no_cluster,
    a_move_under_way,
    a_silent_cluster,
    a_stopped_step,
    an_unreadable_inbox,
    start,
    two_regions,
)
from tests.reports.scenes import AWKWARD_NAME, poolcast
from tests.runtime.metrics import recording
from tests.workloads.queue.submitters import request


def document(rig, *words):
    return json.loads(poolcast(rig, *words, "--json"))


def said(rig, *words, **options):
    return " ".join(poolcast(rig, *words, **options).split())


def alarms(rig, *options):
    return [alarm["kind"] for alarm in document(rig, "status", *options)["alarms"]]


@pytest.fixture(scope="module")
def busy():
    """The home is full. One job has ended in the west, one runs there, and one fits in neither."""
    settings = {"transfer_price": 2.5, "max_gpus": 8, "monthly_budget": 1000}
    rig = two_regions(fleet=settings)
    rig.fill("east", A100)
    start(rig, "early", "west", team="vision")
    start(rig, "train", "west", team=AWKWARD_NAME, name=AWKWARD_NAME)
    rig.send({"event": "finished", "job_id": "early", "fleet": FLEET})
    request(rig, "wide", gpus=8, fleet=FLEET)
    rig.run(minutes=1)
    return rig


def test_status_shows_the_members_the_jobs_and_the_limits_with_what_is_stuck_first(busy):
    found = document(busy, "status")
    fleet = found["fleet"]
    assert (found["cluster"], found["alarms"], fleet["placed_jobs"], fleet["unplaced_jobs"]) == (None, [], 1, 1)
    members = [(each["cluster"], each["region"], each["state"], each["claimed"]) for each in fleet["members"]]
    assert members == [("east", "eastus2", "open", 0), ("west", "westus3", "open", 1)]
    assert [(each["name"], each["limit"]) for each in fleet["limits"]] == [("max_gpus", 8), ("monthly_budget", 1000)]
    assert fleet["limits"][1]["used"] == pytest.approx(sum(each["month_dollars"] for each in fleet["members"]), abs=0.2)
    text = said(busy, "status")
    assert text.index("Needs attention") < text.index("(allow a size that fits") < text.index("east (home)")


def test_a_members_status_keeps_its_fields_and_adds_the_fleet(busy):
    found = document(busy, "status", "--cluster", "west")
    assert (found["cluster"], found["pools"][0]["name"], found["fleet"]["name"]) == ("west", "gpu", FLEET)


def test_explain_finds_a_job_that_runs_has_ended_or_has_no_cluster(busy):
    running = document(busy, "explain", "train")
    assert (running["cluster"], running["fleet"], running["trail"][-1]["cluster"]) == ("west", FLEET, "west")
    assert "with $2.50 of transfer" in said(busy, "explain", "train")
    assert "has been running since" in "".join(running["sentences"])
    ended = said(busy, "explain", "early")
    assert "Its last cluster was west (westus3)" in ended
    assert "early finished at" in ended
    steps = ("given to east: $", "ZonalAllocationFailed", "left east: west is cheaper, at $", "given to west: $")
    way = [ended.index(words) for words in steps]
    assert way == sorted(way)
    assert "has had no cluster since" in said(busy, "explain", "wide")
    assert document(busy, "explain", busy.at("west").usable()[-1])["kind"] == "node"
    assert "east and west have no pod" in said(busy, "explain", "nothing", exits=2)


def test_explain_and_status_follow_a_move_to_another_cluster():
    rig = a_move_under_way()
    story = said(rig, "explain", "train")
    assert "It is to move to west (westus3): $" in story
    assert "It runs on until it has room there." in story
    rig.run(seconds=20)
    assert "Job train of the fleet" in said(rig, "explain", "train/moved")
    assert "train east moving to west" in said(rig, "status")
    rig.run(minutes=20, until=lambda: rig.assignment("train").move.departure.is_ready)
    assert "Its room there is ready" in said(rig, "explain", "train")


def test_explain_says_if_a_cluster_that_the_job_did_not_get_was_priced_by_another_regions_list():
    rig = two_regions(regions={"east": "eastus2", "west": "belgiumcentral"})
    request(rig, "train", gpus=1, fleet=FLEET)
    rig.run(seconds=20)
    found = document(rig, "explain", "train")
    assert found["cluster"] == "east"
    assert "in belgiumcentral is not known" in found["price_caveat"]


def test_explain_with_a_cluster_named_prefers_that_clusters_own_job():
    rig = two_regions()
    request(rig, "twin", gpus=1, fleet=FLEET)
    rig.submit("twin", gpus=1, cluster="west")
    rig.run(seconds=20)
    assert document(rig, "explain", "twin")["fleet"] == FLEET
    own = document(rig, "explain", "twin", "--cluster", "west")
    assert (own["cluster"], own["fleet"]) == ("west", None)


def test_cost_totals_the_fleet_and_keeps_transfers_out_of_the_rent(busy):
    found = document(busy, "cost", "--fleet", FLEET)
    [fleet] = found["fleets"]
    rent = sum(document(busy, "cost", "--cluster", name)["dollars"] for name in busy.regions)
    assert fleet["dollars"] == found["dollars"] == pytest.approx(rent) != 0
    assert {row["team"]: row["estimated_transfer_dollars"] for row in fleet["teams"]} == {
        "vision": 2.5,
        AWKWARD_NAME: 2.5,
    }
    assert {row["cluster"]: row["estimated_transfer_dollars"] for row in fleet["clusters"]} == {"west": 5, "east": 0}
    rows = list(csv.DictReader(poolcast(busy, "cost", "--csv").splitlines()))
    assert sum(float(row["dollars"] or 0) for row in rows) == pytest.approx(rent, abs=0.01)
    assert sum(float(row["amount"]) for row in rows if row["kind"] == "estimated transfer") == 5
    assert document(busy, "cost", "--since", "30s")["fleets"][0]["transfers"] == 0
    assert "\x1b" not in poolcast(busy, "cost") + poolcast(busy, "explain", "train")


@pytest.mark.parametrize(
    ("way", "custody", "expected"),
    [
        ([("home", "home")], Custody.CLAIMED, []),
        ([("west", "home")], Custody.GIVEN, []),
        ([("west", "home"), ("north", "home")], Custody.CLAIMED, ["north"]),
        ([("west", "home"), ("home", "west")], Custody.CLAIMED, ["west", "home"]),
        ([("west", "home"), ("west", "west")], Custody.CLAIMED, ["west"]),
    ],
)
def test_a_transfer_counts_only_where_the_job_started_away_from_its_data(way, custody, expected):
    trail = tuple(replace(handover(to, Custody.GIVEN, "", NOW), data_in=data_in) for to, data_in in way)
    terms = Terms(data_in=way[-1][1])
    job = Assignment(key="a", job="a", inbox="", cluster=way[-1][0], custody=custody, terms=terms, trail=trail, nodes=4)
    assert [(each.cluster, each.dollars) for each in transfers_of(job, 1.5)] == [(name, 6) for name in expected]


def test_every_transfer_counts_although_the_trail_keeps_only_the_latest_steps():
    first, terms = handover("home", Custody.GIVEN, "", NOW), Terms(data_in="home")
    job = Assignment(key="a", job="a", inbox="", cluster="home", custody=Custody.GIVEN, terms=terms, trail=(first,))
    way = ["west", "home"] * 10
    for cluster in way:
        step = replace(handover(cluster, Custody.GIVEN, "", NOW), data_in=job.cluster)
        job = after(returned(job, "", NOW), step)
    assert [each.cluster for each in transfers_of(job, 1)] == way


@pytest.mark.parametrize("words", [("pause",), ("history",)])
def test_a_command_for_one_cluster_says_so_when_given_a_fleet(busy, words):
    assert "is a fleet, and this is for one cluster; name one of east, west" in said(
        busy, *words, "--cluster", FLEET, exits=2
    )


@pytest.mark.parametrize("parameters", [{}, {"fleet": FLEET}, {"cluster": "west"}])
def test_the_report_opens_with_what_is_stuck_and_says_why_each_job_went_where_it_did(busy, parameters):
    page = Page(serve_report(busy.app, parameters, "").get_body().decode())
    text = page.text
    assert text.index("Needs attention") < text.index("(allow a size that fits") < text.index("The clusters of fleet")
    assert busy.assignment("train").reason.removeprefix("west: ") in text
    assert "Simulated: these records" in text
    assert "ended, in west (westus3)" in text
    assert "about $5.00 for 2 transfers" in text
    assert '<a href="x" id="injected">' in text
    assert not [attributes for _, attributes in page.elements if attributes.get("id") == "injected"]


def test_the_fleets_page_fits_a_phone_in_dark_mode(busy, tmp_path):
    html = serve_report(busy.app, {}, "").get_body().decode()
    too_wide = "[...document.querySelectorAll('html, section')].filter((it) => it.scrollWidth > it.clientWidth).length"
    assert measured_on_a_phone(html, tmp_path, too_wide, DARK_MODE) == 0


def test_with_a_default_cluster_status_still_tells_of_trouble_in_the_others(capsys):
    rig = two_regions(top={"default_cluster": "east"})
    Commands(rig.storage.tables, "west").add(Command(verb=Verb.PAUSE, subject="", at=rig.now, by="ops"))
    request_cycle(rig.app, "west")
    rig.run(seconds=10)
    found = document(rig, "status")
    assert (found["cluster"], found["fleet"]["members"][1]["state"]) == ("east", "closed")
    assert (alarms(rig), alarms(rig, "--cluster", "east")) == (["paused"], [])
    assert "PAUSED: in west," in said(rig, "status")
    poolcast(rig, "resume", "--no-wait")
    assert "for east, the default_cluster, and not for west" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("trouble", "kind", "gauge"),
    [
        (a_stopped_step, "fleet_stopped", None),
        (a_silent_cluster, "cluster_silent", Metric.NEEDS_ATTENTION),
        (an_unreadable_inbox, "inbox_unreadable", Metric.UNREADABLE),
        (a_job_with_no_cluster, "no_cluster", Metric.NEEDS_ATTENTION),
    ],
)
def test_each_trouble_has_an_alarm_in_status_in_the_metrics_and_in_telemetry(trouble, kind, gauge):
    rig = two_regions()
    assert alarms(rig) == []
    with recording() as recorded:
        trouble(rig)
        sent = {
            name: value
            for name, points in recorded.metrics().items()
            for at, value in points
            if at == {"cluster": FLEET}
        }
    assert [each["kind"] for each in document(rig, "status")["fleet"]["alarms"]] == [kind]
    assert f'poolcast_alarm{{cluster="{FLEET}",kind="{kind}"}} 1.0' in serve_metrics(rig.app, "").get_body().decode()
    assert (Metric.CYCLE_SECONDS in sent, sent.get(gauge)) == ((True, 1) if gauge else (False, None))
