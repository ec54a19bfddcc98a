"""What is known of a cluster, from files or from the cluster itself. `None` is unknown, and `gaps` says why."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from catalog.sizes import Catalog, builtin_catalog, normalise_region
from scaling.adoption.access import Access, described
from scaling.adoption.arm import Arm, ArmError
from scaling.adoption.autoscaler import current_range, saved_range
from scaling.adoption.checks.findings import Finding, Severity, unchecked
from scaling.adoption.checks.roles import Grant, Roles, linked_resources
from scaling.adoption.reservations import reserved_counts
from scaling.aks.api import AksError, Document
from scaling.aks.documents import PoolReading, read_pool
from scaling.aks.refresh import refreshed_catalog
from scaling.aks.usages import read_usages
from scaling.config.clusters import Cluster
from scaling.config.fetched_prices import local_catalog
from scaling.config.files import read_json
from scaling.model.nodes import CordonState
from scaling.simulation.pool_list import read_pool_documents
from scaling.workloads import kubernetes
from scaling.workloads.source import Report, SourceError

_BE_READER = "run this as somebody with Reader on the subscription"


@dataclass(slots=True, kw_only=True)
class Facts:
    catalog: Catalog
    # Whether the catalog is that of the cluster's own region.
    knows_region: bool = False
    cluster: Document | None = None
    pools: list[PoolReading] | None = None
    # The pools that `adopt` has taken from the cluster autoscaler.
    adopted: frozenset[str] = frozenset()
    # By pool, where it could be read: how many nodes its capacity reservation is for.
    reserved: dict[str, int] = field(default_factory=dict)
    # By scheduler.
    reports: dict[str, Report] = field(default_factory=dict)
    # vCPUs as (used, limit), by quota.
    usages: dict[str, tuple[int, int]] | None = None
    # The roles of whoever runs the check, and those of the app's identity.
    own_grants: list[Grant] | None = None
    app_grants: list[Grant] | None = None
    # The properties of the cluster's maintenance configurations, by name in lower case.
    maintenance: dict[str, Document] | None = None
    # What an admission policy said against a taint that was only tried.
    taint_denial: str | None = None
    # The same for lifting our scheduling gate.
    gate_denial: str | None = None
    gaps: list[Finding] = field(default_factory=list)


def facts_from_files(cluster: Cluster, *, pools: Path | None, dump: Path | None, region: str | None) -> Facts:
    facts = Facts(catalog=local_catalog(region or None), knows_region=bool(region))
    if pools:
        _take_pools(facts, {pool["name"]: pool for pool in read_pool_documents(pools)})
    if dump:
        report = kubernetes.read_dump(read_json(dump), str(dump), datetime.now(UTC), cluster.kubernetes)
        facts.reports["kubernetes"] = report
    missing = {"pools": not pools, "zones": not region, "pods": not (dump and pools) and cluster.kubernetes is not None}
    what = ", ".join([*(subject for subject, is_missing in missing.items() if is_missing), "quota", "permissions"])
    facts.gaps.append(unchecked(what, "add --live, which reads the cluster as you and changes nothing"))
    return facts


def live_facts(cluster: Cluster, access: Access, *, principal_id: str | None, kubeconfig: Path | None) -> Facts:
    facts = Facts(catalog=builtin_catalog())
    try:
        facts.cluster, documents = access.aks.get_cluster(), access.aks.list_pools()
    except AksError as error:
        fix = "check resource_id, run `az login`, and see that you may read the cluster"
        facts.gaps.append(Finding(Severity.ERROR, "unreadable", f"the cluster cannot be read: {described(error)}", fix))
        return facts
    _read_compute(facts, access, normalise_region(facts.cluster["location"]))
    pools = {pool["name"]: pool["properties"] for pool in documents}
    _take_pools(facts, pools)
    facts.reserved = reserved_counts(Arm(access), pools)
    facts.maintenance = _read_maintenance(Arm(access), cluster.resource_id)
    for source in access.schedulers(cluster, kubeconfig):
        try:
            facts.reports[source.name] = source.read({}, datetime.now(UTC))
            if isinstance(source, kubernetes.KubernetesSource):
                _try_a_taint(facts, source)
                _try_a_gate(facts, source)
        except SourceError as error:
            fix = "give --kubeconfig" if source.name == "kubernetes" else "set the variable that token_setting names"
            fix += ", or run this from a network that reaches it"
            facts.gaps.append(unchecked(f"{source.name}, which you could not read: {error}", fix, Severity.WARNING))
    _read_roles(facts, Roles(Arm(access)), cluster.resource_id, principal_id)
    return facts


def _try_a_taint(facts: Facts, source: kubernetes.KubernetesSource) -> None:
    nodes = (
        name
        for name, node in facts.reports[source.name].nodes.items()
        if node.cordon in (CordonState.OPEN, CordonState.AVOIDED)
    )
    name = next(nodes, None)
    if name:
        try:
            facts.taint_denial = source.denial_of_closing(name)
        except SourceError as error:
            fix = "run this as somebody who may patch nodes, or run `poolcast rehearse`"
            facts.gaps.append(unchecked(f"whether a policy forbids tainting nodes: {error}", fix))


def _try_a_gate(facts: Facts, source: kubernetes.KubernetesSource) -> None:
    try:
        facts.gate_denial = source.denial_of_lifting()
    except SourceError as error:
        fix = "run this as somebody who may patch pods"
        facts.gaps.append(unchecked(f"whether a policy forbids lifting a scheduling gate: {error}", fix))


def _read_maintenance(arm: Arm, resource_id: str) -> dict[str, Document] | None:
    """They matter only where AKS upgrades by itself, so it is that finding which says if they could not be read."""
    try:
        found = arm.items(f"{resource_id}/maintenanceConfigurations?api-version=2024-09-01")
        return {each["name"].lower(): each.get("properties") or {} for each in found}
    except ArmError:
        return None


def _take_pools(facts: Facts, pools: dict[str, Document]) -> None:
    facts.pools = [read_pool(name, properties, facts.catalog) for name, properties in pools.items()]
    facts.adopted = frozenset(
        name for name, each in pools.items() if saved_range(name, each) and not current_range(each)
    )


def _read_compute(facts: Facts, access: Access, region: str) -> None:
    facts.catalog, facts.knows_region = local_catalog(region), True
    try:
        facts.catalog = refreshed_catalog(facts.catalog, access.aks.list_skus(region), None, facts.catalog.priced_on)
    except AksError as error:
        facts.gaps.append(
            unchecked(f"this subscription's sizes and zones: {described(error)}", _BE_READER, Severity.WARNING)
        )
    try:
        facts.usages = read_usages(access.aks.list_usages(region))
    except AksError as error:
        facts.gaps.append(unchecked(f"quota: {described(error)}", _BE_READER, Severity.WARNING))


def _read_roles(facts: Facts, roles: Roles, resource_id: str, principal_id: str | None) -> None:
    try:
        facts.own_grants = roles.of_caller(resource_id)
    except ArmError as error:
        facts.gaps.append(unchecked(f"your own right to adopt and release pools: {error}", _BE_READER))
    if principal_id is None:
        what = "the app's permissions; everything here was read as you, which says nothing of the app's identity"
        facts.gaps.append(unchecked(what, "add --principal-id with the deployment's POOLCAST_PRINCIPAL_ID"))
        return
    linked = {resource for reading in facts.pools or () for resource, _ in linked_resources(reading)}
    try:
        facts.app_grants = roles.of_principal(principal_id, [resource_id, *linked])
    except ArmError as error:
        facts.gaps.append(unchecked(f"the app's permissions: {error}", _BE_READER, Severity.WARNING))
