"""Removes quotations of earlier turns, which would bias a model toward copying its prompt. Others are kept."""

import re
from collections.abc import Sequence

from pipelines.sources.plain_text import filter_alphanumeric

_URL = re.compile(r"https?://\S+")
_PHRASE_BOUNDARY = re.compile(r"\.\s?\.+|…|\[[^\[\]]*\]|(?<=[.?!])\s")
_MIN_COPIED_CHARS = 20  # A shorter line, such as "else", may occur in both texts by chance.
_MAX_PHRASES = 200  # Bounds the run time, since every ancestor is searched for each phrase.


def normalize_for_matching(text: str) -> str:
    """Removes URLs, case, punctuation and whitespace, so that a quotation matches its source despite markup."""
    return filter_alphanumeric(_URL.sub("", text).casefold())


def remove_ancestor_quotes(quotation: str, ancestor_texts: Sequence[str], *, is_introduced: bool) -> str:
    """Returns the lines of `quotation` that are not copied from `ancestor_texts`.

    Lines are matched individually, because Markdown treats a reply directly below a quotation as part of it. An intact
    quotation gets quotation marks, unless it `is_introduced` by a colon, starts with punctuation or contains code.
    """
    lines = quotation.split("\n")
    if ancestor_texts and len(_PHRASE_BOUNDARY.split(quotation, _MAX_PHRASES)) + len(lines) <= _MAX_PHRASES:
        char_counts = [_count_copied_chars(line, ancestor_texts) for line in lines]
        total_chars = sum(length for _, length in char_counts)
        if total_chars and sum(copied_chars for copied_chars, _ in char_counts) == total_chars:
            return ""
        original_lines = [
            line
            for line, (copied_chars, length) in zip(lines, char_counts, strict=True)
            if copied_chars < max(_MIN_COPIED_CHARS, length / 2)
        ]
        if len(original_lines) < len(lines) and "```" not in quotation:
            return "\n".join(original_lines).strip()
    needs_quotation_marks = not is_introduced and quotation[:1].isalnum() and "```" not in quotation
    return f"“{quotation}”" if needs_quotation_marks else quotation


def _count_copied_chars(line: str, ancestor_texts: Sequence[str]) -> tuple[int, int]:
    """Returns the normalized length of the phrases of `line` that occur in `ancestor_texts`, and of all its phrases."""
    phrases = [normalize_for_matching(phrase) for phrase in _PHRASE_BOUNDARY.split(line)]
    copied_phrases = [phrase for phrase in phrases if any(phrase in text for text in ancestor_texts)]
    return sum(map(len, copied_phrases)), sum(map(len, phrases))
