"""Reads comments and submissions from a dump, an export or saved API responses."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from pipelines.sources.base import Broken
from pipelines.sources.files import InputFile
from pipelines.sources.json_rows import RowBlock, find_nested_rows
from pipelines.sources.kernels import get_attributes
from pipelines.sources.plain_text import remove_surrogates
from pipelines.sources.rows import read_rows
from schemas.support.errors import UserError


class ArchiveMetadata(msgspec.Struct, gc=False):
    was_deleted_later: bool | None = None
    html_escaped: bool | None = None  # `reddit_fetch` writes False, because PRAW's text is never escaped.


class CrosspostParent(msgspec.Struct, gc=False):
    """The submission that a crosspost embeds."""

    selftext: str | None = None
    is_self: bool | None = None
    over_18: bool | None = None
    removed_by_category: str | None = None


class Row(msgspec.Struct, gc=False):
    """The fields that the source uses. Their types vary between dump years and export tools."""

    id: str | int
    link_id: str | None = None
    parent_id: str | int | float | None = None
    body: str | None = None
    title: str | None = None
    selftext: str | None = None
    author: str | None = None
    subreddit: str | None = None
    score: int | float | str | None = None
    created_utc: Any = None
    edited: Any = None  # A bool, or the timestamp of the edit.
    over_18: bool | int | float | str | None = None
    is_self: bool | int | float | str | None = None
    crosspost_parent_list: list[CrosspostParent] | str | None = None
    distinguished: str | None = None
    removed_by_category: str | None = None
    meta: ArchiveMetadata | str | None = msgspec.field(default=None, name="_meta")
    replies: Any = None  # Reddit's API nests each comment's replies inside it. A dump has "" or omits the field.


@dataclasses.dataclass
class RowBatch:
    comments: list[Row] = dataclasses.field(default_factory=list)
    posts: list[Row] = dataclasses.field(default_factory=list)


_COLUMNS = [field.encode_name for field in msgspec.structs.fields(Row)]
_BATCH_CHARS = 2 << 20  # Enough to amortize the overhead of each call to Arrow.
_METADATA_CHARS = 200  # An estimate for each row.
_MAX_LEADING_BROKEN_ROWS = 100
_NOT_A_MESSAGE = "neither a comment, with link_id and body, nor a submission, with a title"


def read_row_batches(file: InputFile) -> Iterator[RowBatch | Broken]:
    """Yields the valid rows in batches. Raises a UserError if the file starts with only invalid rows."""
    batch, char_count, has_valid_row = RowBatch(), 0, bool(file.part)
    leading_errors: list[Broken] = []
    for first_line_number, rows in _read_row_lists(file):
        for line_number, row in enumerate(rows, first_line_number):
            if type(row) is Row and row.link_id and (row.body is not None or row.parent_id):
                batch.comments.append(row)
                char_count += _METADATA_CHARS + len(row.body or "")
            elif type(row) is Row and row.title is not None:
                batch.posts.append(row)
                char_count += _METADATA_CHARS + len(row.selftext or "")
            else:
                yield (error := row if isinstance(row, Broken) else Broken(line_number, _NOT_A_MESSAGE))
                leading_errors += [] if has_valid_row or char_count else [error]
        has_valid_row |= char_count > 0
        if len(leading_errors) >= _MAX_LEADING_BROKEN_ROWS:
            break
        if char_count >= _BATCH_CHARS:
            yield batch
            batch, char_count = RowBatch(), 0
    if len(leading_errors) >= (_MAX_LEADING_BROKEN_ROWS if has_valid_row else 1):
        raise UserError(
            f"{file.path} is not a Reddit dump, with one comment or submission per JSON object "
            f"(line {leading_errors[0].line}: {leading_errors[0].why})"
        )
    if char_count:
        yield batch


def _read_row_lists(file: InputFile) -> Iterator[tuple[int, list[Row | Broken]]]:
    """Yields consecutive rows, with the first one's line number (in a JSON document or Parquet, its position)."""
    if file.suffix == ".zst_blocks":
        raise UserError(
            f"{file.path} is in Arctic Shift's zst_blocks format; convert it to JSON Lines first, with that format's "
            "own tool: python zst_blocks.py decode -i FILE -o FILE.jsonl"
        )
    for line_number, value in read_rows(file, _is_row, columns=_COLUMNS, row_type=Row):
        if type(value) is RowBlock and not any(get_attributes(value, "replies")):
            yield line_number, value
            continue
        if type(value) is dict and file.suffix in (".csv", ".tsv", ".parquet"):
            value = {name.replace(" ", "_"): cell for name, cell in value.items()}
            if not _is_row(value):
                raise UserError(
                    f"{file.path} is not a Reddit export: its first row must name the columns id, link_id, parent_id "
                    "and body (comments), or id and title (submissions)"
                )
        for item_number, item in enumerate(value if type(value) is RowBlock else [value], line_number):
            yield from ((item_number, [row]) for row in _flatten_replies(item, item_number))


def _is_row(names: Collection[str]) -> bool:
    return "id" in names and ("body" in names or "title" in names)


def _flatten_replies(value: Any, line_number: int) -> Iterator[Row | Broken]:
    """Yields the rows in `value`, and their descendants."""
    queue = find_nested_rows(value, _is_row) or [value]
    for item in queue:
        yield item if isinstance(item, Row | Broken) else _convert_row(item, line_number)
        replies = item.get("replies") if isinstance(item, dict) else getattr(item, "replies", None)
        queue += find_nested_rows(replies, _is_row)


def _convert_row(fields: Any, line_number: int) -> Row | Broken:
    if not isinstance(fields, dict):
        return Broken(line_number, "not a JSON object")
    known_fields = {
        name: remove_surrogates(value) if isinstance(value, str) else value
        for name in _COLUMNS
        if (value := fields.get(name)) is not None and value == value  # pandas writes NaN for a missing value.
    }
    try:
        return msgspec.convert(known_fields, Row)
    except msgspec.ValidationError as error:
        return Broken(line_number, str(error))
