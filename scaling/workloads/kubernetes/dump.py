"""What `kubectl get ... -o json` printed, read as if it came from the API server."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from catalog.errors import InputError
from scaling.config.fields import validated
from scaling.config.kubernetes import DUMP_COMMAND, KubernetesSettings
from scaling.model.decision import Note
from scaling.model.reasons import ReasonCode
from scaling.workloads.kubernetes import admission, device_documents, documents, gang_documents
from scaling.workloads.kubernetes.inventory import ClusterObjects
from scaling.workloads.kubernetes.mending import is_past_a_limit, mended
from scaling.workloads.kubernetes.owning_jobs import OwningJob
from scaling.workloads.kubernetes.provisioning_documents import ProvisioningRequest
from scaling.workloads.kubernetes.reading import report_on
from scaling.workloads.kubernetes.volume_documents import Claim, CsiNode, PersistentVolume, StorageClass
from scaling.workloads.kubernetes.volumes import ADD_ONS
from scaling.workloads.source import Report

# Only a free-form field goes deeper, and none is read.
_DEEPEST_FIELD = 100
_KINDS: dict[str, type[documents.Object]] = {
    "Pod": documents.PodDocument,
    "Node": documents.NodeDocument,
    "DaemonSet": documents.DaemonSet,
    "ReplicaSet": documents.ReplicaSet,
    "StatefulSet": documents.StatefulSet,
    "PersistentVolumeClaim": Claim,
    "PersistentVolume": PersistentVolume,
    "StorageClass": StorageClass,
    "CSINode": CsiNode,
    "Namespace": documents.Namespace,
    "PodDisruptionBudget": documents.Budget,
    "PodGroup": gang_documents.PodGroup,
    "RuntimeClass": admission.RuntimeClass,
    "LimitRange": admission.LimitRange,
    "PodTemplate": documents.PodTemplate,
    "ProvisioningRequest": ProvisioningRequest,
    **device_documents.KINDS,
}


def read_dump(
    document: Any, origin: str, now: datetime, settings: KubernetesSettings | None = None, identity_label: str = ""
) -> Report:
    if not isinstance(document, dict) or not isinstance(document.get("items"), list):
        raise InputError(f"{origin}: has no list of items; it should be what `{DUMP_COMMAND}` prints")
    if isinstance(document.get("metadata"), dict) and document["metadata"].get("continue"):
        raise InputError(f"{origin}: is only one page of a list; it should be all that `{DUMP_COMMAND}` prints")
    # The API server's own lists, such as a PodList, do not repeat the kind on each item.
    listed_kind = str(document.get("kind", "")).removesuffix("List")
    inventory = ClusterObjects(settings or KubernetesSettings(), now, strict=True)
    seen = set()
    for position, item in enumerate(document["items"]):
        place = f"{origin}, items[{position}]"
        kind = item.get("kind", listed_kind) if isinstance(item, dict) else None
        if not kind or not isinstance(kind, str):
            raise InputError(f"{place}: should be a Kubernetes object with a kind")
        # Other kinds are passed over, so a misspelt Pod would make its node look empty.
        if kind not in _KINDS and (not (kind.isascii() and kind.isalnum()) or kind.lower() in map(str.lower, _KINDS)):
            raise InputError(f"{place}: {kind!r:.80} is not how Kubernetes spells a kind")
        group = str(item.get("apiVersion", "")).partition("/")[0]
        model = _KINDS.get(kind) or gang_documents.KINDS.get((kind, group))
        if model:
            parsed = _parse(item, kind, model, place)
            # Dumps that were joined can overlap.
            key = (kind, group if "." in group else "", parsed.metadata.id)
            if key not in seen:
                seen.add(key)
                try:
                    inventory.add(parsed)
                    if model is gang_documents.BatchJob:
                        # A Job that was written by hand may lack a whole template, and still size its gang.
                        with suppress(ValidationError):
                            inventory.add(OwningJob.model_validate(_without_nulls(item)))
                except InputError as error:
                    raise InputError(f"{place} ({kind} {parsed.metadata.name}): {error}") from None
    try:
        inventory.admit_templates()
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    report = report_on(inventory, {}, identity_label)[0]
    lack = _lack_of(inventory, document)
    if lack is None:
        return report
    note = Note(
        origin, f"lacks {lack}, so no node is removed; save all that `{DUMP_COMMAND}` prints", ReasonCode.NOT_READ
    )
    return replace(report, forbids_removal=f"{origin} lacks {lack}", notes=(*report.notes, note))


def _lack_of(inventory: ClusterObjects, document: dict[str, Any]) -> str | None:
    """What the dump leaves out, if that could make a node look empty. One that was written by hand is believed."""
    if not inventory.hosts:
        return None
    was_printed = "apiVersion" in document or document.get("kind", "List") != "List"
    statuses = (item.get("status") for item in document["items"])
    has_real_nodes = any(isinstance(status, dict) and "nodeInfo" in status for status in statuses)
    if not inventory.pods and (was_printed or has_real_nodes):
        return "pods"
    # Every node of AKS's runs add-ons, so a dump without them was of one namespace, or had a selector.
    if has_real_nodes and not any(pod.namespace == ADD_ONS and pod.node for pod in inventory.pods):
        return f"the pods of some namespaces, among them {ADD_ONS}"
    if inventory.volumes.were_left_out:
        return "the volumes that its claims are bound to"
    return None


def _parse(item: dict[str, Any], kind: str, model: type[documents.Object], place: str) -> documents.Object:
    name = item["metadata"].get("name") if isinstance(item.get("metadata"), dict) else None
    if not name:
        raise InputError(f"{place}: the {kind} has no metadata.name")
    try:
        item = _without_nulls(item)
        # A kubelet always reports conditions, so they were left out by hand, which says nothing against the node.
        if kind == "Node":
            status = item.setdefault("status", {})
            if isinstance(status, dict):
                status.setdefault("conditions", [{"type": "Ready", "status": "True"}])
        with suppress(ValidationError):
            return mended(model, item, partial(_could_be_real, model))
        return validated(model, item, f"{place} ({kind} {name!s:.253})")
    except RecursionError:
        raise InputError(f"{place}: nested too deeply") from None


def _could_be_real(model: type[documents.Object], problem: ErrorDetails) -> bool:
    """Whether the API server could have accepted it. Anything else is a slip of the hand, and is refused."""
    is_custom = issubclass(model, gang_documents.GangObject | ProvisioningRequest)
    return is_past_a_limit(problem) or (is_custom and problem["loc"][:1] != ("metadata",))


def _without_nulls(value: Any, depth: int = 0) -> Any:
    """To Kubernetes a null is a field left out, and tools that rewrite dumps add many."""
    if depth > _DEEPEST_FIELD:
        return None
    if isinstance(value, dict):
        present = ((key, each) for key, each in value.items() if each is not None and key != "managedFields")
        return {key: _without_nulls(each, depth + 1) for key, each in present}
    return [_without_nulls(each, depth + 1) for each in value] if isinstance(value, list) else value
