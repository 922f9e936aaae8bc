"""Beam search, with the length normalization of Wu et al. 2016."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from schemas.text.special_tokens import EOS_ID
from trainer.decoding import search
from trainer.decoding.context import EncodedPrompts, GenerationContext, Outputs
from trainer.decoding.sampler import Sampler
from trainer.decoding.search import NEGATIVE_INFINITY, Beams, BeamUpdate, Candidates
from trainer.decoding.settings import NORMALIZED_ALPHA
from trainer.models.conditional import GenerationState

_TOKENS_PER_STEP = 32  # does not affect the result


class _Hypotheses(NamedTuple):
    active: Beams
    # Stored separately, so that an active beam whose score has yet to decrease never evicts a finished one.
    finished: Beams
    finished_scores: tf.Tensor  # [N, result_count], in descending order


class SearchState(NamedTuple):
    hypotheses: _Hypotheses
    model_state: GenerationState
    is_done: tf.Tensor  # [], for the whole batch

    def build_outputs(self, context: GenerationContext, select_responses: Callable[[Beams], Beams]) -> Outputs:
        """The responses are empty until the search is done, because no prefix of them is final before then."""
        finished = self.hypotheses.finished
        batch_size = tf.shape(finished.tokens)[0]
        responses = tf.cond(
            self.is_done,
            lambda: select_responses(finished),
            lambda: _select_first(Beams.create_empty(batch_size, beam_width=1)),
        )
        return context.build_outputs(responses, tf.fill([batch_size], ~self.is_done))


def compute_length_penalty(length: tf.Tensor | int, alpha: float) -> tf.Tensor:
    return ((5 + tf.cast(length, tf.float32)) / 6) ** alpha


def start_search(
    context: GenerationContext, prompt_ids: tf.Tensor, beam_width: tf.Tensor | int, result_count: tf.Tensor | int
) -> SearchState:
    """Starts a search for the `result_count` best responses, by log P / length penalty. The length includes EOS."""
    batch_size, model = tf.shape(prompt_ids)[0], context.model
    unused_beams = Beams.create_empty(batch_size, result_count, active_count=0)
    hypotheses = _Hypotheses(Beams.create_empty(batch_size, beam_width), unused_beams, unused_beams.log_probs)
    return SearchState(hypotheses, model.start_segment(model.prefill(prompt_ids), beam_width), tf.constant(False))


def continue_search(context: GenerationContext, search_state: SearchState) -> SearchState:
    (hypotheses, model_state, _), config, max_tokens = search_state, context.config, context.config.max_tokens
    beam_width, result_count = tf.shape(hypotheses.active.log_probs)[1], tf.shape(hypotheses.finished_scores)[1]

    def propose_tokens(logits: tf.Tensor, active_indices: tf.Tensor, model_state: GenerationState) -> Candidates:
        return Candidates(*search.select_top_k_blockwise(logits, beam_width + 1))

    def select_beams(state: _Hypotheses, candidates: Candidates, position: tf.Tensor) -> tuple[_Hypotheses, BeamUpdate]:
        # Each beam has at most one EOS candidate, so at least `beam_width` of the top `2 * beam_width` stay active.
        all_log_probs = search.flatten_beams(state.active.log_probs[:, :, None] + candidates.log_probs)
        log_probs, indices = tf.math.top_k(all_log_probs, 2 * beam_width)
        parents = indices // (beam_width + 1)
        tokens = tf.gather(search.flatten_beams(candidates.tokens), indices, batch_dims=1)
        extended = state.active.extend(parents, tokens, log_probs)
        # Only the top `beam_width` candidates may finish, so that a width of 1 is greedy search.
        is_finished = ((tokens == EOS_ID) | (position + 1 == max_tokens)) & (tf.range(2 * beam_width) < beam_width)

        scores = tf.where(
            is_finished, log_probs / compute_length_penalty(position + 1, config.alpha), NEGATIVE_INFINITY
        )
        finished_scores, best_indices = tf.math.top_k(tf.concat([state.finished_scores, scores], axis=1), result_count)
        field_pairs = zip(state.finished.pad_to_length(position + 1), extended, strict=True)
        finished = Beams(*(tf.concat(pair, axis=1) for pair in field_pairs)).gather(best_indices)

        active_log_probs, active_indices = tf.math.top_k(
            tf.where(tokens == EOS_ID, NEGATIVE_INFINITY, log_probs), beam_width
        )
        active = extended.gather(active_indices)._replace(log_probs=active_log_probs)
        # An active beam's log P can only decrease, and its length penalty is at most that of `max_tokens`.
        is_done = finished_scores[:, -1] >= active_log_probs[:, 0] / compute_length_penalty(max_tokens, config.alpha)
        update = BeamUpdate(tf.gather(parents, active_indices, batch_dims=1), active.tokens[:, :, -1], is_done)
        return _Hypotheses(active, finished, finished_scores), update

    max_steps = tf.minimum(model_state.segment_step + _TOKENS_PER_STEP, max_tokens)
    hypotheses, model_state, is_done = search.run_search(
        context.model,
        model_state,
        beam_width,
        hypotheses,
        propose_tokens,
        select_beams,
        max_steps,
        config.no_repeat_ngram,
    )
    return SearchState(hypotheses, model_state, is_done | (model_state.segment_step == max_tokens))


def _initialize_state(context: GenerationContext, prompts: EncodedPrompts) -> SearchState:
    return context.call_traced(start_search, prompts.token_ids, context.config.beam_width, 1)


def _run_step(context: GenerationContext, state: SearchState) -> tuple[Outputs, SearchState]:
    state = context.call_traced(continue_search, state)
    return state.build_outputs(context, _select_first), state


def _select_first(beams: Beams) -> Beams:
    return Beams(*(tensor[:, 0] for tensor in beams))


SAMPLER = Sampler(_initialize_state, _run_step)
NORMALIZED_SAMPLER = Sampler(
    _initialize_state,
    lambda context, state: context.override_config(alpha=NORMALIZED_ALPHA).call_traced(_run_step, state),
)
