"""The three types of training batch, and the operations that do not depend on the type. Every field is int32 [B, T]."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from schemas.records import TreeBatch
from schemas.text import glimpse
from schemas.text.glimpse import Glimpses
from schemas.text.special_tokens import EOS_ID, PAD_ID
from trainer.models.backbone import Backbone, SequenceIds
from trainer.models.conditional import compute_label_losses


class PackedGlimpses(NamedTuple):
    """`Glimpses` with several examples per row. Trees need no such type, since their attention rule separates them."""

    encoder_input: tf.Tensor
    source_sequence_ids: tf.Tensor
    decoder_input: tf.Tensor
    labels: tf.Tensor
    target_sequence_ids: tf.Tensor


type Batch = Glimpses | PackedGlimpses | TreeBatch


def get_sides(batch: Batch) -> list[tuple[tf.Tensor, ...]]:
    """Groups the fields that have the same length. Each group starts with its token ids."""
    if isinstance(batch, TreeBatch):
        return [batch]
    source_field_count = batch._fields.index("decoder_input")
    return [batch[:source_field_count], batch[source_field_count:]]


def compute_lengths(batch: Batch) -> np.ndarray:
    """Returns [rows, sides]: the number of tokens, without padding."""
    return np.stack([np.count_nonzero(np.asarray(side[0]) != PAD_ID, axis=1) for side in get_sides(batch)], axis=1)


def select_rows[BatchType: Batch](batch: BatchType, rows: tf.Tensor) -> BatchType:
    """Gathers `rows`, and trims the columns that are all padding."""
    fields = []
    for side in get_sides(batch):
        gathered = [tf.gather(field, rows) for field in side]
        width = tf.maximum(tf.reduce_max(glimpse.count_tokens(gathered[0])), 1)
        fields += [field[:, :width] for field in gathered]
    return tf.nest.pack_sequence_as(batch, fields)


def shard_batch[BatchType: Batch](batch: BatchType, index: tf.Tensor, count: int) -> BatchType:
    """Takes every `count`-th row. An empty shard gets one unlabeled row, since some kernels reject zero rows."""
    paddings = [[0, tf.cast(index >= tf.shape(batch.labels)[0], tf.int32)], [0, 0]]
    fields = [
        tf.pad(field[index::count], paddings, constant_values=PAD_ID if name == "labels" else EOS_ID)
        for name, field in batch._asdict().items()
    ]
    return tf.nest.pack_sequence_as(batch, fields)


def compute_loss(network: Backbone, batch: Batch, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the summed loss and the number of labels, both float32 scalars."""
    if isinstance(batch, TreeBatch):
        hidden_states = network.compute_tree_hidden_states(batch.input_ids, batch.subtree_sizes, training)
    else:
        is_packed = isinstance(batch, PackedGlimpses)
        sequence_ids = SequenceIds(*(side[-1] for side in get_sides(batch))) if is_packed else None
        hidden_states = network.compute_hidden_states(batch.encoder_input, batch.decoder_input, training, sequence_ids)
    loss = tf.reduce_sum(compute_label_losses(network, hidden_states, batch.labels))
    return loss, tf.reduce_sum(tf.cast(batch.labels != PAD_ID, tf.float32))
