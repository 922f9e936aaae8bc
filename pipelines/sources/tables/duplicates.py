"""Keeps one copy of a pair that several rows contain, as when a file has a row for each prefix of a conversation."""

from collections import Counter
from collections.abc import Hashable

from pipelines.sources.tables.records import TableRecord
from pipelines.sources.tables.turn_parsing import REJECTED, TableTurn


def mark_duplicates(sequences: list[tuple[TableRecord, list[TableTurn]]], skip_counts: Counter[str]) -> None:
    """Turns each repeated response into context, and gives a prefix the id of the conversation that extends it.

    The copy that remains is the training one, and then the one in the longest conversation.

    Args:
        sequences: Each conversation's first record and linked turns.
    """
    sequences = sorted(sequences, key=lambda sequence: (sequence[0].splits[:1] != ("train",), -len(sequence[1])))
    trie: dict[tuple[int, str], int] = {}  # Node by parent node and text.
    paths = [_insert_path(trie, turns) for _, turns in sequences]
    # A label is about a row's last response, which stays rejected where it recurs inside a longer row.
    rejected_nodes = {
        (path[-1], turns[-1].system)
        for (_, turns), path in zip(sequences, paths, strict=True)
        if turns and turns[-1].exclusion_reason == REJECTED
    }
    conversation_ids: dict[int, tuple[str, bool]] = {}  # By node: the id, and whether it is generated.
    turns_by_key: dict[Hashable, TableTurn] = {}  # The copies that remain.
    for (record, turns), path in zip(sequences, paths, strict=True):
        if path and path[-1] in conversation_ids:
            record.conversation_id, record.has_generated_id = conversation_ids[path[-1]]
        may_be_window = bool(turns) and not turns[0].is_context
        new_turns_by_key: dict[Hashable, TableTurn] = {}
        for index, (turn, node) in enumerate(zip(turns, path, strict=True)):
            conversation_ids.setdefault(node, (record.conversation_id, record.has_generated_id))
            if (node, turn.system) in rejected_nodes:
                turn.exclusion_reason = REJECTED
            if turn.is_context or turn.drop_reason or turn.exclusion_reason or turn.lacks_context:
                continue
            keys: list[Hashable] = [(node, turn.system)]
            # Lists that state one conversation id may be overlapping windows, so their earlier turns may differ.
            if record.explicit_id and index and may_be_window:
                keys.append((record.explicit_id, turns[index - 1].text, turn.text, turn.system))
            if original := next(filter(None, map(turns_by_key.get, keys)), None):
                turn.is_context = True
                original.rejected_texts += turn.rejected_texts
                skip_counts["duplicate"] += 1
            new_turns_by_key |= dict.fromkeys(keys, original or turn)
        turns_by_key |= new_turns_by_key


def _insert_path(trie: dict[tuple[int, str], int], turns: list[TableTurn]) -> list[int]:
    """Returns each turn's node, which is equal for turns that have the same text and the same earlier turns."""
    node = 0
    return [node := trie.setdefault((node, turn.text), len(trie) + 1) for turn in turns]
