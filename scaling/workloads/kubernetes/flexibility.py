"""What a pod or a Kueue Workload allows for a lower price, by its annotations."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from scaling.model.placement import INFLEXIBLE, Flexibility

MAX_WAIT = "poolcast/max-wait-s"
DEADLINE = "poolcast/deadline"
MOVABLE = "poolcast/movable"
MAX_WAIT_S = 366 * 24 * 3600
# A wait of 0 also keeps the default of its group or team from applying.
STARTS_AT_ONCE = Flexibility(max_wait_s=0)
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")
_TIME_WITH_OFFSET = re.compile(r"2[0-9]{3}-[0-9-]{5}[T ][0-9:.]{5,18}(Z|[+-][0-9]{2}:?[0-9]{2})")
_MAX_SHOWN_LENGTH = 40


def read_flexibility(marks: Mapping[str, str]) -> tuple[Flexibility, str | None]:
    """What the job allows, and what is wrong with its annotations, as it reads after the job's name.

    One bad value voids the others: a job whose deadline cannot be read must not be held for its `max-wait-s`.
    """
    if not (MAX_WAIT in marks or DEADLINE in marks or MOVABLE in marks):
        return INFLEXIBLE, None
    try:
        flexibility = Flexibility(
            max_wait_s=_seconds(marks[MAX_WAIT]) if MAX_WAIT in marks else None,
            deadline=_time(marks[DEADLINE]) if DEADLINE in marks else None,
            movable=truth_of(MOVABLE, marks.get(MOVABLE, "false")),
        )
    except ValueError as error:
        return STARTS_AT_ONCE, f"{error}, so it neither waits for a lower price nor is moved"
    return flexibility, None


def _seconds(text: str) -> float:
    if not _SECONDS.fullmatch(text) or float(text) > MAX_WAIT_S:
        raise bad_mark(MAX_WAIT, text, f"a number of seconds from 0 to {MAX_WAIT_S:,}")
    return float(text)


def _time(text: str) -> datetime:
    error = bad_mark(DEADLINE, text, "a time with its offset, such as 2027-03-01T09:00:00Z")
    if not _TIME_WITH_OFFSET.fullmatch(text):
        raise error
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except ValueError:
        raise error from None


def truth_of(key: str, text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise bad_mark(key, text, '"true" or "false"')
    return text.lower() == "true"


def bad_mark(key: str, text: str, wanted: str) -> ValueError:
    return ValueError(f"has {key}: {text[:_MAX_SHOWN_LENGTH]!a}, which is not {wanted}")
