"""The layers that T5 and Llama share. Both keep the residual stream in float32.

Shapes: H is the head count, d the head dimension, N the batch's token count without padding, and M the row count of a
memory. Each memory row is shared by B / M adjacent batch rows.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import keras
from keras import ops

from schemas.text.special_tokens import PAD_ID
from trainer.models.backbone import Tensor, is_xla_context

MASK_VALUE = -1e9  # added to an attention score or a logit to mask it
type DropoutFunction = Callable[[Tensor], Tensor]


class KVCache(NamedTuple):
    keys: Tensor  # [B or M, heads, length, d]
    values: Tensor

    def create_empty(self, batch_size: Tensor) -> "KVCache":
        _, num_heads, _, head_dim = self.keys.shape
        return KVCache(*[ops.zeros((batch_size, num_heads, 0, head_dim), self.keys.dtype)] * 2)

    def concatenate(self, other: "KVCache") -> "KVCache":
        if self.keys.shape[2] == 0:
            return other
        return KVCache(*(ops.concatenate(tensors, 2) for tensors in zip(self, other, strict=True)))


class Unpadder:
    """Converts between the padded batch [B, T], which only attention needs, and its non-padding tokens [N, ...].

    Under XLA, shapes must not depend on values, so the padding is kept and N is B * T.
    """

    def __init__(self, padding_mask: Tensor) -> None:
        self.batch_size, self.length = ops.shape(padding_mask)
        self._gather_tokens = self._scatter_tokens = lambda rows: rows
        if not is_xla_context():
            import tensorflow as tf  # tf.gather is one op, whereas keras.ops.take is seven.

            # The first position is always kept, so that leading padding has a row to copy.
            is_kept = ops.reshape(padding_mask, (-1,)) | (ops.arange(self.batch_size * self.length, dtype="int32") == 0)
            self._gather_tokens = partial(tf.gather, indices=ops.nonzero(is_kept)[0])
            self._scatter_tokens = partial(tf.gather, indices=ops.cumsum(ops.cast(is_kept, "int32")) - 1)

    def unpad(self, values: Tensor) -> Tensor:
        """Maps [B, T] to [N]."""
        return self._gather_tokens(ops.reshape(values, (-1,)))

    def repad(self, rows: Tensor) -> Tensor:
        """Maps [N, ...] to [B, T, ...]. A padding position gets the values of another token."""
        return ops.reshape(self._scatter_tokens(rows), (self.batch_size, self.length, *rows.shape[1:]))

    def split_heads(self, rows: Tensor, head_dim: int) -> Tensor:
        """Maps [N, n * d] to [B, n, T, d]."""
        heads = ops.reshape(rows, (-1, math.prod(rows.shape[1:]) // head_dim, head_dim))
        return ops.swapaxes(self.repad(heads), 1, 2)

    def merge_heads(self, heads: Tensor) -> Tensor:
        """Maps [B, n, T, d] to [N, n * d]."""
        return self._gather_tokens(ops.reshape(ops.swapaxes(heads, 1, 2), (-1, heads.shape[1] * heads.shape[3])))


class Attention:
    """Attention over a KV cache that rows share (`memory`), followed by each row's own KV cache.

    One instance serves all layers of a forward pass. Sharing avoids copying and reading the prompt and the response
    prefix once per beam. Likewise, query heads that share a KV head are treated as extra queries of one head.
    """

    def __init__(
        self,
        unpadder: Unpadder,
        bias: Tensor,
        dropout: DropoutFunction,
        memory: KVCache | None = None,
        group_size: int = 1,
    ) -> None:
        """`bias` is [B or 1, H / group_size or 1, group_size * T or 1, all keys]. `memory` can be any layer's."""
        self._unpadder, self._bias, self._dropout, self._group_size = unpadder, bias, dropout, group_size
        self._batch_size, self._query_count = unpadder.batch_size, group_size * unpadder.length
        self._has_memory = memory is not None and memory.keys.shape[2] != 0
        if memory:
            self._memory_rows, _, self._memory_length, _ = ops.shape(memory.keys)
            self._rows_per_memory = self._batch_size // self._memory_rows

    def __call__(self, queries: Tensor, memory: KVCache | None, row_cache: KVCache | None) -> Tensor:
        """Returns the attention output [N, H * d] for `queries` [B, H, T, d]."""
        num_heads, head_dim = queries.shape[1], queries.shape[3]
        queries = ops.reshape(
            queries * head_dim**-0.5, (self._batch_size, num_heads // self._group_size, self._query_count, head_dim)
        )
        memory, scores = memory if self._has_memory else None, []
        if memory:
            scores.append(self._matmul_with_memory(queries, ops.swapaxes(memory.keys[:, None], 3, 4)))
        if row_cache:
            scores.append(ops.matmul(queries, ops.swapaxes(row_cache.keys, 2, 3)))
        weights = ops.softmax(ops.cast(ops.concatenate(scores, -1), "float32") + self._bias)
        weights = self._dropout(ops.cast(weights, queries.dtype))
        contexts = []
        if memory:
            memory_weights = weights[..., : self._memory_length] if row_cache else weights
            contexts.append(self._matmul_with_memory(memory_weights, memory.values[:, None]))
        if row_cache:
            contexts.append(ops.matmul(weights[..., self._memory_length :] if memory else weights, row_cache.values))
        output_shape = (self._batch_size, num_heads, self._unpadder.length, head_dim)
        return self._unpadder.merge_heads(ops.reshape(sum(contexts[1:], contexts[0]), output_shape))

    def _matmul_with_memory(self, left: Tensor, right: Tensor) -> Tensor:
        """Multiplies `left` [B, heads, queries, x] by `right` [M, 1, heads, x, y]."""
        num_heads = left.shape[1]
        product = ops.matmul(
            ops.reshape(left, (self._memory_rows, self._rows_per_memory, num_heads, self._query_count, -1)), right
        )
        return ops.reshape(product, (self._batch_size, num_heads, self._query_count, -1))


class RmsNorm(keras.Layer):
    """RMS normalization, which takes float32 and returns the compute dtype."""

    def __init__(self, hidden_size: int, epsilon: float, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.epsilon = epsilon
        self.scale = self.add_weight((hidden_size,), "ones", name="scale", autocast=False)

    def call(self, hidden_states: Tensor) -> Tensor:
        inverse_rms = ops.rsqrt(ops.mean(ops.square(hidden_states), axis=-1, keepdims=True) + self.epsilon)
        return ops.cast(hidden_states * inverse_rms * self.scale, self.compute_dtype)


def add_residual(hidden_states: Tensor, update: Tensor) -> Tensor:
    return hidden_states + ops.cast(update, "float32")


def make_sequence_ids(tokens: Tensor) -> Tensor:
    """Returns the sequence ids of unpacked rows: 1 for a token and 0 for padding."""
    return ops.cast(tokens != PAD_ID, "int32")
