"""Each check of a fleet's histories can fail: with one piece of the fleet broken, some history shows it."""

import logging
from dataclasses import replace

import pytest

from scaling.controller.sharing import Sharing
from scaling.controller.state.spend import Spend
from scaling.fleet import assignments, step
from scaling.fleet.member import Member
from scaling.model.shares import Share
from scaling.runtime.answers import StoredAnswers
from scaling.runtime.board import StoredBoard
from scaling.runtime.membership import Membership
from scaling.store.assignments import Assignments
from scaling.store.names import ANSWERS_CONTAINER
from scaling.store.runs import Runs
from scaling.workloads.queue import reading
from scaling.workloads.queue.answers import answer_blob
from scaling.workloads.queue.inbox import QueueInbox
from scaling.workloads.queue.standing import Standings
from tests.faults.fleet.machine import run_history, script
from tests.faults.fleet.promises import Promises


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL)


@pytest.fixture
def _any_purchase_passes(monkeypatch):
    """The room for a move that is not allowed would be the first thing to be caught."""
    monkeypatch.setattr(Promises, "check_purchase", lambda *_: None)


def assert_caught(message, *words, first=0):
    """Runs the histories whose scripts have these words, until one fails. It must fail with that message.

    `first` saves time where few histories show the fault.
    """
    suitable = (number for number in range(first, first + 3000) if all(word in repr(script(number)) for word in words))
    with pytest.raises(AssertionError, match=message):
        all(map(run_history, suitable))


def change_result(monkeypatch, owner, name, **changes):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: replace(original(*arguments), **changes))


def test_without_a_claim_a_job_starts_that_could_be_taken_back(monkeypatch):
    monkeypatch.setattr(Member, "_keep", lambda *_, **__: None)
    assert_caught("custody: .* unclaimed")


def test_a_row_that_is_swapped_whatever_its_version_overwrites_a_handover(monkeypatch):
    swap = Assignments.swap

    def overwrite(self, assignment):
        return swap(self, assignment) or swap(self, replace(assignment, version=version_of(self, assignment.key)))

    def version_of(self, key):
        stored = self.read().by_key.get(key)
        return stored and stored.version

    monkeypatch.setattr(Assignments, "swap", overwrite)
    assert_caught("custody", "'after': False, 'aim': 'swap row', 'fault': 'long stall'", "a_region_fills", first=1583)


def test_an_answer_that_is_swapped_whatever_its_version_lets_a_job_run_twice(monkeypatch):
    swap = StoredAnswers.swap

    def overwrite(self, key, answer, version):
        written = swap(self, key, answer, version)
        return written or swap(self, key, answer, self._blobs.versions(ANSWERS_CONTAINER).get(answer_blob(key)))

    monkeypatch.setattr(StoredAnswers, "swap", overwrite)
    assert_caught("run once", "'after': False, 'aim': 'swap', 'fault': 'release'", first=346)


def test_a_job_whose_hold_has_run_out_runs_twice_if_it_is_taken_for_held(monkeypatch):
    monkeypatch.setattr(Standings, "has_run_out", lambda *_: False)
    assert_caught("run once|killed", "the_app_is_down', {'minutes': 40", "messages_will_repeat", first=1680)


def test_without_a_withdrawal_a_job_is_in_two_clusters(monkeypatch):
    monkeypatch.setattr(QueueInbox, "withdraw", lambda *_: True)
    assert_caught("has not withdrawn it", "a_region_fills")


def test_with_its_binding_ignored_a_job_leaves_its_regions(monkeypatch):
    change_result(monkeypatch, step, "terms_of", regions=None)
    assert_caught("regions:", "'binding': 'team'")


@pytest.mark.usefixtures("_any_purchase_passes")
def test_with_its_checkpoint_ignored_a_job_leaves_it(monkeypatch):
    change_result(monkeypatch, step, "terms_of", stays_because=None)
    assert_caught("checkpoint:", "'obstacle': 'checkpoint_follows'", first=205)


@pytest.mark.usefixtures("_any_purchase_passes")
def test_a_job_that_is_taken_for_movable_is_stopped(monkeypatch):
    change_result(monkeypatch, reading, "_flexibility", movable=True)
    assert_caught("stopped:", "'obstacle': 'movable'")


def test_a_cluster_that_does_not_plan_again_buys_for_a_job_that_it_has_returned(monkeypatch):
    review = Member.review
    monkeypatch.setattr(Member, "review", lambda *arguments: review(*arguments) and None)
    assert_caught("bought once", "a_region_fills")


def test_a_cluster_that_leaves_its_fleet_at_once_deletes_a_running_jobs_node(monkeypatch):
    def leave(self, state, *_):
        if self._cluster not in self.fleet.settings.clusters:
            state.fleet = None

    monkeypatch.setattr(Membership, "leave_if_done", leave)
    assert_caught("killed|recorded once|left over", "a_cluster_is_taken_out")


def test_a_cluster_whose_silence_goes_unnoticed_keeps_jobs_waiting(monkeypatch):
    monkeypatch.setattr(assignments, "LONGEST_SILENCE", 1000 * assignments.LONGEST_SILENCE)
    assert_caught("good time", "only_one_cluster_stays_out", "'how': 'silent'")


def test_a_silent_cluster_keeps_an_evicted_job_unless_its_claim_is_taken_back(monkeypatch):
    change_result(monkeypatch, QueueInbox, "_fleet_job", is_fenced=False)
    assert_caught("good time", "{'evicts': True, 'how': 'silent'", "everywhere", first=436)


def test_without_the_other_clusters_shares_a_cap_is_exceeded(monkeypatch):
    monkeypatch.setattr(Sharing, "_elsewhere", lambda self: Share())
    assert_caught("caps: .* may have", "'max_nodes': 2")


def test_without_the_other_clusters_spend_a_budget_is_exceeded(monkeypatch):
    monkeypatch.setattr(Spend, "for_fleet", lambda *_: None)
    assert_caught("budget is spent", "monthly_budget", "a_region_fills", first=222)


def test_a_share_that_is_never_lowered_is_left_over(monkeypatch):
    settle = Sharing._settle_share

    def settle_once(self, *arguments):
        if self._neighbours.cluster not in self._shares():
            settle(self, *arguments)

    monkeypatch.setattr(Sharing, "_settle_share", settle_once)
    assert_caught("left over: the shares|every job ends", "'max_gpus': 3")


def test_a_row_that_is_never_closed_is_left_over(monkeypatch):
    monkeypatch.setattr(StoredBoard, "close", lambda *_: None)
    assert_caught("left over: the rows")


def test_an_answer_that_is_never_forgotten_is_left_over(monkeypatch):
    monkeypatch.setattr(StoredAnswers, "forget", lambda *_: None)
    assert_caught("left over: .*Answer")


def test_a_run_that_home_stores_too_is_recorded_twice(monkeypatch):
    add = Runs.add

    def add_at_home_too(self, runs):
        runs = list(runs)
        add(self, runs)
        add(Runs(self.tables, "east"), runs)

    monkeypatch.setattr(Runs, "add", add_at_home_too)
    assert_caught("recorded once", "a_region_fills")
