"""Classifies the column names of a user's spreadsheet. Every pattern matches the output of `normalize_header`."""

import re
from collections.abc import Iterable, Sequence

_QUALIFIERS = r"(?:(?:the|my|your|user|human|people|model|system|reference|gold)(?: s)? )*"
_REPLY_NOUN = r"(?:reply|replies|(?:response|answer|output|completion)s?)(?: text)?"

PROMPT = re.compile(rf"{_QUALIFIERS}(?:prompt|question|context|input)s?(?: text)?")
REPLY = re.compile(_REPLY_NOUN)
QUALIFIED_REPLY = re.compile(_QUALIFIERS + _REPLY_NOUN)
GENERIC = re.compile(r"texts?|messages?|utterances?|humans?|people")
ANY_REPLY = re.compile(rf".*\b{_REPLY_NOUN}\b.*|humans?|people")  # such as "Ann's reply" or "Response 2"
NOTES = re.compile(r"notes?|comments?|remarks?")

_STATEMENT_ENDINGS = (".", "!", "…", "。", "！")
_QUESTION_ENDINGS = ("?", "？")
_MAX_HEADER_WORDS = 8
_MIN_COMMON_STYLE_FRACTION = 0.25


def normalize_header(cell: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", cell.casefold()))


def compile_system_pattern(system_names: Iterable[str]) -> re.Pattern[str]:
    """For the system `people`, matches "People", "People's reply" and "Reply from people"."""
    names = "|".join(re.escape(normalize_header(name)) or "(?!)" for name in system_names)
    return re.compile(rf"(?:the )?(?:{names})(?:(?: s)? {_REPLY_NOUN})?|{_REPLY_NOUN} (?:by |from |of )?(?:{names})")


def is_unambiguous_reply(cell: str) -> bool:
    """Returns False for what a sheet's header may be: a short label, a form's question, or a request for a reply."""
    is_statement = cell.endswith(_STATEMENT_ENDINGS) or len(cell.split()) > _MAX_HEADER_WORDS
    return is_statement and not cell.endswith(_QUESTION_ENDINGS) and not ANY_REPLY.fullmatch(normalize_header(cell))


def is_possible_header(first_cell: str, other_cells: Sequence[str]) -> bool:
    """Returns whether `first_cell` is a short label in a style that few of `other_cells` have."""
    if first_cell.endswith(_STATEMENT_ENDINGS + _QUESTION_ENDINGS) or len(first_cell.split()) > _MAX_HEADER_WORDS:
        return False
    return len(other_cells) > 1 and any(
        has_style(first_cell) and sum(map(has_style, other_cells)) < _MIN_COMMON_STYLE_FRACTION * len(other_cells)
        for has_style in (_is_unpunctuated, _is_capitalized)
    )


def _is_unpunctuated(cell: str) -> bool:
    return cell[-1].isalnum() or cell.endswith((":", ")"))


def _is_capitalized(cell: str) -> bool:
    return cell[0].isupper()
