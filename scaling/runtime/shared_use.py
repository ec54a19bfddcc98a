"""The clusters' ledger in Table Storage: one partition, which a single call reads whole."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from scaling.controller.ledger import Entries, LedgerError, Report, Shares
from scaling.store.formats import DamagedError, pack_text, row, unpack_column
from scaling.store.names import REQUESTS_TABLE
from scaling.store.ports import StorageError, Tables

logger = logging.getLogger(__name__)

# The name of a cluster or a fleet has no dot.
_PARTITION = "clusters.ledger"
_SHARES_OF = "shares."


class StoredLedger:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def read(self) -> Entries:
        reports, damaged, shares = {}, {}, {}
        with _as_ledger_error("read"):
            for stored, version in self._tables.scan_with_versions(REQUESTS_TABLE, _PARTITION):
                key = stored["RowKey"]
                if key.startswith(_SHARES_OF):
                    try:
                        found = unpack_column(Shares, stored, "shares")
                    except DamagedError:
                        found = Shares()
                    shares[key.removeprefix(_SHARES_OF)] = replace(found, version=version)
                else:
                    try:
                        reports[key] = unpack_column(Report, stored, "report")
                    except DamagedError as error:
                        damaged[key] = f"the report of {key} is {error.fault}, until its next cycle writes it again"
        return Entries(reports=reports, damaged=damaged, shares=shares)

    def report(self, cluster: str, report: Report) -> None:
        with _as_ledger_error("written"):
            self._tables.merge(REQUESTS_TABLE, [row(_PARTITION, cluster, report=pack_text(report))])

    def swap(self, fleet: str, shares: Shares) -> Shares | None:
        new = row(_PARTITION, _SHARES_OF + fleet, shares=pack_text(replace(shares, version=None)))
        with _as_ledger_error("written"):
            version = self._tables.swap_row(REQUESTS_TABLE, new, shares.version)
        return replace(shares, version=version) if version else None


def last_report(tables: Tables, cluster: str) -> Report:
    """For a cluster that has lost its state. It is empty if that is missing or damaged too."""
    stored = tables.get(REQUESTS_TABLE, _PARTITION, cluster)
    try:
        return unpack_column(Report, stored, "report") if stored else Report()
    except DamagedError:
        return Report()


@contextmanager
def _as_ledger_error(verb: str) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        logger.error("The clusters' ledger cannot be %s: %r", verb, str(error))
        raise LedgerError(str(error)) from error
