"""What is kept of a pod that says when and on what it may run, or that has or had our scheduling gate."""

from collections.abc import Mapping
from dataclasses import dataclass

from scaling.model.placement import INFLEXIBLE, Flexibility
from scaling.workloads.kubernetes.documents import PodDocument, PodSpec
from scaling.workloads.kubernetes.flexibility import read_flexibility
from scaling.workloads.kubernetes.gate_patches import GATE, Admitted
from scaling.workloads.kubernetes.job_tracking import UNTRACKED, Tracking

# Volcano lifts its gate only once no other is left, so ours must not wait for it.
_LIFTED_LAST = "scheduling.volcano.sh/queue-allocation-gate"


@dataclass(frozen=True, slots=True, kw_only=True)
class PlacementMarks:
    flexibility: Flexibility
    # What is wrong with its annotations.
    problem: str | None
    # While it has our gate: the spec that the patch which lifts it must fit.
    gated_spec: PodSpec | None
    admitted: Admitted | None
    resource_version: str
    has_annotations: bool
    tracking: Tracking
    termination_grace_s: int


def placement_marks(document: PodDocument, marks: Mapping[str, str]) -> PlacementMarks | None:
    metadata, spec = document.metadata, document.spec
    flexibility, problem = read_flexibility(marks)
    is_gated = has_our_gate(spec)
    admitted = None if is_gated else Admitted.read(marks)
    if flexibility is INFLEXIBLE and not is_gated and admitted is None and UNTRACKED not in marks:
        return None
    return PlacementMarks(
        flexibility=flexibility,
        problem=problem,
        gated_spec=spec if is_gated else None,
        admitted=admitted,
        resource_version=metadata.resource_version,
        has_annotations=bool(metadata.annotations),
        tracking=Tracking.of(metadata, marks),
        termination_grace_s=spec.termination_grace_period_seconds,
    )


def has_our_gate(spec: PodSpec) -> bool:
    return bool(spec.scheduling_gates) and any(gate.name == GATE for gate in spec.scheduling_gates)


def other_gates(spec: PodSpec) -> list[str]:
    """Those that must be lifted before the pod is demand."""
    passed_over = (GATE, _LIFTED_LAST) if has_our_gate(spec) else ()
    return [gate.name for gate in spec.scheduling_gates if gate.name not in passed_over]
