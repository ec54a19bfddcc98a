import logging

import pytest

from tests.faults.fleet.machine import run_history


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL)


def test_a_fleets_promises_hold_over_random_histories():
    histories = [run_history(number) for number in range(60)]
    # Histories in which these did not happen would prove little.
    for what in ("returns", "take-backs", "moves between clusters", "evictions", "fault: crash", "fault: interleaving"):
        assert any(history.seen[what] for history in histories), what


def test_a_history_is_the_same_each_time():
    first, second = run_history(5), run_history(5)
    assert (first.sent, first.rig.memory.calls) == (second.sent, second.rig.memory.calls)
