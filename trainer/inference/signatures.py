"""A model's graph functions, which are also the signatures of its export.

Every input and output has one value per row, except for settings, which are scalars. A `prompt` may be a complete
`schemas.text.conversation`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from schemas.formats.export import ExportMetadata
from schemas.support.settings import get_setting_bounds
from schemas.text import glimpse
from schemas.text.conversation import TURN_SEPARATOR
from trainer.decoding.context import GenerationContext, Outputs
from trainer.decoding.methods import METHODS, SamplerSpec
from trainer.decoding.sampler import Sampler
from trainer.decoding.settings import GenerationConfig
from trainer.inference import batching
from trainer.models.tracing import LazyConcreteFunction, get_tensor_specs

_PROMPT_SPEC = tf.TensorSpec([None], tf.string, "prompt")
_RESPONSE_SPEC = tf.TensorSpec([None], tf.string, "response")
_SEED_SPEC = tf.TensorSpec([None], tf.int64, "seed")
_SYSTEM_SPEC = tf.TensorSpec([None], tf.string, "system")
_SETTING_SPECS = {
    name: tf.TensorSpec([], tf.int32 if issubclass(int, GenerationConfig.__annotations__[name]) else tf.float32, name)
    for name in GenerationConfig().get_graph_settings()
}


class ServingSignatures:
    """The signatures of `score` and of the `methods` whose auxiliary model is loaded. Each is traced on first use."""

    def __init__(
        self, context: GenerationContext, metadata: ExportMetadata, methods: Sequence[str] = tuple(METHODS)
    ) -> None:
        self.context = context
        score_rows = functools.partial(_score_responses, metadata.max_scored_tokens)

        def score_with_details(prompt: tf.Tensor, response: tf.Tensor, system: tf.Tensor) -> Outputs:
            return context.call_traced(score_rows, prompt, response, system)

        def score(prompt: tf.Tensor, response: tf.Tensor, system: tf.Tensor | None = None) -> Outputs:
            """With one output, TF Serving's REST response is a bare list."""
            outputs = score_with_details(prompt, response, tf.zeros_like(prompt) if system is None else system)
            return {"log_probability": outputs["log_probability"]}

        score_specs = [_PROMPT_SPEC, _RESPONSE_SPEC, _SYSTEM_SPEC]
        self.signatures = {
            "score": _build_signature(score, score_specs[:2]),
            "score_with_details": _build_signature(score_with_details, score_specs),
        }
        if metadata.takes_system:  # A separate signature, because TF Serving has no optional inputs.
            self.signatures["score_with_system"] = _build_signature(score, score_specs)
        self._methods = [
            name for name in methods if METHODS[name].auxiliary_model in (None, *context.auxiliary_contexts)
        ]
        for method in self._methods:
            spec = METHODS[method]
            generate_in_batches = functools.partial(_generate_in_batches, spec, metadata)
            generate = functools.partial(_generate_responses, context, generate_in_batches)
            input_specs = [_PROMPT_SPEC, _SEED_SPEC] if spec.is_seeded else [_PROMPT_SPEC]
            self.signatures[method] = _build_signature(generate, input_specs)
            self.signatures[f"{method}_with_settings"] = _build_signature(
                generate, input_specs + [_SETTING_SPECS[name] for name in spec.signature_setting_names]
            )
        self._trace_step_functions = functools.cache(functools.partial(_trace_step_functions, context))

    def get_step_functions(self, method: str) -> Mapping[str, Callable[..., Any]]:
        """Returns `begin(prompt, seed, system, settings)` and `go_on(state)`, under the names that exports store.

        Each function returns some outputs and the next state.
        """
        return self._trace_step_functions(METHODS[method].load_sampler())

    def save(self, directory: str) -> None:
        """Writes a SavedModel, whose default signature is the first method's."""
        module = tf.Module()
        module.models = [  # Tracking only the variables keeps the Keras layers out of the SavedModel.
            [context.tokenizer, *(weight.value for weight in context.model.network.weights)]
            for context in (self.context, *self.context.auxiliary_contexts.values())
        ]
        # The attribute name is part of the export format.
        module.rounds = {method: self.get_step_functions(method) for method in self._methods}
        default_signature = {tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY: self.signatures[self._methods[0]]}
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, directory, self.signatures | default_signature, options)


def _trace_step_functions(context: GenerationContext, sampler: Sampler) -> dict[str, Callable[..., Any]]:
    """The functions exchange their state as a flat list, which has the lowest overhead per call."""
    state_structures = []

    def initialize_state(
        prompt: tf.Tensor, seed: tf.Tensor, system: tf.Tensor, settings: Outputs
    ) -> tuple[Outputs, list[Any]]:
        request_context = context.override_config(**settings)
        prompts = request_context.encode_prompts(prompt, seed, system)
        request_context = request_context.cap_max_tokens(prompts)
        state = request_context.call_traced(sampler.initialize_state, prompts)
        state_structures.append((request_context.config.get_graph_settings(), state))
        outputs = {"prompt_tokens": glimpse.count_tokens(prompts.token_ids), "prompt_was_cut": prompts.is_truncated}
        return outputs, tf.nest.flatten(state_structures[0])

    def run_step(flat_state: list[tf.Tensor]) -> tuple[Outputs, list[Any]]:
        settings, state = tf.nest.pack_sequence_as(state_structures[0], flat_state)
        outputs, state = context.override_config(**settings).call_traced(sampler.step, state)
        return outputs, tf.nest.flatten((settings, state))

    initializer = LazyConcreteFunction(initialize_state, _PROMPT_SPEC, _SEED_SPEC, _SYSTEM_SPEC, _SETTING_SPECS).graph
    return {
        "begin": initializer,
        "go_on": LazyConcreteFunction(run_step, get_tensor_specs(initializer.structured_outputs[1])).graph,
    }


def _generate_responses(
    context: GenerationContext,
    generate_in_batches: Callable[..., Outputs],
    prompt: tf.Tensor,
    seed: tf.Tensor | None = None,
    **overrides: Any,
) -> Outputs:
    """Validates `overrides` inside the graph, because TF Serving runs none of the Python checks."""
    ranges = get_setting_bounds(GenerationConfig)
    if "num_random_prompts" in overrides:
        ranges["num_random_prompts"] = (1, len(context.random_prompt_ids) - 1)
    assertions = [
        tf.Assert(
            (minimum <= overrides[name]) & (overrides[name] <= maximum), [f"{name} must be from {minimum} to {maximum}"]
        )
        for name, (minimum, maximum) in ranges.items()
        if name in overrides
    ]
    if overrides:
        max_tokens_limit = context.preprocessing_config.context_length or context.config.max_tokens
        overrides["max_tokens"] = tf.minimum(overrides["max_tokens"], max_tokens_limit)
        token_limit = batching.get_peak_token_limit(context.config, overrides)
        token_count = batching.estimate_peak_tokens(context.override_config(**overrides).config, overrides, tf)
        assertions.append(
            tf.Assert(
                token_count <= token_limit, [f"these settings need over {token_limit} tokens in memory per prompt"]
            )
        )
    with tf.control_dependencies(assertions):
        prompt, seed = tf.identity(prompt), tf.zeros_like(prompt, tf.int64) if seed is None else seed
    return context.override_config(**overrides).call_traced(generate_in_batches, prompt, seed)


def _generate_in_batches(
    spec: SamplerSpec, metadata: ExportMetadata, context: GenerationContext, prompts: tf.Tensor, seeds: tf.Tensor
) -> Outputs:
    """Splits the rows into batches, so that memory is bounded for any number of rows."""
    limits = context.preprocessing_config
    byte_counts = tf.strings.length(prompts) + len(limits.system.encode())
    turn_counts = tf.cast(tf.strings.split(prompts, TURN_SEPARATOR).row_lengths(), tf.int32)
    prompt_tokens = batching.estimate_prompt_tokens(byte_counts, turn_counts, limits.max_prompt_tokens, tf)
    batch_size = batching.get_max_batch_size(
        metadata, context.config, spec.setting_names, tf.reduce_max(prompt_tokens), tf
    )

    def generate_batch(conversations: tf.Tensor, seeds: tf.Tensor) -> Outputs:
        prompts = context.encode_prompts(conversations, seeds)
        outputs = {"prompt_was_cut": prompts.is_truncated}
        outputs |= spec.load_sampler().generate(context.cap_max_tokens(prompts), prompts)
        return {name: outputs[name] for name in (*spec.output_names, "prompt_was_cut")}

    # Traced before the loop, which needs the dtypes and shapes of the outputs.
    concrete_function = tf.function(generate_batch, autograph=False).get_concrete_function(_PROMPT_SPEC, _SEED_SPEC)
    output_specs = concrete_function.structured_outputs

    def write_batch(index: tf.Tensor, arrays: dict[str, tf.TensorArray]) -> tuple[tf.Tensor, dict[str, tf.TensorArray]]:
        outputs = concrete_function(
            prompts[index * batch_size :][:batch_size], seeds[index * batch_size :][:batch_size]
        )
        return index + 1, {name: array.write(index, outputs[name]) for name, array in arrays.items()}

    batch_count = -(-tf.size(prompts) // batch_size)
    arrays = {
        name: tf.TensorArray(output.dtype, batch_count, infer_shape=False, element_shape=output.shape)
        for name, output in output_specs.items()
    }
    _, arrays = tf.while_loop(lambda index, _: index < batch_count, write_batch, (0, arrays), parallel_iterations=1)
    return {name: tf.ensure_shape(array.concat(), output_specs[name].shape) for name, array in arrays.items()}


def _score_responses(
    max_tokens: int, context: GenerationContext, prompt: tf.Tensor, response: tf.Tensor, system: tf.Tensor
) -> Outputs:
    response_ids = context.tokenizer.encode_responses(response, context.preprocessing_config).to_tensor()
    assertion = tf.Assert(
        tf.shape(response_ids)[1] <= max_tokens, [f"a response to score may have at most {max_tokens} tokens"]
    )
    with tf.control_dependencies([assertion]):
        response_ids = tf.identity(response_ids)
    prompts = context.encode_prompts(prompt, None, system, reserved_tokens=glimpse.count_tokens(response_ids) + 1)
    log_probs = context.model.score_responses(prompts.token_ids, response_ids)
    return {"log_probability": log_probs, "prompt_was_cut": prompts.is_truncated}


def _build_signature(function: Callable[..., Outputs], input_specs: list[tf.TensorSpec]) -> Callable[..., Outputs]:
    def call_function(*values: tf.Tensor) -> Outputs:
        inputs = {spec.name: value for spec, value in zip(input_specs, values, strict=True)}
        columns, row_count = {name: value for name, value in inputs.items() if value.shape.rank}, tf.size(values[0])
        assertions = [
            tf.Assert(tf.size(column) == row_count, ["every input must have one value per row"])
            for column in columns.values()
        ]
        with tf.control_dependencies(assertions):
            for name, column in columns.items():  # Pad an empty batch, because the searches need at least one row.
                inputs[name] = tf.concat([column, tf.zeros([tf.maximum(1 - row_count, 0)], column.dtype)], 0)
        return {name: output[:row_count] for name, output in function(**inputs).items()}

    # Named parameters let callers pass the inputs by keyword, as with a loaded signature.
    parameters = [inspect.Parameter(spec.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for spec in input_specs]
    call_function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return tf.function(call_function, input_signature=input_specs, autograph=False)
