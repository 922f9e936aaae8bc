"""A batch of deduplicated and cleaned conversations in columnar form, so that filters are vectorized over turns."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining import cleaning
from pipelines.mining.stats import DUPLICATE, MiningStats
from pipelines.sources.base import DELETION_REASONS
from pipelines.sources.conversation_table import ConversationTable, TurnLinks, find_turn_rows
from pipelines.sources.kernels import nullify_empty, to_mask

NO_AUTHOR = -1


class ConversationBatch:
    """Row `i` of each [turns] array describes row `i` of `turns`.

    Attributes:
        conversations, turns: The columns of a `ConversationTable`, as the source gave them.
        conversation_indices: [turns] The row of each turn's conversation.
        parents: [turns] The parent's row, NO_PARENT or MISSING_PARENT.
        texts: [turns] The cleaned text, as an Arrow array.
        lengths: [turns] The text's length in characters.
        system_prompts: [conversations] The cleaned system prompt, or null.
        source_drop_masks: By reason, [turns] whether the source dropped the turn or its conversation.
    """

    def __init__(self, table: ConversationTable, curated: bool, stats: MiningStats) -> None:
        table = _deduplicate_turns(table, stats)
        self.conversations, self.turns, self.curated = table.conversations, table.turns, curated
        self.conversation_indices, _, self.parents = table.links
        self.set_texts(cleaning.clean_texts(self.turns["text"], curated))
        self.system_prompts = nullify_empty(cleaning.clean_texts(self.conversations["system"], curated))
        self.source_drop_masks = split_into_masks(self.turns["drop"])
        for reason, mask in split_into_masks(self.conversations["drop"]).items():
            self.source_drop_masks[reason] = self.source_drop_masks.get(reason, False) | mask[self.conversation_indices]

    def set_texts(self, texts: pa.Array) -> None:
        self.texts, self.lengths = texts, pc.utf8_length(texts).to_numpy()

    @functools.cached_property
    def author_codes(self) -> np.ndarray:
        """[turns] A number that identifies the author, or NO_AUTHOR."""
        return nullify_empty(self.turns["author"]).dictionary_encode().indices.fill_null(NO_AUTHOR).to_numpy()

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """[turns] The rating or the score, or NaN."""
        scores = self.turns["score"].cast(pa.float64(), safe=False)
        return pc.coalesce(self.turns["rating"], scores).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def roots(self) -> np.ndarray:
        """[turns] The row of the earliest ancestor in the batch, or any row of a cycle. Uses pointer jumping."""
        ancestors = np.where(self.parents >= 0, self.parents, np.arange(len(self.parents)))
        for _ in range(len(ancestors).bit_length()):
            if np.array_equal(ancestors, ancestors := ancestors[ancestors]):
                break
        return ancestors

    @functools.cached_property
    def rejections(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the turns that have a `preferred_id`, and the rows that those ids refer to."""
        if (preferred_ids := self.turns["preferred_id"]).null_count == len(preferred_ids):
            return np.empty(0, int), np.empty(0, int)
        (preferred_rows,) = find_turn_rows(self.conversation_indices, self.turns["id"], preferred_ids)
        return np.flatnonzero(preferred_rows >= 0), preferred_rows[preferred_rows >= 0]

    def flag_same_speaker(self, other_rows: np.ndarray) -> np.ndarray:
        """Returns [turns]: whether the turn has the same known author, and the same role, as that of `other_rows`."""
        authors, roles = self.author_codes, self.turns["role"].dictionary_encode().indices.fill_null(-1).to_numpy()
        return (authors != NO_AUTHOR) & (authors == authors[other_rows]) & (roles == roles[other_rows])


def split_into_masks(labels: pa.Array) -> dict[str, np.ndarray]:
    """Returns a mask for each distinct label that is not null or empty."""
    encoded = labels.dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    return {label: codes == code for code, label in enumerate(encoded.dictionary.to_pylist()) if label}


def _deduplicate_turns(table: ConversationTable, stats: MiningStats) -> ConversationTable:
    """Keeps each id's first copy, unless a later one has priority: a newer dump may record a deletion."""
    turns, (conversation_indices, first_copies, parents) = table.turns, table.links
    is_first = first_copies == np.arange(len(turns))
    if is_first.all():
        return table
    is_counted = ~to_mask(turns["context_only"])
    priorities = (  # Lowest first.
        to_mask(pc.not_equal(turns["author"], "")),
        is_counted,
        to_mask(pc.not_equal(turns["drop"], "")),
        to_mask(pc.is_in(turns["drop"], pa.array(DELETION_REASONS))),
    )
    order = np.lexsort((*(~priority for priority in priorities), first_copies))
    rows = order[np.unique(first_copies[order], return_index=True)[1]]
    stats.add_skipped(DUPLICATE, int(is_counted.sum() - is_counted[rows].sum()))
    new_rows, parents = np.cumsum(is_first) - 1, parents[rows]
    parents = np.where(parents >= 0, new_rows[np.maximum(parents, 0)], parents)
    links = TurnLinks(conversation_indices[rows], np.arange(len(rows)), parents)
    return ConversationTable(table.conversations, turns.take(rows), links)
