"""Segment sampling: stochastic beam search with segment-by-segment reranking (Shao et al., section 4).

Equation 3 rewards any text that the prompt makes likely, especially the prompt's own words, and it increases with a
candidate's length. A candidate of n tokens therefore scores

    (log P - random_prompt_weight * R + length_bonus * n - echo_penalty * repetitions) / n ^ length_power

where R is the log-sum-exp of its log-probabilities under the random prompts. The paper's score is log P - R.
`repetitions` counts repeats within the response, and 1 if it only restates the user's last sentence.
"""

from typing import NamedTuple

import tensorflow as tf

from schemas.text.special_tokens import PAD_ID
from trainer.decoding import random_prompts, repetition, search
from trainer.decoding.context import EncodedPrompts, GenerationContext, Outputs
from trainer.decoding.sampler import PartialResponses, Sampler
from trainer.decoding.search import Beams
from trainer.decoding.settings import GenerationConfig
from trainer.decoding.stochastic_beam_search import SamplingParams, sample_segments
from trainer.models.conditional import GenerationState

_NONE_CHOSEN = -1
_MAX_NUCLEUS_SIZE = 64  # avoids sorting the entire vocabulary at each step


class _Explanation(NamedTuple):
    """The extra outputs of `explain`. G is the maximum number of segments in `max_tokens`, and B is `segment_beams`."""

    candidates: tf.Tensor  # string [N, G, B], the text that each candidate would append
    candidate_log_probabilities: tf.Tensor  # [N, G, B], given the prompt and the previously chosen segments
    candidate_scores: tf.Tensor  # [N, G, B]; the highest is chosen
    chosen: tf.Tensor  # [N, G]; _NONE_CHOSEN after the end of the response, where the other fields are zero


class _State(NamedTuple):
    prompts: EncodedPrompts
    responses: PartialResponses
    random_prompt_state: GenerationState  # each unfinished response under each of its Q random prompts
    explanation: _Explanation


def _initialize_state(context: GenerationContext, prompts: EncodedPrompts) -> _State:
    config, responses = context.config, PartialResponses.create_empty(context, prompts.token_ids)

    def prefill_random_prompts() -> GenerationState:
        pool = tf.constant(context.random_prompt_ids)
        prompt_ids = random_prompts.sample_prompts(pool, prompts.token_ids, prompts.seeds, config.num_random_prompts)
        return context.model.prefill(search.flatten_rows(prompt_ids))

    random_prompt_state = tf.cond(_needs_random_prompts(config), prefill_random_prompts, lambda: responses.model_state)
    shape = [tf.size(prompts.seeds), -(-config.max_tokens // config.segment_length), config.segment_beams]
    explanation = _Explanation(tf.fill(shape, ""), tf.zeros(shape), tf.zeros(shape), tf.fill(shape[:2], _NONE_CHOSEN))
    return _State(prompts, responses, random_prompt_state, explanation)


def _generate_segment(context: GenerationContext, state: _State) -> tuple[Outputs, _State]:
    (prompts, responses, random_prompt_state, explanation), model, config = state, context.model, context.config
    rows, max_steps = responses.active_rows, responses.get_remaining_tokens(context, config.segment_length)
    segments, model_state = sample_segments(
        model, responses.model_state, tf.gather(prompts.seeds, rows), max_steps, _get_sampling_params(config)
    )
    # Among duplicate candidates only the first is scored, and the others copy its score.
    is_equal = tf.reduce_all(segments.tokens[:, :, None] == segments.tokens[:, None], axis=3)
    first_indices = tf.argmax(is_equal, 2, tf.int32)  # [n, B]

    def score_with_random_prompts() -> tuple[tf.Tensor, GenerationState]:
        is_first = first_indices == tf.range(config.segment_beams)
        random_log_probs, next_state = random_prompts.score_candidates(
            model, random_prompt_state, tf.where(is_first[:, :, None], segments.tokens, PAD_ID)
        )
        return random_prompts.normalize_scores(
            segments.log_probs, random_log_probs, config.random_prompt_weight
        ), next_state

    scores, random_prompt_state = tf.cond(
        _needs_random_prompts(config), score_with_random_prompts, lambda: (segments.log_probs, random_prompt_state)
    )
    texts, repetition_counts = _compute_deltas(context, responses, segments, tf.gather(prompts.last_turns, rows))
    lengths = tf.maximum(tf.math.count_nonzero(segments.tokens, axis=2, dtype=tf.float32), 1)
    scores += config.length_bonus * lengths - config.echo_penalty * repetition_counts
    scores = tf.gather(scores / lengths**config.length_power, first_indices, batch_dims=1)
    chosen_indices = tf.gather(first_indices, tf.argmax(scores, axis=1, output_type=tf.int32), batch_dims=1)

    segment_index = tf.shape(responses.beams.tokens)[1] // config.segment_length
    indices = tf.stack([rows, tf.fill(tf.shape(rows), segment_index)], axis=1)
    updates = zip(explanation, (texts, segments.log_probs, scores, chosen_indices), strict=True)
    explanation = _Explanation(*(tf.tensor_scatter_nd_update(tensor, indices, update) for tensor, update in updates))

    responses, candidate_indices = responses.append_segment(context, segments, model_state, chosen_indices)
    state_rows = random_prompts.get_state_rows(candidate_indices, config.segment_beams, config.num_random_prompts)
    random_prompt_state = tf.cond(
        _needs_random_prompts(config),
        lambda: model.select_rows(random_prompt_state, state_rows),
        lambda: random_prompt_state,
    )
    outputs = responses.build_outputs(context) | explanation._asdict()
    return outputs, _State(prompts, responses, random_prompt_state, explanation)


def _needs_random_prompts(config: GenerationConfig) -> tf.Tensor:
    return tf.greater(config.segment_beams, 1) & tf.greater(config.random_prompt_weight, 0.0)


def _get_sampling_params(config: GenerationConfig) -> SamplingParams:
    samples_per_beam, top_p = config.samples_per_beam, config.segment_top_p
    nucleus_size = tf.where(tf.less(top_p, 1.0), tf.maximum(_MAX_NUCLEUS_SIZE, samples_per_beam), 0)
    return SamplingParams.from_config(config)._replace(
        beam_width=config.segment_beams,
        samples_per_beam=samples_per_beam,
        # Sampling alone can miss the one right answer. The paper's search, where beams compete, has no such beam.
        has_greedy_beam=tf.equal(samples_per_beam, 1) & tf.greater(config.segment_beams, 1),
        temperature=config.segment_temperature,
        top_k=tf.where(tf.greater(config.top_k, 0), config.top_k, nucleus_size),
        top_p=top_p,
    )


def _compute_deltas(
    context: GenerationContext, responses: PartialResponses, segments: Beams, prompt_texts: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the text and the repetition count [n, B] that each segment would add. Both depend on the prefix."""
    # Column 0 is an empty segment, which gives the values for the prefix alone.
    suffixes = tf.pad(segments.tokens, [[0, 0], [1, 0], [0, 0]], constant_values=PAD_ID)
    width = tf.shape(suffixes)[1]
    tokens = tf.concat([tf.repeat(responses.model_state.prefix, width, axis=0), search.flatten_rows(suffixes)], axis=1)
    texts = context.detokenize(tokens)
    counts = tf.cond(
        tf.greater(context.config.echo_penalty, 0.0),
        lambda: repetition.count_repetitions_and_restatements(texts, tf.repeat(prompt_texts, width)),
        lambda: tf.zeros_like(texts, tf.int32),
    )
    texts, counts = tf.reshape(texts, [-1, width]), tf.reshape(counts, [-1, width])
    prefix_lengths = tf.tile(tf.strings.length(texts[:, :1]), [1, width])
    deltas = tf.strings.substr(
        texts, tf.minimum(prefix_lengths, tf.strings.length(texts)), -tf.ones_like(prefix_lengths)
    )
    return deltas[:, 1:], tf.cast(tf.maximum(counts[:, 1:] - counts[:, :1], 0), tf.float32)


SAMPLER = Sampler(_initialize_state, _generate_segment)
