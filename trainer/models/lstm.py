"""The LSTM layers that the recurrent architectures share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from trainer.models import recurrence
from trainer.models.backbone import Tensor, apply_flattened
from trainer.models.recurrence import Affine, swap_batch_and_time

type LstmState = tuple[Tensor, Tensor]  # output and cell, each [B, units]


class Lstm(keras.layers.LSTM):
    """An LSTM over whole sequences. It keeps Keras's default options, which cuDNN requires."""

    def __init__(self, units: int, name: str, go_backwards: bool = False) -> None:
        super().__init__(units, return_sequences=True, return_state=True, go_backwards=go_backwards, name=name)
        self.supports_masking = True  # Otherwise Keras warns about every explicit mask.

    def compute_mask(self, inputs: Any, mask: Any) -> None:
        """Returns no mask: masks are passed as arguments, never attached to tensors."""

    def run_sequence(
        self, inputs: Tensor, state: LstmState | None = None, mask: Tensor = None, training: bool = False
    ) -> tuple[Tensor, LstmState]:
        """Maps [B, T, any] to [B, T, units], in input order. Also returns the state after the last unmasked token."""
        outputs, output, cell = self(inputs, initial_state=state, mask=mask, training=training)
        return outputs, (output, cell)

    def inner_loop(self, sequences: Tensor, initial_state: Any, mask: Tensor, training: bool = False) -> tuple:
        if recurrence.has_fused_lstm(self.compute_dtype) and sequences.shape[1] != 1:
            return self._run_fused(sequences, initial_state, mask, training)

        # Padding always follows the tokens, so it cannot affect their outputs, and the loop needs no mask.
        lengths = None if mask is None else ops.sum(ops.cast(mask, "int32"), axis=1)
        inputs = swap_batch_and_time(sequences)
        if self.go_backwards:
            inputs = _reverse_sequences(inputs, lengths)
        kernel, recurrent_kernel, bias = (ops.cast(weight, self.compute_dtype) for weight in self.cell.weights)
        gates = apply_flattened(lambda rows: ops.matmul(rows, kernel) + bias, inputs)
        state_history, state = recurrence.scan(
            lambda state, projections, _: _compute_next_state(projections[0](state[0]), state),
            tuple(initial_state),
            [Affine(recurrent_kernel, gates)],
            extras=[],
            get_output=lambda state: state[:1] if lengths is None else state,
            training=training,
        )
        if lengths is not None:
            state = [_gather_time_steps(values, lengths - 1) for values in state_history]
        outputs = _reverse_sequences(state_history[0], lengths) if self.go_backwards else state_history[0]
        return state[0], swap_batch_and_time(outputs), list(state)

    def _run_fused(self, sequences: Tensor, initial_state: Any, mask: Tensor, training: bool) -> tuple:
        """Runs Keras's own loop, which calls cuDNN on a GPU, in float32 if the compute dtype is bfloat16.

        TensorFlow's bfloat16 kernel of CudnnRNNBackpropV3 passes cuDNN an uninitialized reserve space in place of the
        forward pass's, so its gradients are wrong.
        """
        keras_loop = partial(super().inner_loop, mask=mask, training=training)
        # A layer casts its inputs, and the weights that are read during its call, to its own dtype.
        dtype = "float32" if self.compute_dtype == "bfloat16" else self.dtype_policy
        loop = keras.layers.Lambda(lambda inputs: keras_loop(*inputs), dtype=dtype, name="fused")
        last_output, outputs, state = loop([sequences, initial_state])
        return last_output, ops.flip(outputs, axis=1) if self.go_backwards else outputs, state


def run_stack(
    layers: Sequence[Lstm], inputs: Tensor, mask: Tensor, dropout: Callable[[Tensor, bool], Tensor], training: bool
) -> tuple[Tensor, tuple[LstmState, ...]]:
    """Returns the top layer's outputs and each layer's final state. Applies `dropout` between the layers."""
    states = []
    for index, layer in enumerate(layers):
        inputs, state = layer.run_sequence(dropout(inputs, training) if index else inputs, mask=mask, training=training)
        states.append(state)
    return inputs, tuple(states)


class InputFeedingStack(keras.Layer):
    """Stacked LSTM decoder layers, whose input is the token and a vector that depends on their previous step.

    No fused kernel supports that, so they run in `recurrence.scan`.
    """

    def __init__(self, num_layers: int, units: int) -> None:
        super().__init__(name="decoder")
        self.num_layers, self.units = num_layers, units

    def build(self, embedded_shape: Any) -> None:
        gate_size = 4 * self.units
        initial_bias = np.repeat([0.0, 1.0, 0.0, 0.0], self.units)  # a forget gate bias of 1
        self.token_kernel = self.add_weight((embedded_shape[-1], gate_size), name="token_kernel")
        layer_indices = range(self.num_layers)
        self.kernels = [self.add_weight((2 * self.units, gate_size), name=f"kernel_{index}") for index in layer_indices]
        self.biases = [
            self.add_weight((gate_size,), keras.initializers.Constant(initial_bias), name=f"bias_{index}")
            for index in layer_indices
        ]

    def call(self, embedded: Tensor) -> list[Affine]:
        """Returns each layer's gate projection, given the token embeddings [T, B, any]."""
        token_gates = apply_flattened(lambda rows: ops.matmul(rows, self.token_kernel), embedded)
        addends = [token_gates + self.biases[0], *(ops.zeros_like(token_gates) + bias for bias in self.biases[1:])]
        return [
            Affine(ops.cast(kernel, self.compute_dtype), addend)
            for kernel, addend in zip(self.kernels, addends, strict=True)
        ]

    @staticmethod
    def run_step(
        feedback: Tensor,
        states: Sequence[LstmState],
        gates: Sequence[Callable[[Tensor], Tensor]],
        dropout_masks: Sequence[Tensor],
    ) -> tuple[LstmState, ...]:
        """Runs one time step on `feedback` [B, units]. `dropout_masks` is empty, or has one mask per upper layer."""
        inputs, new_states = feedback, []
        for index, state in enumerate(states):
            inputs = inputs * dropout_masks[index - 1] if dropout_masks and index else inputs
            new_states.append(_compute_next_state(gates[index](ops.concatenate([inputs, state[0]], axis=-1)), state))
            inputs = new_states[-1][0]
        return tuple(new_states)


def _compute_next_state(gates: Tensor, state: LstmState) -> LstmState:
    input_gate, forget_gate, candidate, output_gate = ops.split(gates, 4, axis=-1)  # in Keras's gate order
    cell = ops.sigmoid(forget_gate) * state[1] + ops.sigmoid(input_gate) * ops.tanh(candidate)
    return ops.sigmoid(output_gate) * ops.tanh(cell), cell


def _gather_time_steps(values: Tensor, time_indices: Tensor) -> Tensor:
    """Gathers `values` [T, B, D] at `time_indices` [..., B], and returns [..., B, D]."""
    batch_size = ops.shape(values)[1]
    return ops.take(
        ops.reshape(values, (-1, values.shape[-1])),
        time_indices * batch_size + ops.arange(batch_size, dtype="int32"),
        axis=0,
    )


def _reverse_sequences(values: Tensor, lengths: Tensor) -> Tensor:
    """Reverses the first `lengths` [B] time steps of each sequence in `values` [T, B, D]."""
    time_indices = ops.arange(ops.shape(values)[0], dtype="int32")[:, None]
    return _gather_time_steps(values, ops.where(time_indices < lengths, lengths - 1 - time_indices, time_indices))
