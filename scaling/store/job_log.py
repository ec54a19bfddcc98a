"""Submitters' messages, one row each, so that neither their order nor their repetition matters.

A job's rows stay in its cluster's or fleet's partition while it matters. Closing it leaves a tombstone in another, so a
cycle reads live jobs only. A message that comes after that is stored with the tombstone's figures, in a *late* row.

That partition is divided into 256 buckets by the first two digits of a row's key. Every write gives its bucket a new
version, so a process that has read the jobs before reads the versions, and then only the buckets that have changed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby, islice
from uuid import uuid4

from scaling.model.records import Closure, HeardMessage, JobFile
from scaling.store.formats import checked, digest, row
from scaling.store.migrations import with_whole_closure
from scaling.store.names import JOBS_TABLE
from scaling.store.ports import Row, Tables

_CLOSED = "closed"
_LATE = "late"
_PRUNED_AT_ONCE = 1000
_GOLDEN_STEP = 0x9E37
_BUCKETS = tuple(f"{number:02x}" for number in range(256))


@dataclass(frozen=True, slots=True)
class _Bucket:
    version: str | None
    files: list[JobFile] = field(default_factory=list)
    # Each job's rows.
    keys: dict[str, list[str]] = field(default_factory=dict)


# Most buckets of a small log have never been written, and share this one.
_UNUSED = _Bucket(None)
# What a process keeps of a cluster's live jobs between cycles.
JobCache = dict[str, _Bucket]


class JobLog:
    def __init__(self, tables: Tables, owner: str, cache: JobCache | None = None, *, is_shared: bool = False) -> None:
        """`owner` is a cluster or a fleet. A `cache` may be read through only under a lease.

        A fleet's log `is_shared`: its step and its clusters each read and change it under a lease of their own.
        """
        self._tables, self._live, self._tombstones = tables, owner, f"{owner}|{_CLOSED}"
        self._versions, self._cache = f"{owner}|versions", {} if cache is None else cache
        self._is_shared = is_shared
        self._keys: dict[str, list[str]] = {}

    def is_closed(self, job_id: str) -> bool:
        return self.closure(job_id) is not None

    def closure(self, job_id: str) -> Closure | None:
        tombstone = self._tables.get(JOBS_TABLE, self._tombstones, digest(job_id))
        return _closure(tombstone) if tombstone else None

    def add(self, job_id: str, text: str, *, essence: str, now: datetime, after: Closure | None = None) -> bool:
        """A message with the same `essence` as an earlier one only shows that the job is still wanted: then false."""
        key = f"{digest(job_id)}|{digest(essence)}" + (f"|{_LATE}" if after else "")
        stored = row(self._live, key, job_id=job_id, message=text, first_heard_at=now, last_heard_at=now)
        is_new = self._tables.insert(JOBS_TABLE, {**stored, **(_closure_columns(after) if after else {})})
        if not is_new:
            self._tables.merge(JOBS_TABLE, [row(self._live, key, job_id=job_id, last_heard_at=now)])
        # Should this fail, the message is delivered again.
        self._touch([job_id])
        return is_new

    def file_of(self, job_id: str) -> JobFile:
        rows = self._tables.scan(JOBS_TABLE, self._live, f"{digest(job_id)}|", f"{digest(job_id)}|~")
        return _job_file(job_id, list(map(checked, rows)))

    def all_known_of(self, job_id: str) -> JobFile:
        """With its closure, even if its rows have gone."""
        file = self.file_of(job_id)
        return file if file.closure else replace(file, closure=self.closure(job_id))

    def read(self, *, afresh: bool = False) -> list[JobFile]:
        # The versions are read first, so a row that comes meanwhile makes its bucket look changed next time.
        rows = map(checked, self._tables.scan(JOBS_TABLE, self._versions))
        versions = {stored["RowKey"] + column[1:]: stored[column] for stored in rows for column in _columns(stored)}
        cache = self._cache
        stale = {name for name in _BUCKETS if afresh or name not in cache or cache[name].version != versions.get(name)}
        if stale:
            cache.update(self._read_buckets(stale, versions))
        buckets = [cache[name] for name in _BUCKETS if cache[name].files]
        self._keys = _keys_in(buckets)
        return [file for bucket in buckets for file in bucket.files]

    def close(self, closures: Mapping[str, Closure]) -> None:
        columns = {job: _closure_columns(closure) for job, closure in closures.items()}
        tombstones = [row(self._tombstones, digest(job), **each) for job, each in columns.items()]
        marks = [row(self._live, _closing_key(job), job_id=job, **each) for job, each in columns.items()]
        with self._changing(closures):
            self._tables.merge(JOBS_TABLE, tombstones)
            self._tables.merge(JOBS_TABLE, marks)

    def forget(self, job_ids: Sequence[str]) -> None:
        """Deletes the rows that the last `read` found. The closing marks go last, or a crash could revive a job."""
        # So could a row whose writer died before it changed the version, so a closed job's rows are looked up afresh.
        closed = [job_id for job_id in job_ids if _closing_key(job_id) in self._keys.get(job_id, ())]
        fresh = _keys_in(self._read_buckets(_buckets_of(closed), {}).values())
        # A late row that has come since may begin a new attempt, and needs no mark.
        unread = [key for job_id in closed for key in fresh.get(job_id, ()) if not key.endswith(_LATE)]
        keys = list(dict.fromkeys([*unread, *(key for job_id in job_ids for key in self._keys.get(job_id, ()))]))
        with self._changing(job_ids):
            self._tables.delete(JOBS_TABLE, self._live, [key for key in keys if not key.endswith(_CLOSED)])
            self._tables.delete(JOBS_TABLE, self._live, [key for key in keys if key.endswith(_CLOSED)])

    def drop(self, messages: Mapping[str, Sequence[HeardMessage]]) -> None:
        """Deletes some of the messages of jobs that are still live. They are given by job id."""
        with self._changing(messages):
            self._tables.delete(JOBS_TABLE, self._live, [each.key for of_job in messages.values() for each in of_job])

    def prune(self, before: datetime) -> Iterator[None]:
        """Deletes the older tombstones, a page at each step.

        Their keys say nothing of their age, and a busy cluster has more than one day's upkeep can read. So each day
        begins at another place: steps of the golden ratio leave no stretch unread for long.
        """
        first = f"{before.toordinal() * _GOLDEN_STEP % 0x10000:04x}"
        for start, end in ((first, None), ("", first)):
            tombstones = self._tables.scan(JOBS_TABLE, self._tombstones, start, end)
            while page := list(islice(tombstones, _PRUNED_AT_ONCE)):
                old = [stored["RowKey"] for stored in page if stored["closed_at"] < before]
                self._tables.delete(JOBS_TABLE, self._tombstones, old)
                yield

    @contextmanager
    def _changing(self, job_ids: Collection[str]) -> Iterator[None]:
        """The version changes before the write, which a crash could follow, and again if others may read meanwhile."""
        self._touch(job_ids)
        yield
        if self._is_shared:
            self._touch(job_ids)

    def _touch(self, job_ids: Iterable[str]) -> None:
        version = uuid4().hex
        # A row has a column for each of 16 buckets, since an entity may have only 252.
        rows = [row(self._versions, name[0], **{f"v{name[1]}": version}) for name in sorted(_buckets_of(job_ids))]
        self._tables.merge(JOBS_TABLE, rows)

    def _read_buckets(self, names: Set[str], versions: Mapping[str, str]) -> JobCache:
        by_job: dict[str, list[Row]] = defaultdict(list)
        # Neighbours are read in one range, so a cold start or a burst takes a single scan.
        for run in [list(run) for wanted, run in groupby(_BUCKETS, lambda name: name in names) if wanted]:
            for stored in map(checked, self._tables.scan(JOBS_TABLE, self._live, run[0], f"{run[-1]}~")):
                by_job[stored["job_id"]].append(stored)
        used = (versions.keys() & names) | {rows[0]["RowKey"][:2] for rows in by_job.values()}
        buckets = dict.fromkeys(names, _UNUSED) | {name: _Bucket(versions.get(name)) for name in used}
        for job_id, rows in by_job.items():
            bucket = buckets[rows[0]["RowKey"][:2]]
            bucket.files.append(_job_file(job_id, rows))
            bucket.keys[job_id] = [stored["RowKey"] for stored in rows]
        return buckets


def _buckets_of(job_ids: Iterable[str]) -> set[str]:
    return {digest(job_id)[:2] for job_id in job_ids}


def _closing_key(job_id: str) -> str:
    return f"{digest(job_id)}|{_CLOSED}"


def _keys_in(buckets: Iterable[_Bucket]) -> dict[str, list[str]]:
    return {job_id: keys for bucket in buckets for job_id, keys in bucket.keys.items()}


def _columns(versions: Row) -> list[str]:
    return [name for name in versions if len(name) == len("v0")]


def _closure_columns(closure: Closure) -> dict[str, object]:
    return {
        "closed_at": closure.at,
        "until": closure.until,
        "is_exact": closure.is_exact,
        "copies": closure.copies,
        # A merge leaves a column as it was for `None`.
        "cluster": closure.cluster or "",
    }


def _closure(stored: Row) -> Closure:
    whole = with_whole_closure(stored)
    return Closure(
        at=whole["closed_at"],
        until=whole["until"],
        is_exact=whole["is_exact"],
        copies=whole["copies"],
        cluster=whole.get("cluster") or None,
    )


def _job_file(job_id: str, rows: list[Row]) -> JobFile:
    messages = tuple(
        HeardMessage(
            text=each["message"],
            first_heard_at=each["first_heard_at"],
            last_heard_at=each["last_heard_at"],
            is_late=each["RowKey"].endswith(_LATE),
            key=each["RowKey"],
        )
        for each in rows
        if "message" in each
    )
    closures = (_closure(each) for each in rows if "closed_at" in each)
    return JobFile(job_id=job_id, messages=messages, closure=max(closures, key=lambda c: (c.until, c.at), default=None))
