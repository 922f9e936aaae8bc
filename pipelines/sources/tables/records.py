"""Converts a row of any format to the record that is shuffled."""

import contextlib

from pipelines.sources.base import Record
from pipelines.sources.cell_parsing import MalformedRowError, parse_identifier, parse_objects, parse_text
from pipelines.sources.tables.column_mapping import ColumnMapping, RowFormat
from pipelines.sources.tables.columns import ORDER_FIELDS, Fields
from pipelines.sources.tables.content import SYSTEM
from pipelines.sources.tables.ordering import RowOrder, extract_order
from pipelines.sources.tables.roots import RootIndex
from pipelines.sources.tables.splits import infer_sheet_splits, parse_split
from pipelines.sources.tables.turn_parsing import (
    TableTurn,
    compute_digest,
    infer_role,
    parse_pair,
    parse_rejected,
    parse_system_prompt,
    parse_tree,
    parse_turn,
    parse_turn_list,
)


class TableRecord(Record):
    """The turns of one row: a complete conversation, or a fragment of the conversation whose id is `key`."""

    turns: list[TableTurn]
    conversation_id: str
    has_parent_ids: bool  # Otherwise each turn replies to the previous one.
    is_complete: bool
    scope: str = ""  # Identifies a fragment's file and sheet, because two may use one id for different turns.
    order: RowOrder = ()  # Set for a fragment without parent ids.
    splits: tuple[str, ...] = ()  # See `Conversation.splits`.
    system: str | None = None
    community: str | None = None
    user_id: str | None = None
    explicit_id: str | None = None  # From the conversation id column.
    has_generated_id: bool = False  # `conversation_id` is a digest of text.
    has_handles: bool = False


def build_record(
    mapping: ColumnMapping, fields: Fields, root_index: RootIndex | None, key_turn_count: int
) -> TableRecord:
    """The key of a complete conversation is a hash of its first `key_turn_count` turns."""
    explicit_id = parse_identifier(fields.get("conversation"))
    if mapping.row_format is RowFormat.TURN:
        record = _build_turn_record(mapping, fields, explicit_id, root_index)
    elif mapping.row_format is RowFormat.LIST:
        turns, is_tree = parse_turn_list(fields)
        row_id = explicit_id or parse_identifier(fields.get("id"))
        conversation_id, is_complete = row_id or _hash_context(turns), not (is_tree and explicit_id)
        key = _hash_opening(turns, key_turn_count) if is_complete else conversation_id
        record = TableRecord(key, turns, conversation_id, is_tree, is_complete, has_generated_id=not row_id)
    else:
        turns = parse_pair(fields)
        is_complete = not explicit_id or _includes_history(mapping, turns)
        conversation_id = explicit_id or _hash_context(turns)
        key_suffix = explicit_id if explicit_id and turns[0].is_context else ""
        key = _hash_opening(turns, key_turn_count) + key_suffix if is_complete else conversation_id
        record = TableRecord(key, turns, conversation_id, False, is_complete, has_generated_id=not explicit_id)
    record.explicit_id = explicit_id
    if not record.is_complete and not record.has_parent_ids:
        record.order = extract_order(fields)
    if "rejected" in fields:
        is_turn_list = mapping.row_format is RowFormat.LIST and "response" not in fields
        is_text_list = "speakers" in mapping.columns  # As in Glimpse's own pairs.
        record.turns[-1].rejected_texts = parse_rejected(fields["rejected"], record.turns, is_turn_list, is_text_list)
    _set_row_metadata(record, fields)
    return record


def _set_row_metadata(record: TableRecord, fields: Fields) -> None:
    if "system" in fields:
        record.system = parse_system_prompt(fields["system"])
    if "community" in fields:
        record.community = parse_identifier(fields["community"])
    if "userid" in fields:
        with contextlib.suppress(MalformedRowError):  # The pair does not depend on it.
            record.user_id = parse_identifier(fields["userid"])
    if "split" in fields:
        record.splits = parse_split(parse_identifier(fields["split"]))
    if "sheet" in fields:
        record.scope = parse_text(fields["sheet"])
        record.splits = record.splits or infer_sheet_splits(record.scope)


def _build_turn_record(
    mapping: ColumnMapping, fields: Fields, conversation_id: str | None, root_index: RootIndex | None
) -> TableRecord:
    has_parent_ids = (
        "parent" in mapping.columns
        or "conversation" not in mapping.columns
        or ("replies" in fields and bool(parse_objects(fields["replies"])))
    )
    if "parent" in mapping.columns and "id" not in fields:
        raise MalformedRowError("no id")
    turns = list(parse_tree(fields)) if has_parent_ids else [parse_turn(fields)]
    if "conversation" not in mapping.columns:
        conversation_id = root_index.find_root(str(turns[0].id)) if root_index else turns[0].id
    if not conversation_id:
        raise MalformedRowError("no conversation id")
    record = TableRecord(conversation_id, turns, conversation_id, has_parent_ids, is_complete=False)
    record.has_generated_id = turns[0].has_generated_id and conversation_id == turns[0].id
    return record


def _includes_history(mapping: ColumnMapping, turns: list[TableTurn]) -> bool:
    """Returns whether a pair row supplies its own earlier turns, so that it does not continue the previous row."""
    if "history" in mapping.columns or not turns[0].is_context:
        return True
    has_order = not mapping.columns.keys().isdisjoint(ORDER_FIELDS)
    return not has_order and sum(turn.is_context and infer_role(turn) != SYSTEM for turn in turns) > 1


def _hash_context(turns: list[TableTurn]) -> str:
    """Hashes all but the last turn, ignoring case and whitespace, so that all responses to a prompt share a split."""
    context = "".join([turn.text for turn in turns[:-1] or turns if turn.role != SYSTEM])
    return compute_digest("".join(context.lower().split()))


def _hash_opening(turns: list[TableTurn], turn_count: int) -> str:
    """Hashes the first turns, which duplicate rows share, as do rows that are prefixes of one conversation."""
    return compute_digest(*[turn.text for turn in turns if infer_role(turn) != SYSTEM][:turn_count])
