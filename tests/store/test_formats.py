"""What any release has stored opens whole, and what a later one stores is left alone."""

import base64
import gzip
import json
from collections import Counter
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import count

import pytest

from catalog.sizes import Catalog
from scaling.controller.state.node_lifecycle import NodePhase
from scaling.fleet.assignments import HEARTBEAT
from scaling.model.controls import Command
from scaling.model.decision import Action, SchedulingStatus
from scaling.model.fleet import Custody
from scaling.model.jobs import JobLocation, JobRun
from scaling.model.nodes import CordonState
from scaling.model.reasons import ReasonCode
from scaling.model.records import Attempt
from scaling.model.usage import Sample
from scaling.runtime.journal import DecisionInputs
from scaling.runtime.published import Texts
from scaling.runtime.recovery import Backup
from scaling.runtime.stored_state import ClusterState, state_blob, unpack_state
from scaling.store import migrations, names
from scaling.store.formats import FORMAT, NewerFormatError, from_json, to_json, unpack
from scaling.store.job_log import JobLog
from scaling.store.summaries import Checkpoint, Entry
from tests.builders import A100
from tests.rig import CLUSTER, Rig
from tests.store.sample_account import FLEET_SAMPLES, PACKED, SAMPLES, load, new_fleet_rig

# By the start of its name, a blob's class and its migration.
BLOBS = {
    "catalog/": (Catalog, None),
    "snapshots/": (DecisionInputs, migrations.upgrade_decision_inputs),
    "state/clusters/": (ClusterState, migrations.upgrade_state),
    "state/summaries/": (Checkpoint, None),
    "state/last": (Texts, None),
}
COLUMNS = {"run": JobRun, "attempt": Attempt, "sample": Sample, "action": Action, "command": Command, "entry": Entry}
# These three become a machine's phase, which a test below checks. `migrations.py` says why the rest are dropped.
NOT_CARRIED_OVER = {"was_usable", "doubtful", "given_up"} | {"stepped_at", "leap", "unobserved", "counted_until"}
FIRST_SAMPLE = SAMPLES / "format-1-f33c6ae.json"
each_sample = pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.json")), ids=lambda path: path.stem)
each_old_sample = pytest.mark.parametrize("path", sorted(SAMPLES.glob("format-1-*")), ids=lambda path: path.stem)


def new_rig():
    rig = Rig({"gpu": {"pools": ["gpu"]}})
    rig.add_pool("gpu", A100, zones=["1"])
    return rig


@pytest.fixture
def rig():
    return new_rig()


def lost(stored, opened, place=""):
    """The places of what was stored and is not there, or not the same, after opening. New fields may have come."""
    if isinstance(stored, dict) and isinstance(opened, dict):
        return [gone for key in stored for gone in lost(stored[key], opened.get(key, ...), f"{place}.{key}")]
    # `Resources` is a list, whose last two fields, the devices and the claims, may have been left out if empty.
    if isinstance(stored, list) and len(stored) == 6 and opened == [*stored, [], []]:
        return []
    if isinstance(stored, list) and isinstance(opened, list) and len(stored) == len(opened):
        return [gone for pair in zip(stored, opened, strict=True) for gone in lost(*pair, f"{place}[]")]
    return [] if stored == opened else [place]


def leaves(document):
    """Every value in it, whatever its field is called and wherever it stands."""
    if isinstance(document, dict):
        document = [value for name, value in document.items() if name not in NOT_CARRIED_OVER]
    return sum(map(leaves, document), Counter()) if isinstance(document, list) else Counter([json.dumps(document)])


def assert_opens_whole(kind, upgrade, data, name):
    stored = json.loads(gzip.decompress(data))
    upgraded = deepcopy(stored["value"])
    if upgrade:
        upgrade(upgraded, stored["format"])
    assert leaves(stored["value"]) - leaves(upgraded) == Counter()
    assert lost(upgraded, json.loads(to_json(unpack(kind, data, name, upgrade))), name) == []


def test_each_format_has_a_sample():
    assert {path.stem.split("-")[1] for path in SAMPLES.glob("*.json")} == {str(n) for n in range(1, FORMAT + 1)}
    assert (FLEET_SAMPLES / f"format-{FORMAT}.json").exists()


@each_sample
def test_every_blob_and_row_opens_whole(rig, path):
    sample, kinds = load(path, rig.memory), set()
    for blob, content in sample["blobs"].items():
        if not isinstance(content, str):
            kind, upgrade = next(pair for start, pair in BLOBS.items() if blob.startswith(start))
            assert_opens_whole(kind, upgrade, rig.storage.blobs.read(*blob.split("/", 1)), blob)
            kinds.add(kind)
    for row in (row for rows in sample["tables"].values() for row in rows):
        for column in COLUMNS.keys() & row.keys():
            opened = json.loads(to_json(from_json(COLUMNS[column], row[column])))
            assert lost(json.loads(row[column]), opened, column) == []
            kinds.add(COLUMNS[column])
        if "backup" in row:
            assert_opens_whole(Backup, migrations.upgrade_backup, base64.b64decode(row["backup"]), "backup")
    assert kinds == {*(kind for kind, _ in BLOBS.values()), *COLUMNS.values()}


def assert_goes_on(rig):
    assert [outcome.error_code for _, outcome in rig.actions()][:2] == ["ZonalAllocationFailed", None]
    assert ([run.id for run in rig.runs()].count("short"), rig.rejected()[0].message) == (1, "not a message")
    assert JobLog(rig.storage.tables, CLUSTER).is_closed("short")
    rig.restart()
    rig.cycle()
    assert "needs 8 GPUs" in rig.reason_for("too-wide")
    assert [hold.code for hold in rig.state.capacity.holds][:1] == ["ZonalAllocationFailed"]
    assert rig.state.spend.meter.month_dollars["gpu"] > 1


@each_sample
def test_the_record_reads_back_and_a_cycle_goes_on_from_it(rig, path):
    load(path, rig.memory)
    rig.skip(minutes=10, seconds=5)
    assert_goes_on(rig)


@pytest.mark.parametrize("path", sorted(FLEET_SAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_a_fleets_rows_open_whole_and_its_step_goes_on_from_them(path):
    rig, columns = new_fleet_rig(), set()
    for row in (row for rows in load(path, rig.memory)["tables"].values() for row in rows):
        for column in PACKED.keys() & row.keys():
            assert_opens_whole(PACKED[column], None, gzip.compress(json.dumps(row[column]).encode()), column)
            columns.add(column)
    assert columns == PACKED.keys()
    before = rig.last_step
    rig.clock.skip_to(before.at + HEARTBEAT)
    rig.restart()
    rig.step()
    assert (rig.last_step.error, rig.last_step.at, rig.last_step.live_jobs) == (None, rig.now, 2)
    assert rig.last_step.unplaced["too-wide"].since == before.unplaced["too-wide"].since
    assert (rig.assignment("long").cluster, rig.assignment("long").custody) == ("west", Custody.CLAIMED)


class CutOff(BaseException):
    """The process has died."""


def dying_at(write):
    writes = count(1)

    @contextmanager
    def around(call, is_write):
        if is_write and next(writes) >= write:
            raise CutOff
        yield

    return around


@each_old_sample
def test_the_first_cycle_after_an_upgrade_may_be_cut_off_at_any_write(path):
    mixed_accounts = 0
    for write in count(1):
        rig, finished = new_rig(), False
        load(path, rig.memory)
        rig.skip(minutes=10, seconds=5)
        rig.restart()
        rig.memory.around = dying_at(write)
        with suppress(CutOff):
            rig.cycle()
            finished = True
        rig.memory.around = None
        mixed_accounts += {row["format"] for rows in rig.memory.rows.values() for row in rows.values()} == {1, FORMAT}
        # The dead process's lease runs out.
        rig.skip(seconds=16)
        assert_goes_on(rig)
        if finished:
            break
    assert mixed_accounts > 2


@each_old_sample
def test_a_stored_result_says_in_which_pools_its_nodes_were_bought(rig, path):
    load(path, rig.memory)
    results = [result for decision in rig.decisions() for result in decision.results]
    assert next(result.pools for result in results if result.status is SchedulingStatus.BOUGHT) == ("gpu",)


def opened_after(change):
    """The first sample's state, with a change to what was stored."""
    document = json.loads(FIRST_SAMPLE.read_text())["blobs"][f"state/{state_blob(CLUSTER)}"]
    change(document["value"])
    return unpack_state(gzip.compress(json.dumps(document).encode()), CLUSTER)


@pytest.mark.parametrize(
    ("stored", "phase"),
    [
        ({}, NodePhase.REGISTERING),
        ({"was_usable": True}, NodePhase.READY),
        ({"was_usable": True, "unready_since": "2026-01-05T12:09:30Z"}, NodePhase.NOT_READY),
        ({"doubtful": True, "unready_since": "2026-01-05T12:09:30Z"}, NodePhase.IN_DOUBT),
        ({"given_up": True}, NodePhase.NEVER_READY),
    ],
)
def test_a_machine_of_format_1_keeps_its_phase_and_cordon(stored, phase):
    name = "aks-gpubaa29d0-10000006-vmss000002"
    state = opened_after(lambda old: old["machines"][name].update(stored, mark="deleting"))
    assert (state.nodes.machines[name].phase, state.nodes.machines[name].cordon) == (phase, CordonState.DELETING)


def test_what_the_samples_of_format_1_lack_is_migrated_too():
    def add(old):
        old["troubles"] = {"gpu": {"setbacks": 3}}
        old["sight"]["embargoes"] = {"gpu": "the monthly_budget of group gpu, $1.00, is spent"}
        old["sight"]["nodes"][0]["occupancy"]["movable"] = [deepcopy(old["sight"]["jobs"][0])]
        old["sources"]["kubernetes"] = {"running": {"uid": ["ml/p", "n", False, 1, 2, "p", "", [0] * 6, None, None]}}

    state = opened_after(add)
    assert state.pools.backoffs["gpu"].failures == 3
    assert state.status_view.embargo_codes == {"gpu": ReasonCode.BUDGET}
    assert state.status_view.nodes[0].occupancy.movable[0].location is JobLocation.UNREPORTED
    assert state.sources["kubernetes"]["running"]["uid"][10:] == [""]


def test_a_newer_state_is_refused_and_not_overwritten(rig):
    newer = gzip.compress(json.dumps({"format": FORMAT + 1, "value": {}}).encode())
    rig.storage.blobs.write(names.STATE_CONTAINER, state_blob(CLUSTER), newer)
    rig.submit("a", gpus=1)
    with pytest.raises(NewerFormatError, match="upgrade Poolcast"):
        rig.cycle()
    assert (rig.storage.blobs.read(names.STATE_CONTAINER, state_blob(CLUSTER)), rig.writes()) == (newer, [])


def test_a_newer_row_is_refused(rig):
    rig.storage.tables.merge(names.JOBS_TABLE, [{"PartitionKey": CLUSTER, "RowKey": "a", "format": FORMAT + 1}])
    with pytest.raises(NewerFormatError):
        rig.cycle()
