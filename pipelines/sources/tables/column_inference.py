"""Infers a table's `ColumnMapping` from its column names and its first rows."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pipelines.sources.cell_parsing import MalformedRowError, parse_objects
from pipelines.sources.csv_rows import MAX_COLUMNS
from pipelines.sources.tables.column_mapping import FIELDS_BY_FORMAT, ColumnMapping, RowFormat, find_columns
from pipelines.sources.tables.columns import (
    ORDER_FIELDS,
    TEXT_FIELDS,
    get_column_names,
    is_unambiguous_prompt,
    match_columns,
    may_be_header,
    normalize_name,
)
from pipelines.sources.tables.content import parse_messages
from pipelines.sources.tables.splits import find_split
from schemas.support.errors import UserError

type _Samples = Mapping[str, list[Any]]  # Each column's non-empty cells in the first rows.

_COLUMN_FLAGS_HINT = (
    "name them with --prompt_column and --response_column, or --turns_column, or --text_column with --parent_column "
    "or --conversation_column"
)
_MAX_LISTED_COLUMNS, _MAX_PREVIEW_CHARS = 30, 40
_POSSIBLE_SPLIT_COLUMNS = {"set", "subset", "partition", "dataset", "fold", "usage"}
_WORD = re.compile(r"(?!(?i:true|false)$).*?[^\W\d_]{2}", re.DOTALL)  # Not a Boolean, a number or an ISO 8601 date.
_TWITTER_COLUMN = re.compile("tweet|screenname|inreplytostatus")
_LEADING_HANDLE = re.compile(r"""(?:^|(?:: |\[)["'])\.?@(\w+)[,:]? """)  # At the start of a text, or of a nested one.
_ID_COLUMN = re.compile(r"(?:\b|_)(?i:ids?)$|[a-z]Ids?$")


class _AmbiguousColumnsError(Exception):
    """Its arguments are the cause, and a hint at the fix."""


def infer_column_mapping(rows: Iterable[Mapping[str, Any]], overrides: Mapping[str, str], path: str) -> ColumnMapping:
    """Infers the mapping from a table's first `rows`, or raises a UserError that lists its columns.

    Args:
        overrides: The column of each field that has a `--*_column` flag.
    """
    samples: dict[str, list[Any]] = {}
    for row in rows:
        for name, cell in itertools.islice(row.items(), MAX_COLUMNS):
            samples.setdefault(name, []).extend([] if cell in (None, "", []) or cell != cell else [cell])
    try:
        return _build_mapping(samples, _resolve_overrides(samples, overrides))
    except _AmbiguousColumnsError as error:
        cause, hint = error.args
        labels = [repr(name[:_MAX_PREVIEW_CHARS]) for name in samples]
        if _is_headerless(samples):
            labels = [f"{name} ({_preview_column(cells)!r})" for name, cells in samples.items()]
            hint += ", by number if the first row is not a header"
        column_list = ", ".join(labels[:_MAX_LISTED_COLUMNS]) + (", ..." if len(labels) > _MAX_LISTED_COLUMNS else "")
        raise UserError(f"{path} {cause}; its columns are {column_list or 'none'}; {hint}") from None


def _preview_column(cells: list[Any]) -> str:
    return str(cells[0]).strip()[:_MAX_PREVIEW_CHARS] if cells else ""


def _is_headerless(samples: _Samples) -> bool:
    return next(iter(samples), None) == "1"


def _resolve_overrides(samples: _Samples, overrides: Mapping[str, str]) -> dict[str, str]:
    """Returns `overrides` with the table's exact column names. Two headerless columns default to a pair."""
    first_row = list(map(_preview_column, samples.values())) if _is_headerless(samples) else []
    if first_row and not overrides:
        if len(first_row) != 2 or may_be_header(first_row):
            raise _AmbiguousColumnsError("has no header with recognized column names", _COLUMN_FLAGS_HINT)
        return dict(zip(("prompt", "response"), samples, strict=True))
    columns = find_columns(overrides, list(samples))
    if unresolved_names := [name for field, name in overrides.items() if field not in columns]:
        # A header that lacks one requested name is read as data, so the other names are unresolved too.
        header = set(map(normalize_name, first_row))
        missing_names = [name for name in unresolved_names if normalize_name(name) not in header]
        cause = f"has no column {missing_names[0]!r}" if missing_names else "needs more --*_column flags"
        raise _AmbiguousColumnsError(cause, _COLUMN_FLAGS_HINT)
    return columns


def _build_mapping(samples: _Samples, overrides: Mapping[str, str]) -> ColumnMapping:
    candidates = match_columns(tuple(name for name in samples if name not in overrides.values()))
    candidates = _disambiguate(candidates | {field: [name] for field, name in overrides.items()}, samples, overrides)
    row_format = _select_row_format(candidates, overrides)
    if row_format is RowFormat.PAIR and _has_competing_text_column(candidates, overrides):
        candidates["prompt"] = list(dict.fromkeys(candidates["prompt"] + candidates["text"]))
    if row_format is RowFormat.TURN and "speaker" in candidates:
        # The speaker column identifies each turn's author, who may be an agent.
        user_columns = [name for name in candidates.pop("userid", ()) if name != candidates["speaker"][0]]
        candidates |= {"userid": user_columns} if user_columns else {}
    disabled_fields = _find_disabled_fields(row_format, candidates, samples, overrides)
    fields = (field for field in FIELDS_BY_FORMAT[row_format] if field in candidates and field not in disabled_fields)
    columns = {field: candidates[field][0] for field in fields}
    if "parent" in columns and "id" not in columns:
        raise _AmbiguousColumnsError("has a parent id column but no id column", "name it with --id_column")
    for field in TEXT_FIELDS:
        if field in columns and len(candidates[field]) > 1:
            choices = " or ".join(map(repr, candidates[field][:_MAX_LISTED_COLUMNS]))
            raise _AmbiguousColumnsError(f"could have its {field} in {choices}", f"choose with --{field}_column")
    for field in ("input", "context"):
        if columns.get(field) == columns.get("prompt"):
            columns.pop(field, None)
    unused_columns = [name for name in samples if name not in columns.values() and _is_text_column(name, samples[name])]
    serialized_fields = _find_serialized_fields(columns, samples)
    listed_columns, has_handles = tuple(unused_columns[:_MAX_LISTED_COLUMNS]), _detect_handles(columns, samples)
    return ColumnMapping(row_format, columns, disabled_fields, serialized_fields, listed_columns, has_handles)


def _select_row_format(candidates: Mapping[str, list[str]], overrides: Mapping[str, str]) -> RowFormat:
    """Returns the first format that has its required fields and supports every field in `overrides`."""
    is_possible = {
        RowFormat.LIST: "turns" in candidates,
        RowFormat.PAIR: "prompt" in candidates and "response" in candidates,
        RowFormat.TURN: "text" in candidates and bool(candidates.keys() & {"parent", "conversation", "replies"}),
    }
    formats = [
        row_format
        for row_format in is_possible
        if is_possible[row_format] and overrides.keys() <= set(FIELDS_BY_FORMAT[row_format])
    ]
    if not formats:
        raise _AmbiguousColumnsError("has no recognized columns of conversation text", _COLUMN_FLAGS_HINT)
    is_pair_or_turn = formats[0] is RowFormat.PAIR and is_possible[RowFormat.TURN]
    if is_pair_or_turn and _has_competing_text_column(candidates, overrides):
        raise _AmbiguousColumnsError("could have a pair or a turn in each row", _COLUMN_FLAGS_HINT)
    return formats[0]


def _has_competing_text_column(candidates: Mapping[str, list[str]], overrides: Collection[str]) -> bool:
    """Beside a "text" column, a prompt candidate such as "user" or "customer" may contain only people's names."""
    return "text" in candidates and "prompt" not in overrides and not is_unambiguous_prompt(candidates["prompt"][0])


def _disambiguate(
    candidates: dict[str, list[str]], samples: _Samples, overrides: Collection[str]
) -> dict[str, list[str]]:
    """Resolves names by content: "conversation" may contain turns or an id, and "prompt" may contain a reply tree."""
    list_columns = [name for name in candidates.get("turns", ()) if _preview_column(samples[name])[:1] in ("[", "{")]
    tree_columns = [name for name in candidates.get("prompt", ()) if "replies" in _get_nested_fields(samples[name])]
    turns_columns = candidates["turns"] if "turns" in overrides else list_columns or tree_columns
    if not turns_columns and "prompt" not in candidates:  # Preference data whose "chosen" is a whole conversation.
        chosen_columns = candidates.get("chosen", ())
        turns_columns = [name for name in chosen_columns if _preview_column(samples[name]).startswith(("[", "Human:"))]
    split_columns = [
        name
        for name, cells in samples.items()
        if normalize_name(name) in _POSSIBLE_SPLIT_COLUMNS and cells and all(find_split(str(cell)) for cell in cells)
    ]
    resolved_candidates = candidates | {
        "turns": turns_columns,
        "split": candidates.get("split", split_columns),
        **{
            field: [name for name in candidates.get(field, ()) if name not in turns_columns]
            for field in ("conversation", "response")
        },
    }
    return {field: names for field, names in resolved_candidates.items() if names}


def _get_nested_fields(cells: list[Any]) -> Collection[str]:
    """Returns the fields of the first object in a column's first cell, if there is one."""
    with contextlib.suppress(MalformedRowError, IndexError):
        return match_columns(get_column_names(parse_objects(cells[0])[0]))
    return ()


def _find_disabled_fields(
    row_format: RowFormat, candidates: Mapping[str, list[str]], samples: _Samples, overrides: Mapping[str, str]
) -> frozenset[str]:
    disabled_fields: set[str] = set()
    if row_format is RowFormat.PAIR:
        # A column that only --prompt_column selects may already include the input.
        if "prompt" in overrides and match_columns(tuple(samples)).get("prompt") != [overrides["prompt"]]:
            disabled_fields |= {"input", "context"} - overrides.keys()
        if "conversation" not in candidates or "history" in candidates:
            disabled_fields.update(ORDER_FIELDS)
    elif "parent" in candidates:
        disabled_fields.update(ORDER_FIELDS)
    # Except beside "chosen" or in Glimpse's own pairs, a column named "rejected" is more likely to be a flag.
    response_names = {normalize_name(name) for field in ("response", "turns") for name in candidates.get(field, ())}
    if not ("rejected" in overrides or "chosen" in response_names or {"history", "speakers"} <= candidates.keys()):
        disabled_fields.add("rejected")
    return frozenset(disabled_fields)


def _detect_handles(columns: Mapping[str, str], samples: _Samples) -> bool:
    """True if a column's name is Twitter's, or if half of a text column's cells start by addressing various users."""
    if any(_TWITTER_COLUMN.search(normalize_name(name)) for name in samples):
        return True
    for cells in (samples[columns[field]] for field in TEXT_FIELDS if field in columns):
        handles = [match[1] for cell in cells if (match := _LEADING_HANDLE.search(str(cell)))]
        if 2 * len(handles) >= len(cells) and len(set(handles)) > 1:
            return True
    return False


def _find_serialized_fields(columns: Mapping[str, str], samples: _Samples) -> frozenset[str]:
    """Finds the columns in which a CSV export has serialized messages.

    A response that looks like messages may be the answer to a question about JSON, so it needs more evidence.
    """
    names = {field: columns[field] for field in ("prompt", "response") if field in columns}
    fields = {field for field, name in names.items() if samples[name] and all(map(parse_messages, samples[name]))}
    if "prompt" not in fields and normalize_name(names.get("response", "")) != "chosen":
        fields.clear()
    if "response" in fields:
        fields.add("rejected")
    if "system" in columns and "parts" in _get_nested_fields(samples[columns["system"]]):
        fields.add("system")
    return frozenset(fields)


def _is_text_column(name: str, cells: list[Any]) -> bool:
    has_text = any(isinstance(cell, str | list | dict) and _WORD.match(str(cell)) for cell in cells)
    return has_text and not _ID_COLUMN.search(name)
