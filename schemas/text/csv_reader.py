"""Reads delimited text as spreadsheets, scripts and people write it: `sniff_format`, then `read_csv`.

The standard library's `csv.Sniffer` is not used, because it takes punctuation in prose for delimiters and quoting.
"""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from schemas.support.errors import UserError

NO_DELIMITER = "\x1f"  # Of a file with one column. The unit separator does not occur in text.
MAX_HEADER_ROW = 50

_DELIMITERS = "\t,;|"
_SAMPLE_ROWS = 50
_MIN_REGULAR_FRACTION = 0.9  # Of the sampled rows, which must have the same number of delimiters.
_EXCEL_HINT = re.compile(r'"?sep=.\W*')
_OPEN_FIELD = r'"(?:[^"]++|"")*+'  # A quoted field, without its closing quote.
_QUOTED_FIELD = re.compile(rf'(?<![^\n{_DELIMITERS}]) *+{_OPEN_FIELD}"')
_QUOTED_TSV = rf'(?:{_OPEN_FIELD}"(?![^\t\n])|[^"\t\n]++(?!")|[\t\n])*+'
# One CSV column: a line is quoted if and only if it contains a comma, a newline or a quote.
_QUOTED_LINES = re.compile(rf'(?:(?:(?="[^",\n]*+(?:[,\n]|"")){_OPEN_FIELD}"|[^",\n]*+)\n)*+')


class CsvRow(NamedTuple):
    row_number: int  # From 1, as a spreadsheet shows it.
    line_number: int  # Of the row's last line.
    cells: list[str]


class CsvFormat(NamedTuple):
    delimiter: str
    is_quoted: bool  # False if quotation marks are ordinary text.
    header: CsvRow | None = None
    column_count: int = 1  # Of the header, or else of most rows, without trailing empty columns.


def sniff_format(
    sample: str,
    is_header: Callable[[list[str]], bool],
    *,
    is_csv: bool = True,
    is_truncated: bool = False,
    max_header_row: int = MAX_HEADER_ROW,
) -> CsvFormat:
    """Chooses the first delimiter that yields a header, or else the one that best fits the rows.

    Args:
        sample: The file's text, or its start if `is_truncated`.
        is_header: Receives a row's cells.
        is_csv: False if the file may be plain text with one cell a line. A delimiter then needs stronger evidence.
        max_header_row: How many non-blank rows to search for the header, since titles may precede it.
    """
    sample = "".join(_skip_excel_hint(io.StringIO(sample, newline=None))[0]) + "\n"
    # Most scripts write TSV without quoting, so quotes are text unless all of them are where CSV would put them.
    is_quoted_tsv = bool(re.fullmatch(_QUOTED_TSV + (f"(?:{_OPEN_FIELD})?" if is_truncated else ""), sample))
    formats = {delimiter: CsvFormat(delimiter, delimiter != "\t" or is_quoted_tsv) for delimiter in _DELIMITERS}
    for csv_format in formats.values():
        if header := find_header(_parse_sample(sample, csv_format)[:max_header_row], is_header):
            return csv_format._replace(header=header, column_count=len(header.cells))

    masked_sample = _QUOTED_FIELD.sub("_", sample)
    lines = [line for line in masked_sample.split("\n") if line.strip()][:_SAMPLE_ROWS]
    scores = {delimiter: _score_delimiter(delimiter, lines, is_csv) for delimiter in _DELIMITERS}
    if not any(scores.values()):
        return CsvFormat(NO_DELIMITER, is_csv or bool(_QUOTED_LINES.fullmatch(sample)))
    csv_format = formats[max(scores, key=scores.__getitem__)]
    return csv_format._replace(column_count=_count_columns(_parse_sample(sample, csv_format)))


def read_csv(lines: Iterable[str], csv_format: CsvFormat, path: str) -> Iterator[CsvRow]:
    """Yields every non-blank row, including the header. Raises a UserError that names `path` if quoting is invalid."""
    lines, hint_line_count = _skip_excel_hint(lines)
    reader = _create_reader(lines, csv_format, strict=True)
    row_number = 0
    try:
        for row_number, cells in enumerate(reader, 1):
            if "".join(cells).strip():
                yield CsvRow(row_number, reader.line_num + hint_line_count, cells)
    except csv.Error as error:
        raise UserError(
            f"{path}, row {row_number + 1}, cannot be read (line {reader.line_num + hint_line_count}: {error}); "
            "check its quotation marks, and that the file is not truncated"
        ) from None


def _skip_excel_hint(lines: Iterable[str]) -> tuple[Iterator[str], int]:
    """Returns the lines without a leading "sep=;", which Excel does not show as a row, and the number skipped."""
    lines = iter(lines)
    first_line = next(lines, "")
    return (lines, 1) if _EXCEL_HINT.fullmatch(first_line) else (itertools.chain([first_line], lines), 0)


def _create_reader(lines: Iterable[str], csv_format: CsvFormat, *, strict: bool) -> Any:
    quote = '"' if csv_format.is_quoted else None
    return csv.reader(lines, delimiter=csv_format.delimiter, quotechar=quote, skipinitialspace=True, strict=strict)


def _parse_sample(sample: str, csv_format: CsvFormat) -> list[CsvRow]:
    """Returns the first non-blank rows, as far as they parse."""
    reader = _create_reader(io.StringIO(sample), csv_format, strict=False)
    all_rows = (CsvRow(number, reader.line_num, cells) for number, cells in enumerate(reader, 1) if any(cells))
    rows: list[CsvRow] = []
    with contextlib.suppress(csv.Error):
        rows += itertools.islice(all_rows, _SAMPLE_ROWS)
    return rows


def find_header(rows: Iterable[CsvRow], is_header: Callable[[list[str]], bool]) -> CsvRow | None:
    """A header has more non-empty cells than any title above it."""
    max_cell_count = 0
    for row in rows:
        cell_count = sum(map(bool, row.cells))
        if cell_count > max_cell_count and is_header(row.cells):
            return row
        max_cell_count = max(max_cell_count, cell_count)
    return None


def _score_delimiter(delimiter: str, lines: Sequence[str], is_csv: bool) -> int:
    """Returns the evidence that `delimiter` separates columns, or 0 if it is probably punctuation.

    Even a CSV file can have unquoted commas in prose: a single column that was saved with `;` as its delimiter.
    """
    # In prose, a space follows punctuation.
    unspaced_line_count = sum(line.count(delimiter) > line.count(delimiter + " ") for line in lines)
    frequencies = Counter(line.count(delimiter) for line in lines if delimiter in line)
    is_regular = max(frequencies.values(), default=-1) >= _MIN_REGULAR_FRACTION * len(lines)
    if is_csv or delimiter == "\t":
        is_likely = 2 * unspaced_line_count > len(lines) or (is_csv and is_regular)
    else:
        is_likely = is_regular and unspaced_line_count == len(lines) > 2
    return unspaced_line_count + is_regular if is_likely else 0


def _count_columns(rows: Sequence[CsvRow]) -> int:
    frequencies = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    width = max(frequencies, key=frequencies.__getitem__, default=1)
    return max((number for row in rows for number, cell in enumerate(row.cells[:width], 1) if cell), default=1)
