"""Table Storage, with its limits on properties and transactions kept out of sight."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.data.tables import EdmType, EntityProperty, TableServiceClient, TableTransactionError, UpdateMode

from scaling.store.azure_errors import storage_call
from scaling.store.ports import Row
from scaling.store.row_limits import PIECE_CHARACTERS, check_row

_PIECE_MARK = "__"
_TRANSACTION_ROWS = 100
# A transaction holds 4 MiB, and JSON can spend twelve bytes on a character.
_TRANSACTION_CHARACTERS = 300_000
# What a conditional write meets if the row is gone, is there already, or has changed.
_CONFLICTS = ("ResourceNotFound", "EntityNotFound", "EntityAlreadyExists", "UpdateConditionNotSatisfied")


class AzureTables:
    def __init__(self, service: TableServiceClient) -> None:
        self._table = cache(service.get_table_client)

    def get(self, table: str, partition: str, key: str) -> Row | None:
        with storage_call(f"read the table {table}"):
            try:
                return _joined(self._table(table).get_entity(partition, key))
            except ResourceNotFoundError:
                return None

    def scan(self, table: str, partition: str, start: str = "", end: str | None = None) -> Iterator[Row]:
        query = "PartitionKey eq @partition" + " and RowKey ge @start" * bool(start) + " and RowKey lt @end" * bool(end)
        parameters = {"partition": partition, "start": start, "end": end}
        with storage_call(f"read the table {table}"):
            yield from map(_joined, self._table(table).query_entities(query, parameters=parameters))

    def insert(self, table: str, row: Row) -> bool:
        check_row(table, row)
        with storage_call(f"write the table {table}"):
            try:
                self._table(table).create_entity(_entity(row))
            except ResourceExistsError:
                return False
        return True

    def merge(self, table: str, rows: Sequence[Row]) -> None:
        for row in rows:
            check_row(table, row)
        client = self._table(table)
        with storage_call(f"write the table {table}"):
            for batch in _transactions(rows):
                if len(batch) == 1:
                    client.upsert_entity(_entity(batch[0]), mode=UpdateMode.MERGE)
                else:
                    client.submit_transaction([("upsert", _entity(row), {"mode": UpdateMode.MERGE}) for row in batch])

    def delete(self, table: str, partition: str, keys: Sequence[str]) -> None:
        client = self._table(table)
        with storage_call(f"delete from the table {table}"):
            for batch in _transactions([{"PartitionKey": partition, "RowKey": key} for key in keys]):
                try:
                    if len(batch) > 1:
                        client.submit_transaction([("delete", row) for row in batch])
                        continue
                except TableTransactionError:
                    pass  # one missing row fails a whole transaction; singly, it is no error
                for row in batch:
                    client.delete_entity(partition, row["RowKey"])

    def scan_with_versions(self, table: str, partition: str) -> Iterator[tuple[Row, str]]:
        query, parameters = "PartitionKey eq @partition", {"partition": partition}
        with storage_call(f"read the table {table}"):
            for entity in self._table(table).query_entities(query, parameters=parameters):
                yield _joined(entity), str(entity.metadata["etag"])

    def swap_row(self, table: str, row: Row, version: str | None) -> str | None:
        check_row(table, row)
        client = self._table(table)
        with storage_call(f"write the table {table}"):
            try:
                if version is None:
                    written = client.create_entity(_entity(row))
                else:
                    written = client.update_entity(
                        _entity(row), UpdateMode.REPLACE, etag=version, match_condition=MatchConditions.IfNotModified
                    )
            except HttpResponseError as error:
                if _is_conflict(error):
                    return None
                raise
        return str(written["etag"])

    def delete_row(self, table: str, partition: str, key: str, version: str) -> None:
        client = self._table(table)
        with storage_call(f"delete from the table {table}"):
            try:
                client.delete_entity(partition, key, etag=version, match_condition=MatchConditions.IfNotModified)
            except HttpResponseError as error:
                if not _is_conflict(error):
                    raise


def _is_conflict(error: HttpResponseError) -> bool:
    """The SDK leaves the code of a failed insert in the text. A table that is missing or being deleted has its own."""
    said = f"{getattr(error, 'error_code', '')} {error}"
    return error.status_code == 412 or any(code in said for code in _CONFLICTS)


def _transactions(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """A transaction may name a row only once, and stays within one partition."""
    partitions: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        partition = partitions[row["PartitionKey"]]
        partition[row["RowKey"]] = {**partition.get(row["RowKey"], {}), **row}
    for partition in partitions.values():
        batch: list[Row] = []
        size = 0
        for row in partition.values():
            characters = sum(len(value) for value in row.values() if isinstance(value, str))
            if batch and (len(batch) == _TRANSACTION_ROWS or size + characters > _TRANSACTION_CHARACTERS):
                yield batch
                batch, size = [], 0
            batch.append(row)
            size += characters
        yield batch


def _entity(row: Row) -> dict[str, Any]:
    entity: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, str):
            entity[name] = str(value[:PIECE_CHARACTERS])
            for number, start in enumerate(range(PIECE_CHARACTERS, len(value), PIECE_CHARACTERS), start=1):
                entity[f"{name}{_PIECE_MARK}{number}"] = value[start : start + PIECE_CHARACTERS]
        elif isinstance(value, int) and not -(2**31) <= value < 2**31:
            entity[name] = EntityProperty(value, EdmType.INT64)
        elif value is not None:
            entity[name] = value
    return entity


def _joined(entity: Row) -> Row:
    row = {}
    for name, value in entity.items():
        if _PIECE_MARK not in name:
            row[name] = value.value if isinstance(value, EntityProperty) else value
            number = 1
            # Only a full piece is followed by another; any beyond that is left from a longer text.
            while isinstance(value, str) and len(value) == PIECE_CHARACTERS:
                value = entity.get(f"{name}{_PIECE_MARK}{number}", "")
                row[name] += value
                number += 1
    return row
