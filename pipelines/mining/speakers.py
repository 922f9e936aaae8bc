"""Assigns pseudonymous speaker labels to turns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining.conversation_batch import NO_AUTHOR, ConversationBatch
from pipelines.sources.conversation_table import NO_PARENT


def assign_speakers(batch: ConversationBatch, is_selected: np.ndarray) -> pa.Array:
    """Returns [turns]: each selected turn's role, or else its author's pseudonym. Other entries are null.

    Pseudonyms are numbered per conversation: root turns first, then by turn id. Unlike a hash, the number reveals
    nothing about the name, and it does not depend on the input order.
    """
    rows = np.flatnonzero(is_selected)
    ids, author_ids = batch.turns["id"].take(rows), batch.author_codes[rows]
    conversations, is_reply = batch.conversation_indices[rows], batch.parents[rows] != NO_PARENT
    sort_keys = pa.record_batch(
        {"conversation": conversations, "is_reply": is_reply, "id_length": pc.binary_length(ids), "id": ids}
    )
    order = pc.sort_indices(sort_keys, [(name, "ascending") for name in sort_keys.column_names]).to_numpy()

    order = order[author_ids[order] != NO_AUTHOR]
    conversations = conversations[order]
    _, first_indices, speaker_ids = np.unique(
        conversations * len(batch.turns) + author_ids[order], return_index=True, return_inverse=True
    )
    sorted_first_indices = np.sort(first_indices)
    numbers = np.zeros(len(rows), int)
    numbers[order] = (
        np.searchsorted(sorted_first_indices, first_indices)[speaker_ids]
        - np.searchsorted(conversations[sorted_first_indices], conversations)
        + 1
    )

    pseudonyms = pa.array([None, *(f"speaker_{n + 1}" for n in range(numbers.max(initial=0)))], pa.string())
    labels = pc.coalesce(batch.turns["role"].take(rows), pseudonyms.take(numbers))
    return pc.replace_with_mask(pa.nulls(len(is_selected), pa.string()), is_selected, labels)
