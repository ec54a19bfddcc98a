"""The jobs that submitters have announced to one cluster: their stored messages, as one cycle's source."""

from datetime import datetime, timedelta

from scaling.controller.state.nodes import Nodes
from scaling.model.records import Closure
from scaling.runtime.answers import StoredAnswers
from scaling.runtime.cluster import ManagedCluster
from scaling.store import names
from scaling.store.job_log import JobLog
from scaling.workloads.merge import KUBERNETES, Workloads
from scaling.workloads.queue.messages import Message
from scaling.workloads.queue.source import QueueSource


class AnnouncedJobs:
    def __init__(self, cluster: ManagedCluster, nodes: Nodes) -> None:
        self._queues = cluster.storage.queues
        self._log = JobLog(cluster.storage.tables, cluster.name, cluster.job_cache)
        self._answers = StoredAnswers(cluster.storage.blobs, cluster.name, cluster.answer_cache)
        self._policy, self._team_field = cluster.policy, cluster.settings.queue.team_field
        self._group_waits = {
            name: group.default_max_wait for name, group in cluster.policy.groups.items() if group.default_max_wait
        }
        self.source = QueueSource(
            cluster.settings.queue,
            cluster.config.catalog,
            self._log.read,
            self._backlog,
            beside_kubernetes=any(source.name == KUBERNETES for source in cluster.schedulers),
            cordons=lambda: {name: machine.cordon for name, machine in nodes.machines.items()},
            board=self._answers,
            default_wait=self._default_wait,
        )

    def has_any_to_close(self, workloads: Workloads) -> bool:
        return bool(self.source.to_close or self.source.to_forget or self.source.to_drop or workloads.taken_over())

    def close_ended(self, workloads: Workloads, now: datetime) -> None:
        """Call this only once their runs are stored."""
        taken_over = {job: Closure(at=now, until=now, copies=pods) for job, pods in workloads.taken_over().items()}
        self._log.close(self.source.to_close | taken_over)
        self._log.drop(self.source.to_drop)
        self._log.forget(self.source.to_forget)
        # These go last: a job whose messages had outlasted its `start` would be taken for held.
        self._answers.forget(self.source.answers_to_forget)

    def _default_wait(self, submission: Message) -> timedelta:
        """At most. Which groups could run the job is for the planner to say."""
        of_team = self._policy.team_max_waits.get(getattr(submission, self._team_field))
        if of_team is not None:
            return of_team
        if submission.group:
            return self._group_waits.get(submission.group, timedelta(0))
        return max(self._group_waits.values(), default=timedelta(0))

    def _backlog(self) -> int:
        return sum(map(self._queues.length, (names.JOBS_QUEUE, names.JOBS_POISON_QUEUE)))
