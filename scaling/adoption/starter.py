"""A first configuration, which keeps the cluster within the numbers of nodes that it has today."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from catalog.errors import InputError
from catalog.sizes import BUILTIN_REGION, builtin_catalog
from scaling.adoption.autoscaler import Range, current_range, saved_range
from scaling.adoption.reservations import GROUP_ID
from scaling.adoption.yaml_edits import scalar
from scaling.aks.api import Document
from scaling.aks.documents import read_pool
from scaling.model.constraints import GROUP_LABEL
from scaling.model.pools import Pool, inheritable_labels, inheritable_taints

_NAME = re.compile(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class _Member:
    pool: Pool
    # `None` for a pool that is scaled by hand.
    autoscaling: Range | None
    has_reservation: bool
    # `None` where its reservation could not be read.
    reserved: int | None

    @property
    def limits(self) -> Range:
        return self.autoscaling or Range(self.pool.count, self.pool.count)


def starter_configuration(entry: str) -> str:
    header = "# Review this with `poolcast check`, and publish it with `poolcast config push`."
    return f"{header}\nclusters:\n{textwrap.indent(entry, '  ')}"


def cluster_entry(
    cluster: str, resource_id: str, pools: Mapping[str, Document], origin: str, reserved: Mapping[str, int]
) -> str:
    """The cluster's name and settings, as they go under `clusters`."""
    alike: dict[object, list[_Member]] = defaultdict(list)
    left_out = []
    for name, properties in pools.items():
        if not re.fullmatch(r"[a-z][a-z0-9]{0,11}", name):
            raise InputError(f"{origin}: {name!r} is not a name that AKS gives a pool")
        reading = read_pool(name, properties, builtin_catalog())
        if reading.off_limits not in (None, "upgrading"):
            left_out.append(f"{name} is {reading.off_limits}")
        elif not reading.pool.made_for:
            autoscaling = current_range(properties) or saved_range(name, properties)
            member = _Member(reading.pool, autoscaling, bool(properties.get(GROUP_ID)), reserved.get(name))
            alike[_kind(reading.pool)].append(member)
    if not alike:
        raise InputError(f"{origin}: has no user pool that Poolcast could scale{''.join(f'; {x}' for x in left_out)}")
    lines = [
        f"{scalar(cluster)}:",
        f"  resource_id: {resource_id}",
        "  # Records what would be done, and changes nothing. Set it to false to let Poolcast act.",
        "  dry_run: true",
        "  # Waiting pods are demand, and Kubernetes is asked before any node is removed.",
        "  # With nothing under it, this key turns that on with the defaults.",
        "  kubernetes:",
        "  # max_spend_per_hour: 100",
        "  # monthly_budget: 20000",
        *(f"  # Left out: {why}." for why in left_out),
        "  groups:",
    ]
    taken: list[str] = []
    for members in alike.values():
        taken.append(_group_name([member.pool for member in members], taken, pools))
        lines += [f"    {line}" for line in _group(taken[-1], members)]
    return "\n".join(lines) + "\n"


def _kind(pool: Pool) -> object:
    """Pools that differ only in zone or priority stand in for each other, and make one group."""
    labels, taints = inheritable_labels(pool.labels), inheritable_taints(pool.taints)
    return pool.offering.vm_size, frozenset(labels.items()), frozenset(taints), pool.os_type


def cluster_name(resource_id: str) -> str:
    name = resource_id.rpartition("/")[2].lower().replace("_", "-")
    return name if _NAME.fullmatch(name) else "main"


def _group_name(members: Sequence[Pool], taken: Sequence[str], pools: Mapping[str, Document]) -> str:
    first, names = members[0], [pool.name for pool in members]
    # gpu1 and gpu2 make the group gpu, unless another pool has that name.
    stem = first.name.rstrip("0123456789")
    suits = len(names) > 1 and all(name.startswith(stem) for name in names) and (stem in names or stem not in pools)
    wishes = (first.labels.get(GROUP_LABEL, ""), stem if suits else "", first.name)
    return next((name for name in wishes if _NAME.fullmatch(name) and name not in taken), f"{first.name}-{len(taken)}")


def _group(name: str, members: Sequence[_Member]) -> Iterator[str]:
    least = sum(member.limits.minimum for member in members)
    most = max(sum(member.limits.maximum for member in members), least, 1)
    by_hand = any(member.autoscaling is None for member in members)
    size = builtin_catalog().get(members[0].pool.offering.vm_size)
    yield f"{scalar(name)}:"
    yield f"  pools: [{', '.join(scalar(member.pool.name) for member in members)}]"
    if size:
        yield f"  # vm_sizes: [{size.name}]  # add sizes to fall back to"
    paid = [f"{scalar(member.pool.name)}: {member.reserved}" for member in members if member.reserved]
    if paid:
        yield f"  reserved: {{{', '.join(paid)}}}  # by its capacity reservation; filled first"
    unknown = [f"{scalar(m.pool.name)}: NODES" for m in members if m.has_reservation and m.reserved is None]
    if unknown:
        yield f"  # reserved: {{{', '.join(unknown)}}}  # it has a reservation; see `az capacity reservation list`"
    if least:
        source = "what it has now; 0 lets idle nodes go" if by_hand else "the cluster autoscaler's"
        yield f"  min_nodes: {least}  # {source}"
    remarks = ["raise it to let the group grow" if by_hand else "the cluster autoscaler's"]
    if size:
        remarks.append(f"about ${most * size.price_per_hour:,.0f} an hour at {BUILTIN_REGION}'s list price")
    yield f"  max_nodes: {most}  # {'; '.join(remarks)}"
