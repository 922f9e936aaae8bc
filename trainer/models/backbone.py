"""The interface that every architecture implements, and the layers that they share.

Shapes: B is the batch size, S the source length, T the target length and V the vocabulary size.
"""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

type Tensor = Any  # a tensor of the active Keras backend


class DecoderCache(NamedTuple):
    """The state of incremental decoding. Both fields are nested structures of tensors, with the batch on axis 0."""

    memory: Any  # set by `encode` and `expand_cache` only, so reordering the beams that share it need not gather it
    carry: Any  # updated by `decode`; an axis that grows with the decoded tokens starts with size 0


class SequenceIds(NamedTuple):
    """For sequence packing: the 1-based index of the example that each token belongs to, and 0 for padding."""

    source: Tensor  # [B, S]
    target: Tensor  # [B, T]


class Backbone(keras.Layer, metaclass=abc.ABCMeta):
    """Encodes a source sequence and decodes a target sequence. Both are right-padded token ids.

    Give every layer and weight a `name`: checkpoints store weights by path, and default names vary between runs.
    """

    is_recurrent = False  # whether `decode_with_cache` loops over the time steps
    uses_gradient_checkpointing = False  # set by `build_network`, if the config supports it

    def __init__(self, dropout: float) -> None:
        super().__init__(name="network")
        self.dropout_rate = dropout
        # The only source of randomness, so that the trainer can make every step reproducible.
        self.seed_generator = keras.random.SeedGenerator(0)

    @abc.abstractmethod
    def encode(self, source: Tensor, training: bool = False) -> DecoderCache:
        """Encodes `source` [B, S], in which every row has at least one token."""

    @abc.abstractmethod
    def decode_with_cache(
        self, tokens: Tensor, cache: DecoderCache, training: bool = False
    ) -> tuple[Tensor, DecoderCache]:
        """Runs the decoder on `tokens` [B, T]. Returns the hidden states [B, T, width] and the updated cache."""

    @abc.abstractmethod
    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        """Maps [..., width] to float32 [..., V]. Callers skip this large matmul for padding positions."""

    def compute_hidden_states(
        self, source: Tensor, tokens: Tensor, training: bool = False, sequence_ids: SequenceIds | None = None
    ) -> Tensor:
        """Encodes and decodes in one call, for training. `sequence_ids` requires a config that `supports_packing`."""
        return self.decode_with_cache(tokens, self.encode(source, training), training)[0]

    def compute_tree_hidden_states(self, tokens: Tensor, subtree_sizes: Tensor, training: bool = False) -> Tensor:
        """Runs the prefix trees of `schemas.records.TreeBatch`, in which a token attends only to its ancestors."""
        raise TypeError(f"{type(self).__name__} is not a decoder-only model, so it cannot train on trees")

    def expand_cache(self, cache: DecoderCache, parent_rows: Tensor) -> DecoderCache:
        """Repeats each row of `cache` equally often, in adjacent rows. `parent_rows` has the old index of each new row.

        A subclass can leave `memory` unrepeated, if its `decode_with_cache` broadcasts it.
        """
        return keras.tree.map_structure(lambda tensor: ops.take(tensor, parent_rows, axis=0), cache)

    def decode(self, tokens: Tensor, cache: DecoderCache, training: bool = False) -> tuple[Tensor, DecoderCache]:
        """Returns the next-token logits [B, T, V] for `tokens` [B, T], and the updated cache."""
        hidden_states, cache = self.decode_with_cache(tokens, cache, training)
        return self.compute_logits(hidden_states), cache

    def call(self, source: Tensor, tokens: Tensor, training: bool = False) -> Tensor:
        return self.decode(tokens, self.encode(source, training), training)[0]

    def build(self, source_shape: Any, tokens_shape: Any) -> None:
        """Does nothing: the sublayers build themselves on the first call."""

    def initialize_weights(self) -> None:
        """A hook that runs after the weights are created, to replace the layers' default initialization."""

    def apply_dropout(self, values: Tensor, training: bool) -> Tensor:
        if training and self.dropout_rate:
            return keras.random.dropout(values, self.dropout_rate, seed=self.seed_generator)
        return values


class TiedEmbedding(keras.Layer):
    """One embedding matrix for the encoder input, the decoder input and the output projection."""

    def __init__(self, vocabulary_size: int, hidden_size: int) -> None:
        super().__init__(name="embedding")
        self.shape = (vocabulary_size, hidden_size)

    def build(self, tokens_shape: Any) -> None:
        # Rows of about unit norm suit the output projection. `call` scales them to unit variance for the input.
        initializer = keras.initializers.RandomNormal(stddev=self.shape[1] ** -0.5)
        self.embeddings = self.add_weight(self.shape, initializer, name="table", autocast=False)
        self.bias = self.add_weight(self.shape[:1], "zeros", name="bias", autocast=False)

    def call(self, tokens: Tensor) -> Tensor:
        return ops.cast(ops.take(self.embeddings, tokens, axis=0) * self.shape[1] ** 0.5, self.compute_dtype)

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        return project_to_vocabulary(ops.cast(self.embeddings, self.compute_dtype), hidden_states) + self.bias


class Dense(keras.layers.Dense):
    """Keras's Dense layer, with the faster gradient of `apply_flattened`."""

    def call(self, inputs: Tensor) -> Tensor:
        return apply_flattened(super().call, inputs)


def is_xla_context() -> bool:
    """Whether the current trace is compiled by XLA, where tensor shapes must not depend on tensor values."""
    if keras.backend.backend() != "tensorflow":
        return True
    import tensorflow as tf

    return tf.__internal__.get_enclosing_xla_context() is not None  # TensorFlow has no public equivalent.


def project_to_vocabulary(embeddings: Tensor, hidden_states: Tensor) -> Tensor:
    """Multiplies `hidden_states` [..., width] by `embeddings` [V, width], and returns float32 logits [..., V]."""
    if tuple(hidden_states.shape[1:-1]) == (1,):  # With a decoding step's few rows, this operand order is faster.
        return ops.cast(ops.transpose(ops.matmul(embeddings, ops.transpose(hidden_states[:, 0]))), "float32")[:, None]
    return ops.cast(apply_flattened(lambda rows: ops.matmul(rows, ops.transpose(embeddings)), hidden_states), "float32")


def apply_flattened(transform: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Applies `transform`, which takes a matrix [rows, width], to `inputs` [..., width].

    For inputs of higher rank, TensorFlow computes a weight gradient for each batch row, which is many times slower.
    """
    if len(inputs.shape) == 2:
        return transform(inputs)
    outputs = transform(ops.reshape(inputs, (-1, inputs.shape[-1])))
    return ops.reshape(outputs, (*ops.shape(inputs)[:-1], outputs.shape[-1]))
