"""A job's row is lost, cannot be written, or is left from another job with its id."""

from dataclasses import replace

import pytest

from scaling.model.fleet import Custody
from scaling.model.reasons import ReasonCode
from scaling.store import assignments, names
from scaling.store.cycle_request import CycleRequest
from scaling.store.row_limits import MAX_ROW_BYTES
from tests.fleet_rig import FLEET
from tests.runtime.test_fleet import new_rig
from tests.workloads.queue.fleets import report, running_in, two_clusters
from tests.workloads.queue.submitters import request


def given(rig, job_id, **fields):
    ticket = request(rig, job_id, gpus=1, fleet=FLEET, **fields)
    rig.step()
    return ticket


def rows_of(rig):
    return rig.memory.rows[names.JOBS_TABLE, f"{FLEET}|assignments"]


def test_a_held_job_whose_row_is_lost_is_given_again():
    rig = new_rig()
    given(rig, "a")
    rows_of(rig).clear()
    rig.run(seconds=20, until=lambda: rig.at("east").writes("PUT"))
    assert rig.assignment("a").cluster == "east"


def test_a_held_job_whose_row_cannot_be_read_is_told_so_and_calls_for_no_more_steps():
    rig = new_rig()
    ticket = given(rig, "a")
    (stored,) = rows_of(rig).values()
    rig.storage.tables.merge(names.JOBS_TABLE, [stored | {"assignment": "junk", "cluster": ""}])
    rig.step()
    ticket.refresh()
    assert ("row in storage" in ticket.answer.reason, ticket.answer.cluster) == (True, None)
    requested = CycleRequest(rig.storage.tables, FLEET)
    requested.clear()
    rig.step()
    assert (list(rig.last_step.unplaced), bool(requested.token())) == (["a"], False)


def test_a_row_that_storage_refuses_costs_only_its_own_job(monkeypatch):
    rig, pack_text = new_rig(), assignments.pack_text
    monkeypatch.setattr(assignments, "pack_text", lambda row: pack_text(row) + "=" * MAX_ROW_BYTES * (row.job == "a"))
    given(rig, "a")
    given(rig, "b")
    assert (rig.assignment("b").cluster, list(rig.last_step.unplaced), rig.last_step.error) == ("east", ["a"], None)
    assert [(note.subject, note.code) for note in rig.last_step.notes] == [("a", ReasonCode.NOT_RECORDED)]


def test_a_new_job_inherits_nothing_from_one_that_has_just_ended_under_its_id():
    rig = two_clusters()
    running_in(rig, "west", team="vision")
    rig.step()
    report(rig, "finished", fleet=FLEET)
    rig.skip(seconds=1)
    for name in rig.regions:
        rig.board.publish(replace(rig.board.quotes()[name], at=rig.now))
    given(rig, "a", team="speech")
    row = rig.assignment("a")
    assert (row.cluster, row.custody, row.team, len(row.trail)) == ("east", Custody.GIVEN, "speech", 1)


@pytest.mark.parametrize(("goes_on", "cluster"), [(False, "west"), (True, None)])
def test_a_job_that_is_cancelled_in_a_silent_cluster_starts_elsewhere_only_afresh(goes_on, cluster):
    rig = two_clusters()
    first = running_in(rig, "east")
    rig.step()
    rig.silent = {"east"}
    rig.run(seconds=20)
    report(rig, "cancelled", fleet=FLEET)
    rig.skip(seconds=1)
    ticket = given(rig, "a", first_submitted_at=first.first_submitted_at if goes_on else None)
    rig.run(seconds=30)
    ticket.refresh()
    assert ticket.answer.cluster == cluster
