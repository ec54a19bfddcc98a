"""What the dispatcher writes on a Workload of the manager, and so on each copy that Kueue makes afterwards."""

from collections.abc import Collection

from pydantic import ValidationError

from scaling.workloads.kubernetes.documents import Document, Owner
from scaling.workloads.kubernetes.kueue_documents import KueueWorkload
from scaling.workloads.kubernetes.mending import Text, Time

RECORD = "poolcast/dispatch"
# Kueue puts this label on every copy.
ORIGIN_LABEL = "kueue.x-k8s.io/multikueue-origin"
_MAX_RECORD_LENGTH = 4000


class Record(Document):
    fleet: Text
    # Of the manager's Workload. A copy has a UID and an age of its own, and no owner until it has been admitted.
    uid: Text
    created_at: Time = None
    owner: Owner | None = None
    # From before that cluster is nominated, until the job is sure not to start there.
    sent_to: Text | None = None
    # Whether the copy has been seen to wait there for our admission check.
    is_held: bool = False
    # Where it had last run when this was written, and Kueue's count of its run time. A later run raises the count.
    ran_in: Text | None = None
    past_runtime_s: int | None = None

    def as_annotation(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


def record_of(workload: KueueWorkload, fleets: Collection[str]) -> Record | None:
    text = workload.metadata.annotations.get(RECORD)
    if text is None or len(text) > _MAX_RECORD_LENGTH:
        return None
    try:
        record = Record.model_validate_json(text)
    except ValidationError:
        return None
    return record if record.fleet in fleets else None


def key_of(namespace: str, uid: str) -> str:
    """The namespace is never taken from a record, so no tenant's Workload can pass for another's."""
    return f"multikueue/{namespace}/{uid}"


def is_copy(workload: KueueWorkload) -> bool:
    return ORIGIN_LABEL in workload.metadata.labels


def as_submitted(workload: KueueWorkload, fleets: Collection[str]) -> tuple[KueueWorkload, str]:
    """A copy that one of the fleets has sent, with the original's owner and age, and its key. Any other has none."""
    record = record_of(workload, fleets) if is_copy(workload) else None
    if record is None or record.sent_to is None:
        return workload, ""
    metadata = workload.metadata
    original = {
        "creation_timestamp": record.created_at or metadata.creation_timestamp,
        "owner_references": metadata.owner_references or ((record.owner,) if record.owner else ()),
    }
    restored = workload.model_copy(update={"metadata": metadata.model_copy(update=original)})
    return restored, key_of(metadata.namespace, record.uid)
