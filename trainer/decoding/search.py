"""The token loop shared by all searches. A search defines only how its beams are extended and when they are done."""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from trainer.models.conditional import ConditionalModel, GenerationState
from trainer.models.tracing import get_shape_invariants

NEGATIVE_INFINITY = -math.inf
_TOP_K_BLOCK_SIZE = 64


class Beams(NamedTuple):
    tokens: tf.Tensor  # [N, W, length], padded after EOS
    log_probs: tf.Tensor  # [N, W], the model's unmodified values; -inf for an unused beam
    token_log_probs: tf.Tensor  # [N, W, length], the terms of `log_probs`

    @classmethod
    def create_empty(
        cls, batch_size: tf.Tensor, beam_width: tf.Tensor | int, active_count: tf.Tensor | int = 1
    ) -> "Beams":
        """Returns beams of length 0. In each row, the beams after the first `active_count` are unused."""
        log_probs = tf.tile(
            tf.where(tf.range(beam_width) < active_count, 0.0, NEGATIVE_INFINITY)[None], [batch_size, 1]
        )
        shape = [batch_size, beam_width, 0]
        return cls(tf.zeros(shape, tf.int32), log_probs, tf.zeros(shape))

    def gather(self, indices: tf.Tensor) -> "Beams":
        """Selects the beams at `indices` [N, W']. Indices of shape [N] remove the beam axis."""
        return Beams(*(tf.gather(tensor, indices, batch_dims=1) for tensor in self))

    def extend(self, parents: tf.Tensor, tokens: tf.Tensor, log_probs: tf.Tensor) -> "Beams":
        """Appends `tokens` to the beams at `parents`. `log_probs` are the new totals. Each argument is [N, W']."""
        beams = self.gather(parents)
        return Beams(
            tf.concat([beams.tokens, tokens[:, :, None]], axis=2),
            log_probs,
            tf.concat([beams.token_log_probs, (log_probs - beams.log_probs)[:, :, None]], axis=2),
        )

    def is_finished(self) -> tf.Tensor:
        """Returns bool [N, W]. An unused beam counts as finished."""
        return tf.reduce_any(self.tokens == EOS_ID, axis=-1) | (self.log_probs == NEGATIVE_INFINITY)

    def pad_to_length(self, length: tf.Tensor | int) -> "Beams":
        padding = [[0, 0], [0, 0], [0, length - tf.shape(self.tokens)[2]]]
        tokens = tf.pad(self.tokens, padding, constant_values=PAD_ID)
        return Beams(tokens, self.log_probs, tf.pad(self.token_log_probs, padding))


class Candidates(NamedTuple):
    """The D candidate next tokens of each beam."""

    log_probs: tf.Tensor  # [..., D]; unnormalized in the result of `propose_tokens`
    tokens: tf.Tensor


class BeamUpdate(NamedTuple):
    """The result of one search step."""

    parents: tf.Tensor  # [N, W], indices into the previous step's beams
    tokens: tf.Tensor  # [N, W]
    is_done: tf.Tensor  # [N], true if further steps cannot change the row's result


def run_search[State](
    model: ConditionalModel,
    model_state: GenerationState,
    beam_width: tf.Tensor | int,
    search_state: State,
    propose_tokens: Callable[[tf.Tensor, tf.Tensor, GenerationState], Candidates],
    select_beams: Callable[[State, Candidates, tf.Tensor], tuple[State, BeamUpdate]],
    max_steps: tf.Tensor | int,
    no_repeat_ngram: tf.Tensor | int,
) -> tuple[State, GenerationState, tf.Tensor]:
    """Decodes until all rows are done or the segment has `max_steps` tokens. Returns both states, and if all are done.

    Args:
        model_state: Has `beam_width` adjacent rows per prompt, as `ConditionalModel.start_segment` returns them.
        propose_tokens: Called with `(logits [n, V], active_indices [n], model_state)` for the unfinished beams, whose
            indices are in [0, N * W). Suppressed tokens are -inf. It returns its candidates' unmodified logits.
        select_beams: Called with `(search_state, candidates [N, W, D], position)` for all beams. The only candidate
            of a finished beam is padding.
    """
    batch_size = tf.shape(model_state.prefix)[0] // beam_width

    def should_continue(search_state: State, model_state: GenerationState, is_done: tf.Tensor) -> tf.Tensor:
        return (model_state.segment_step < max_steps) & ~is_done

    def run_step(
        search_state: State, model_state: GenerationState, is_done: tf.Tensor
    ) -> tuple[State, GenerationState, tf.Tensor]:
        logits, active_indices, model_state = model.predict_next_token(model_state)
        position = tf.shape(model_state.prefix)[1]
        # The normalizer includes the suppressed tokens, so that a beam's total is the model's own score.
        log_normalizers = tf.reduce_logsumexp(logits, axis=1, keepdims=True)
        logits = _suppress_tokens(logits, tf.gather(model_state.prefix, active_indices), no_repeat_ngram)
        candidates = propose_tokens(logits, active_indices, model_state)
        candidates = candidates._replace(log_probs=candidates.log_probs - log_normalizers)
        candidate_count = tf.shape(candidates.tokens)[1]
        padding = Candidates(tf.one_hot(0, candidate_count, 0.0, NEGATIVE_INFINITY), tf.fill([candidate_count], PAD_ID))

        def scatter_to_beams(finished_value: tf.Tensor, active_values: tf.Tensor) -> tf.Tensor:
            rows = tf.tile(finished_value[None], [batch_size * beam_width, 1])
            rows = tf.tensor_scatter_nd_update(rows, active_indices[:, None], active_values)
            return tf.reshape(rows, [batch_size, beam_width, candidate_count])

        search_state, update = select_beams(
            search_state, Candidates(*map(scatter_to_beams, padding, candidates)), position
        )
        parents = tf.reshape(update.parents + beam_width * tf.range(batch_size)[:, None], [-1])
        model_state = model.reorder_and_append(model_state, parents, tf.reshape(update.tokens, [-1]))
        return search_state, model_state, tf.reduce_all(update.is_done)

    loop_vars = (search_state, model_state, tf.constant(False))
    return tf.while_loop(should_continue, run_step, loop_vars, get_shape_invariants(loop_vars))


def select_top_k_padded(values: tf.Tensor, k: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """Like `tf.math.top_k`. If `k` exceeds the last axis, the result is padded with -inf values at index 0."""
    top_values, indices = tf.math.top_k(values, tf.minimum(k, tf.shape(values)[-1]))
    padding = [[0, 0]] * (values.shape.rank - 1) + [[0, k - tf.shape(top_values)[-1]]]
    return tf.pad(top_values, padding, constant_values=NEGATIVE_INFINITY), tf.pad(indices, padding)


def select_top_k_blockwise(values: tf.Tensor, k: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """A faster `select_top_k_padded` for an axis of vocabulary size.

    The top k values lie in the k blocks with the largest maxima, and `reduce_max` is much cheaper than `top_k`.
    """
    batch_shape, size, axis = tf.shape(values)[:-1], tf.shape(values)[-1], values.shape.rank - 1
    padded_values = tf.pad(
        values, [[0, 0]] * axis + [[0, -size % _TOP_K_BLOCK_SIZE]], constant_values=NEGATIVE_INFINITY
    )
    blocks = tf.reshape(padded_values, tf.concat([batch_shape, [-1, _TOP_K_BLOCK_SIZE]], axis=0))
    block_indices = tf.math.top_k(tf.reduce_max(blocks, axis=-1), tf.minimum(k, tf.shape(blocks)[-2])).indices
    top_blocks = tf.gather(blocks, block_indices, batch_dims=axis)
    top_values, indices = select_top_k_padded(tf.reshape(top_blocks, tf.concat([batch_shape, [-1]], axis=0)), k)
    block_offsets = tf.gather(block_indices, indices // _TOP_K_BLOCK_SIZE, batch_dims=axis) * _TOP_K_BLOCK_SIZE
    return top_values, tf.where(top_values > NEGATIVE_INFINITY, block_offsets + indices % _TOP_K_BLOCK_SIZE, 0)


def flatten_beams(values: tf.Tensor) -> tf.Tensor:
    """[N, W, D] -> [N, W * D]."""
    return tf.reshape(values, [tf.shape(values)[0], -1])


def flatten_rows(tokens: tf.Tensor) -> tf.Tensor:
    """[..., length] -> [rows, length]. The length may be 0."""
    shape = tf.shape(tokens)
    return tf.reshape(tokens, [tf.reduce_prod(shape[:-1]), shape[-1]])


def _suppress_tokens(logits: tf.Tensor, prefix: tf.Tensor, no_repeat_ngram: tf.Tensor | int) -> tf.Tensor:
    """Masks special tokens, an initial EOS and repeated n-grams in `logits` [rows, V], given `prefix` [rows, P]."""
    ids = tf.range(logits.shape[1])
    is_suppressed = (ids == PAD_ID) | (ids == BOS_ID) | (ids == UNK_ID) | ((ids == EOS_ID) & (tf.shape(prefix)[1] == 0))
    logits += tf.where(is_suppressed, NEGATIVE_INFINITY, 0.0)
    ngram_size = tf.maximum(no_repeat_ngram, 1)
    return tf.cond(
        tf.equal(no_repeat_ngram, 0), lambda: logits, lambda: _block_repeated_ngrams(logits, prefix, ngram_size)
    )


def _block_repeated_ngrams(logits: tf.Tensor, prefix: tf.Tensor, ngram_size: tf.Tensor) -> tf.Tensor:
    starts = tf.range(tf.maximum(tf.shape(prefix)[1] - ngram_size + 1, 0))
    ngrams = tf.gather(prefix, starts[:, None] + tf.range(ngram_size), axis=1)  # [rows, n-grams, n]
    # If an n-gram starts with the prefix's last n - 1 tokens, then its last token would repeat it.
    row, start = tf.unstack(tf.where(tf.reduce_all(ngrams[:, :, :-1] == ngrams[:, -1:, 1:], axis=2)), axis=1)
    tokens = tf.gather_nd(ngrams[:, :, -1], tf.stack([row, start], axis=1))
    indices = tf.stack([tf.cast(row, tf.int32), tokens], axis=1)
    return tf.tensor_scatter_nd_update(logits, indices, tf.fill(tf.shape(tokens), NEGATIVE_INFINITY))
