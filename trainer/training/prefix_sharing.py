"""Merges a batch's trees that start with the same system prompt, so that a step reads it once per row.

The shards keep conversations apart, because merging them there would put the same ones in one batch in every epoch.
"""

from collections import defaultdict

import numpy as np
import tensorflow as tf

from schemas.records import TreeBatch
from schemas.text.special_tokens import EOS_ID, PAD_ID
from trainer.training.packing import assign_rows

_ROW_TOKENS = 256  # after the prefix, or the prefix's length if greater; in longer rows attention outweighs the saving

type _Tree = np.ndarray  # [the fields of `TreeBatch`, tokens], without padding


def merge_shared_prefixes(batch: TreeBatch) -> TreeBatch:
    """The result has the same labels, each with the same context."""
    trees_by_prefix: dict[tuple[int, ...], list[_Tree]] = defaultdict(list)
    for row in np.stack(batch, axis=1):
        tree = row[:, row[0] != PAD_ID]
        trees_by_prefix[_get_first_turn(tree)].append(tree)

    rows = trees_by_prefix.pop((), [])
    for prefix, trees in trees_by_prefix.items():
        capacity = max(_ROW_TOKENS, len(prefix))
        lengths = np.array([[min(tree.shape[1] - len(prefix), capacity)] for tree in trees])
        for indices in assign_rows(lengths, np.array([capacity])):
            rows.append(_merge_trees([trees[index] for index in indices], len(prefix)))

    width = max(row.shape[1] for row in rows)
    fields = np.stack([np.pad(row, [(0, 0), (0, width - row.shape[1])]) for row in rows], axis=1)
    return TreeBatch(*map(tf.constant, fields))


def _get_first_turn(tree: _Tree) -> tuple[int, ...]:
    """Returns the tokens through the first EOS, or () unless they are unlabeled ancestors of all the other tokens."""
    input_ids, subtree_sizes, labels = tree
    length = int(np.argmax(input_ids == EOS_ID)) + 1
    is_shareable = (subtree_sizes == np.arange(len(input_ids), 0, -1)) & (labels == PAD_ID)
    return tuple(input_ids[:length].tolist()) if EOS_ID in input_ids and is_shareable[:length].all() else ()


def _merge_trees(trees: list[_Tree], prefix_length: int) -> _Tree:
    merged = np.concatenate([trees[0][:, :prefix_length], *(tree[:, prefix_length:] for tree in trees)], axis=1)
    merged[1, :prefix_length] = merged.shape[1] - np.arange(prefix_length)  # the subtree sizes
    return merged
