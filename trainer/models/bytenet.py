"""ByteNet as in Henderson 2017 (sections 2.3 and 2.4): dilated convolutions over characters, optionally gated."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple, override

import keras
from keras import ops
from msgspec import Meta

from schemas.text.special_tokens import PAD_ID
from trainer.config import ModelConfig, PositiveInt, TaskConfig
from trainer.models.backbone import Backbone, DecoderCache, Dense, Tensor

_ENCODER_KERNEL_SIZE = 5
_DECODER_KERNEL_SIZE = 3

# With Keras's default momentum of 0.99, the moving statistics lag the weights by hundreds of steps.
_make_batch_norm = partial(keras.layers.BatchNormalization, momentum=0.9)


class ByteNetConfig(ModelConfig, frozen=True, tag="bytenet"):
    stacks: PositiveInt = 3
    blocks_per_stack: PositiveInt = 5  # with dilations 1, 2, 4...
    length: Annotated[int, Meta(ge=2)] = 50  # the fixed sequence length, including EOS
    gated: bool = False

    @property
    @override
    def length_limit(self) -> int:
        return self.length - 1

    @override
    def build(self, vocabulary_size: int, task: TaskConfig) -> "ByteNet":
        return ByteNet(self, vocabulary_size)


class Carry(NamedTuple):
    position: Tensor  # [B], the number of tokens decoded
    # Each block's last convolution inputs [B, context_size, width / 2], so that a decoding step takes constant time.
    conv_caches: tuple[Tensor, ...]


class ByteNet(Backbone):
    """The decoder input at position t is the encoder output at t, concatenated with the previous token's embedding."""

    def __init__(self, config: ByteNetConfig, vocabulary_size: int) -> None:
        super().__init__(config.dropout)
        self.length = config.length
        hidden_size = config.embedding_size
        self.source_embedding, self.target_embedding = (
            keras.layers.Embedding(vocabulary_size, hidden_size, keras.initializers.RandomNormal(stddev=1), name=name)
            for name in ("source_embedding", "target_embedding")
        )
        dilations = [2**block for block in range(config.blocks_per_stack)] * config.stacks
        self.encoder = [
            Block(hidden_size, _ENCODER_KERNEL_SIZE, dilation, _make_batch_norm, gated=False, name=f"encoder_{index}")
            for index, dilation in enumerate(dilations)
        ]
        self.decoder = [
            Block(
                2 * hidden_size,
                _DECODER_KERNEL_SIZE,
                dilation,
                keras.layers.LayerNormalization,
                config.gated,
                f"decoder_{index}",
            )
            for index, dilation in enumerate(dilations)
        ]
        self.condition_proj = Dense(hidden_size, "relu", name="condition") if config.gated else None
        # No norm follows the last block, so random weights here would start far from a uniform distribution.
        self.projection = Dense(vocabulary_size, kernel_initializer="zeros", name="projection")

    @override
    def encode(self, source: Tensor, training: bool = False) -> DecoderCache:
        # Outputs at padding positions are not masked: they condition responses that are longer than the prompt.
        source = ops.pad(source, [[0, 0], [0, self.length]], constant_values=PAD_ID)[:, : self.length]
        hidden_states = self.source_embedding(ops.reshape(source, (-1, self.length)))
        for block in self.encoder:
            hidden_states = hidden_states + self.apply_dropout(block(hidden_states, training=training)[0], training)
        batch_size = ops.shape(source)[0]
        conv_caches = tuple(
            ops.zeros((batch_size, block.context_size, block.bottleneck_size), self.compute_dtype)
            for block in self.decoder
        )
        return DecoderCache(memory=hidden_states, carry=Carry(ops.zeros((batch_size,), "int32"), conv_caches))

    @override
    def decode_with_cache(
        self, tokens: Tensor, cache: DecoderCache, training: bool = False
    ) -> tuple[Tensor, DecoderCache]:
        positions = cache.carry.position[:, None] + ops.cumsum(ops.ones_like(tokens), axis=1) - 1  # [B, T]
        rows = ops.arange(ops.shape(tokens)[0], dtype="int32")[:, None]
        flat_memory = ops.reshape(cache.memory, (-1, cache.memory.shape[-1]))
        aligned_memory = ops.take(flat_memory, rows * self.length + ops.minimum(positions, self.length - 1), axis=0)
        condition = self.condition_proj(aligned_memory) if self.condition_proj else None

        hidden_states = ops.concatenate([aligned_memory, self.target_embedding(tokens)], axis=-1)  # [B, T, width]
        conv_caches = []
        for block, past in zip(self.decoder, cache.carry.conv_caches, strict=True):
            update, past = block(hidden_states, past=past, condition=condition, training=training)
            hidden_states = hidden_states + self.apply_dropout(update, training)
            conv_caches.append(past)
        return hidden_states, DecoderCache(cache.memory, Carry(positions[:, -1] + 1, tuple(conv_caches)))

    @override
    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return ops.cast(self.projection(hidden_states), "float32")


class Block(keras.Layer):
    """A residual branch: a down projection, a dilated convolution and an up projection, each after norm and ReLU."""

    def __init__(
        self, width: int, kernel_size: int, dilation: int, make_norm: Callable[..., keras.Layer], gated: bool, name: str
    ) -> None:
        super().__init__(name=name)
        self.bottleneck_size = max(width // 2, 1)
        self.dilation = dilation
        self.context_size = (kernel_size - 1) * dilation
        self.norms = [make_norm(name=f"norm_{index}") for index in range(3)]
        self.down_proj = Dense(self.bottleneck_size, name="narrow")
        self.convolution = Dense(self.bottleneck_size, name="convolution")
        self.gate_proj = Dense(2 * self.bottleneck_size, name="gate") if gated else None
        self.up_proj = Dense(width, name="widen")

    def build(self, inputs_shape: Any) -> None:
        """Does nothing: the sublayers build themselves on the first call."""

    def call(
        self, inputs: Tensor, past: Tensor = None, condition: Tensor = None, training: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Returns the outputs [B, T, width] and the next `past`.

        The convolution is causal if `past` [B, context_size, bottleneck_size] is given, and centered otherwise.
        """

        def apply_norm_and_relu(index: int, values: Tensor) -> Tensor:
            return ops.relu(self.norms[index](values, training=training))

        hidden_states = apply_norm_and_relu(1, self.down_proj(apply_norm_and_relu(0, inputs)))
        if past is None:
            padded = ops.pad(hidden_states, [[0, 0], [self.context_size // 2] * 2, [0, 0]])
        else:
            padded = ops.concatenate([past, hidden_states], axis=1)  # [B, context_size + T, bottleneck_size]
        # One matmul over the concatenated taps works for both a single step and a whole sequence.
        taps = [
            padded[:, start : (start - self.context_size) or None]
            for start in range(0, self.context_size + 1, self.dilation)
        ]
        hidden_states = self.convolution(ops.concatenate(taps, axis=-1))
        if self.gate_proj:
            filter_offset, gate_offset = ops.split(self.gate_proj(condition), 2, axis=-1)
            hidden_states = ops.tanh(hidden_states + filter_offset) * ops.sigmoid(hidden_states + gate_offset)
        conv_caches = ops.reshape(padded[:, -self.context_size :], (-1, self.context_size, self.bottleneck_size))
        return self.up_proj(apply_norm_and_relu(2, hidden_states)), conv_caches
