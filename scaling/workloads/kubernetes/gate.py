"""Steers pods by the scheduling gate `poolcast/placement`.

| action | a held pod                 | an admitted pod that has no node       | a running pod |
|--------|----------------------------|----------------------------------------|---------------|
| hold   | stays held                 | is evicted, and its Job makes another  |               |
| admit  | has its gate lifted        | the same, unless it is going there     |               |
| move   |                            |                                        | is evicted    |

Every write names the resourceVersion of the reading, so a pod that has changed since, or been bound, is left alone.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from http import HTTPStatus

from scaling.model.decision import Action, ActionKind
from scaling.model.jobs import Job, RunningJob
from scaling.model.nodes import CordonState
from scaling.model.placement import Destination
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
from scaling.workloads.source import SourceError

_CHANGED = "it has changed since it was read"
# The API server, or an admission policy, objects to this pod's write. The next pod's may go through.
_OBJECTIONS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(slots=True)
class Deeds:
    """What has been done since the source last told of it. A cycle may read several times in between."""

    news: list[News] = field(default_factory=list)
    moves: list[MovedPod] = field(default_factory=list)
    # Why a pod that is no demand still has our gate, for the next reading to note.
    objection: str | None = None


class Gate:
    """A `Means`."""

    def __init__(self, api: Api, reading: GateReading, deeds: Deeds) -> None:
        self._api, self._reading, self._deeds = api, reading, deeds
        self._pods = reading.steerable.pods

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
        lifted, objection = self._let_through(gated, "let through unsteered", still_ours)
        if objection:
            raise SourceError(objection)
        return lifted

    def let_left_out_through(self, still_ours: Callable[[], None]) -> None:
        pods, status = self._reading.left_out, "let through unsteered, since Poolcast adds no node for it"
        _, self._deeds.objection = self._let_through(pods, status, still_ours)

    def _let_through(
        self, pods: Iterable[Pod], status: str, still_ours: Callable[[], None]
    ) -> tuple[list[str], str | None]:
        """The pods that were let through, and why others were not."""
        lifted, objections = [], []
        for pod in pods:
            try:
                if self._lift(pod, status, still_ours):
                    lifted.append(pod.id)
            except RefusedError as error:
                if error.status not in _OBJECTIONS:
                    raise
                objections.append(str(error))
        if objections:
            return lifted, f"would not lift the gate of {counted(len(objections), 'pod')}: {objections[0]}"
        return lifted, None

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
            # A disruption budget says no with a 429.
            if error.status not in (*_OBJECTIONS, HTTPStatus.TOO_MANY_REQUESTS):
                raise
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
        path, lifting = pod_path(pod), gate_patches.lifting(marks.gated_spec)
        annotating = gate_patches.annotating(status, admitted, has_annotations=marks.has_annotations)
        still_ours()
        try:
            return self._api.swap_by_steps(path, marks.resource_version, [lifting, *steering, *annotating])
        except RefusedError as error:
            if admitted or error.status not in _OBJECTIONS:
                raise
        # Its annotations may be at their limit, or a policy may allow none of ours.
        still_ours()
        return self._api.swap_by_steps(path, marks.resource_version, [lifting])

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
        if not self._evict(pod, still_ours):
            return _CHANGED
        self._deeds.news.append(news_of_steering(pod, ActionKind.MOVE, action.reason))
        self._deeds.moves.append(MovedPod.of(pod, action.placement.destination, now))
        return None

    def _evict(self, pod: Pod, still_ours: Callable[[], None]) -> bool:
        assert pod.placement is not None
        still_ours()
        return self._api.evict(pod_path(pod), {"uid": pod.uid, "resourceVersion": pod.placement.resource_version})


def _has_only_avoided_room(pod: Pod, admitted: Admitted, rooms: Collection[Room]) -> bool:
    avoided = [room for room in rooms if room.host.cordon is CordonState.AVOIDED]
    if not avoided:
        return False
    own = pod.needs.constraints
    there = replace(own, selectors=(*own.selectors, (admitted.preferred,)))
    with_room = (room for room in rooms if room.is_open and room.free.holds(pod.needs.resources) > 0)
    cordons = {room.host.cordon for room in with_room if not there.mismatch_reason(room.host.profile, room.host.name)}
    return cordons == {CordonState.AVOIDED}
