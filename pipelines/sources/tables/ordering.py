"""Sorts the rows of a conversation by turn number, then by timestamp, then by index."""

import contextlib
import math
import re
from collections.abc import Sequence

from pipelines.sources.cell_parsing import parse_text
from pipelines.sources.tables.columns import ORDER_FIELDS, Fields
from pipelines.sources.timestamps import NUMERIC_DATE, parse_date

type RowOrder = tuple[str, ...]  # A row's turn number, timestamp and index as written, or () if it has none.
type SortKey = tuple[float, ...]

_CLOCK_TIME = re.compile(r"\d\d?:\d\d(:[\d.]+)? ?([ap]m)?", re.IGNORECASE)
_MAX_CLOCK_SPAN_SECONDS = 12 * 3600  # Times without dates that are further apart probably span midnight.


def extract_order(fields: Fields) -> RowOrder:
    number, timestamp, date, index = (parse_text(fields.get(field)).strip() for field in ORDER_FIELDS)
    time = f"{date} {timestamp}".strip() if _CLOCK_TIME.fullmatch(timestamp) else timestamp or date
    return (number, time, index) if number or time or index else ()


def compute_sort_keys(orders: Sequence[RowOrder]) -> list[SortKey] | None:
    """Returns a key for each row, or None if the order depends on a value that is missing, invalid or ambiguous."""
    if not all(orders):
        return None if any(orders) else [()] * len(orders)
    columns = [_parse_column(values) for values in zip(*orders, strict=True) if len(set(values)) > 1]
    sort_keys = list(zip(*filter(None, columns), strict=True)) or [()] * len(orders)
    return sort_keys if None not in columns or len(set(sort_keys)) == len(orders) else None


def _parse_column(values: Sequence[str]) -> list[float] | None:
    """Dates such as 01/02/2024 are usable if only one reading is valid, or if both give the same order."""
    dates = [match for value in values if (match := NUMERIC_DATE.search(value))]
    readings = [
        [_parse_value(value, is_day_first=month_group == 2) for value in values]
        for month_group in ((1, 2) if dates else (1,))
        if all(int(date[month_group]) <= 12 for date in dates)
    ]
    if not all(math.isfinite(number) for numbers in readings for number in numbers):
        return None
    if len({tuple(sorted(range(len(values)), key=numbers.__getitem__)) for numbers in readings}) != 1:
        return None
    numbers = readings[0]
    spans_midnight = all(map(_CLOCK_TIME.fullmatch, values)) and max(numbers) - min(numbers) > _MAX_CLOCK_SPAN_SECONDS
    return None if spans_midnight else numbers


def _parse_value(text: str, is_day_first: bool) -> float:
    """Parses a number or a timestamp, which is in UTC unless it has an offset. Anything else gives NaN."""
    with contextlib.suppress(ValueError):
        return float(text.replace(",", "."))
    with contextlib.suppress(ValueError, ArithmeticError):
        return parse_date(text, is_day_first).timestamp()
    return math.nan
