"""Our AdmissionCheck: the means by which a Kueue Workload is held, admitted and moved.

`Pending` holds a Workload. `Ready` admits it, with a node selector in its `podSetUpdates`. `Retry` makes Kueue evict
it and queue it again, which costs a Job no retry. Kueue lets nobody change the updates of a check that is Ready, so a
Workload gets a new destination only by way of Retry and Pending.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from random import Random
from typing import Any

from scaling.model.constraints import POOL_LABELS
from scaling.model.decision import Action, ActionKind, SchedulingResult, SchedulingStatus
from scaling.model.jobs import Job
from scaling.model.placement import Destination
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.bookings import book, selecting
from scaling.workloads.kubernetes.destinations import ContradictionError, narrowing_to
from scaling.workloads.kubernetes.documents import Object, Templated
from scaling.workloads.kubernetes.events import stamp
from scaling.workloads.kubernetes.kueue_demand import Stage, Standing
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload
from scaling.workloads.kubernetes.kueue_objects import KueueObjects
from scaling.workloads.kubernetes.moved_pods import MovedPod
from scaling.workloads.kubernetes.multikueue.recall import RECALL
from scaling.workloads.kubernetes.multikueue.record import is_copy
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.provisioning import MAX_ANSWERS_A_CYCLE, MAX_MESSAGE_LENGTH, OF_ONE_OBJECT
from scaling.workloads.kubernetes.turns import in_turns
from scaling.workloads.source import SourceError

# Of checks whose state stays as it is. Kueue repeats each on the job, as an event.
MAX_MESSAGES_A_CYCLE = 25

_Selectors = Mapping[str, Mapping[str, str]]


class _Job(Object):
    spec: Templated


class _NotSteeredError(Exception):
    """The message says why not."""


class KueueCheck:
    """A `Means`, made from one reading."""

    def __init__(
        self, api: Api, kueue: KueueObjects, standings: Sequence[Standing], rooms: Sequence[Room], moves: list[MovedPod]
    ) -> None:
        """The pods that it moves are added to `moves`, so that their runs are not taken to have finished."""
        self._api, self._kueue, self._standings, self._rooms, self._moves = api, kueue, standings, rooms, moves
        self._by_job = {job.id: each for each in standings for job in each.jobs.values() if job.steering}
        self._by_job |= {pod: standing for standing in standings for pod in standing.running_pods}
        # The Workloads whose state has been set since the reading.
        self._answered: set[str] = set()

    @property
    def jobs(self) -> Collection[str]:
        return self._by_job.keys()

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> Mapping[str, str]:
        assert action.placement is not None
        refused = {}
        for job in action.placement.jobs:
            try:
                self._steer(self._by_job[job], action, now, still_ours)
            except _NotSteeredError as error:
                refused[job] = str(error)
            except RefusedError as error:
                if error.status not in OF_ONE_OBJECT:
                    raise
                refused[job] = str(error)
        return refused

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> Sequence[str]:
        self._activate(now, still_ours)
        held = [each for each in self._standings if self._state_of(each.workload) == "Pending"]
        due = [(each.workload, "Ready", "let through unsteered: Poolcast holds no job now") for each in held]
        self._set_each(_in_turns(due, now), now, still_ours)
        if self._kueue.our_checks and not self._kueue.workloads_were_read:
            raise SourceError("Kueue's Workloads could not be listed, so those that wait for our check still do")
        return [job for each in held if each.workload.metadata.id in self._answered for job in each.job_ids]

    def tell(self, results: Mapping[str, SchedulingResult], now: datetime, still_ours: Callable[[], None]) -> None:
        """Writes what takes no decision: that our checks are active, who is let through, and why the rest wait."""
        self._activate(now, still_ours)
        states, messages = [], []
        for standing in self._standings:
            workload, message = standing.workload, standing.message or _reason_for(standing, results)
            if workload.metadata.id in self._answered or not message:
                continue
            state = self._state_of(workload)
            if standing.stage is Stage.TO_LET_THROUGH:
                states.append((workload, "Ready", message))
            elif standing.stage is Stage.BEHIND_OTHER_CHECKS and state == "Ready":
                states.append((workload, "Pending", message))
            elif state == "Pending" and self._kueue.our_states(workload)[0].message != message[:MAX_MESSAGE_LENGTH]:
                messages.append((workload, state, message))
        self._set_each(_in_turns(states, now)[:MAX_ANSWERS_A_CYCLE], now, still_ours)
        # Nothing waits for a message.
        with suppress(RefusedError):
            self._set_each(_in_turns(messages, now)[:MAX_MESSAGES_A_CYCLE], now, still_ours)

    def _steer(self, standing: Standing, action: Action, now: datetime, still_ours: Callable[[], None]) -> None:
        assert action.placement is not None
        workload, stage, selectors = standing.workload, standing.stage, None
        if action.kind is ActionKind.MOVE:
            if stage is not Stage.MOVABLE or not set(standing.running_pods) <= set(action.jobs):
                raise _NotSteeredError("its Workload cannot be moved, or not without pods that are to stay")
        elif standing.running_pods:
            raise _NotSteeredError("it is running")
        if workload.metadata.id in self._answered:
            return
        if stage is Stage.HELD and action.kind is ActionKind.HOLD:
            return
        if stage is Stage.HELD:
            selectors = self._selectors(standing, action.placement.destination)
        elif stage is Stage.ADMITTED_WITHOUT_ROOM and self._has_started(standing):
            raise _NotSteeredError("one of its pods has got a node meanwhile")
        still_ours()
        if stage is not Stage.HELD and is_copy(workload):
            is_written = self._recall(workload, action.reason, now)
        else:
            is_written = self._set(workload, "Ready" if stage is Stage.HELD else "Retry", action.reason, now, selectors)
        if not is_written:
            raise _NotSteeredError("its Workload has changed meanwhile")
        # They need no stand-in to keep their room, since the Workload is demand again at once.
        job_id = f"{workload.metadata.namespace}/{workload.batch_job}"
        self._moves += [MovedPod(pod, job_id, "", "", None, kept_until=0) for pod in standing.running_pods]

    def _selectors(self, standing: Standing, destination: Destination | None) -> _Selectors:
        """By pod set. A selector that clashes with the job's own would make Kueue end the Workload."""
        if destination is None or not standing.takes_selector:
            return {}
        try:
            selectors = {name: self._selector(job, destination) for name, job in standing.jobs.items()}
        except ContradictionError as error:
            raise _NotSteeredError(str(error)) from None
        if not any(selectors.values()) or self._has_new_selector(standing.workload):
            return {}
        return selectors

    def _selector(self, job: Job, destination: Destination) -> Mapping[str, str]:
        own = job.shape.constraints
        selector = narrowing_to(destination, own, equalities_only=True).node_selector
        if POOL_LABELS[0] not in selector or len(destination.pools) == 1:
            return selector
        # A selector can name one pool only, and the destination's are those of all the pod sets and jobs together.
        for pool in destination.pools:
            in_pool = {**selector, POOL_LABELS[0]: pool}
            if book(job.id, [selecting(job, in_pool)], self._rooms, by_pool=True):
                return in_pool
        return narrowing_to(replace(destination, pools=()), own, equalities_only=True).node_selector

    def _has_new_selector(self, workload: KueueWorkload) -> bool:
        """A suspended Job's selector may be edited, and Kueue does not bring its Workload up to date."""
        if not workload.batch_job:
            return False
        path, name = f"/apis/batch/v1/namespaces/{workload.metadata.namespace}/jobs", workload.batch_job
        known = workload.spec.pod_sets[0].template["spec"].get("nodeSelector") or {}
        jobs = self._api.items(path, _Job, fields=f"metadata.name={name}")
        return any(job.spec.template.spec.node_selector != known for job in jobs)

    def _has_started(self, standing: Standing) -> bool:
        """The scheduler binds a pod without touching its Workload, so the compare-and-swap would not show it."""
        fields = "spec.nodeName!="
        if len(standing.waiting_pods) == 1:
            fields += f",metadata.name={standing.waiting_pods[0].partition('/')[2]}"
        bound = self._api.items(
            f"/api/v1/namespaces/{standing.workload.metadata.namespace}/pods", Object, fields=fields
        )
        return not {pod.metadata.id for pod in bound}.isdisjoint(standing.waiting_pods)

    def _state_of(self, workload: KueueWorkload) -> str:
        states = {each.state for each in self._kueue.our_states(workload)}
        return min(states, key=lambda state: (state == "Ready", state == "Pending"))

    def _set_each(
        self, due: Sequence[tuple[KueueWorkload, str, str]], now: datetime, still_ours: Callable[[], None]
    ) -> None:
        """A Workload that has changed is left for the next reading."""
        refusal = None
        for workload, state, message in due:
            still_ours()
            try:
                self._set(workload, state, message, now)
            except RefusedError as error:
                if error.status not in OF_ONE_OBJECT:
                    raise
                refusal = error
        if refusal:
            raise refusal

    def _set(
        self, workload: KueueWorkload, state: str, message: str, now: datetime, selectors: _Selectors | None = None
    ) -> bool:
        ours = [each.name for each in self._kueue.our_states(workload)]
        checks = [each.as_written() for each in workload.status.admission_checks]
        for check in (check for check in checks if check["name"] in ours):
            if check["state"] == state == "Ready":
                continue
            if check["state"] != state:
                check |= {"state": state, "lastTransitionTime": stamp(now)}
            check["message"] = message[:MAX_MESSAGE_LENGTH]
            check.pop("podSetUpdates", None)
            if selectors:
                check["podSetUpdates"] = [{"name": name, "nodeSelector": each} for name, each in selectors.items()]
                selectors = None  # no two checks may set one key
        return self._write(workload, checks)

    def _recall(self, workload: KueueWorkload, reason: str, now: datetime) -> bool:
        ours = [each.name for each in self._kueue.our_states(workload)]
        asking = {"message": (RECALL + reason)[:MAX_MESSAGE_LENGTH], "lastTransitionTime": stamp(now)}
        checks = [
            each.as_written() | (asking if each.name in ours else {}) for each in workload.status.admission_checks
        ]
        return self._write(workload, checks)

    def _write(self, workload: KueueWorkload, checks: list[dict[str, Any]]) -> bool:
        patch = {"status": {"admissionChecks": checks}}
        is_written = self._api.swap(f"{workload.path}/status", workload.metadata.resource_version, patch)
        if is_written:
            self._answered.add(workload.metadata.id)
        return is_written

    def _activate(self, now: datetime, still_ours: Callable[[], None]) -> None:
        """A ClusterQueue admits nothing while one of its checks is not active."""
        for check in self._kueue.our_checks:
            if check.status.is_true("Active"):
                continue
            active: dict[str, Any] = {"type": "Active", "status": "True", "reason": "Active"}
            active |= {"message": "Poolcast answers this check", "lastTransitionTime": stamp(now)}
            path = f"/apis/{check.api_version}/admissionchecks/{check.metadata.name}/status"
            still_ours()
            self._api.swap(path, check.metadata.resource_version, {"status": {"conditions": [active]}})


def _reason_for(standing: Standing, results: Mapping[str, SchedulingResult]) -> str:
    known = [results[job.id] for job in standing.jobs.values() if job.id in results]
    return max(known, key=lambda result: list(SchedulingStatus).index(result.status)).reason if known else ""


def _in_turns(due: list[tuple[KueueWorkload, str, str]], now: datetime) -> list[tuple[KueueWorkload, str, str]]:
    """Within a namespace the order changes with the time, so that no Workload is always left over."""
    shuffled = Random(now.timestamp()).sample(due, len(due))
    return in_turns(shuffled, lambda entry: entry[0].metadata.namespace)
