"""Tracing utilities that keep graphs small. Graph size determines export time, load time and first-call latency."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


class LazyConcreteFunction:
    """A function that is traced once, on first use. A plain `tf.function` would be retraced when it is saved.

    With `noinline`, TensorFlow also optimizes it once, instead of at every call site.
    """

    def __init__(self, function: Callable[..., Any], *input_specs: Any, noinline: bool = False) -> None:
        self._function, self._input_specs, self._noinline = function, input_specs, noinline

    @functools.cached_property
    def graph(self) -> Any:
        function = tf.function(
            lambda *inputs: self._function(*inputs),
            autograph=False,
            experimental_attributes={"_noinline": self._noinline},
        )
        with tf.init_scope():
            return function.get_concrete_function(*self._input_specs)

    def __call__(self, *arguments: Any) -> Any:
        return self.graph(*arguments)


def get_shape_invariants(structure: object) -> Any:
    """Returns shapes that fix only each tensor's rank, for `tf.while_loop`."""
    return tf.nest.map_structure(lambda tensor: tf.TensorShape([None] * tensor.shape.rank), structure)


def get_tensor_specs(structure: object) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.TensorSpec(get_shape_invariants(tensor), tensor.dtype), structure)
