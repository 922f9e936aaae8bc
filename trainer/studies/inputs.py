"""Reads a study's prompts, or one system's replies, from a user's file. Ambiguous files are rejected."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

from schemas.support.errors import UserError, to_single_line
from schemas.text import conversation
from trainer.studies import headers, spreadsheet
from trainer.studies.spreadsheet import Row

_FORMULA_ERRORS = ("#NAME?", "#REF!", "#VALUE!", "#N/A", "#ERROR!")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_SENTENCE_PUNCTUATION = re.compile(r"""\s|(?<!\d)[.,:]|[.,:](?!\d)|[!?;'"()¿¡、。]""")
_DISPLAY_SEPARATOR = conversation.format_for_display(conversation.TURN_SEPARATOR).strip()


def read_prompts(path: str) -> list[str]:
    table = _Table.from_file(path)
    if not table.rows:
        raise UserError(f"{path} has no prompts: write one per line")
    column = table.select_column("prompt", "prompt", table.find_columns(headers.PROMPT))
    if table.is_table:  # Unlike in a file of replies, an unrecognized header cannot misalign the rows.
        table.check_unknown_header(column, "prompt")
    prompts = [_parse_prompt(table.get_cell(row, column, "prompt")) for row in table.rows]
    prompt, count = collections.Counter(map(_format_prompt, prompts)).most_common(1)[0]
    if count > 1:
        raise UserError(
            f"{path} has the prompt {prompt!r} {count} times: remove the duplicates, which would bias the statistics"
        )
    return prompts


def read_replies(path: str, system_name: str, prompts: Sequence[str], all_names: Sequence[str] = ()) -> list[str]:
    """Returns one reply per prompt. Rows are matched by the file's prompt column if it has one, or else by order.

    `all_names` lists the study's systems, whose replies the file may have in other columns.
    """
    any_system_header = headers.compile_system_pattern([system_name, *all_names])
    table = _Table.from_file(path, headers.compile_system_pattern([system_name]))
    if not table.rows:
        raise UserError(f"{path} has no replies: write one per line")
    prompt_column = _find_prompt_column(table, prompts)
    if prompt_column is not None:
        table = table._replace(rows=_match_rows_to_prompts(table, prompt_column, prompts))
    column = _select_reply_column(table, system_name, prompt_column)
    replies = [table.get_cell(row, column, "reply") for row in table.rows]
    if prompt_column is None:
        _check_order(table, len(prompts))
        _check_first_reply(table, column)
        _check_unmatched_prompts(
            table, {column} | table.find_columns(any_system_header, headers.ANY_REPLY, headers.NOTES)
        )
    return replies


class _Table(NamedTuple):
    path: str
    header: Row | None
    rows: list[Row]  # excluding the header
    is_table: bool  # False for plain text

    @classmethod
    def from_file(cls, path: str, *extra_patterns: re.Pattern[str]) -> Self:
        def is_column_name(cell: str) -> bool:
            is_sentence = cell.endswith((".", "!", "?"))
            patterns = headers.PROMPT, headers.QUALIFIED_REPLY, headers.GENERIC, *extra_patterns
            return not is_sentence and any(pattern.fullmatch(headers.normalize_header(cell)) for pattern in patterns)

        rows, is_table = spreadsheet.read_spreadsheet(path, is_column_name)
        top_rows = rows[: spreadsheet.MAX_HEADER_ROW if is_table else 1]
        header_candidates = [row for row in top_rows if any(map(is_column_name, row.cells.values()))]
        # A row with one cell may be a title such as "Replies", so a candidate with more cells takes priority.
        header = min(header_candidates, key=lambda row: len(row.cells) == 1, default=None)
        return cls(path, header, rows[rows.index(header) + 1 :] if header else rows, is_table)

    def find_columns(self, *patterns: re.Pattern[str]) -> set[int]:
        names = self.header.cells if self.header else {}
        return {
            column
            for column, name in names.items()
            if any(pattern.fullmatch(headers.normalize_header(name)) for pattern in patterns)
        }

    def list_nonempty_columns(self) -> set[int]:
        return {column for row in self.rows for column in row.cells}

    def list_text_columns(self) -> set[int]:
        """Excludes the columns that have an integer in every row."""
        return {
            column
            for column in self.list_nonempty_columns()
            if not all(row.cells.get(column, "").isdecimal() for row in self.rows)
        }

    def parse_serial_numbers(self, column: int) -> list[int]:
        """Returns the numbers of cells such as "7" or "Q7", or an empty list unless all rows have the same prefix."""
        matches = [re.fullmatch(r"(\D{0,10})(\d{1,18})", row.cells.get(column, "")) for row in self.rows]
        has_one_prefix = len({match and match[1] for match in matches}) == 1
        return [int(match[2]) for match in matches if match and has_one_prefix]

    def select_column(
        self, field_name: str, header_name: str, named_columns: Collection[int], excluded_column: int | None = None
    ) -> int:
        """Returns the only one of `named_columns`, or else the only column that contains text."""
        candidates = (
            set(named_columns) - {excluded_column}
            or self.list_text_columns() - {excluded_column}
            or self.list_nonempty_columns() - {excluded_column}
        )
        if len(candidates) != 1:
            raise UserError(
                f"{self.path} has {len(candidates)} columns that could hold the {field_name}: "
                f"name exactly one of them {header_name} in the header row"
            )
        return candidates.pop()

    def get_cell(self, row: Row, column: int, field_name: str) -> str:
        location, text = f"{self.path}, row {row.number},", row.cells.get(column)
        if self.header and column + 1 in row.cells.keys() - self.header.cells.keys():
            raise UserError(
                f"{location} has a cell with no header after its {field_name}: quote the text, or name that column"
            )
        if text is None:
            hint = "write ... for an empty reply" if field_name == "reply" else "add one, or delete the row"
            raise UserError(f"{location} has no {field_name}: {hint}")
        if text in _FORMULA_ERRORS:
            raise UserError(f"{location} has the formula error {text}: format the cell as text, and enter it again")
        return text

    def check_unknown_header(self, column: int, field_name: str) -> None:
        """Rejects a first row that has the style of a header. A row with a serial number is not one."""
        if self.header or any(map(self.parse_serial_numbers, self.list_nonempty_columns() - {column})):
            return
        first_cell, *other_cells = (self.get_cell(row, column, field_name) for row in self.rows)
        if headers.is_possible_header(first_cell, other_cells):
            raise UserError(
                f"{self.path} starts with {first_cell!r}, which may be a header: "
                f"rename it to {field_name}, or add the header {field_name} above it"
            )


def _find_prompt_column(table: _Table, prompts: Sequence[str]) -> int | None:
    """Returns the column that has most of `prompts` or a prompt header. A single unnamed column holds replies."""
    normalized_prompts, named_columns = set(map(_strip_punctuation, prompts)), table.find_columns(headers.PROMPT)
    columns = sorted(table.list_nonempty_columns() - table.find_columns(headers.QUALIFIED_REPLY))
    matches = {
        column: normalized_prompts & {_strip_punctuation(row.cells.get(column, "")) for row in table.rows}
        for column in columns
    }
    candidates = [
        column for column in columns if column in named_columns or 2 * len(matches[column]) > len(normalized_prompts)
    ]
    if not named_columns and len(table.list_nonempty_columns()) == 1:
        return None
    return max(candidates, key=lambda column: (len(matches[column]), column in named_columns), default=None)


def _select_reply_column(table: _Table, system_name: str, prompt_column: int | None) -> int:
    """A column that lacks the system's name is selected only if no other column could be that system's."""
    named_columns = table.find_columns(headers.compile_system_pattern([system_name])) - {prompt_column}
    if not named_columns and (named_columns := table.find_columns(headers.QUALIFIED_REPLY)):
        other_columns = table.list_text_columns() - table.find_columns(headers.PROMPT, headers.NOTES)
        # A name such as "Model reply" implies that the sheet has other replies, under any name.
        is_qualified = not table.find_columns(headers.REPLY)
        named_columns |= other_columns if is_qualified else other_columns & table.find_columns(headers.ANY_REPLY)
    return table.select_column("reply", system_name, named_columns, prompt_column)


def _match_rows_to_prompts(table: _Table, column: int, prompts: Sequence[str]) -> list[Row]:
    """Returns one row per prompt. Other rows are ignored, so a study can use a subset of a file."""
    unmatched_rows = {row.number: row for row in table.rows}
    matched_rows: dict[str, Row] = {}
    normalizers: list[Callable[[str], str]] = [_format_prompt, _normalize_prompt, _strip_punctuation]  # strictest first
    for normalize in normalizers:
        rows_by_text = collections.defaultdict(list)
        for row in unmatched_rows.values():
            rows_by_text[normalize(_parse_prompt(row.cells.get(column, "")))].append(row)
        for prompt in [prompt for prompt in prompts if prompt not in matched_rows]:
            match rows_by_text.pop(normalize(prompt), []):
                case [row]:
                    matched_rows[prompt] = unmatched_rows.pop(row.number)
                case [first, second, *_]:
                    raise UserError(
                        f"{table.path} repeats {_format_prompt(prompt)!r} in rows {first.number} and {second.number}: "
                        "keep one"
                    )
    for prompt in prompts:
        if prompt not in matched_rows:
            raise UserError(
                f"{table.path} has no row for the prompt {_format_prompt(prompt)!r}: add it, or check --prompts"
            )
    return [matched_rows[prompt] for prompt in prompts]


def _check_unmatched_prompts(table: _Table, known_columns: set[int]) -> None:
    """Rejects a column whose text differs in most rows. It may have reworded prompts, in another order."""
    for column in sorted(table.list_nonempty_columns() - known_columns):
        texts = {text for row in table.rows if re.search(r"[^\W\d]{2}", text := row.cells.get(column, ""))}
        if 2 * len(texts) > len(table.rows) and len(texts) > 1 and not table.parse_serial_numbers(column):
            raise UserError(
                f"{table.path}, column {column + 1}, may have the prompts, but does not match them: "
                "copy them from --prompts, or delete the column to match the replies by row order"
            )


def _check_order(table: _Table, expected_count: int) -> None:
    """Checks that rows align with prompts. The count is not enough: an unrecognized header offsets a missing reply."""
    row_numbers = [row.number for row in (table.header, *table.rows) if row]
    blank_rows = [previous + 1 for previous, current in itertools.pairwise(row_numbers) if current > previous + 1]
    is_double_spaced = len(table.rows) > 2 and {row.number + 1 for row in table.rows[:-1]} <= set(blank_rows)
    if blank_rows and not is_double_spaced:
        raise UserError(
            f"{table.path}, row {blank_rows[0]}, is blank, so the replies below it may be misaligned with the prompts: "
            "write ... for an empty reply, or delete the row"
        )
    if len(table.rows) != expected_count:
        header_note = f" below its header in row {table.header.number}" if table.header else ""
        raise UserError(
            f"{table.path} has {len(table.rows)} replies{header_note} for {expected_count} prompts: "
            "write one per line in prompt order, or a CSV file with the columns prompt and reply"
        )
    for serial_numbers in map(table.parse_serial_numbers, table.list_nonempty_columns()):
        if not _is_row_numbering(serial_numbers) and _is_row_numbering(sorted(serial_numbers)):
            raise UserError(f"{table.path} has numbered rows that are out of order: sort them, or add a prompt column")


def _check_first_reply(table: _Table, column: int) -> None:
    """Requires a sheet to mark its first reply, with a header above `column` or with row numbers, if it is ambiguous.

    The row count does not distinguish N replies from an unrecognized header and N - 1 replies.
    """
    if not table.is_table:
        table.check_unknown_header(column, "reply")
        return
    has_header = table.header and column in table.header.cells
    serial_numbers = map(table.parse_serial_numbers, table.list_nonempty_columns() - {column})
    first_cell = table.rows[0].cells[column]
    if not (has_header or headers.is_unambiguous_reply(first_cell) or any(map(_is_row_numbering, serial_numbers))):
        raise UserError(
            f"{table.path} has no prompt column and starts with {first_cell!r}, "
            "which may be a header: rename it to reply, or add the header reply above it"
        )


def _is_row_numbering(numbers: list[int]) -> bool:
    return bool(numbers) and any(numbers == list(range(start, start + len(numbers))) for start in (0, 1))


def _parse_prompt(cell: str) -> str:
    """Parses a prompt whose turns are delimited by the stored separator or by the one that the commands print."""
    turns = cell.replace(_DISPLAY_SEPARATOR, conversation.TURN_SEPARATOR).split(conversation.TURN_SEPARATOR)
    return conversation.join_turns(turn.strip() for turn in turns if turn.strip())


def _format_prompt(prompt: str) -> str:
    return to_single_line(conversation.format_for_display(prompt))


def _normalize_prompt(prompt: str) -> str:
    """Normalizes case, Unicode and quotation marks, which a spreadsheet's autocorrect may change."""
    return unicodedata.normalize("NFKC", _format_prompt(prompt)).casefold().translate(_STRAIGHT_QUOTES)


def _strip_punctuation(prompt: str) -> str:
    """Also removes whitespace and sentence punctuation, which people omit when they retype a prompt."""
    normalized_prompt = _normalize_prompt(prompt)
    return _SENTENCE_PUNCTUATION.sub("", normalized_prompt) or normalized_prompt
