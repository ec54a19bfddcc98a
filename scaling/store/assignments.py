"""A fleet's assignments: one row for each job that has been given to a cluster, and the trails of jobs that have ended.

A row has the whole assignment in one column, and says again in plain columns which job it is and which cluster has it.
So damage to either half leaves enough to keep the job where it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from scaling.model.fleet import Assignment, Custody, Handover, Terms
from scaling.store.formats import DamagedError, NewerFormatError, digest, newest_first, pack_text, row, unpack_column
from scaling.store.names import DECISIONS_TABLE, JOBS_TABLE
from scaling.store.ports import Row, Tables
from scaling.store.timeline import Timeline

_DAMAGED = "the record of its assignment was damaged, and it may be running there"

# What a process keeps of a fleet's rows between readings, by row key, so that it unpacks only those that have changed.
AssignmentCache = dict[str, Assignment]


@dataclass(slots=True)
class AssignmentReading:
    by_key: dict[str, Assignment] = field(default_factory=dict)
    # By where the row is, what is wrong with it. It is never written over, so its job can be given to no cluster.
    unreadable: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ClosedAssignment:
    at: datetime
    assignment: Assignment


class Assignments:
    def __init__(self, tables: Tables, fleet: str, cache: AssignmentCache | None = None) -> None:
        self._tables, self._partition = tables, f"{fleet}|assignments"
        self._cache = {} if cache is None else cache

    def read(self) -> AssignmentReading:
        reading, fresh = AssignmentReading(), {}
        for stored, version in self._tables.scan_with_versions(JOBS_TABLE, self._partition):
            assignment = self._cache.get(stored["RowKey"])
            if assignment is None or assignment.version != version:
                try:
                    assignment = replace(_assignment_in(stored), version=version)
                except (DamagedError, NewerFormatError) as error:
                    fault = error.fault if isinstance(error, DamagedError) else "of a later release"
                    reading.unreadable[f"{JOBS_TABLE}/{self._partition}/{stored['RowKey']}"] = fault
                    continue
            reading.by_key[assignment.key] = fresh[stored["RowKey"]] = assignment
        self._cache.clear()
        self._cache.update(fresh)
        return reading

    def swap(self, assignment: Assignment) -> Assignment | None:
        """Writes only over `assignment.version`, or with none only a new row. Returns it as stored, if it wrote."""
        stored = row(
            self._partition,
            digest(assignment.key),
            job_key=assignment.key,
            job=assignment.job,
            inbox=assignment.inbox,
            cluster=assignment.cluster,
            changed_at=assignment.trail[-1].at,
            assignment=pack_text(replace(assignment, version=None)),
        )
        version = self._tables.swap_row(JOBS_TABLE, stored, assignment.version)
        return None if version is None else replace(assignment, version=version)

    def remove(self, assignment: Assignment) -> None:
        """Unless its row has changed since it was read."""
        if assignment.version is not None:
            self._tables.delete_row(JOBS_TABLE, self._partition, digest(assignment.key), assignment.version)


class ClosedAssignments(Timeline):
    """A key has the time and then the job, so that one job's rows are found without unpacking any other's."""

    def __init__(self, tables: Tables, fleet: str) -> None:
        super().__init__(tables, DECISIONS_TABLE, f"{fleet}|closed")

    def add(self, assignment: Assignment, now: datetime) -> None:
        key = f"{newest_first(now)}|{digest(assignment.job)}|{digest(assignment.key)}"
        closed = ClosedAssignment(now, replace(assignment, move=None, version=None))
        self.tables.merge(self.table, [row(self.partition, key, closed=pack_text(closed))])

    def read(self, since: datetime | None = None, *, job: str | None = None) -> Iterator[ClosedAssignment]:
        """Newest first. A job that was closed twice, as after a crash, comes once; a damaged row is passed over."""
        seen = set()
        for stored in self.rows(since):
            if job is not None and digest(job) not in stored["RowKey"]:
                continue
            try:
                closed = unpack_column(ClosedAssignment, stored, "closed")
            except DamagedError:
                continue
            identity = closed.assignment.key, closed.assignment.trail[0].at
            if identity not in seen:
                seen.add(identity)
                yield closed


def _assignment_in(stored: Row) -> Assignment:
    """Where only the plain columns are left, the job counts as claimed: only its own cluster can then free it."""
    try:
        return unpack_column(Assignment, stored, "assignment")
    except DamagedError:
        texts = [stored.get(name) for name in ("job_key", "job", "inbox", "cluster")]
        is_whole = all(text and isinstance(text, str) for text in texts)
        is_dated = isinstance(stored.get("changed_at"), datetime)
        if not (is_whole and is_dated and digest(stored["job_key"]) == stored["RowKey"]):
            raise
    cluster = stored["cluster"]
    return Assignment(
        key=stored["job_key"],
        job=stored["job"],
        inbox=stored["inbox"],
        cluster=cluster,
        custody=Custody.CLAIMED,
        terms=Terms(data_in=cluster, stays_because=_DAMAGED),
        trail=(Handover(at=stored["changed_at"], cluster=cluster, custody=Custody.GIVEN, reason=_DAMAGED),),
    )
