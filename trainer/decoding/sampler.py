"""The interface of a decoding method. It runs in steps, between which a caller can stream text or run other batches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from schemas.text.special_tokens import EOS_ID
from trainer.decoding.context import EncodedPrompts, GenerationContext, Outputs
from trainer.decoding.search import NEGATIVE_INFINITY, Beams
from trainer.models.conditional import GenerationState
from trainer.models.tracing import get_shape_invariants


class Sampler(NamedTuple):
    initialize_state: Callable[[GenerationContext, EncodedPrompts], Any]  # returns a nested structure of tensors
    step: Callable[[GenerationContext, Any], tuple[Outputs, Any]]  # called until every row has a `finish_reason`

    def generate(self, context: GenerationContext, prompts: EncodedPrompts) -> Outputs:
        """Runs all steps in one `tf.while_loop`, and returns the final outputs."""
        state = context.call_traced(self.initialize_state, prompts)
        # The loop starts from empty outputs, because a step before the loop would double the size of the graph.
        outputs, _ = context.get_concrete_function(self.step, state).structured_outputs
        loop_vars = ({name: tf.zeros([0] * tensor.shape.rank, tensor.dtype) for name, tensor in outputs.items()}, state)

        def is_unfinished(outputs: Outputs, state: Any) -> tf.Tensor:
            return (tf.size(outputs["finish_reason"]) == 0) | tf.reduce_any(outputs["finish_reason"] == "")

        def run_step(outputs: Outputs, state: Any) -> tuple[Outputs, Any]:
            return context.call_traced(self.step, state)

        return tf.while_loop(is_unfinished, run_step, loop_vars, get_shape_invariants(loop_vars))[0]


class PartialResponses(NamedTuple):
    """Responses that grow by one segment per step. Only unfinished rows are decoded, and they have equal lengths."""

    beams: Beams  # one per row, without the beam axis
    active_rows: tf.Tensor  # [n], the indices of the unfinished rows
    model_state: GenerationState  # for `active_rows`

    @classmethod
    def create_empty(cls, context: GenerationContext, prompt_ids: tf.Tensor) -> "PartialResponses":
        batch_size = tf.shape(prompt_ids)[0]
        beams = Beams(prompt_ids[:, :0], tf.zeros([batch_size]), tf.zeros([batch_size, 0]))
        return cls(beams, tf.range(batch_size), context.model.prefill(prompt_ids))

    def get_remaining_tokens(self, context: GenerationContext, limit: tf.Tensor | int) -> tf.Tensor:
        return tf.minimum(limit, context.config.max_tokens - tf.shape(self.beams.tokens)[1])

    def _is_unfinished_after(self, context: GenerationContext, segments: Beams) -> tf.Tensor:
        is_below_limit = self.get_remaining_tokens(context, context.config.max_tokens) > tf.shape(segments.tokens)[-1]
        return (
            is_below_limit
            & tf.reduce_all(segments.tokens != EOS_ID, axis=-1)
            & (segments.log_probs > NEGATIVE_INFINITY)
        )

    def append_segment(
        self, context: GenerationContext, segments: Beams, model_state: GenerationState, chosen_indices: tf.Tensor
    ) -> tuple["PartialResponses", tf.Tensor]:
        """Appends the `segments` [n, W] at `chosen_indices` [n]. Also returns the unfinished rows of `model_state`."""
        chosen, row_indices = segments.gather(chosen_indices), self.active_rows[:, None]
        shape = [tf.shape(self.beams.tokens)[0], tf.shape(chosen.tokens)[1]]  # Finished rows get 0, which is PAD_ID.
        beams = Beams(
            tf.concat([self.beams.tokens, tf.scatter_nd(row_indices, chosen.tokens, shape)], axis=1),
            tf.tensor_scatter_nd_add(self.beams.log_probs, row_indices, chosen.log_probs),
            tf.concat([self.beams.token_log_probs, tf.scatter_nd(row_indices, chosen.token_log_probs, shape)], axis=1),
        )
        unfinished = tf.cast(tf.where(self._is_unfinished_after(context, chosen))[:, 0], tf.int32)
        state_rows = unfinished * tf.shape(segments.tokens)[1] + tf.gather(chosen_indices, unfinished)
        active_rows = tf.gather(self.active_rows, unfinished)
        return PartialResponses(beams, active_rows, context.model.select_rows(model_state, state_rows)), state_rows

    def build_outputs(self, context: GenerationContext) -> Outputs:
        rows = self.active_rows
        is_unfinished = tf.scatter_nd(rows[:, None], tf.ones_like(rows), tf.shape(self.beams.log_probs)) > 0
        return context.build_outputs(self.beams, is_unfinished)
