"""Parses --since and --until, which name a period: a year, a month, a day or a second."""

import contextlib
import datetime
import re
from typing import Any

from schemas.support.errors import UserError

_YEAR_OR_MONTH = re.compile(r"(\d{4})(?:-(\d\d))?")
_DATE_CHARS = len("2024-01-31")


def normalize_period(flag: str, value: Any) -> str:
    """Validates a string, a year or a `datetime.date`, and returns it as a string."""
    with contextlib.suppress(ValueError, OverflowError):
        compute_period_bounds(period := str(value).strip())
        return period
    raise UserError(f"{flag} must be a date such as 2024, 2024-03, 2024-03-31 or 2024-03-31T09:30:00, not {value!r}")


def compute_period_bounds(period: str) -> tuple[float, float]:
    """Returns the start (inclusive) and the end (exclusive) in Unix seconds. The default time zone is UTC."""
    if match := _YEAR_OR_MONTH.fullmatch(period):
        start = datetime.datetime(int(match[1]), int(match[2] or 1), 1, tzinfo=datetime.UTC)
        end = (start + datetime.timedelta(days=31 if match[2] else 366)).replace(day=1)
    else:
        start = datetime.datetime.fromisoformat(period)
        start = start.replace(tzinfo=start.tzinfo or datetime.UTC)
        end = start + (datetime.timedelta(seconds=1) if len(period) > _DATE_CHARS else datetime.timedelta(days=1))
    return start.timestamp(), end.timestamp()
