"""The attention layers of the recurrent architectures."""

from typing import Any

import keras
from keras import ops

from trainer.models.backbone import Dense, Tensor


def compute_context(scores: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Averages `values` [B, S, D] with the softmax of `scores` [B, T, S] under `mask` [B, S]. Returns [B, T, D]."""
    weights = ops.softmax(ops.where(mask[:, None, :], ops.cast(scores, "float32"), -1e9))
    return ops.matmul(ops.cast(weights, values.dtype), values)


class AdditiveAttention(keras.Layer):
    """Bahdanau et al. 2014: score = v . tanh(W query + U value). The caller caches `key_proj(values)` across steps."""

    def __init__(self, query_size: int, units: int) -> None:
        super().__init__(name="attention")
        self.key_proj = Dense(units, name="attention_keys")
        self.query_proj = Dense(units, use_bias=False, name="attention_queries")
        self.score_proj = Dense(1, use_bias=False, name="attention_scores")
        # The first call can occur inside a compiled loop, which cannot create weights.
        self.query_proj.build((None, query_size))
        self.score_proj.build((None, units))

    def build(self, queries_shape: Any) -> None:
        """Does nothing: `key_proj` builds itself on its first call."""

    def call(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Maps `queries` [B, T, any], `keys` [B, S, units], `values` [B, S, D] and `mask` [B, S] to [B, T, D]."""
        activations = ops.tanh(self.query_proj(queries)[:, :, None] + keys[:, None])  # [B, T, S, units]
        return compute_context(self.score_proj(activations)[..., 0], values, mask)
