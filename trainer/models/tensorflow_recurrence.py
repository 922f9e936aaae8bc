"""`recurrence.scan` for TensorFlow, which computes each kernel's gradient once, after the loop.

By default, TensorFlow accumulates a kernel-sized gradient at every time step, which costs more than the step itself.
That sum equals one matmul, of the operands of all steps with the gradient of the addends.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf


def has_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


def scan(
    step_function: Callable[..., Any],
    carry: Any,
    affines: Sequence[tuple[tf.Tensor, tf.Tensor]],
    extras: Sequence[tf.Tensor],
    get_output: Callable[[Any], Any],
    training: bool,
) -> tuple[Any, Any]:
    kernels, addends = zip(*affines, strict=True)
    step_count = tf.shape(addends[0])[0]
    operands: dict[int, tf.Tensor] = {}  # [T, B, inputs]; set after the loop, before the backward pass
    matmuls = [_make_training_matmul(kernel) if training else partial(tf.matmul, b=kernel) for kernel in kernels]
    if training:
        addends = tuple(
            _attach_kernel_gradient(*affine, partial(operands.get, index)) for index, affine in enumerate(affines)
        )

    def make_array(template: tf.Tensor, shape: Sequence[int | None]) -> tf.TensorArray:
        return tf.TensorArray(template.dtype, step_count, element_shape=shape)

    addend_arrays, extra_arrays = (
        [make_array(values, values.shape[1:]).unstack(values) for values in tensors] for tensors in (addends, extras)
    )

    def run_step(time_index: tf.Tensor, carry: Any, outputs: Any, operand_arrays: list[tf.TensorArray]) -> tuple:
        operand_arrays = list(operand_arrays)

        def project(index: int, operand: tf.Tensor) -> tf.Tensor:
            if training:
                operand_arrays[index] = operand_arrays[index].write(time_index, tf.stop_gradient(operand))
            return matmuls[index](operand) + addend_arrays[index].read(time_index)

        projections = [partial(project, index) for index in range(len(kernels))]
        carry = step_function(carry, projections, [extra.read(time_index) for extra in extra_arrays])
        outputs = tf.nest.map_structure(lambda array, value: array.write(time_index, value), outputs, get_output(carry))
        return time_index + 1, carry, outputs, operand_arrays

    outputs = tf.nest.map_structure(lambda value: make_array(value, value.shape), get_output(carry))
    operand_arrays = [make_array(kernel, [None, kernel.shape[0]]) for kernel in kernels] if training else []
    initial_values = (0, carry, outputs, operand_arrays)  # XLA needs maximum_iterations to size the backward buffers.
    _, carry, outputs, operand_arrays = tf.while_loop(
        lambda time_index, *_: time_index < step_count, run_step, initial_values, maximum_iterations=step_count
    )
    operands.update(enumerate(array.stack() for array in operand_arrays))
    return tf.nest.map_structure(tf.TensorArray.stack, outputs), carry


def _make_training_matmul(kernel: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a matmul by `kernel` that has a gradient only for its operand, and transposes `kernel` only once."""
    kernel = tf.stop_gradient(kernel)
    transposed = tf.transpose(kernel)
    return tf.custom_gradient(lambda operand: (tf.matmul(operand, kernel), partial(tf.matmul, b=transposed)))


def _attach_kernel_gradient(kernel: tf.Tensor, addends: tf.Tensor, get_operands: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Returns `addends` unchanged. The backward pass derives the gradient of `kernel` from theirs."""

    @tf.custom_gradient
    def forward_addends(kernel: tf.Tensor, addends: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            input_size, output_size = kernel.shape
            rows = tf.reshape(get_operands(), [-1, input_size])
            return tf.matmul(rows, tf.reshape(upstream, [-1, output_size]), transpose_a=True), upstream

        return tf.identity(addends), compute_gradients

    return forward_addends(kernel, addends)
