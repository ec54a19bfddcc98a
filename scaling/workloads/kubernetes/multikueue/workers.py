"""What has become of the copies in one worker cluster, read afresh and never from a cache."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from scaling.workloads.kubernetes.api import Api
from scaling.workloads.kubernetes.documents import Object, PodDocument
from scaling.workloads.kubernetes.kueue_documents import AdmissionCheck, KueueWorkload
from scaling.workloads.kubernetes.kueue_objects import JOB_NAME_LABEL, KueueObjects
from scaling.workloads.kubernetes.list_documents import Item
from scaling.workloads.kubernetes.multikueue.recall import why_recalled
from scaling.workloads.kubernetes.multikueue.record import ORIGIN_LABEL
from scaling.workloads.kubernetes.pods import WORKLOAD_ANNOTATION
from scaling.workloads.source import SourceError

# The whole fleet's step waits for each call, so a cluster that has failed one is left alone for this long.
_BACK_OFF = timedelta(minutes=2)
_LOOKED_AT_EVERY = timedelta(seconds=30)


class CopyState(Enum):
    ABSENT = auto()
    # It waits for our admission check, which its cluster makes Ready only once it has claimed the job.
    HELD = auto()
    # It has not been admitted, but could be at any moment.
    UNAIDED = auto()
    STARTED = auto()


@dataclass(frozen=True, slots=True)
class Copy:
    state: CopyState
    waits_because: str = ""
    # Why its cluster asks to have it taken back, if it does.
    recalled_because: str | None = None


class Worker:
    """Its methods raise `SourceError`."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._kueue: KueueObjects | None = None
        # By namespace and label selector.
        self._pods: dict[tuple[str, str], list[PodDocument]] = {}
        self._looked_at: datetime | None = None
        self._failure: tuple[datetime, str] | None = None

    def forget(self) -> None:
        """A look is good for one step only, since it must be later than the step's reading of the manager."""
        self._kueue, self._pods = None, {}

    def is_due(self, now: datetime) -> bool:
        return self._kueue is not None or self._looked_at is None or abs(now - self._looked_at) >= _LOOKED_AT_EVERY

    def copy_of(self, original: KueueWorkload, now: datetime) -> Copy:
        if self._kueue is None:
            self._kueue, self._looked_at = self._list_copies(original.api_version, now), now
        copy = self._kueue.workloads.get(original.metadata.id)
        if copy is None:
            return Copy(CopyState.ABSENT, "Kueue has not made its copy")
        ours = self._kueue.our_states(copy)
        pending = [state for state in ours if state.state != "Ready"]
        if copy.status.is_true("Admitted") or copy.status.is_true("Finished") or (ours and not pending):
            return Copy(CopyState.STARTED, recalled_because=why_recalled(ours, now))
        return Copy(CopyState.HELD if pending else CopyState.UNAIDED, _why_it_waits(copy, self._kueue))

    def has_pods(self, original: KueueWorkload, now: datetime) -> bool:
        """Whether any pod of an earlier attempt may still be running."""
        namespace = original.metadata.namespace
        labels = f"{JOB_NAME_LABEL}={original.batch_job}" if original.batch_job else ""
        if (namespace, labels) not in self._pods:
            path, live = f"/api/v1/namespaces/{namespace}/pods", "status.phase!=Succeeded,status.phase!=Failed"
            self._pods[namespace, labels] = self._list(path, PodDocument, now, fields=live, labels=labels)
        pods = self._pods[namespace, labels]
        if original.batch_job:
            return bool(pods)
        owners = {owner.name for owner in original.metadata.owner_references}
        return any(_may_belong(pod, original.metadata.name, owners) for pod in pods)

    def _list_copies(self, version: str, now: datetime) -> KueueObjects:
        kueue = KueueObjects()
        for check in self._list(f"/apis/{version}/admissionchecks", AdmissionCheck, now):
            kueue.add(check)
        for copy in self._list(f"/apis/{version}/workloads", KueueWorkload, now, labels=ORIGIN_LABEL):
            kueue.add_workload(copy)
        return kueue

    def _list(self, path: str, kind: type[Item], now: datetime, *, fields: str = "", labels: str = "") -> list[Item]:
        if self._failure and abs(now - self._failure[0]) < _BACK_OFF:
            raise SourceError(self._failure[1])
        try:
            return list(self._api.items(path, kind, fields=fields, labels=labels))
        except SourceError as error:
            self._failure = now, str(error)
            raise


def _why_it_waits(copy: KueueWorkload, kueue: KueueObjects) -> str:
    if not copy.status.is_true("QuotaReserved"):
        condition = copy.status.condition("QuotaReserved")
        return f"its copy has no quota there: {condition.message}" if condition else "its copy has no quota there"
    pending = [state for state in (*kueue.our_states(copy), *copy.status.admission_checks) if state.state != "Ready"]
    return next((state.message for state in pending if state.message), "")


def _may_belong(pod: Object, workload: str, owners: set[str]) -> bool:
    """Kueue names the Workload on its pods, unless it is old. Then any that bear the owner's name may be its own."""
    named = pod.metadata.annotations.get(WORKLOAD_ANNOTATION)
    return named == workload if named else pod.metadata.name.startswith(tuple(owners))
