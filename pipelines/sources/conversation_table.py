"""Conversations as Arrow columns, which is the form that the mining stage processes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources.base import Conversation
from pipelines.sources.kernels import get_attributes, to_mask

NO_PARENT = -1
MISSING_PARENT = -2

# The columns are fields of `base.Conversation` and `base.Turn`, which document them.
_CONVERSATION_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("id", "community", "drop", "note"), pa.string()),
        "system": pa.large_string(),
        "splits": pa.list_(pa.string()),
        "has_handles": pa.bool_(),
    }
)
_TURN_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("id", "author", "role", "drop", "prompt_only", "preferred_id"), pa.string()),
        **dict.fromkeys(("link", "licence", "credit"), pa.string()),
        "text": pa.large_string(),
        "score": pa.int64(),
        **dict.fromkeys(("rating", "created_at"), pa.float64()),
        "context_only": pa.bool_(),
        "accepted": pa.bool_(),
    }
)


class TurnLinks(NamedTuple):
    """[turns] arrays that give the structure of the conversations."""

    conversation_indices: np.ndarray  # Sorted.
    first_copies: np.ndarray  # The first row with the same conversation and id. It is the turn's own, unless repeated.
    parents: np.ndarray  # The row of the parent's first copy, NO_PARENT or MISSING_PARENT.

    @classmethod
    def from_ids(cls, conversation_indices: np.ndarray, ids: pa.Array, parent_ids: pa.Array) -> Self:
        return cls(conversation_indices, *find_turn_rows(conversation_indices, ids, ids, parent_ids))


@dataclasses.dataclass(frozen=True)
class ConversationTable:
    conversations: pa.RecordBatch
    turns: pa.RecordBatch
    links: TurnLinks

    @classmethod
    def from_columns(cls, conversations: Mapping[str, Any], turns: Mapping[str, Any], links: TurnLinks) -> Self:
        """Every column except `id` and `text` may be omitted, and is then null."""
        return cls(_build_batch(conversations, _CONVERSATION_SCHEMA), _build_batch(turns, _TURN_SCHEMA), links)

    @classmethod
    def from_objects(cls, conversations: Sequence[Conversation]) -> Self:
        turns = [turn for conversation in conversations for turn in conversation.turns]
        turn_counts = [len(conversation.turns) for conversation in conversations]
        columns = {field.name: pa.array(get_attributes(turns, field.name), field.type) for field in _TURN_SCHEMA}
        parent_ids = pa.array(get_attributes(turns, "parent_id"), pa.string())
        links = TurnLinks.from_ids(np.repeat(np.arange(len(conversations)), turn_counts), columns["id"], parent_ids)
        return cls.from_columns(
            {name: get_attributes(conversations, name) for name in _CONVERSATION_SCHEMA.names}, columns, links
        )


def find_turn_rows(conversation_indices: np.ndarray, ids: pa.Array, *references: pa.Array) -> np.ndarray:
    """Returns [references, turns]: the first row that has the referenced id, in the same conversation.

    A null reference gives NO_PARENT, and an id that no turn has gives MISSING_PARENT.
    """
    # Ids repeat across conversations, so this takes two hash joins: id to code, and (conversation, code) to row.
    encoded_ids, referenced_ids = ids.dictionary_encode(), pa.concat_arrays(references)
    codes = pc.index_in(referenced_ids, encoded_ids.dictionary)
    offsets = conversation_indices * len(ids)
    keys = pc.add(np.tile(offsets, len(references)), codes)
    rows = pc.index_in(keys, pc.add(offsets, encoded_ids.indices)).fill_null(MISSING_PARENT).to_numpy()
    return np.where(to_mask(referenced_ids.is_null()), NO_PARENT, rows).astype(np.int64).reshape(len(references), -1)


def _build_batch(columns: Mapping[str, Any], schema: pa.Schema) -> pa.RecordBatch:
    row_count = len(columns["id"])
    arrays = [columns[field.name] if field.name in columns else pa.nulls(row_count, field.type) for field in schema]
    return pa.record_batch(arrays, schema)
