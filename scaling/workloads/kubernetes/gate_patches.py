"""The JSON patch that lifts our gate from a pod, and how to tell afterwards what it added.

A pod's selectors can be narrowed only while it is gated, and never widened. So a pod that must have a spot node, and
loses it before it is bound, would wait until there is another. Spot, or one size, is therefore *required* only of a pod
that can be made again at no cost. Any other pod merely *prefers* it, and may start elsewhere if its room has gone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from scaling.model.constraints import INSTANCE_TYPE_LABEL, NOT_ON_SPOT, Requirement, Term
from scaling.model.jobs import Shape
from scaling.model.placement import Destination
from scaling.model.pools import Priority
from scaling.workloads.kubernetes.cordons import AVOIDING_TAINT
from scaling.workloads.kubernetes.destinations import SPOT_LABEL, Narrowing
from scaling.workloads.kubernetes.documents import NodeAffinity, PodSpec
from scaling.workloads.kubernetes.selectors import equalities

GATE = "poolcast/placement"
# What Poolcast last said to the pod, in words.
STATUS = "poolcast/status"
# As in "spot" or "regular/Standard_NC24ads_A100_v4".
_ADMITTED_TO = "poolcast/admitted-to"
# The labels on which a requirement was added, and those of the preferred term that was added.
_REQUIRED_LABELS = "poolcast/required-labels"
_PREFERRED_LABELS = "poolcast/preferred-labels"
_NODE_AFFINITY = "/spec/affinity/nodeAffinity"
_REQUIRED = f"{_NODE_AFFINITY}/requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = f"{_NODE_AFFINITY}/preferredDuringSchedulingIgnoredDuringExecution"
_MAX_WEIGHT = 100
_MAX_STATUS_LENGTH = 1024

Operation = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Admitted:
    """Where a pod was admitted to, and what was added to its own selectors to say so."""

    destination: Destination
    required: Term = ()
    preferred: Term = ()

    @classmethod
    def of(cls, destination: Destination, narrowing: Narrowing, spec: PodSpec, *, can_be_remade: bool) -> "Admitted":
        new = equalities(
            {key: value for key, value in narrowing.node_selector.items() if key not in spec.node_selector}
        )
        # Off spot it is as well off as any job that does not tolerate spot, so that is required of every pod.
        if can_be_remade:
            return cls(destination, required=(*new, *narrowing.requirements))
        return cls(destination, required=narrowing.requirements, preferred=new)

    @classmethod
    def read(cls, marks: Mapping[str, str]) -> "Admitted | None":
        if _ADMITTED_TO not in marks:
            return None
        priority, _, vm_size = marks[_ADMITTED_TO].partition("/")
        if priority not in tuple(Priority):
            return None
        on_priority = Requirement(SPOT_LABEL, "In", ("spot",)) if priority == Priority.SPOT else NOT_ON_SPOT
        possible = (on_priority, Requirement(INSTANCE_TYPE_LABEL, "In", (vm_size,)))

        def added(annotation: str) -> Term:
            return tuple(each for each in possible if each.key in marks.get(annotation, "").split(","))

        destination = Destination(priority=Priority(priority), vm_size=vm_size or None)
        return cls(destination, added(_REQUIRED_LABELS), added(_PREFERRED_LABELS))

    @property
    def annotations(self) -> dict[str, str]:
        return {
            _ADMITTED_TO: f"{self.destination.priority}/{self.destination.vm_size or ''}".removesuffix("/"),
            _REQUIRED_LABELS: ",".join(each.key for each in self.required),
            _PREFERRED_LABELS: ",".join(each.key for each in self.preferred),
        }


@lru_cache(maxsize=20_000)
def without(shape: Shape, required: Term, preferred: Term) -> Shape:
    """The shape less what an admission added. A like requirement of the pod's own stays."""
    selectors = list(shape.constraints.selectors)
    for requirement in required:
        for position, terms in enumerate(selectors):
            if terms and all(requirement in term for term in terms):
                selectors[position] = tuple(_less_one(term, requirement) for term in terms)
                break
    constraints = replace(
        shape.constraints,
        # An empty term matches every node.
        selectors=tuple(terms for terms in selectors if () not in terms),
        preferred=tuple(term for term in shape.constraints.preferred if term != preferred),
    )
    return replace(shape, constraints=constraints, wider=tuple(without(s, required, preferred) for s in shape.wider))


def lifting(spec: PodSpec) -> Operation:
    position = [gate.name for gate in spec.scheduling_gates].index(GATE)
    return {"op": "remove", "path": f"/spec/schedulingGates/{position}"}


def annotating(status: str, admitted: Admitted | None, *, has_annotations: bool) -> list[Operation]:
    # The empty value overwrites what a pod that was copied from an admitted one has brought along.
    annotations = {STATUS: status[:_MAX_STATUS_LENGTH]} | (admitted.annotations if admitted else {_ADMITTED_TO: ""})
    return adding_to_map("/metadata/annotations", annotations, exists=has_annotations)


def steering(spec: PodSpec, admitted: Admitted, *, tolerating_avoided: bool) -> list[Operation]:
    labels = {each.key: each.values[0] for each in admitted.required if each.operator == "In"}
    expressions = tuple(each for each in admitted.required if each.operator != "In")
    operations = adding_to_map("/spec/nodeSelector", labels, exists=bool(spec.node_selector))
    own = spec.affinity.node_affinity if spec.affinity else None
    if own is None and (expressions or admitted.preferred):
        if spec.affinity is None:
            operations.append(_add("/spec/affinity", {}))
        operations.append(_add(_NODE_AFFINITY, {}))
    own = own or NodeAffinity()
    if expressions:
        operations += _requiring(own, expressions)
    if admitted.preferred:
        term = {"weight": _MAX_WEIGHT, "preference": {"matchExpressions": _written(admitted.preferred)}}
        operations += adding_to_list(_PREFERRED, [term], exists=bool(own.preferred))
    if tolerating_avoided:
        toleration = {"key": AVOIDING_TAINT.key, "operator": "Exists", "effect": AVOIDING_TAINT.effect}
        operations += adding_to_list("/spec/tolerations", [toleration], exists=bool(spec.tolerations))
    return operations


def _requiring(own: NodeAffinity, requirements: Term) -> list[Operation]:
    """The terms are alternatives, so each gets the requirements. An empty one matches no node, and stays so."""
    terms = own.required.node_selector_terms if own.required else None
    if not terms:
        return [_add(_REQUIRED, {"nodeSelectorTerms": [{"matchExpressions": _written(requirements)}]})]
    operations = []
    for position, term in enumerate(terms):
        if term.match_expressions or term.match_fields:
            path = f"{_REQUIRED}/nodeSelectorTerms/{position}/matchExpressions"
            operations += adding_to_list(path, _written(requirements), exists=bool(term.match_expressions))
    return operations


def adding_to_map(path: str, entries: Mapping[str, str], *, exists: bool) -> list[Operation]:
    if entries and not exists:
        return [_add(path, entries)]
    return [_add(f"{path}/{key.replace('/', '~1')}", value) for key, value in entries.items()]


def adding_to_list(path: str, entries: list[Any], *, exists: bool) -> list[Operation]:
    return [_add(f"{path}/-", entry) for entry in entries] if exists else [_add(path, entries)]


def _add(path: str, value: object) -> Operation:
    return {"op": "add", "path": path, "value": value}


def _written(term: Term) -> list[dict[str, Any]]:
    return [{"key": each.key, "operator": each.operator, "values": list(each.values)} for each in term]


def _less_one(term: Term, requirement: Requirement) -> Term:
    position = term.index(requirement)
    return term[:position] + term[position + 1 :]
