import json
import os
import signal
import subprocess
import sys
import time
from urllib.request import urlopen

import pytest

from scaling.cli.main import main
from scaling.sandbox.azurite import VERSION
from tests.components import CACHE, shared_data

# The commands start an Azurite of their own; this only makes sure that one can be had.
pytestmark = pytest.mark.usefixtures("connection_string")


def check_the_ending(output, jobs, evictions=0):
    result = json.loads(output)
    counts = [result[key] for key in ("jobs_submitted", "jobs_finished", "jobs_killed", "nodes_left")]
    assert counts == [jobs, jobs, 0, 0]
    actions = [action for decision in result["decisions"] for action in decision["actions"]]
    asked = [
        (each["zone"], each.get("error_code"))
        for each in actions
        if each["kind"] == "scale_up" and each["group"] == "gpu"
    ]
    assert asked[0] == ("1", "ZonalAllocationFailed")
    assert ("2", None) in asked[1:]
    changes = {"scale_up": 1, "remove": -1}
    assert (
        sum(changes.get(each["kind"], 0) * each["count"] for each in actions if each["status"] == "succeeded")
        == evictions
    )
    assert result["jobs_evicted"] == evictions


def test_the_story_ends_with_every_job_finished_after_a_full_zone_an_eviction_a_hold_and_a_move(capsys):
    assert main(["demo", "--json"]) == 0
    out, progress = capsys.readouterr()
    check_the_ending(out, 9, evictions=1)
    assert "failed: ZonalAllocationFailed" in progress
    assert "Azure evicts the spot node under preprocess-1" in progress
    actions = [action for decision in json.loads(out)["decisions"] for action in decision["actions"]]
    steered = [(each["kind"], *each["jobs"]) for each in actions if each["kind"] in ("hold", "move")]
    assert ("hold", "sweep-1") in steered
    assert [each for each in steered if each[0] == "move"] == [("move", "train-1")]
    assert json.loads(out)["jobs_moved"] == 1
    assert "Poolcast holds sweep-1" in progress
    assert "$0.68 against $3.67" in " ".join(progress.split())
    assert progress.count(" train-1 starts") == 2
    lines = progress.splitlines()
    assert max(map(len, lines)) < 80
    assert lines[-1].startswith(f"The nodes cost ${json.loads(out)['cost']:.2f} ")
    # Each regular GPU node boots for 3 minutes, works, and idles for 5. The last two jobs take 390 minutes, of which at
    # most half should be at $3 an hour above the price of spot.
    at_least = (2 * 3.673 * 23 + 2 * 14.692 * 33 + 0.679 * 390) / 60
    assert at_least < json.loads(out)["cost"] < at_least + 3 * 195 / 60


def test_real_gpu_jobs_end_the_same_way(capsys):
    assert main(["demo", "--json", "--trace", str(shared_data("traces/thetagpu.csv")), "--jobs", "12"]) == 0
    check_the_ending(capsys.readouterr().out, 12)


def scrape(url):
    time.sleep(1)
    with urlopen(url) as reply:
        return reply.read()


def test_the_sandbox_stays_up_for_the_other_commands(tmp_path, monkeypatch, capsys):
    (tmp_path / f"azurite-{VERSION}").symlink_to(CACHE / f"azurite-{VERSION}")
    monkeypatch.setenv("POOLCAST_CACHE_DIR", str(tmp_path))
    assert main(["submit", "run-1"]) == 2
    command = [sys.executable, "-c", "import sys; from scaling.cli.main import main; sys.exit(main(['sandbox']))"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ) as sandbox:
        try:
            metrics = next(line for line in sandbox.stdout if "The metrics" in line).split()[-1]
            next(line for line in sandbox.stdout if "Ctrl-C" in line)
            assert main(["submit", "run-1", "--gpus", "1", "--team", "vision"]) == 0
            node = next(line for line in sandbox.stdout if "is ready" in line).split()[2]
            assert main(["submit", "run-1", "--event", "started", "--node", node]) == 0
            assert main(["scale", "gpu", "201"]) == main(["pause", "gpus"]) == main(["drain", "nobody"]) == 2
            assert main(["drain", node]) == 0
            assert any(b'team="vision"' in scrape(metrics) for _ in range(60))
            assert main(["submit", "run-1", "--event", "finished"]) == 0
            assert "an operator ran `poolcast drain` on it" in next(
                line for line in sandbox.stdout if f"remove {node}" in line
            )
        finally:
            sandbox.send_signal(signal.SIGINT)
        assert sandbox.wait(60) == 0
    assert not (tmp_path / "sandbox.json").exists()
