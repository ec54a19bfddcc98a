"""Adding to a YAML file that somebody else wrote.

Text is only ever inserted, at places that the parser names, so comments, order, anchors, quotes and line ends all stay.
A library that loads and dumps would keep most of those, but lay the file out anew.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from catalog.errors import InputError

Keys = tuple[str, ...]
_LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|\Z)")
_USUAL_INDENT = 2


class _Place(NamedTuple):
    at: int
    column: int


@dataclass(slots=True)
class _Collection:
    """Where a mapping or a list is in the text."""

    is_flow: bool
    # Where its last key or item begins, if it has any.
    last_start: _Place | None
    # The index just after its last value, or after its opening bracket.
    end: int


def with_entry(text: str, keys: Keys, entry: str) -> str:
    """The text with `entry`, which is YAML indented by twos, at the end of the mapping under `keys`."""
    collections = _collections(text)
    mapping = _found(collections, keys)
    if mapping.is_flow or mapping.last_start is None:
        # JSON is YAML too, and a file that was JSON stays so.
        return _with_flow_item(text, mapping, json.dumps(yaml.safe_load(entry))[1:-1])
    step, margin = _indent_step(collections), " " * mapping.last_start.column
    lines = []
    for line in entry.splitlines():
        depth = (len(line) - len(line.lstrip(" "))) // _USUAL_INDENT
        lines.append(margin + " " * (depth * step) + line.lstrip(" "))
    return _with_lines(text, mapping.end, len(margin), lines)


def with_item(text: str, keys: Keys, item: str) -> str:
    """The text with the string `item` at the end of the list under `keys`."""
    items = _found(_collections(text), keys)
    if items.last_start is None:
        return _with_flow_item(text, items, json.dumps(item))
    start = items.last_start
    written = json.dumps(item) if text[start.at] == '"' else scalar(item)
    if items.is_flow:
        return _with_flow_item(text, items, written)
    dash = text[start.at - start.column : start.at]
    return _with_lines(text, items.end, len(dash) - len(dash.lstrip()), [dash + written])


def scalar(name: str) -> str:
    """YAML would read a pool named `no` as false."""
    return name if yaml.safe_load(name) == name else json.dumps(name)


def _found(collections: dict[Keys, _Collection], keys: Keys) -> _Collection:
    if keys not in collections:
        raise InputError(f"{'.'.join(keys)} comes from an alias or a merge key")
    return collections[keys]


def _with_flow_item(text: str, collection: _Collection, item: str) -> str:
    comma = ", " if collection.last_start else ""
    return text[: collection.end] + comma + item + text[collection.end :]


def _with_lines(text: str, end: int, column: int, lines: list[str]) -> str:
    """After the line on which `end` is, and after the comments below it that are indented by more than `column`."""
    found = _LINE_END.search(text)
    line_end = found[0] if found else "\n"
    # A block scalar ends with its line, so the search starts one character back.
    rest, *following = _LINE.finditer(text, end - 1)
    at = rest.end()
    for line in following:
        content = line[0].lstrip(" ")
        if content.startswith("#") and len(line[0]) - len(content) > column:
            at = line.end()
        elif content.strip():
            break
    opening = "" if text[at - 1] in "\r\n" else line_end
    return text[:at] + opening + "".join(line + line_end for line in lines) + text[at:]


def _indent_step(collections: dict[Keys, _Collection]) -> int:
    """The file's own, going by its first nested block."""
    columns = [each.last_start.column for each in collections.values() if each.last_start and not each.is_flow]
    return next((column - columns[0] for column in columns if column > columns[0]), _USUAL_INDENT)


def _collections(text: str) -> dict[Keys, _Collection]:
    """By the keys that lead to each, outermost first. Events have an alias where it is written; nodes would not."""
    collections: dict[Keys, _Collection] = {}
    events = yaml.parse(text, yaml.SafeLoader)
    root = next(event for event in events if isinstance(event, yaml.NodeEvent))
    _walk(root, events, (), collections)
    return collections


def _walk(start: yaml.Event, events: Iterator[yaml.Event], keys: Keys, collections: dict[Keys, _Collection]) -> int:
    """Reads the value that begins with `start`, and returns the index at which it ends."""
    assert start.end_mark
    if not isinstance(start, yaml.CollectionStartEvent):
        return start.end_mark.index
    collection = collections[keys] = _Collection(bool(start.flow_style), None, start.end_mark.index)
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            assert event.end_mark
            return event.end_mark.index if collection.is_flow else collection.end
        assert event.start_mark
        collection.last_start = _Place(event.start_mark.index, event.start_mark.column)
        collection.end = _walk(event, events, (*keys, "-"), collections)
        if isinstance(start, yaml.MappingStartEvent):
            key = event.value if isinstance(event, yaml.ScalarEvent) else "?"
            collection.end = _walk(next(events), events, (*keys, key), collections)
    return collection.end
