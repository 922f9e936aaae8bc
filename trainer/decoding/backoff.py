"""Back-off (Shao et al., section 5.3): short responses come from beam search, and long ones from segment sampling."""

from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf

from trainer.decoding import beam_search, segment_sampling
from trainer.decoding.context import EncodedPrompts, GenerationContext, Outputs
from trainer.decoding.sampler import Sampler


def _generate(context: GenerationContext, prompts: EncodedPrompts) -> Outputs:
    baseline = context.auxiliary_contexts["baseline"]
    max_tokens = tf.minimum(baseline.config.max_tokens, context.config.max_tokens)
    baseline = replace(baseline, config=replace(context.config, alpha=0.0, max_tokens=max_tokens))

    def generate_rows(rows: tf.Tensor) -> Outputs:
        selected_prompts = EncodedPrompts(*(tf.gather(tensor, rows) for tensor in prompts))
        return segment_sampling.SAMPLER.generate(context, selected_prompts) | {
            "prompt_was_cut": selected_prompts.is_truncated
        }

    baseline_prompts = baseline.encode_prompts(prompts.conversations, system_prompts=prompts.system_prompts)
    outputs = beam_search.SAMPLER.generate(baseline, baseline_prompts)
    outputs["prompt_was_cut"] = baseline_prompts.is_truncated
    # The per-token outputs are left out, because their widths differ between the two models.
    baseline_outputs = {name: values for name, values in outputs.items() if values.shape.rank == 1}
    return apply_backoff(baseline_outputs, generate_rows, context.config.backoff_characters)


def apply_backoff(
    baseline_outputs: Outputs, generate_rows: Callable[[tf.Tensor], Outputs], character_limit: tf.Tensor | int
) -> Outputs:
    """Keeps the baseline responses [N] shorter than `character_limit`, and calls `generate_rows` only for the rest."""
    is_short = tf.strings.length(baseline_outputs["response"], unit="UTF8_CHAR") < character_limit
    long_rows = tf.where(~is_short)

    def replace_long_rows() -> Outputs:
        main_outputs = generate_rows(long_rows[:, 0])
        return {
            name: tf.tensor_scatter_nd_update(values, long_rows, main_outputs[name])
            for name, values in baseline_outputs.items()
        }

    outputs = tf.cond(tf.size(long_rows) > 0, replace_long_rows, lambda: baseline_outputs)
    return outputs | {"model": tf.where(is_short, "baseline", "main")}


SAMPLER = Sampler(lambda context, prompts: prompts, lambda context, prompts: (_generate(context, prompts), prompts))
