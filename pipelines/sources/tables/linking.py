"""Sets each turn's parent and system prompt, and removes the system and tool turns."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Sequence

from pipelines.sources.tables.content import ASSISTANT, SYSTEM, TOOL, USER
from pipelines.sources.tables.records import TableRecord
from pipelines.sources.tables.turn_parsing import TableTurn, compute_digest


@dataclasses.dataclass(frozen=True)
class _Context:
    """What a turn inherits from the turns before it."""

    row_system: str | None  # From the system column.
    system_messages: tuple[str, ...] = ()
    is_incomplete: bool = False  # Media or a tool call, which pairs cannot store, came earlier.

    @functools.cached_property
    def system(self) -> str | None:
        return "\n\n".join(dict.fromkeys(filter(None, (self.row_system, *self.system_messages)))) or None

    def apply_to_turn(self, turn: TableTurn) -> "_Context":
        """Sets the turn's `system` and `lacks_context`. Returns the context of its replies."""
        context = self
        if turn.system and turn.system != self.row_system:
            context = dataclasses.replace(context, row_system=turn.system)
        if turn.role == SYSTEM:  # A repeated message moves to the end.
            earlier_messages = (text for text in self.system_messages if text != turn.text)
            context = dataclasses.replace(context, system_messages=(*earlier_messages, turn.text))
        if turn.role == TOOL or turn.lacks_context:
            context = dataclasses.replace(context, is_incomplete=True)
        turn.system, turn.lacks_context = context.system, context.is_incomplete
        return context


def link_sequence(turns: list[TableTurn], system: str | None, skip_counts: Counter[str]) -> list[TableTurn]:
    """Merges consecutive turns of one speaker, and links each turn to the previous one."""
    groups: list[list[TableTurn]] = []
    texts_by_id: dict[str | None, str] = {}
    context = _Context(system)
    for turn in turns:
        context = context.apply_to_turn(turn)
        if turn.role in (SYSTEM, TOOL):
            _count_tool_call(turn, skip_counts)
        elif turn.id and texts_by_id.get(turn.id) == turn.text:
            skip_counts["duplicate"] += 1
        else:
            _append_turn(groups, turn, skip_counts)
        if turn.id in texts_by_id:
            turn.id = None
        elif turn.id:
            texts_by_id[turn.id] = turn.text
    parent_id = None
    for first_turn, *continuations in groups:
        if continuations:
            first_turn.text = "\n\n".join(turn.text for turn in (first_turn, *continuations))
            skip_counts["joined"] += len(continuations)
        if not first_turn.id:
            _generate_id(first_turn, parent_id)
        first_turn.parent_id, parent_id = parent_id, first_turn.id
    return [group[0] for group in groups]


def link_tree(turns: list[TableTurn], system: str | None, skip_counts: Counter[str]) -> list[TableTurn]:
    """Links the children of a system or tool turn to the nearest remaining ancestor."""
    turn_ids = {turn.id for turn in turns}
    children_by_id: dict[str | None, list[TableTurn]] = {}
    for turn in turns:
        children_by_id.setdefault(turn.parent_id if turn.parent_id in turn_ids else None, []).append(turn)
    # Breadth first, with each turn's context and nearest remaining ancestor. A cycle is never reached.
    queue: list[tuple[TableTurn, _Context, TableTurn | None]]
    queue = [(root, _Context(system), None) for root in children_by_id.pop(None, ())]
    for turn, inherited_context, ancestor in queue:
        context = inherited_context.apply_to_turn(turn)
        if ancestor and ancestor.exclusion_reason and ancestor.role == turn.role == ASSISTANT:
            turn.parent_id = ancestor.parent_id  # See `_append_turn`.
        is_removed = turn.role in (SYSTEM, TOOL)
        for child in children_by_id.pop(turn.id, ()):
            child.parent_id = turn.parent_id if is_removed else turn.id
            queue.append((child, context, ancestor if is_removed else turn))
    for turn in turns:
        _count_tool_call(turn, skip_counts)
    return [turn for turn in turns if turn.role not in (SYSTEM, TOOL)]


def chain_pairs(records: Sequence[TableRecord]) -> list[TableTurn]:
    """Assigns ids and parent ids to sorted pairs, so that each one follows the response of the previous pair.

    Pairs with the same order and prompt are alternatives. The conversation continues from the first that is accepted.
    """
    id_counts = Counter(record.turns[-1].id for record in records)
    # In some tables each prompt repeats the previous response.
    has_overlap = all(first.turns[-1].text == second.turns[0].text for first, second in itertools.pairwise(records))
    turns: list[TableTurn] = []
    last_response_id = None
    for _, group in itertools.groupby(records, lambda record: (record.order, record.turns[0].text)):
        alternatives = list(group)
        for record in alternatives:
            parent_id = last_response_id
            for turn in record.turns[1:] if has_overlap and parent_id else record.turns:
                if not turn.id or id_counts[turn.id] != 1:
                    _generate_id(turn, parent_id)
                turn.parent_id, parent_id = parent_id, turn.id
                turns.append(turn)
        responses = (record.turns[-1] for record in alternatives)
        last_response_id = min(responses, key=lambda response: bool(response.exclusion_reason)).id
    return turns


def _generate_id(turn: TableTurn, parent_id: str | None) -> None:
    turn.id, turn.has_generated_id = compute_digest(parent_id, turn.text), True


def _append_turn(groups: list[list[TableTurn]], turn: TableTurn, skip_counts: Counter[str]) -> None:
    """Adds `turn` to the last group if it continues that group's message, and otherwise starts a group."""
    is_user = turn.role == USER
    # Chat formats merge consecutive turns of one role, so an excluded turn would become part of this response.
    while not is_user and not turn.exclusion_reason and groups and _has_same_speaker(groups[-1][-1], turn):
        if not (reason := groups[-1][0].exclusion_reason):
            break
        skip_counts[reason] += len(groups.pop())
    if not groups or not _has_same_speaker(groups[-1][-1], turn):
        groups.append([turn])
    elif is_user:
        groups[-1][0].exclusion_reason = groups[-1][0].exclusion_reason or turn.exclusion_reason
        groups[-1].append(turn)
    elif (groups[-1][0].exclusion_reason, groups[-1][0].lacks_context) == (turn.exclusion_reason, turn.lacks_context):
        groups[-1].append(turn)
    else:
        groups.append([turn])


def _has_same_speaker(previous_turn: TableTurn, turn: TableTurn) -> bool:
    """False across the boundary of a dropped turn or of a pair's context."""
    speaker = previous_turn.role or previous_turn.speaker
    has_boundary = previous_turn.is_context or previous_turn.drop_reason or turn.drop_reason
    return bool(speaker) and speaker == (turn.role or turn.speaker) and not has_boundary


def _count_tool_call(turn: TableTurn, skip_counts: Counter[str]) -> None:
    if turn.role == TOOL and not turn.is_context:
        skip_counts["tool_call"] += 1
