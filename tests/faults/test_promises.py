import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from scaling.sandbox.aks import Quirks
from tests.builders import A100
from tests.faults.history import History
from tests.faults.machine import run_history, script

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL)


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_the_promises_hold_over_random_histories(first):
    for number in range(first, first + 25):
        run_history(number)


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(7221, id="an upgrade overtakes a scale-up and fails between two readings"),
        pytest.param(143, id="an upgrade fails a scale-up whose machine is billed"),
        pytest.param(1956, id="an upgrade fails a scale-up without saying why, and its machine is billed"),
        pytest.param(2323, id="a job's end is heard after that of the next job on its node"),
        pytest.param(6803, id="a dear node sits out a fixed idle time while a job waits"),
        pytest.param(3694, id="a job is twice submitted again in the second of its eviction"),
    ],
)
def test_the_promises_hold_in_a_rare_history(number):
    run_history(number)


def test_a_history_follows_from_its_number_alone():
    scripts = json.dumps([script(number) for number in range(100)])
    code = "import json; from tests.faults.machine import script; print(json.dumps([script(n) for n in range(100)]))"
    elsewhere = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"}, cwd=ROOT
    )
    assert elsewhere.decode().strip() == scripts


def life_of_two_jobs(with_scheduler, fault=None, at_write=0, after_write=False):
    """A refused zone, a fallback, a repair, two runs and a removal."""
    history = History(quirks=Quirks(), with_scheduler=with_scheduler)
    history.rig.aks.set_capacity(A100, "1", 0)
    history.fault, history.countdown, history.after_write = fault, at_write, after_write
    history.world.submit(1, 1)
    history.world.submit(1, 1)
    for wait in (2, 2, 65, 200, 130, 65, 65, 15, 65):
        history.advance(wait)
    writes = history.writes_made
    assert history.fault is None
    history.wind_down()
    return writes


@pytest.mark.parametrize("after_write", [False, True], ids=["before it", "after it"])
@pytest.mark.parametrize("with_scheduler", [False, True], ids=["messages", "scheduler"])
def test_the_promises_hold_with_a_crash_at_every_write(with_scheduler, after_write):
    writes = life_of_two_jobs(with_scheduler)
    assert writes > 50
    for at_write in range(1, writes + 1):
        life_of_two_jobs(with_scheduler, "crash", at_write, after_write)
