"""Azurite through the SDKs, and the storage in memory that faster tests use, held to the same behaviour."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from scaling.store import names
from scaling.store.azure import Account
from scaling.store.azure_blobs import LEASE_SECONDS
from scaling.store.ports import LeaseLostError, StorageError
from tests.builders import NOW
from tests.memory_storage import MemoryStorage

TABLE = names.RUNS_TABLE


@pytest.fixture(params=["azurite", "memory"])
def storage(request):
    if request.param == "memory":
        return MemoryStorage(lambda: NOW).storage
    return request.getfixturevalue("account").storage()


def row(key, **columns):
    return {"PartitionKey": "p", "RowKey": key, **columns}


def test_values_come_back_as_they_went(storage):
    stored = row(
        "k", text="it's \0 <é> ", long="😀" * 50_000, whole="x" * 16_000, big=2**40, real=1.0, at=NOW, yes=True
    )
    storage.tables.merge(TABLE, [stored])
    assert storage.tables.get(TABLE, "p", "k") == stored


def test_a_merge_keeps_other_columns_and_a_shorter_text_replaces_a_longer(storage):
    storage.tables.merge(TABLE, [row("k", kept=1, text="x" * 40_000)])
    storage.tables.merge(TABLE, [row("k", text="short", kept=None)])
    assert storage.tables.get(TABLE, "p", "k") == row("k", kept=1, text="short")


def test_an_insert_never_replaces(storage):
    assert storage.tables.insert(TABLE, row("k", value=1))
    assert not storage.tables.insert(TABLE, row("k", value=2))
    assert storage.tables.get(TABLE, "p", "k")["value"] == 1
    assert storage.tables.get(TABLE, "p", "other") is None


def versions(storage):
    return {each["RowKey"]: version for each, version in storage.tables.scan_with_versions(TABLE, "p")}


def test_a_row_is_swapped_only_over_the_version_that_is_named(storage):
    tables = storage.tables
    first = tables.swap_row(TABLE, row("k", text="x" * 40_000, dropped=1), None)
    assert versions(storage) == {"k": first}
    assert tables.swap_row(TABLE, row("k", text="rival"), None) is None
    second = tables.swap_row(TABLE, row("k", text="second"), first)
    assert tables.swap_row(TABLE, row("k", text="stale"), first) is None
    assert list(tables.scan_with_versions(TABLE, "p")) == [(row("k", text="second"), second)]
    tables.merge(TABLE, [row("k", text="second")])
    assert tables.swap_row(TABLE, row("k", text="stale"), second) is None


def test_a_row_is_deleted_only_at_the_version_that_is_named_and_a_swap_does_not_bring_it_back(storage):
    tables = storage.tables
    first = tables.swap_row(TABLE, row("k", value=1), None)
    second = tables.swap_row(TABLE, row("k", value=1), first)
    tables.delete_row(TABLE, "p", "k", first)
    assert versions(storage) == {"k": second}
    tables.delete_row(TABLE, "p", "k", second)
    tables.delete_row(TABLE, "p", "k", second)
    assert tables.swap_row(TABLE, row("k", value=2), second) is None
    assert versions(storage) == {}


def test_more_rows_than_a_transaction_or_a_page_holds(storage):
    keys = [f"{number:04d}" for number in range(1150)]
    storage.tables.merge(TABLE, [row(key) for key in (*keys, keys[-1])])
    assert [each["RowKey"] for each in storage.tables.scan(TABLE, "p")] == keys
    storage.tables.delete(TABLE, "p", ["absent", *keys[:3]])
    storage.tables.delete(TABLE, "p", keys[10:])
    assert [each["RowKey"] for each in storage.tables.scan(TABLE, "p", "0002", "0005")] == ["0003", "0004"]


def test_a_partitions_name_is_not_part_of_the_filter(storage):
    storage.tables.merge(TABLE, [row("k")])
    assert list(storage.tables.scan(TABLE, "x' or RowKey eq 'k")) == []


def test_a_lease_has_one_holder_and_a_former_one_cannot_write(storage):
    first = storage.blobs.lease(names.STATE_CONTAINER, "blob")
    assert storage.blobs.lease(names.STATE_CONTAINER, "blob") is None
    first.write(b"one")
    first.confirm()
    first.release()
    second = storage.blobs.lease(names.STATE_CONTAINER, "blob")
    with pytest.raises(LeaseLostError):
        first.write(b"two")
    with pytest.raises(LeaseLostError):
        first.confirm()
    second.release()
    assert storage.blobs.read(names.STATE_CONTAINER, "blob") == b"one"


def test_a_blobs_version_changes_with_each_write(storage):
    assert storage.blobs.read(names.CONFIG_CONTAINER, "blob") is None
    storage.blobs.write(names.CONFIG_CONTAINER, "blob", b"one")
    before = storage.blobs.versions(names.CONFIG_CONTAINER)
    storage.blobs.write(names.CONFIG_CONTAINER, "blob", b"one")
    assert before.keys() == {"blob"}
    assert storage.blobs.versions(names.CONFIG_CONTAINER) != before


def test_a_swap_writes_only_over_the_version_that_it_names(storage):
    blobs, container = storage.blobs, names.ANSWERS_CONTAINER
    first = blobs.swap(container, "blob", b"one", None)
    assert blobs.versions(container) == {"blob": first}
    assert blobs.swap(container, "blob", b"two", None) is None
    second = blobs.swap(container, "blob", b"three", first)
    assert blobs.swap(container, "blob", b"four", first) is None
    assert (blobs.read(container, "blob"), blobs.versions(container)) == (b"three", {"blob": second})
    blobs.remove(container, "blob")
    blobs.remove(container, "blob")
    assert blobs.versions(container) == {}


def test_the_services_time_is_its_own_clocks(storage):
    true_time = storage.blobs.now() if isinstance(storage.blobs, MemoryStorage) else datetime.now(UTC)
    assert abs(storage.blobs.service_time(names.STATE_CONTAINER) - true_time) < timedelta(hours=1)
    lease = storage.blobs.lease(names.STATE_CONTAINER, "dated")
    lease.release()
    assert abs(lease.taken_at - true_time) < timedelta(hours=1)


def test_a_queues_length_counts_hidden_messages(storage):
    storage.queues.send(names.JOBS_QUEUE, "now")
    storage.queues.send(names.JOBS_QUEUE, "later", delay=timedelta(minutes=5))
    assert storage.queues.length(names.JOBS_QUEUE) == 2


def test_a_missing_table_is_an_error_not_an_empty_one(connection_string):
    tables = Account.from_connection_string(connection_string).storage().tables
    for scan in (tables.scan, tables.scan_with_versions):
        with pytest.raises(StorageError):
            list(scan(names.JOBS_TABLE, "p"))
    with pytest.raises(StorageError):
        tables.swap_row(names.JOBS_TABLE, row("k"), None)


def test_a_lease_outlasts_its_term_while_its_holder_lives(account):
    blobs = account.storage().blobs
    lease = blobs.lease(names.STATE_CONTAINER, "blob")
    time.sleep(LEASE_SECONDS + 1)
    assert blobs.lease(names.STATE_CONTAINER, "blob") is None
    lease.release()
