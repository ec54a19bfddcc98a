"""The latest quotes of a fleet's clusters: a row each, which only its own cycle writes."""

import logging
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from scaling.model.quotes import Quotes
from scaling.store.formats import DamagedError, NewerFormatError, checked, pack_text, row, unpack_column
from scaling.store.names import REQUESTS_TABLE
from scaling.store.ports import Tables

logger = logging.getLogger(__name__)

# The time has a column of its own, so that quotes which differ only in it are the same text.
_NO_TIME = datetime(2000, 1, 1, tzinfo=UTC)


class PublishedQuotes:
    def __init__(self, tables: Tables, fleet: str) -> None:
        self._tables, self._partition = tables, f"{fleet}|quotes"

    def read(self) -> dict[str, Quotes]:
        """A cluster whose row cannot be read is left out, and so is silent until its next cycle writes it again."""
        by_cluster = {}
        for stored in self._tables.scan(REQUESTS_TABLE, self._partition):
            try:
                quotes = unpack_column(Quotes, stored, "quotes")
            except (DamagedError, NewerFormatError) as error:
                logger.error("The quotes of %s are passed over: %r", stored["RowKey"], str(error))
                continue
            if isinstance(stored.get("at"), datetime):
                by_cluster[stored["RowKey"]] = replace(quotes, at=stored["at"])
        return by_cluster

    def publish(self, quotes: Quotes, *, again_after: timedelta) -> None:
        """Compares with the stored row, since the cluster's last cycle may have run in another process."""
        text = pack_text(replace(quotes, at=_NO_TIME))
        stored = self._tables.get(REQUESTS_TABLE, self._partition, quotes.cluster) or {}
        if isinstance(stored.get("format"), int) and checked(stored).get("quotes") == text:
            published_at = stored.get("at")
            if isinstance(published_at, datetime) and timedelta(0) <= quotes.at - published_at < again_after:
                return
        self._tables.merge(REQUESTS_TABLE, [row(self._partition, quotes.cluster, at=quotes.at, quotes=text)])

    def prune(self, before: datetime) -> None:
        """Deletes those of clusters that have long left the fleet."""
        rows = self._tables.scan(REQUESTS_TABLE, self._partition)
        old = [each["RowKey"] for each in rows if not isinstance(each.get("at"), datetime) or each["at"] < before]
        self._tables.delete(REQUESTS_TABLE, self._partition, old)
