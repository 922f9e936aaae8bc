"""Formats corpus text for a terminal."""

import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def format_fields(*fields: tuple[str, str]) -> str:
    """Aligns each (label, text). Control characters are escaped, so that text cannot inject terminal commands."""
    return "\n".join(
        f"  {'' if index else label + ':':<10}{_CONTROL_CHARACTER.sub(_escape_match, line.expandtabs(4))}".rstrip()
        for label, text in fields
        for index, line in enumerate(text.split("\n"))
    )


def _escape_match(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
