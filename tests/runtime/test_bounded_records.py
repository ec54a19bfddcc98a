"""No row grows until storage refuses it, on Azurite and in memory, and the totals stay right."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.controller.attribution import MAX_NAMES, MAX_TEAMS, OTHER_TEAMS, bounded, bounded_totals
from scaling.controller.state.meter import Meter
from scaling.controller.state.node_lifecycle import Machine
from scaling.model.decision import Action, ActionKind, Decision, Note, SchedulingResult, SchedulingStatus
from scaling.model.jobs import Ending, JobRun
from scaling.model.pools import Offering
from scaling.model.reasons import ReasonCode
from scaling.model.records import Outcome, Status
from scaling.model.snapshot import Snapshot
from scaling.model.usage import Charge
from scaling.runtime.journal import exclusive
from scaling.store import names
from scaling.store.decisions import MAX_NOTES, Decisions, brief_notes, decision_id
from scaling.store.ports import RefusedRowError, Storage
from scaling.store.samples import Samples
from scaling.store.summaries import Summaries
from tests.builders import A100, NOW
from tests.controller.test_unobserved import PRICE, Cluster
from tests.memory_storage import MemoryStorage
from tests.rig import CLUSTER

HUGE = "\N{ROCKET}" * 1_000_000


@pytest.fixture(params=["azurite", "memory"])
def storage(request):
    if request.param == "memory":
        return MemoryStorage(lambda: NOW).storage
    return request.getfixturevalue("account").storage()


@pytest.fixture
def cluster(storage):
    """With one busy node, and its tables in that storage."""
    cluster = Cluster()
    rig = cluster.rig
    rig.storage = Storage(storage.tables, rig.storage.blobs, rig.storage.queues)
    rig.tick_every = timedelta(minutes=1)
    rig.restart()
    cluster.scheduler.submit(1, 600)
    rig.run(minutes=15, until=lambda: cluster.scheduler.running)
    rig.run(minutes=2)
    return cluster


def change_the_meter(rig, **fields):
    with exclusive(rig.app.cluster(CLUSTER)) as journal:
        journal.state.spend.meter = replace(journal.state.spend.meter, **fields)
        journal.checkpoint(journal.state)


def assert_it_still_buys(cluster):
    cluster.scheduler.submit(1, 600)
    cluster.rig.run(minutes=2)
    assert cluster.rig.counts_written() == [1, 2]
    assert not [note for note in cluster.rig.state.notes if note.code is ReasonCode.NOT_RECORDED]


@pytest.mark.parametrize(
    "columns",
    [{"text": "x" * 530_000}, {"text": "\N{ROCKET}" * 270_000}, {"text": "\ud83d"}, {"RowKey": "a/b"}],
    ids=["two bytes each", "four bytes each", "half a pair", "key"],
)
def test_a_row_that_azure_would_refuse_is_refused(storage, columns):
    with pytest.raises(RefusedRowError):
        storage.tables.merge(names.RUNS_TABLE, [{"PartitionKey": "p", "RowKey": "k", **columns}])
    storage.tables.merge(names.RUNS_TABLE, [{"PartitionKey": "p", "RowKey": "k", "text": "x" * 520_000}])


def test_the_services_own_refusal_is_told_from_an_outage(account, monkeypatch):
    monkeypatch.setattr("scaling.store.azure_tables.check_row", lambda table, row: None)
    with pytest.raises(RefusedRowError):
        account.storage().tables.merge(names.RUNS_TABLE, [{"PartitionKey": "p", "RowKey": "k", "text": "x" * 2**21}])


def test_a_meter_with_a_team_for_every_run_of_ci_is_folded_and_still_adds_up(cluster):
    rig = cluster.rig
    rig.configure({"solo": {"pools": ["solo"]}}, cluster={"teams": {"frugal": {"monthly_budget": 5}}})
    teams = {f"ci-{number:060d}": 1.0 for number in range(16_000)} | {"frugal": 0.01, "large": 900.0}
    change_the_meter(rig, month_team_dollars=teams)
    assert_it_still_buys(cluster)
    resumed = Meter.resumed(Samples(rig.storage.tables, CLUSTER).read())
    for spent in (rig.state.spend.meter.month_team_dollars, resumed.month_team_dollars):
        assert len(spent) <= MAX_TEAMS + 3
        assert (spent["frugal"], spent["large"]) == (0.01, 900)
        assert sum(dollars for team, dollars in spent.items() if team) == pytest.approx(16_900.01)


def test_a_meter_that_holds_a_huge_name_recovers(cluster):
    rig = cluster.rig
    change_the_meter(rig, charges=(Charge("solo", "ml", HUGE, 2.0),), rates=())
    assert_it_still_buys(cluster)
    charges = [each for sample in Samples(rig.storage.tables, CLUSTER).read() for each in sample.charges]
    assert [each.dollars for each in charges if each.team == "ml"] == [2]


def test_a_sample_that_is_too_large_even_so_keeps_its_dollars(cluster):
    rig = cluster.rig
    teams = [f"{number}" + "\x01" * 300 for number in range(MAX_TEAMS)]
    change_the_meter(rig, charges=tuple(Charge("solo", team, "job", 1.0) for team in teams))
    assert_it_still_buys(cluster)
    samples = list(Samples(rig.storage.tables, CLUSTER).read())
    charged = sum(each.dollars for sample in samples for each in sample.charges if each.team)
    assert MAX_TEAMS <= charged < MAX_TEAMS + PRICE
    counted = sum(sample.dollars.get("solo", 0) for sample in samples)
    assert Meter.resumed(samples).month_dollars["solo"] == pytest.approx(counted)


def test_thousands_of_teams_at_work_are_folded_but_never_one_with_a_budget():
    charges = [Charge("gpu", f"ci-{number}", "test", 1.0) for number in range(16_000)]
    kept = bounded([*charges, Charge("gpu", "frugal", "job", 0.01)], {"frugal"})
    assert len(kept) == MAX_NAMES + MAX_TEAMS + 2
    assert sum(each.dollars for each in kept) == pytest.approx(16_000.01)
    assert [each.dollars for each in kept if each.team == "frugal"] == [0.01]


def test_a_newcomer_adds_up_while_it_is_at_work():
    dollars = {f"team-{number}": 10.0 for number in range(MAX_TEAMS)} | {"new": 0.1, "gone": 0.2}
    totals = bounded_totals(dollars, budgeted=(), at_work={"new"})
    assert (totals["new"], totals[OTHER_TEAMS]) == (0.1, 0.2)


def test_runs_with_huge_text_or_many_nodes_are_stored_and_journalled(storage):
    nodes = tuple(f"aks-gpu-12345678-vmss{number:06d}" for number in range(1000))
    runs = [
        JobRun(id=f"{HUGE[:2000]}{number}", source="slurm", ending=Ending.FINISHED, ended_at=NOW, node_names=nodes)
        for number in range(30)
    ]
    runs[0] = replace(runs[0], name=HUGE, team=HUGE)
    summaries = Summaries(storage, CLUSTER)
    summaries.append(0, summaries.store_new(runs))
    assert len(list(summaries.runs.read())) == sum(len(entry.runs) for entry in summaries.journal(0)[0]) == 30
    assert summaries.store_new(runs) == []


def test_huge_text_in_a_decision_costs_no_other_job_its_reason(storage):
    action = Action(kind=ActionKind.SCALE_UP, group="gpu", pool="gpu", offering=Offering(A100), reason=HUGE)
    results = tuple(
        SchedulingResult(jobs=(text,), status=SchedulingStatus.IMPOSSIBLE, reason=text) for text in (HUGE, "plain")
    )
    decisions, identifier = Decisions(storage.tables, CLUSTER), decision_id(NOW, 1)
    decision = Decision(at=NOW, actions=(action,), results=results, notes=(Note(HUGE, HUGE),))
    decisions.add(identifier, decision, Status.INTENDED)
    decisions.set_outcome(identifier, 0, Outcome(Status.FAILED, HUGE, HUGE))
    record = decisions.get(identifier)
    assert (record.results[1].reason, record.actions[0][1].status) == ("plain", Status.FAILED)


def test_the_state_keeps_a_limited_number_of_notes_and_every_alarm():
    rig = Cluster().rig
    alarm = Note("pool", HUGE, ReasonCode.IDLE_OUT_OF_REACH)
    with exclusive(rig.app.cluster(CLUSTER)) as journal:
        journal.state.notes = (*(Note(f"pod-{number}", "is odd") for number in range(5000)), alarm)
        journal.checkpoint(journal.state)
    notes = rig.state.notes
    assert (len(notes), notes[0].code) == (MAX_NOTES, alarm.code)
    assert len(notes[0].text) < 5000


def test_a_thousand_alarms_of_one_kind_hide_no_other():
    overdue = [Note(f"job-{number}", "is overdue", ReasonCode.JOB_OVERDUE) for number in range(MAX_NOTES)]
    alarm = Note("pool", "keeps idle nodes", ReasonCode.IDLE_OUT_OF_REACH)
    assert alarm in brief_notes([*overdue, alarm])


def test_the_state_keeps_limited_scheduling_results_and_those_of_other_tenants():
    rig = Cluster().rig
    ids = tuple(f"{number:01024}" for number in range(10_000))
    many = SchedulingResult(jobs=ids, status=SchedulingStatus.BLOCKED, reason="no quota")
    plain = SchedulingResult(jobs=("train",), status=SchedulingStatus.BLOCKED, reason="no quota")
    with exclusive(rig.app.cluster(CLUSTER)) as journal:
        snapshot = Snapshot(now=rig.now, region="eastus2", sizes={}, pools=())
        journal.record_decision(snapshot, Decision(at=rig.now, results=(many, plain)))
        journal.checkpoint(journal.state)
    kept_of_many, kept_of_plain = rig.state.results
    assert (kept_of_many.jobs[:3000], kept_of_plain) == (ids[:3000], plain)
    assert len(kept_of_many.jobs) < 5000


def test_the_backup_of_the_largest_cluster_fits_its_row(storage):
    rig = Cluster().rig
    rig.storage = Storage(storage.tables, rig.storage.blobs, rig.storage.queues)
    rig.restart()
    with exclusive(rig.app.cluster(CLUSTER)) as journal:
        for number in range(5000):
            pool, at = f"pool{number % 100}", NOW + timedelta(seconds=number * 1.234567)
            machine = Machine(pool=pool, first_seen_at=at, draining=True)
            journal.state.nodes.machines[f"aks-{pool}-{number * 7919:08d}-vmss{number:06x}"] = machine
        journal.checkpoint(journal.state)
    assert (rig.state.notes, bool(rig.state.backup_digest)) == ((), True)
