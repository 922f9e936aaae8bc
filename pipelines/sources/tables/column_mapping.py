"""A table's row format, and which column supplies each field."""

import dataclasses
import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any, override

from pipelines.sources.cell_parsing import parse_objects
from pipelines.sources.tables.columns import (
    LABEL_FIELDS,
    MEDIA_FIELDS,
    NAME_CACHE_SIZE,
    ORDER_FIELDS,
    WEIGHT_FIELDS,
    Fields,
    get_column_names,
    match_columns,
    normalize_name,
)


class RowFormat(enum.Enum):
    PAIR = "one prompt and response per row"
    LIST = "one list of turns per row"
    TURN = "one turn per row"


_METADATA_FIELDS = ("id", "userid", "sheet", "community", "score", "accepted", "link", "licence", "credit", "createdat")
_COMMON_FIELDS = ("conversation", "system", "split", *LABEL_FIELDS, *WEIGHT_FIELDS, *MEDIA_FIELDS, *_METADATA_FIELDS)
_PAIR_FIELDS = ("prompt", "input", "context", "response", "rejected", "history", "speakers")
_TURN_FIELDS = ("text", "parent", "role", "speaker", "deleted", "toolcalls", "replies")
FIELDS_BY_FORMAT = {
    RowFormat.PAIR: (*_PAIR_FIELDS, *ORDER_FIELDS, *_COMMON_FIELDS),
    RowFormat.LIST: ("turns", "response", "rejected", *_COMMON_FIELDS),
    RowFormat.TURN: (*_TURN_FIELDS, *ORDER_FIELDS, *_COMMON_FIELDS),
}
_UNLOGGED_FIELDS = {"speakers", "replies", "toolcalls", *_METADATA_FIELDS}


@dataclasses.dataclass(frozen=True)
class ColumnMapping:
    row_format: RowFormat
    columns: Mapping[str, str]  # Column name by field.
    disabled_fields: frozenset[str] = frozenset()  # No column supplies these, whatever its name.
    serialized_fields: frozenset[str] = frozenset()  # Their strings are serialized messages, and not text.
    unused_text_columns: tuple[str, ...] = ()
    has_handles: bool = False  # The texts are tweets or similar posts, in which "@name" denotes a user.

    @property
    def needs_root_index(self) -> bool:
        """Whether a turn's conversation can be found only by following parent ids."""
        return "parent" in self.columns and "conversation" not in self.columns

    @functools.cached_property
    def _resolution_cache(self) -> dict[tuple[str, ...], list[tuple[str, str]]]:
        return {}

    def extract_fields(self, row: Mapping[str, Any]) -> Fields:
        column_names = get_column_names(row)
        if (columns := self._resolution_cache.get(column_names)) is None:
            if len(self._resolution_cache) > NAME_CACHE_SIZE:
                self._resolution_cache.clear()
            columns = self._resolution_cache[column_names] = list(self._resolve_columns(column_names).items())
        fields = {field: value for field, name in columns if (value := row[name]) is not None}
        for field in self.serialized_fields:
            if isinstance(cell := fields.get(field), str):
                fields[field] = parse_objects(cell) or cell
        return fields

    def _resolve_columns(self, column_names: Sequence[str]) -> dict[str, str]:
        """Adapts `columns` to one row, since a JSON row may have keys that the sampled rows lacked."""
        mapped_names = {normalize_name(name) for name in self.columns.values()}
        candidates = match_columns(tuple(name for name in column_names if normalize_name(name) not in mapped_names))
        extra_fields = (candidates.keys() & FIELDS_BY_FORMAT[self.row_format]) - self.disabled_fields
        return {field: candidates[field][0] for field in extra_fields} | find_columns(self.columns, column_names)

    @override
    def __str__(self) -> str:
        entries = (f"{field} from {name!r}" for field, name in self.columns.items() if field not in _UNLOGGED_FIELDS)
        return f"{self.row_format.value}: {', '.join(entries)}"


def find_columns(requested_columns: Mapping[str, str], column_names: Sequence[str]) -> dict[str, str]:
    """Returns the `requested_columns` that exist, as `column_names` has them. Case and punctuation are ignored."""
    names = {normalize_name(name): name for name in reversed(column_names)}
    return {field: names[key] for field, name in requested_columns.items() if (key := normalize_name(name)) in names}
