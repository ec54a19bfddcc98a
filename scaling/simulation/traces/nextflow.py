"""The trace file that `nextflow run -with-trace` writes, for people to read or with `trace.raw`."""

import math
import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial

from catalog.errors import InputError
from scaling.model.jobs import Ending, JobRun
from scaling.model.resources import Resources
from scaling.simulation.traces.jobs import plausible_run
from scaling.simulation.traces.records import (
    Header,
    Record,
    Warn,
    find_header,
    ignore,
    parse_timestamp,
    plausible,
    records,
    warn_of_unused,
    whole_number,
)

# A cached task is listed with the hash and the times of the run that made it, and so is stored only once.
_ENDINGS = {
    "COMPLETED": Ending.FINISHED,
    "CACHED": Ending.FINISHED,
    "FAILED": Ending.FAILED,
    "ABORTED": Ending.CANCELLED,
}
_UNFINISHED = ("NEW", "SUBMITTED", "RUNNING")
_USED = (
    *("task_id", "hash", "name", "process", "status", "submit", "start", "complete", "duration", "realtime"),
    *("cpus", "%cpu", "memory", "peak_rss", "rss", "accelerator", "disk", "time"),
)
_FORMS = {"status": re.compile("[A-Za-z]+")}
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
# Nextflow writes decimals in the locale of the machine that it ran on.
_NUMBER = r"\d{1,18}(?:[.,]\d{1,9})?"
_PART = re.compile(rf"({_NUMBER}) ?(ms|[smhd]) ?")
_BYTES = re.compile(rf"({_NUMBER}) ?(?:([KMGTP]?)B)?", re.IGNORECASE)


def is_nextflow(text: str) -> bool:
    return _header(text) is not None


def parse_nextflow(
    text: str, origin: str, *, zone: tzinfo = UTC, identity_field: str = "", warn: Warn = ignore
) -> list[JobRun]:
    """The tasks that have ended, each once."""
    header = _header(text)
    if header is None:
        raise InputError(f"{origin}, line 1: has no Nextflow trace header; make one with `nextflow run -with-trace`")
    has = set(header.columns)
    timed = {"start", "complete"} <= has or (
        "realtime" in has and (has & {"start", "complete"} or {"submit", "duration"} <= has)
    )
    if not timed:
        fields = "start and complete, or submit, duration and realtime"
        raise InputError(f"{origin}, line {header.line + 1}: trace.fields must have {fields}")
    warn_of_unused(origin, header.columns, (*_USED, identity_field.lower()), warn)
    if missing := [field for field in ("cpus", "memory") if field not in has]:
        fields = " and ".join(missing)
        effect = "so tasks are sized by what they used, not by what they asked for"
        warn(f"{origin}: lacks {fields}, {effect}; add {fields} to trace.fields")
    runs = (_run(record, zone, identity_field) for record in records(text, origin, header, ("name", "tag"), _FORMS))
    return list({(run.id, run.ended_at): run for run in runs if run}.values())


def _header(text: str) -> Header | None:
    return find_header(text, ("status",), ("name", "process"), ("task_id", "hash", "realtime"))


def _run(record: Record, zone: tzinfo, identity_field: str) -> JobRun | None:
    ending = record.require(_ending, "status")
    submitted, started, ended = _times(record, zone)
    if ending is None or ended is None:
        return None
    if started and started > ended:
        raise InputError(f"{record.place}: is complete before it starts")
    name = record.text("name", "process")
    run = JobRun(
        id=record.text("hash", "task_id") or name,
        source="nextflow",
        ending=ending,
        ended_at=ended,
        submitted_at=submitted,
        started_at=started,
        name=name,
        identity=record.text(identity_field.lower()) if identity_field else "",
        # The default fields say what a task used, but not what it asked for.
        resources=Resources(
            millicpus=(record.read(whole_number, "cpus") or record.read(_cpus_used, "%cpu") or 1) * 1000,
            memory_bytes=record.read(_bytes, "memory", "peak_rss", "rss") or 0,
            gpus=record.read(whole_number, "accelerator") or 0,
            disk_bytes=record.read(_bytes, "disk") or 0,
        ),
        time_limit_s=limit.total_seconds() if (limit := record.read(_duration, "time")) else None,
    )
    return plausible_run(run, record.place)


def _times(record: Record, zone: tzinfo) -> tuple[datetime | None, datetime | None, datetime | None]:
    submitted, started, ended = (
        record.read(partial(parse_timestamp, zone=zone), at) for at in ("submit", "start", "complete")
    )
    # `duration` includes the wait in the queue, and `realtime` does not.
    duration, realtime = record.read(_duration, "duration"), record.read(_duration, "realtime")
    if ended is None and submitted and duration is not None:
        ended = submitted + duration
    if ended is None and started and realtime is not None:
        ended = started + realtime
    if ended and realtime is not None:
        started = ended - realtime
    return submitted, started, ended


def _ending(text: str) -> Ending | None:
    if text.upper() not in (*_ENDINGS, *_UNFINISHED):
        raise ValueError("is not a task status")
    return _ENDINGS.get(text.upper())


def _decimal(text: str) -> float:
    return float(text.replace(",", "."))


def _duration(text: str) -> timedelta:
    if text.isdecimal():
        return timedelta(seconds=plausible(int(text) / 1000))
    if len(text) > 100 or _PART.sub("", text):
        raise ValueError("should be a duration such as 1h 2m 3s")
    seconds = sum(_decimal(number) * _UNIT_SECONDS[unit] for number, unit in _PART.findall(text))
    return timedelta(seconds=plausible(seconds))


def _bytes(text: str) -> int:
    if not (match := _BYTES.fullmatch(text)):
        raise ValueError("should be an amount such as 1.5 GB")
    return int(_decimal(match[1]) * 1024 ** " KMGTP".index((match[2] or " ").upper()))


def _cpus_used(text: str) -> int:
    if not (match := re.fullmatch(rf"({_NUMBER}) ?%?", text)):
        raise ValueError("should be a percentage")
    return math.ceil(_decimal(match[1]) / 100 - 0.1)
