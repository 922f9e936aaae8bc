"""Stateless per-row noise, so that a response depends on its own seed and not on the other rows in the batch."""

import enum

import numpy as np
import tensorflow as tf


class RandomStream(enum.IntEnum):
    """The noise is independent for each stream and position."""

    TOKENS = 0
    BEAMS = 1
    PROMPTS = 2


def sample_gumbel(
    seeds: tf.Tensor, stream: RandomStream, position: tf.Tensor | int, size: tf.Tensor | int
) -> tf.Tensor:
    """Returns Gumbel noise [N, size] for int64 `seeds` [N].

    The k largest values of `logits + noise` are k samples from softmax(logits) without replacement (Kool et al. 2019).
    """
    counter = tf.cast(position * len(RandomStream) + stream.value, tf.int64)

    @tf.autograph.experimental.do_not_convert  # tf.map_fn applies AutoGraph even under autograph=False
    def sample_row(seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([size], tf.stack([seed, counter]))

    uniform = tf.map_fn(sample_row, seeds, fn_output_signature=tf.TensorSpec([None]))
    return -tf.math.log(-tf.math.log(tf.maximum(uniform, np.finfo(np.float32).tiny)))
