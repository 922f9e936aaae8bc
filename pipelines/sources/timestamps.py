"""Parses the time at which a turn was written."""

import contextlib
import datetime
import email.utils
import math
import re
from typing import Any

from dateutil import parser as date_parser

# 1979 to 2096. This excludes durations, indices and flags, and identifies the unit of a Unix time.
MIN_SECONDS, MAX_SECONDS = 3e8, 4e9
# Either day first or month first. After a year, the same pattern is a time of day.
NUMERIC_DATE = re.compile(r"(?<![\d:./-])(?<!\d{4} )(\d\d?)(?:[/.-] ?| )(\d\d?)(?:[/.-] ?| )\d\d(?!:)")

_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_FULL_YEAR = re.compile(r"\b\d{4}\b")
_DATE_OR_TIME = re.compile(r"\d:\d\d|\d{4}|\d[/.-]\d+[/.-]\d")  # dateutil would also accept "a1" or "may".
_EMAIL_OR_TWITTER_DATE = re.compile(r"[\w ,]+[:.][\d:.]+ (?:[+-]\d{4}|[A-Z]{2}T)(?: \d{4})?")
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-])")  # dateutil would reverse the sign, as POSIX does.
_ZONE_COMMENT = re.compile(r" \(.*\)$")  # RFC 2822 and JavaScript name the zone after its offset.
_DEFAULT_DATE = datetime.datetime(4, 1, 1)  # A leap year that no input has.
_MAX_TIMESTAMP_CHARS = 100


def parse_timestamp(value: Any) -> float | None:
    """Returns Unix seconds from a Unix time or a date, or None for any other value.

    A `NUMERIC_DATE` gives NaN. So does 31/01/2024, since a column would otherwise lose only days 1 to 12 of each month.
    """
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return _parse_date_to_seconds(str(value).strip()) if isinstance(value, str | datetime.date) else None
    return next((number / unit for unit in _UNITS_PER_SECOND if MIN_SECONDS <= number / unit < MAX_SECONDS), None)


def parse_date(text: str, is_day_first: bool = False) -> datetime.datetime:
    """Parses a date or a time of day in any common format. Raises ValueError or ArithmeticError for other text.

    The result is in UTC unless `text` has an offset. It has the default date's value for a field that `text` omits.
    """
    try:
        time = datetime.datetime.fromisoformat(text)
    except ValueError:
        if len(text) > _MAX_TIMESTAMP_CHARS or not _DATE_OR_TIME.search(text):
            raise
        # `tzinfos` ignores the abbreviation of a time zone, which dateutil would match against the machine's own.
        time = date_parser.parse(
            _ZONE_BEFORE_OFFSET.sub("", _ZONE_COMMENT.sub("", text)),
            default=_DEFAULT_DATE,
            dayfirst=is_day_first,
            tzinfos=lambda _, offset: offset,
        )
    return time.replace(tzinfo=time.tzinfo or datetime.UTC)


def _parse_date_to_seconds(text: str) -> float | None:
    if len(text) > _MAX_TIMESTAMP_CHARS:
        return None
    if not _FULL_YEAR.match(text) and NUMERIC_DATE.search(text):
        return math.nan
    # For its two formats, `email` is many times faster than dateutil. It would ignore the "PM" of another format.
    parse_full_date = email.utils.parsedate_to_datetime if _EMAIL_OR_TWITTER_DATE.fullmatch(text) else parse_date
    for parse in (parse_full_date, _parse_leading_day) if _FULL_YEAR.search(text) else ():
        with contextlib.suppress(ValueError, ArithmeticError):
            time = parse(text.removesuffix(" UTC"))  # BigQuery writes this suffix.
            time = time.replace(tzinfo=time.tzinfo or datetime.UTC).astimezone(datetime.UTC)
            return time.timestamp() if time.year > _DEFAULT_DATE.year else None  # Otherwise it is a placeholder.
    return None


def _parse_leading_day(text: str) -> datetime.datetime:
    """Ignores a time of day in an unknown format, as in "2024-01-31 9:30 America/Lima"."""
    return datetime.datetime.fromisoformat(text.split()[0])
