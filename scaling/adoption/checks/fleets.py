"""Whether a fleet's clusters can stand in for each other, and take every team's jobs."""

from collections.abc import Iterator, Mapping

from catalog.geographies import KNOWN_REGIONS
from scaling.adoption.checks.findings import Finding, Severity, unchecked
from scaling.adoption.checks.review import ClusterReview
from scaling.config.fields import suggestion
from scaling.config.fleets import Fleet
from scaling.reports.phrases import listed

# By cluster.
Reviews = Mapping[str, ClusterReview]


def check(fleet: Fleet, reviews: Reviews) -> Iterator[Finding]:
    regions = {name: each.facts.catalog.region for name, each in reviews.items() if each.facts.knows_region}
    yield from _bindings(fleet, regions)
    yield from _fallback(fleet, reviews, regions)
    yield from _sizes(reviews)
    yield from _teams(fleet, reviews)
    yield from _minimums(fleet, reviews)
    if len(regions) < len(reviews):
        yield unchecked("the fleet's regions", "add --live, or --regions CLUSTER=REGION,CLUSTER=REGION")


def _bindings(fleet: Fleet, regions: Mapping[str, str]) -> Iterator[Finding]:
    whereabouts = listed([f"{name} is in {region}" for name, region in regions.items()])
    for name, team in fleet.teams.items():
        if not team.regions:
            continue
        bound = f"team {name} is bound to {listed(team.regions)}"
        for region in team.regions:
            if region not in (*KNOWN_REGIONS, *regions.values()):
                problem = f"team {name}: no region {region} is known{suggestion(region, KNOWN_REGIONS)}"
                yield Finding(Severity.WARNING, "unknown-region", problem, "correct it, unless the region is new")
        if len(regions) == len(fleet.clusters) and not set(team.regions) & set(regions.values()):
            problem = f"{bound}, but {whereabouts}, so its jobs would never get a cluster"
            yield Finding(Severity.ERROR, "team-regions", problem, "add a cluster there, or change the team's regions")
        elif fleet.home in regions and regions[fleet.home] not in team.regions:
            problem = f"{bound}, so its jobs never run at the fleet's home, in {regions[fleet.home]}"
            fix = "see that its data and images are where it may run; Poolcast moves neither"
            yield Finding(Severity.NOTE, "team-regions", problem, fix)


def _fallback(fleet: Fleet, reviews: Reviews, regions: Mapping[str, str]) -> Iterator[Finding]:
    if len(reviews) == 1:
        problem = "it has one cluster, so its jobs have nowhere else to go"
        yield Finding(Severity.NOTE, "one-region", problem, "add another with `poolcast init --fleet`")
    elif len(regions) == len(reviews) and len(set(regions.values())) == 1:
        problem = f"all its clusters are in {regions[fleet.home]}, so they run out of capacity together"
        yield Finding(Severity.WARNING, "one-region", problem, "add a cluster in another region")
    dry = [name for name, review in reviews.items() if review.cluster.dry_run]
    fix = "once you trust a cluster's decisions, set its dry_run: false and push"
    if len(dry) == len(reviews):
        problem = "every cluster is in a dry run, so a job that is submitted to the fleet gets none"
        yield Finding(Severity.WARNING, "fleet-dry-run", problem, fix)
    elif dry:
        yield Finding(Severity.NOTE, "fleet-dry-run", f"no job is given to {listed(dry)} during a dry run", fix)


def _sizes(reviews: Reviews) -> Iterator[Finding]:
    if len(reviews) == 1:
        return
    if not all(map(_knows_sizes, reviews.values())):
        yield unchecked("whether the clusters have a VM size in common", "add --live, or list each group's vm_sizes")
        return
    sizes = {
        name: {size.name for group in review.policy.groups for size in review.sizes_of(group)}
        for name, review in reviews.items()
    }
    alone = [name for name, own in sizes.items() if not any(own & sizes[other] for other in sizes if other != name)]
    if alone:
        problem = (
            f"no other cluster has a VM size of {' or of '.join(alone)}, so a job that names its size has no fallback"
        )
        fix = "allow a size in a group of two clusters; `poolcast sizes --region REGION` lists what each may have"
        yield Finding(Severity.WARNING, "no-common-size", problem, fix)


def _knows_sizes(review: ClusterReview) -> bool:
    return review.facts.pools is not None or all(group.vm_sizes for group in review.cluster.groups.values())


def _teams(fleet: Fleet, reviews: Reviews) -> Iterator[Finding]:
    """A team that goes by another name in one cluster is charged there to no budget of the fleet's."""
    ways: dict[str, set[object]] = {
        "queue.team_field": {review.cluster.queue.team_field for review in reviews.values()},
        "kubernetes.team": {
            (pods.team, pods.team_label) for review in reviews.values() if (pods := review.cluster.kubernetes)
        },
    }
    for key, values in ways.items():
        if fleet.teams and len(values) > 1:
            problem = f"its clusters differ in {key}, so a job's team depends on where it runs"
            yield Finding(Severity.WARNING, "team-naming", problem, "give every cluster the same")


def _minimums(fleet: Fleet, reviews: Reviews) -> Iterator[Finding]:
    least = sum(group.min_nodes for review in reviews.values() for group in review.cluster.groups.values())
    if fleet.max_nodes is not None and least > fleet.max_nodes:
        problem = f"its groups' min_nodes add up to {least}, and the fleet's max_nodes is {fleet.max_nodes}"
        fix = "lower the minimums, or raise the limit, which wins"
        yield Finding(Severity.WARNING, "minimum-over-limit", problem, fix)
