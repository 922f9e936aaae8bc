"""Operations on ragged tensors [n, None], without the shape assertions of `tf.ragged`, which are slow to trace."""

import tensorflow as tf


def get_row_indices(rows: tf.RaggedTensor) -> tf.Tensor:
    """Returns the row index of each value."""
    return tf.searchsorted(rows.row_splits, tf.range(rows.row_splits[-1]), side="right") - 1


def select_values(rows: tf.RaggedTensor, mask: tf.Tensor) -> tf.RaggedTensor:
    """Keeps the values where `mask` [values] is true."""
    row_splits = tf.gather(tf.pad(tf.cumsum(tf.cast(mask, tf.int64)), [[1, 0]]), rows.row_splits)
    return tf.RaggedTensor.from_row_splits(tf.gather(rows.values, tf.where(mask)[:, 0]), row_splits, validate=False)


def concat_rows(*parts: tf.RaggedTensor) -> tf.RaggedTensor:
    """Concatenates `parts` row by row."""
    lengths = tf.stack([part.row_lengths() for part in parts])  # [parts, n]
    starts = tf.reshape(tf.cumsum(tf.reshape(lengths, [-1]), exclusive=True), tf.shape(lengths))
    indices = tf.ragged.range(*(tf.reshape(tf.transpose(bounds), [-1]) for bounds in (starts, starts + lengths)))
    values = tf.gather(tf.concat([part.values for part in parts], axis=0), indices.values)
    return tf.RaggedTensor.from_row_splits(values, indices.row_splits[:: len(parts)], validate=False)


def repeat_ids(token_ids: tuple[int, ...], mask: tf.Tensor) -> tf.RaggedTensor:
    """Returns int32 rows that are `token_ids` where `mask` [n] is true, and empty elsewhere."""
    positions = tf.ragged.range(len(token_ids) * tf.cast(mask, tf.int64))
    return positions.with_values(tf.gather(tf.constant(token_ids, tf.int32), positions.values))
