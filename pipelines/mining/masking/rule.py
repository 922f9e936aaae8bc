"""A masking rule: a pattern and a validator for one format of one type of PII."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_CONTEXT_CHARS = 48


class Candidate(NamedTuple):
    text: str
    before: str
    after: str
    match: re.Match[str]


class Rule:
    """Patterns start at a word boundary and use bounded or possessive quantifiers, so matching takes linear time.

    Args:
        placeholder: The replacement text.
        prefilter: An RE2 pattern. The rule runs only on texts that match it.
        pattern: A verbose regex. The candidate is its group `value`, or else the whole match. Word characters are
            ASCII only, because Chinese and Japanese put no spaces around a number or an address.
        validate: Rejects false positives.
        grouped: The value is written in groups, so a match may include following words or numbers. If validation
            fails, it is retried without the last group.
    """

    def __init__(
        self,
        placeholder: str,
        prefilter: str,
        pattern: str,
        validate: Callable[[Candidate], object] = lambda _: True,
        *,
        grouped: bool = False,
    ) -> None:
        self.placeholder, self.prefilter, self._validate, self._grouped = placeholder, prefilter, validate, grouped
        self._pattern = re.compile(pattern, re.ASCII | re.VERBOSE)

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for match in self._pattern.finditer(text):
            start, end = match.span(self._pattern.groupindex.get("value", 0))
            before = text[max(0, start - _CONTEXT_CHARS) : start]
            while end > start:
                if self._validate(Candidate(text[start:end], before, text[end : end + _CONTEXT_CHARS], match)):
                    yield start, end
                    break
                end = start + len(text[start:end].rpartition(" ")[0].rstrip(" -/")) if self._grouped else start


def compile_verbose(pattern: str) -> re.Pattern[str]:
    """Compiles a verbose, case-insensitive pattern for a candidate's text or context."""
    return re.compile(pattern, re.ASCII | re.VERBOSE | re.IGNORECASE)


def extract_digits(text: str) -> str:
    return re.sub(r"[^0-9]", "", text)
