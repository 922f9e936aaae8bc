"""Builds conversations from the records of one key."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pipelines.sources.base import Conversation, Skipped, Turn
from pipelines.sources.files import MAX_DOCUMENT_BYTES, MAX_EXPANSION
from pipelines.sources.tables.content import ASSISTANT, ROLES_BY_ALIAS, SYSTEM, USER
from pipelines.sources.tables.duplicates import mark_duplicates
from pipelines.sources.tables.linking import chain_pairs, link_sequence, link_tree
from pipelines.sources.tables.ordering import compute_sort_keys
from pipelines.sources.tables.records import TableRecord
from pipelines.sources.tables.turn_parsing import TableTurn, compute_digest, infer_role
from schemas.text.conversation import MAX_HISTORY

FILE_ORDER_NOTE = "file_order"


class _Thread(NamedTuple):
    """The linked turns of one conversation."""

    record: TableRecord  # That of its first row.
    turns: list[TableTurn]
    is_tree: bool
    is_pair: bool
    note: str | None


def build_conversations(records: list[TableRecord], allow_user_responses: bool) -> Iterator[Conversation | Skipped]:
    skip_counts: Counter[str] = Counter()
    threads = [_build_thread(group, skip_counts) for group in _group_records(records)]
    if len(threads) > 1:
        mark_duplicates([(thread.record, thread.turns) for thread in threads if not thread.is_tree], skip_counts)
    for thread in threads:
        yield from _convert_thread(thread, allow_user_responses)
    yield from itertools.starmap(Skipped, skip_counts.items())


def _group_records(records: list[TableRecord]) -> list[list[TableRecord]]:
    """Returns the records of each conversation."""
    fragments_by_scope: dict[str, list[TableRecord]] = {}
    for record in records:
        if not record.is_complete:
            fragments_by_scope.setdefault(record.scope, []).append(record)
    groups = list(fragments_by_scope.values())
    if len(groups) > 1 and _can_merge_files(groups):
        groups = [list(itertools.chain(*groups))]
    return [[record] for record in records if record.is_complete] + groups


def _can_merge_files(groups: list[list[TableRecord]]) -> bool:
    """A conversation may span files, unless their ids or sort keys conflict, as when each file numbers from 1."""
    if len({(group[0].splits, group[0].has_parent_ids, _is_pair(group[0])) for group in groups}) > 1:
        return False
    if groups[0][0].has_parent_ids:
        turns = (turn for group in groups for record in group for turn in record.turns)
        texts_by_id: dict[str | None, str] = {}
        return all(turn.drop_reason or texts_by_id.setdefault(turn.id, turn.text) == turn.text for turn in turns)
    orders = [order for group in groups for order in {record.order for record in group}]
    if not all(orders) or not (sort_keys := compute_sort_keys(orders)):
        return False
    return len(set(sort_keys)) == len({next(filter(None, order)) for order in orders}) == len(orders)


def _is_pair(record: TableRecord) -> bool:
    return record.turns[0].is_context


def _build_thread(records: list[TableRecord], skip_counts: Counter[str]) -> _Thread:
    sorted_records = _sort_records(records) if len(records) > 1 and not records[0].has_parent_ids else records
    records = sorted_records or records
    first_record = records[0]
    default_splits = next(filter(None, (record.splits for record in records)), ())
    for record in records:
        for turn in record.turns:
            turn.system, turn.splits = record.system, record.splits or default_splits
    is_pair = _is_pair(first_record)
    has_chained_pairs = is_pair and len(records) > 1
    turns = chain_pairs(records) if has_chained_pairs else [turn for record in records for turn in record.turns]
    _resolve_roles(turns)
    if len(records) > 1:
        first_record.user_id = _find_user_id(records)
    is_tree = has_chained_pairs or first_record.has_parent_ids
    if _exceeds_system_prompt_limit(turns):
        skip_counts["too_large"] += sum(turn.role != SYSTEM and not turn.is_context for turn in turns)
        turns = []
    linked_turns = (link_tree if is_tree else link_sequence)(turns, first_record.system, skip_counts)
    return _Thread(first_record, linked_turns, is_tree, is_pair, None if sorted_records else FILE_ORDER_NOTE)


def _find_user_id(records: list[TableRecord]) -> str | None:
    """Prefers a user's turn, then a root, since the column may have an agent's id in the other rows."""
    candidates = (record for record in records if record.user_id)
    return min(
        candidates,
        key=lambda record: (record.turns[0].role != USER, bool(record.turns[0].parent_id)),
        default=records[0],
    ).user_id


def _sort_records(records: list[TableRecord]) -> list[TableRecord] | None:
    """Returns None if the order cannot be determined. A system message without an order comes first."""
    preamble, rows = list[TableRecord](), list[TableRecord]()
    has_order = any(record.order for record in records)
    for record in records:
        (preamble if has_order and not record.order and infer_role(record.turns[0]) == SYSTEM else rows).append(record)
    if (sort_keys := compute_sort_keys([record.order for record in rows])) is None:
        return None
    indices = range(len(rows))
    # In a file that lists the newest row first, rows with equal timestamps may be in either order.
    is_descending = sort_keys[0] > sort_keys[-1] and sort_keys == sorted(sort_keys, reverse=True)
    candidates = [
        [rows[index] for index in sorted(tie_order, key=sort_keys.__getitem__)]
        for tie_order in ((indices, indices[::-1]) if is_descending else (indices,))
    ]
    return preamble + (min(candidates, key=_count_irregular_turns) if is_descending else candidates[0])


def _count_irregular_turns(records: list[TableRecord]) -> int:
    """Counts the departures from a dialogue that the user starts and in which the speakers alternate."""
    speakers = [ASSISTANT, *(infer_role(record.turns[0]) or record.turns[0].speaker for record in records)]
    return sum(first == second for first, second in itertools.pairwise(speakers))


def _resolve_roles(turns: list[TableTurn]) -> None:
    """Treats speaker names as roles only if all are role aliases: "human" and "gpt", but not "ann" and "bot"."""
    roleless_turns = [turn for turn in turns if turn.speaker and not turn.role]
    if roleless_turns and all(str(turn.speaker).lower() in ROLES_BY_ALIAS for turn in roleless_turns):
        for turn in roleless_turns:
            turn.role, turn.speaker = ROLES_BY_ALIAS[str(turn.speaker).lower()], None
    roles = [turn.role for turn in turns]
    # Task-oriented dialogue datasets call the assistant "system".
    if SYSTEM in roles and USER in roles and ASSISTANT not in roles:
        for turn in turns[roles.index(USER) :]:
            turn.role = ASSISTANT if turn.role == SYSTEM else turn.role


def _convert_thread(thread: _Thread, allow_user_responses: bool) -> Iterator[Conversation]:
    """Yields a Conversation for each system prompt and split in the thread, with the earlier turns as context."""
    record, turns, note = thread.record, thread.turns, thread.note
    segments: dict[tuple[str | None, tuple[str, ...]], list[TableTurn]] = {}
    for turn in turns:
        if not turn.is_context:
            segments.setdefault((turn.system, turn.splits), []).append(turn)
    allow_user_responses |= thread.is_pair  # A pair's last turn is a response, whatever its role.
    drop_reason = "too_large" if _exceeds_expansion_limit(turns) else None
    turns_by_id = {turn.id: turn for turn in turns} if len(segments) > 1 else {}
    all_generated_ids = {turn.id for turn in turns if turn.has_generated_id}
    for (system, splits), members in segments.items():
        if len(segments) == 1:
            converted_turns = [_convert_turn(turn, turn.is_context, allow_user_responses) for turn in turns]
        else:
            ancestors = {turn.id: turn for member in members for turn in _get_ancestors(member, turns_by_id)}
            converted_turns = [_convert_turn(turn, False, allow_user_responses) for turn in members]
            context_ids = sorted(ancestors.keys() - {member.id for member in members}, key=str)
            converted_turns += [_convert_turn(ancestors[turn_id], True, False) for turn_id in context_ids]
        converted_turns += [turn for member in members if member.rejected_texts for turn in _convert_rejected(member)]
        conversation = Conversation(
            record.conversation_id, converted_turns, record.community, drop_reason, note, system, splits, record.user_id
        )
        generated_ids = [record.conversation_id] if record.has_generated_id else []
        generated_ids += [
            str(turn.id) for turn in members if turn.has_generated_id and (allow_user_responses or turn.role != USER)
        ]
        # Any other turn may be a prompt. A replacement depends on the id's index in this list.
        generated_ids += [turn.id for turn in converted_turns if turn.id in all_generated_ids]
        conversation.generated_ids, conversation.has_handles = tuple(dict.fromkeys(generated_ids)), record.has_handles
        yield conversation
        note = None


def _get_ancestors(turn: TableTurn, turns_by_id: Mapping[str | None, TableTurn]) -> Iterator[TableTurn]:
    """Yields the turns that a pair can store before `turn`: the prompt, then the history."""
    for _ in range(MAX_HISTORY + 1):
        if turn.parent_id not in turns_by_id:
            return
        yield (turn := turns_by_id[turn.parent_id])


def _exceeds_system_prompt_limit(turns: list[TableTurn]) -> bool:
    """Each system message extends the system prompt, so their total size is quadratic in their number."""
    texts = [turn.text for turn in turns if turn.role == SYSTEM]
    return len(texts) > MAX_EXPANSION and _is_too_large(len(texts) * sum(map(len, set(texts))) // 2, turns)


def _exceeds_expansion_limit(turns: list[TableTurn]) -> bool:
    """Every pair copies its earlier turns and system prompt, and this source has no default length limit for these."""
    if len(turns) <= MAX_EXPANSION:
        return False
    turns_by_id = {turn.id: turn for turn in turns}
    responses = (turn for turn in turns if turn.role != USER and not turn.is_context)
    copied_chars = sum(
        len(response.system or "") + sum(len(turn.text) for turn in _get_ancestors(response, turns_by_id))
        for response in responses
    )
    return _is_too_large(copied_chars, turns)


def _is_too_large(copied_chars: int, turns: list[TableTurn]) -> bool:
    input_chars = sum(len(turn.text) for turn in turns) + max(len(turn.system or "") for turn in turns)
    return copied_chars > max(MAX_DOCUMENT_BYTES, MAX_EXPANSION * input_chars)


def _convert_turn(turn: TableTurn, is_context: bool, allow_user_response: bool) -> Turn:
    is_user = turn.role == USER
    exclusion_reason = turn.exclusion_reason or ("lost_context" if turn.lacks_context else None)
    return Turn(
        str(turn.id),
        turn.parent_id,
        turn.text,
        author=turn.speaker,
        score=turn.score,
        rating=turn.rating,
        drop=turn.drop_reason,
        context_only=is_context,
        link=turn.link,
        licence=turn.licence,
        credit=turn.credit,
        accepted=turn.accepted,
        role="user" if is_user else "assistant" if turn.role else None,
        prompt_only="user_turn" if is_user and not allow_user_response else exclusion_reason,
        created_at=turn.created_at,
    )


def _convert_rejected(response: TableTurn) -> Iterator[Turn]:
    for text in dict.fromkeys(response.rejected_texts):
        turn_id = compute_digest(response.id, "rejected", text)
        yield Turn(turn_id, None, text, context_only=True, role="assistant", preferred_id=response.id)
