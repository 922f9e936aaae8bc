"""The glimpse rule (Shao et al. 2017, section 3), shared by shard writing, scoring and decoding.

A glimpse model decodes at most K tokens at a time, and its encoder reads the preceding part of the response.
With prompt `7 8`, response `4 5 6 9` and K = 3, the target is `BOS 4 5 6 9 EOS`, which gives:

    encoder input         decoder input    labels
    7 8 EOS               BOS 4 5          4 5 6
    7 8 BOS 4 5 EOS       6 9              9 EOS

A standard sequence-to-sequence model is the case K = 0: one glimpse that spans the whole response.
All tensors are int32, padded on the right with PAD_ID.
"""

from typing import NamedTuple

import tensorflow as tf

from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID


class Glimpses(NamedTuple):
    """A batch of training examples."""

    encoder_input: tf.Tensor  # [glimpses, source]
    decoder_input: tf.Tensor  # [glimpses, K]
    labels: tf.Tensor  # [glimpses, K]


def count_tokens(tokens: tf.Tensor) -> tf.Tensor:
    """Counts the non-padding tokens in each row: [batch, time] -> [batch]."""
    return tf.reduce_sum(tf.cast(tokens != PAD_ID, tf.int32), axis=1)


def concat_tokens(*parts: tf.Tensor) -> tf.Tensor:
    """Concatenates [batch, any] tensors row by row, moves the padding to the right, and trims to the longest row."""
    tokens = tf.concat(parts, axis=1)
    padding_mask = tokens != PAD_ID
    token_counts = count_tokens(tokens)
    # A stable sort moves the padding to the right and keeps the other tokens in order.
    width = tf.shape(tokens)[1]
    order = tf.argsort(tf.range(width) + tf.where(padding_mask, 0, width), axis=1)
    return tf.gather(tokens, order[:, : tf.reduce_max(tf.concat([token_counts, [0]], axis=0))], batch_dims=1)


def fill_column(token_id: int, reference: tf.Tensor) -> tf.Tensor:
    """Returns [batch, 1] filled with `token_id`, with the batch size of `reference`."""
    return tf.fill([tf.shape(reference)[0], 1], token_id)


def start_glimpse(prompts: tf.Tensor, prefix: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Starts a glimpse after `prefix`, the preceding part of the response without BOS.

    Returns the encoder input [batch, source] and the decoder's first input [batch].
    """
    target = tf.concat([fill_column(BOS_ID, prefix), prefix], axis=1)
    is_last = tf.range(tf.shape(target)[1]) == count_tokens(prefix)[:, None]
    encoder_input = concat_tokens(prompts, tf.where(is_last, PAD_ID, target), fill_column(EOS_ID, prefix))
    return encoder_input, tf.reduce_sum(tf.where(is_last, target, 0), axis=1)


def split_continuations(
    prompts: tf.Tensor, prefix: tf.Tensor, continuation: tf.Tensor, glimpse_length: int
) -> tuple[Glimpses, tf.Tensor]:
    """Splits each row's `continuation` of `prefix` into glimpses of `glimpse_length` labels.

    Returns the glimpses, in order, and the input row index [glimpses] of each.
    """
    width = tf.maximum(tf.shape(continuation)[1], 1)
    label_count = tf.minimum(glimpse_length, width) if glimpse_length else width
    offsets = tf.range(0, width, label_count)
    row_indices, glimpse_indices = tf.unstack(
        tf.cast(tf.where(offsets < count_tokens(continuation)[:, None]), tf.int32), axis=1
    )
    offset = glimpse_indices[:, None] * label_count  # [glimpses, 1]

    tokens = tf.pad(tf.gather(continuation, row_indices), [[0, 0], [0, label_count]])
    preceding_tokens = tf.where(tf.range(tf.shape(tokens)[1]) < offset, tokens, PAD_ID)
    encoder_input, first_input = start_glimpse(
        tf.gather(prompts, row_indices), concat_tokens(tf.gather(prefix, row_indices), preceding_tokens)
    )
    labels = tf.gather(tokens, offset + tf.range(label_count), batch_dims=1)
    decoder_input = tf.where(labels != PAD_ID, tf.concat([first_input[:, None], labels[:, :-1]], axis=1), PAD_ID)
    return Glimpses(encoder_input, decoder_input, labels), row_indices


def split_pairs(prompts: tf.Tensor, responses: tf.Tensor, glimpse_length: int) -> tuple[Glimpses, tf.Tensor]:
    """Splits complete responses, which have no BOS or EOS. See `split_continuations`."""
    return split_continuations(prompts, responses[:, :0], append_eos(responses), glimpse_length)


def append_eos(responses: tf.Tensor) -> tf.Tensor:
    """Appends EOS to each row: [batch, time] -> [batch, longest + 1]."""
    return concat_tokens(responses, fill_column(EOS_ID, responses))


def remove_prompts(encoder_input: tf.Tensor) -> tf.Tensor:
    """Returns the encoder inputs that empty prompts would have produced."""
    # Only the last EOS is kept. Earlier ones separate the turns of the history.
    is_last = tf.range(tf.shape(encoder_input)[1]) == count_tokens(encoder_input)[:, None] - 1
    follows_prompt = tf.cumsum(tf.cast((encoder_input == BOS_ID) | is_last, tf.int32), axis=1) > 0
    return concat_tokens(tf.where(follows_prompt, encoder_input, PAD_ID))
