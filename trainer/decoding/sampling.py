"""Token-by-token decoding: ancestral sampling, which Shao et al. call greedy sampling, and greedy decoding."""

import tensorflow as tf

from trainer.decoding.context import EncodedPrompts, GenerationContext, Outputs
from trainer.decoding.sampler import PartialResponses, Sampler
from trainer.decoding.stochastic_beam_search import SamplingParams, sample_segments

_MIN_TOKENS_PER_STEP = 8

type _State = tuple[PartialResponses, tf.Tensor]  # with the seeds


def _initialize_state(context: GenerationContext, prompts: EncodedPrompts) -> _State:
    return PartialResponses.create_empty(context, prompts.token_ids), prompts.seeds


def _sample_tokens(context: GenerationContext, state: _State) -> tuple[Outputs, _State]:
    responses, seeds = state
    # Each step starts a new glimpse, so its length is rounded up to a multiple of the glimpse length.
    step_length = _MIN_TOKENS_PER_STEP + -_MIN_TOKENS_PER_STEP % (context.model.glimpse_length or 1)
    segments, model_state = sample_segments(
        context.model,
        responses.model_state,
        tf.gather(seeds, responses.active_rows),
        responses.get_remaining_tokens(context, step_length),
        SamplingParams.from_config(context.config),
    )
    responses, _ = responses.append_segment(context, segments, model_state, tf.zeros_like(responses.active_rows))
    return responses.build_outputs(context), (responses, seeds)


SAMPLER = Sampler(_initialize_state, _sample_tokens)
GREEDY_SAMPLER = Sampler(
    _initialize_state, lambda context, state: context.override_config(top_k=1).call_traced(_sample_tokens, state)
)
