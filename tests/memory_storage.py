"""A storage account in memory, for tests that run thousands of cycles. The contract tests hold it to Azurite."""

import heapq
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count

from scaling.store.azure_blobs import LEASE_SECONDS
from scaling.store.ports import LeaseLostError, Storage, StorageError
from scaling.store.row_limits import check_row


class MemoryStorage:
    """Is its own tables, blobs and queues. `around(call, is_write)` wraps every call, for tests to break it."""

    def __init__(self, now):
        self.now = now
        self.rows = defaultdict(dict)
        self.row_versions = {}
        self.contents = defaultdict(dict)
        self.leases = {}
        self.messages = defaultdict(list)
        self.calls = Counter()
        self.around = None
        # The tables and containers whose writes fail.
        self.broken = set()
        self._serial, self._row_serial = count(), count()
        self.storage = Storage(self, self, self)

    @contextmanager
    def call(self, name, *, writes):
        self.calls[name] += 1
        if self.around is None:
            yield
        else:
            with self.around(name, writes):
                yield

    def get(self, table, partition, key):
        with self.call("get", writes=False):
            row = self.rows[table, partition].get(key)
            return row and dict(row)

    def scan(self, table, partition, start="", end=None):
        with self.call("scan", writes=False):
            rows = sorted(self.rows[table, partition].items())
            return iter([dict(row) for key, row in rows if start <= key and (end is None or key < end)])

    def insert(self, table, row):
        with self.call("insert", writes=True):
            is_new = row["RowKey"] not in self.rows[table, row["PartitionKey"]]
            if is_new:
                self._merge(table, row)
            return is_new

    def merge(self, table, rows):
        if rows:
            with self.call("merge", writes=True):
                for row in rows:
                    self._merge(table, row)

    def delete(self, table, partition, keys):
        if keys:
            with self.call("delete", writes=True):
                for key in keys:
                    self.rows[table, partition].pop(key, None)

    def scan_with_versions(self, table, partition):
        with self.call("scan", writes=False):
            rows = sorted(self.rows[table, partition].items())
            return iter([(dict(row), self._version_of(table, partition, key)) for key, row in rows])

    def swap_row(self, table, row, version):
        with self.call("swap row", writes=True):
            self._check_writable(table)
            check_row(table, row)
            partition, key = row["PartitionKey"], row["RowKey"]
            if self._version_of(table, partition, key) != version:
                return None
            self.rows[table, partition].pop(key, None)
            self._merge(table, row)
            return self._version_of(table, partition, key)

    def delete_row(self, table, partition, key, version):
        with self.call("delete", writes=True):
            if self._version_of(table, partition, key) == version:
                del self.rows[table, partition][key]

    def _version_of(self, table, partition, key):
        return str(self.row_versions.get((table, partition, key))) if key in self.rows[table, partition] else None

    def _merge(self, table, row):
        self._check_writable(table)
        partition = self.rows[table, row["PartitionKey"]]
        merged = partition.get(row["RowKey"], {}) | {name: value for name, value in row.items() if value is not None}
        check_row(table, merged)
        partition[row["RowKey"]] = merged
        self.row_versions[table, row["PartitionKey"], row["RowKey"]] = next(self._row_serial)

    def _check_writable(self, name):
        if name in self.broken:
            raise StorageError(f"could not write {name}: the server is busy")

    def read(self, container, name):
        with self.call("read", writes=False):
            return self.contents[container].get(name, (None,))[0]

    def write(self, container, name, data):
        with self.call("write", writes=True):
            self._check_writable(container)
            self.contents[container][name] = (data, str(next(self._serial)))

    def swap(self, container, name, data, version):
        with self.call("swap", writes=True):
            self._check_writable(container)
            if self.contents[container].get(name, (None, None))[1] != version:
                return None
            self.contents[container][name] = (data, str(next(self._serial)))
            return self.contents[container][name][1]

    def remove(self, container, name):
        with self.call("remove", writes=True):
            self.contents[container].pop(name, None)

    def versions(self, container):
        with self.call("versions", writes=False):
            return {name: version for name, (_, version) in self.contents[container].items()}

    def service_time(self, container):
        with self.call("service time", writes=False):
            return self.now()

    def lease(self, container, name):
        with self.call("lease", writes=True):
            holder = self.leases.get((container, name))
            if holder and holder.until > self.now():
                return None
            self.contents[container].setdefault(name, (b"", "0"))
            self.leases[container, name] = MemoryLease(self, container, name)
            return self.leases[container, name]

    def send(self, queue, text, *, delay=None, keep=None):
        with self.call("send", writes=True):
            self.put(queue, text, self.now() + (delay or timedelta(0)))

    def length(self, queue):
        with self.call("length", writes=False):
            return len(self.messages[queue])

    def put(self, queue, text, due):
        heapq.heappush(self.messages[queue], (due, next(self._serial), text))

    def take(self, queue):
        """The earliest message that is due, if any."""
        waiting = self.messages[queue]
        return heapq.heappop(waiting)[2] if waiting and waiting[0][0] <= self.now() else None


class MemoryLease:
    def __init__(self, account, container, name):
        self._account, self._blob = account, (container, name)
        self.taken_at = account.now()
        self.until = self.taken_at + timedelta(seconds=LEASE_SECONDS)

    def write(self, data):
        with self._account.call("write under lease", writes=True):
            self._check()
            container, name = self._blob
            self._account.contents[container][name] = (data, "leased")

    def confirm(self):
        try:
            with self._account.call("confirm", writes=False):
                self._check()
        except StorageError as error:
            raise LeaseLostError("the lease could not be renewed") from error

    def release(self):
        with suppress(StorageError), self._account.call("release", writes=True):
            self._check()
            del self._account.leases[self._blob]

    def _check(self):
        if self._account.leases.get(self._blob) is not self:
            raise LeaseLostError("the lease was lost")
        self.until = self._account.now() + timedelta(seconds=LEASE_SECONDS)
