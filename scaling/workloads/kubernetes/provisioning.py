"""ProvisioningRequests, by which Kueue asks for room before a Job has any pods.

| the request                      | what Poolcast does                               | the condition set           |
|----------------------------------|--------------------------------------------------|-----------------------------|
| fits nodes that are ready        | books the room                                   | Provisioned                 |
| does not, and is an atomic one   | hands it to the planner as a gang                | not Provisioned, and why    |
| does not, and only checks        | buys nothing                                     | the same; Failed on noRetry |
| is Provisioned                   | keeps the room booked for the pods yet to come   |                             |
| has its pods, or its time is up  | lets the room go                                 | BookingExpired              |
| has a Workload that we hold      | waits for our check, which stands for its pods   | not Provisioned, and why    |
| timed out behind another check   | lets the room go, and waits for that check       | not Provisioned, and why    |

Kueue counts an expired booking as a failed attempt, and deactivates a Workload at the fourth. A request that stops
being Provisioned only makes its check Pending again.

The cluster autoscaler says Provisioned once Azure has accepted a scale-up. A capacity failure comes later than that,
so Poolcast waits for the nodes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any

from scaling.model.decision import SchedulingResult, SchedulingStatus
from scaling.model.jobs import MAX_GANG_MEMBERS, Job
from scaling.planner.wording import some_of
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.bookings import book, selecting, without_arrived
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.pod_jobs import PodJobs, eviction_notice_for, origin_in
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.kubernetes.provisioning_documents import MAX_POD_SETS, ProvisioningRequest
from scaling.workloads.kubernetes.turns import in_turns

ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CHECK = "check-capacity.autoscaling.x-k8s.io"
_EXPIRES_AFTER = timedelta(days=7)
# A request may be made a moment before its templates.
_TEMPLATE_GRACE = timedelta(minutes=2)
# Each is a call of its own. The rest are written by later cycles.
MAX_ANSWERS_A_CYCLE = 100
MAX_MESSAGE_LENGTH = 1000
# A policy or a schema may refuse the answer to one request, and let the others through.
OF_ONE_OBJECT = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_BEHIND_CHECKS = "AdmissionChecksArePending"


@dataclass(frozen=True, slots=True)
class RequestCondition:
    """One condition of a request."""

    type: str
    status: bool
    reason: str
    message: str


_ACCEPTED = RequestCondition("Accepted", True, "Accepted", "Poolcast has accepted the request")


@dataclass(slots=True)
class Answer:
    request: ProvisioningRequest
    # The condition is `None` while it depends on the planner's result for `jobs`, or if nothing is new.
    condition: RequestCondition | None = None
    jobs: list[Job] = field(default_factory=list)
    # Whether the request still stands for its pods.
    is_open: bool = True
    # The pods that consume it.
    consumers: Sequence[Pod] = ()


def is_ours_to_answer(request: ProvisioningRequest) -> bool:
    return (
        request.spec.provisioning_class_name in (ATOMIC, CHECK)
        # That parameter addresses it to one instance of the cluster autoscaler.
        and not request.spec.parameters.get("processorInstance")
        and not request.metadata.deletion_timestamp
        and not any(map(request.status.is_true, ("Failed", "BookingExpired", "CapacityRevoked")))
    )


def consider_requests(inventory: ClusterObjects, pod_jobs: PodJobs, rooms: Mapping[str, Room]) -> list[Answer]:
    """Books room in `rooms`: for the requests that have been promised it, then for the others, oldest first."""
    requests = [
        each for each in inventory.requests if is_ours_to_answer(each) and inventory.serves(each.metadata.namespace)
    ]
    requests.sort(key=lambda each: (not each.status.is_true("Provisioned"), _made_at(each, inventory.now)))
    naming: dict[str, list[Pod]] = defaultdict(list)
    for pod in inventory.pods:
        if pod.provisioning_request:
            naming[f"{pod.namespace}/{pod.provisioning_request}"].append(pod)
    considering, answers = _Requests(inventory, pod_jobs, list(rooms.values())), []
    for request in requests:
        consumers = [pod for pod in naming[request.metadata.id] if _consumes(pod, request)]
        answers.append(replace(considering.answer(request, consumers), consumers=consumers))
    return answers


def pods_spoken_for(inventory: ClusterObjects, answers: Sequence[Answer]) -> set[str]:
    """The ids of the pods that an open request stands for. One at our gate must be heard of, to be admitted."""
    still_open = {answer.request.metadata.id for answer in answers if answer.is_open}
    naming = (pod for pod in inventory.pods if pod.provisioning_request and not pod.is_held)
    return {pod.id for pod in naming if f"{pod.namespace}/{pod.provisioning_request}" in still_open}


def foreseen_pods(inventory: ClusterObjects, answers: Sequence[Answer]) -> Counter[str]:
    """By announced job, the pods that do not exist yet and that a request has room for or is buying it for."""
    foreseen: Counter[str] = Counter()
    for answer in answers:
        request = answer.request
        if not answer.is_open:
            continue
        if answer.jobs or (answer.condition.status if answer.condition else request.status.is_true("Provisioned")):
            for pod_set in request.spec.pod_sets:
                template = inventory.templates[f"{request.metadata.namespace}/{pod_set.pod_template_ref.name}"]
                if template.announced_as:
                    foreseen[template.announced_as] += pod_set.count
        foreseen.subtract(pod.announced_as for pod in answer.consumers if pod.announced_as)
    return +foreseen


def _consumes(pod: Pod, request: ProvisioningRequest) -> bool:
    """Kueue uses a request's name again, so the pods of an earlier attempt name it too."""
    if (pod.finished or pod.stop_by) and not request.status.is_true("Provisioned"):
        return False
    made_at = request.metadata.creation_timestamp
    return not (pod.node and made_at and (pod.started_at or pod.created_at) < made_at)


class _Requests:
    def __init__(self, inventory: ClusterObjects, pod_jobs: PodJobs, rooms: list[Room]) -> None:
        self._inventory, self._pod_jobs, self._rooms = inventory, pod_jobs, rooms
        self._names = {request.metadata.id.rpartition("-")[0] for request in inventory.requests}

    def answer(self, request: ProvisioningRequest, consumers: list[Pod]) -> Answer:
        now, provisioned = self._inventory.now, request.status.condition("Provisioned")
        workload, kueue = self._workload_of(request), self._inventory.gangs.kueue
        holding = [state.name for state in kueue.our_states(workload) if state.state != "Ready"] if workload else []
        if workload and holding and not workload.status.is_true("Admitted"):
            return _behind_checks(request, holding)
        jobs = self._jobs(request)
        # A pod on a node that is being evicted will need room again. One at our gate is a job, and has its own.
        arrived = [
            pod for pod in consumers if pod.is_held or (pod.node and not eviction_notice_for(pod, self._inventory))
        ]
        if provisioned and provisioned.status == "True":
            since = provisioned.last_transition_time or _made_at(request, now)
            if now - since >= self._inventory.settings.booking_time:
                return self._time_is_up(request)
            if isinstance(jobs, str):
                return Answer(request, is_open=False)
            return self._keep_booking(request, without_arrived(jobs, arrived), consumers)
        age = now - _made_at(request, now)
        if age >= _EXPIRES_AFTER:
            return _ended(request, "Failed", "Expired", "it was not provisioned in 7 days")
        if isinstance(jobs, str):
            return Answer(request) if age < _TEMPLATE_GRACE else _ended(request, "Failed", "FailedToCreatePods", jobs)
        if provisioned and provisioned.reason == _BEHIND_CHECKS:
            # Two requests of one Workload must not wait for each other.
            pending = self._pending_checks(request)
            others = [check for check in pending if f"{request.workload_id}-{check}" not in self._names]
            if others:
                return _behind_checks(request, others)
        return self._look_for_room(request, without_arrived(jobs, arrived))

    def _time_is_up(self, request: ProvisioningRequest) -> Answer:
        pending = self._pending_checks(request)
        if pending:
            return _behind_checks(request, pending)
        if request.workload_id and not self._workload_of(request):
            # Its Workload was not read, and may be waiting for another check.
            return Answer(request, is_open=False)
        return _ended(request, "BookingExpired", "CapacityReservationTimeExpired", "its pods did not come in time")

    def _workload_of(self, request: ProvisioningRequest) -> KueueWorkload | None:
        return self._inventory.gangs.kueue.workloads.get(request.workload_id or "")

    def _pending_checks(self, request: ProvisioningRequest) -> list[str]:
        """Those that its Workload waits for besides its own. Kueue names a request WORKLOAD-CHECK-ATTEMPT."""
        workload = self._workload_of(request)
        if workload is None or workload.status.is_true("Admitted"):
            return []
        own = request.metadata.id.rpartition("-")[0]
        pending = (check.name for check in workload.status.admission_checks if check.state != "Ready")
        return [name for name in pending if f"{request.workload_id}-{name}" != own]

    def _keep_booking(self, request: ProvisioningRequest, owed: list[Job], consumers: list[Pod]) -> Answer:
        if not owed:
            return _ended(request, "BookingExpired", "CapacityIsConsumed", "all of its pods have their nodes")
        if self._book(request, owed):
            return Answer(request)
        # A node was lost, or other pods took the room. Once its own pods exist, they ask for what is missing.
        if not any(pod.waiting or eviction_notice_for(pod, self._inventory) for pod in consumers):
            self._book(request, owed, in_part=True)
        return Answer(request, is_open=False)

    def _look_for_room(self, request: ProvisioningRequest, jobs: list[Job]) -> Answer:
        # A pod below `min_priority` buys no node, but may have room that is free.
        lowest = self._inventory.settings.min_priority
        blocked_reason = next((job.obstacle for job in jobs if job.obstacle and job.priority >= lowest), None)
        if not blocked_reason and self._book(request, jobs):
            before = request.status.condition("Provisioned")
            waited = before and before.reason == "CapacityIsRequested"
            reason = "CapacityIsProvisioned" if waited else "CapacityIsFound"
            return Answer(
                request, RequestCondition("Provisioned", True, reason, "its nodes are ready, and the room is booked")
            )
        if request.spec.provisioning_class_name == ATOMIC:
            gang = f"provisioningrequest/{request.metadata.id}"
            return Answer(request, jobs=[replace(job, gang=gang) for job in jobs])
        why = blocked_reason or "the nodes that are ready have no room for all of its pods"
        if request.spec.parameters.get("noRetry") == "true":
            return _ended(request, "Failed", "CapacityIsNotFound", why)
        return Answer(request, RequestCondition("Provisioned", False, "CapacityIsNotFound", why))

    def _book(self, request: ProvisioningRequest, jobs: list[Job], *, in_part: bool = False) -> bool:
        by_pool = request.spec.provisioning_class_name == ATOMIC
        return book(
            f"the ProvisioningRequest {request.metadata.id}", jobs, self._rooms, by_pool=by_pool, in_part=in_part
        )

    def _jobs(self, request: ProvisioningRequest) -> list[Job] | str:
        """One job for each pod set, with the marks that its pods will have; or why they cannot be made."""
        metadata, pod_sets = request.metadata, request.spec.pod_sets
        if len(pod_sets) > MAX_POD_SETS:
            return f"it has {len(pod_sets):,} pod sets, and may have at most {MAX_POD_SETS}"
        if sum(max(pod_set.count, 0) for pod_set in pod_sets) > MAX_GANG_MEMBERS:
            return f"it may have at most {MAX_GANG_MEMBERS:,} pods"
        workload = self._workload_of(request)
        origin = origin_in(workload, metadata) if workload else metadata
        # A request does not say which of its Workload's pod sets each of its own is.
        selectors = list(self._inventory.gangs.kueue.our_selectors(workload).values()) if workload else []
        selector = selectors[0] if selectors and all(each == selectors[0] for each in selectors) else {}
        jobs = []
        for position, pod_set in enumerate(pod_sets):
            key = f"{metadata.namespace}/{pod_set.pod_template_ref.name}"
            if key not in self._inventory.templates:
                return f"its PodTemplate {pod_set.pod_template_ref.name} does not exist"
            job_id = f"{metadata.namespace}/provisioningrequest/{metadata.name}/{position}"
            job = selecting(self._pod_jobs.of_template(key, origin), selector)
            jobs.append(replace(job, id=job_id, count=pod_set.count))
        return jobs


def _behind_checks(request: ProvisioningRequest, checks: Sequence[str]) -> Answer:
    message = f"its Workload waits for the admission check {some_of(checks)}; room is found again once that is ready"
    return Answer(request, RequestCondition("Provisioned", False, _BEHIND_CHECKS, message), is_open=False)


def _ended(request: ProvisioningRequest, condition: str, reason: str, message: str) -> Answer:
    return Answer(request, RequestCondition(condition, True, reason, message), is_open=False)


def _made_at(request: ProvisioningRequest, now: datetime) -> datetime:
    return request.metadata.creation_timestamp or now


def answer_requests(
    api: Api,
    answers: Sequence[Answer],
    results: Mapping[str, SchedulingResult],
    now: datetime,
    still_ours: Callable[[], None],
) -> None:
    """Writes the conditions that have changed. A write that loses to another is made again by the next cycle."""
    due = []
    for answer in answers:
        condition = answer.condition or _from_results([results.get(job.id) for job in answer.jobs])
        conditions = _changed_conditions(answer.request, condition, now)
        if conditions:
            due.append((answer.request, conditions))
    refusal = None
    for request, conditions in in_turns(due, lambda entry: entry[0].metadata.namespace)[:MAX_ANSWERS_A_CYCLE]:
        metadata = request.metadata
        path = f"/apis/{request.api_version}/namespaces/{metadata.namespace}/provisioningrequests/{metadata.name}"
        still_ours()
        try:
            api.swap(f"{path}/status", metadata.resource_version, {"status": {"conditions": conditions}})
        except RefusedError as error:
            if error.status not in OF_ONE_OBJECT:
                raise
            refusal = error
    if refusal:
        raise refusal


def _changed_conditions(
    request: ProvisioningRequest, condition: RequestCondition | None, now: datetime
) -> list[dict[str, Any]]:
    """All of its conditions, if any has changed."""
    stored = {each.type: each for each in request.status.conditions}
    changed = {}
    for new in filter(None, (None if "Accepted" in stored else _ACCEPTED, condition)):
        old, message = stored.get(new.type), new.message[:MAX_MESSAGE_LENGTH]
        if old is None or (old.status, old.reason, old.message) != (str(new.status), new.reason, message):
            since = old.last_transition_time if old and old.status == str(new.status) else None
            changed[new.type] = _condition(replace(new, message=message), since or now, request.metadata.generation)
    if not changed:
        return []
    kept = {key: each.model_dump(mode="json", by_alias=True, exclude_unset=True) for key, each in stored.items()}
    return [*(kept | changed).values()]


def _from_results(results: list[SchedulingResult | None]) -> RequestCondition | None:
    known = [result for result in results if result]
    if not known or len(known) < len(results):
        return None
    worst = max(known, key=lambda result: list(SchedulingStatus).index(result.status))
    if worst.status is SchedulingStatus.FITS:
        return RequestCondition("Provisioned", True, "CapacityIsFound", worst.reason)
    coming = worst.status in (SchedulingStatus.ARRIVING, SchedulingStatus.BOUGHT)
    return RequestCondition(
        "Provisioned", False, "CapacityIsRequested" if coming else "CapacityIsNotFound", worst.reason
    )


def _condition(condition: RequestCondition, since: datetime, generation: int) -> dict[str, Any]:
    return {
        "type": condition.type,
        "status": str(condition.status),
        "reason": condition.reason,
        "message": condition.message,
        "lastTransitionTime": f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "observedGeneration": generation,
    }
