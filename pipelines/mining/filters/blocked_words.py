"""Drops texts that contain a word or phrase from --block_words."""

import functools
import re

import numpy as np
import pyarrow as pa

from pipelines.mining.filters.base import DropMasks, TextFilter
from pipelines.mining.settings import MiningSettings

# A word character, except in scripts that do not separate words with spaces: Thai, Lao, kana and Han.
_WORD_CHARACTER = "[^\\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]"


def filter_batch(texts: pa.Array, settings: MiningSettings) -> DropMasks:
    if settings.block_words:
        search = _compile_word_pattern(settings.block_words).search
        normalized = (" ".join(text.lower().replace("’", "'").split()) for text in texts.to_pylist())
        yield "blocked_word", np.array([bool(search(text)) for text in normalized])


@functools.lru_cache(maxsize=1)
def _compile_word_pattern(words: frozenset[str]) -> re.Pattern[str]:
    """Returns a pattern that matches any of `words` as a whole word: "ass" does not match in "class"."""
    suffixes_by_initial: dict[str, list[str]] = {}
    for word in sorted(word.replace("’", "'") for word in words):
        suffixes_by_initial.setdefault(word[0], []).append(re.escape(word[1:]))
    branches = (f"{re.escape(initial)}(?:{'|'.join(suffixes)})" for initial, suffixes in suffixes_by_initial.items())
    return re.compile(f"(?<!{_WORD_CHARACTER})(?:{'|'.join(branches)})(?!{_WORD_CHARACTER})")


FILTER = TextFilter(filter_batch, reasons=("blocked_word",))
