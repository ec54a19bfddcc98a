"""Whether the roles allow what Poolcast will do. Deny assignments, locks and Azure Policy are not seen."""

from collections.abc import Iterable, Iterator

from scaling.adoption.checks.findings import Finding, Severity, unchecked
from scaling.adoption.checks.review import ClusterReview
from scaling.adoption.checks.roles import Grant, linked_resources
from scaling.aks.documents import has_entra
from scaling.model.pools import Priority

_AKS = "Microsoft.ContainerService/managedClusters/"
CLUSTER_ACTIONS = tuple(
    _AKS + action
    for action in (
        "read",
        "listClusterUserCredential/action",
        "agentPools/read",
        "agentPools/write",
        "agentPools/delete",
        "agentPools/abort/action",
        "agentPools/deleteMachines/action",
        "agentPools/machines/read",
    )
)
_SIZES_AND_QUOTA = ("Microsoft.Compute/skus/read", "Microsoft.Compute/locations/usages/read")
_SPOT_SCORES = "Microsoft.Compute/locations/placementScores/generate/action"
SUBSCRIPTION_ACTIONS = (*_SIZES_AND_QUOTA, _SPOT_SCORES)
_CREDENTIALS = f"{_AKS}listClusterUserCredential/action"
_TO_ADOPT = (f"{_AKS}agentPools/write", f"{_AKS}agentPools/machines/read")


def check(review: ClusterReview) -> Iterator[Finding]:
    own, resource_id = review.facts.own_grants, review.cluster.resource_id
    lacking = None if own is None else _lacking(own, _TO_ADOPT, resource_id)
    if lacking:
        problem = f"you could not run `poolcast adopt` or `poolcast release`: you lack {lacking}"
        fix = "get the Azure Kubernetes Service Contributor Role on the cluster"
        yield Finding(Severity.WARNING, "your-permissions", problem, fix)
    if review.facts.app_grants is not None:
        yield from _of_the_app(review, review.facts.app_grants)


def _of_the_app(review: ClusterReview, grants: list[Grant]) -> Iterator[Finding]:
    resource_id, has_kubernetes = review.cluster.resource_id, review.cluster.kubernetes is not None
    lacks_entra = review.facts.cluster is not None and not has_entra(review.facts.cluster)
    needs_credentials = has_kubernetes and not lacks_entra
    needed = [action for action in CLUSTER_ACTIONS if needs_credentials or action != _CREDENTIALS]
    lacking = _lacking(grants, needed, resource_id)
    if lacking:
        fix = "add the cluster to clusterIds and deploy again"
        if needs_credentials:
            fix = "add the cluster to clusterIds, set readKubernetes and deploy again"
        yield Finding(Severity.ERROR, "app-permissions", f"on the cluster, the app lacks {lacking}", fix)
    subscription = "/".join(resource_id.split("/")[:3])
    lacking = _lacking(grants, _SIZES_AND_QUOTA, subscription)
    if lacking:
        problem = f"the app learns of quota and zones only from refusals: on the subscription, it lacks {lacking}"
        yield Finding(Severity.NOTE, "app-permissions", problem, "deploy with readSizesAndQuota")
    priorities = {option.pool.offering.priority for group in review.policy.groups for option in review.options(group)}
    if Priority.SPOT in priorities and _lacking(grants, [_SPOT_SCORES], subscription):
        problem = f"the app cannot read spot placement scores: on the subscription, it lacks {_SPOT_SCORES}"
        yield Finding(Severity.NOTE, "app-permissions", problem, "deploy again, with readSizesAndQuota")
    used = {
        option.template_pool or option.pool.name for group in review.policy.groups for option in review.options(group)
    }
    for resource, (action, parameter) in sorted(
        {each for pool in used for each in linked_resources(review.readings[pool])}
    ):
        if _lacking(grants, [action], resource):
            problem = f"AKS refuses the app's writes to pools that use {resource}: there, it lacks {action}"
            yield Finding(Severity.WARNING, "app-permissions", problem, f"add it to {parameter} and deploy again")
    may_get_credentials = not _lacking(grants, [_CREDENTIALS], resource_id)
    if may_get_credentials and lacks_entra:
        problem = "the app may get the cluster's credentials, which without Entra sign-in are an administrator's"
        fix = "deploy the template again, which takes that right away, and remove any other role that gives it"
        yield Finding(Severity.ERROR, "unused-credentials", problem, fix)
    elif may_get_credentials and not has_kubernetes:
        problem = "the app may get the cluster's address, and reads no Kubernetes"
        yield Finding(Severity.WARNING, "unused-credentials", problem, "deploy with readKubernetes set to false")
    if has_kubernetes:
        fix = (
            "`kubectl auth can-i patch nodes --as PRINCIPAL_ID` should say yes, and so should `patch pods -A`, by "
            "which held pods are let go; else apply infra/kubernetes-role.yaml"
        )
        yield unchecked("the app's role in Kubernetes, which was read as you", fix)


def _lacking(grants: list[Grant], actions: Iterable[str], resource: str) -> str:
    lacking = (action for action in actions if not any(grant.allows(action, resource) for grant in grants))
    return ", ".join(action.removeprefix(_AKS) for action in lacking)
