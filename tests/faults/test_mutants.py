"""Each check of the histories can fail: with one piece of Poolcast broken, some history shows it."""

import logging
from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.controller import metering, state
from scaling.controller.executor import Executor
from scaling.controller.state import spend
from scaling.controller.state.capacity import Capacity
from scaling.controller.state.commitments import Account
from scaling.controller.state.outbreaks import Outbreaks
from scaling.controller.state.pools import Pools
from scaling.model.decision import ActionKind
from scaling.model.nodes import CordonState
from scaling.model.placement import Flexibility
from scaling.planner.disruption import methods
from scaling.planner.policies.auto.headroom import Headroom
from scaling.planner.provisioning.limits import LimitTracker
from scaling.planner.scheduling.relocation import Relocation
from scaling.runtime import journal
from scaling.runtime.learning import Learning
from scaling.sandbox.aks import Quirks
from scaling.simulation import source
from scaling.simulation.scheduler import Scheduler
from scaling.simulation.source import SimulatedSource
from scaling.simulation.traces.jobs import Means
from scaling.store.runs import Runs
from scaling.store.summaries import Summaries
from scaling.workloads.merge import Workloads
from scaling.workloads.queue.answering import Answering
from scaling.workloads.queue.reading import Reading
from scaling.workloads.queue.standing import Standings
from tests.faults import promises
from tests.faults.history import History
from tests.faults.machine import run_history, script
from tests.faults.steps import Faults
from tests.rig import CLUSTER


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL)


def assert_caught(message, *, step=None, **settings):
    """Runs the histories with those settings and that step, until one fails. It must fail with that message."""

    def suits(number):
        drawn, steps = script(number)
        return settings.items() <= drawn.items() and step in (None, *dict(steps))

    with pytest.raises(AssertionError, match=message):
        all(map(run_history, filter(suits, range(2000))))


def test_without_the_last_check_before_a_deletion_a_job_is_killed(monkeypatch):
    monkeypatch.setattr(Executor, "last_check", lambda self, nodes: {})
    assert_caught("promise 1", step="a_job_lands_between_plan_and_deletion")


@pytest.mark.parametrize("mode", [None, "auto"])
def test_without_the_stored_intent_nodes_are_bought_twice(mode, monkeypatch):
    pack = journal.pack

    def without_operations(value):
        return pack(replace(value, pools=replace(value.pools, operations={})) if hasattr(value, "pools") else value)

    monkeypatch.setattr(journal, "pack", without_operations)
    # Other checks would fail first: that of the limit, and those on the way to rest.
    monkeypatch.setattr(promises, "MAX_NODES", 1000)
    monkeypatch.setattr(History, "wind_down", lambda self: None)
    assert_caught("promise 3", step="aks_is_slow_to_show_a_purchase", mode=mode)


def test_if_auto_overlooks_the_spare_nodes_on_their_way_it_buys_them_twice(monkeypatch):
    provide = Headroom.provide

    def overlook(self, *arguments, **options):
        self._forecast.arriving = []
        provide(self, *arguments, **options)

    monkeypatch.setattr(Headroom, "provide", overlook)
    assert_caught(r"promise 3: .* [1-9] spares", hourly=True)


def test_if_nodes_cost_nothing_while_aks_is_unreadable_the_samples_are_too_low(monkeypatch):
    monkeypatch.setattr(Pools, "is_billing_visible", lambda self, config: True)
    assert_caught("spend: a sample", step="aks_misanswers")


def test_if_prices_are_one_per_cent_too_high_so_are_the_samples(monkeypatch):
    tally = metering._tally
    monkeypatch.setattr(metering, "_tally", lambda nodes, size, price: tally(nodes, size, price * 1.01))
    assert_caught("spend: a sample")


def test_if_the_month_never_starts_again_its_spend_is_too_high(monkeypatch):
    this_month = spend.Spend.this_month

    def with_the_last_month(self, now):
        is_new_month = self.meter and self.meter.at.month != now.month
        return this_month(self, self.meter.at if is_new_month else now)

    monkeypatch.setattr(spend.Spend, "this_month", with_the_last_month)
    assert_caught("spend: the month")


def test_if_no_hour_is_settled_with_the_reservation_the_months_spend_is_too_high(monkeypatch):
    monkeypatch.setattr(Account, "settle", lambda *_: [])
    assert_caught("spend: the month", reserved=1)


def test_if_an_unreadable_node_counts_as_empty_busy_nodes_are_metered_as_idle(monkeypatch):
    tally = metering._tally

    def as_if_read(nodes, size, price):
        return tally([replace(n, occupancy=replace(n.occupancy, unreadable=False)) for n in nodes], size, price)

    monkeypatch.setattr(metering, "_tally", as_if_read)
    assert_caught("idle spend", step="the_scheduler_changes", with_scheduler=True)


def test_if_gaps_in_observation_go_unnoticed_an_outage_is_stored_as_a_duration(monkeypatch):
    def the_timer_is_late_while_a_node_boots():
        history = History(quirks=Quirks(), with_scheduler=True)
        history.world.submit(1, 1)
        for wait in (2, 100, 100, 1300):
            history.advance(wait)
        history.wind_down()

    the_timer_is_late_while_a_node_boots()
    monkeypatch.setattr(state, "MAX_OBSERVATION_GAP", timedelta(days=1))
    with pytest.raises(AssertionError, match=r"boot time: .* did not happen"):
        the_timer_is_late_while_a_node_boots()


def test_if_a_boot_time_is_learnt_in_the_wrong_unit_it_is_longer_than_any_boot(monkeypatch):
    take = Capacity.take_success
    monkeypatch.setattr(
        Capacity, "take_success", lambda self, offering, boot_s, now: take(self, offering, boot_s and boot_s * 60, now)
    )
    assert_caught("boot time: .* whose longest")


def test_if_a_run_that_is_stored_already_counts_as_new_it_is_learnt_twice(monkeypatch):
    monkeypatch.setattr(Runs, "rows", _only_unbounded(Runs.rows))
    assert_caught("runs: .* learnt", step="a_write_goes_wrong")


def _only_unbounded(rows):
    """Reading all the runs works, but looking for particular ones finds nothing."""
    return lambda self, since=None, until=None: iter(()) if until else rows(self, since)


def test_if_a_run_is_filed_under_the_time_of_its_storing_it_is_stored_twice(monkeypatch):
    learn = Learning.learn

    def restamped(self, snapshot, *rest):
        ended = tuple(replace(run, ended_at=snapshot.now) for run in snapshot.ended)
        return learn(self, replace(snapshot, ended=ended), *rest)

    monkeypatch.setattr(Learning, "learn", restamped)
    assert_caught("runs: .* stored more often", step="a_write_goes_wrong")


def test_if_only_one_run_of_a_cycle_is_stored_runs_are_lost(monkeypatch):
    store_new = Summaries.store_new
    monkeypatch.setattr(Summaries, "store_new", lambda self, runs: store_new(self, runs[:1]))
    assert_caught("runs: .* never stored", with_scheduler=True)


def test_if_a_loss_is_not_recorded_a_damaged_blob_is_replaced_without_a_word(monkeypatch):
    monkeypatch.setattr(journal, "set_aside", lambda *_: None)
    assert_caught("damage: .* without a word", step="a_blob_is_damaged")


def test_if_a_renamed_group_is_forgotten_its_pools_fall_outside_the_meter_or_stay(monkeypatch):
    monkeypatch.setattr(journal, "with_former_groups", lambda config, pools: config)
    assert_caught("spend:|promise [47]", renames=True)


def test_if_the_clock_is_not_compared_with_storages_its_leap_is_metered(monkeypatch):
    monkeypatch.setattr(journal, "clock_fault", lambda *_: None)
    assert_caught("spend:", step="the_clock_is_wrong_for_a_while")


def test_if_the_intent_is_stored_only_after_its_write_a_crash_would_forget_it(monkeypatch):
    store_intents = Executor._store_intents

    def without_a_checkpoint(self, steps):
        self._checkpoint = lambda: None
        store_intents(self, steps)
        del self._checkpoint

    monkeypatch.setattr(Executor, "_store_intents", without_a_checkpoint)
    assert_caught("promise 3: no intent is stored")


def test_if_a_refused_mark_is_overlooked_a_node_that_somebody_cordoned_is_deleted(monkeypatch):
    move = Executor._cordon

    def whatever_the_answer(self, node, cordon):
        refusal = move(self, node, cordon)
        return None if cordon is CordonState.DELETING else refusal

    monkeypatch.setattr(Executor, "_cordon", whatever_the_answer)
    assert_caught("promise 5", step="a_node_is_cordoned_between_plan_and_deletion", with_scheduler=True)


def test_if_what_storage_failed_to_take_is_not_kept_runs_are_lost(monkeypatch):
    monkeypatch.setattr(journal.StoredJournal, "_keep_for_later", lambda self, ended: None)
    assert_caught("runs: .* never stored", step="records_cannot_be_stored_for_a_while", with_scheduler=True)


def jobs_come_after_a_failed_drain():
    """It leaves a surge machine above its pool's count. Random histories seldom reach a limit just then."""
    history = History(quirks=Quirks(), with_scheduler=True)
    history.world.submit(1, 60)
    for wait in (2, 100, 100, 100, 100):
        history.advance(wait)
    history.rig.aks.fail_image_upgrade(CLUSTER, "solo", "drain")
    for _ in range(promises.MAX_NODES + 1):
        history.world.submit(1, 60)
    for wait in (100, 100, 100):
        history.advance(wait)
    return len(history.rig.machines()) - len(history.rig.machines("system")) - len(history.rig.machines("theirs"))


def test_if_limits_go_by_counts_alone_a_machine_above_one_breaks_them(monkeypatch):
    assert jobs_come_after_a_failed_drain() == promises.MAX_NODES
    init = LimitTracker.__init__
    monkeypatch.setattr(LimitTracker, "__init__", lambda self, *arguments: init(self, *arguments[:-1], {}))
    with pytest.raises(AssertionError, match="promise 4"):
        jobs_come_after_a_failed_drain()


def test_if_a_node_is_empty_once_one_of_its_jobs_has_ended_another_is_killed(monkeypatch):
    report = Reading.report

    def emptied_by_the_first_to_end(self):
        for node, ended_at in self._last_busy.items():
            self._running[node] = [job for job in self._running[node] if job.started_at >= ended_at]
        return report(self)

    monkeypatch.setattr(Reading, "report", emptied_by_the_first_to_end)
    # The meter would show it first, since it takes such a node for idle.
    monkeypatch.setattr(History, "_check_the_records", lambda self: None)
    assert_caught("promise 1: job-.* killed with .*share", shared=True, with_scheduler=False)


def test_if_no_node_is_thought_to_hold_two_jobs_too_many_are_bought(monkeypatch):
    shape = SimulatedSource._shape
    monkeypatch.setattr(SimulatedSource, "_shape", lambda self, job: replace(shape(self, job), whole_node=True))
    assert_caught("promise 3: .* in shared", shared=True, with_scheduler=True)


def test_if_no_room_is_sought_for_a_service_it_is_evicted_with_nowhere_to_go(monkeypatch):
    monkeypatch.setattr(Relocation, "move_out", lambda self, node, **_: None)
    assert_caught("promise 1: .* no room elsewhere", shared=True, with_scheduler=True)


def test_if_no_service_is_ever_evicted_a_node_is_kept_for_nothing(monkeypatch):
    monkeypatch.setattr(Relocation, "move_out", lambda self, node, **_: "it stays" if node.occupancy.movable else None)
    assert_caught("promise 7: .* services that fit on", shared=True, with_scheduler=True)


def test_if_pins_are_overlooked_a_pinned_service_is_lost(monkeypatch):
    node = Workloads.node

    def without_pins(self, name, group):
        report = node(self, name, group)
        return report and replace(report, occupancy=replace(report.occupancy, pins=()))

    monkeypatch.setattr(Workloads, "node", without_pins)
    monkeypatch.setattr(Executor, "last_check", lambda self, nodes: {})
    assert_caught("promise 1: service-.* was killed", shared=True, with_scheduler=True)


def test_if_the_last_check_sees_only_jobs_a_service_that_has_just_landed_is_lost(monkeypatch):
    in_use = SimulatedSource.in_use

    def only_jobs(self, nodes, now):
        return {node: why for node, why in in_use(self, nodes, now).items() if "service" not in why}

    monkeypatch.setattr(SimulatedSource, "in_use", only_jobs)
    assert_caught("promise 1: service-.* was killed", step="a_service_lands_between_plan_and_deletion")


@pytest.mark.parametrize(
    ("error", "message"), [(-1, "promise 6: a pool grew to"), (1, "promise 3: .* in gangs")], ids=["short", "over"]
)
def test_if_a_gang_is_miscounted_it_gets_the_wrong_number_of_nodes(error, message, monkeypatch):
    jobs = Workloads.jobs

    def miscounted(job):
        return replace(job, shape=replace(job.shape, nodes=job.shape.nodes + error)) if job.shape.nodes > 1 else job

    monkeypatch.setattr(Workloads, "jobs", lambda self: tuple(map(miscounted, jobs(self))))
    assert_caught(message, shared=False, mode=None)


@pytest.mark.parametrize(
    ("method", "step", "message"),
    [
        ("unhealthy", "a_node_breaks", "is broken|promise [67]"),
        ("stale", "the_templates_change", "replacing: the old pools"),
        ("too_large", "a_service_is_left_alone_on_a_large_node", "replacing: .* is too large"),
    ],
)
def test_without_a_reason_to_replace_it_a_node_stays(method, step, message, monkeypatch):
    monkeypatch.setattr(methods, "METHODS", tuple(each for each in methods.METHODS if each.__name__ != method))
    assert_caught(message, step=step)


def test_if_a_fault_is_overlooked_on_a_closed_node_jobs_are_let_onto_it(monkeypatch):
    node = Workloads.node

    def forgotten_once_closed(self, name, group):
        report = node(self, name, group)
        return replace(report, symptom=None) if report and report.cordon is CordonState.CLOSED else report

    monkeypatch.setattr(Workloads, "node", forgotten_once_closed)
    assert_caught("replacing: .* was opened to jobs", step="a_node_breaks")


def test_if_failures_stop_no_purchase_a_bad_driver_costs_node_after_node(monkeypatch):
    def jobs_come_under_a_bad_driver():
        history = History(quirks=Quirks(), with_scheduler=True, replaces=True)
        history.replacing.set_bad_driver(True)
        for _ in range(20):
            history.world.submit(1, 1)
            history.advance(175)

    jobs_come_under_a_bad_driver()
    monkeypatch.setattr(Outbreaks, "current", lambda self, now: ())
    with pytest.raises(AssertionError, match=r"replacing: .* new nodes of solo have failed"):
        jobs_come_under_a_bad_driver()


def test_if_admissions_are_not_written_while_holds_are_renewed_a_submitter_waits_for_ever(monkeypatch):
    monkeypatch.setattr(Answering, "steer", lambda *_: {})
    assert_caught("is held past its time|promise 6", with_scheduler=False, step="a_placement_goes_wrong")


def a_long_job_meets_a_spot_outage(**allowance):
    allowances = [{"means": Means.CHECK, **allowance}]
    faults = Faults(quirks={}, jobs=0, hourly=False, with_scheduler=True, spot=True, allowances=allowances)
    faults.long_jobs_come_while_spot_is_out(nodes=1, copies=1, minutes=150, waits=(200, 200))
    faults.spot_comes_back(rounds=8)
    faults.history.wind_down()
    return faults.history.steering.actions


def test_left_whole_poolcast_moves_that_job_and_every_check_passes():
    assert a_long_job_meets_a_spot_outage(movable=True)[ActionKind.MOVE] == 1


def test_if_no_job_is_admitted_that_shows_as_a_hold_past_its_time(monkeypatch):
    monkeypatch.setattr(SimulatedSource, "steer", lambda *_: {})
    with pytest.raises(AssertionError, match=r"holds: .* is held past its time"):
        a_long_job_meets_a_spot_outage(max_wait_s=0)


def test_if_no_job_is_admitted_the_cluster_never_comes_to_rest(monkeypatch):
    monkeypatch.setattr(SimulatedSource, "steer", lambda *_: {})
    with pytest.raises(AssertionError, match="promise 6"):
        a_long_job_meets_a_spot_outage()


def test_if_any_job_may_be_moved_one_is_stopped_that_did_not_allow_it(monkeypatch):
    monkeypatch.setattr(source, "_flexibility", lambda job: Flexibility(movable=True))
    with pytest.raises(AssertionError, match=r"promise 1: .* does not say that it may be moved"):
        a_long_job_meets_a_spot_outage(time_limit_s=18_000)


def test_if_a_move_ends_a_job_it_is_lost(monkeypatch):
    monkeypatch.setattr(Scheduler, "move", lambda self, run, destination: self.stop(run, failed=True))
    with pytest.raises(AssertionError, match=r"holds: .* finished 0 times"):
        a_long_job_meets_a_spot_outage(movable=True)


def test_if_the_latest_key_always_takes_over_two_submitters_start_one_job(monkeypatch):
    monkeypatch.setattr(Standings, "key_of", lambda self, story: next(filter(None, reversed(story.reply_keys)), None))
    assert_caught("run twice", with_scheduler=False, step="a_placement_goes_wrong")
