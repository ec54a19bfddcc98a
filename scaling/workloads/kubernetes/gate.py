"""Steers pods by the scheduling gate `poolcast/placement`.

| action | a held pod                 | an admitted pod that has no node       | a running pod |
|--------|----------------------------|----------------------------------------|---------------|
| hold   | stays held                 | is evicted, and its Job makes another  |               |
| admit  | has its gate lifted        | the same, unless it is going there     |               |
| move   |                            |                                        | is evicted    |

Every write names the resourceVersion of the reading, so a pod that has changed since, or been bound, is left alone.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from http import HTTPStatus

from scaling.model.decision import Action, ActionKind, Note
from scaling.model.jobs import POD_SOURCE, Job, RunningJob
from scaling.model.nodes import CordonState
from scaling.model.placement import Destination
from scaling.model.reasons import ReasonCode
from scaling.planner.wording import counted
from scaling.workloads.kubernetes import gate_patches
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.destinations import ContradictionError, narrowing_to
from scaling.workloads.kubernetes.events import News, news_of_steering
from scaling.workloads.kubernetes.gate_patches import Admitted, Operation
from scaling.workloads.kubernetes.listing import pod_path
from scaling.workloads.kubernetes.moved_pods import MovedPod
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.kubernetes.report import GateReading
from scaling.workloads.kubernetes.turns import in_turns
from scaling.workloads.source import SourceError

# Each is a write, and the cycle has other things to do.
MAX_TIDIED_A_CYCLE = 100
_CHANGED = "it has changed since it was read"
# The API server, or an admission policy, objects to this write, and would do so again.
_OBJECTIONS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(slots=True)
class Deeds:
    """What has been done since the source last told of it. A cycle may read several times in between."""

    news: list[News] = field(default_factory=list)
    moves: list[MovedPod] = field(default_factory=list)
    # What `tidy_up` could not do, for the next reading to report.
    alarms: list[Note] = field(default_factory=list)


class Gate:
    """A `Means`."""

    def __init__(self, api: Api, reading: GateReading, deeds: Deeds) -> None:
        self._api, self._reading, self._deeds = api, reading, deeds
        self._pods = reading.steerable.pods
        # By namespace, a server error. A webhook that is down gives one for each of its pods, after a timeout.
        self._failures: dict[str, RefusedError] = {}

    @property
    def jobs(self) -> Collection[str]:
        return self._reading.jobs

    def steer(self, action: Action, now: datetime, still_ours: Callable[[], None]) -> Mapping[str, str]:
        refused = {}
        for job_id in action.jobs:
            # Any other stands for a pod that is yet to be made.
            if job_id in self._pods:
                why = self._steer(self._pods[job_id], action, now, still_ours)
                if why:
                    refused[job_id] = why
        return refused

    def let_through(self, now: datetime, still_ours: Callable[[], None]) -> Sequence[str]:
        """Our gate is lifted also from the pods that still have others."""
        gated = (pod for pod in self._pods.values() if pod.has_our_gate and not pod.stop_by)
        alarms = self._give_back_to_jobs(still_ours)
        lifted, of_gates = self._let_through(gated, "let through unsteered", still_ours)
        if alarms or of_gates:
            raise SourceError("; ".join(note.text for note in (*of_gates, *alarms)))
        return lifted

    def tidy_up(self, still_ours: Callable[[], None]) -> None:
        """Makes the writes that no decision asks for."""
        alarms = self._give_back_to_jobs(still_ours)
        left_out = in_turns(self._reading.left_out, lambda pod: pod.namespace)[:MAX_TIDIED_A_CYCLE]
        status = "let through unsteered, since Poolcast adds no node for it"
        self._deeds.alarms = alarms + self._let_through(left_out, status, still_ours)[1]

    def try_lifting(self) -> None:
        """Raises what the server says against lifting the gate of one pod, if any has it. Nothing is changed."""
        pod = next((pod for pod in self._pods.values() if pod.has_our_gate), None)
        if pod and pod.placement and pod.placement.gated_spec:
            lifting = [gate_patches.lifting(pod.placement.gated_spec)]
            self._api.swap_by_steps(pod_path(pod), pod.placement.resource_version, lifting, dry_run=True)

    def _let_through(
        self, pods: Iterable[Pod], status: str, still_ours: Callable[[], None]
    ) -> tuple[list[str], list[Note]]:
        """The pods that were let through, and an alarm if others were not."""
        lifted, refusals = [], []
        for pod in pods:
            try:
                if self._lift(pod, status, still_ours):
                    lifted.append(pod.id)
            except RefusedError as error:
                refusals.append(error)
        if not refusals:
            return lifted, []
        text = f"would not lift the gate of {counted(len(refusals), 'pod')}: {refusals[0]}"
        return lifted, [Note(POD_SOURCE, text, ReasonCode.HELD_TOO_LONG)]

    def _give_back_to_jobs(self, still_ours: Callable[[], None]) -> list[Note]:
        """Returns an alarm if a pod's Job will still not count it."""
        refusals = []
        owed = in_turns(self._reading.steerable.owed_to_their_jobs(), lambda pod: pod.namespace)
        for pod in owed[:MAX_TIDIED_A_CYCLE]:
            assert pod.placement is not None
            try:
                self._patch(pod, pod.placement.tracking.resuming(), still_ours)
            except RefusedError as error:
                refusals.append(error)
        if not refusals:
            return []
        text = f"would not put the Job's finalizer back on {counted(len(refusals), 'pod')}, whose end will not count"
        return [Note(POD_SOURCE, f"{text}: {refusals[0]}", ReasonCode.JOB_LOST)]

    def _steer(self, pod: Pod, action: Action, now: datetime, still_ours: Callable[[], None]) -> str | None:
        """Says why not, if the pod was not steered as the action says."""
        assert action.placement is not None
        job, destination = self._reading.jobs[pod.id], action.placement.destination
        try:
            if action.kind is ActionKind.MOVE:
                return self._move(pod, job, action, now, still_ours)
            if isinstance(job, RunningJob):
                return "it has a node already"
            if not pod.is_held:
                return self._take_back(pod, job, action, still_ours)
            return self._admit(pod, destination, action.reason, still_ours) if action.kind is ActionKind.ADMIT else None
        except RefusedError as error:
            # A disruption budget or a webhook has a say over some pods only, so the next may go through.
            return str(error)

    def _admit(
        self, pod: Pod, destination: Destination | None, reason: str, still_ours: Callable[[], None]
    ) -> str | None:
        objection = None
        if destination:
            try:
                return self._admit_to(pod, destination, reason, still_ours)
            except (ContradictionError, RefusedError) as error:
                if isinstance(error, RefusedError) and error.status not in _OBJECTIONS:
                    raise
                # The next cycle would meet the same objection, and the pod would be held for ever.
                reason = objection = f"let through unsteered, since it could not be steered: {error}"
        if not self._lift(pod, reason, still_ours):
            return _CHANGED
        self._deeds.news.append(news_of_steering(pod, ActionKind.ADMIT, reason))
        return objection

    def _admit_to(self, pod: Pod, destination: Destination, reason: str, still_ours: Callable[[], None]) -> str | None:
        assert pod.placement is not None
        assert pod.placement.gated_spec is not None
        spec, narrowing = pod.placement.gated_spec, narrowing_to(destination, pod.needs.constraints)
        can_be_remade = self._reading.steerable.objection_to_remaking(pod) is None
        admitted = Admitted.of(destination, narrowing, spec, can_be_remade=can_be_remade)
        # The scheduler weighs a soft taint above any preference.
        tolerating_avoided = bool(admitted.preferred) and _has_only_avoided_room(pod, admitted, self._reading.rooms)
        operations = gate_patches.steering(spec, admitted, tolerating_avoided=tolerating_avoided)
        status = f"admitted: {reason}"
        if not self._lift(pod, status, still_ours, admitted, operations):
            return _CHANGED
        self._deeds.news.append(news_of_steering(pod, ActionKind.ADMIT, reason))
        return None

    def _lift(
        self,
        pod: Pod,
        status: str,
        still_ours: Callable[[], None],
        admitted: Admitted | None = None,
        steering: Sequence[Operation] = (),
    ) -> bool:
        marks = pod.placement
        assert marks is not None
        assert marks.gated_spec is not None
        lifting = gate_patches.lifting(marks.gated_spec)
        annotating = gate_patches.annotating(status, admitted, has_annotations=marks.has_annotations)
        try:
            return self._patch(pod, [lifting, *steering, *annotating], still_ours) is not None
        except RefusedError as error:
            if admitted or error.status not in _OBJECTIONS:
                raise
        # Its annotations may be at their limit, or a policy may allow none of ours.
        return self._patch(pod, [lifting], still_ours) is not None

    def _take_back(self, pod: Pod, job: Job, action: Action, still_ours: Callable[[], None]) -> str | None:
        assert action.placement is not None
        assert job.steering is not None
        destination = action.placement.destination
        if destination and replace(destination, pools=()) == job.steering.admitted_to:
            return None
        if not self._evict(pod, still_ours):
            return _CHANGED
        self._deeds.news.append(news_of_steering(pod, ActionKind.HOLD, action.reason))
        return None

    def _move(
        self, pod: Pod, job: Job | RunningJob, action: Action, now: datetime, still_ours: Callable[[], None]
    ) -> str | None:
        assert action.placement is not None
        assert action.placement.destination is not None
        if not isinstance(job, RunningJob):
            return "it is not running"
        if not self._evict_uncounted(pod, still_ours):
            return _CHANGED
        self._deeds.news.append(news_of_steering(pod, ActionKind.MOVE, action.reason))
        self._deeds.moves.append(MovedPod.of(pod, action.placement.destination, now))
        return None

    def _evict_uncounted(self, pod: Pod, still_ours: Callable[[], None]) -> bool:
        """`job_tracking` says why."""
        marks = pod.placement
        assert marks is not None
        version = self._patch(pod, marks.tracking.ending(pod.uid, has_annotations=marks.has_annotations), still_ours)
        if version is None:
            return False
        try:
            return self._evict(pod, still_ours, version)
        except RefusedError:
            # If this fails too, or the pod has changed, the next reading sees to it.
            with suppress(SourceError):
                self._patch(pod, marks.tracking.resuming(), still_ours, version)
            raise

    def _evict(self, pod: Pod, still_ours: Callable[[], None], version: str = "") -> bool:
        assert pod.placement is not None
        preconditions = {"uid": pod.uid, "resourceVersion": version or pod.placement.resource_version}
        still_ours()
        return self._api.evict(pod_path(pod), preconditions)

    def _patch(
        self, pod: Pod, operations: list[Operation], still_ours: Callable[[], None], version: str = ""
    ) -> str | None:
        """Returns the pod's new version, or `None` if it no longer had `version`, by default the reading's."""
        assert pod.placement is not None
        if pod.namespace in self._failures:
            raise self._failures[pod.namespace]
        still_ours()
        try:
            return self._api.swap_by_steps(pod_path(pod), version or pod.placement.resource_version, operations)
        except RefusedError as error:
            if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                self._failures[pod.namespace] = error
            raise


def _has_only_avoided_room(pod: Pod, admitted: Admitted, rooms: Collection[Room]) -> bool:
    avoided = [room for room in rooms if room.host.cordon is CordonState.AVOIDED]
    if not avoided:
        return False
    own = pod.needs.constraints
    there = replace(own, selectors=(*own.selectors, (admitted.preferred,)))
    with_room = (room for room in rooms if room.is_open and room.free.holds(pod.needs.resources) > 0)
    cordons = {room.host.cordon for room in with_room if not there.mismatch_reason(room.host.profile, room.host.name)}
    return cordons == {CordonState.AVOIDED}
