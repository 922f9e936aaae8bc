"""Llama (Touvron et al. 2023): a decoder-only Transformer with rotary embeddings and grouped-query attention.

Qwen, SmolLM3 and Granite are options of `LlamaConfig`.

`encode` is the prefill: it runs the decoder over the prompt once, and returns the KV cache.

Shapes: D is the hidden size, H the query head count, G the KV head count, d the head dimension, and N the batch's token
count without padding.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple, override

import keras
import numpy as np
from keras import ops
from msgspec import Meta

from schemas.support.errors import UserError
from schemas.text.special_tokens import BOS_ID, EOS_ID
from trainer.config import ModelConfig, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, TaskConfig
from trainer.models.backbone import Backbone, DecoderCache, SequenceIds, Tensor, is_xla_context, project_to_vocabulary
from trainer.models.layer_tracing import recompute_activations, share_trace
from trainer.models.lora import build_linear
from trainer.models.transformer_layers import (
    MASK_VALUE,
    Attention,
    KVCache,
    RmsNorm,
    Unpadder,
    make_sequence_ids,
)


class LlamaConfig(ModelConfig, frozen=True, tag="llama"):
    layers: PositiveInt
    heads: PositiveInt
    key_heads: PositiveInt
    head_size: Annotated[int, Meta(gt=0, multiple_of=2)]
    feed_forward_size: PositiveInt
    tied: bool  # whether the output projection shares the embedding matrix
    norm_epsilon: NonNegativeFloat = 1e-5
    rotary_base: Annotated[float, Meta(ge=1)] = 10_000.0
    # RoPE scaling. Frequencies below `slow_turns` cycles per token are divided by `rotary_stretch`, those above
    # `fast_turns` are unchanged, and those between are interpolated.
    rotary_stretch: PositiveFloat = 1.0
    slow_turns: NonNegativeFloat = 1.0
    fast_turns: NonNegativeFloat = 2.0
    nope_layers: tuple[NonNegativeInt, ...] = ()  # the indices of the layers without RoPE (SmolLM3)
    qkv_bias: bool = False  # Qwen2
    qk_norm: bool = False  # RMS normalization of each query and key head, before RoPE (Qwen3)
    # Granite's multipliers.
    embedding_multiplier: PositiveFloat = 1.0
    query_multiplier: PositiveFloat = 1.0  # in addition to the usual 1 / sqrt(head_size)
    residual_multiplier: PositiveFloat = 1.0  # for the output of each sublayer
    logits_divisor: PositiveFloat = 1.0
    # A pretrained model has no decoder BOS token, and has special tokens that must not be generated.
    start_id: NonNegativeInt = BOS_ID  # the token id that replaces BOS in the input
    text_tokens: NonNegativeInt = 0  # only EOS and this many ids after BOS can be generated; 0 allows all

    @property
    @override
    def supports_packing(self) -> bool:
        return True

    @property
    @override
    def supports_gradient_checkpointing(self) -> bool:
        return not self.dropout  # A recomputation would draw other dropout masks.

    @property
    @override
    def cache_bytes_per_token(self) -> int:
        return self.layers * 2 * self.key_heads * self.head_size * np.dtype("float32").itemsize

    @override
    def build(self, vocabulary_size: int, task: TaskConfig) -> "Llama":
        if self.heads % self.key_heads:
            raise UserError(f"heads={self.heads} must be a multiple of key_heads={self.key_heads}")
        return Llama(self, vocabulary_size)

    @property
    def position_factors(self) -> list[int]:
        """Each layer's factor on the RoPE positions. A rotation by 0 is the identity."""
        return [int(index not in self.nope_layers) for index in range(self.layers)]

    def compute_inverse_frequencies(self) -> np.ndarray:
        """Returns the RoPE frequencies [d / 2], in radians per token."""
        frequencies = self.rotary_base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        unscaled_fraction = np.interp(frequencies / math.tau, [self.slow_turns, self.fast_turns], [0, 1])
        return (frequencies * (unscaled_fraction + (1 - unscaled_fraction) / self.rotary_stretch)).astype("float32")


class RotaryEmbedding(NamedTuple):
    """Rotates the queries and keys of a fused QKV projection by their positions. The values are unchanged."""

    cosines: Tensor  # [N, H + 2 * G, 2, d / 2]
    signed_sines: Tensor

    def __call__(self, rows: Tensor) -> Tensor:
        halves = ops.reshape(rows, (-1, *self.cosines.shape[1:]))
        return halves * self.cosines + ops.flip(halves, 2) * self.signed_sines


class Llama(Backbone):
    def __init__(self, config: LlamaConfig, vocabulary_size: int) -> None:
        super().__init__(config.dropout)
        self.config, hidden_size = config, config.embedding_size

        def add_embeddings(name: str) -> keras.Variable:
            initializer = keras.initializers.RandomNormal(stddev=hidden_size**-0.5)
            return self.add_weight((vocabulary_size, hidden_size), initializer, name=name, autocast=False)

        self.embeddings = add_embeddings("table")
        self.output_embeddings = self.embeddings if config.tied else add_embeddings("output_table")
        self.blocks = [Block(config, f"block_{index}") for index in range(config.layers)]
        self.norm = RmsNorm(hidden_size, config.norm_epsilon, "norm")
        ids = np.arange(vocabulary_size)
        is_allowed = (
            (ids == EOS_ID) | ((ids > BOS_ID) & (ids <= BOS_ID + config.text_tokens)) | (not config.text_tokens)
        )
        self.logit_bias = np.where(is_allowed, 0, MASK_VALUE).astype("float32")
        self.built = True  # Every weight exists, so `build_network` needs no forward pass.

    @override
    def encode(self, source: Tensor, training: bool = False) -> DecoderCache:
        sequence_ids = _mask_source_eos(make_sequence_ids(source))
        memory = self._forward(source, sequence_ids > 0, _make_causal_mask(sequence_ids), training)[1]
        return DecoderCache(
            memory=(memory, sequence_ids > 0),
            carry=tuple(layer_cache.create_empty(ops.shape(source)[0]) for layer_cache in memory),
        )

    @override
    def decode_with_cache(
        self, tokens: Tensor, cache: DecoderCache, training: bool = False
    ) -> tuple[Tensor, DecoderCache]:
        _, memory_mask = cache.memory
        memory_mask = ops.repeat(memory_mask, ops.shape(tokens)[0] // ops.shape(memory_mask)[0], axis=0)
        cache_mask = ops.tile(_extend_memory_mask(memory_mask, cache)[:, None], [1, ops.shape(tokens)[1], 1])
        sequence_ids = make_sequence_ids(tokens)
        attention_mask = ops.concatenate([cache_mask, _make_causal_mask(sequence_ids)], 2)
        hidden_states, carry = self._forward(tokens, sequence_ids > 0, attention_mask, training, cache)
        return hidden_states, DecoderCache(cache.memory, carry)

    @override
    def compute_hidden_states(
        self, source: Tensor, tokens: Tensor, training: bool = False, sequence_ids: SequenceIds | None = None
    ) -> Tensor:
        """Runs the source and the target in one pass, so that each kernel is read once and gets one gradient."""
        sequence_ids = sequence_ids or SequenceIds(make_sequence_ids(source), make_sequence_ids(tokens))
        joined_tokens = ops.concatenate([source, tokens], 1)
        joined_sequence_ids = ops.concatenate([_mask_source_eos(sequence_ids.source), sequence_ids.target], 1)
        attention_mask = _make_causal_mask(joined_sequence_ids)
        hidden_states, _ = self._forward(joined_tokens, joined_sequence_ids > 0, attention_mask, training)
        return hidden_states[:, ops.shape(source)[1] :]

    @override
    def compute_tree_hidden_states(self, tokens: Tensor, subtree_sizes: Tensor, training: bool = False) -> Tensor:
        indices = ops.arange(ops.shape(tokens)[1], dtype="int32")
        distances = indices[:, None] - indices  # [queries, keys]
        attention_mask = (distances >= 0) & (distances < subtree_sizes[:, None])
        return self._forward(tokens, subtree_sizes > 0, attention_mask, training)[0]

    @override
    def expand_cache(self, cache: DecoderCache, parent_rows: Tensor) -> DecoderCache:
        memory, memory_mask = cache.memory
        memory = tuple(map(KVCache.concatenate, memory, cache.carry))
        batch_size = ops.shape(parent_rows)[0]
        return DecoderCache(
            (memory, _extend_memory_mask(memory_mask, cache)),
            tuple(layer_cache.create_empty(batch_size) for layer_cache in memory),
        )

    @override
    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        embeddings = ops.cast(self.output_embeddings, self.compute_dtype)
        if self.config.logits_divisor != 1:  # The hidden states are far smaller than the logits.
            hidden_states = hidden_states / self.config.logits_divisor
        return project_to_vocabulary(embeddings, hidden_states) + self.logit_bias

    def _forward(
        self,
        tokens: Tensor,
        padding_mask: Tensor,
        attention_mask: Tensor,
        training: bool,
        cache: DecoderCache | None = None,
    ) -> tuple[Tensor, tuple[KVCache, ...]]:
        """Returns the hidden states of `tokens` [B, T], and each block's updated KV cache.

        `attention_mask` is [B, T, keys], where the keys are those of `cache` followed by those of `tokens`.
        """
        memories, past_caches = (cache.memory[0], cache.carry) if cache else [[None] * len(self.blocks)] * 2
        unpadder, dropout = Unpadder(padding_mask), partial(self.apply_dropout, training=training)
        group_size = self.config.heads // self.config.key_heads
        # A token's position is the number of other tokens that it attends to.
        positions = unpadder.unpad(ops.sum(ops.cast(attention_mask, "int32"), 2) - 1)
        position_factors = self.config.position_factors
        ropes = {factor: self._make_rotary_embedding(_scale(positions, factor)) for factor in set(position_factors)}
        bias = ops.where(attention_mask, 0.0, MASK_VALUE)[:, None]
        attention: Callable[[Tensor, KVCache | None, KVCache], Tensor]
        if training and not (cache or self.dropout_rate or is_xla_context()):
            attention = partial(_attend_in_chunks, unpadder, bias)
        else:
            attention = Attention(unpadder, ops.concatenate([bias] * group_size, 2), dropout, memories[0], group_size)

        def run_block(
            block: Block, hidden_states: Tensor, rope: RotaryEmbedding, memory: KVCache | None, past: KVCache | None
        ) -> tuple[Tensor, KVCache]:
            queries, row_cache = block.project_qkv(hidden_states, unpadder, rope)
            row_cache = past.concatenate(row_cache) if past else row_cache
            attention_output = block.o_proj(attention(queries, memory, row_cache))
            hidden_states = block.add_residual(hidden_states, dropout(attention_output))
            return block.add_residual(hidden_states, dropout(block.feed_forward(hidden_states))), row_cache

        # The backward pass of a shared function would keep all its intermediate tensors.
        call_block = run_block if training else share_trace(run_block, self.blocks[0])
        if training and self.uses_gradient_checkpointing and not cache:
            call_block = recompute_activations(run_block)
        token_ids = unpadder.unpad(ops.where(tokens == BOS_ID, self.config.start_id, tokens))
        hidden_states = _scale(ops.take(self.embeddings, token_ids, axis=0), self.config.embedding_multiplier)
        carry = []
        for block, factor, memory, past in zip(self.blocks, position_factors, memories, past_caches, strict=True):
            hidden_states, row_cache = call_block(block, hidden_states, ropes[factor], memory, past)
            carry.append(row_cache)
        return unpadder.repad(self.norm(hidden_states)), tuple(carry)

    def _make_rotary_embedding(self, positions: Tensor) -> RotaryEmbedding:
        angles = ops.cast(positions, "float32")[:, None, None, None] * self.config.compute_inverse_frequencies()
        num_rotated_heads = self.config.heads + self.config.key_heads  # The remaining heads are the values.
        is_rotated = np.zeros((num_rotated_heads + self.config.key_heads, 2, 1), "float32")
        is_rotated[:num_rotated_heads] = 1
        signs = np.array([[-1], [1]], "float32")
        factors = ops.cos(angles) * is_rotated + (1 - is_rotated), ops.sin(angles) * (is_rotated * signs)
        return RotaryEmbedding(*(ops.cast(factor, self.compute_dtype) for factor in factors))


class Block(keras.Layer):
    """A decoder layer. Its sublayers take the float32 residual stream [N, D]. Projections of one input are fused."""

    def __init__(self, config: LlamaConfig, name: str) -> None:
        super().__init__(name=name)
        self.num_heads, self.num_key_value_heads, self.head_dim = config.heads, config.key_heads, config.head_size
        self.query_multiplier, self.residual_multiplier = config.query_multiplier, config.residual_multiplier
        hidden_size, intermediate_size = config.embedding_size, config.feed_forward_size
        self.attention_norm = RmsNorm(hidden_size, config.norm_epsilon, f"{name}_self_norm")
        query_size, key_size = self.num_heads * self.head_dim, self.num_key_value_heads * self.head_dim
        qkv_sizes = {"q_proj": query_size, "k_proj": key_size, "v_proj": key_size}
        self.qkv_proj = build_linear(hidden_size, qkv_sizes, f"{name}_self_inputs", use_bias=config.qkv_bias)
        self.qk_norm = QkNorm(config, f"{name}_self") if config.qk_norm else None
        self.o_proj = build_linear(query_size, {"o_proj": hidden_size}, f"{name}_self_output")
        self.mlp_norm = RmsNorm(hidden_size, config.norm_epsilon, f"{name}_feed_norm")
        self.gate_up_proj = build_linear(
            hidden_size, dict.fromkeys(["gate_proj", "up_proj"], intermediate_size), f"{name}_feed_inputs"
        )
        self.down_proj = build_linear(intermediate_size, {"down_proj": hidden_size}, f"{name}_feed_output")

    def project_qkv(self, hidden_states: Tensor, unpadder: Unpadder, rope: RotaryEmbedding) -> tuple[Tensor, KVCache]:
        """Returns the queries [B, H, T, d], and the keys and values [B, G, T, d]."""
        rows = self.qkv_proj(self.attention_norm(hidden_states))
        heads = unpadder.split_heads(rope(self.qk_norm(rows) if self.qk_norm else rows), self.head_dim)
        head_groups = ops.split(heads, self.num_heads // self.num_key_value_heads + 2, axis=1)
        return _scale(ops.concatenate(head_groups[:-2], axis=1), self.query_multiplier), KVCache(*head_groups[-2:])

    def feed_forward(self, hidden_states: Tensor) -> Tensor:
        gate, up = ops.split(self.gate_up_proj(self.mlp_norm(hidden_states)), 2, axis=-1)
        return self.down_proj(gate * up * ops.sigmoid(gate))  # TensorFlow's fused SiLU is slower

    def add_residual(self, hidden_states: Tensor, update: Tensor) -> Tensor:
        return hidden_states + _scale(ops.cast(update, "float32"), self.residual_multiplier)


class QkNorm(keras.Layer):
    """Normalizes each query head and each key head of a fused QKV projection. The values are unchanged."""

    def __init__(self, config: LlamaConfig, name: str) -> None:
        super().__init__(name=f"{name}_qk_norm")
        self.head_counts, self.head_dim = [config.heads, config.key_heads, config.key_heads], config.head_size
        self.q_norm = RmsNorm(config.head_size, config.norm_epsilon, f"{name}_query_norm")
        self.k_norm = RmsNorm(config.head_size, config.norm_epsilon, f"{name}_key_norm")
        self.built = True

    def call(self, rows: Tensor) -> Tensor:
        """Maps [N, (H + 2 * G) * d] to [N, H + 2 * G, d]."""
        heads = ops.reshape(rows, (-1, sum(self.head_counts), self.head_dim))
        key_start, value_start, _ = itertools.accumulate(self.head_counts)
        queries = self.q_norm(ops.cast(heads[:, :key_start], "float32"))
        keys = self.k_norm(ops.cast(heads[:, key_start:value_start], "float32"))
        return ops.concatenate([queries, keys, heads[:, value_start:]], axis=1)


def _attend_in_chunks(unpadder: Unpadder, bias: Tensor, queries: Tensor, _: object, row_cache: KVCache) -> Tensor:
    from trainer.models.chunked_attention import compute_causal_attention  # It imports TensorFlow, which JAX lacks.

    return unpadder.merge_heads(compute_causal_attention(queries, row_cache.keys, row_cache.values, bias))


def _scale(values: Tensor, factor: float) -> Tensor:
    return values if factor == 1 else values * factor


def _make_causal_mask(sequence_ids: Tensor) -> Tensor:
    """Maps [B, T] to [B, T, T]. A token attends to itself, and to the earlier tokens of its own sequence."""
    indices = ops.arange(ops.shape(sequence_ids)[1], dtype="int32")
    return (sequence_ids[:, :, None] == sequence_ids[:, None]) & (indices <= indices[:, None])


def _mask_source_eos(sequence_ids: Tensor) -> Tensor:
    """Marks the EOS of each source as padding, because the response directly continues the prompt."""
    return ops.where(sequence_ids == ops.pad(sequence_ids[:, 1:], ((0, 0), (0, 1))), sequence_ids, 0)


def _extend_memory_mask(memory_mask: Tensor, cache: DecoderCache) -> Tensor:
    return ops.pad(memory_mask, ((0, 0), (0, ops.shape(cache.carry[0].keys)[2])), constant_values=True)
