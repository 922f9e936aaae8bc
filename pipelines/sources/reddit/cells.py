"""Parses Reddit's ids, scores, times and flags, whose types vary between dump years and export tools."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources import timestamps
from pipelines.sources.cell_parsing import is_empty, parse_bool
from pipelines.sources.kernels import remove_prefix, replace_rows, to_mask

# The type prefixes of a fullname. Without them, the ids of a comment and a submission can collide.
COMMENT_PREFIX, POST_PREFIX = "t1_", "t3_"

_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[,.\s](?=\d{3}\b)")  # Scores are integers, so 1.234 is not a fraction.
_MAX_SCORE = 1 << 63
# A spreadsheet's serial date counts days. These are 1970-01-01, 2005-01-01 and 2080-01-01.
_UNIX_EPOCH_SERIAL, _MIN_SERIAL, _MAX_SERIAL = 25_569, 38_353, 65_746
_SECONDS_PER_DAY = 86_400


def parse_ids(values: Sequence[Any], prefix: str) -> pa.Array:
    return remove_prefix(_convert_values(values, pa.string(), str), prefix)


def parse_parent_ids(values: Sequence[Any], post_ids: pa.Array) -> pa.Array:
    """Returns a comment's id without its prefix, and a submission's id with it."""
    parent_ids = _convert_values(values, pa.string(), lambda value: str(value or ""))
    is_bare = ~to_mask(pc.match_like(parent_ids, r"__\_%"))  # Not a fullname, such as "t1_abc".
    bare_ids = map(_parse_bare_id, parent_ids.filter(is_bare).to_pylist(), post_ids.filter(is_bare).to_pylist())
    return replace_rows(remove_prefix(parent_ids, COMMENT_PREFIX), is_bare, list(bare_ids))


def parse_scores(values: Sequence[Any]) -> pa.Array:
    return _convert_values(values, pa.int64(), _parse_score)


def parse_timestamps(values: Sequence[Any]) -> pa.Array:
    """Returns Unix seconds, NaN for an ambiguous date, or null for a value that is not a time, such as a Boolean."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        seconds = np.fromiter(values, float, len(values))
        is_unix_seconds = (seconds >= timestamps.MIN_SECONDS) & (seconds < timestamps.MAX_SECONDS)
        if not (seconds[~is_unix_seconds] >= _MIN_SERIAL).any():
            return pa.array(seconds, mask=~is_unix_seconds)
    return pa.array(map(_parse_timestamp, values), pa.float64())


def is_flag_set(value: Any) -> bool:
    """False only for a null, such as R's "NA", or a negative Boolean. An unknown value may mark unsafe content."""
    return not is_empty(value) and parse_bool(value) is not False


def _convert_values(values: Sequence[Any], value_type: pa.DataType, parse: Callable[[Any], Any]) -> pa.Array:
    """Calls `parse` only if some value is not of `value_type`."""
    try:
        return pa.array(values, value_type)
    except (pa.ArrowException, OverflowError):
        return pa.array(map(parse, values), value_type)


def _parse_bare_id(value: str | None, post_id: str) -> str:
    """Some dumps store a parent's id as a decimal number without its type prefix, and some store null for the post."""
    parent_id = (value or post_id).removesuffix(".0")
    if parent_id != post_id and parent_id.isascii() and parent_id.isdigit() and len(parent_id) < 20:
        parent_id = np.base_repr(int(parent_id), 36).lower()
    return POST_PREFIX + parent_id if parent_id == post_id else parent_id


def _parse_score(value: Any) -> int | None:
    if isinstance(value, str):
        value = _THOUSANDS_SEPARATOR.sub("", value).replace("\N{MINUS SIGN}", "-")
    try:
        score = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return int(score) if abs(score) < _MAX_SCORE else None


def _parse_timestamp(value: Any) -> float | None:
    if (seconds := timestamps.parse_timestamp(value)) is None:
        with contextlib.suppress(ValueError):
            if _MIN_SERIAL <= (serial := float(str(value).replace(",", "."))) < _MAX_SERIAL:
                return round((serial - _UNIX_EPOCH_SERIAL) * _SECONDS_PER_DAY)
    return seconds
