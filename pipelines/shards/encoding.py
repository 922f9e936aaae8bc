"""Encodes tokenized pairs as the records of `schemas.records`, each with a shuffle key."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.shards import glimpses, keys, tfrecord, tree_records
from pipelines.shards.selection import TRAIN_INDEX, get_example_keys
from pipelines.shards.stats import ShardStats
from pipelines.shards.unknown_characters import UnknownCharacterCounter
from schemas.formats.manifest import Manifest
from schemas.records import RecordType

_MAX_CHUNK_TOKENS = 1 << 21

type _SerializedRecords = tuple[pa.Array, np.ndarray]  # the records, and the row index of each one's pair


class EncodedRecords(NamedTuple):
    """A batch of records of one type."""

    record_type: RecordType
    content: pa.Array  # serialized, with TFRecord framing; for trees, the examples that the writer merges
    split_indices: np.ndarray
    shuffle_keys: keys.Keys


def encode_pairs(
    pairs: pa.RecordBatch,
    manifest: Manifest,
    has_trees: bool,
    stats: ShardStats,
    unknown_counter: UnknownCharacterCounter | None,
) -> Iterator[EncodedRecords]:
    """Yields the records of a batch from `tokenize_pairs`, repeated according to its `copies` column."""
    # Training on truncated responses would teach the model to stop mid-sentence, so long ones are dropped.
    is_too_long = _get_lengths(pairs["response_ids"]) > manifest.max_response_tokens
    stats.add_drops("max_response_tokens", is_too_long)
    stats.add_by_input("long_responses", pairs["input"].to_numpy(), is_too_long)
    for chunk in _split_into_chunks(pairs.filter(~is_too_long), manifest.glimpse_length):
        _update_stats(chunk, manifest, stats)
        if unknown_counter:
            stats.unknown_characters += unknown_counter.count_characters(chunk)
        yield from _encode_copies(chunk, manifest, stats)
        if has_trees:
            yield from _encode_tree_examples(chunk.filter(chunk["split"].to_numpy() == TRAIN_INDEX))


def estimate_bytes_per_pair(pairs: pa.RecordBatch, manifest: Manifest, has_trees: bool) -> dict[RecordType, float]:
    """Returns the mean output size by record type. It overestimates, since long responses are truncated here."""
    response_ids = pc.list_slice(pairs["response_ids"], 0, manifest.max_response_tokens)
    pairs = pairs.drop_columns("response_ids").append_column("response_ids", response_ids)
    byte_counts: Counter[RecordType] = Counter()
    for chunk in _split_into_chunks(pairs, manifest.glimpse_length):
        for record_type, (content, _) in _serialize_records(chunk, manifest).items():
            byte_counts[record_type] += content.nbytes
    if has_trees:
        byte_counts["trees"] = tree_records.serialize_examples(pairs).nbytes
    return {record_type: byte_count / len(pairs) for record_type, byte_count in byte_counts.items()}


def _split_into_chunks(pairs: pa.RecordBatch, glimpse_length: int) -> Iterator[pa.RecordBatch]:
    """Bounds the tokens in each chunk's glimpses, which grow quadratically with the response length."""
    prompt_lengths, response_lengths = _get_lengths(pairs["prompt_ids"]), _get_lengths(pairs["response_ids"])
    glimpse_counts = response_lengths // glimpse_length + 1 if glimpse_length else 1
    chunk_indices = np.cumsum(glimpse_counts * (prompt_lengths + response_lengths // 2)) // _MAX_CHUNK_TOKENS
    _, offsets, row_counts = np.unique(chunk_indices, return_index=True, return_counts=True)
    return map(pairs.slice, offsets, row_counts)


def _encode_copies(pairs: pa.RecordBatch, manifest: Manifest, stats: ShardStats) -> Iterator[EncodedRecords]:
    splits, copies, pair_keys = pairs["split"].to_numpy(), pairs["copies"].to_numpy(), get_example_keys(pairs)
    for record_type, (content, rows) in _serialize_records(pairs, manifest).items():
        stats.add_by_split(record_type, splits[rows], copies[rows])
        for copy_index in range(copies.max()):
            # `select_pairs` used derived key 0 to draw the number of copies.
            copy_keys = keys.derive_keys(pair_keys, 1 + copy_index)
            record_keys = keys.derive_keys(copy_keys[rows], keys.compute_indices_within_groups(np.bincount(rows)))
            has_copy = copies[rows] > copy_index
            yield EncodedRecords(record_type, content.filter(has_copy), splits[rows][has_copy], record_keys[has_copy])


def _encode_tree_examples(pairs: pa.RecordBatch) -> Iterator[EncodedRecords]:
    content, root_keys = tree_records.serialize_examples(pairs), tree_records.hash_roots(pairs)
    splits, copies = pairs["split"].to_numpy(), pairs["copies"].to_numpy()
    for copy_index in range(copies.max(initial=0)):
        has_copy = copies > copy_index
        copy_keys = keys.derive_keys(root_keys[has_copy], copy_index)
        yield EncodedRecords("trees", content.filter(has_copy), splits[has_copy], copy_keys)


def _serialize_records(pairs: pa.RecordBatch, manifest: Manifest) -> dict[RecordType, _SerializedRecords]:
    records: dict[RecordType, _SerializedRecords] = {"pairs": _serialize_pairs(pairs, manifest)}
    if manifest.glimpse_length:
        records["glimpses"] = _serialize_glimpses(pairs, manifest.glimpse_length)
    return records


def _update_stats(pairs: pa.RecordBatch, manifest: Manifest, stats: ShardStats) -> None:
    splits, copies, inputs = (pairs[name].to_numpy() for name in ("split", "copies", "input"))
    is_truncated, has_omitted_turns = (
        pairs[name].flatten().to_numpy() for name in ("is_truncated", "has_omitted_turns")
    )
    is_incomplete, training_copies = is_truncated | has_omitted_turns, copies * (splits == TRAIN_INDEX)
    response_lengths = _get_lengths(pairs["response_ids"])
    character_counts = pc.utf8_length(pairs["response"].view(pa.large_string())).to_numpy()
    stats.add_by_split("response_tokens", splits, copies * response_lengths)
    stats.add_by_split("response_characters", splits, copies * character_counts)
    stats.add_by_split("cut_prompts", splits, copies * is_truncated)
    stats.add_by_split("system_prompts", splits, copies * (pc.binary_length(pairs["system"]).to_numpy() > 0))
    stats.add_by_input("kept", inputs)
    stats.add_by_input("training_records", inputs, training_copies)
    stats.add_by_input("supervised_tokens", inputs, training_copies * (response_lengths + 1))
    stats.add_by_input("truncated_prompts", inputs, is_incomplete)
    for field, max_length in {
        "max_prompt_tokens": manifest.max_prompt_tokens
        if is_incomplete.any()
        else _get_lengths(pairs["prompt_ids"]).max(),
        "max_response_tokens": response_lengths.max(),
    }.items():
        next_power_of_two = 1 << int(max_length - 1).bit_length()
        stats.required_limits[field, min(next_power_of_two, getattr(manifest, field))] += 1


def _serialize_pairs(pairs: pa.RecordBatch, manifest: Manifest) -> _SerializedRecords:
    offsets = np.arange(len(pairs) + 1)
    text_columns = {"context": "prompt", "response": "response"} | ({"history": "history"} if manifest.history else {})
    features = {name: pairs[name] for name in ("prompt_ids", "response_ids")}
    features |= {name: pa.LargeListArray.from_arrays(offsets, pairs[column]) for name, column in text_columns.items()}
    if (has_system := pc.binary_length(pairs["system"]).to_numpy() > 0).any():
        features["system"] = _to_optional_feature(pairs["system"], has_system)
    if len(manifest.inputs) > 1 and (is_held_out := pairs["split"].to_numpy() != TRAIN_INDEX).any():
        features["input_index"] = _to_optional_feature(pairs["input"].cast(pa.int64()), is_held_out)
    return tfrecord.frame_records(tfrecord.serialize_examples(features)), offsets[:-1]


def _to_optional_feature(values: pa.Array, is_present: np.ndarray) -> pa.Array:
    indices = np.arange(len(values) + 1)
    return pa.LargeListArray.from_arrays(indices, values).take(pa.array(indices[:-1], mask=~is_present))


def _serialize_glimpses(pairs: pa.RecordBatch, glimpse_length: int) -> _SerializedRecords:
    features, rows = glimpses.split_pairs(pairs["prompt_ids"], pairs["response_ids"], glimpse_length)
    return tfrecord.frame_records(tfrecord.serialize_examples(features)), rows


def _get_lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).to_numpy()
