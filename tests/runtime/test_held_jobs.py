"""What operators see of held and moved jobs, and that a dry run or a silent app strands none without a word."""

import json

from scaling.model.decision import ActionKind
from scaling.model.records import Status
from scaling.reports.view import look_at
from scaling.runtime.telemetry import Metric, cluster_levels
from scaling.simulation.traces.jobs import Means
from scaling.workloads.source import SourceError
from tests.builders import A100
from tests.faults.world import CHECKPOINT_S, World
from tests.reports.scenes import poolcast
from tests.rig import Rig

HOUR_S = 3600


def cluster_out_of_spot(**settings):
    group = {"pools": ["gpu"], "priorities": ["spot", "regular"], "zones": ["1"]}
    rig = Rig({"solo": group}, cluster={"kubernetes": {}, **settings})
    rig.add_pool("gpu", A100, zones=["1"])
    rig.aks.set_capacity(A100, "1", 0, priority="spot")
    rig.world = World(rig, checkpoint_s=CHECKPOINT_S)
    rig.use_schedulers(rig.world)
    rig.each_step.append(rig.world.step)
    return rig


def submit(rig, minutes=60, **allowance):
    rig.world.allowances = iter([{"means": Means.CHECK, **allowance}])
    rig.world.submit(1, minutes)


def held_for_spot():
    rig = cluster_out_of_spot()
    submit(rig, max_wait_s=4 * HOUR_S)
    rig.run(minutes=5, until=lambda: rig.actions(ActionKind.HOLD))
    return rig


def alarms(rig):
    return {alarm["kind"]: alarm["text"] for alarm in json.loads(poolcast(rig, "status", "--json"))["alarms"]}


def test_status_explain_and_history_show_a_hold_with_its_figures():
    rig = held_for_spot()
    [(hold, _)] = rig.actions(ActionKind.HOLD)
    [job] = json.loads(poolcast(rig, "status", "--json"))["waiting"]
    assert (job["held"], job["until"]) == (True, f"{hold.placement.until:%Y-%m-%dT%H:%M:%SZ}")
    said = " ".join(poolcast(rig, "explain", "job-1").split())
    assert "was to hold job-1: held for spot until" in said
    assert "$0.68 against $3.67 an hour" in said
    [record] = json.loads(poolcast(rig, "history", "--job", "job-1", "--kind", "hold", "--json"))["decisions"]
    assert [(action["kind"], action["jobs"]) for action in record["actions"]] == [("hold", ["job-1"])]


def test_explain_shows_a_move_while_the_job_runs_and_after_it_has_ended():
    rig = cluster_out_of_spot()
    rig.tick_every *= 6
    submit(rig, minutes=240, movable=True)
    rig.run(minutes=30, until=lambda: rig.world.running)
    rig.aks.set_capacity(A100, "1", None, priority="spot")
    rig.run(minutes=90, until=lambda: rig.actions(ActionKind.MOVE))
    rig.run(minutes=2)
    assert "was to move job-1 to spot nodes" in " ".join(poolcast(rig, "explain", "job-1").split())
    rig.skip(hours=4)
    rig.run(minutes=2, until=rig.runs)
    assert "was to move job-1 to spot nodes" in " ".join(poolcast(rig, "explain", "job-1").split())


def test_a_wait_that_the_job_allows_is_no_long_wait():
    rig = held_for_spot()
    rig.tick_every *= 30
    rig.run(minutes=70)
    view = look_at(rig.app, None)
    assert [job.id for job in view.snapshot.jobs] == ["job-1"]
    assert cluster_levels(view.snapshot, view.state)[Metric.LONGEST_WAIT] == 0


def test_a_hold_that_outlasts_the_app_is_an_alarm():
    rig = held_for_spot()
    rig.skip(hours=1)
    assert list(alarms(rig)) == ["stale"]
    rig.skip(hours=3)
    assert "job-1" in alarms(rig)["held_too_long"]


def test_a_dry_run_lets_a_held_job_through_and_records_what_it_would_have_done():
    rig = cluster_out_of_spot(dry_run=True)
    submit(rig, max_wait_s=4 * HOUR_S)
    rig.cycle()
    scheduler = rig.world.scheduler
    assert (list(scheduler.waiting), scheduler.held, scheduler.destinations) == (["job-1"], set(), {})
    assert rig.writes() == []
    assert {outcome.status for _, outcome in rig.actions()} == {Status.DRY_RUN}


def test_a_dry_run_that_cannot_let_a_job_through_is_an_alarm(monkeypatch):
    def refuse(*_):
        raise SourceError("403")

    rig = cluster_out_of_spot(dry_run=True)
    monkeypatch.setattr(rig.world, "let_through", refuse)
    submit(rig)
    rig.cycle()
    assert "could not let through: 403" in alarms(rig)["held_too_long"]
