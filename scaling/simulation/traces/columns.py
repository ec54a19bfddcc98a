"""Which column of a CSV trace is which, where people have named them in their own way."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from catalog.errors import InputError
from scaling.config.fields import shortened
from scaling.simulation.traces.records import Warn, warn_of_unused

USUAL_COLUMNS = (
    "job_id",
    "submit_s",
    "runtime_s",
    "nodes",
    "cpus",
    "memory_mib",
    "gpus",
    "name",
    "user",
    "time_limit_s",
)
COLUMNS = (*USUAL_COLUMNS, "vm_size", "group", "team", "max_wait_s", "movable")
REQUIRED = ("job_id", "submit_s", "runtime_s", "cpus")

# Names are compared by their letters and digits alone.
_AMOUNT = "(?:n|num|numberof|req|requested)?(?:{})(?:count|num|req|requests?|requested)?(?:pernode)?"
# A scheduler's MB and GB are MiB and GiB.
_MEBIBYTES = {"mib": 1, "mi": 1, "mb": 1, "gib": 1024, "gi": 1024, "gb": 1024, "bytes": 2**-20}
_SECONDS = {"s": 1, "sec": 1, "seconds": 1, "min": 60, "minutes": 60, "h": 3600, "hours": 3600}
# The names that can mean nothing else, and the units of which one must follow.
_SYNONYMS: dict[str, tuple[str, dict[str, float]]] = {
    "job_id": ("jobid|id", {"": 1}),
    "submit_s": ("submit(?:time)?", {**_SECONDS}),
    "runtime_s": ("runtime|duration|elapsed", {**_SECONDS}),
    "nodes": ("(?:n|num|numberof|req|requested)nodes|nodecount", {"": 1}),
    "cpus": (_AMOUNT.format("v?cpus?|(?:cpu)?cores"), {"": 1}),
    "memory_mib": (_AMOUNT.format("mem|memory|ram"), _MEBIBYTES),
    "gpus": (_AMOUNT.format("gpus?"), {"": 1}),
    "name": ("jobname", {"": 1}),
    "user": ("username", {"": 1}),
    "team": ("teamname|account", {"": 1}),
    "time_limit_s": ("timelimit", {**_SECONDS}),
    "max_wait_s": ("maxwait", {**_SECONDS}),
    "movable": ("(?:is)?move?able", {"": 1}),
    "vm_size": ("vmsize|(?:vm)?sku|(?:vm|instance|machine)type", {"": 1}),
}
# Names that may mean it, or may mean a total, another unit or what was used.
_RESEMBLANCES = {
    "runtime_s": "runtime|duration|elapsed",
    "nodes": "^(total)?nodes?$",
    "cpus": "cpu|cores",
    "memory_mib": "mem(?!ber|o$)|^ram",
    "gpus": "gpu|accelerator|^gres$",
    "time_limit_s": "timelimit|walltime",
    "vm_size": "^(node)?size$|^nodetype$",
}


class Column(NamedTuple):
    position: int
    # As the file has it.
    name: str
    # What its numbers are multiplied by.
    factor: float = 1


def find_columns(header: Sequence[str], origin: str, place: str, warn: Warn) -> dict[str, Column]:
    """By each of `COLUMNS` that the file has. One that is missing while another resembles it is refused."""
    if repeated := [name for name in COLUMNS if header.count(name) > 1]:
        raise InputError(f"{place}: the header has {repeated[0]} twice")
    found = {name: Column(header.index(name), name) for name in COLUMNS if name in header}
    others = {position: name for position, name in enumerate(header) if name not in COLUMNS}
    for field in [name for name in _SYNONYMS if name not in found]:
        synonyms = [Column(at, name, factor) for at, name in others.items() if (factor := _factor(field, name))]
        if len(synonyms) > 1:
            raise InputError(
                f"{place}: {synonyms[0].name} and {synonyms[1].name} could both be {field}; rename one to that"
            )
        for column in synonyms:
            found[field] = column
            warn(f"{origin}: the column {others.pop(column.position)} is read as {field}")
    for field in [name for name in COLUMNS if name not in found]:
        if alike := next((name for name in others.values() if _resembles(field, name)), None):
            advice = f"rename it if it holds just that, or else delete it or add {field}"
            raise InputError(f"{place}: the header lacks {field}, and {shortened(alike)} looks like it; {advice}")
    if missing := [name for name in REQUIRED if name not in found]:
        raise InputError(f"{place}: the header lacks {', '.join(missing)}; a trace has {', '.join(COLUMNS)}")
    warn_of_unused(origin, others.values(), (), warn)
    return found


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _factor(field: str, name: str) -> float | None:
    pattern, units = _SYNONYMS[field]
    match = re.fullmatch(f"(?:{pattern})({'|'.join(units)})", _letters(name))
    return units[match[1]] if match else None


def _resembles(field: str, name: str) -> bool:
    if field in _RESEMBLANCES and re.search(_RESEMBLANCES[field], _letters(name)):
        return True
    # A slip of the keys: two letters swapped, or one too many or too few.
    swaps = (field[:at] + field[at + 1] + field[at] + field[at + 2 :] for at in range(len(field) - 1))
    return name in swaps or bool(get_close_matches(name[:40], [field], cutoff=0.85))
