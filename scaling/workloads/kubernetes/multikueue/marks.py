"""Where a job that is submitted through MultiKueue says that it may run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from catalog.sizes import normalise_region
from scaling.workloads.kubernetes.documents import Metadata
from scaling.workloads.kubernetes.flexibility import bad_mark, truth_of

REGIONS = "poolcast/regions"
CHECKPOINT_FOLLOWS = "poolcast/checkpoint-follows"
_MAX_REGIONS = 20
_REGION = re.compile(r"[a-z][a-z0-9]{0,39}")


@dataclass(frozen=True, slots=True)
class Bounds:
    # Empty for any.
    regions: tuple[str, ...] = ()
    checkpoint_follows: bool | None = None


def read_bounds(marked: Iterable[Metadata]) -> Bounds:
    """Of a job, its Workload and its pod templates, each of which can only narrow what the others allow.

    Raises `ValueError` with what is wrong, as it reads after the job's name.
    """
    bindings, follows = [], []
    for metadata in marked:
        for marks in (metadata.labels, metadata.annotations):
            if REGIONS in marks:
                bindings.append(_regions(marks[REGIONS]))
            if CHECKPOINT_FOLLOWS in marks:
                follows.append(truth_of(CHECKPOINT_FOLLOWS, marks[CHECKPOINT_FOLLOWS]))
    regions = set.intersection(*bindings) if bindings else set()
    if bindings and not regions:
        raise ValueError(f"has {REGIONS} in several places, which have no region in common")
    return Bounds(tuple(sorted(regions)), all(follows) if follows else None)


def _regions(text: str) -> set[str]:
    names = [normalise_region(name) for name in text.split(",", _MAX_REGIONS)]
    if len(names) > _MAX_REGIONS or not all(map(_REGION.fullmatch, names)):
        raise bad_mark(REGIONS, text, f"a list of up to {_MAX_REGIONS} regions, such as westeurope,northeurope")
    return set(names)
