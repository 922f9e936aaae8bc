"""The attention LSTM of Shao et al. (equation 1), with or without attention on the target side."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, override

from keras import ops

from schemas.text.special_tokens import PAD_ID
from trainer.config import ModelConfig, PositiveInt, TaskConfig
from trainer.models.attention import AdditiveAttention
from trainer.models.backbone import Backbone, DecoderCache, Dense, Tensor, TiedEmbedding
from trainer.models.lstm import InputFeedingStack, Lstm, LstmState, run_stack
from trainer.models.recurrence import scan, swap_batch_and_time


class AttentionLstmConfig(ModelConfig, frozen=True, tag="attention_lstm"):
    layers: PositiveInt
    units: PositiveInt
    target_attention: bool = False

    @override
    def build(self, vocabulary_size: int, task: TaskConfig) -> "AttentionLstm":
        return AttentionLstm(self, vocabulary_size)


class Memory(NamedTuple):
    keys: Tensor  # [B, slots, units]
    values: Tensor  # [B, slots, units]
    mask: Tensor  # [B, slots]


class Carry(NamedTuple):
    layer_states: tuple[LstmState, ...]
    # One slot per step, with the top layer's output before that step. Empty without target-side attention.
    target_memory: Memory
    step_count: Tensor  # [B], the number of tokens decoded


class AttentionLstm(Backbone):
    """h[i] = LSTM(y[i-1], h[i-1], Attention(h[i-1], memory)).

    The memory holds the encoder outputs and, with target-side attention, the decoder's h[1..i-2], under one softmax.
    """

    is_recurrent = True

    def __init__(self, config: AttentionLstmConfig, vocabulary_size: int) -> None:
        super().__init__(config.dropout)
        self.target_attention = config.target_attention
        self.embedding = TiedEmbedding(vocabulary_size, config.embedding_size)
        self.encoder = [Lstm(config.units, f"encoder_{index}") for index in range(config.layers)]
        self.decoder = InputFeedingStack(config.layers, config.units)
        self.attention = AdditiveAttention(config.units, config.units)
        self.readout = Dense(config.embedding_size, name="readout")

    @override
    def encode(self, source: Tensor, training: bool = False) -> DecoderCache:
        mask = source != PAD_ID
        embedded = self.apply_dropout(self.embedding(source), training)
        values, layer_states = run_stack(self.encoder, embedded, mask, self.apply_dropout, training)
        memory = Memory(self.attention.key_proj(values), values, mask)
        empty_memory = Memory(*(tensor[:, :0] for tensor in memory))
        return DecoderCache(
            memory, Carry(layer_states, target_memory=empty_memory, step_count=ops.zeros_like(source[:, 0]))
        )

    @override
    def decode_with_cache(
        self, tokens: Tensor, cache: DecoderCache, training: bool = False
    ) -> tuple[Tensor, DecoderCache]:
        gates = self.decoder(swap_batch_and_time(self.apply_dropout(self.embedding(tokens), training)))
        carry = cache.carry
        ones = ops.ones_like(gates[0].addends[:, :, : self.decoder.units])  # [T, B, units]
        dropout_masks = [self.apply_dropout(ones, training) for _ in gates[1:]] if training else []
        if self.target_attention:
            zeros = ops.zeros_like(swap_batch_and_time(ones))
            new_slots = Memory(zeros, zeros, ops.zeros_like(tokens, dtype="bool"))
            carry = carry._replace(target_memory=_concatenate_memories(carry.target_memory, new_slots))

        def run_step(
            carry: Carry, projections: Sequence[Callable[[Tensor], Tensor]], dropout_masks: Sequence[Tensor]
        ) -> Carry:
            memory, target_memory = cache.memory, carry.target_memory
            query = _get_top_output(carry)[:, None]  # [B, 1, units]
            if self.target_attention:
                memory = _concatenate_memories(memory, target_memory)
                target_memory = self._write_memory_slot(target_memory, query, carry.step_count)
            context = self.attention(query, *memory)[:, 0]
            return Carry(
                self.decoder.run_step(context, carry.layer_states, projections, dropout_masks),
                target_memory,
                carry.step_count + 1,
            )

        outputs, carry = scan(run_step, carry, gates, dropout_masks, _get_top_output, training)
        return self.readout(self.apply_dropout(swap_batch_and_time(outputs), training)), DecoderCache(
            cache.memory, carry
        )

    @override
    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return self.embedding.compute_logits(hidden_states)

    def _write_memory_slot(self, target_memory: Memory, output: Tensor, slot: Tensor) -> Memory:
        """Returns `target_memory` with `output` [B, 1, units] written at index `slot` [B]."""
        is_slot = ops.arange(ops.shape(target_memory.mask)[1], dtype="int32") == slot[:, None]  # [B, slots]
        return Memory(
            ops.where(is_slot[:, :, None], self.attention.key_proj(output), target_memory.keys),
            ops.where(is_slot[:, :, None], output, target_memory.values),
            # Slot 0 holds the encoder's last output, which is already in the source memory.
            target_memory.mask | (is_slot & (slot[:, None] > 0)),
        )


def _get_top_output(carry: Carry) -> Tensor:
    return carry.layer_states[-1][0]


def _concatenate_memories(first: Memory, second: Memory) -> Memory:
    return Memory(*(ops.concatenate(tensors, axis=1) for tensors in zip(first, second, strict=True)))
