"""Streams the rows of an Excel workbook (.xlsx) as dicts."""

import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from pipelines.sources.base import Skipped
from pipelines.sources.csv_rows import MAX_COLUMNS, name_columns, normalize_header
from pipelines.sources.files import InputFile
from pipelines.sources.json_rows import RowPredicate
from schemas.support.errors import UserError
from schemas.text.csv_reader import MAX_HEADER_ROW, CsvRow, find_header

WORKBOOK_SUFFIX = ".xlsx"
SHEET_COLUMN = "xlsx_sheet"  # The sheet's title, if several sheets are read.
OTHER_SHEET = "other_sheet"

# openpyxl has no error type for a corrupt file. Both XML parsers' errors are SyntaxErrors.
_CORRUPTION_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError)
_FIXED_POINT_FORMAT = re.compile(
    r"(?P<prefix>[^#0?]*)(?P<grouping>#,#+)?#*(?P<digits>0+)(\.(?P<decimals>0+))?(?P<suffix>[^#0?/]*)"
)
_FORMAT_MARKUP = re.compile(r'\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|["\\]')  # Group 1 is a currency symbol.


def read_workbook_rows(file: InputFile, is_header: RowPredicate) -> Iterator[tuple[int, dict[str, Any] | Skipped]]:
    """Yields the rows of each visible sheet that has a header, with their row numbers.

    If no sheet has one, the first non-empty sheet is read with the column names "1", "2" and so on.
    """
    import openpyxl  # Lazy, to keep `--help` fast.

    warnings.filterwarnings("ignore", module="openpyxl")  # It warns of features that it would lose on saving.
    with file.open_raw() as raw_file:
        try:
            file.check_expansion(sum(member.file_size for member in zipfile.ZipFile(raw_file).infolist()))
            workbook = openpyxl.load_workbook(raw_file, read_only=True, data_only=True)
            yield from _read_sheets(workbook.worksheets, is_header)
        except _CORRUPTION_ERRORS:
            raise UserError(f"{file.path} is truncated, encrypted or not an .xlsx workbook; save it again") from None


def _read_sheets(sheets: list[Any], is_header: RowPredicate) -> Iterator[tuple[int, dict[str, Any] | Skipped]]:
    samples = {sheet: list(itertools.islice(_read_cells(sheet), MAX_HEADER_ROW)) for sheet in sheets}
    visible_sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible" and samples[sheet]]
    headers = {sheet: find_header(samples[sheet], lambda cells: is_header(normalize_header(cells))) for sheet in sheets}
    table_sheets = list(filter(headers.get, visible_sheets)) or visible_sheets[:1]
    for sheet in table_sheets:
        header = headers[sheet]
        names = name_columns(header, max(len(row.cells) for row in samples[sheet]))
        sheet_column = {SHEET_COLUMN: sheet.title} if len(table_sheets) > 1 else {}
        for row_number, _, cells in _read_cells(sheet):
            if not header or row_number > header.row_number:
                values = itertools.zip_longest(names, cells[: len(names)])
                yield row_number, {name: cell or None for name, cell in values} | sheet_column
    for sheet in sheets:
        if samples[sheet] and sheet not in table_sheets:
            yield 0, Skipped(OTHER_SHEET, sum(1 for _ in _read_cells(sheet)))


def _read_cells(sheet: Any) -> Iterator[CsvRow]:
    """Yields the non-blank rows, without trailing empty cells."""
    sheet.reset_dimensions()  # Some programs store wrong dimensions, which would truncate the sheet.
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_format_cell(cell) for cell in row[:MAX_COLUMNS]]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield CsvRow(row_number, row_number, cells)


def _format_cell(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    match value := cell.value:
        case None:
            return ""
        case _ if cell.data_type == "e":  # A formula's error, such as #N/A.
            return ""
        case str():
            return unescape(value)  # Excel stores a carriage return as "_x000D_".
        case bool():
            return str(value).upper()
        case int() | float():
            return _format_number(value, cell.number_format or "")
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)


def _format_number(number: float, number_format: str) -> str:
    """Applies a fixed-point format, as the spreadsheet does: 1.1 with "0.00" gives "1.10", and 0.2 with "0%" "20%"."""
    match = _FIXED_POINT_FORMAT.fullmatch(_FORMAT_MARKUP.sub(r"\1", number_format.partition(";")[0]))
    if not match:
        return str(number) if type(number) is int else f"{number:.15g}"  # Excel's precision.
    grouping, precision = "," if match["grouping"] else "", len(match["decimals"] or "")
    digits = format(abs(number) * (100 if "%" in match["suffix"] else 1), f"{grouping}.{precision}f")
    return f"{'-' if number < 0 else ''}{match['prefix']}{digits.zfill(len(match['digits']))}{match['suffix']}"
