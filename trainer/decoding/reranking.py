"""Reranking of an N-best list of complete responses by the marginal P(y) (Li et al. 2015; Shao et al., section 4)."""

import tensorflow as tf

from trainer.decoding.beam_search import SearchState, continue_search, start_search
from trainer.decoding.context import EncodedPrompts, GenerationContext, Outputs
from trainer.decoding.sampler import Sampler
from trainer.decoding.search import Beams, flatten_rows
from trainer.models.conditional import ConditionalModel


def _initialize_state(context: GenerationContext, prompts: EncodedPrompts) -> SearchState:
    return context.call_traced(start_search, prompts.token_ids, context.config.n_best, context.config.n_best)


def _run_step(context: GenerationContext, state: SearchState) -> tuple[Outputs, SearchState]:
    marginal_model, weight = context.auxiliary_contexts["marginal"].model, context.config.marginal_weight
    state = context.call_traced(continue_search, state)
    return state.build_outputs(context, lambda beams: rerank_beams(beams, marginal_model, weight)), state


def rerank_beams(beams: Beams, marginal_model: ConditionalModel, weight: float) -> Beams:
    """Returns each row's response with the highest P(y | x) / P(y) ^ weight."""
    responses = flatten_rows(beams.tokens)
    marginal_log_probs = tf.reshape(
        marginal_model.score_continuations(responses[:, :0], responses), tf.shape(beams.log_probs)
    )
    return beams.gather(tf.argmax(beams.log_probs - weight * marginal_log_probs, axis=1, output_type=tf.int32))


SAMPLER = Sampler(_initialize_state, _run_step)
