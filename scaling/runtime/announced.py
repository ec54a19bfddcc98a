"""The jobs that submitters have announced: their stored messages, as one cycle's source or one fleet step's inbox."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from catalog.sizes import Catalog
from scaling.config.configuration import Configuration
from scaling.config.fleets import Fleet
from scaling.controller.state.nodes import Nodes
from scaling.model.jobs import JobRun
from scaling.model.records import Closure, JobFile
from scaling.runtime.answers import MessageCache, StoredAnswers
from scaling.runtime.cluster import ManagedCluster
from scaling.store import names
from scaling.store.job_log import JobLog
from scaling.store.ports import LeaseLostError, Storage, StorageError
from scaling.store.runs import Runs, brief_run
from scaling.workloads.merge import KUBERNETES, Workloads
from scaling.workloads.queue.inbox import InboxPorts, QueueInbox
from scaling.workloads.queue.member_source import MemberSource, Seat
from scaling.workloads.queue.messages import Message
from scaling.workloads.queue.source import QueueSource
from scaling.workloads.queue.upkeep import Upkeep
from scaling.workloads.source import SourceError


class _StoredJobs:
    """A cluster's or a fleet's messages and answers, as `reader` reads and writes them."""

    def __init__(self, storage: Storage, owner: str, reader: str, cache: MessageCache, *, is_shared: bool) -> None:
        self.log = JobLog(storage.tables, owner, cache.jobs, is_shared=is_shared)
        self.answers = StoredAnswers(storage.blobs, reader, cache.answers)

    def keep_up(self, upkeep: Upkeep) -> None:
        self.log.close(upkeep.to_close)
        self.log.drop(upkeep.to_drop)
        self.log.forget(list(upkeep.to_forget))
        # These go last: a job whose messages had outlasted its `start` would be taken for held.
        self.answers.forget(set(upkeep.dropped_keys).union(*upkeep.to_forget.values()))


class AnnouncedJobs:
    def __init__(self, cluster: ManagedCluster, nodes: Nodes) -> None:
        self._cluster, self._nodes = cluster, nodes
        self._policy, self._team_field = cluster.policy, cluster.settings.queue.team_field
        self._group_waits = {
            name: group.default_max_wait for name, group in cluster.policy.groups.items() if group.default_max_wait
        }
        self._own_jobs = self._stored(cluster.name)
        self._own = self._source_over(self._own_jobs)
        self._of_fleet: tuple[MemberSource, _StoredJobs] | None = None

    @property
    def source(self) -> QueueSource | MemberSource:
        return self._of_fleet[0] if self._of_fleet else self._own

    @property
    def may_have_fleet_jobs(self) -> bool:
        return self._of_fleet is not None and self._of_fleet[0].may_have_fleet_jobs

    def join(self, fleet: str, settings: Fleet, region_of: Callable[[str], str | None]) -> None:
        """Has `source` report the cluster's share of the fleet's jobs too."""
        name, stored = self._cluster.name, self._stored(fleet)
        seat = Seat(fleet=fleet, settings=settings, cluster=name, region=partial(region_of, name))
        self._of_fleet = MemberSource(self._own, partial(self._source_over, stored), seat), stored

    def has_any_to_close(self, workloads: Workloads, now: datetime) -> bool:
        return any(upkeep for _, upkeep in self._upkeep(workloads, now))

    def close_ended(self, workloads: Workloads, now: datetime) -> None:
        """Call this only once their runs are stored."""
        for stored, upkeep in self._upkeep(workloads, now):
            stored.keep_up(upkeep)

    def _upkeep(self, workloads: Workloads, now: datetime) -> Iterator[tuple[_StoredJobs, Upkeep]]:
        taken_over = {job: Closure(at=now, until=now, copies=pods) for job, pods in workloads.taken_over().items()}
        if self._own.name not in workloads.reports:
            return  # no run was reported, so none has been stored
        if self._of_fleet:
            member, stored = self._of_fleet
            yield stored, member.fleet_upkeep(taken_over, workloads.may_have_live_pods)
            taken_over = {job: closure for job, closure in taken_over.items() if job not in member.fleet_ids}
        yield self._own_jobs, self._own.upkeep.closing_also(taken_over)

    def _stored(self, owner: str) -> _StoredJobs:
        cluster = self._cluster
        cache = cluster.message_caches.setdefault(owner, MessageCache())
        return _StoredJobs(cluster.storage, owner, cluster.name, cache, is_shared=owner != cluster.name)

    def _source_over(self, stored: _StoredJobs, **of_fleet: Any) -> QueueSource:
        cluster = self._cluster
        return QueueSource(
            cluster.settings.queue,
            cluster.config.catalog,
            stored.log.read,
            partial(_backlog, cluster.storage),
            beside_kubernetes=any(source.name == KUBERNETES for source in cluster.schedulers),
            cordons=lambda: {name: machine.cordon for name, machine in self._nodes.machines.items()},
            board=stored.answers,
            default_wait=self._default_wait,
            **of_fleet,
        )

    def _default_wait(self, submission: Message) -> timedelta:
        """At most. Which groups could run the job is for the planner to say."""
        of_team = self._policy.team_max_waits.get(getattr(submission, self._team_field))
        if of_team is not None:
            return of_team
        if submission.group:
            return self._group_waits.get(submission.group, timedelta(0))
        return max(self._group_waits.values(), default=timedelta(0))


def fleet_inbox(
    storage: Storage,
    configuration: Configuration,
    fleet: str,
    catalog: Catalog,
    cache: MessageCache,
    region_of: Callable[[str], str | None],
) -> QueueInbox:
    """For one step, under its lease. `catalog` is that of the fleet's home."""
    home, stored = configuration.fleets[fleet].home, _StoredJobs(storage, fleet, fleet, cache, is_shared=True)

    def files(*, afresh: bool) -> list[JobFile]:
        return stored.log.read(afresh=afresh)

    def store_run(cluster: str, run: JobRun) -> None:
        Runs(storage.tables, cluster).add([brief_run(run)])

    ports = InboxPorts(
        files=_as_source_errors()(files),
        answers=stored.answers,
        backlog=_as_source_errors()(partial(_backlog, storage)),
        region_of=_as_source_errors()(region_of),
        store_run=_as_source_errors()(store_run),
        keep_up=_as_source_errors()(stored.keep_up),
    )
    settings = configuration.clusters[home].queue
    return QueueInbox(configuration.fleets[fleet], configuration.clusters.keys(), settings, catalog, ports)


def _backlog(storage: Storage) -> int:
    return sum(map(storage.queues.length, (names.JOBS_QUEUE, names.JOBS_POISON_QUEUE)))


@contextmanager
def _as_source_errors() -> Iterator[None]:
    try:
        yield
    except LeaseLostError:
        raise
    except StorageError as error:
        raise SourceError(str(error)) from error
