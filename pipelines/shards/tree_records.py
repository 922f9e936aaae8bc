"""Builds tree records without a shuffle of their own.

The examples that can share a prefix get one shuffle key, which sends them to one output file. That file's writer merges
them into trees.
"""

import itertools
import operator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.shards import keys, tfrecord, trees
from pipelines.shards.selection import TRAIN_INDEX
from pipelines.shards.stats import ShardStats
from schemas.text.conversation import TURN_SEPARATOR
from schemas.text.special_tokens import BOS_ID

_ID_TYPE = np.dtype("<i4")


def hash_roots(pairs: pa.RecordBatch) -> keys.Keys:
    """Hashes each example's conversation id, system prompt and first paragraph.

    The first turn itself may be merged with the next. Without the id, a common greeting would be a hot key.
    """
    texts = pc.binary_join_element_wise(pairs["history"], pairs["prompt"], pa.scalar(b"", pa.large_binary()))
    first_paragraphs = pc.replace_substring_regex(texts, f"(?s)({TURN_SEPARATOR}|\n\n).*", "")
    return keys.hash_rows(pairs["conversation_id"], pairs["system"], first_paragraphs)


def serialize_examples(pairs: pa.RecordBatch) -> pa.Array:
    """Returns the bytes of each row's `prompt_ids + [BOS_ID] + response_ids`."""
    separator = pa.scalar(np.array(BOS_ID, _ID_TYPE).tobytes(), pa.large_binary())
    return pc.binary_join_element_wise(_pack_ids(pairs["prompt_ids"]), _pack_ids(pairs["response_ids"]), separator)


def merge_examples(examples: pa.Table, header_end_id: int, stats: ShardStats) -> pa.Table:
    """Converts a file's serialized examples to tree records. Both tables have the columns `key` and `content`."""
    examples = examples.sort_by("key")
    rows = zip(examples["key"].to_pylist(), examples["content"].to_pylist(), strict=True)
    root_keys, tree_indices, tree_arrays = [], [], []
    for root_key, group in itertools.groupby(rows, operator.itemgetter(0)):
        for index, tree in enumerate(trees.build_trees((_parse_example(row[1]) for row in group), header_end_id)):
            root_keys.append(root_key)
            tree_indices.append(index)
            tree_arrays.append(np.array(tree, _ID_TYPE))  # [features, tokens]
    offsets = np.cumsum([0, *(array.shape[1] for array in tree_arrays)])
    features = {
        name: pa.LargeListArray.from_arrays(offsets, values.astype(np.int64))
        for name, values in zip(trees.Tree._fields, np.concatenate(tree_arrays, axis=1), strict=True)
    }
    stats.by_split.update({(TRAIN_INDEX, "trees"): len(tree_arrays), (TRAIN_INDEX, "tree_tokens"): int(offsets[-1])})
    content = tfrecord.frame_records(tfrecord.serialize_examples(features))
    return pa.table({"key": keys.derive_keys(np.array(root_keys, np.uint64), tree_indices), "content": content})


def _pack_ids(id_lists: pa.Array) -> pa.Array:
    offsets = np.append(0, np.cumsum(pc.list_value_length(id_lists).to_numpy())) * _ID_TYPE.itemsize
    values = id_lists.flatten().to_numpy().astype(_ID_TYPE)
    return pa.Array.from_buffers(pa.large_binary(), len(id_lists), [None, pa.py_buffer(offsets), pa.py_buffer(values)])


def _parse_example(content: bytes) -> tuple[list[int], list[int]]:
    ids = np.frombuffer(content, _ID_TYPE).tolist()
    prompt_length = ids.index(BOS_ID)
    return ids[:prompt_length], ids[prompt_length + 1 :]
