"""What the file alone can tell."""

from collections.abc import Iterator

from catalog.errors import InputError
from scaling.adoption.checks.findings import Finding, Severity
from scaling.adoption.checks.review import ClusterReview
from scaling.config.modes_warnings import emptied_groups


def check(review: ClusterReview) -> Iterator[Finding]:
    yield from _guarantees(review)
    yield from _unknown_sizes(review)
    yield from _modes(review)
    yield from _minimums(review)


def _guarantees(review: ClusterReview) -> Iterator[Finding]:
    cluster = review.cluster
    if cluster.dry_run:
        problem = "dry_run is on: decisions are recorded, and nothing is changed"
        yield Finding(Severity.NOTE, "dry-run", problem, "once you trust them, set dry_run: false and push")
    if cluster.kubernetes is None:
        problem = "`kubernetes: false` is set, so pods are not read, and a node that runs only pods can be removed"
        fix = "take that line out and apply infra/kubernetes-role.yaml, so that every removal is checked"
        yield Finding(Severity.WARNING, "queue-only", problem, fix)
    if cluster.kubernetes and cluster.kubernetes.kubeconfig:
        problem = "kubernetes.kubeconfig names a file, which a deployed app does not have"
        yield Finding(Severity.WARNING, "local-kubeconfig", problem, "leave it out; commands take --kubeconfig")


def _unknown_sizes(review: ClusterReview) -> Iterator[Finding]:
    for name, group in review.cluster.groups.items():
        for complaint in filter(None, (_complaint(review, size) for size in group.vm_sizes)):
            fix = "correct the name, or take it out until the app's catalog has it"
            yield Finding(Severity.ERROR, "unknown-size", f"groups.{name}.vm_sizes: {complaint}", fix)
    for complaint in filter(None, (_complaint(review, size) for size in review.configuration.prices)):
        fix = "correct the name; a price applies only to a size that the catalog has"
        yield Finding(Severity.WARNING, "unused-price", f"prices: {complaint}", fix)


def _complaint(review: ClusterReview, size: str) -> str | None:
    try:
        review.facts.catalog.require(size)
    except InputError as error:
        return str(error)
    return None


def _modes(review: ClusterReview) -> Iterator[Finding]:
    policy, emptied = review.policy, list[str]()
    for name, mode in policy.modes.items():
        sizes = {group: review.sizes_of(group) for group in policy.groups if policy.mode_of(group) == name}
        emptied += emptied_groups(name, mode, sizes)
    # Until the pools are known, one of them may have a size that the mode allows.
    level = Severity.WARNING if review.facts.pools is None else Severity.ERROR
    for text in emptied:
        yield Finding(level, "no-size-left", text, "change that key under scaling.mode, or give the group mode: auto")
    for text in policy.warnings:
        if text not in emptied:
            yield Finding(
                Severity.WARNING, "mode", text, "change or remove the key; `poolcast modes` shows what applies"
            )


def _minimums(review: ClusterReview) -> Iterator[Finding]:
    cluster = review.cluster
    least = sum(group.min_nodes for group in cluster.groups.values())
    if cluster.max_nodes is not None and least > cluster.max_nodes:
        problem = f"the groups' min_nodes add up to {least}, and the cluster's max_nodes is {cluster.max_nodes}"
        yield Finding(
            Severity.WARNING, "minimum-over-limit", problem, "lower the minimums, or raise the limit, which wins"
        )
    for name, group in cluster.groups.items():
        options = review.options(name)
        if options:
            option = min(options, key=lambda each: each.price_per_hour)
            cheapest = group.min_nodes * option.price_per_hour
            cap = min(c for c in (group.max_spend_per_hour, cluster.max_spend_per_hour, cheapest) if c is not None)
            if cheapest > cap:
                cost = option.price_text(group.min_nodes)
                problem = f"min_nodes of group {name} costs {cost}, and max_spend_per_hour is {cap:g}"
                fix = "lower the minimum, or raise the limit, which wins"
                yield Finding(Severity.WARNING, "minimum-over-limit", problem, fix)
