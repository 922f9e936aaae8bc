"""Opens one file as a table, and reads its rows by field."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

from pipelines.sources.base import Broken, Skipped
from pipelines.sources.cell_parsing import MalformedRowError, parse_identifier, parse_int
from pipelines.sources.files import InputFile
from pipelines.sources.json_rows import RowPredicate
from pipelines.sources.rows import read_rows
from pipelines.sources.tables.column_inference import infer_column_mapping
from pipelines.sources.tables.column_mapping import ColumnMapping
from pipelines.sources.tables.columns import LABEL_FIELDS, Fields, create_row_predicate, normalize_name
from pipelines.sources.tables.workbook import WORKBOOK_SUFFIX, read_workbook_rows
from schemas.support.errors import UserError

_SAMPLE_ROWS = 100
_LABEL_SAMPLE_ROWS = 100_000  # More, because a table may be sorted by its label.


@dataclasses.dataclass(frozen=True)
class Table:
    file: InputFile
    is_row: RowPredicate
    ignored_columns: Collection[str]  # As `normalize_name` returns them.
    mapping: ColumnMapping | None = None  # None if the file is empty, or is metadata such as dataset_info.json.

    @classmethod
    def open(
        cls, file: InputFile, overrides: Mapping[str, str], ignored_columns: Collection[str], is_only_file: bool
    ) -> Self:
        """Infers the mapping from the first rows. `overrides` has the column of each field that has a flag."""
        table = cls(file, create_row_predicate(overrides), frozenset(map(normalize_name, ignored_columns)))
        sample = (row for _, row in itertools.islice(table._read_dicts(), _SAMPLE_ROWS) if type(row) is not Skipped)
        head = list(itertools.islice(sample, 2))
        may_be_metadata = not is_only_file and file.suffix == ".json" and len(head) == 1
        if not head or (may_be_metadata and not (isinstance(head[0], dict) and table.is_row(head[0]))):
            return table
        valid_rows = (row for row in itertools.chain(head, sample) if isinstance(row, dict))
        if (first_valid_row := next(valid_rows, None)) is None:
            raise UserError(f"{file.path} is not a table of conversations (line {head[0].line}: {head[0].why})")
        mapping = infer_column_mapping(itertools.chain([first_valid_row], valid_rows), overrides, file.path)
        return dataclasses.replace(table, mapping=mapping)

    def check_numeric_labels(self) -> None:
        """Raises a UserError if a label column has only 0 and 1, since 0 may mean a bad response or a class."""
        for field in LABEL_FIELDS:
            if self.mapping and field in self.mapping.columns:
                self._check_label_column(self.mapping.columns[field])

    def _check_label_column(self, column: str) -> None:
        labels = set()
        for _, row in itertools.islice(self._read_dicts([column]), _LABEL_SAMPLE_ROWS):
            if type(row) is dict and (cell := row.get(column)) not in (None, "") and cell == cell:
                labels.add(parse_int(cell))
                if not labels <= {0, 1}:
                    return
        if labels == {0, 1}:
            raise UserError(
                f"{self.file.path} has 0 and 1 in its column {column!r}, which may be ratings or classes; pass "
                f"--weight_column {column} to drop the responses with 0, or --ignore_columns {column} to keep them"
            )

    def read_fields(self) -> Iterator[tuple[int, Fields | Broken | Skipped]]:
        """Yields each row's line number and fields."""
        assert self.mapping
        for line_number, row in self._read_dicts(self.mapping.columns.values()):
            try:
                yield line_number, self.mapping.extract_fields(row) if type(row) is dict else row
            except MalformedRowError as error:
                yield line_number, Broken(line_number, str(error))

    def read_edges(self) -> Iterator[tuple[str, str | None]]:
        """Yields each turn's id and parent id, if the table needs a `RootIndex`."""
        if not self.mapping or not self.mapping.needs_root_index:
            return
        id_column, parent_column = self.mapping.columns["id"], self.mapping.columns["parent"]
        for _, row in self._read_dicts((id_column, parent_column)):
            try:
                if type(row) is dict and (turn_id := parse_identifier(row.get(id_column))):
                    yield turn_id, parse_identifier(row.get(parent_column))
            except MalformedRowError:
                continue  # `Tables.read` counts the row as broken.

    def _read_dicts(self, columns: Collection[str] | None = None) -> Iterator[tuple[int, Any]]:
        """Yields each row as a dict, a Broken or a Skipped. A row that is a JSON array is read as a list of turns."""
        if self.file.suffix == WORKBOOK_SUFFIX:
            rows: Iterator[tuple[int, Any]] = read_workbook_rows(self.file, self.is_row)
        else:
            rows = read_rows(self.file, self.is_row, columns=columns)
        for line_number, row in rows:
            if type(row) is dict and self.ignored_columns:
                yield line_number, {name: row[name] for name in row if normalize_name(name) not in self.ignored_columns}
            elif type(row) in (dict, Broken, Skipped):
                yield line_number, row
            else:
                yield line_number, {"messages": row} if type(row) is list else Broken(line_number, "not a JSON object")
