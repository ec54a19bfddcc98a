"""The objects that a Workload was made for. Kueue copies none of their own marks to it, and of a Pod not even a label.

Each is kept for a while. Before a job is sent or stopped, the inbox has its owners read once more.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, NamedTuple

from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.documents import Metadata, Object, Owner
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload
from scaling.workloads.kubernetes.turns import in_turns
from scaling.workloads.source import SourceError

# By API group and kind: what makes Jobs or Pods, and passes on none of its own marks either.
MAKERS = (("batch", "CronJob"), ("apps", "ReplicaSet"), ("apps", "Deployment"))
# A Pod, its ReplicaSet and their Deployment.
_MAX_GENERATIONS = 3
_KEPT_WHILE_WAITING = timedelta(minutes=1)
_KEPT_WHILE_RUNNING = timedelta(minutes=5)
# A passing failure must not take waiting jobs from the clusters that are buying for them.
_KEPT_THROUGH_FAILURES = timedelta(minutes=10)
# Each is one kind in one namespace. The next step goes on with the rest.
MAX_LISTS_IN_A_READING = 200
# A namespace may keep thousands of finished jobs, so a few are asked for by name.
_MAX_BY_NAME = 5
# An owner reference may say anything, and these go into a path and a selector.
_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]*/)?v[a-z0-9]+")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9]*")
_NAME = re.compile(r"[a-z0-9.-]{1,253}")


@dataclass(frozen=True, slots=True)
class Owners:
    """What those of one Workload say."""

    marked: tuple[Metadata, ...] = ()
    # The completions that its batch Job has finished; `None` if it has no such Job, or that has not been read.
    succeeded: int | None = None
    # Why one of them is not known, with the remedy.
    problem: str | None = None

    def say_the_same_as(self, other: "Owners") -> bool:
        ours, theirs = ([(each.labels, each.annotations) for each in owners.marked] for owners in (self, other))
        return (ours, self.succeeded, self.problem) == (theirs, other.succeeded, other.problem)


class _AnyObject(Object):
    spec: Any = None
    status: Any = None


class _Reference(NamedTuple):
    namespace: str
    api_version: str
    kind: str
    name: str
    uid: str

    @classmethod
    def to(cls, owner: Owner, namespace: str) -> "_Reference":
        return cls(namespace, owner.api_version, owner.kind, owner.name, owner.uid)

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def is_valid(self) -> bool:
        return all((_API_VERSION.fullmatch(self.api_version), _KIND.fullmatch(self.kind), _NAME.fullmatch(self.name)))

    @property
    def resource(self) -> str:
        """The usual plural, which all of MultiKueue's own kinds have."""
        name = re.sub(r"(?<=[^aeiou])y$", "ie", self.kind.lower())
        return name + ("es" if name.endswith(("s", "x", "ch", "sh")) else "s")

    @property
    def list_path(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}/namespaces/{self.namespace}/{self.resource}"


@dataclass(frozen=True, slots=True)
class _Reading:
    at: datetime
    marked: tuple[Metadata, ...] = ()
    maker: _Reference | None = None
    succeeded: int | None = None
    problem: str | None = None


class OwnerReader:
    """An owner that cannot be read is a `problem` of its own Workload, and of no other."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._readings: dict[_Reference, _Reading] = {}
        # The rest is of this step.
        self._lists_left = 0
        # By API version and kind. One wait for a kind that does not answer is enough.
        self._failures: dict[tuple[str, str], SourceError] = {}

    def read(self, workloads: Collection[KueueWorkload], now: datetime) -> dict[str, Owners]:
        """By the id of each Workload."""
        self._lists_left, self._failures = MAX_LISTS_IN_A_READING, {}
        for _ in range(_MAX_GENERATIONS):
            self._read_due(workloads, now)
        wanted = {reference for workload in workloads for reference in self._references(workload)}
        self._readings = {reference: each for reference, each in self._readings.items() if reference in wanted}
        return {workload.metadata.id: self._owners_of(workload) for workload in workloads}

    def read_again(self, workload: KueueWorkload, now: datetime) -> Owners:
        for references in _by_list(self._references(workload)):
            self._list(references, now, needed_fresh=references)
        return self._owners_of(workload)

    def _references(self, workload: KueueWorkload) -> list[_Reference]:
        """A group of Pods has each of them as an owner. A maker is known once what it has made has been read."""
        generation = [_Reference.to(owner, workload.metadata.namespace) for owner in workload.metadata.owner_references]
        references = []
        for _ in range(_MAX_GENERATIONS):
            references += generation
            readings = [self._readings[each] for each in generation if each in self._readings]
            generation = [reading.maker for reading in readings if reading.maker]
        return list(dict.fromkeys(references))

    def _read_due(self, workloads: Collection[KueueWorkload], now: datetime) -> None:
        read_at: dict[_Reference, float] = {}
        needed_fresh = set()
        for workload in workloads:
            is_running = workload.status.is_true("Admitted")
            kept_for = _KEPT_WHILE_RUNNING if is_running else _KEPT_WHILE_WAITING
            # What a Job has finished decides whether its next attempt may be in another cluster.
            is_between_attempts = workload.status.past_runtime_s is not None and not is_running
            for reference in self._references(workload):
                reading = self._readings.get(reference)
                if reading and reading.at == now:
                    continue
                if is_between_attempts and reference.name == workload.batch_job:
                    needed_fresh.add(reference)
                if reading is None or reference in needed_fresh or abs(now - reading.at) >= kept_for:
                    read_at[reference] = reading.at.timestamp() if reading else 0
        lists = in_turns(_by_list(sorted(read_at, key=read_at.__getitem__)), lambda each: each[0].namespace)
        for references in lists[: self._lists_left]:
            self._lists_left -= 1
            self._list(references, now, needed_fresh)

    def _list(self, references: list[_Reference], now: datetime, needed_fresh: Collection[_Reference]) -> None:
        try:
            found = dict(self._found(references, now))
        except SourceError as error:
            for reference in references:
                last = self._readings.get(reference)
                may_stand = last and not last.problem and abs(now - last.at) < _KEPT_THROUGH_FAILURES
                if reference in needed_fresh or not may_stand:
                    self._readings[reference] = _Reading(now, problem=_with_remedy(error, reference))
            return
        gone = _Reading(now, problem="it is not on the manager; submit the job again")
        self._readings |= {reference: found.get(reference, gone) for reference in references}

    def _found(self, references: list[_Reference], now: datetime) -> Iterator[tuple[_Reference, _Reading]]:
        first = references[0]
        kind = first.api_version, first.kind
        if kind in self._failures:
            raise self._failures[kind]
        wanted = {(each.name, each.uid): each for each in references}
        selectors = [f"metadata.name={name}" for name, _ in wanted] if len(wanted) <= _MAX_BY_NAME else [""]
        try:
            for fields in selectors:
                for item in self._api.items(first.list_path, _AnyObject, fields=fields):
                    reference = wanted.get((item.metadata.name, item.metadata.uid))
                    if reference:
                        yield reference, _reading_of(item, reference, now)
        except SourceError as error:
            # A right may be granted in some namespaces only.
            if not (isinstance(error, RefusedError) and error.status == HTTPStatus.FORBIDDEN):
                self._failures[kind] = error
            raise

    def _owners_of(self, workload: KueueWorkload) -> Owners:
        references = self._references(workload)
        if not references:
            return Owners(problem="its Workload has no owner, so Kueue has no job to copy")
        marked: list[Metadata] = []
        succeeded = None
        for reference in references:
            reading = self._readings.get(reference)
            if reading is None or reading.problem:
                unread = "its turn has not come yet" if reference.is_valid else "no object has such a name or kind"
                why = reading.problem if reading else unread
                return Owners(problem=f"its {reference.kind} may bind it to some regions, and cannot be read: {why}")
            marked += reading.marked
            if reference.name == workload.batch_job and reading.succeeded is not None:
                succeeded = reading.succeeded
        return Owners(tuple(marked), succeeded)


def _by_list(references: Iterable[_Reference]) -> list[list[_Reference]]:
    by_path = defaultdict(list)
    for reference in references:
        if reference.is_valid:
            by_path[reference.list_path].append(reference)
    return list(by_path.values())


def _reading_of(item: _AnyObject, reference: _Reference, now: datetime) -> _Reading:
    if item.flaw:
        return _Reading(now, problem=f"it {item.flaw}")
    owners = (_Reference.to(owner, reference.namespace) for owner in item.metadata.owner_references)
    maker = next((each for each in owners if (each.group, each.kind) in MAKERS), None)
    is_job = (reference.group, reference.kind) == ("batch", "Job")
    succeeded = (item.status or {}).get("succeeded", 0) if is_job else None
    return _Reading(now, (item.metadata, *_marked_within(item.spec)), maker, succeeded)


def _marked_within(spec: Any) -> Iterator[Metadata]:
    """Some templates reach no Workload, such as those of a JobSet's Jobs and of an AppWrapper's components."""
    unseen = [spec]
    while unseen:
        value = unseen.pop()
        if isinstance(value, list):
            unseen += value
        elif isinstance(value, dict):
            unseen += value.values()
            labels, annotations = _texts(value.get("labels")), _texts(value.get("annotations"))
            if labels or annotations:
                yield Metadata.model_construct(labels=labels, annotations=annotations)


def _texts(marks: Any) -> dict[str, str]:
    return {key: str(value) for key, value in marks.items()} if isinstance(marks, dict) else {}


def _with_remedy(error: SourceError, reference: _Reference) -> str:
    status = error.status if isinstance(error, RefusedError) else None
    resource = f"{reference.resource}.{reference.group}".rstrip(".")
    if status == HTTPStatus.FORBIDDEN:
        return f"Poolcast may not list {resource} on the manager; grant that, as infra/multikueue-role.yaml does"
    if status == HTTPStatus.NOT_FOUND:
        return f"the manager has no {resource} of {reference.api_version}; see that their definition is installed"
    return str(error)
