"""Streams the rows of a CSV or TSV file as dicts."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from pipelines.sources.base import Broken
from pipelines.sources.files import MAX_RECORD_BYTES
from schemas.support.errors import UserError
from schemas.text.csv_reader import CsvRow, read_csv, sniff_format
from schemas.text.decoding import detect_encoding

MAX_COLUMNS = 1_000

_SAMPLE_BYTES = 256 << 10
_WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # Zip (.xlsx, .ods) and OLE2 (.xls).
_MIN_ENCODING_CONFIDENCE = 0.025  # Below it, chardet reads "£5" in a table of one row as Polish.


def read_csv_rows(
    stream: io.BufferedReader, path: str, is_header: Callable[[Collection[str]], bool]
) -> Iterator[tuple[int, dict[str, str | None] | Broken]]:
    """Yields each row's line number and its cells by lowercase column name. An empty cell is None.

    If no row near the top satisfies `is_header`, the columns are named "1", "2" and so on, and every row is data.
    """
    csv.field_size_limit(MAX_RECORD_BYTES)
    sample = stream.peek(1)[:_SAMPLE_BYTES]
    if sample.startswith(_WORKBOOK_SIGNATURES):
        raise UserError(f"{path} is a workbook or an archive, not text; save the table as CSV")
    encoding = detect_encoding(sample, min_confidence=_MIN_ENCODING_CONFIDENCE)
    csv_format = sniff_format(
        sample.decode(encoding, "replace"),
        lambda cells: is_header(normalize_header(cells)),
        is_truncated=len(sample) == _SAMPLE_BYTES,
    )
    header, width = csv_format.header, csv_format.column_count
    if width > MAX_COLUMNS:
        raise UserError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns")
    names = name_columns(header, width)
    max_width = width if header else 0

    text = io.TextIOWrapper(stream, encoding, newline="")
    lines = iter(lambda: text.readline(2 * MAX_RECORD_BYTES), "")
    try:
        for row_number, line_number, cells in read_csv(lines, csv_format, path):
            if header and row_number <= header.row_number:
                continue
            max_width = max_width or max(width, len(cells))  # Without a header, rows may all end in empty columns.
            # An unquoted delimiter shifts the cells after it, so a surplus cell is an error even if it is empty.
            if width <= len(cells) <= max_width and not any(cells[width:]):
                yield line_number, {name: cell or None for name, cell in zip(names, cells, strict=False)}
            else:
                yield line_number, Broken(line_number, f"{len(cells)} fields where the table has {width}")
    except UnicodeDecodeError:
        raise UserError(
            f"{path} is not {encoding.upper()} text: it has invalid bytes; save it again as UTF-8"
        ) from None


def name_columns(header: CsvRow | None, column_count: int) -> list[str]:
    return normalize_header(header.cells) if header else [str(number) for number in range(1, column_count + 1)]


def normalize_header(cells: Sequence[str]) -> list[str]:
    """Returns lowercase column names. Duplicates get the suffixes "#2", "#3" and so on, so that no column is lost."""
    name_counts: Counter[str] = Counter()
    names = []
    for cell in cells[: MAX_COLUMNS + 1]:
        name_counts[name := cell.strip().lower()] += 1
        names.append(name if name_counts[name] == 1 else f"{name}#{name_counts[name]}")
    return names
