"""The LSTM baseline of Henderson 2017, as in its code: bilinear attention with input feeding (Luong et al. 2015)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, override

import keras
from keras import ops

from schemas.text.special_tokens import PAD_ID
from trainer.config import ModelConfig, PositiveInt, TaskConfig
from trainer.models.attention import compute_context
from trainer.models.backbone import Backbone, DecoderCache, Dense, Tensor
from trainer.models.lstm import InputFeedingStack, Lstm, LstmState, run_stack
from trainer.models.recurrence import Affine, scan, swap_batch_and_time


class InputFeedingLstmConfig(ModelConfig, frozen=True, tag="input_feeding_lstm"):
    layers: PositiveInt
    units: PositiveInt

    @override
    def build(self, vocabulary_size: int, task: TaskConfig) -> "InputFeedingLstm":
        return InputFeedingLstm(self, vocabulary_size)


class Carry(NamedTuple):
    layer_states: tuple[LstmState, ...]
    attentional_state: Tensor  # [B, units], the previous step's output and the next step's input


class InputFeedingLstm(Backbone):
    is_recurrent = True

    def __init__(self, config: InputFeedingLstmConfig, vocabulary_size: int) -> None:
        super().__init__(config.dropout)
        self.source_embedding, self.target_embedding = (
            keras.layers.Embedding(vocabulary_size, config.embedding_size, name=f"{side}_embedding")
            for side in ("source", "target")
        )
        self.encoder = [Lstm(config.units, f"encoder_{index}") for index in range(config.layers)]
        self.decoder = InputFeedingStack(config.layers, config.units)
        self.key_proj = Dense(config.units, use_bias=False, name="keys")
        self.attentional_kernel = self.add_weight((2 * config.units, config.units), name="combine", autocast=False)
        self.projection = Dense(vocabulary_size, name="projection")

    @override
    def initialize_weights(self) -> None:
        # As in the original code. With Keras's defaults, the loss stays at unigram level for hundreds of steps.
        for weight in self.weights:
            weight.assign(keras.initializers.RandomUniform(-0.1, 0.1)(weight.shape))

    @override
    def encode(self, source: Tensor, training: bool = False) -> DecoderCache:
        mask = source != PAD_ID
        embedded = self.source_embedding(source)
        values, layer_states = run_stack(self.encoder, embedded, mask, self.apply_dropout, training)
        return DecoderCache(
            memory=(self.key_proj(values), values, mask), carry=Carry(layer_states, ops.zeros_like(layer_states[-1][0]))
        )

    @override
    def decode_with_cache(
        self, tokens: Tensor, cache: DecoderCache, training: bool = False
    ) -> tuple[Tensor, DecoderCache]:
        keys, values, mask = cache.memory
        gates = self.decoder(swap_batch_and_time(self.target_embedding(tokens)))
        zeros = ops.zeros_like(gates[0].addends[:, :, : self.decoder.units])  # [T, B, units]
        attentional_affine = Affine(ops.cast(self.attentional_kernel, self.compute_dtype), zeros)
        # One dropout mask for the input of each upper layer, and a last one for the output.
        dropout_masks = [self.apply_dropout(zeros + 1, training) for _ in gates] if training else []

        def run_step(
            carry: Carry, projections: Sequence[Callable[[Tensor], Tensor]], dropout_masks: Sequence[Tensor]
        ) -> Carry:
            layer_states = self.decoder.run_step(
                carry.attentional_state, carry.layer_states, projections, dropout_masks
            )
            query = layer_states[-1][0]  # [B, units]
            context = compute_context(ops.sum(query[:, None] * keys, axis=-1)[:, None], values, mask)[:, 0]
            attentional_state = ops.tanh(projections[-1](ops.concatenate([context, query], axis=-1)))
            return Carry(layer_states, attentional_state * dropout_masks[-1] if dropout_masks else attentional_state)

        outputs, carry = scan(
            run_step,
            cache.carry,
            [*gates, attentional_affine],
            dropout_masks,
            lambda carry: carry.attentional_state,
            training,
        )
        return swap_batch_and_time(outputs), DecoderCache(cache.memory, carry)

    @override
    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return ops.cast(self.projection(hidden_states), "float32")
