"""Reads pair files, and converts a pair to the messages that a chat trainer accepts."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.shards.inputs import PairFile, open_parquet
from schemas.formats import pair
from schemas.messages import ASSISTANT, USER, Message, convert_pair
from schemas.support.errors import UserError

PROVENANCE_COLUMNS = ("source", "conversation_id", "link", "licence", "credit")
COLUMNS = ("history", "prompt", "response", "speakers", "system", "accepted", *PROVENANCE_COLUMNS)
MAX_PYTHON_ROWS = 1024  # Limits how many rows are Python objects at a time, between Arrow and JSON.

type Row = dict[str, Any]


def read_batches(file: PairFile, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    with open_parquet(file) as parquet:
        for batch in parquet.iter_batches(MAX_PYTHON_ROWS, columns=columns, use_threads=False):
            yield pair.upgrade_schema(batch, columns)


def check_turns(pairs: pa.RecordBatch, file: PairFile) -> None:
    """Raises a UserError for pairs that a user has edited into an invalid state."""
    texts = pa.chunked_array([pairs["history"].flatten(), pairs["prompt"], pairs["response"]])
    turn_counts = pc.add(pc.list_value_length(pairs["history"]).fill_null(0), 2)
    speaker_counts = pc.list_value_length(pairs["speakers"])
    has_wrong_count = pc.and_(pc.greater(speaker_counts, 0), pc.not_equal(speaker_counts, turn_counts))
    if pc.any(pc.equal(texts.fill_null(""), "")).as_py() or pc.any(has_wrong_count).as_py():
        raise UserError(
            f"{file.path} has an empty turn, or a speaker count that differs from its turn count; "
            "mine it again with pipelines.table_pairs"
        )


def convert_row(row: Row) -> list[Message] | str:
    """Returns the pair's messages, or the reason for skipping it if no assistant answers a user."""
    messages = convert_pair(row)
    # Chat templates require the first message after the system prompt to be the user's.
    if messages[first_index := bool(row["system"])].role == ASSISTANT:
        del messages[first_index]
    if len(messages) == first_index:
        return "self_reply"
    return "user_response" if messages[-1].role == USER else messages


def join_attributions(rows: Iterable[Row], column: str) -> str:
    """Joins the distinct items of `licence` or `credit`."""
    return "; ".join(dict.fromkeys(item for row in rows if row[column] for item in row[column].split("; ")))
