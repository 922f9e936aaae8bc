"""Formats tables and untrusted text for a terminal."""

import re
import sys
from collections.abc import Sequence

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029]")
# Control characters, line separators, bidirectional overrides, and the surrogates of an undecodable file name.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def print_note(message: str) -> None:
    """Prints one line to stderr. `message` may contain untrusted text, such as a file name."""
    print(f"note: {escape_line(message)}", file=sys.stderr)


def escape_line(text: str) -> str:
    """Replaces each character that could control the terminal or end the line with its Python escape sequence."""
    return _UNSAFE_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_table(rows: Sequence[Sequence[str | int]], text_column_count: int = 1) -> str:
    """Left-aligns the first `text_column_count` columns, and right-aligns the remaining, numeric ones."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else sanitize_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    row_format = "  ".join(
        f"{{:{'<' if index < text_column_count else '>'}{width or 1}}}" for index, width in enumerate(widths)
    )
    return "\n".join(row_format.format(*row) for row in cells)


def sanitize_text(text: str) -> str:
    """Expands tabs, and replaces every control character except the newline with a space."""
    return _CONTROL_CHARACTER.sub(" ", text.expandtabs(4))
