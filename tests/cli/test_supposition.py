"""`poolcast replay --suppose-max-wait` and `--suppose-movable`."""

import json
from dataclasses import replace

import pytest

from scaling.cli.main import main
from scaling.simulation.supposition import Supposition
from tests.simulation.worlds import outage_world, trace

HEADER = "job_id,submit_s,runtime_s,cpus"
SACCT = "JobID|State|Submit|Elapsed|ReqTRES\n1|COMPLETED|2026-01-05T00:00:00|01:00:00|cpu=2\n"


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    """In the world, there is no spot for the first hour."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "world.json").write_text(outage_world(spot={zone: [(0, 3600)] for zone in "123"}).model_dump_json())

    def replay(*words, text=f"{HEADER}\na,0,36000,4\n"):
        (tmp_path / "trace").write_text(text)
        status = main(["replay", "trace", "--events", "events.jsonl", *words])
        lines = (tmp_path / "events.jsonl").read_text().splitlines() if status == 0 else []
        return {json.loads(line)["event"] for line in lines}, *capsys.readouterr()

    return replay


def test_a_jobs_own_wait_stands_and_a_service_allows_nothing():
    (job,) = trace((0, 60))
    jobs = [job, replace(job, max_wait_s=0), replace(job, service=True)]
    allowed = [(each.max_wait_s, each.movable) for each in Supposition(max_wait_s=90, movable=True).applied(jobs)]
    assert allowed == [(90, True), (0, True), (None, False)]


@pytest.mark.parametrize("where", [(), ("--world", "world.json")])
@pytest.mark.parametrize("supposed", [("--suppose-max-wait", "4h"), ("--suppose-movable",)])
def test_a_supposition_brings_the_means_to_steer(replay, where, supposed):
    assert "admit" not in replay(*where)[0]
    assert "admit" in replay(*where, *supposed)[0]


def test_the_summary_says_what_the_mean_wait_leaves_out(replay):
    _, out, _ = replay("--policy", "idle-0", "--suppose-max-wait", "2m")
    assert "idle-0: the mean wait leaves out 2.0 min that jobs allowed; 100.0% of those that allow a wait" in out


@pytest.mark.parametrize(
    ("words", "text", "cause"),
    [
        (["--suppose-movable"], SACCT, "Poolcast cannot move a Slurm job"),
        (["--world", "world.json"], f"{HEADER},movable\na,0,60,4,true\n", "the world lacks gates_flexible_jobs"),
    ],
)
def test_a_move_that_has_no_means_is_warned_of(replay, words, text, cause):
    events, _, err = replay(*words, text=text)
    assert "start" in events
    assert "admit" not in events
    assert f"no job will be moved: {cause}" in err


@pytest.mark.parametrize("value", ["soon", "", "-1h", "nan"])
def test_a_wait_that_is_no_duration_is_refused(replay, value):
    events, _, err = replay(f"--suppose-max-wait={value}")
    assert not events
    assert "--suppose-max-wait: value: " in err
