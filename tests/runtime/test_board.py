"""The stored board, on Azurite and in memory."""

from dataclasses import replace
from datetime import timedelta

import pytest

from scaling.fleet.assignments import HEARTBEAT, handover, returned
from scaling.fleet.ports import BoardError
from scaling.model.fleet import Assignment, Custody, Terms
from scaling.model.quotes import Quotes
from scaling.runtime.board import StoredBoard
from scaling.store.assignments import ClosedAssignments
from scaling.store.formats import FORMAT, digest
from scaling.store.names import JOBS_TABLE, REQUESTS_TABLE
from scaling.store.ports import LeaseLostError
from tests.builders import NOW
from tests.memory_storage import MemoryStorage


@pytest.fixture(params=["azurite", "memory"])
def tables(request):
    if request.param == "memory":
        return MemoryStorage(lambda: NOW)
    return request.getfixturevalue("account").storage().tables


def given(key, cluster="east"):
    step = handover(cluster, Custody.GIVEN, "it is home", NOW)
    terms = Terms(data_in="east")
    return Assignment(
        key=key, job=key, inbox="queue", cluster=cluster, custody=step.custody, terms=terms, trail=(step,)
    )


def edit_row(tables, key, **columns):
    tables.merge(JOBS_TABLE, [{"PartitionKey": "global|assignments", "RowKey": digest(key), **columns}])


def test_of_a_claim_and_a_take_back_only_the_first_is_stored(tables):
    cycle, step = StoredBoard(tables, "global"), StoredBoard(tables, "global")
    read = step.swap(given("ml/a#1 é"))
    assert cycle.assignments() == {read.key: read}
    claimed = cycle.swap(replace(read, custody=Custody.CLAIMED))
    assert step.swap(returned(read, "silent", NOW)) is None
    assert step.swap(given(read.key, "west")) is None
    step.close(read, NOW)
    assert cycle.assignments() == step.assignments() == {read.key: claimed}


def test_a_closed_trail_is_found_by_its_jobs_id_and_once_however_often_it_was_closed(tables):
    board = StoredBoard(tables, "global")
    first, second = board.swap(given("a")), board.swap(given("b"))
    for minutes, assignment in enumerate((first, first, second)):
        board.close(assignment, NOW + timedelta(minutes=minutes))
    closed = ClosedAssignments(tables, "global")
    assert board.assignments() == {}
    assert [each.assignment for each in closed.read(job="a")] == [given("a")]
    assert [each.assignment.job for each in closed.read()] == ["b", "a"]


def test_a_damaged_row_counts_as_claimed_by_the_cluster_that_it_names(tables):
    board = StoredBoard(tables, "global")
    sound, _ = board.swap(given("sound")), board.swap(given("damaged", "west"))
    edit_row(tables, "damaged", assignment="not base64")
    found = board.assignments()
    assert found["sound"] == sound
    assert (found["damaged"].cluster, found["damaged"].custody) == ("west", Custody.CLAIMED)


@pytest.mark.parametrize("damage", [{"assignment": 7, "cluster": ""}, {"format": FORMAT + 1}])
def test_a_row_that_cannot_be_read_is_named_and_never_written_over(tables, damage):
    board = StoredBoard(tables, "global")
    board.swap(given("sound"))
    board.swap(given("lost"))
    edit_row(tables, "lost", **damage)
    assert board.assignments().keys() == {"sound"}
    assert [digest("lost") in note.subject for note in board.notes] == [True]
    assert board.swap(given("lost", "west")) is None


def test_quotes_are_written_when_they_change_and_otherwise_at_each_heartbeat(tables):
    board, quotes = StoredBoard(tables, "global"), Quotes(cluster="east", region="eastus2", at=NOW)
    soon, later = NOW + HEARTBEAT / 2, NOW + 2 * HEARTBEAT
    board.publish(quotes)
    board.publish(replace(quotes, at=soon))
    assert board.quotes() == {"east": quotes}
    for changed in (replace(quotes, at=at, closed_because="it is paused") for at in (soon, later)):
        board.publish(changed)
        assert board.quotes() == {"east": changed}


def test_damaged_quotes_silence_only_their_cluster_and_only_until_it_publishes(tables):
    board = StoredBoard(tables, "global")
    east, west = (Quotes(cluster=name, region="eastus2", at=NOW) for name in ("east", "west"))
    board.publish(east)
    board.publish(west)
    tables.merge(REQUESTS_TABLE, [{"PartitionKey": "global|quotes", "RowKey": "east", "quotes": "AAAA"}])
    assert board.quotes() == {"west": west}
    board.publish(east)
    assert board.quotes() == {"east": east, "west": west}


def test_a_holder_that_has_lost_its_lease_changes_no_assignment():
    def lost():
        raise LeaseLostError

    tables = MemoryStorage(lambda: NOW)
    stored = StoredBoard(tables, "global").swap(given("a"))
    stale = StoredBoard(tables, "global", confirm_lease=lost)
    with pytest.raises(LeaseLostError):
        stale.swap(returned(stored, "full", NOW))
    with pytest.raises(LeaseLostError):
        stale.close(stored, NOW)
    assert stale.assignments() == {"a": stored}


def test_a_failure_of_storage_is_the_boards_error():
    tables = MemoryStorage(lambda: NOW)
    tables.broken.add(JOBS_TABLE)
    with pytest.raises(BoardError, match="busy"):
        StoredBoard(tables, "global").swap(given("a"))
