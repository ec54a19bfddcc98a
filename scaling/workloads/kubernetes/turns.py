"""Shares a cycle's writes between namespaces, so that one with thousands of objects delays no other's answer."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

Entry = TypeVar("Entry")


def in_turns(entries: Iterable[Entry], namespace_of: Callable[[Entry], str]) -> list[Entry]:
    """Each namespace's first entry, then each one's second, and so on."""
    taken, numbered = Counter[str](), []
    for entry in entries:
        taken[namespace_of(entry)] += 1
        numbered.append((taken[namespace_of(entry)], entry))
    return [entry for _, entry in sorted(numbered, key=lambda pair: pair[0])]
