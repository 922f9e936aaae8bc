"""Vectorized operations on columns of strings.

Arrow's regular expressions (RE2) are many times faster than Python's, so they select the rows that need Python.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import re2

_MAX_TEXTS_FOR_PYTHON_LOOP = 20_000  # With more, the calls cost more than building a large automaton again.


def to_mask(flags: pa.Array) -> np.ndarray:
    """Converts Booleans to NumPy. A null gives False."""
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def match_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Returns [texts]: whether the text contains a match of the RE2 `pattern`."""
    return to_mask(pc.match_substring_regex(texts, pattern))


def match_large_pattern(texts: pa.Array, pattern: str) -> np.ndarray:
    """Like `match_pattern`, but reuses the automaton. Arrow rebuilds it in each call, which is slow if it is large."""
    if len(texts) > _MAX_TEXTS_FOR_PYTHON_LOOP:
        return match_pattern(texts, pattern)
    match = _compile_pattern(pattern).Match
    encoded_texts = texts.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    return np.array([text is not None and match(text) is not None for text in encoded_texts], bool)


@functools.cache
def _compile_pattern(pattern: str) -> re2.Set:
    patterns = re2.Set.SearchSet()  # Unlike `re2.search`, a set does not locate its match.
    patterns.Add(pattern)
    patterns.Compile()
    return patterns


def map_matches(texts: pa.Array, pattern: str, function: Callable[[str], str | None]) -> pa.Array:
    """Applies `function` to the texts that match the RE2 `pattern`, and keeps the others."""
    if texts.null_count == len(texts) or not (is_match := match_pattern(texts, pattern)).any():
        return texts
    return replace_rows(texts, is_match, list(map(function, texts.filter(is_match).to_pylist())))


def map_distinct(values: pa.Array, function: Callable[[Any], Any], result_type: pa.DataType) -> pa.Array:
    """Calls `function` once for each distinct value. A null stays null."""
    encoded = values.dictionary_encode()
    return pa.array(map(function, encoded.dictionary.to_pylist()), result_type).take(encoded.indices)


def enumerate_rows(mask: np.ndarray, *columns: pa.Array) -> Iterator[tuple[Any, ...]]:
    """Yields the index of each row in `mask`, followed by its values in `columns`."""
    rows = np.flatnonzero(mask)
    return zip(rows.tolist(), *(column.take(rows).to_pylist() for column in columns), strict=True)


def replace_rows(values: pa.Array, mask: np.ndarray, replacements: Sequence[Any] | pa.Array) -> pa.Array:
    """`replacements` has one value for each True in `mask`."""
    if not len(replacements):
        return values
    indices = np.arange(len(values))  # `take` is several times faster than `pc.replace_with_mask`.
    indices[mask] = len(values) + np.arange(len(replacements))
    return pa.concat_arrays([values, pa.array(replacements, values.type)]).take(indices)


def label_rows(mask: np.ndarray, label: str) -> pa.Array:
    """Returns `label` where `mask` is True, and null elsewhere. `pc.coalesce` then selects each row's first label."""
    return pa.array([label]).take(pa.array(np.zeros(len(mask), np.int8), mask=~mask))


def nullify_empty(texts: pa.Array) -> pa.Array:
    is_empty = to_mask(pc.equal(texts, ""))
    return pc.if_else(is_empty, None, texts) if is_empty.any() else texts


def remove_prefix(texts: pa.Array, prefix: str) -> pa.Array:
    """A vectorized `str.removeprefix`."""
    if not pc.any(has_prefix := pc.starts_with(texts, prefix)).as_py():
        return texts
    return pc.if_else(has_prefix, pc.utf8_replace_slice(texts, 0, len(prefix), ""), texts)


def get_attributes(objects: Sequence[Any], name: str) -> list[Any]:
    return list(map(operator.attrgetter(name), objects))
