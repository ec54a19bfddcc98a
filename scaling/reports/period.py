"""The ends of a period, as people give them."""

import re
from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter

from catalog.errors import InputError
from scaling.config.fields import Duration

DEFAULT_PERIOD = "7d"


def parse_time(text: str, now: datetime, option: str) -> datetime:
    """A duration back from `now`, or a date or time, which is in UTC unless it says otherwise."""
    if re.fullmatch(r"\s*[\d.]+\s*", text):
        raise InputError(f"{option}: {text[:40]!r} needs a unit, as in 30m, 6h or 30d; a date is written 2026-01-05")
    try:
        if re.match(r"2\d{3}-", text):
            at = datetime.fromisoformat(text.upper())
            return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
        back: timedelta = TypeAdapter(Duration).validate_python(text.lower())
    except ValueError:
        raise InputError(
            f"{option}: {text[:40]!r} should be a duration such as 6h or 7d, or a time such as 2026-01-05T12:00"
        ) from None
    return now - back


def parse_start(text: str, now: datetime, option: str) -> datetime:
    """The start of a period that ends now."""
    start = parse_time(text, now, option)
    if start >= now:
        raise InputError(f"{option}: should be in the past")
    return start
