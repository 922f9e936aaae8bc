"""The source for the user's own tables, with one pair, one list of turns or one turn per row."""

import dataclasses
import functools
import posixpath
import re
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal, Self, override

from pipelines.sources.base import Broken, Conversation, Skipped, Source
from pipelines.sources.cell_parsing import MalformedRowError
from pipelines.sources.files import InputFile
from pipelines.sources.rows import SUFFIXES
from pipelines.sources.tables.column_mapping import ColumnMapping, RowFormat
from pipelines.sources.tables.conversations import FILE_ORDER_NOTE, build_conversations
from pipelines.sources.tables.records import TableRecord, build_record
from pipelines.sources.tables.roots import RootIndex
from pipelines.sources.tables.splits import UnknownSplitError, infer_file_splits
from pipelines.sources.tables.table import Table
from pipelines.sources.tables.turn_parsing import compute_digest
from pipelines.sources.tables.workbook import WORKBOOK_SUFFIX
from schemas.support import settings
from schemas.support.errors import UserError
from schemas.support.settings import setting
from schemas.support.terminal import print_note
from schemas.text.conversation import MAX_HISTORY

_MAX_PREVIEWED_FILES = 20
# Metadata, Excel's lock files, and a repository's own text files.
_NON_DATA_FILE = re.compile(r"(_|~\$).*|(readme|licen[cs]e|requirements)([-_.](dev|test|mit|apache|\w\w))?\.txt")


def _declare_column(help_text: str) -> Any:
    return setting(None, help_text, metavar="NAME")


@dataclasses.dataclass(frozen=True)
class Tables(Source[TableRecord]):
    name = "table"
    expects = "tables (.csv, .tsv, .txt, .json, .jsonl, .parquet, .xlsx)"
    licence = "That of the tables that these pairs were made from."
    terms = "Check that you may train on and share what is in the tables."
    record_type = TableRecord
    requirements = ("openpyxl", "python-dateutil")
    drop_reasons = (
        *("deleted", "duplicate", "joined", "lost_context", "other_sheet", "rejected"),
        *("removed", "too_large", "tool_call", "user_turn", "zero_weight"),
    )
    shared_defaults: ClassVar = {"history": MAX_HISTORY}
    curated = True
    notes: ClassVar = {
        FILE_ORDER_NOTE: "{count} conversation(s) were kept in file order, because a turn's index or timestamp is "
        "missing, invalid or ambiguous; write timestamps as 2024-01-31 09:30"
    }

    # FIELD_column overrides the inferred column of a field in `columns.py`.
    prompt_column: str | None = _declare_column("the prompt, with one pair per row; without a header, count from 1")
    response_column: str | None = _declare_column("the response, with one pair per row")
    rejected_column: str | None = _declare_column("a worse response, which pipelines.preferences pairs with it")
    input_column: str | None = _declare_column("text to append to the prompt")
    system_column: str | None = _declare_column("the system prompt")
    turns_column: str | None = _declare_column("a list of turns (chat messages), with one conversation per row")
    text_column: str | None = _declare_column("the turn's text, with one turn per row")
    id_column: str | None = _declare_column("the turn's id")
    parent_column: str | None = _declare_column("the id of the turn that it replies to")
    conversation_column: str | None = _declare_column("the conversation's id")
    order_column: str | None = _declare_column("the turn's index or timestamp, if the rows are not sorted")
    role_column: str | None = _declare_column("the turn's role, such as user or assistant")
    speaker_column: str | None = _declare_column("the speaker's name or id")
    weight_column: str | None = _declare_column("0 or false marks a response that must not be learned")
    ignore_columns: tuple[str, ...] = setting((), "read the table as if it lacked these columns", metavar="NAME")
    responses: Literal["assistant", "all"] = setting(
        "assistant", "which roles' turns are responses, if turns have roles"
    )
    handles: Literal["mask", "keep"] | None = setting(None, "whether to mask @name; by default, only in tweets")

    files: tuple[InputFile, ...] = ()  # All the job's files, since splits and parent ids are resolved across files.
    job_id: str = ""  # Part of the cache key of `_build_root_index`, since files may change between jobs.
    key_turn_count: int = 2  # Only duplicates must share a key. With one turn, a common prompt would be a hot key.

    @override
    def for_report(self) -> dict[str, Any]:
        return {name: value for name in settings.get_setting_names(self) if (value := getattr(self, name))}

    @override
    def claims(self, file: InputFile) -> bool:
        return file.suffix in (*SUFFIXES, ".txt", WORKBOOK_SUFFIX) and not _NON_DATA_FILE.fullmatch(file.name)

    @override
    def for_files(self, files: Sequence[InputFile]) -> Self:
        """Logs the inferred columns and splits, and rejects an ambiguous file, before the job starts."""
        source = dataclasses.replace(self, files=tuple(files), job_id=uuid.uuid4().hex)
        file_names_by_status: dict[str, list[str]] = {}
        for file in files[:_MAX_PREVIEWED_FILES]:
            table = source._open_table(file)
            table.check_numeric_labels()
            mapping = table.mapping
            status = f"read as {mapping}" if mapping else "skipped, because it has no rows"
            if mapping and mapping.unused_text_columns:
                status += f"; unused text columns: {', '.join(map(repr, mapping.unused_text_columns))}"
            if mapping and self._has_handles(mapping):
                status += "; @handles are masked (see --handles)"
            file_names_by_status.setdefault(status, []).append(posixpath.basename(file.path))
        for status, file_names in file_names_by_status.items():
            print_note(f"{', '.join(file_names)}: {status}")
        if source._splits_by_path:
            print_note("using the splits in the file names")
        return source

    @override
    def group_by_prompt(self) -> Self:
        return dataclasses.replace(self, key_turn_count=1)

    @override
    def read(self, file: InputFile) -> Iterator[TableRecord | Broken | Skipped]:
        table = self._open_table(file)
        if not (mapping := table.mapping):
            return
        root_index = _build_root_index(self) if mapping.needs_root_index else None
        file_hash, file_splits = compute_digest(ascii(file.path)), self._splits_by_path.get(file.path, ())
        previous_response, previous_conversation_id = None, ""
        keys_by_id: dict[str, str] = {}
        for line_number, fields in table.read_fields():
            try:
                record = (
                    build_record(mapping, fields, root_index, self.key_turn_count)
                    if isinstance(fields, dict)
                    else fields
                )
            except (MalformedRowError, RecursionError) as error:
                record = Broken(line_number, str(error))
            except UnknownSplitError as error:
                raise UserError(f"{file.path}, line {line_number}: {error}") from None
            if isinstance(record, TableRecord):
                record.scope += "" if record.is_complete else file_hash
                record.splits = record.splits or file_splits
                record.has_handles = self._has_handles(mapping)
                if mapping.row_format is RowFormat.LIST and record.is_complete and record.explicit_id:
                    # Overlapping windows of one conversation start with different turns, but need the same key.
                    record.key = keys_by_id.setdefault(record.explicit_id, record.key)
                if mapping.row_format is RowFormat.PAIR and "conversation" not in mapping.columns:
                    # A prompt that equals the previous row's response continues that conversation, in the same split.
                    if record.turns[0].text == previous_response:
                        record.conversation_id = previous_conversation_id
                    previous_response, previous_conversation_id = record.turns[-1].text or None, record.conversation_id
            yield record

    @override
    def assemble(self, records: list[TableRecord]) -> Iterator[Conversation | Skipped]:
        return build_conversations(records, allow_user_responses=self.responses == "all")

    def _has_handles(self, mapping: ColumnMapping) -> bool:
        return self.handles == "mask" if self.handles else mapping.has_handles

    def _open_table(self, file: InputFile) -> Table:
        flags = self.for_report().items()
        overrides = {name.removesuffix("_column"): column for name, column in flags if name.endswith("_column")}
        return Table.open(file, overrides, self.ignore_columns, is_only_file=len(self.files) <= 1)

    @functools.cached_property
    def _splits_by_path(self) -> dict[str, tuple[str, ...]]:
        return infer_file_splits([file.path for file in self.files])


@functools.lru_cache(maxsize=1)
def _build_root_index(source: Tables) -> RootIndex:
    """Reads the ids of all files once per worker, so that the turns themselves need not stay in memory."""
    return RootIndex(edge for file in source.files for edge in source._open_table(file).read_edges())
