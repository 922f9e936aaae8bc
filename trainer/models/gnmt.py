"""GNMT (Wu et al. 2016), the architecture of the glimpse model in Shao et al. 2017."""

from typing import Annotated, override

import keras
from keras import ops
from msgspec import Meta

from schemas.text.special_tokens import PAD_ID
from trainer.config import ModelConfig, PositiveInt, TaskConfig
from trainer.models.attention import AdditiveAttention
from trainer.models.backbone import Backbone, DecoderCache, Dense, Tensor, TiedEmbedding
from trainer.models.lstm import Lstm

_FIRST_RESIDUAL_LAYER = 2  # zero-based


class GnmtConfig(ModelConfig, frozen=True, tag="gnmt"):
    layers: Annotated[int, Meta(ge=2)]  # of the encoder, and of the decoder
    units: PositiveInt
    attention_units: PositiveInt

    @override
    def build(self, vocabulary_size: int, task: TaskConfig) -> "Gnmt":
        return Gnmt(self, vocabulary_size, uses_encoder_state=task.glimpses)


class Gnmt(Backbone):
    """Only the first decoder layer attends, and its context vector is an input of the layers above.

    Attention does not feed back into that layer, so every layer processes the whole sequence in one call.
    """

    is_recurrent = True

    def __init__(self, config: GnmtConfig, vocabulary_size: int, uses_encoder_state: bool) -> None:
        super().__init__(config.dropout)
        self.uses_encoder_state = uses_encoder_state
        self.embedding = TiedEmbedding(vocabulary_size, config.embedding_size)
        self.backward_encoder = Lstm(config.units, "encoder_backward", go_backwards=True)
        self.encoder = [Lstm(config.units, f"encoder_{index}") for index in range(config.layers)]
        self.decoder = [Lstm(config.units, f"decoder_{index}") for index in range(config.layers)]
        self.attention = AdditiveAttention(config.units, config.attention_units)
        self.readout = Dense(config.embedding_size, name="readout")

    @override
    def encode(self, source: Tensor, training: bool = False) -> DecoderCache:
        mask = source != PAD_ID
        embedded = self.apply_dropout(self.embedding(source), training)
        forward_outputs, final_state = self.encoder[0].run_sequence(embedded, mask=mask, training=training)
        backward_outputs, _ = self.backward_encoder.run_sequence(embedded, mask=mask, training=training)
        values = ops.concatenate([forward_outputs, backward_outputs], axis=-1)  # [B, S, 2 * units]

        states = [final_state]
        for index, layer in enumerate(self.encoder[1:], start=1):
            outputs, final_state = layer.run_sequence(
                self.apply_dropout(values, training), mask=mask, training=training
            )
            values = values + outputs if index >= _FIRST_RESIDUAL_LAYER else outputs
            states.append(final_state)

        # A glimpse can start mid-sentence, so its decoder gets the encoder's final state (Shao et al., section 3).
        carry = states if self.uses_encoder_state else keras.tree.map_structure(ops.zeros_like, states)
        return DecoderCache(memory=(self.attention.key_proj(values), values, mask), carry=tuple(carry))

    @override
    def decode_with_cache(
        self, tokens: Tensor, cache: DecoderCache, training: bool = False
    ) -> tuple[Tensor, DecoderCache]:
        embedded = self.apply_dropout(self.embedding(tokens), training)
        hidden_states, final_state = self.decoder[0].run_sequence(embedded, cache.carry[0], training=training)
        context = self.attention(hidden_states, *cache.memory)  # [B, T, units]

        def append_context(hidden_states: Tensor) -> Tensor:
            return self.apply_dropout(ops.concatenate([hidden_states, context], axis=-1), training)

        states = [final_state]
        for index, layer in enumerate(self.decoder[1:], start=1):
            outputs, final_state = layer.run_sequence(
                append_context(hidden_states), cache.carry[index], training=training
            )
            hidden_states = hidden_states + outputs if index >= _FIRST_RESIDUAL_LAYER else outputs
            states.append(final_state)
        return self.readout(append_context(hidden_states)), DecoderCache(cache.memory, tuple(states))

    @override
    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return self.embedding.compute_logits(hidden_states)
