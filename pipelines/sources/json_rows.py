"""Streams rows from JSON Lines, and from JSON documents of any size.

Dumps contain NaN and unpaired surrogate escapes, which the standard library's parser accepts. Streaming parsers do not:
ijson rejects NaN and corrupts the text at an unpaired surrogate, and json-stream rejects the surrogate. A document is
therefore parsed one value at a time by `json.JSONDecoder.raw_decode`, over a sliding window.
"""

import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from pipelines.sources.base import Broken
from pipelines.sources.files import MAX_RECORD_BYTES, read_bounded_lines, read_line_blocks
from schemas.support.errors import UserError

type RowPredicate = Callable[[Collection[str]], bool]  # Receives an object's keys, or a header's column names.

_TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"
_SEPARATORS = re.compile(r"[\s,:]*")
_MAX_WRAPPER_DEPTH = 8  # A wrapper is an object that contains rows, such as {"data": [...]}.


class RowBlock(list[Any]):
    """The rows of consecutive lines."""


def is_json_document(sample: bytes) -> bool:
    """Distinguishes a JSON document from JSON Lines, given the start of the file."""
    first_line, _, remainder = sample.strip().partition(b"\n")
    if first_line.startswith(b"["):
        return not (remainder and first_line.rstrip().endswith(b"]"))
    is_multiline_value = first_line.rstrip().endswith((b"{", b"[")) or remainder[:1] in b' \t"'
    return first_line.startswith(b"{") and (not remainder or is_multiline_value)


def read_json_lines(stream: io.BufferedReader, is_row: RowPredicate, row_type: Any) -> Iterator[tuple[int, Any]]:
    """Yields each row with its line number: as a `row_type` if it validates, else as plain JSON or a Broken.

    Unless `row_type` is dict, a block of lines that all validate is yielded as one RowBlock.
    """
    decoder = msgspec.json.Decoder(row_type, float_hook=_get_float_parser(row_type))
    line_number = 1
    for block, line_count in read_line_blocks(stream):
        if row_type is not dict and (rows := _decode_block(decoder, block, line_count)):
            yield line_number, rows
        else:
            yield from _decode_lines(decoder, block, line_number, is_row)
        line_number += line_count


def _decode_block(decoder: msgspec.json.Decoder, block: bytes, line_count: int) -> RowBlock | None:
    """Returns None unless each line is a valid row."""
    try:
        rows = decoder.decode_lines(block) if len(block) < MAX_RECORD_BYTES else []
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    return RowBlock(rows) if len(rows) == line_count else None


def _decode_lines(
    decoder: msgspec.json.Decoder, block: bytes, first_line_number: int, is_row: RowPredicate
) -> Iterator[tuple[int, Any]]:
    decode, row_type, parse_float = decoder.decode, decoder.type, decoder.float_hook
    for line_number, line in enumerate(read_bounded_lines(io.BytesIO(block)), first_line_number):
        if line is None:
            yield line_number, Broken(line_number, _TOO_LONG)
            continue
        try:
            row = decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError):
            if line := line.strip(b"\0, \t\r\n"):  # Some dumps are padded with NULs.
                rows = _unwrap_rows(_parse_lenient_json(line, line_number, parse_float), is_row)
                yield from zip(itertools.repeat(line_number), rows)
            continue
        if row_type is dict and not is_row(row):
            yield from zip(itertools.repeat(line_number), _unwrap_rows(row, is_row))
        else:
            yield line_number, row


def find_nested_rows(value: Any, is_row: RowPredicate, max_depth: int = _MAX_WRAPPER_DEPTH) -> list[Any]:
    """Returns every item of an array that contains a row, so that malformed rows are counted and not ignored."""
    if not isinstance(value, dict | list) or not max_depth:
        return []
    items = [value] if isinstance(value, dict) else value
    if any(isinstance(item, dict) and is_row(item) for item in items):
        return items
    children = value.values() if isinstance(value, dict) else value
    return [row for child in children for row in find_nested_rows(child, is_row, max_depth - 1)]


def _get_float_parser(row_type: Any) -> Callable[[str], Any] | None:
    """In an untyped row, a number may be text, so 1.10 becomes the string "1.10". None selects `float`."""
    return str if row_type is dict else None


def _parse_lenient_json(line: bytes, line_number: int, parse_float: Callable[[str], Any] | None) -> Any:
    """Accepts NaN and unpaired surrogates, which msgspec rejects. Returns a Broken if `line` is still invalid."""
    try:
        return json.loads(line.decode("utf-8-sig"), parse_float=parse_float)
    except UnicodeDecodeError:
        return Broken(line_number, "not UTF-8 text")
    except RecursionError:
        return Broken(line_number, "nested too deeply")
    except ValueError:
        return Broken(line_number, "not JSON")


def _unwrap_rows(value: Any, is_row: RowPredicate) -> list[Any]:
    """Returns the rows nested in an object, or else `value` itself, for the source to validate."""
    return (isinstance(value, dict) and find_nested_rows(value, is_row)) or [value]


class JsonDocumentReader:
    """Reads an array, concatenated objects, or arrays inside wrappers, with memory bounded by MAX_RECORD_BYTES."""

    def __init__(self, stream: io.BufferedReader, path: str, is_row: RowPredicate, row_type: Any) -> None:
        self._text = io.TextIOWrapper(stream, "utf-8")
        self._path = path
        self._is_row = is_row
        self._decode = json.JSONDecoder(parse_float=_get_float_parser(row_type)).raw_decode
        self._window, self._offset, self._row_count = "", 0, 0

    def read_rows(self) -> Iterator[tuple[int, Any]]:
        """Yields each row with its position, from 1."""
        try:
            for row in self._read_container("", wrapper_depth=0):
                self._row_count += 1
                yield self._row_count, row
        except UnicodeDecodeError:
            raise UserError(f"{self._path} is not UTF-8 text; save it again as UTF-8") from None

    def _read_container(self, closing_bracket: str, wrapper_depth: int) -> Iterator[Any]:
        """Yields the rows up to `closing_bracket`, which is "" for the end of the file."""
        is_row_sequence = not wrapper_depth
        while (first_char := self._peek_char()) != closing_bracket:
            if first_char == "[" and closing_bracket != "]":
                self._offset += 1
                yield from self._read_container("]", wrapper_depth)
                continue
            try:
                value, self._offset = self._decode(self._window, self._offset)
            except (ValueError, RecursionError) as error:
                # An object that parses a long way before it fails is probably a wrapper that outgrows the window.
                is_long = getattr(error, "pos", 0) - self._offset > MAX_RECORD_BYTES // 4
                if not is_long or first_char != "{" or closing_bracket == "]" or wrapper_depth == _MAX_WRAPPER_DEPTH:
                    raise UserError(
                        f"{self._path} is truncated, or item {self._row_count + 1} is not JSON or is {_TOO_LONG}"
                    ) from None
                self._offset += 1
                previous_row_count = self._row_count
                yield from self._read_container("}", wrapper_depth + 1)
                if self._row_count == previous_row_count and not wrapper_depth:
                    yield Broken(previous_row_count + 1, f"{_TOO_LONG}, with no rows inside")
                continue
            rows = _unwrap_rows(value, self._is_row) if is_row_sequence else find_nested_rows(value, self._is_row)
            is_row_sequence |= closing_bracket == "]" and bool(rows)
            yield from rows
        self._offset += 1

    def _peek_char(self) -> str:
        """Skips separators, refills the window to hold a full record, and returns the next character or ""."""
        while True:
            self._offset = _SEPARATORS.match(self._window, self._offset).end()  # type: ignore[union-attr]
            is_full = len(self._window) - self._offset >= MAX_RECORD_BYTES
            if is_full or not (block := self._text.read(MAX_RECORD_BYTES)):
                return self._window[self._offset : self._offset + 1]
            self._window, self._offset = self._window[self._offset :] + block, 0
