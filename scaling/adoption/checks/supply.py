"""Whether the region offers what the groups would ask for."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from catalog.sizes import VmSize
from scaling.adoption.checks.findings import Finding, Severity
from scaling.adoption.checks.review import ClusterReview
from scaling.config.groups import NO_ZONE, Group
from scaling.model.commitments import Rental, in_force
from scaling.model.pools import Priority


def check(review: ClusterReview) -> Iterator[Finding]:
    for name, group in review.policy.groups.items():
        for size in review.sizes_of(name):
            found = list(_size(review, name, group, size))
            is_made = group.make_pools and (not group.vm_sizes or size.name in group.vm_sizes)
            if is_made and review.facts.knows_region and not size.retired:
                found += _zones(review, name, group, size)
            yield from (replace(each, subjects=(name,), about=f"{size.name} {each.about}") for each in found)
        if all(pool in review.readings for pool in (*group.pools, group.template_pool)) and review.sizes_of(name):
            yield from (replace(each, subjects=(name,)) for each in _fallback(review, name))
    yield from _reservations(review)


def _reservations(review: ClusterReview) -> Iterator[Finding]:
    """Another cluster might fill a reservation that this one cannot, so only a lone cluster is judged."""
    groups, facts = review.policy.groups, review.facts
    knows_pools = all(pool in review.readings for each in groups.values() for pool in (*each.pools, each.template_pool))
    if len(review.configuration.clusters) > 1 or not knows_pools:
        return
    regular = [o for group in groups for o in review.options(group) if o.pool.offering.priority is Priority.REGULAR]
    for commitment in in_force(review.policy.shared_commitments, datetime.now(UTC)):
        region = facts.catalog.region if facts.knows_region else commitment.region or ""
        if not any(commitment.taken_by(Rental(region, o.size.name, o.price_per_hour, 1)) for o in regular):
            problem = f"the commitment {commitment.name} covers no node that a group may have, so it goes unused"
            fix = "allow regular nodes of its size in a group, and see that its region is the cluster's"
            yield Finding(Severity.WARNING, "reservation", problem, fix, about=commitment.name)


def _size(review: ClusterReview, name: str, group: Group, size: VmSize) -> Iterator[Finding]:
    region = review.facts.catalog.region
    if size.retired:
        problem = f"group {name}: Azure no longer lists {size.name}"
        yield Finding(Severity.WARNING, "retired-size", problem, "choose another; `poolcast sizes` lists them")
    if size.restricted:
        problem = f"group {name}: {size.name} is not available to this subscription in {region}"
        yield Finding(
            Severity.WARNING, "restricted-size", problem, "ask Azure support for access, or choose another size"
        )
    has_spot = any(o.size.name == size.name and o.pool.offering.priority is Priority.SPOT for o in review.options(name))
    if size.spot_price_per_hour is None and (has_spot or Priority.SPOT in group.priorities):
        problem = f"group {name}: {size.name} has no known spot price, so no spot pool is made of it"
        fix = f"if it is sold as spot, set prices.{size.name}.spot; until then spot nodes count at the regular price"
        yield Finding(Severity.WARNING, "no-spot-price", problem, fix)


def _zones(review: ClusterReview, name: str, group: Group, size: VmSize) -> Iterator[Finding]:
    offered = f"{review.facts.catalog.region} offers {size.name} in {_zone_words(size.zones)}"
    absent = tuple(zone for zone in group.zones if zone not in (*size.zones, NO_ZONE))
    if absent:
        effect = "; no pool is made of that size" if set(absent) == set(group.zones) else ""
        problem = f"group {name} allows {_zone_words(absent)}, but {offered}{effect}"
        yield Finding(
            Severity.WARNING,
            "zone",
            problem,
            f"set zones to [{', '.join((*size.zones, NO_ZONE))}], or fewer",
            about=str(group.zones),
        )
    first = review.policy.zone_rule.representative_zone
    if first and first not in size.zones:
        problem = f"representativeZone is {first}, and is passed over: {offered}"
        yield Finding(Severity.NOTE, "zone", problem, "nothing, unless you want another zone to be tried first")


def _fallback(review: ClusterReview, name: str) -> Iterator[Finding]:
    offerings = {option.pool.offering for option in review.options(name) if not option.size.restricted}
    fix = "allow more vm_sizes, zones or priorities, with make_pools on"
    if not offerings:
        yield Finding(
            Severity.ERROR,
            "nothing-offered",
            f"group {name} allows no VM size that Azure sells in its zones at its priorities",
            fix,
        )
    elif len(offerings) == 1:
        offering = offerings.pop()
        problem = f"group {name} has nothing to fall back to when Azure refuses {offering}"
        yield Finding(Severity.NOTE, "no-fallback", problem, fix, about=str(offering))


def _zone_words(zones: tuple[str, ...]) -> str:
    return f"zone{'s' if len(zones) > 1 else ''} {', '.join(zones)}" if zones else "no zone"
