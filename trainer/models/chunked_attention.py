"""Causal attention for training in TensorFlow, whose backward pass recomputes the weights (Dao et al. 2022).

Automatic differentiation would keep T * T weights per head and layer: 27 GB for 4,096 tokens of a 135M model. Here the
queries run in chunks, and each chunk skips the keys after it.

Shapes: G is the KV head count, Q the number of query heads per KV head, and d the head dimension.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

_CHUNK_LENGTH = 256

# All layers call one graph, which TensorFlow then optimizes once.
_trace_once = tf.function(autograph=False, experimental_attributes={"_noinline": True})


def compute_causal_attention(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Maps `queries` [B, G * Q, T, d] to outputs of that shape. `keys` and `values` are [B, G, T, d].

    The float32 `bias` [B, 1, T, T] must mask every later key.
    """

    @tf.custom_gradient
    def compute_attention(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        outputs = _compute_outputs(*inputs, bias)
        return outputs, lambda output_gradients: _compute_gradients(*inputs, bias, outputs, output_gradients)

    (_, head_count, _, head_dim), key_head_count = queries.shape, keys.shape[1]
    batch_size, length = tf.shape(queries)[0], tf.shape(queries)[2]
    grouped_shape = [batch_size, key_head_count, head_count // key_head_count, length, head_dim]
    outputs = compute_attention(tf.reshape(queries * head_dim**-0.5, grouped_shape), keys, values)
    return tf.reshape(outputs, [batch_size, head_count, length, head_dim])


@_trace_once
def _compute_outputs(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """`queries` and the result are [B, G, Q, T, d]."""

    def add_chunk(start: tf.Tensor, end: tf.Tensor, outputs: tf.Tensor) -> tuple[tf.Tensor]:
        weights = _compute_weights(queries, keys, bias, start, end)
        return (_add_rows(outputs, tf.matmul(weights, values[:, :, :end]), start, end),)

    return _loop_over_chunks(add_chunk, queries)[0]


@_trace_once
def _compute_gradients(
    queries: tf.Tensor,
    keys: tf.Tensor,
    values: tf.Tensor,
    bias: tf.Tensor,
    outputs: tf.Tensor,
    output_gradients: tf.Tensor,
) -> list[tf.Tensor]:
    """Returns the gradients of `queries`, `keys` and `values`."""
    # The softmax's gradient needs each query's sum of weight * weight gradient, which equals this cheaper sum.
    products = tf.cast(outputs, tf.float32) * tf.cast(output_gradients, tf.float32)
    offsets = tf.cast(tf.reduce_sum(products, axis=4, keepdims=True), outputs.dtype)

    def add_chunk(start: tf.Tensor, end: tf.Tensor, *totals: tf.Tensor) -> tuple[tf.Tensor, ...]:
        weights, gradients = _compute_weights(queries, keys, bias, start, end), _get_rows(output_gradients, start, end)
        weight_gradients = tf.matmul(gradients, values[:, :, :end], transpose_b=True)
        score_gradients = weights * (weight_gradients - _get_rows(offsets, start, end))
        return (
            _add_rows(totals[0], tf.matmul(score_gradients, keys[:, :, :end]), start, end),
            _add_rows(totals[1], tf.matmul(score_gradients, _get_rows(queries, start, end), transpose_a=True), 0, end),
            _add_rows(totals[2], tf.matmul(weights, gradients, transpose_a=True), 0, end),
        )

    return _loop_over_chunks(add_chunk, queries, keys, values)


def _loop_over_chunks(add_chunk: Callable[..., tuple[tf.Tensor, ...]], *templates: tf.Tensor) -> list[tf.Tensor]:
    """Accumulates one result in the shape of each of `templates` [..., T, d]."""
    length = tf.shape(templates[0])[-2]

    def run_chunk(start: tf.Tensor, *results: tf.Tensor) -> list[tf.Tensor]:
        end = tf.minimum(start + _CHUNK_LENGTH, length)
        return [end, *add_chunk(start, end, *results)]

    loop_vars = [tf.constant(0), *map(tf.zeros_like, templates)]
    return tf.while_loop(lambda start, *_: start < length, run_chunk, loop_vars, parallel_iterations=1)[1:]


def _compute_weights(
    queries: tf.Tensor, keys: tf.Tensor, bias: tf.Tensor, start: tf.Tensor, end: tf.Tensor
) -> tf.Tensor:
    """Returns [B, G, Q * (end - start), end]."""
    scores = tf.matmul(_get_rows(queries, start, end), keys[:, :, :end], transpose_b=True)
    chunk_bias = tf.concat([bias[:, :, start:end, :end]] * queries.shape[2], axis=2)
    return tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32) + chunk_bias), queries.dtype)


def _get_rows(tensor: tf.Tensor, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
    """[B, G, Q, T, x] -> [B, G, Q * (end - start), x]."""
    return tf.reshape(tensor[:, :, :, start:end], [tf.shape(tensor)[0], tensor.shape[1], -1, tensor.shape[4]])


def _add_rows(total: tf.Tensor, rows: tf.Tensor, start: tf.Tensor | int, end: tf.Tensor) -> tf.Tensor:
    """Adds `rows` to `total[..., start:end, :]`. For a `total` of rank 5, they are in the layout of `_get_rows`."""
    target = total[..., start:end, :]
    parts = [total[..., :start, :], target + tf.reshape(rows, tf.shape(target)), total[..., end:, :]]
    return tf.ensure_shape(tf.concat(parts, axis=-2), total.shape)
