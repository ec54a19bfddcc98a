"""The batch Jobs whose pods can wait or be steered, and whether such a Job replaces an evicted pod at no cost."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta
from http import HTTPStatus

from pydantic import Field

from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.documents import MAX_RULES, Document, Object, ObjectStatus, Template
from scaling.workloads.kubernetes.gate_patches import GATE
from scaling.workloads.kubernetes.mending import Text, Time
from scaling.workloads.kubernetes.placement_marks import has_our_gate
from scaling.workloads.kubernetes.pods import Pod

_JOB_CONTROLLER = "kubernetes.io/job-controller"
_LONGEST_DEADLINE_S = 10 * 366 * 24 * 3600
# A Job's `activeDeadlineSeconds` can be changed while it waits.
_KEPT_FOR = timedelta(minutes=5)
_NAME = re.compile(r"[a-z0-9.-]{1,253}")
_MAX_BY_NAME = 5


class ConditionPattern(Document):
    type: Text = ""
    status: Text = "True"


class FailureRule(Document):
    action: Text = ""
    on_pod_conditions: tuple[ConditionPattern, ...] = Field((), max_length=MAX_RULES)

    @property
    def ignores_evictions(self) -> bool:
        patterns = ((each.type, each.status) for each in self.on_pod_conditions)
        return self.action == "Ignore" and ("DisruptionTarget", "True") in patterns


class FailurePolicy(Document):
    rules: tuple[FailureRule, ...] = Field((), max_length=MAX_RULES)


class OwningJobSpec(Document):
    template: Template | None = None
    pod_failure_policy: FailurePolicy = Field(default_factory=FailurePolicy)
    # With a failure policy this is the default, and all that the API server accepts.
    pod_replacement_policy: Text = "Failed"
    managed_by: Text = _JOB_CONTROLLER
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None


class OwningJobStatus(ObjectStatus):
    start_time: Time = None
    succeeded: int = 0


class OwningJob(Object):
    spec: OwningJobSpec = Field(default_factory=OwningJobSpec)
    status: OwningJobStatus = Field(default_factory=OwningJobStatus)

    @property
    def started_at(self) -> datetime | None:
        """The time for which it was suspended, as in Kueue's queue, is none of Poolcast's doing."""
        return self.status.start_time or self.metadata.creation_timestamp

    @property
    def cut_off_at(self) -> datetime | None:
        """Its `activeDeadlineSeconds` run while its pods wait, too."""
        seconds = self.spec.active_deadline_seconds
        if self.started_at is None or seconds is None or not 0 <= seconds <= _LONGEST_DEADLINE_S:
            return None
        return self.started_at + timedelta(seconds=seconds)

    @property
    def makes_pods(self) -> bool:
        has_ended = any(map(self.status.is_true, ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")))
        return not (has_ended or self.spec.suspend or self.metadata.deletion_timestamp)

    def objection_to_evicting(self) -> str | None:
        """Why an evicted pod would not come back, once, held by our gate, and with all of its retries left."""
        spec = self.spec
        if self.flaw:
            return f"its Job {self.flaw}"
        if spec.template is None or not has_our_gate(spec.template.spec):
            return f"its Job's template lacks the scheduling gate {GATE}, so its next pod could not be steered"
        if spec.managed_by != _JOB_CONTROLLER:
            return f"its Job is managed by {spec.managed_by}, which may not replace it"
        rules = spec.pod_failure_policy.rules
        position = next((at for at, rule in enumerate(rules) if rule.ignores_evictions), None)
        if position is None:
            return "a move would use up a retry, since its Job's podFailurePolicy does not ignore DisruptionTarget"
        # The first rule that matches decides, and nobody knows what a program exits with when it is stopped.
        if any(rule.action != "Ignore" for rule in rules[:position]):
            return "a move could count as a failure, by a rule of its Job's that comes before ignoring DisruptionTarget"
        if spec.pod_replacement_policy != "Failed":
            return "its Job's podReplacementPolicy is not Failed, so two pods would run at once"
        if spec.completions is None and spec.parallelism > 1:
            return "its Job has no `completions`, so it replaces no pod once another has succeeded"
        return None if self.makes_pods else "its Job is ending, and would not replace it"


class OwningJobs:
    """Keeps the Jobs from one reading to the next. While a Job has pods, what is read of it hardly changes."""

    def __init__(self, api: Api) -> None:
        self._api = api
        # By id and UID. `None` is one that was looked for, and is not there.
        self._known: dict[tuple[str, str], OwningJob | None] = {}
        self._known_since: datetime | None = None

    def read(self, pods: Iterable[Pod], afresh: Collection[str], now: datetime) -> Mapping[str, OwningJob]:
        """By id: the Jobs of these pods, and those named in `afresh`."""
        if self._known_since is None or abs(now - self._known_since) >= _KEPT_FOR:
            self._known, self._known_since = {}, now
        wanted = {pod.owning_job for pod in pods if pod.owning_job}
        known = {key: job for key, job in self._known.items() if key in wanted}
        missing = {(job_id, uid) for job_id, uid in wanted if (job_id, uid) not in known or job_id in afresh}
        listed: dict[str, OwningJob] = {}
        try:
            listed = self._list({job_id for job_id, _ in missing}.union(afresh))
            known |= {(job_id, uid): listed.get(job_id) for job_id, uid in missing}
        except RefusedError as error:
            # Without them no pod is moved, and all else goes on.
            if error.status != HTTPStatus.FORBIDDEN:
                raise
        self._known = known
        return {job.metadata.id: job for job in known.values() if job} | listed

    def _list(self, ids: Collection[str]) -> dict[str, OwningJob]:
        by_namespace: dict[str, list[str]] = defaultdict(list)
        for job_id in sorted(ids):
            namespace, _, name = job_id.partition("/")
            # An owner reference may say anything, and the server would refuse a selector that has it.
            if _NAME.fullmatch(name):
                by_namespace[namespace].append(name)
        jobs = {}
        for namespace, names in by_namespace.items():
            # A namespace may keep thousands of finished Jobs, so a few are asked for by name.
            selectors = [f"metadata.name={name}" for name in names] if len(names) <= _MAX_BY_NAME else [""]
            for fields in selectors:
                for job in self._api.items(f"/apis/batch/v1/namespaces/{namespace}/jobs", OwningJob, fields=fields):
                    if job.metadata.id in ids:
                        jobs[job.metadata.id] = job
        return jobs
