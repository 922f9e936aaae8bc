"""PII masking: replaces secrets, payment details and contact details with placeholders.

Each category is a table of `Rule`s. They run in the order of `_RULES`, so that a password in a URL is not matched as
the start of an email address, nor part of a card number as a phone number. `policy` decides which of the matches
a job keeps.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import re2

from pipelines.mining.masking import addresses, credentials, payments, phones

_RULES = (*credentials.RULES, *payments.RULES, *addresses.RULES, *phones.RULES)
_CONTEXT_CHARS = 80

# Full-width forms (except common Chinese punctuation), and Arabic, Persian, Indic and Thai digits.
_ASCII_TRANSLATION = {
    code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F) if chr(code) not in "！（），：；？"
} | {code: str(unicodedata.decimal(chr(code))) for code in range(0x660, 0xE5A) if chr(code).isdecimal()}
_TRANSLATABLE = re.compile(f"[{''.join(map(chr, _ASCII_TRANSLATION))}]")

# An RE2 pattern that matches every text that `mask_pii` would change.
MASKING_PREFILTER = "|".join([_TRANSLATABLE.pattern, *dict.fromkeys(rule.prefilter for rule in _RULES)])
# Matches all prefilters in one pass; `re` would need one pass for each.
_PREFILTERS = re2.Set.SearchSet()
for _rule in _RULES:
    _PREFILTERS.Add(_rule.prefilter)
_PREFILTERS.Compile()


class PiiMatch(NamedTuple):
    start: int
    end: int
    placeholder: str

    @property
    def kind(self) -> str:
        return self.placeholder.strip("<>")

    def get_context(self, text: str) -> tuple[str, str]:
        """Returns the text just before and just after the match."""
        return text[max(0, self.start - _CONTEXT_CHARS) : self.start], text[self.end : self.end + _CONTEXT_CHARS]


def mask_pii(text: str, has_handles: bool = False) -> str:
    """Replaces all PII and leaves the rest of `text` unchanged."""
    return replace_pii(text, find_pii(text, has_handles))


def find_pii(text: str, has_handles: bool = False) -> list[PiiMatch]:
    """Returns disjoint matches, in order. Each rule sees the earlier rules' placeholders. Runs in linear time.

    Args:
        has_handles: Whether `@name` denotes a user. In most text it is code, such as a decorator.
    """
    masked_text = text = to_ascii_forms(text)
    matches: list[PiiMatch] = []
    rules = [_RULES[index] for index in sorted(_PREFILTERS.Match(text.encode(errors="replace")) or ())]
    for rule in [*rules, addresses.HANDLE_RULE] if has_handles else rules:
        if spans := list(rule.find_spans(masked_text)):
            matches = _merge_spans(matches, spans, rule.placeholder)
            masked_text = replace_pii(text, matches)
    return matches


def replace_pii(text: str, matches: Sequence[PiiMatch]) -> str:
    pieces: list[str] = []
    offset = 0
    for start, end, placeholder in matches:
        pieces += text[offset:start], placeholder
        offset = end
    return "".join(pieces) + text[offset:]


def to_ascii_forms(text: str) -> str:
    """Converts full-width forms and other scripts' digits. Every character keeps its offset."""
    return text.translate(_ASCII_TRANSLATION) if _TRANSLATABLE.search(text) else text


def _merge_spans(matches: list[PiiMatch], spans: list[tuple[int, int]], placeholder: str) -> list[PiiMatch]:
    """Adds `spans`, which are offsets into the text with `matches` replaced. Overlapping matches become one."""
    shifts = [0, *accumulate(match.end - match.start - len(match.placeholder) for match in matches)]
    masked_ends = [match.end - shift for match, shift in zip(matches, shifts[1:], strict=True)]

    def to_original_offset(offset: int) -> int:
        return offset + shifts[bisect_right(masked_ends, offset)]

    new_matches = [PiiMatch(to_original_offset(start), to_original_offset(end), placeholder) for start, end in spans]
    merged: list[PiiMatch] = []
    for match in sorted(matches + new_matches):
        if merged and match.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(match.end, merged[-1].end))
        else:
            merged.append(match)
    return merged
