"""The fleet's `Inbox` over the Workloads of one MultiKueue manager.

A job is recorded as sent before its cluster is nominated, and stays so until it is sure not to start there. Kueue
clears the nomination whenever it requeues a job, and the same cluster is then nominated again. So only that cluster,
which sees whether the pods have stopped, can hand the job on.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from http import HTTPStatus

from scaling.config.kubernetes import KubernetesSettings
from scaling.config.multikueue import MultiKueueSettings
from scaling.model.fleet import Assignment, FleetJob
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.events import NOT_DISPATCHED
from scaling.workloads.kubernetes.gate_patches import STATUS
from scaling.workloads.kubernetes.multikueue.jobs import ANOTHER_DISPATCHER, Dispatch, FleetJobs
from scaling.workloads.kubernetes.multikueue.manager import ChangedError, Manager
from scaling.workloads.kubernetes.multikueue.owners import OwnerReader
from scaling.workloads.kubernetes.multikueue.workers import Copy, CopyState, Worker
from scaling.workloads.kubernetes.multikueue.writer import Writer
from scaling.workloads.kubernetes.provisioning import OF_ONE_OBJECT
from scaling.workloads.kubernetes.turns import in_turns
from scaling.workloads.source import SourceError

# The annotation that says which cluster the job was given to, and why.
CHOICE = "poolcast/choice"
# The next step goes on with the rest.
MAX_WRITES_IN_A_TELLING = 100
_OF_EVERY_WRITE = (HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS)
# A refusal may come late, as from a webhook that is down.
_MAX_FAILING_NAMESPACES = 5
_REWORD_AFTER = timedelta(minutes=1)
_MAX_MESSAGE_LENGTH = 1024


class MultiKueueInbox:
    """Lasts from step to step, and is used by one at a time."""

    name = "multikueue"

    def __init__(
        self,
        fleet: str,
        settings: MultiKueueSettings,
        manager: Api,
        workers: Mapping[str, Api],
        reading: KubernetesSettings,
        identity_label: str = "",
    ) -> None:
        """`workers` is by cluster. `reading` says what a job's team is, and whether it gets events."""
        self._manager, self._posts_events = Manager(manager), reading.events
        self._owners = OwnerReader(manager)
        self._workers = {cluster: Worker(api) for cluster, api in workers.items()}
        self._worker_names = {cluster: settings.worker_name(cluster) for cluster in workers}
        self._fleet_jobs = FleetJobs(fleet, self._worker_names, reading, identity_label)
        # By key: when its owner was last told why it waits.
        self._worded_at: dict[str, datetime] = {}
        # The rest is of this step.
        self._dispatches: dict[str, Dispatch] = {}
        self._sent: set[str] = set()
        self._outage: SourceError | None = None

    def read(self, now: datetime) -> Sequence[FleetJob]:
        self._dispatches, self._sent, self._outage = {}, set(), None
        for worker in self._workers.values():
            worker.forget()
        objects = self._manager.read(now)
        dispatches = self._fleet_jobs.read(objects, self._owners.read(objects.workloads, now), now)
        self._dispatches = {dispatch.job.key: dispatch for dispatch in dispatches}
        self._worded_at = {key: at for key, at in self._worded_at.items() if key in self._dispatches}
        return [dispatch.job for dispatch in dispatches]

    def send(self, job: FleetJob, assignment: Assignment, now: datetime, still_ours: Callable[[], None]) -> None:
        dispatch, cluster = self._dispatches[job.key], assignment.cluster
        why_not = _why_not_to(dispatch.job, cluster)
        if why_not:
            raise SourceError(why_not)
        if self._outage:
            raise self._outage
        owners = self._owners.read_again(dispatch.workload, now)
        if not owners.say_the_same_as(dispatch.owners):
            raise SourceError(owners.problem or "its marks have changed meanwhile, or what it has finished")
        if dispatch.record.sent_to not in (None, cluster) and not self.withdraw(job, now, still_ours):
            raise SourceError(f"it may still start in {dispatch.record.sent_to}")
        message = f"Sent to {cluster}: {assignment.reason}"[:_MAX_MESSAGE_LENGTH]
        self._sent.add(job.key)
        with self._writing(now, still_ours) as writer:
            writer.annotate(dispatch, {CHOICE: message, STATUS: None}, sent_to=cluster, is_held=False)
            writer.nominate(dispatch, [self._worker_names[cluster]])
            with suppress(RefusedError):  # the annotation has said the same
                writer.post(dispatch, "Dispatched", message)

    def withdraw(self, job: FleetJob, now: datetime, still_ours: Callable[[], None]) -> bool:
        """Kueue starts the job of an admitted copy before it tells the manager, so the manager's word is not enough."""
        dispatch = self._dispatches[job.key]
        cluster, was_nominated = dispatch.record.sent_to, bool(dispatch.workload.status.nominated_cluster_names)
        if dispatch.job.started_in or dispatch.workload.status.is_true("Admitted"):
            return False
        if cluster is None:
            return True
        state = self._state_in(cluster, dispatch, now)
        if state is CopyState.STARTED:
            return False
        # Until Kueue has heard of the withdrawal, it may yet make the copy, or admit one that meets no check of ours.
        is_sure = state is CopyState.HELD or (state is CopyState.ABSENT and not was_nominated)
        with self._writing(now, still_ours) as writer:
            writer.nominate(dispatch, [])
            if is_sure:
                writer.annotate(dispatch, {CHOICE: None}, sent_to=None, is_held=False)
        return is_sure

    def tell(self, unplaced: Mapping[str, str], now: datetime, still_ours: Callable[[], None]) -> None:
        rest = [dispatch for key, dispatch in self._dispatches.items() if key not in self._sent]
        # By namespace. A Workload that is too large to store, or a webhook, must not stop other tenants' jobs.
        refusals: dict[str, RefusedError] = {}
        with self._writing(now, still_ours) as writer:
            for dispatch in in_turns(rest, lambda each: each.workload.metadata.namespace):
                if writer.writes >= MAX_WRITES_IN_A_TELLING or len(refusals) >= _MAX_FAILING_NAMESPACES:
                    break
                namespace = dispatch.workload.metadata.namespace
                if namespace in refusals:
                    continue
                try:
                    self._follow(dispatch, unplaced.get(dispatch.job.key), writer)
                except ChangedError:
                    continue
                except RefusedError as error:
                    if error.status in _OF_EVERY_WRITE:
                        raise
                    if error.status not in OF_ONE_OBJECT:
                        refusals[namespace] = error
        if refusals:
            raise next(iter(refusals.values()))

    @contextmanager
    def _writing(self, now: datetime, still_ours: Callable[[], None]) -> Iterator[Writer]:
        if self._outage:
            raise self._outage  # one wait for the manager is enough
        try:
            yield Writer(self._manager, now, still_ours, posts_events=self._posts_events)
        except SourceError as error:
            if not isinstance(error, ChangedError | RefusedError):
                self._outage = error
            raise

    def _state_in(self, cluster: str, dispatch: Dispatch, now: datetime) -> CopyState:
        try:
            if cluster not in self._workers:
                raise SourceError(f"{cluster} is no longer configured")
            return self._copy_in(cluster, dispatch, now).state
        except SourceError as error:
            if dispatch.record.is_held:
                return CopyState.HELD
            raise SourceError(f"its copy has not been seen to be held there, and cannot be read: {error}") from error

    def _copy_in(self, cluster: str, dispatch: Dispatch, now: datetime) -> Copy:
        """A job whose last attempt still has pods counts as started, whatever has become of its copy."""
        worker = self._workers[cluster]
        copy = worker.copy_of(dispatch.workload, now)
        may_have_pods = dispatch.job.last_ran_in == cluster and not dispatch.record.is_held
        if copy.state is not CopyState.STARTED and may_have_pods and worker.has_pods(dispatch.workload, now):
            return Copy(CopyState.STARTED, "the pods of its last attempt have not ended")
        return copy

    def _follow(self, dispatch: Dispatch, unplaced_because: str | None, writer: Writer) -> None:
        cluster, copy = dispatch.record.sent_to, None
        if cluster in self._workers and self._workers[cluster].is_due(writer.now):
            with suppress(SourceError):  # the cluster's own cycle reports that it cannot be read
                copy = self._copy_in(cluster, dispatch, writer.now)
        if dispatch.job.started_in:
            _note_start(dispatch, writer)
            if copy and copy.recalled_because is not None and dispatch.check.state == "Ready":
                self._take_back(dispatch, copy.recalled_because, writer)
            return
        # A job that has started in spite of a withdrawal is admitted on the manager only if its cluster is nominated.
        has_started = copy is not None and copy.state is CopyState.STARTED
        if cluster and not _why_not_to(dispatch.job, cluster) and (has_started or not unplaced_because):
            writer.nominate(dispatch, [self._worker_names[cluster]])
        elif unplaced_because and copy and copy.state is CopyState.UNAIDED:
            # Nothing else would keep it from starting where it may no longer run.
            writer.nominate(dispatch, [])
        if copy and dispatch.record.is_held != (copy.state is CopyState.HELD):
            writer.annotate(dispatch, {}, is_held=copy.state is CopyState.HELD)
        news = _why_it_waits(dispatch, copy, unplaced_because)
        if news:
            self._say(dispatch, *news, writer)

    def _take_back(self, dispatch: Dispatch, why: str, writer: Writer) -> None:
        """Its Job may have finished a completion since its cluster asked. The request is then left to lapse."""
        if dispatch.workload.batch_job and self._owners.read_again(dispatch.workload, writer.now).succeeded != 0:
            return
        writer.requeue(dispatch, f"Taken back from {dispatch.job.started_in}: {why}"[:_MAX_MESSAGE_LENGTH])

    def _say(self, dispatch: Dispatch, reason: str, message: str, writer: Writer) -> None:
        key, message = dispatch.job.key, message[:_MAX_MESSAGE_LENGTH]
        said = dispatch.workload.metadata.annotations.get(STATUS)
        is_recent = key in self._worded_at and abs(writer.now - self._worded_at[key]) < _REWORD_AFTER
        if said == message or (said and is_recent):
            return
        self._worded_at[key] = writer.now
        writer.annotate(dispatch, {STATUS: message})
        writer.post(dispatch, reason, message)


def _note_start(dispatch: Dispatch, writer: Writer) -> None:
    cluster, record = dispatch.job.started_in, dispatch.record
    if cluster != (record.sent_to or record.ran_in):
        # Another dispatcher has started it, and Kueue would forget where.
        writer.annotate(dispatch, {STATUS: None}, ran_in=cluster, sent_to=record.sent_to and cluster, is_held=False)
    elif record.is_held or STATUS in dispatch.workload.metadata.annotations:
        writer.annotate(dispatch, {STATUS: None}, is_held=False)


def _why_not_to(job: FleetJob, cluster: str) -> str | None:
    if job.held_because or cluster in (job.clusters or ()):
        return job.held_because
    return f"the MultiKueueCluster of {cluster} is not Active, or is not in its MultiKueueConfig"


def _why_it_waits(dispatch: Dispatch, copy: Copy | None, unplaced_because: str | None) -> tuple[str, str] | None:
    """An event's reason and message."""
    cluster = dispatch.record.sent_to
    if unplaced_because:
        return NOT_DISPATCHED, f"Has no cluster: {unplaced_because}"
    why_not = cluster and _why_not_to(dispatch.job, cluster)
    if why_not:
        return NOT_DISPATCHED, f"Stays with {cluster}, where it may still be running: {why_not}"
    if dispatch.has_another_dispatcher:
        return NOT_DISPATCHED, f"Is left to wait, since {ANOTHER_DISPATCHER}"
    return ("Waiting", f"Waits in {cluster}: {copy.waits_because}") if copy and copy.waits_because else None
