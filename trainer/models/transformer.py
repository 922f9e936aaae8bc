"""T5 (Raffel et al. 2020): an encoder-decoder Transformer with pre-RMSNorm and relative position biases.

Shapes: D is the hidden size, H the head count, N the batch's token count without padding, and P the number of tokens
already decoded.
"""

import math
from functools import partial
from typing import Annotated, NamedTuple, override

import keras
import numpy as np
from keras import ops
from msgspec import Meta

from schemas.text.special_tokens import PAD_ID
from trainer.config import ModelConfig, PositiveInt, TaskConfig
from trainer.models.backbone import Backbone, DecoderCache, SequenceIds, Tensor, TiedEmbedding
from trainer.models.lora import build_linear
from trainer.models.transformer_layers import (
    MASK_VALUE,
    Attention,
    DropoutFunction,
    KVCache,
    RmsNorm,
    Unpadder,
    add_residual,
)

NORM_EPSILON = 1e-6


class TransformerConfig(ModelConfig, frozen=True, tag="transformer"):
    layers: PositiveInt  # the encoder's layer count
    decoder_layers: PositiveInt
    heads: PositiveInt
    head_size: PositiveInt
    feed_forward_size: PositiveInt
    gated: bool  # gated GELU, as in T5 1.1 and Flan-T5; otherwise the original T5's ReLU
    tied: bool  # whether the output projection shares the embedding matrix
    position_buckets: Annotated[int, Meta(ge=4, le=64)] = 32
    position_reach: Annotated[int, Meta(gt=32, le=4096)] = 128  # all longer distances share the last bucket
    scaled_logits: bool = False  # whether an untied projection scales its input by 1 / sqrt(D), as a tied one does

    @property
    @override
    def supports_packing(self) -> bool:
        return True

    @override
    def build(self, vocabulary_size: int, task: TaskConfig) -> "Transformer":
        return Transformer(self, vocabulary_size)


class Memory(NamedTuple):
    cross_attention_caches: tuple[KVCache, ...]  # the encoder output, projected for each decoder block
    source_mask: Tensor  # [B, 1, 1 or T, S], added to the cross-attention scores
    past: tuple[KVCache, ...]  # the self-attention cache of the tokens decoded before the last `expand_cache`


class Transformer(Backbone):
    """The residual stream stays in float32, because its values exceed 10,000 in pretrained T5."""

    def __init__(self, config: TransformerConfig, vocabulary_size: int) -> None:
        super().__init__(config.dropout)
        self.vocabulary_size, hidden_size = vocabulary_size, config.embedding_size
        if config.tied:
            self.embedding = TiedEmbedding(vocabulary_size, hidden_size)
        else:
            initializer = keras.initializers.RandomNormal(stddev=1)
            self.embedding = keras.layers.Embedding(
                vocabulary_size, hidden_size, initializer, dtype="float32", name="embedding"
            )
        self.projection = None if config.tied else build_linear(hidden_size, {"lm_head": vocabulary_size}, "projection")
        self.projection_scale = hidden_size**-0.5 if config.scaled_logits else 1.0
        self.encoder = Stack(config, is_decoder=False)
        self.decoder = Stack(config, is_decoder=True)

    @override
    def encode(self, source: Tensor, training: bool = False) -> DecoderCache:
        return self._encode(source, ops.where(source == PAD_ID, MASK_VALUE, 0.0)[:, None, None, :], training)

    @override
    def decode_with_cache(
        self, tokens: Tensor, cache: DecoderCache, training: bool = False
    ) -> tuple[Tensor, DecoderCache]:
        return self._decode(tokens, cache, 0.0, training)

    @override
    def compute_hidden_states(
        self, source: Tensor, tokens: Tensor, training: bool = False, sequence_ids: SequenceIds | None = None
    ) -> Tensor:
        if not sequence_ids:
            return super().compute_hidden_states(source, tokens, training)
        memory, carry = self._encode(source, _make_block_mask(sequence_ids.source, sequence_ids.source), training)
        cache = DecoderCache(
            memory._replace(source_mask=_make_block_mask(sequence_ids.target, sequence_ids.source)), carry
        )
        return self._decode(tokens, cache, _make_block_mask(sequence_ids.target, sequence_ids.target), training)[0]

    @override
    def expand_cache(self, cache: DecoderCache, parent_rows: Tensor) -> DecoderCache:
        past, batch_size = tuple(map(KVCache.concatenate, cache.memory.past, cache.carry)), ops.shape(parent_rows)[0]
        return DecoderCache(
            cache.memory._replace(past=past), tuple(layer_cache.create_empty(batch_size) for layer_cache in past)
        )

    @override
    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        if self.projection:
            return ops.cast(self.projection(hidden_states * self.projection_scale), "float32")
        return self.embedding.compute_logits(hidden_states)

    def _encode(self, source: Tensor, source_mask: Tensor, training: bool) -> DecoderCache:
        unpadder, dropout = Unpadder(source != PAD_ID), partial(self.apply_dropout, training=training)
        attention = Attention(unpadder, self.encoder.compute_position_bias(0, unpadder.length) + source_mask, dropout)
        hidden_states = dropout(ops.cast(self.embedding(unpadder.unpad(source)), "float32"))
        for block in self.encoder.blocks:
            queries, row_cache = block.project_qkv(hidden_states, unpadder)
            hidden_states = add_residual(hidden_states, dropout(block.o_proj(attention(queries, None, row_cache))))
            hidden_states = add_residual(hidden_states, dropout(block.feed_forward(hidden_states, dropout)))
        encoder_outputs = dropout(self.encoder.norm(hidden_states))

        cross_attention_caches = tuple(
            block.compute_cross_attention_kv(encoder_outputs, unpadder) for block in self.decoder.blocks
        )
        empty_caches = tuple(layer_cache.create_empty(unpadder.batch_size) for layer_cache in cross_attention_caches)
        return DecoderCache(Memory(cross_attention_caches, source_mask, past=empty_caches), carry=empty_caches)

    def _decode(self, tokens: Tensor, cache: DecoderCache, mask: Tensor, training: bool) -> tuple[Tensor, DecoderCache]:
        memory = cache.memory
        unpadder, dropout = Unpadder(tokens != PAD_ID), partial(self.apply_dropout, training=training)
        past_length = sum(ops.shape(layer_caches[0].keys)[2] for layer_caches in (memory.past, cache.carry))
        self_attention = Attention(
            unpadder, self.decoder.compute_position_bias(past_length, unpadder.length) + mask, dropout, memory.past[0]
        )
        source_mask = ops.repeat(memory.source_mask, unpadder.batch_size // ops.shape(memory.source_mask)[0], axis=0)
        cross_attention = Attention(unpadder, source_mask, dropout, memory.cross_attention_caches[0])

        hidden_states, carry = dropout(ops.cast(self.embedding(unpadder.unpad(tokens)), "float32")), []
        for block, source_cache, past, row_cache in zip(
            self.decoder.blocks, memory.cross_attention_caches, memory.past, cache.carry, strict=True
        ):
            queries, new_cache = block.project_qkv(hidden_states, unpadder)
            carry.append(row_cache.concatenate(new_cache))
            hidden_states = add_residual(hidden_states, dropout(block.o_proj(self_attention(queries, past, carry[-1]))))
            queries = block.cross_q_proj(block.cross_attention_norm(hidden_states))
            context = cross_attention(unpadder.split_heads(queries, block.head_dim), source_cache, None)
            hidden_states = add_residual(hidden_states, dropout(block.cross_o_proj(context)))
            hidden_states = add_residual(hidden_states, dropout(block.feed_forward(hidden_states, dropout)))
        return unpadder.repad(dropout(self.decoder.norm(hidden_states))), DecoderCache(memory, tuple(carry))


class Stack(keras.Layer):
    """The encoder or the decoder: its blocks, their shared relative position bias, and the final norm."""

    def __init__(self, config: TransformerConfig, is_decoder: bool) -> None:
        stack_name = "decoder" if is_decoder else "encoder"
        super().__init__(name=stack_name)
        self.is_decoder, self.max_distance = is_decoder, config.position_reach
        self.buckets = compute_position_buckets(
            config.position_buckets, self.max_distance, is_bidirectional=not is_decoder
        )
        self.relative_position_bias = self.add_weight(
            (config.position_buckets, config.heads), "zeros", name="biases", autocast=False
        )
        block_indices = range(config.decoder_layers if is_decoder else config.layers)
        self.blocks = [Block(config, is_decoder, f"{stack_name}_{index}") for index in block_indices]
        self.norm = RmsNorm(config.embedding_size, NORM_EPSILON, f"{stack_name}_norm")

    def compute_position_bias(self, past_length: Tensor, length: Tensor) -> Tensor:
        """Returns the attention bias [1, H, T, P + T] of `length` new tokens, with the causal mask in a decoder."""
        positions = ops.arange(past_length + length, dtype="int32")
        offsets = positions[None, :] - positions[past_length:, None]
        buckets = ops.take(self.buckets, ops.clip(offsets, -self.max_distance, self.max_distance) + self.max_distance)
        bias = ops.transpose(ops.take(self.relative_position_bias, buckets, axis=0), (2, 0, 1))[None]
        return ops.where(offsets > 0, MASK_VALUE, bias) if self.is_decoder else bias


class Block(keras.Layer):
    """A Transformer layer. Sublayers take the float32 residual stream [N, D]. Projections of one input are fused."""

    def __init__(self, config: TransformerConfig, is_decoder: bool, name: str) -> None:
        super().__init__(name=name)
        self.head_dim, self.is_gated = config.head_size, config.gated
        hidden_size, intermediate_size = config.embedding_size, config.feed_forward_size
        attention_size = config.heads * config.head_size
        self.attention_norm = RmsNorm(hidden_size, NORM_EPSILON, f"{name}_self_norm")
        self.qkv_proj = build_linear(hidden_size, dict.fromkeys("qkv", attention_size), f"{name}_self_inputs")
        self.o_proj = build_linear(attention_size, {"o": hidden_size}, f"{name}_self_output")
        if is_decoder:
            self.cross_attention_norm = RmsNorm(hidden_size, NORM_EPSILON, f"{name}_source_norm")
            self.cross_q_proj = build_linear(hidden_size, {"q": attention_size}, f"{name}_source_queries")
            self.cross_kv_proj = build_linear(hidden_size, dict.fromkeys("kv", attention_size), f"{name}_source_inputs")
            self.cross_o_proj = build_linear(attention_size, {"o": hidden_size}, f"{name}_source_output")
        self.mlp_norm = RmsNorm(hidden_size, NORM_EPSILON, f"{name}_feed_norm")
        up_sizes = dict.fromkeys(["wi_0", "wi_1"] if config.gated else ["wi"], intermediate_size)
        self.up_proj = build_linear(hidden_size, up_sizes, f"{name}_feed_inputs")
        self.down_proj = build_linear(intermediate_size, {"wo": hidden_size}, f"{name}_feed_output")

    def project_qkv(self, hidden_states: Tensor, unpadder: Unpadder) -> tuple[Tensor, KVCache]:
        heads = unpadder.split_heads(self.qkv_proj(self.attention_norm(hidden_states)), self.head_dim)
        queries, keys, values = ops.split(heads, 3, axis=1)
        return queries, KVCache(keys, values)

    def compute_cross_attention_kv(self, encoder_outputs: Tensor, unpadder: Unpadder) -> KVCache:
        return KVCache(*ops.split(unpadder.split_heads(self.cross_kv_proj(encoder_outputs), self.head_dim), 2, axis=1))

    def feed_forward(self, hidden_states: Tensor, dropout: DropoutFunction) -> Tensor:
        activations = self.up_proj(self.mlp_norm(hidden_states))
        if self.is_gated:
            gate, activations = ops.split(activations, 2, axis=-1)
            activations = _apply_gelu(gate) * activations
        else:
            activations = ops.relu(activations)
        return self.down_proj(dropout(activations))


def compute_position_buckets(bucket_count: int, max_distance: int, is_bidirectional: bool) -> np.ndarray:
    """Returns the bucket index of each offset from -max_distance to max_distance.

    Half of the buckets hold one distance each, and the others grow logarithmically.
    """
    offsets = np.arange(-max_distance, max_distance + 1)
    distances = np.abs(offsets) if is_bidirectional else np.maximum(-offsets, 0)
    bucket_count //= 2 if is_bidirectional else 1  # for each direction
    max_exact = bucket_count // 2
    # The 1e-9 puts a distance on a bucket boundary into the upper bucket, regardless of rounding.
    log_fraction = np.log(np.maximum(distances, max_exact) / max_exact) / math.log(max_distance / max_exact) + 1e-9
    log_buckets = np.minimum(max_exact + log_fraction * (bucket_count - max_exact), bucket_count - 1)
    buckets = np.where(distances < max_exact, distances, log_buckets)
    return (buckets + np.where(is_bidirectional & (offsets > 0), bucket_count, 0)).astype("int32")


def _make_block_mask(query_ids: Tensor, key_ids: Tensor) -> Tensor:
    """Maps sequence ids [B, T] and [B, S] to an additive mask [B, 1, T, S] that blocks attention across examples."""
    return ops.where(query_ids[:, None, :, None] == key_ids[:, None, None, :], 0.0, MASK_VALUE)


def _apply_gelu(values: Tensor) -> Tensor:
    """Computes GELU's tanh approximation through a sigmoid, which needs fewer and cheaper kernels."""
    slope = math.sqrt(8 / math.pi)
    return values * ops.sigmoid(values * (slope + slope * 0.044715 * ops.square(values)))
