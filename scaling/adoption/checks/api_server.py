"""Whether the deployed app will be able to reach the Kubernetes API server, sign in, and close nodes."""

from collections.abc import Iterator

from scaling.adoption.checks.findings import Finding, Severity
from scaling.adoption.checks.review import ClusterReview
from scaling.aks.documents import has_entra


def check(review: ClusterReview) -> Iterator[Finding]:
    cluster = review.facts.cluster
    if review.cluster.kubernetes is None or cluster is None:
        return
    properties = cluster.get("properties") or {}
    if not has_entra(cluster):
        problem = (
            "the cluster has no Microsoft Entra sign-in, so the app's token cannot read it, and no node is removed"
        )
        fix = "turn it on with `az aks update --enable-aad`, which cannot be undone, and deploy again"
        yield Finding(Severity.ERROR, "no-entra", problem, fix)
    access = properties.get("apiServerAccessProfile") or {}
    ranges = access.get("authorizedIPRanges")
    if ranges:
        problem = f"the API server admits only {', '.join(ranges)}, and the app has no fixed address of its own"
        fix = "deploy with an appSubnetId that has a NAT gateway, and authorize that gateway's address"
        yield Finding(Severity.WARNING, "authorized-ip-ranges", problem, fix)
    if access.get("enablePrivateCluster"):
        problem = "the API server is private, so the app reaches it only from your network"
        yield Finding(Severity.WARNING, "private-cluster", problem, "deploy with appSubnetId")
    denial = review.facts.taint_denial
    if (cluster.get("sku") or {}).get("name") == "Automatic":
        problem = "AKS Automatic enforces Deployment Safeguards, which deny the taint with which the app cordons a node"
        fix = "use an AKS Standard cluster; on this one no node would ever be removed"
        yield Finding(Severity.ERROR, "deployment-safeguards", problem, fix)
    elif denial:
        problem = f"a policy denied you a trial taint; if it denies the app too, no node is ever removed: {denial}"
        fix = "set Deployment Safeguards to Warn; if the policy is your own, exempt the app's POOLCAST_PRINCIPAL_ID"
        yield Finding(Severity.ERROR, "deployment-safeguards", problem, fix)
    if review.facts.gate_denial:
        problem = (
            "a policy denied you a trial lift of a scheduling gate; if it denies the app too, such pods never start: "
            f"{review.facts.gate_denial}"
        )
        yield Finding(Severity.ERROR, "gate-denied", problem, "exempt the app's POOLCAST_PRINCIPAL_ID from that policy")
