"""Speeds up a search for a long regular expression that most texts do not match."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import re2

from pipelines.sources.kernels import match_pattern

_LOOKAROUND = re.compile(r"\(\?<?[=!](?:[^()]|\([^()]*\))*\)")
_UNSAFE_CHARACTER = r"[^\t\n\r -~‘’“”–—…]"  # One that \w or \s may match in Python but not in RE2.


def compile_prefiltered_search(pattern: str) -> Callable[[str], bool]:
    r"""Returns a predicate equivalent to `re.search`, with RE2 as a fast prefilter.

    RE2 has no lookarounds, so they are removed for the prefilter. Its `\w` is ASCII only, so other text bypasses it.
    `pattern` must not need `\s` to match a control character, nor `$` to match before a line break.
    """
    search, prefilter = re.compile(pattern).search, re2.Set.SearchSet()
    prefilter.Add(_LOOKAROUND.sub("", pattern))
    prefilter.Compile()
    return lambda text: bool((not text.isascii() or prefilter.Match(text.encode())) and search(text))


def search_lowercase(texts: pa.Array, pattern: str) -> np.ndarray:
    """Returns [texts]: whether `re.search` finds `pattern` in the lowercased text. Only candidates reach Python."""
    is_match = match_pattern(texts, f"{_UNSAFE_CHARACTER}|(?i:{_LOOKAROUND.sub('', pattern)})")
    search = re.compile(pattern).search
    is_match[is_match] = [bool(search(text.lower())) for text in texts.filter(is_match).to_pylist()]
    return is_match
