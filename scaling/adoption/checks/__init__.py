"""What `poolcast check` looks for. `facts` gathers what can be known; each other module judges one subject."""

from collections.abc import Mapping

from catalog.errors import InputError
from scaling.adoption.checks import (
    api_server,
    demand,
    fleets,
    permissions,
    pods,
    pools,
    quota,
    settings,
    supply,
    templates,
    upgrades,
)
from scaling.adoption.checks.facts import Facts
from scaling.adoption.checks.findings import Finding, Severity, merged
from scaling.adoption.checks.review import ClusterReview
from scaling.config.configuration import Configuration

__all__ = ["Facts", "Finding", "Severity", "findings_on", "findings_on_fleet", "require_clusters"]


def findings_on(configuration: Configuration, cluster: str, facts: Facts) -> list[Finding]:
    """The gravest first."""
    review = ClusterReview(configuration, cluster, facts)
    found = [
        each
        for subject in (settings, pools, templates, supply, quota, pods, demand, permissions, api_server, upgrades)
        for each in subject.check(review)
    ]
    return merged([*found, *facts.gaps])


def findings_on_fleet(configuration: Configuration, name: str, facts: Mapping[str, Facts]) -> list[Finding]:
    """What only its clusters together can tell. `facts` is by cluster."""
    fleet = configuration.fleets[name]
    reviews = {cluster: ClusterReview(configuration, cluster, facts[cluster]) for cluster in fleet.clusters}
    return merged(fleets.check(fleet, reviews))


def require_clusters(configuration: Configuration, origin: str) -> None:
    if not configuration.clusters:
        then = (
            ", into which this `scaling:` block goes unchanged" if "scaling" in configuration.model_fields_set else ""
        )
        raise InputError(f"{origin}: has no clusters; `poolcast init` writes a configuration to start from{then}")
