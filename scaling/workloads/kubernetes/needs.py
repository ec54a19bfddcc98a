"""What one pod's spec says about where it can run. `shapes` adds what depends on other objects."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scaling.model.constraints import Constraints, Requirement, Term, Toleration
from scaling.model.resources import Resources
from scaling.workloads.kubernetes.affinity import PodRules, rules_of
from scaling.workloads.kubernetes.documents import (
    MAX_ENTRIES,
    MAX_RULES,
    Affinity,
    ClaimSource,
    DaemonPodSpec,
    LabelSelector,
    PodSpec,
)
from scaling.workloads.kubernetes.mending import cut
from scaling.workloads.kubernetes.selectors import equalities, node_terms, preferred_terms

OS_LABEL = "kubernetes.io/os"
# Keys and values, over all of a pod's selectors, affinities and spreads.
MAX_SELECTOR_WORDS = 10_000
_DRA_DRIVER = re.compile(r"\bdra\b")
_NO_AFFINITY = Affinity()
_OTHER_OS = {"linux": "windows", "windows": "linux"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Needs:
    resources: Resources
    constraints: Constraints
    rules: PodRules | None = None
    # Each as its protocol and number, and its address if it is not bound to all.
    host_ports: tuple[tuple[str, str], ...] = ()
    device_claims: tuple[ClaimSource, ...] = ()
    # These two of a DaemonSet. The first is as in `Shape`.
    mig_strategy: str = ""
    is_dra_driver: bool = False
    # What of the spec Poolcast cannot evaluate.
    blocked_reason: str | None = None


def unevaluated(why: str, spec: PodSpec, resources: Resources) -> Needs:
    """For a pod that gets no node. On one, it takes its room, and whether it heeds a closed node still matters."""
    return Needs(resources=resources, constraints=Constraints(tolerations=_tolerations(spec)), blocked_reason=why)


def excess_of(spec: PodSpec) -> str | None:
    """Why the spec is too large as a whole, if it is, although each of its lists is within its limit."""
    if sum(_selector_words(spec)) > MAX_SELECTOR_WORDS:
        return f"has more than the limit of {MAX_SELECTOR_WORDS:,} keys and values in its affinities and spreads"
    if sum(1 for _ in _host_ports(spec)) > MAX_ENTRIES:
        return f"has more than the limit of {MAX_ENTRIES:,} host ports"
    if len(spec.scheduling_gates) > MAX_RULES:
        return f"has more than the limit of {MAX_RULES} scheduling gates"
    return None


def needs_of(spec: PodSpec, resources: Resources, namespace: str, labels: Mapping[str, str]) -> Needs:
    selectors: list[tuple[Term, ...]] = [(equalities(spec.node_selector),)] if spec.node_selector else []
    node_affinity = spec.affinity.node_affinity if spec.affinity else None
    if node_affinity and node_affinity.required:
        selectors.append(node_terms(node_affinity.required))
    preferred = preferred_terms(node_affinity) if node_affinity else ()
    tolerations = _tolerations(spec)
    rules = rules_of(spec, Constraints(selectors=tuple(selectors), tolerations=tolerations), namespace, labels)
    if rules and rules.required_labels:
        selectors.append((rules.required_labels,))
    if spec.os:
        # The scheduler does not look at this field, but a kubelet of the other kind rejects the pod.
        selectors += only_on(spec.os.name)
    return Needs(
        resources=resources,
        constraints=Constraints(selectors=tuple(selectors), preferred=preferred, tolerations=tolerations),
        rules=rules,
        host_ports=tuple(_host_ports(spec)),
        mig_strategy=cut(next(_mig_strategies(spec), "")) if isinstance(spec, DaemonPodSpec) else "",
        is_dra_driver=isinstance(spec, DaemonPodSpec) and any(_DRA_DRIVER.search(c.image) for c in spec.containers),
        device_claims=spec.resource_claims,
    )


def only_on(os_name: str) -> tuple[tuple[Term, ...], ...]:
    return (((Requirement(OS_LABEL, "NotIn", (_OTHER_OS[os_name],)),),),) if os_name in _OTHER_OS else ()


def _tolerations(spec: PodSpec) -> tuple[Toleration, ...]:
    known = (rule for rule in spec.tolerations if rule.operator in ("Equal", "Exists", ""))
    return tuple(Toleration(rule.key, None if rule.operator == "Exists" else rule.value, rule.effect) for rule in known)


def _selector_words(spec: PodSpec) -> Iterator[int]:
    affinity = spec.affinity or _NO_AFFINITY
    selectors: list[LabelSelector | None] = []
    for spread in spec.topology_spread_constraints:
        yield len(spread.match_label_keys)
        selectors.append(spread.label_selector)
    for rules in filter(None, (affinity.pod_affinity, affinity.pod_anti_affinity)):
        for term in rules.required:
            yield len(term.namespaces) + len(term.match_label_keys) + len(term.mismatch_label_keys)
            selectors += [term.label_selector, term.namespace_selector]
    for selector in filter(None, selectors):
        yield 2 * len(selector.match_labels) + sum(1 + len(each.values) for each in selector.match_expressions)
    if affinity.node_affinity:
        required = affinity.node_affinity.required
        preferred = (each.preference for each in affinity.node_affinity.preferred)
        for node_term in (*((required and required.node_selector_terms) or ()), *preferred):
            yield sum(1 + len(each.values) for each in (*node_term.match_expressions, *node_term.match_fields))


def _mig_strategies(spec: DaemonPodSpec) -> Iterator[str]:
    for container in spec.containers:
        yield from re.findall(r"--mig-strategy[= ](\w+)", " ".join(container.args))
        yield from (str(variable.value) for variable in container.env if variable.name == "MIG_STRATEGY")


def _host_ports(spec: PodSpec) -> Iterator[tuple[str, str]]:
    for container in (*spec.containers, *(each for each in spec.init_containers if each.restart_policy == "Always")):
        for port in container.ports:
            number = port.host_port or (spec.host_network and port.container_port)
            if number:
                yield f"{port.protocol}/{number}", "" if port.host_ip == "0.0.0.0" else port.host_ip
