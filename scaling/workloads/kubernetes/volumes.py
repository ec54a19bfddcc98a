"""Where a pod's volumes let it run, how many of them a node can attach, and which are on a node's own disk."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from scaling.model.constraints import NODE_NAME_KEY, Constraints, Requirement, Term
from scaling.model.resources import ATTACHMENTS
from scaling.workloads.kubernetes.documents import ClaimSpec
from scaling.workloads.kubernetes.mending import cut
from scaling.workloads.kubernetes.selectors import node_terms
from scaling.workloads.kubernetes.volume_documents import Claim, CsiNode, PersistentVolume, StorageClass

if TYPE_CHECKING:
    from scaling.workloads.kubernetes.nodes import Host

Selectors = tuple[tuple[Term, ...], ...]
# As in `Resources.extended`.
Attachments = tuple[tuple[str, int], ...]

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# Where AKS's add-ons run. What they keep on a node can be made again.
ADD_ONS = "kube-system"
AZURE_DISK = "disk.csi.azure.com"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
# Volumes from before node affinity say where they are in labels, with `__` between several zones.
_PLACE_LABELS = {
    f"{prefix}/{place}": f"topology.kubernetes.io/{place}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for place in ("zone", "region")
}


class ClaimUse(NamedTuple):
    name: str
    # For an ephemeral volume, whose claim is made along with the pod and so need not exist yet.
    template: ClaimSpec | None = None
    # The pod's own name for it.
    volume: str = ""


@dataclass(frozen=True, slots=True)
class VolumeClaim:
    spec: ClaimSpec
    # The node that the scheduler has chosen for its first pod, while the volume is being made there.
    selected_node: str = ""
    is_made: bool = True

    @property
    def is_for_one_pod(self) -> bool:
        return "ReadWriteOncePod" in self.spec.access_modes


@dataclass(frozen=True, slots=True)
class _BoundVolume:
    selectors: Selectors
    driver: str
    # A `local` or `hostPath` volume: a folder or a device of whichever node its affinity selects.
    is_folder: bool
    is_marked_safe: bool
    # The claim whose data it holds, unless that data may be lost.
    kept_for: str | None

    @property
    def places(self) -> set[str]:
        """The values that its affinity asks for. Each local CSI driver has a label of its own for the node's name."""
        requirements = (each for terms in self.selectors for term in terms for each in term)
        return {value for each in requirements if each.operator == "In" for value in each.values}


class Volumes:
    def __init__(self) -> None:
        self._claims: dict[str, VolumeClaim] = {}
        self._bound: dict[str, _BoundVolume] = {}
        # Claims whose data need not outlast a node.
        self._disposable: set[str] = set()
        self._classes: dict[str, StorageClass] = {}
        # By node.
        self.limits: dict[str, Attachments] = {}

    def add(self, item: Claim | PersistentVolume | StorageClass | CsiNode) -> None:
        metadata = item.metadata
        if isinstance(item, StorageClass):
            self._classes[metadata.name] = item
        elif isinstance(item, PersistentVolume):
            driver = item.spec.csi.driver if item.spec.csi else AZURE_DISK if item.spec.azure_disk else ""
            is_folder = bool(item.spec.local or item.spec.host_path)
            self._bound[metadata.name] = _BoundVolume(
                _where_it_is(item), driver, is_folder, _is_marked_safe(item), _kept_for(item)
            )
        elif isinstance(item, CsiNode):
            counts = ((each.name, each.allocatable.count) for each in item.spec.drivers or ())
            self.limits[metadata.name] = tuple((ATTACHMENTS + name, n) for name, n in counts if n is not None)
        elif not metadata.deletion_timestamp:
            selected = "" if item.spec.volume_name else metadata.annotations.get(_SELECTED_NODE, "")
            self._claims[metadata.id] = VolumeClaim(item.spec, cut(selected))
            # An ephemeral volume's claim belongs to its pod, which keeps the node for as long as it needs to.
            if _is_marked_safe(item) or (metadata.owner and metadata.owner.kind == "Pod"):
                self._disposable.add(metadata.id)

    def claims_on_nodes(self, hosts: Collection["Host"]) -> Iterator[tuple[str, str]]:
        """Each node that has a claim's data on its own disk, with that claim. `hosts` are all that the cluster has."""
        names = {host.name for host in hosts}
        for volume in self._bound.values():
            if volume.kept_for is None or volume.kept_for in self._disposable:
                continue
            nodes = sorted(volume.places & names)
            if not nodes and volume.is_folder and volume.selectors:
                affinity = Constraints(selectors=volume.selectors)
                selected = [host.name for host in hosts if not affinity.mismatch_reason(host.profile, host.name)]
                # Where several nodes have the folder, only a pod that uses it shows which one matters.
                nodes = selected if len(selected) == 1 else []
            for node in nodes:
                yield node, volume.kept_for

    def is_folder_to_keep(self, namespace: str, use: ClaimUse) -> bool:
        """Whether the claim is for a folder of its pod's node, and nobody has said that it may be lost."""
        claim_id = f"{namespace}/{use.name}"
        claim = self._claims.get(claim_id)
        volume = self._bound.get(claim.spec.volume_name) if claim and claim_id not in self._disposable else None
        return volume is not None and volume.is_folder and not volume.is_marked_safe

    def may_be_on(self, nodes: Collection[str]) -> bool:
        """Whether a volume may hold data on one of these nodes. It takes the claims and every node to be sure."""
        kept = (volume for volume in self._bound.values() if volume.kept_for)
        return any(volume.is_folder or not volume.places.isdisjoint(nodes) for volume in kept)

    @property
    def were_left_out(self) -> bool:
        """Whether claims are bound, although no volume is known."""
        return not self._bound and any(claim.spec.volume_name for claim in self._claims.values())

    def claim(self, claim_id: str, use: ClaimUse, *, afresh: bool = False) -> VolumeClaim | None:
        """`afresh` asks for an ephemeral volume's claim as it would be made again."""
        if use.template is None or (claim_id in self._claims and not afresh):
            return self._claims.get(claim_id)
        spec = use.template
        if spec.storage_class_name is None and self._default_class:
            spec = spec.model_copy(update={"storage_class_name": self._default_class})
        return VolumeClaim(spec, is_made=False)

    def selected_node(self, namespace: str, uses: Iterable[ClaimUse]) -> str:
        claims = (self._claims.get(f"{namespace}/{use.name}") for use in uses)
        return next((claim.selected_node for claim in claims if claim and claim.selected_node), "")

    def driver(self, claim: VolumeClaim) -> str:
        """Empty if it is not known."""
        if claim.spec.volume_name in self._bound:
            return self._bound[claim.spec.volume_name].driver
        storage_class = self._classes.get(claim.spec.storage_class_name or "")
        provisioner = storage_class.provisioner if storage_class else ""
        return AZURE_DISK if provisioner == "kubernetes.io/azure-disk" else provisioner

    def selectors(self, claim_id: str, claim: VolumeClaim | None) -> Selectors | str:
        """What a node must meet to mount the claim, or why no new node could."""
        if claim is None:
            return f"its volume claim {claim_id} does not exist, or is being deleted"
        name = claim.spec.volume_name
        if name:
            volume = self._bound.get(name)
            return volume.selectors if volume else f"the volume of its claim {claim_id} does not exist"
        if claim.selected_node:
            return (((Requirement(NODE_NAME_KEY, "In", (claim.selected_node,)),),),)
        unbound = f"its volume claim {claim_id} is not bound, and no new node would bind it"
        storage_class = self._classes.get(claim.spec.storage_class_name or "")
        if storage_class is None:
            # A dump need not have the classes. The scheduler's own message then tells.
            return unbound if claim.is_made and (self._classes or claim.spec.storage_class_name == "") else ()
        is_immediate = storage_class.volume_binding_mode == "Immediate"
        if (is_immediate and claim.is_made) or storage_class.provisioner.endswith("/no-provisioner"):
            return unbound
        terms = tuple(
            tuple(Requirement(each.key, "In", each.values) for each in topology.match_label_expressions)
            for topology in storage_class.allowed_topologies
        )
        return (terms,) if terms else ()

    @cached_property
    def _default_class(self) -> str | None:
        """Of several, Kubernetes takes the newest."""
        marked = [each.metadata for each in self._classes.values()]
        marked = [each for each in marked if each.annotations.get(_DEFAULT_CLASS) == "true"]
        return max(marked, key=lambda each: str(each.creation_timestamp)).name if marked else None


def attachments(drivers: Iterable[str]) -> Attachments:
    """What volumes of these drivers take of a node's limits."""
    return tuple(sorted(Counter(ATTACHMENTS + driver for driver in drivers if driver).items()))


def _is_marked_safe(item: Claim | PersistentVolume) -> bool:
    return item.metadata.annotations.get(SAFE_TO_EVICT, "").lower() == "true"


def _kept_for(volume: PersistentVolume) -> str | None:
    claim = volume.spec.claim_ref
    is_bound = volume.status.phase in ("Bound", "")
    if claim is None or not is_bound or claim.namespace == ADD_ONS or _is_marked_safe(volume):
        return None
    return f"{claim.namespace}/{claim.name}"


def _where_it_is(volume: PersistentVolume) -> Selectors:
    labels, affinity = volume.metadata.labels, volume.spec.node_affinity
    term = tuple(
        Requirement(node_label, "In", tuple(labels[key].split("__")))
        for key, node_label in _PLACE_LABELS.items()
        if key in labels
    )
    by_affinity = (node_terms(affinity.required),) if affinity and affinity.required else ()
    return (*by_affinity, (term,)) if term else by_affinity
