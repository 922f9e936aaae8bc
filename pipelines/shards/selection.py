"""Filters, deduplicates and resamples pairs by weight.

Within a split, two pairs are duplicates only if their contexts, the system prompt and the history, are equal too.
Across splits the context is ignored, since a memorized response would leak in any context.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.runtime.shuffle import HASH_COLUMN
from pipelines.shards import keys
from pipelines.shards.config import ShardConfig
from pipelines.shards.inputs import PairFile, read_text
from pipelines.shards.stats import ShardStats
from schemas.formats.manifest import InputSummary
from schemas.formats.pair import SPLITS

TRAIN_INDEX = SPLITS.index("train")

LABELED_SCHEMA = pa.schema(
    dict.fromkeys(("prompt", "response", "history", "system", "conversation_id"), pa.string())
    | dict.fromkeys((HASH_COLUMN, "context_key"), pa.uint64())
    | {"input": pa.int32(), "split": pa.int8(), "similar_split": pa.int8()}
)
# Duplicates become adjacent, and the first of them is kept. The last three columns are tiebreakers.
_SORT_ORDER = (
    *((name, "ascending") for name in (HASH_COLUMN, "prompt", "response", "context_key")),
    ("is_curated", "descending"),
    ("split", "ascending"),
    ("weight", "descending"),
    ("input", "ascending"),
    ("history", "descending"),
    ("conversation_id", "ascending"),
)


def read_labeled_pairs(
    file: PairFile, input_index: int, is_curated: bool, config: ShardConfig, stats: ShardStats
) -> Iterator[pa.Table]:
    """Yields the batches of `file` from `label_pairs`, without the pairs that are empty or too long."""
    for pairs in read_text(file, config.history, config.is_chat_model):
        stats.by_input[input_index, "pairs"] += len(pairs)
        pairs = _filter_by_length(pairs, config.max_characters, stats)
        # Otherwise the history is ignored, so that experiments with and without --history compare the same pairs.
        yield label_pairs(pairs, input_index, file.split, compares_history=is_curated or config.is_chat_model)


def label_pairs(pairs: pa.Table, input_index: int, split: str, compares_history: bool = True) -> pa.Table:
    """Adds the columns that `select_pairs` needs. The hash omits the context, so a leak is within a shuffle bucket."""
    labels = {
        HASH_COLUMN: keys.hash_rows(pairs["prompt"], pairs["response"]),
        "context_key": _hash_contexts(pairs.select(["system", "history"] if compares_history else ["system"])),
        "input": np.full(len(pairs), input_index, np.int32),
        "split": np.full(len(pairs), SPLITS.index(split), np.int8),
        "similar_split": pa.nulls(len(pairs), pa.int8()),
    }
    return pa.table({name: pairs[name] for name in pairs.column_names} | labels, LABELED_SCHEMA)


def get_example_keys(pairs: pa.Table | pa.RecordBatch) -> keys.Keys:
    """Returns keys that differ for equal pairs in different contexts."""
    return pairs[HASH_COLUMN].to_numpy() ^ pairs["context_key"].to_numpy()


def to_labeled_schema(markers: pa.Table) -> pa.Table:
    """Adds null columns to `markers`, so that they can share a shuffle with labeled pairs."""
    return pa.concat_tables([LABELED_SCHEMA.empty_table(), markers], promote_options="default")


def select_pairs(rows: pa.Table, inputs: Sequence[InputSummary], stats: ShardStats) -> pa.Table:
    """Returns the distinct pairs, with a `copies` column. `rows` must contain every occurrence of each pair.

    If a pair equals or resembles one in an earlier of SPLITS, a scraped pair is dropped, and a curated pair moves to
    that split. A row with a `similar_split` is not a pair, but a marker from `pipelines.shards.near_duplicates`.
    """
    markers = rows.select([HASH_COLUMN, "context_key", "similar_split"]).filter(pc.field("similar_split").is_valid())
    pairs = rows.filter(pc.field("similar_split").is_null())
    for name in ("is_curated", "weight"):
        pairs = pairs.append_column(name, pa.array([getattr(summary, name) for summary in inputs]).take(pairs["input"]))
    pairs = pairs.sort_by(list(_SORT_ORDER))
    splits, is_curated, weights = (pairs[name].to_numpy() for name in ("split", "is_curated", "weight"))

    is_pair_start = _is_group_start(pairs["prompt"]) | _is_group_start(pairs["response"])
    is_example_start = is_pair_start | _is_group_start(pairs["context_key"])
    first_splits = _reduce_groups(np.minimum, splits, is_pair_start)
    is_kept = is_example_start & (is_curated | (splits == first_splits))
    is_leak = ~is_kept & (splits != TRAIN_INDEX) & (first_splits == TRAIN_INDEX)
    stats.add_drops("also_in_training", is_leak)
    stats.add_drops("duplicate", ~is_kept & ~is_leak)
    weights = _reduce_groups(np.maximum, weights * (is_kept | (splits == first_splits)), is_example_start)

    new_splits = np.minimum(first_splits, _get_similar_splits(pairs[HASH_COLUMN], markers))
    is_moved = new_splits < splits
    for reason, is_marked in {
        "close_to_training": is_moved & (new_splits == TRAIN_INDEX),
        "near_duplicate": is_moved | np.isin(get_example_keys(pairs), get_example_keys(markers.drop_null())),
    }.items():
        is_dropped = is_kept & is_marked & ~is_curated
        stats.add_drops(reason, is_dropped)
        is_kept &= ~is_dropped
    stats.add_by_input("moved", pairs["input"].to_numpy(), is_kept & is_moved)

    # Stochastic rounding: a weight of 2.3 gives every pair two copies, and 30% of them a third.
    noise = keys.to_uniform(keys.derive_keys(get_example_keys(pairs), 0))
    copies = np.where(new_splits == TRAIN_INDEX, np.floor(weights + noise), 1).astype(np.int64)
    stats.add_drops("weight", is_kept & (copies == 0))
    pairs = pairs.drop_columns(["weight", "split"]).append_column("split", pa.array(new_splits))
    return pairs.append_column("copies", pa.array(copies)).filter(is_kept & (copies > 0))


def _filter_by_length(pairs: pa.Table, max_characters: int | None, stats: ShardStats) -> pa.Table:
    """Drops pairs whose prompt or response exceeds `max_characters`, or is empty, as it can be in an edited file."""
    lengths = np.stack([pc.utf8_length(pairs[side]).to_numpy() for side in ("prompt", "response")])
    is_empty = lengths.min(axis=0) == 0
    is_too_long = ~is_empty & (lengths.max(axis=0) > (max_characters or np.inf))
    stats.add_drops("empty", is_empty)
    stats.add_drops("max_characters", is_too_long)
    return pairs.filter(~is_empty & ~is_too_long)


def _hash_contexts(contexts: pa.Table) -> keys.Keys:
    """Returns 0 for a row whose columns are all empty."""
    has_context = np.any([pc.binary_length(column).to_numpy() for column in contexts.columns], axis=0)
    context_keys = np.zeros(len(contexts), np.uint64)
    context_keys[has_context] = keys.hash_rows(*contexts.filter(has_context).columns)
    return context_keys


def _get_similar_splits(pair_keys: pa.ChunkedArray, markers: pa.Table) -> npt.NDArray[np.int8]:
    """Returns the earliest split among each pair's cross-split markers, or the last split if it has none."""
    markers = markers.filter(pc.field("context_key").is_null()).sort_by("similar_split")
    first_rows = pc.index_in(pair_keys, markers[HASH_COLUMN].combine_chunks())
    return markers["similar_split"].take(first_rows).fill_null(len(SPLITS) - 1).to_numpy()


def _reduce_groups(function: np.ufunc, values: np.ndarray, is_group_start: npt.NDArray[np.bool_]) -> np.ndarray:
    """Replaces each value with the reduction of its group."""
    return function.reduceat(values, np.flatnonzero(is_group_start))[np.cumsum(is_group_start) - 1]


def _is_group_start(column: pa.ChunkedArray) -> npt.NDArray[np.bool_]:
    """Returns whether each value differs from the previous one."""
    is_start = np.ones(len(column), bool)
    is_start[1:] = pc.not_equal(column[1:], column[:-1]).to_numpy()
    return is_start
