"""Keeps a cluster's pods, or its nodes, from one reading to the next, and catches up with them by a watch.

No connection stays open between readings, since a Functions instance may be frozen at any time.
"""

from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Generic, TypeVar

from scaling.workloads.kubernetes import api
from scaling.workloads.kubernetes.list_documents import Item
from scaling.workloads.source import SourceError

Kept = TypeVar("Kept")

# The server ends a watch after a few seconds, or sooner if the reader falls behind.
_MAX_WATCHES = 3
# A watch is served from the server's cache, and a cache that is stuck looks like a cluster in which nothing happens.
_LISTED_EVERY = timedelta(minutes=4)


class WatchedList(Generic[Item, Kept]):
    def __init__(self, client: api.Api, path: str, kind: type[Item]) -> None:
        self._api, self._path, self._kind = client, path, kind
        self._kept: dict[str, Kept] = {}
        # The resourceVersion at which `_kept` was true, or 0 if there is none.
        self._version = 0
        self._listed_at: datetime | None = None
        # Why the last reading had to list everything, if somebody could mend that.
        self.problem: str | None = None
        # Whether the last reading was a list, which has every write that was made before it.
        self.is_fresh = False

    def read(self, trim: Callable[[Item], Kept], now: datetime) -> list[Kept]:
        """Every object, in a list's order, as the API server's watch cache has them now or later."""
        self.problem = None
        self.is_fresh = not (self._may_watch(now) and self._try_to_catch_up(trim))
        if self.is_fresh:
            self._kept, self._version = {}, 0
            for page in self._api.pages(self._path, self._kind):
                self._kept.update((item.metadata.id, trim(item)) for item in page.items)
            self._version, self._listed_at = _number(page.metadata.resource_version), now
        return [self._kept[key] for key in sorted(self._kept)]

    def _may_watch(self, now: datetime) -> bool:
        if not self._version or self._listed_at is None or abs(now - self._listed_at) >= _LISTED_EVERY:
            return False
        # One page comes sooner than a bookmark, which a watch may have to wait a second for.
        return len(self._kept) > api.PAGE_SIZE

    def _try_to_catch_up(self, trim: Callable[[Item], Kept]) -> bool:
        # The goal is the watch cache's version: etcd's also moves with other kinds, which a watch may never hear of.
        present = _number(self._api.version(self._path, cached=True))
        if present < self._version and _number(self._api.version(self._path, cached=False)) < self._version:
            return False  # the cluster was restored from a backup, or made again
        try:
            if any(self._watch(present, trim) for _ in range(_MAX_WATCHES)):
                return True
            self.problem = "the watch did not reach the present"
        except SourceError as error:
            status = error.status if isinstance(error, api.RefusedError) else None
            if status == HTTPStatus.TOO_MANY_REQUESTS:
                raise  # a list would only add to the server's load
            self.problem = None if status == HTTPStatus.GONE else str(error)
        return False

    def _watch(self, present: int, trim: Callable[[Item], Kept]) -> bool:
        """Silence proves nothing, so only an event or a bookmark from `present` or later ends the catching up."""
        if 0 < self._version < present:
            with closing(self._api.watch(self._path, self._kind, str(self._version))) as changes:
                for change, item in changes:
                    if isinstance(item, self._kind):
                        self._kept[item.metadata.id] = trim(item)
                    elif change == "DELETED":
                        self._kept.pop(item.metadata.id, None)
                    self._version = _number(item.metadata.resource_version)
                    if self._version >= present:
                        break
        return self._version >= present


def _number(resource_version: str) -> int:
    """The versions of built-in kinds are etcd's revisions, which rise."""
    return int(resource_version) if resource_version.isdecimal() else 0
