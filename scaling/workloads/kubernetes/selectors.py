"""Kubernetes' selectors, of nodes and of pods, as the model's requirements."""

from collections.abc import Iterable, Mapping
from itertools import islice

from scaling.model.constraints import HOSTNAME_LABEL, Requirement, Term
from scaling.workloads.kubernetes.documents import Expression, LabelSelector, NodeAffinity, NodeSelector

MAX_PREFERRED_TERMS = 10


def equalities(labels: Mapping[str, str]) -> Term:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def node_terms(selector: NodeSelector) -> tuple[Term, ...]:
    """An empty term matches no node, where an empty `Term` would match all."""
    terms = (_term((*term.match_expressions, *term.match_fields)) for term in selector.node_selector_terms or ())
    return tuple(filter(None, terms))


def preferred_terms(affinity: NodeAffinity) -> tuple[Term, ...]:
    """The heaviest first. One that names nodes is left out, since no node that could be bought would meet it."""
    heaviest = sorted(affinity.preferred, key=lambda each: -each.weight)
    terms = (_term(each.preference.match_expressions) for each in heaviest if not each.preference.match_fields)
    usable = (term for term in terms if term and all(each.key != HOSTNAME_LABEL for each in term))
    return tuple(islice(usable, MAX_PREFERRED_TERMS))


def label_term(selector: LabelSelector) -> Term:
    return equalities(selector.match_labels) + _term(selector.match_expressions)


def matches(term: Term, labels: Mapping[str, str]) -> bool:
    return all(requirement.met_by(labels.get(requirement.key)) for requirement in term)


def _term(expressions: Iterable[Expression]) -> Term:
    return tuple(Requirement(each.key, each.operator, each.values) for each in expressions)
