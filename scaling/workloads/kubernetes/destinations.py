"""What is added to a pod's own selectors so that it runs at a destination.

AKS labels a spot node `kubernetes.azure.com/scalesetpriority=spot`, and a regular pool's nodes may lack that label
altogether. So "regular" takes a node affinity, or else the name of a pool. No toleration is ever added: a job runs on
spot only if it tolerates spot itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scaling.model.constraints import INSTANCE_TYPE_LABEL, NOT_ON_SPOT, POOL_LABELS, Constraints, Taint, Term
from scaling.model.placement import Destination
from scaling.model.pools import SPOT_TAINT, Priority

SPOT_LABEL = NOT_ON_SPOT.key
_SPOT_TAINT = Taint.parse(SPOT_TAINT)
_SIZE_LABELS = (INSTANCE_TYPE_LABEL, "beta.kubernetes.io/instance-type")


class ContradictionError(Exception):
    """The job's own selectors or tolerations rule the destination out. The message says how."""


@dataclass(frozen=True, slots=True)
class Narrowing:
    # To add to the pod's `nodeSelector`. A key that is there already has the same value there.
    node_selector: Mapping[str, str] = field(default_factory=dict)
    # To add to each term of its required node affinity.
    requirements: Term = ()


def narrowing_to(destination: Destination | None, own: Constraints, *, equalities_only: bool = False) -> Narrowing:
    """`None` is anywhere. `equalities_only` is for Kueue's `podSetUpdates`, which can add no affinity."""
    if destination is None:
        return Narrowing()
    to_spot = destination.priority is Priority.SPOT
    tolerates_spot = any(toleration.tolerates(_SPOT_TAINT) for toleration in own.tolerations or ())
    if to_spot and not tolerates_spot:
        raise ContradictionError("it does not tolerate spot nodes")

    labels: dict[str, str | None] = {SPOT_LABEL: "spot" if to_spot else None}
    node_selector = {SPOT_LABEL: "spot"} if to_spot else {}
    if destination.vm_size:
        labels |= dict.fromkeys(_SIZE_LABELS, destination.vm_size)
        node_selector[INSTANCE_TYPE_LABEL] = destination.vm_size
    # Some regular nodes do have the label, and a job may select them by it.
    if not (_allows(own, labels) or (not to_spot and _allows(own, labels | {SPOT_LABEL: "regular"}))):
        raise ContradictionError(f"its own selectors rule out {described(destination)}")

    # The spot taint keeps any other job on regular nodes.
    if to_spot or not tolerates_spot:
        return Narrowing(node_selector)
    if not equalities_only:
        return Narrowing(node_selector, (NOT_ON_SPOT,))
    for pool in destination.pools:
        if _allows(own, dict.fromkeys(POOL_LABELS, pool)):
            return Narrowing(node_selector | {POOL_LABELS[0]: pool})
    if destination.pools:
        raise ContradictionError(f"its own selectors rule out the pools {', '.join(destination.pools)}")
    return Narrowing(node_selector)


def described(destination: Destination) -> str:
    size = f" of {destination.vm_size}" if destination.vm_size else ""
    return f"{destination.priority} nodes{size}"


def _allows(own: Constraints, labels: Mapping[str, str | None]) -> bool:
    """Whether a node with these labels could meet the job's selectors. `None` is a label that the node lacks."""

    def could_hold(term: Term) -> bool:
        return all(each.met_by(labels[each.key]) for each in term if each.key in labels)

    return all(any(map(could_hold, terms)) for terms in own.selectors)
