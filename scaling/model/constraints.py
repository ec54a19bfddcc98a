"""What besides its size decides where a job may run. The rules are those of the Kubernetes scheduler."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

GROUP_LABEL = "poolcast/group"
HOSTNAME_LABEL = "kubernetes.io/hostname"
INSTANCE_TYPE_LABEL = "node.kubernetes.io/instance-type"
POOL_LABELS = ("kubernetes.azure.com/agentpool", "agentpool")
# Stands for the node's own name in a `Requirement`, as in an affinity's `matchFields`.
NODE_NAME_KEY = "metadata.name"
_MAX_VALUES_SHOWN = 10

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def met_by(self, value: str | None) -> bool:
        """Whether a label with this value, or `None` for no such label, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0

    def __str__(self) -> str:
        values = ", ".join(self.values[:_MAX_VALUES_SHOWN])
        if len(self.values) > _MAX_VALUES_SHOWN:
            values += f" and {len(self.values) - _MAX_VALUES_SHOWN} more"
        return f"{self.key} {self.operator} {values}".rstrip()


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    @classmethod
    def parse(cls, text: str) -> "Taint":
        """Reads AKS's `key=value:Effect`."""
        pair, _, effect = text.partition(":")
        key, _, value = pair.partition("=")
        return cls(key, value, effect or "NoSchedule")

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}"


@dataclass(frozen=True, slots=True)
class Toleration:
    """An empty key or effect matches any; a value of `None` is the `Exists` operator."""

    key: str = ""
    value: str | None = None
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return self.key in ("", taint.key) and self.value in (None, taint.value) and self.effect in ("", taint.effect)


@dataclass(frozen=True, slots=True)
class NodeProfile:
    """A node's labels and taints, without its host name, so that like nodes can share one."""

    # A node that is yet to come from a pool of several zones has one set for each zone that it may land in.
    label_sets: tuple[Mapping[str, str], ...] = field(default_factory=lambda: ({},))
    taints: tuple[Taint, ...] = ()


Term = tuple[Requirement, ...]
# Only spot nodes have this label.
ON_SPOT = Requirement("kubernetes.azure.com/scalesetpriority", "In", ("spot",))
NOT_ON_SPOT = Requirement("kubernetes.azure.com/scalesetpriority", "NotIn", ("spot",))


@dataclass(frozen=True, slots=True, kw_only=True)
class Constraints:
    vm_size: str | None = None
    # Empty means any group.
    groups: tuple[str, ...] = ()
    # Every selector must hold. A selector holds if any of its terms does, and a term if all its requirements do.
    selectors: tuple[tuple[Term, ...], ...] = ()
    # A preferred node affinity, the heaviest term first. It is honoured for as long as the job can wait.
    preferred: tuple[Term, ...] = ()
    # `None` where the source cannot say, as with queue messages: the job is taken to tolerate what it needs to.
    tolerations: tuple[Toleration, ...] | None = None
    # Each role of a gang stays within one pool unless this is off, since InfiniBand does not cross pools.
    one_pool: bool = True
    # Where the rest of its role runs already, or is about to.
    preferred_pools: tuple[str, ...] = ()

    @property
    def names_nodes(self) -> bool:
        """Whether the answer can differ between two nodes of one profile."""
        keys = (requirement.key for terms in self.selectors for term in terms for requirement in term)
        return any(key in (HOSTNAME_LABEL, NODE_NAME_KEY) for key in keys)

    @property
    def home_pools(self) -> tuple[str, ...]:
        """The pools that a gang's member cannot leave, since the rest of its role is there."""
        return self.preferred_pools if self.one_pool else ()

    def requiring(self, *alternatives: Requirement) -> "Constraints":
        """With one more selector, which any of these meets."""
        return replace(self, selectors=(*self.selectors, tuple((each,) for each in alternatives)))

    def within_pools(self, pools: tuple[str, ...]) -> "Constraints":
        narrowed = self.requiring(*(Requirement(label, "In", pools) for label in POOL_LABELS))
        return replace(narrowed, preferred_pools=pools)

    def mismatch_reason(self, profile: NodeProfile, node_name: str) -> str | None:
        """Which taint or selector keeps the job off such a node, if any does."""
        if self.tolerations is not None:
            for taint in profile.taints:
                if taint.effect != "PreferNoSchedule" and not any(t.tolerates(taint) for t in self.tolerations):
                    return f"does not tolerate the taint {taint}"
        for labels in profile.label_sets:
            for terms in self.selectors:
                if not any(all(_met(each, labels, node_name) for each in term) for term in terms):
                    wanted = " or ".join(" and ".join(map(str, term)) for term in terms)
                    return f"needs a node with {wanted or 'an affinity that nothing matches'}"
        return None


def _met(requirement: Requirement, labels: Mapping[str, str], node_name: str) -> bool:
    by_name = requirement.key in (HOSTNAME_LABEL, NODE_NAME_KEY)
    return requirement.met_by(node_name if by_name else labels.get(requirement.key))
