"""A node's `CordonState`, kept as a taint of Poolcast's own.

Poolcast never sets `spec.unschedulable`. So a `kubectl cordon` is always somebody else's, even on a node that Poolcast
had closed.
"""

from urllib.parse import quote

from scaling.model.constraints import Taint
from scaling.model.nodes import CordonState
from scaling.workloads.kubernetes.api import Api
from scaling.workloads.kubernetes.documents import NodeDocument
from scaling.workloads.source import SourceError

CLOSING_TAINT = Taint("poolcast/closed", CordonState.CLOSED.value, "NoSchedule")
AVOIDING_TAINT = Taint("poolcast/avoided", "true", "PreferNoSchedule")
_TAINTS = {
    CordonState.AVOIDED: AVOIDING_TAINT,
    CordonState.CLOSED: CLOSING_TAINT,
    CordonState.DELETING: Taint(CLOSING_TAINT.key, CordonState.DELETING.value, CLOSING_TAINT.effect),
}
OUR_TAINT_KEYS = frozenset(taint.key for taint in _TAINTS.values())
_OTHERS_CLOSING_TAINTS = frozenset(
    {"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "node.kubernetes.io/out-of-service"}
)
# A kubelet's status update also changes the node's version, so a lost swap is tried again.
_ATTEMPTS = 4


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


def cordon_of(node: NodeDocument) -> CordonState:
    taints = {taint.key: taint.value for taint in node.spec.taints}
    if node.spec.unschedulable or taints.keys() & _OTHERS_CLOSING_TAINTS:
        return CordonState.FOREIGN
    if CLOSING_TAINT.key not in taints:
        return CordonState.AVOIDED if AVOIDING_TAINT.key in taints else CordonState.OPEN
    return CordonState.DELETING if taints[CLOSING_TAINT.key] == CordonState.DELETING else CordonState.CLOSED


def move_cordon(api: Api, name: str, cordon: CordonState, *, dry_run: bool = False) -> bool:
    for _ in range(_ATTEMPTS):
        node = api.get(node_path(name), NodeDocument)
        if node is None:
            return True
        present = cordon_of(node)
        if not present.may_become(cordon):
            return False
        if present is cordon:
            return True
        others = (taint for taint in node.spec.taints if taint.key not in OUR_TAINT_KEYS)
        taints = [taint.model_dump(by_alias=True, exclude_unset=True) for taint in others]
        ours = _TAINTS.get(cordon)
        if ours:
            taints.append({"key": ours.key, "value": ours.value, "effect": ours.effect})
        if api.swap(node_path(name), node.metadata.resource_version, {"spec": {"taints": taints}}, dry_run=dry_run):
            return True
    raise SourceError(f"the node {name} kept changing while it was being marked {cordon}")
