"""Reads the cells of a user's file: a CSV or TSV table, or plain text with one cell per line."""

import io
from collections.abc import Callable
from typing import NamedTuple

from schemas.support.errors import UserError
from schemas.text import csv_reader, decoding
from trainer.studies.storage import to_local_path

MAX_HEADER_ROW = 5  # title rows may precede the header


class Row(NamedTuple):
    number: int  # one-based, as a spreadsheet displays it
    cells: dict[int, str]  # the non-empty cells, by column index


class Spreadsheet(NamedTuple):
    rows: list[Row]  # the non-empty rows
    is_table: bool  # False for plain text


def read_spreadsheet(path: str, is_column_name: Callable[[str], bool]) -> Spreadsheet:
    """A row with two cells that match `is_column_name` sets the delimiter."""
    if path.lower().endswith((".json", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods")):
        raise UserError(f"{path} is neither plain text nor CSV: save it as CSV UTF-8")
    data = to_local_path(path).read_bytes()
    # NUL bytes indicate UTF-16, which needs detection if it has no byte order mark.
    text = decoding.decode_text(data) if b"\0" in data else decoding.decode_unicode(data, path)
    is_csv = path.lower().endswith((".csv", ".tsv"))
    csv_format = csv_reader.sniff_format(
        text,
        lambda cells: sum(map(is_column_name, cells)) > 1,
        is_csv=is_csv,
        max_header_row=MAX_HEADER_ROW if is_csv else 1,
    )
    rows = [
        Row(row.row_number, {column: cell.strip() for column, cell in enumerate(row.cells) if cell.strip()})
        for row in csv_reader.read_csv(io.StringIO(text, newline=None), csv_format, path)
    ]
    return Spreadsheet(rows, is_table=is_csv or csv_format.delimiter != csv_reader.NO_DELIMITER)
