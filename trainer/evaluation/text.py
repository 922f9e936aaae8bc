"""Text pairs, and the word tokenization that all word-level metrics except BLEU use."""

import re
import string
from collections.abc import Iterable
from typing import NamedTuple

from schemas.text import conversation

_WORD_PATTERN = re.compile(r"\w+(?:'\w+)*")


class Pair(NamedTuple):
    prompt: str  # includes earlier turns if the shards have a history
    response: str
    system: str = ""  # the pair's own system prompt; "" selects the model's default
    source: str = ""  # the name of its input directory, in shards that mix several
    expected: tuple[str, ...] = ()  # A correct reply contains one of these phrases.

    def strip_history(self) -> "Pair":
        """Keeps only the last turn and the response."""
        return Pair(conversation.get_last_turn(self.prompt), self.response)


def split_words(text: str) -> list[str]:
    """Case-folds `text` and drops punctuation: "Don’t, DON'T!" gives ["don't", "don't"]."""
    return _WORD_PATTERN.findall(_normalize_text(text))


def contains_any(text: str, phrases: Iterable[str]) -> bool:
    """Whether `text` has one of `phrases`, ignoring case and spacing. "15" is not found in "150", "1.15" or "6:15"."""
    text = _normalize_text(text)
    return any(re.search(_build_phrase_pattern(_normalize_text(phrase)), text) for phrase in phrases)


def _build_phrase_pattern(phrase: str) -> str:
    """A number may have a unit, as in "5pm". Only ASCII letters need a boundary, since some scripts lack spaces."""
    start = r"(?<!\d)(?<!\d[.,:])" if phrase[0].isdigit() else "(?<![a-z])" * (phrase[0] in string.ascii_letters)
    end = r"(?!\d|[.,:](?!00\b)\d)" if phrase[-1].isdigit() else "(?![a-z])" * (phrase[-1] in string.ascii_letters)
    return start + re.escape(phrase) + end


def _normalize_text(text: str) -> str:
    return " ".join(text.casefold().replace("’", "'").split())
