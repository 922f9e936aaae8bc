"""Reads held-out pairs from a user's CSV or JSON Lines file."""

import io
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

from schemas import messages
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.terminal import escape_line
from schemas.text import csv_reader
from schemas.text.decoding import decode_unicode
from trainer.evaluation.text import Pair
from trainer.inference.chat_messages import ChatMessage, convert_messages

_ALIASES = {"question": "prompt", "answer": "response", "completion": "response"}
_EXPECTED_SEPARATOR = "|"
_COLUMN_HINT = "name the columns prompt and response, question and answer, or messages"


class _Row(msgspec.Struct):
    prompt: str = ""
    response: str = ""
    system: str = ""
    history: list[str] = []
    messages: list[ChatMessage] = []
    expected: str | list[str] = []


def read_pair_file(path: str) -> list[Pair]:
    read_records = {"csv": _read_csv, "tsv": _read_csv, "jsonl": _read_jsonl}.get(path.rpartition(".")[2].lower())
    if not read_records:
        raise UserError(f"--data {path} is not a .csv, .tsv or .jsonl file: convert it, or build shards from it")
    pairs, ignored_columns = [], set[str]()
    for line_number, record in read_records(decode_unicode(storage.read_bytes(path), path), path):
        fields = {_normalize_column(name): value for name, value in record.items() if value not in (None, "")}
        ignored_columns |= fields.keys() - _Row.__struct_fields__
        try:
            pairs.append(_convert_row(msgspec.convert(fields, _Row)))
        except (msgspec.ValidationError, UserError) as error:
            raise UserError(f"{path}, line {line_number}: {error}") from None
    if not pairs:
        raise UserError(f"{path} has no pairs")
    if ignored_columns:
        print(escape_line(f"note: {path}: ignored the columns {', '.join(sorted(ignored_columns))}"), file=sys.stderr)
    return pairs


def _convert_row(row: _Row) -> Pair:
    """Strips each text, as mining does, so that a pair that is also in the training data is recognized."""
    if row.messages:
        *context, last_message = row.messages
        if last_message.role != messages.ASSISTANT or not isinstance(last_message.content, str):
            raise UserError("messages must end with an assistant message whose content is a string")
        response, inputs = last_message.content, convert_messages(context, supports_system_prompt=True)
        prompt, system = inputs["prompt"], inputs.get("system", row.system)
    else:
        turns = messages.convert_pair({"history": row.history, "prompt": row.prompt.strip(), "response": row.response})
        response, prompt, system = row.response, messages.format_prompt(turns[:-1]), row.system
    if not (prompt.strip() and response.strip()):
        raise UserError(f"the prompt or the response is missing: fill it in, or {_COLUMN_HINT}")
    phrases = row.expected.split(_EXPECTED_SEPARATOR) if isinstance(row.expected, str) else row.expected
    return Pair(prompt.strip(), response.strip(), system.strip(), expected=tuple(filter(None, map(str.strip, phrases))))


def _read_jsonl(text: str, path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line_number, line in enumerate(text.split("\n"), 1):  # A JSON string may contain U+2028.
        try:
            if line.strip():
                yield line_number, msgspec.json.decode(line, type=dict[str, Any])
        except msgspec.DecodeError as error:
            raise UserError(f"{path}, line {line_number}, is not a JSON object: {error}") from None


def _read_csv(text: str, path: str) -> Iterator[tuple[int, dict[str, Any]]]:
    csv_format = csv_reader.sniff_format(text, lambda cells: {"prompt", "response"} <= {*map(_normalize_column, cells)})
    if not (header := csv_format.header):
        raise UserError(f"{path} has no recognized header: {_COLUMN_HINT}")
    for row in csv_reader.read_csv(io.StringIO(text, newline=None), csv_format, path):
        if row.row_number <= header.row_number:
            continue
        if any(row.cells[len(header.cells) :]):
            raise UserError(f"{path}, line {row.line_number}, has more cells than the header: quote its text")
        yield row.line_number, dict(zip(header.cells, row.cells, strict=False))


def _normalize_column(name: str) -> str:
    name = name.strip().casefold()
    return _ALIASES.get(name, name)
