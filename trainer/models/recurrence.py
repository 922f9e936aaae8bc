"""The loop over time steps of a recurrent layer. Sequences are time-major: [T, B, any]."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from trainer.models.backbone import Tensor, is_xla_context

_is_cudnn_disabled = contextvars.ContextVar("is_cudnn_disabled", default=False)


class Affine(NamedTuple):
    """The map `x @ kernel + addends[t]`, where x is only available at step t. `addends` holds the precomputed terms."""

    kernel: Tensor  # [inputs, outputs]
    addends: Tensor  # [T, B, outputs]


# (carry, one projection per Affine, to be called exactly once, this step's extras) -> the next carry
type StepFunction = Callable[[Any, Sequence[Callable[[Tensor], Tensor]], Sequence[Tensor]], Any]


def scan(
    step_function: StepFunction,
    carry: Any,
    affines: Sequence[Affine],
    extras: Sequence[Tensor],
    get_output: Callable[[Any], Any],
    training: bool,
) -> tuple[Any, Any]:
    """Returns `get_output(carry)` of every time step, stacked, and the final carry."""

    def run_step(carry: Any, inputs: tuple[list[Tensor], list[Tensor]]) -> tuple[Any, Any]:
        projections = [
            _make_projection(affine.kernel, addend) for affine, addend in zip(affines, inputs[0], strict=True)
        ]
        carry = step_function(carry, projections, inputs[1])
        return carry, get_output(carry)

    sequences = ([affine.addends for affine in affines], list(extras))
    if affines[0].addends.shape[0] == 1:  # A single decoding step needs no loop.
        carry, outputs = run_step(carry, keras.tree.map_structure(lambda values: values[0], sequences))
        return keras.tree.map_structure(lambda values: values[None], outputs), carry
    if keras.backend.backend() == "tensorflow":
        from trainer.models import tensorflow_recurrence

        return tensorflow_recurrence.scan(step_function, carry, affines, extras, get_output, training)
    carry, outputs = ops.scan(run_step, carry, sequences)
    return outputs, carry


def has_fused_lstm(dtype: str) -> bool:
    """Whether Keras's LSTM loop is faster than `scan`, because it runs on cuDNN or the backend compiles it."""
    if keras.backend.backend() != "tensorflow":
        return dtype == "float32"  # Keras passes any dtype to JAX's cuDNN call, which supports only float32.
    from trainer.models import tensorflow_recurrence

    return tensorflow_recurrence.has_gpu() and not (_is_cudnn_disabled.get() or is_xla_context())


@contextlib.contextmanager
def disable_cudnn() -> Iterator[None]:
    """Graphs that are traced in this context contain no cuDNN op, so they also run on a CPU."""
    token = _is_cudnn_disabled.set(True)
    try:
        yield
    finally:
        _is_cudnn_disabled.reset(token)


def swap_batch_and_time(values: Tensor) -> Tensor:
    return ops.transpose(values, (1, 0, 2))


def _make_projection(kernel: Tensor, addend: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda values: ops.matmul(values, kernel) + addend
