"""P(response | prompt) for any backbone. Decoding, evaluation and export use a model only through this interface."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from schemas.text import glimpse
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID
from trainer.models import recurrence
from trainer.models.backbone import Backbone, DecoderCache, is_xla_context
from trainer.models.tracing import LazyConcreteFunction

_TOKENS_SPEC = tf.TensorSpec([None, None], tf.int32)
_INDICES_SPEC = tf.TensorSpec([None], tf.int32)
_MAX_CHUNK_TOKENS = 1 << 15  # the source and target tokens of one scoring chunk
_MAX_CHUNK_LABELS = 256  # the labels of one chunk, each of which needs logits for the whole vocabulary
_MAX_PREFILL_PAIRS = 1 << 22  # the query-key pairs of one prefill chunk, each with an attention score per head


class GenerationState(NamedTuple):
    """The state of a batch of partially generated responses."""

    prompts: tf.Tensor  # [B, S]
    prefix: tf.Tensor  # [B, P], the tokens generated so far
    cache: Any  # a DecoderCache that excludes the last token; () for a glimpse model between segments
    segment_step: tf.Tensor  # [], the number of tokens generated in the current segment
    first_rows: tf.Tensor  # [B], the first row of the same beam group with the same prefix; only it is computed

    def gather_rows(self, rows: tf.Tensor, cache: Any) -> "GenerationState":
        """Returns the state of `rows`. `cache` must already be gathered."""
        prompts, prefix = tf.gather(self.prompts, rows), tf.gather(self.prefix, rows)
        return GenerationState(prompts, prefix, cache, self.segment_step, tf.range(tf.size(rows)))


def compute_label_losses(network: Backbone, hidden_states: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the negative log-likelihood [B, T] of `labels` [B, T] given `hidden_states`, and 0 for padding."""

    def compute_losses(rows: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(target_ids, network.compute_logits(rows))

    return _map_over_labels(compute_losses, hidden_states, labels)


def find_first_occurrences(keys: tf.Tensor) -> tf.Tensor:
    """Returns, for each of `keys` [n], the index of the first equal key."""
    unique_keys, key_ids = tf.unique(keys)
    return tf.gather(tf.math.unsorted_segment_min(tf.range(tf.size(keys)), key_ids, tf.size(unique_keys)), key_ids)


class ConditionalModel:
    """A backbone and a glimpse length K. If K > 0, it re-encodes the prompt and the response prefix every K tokens.

    Generation proceeds in segments. Call `prefill`, and then for each segment `start_segment`, any number of
    `predict_next_token` and `reorder_and_append` steps, and `select_rows`. Prompts and responses are right-padded int32
    token ids without BOS.
    """

    def __init__(
        self, network: Backbone, glimpse_length: int, prompt_free: bool = False, is_decoder_only: bool = False
    ) -> None:
        self.network = network
        self.glimpse_length = glimpse_length
        self.prompt_free = prompt_free
        self.is_decoder_only = is_decoder_only
        encode, decode = (recurrence.disable_cudnn()(method) for method in (network.encode, network.decode_with_cache))
        self._encode = LazyConcreteFunction(encode, _TOKENS_SPEC, noinline=True)
        cache = tf.nest.map_structure(_get_cache_spec, self._encode.graph.structured_outputs)
        self._expand_cache = LazyConcreteFunction(network.expand_cache, cache, _INDICES_SPEC)
        self._decode = self._decode_one_token = LazyConcreteFunction(decode, _TOKENS_SPEC, cache, noinline=True)
        if network.is_recurrent:  # A static length of 1 removes the loop over time steps.
            self._decode_one_token = LazyConcreteFunction(decode, tf.TensorSpec([None, 1], tf.int32), cache)
        if is_decoder_only:
            self._encode = LazyConcreteFunction(
                partial(self._encode_in_chunks, self._encode, cache), _TOKENS_SPEC, noinline=True
            )

    def prefill(self, prompts: tf.Tensor) -> GenerationState:
        prompts = self._get_effective_prompts(prompts)
        cache = () if self.glimpse_length else self._encode(glimpse.append_eos(prompts))
        return GenerationState(prompts, prompts[:, :0], cache, tf.constant(0), tf.range(tf.shape(prompts)[0]))

    def start_segment(self, state: GenerationState, beam_width: tf.Tensor | int) -> GenerationState:
        """Starts a segment, and therefore a glimpse, by repeating each row `beam_width` times in adjacent rows."""
        parent_rows = tf.range(tf.shape(state.prefix)[0] * beam_width) // beam_width
        cache = self._expand_cache(self._reencode(state) if self.glimpse_length else state.cache, parent_rows)
        state = state.gather_rows(parent_rows, cache)
        return state._replace(segment_step=tf.constant(0), first_rows=parent_rows * beam_width)

    def predict_next_token(self, state: GenerationState) -> tuple[tf.Tensor, tf.Tensor, GenerationState]:
        """Returns the next-token logits [n, V] of the unfinished rows, their indices [n], and the state."""
        cache, tokens = state.cache, _get_last_tokens(state)
        if self.glimpse_length:
            is_glimpse_boundary = (state.segment_step > 0) & (state.segment_step % self.glimpse_length == 0)
            cache = tf.cond(is_glimpse_boundary, lambda: self._reencode(state), lambda: state.cache)
        is_unfinished = ((tokens != EOS_ID) & (tokens != PAD_ID))[:, 0]
        is_computed = is_unfinished & (state.first_rows == tf.range(tf.size(tokens)))
        hidden_states, cache = self._decode_one_token(tf.where(is_computed[:, None], tokens, PAD_ID), cache)
        logits = self.network.compute_logits(tf.gather(hidden_states[:, 0], tf.where(is_computed)))[:, 0]
        unfinished_rows = tf.cast(tf.where(is_unfinished)[:, 0], tf.int32)
        logit_rows = tf.gather(tf.cumsum(tf.cast(is_computed, tf.int32)) - 1, state.first_rows)
        return tf.gather(logits, tf.gather(logit_rows, unfinished_rows)), unfinished_rows, state._replace(cache=cache)

    def reorder_and_append(self, state: GenerationState, parents: tf.Tensor, tokens: tf.Tensor) -> GenerationState:
        """Replaces each row with its row in `parents` [B], of the same beam group, and appends `tokens` [B]."""
        (memory, carry), parents = state.cache, tf.gather(state.first_rows, parents)
        is_reordered = tf.reduce_any(parents != tf.range(tf.size(parents)))
        prefix, carry = _gather_rows_if(is_reordered, (state.prefix, carry), parents)
        if self.glimpse_length:  # Beams share a memory only until each re-encodes its own prefix.
            memory = _gather_rows_if(is_reordered & (state.segment_step >= self.glimpse_length), memory, parents)
        prefix = tf.concat([prefix, tokens[:, None]], axis=1)
        first_rows = find_first_occurrences(
            tf.cast(tokens, tf.int64) * tf.size(parents, tf.int64) + tf.cast(parents, tf.int64)
        )
        return GenerationState(state.prompts, prefix, DecoderCache(memory, carry), state.segment_step + 1, first_rows)

    def score_segments(self, state: GenerationState, segments: tf.Tensor) -> tuple[tf.Tensor, GenerationState]:
        """Appends `segments` [B, W, H] in one pass, instead of step by step. Returns their log-probabilities [B, W]."""
        batch_size, beam_width, length = tf.unstack(tf.shape(segments))
        labels = tf.reshape(segments, [batch_size * beam_width, length])
        if self.glimpse_length:
            state = state.gather_rows(tf.range(batch_size * beam_width) // beam_width, cache=())
            log_probs = self._score(state.prompts, state.prefix, labels)
        else:
            state = self.start_segment(state, beam_width)
            tokens = tf.where(labels == PAD_ID, PAD_ID, tf.concat([_get_last_tokens(state), labels[:, :-1]], axis=1))
            hidden_states, cache = self._decode(tokens, state.cache)
            log_probs, state = -self._compute_sequence_losses(hidden_states, labels), state._replace(cache=cache)
        prefix = tf.concat([state.prefix, labels], axis=1)
        return tf.reshape(log_probs, [batch_size, beam_width]), state._replace(prefix=prefix)

    def select_rows(self, state: GenerationState, rows: tf.Tensor) -> GenerationState:
        """Ends a segment, and keeps only `rows`."""
        cache: Any = ()
        if not self.glimpse_length:
            memory, carry = state.cache
            rows_per_memory = tf.shape(state.prefix)[0] // tf.shape(tf.nest.flatten(memory)[0])[0]
            cache = DecoderCache(_gather_rows(memory, rows // rows_per_memory), _gather_rows(carry, rows))
        return state.gather_rows(rows, cache)

    def score_continuations(self, prompts: tf.Tensor, continuation: tf.Tensor) -> tf.Tensor:
        """Returns the log-probability [B] that each prompt's response starts with `continuation`."""
        return self._score(self._get_effective_prompts(prompts), continuation[:, :0], continuation)

    def score_responses(self, prompts: tf.Tensor, responses: tf.Tensor) -> tf.Tensor:
        """Returns log P(response, EOS | prompt) [B]."""
        return self.score_continuations(prompts, glimpse.append_eos(responses))

    def _score(self, prompts: tf.Tensor, prefix: tf.Tensor, continuation: tf.Tensor) -> tf.Tensor:
        """Scores `continuation` in chunks, to bound memory. `prefix` must be empty unless this is a glimpse model."""
        glimpses, rows = glimpse.split_continuations(prompts, prefix, continuation, self.glimpse_length)
        source_length, target_length = tf.shape(glimpses.encoder_input)[1], tf.shape(glimpses.labels)[1]
        # Attention stores a vector per pair of positions, about an eighth of a layer's activations per token.
        chunk_size = _MAX_CHUNK_TOKENS // (source_length + target_length + source_length * target_length // 8)

        def compute_losses(source: tf.Tensor, tokens: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
            # The candidates for one prompt have the same source, so each unique source is encoded once.
            unique_sources, source_indices = tf.raw_ops.UniqueV2(x=glimpse.concat_tokens(source), axis=[0])
            cache = _gather_rows(self._encode(unique_sources), source_indices)
            return self._compute_sequence_losses(self._decode(tokens, cache)[0], labels)

        losses = _map_in_chunks(compute_losses, chunk_size, *glimpses)
        return -tf.math.unsorted_segment_sum(losses, rows, tf.shape(prompts)[0])

    def _compute_sequence_losses(self, hidden_states: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Returns `compute_label_losses` summed per row, without the gradient that its fused op always computes."""

        def compute_losses(rows: tf.Tensor, target_ids: tf.Tensor) -> tf.Tensor:
            return -tf.gather(tf.nn.log_softmax(self.network.compute_logits(rows)), target_ids, batch_dims=1)

        return tf.reduce_sum(
            _map_over_labels(partial(_map_in_chunks, compute_losses, _MAX_CHUNK_LABELS), hidden_states, labels), axis=1
        )

    def _encode_in_chunks(
        self, encode: Callable[[tf.Tensor], DecoderCache], cache_specs: DecoderCache, source: tf.Tensor
    ) -> DecoderCache:
        """Equals `encode(source)` for a decoder-only model, in memory that is linear in the size of `source` [B, S]."""
        length = tf.shape(source)[1] - 1
        chunk_length = tf.maximum(_MAX_PREFILL_PAIRS // tf.maximum(tf.size(source), 1), 1)
        tokens = tf.where(source[:, 1:] == PAD_ID, PAD_ID, source[:, :-1])  # without each row's final EOS

        def append_chunk(start: tf.Tensor, cache: DecoderCache) -> tuple[tf.Tensor, DecoderCache]:
            chunk, (_, memory_mask) = tokens[:, start : start + chunk_length], cache.memory
            (memory, _), carry = self._expand_cache(self._decode(chunk, cache)[1], tf.range(tf.shape(chunk)[0]))
            # `expand_cache` assumes that no appended token is padding, so its mask is replaced.
            return start + chunk_length, DecoderCache((memory, tf.concat([memory_mask, chunk != PAD_ID], 1)), carry)

        return tf.while_loop(
            lambda start, _: start < length,
            append_chunk,
            (chunk_length, encode(glimpse.append_eos(tokens[:, :chunk_length]))),
            (tf.TensorShape([]), tf.nest.map_structure(lambda spec: spec.shape, cache_specs)),
            parallel_iterations=1,
        )[1]

    def _reencode(self, state: GenerationState) -> DecoderCache:
        return self._encode(glimpse.start_glimpse(state.prompts, state.prefix)[0])

    def _get_effective_prompts(self, prompts: tf.Tensor) -> tf.Tensor:
        return prompts[:, :0] if self.prompt_free else prompts


def _map_over_labels(function: Callable[..., tf.Tensor], hidden_states: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Applies `function` to the hidden states [n, width] and labels [n] of non-padding positions. Returns [B, T]."""
    if is_xla_context():  # Shapes must not depend on values, so the padding is computed too, and then masked.
        values = function(tf.reshape(hidden_states, [-1, hidden_states.shape[-1]]), tf.reshape(labels, [-1]))
        return tf.where(labels != PAD_ID, tf.reshape(values, tf.shape(labels)), 0.0)
    indices = tf.where(labels != PAD_ID)
    values = function(tf.gather_nd(hidden_states, indices), tf.gather_nd(labels, indices))
    return tf.scatter_nd(indices, values, tf.shape(labels, tf.int64))


def _map_in_chunks(function: Callable[..., tf.Tensor], chunk_size: tf.Tensor | int, *columns: tf.Tensor) -> tf.Tensor:
    """Returns `function(*columns)`, one float per row, computed in chunks of `chunk_size` rows."""
    row_count, chunk_size = tf.shape(columns[0])[0], tf.maximum(chunk_size, 1)

    def append_chunk(results: tf.Tensor) -> tuple[tf.Tensor]:
        chunk = (column[tf.size(results) :][:chunk_size] for column in columns)
        return (tf.concat([results, function(*chunk)], axis=0),)

    return tf.while_loop(
        lambda results: tf.size(results) < row_count, append_chunk, (tf.zeros([0]),), (tf.TensorShape([None]),)
    )[0]


def _get_last_tokens(state: GenerationState) -> tf.Tensor:
    """Returns the last token [B, 1] of each prefix, or BOS for an empty one."""
    tokens = tf.concat([glimpse.fill_column(BOS_ID, state.prefix), state.prefix], axis=1)
    return tokens[:, -1][:, None]


def _gather_rows(structure: object, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), structure)


def _gather_rows_if(condition: tf.Tensor, structure: object, rows: tf.Tensor) -> Any:
    return tf.cond(condition, lambda: _gather_rows(structure, rows), lambda: structure)


def _get_cache_spec(tensor: tf.Tensor) -> tf.TensorSpec:
    """Returns a spec with dynamic sizes for the batch axis and for every empty axis, which can grow."""
    return tf.TensorSpec([None, *(size or None for size in tensor.shape[1:])], tensor.dtype)
