"""The batch Jobs whose pods can wait or be steered, and whether such a Job replaces an evicted pod at no cost."""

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
    active_deadline_seconds: int | None = None


class OwningJobStatus(ObjectStatus):
    start_time: Time = None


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
        return None if self.makes_pods else "its Job is ending, and would not replace it"


class OwningJobs:
    """Keeps the Jobs from one reading to the next. While a Job has pods, what is read of it hardly changes."""

    def __init__(self, api: Api) -> None:
        self._api = api
        # By id and UID. `None` is one that was looked for, and is not there.
        self._known: dict[tuple[str, str], OwningJob | None] = {}

    def read(self, pods: Iterable[Pod], afresh: Collection[str]) -> Mapping[str, OwningJob]:
        """By id: the Jobs of those pods that have placement marks, and those named in `afresh`."""
        wanted = {pod.placement.owning_job for pod in pods if pod.placement and not pod.finished}
        known = {key: self._known.get(key) for key in wanted if key and key in self._known}
        missing = {key for key in wanted if key and (key not in known or key[0] in afresh)}
        ids = {job_id for job_id, _ in missing}.union(afresh)
        listed: dict[str, OwningJob] = {}
        try:
            for namespace in sorted({job_id.partition("/")[0] for job_id in ids}):
                for job in self._api.items(f"/apis/batch/v1/namespaces/{namespace}/jobs", OwningJob):
                    if job.metadata.id in ids and not job.flaw:
                        listed[job.metadata.id] = job
            known |= {key: listed.get(key[0]) for key in missing}
        except RefusedError as error:
            # Without them no pod is moved, and all else goes on.
            if error.status != HTTPStatus.FORBIDDEN:
                raise
        self._known = known
        return {job.metadata.id: job for job in known.values() if job} | listed
