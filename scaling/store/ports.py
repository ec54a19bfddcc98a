"""The little that Poolcast needs of a storage account. `azure.py` provides it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol

# Has "PartitionKey" and "RowKey". Values are text, numbers, booleans or times; `None` is left out.
Row = Mapping[str, Any]


class StorageError(Exception):
    """A call failed. If it was a write, it may still have taken effect."""


class RefusedRowError(StorageError):
    """Storage will never take this row, so trying again is of no use. Other rows of the call may be unwritten."""


class LeaseLostError(StorageError):
    """Another cycle may be running. This one must write nothing more, anywhere."""


class Tables(Protocol):
    def get(self, table: str, partition: str, key: str) -> Row | None: ...

    def scan(self, table: str, partition: str, start: str = "", end: str | None = None) -> Iterator[Row]:
        """The rows from `start` up to but not including `end`, in order of key."""

    def insert(self, table: str, row: Row) -> bool:
        """False, and nothing is changed, if the key is taken."""

    def merge(self, table: str, rows: Sequence[Row]) -> None:
        """Writes these columns, making rows as needed. Not atomic across rows."""

    def delete(self, table: str, partition: str, keys: Sequence[str]) -> None:
        """A row that is already gone is no error."""

    def scan_with_versions(self, table: str, partition: str) -> Iterator[tuple[Row, str]]:
        """Each row with its ETag, which every write changes."""

    def swap_row(self, table: str, row: Row, version: str | None) -> str | None:
        """Replaces only that version of the row, or with `None` only makes it. Returns the new version if it wrote."""

    def delete_row(self, table: str, partition: str, key: str, version: str) -> None:
        """Deletes only that version of the row. One that has changed or is gone is no error."""


class Lease(Protocol):
    """Keeps itself alive until it is released, or its process dies."""

    # By the service's own clock, to the second.
    taken_at: datetime

    def write(self, data: bytes) -> None:
        """Replaces the leased blob, or raises `LeaseLostError`."""

    def confirm(self) -> None:
        """Asks the service whether the lease is still ours, and raises `LeaseLostError` unless it says so."""

    def release(self) -> None:
        """Never raises: a lease that could not be released runs out."""


class Blobs(Protocol):
    def read(self, container: str, name: str) -> bytes | None: ...

    def write(self, container: str, name: str, data: bytes) -> None: ...

    def swap(self, container: str, name: str, data: bytes, version: str | None) -> str | None:
        """Writes only over that version, or with `None` only a new blob. Returns the new version if it wrote."""

    def remove(self, container: str, name: str) -> None:
        """A blob that is already gone is no error."""

    def versions(self, container: str) -> Mapping[str, str]:
        """Each blob's ETag, by name."""

    def lease(self, container: str, name: str) -> Lease | None:
        """`None` while somebody else holds it. A missing blob is made, empty."""

    def service_time(self, container: str) -> datetime:
        """The time by the service's own clock, to the second."""


class Queues(Protocol):
    def send(self, queue: str, text: str, *, delay: timedelta | None = None, keep: timedelta | None = None) -> None: ...

    def length(self, queue: str) -> int:
        """Never less than the messages in the queue, those being handled included."""


@dataclass(frozen=True, slots=True)
class Storage:
    tables: Tables
    blobs: Blobs
    queues: Queues
