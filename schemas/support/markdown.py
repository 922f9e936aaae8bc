"""Markdown escaping for user-supplied text in dataset cards and model cards."""

import re

from schemas.support.errors import to_single_line


def format_code_span(text: str) -> str:
    """Returns `text` as a one-line code span, delimited by more backticks than any run in `text`."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{to_single_line(text)}{padding}{fence}"
