"""Poolcast's own trace format: CSV with a header, as a script or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence

from catalog.errors import InputError
from scaling.planner.wording import counted
from scaling.simulation.traces.columns import COLUMNS, REQUIRED, USUAL_COLUMNS, Column, find_columns
from scaling.simulation.traces.jobs import MOST, TraceJob
from scaling.simulation.traces.records import Header, Warn, column_names, find_header, text_from

_CENTURY_S = 100 * 365 * 86400
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
# 1,234 is a thousand in one country and one and a bit in another, so it is refused.
_DECIMAL_COMMA = re.compile(r"\d+,(\d{1,2}|\d{4,})|0,\d+", re.ASCII)
# So is 1.234 in a file with semicolons, which is how the other country's spreadsheets save.
_THOUSANDS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}", re.ASCII)
_TOTALS = ("total", "totals", "sum", "grand total")
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0", "")


def table_header(text: str) -> Header | None:
    """Any two of the first three columns mark it."""
    header = find_header(text, ("job_id", "submit_s"), ("job_id", "runtime_s"), ("submit_s", "runtime_s"))
    return header if header and header.delimiter else None


def parse_table(text: str, origin: str, header: Header, warn: Warn) -> list[TraceJob]:
    rows = _rows(text, origin, header)
    place, cells = next(rows)
    names = column_names(cells)
    columns = find_columns(names, origin, place, warn)
    needed = 1 + max(columns[name].position for name in COLUMNS[:7] if name in columns)
    jobs: dict[str, TraceJob] = {}
    for place, cells in rows:
        if len(cells) < needed or any(cells[len(names) :]):
            raise InputError(f"{place}: has {counted(len(cells), 'field')}, and the header has {len(names)}")
        if column_names(cells[:1]) == names[:1] and column_names(cells) == names:
            continue
        job = _job(cells, columns, place, header.delimiter)
        if jobs.setdefault(job.job_id, job) is not job:
            raise InputError(f"{place}: job_id: {job.job_id[:40]!r} is given twice")
    return list(jobs.values())


def format_table(jobs: Sequence[TraceJob]) -> str:
    columns = list(USUAL_COLUMNS)
    if any(job.vm_size or job.group or job.team for job in jobs):
        columns += ["vm_size", "group", "team"]
    if any(job.max_wait_s is not None or job.movable for job in jobs):
        columns += ["max_wait_s", "movable"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for job in jobs:
        writer.writerow(_spelt(getattr(job, column)) for column in columns)
    return text.getvalue()


def _spelt(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    return f"{value:.15g}" if isinstance(value, float) else value


def _rows(text: str, origin: str, header: Header) -> Iterator[tuple[str, list[str]]]:
    body, skipped = io.StringIO(text_from(text, header), newline=""), header.line
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield f"{origin}, line {skipped + reader.line_num}", cells
    except csv.Error as error:
        raise InputError(f"{origin}, line {skipped + reader.line_num}: not CSV: {error}") from None


def _job(cells: list[str], columns: Mapping[str, Column], place: str, delimiter: str) -> TraceJob:
    row = {field: cells[column.position] for field, column in columns.items() if column.position < len(cells)}

    def number(field: str, default: float = 0, *, whole: bool = False) -> float:
        cell = row.get(field, "")
        if not cell and field not in REQUIRED:
            return default
        _, name, factor = columns[field]
        if delimiter == ";" and _THOUSANDS_POINT.fullmatch(cell):
            raise InputError(f"{place}: {name}: the point in {cell} may mark thousands; save it without separators")
        spelt = cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
        most = MOST.get(field, _CENTURY_S) / factor
        if not _NUMBER.fullmatch(spelt) or float(spelt) > most or (whole and not float(spelt).is_integer()):
            kind = "whole number" if whole else "number"
            raise InputError(f"{place}: {name}: {cell[:40]!r} should be a plain {kind} from 0 to {most:.0f}")
        return float(spelt) * factor

    if not row["job_id"]:
        raise InputError(f"{place}: job_id: is empty")
    if row["job_id"].lower() in _TOTALS:
        raise InputError(f"{place}: is a row of totals, not a job; delete it")
    movable = row.get("movable", "")
    if movable.lower() not in (*_YES, *_NO):
        raise InputError(f"{place}: {columns['movable'].name}: {movable[:40]!r} should be true, false or empty")
    job = TraceJob(
        job_id=row["job_id"],
        submit_s=number("submit_s"),
        runtime_s=number("runtime_s"),
        nodes=int(number("nodes", 1, whole=True)),
        cpus=number("cpus"),
        memory_mib=number("memory_mib"),
        gpus=int(number("gpus", whole=True)),
        name=row.get("name", ""),
        user=row.get("user", ""),
        team=row.get("team", ""),
        time_limit_s=number("time_limit_s") or None,
        # 0 is not the same as nothing: it declines the default of the job's team or group.
        max_wait_s=number("max_wait_s") if row.get("max_wait_s") else None,
        movable=movable.lower() in _YES,
        vm_size=row.get("vm_size", ""),
        group=row.get("group", "").lower(),
    )
    if not job.nodes:
        raise InputError(f"{place}: nodes: should be at least 1")
    return job
