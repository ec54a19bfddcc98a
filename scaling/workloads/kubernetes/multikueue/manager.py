"""The calls to MultiKueue's manager cluster. Each write is a compare-and-swap on the Workload as it was last seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from typing import Any

from pydantic import Field

from scaling.workloads.kubernetes.api import Api, RefusedError
from scaling.workloads.kubernetes.documents import MAX_RULES, Document, Object, ObjectStatus
from scaling.workloads.kubernetes.events import post_event, stamp
from scaling.workloads.kubernetes.kueue_documents import KUEUE_VERSIONS, AdmissionCheck, KueueWorkload, ResourceFlavor
from scaling.workloads.kubernetes.kueue_objects import MULTIKUEUE_CONTROLLER, trimmed
from scaling.workloads.kubernetes.mending import Text
from scaling.workloads.kubernetes.multikueue.record import RECORD, is_copy
from scaling.workloads.kubernetes.watch import WatchedList
from scaling.workloads.source import SourceError

# Kueue clears a nomination by leaving it out of an apply under this name, so no other manager may own the field.
_KUEUES_FIELD_MANAGER = "kueue-admission"


class ChangedError(SourceError):
    def __init__(self) -> None:
        super().__init__("its Workload has changed meanwhile")


class _ConfigSpec(Document):
    clusters: tuple[Text, ...] = Field((), max_length=MAX_RULES)


class _MultiKueueConfig(Object):
    spec: _ConfigSpec = _ConfigSpec()


class _MultiKueueCluster(Object):
    status: ObjectStatus = Field(default_factory=ObjectStatus)


class _WholeStatus(Object):
    status: dict[str, Any] = Field(default_factory=dict)


@dataclass(slots=True)
class ManagerObjects:
    # Those that have a MultiKueue check and their quota, or have had both.
    workloads: list[KueueWorkload] = field(default_factory=list)
    # By the name of each MultiKueue check: the MultiKueueClusters that its MultiKueueConfig lists.
    listed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # The MultiKueueClusters that the manager is connected to.
    active: set[str] = field(default_factory=set)
    flavors: list[ResourceFlavor] = field(default_factory=list)


class Manager:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._version = KUEUE_VERSIONS[0]
        self._workloads = {
            version: WatchedList[KueueWorkload, KueueWorkload | None](api, f"/apis/{version}/workloads", KueueWorkload)
            for version in KUEUE_VERSIONS
        }

    def read(self, now: datetime) -> ManagerObjects:
        """While no Workload has quota, nothing else is listed."""
        workloads = self._read_workloads(now)
        if not workloads:
            return ManagerObjects()
        root = f"/apis/{self._version}"
        checks = self._api.items(f"{root}/admissionchecks", AdmissionCheck)
        config_names = {
            check.metadata.name: check.spec.parameters.name
            for check in checks
            if check.spec.controller_name == MULTIKUEUE_CONTROLLER
        }
        workloads = [each for each in workloads if any(s.name in config_names for s in each.status.admission_checks)]
        if not workloads:
            return ManagerObjects()
        configs = self._api.items(f"{root}/multikueueconfigs", _MultiKueueConfig)
        clusters_of = {config.metadata.name: config.spec.clusters for config in configs}
        clusters = self._api.items(f"{root}/multikueueclusters", _MultiKueueCluster)
        return ManagerObjects(
            workloads=workloads,
            listed={check: clusters_of.get(config, ()) for check, config in config_names.items()},
            active={cluster.metadata.name for cluster in clusters if cluster.status.is_true("Active")},
            flavors=list(self._api.items(f"{root}/resourceflavors", ResourceFlavor)),
        )

    def annotate(self, workload: KueueWorkload, annotations: Mapping[str, str | None]) -> KueueWorkload:
        patch = {"metadata": {"annotations": annotations}}
        return _written(self._api.patch(workload.path, workload.metadata.resource_version, patch, KueueWorkload))

    def nominate(self, workload: KueueWorkload, workers: list[str]) -> KueueWorkload:
        """The whole status is applied, since whatever Kueue's field manager owns and an apply leaves out is deleted."""
        metadata = workload.metadata
        whole = self._api.get(workload.path, _WholeStatus)
        if whole is None or whole.flaw or whole.metadata.resource_version != metadata.resource_version:
            raise ChangedError
        applied = {
            "apiVersion": workload.api_version,
            "kind": "Workload",
            "metadata": {
                "namespace": metadata.namespace,
                "name": metadata.name,
                "resourceVersion": metadata.resource_version,
            },
            "status": whole.status | {"nominatedClusterNames": workers},
        }
        return _written(self._api.apply(f"{workload.path}/status", _KUEUES_FIELD_MANAGER, applied, KueueWorkload))

    def requeue(self, workload: KueueWorkload, check_name: str, message: str, now: datetime) -> KueueWorkload:
        """Has Kueue evict an admitted Workload, and forget its cluster."""
        checks = [state.as_written() for state in workload.status.admission_checks]
        for check in checks:
            if check["name"] == check_name:
                check |= {"state": "Retry", "message": message, "lastTransitionTime": stamp(now)}
        path, patch = f"{workload.path}/status", {"status": {"admissionChecks": checks}}
        return _written(self._api.patch(path, workload.metadata.resource_version, patch, KueueWorkload))

    def tell_owner(self, workload: KueueWorkload, reason: str, message: str, now: datetime) -> None:
        metadata, owner = workload.metadata, workload.metadata.owner
        subject = {"apiVersion": workload.api_version, "kind": "Workload", "name": metadata.name, "uid": metadata.uid}
        if owner:
            subject = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
        post_event(self._api, subject | {"namespace": metadata.namespace}, metadata.uid, reason, message, now)

    def _read_workloads(self, now: datetime) -> list[KueueWorkload]:
        for version in dict.fromkeys((self._version, *KUEUE_VERSIONS)):
            try:
                workloads = self._workloads[version].read(_if_live, now)
            except RefusedError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
            else:
                self._version = version
                return list(filter(None, workloads))
        raise SourceError("the manager has no Workloads to list; see that Kueue is installed there")


def _if_live(workload: KueueWorkload) -> KueueWorkload | None:
    """One that Kueue has requeued stays the fleet's job while it waits for quota, so that its cluster is remembered."""
    has_had_quota = workload.status.is_true("QuotaReserved") or RECORD in workload.metadata.annotations
    return trimmed(workload) if has_had_quota and not is_copy(workload) else None


def _written(workload: KueueWorkload | None) -> KueueWorkload:
    if workload is None:
        raise ChangedError
    return workload
