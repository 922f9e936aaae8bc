"""Stochastic beam search (Shao et al., section 4), which proposes the candidates for one segment."""

from typing import Any, NamedTuple, Self

import tensorflow as tf

from schemas.text.special_tokens import PAD_ID
from trainer.decoding import search
from trainer.decoding.noise import RandomStream, sample_gumbel
from trainer.decoding.penalties import Penalties
from trainer.decoding.search import NEGATIVE_INFINITY, Beams, BeamUpdate, Candidates
from trainer.decoding.settings import MIN_TOP_P, GenerationConfig
from trainer.models.conditional import ConditionalModel, GenerationState

_MIN_TEMPERATURE = 1e-5  # replaces a temperature of 0


class SamplingParams(NamedTuple):
    """Each field is a Python number or a scalar tensor."""

    beam_width: Any = 1  # B
    samples_per_beam: Any = 1  # D; with 1, each beam is an independent sample
    has_greedy_beam: Any = False  # whether the first beam takes the most likely token at every step
    temperature: Any = 1.0
    top_k: Any = 0  # 0 disables top-k filtering
    top_p: Any = 1.0  # applied after `top_k`, to the renormalized probabilities
    min_p: Any = 0.0  # relative to the most likely token, after `temperature`
    no_repeat_ngram: Any = 0
    penalties: Penalties = Penalties()

    @classmethod
    def from_config(cls, config: GenerationConfig) -> Self:
        """Returns the parameters of token-by-token sampling."""
        return cls(
            temperature=config.temperature,
            top_k=config.top_k,
            top_p=config.top_p,
            min_p=config.min_p,
            no_repeat_ngram=config.no_repeat_ngram,
            penalties=Penalties(config.repetition_penalty, config.presence_penalty, config.frequency_penalty),
        )


def sample_segments(
    model: ConditionalModel,
    model_state: GenerationState,
    seeds: tf.Tensor,
    max_steps: tf.Tensor | int,
    params: SamplingParams,
) -> tuple[Beams, GenerationState]:
    """Returns B segments per row, of at most `max_steps` tokens. Both stages sample without replacement."""
    beam_width, samples_per_beam = params.beam_width, params.samples_per_beam
    inverse_temperature = 1 / tf.maximum(params.temperature, _MIN_TEMPERATURE)

    def sample_tokens(logits: tf.Tensor, active_indices: tf.Tensor, model_state: GenerationState) -> Candidates:
        """Stage 1: samples D tokens for each beam."""
        prompts = model_state.prompts if model.is_decoder_only else model_state.prompts[:, :0]
        token_ids = (tf.gather(tokens, active_indices) for tokens in (prompts, model_state.prefix))
        scaled_logits = params.penalties.apply(logits, *token_ids) * inverse_temperature

        def sample_indices(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            size, position = tf.shape(values)[1], tf.shape(model_state.prefix)[1]
            noise = sample_gumbel(seeds, RandomStream.TOKENS, position, beam_width * size)
            is_greedy = tf.logical_and(params.has_greedy_beam, active_indices[:, None] % beam_width == 0)
            noise = tf.where(is_greedy, 0.0, tf.gather(tf.reshape(noise, [-1, size]), active_indices))
            threshold = tf.reduce_max(values, axis=1, keepdims=True) + tf.math.log(params.min_p)
            noisy_values = tf.where(values >= threshold, values + noise, NEGATIVE_INFINITY)
            return search.select_top_k_blockwise(noisy_values, samples_per_beam)

        def sample_truncated() -> tuple[tf.Tensor, tf.Tensor]:
            vocabulary_size = logits.shape[1]
            top_k = tf.where(tf.equal(params.top_k, 0), vocabulary_size, tf.minimum(params.top_k, vocabulary_size))
            sorted_logits, tokens = search.select_top_k_blockwise(scaled_logits, top_k)
            mass_before = tf.cumsum(tf.nn.softmax(sorted_logits), axis=1, exclusive=True)
            is_in_nucleus = mass_before < tf.maximum(params.top_p, MIN_TOP_P)
            noisy_logits, indices = sample_indices(tf.where(is_in_nucleus, sorted_logits, NEGATIVE_INFINITY))
            return noisy_logits, tf.gather(tokens, indices, batch_dims=1)

        noisy_logits, tokens = tf.cond(
            tf.greater(params.top_k, 0) | tf.less(params.top_p, 1.0),
            sample_truncated,
            lambda: sample_indices(scaled_logits),
        )
        token_logits = tf.gather(logits, tokens, batch_dims=1)
        return Candidates(tf.where(noisy_logits > NEGATIVE_INFINITY, token_logits, NEGATIVE_INFINITY), tokens)

    def sample_beams(beams: Beams, candidates: Candidates, position: tf.Tensor) -> tuple[Beams, BeamUpdate]:
        """Stage 2: samples B of the B * D candidates, with their cumulative log-probabilities as the logits."""
        log_probs = search.flatten_beams(beams.log_probs[:, :, None] + candidates.log_probs)  # [N, B * D]
        indices = tf.cond(
            tf.equal(samples_per_beam, 1),
            lambda: tf.broadcast_to(tf.range(beam_width), tf.shape(log_probs)),
            lambda: tf.math.top_k(
                log_probs + sample_gumbel(seeds, RandomStream.BEAMS, position, beam_width * samples_per_beam),
                beam_width,
            )[1],
        )
        log_probs, tokens = (
            tf.gather(tensor, indices, batch_dims=1) for tensor in (log_probs, search.flatten_beams(candidates.tokens))
        )
        parents, tokens = indices // samples_per_beam, tf.where(log_probs > NEGATIVE_INFINITY, tokens, PAD_ID)
        beams = beams.extend(parents, tokens, log_probs)
        return beams, BeamUpdate(parents, tokens, tf.reduce_all(beams.is_finished(), axis=1))

    initial_beams = Beams.create_empty(
        tf.size(seeds), beam_width, tf.where(tf.equal(samples_per_beam, 1), beam_width, 1)
    )
    model_state = model.start_segment(model_state, beam_width)
    return search.run_search(
        model, model_state, beam_width, initial_beams, sample_tokens, sample_beams, max_steps, params.no_repeat_ngram
    )[:2]
