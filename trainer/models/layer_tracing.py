"""Traces one layer of a stack, and calls that graph with each layer's weights."""

from collections.abc import Callable
from typing import Any

import keras

from trainer.models.backbone import is_xla_context


def share_trace[Result](function: Callable[..., Result], template: keras.Layer) -> Callable[..., Result]:
    """Returns an equivalent of `function(layer, *inputs)`, for layers that differ from `template` only in weights.

    A graph then has one function instead of a copy per layer, which shortens tracing, optimization and loading.
    """
    if is_xla_context():
        return function
    import tensorflow as tf

    if tf.executing_eagerly():
        return function

    @tf.function(autograph=False, experimental_attributes={"_noinline": True})
    def call_template(weights: list[tf.Tensor], *inputs: Any) -> Result:
        with keras.StatelessScope(zip(template.weights, weights, strict=True)):
            return function(template, *inputs)

    return lambda layer, *inputs: call_template([tf.convert_to_tensor(weight) for weight in layer.weights], *inputs)


def recompute_activations[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Returns `function(layer, hidden_states, *constants)` with gradient checkpointing. `constants` get no gradient."""

    def call_layer(layer: keras.Layer, hidden_states: Any, *constants: Any) -> Result:
        return keras.remat(lambda inputs: function(layer, inputs, *constants))(hidden_states)

    return call_layer
