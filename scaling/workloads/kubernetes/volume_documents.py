"""The fields that Poolcast reads of claims, volumes and what attaches them."""

from pydantic import Field

from scaling.workloads.kubernetes.documents import MAX_VALUES, ClaimSpec, Document, Named, NodeSelector, Object
from scaling.workloads.kubernetes.mending import Text


class Claim(Object):
    spec: ClaimSpec = Field(default_factory=ClaimSpec)


class VolumeAffinity(Document):
    required: NodeSelector | None = None


class CsiVolume(Document):
    driver: Text = ""


class ClaimName(Named):
    namespace: Text = "default"


class PersistentVolumeSpec(Document):
    csi: CsiVolume | None = None
    azure_disk: Named | None = None
    local: Document | None = None
    host_path: Document | None = None
    node_affinity: VolumeAffinity | None = None
    claim_ref: ClaimName | None = None


class PersistentVolumeStatus(Document):
    phase: Text = ""


class PersistentVolume(Object):
    spec: PersistentVolumeSpec = Field(default_factory=PersistentVolumeSpec)
    status: PersistentVolumeStatus = Field(default_factory=PersistentVolumeStatus)


class TopologyLabel(Document):
    key: Text
    values: tuple[Text, ...] = Field((), max_length=MAX_VALUES)


class TopologySelectorTerm(Document):
    match_label_expressions: tuple[TopologyLabel, ...] = ()


class StorageClass(Object):
    provisioner: Text = ""
    volume_binding_mode: Text = "Immediate"
    allowed_topologies: tuple[TopologySelectorTerm, ...] = ()


class AttachLimit(Document):
    count: int | None = None


class CsiDriver(Named):
    allocatable: AttachLimit = Field(default_factory=AttachLimit)


class CsiNodeSpec(Document):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Object):
    spec: CsiNodeSpec = Field(default_factory=CsiNodeSpec)
