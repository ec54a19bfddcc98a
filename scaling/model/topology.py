"""Rules that tie a pod to where other pods are: required affinity, anti-affinity and hard spread.

The source resolves label selectors. Here each is only a key, which the pods that it selects have in `Shape.carries`.
A domain is the set of nodes that have one value of a topology key, such as one zone.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from scaling.model.constraints import HOSTNAME_LABEL, Constraints, NodeProfile, Toleration

ZONE_LABELS = (
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.disk.csi.azure.com/zone",
)


@dataclass(frozen=True, slots=True)
class AffinityTerm:
    pods: str
    topology_key: str


@dataclass(frozen=True, slots=True)
class SpreadConstraint:
    pods: str
    topology_key: str
    max_skew: int = 1
    min_domains: int = 1
    # Which nodes count, by the node inclusion policies. The default takes in all.
    nodes: Constraints = field(default_factory=Constraints)

    def tolerating(self, more: tuple[Toleration, ...]) -> "SpreadConstraint":
        own = self.nodes.tolerations
        return self if own is None else replace(self, nodes=replace(self.nodes, tolerations=own + more))


@dataclass(frozen=True, slots=True, kw_only=True)
class TopologyRules:
    # All terms have the same `pods`: the scheduler counts only a pod that all of their selectors select.
    affinity: tuple[AffinityTerm, ...] = ()
    # The pod's own terms, and other pods' terms that select it. Within one node, `Shape.repels` says the same.
    anti_affinity: tuple[AffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()

    @property
    def topology_keys(self) -> set[str]:
        return {each.topology_key for rules in (self.affinity, self.anti_affinity, self.spread) for each in rules}

    def tolerating(self, more: tuple[Toleration, ...]) -> "TopologyRules":
        """With spreads that also count the nodes that have these taints."""
        return replace(self, spread=tuple(each.tolerating(more) for each in self.spread))

    def parts_domains(self, carries: Collection[str]) -> bool:
        """Whether like pods, which carry these keys, are kept in different zones or other sets of nodes."""
        rules: tuple[AffinityTerm | SpreadConstraint, ...] = (*self.anti_affinity, *self.spread)
        return any(each.pods in carries and each.topology_key != HOSTNAME_LABEL for each in rules)


@dataclass(frozen=True, slots=True)
class NodePods:
    """A node that the scheduler knows, whoever's it is and whatever its state."""

    profile: NodeProfile
    # By key, how many of its pods carry it.
    carried: Mapping[str, int] = field(default_factory=dict)
