"""The records of a shard directory: `tf.train.Example`s in TFRecord files, of three types.

    glimpses    encoder_input, decoder_input, labels    int64 lists, as schemas.text.glimpse defines them
    pairs       prompt_ids, response_ids                int64 token ids; the prompt is already truncated
                context, response                       the untruncated text, under PolyAI's feature names
                history                                 with --history: the part of the conversation before the prompt
                system                                  the pair's own system prompt, if it has one
                input_index                             of a held-out pair in a mix: its index in the manifest's inputs
    trees       input_ids, subtree_sizes, labels        int64 lists of equal length, as `TreeBatch` defines them

Every split has at least one file of each type, which may be empty. With K = 0 there are no glimpse files. Only the
training split has trees, and only for a decoder-only model with K = 0.
"""

import glob
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import tensorflow as tf

from schemas.text.glimpse import Glimpses
from schemas.text.special_tokens import PAD_ID

type RecordType = Literal["glimpses", "pairs", "trees"]

# Shuffled token ids compress poorly, and uncompressed files are faster to read.
COMPRESSION = ""

_TEXT_SPECS = {
    "history": tf.io.FixedLenFeature([], tf.string, ""),
    "context": tf.io.FixedLenFeature([], tf.string),
    "response": tf.io.FixedLenFeature([], tf.string),
    "system": tf.io.FixedLenFeature([], tf.string, ""),
}


class PairBatch(NamedTuple):
    """A batch of pair records."""

    prompt_ids: tf.Tensor  # int32 [pairs, prompt], padded
    response_ids: tf.Tensor  # int32 [pairs, response], padded
    context: tf.Tensor  # string [pairs]: the history and the prompt, as a `schemas.text.conversation`
    response: tf.Tensor  # string [pairs]
    system: tf.Tensor  # string [pairs]; empty where the manifest's `system` applies


class PairTexts(NamedTuple):
    """The text features of a batch of pair records, as in `PairBatch`."""

    context: tf.Tensor
    response: tf.Tensor
    system: tf.Tensor
    input_index: tf.Tensor  # int64 [pairs]; -1 where the record has none


class TreeBatch(NamedTuple):
    """A batch of tree records. A tree is a prefix trie of examples in depth-first order, so a shared turn occurs once.

    An example is the sequence `prompt_ids + [BOS_ID] + response_ids`. Its labels are PAD_ID before BOS_ID, and then
    `response_ids + [EOS_ID]`. Token i attends to token j if `j <= i < j + subtree_sizes[j]`, and its position is the
    number of other tokens that it attends to. Unlike an end index, a size remains valid when trees are concatenated.

    The prompt [7, 8] with the responses [5] and [6, 9], where PAD_ID = 0, EOS_ID = 1 and BOS_ID = 3:

        input_ids        7  8  3  5  3  6  9
        subtree_sizes    7  6  2  1  3  2  1
        labels           0  0  5  1  6  9  1
    """

    input_ids: tf.Tensor  # int32 [trees, tokens], padded with 0, like the other two
    subtree_sizes: tf.Tensor  # the number of each token's descendants, plus 1
    labels: tf.Tensor


def format_file_name(record_type: RecordType, split: str, index: int, file_count: int) -> str:
    return f"{record_type}-{split}-{index:05d}-of-{file_count:05d}.tfrecord"


def get_file_pattern(directory: str, record_type: RecordType, split: str) -> str:
    """Returns a glob. Reading its matches in sorted order gives the records in their shuffled order."""
    return tf.io.gfile.join(glob.escape(str(directory)), f"{record_type}-{split}-*.tfrecord")


def parse_glimpses(serialized: tf.Tensor) -> Glimpses:
    """Parses string [n] into n glimpses, padded to the longest."""
    return Glimpses(**_parse_examples(serialized, Glimpses._fields))


def parse_pairs(serialized: tf.Tensor) -> PairBatch:
    """Parses string [n] into n pairs, padded to the longest."""
    return PairBatch(**_join_history(_parse_examples(serialized, ("prompt_ids", "response_ids"), _TEXT_SPECS)))


def parse_pair_texts(serialized: tf.Tensor) -> PairTexts:
    """Parses string [n] into n pairs, without their token ids."""
    specs = _TEXT_SPECS | {"input_index": tf.io.FixedLenFeature([], tf.int64, -1)}
    return PairTexts(**_join_history(_parse_examples(serialized, (), specs)))


def parse_trees(serialized: tf.Tensor) -> TreeBatch:
    """Parses string [n] into n trees, padded to the longest."""
    return TreeBatch(**_parse_examples(serialized, TreeBatch._fields))


def _parse_examples(
    serialized: tf.Tensor, id_features: Sequence[str], other_specs: Mapping[str, tf.io.FixedLenFeature] = {}
) -> dict[str, tf.Tensor]:
    id_spec = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True, default_value=PAD_ID)
    parsed = tf.io.parse_example(serialized, {**other_specs, **dict.fromkeys(id_features, id_spec)})
    return parsed | {name: tf.cast(parsed[name], tf.int32) for name in id_features}


def _join_history(features: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    history = features.pop("history")
    return features | {"context": history + features["context"]}
