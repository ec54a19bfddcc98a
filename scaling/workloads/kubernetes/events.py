"""Events that tell a pod what was bought for it or why nothing was, how it is steered, and what is amiss."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, NamedTuple
from zlib import crc32

from scaling.model.decision import ActionKind, Decision, SchedulingResult, SchedulingStatus
from scaling.model.reasons import NodeCode, ReasonCode
from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.gate_patches import STATUS
from scaling.workloads.kubernetes.listing import pod_path
from scaling.workloads.kubernetes.pods import Pod, Role
from scaling.workloads.source import Report

MAX_EVENTS_A_CYCLE = 25
# Only this many pods, the longest waiting, are followed at a time. It bounds the stored state.
_MAX_PODS_FOLLOWED = 2000
# The API server forgets an event after an hour.
_REPEAT_AFTER_S = 3000
# Between two wordings of the same news.
_REWORD_AFTER_S = 300
# The first two are the cluster autoscaler's reasons, which people's alerts already know.
_TRIGGERED = "TriggeredScaleUp"
_NOT_TRIGGERED = "NotTriggerScaleUp"
_UNHEALTHY = "NodeUnhealthy"
_STUCK = "StuckOnNode"
_HELD = "Held"
_BAD_ANNOTATION = "BadAnnotation"
_STEERING_REASONS = {ActionKind.ADMIT: "Admitted", ActionKind.HOLD: "TakenBack", ActionKind.MOVE: "Moved"}
_NOTE_REASONS = {
    ReasonCode.NOT_MOVED: "NotMoved",
    ReasonCode.DEADLINE_MISSED: "DeadlineMissed",
    ReasonCode.HELD_TOO_LONG: "HeldTooLong",
}
NOT_DISPATCHED = "NotDispatched"
_WARNINGS = (NOT_DISPATCHED, _NOT_TRIGGERED, _UNHEALTHY, _STUCK, _BAD_ANNOTATION, *_NOTE_REASONS.values())
# Such a refusal must not keep the pods of other namespaces from being told.
_REFUSED_FOR_A_NAMESPACE = ("being terminated", "quota", "denied")
_REASONS = {
    SchedulingStatus.BOUGHT: _TRIGGERED,
    SchedulingStatus.ARRIVING: _TRIGGERED,
    SchedulingStatus.BLOCKED: _NOT_TRIGGERED,
    SchedulingStatus.IMPOSSIBLE: _NOT_TRIGGERED,
    SchedulingStatus.DEFERRED: "ScaleUpDeferred",
}
# Each purchase is news. That its nodes are on their way is not.
_REWORDING = {SchedulingStatus.BOUGHT: 0, SchedulingStatus.ARRIVING: _REPEAT_AFTER_S}

# By `News.key`: the last event's reason, a checksum of its message, and its time.
Told = Mapping[str, list[Any]]


class News(NamedTuple):
    pod: Pod
    # Empty where there is nothing to say for now. What the pod was last told is still remembered.
    reason: str
    message: str
    # How soon other words for the same reason are worth another event.
    reword_after_s: float = _REWORD_AFTER_S
    # It comes beside the news of the pod's wait or of its node, and not in its place.
    is_aside: bool = False

    @property
    def key(self) -> str:
        return f"{self.pod.key}/{self.reason}" if self.is_aside else self.pod.key

    @property
    def is_of_an_eviction(self) -> bool:
        return self.reason in (_STEERING_REASONS[ActionKind.HOLD], _STEERING_REASONS[ActionKind.MOVE])


def news_of_steering(pod: Pod, kind: ActionKind, reason: str) -> News:
    message = reason if kind is ActionKind.ADMIT else f"Evicted the pod {pod.name}: {reason}"
    return News(pod, _STEERING_REASONS[kind], message, is_aside=True)


def news_of_notes(pods: Sequence[Pod], decision: Decision) -> Iterator[News]:
    notes = [note for note in decision.notes if note.code in _NOTE_REASONS]
    by_id = {pod.id: pod for pod in pods} if notes else {}
    for note in notes:
        if note.code and note.subject in by_id:
            yield News(by_id[note.subject], _NOTE_REASONS[note.code], f"This pod {note.text}", _REPEAT_AFTER_S, True)


def news_of_bad_annotations(problems: Iterable[tuple[Pod, str]]) -> Iterator[News]:
    return (News(pod, _BAD_ANNOTATION, f"This pod {problem}", is_aside=True) for pod, problem in problems)


def news_for_waiting_pods(pods: Sequence[Pod], results: Mapping[str, SchedulingResult]) -> Iterator[News]:
    for pod in pods:
        result = results.get(pod.id)
        if result and pod.is_held and (result.status is SchedulingStatus.DEFERRED or ReasonCode.BUDGET in result.codes):
            yield News(pod, _HELD, result.reason)
        elif result and result.status in _REASONS:
            yield News(pod, _REASONS[result.status], result.reason, _REWORDING.get(result.status, _REWORD_AFTER_S))
        else:
            yield News(pod, "", "")


def news_for_running_pods(pods: Sequence[Pod], decision: Decision, report: Report) -> Iterator[News]:
    """For those on an unhealthy node, and those that are stuck."""
    faults = {
        node: kept.should_go.text
        for kept in decision.memory.kept_nodes
        if kept.should_go and kept.should_go.code is NodeCode.UNHEALTHY
        for node in kept.nodes
    }
    costs = decision.stuck_costs
    if not (faults or costs):
        return
    stuck = {pod.id: pod.text for node in costs for pod in report.nodes[node].occupancy.stuck}
    for pod in pods:
        if pod.id in stuck:
            yield News(pod, _STUCK, f"This pod {stuck[pod.id]}, and holds the node {pod.node}. {costs[pod.node]}.")
        elif pod.node in faults and not pod.finished and pod.role is not Role.DAEMON:
            fate = "This pod is left to end" if pod.role is Role.JOB else "It goes once this pod can run elsewhere"
            yield News(pod, _UNHEALTHY, f"The node {pod.node} takes no new pods, since {faults[pod.node]}. {fate}.")


def tell_pods(api: Api, news: Sequence[News], told: Told, now: datetime, still_ours: Callable[[], None]) -> Told:
    oldest = sorted(news, key=lambda each: each.pod.created_at)[:_MAX_PODS_FOLLOWED]
    followed = {each.key: each for each in oldest}
    second = int(now.timestamp())
    kept = {key: entry for key, entry in told.items() if key in followed}
    due = [each for key, each in followed.items() if _is_due(each, kept.get(key), second)]
    # An eviction is told now or never.
    due.sort(key=lambda each: (not each.is_of_an_eviction, kept[each.key][2] if each.key in kept else 0))
    for each in due[:MAX_EVENTS_A_CYCLE]:
        still_ours()
        post_event(api, _subject_of(each), each.pod.key, each.reason, each.message, now)
        if each.pod.is_held and not each.is_aside:
            still_ours()
            _show_status(api, each)
        kept[each.key] = [each.reason, _checksum(each.message), second]
    return kept


def _is_due(news: News, last: list[Any] | None, second: int) -> bool:
    if not news.reason:
        return False
    if last is None:
        return True
    reason, checksum, at = last
    if reason != news.reason or second - at >= _REPEAT_AFTER_S:
        return True
    return bool(checksum != _checksum(news.message) and second - at >= news.reword_after_s)


def stamp(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def post_event(api: Api, subject: Mapping[str, str], key: str, reason: str, message: str, now: datetime) -> None:
    """`key` tells what the event is about from all else in the namespace."""
    at = stamp(now)
    # The same event within one period has the same name, so neither a crash nor a result that flaps repeats it.
    period = int(now.timestamp()) // _REPEAT_AFTER_S
    event = {
        "metadata": {"name": f"poolcast.{key}.{_checksum(message):x}.{period:x}"},
        "involvedObject": subject,
        "type": "Warning" if reason in _WARNINGS else "Normal",
        "reason": reason,
        "message": message[:1024],
        "source": {"component": "poolcast"},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }
    try:
        api.create(f"/api/v1/namespaces/{subject['namespace']}/events", event)
    except RefusedError as error:
        is_the_namespaces_affair = any(words in str(error) for words in _REFUSED_FOR_A_NAMESPACE)
        if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND) and not is_the_namespaces_affair:
            raise


def _subject_of(news: News) -> dict[str, str]:
    """An evicted pod is soon gone, so its Job is told."""
    pod = news.pod
    if news.is_of_an_eviction and pod.owning_job:
        job_id, uid = pod.owning_job
        name = job_id.partition("/")[2]
        return {"apiVersion": "batch/v1", "kind": "Job", "namespace": pod.namespace, "name": name, "uid": uid}
    return {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}


def _show_status(api: Api, news: News) -> None:
    """The scheduler says nothing of a gated pod but that it is gated."""
    assert news.pod.placement is not None
    patch = {"metadata": {"annotations": {STATUS: news.message[:1024]}}}
    # The event has said the same, so a namespace whose policy forbids this loses nothing.
    with suppress(RefusedError):
        api.swap(pod_path(news.pod), news.pod.placement.resource_version, patch)


def _checksum(text: str) -> int:
    return crc32(text.encode())
