"""How clusters that share commitments tell each other what they run: a row each, which only its own cycle writes."""

import base64
import logging
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta

from scaling.controller.state.commitments import OtherClusters, SharedUse
from scaling.store.formats import DamagedError, checked, pack, row, unpack
from scaling.store.names import REQUESTS_TABLE
from scaling.store.ports import Row, StorageError, Tables

logger = logging.getLogger(__name__)

# A cluster's name has no dot.
_PARTITION = "commitments.use"
_READ_EVERY = timedelta(minutes=1)


def publish_use(tables: Tables, cluster: str, use: SharedUse) -> None:
    tables.merge(REQUESTS_TABLE, [row(_PARTITION, cluster, use=base64.b64encode(pack(use)).decode())])


def published_use(tables: Tables, cluster: str) -> SharedUse | None:
    stored = tables.get(REQUESTS_TABLE, _PARTITION, cluster)
    try:
        return _use_in(stored) if stored else None
    except DamagedError:
        return None


class OthersReader:
    """Lasts as long as the process keeps the cluster, so that most cycles read nothing."""

    def __init__(self, tables: Tables, clusters: Collection[str]) -> None:
        self._tables, self._clusters = tables, clusters
        self._latest = OtherClusters((), read_at=None)
        self._tried_at: datetime | None = None

    def read(self, now: datetime) -> OtherClusters:
        """The last reading stands while storage fails. No hour is settled on it."""
        if self._tried_at is None or abs(now - self._tried_at) >= _READ_EVERY:
            self._tried_at = now
            try:
                rows = [each for each in self._tables.scan(REQUESTS_TABLE, _PARTITION) if self._is_wanted(each)]
                self._latest = OtherClusters(tuple(map(_use_in, rows)), read_at=now)
            except StorageError as error:
                logger.error("The other clusters' use of the commitments cannot be read: %r", str(error))
                self._latest = replace(self._latest, fault=str(error))
        return self._latest

    def _is_wanted(self, stored: Row) -> bool:
        return stored["RowKey"] in self._clusters


def _use_in(stored: Row) -> SharedUse:
    name = f"the row {_PARTITION}/{stored['RowKey']}"
    try:
        return unpack(SharedUse, base64.b64decode(checked(stored)["use"]), name)
    except (KeyError, ValueError):
        raise DamagedError(name, "not what Poolcast stores there") from None
