"""How values are written down. Every row and blob carries the version of its format.

A field may be added if it has a default. Any other change needs a new version, and a step in `migrations.py`.
"""

import base64
import gzip
import hashlib
import json
import zlib
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from scaling.store.ports import Row, StorageError

FORMAT = 2
_LAST_SECOND = 10**11 - 1

Value = TypeVar("Value")


class NewerFormatError(StorageError):
    """A later release wrote this. It is refused rather than misread or overwritten."""


class DamagedError(StorageError):
    """A blob was read, and is not what was written."""

    def __init__(self, name: str, how: str) -> None:
        self.fault = f"damaged ({how})"
        super().__init__(f"{name} is {self.fault}; the app sets it aside when it next reads it")


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def to_json(value: object) -> str:
    return _adapter(type(value)).dump_json(value).decode()


def from_json(kind: type[Value], text: str) -> Value:
    value: Value = _adapter(kind).validate_json(text)
    return value


def pack(value: object) -> bytes:
    """A blob's bytes. The same value always gives the same bytes, so that a write that changes nothing is spared."""
    return gzip.compress(f'{{"format":{FORMAT},"value":{to_json(value)}}}'.encode(), compresslevel=1, mtime=0)


def unpack(kind: type[Value], data: bytes, name: str, upgrade: Callable[[Any, int], None] | None = None) -> Value:
    """`upgrade` is the blob's migration, unless all formats agree on such a blob."""
    try:
        if not data:
            raise EOFError
        document = json.loads(gzip.decompress(data))
        _refuse_newer(document["format"], name)
        if upgrade:
            upgrade(document["value"], document["format"])
        value: Value = _adapter(kind).validate_python(document["value"])
    except EOFError:
        raise DamagedError(name, "cut short") from None
    except (OSError, zlib.error):
        raise DamagedError(name, "not valid gzip") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DamagedError(name, "not what Poolcast stores there") from None
    return value


def pack_text(value: object) -> str:
    """A column's text. It is compressed, since a row holds 1 MiB, and its checksum shows any damage."""
    return base64.b64encode(pack(value)).decode()


def unpack_column(kind: type[Value], stored: Row, column: str) -> Value:
    name = f"the row {stored['PartitionKey']}/{stored['RowKey']}"
    try:
        data = base64.b64decode(checked(stored)[column])
    except (KeyError, TypeError, ValueError):
        raise DamagedError(name, "not what Poolcast stores there") from None
    return unpack(kind, data, name)


def row(partition: str, key: str, **columns: Any) -> Row:
    return {"PartitionKey": partition, "RowKey": key, "format": FORMAT, **columns}


def checked(stored: Row) -> Row:
    _refuse_newer(stored["format"], f"the row {stored['PartitionKey']}/{stored['RowKey']}")
    return stored


def digest(text: str) -> str:
    """Stands for a user's text in a key, where several characters are forbidden and the length is limited."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def newest_first(at: datetime) -> str:
    """The start of a key that sorts later times first, since a table is read in ascending order only."""
    return f"{_LAST_SECOND - int(at.timestamp()):011d}"


def _refuse_newer(version: int, name: str) -> None:
    if version > FORMAT:
        raise NewerFormatError(f"{name} has format {version}, and this release reads up to {FORMAT}; upgrade Poolcast")
