"""Penalties on the logits of tokens that have already occurred."""

from typing import Any, NamedTuple

import tensorflow as tf


class Penalties(NamedTuple):
    """Each field is a Python number or a scalar tensor. The defaults change nothing."""

    repetition: Any = 1.0  # divides a positive logit and multiplies a negative one (Keskar et al. 2019)
    presence: Any = 0.0  # subtracted once, as in OpenAI's API
    frequency: Any = 0.0  # subtracted for each occurrence

    def apply(self, logits: tf.Tensor, prompts: tf.Tensor, prefix: tf.Tensor) -> tf.Tensor:
        """Penalizes in `logits` [n, V] the tokens of `prefix` [n, P], and with `repetition` those of `prompts` too."""

        def apply_penalties() -> tf.Tensor:
            counts = _count_tokens(prefix, logits)
            scaled_logits = tf.where(logits > 0, logits / self.repetition, logits * self.repetition)
            repeated_logits = tf.where(counts + _count_tokens(prompts, logits) > 0, scaled_logits, logits)
            return repeated_logits - self.presence * tf.sign(counts) - self.frequency * counts

        return tf.cond(tf.reduce_all(tf.equal(list(self), list(Penalties()))), lambda: logits, apply_penalties)


def _count_tokens(tokens: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Returns the occurrences of each id in each row of `tokens`, as floats in the shape of `logits`."""
    ids = tokens + tf.range(tf.shape(logits)[0])[:, None] * tf.shape(logits)[1]
    return tf.reshape(
        tf.math.unsorted_segment_sum(tf.ones_like(ids, tf.float32), ids, tf.size(logits)), tf.shape(logits)
    )
