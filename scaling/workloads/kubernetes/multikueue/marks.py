"""Where a job that is submitted through MultiKueue says that it may run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from catalog.sizes import normalise_region
from scaling.workloads.kubernetes.documents import Metadata
from scaling.workloads.kubernetes.flexibility import bad_mark, truth_of
from scaling.workloads.kubernetes.mending import MAX_TEXT_LENGTH

REGIONS = "poolcast/regions"
CHECKPOINT_FOLLOWS = "poolcast/checkpoint-follows"
_MAX_REGIONS = 20
_REGION = re.compile(r"[a-z][a-z0-9]{0,39}")
# This lets two letters be wrong, and keeps `poolcast/checkpoint-s` apart.
_LIKENESS_OF_A_SLIP = 0.87


@dataclass(frozen=True, slots=True)
class Bounds:
    # Empty for any.
    regions: tuple[str, ...] = ()
    checkpoint_follows: bool | None = None


def read_bounds(marked: Iterable[Metadata]) -> Bounds:
    """Of a job's owners, its Workload and its pod templates, each of which can only narrow what the others allow.

    Raises `ValueError` with what is wrong, as it reads after the job's name.
    """
    bindings, follows = [], []
    for metadata in marked:
        for marks in (metadata.labels, metadata.annotations):
            for key in marks:
                meant = _meant_by(key[:MAX_TEXT_LENGTH])
                if meant not in (None, key):
                    raise ValueError(f"has the mark {key[:80]!a}, which means nothing; write {meant}, or take it off")
            if REGIONS in marks:
                bindings.append(_regions(marks[REGIONS]))
            if CHECKPOINT_FOLLOWS in marks:
                follows.append(truth_of(CHECKPOINT_FOLLOWS, marks[CHECKPOINT_FOLLOWS]))
    regions = set.intersection(*bindings) if bindings else set()
    if bindings and not regions:
        raise ValueError(f"has {REGIONS} in several places, which have no region in common; make them agree")
    return Bounds(tuple(sorted(regions)), all(follows) if follows else None)


@lru_cache(maxsize=4096)
def _meant_by(key: str) -> str | None:
    """The mark that a key is, or nearly is. A slip must not pass for a job that may run anywhere."""
    letters = _letters(key)
    for mark, word in ((REGIONS, "region"), (CHECKPOINT_FOLLOWS, "follow")):
        is_alike = SequenceMatcher(None, letters, _letters(mark)).ratio() >= _LIKENESS_OF_A_SLIP
        if is_alike or (letters.startswith("poolcast") and word in letters):
            return mark
    return None


def _letters(key: str) -> str:
    return re.sub("[^a-z]", "", key.lower())


def _regions(text: str) -> set[str]:
    names = [normalise_region(name) for name in text.split(",", _MAX_REGIONS)]
    if len(names) > _MAX_REGIONS or not all(map(_REGION.fullmatch, names)):
        raise bad_mark(REGIONS, text, f"a list of up to {_MAX_REGIONS} regions, such as westeurope,northeurope")
    return set(names)
