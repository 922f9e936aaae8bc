"""Flags that take a list of names, words or ids, inline or as @FILE."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from schemas.support.errors import UserError
from schemas.support.settings import setting
from schemas.text.decoding import decode_unicode


def declare_list_setting(help_text: str, normalize: Callable[[str], str] = str) -> Any:
    """Declares a `frozenset[str]` setting, whose items are stored as `normalize` returns them."""
    return setting(
        frozenset(),
        f"{help_text}; @FILE reads one item per line",
        metavar="ITEM",
        parse=lambda values: frozenset(map(normalize, expand_list_flag(values))),
    )


def expand_list_flag(values: Iterable[str]) -> list[str]:
    """Returns a flag's items, with each @FILE replaced by its lines."""
    items = []
    for value in values:
        if value.startswith("@"):
            items += decode_unicode(Path(value[1:]).expanduser().read_bytes(), value[1:]).splitlines()
        elif value.lower().endswith((".txt", ".csv")) or "," in value:
            # As a literal item it would match nothing, and the data that it should exclude would stay in the corpus.
            raise UserError(
                f"'{value}' is not a single item; separate items with spaces, and put @ before the name of a file"
            )
        else:
            items.append(value)
    return [item.strip() for item in items if item.strip()]


def normalize_name(name: str, prefix: str) -> str:
    """Normalizes a user or subreddit name for comparison: "/u/Ann" with `prefix` "u/" gives "ann"."""
    return name.lower().strip("/").removeprefix(prefix)


def redact_settings(settings: Any) -> dict[str, Any]:
    """Returns settings for a report, with each block list and exclusion list replaced by its length.

    Those lists may identify people who opted out.
    """
    values = vars(settings)
    return values | {name: len(value) for name, value in values.items() if name.startswith(("block_", "exclude_"))}
