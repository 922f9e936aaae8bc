"""Parses a cell's value, however the file format, pandas or a spreadsheet serialized it."""

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from pipelines.sources.plain_text import remove_surrogates

MAX_TURNS_PER_ROW = 20_000

# pandas writes a column of ids as floats if one is missing, and a spreadsheet rounds a long id to scientific notation.
_FLOAT_ID = re.compile(r"(?P<integer>-?[0-9]+)[.,]0|[0-9][.,][0-9]+[eE]\+?[0-9][0-9]")
_NULL_STRINGS = frozenset({"", "nan", "none", "null", "na", "n/a", "<na>", "\\n"})
_EMPTY_STRINGS = _NULL_STRINGS | {"[]", "{}", "0", "false", "no"}
# A spreadsheet writes Booleans in the user's language.
_TRUE_WORDS = ("true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE_WORDS = ("false", "no", "falsch", "faux", "falso", "onwaar")
_BOOLEANS = dict.fromkeys((*_TRUE_WORDS, "t", "y", "1"), True) | dict.fromkeys((*_FALSE_WORDS, "f", "n", "0"), False)
_NEGATIVE_LABELS = {
    *_FALSE_WORDS,
    *("bad", "poor", "negative", "rejected", "undesirable", "unhelpful", "nothelpful", "incorrect", "wrong"),
    *("thumbsdown", "down", "downvote", "dislike", "disliked", "👎"),
}
_ZERO = re.compile(r"-?0+([.,]0*)?([eE][+-]?[0-9]+)?")
_REPR_TOKEN = re.compile(r"""'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+"|dtype=\w+|array\(|[\w.+-]+|\S""")
_MAX_REPR_TOKENS = 20 * MAX_TURNS_PER_ROW
_JSON_LITERALS = {"None": "null", "True": "true", "False": "false", "nan": "null"}


class MalformedRowError(ValueError):
    """The row is counted as broken. The message goes into the report, so it must not quote the row."""


def parse_text(cell: Any) -> str:
    if type(cell) is str:
        return remove_surrogates(cell)
    if cell is None or cell != cell:  # pandas writes NaN for a missing value.
        return ""
    if isinstance(cell, list | dict):
        raise MalformedRowError("a list or an object where text is expected")
    if isinstance(cell, bool):
        return json.dumps(cell)
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def parse_identifier(cell: Any) -> str | None:
    """Parses an id or a name, so that 3, 3.0 and "3" are equal. Returns None for a null such as "N/A"."""
    if cell is None:
        return None
    if type(cell) is str and cell.isdigit():
        return cell
    text = parse_text(cell.hex() if isinstance(cell, bytes) else cell).strip()
    if float_match := _FLOAT_ID.fullmatch(text):
        if not float_match["integer"]:
            raise MalformedRowError("an id that was rounded to a float; export the ids again, as text")
        return float_match["integer"]
    return None if text.lower() in _NULL_STRINGS else text


def parse_bool(cell: Any) -> bool | None:
    return _BOOLEANS.get(parse_text(cell).strip().lower().removesuffix(".0"))


def parse_int(cell: Any) -> int | None:
    """Returns None for a fraction, such as a rating of 0.8, which is not a vote count."""
    match = re.fullmatch(r"(-?[0-9]{1,18})([.,]0)?", str(cell).strip())
    return int(match[1]) if match else None


def parse_float(cell: Any) -> float | None:
    """Parses a number with a decimal point or comma. Returns None for "1,234", whose comma may group thousands."""
    text = str(cell).strip()
    is_number = re.fullmatch(r"(?!-?[1-9][0-9]{0,2},[0-9]{3}$)-?([0-9]*[.,])?[0-9]+([eE][+-]?[0-9]+)?", text)
    return float(text.replace(",", ".")) if is_number else None


def is_zero_or_false(cell: Any) -> bool:
    return bool(_ZERO.fullmatch(str(cell).strip())) or parse_bool(str(cell)) is False


def is_negative_label(field: str, cell: Any) -> bool:
    """Values that may be a class do not count: 0, and "negative" in the field `label`, where it is a sentiment."""
    value = re.sub(r"[\s_-]", "", str(cell).lower())
    return value in _NEGATIVE_LABELS and (field, value) != ("label", "negative")


def is_empty(cell: Any) -> bool:
    return not cell or cell != cell or (isinstance(cell, str) and cell.strip().lower() in _EMPTY_STRINGS)


def parse_list(cell: Any) -> list[Any]:
    """Parses a list, which a CSV stores as JSON or as a Python or NumPy repr. A scalar gives a list of one item."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        cell = _parse_json_or_repr(cell)
    if isinstance(cell, list):
        check_turn_count(len(cell))
        return cell
    return [] if cell is None or cell != cell or cell == "" else [cell]


def parse_objects(cell: Any) -> list[dict[str, Any]]:
    """Returns the objects in a cell, if any: a "replies" column may instead contain ids or a count."""
    if isinstance(cell, str) and not cell.startswith(("{", "[{")):
        return []
    return [item for item in parse_list(cell) if isinstance(item, dict)]


def check_turn_count(turn_count: int) -> None:
    if turn_count > MAX_TURNS_PER_ROW:
        raise MalformedRowError(f"more than the limit of {MAX_TURNS_PER_ROW:,} turns")


def _parse_json_or_repr(text: str) -> Any:
    try:
        try:
            return json.loads(text, parse_float=str)
        except ValueError:
            return json.loads(_convert_repr_to_json(text), parse_float=str)
    except (ValueError, RecursionError):
        raise MalformedRowError("a list that is neither JSON nor a Python literal") from None


def _convert_repr_to_json(text: str) -> str:
    """NumPy's repr has no commas between items, so `ast.literal_eval` would concatenate ['a' 'b'] into ['ab']."""
    json_tokens: list[str] = []
    previous_token = "["
    with warnings.catch_warnings(action="ignore"):  # The "unicode_escape" codec warns of unknown escapes.
        for token in _tokenize_repr(text):
            if len(token) > 1 and token[0] in "'\"":
                token = json.dumps(token[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape"))
            elif token in "'\"" or len(json_tokens) > _MAX_REPR_TOKENS:
                raise ValueError
            if previous_token not in "[{:" and token not in "]}:":
                json_tokens.append(",")
            json_tokens.append(previous_token := _JSON_LITERALS.get(token, token))
    return "".join(json_tokens)


def _tokenize_repr(text: str) -> Iterator[str]:
    """Omits commas and the wrapper `array(..., dtype=object)`, and converts a tuple's parentheses to brackets."""
    open_parentheses = []
    for match in _REPR_TOKEN.finditer(text):
        token = match[0]
        if token.endswith("("):
            open_parentheses.append(token)
        is_wrapper = token == "array(" or (token == ")" and open_parentheses and open_parentheses.pop() == "array(")
        if not is_wrapper and not token.startswith((",", "dtype=")):
            yield {"(": "[", ")": "]"}.get(token, token)
