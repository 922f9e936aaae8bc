"""The model, tokenizer and generation config that a decoding method uses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from schemas.formats.manifest import Manifest
from schemas.text import glimpse
from schemas.text.conversation import TURN_SEPARATOR
from schemas.text.special_tokens import EOS_ID, PAD_ID
from schemas.text.tokenizer import Tokenizer, collapse_whitespace
from trainer import prompts
from trainer.decoding.search import Beams
from trainer.decoding.settings import GenerationConfig
from trainer.models.conditional import ConditionalModel
from trainer.models.tracing import LazyConcreteFunction, get_tensor_specs

type Outputs = dict[str, tf.Tensor]

_MAX_LAST_TURN_BYTES = 1 << 14  # bounds the cost of checking every candidate for a restatement


class EncodedPrompts(NamedTuple):
    token_ids: tf.Tensor  # int32 [N, S]
    is_truncated: tf.Tensor  # bool [N], whether any part of the conversation or its system prompt was left out
    last_turns: tf.Tensor  # string [N]
    seeds: tf.Tensor  # int64 [N]
    conversations: tf.Tensor  # string [N], for an auxiliary model with a different vocabulary
    system_prompts: tf.Tensor  # string [N], likewise


@dataclasses.dataclass(frozen=True)
class GenerationContext:
    model: ConditionalModel
    tokenizer: Tokenizer
    preprocessing_config: Manifest  # a `Job.inference_config`
    config: GenerationConfig  # inside a graph, its values are scalar tensors
    random_prompts: Sequence[str] | None = None  # None selects the built-in prompts
    auxiliary_contexts: Mapping[str, "GenerationContext"] = dataclasses.field(default_factory=dict)
    _cache: dict[object, Any] = dataclasses.field(default_factory=dict)  # shared with copies from `override_config`

    def override_config(self, **overrides: Any) -> "GenerationContext":
        return copy.replace(self, config=copy.replace(self.config, **overrides))

    def call_traced(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns `function(self, *arguments)`. The function is traced once for all callers and all configs."""
        return self.get_concrete_function(function, *arguments)(*self._build_inputs(arguments))

    def get_concrete_function(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if function not in self._cache:
            self._cache[function] = LazyConcreteFunction(
                lambda settings, *inputs: function(self.override_config(**settings), *inputs),
                *get_tensor_specs(self._build_inputs(arguments)),
            )
        return self._cache[function].graph

    def encode_prompts(
        self,
        conversations: tf.Tensor,
        seeds: tf.Tensor | None = None,
        system_prompts: tf.Tensor | None = None,
        reserved_tokens: tf.Tensor | None = None,
    ) -> EncodedPrompts:
        """Each argument has shape [N]. An empty system prompt selects the model's default.

        `reserved_tokens` of the context remain for the response. The default is `max_tokens`, up to half the context.
        """
        seeds = tf.zeros_like(conversations, tf.int64) if seeds is None else seeds
        system_prompts = tf.zeros_like(conversations) if system_prompts is None else system_prompts
        if reserved_tokens is None:
            token_count = tf.minimum(self.config.max_tokens, self.preprocessing_config.context_length // 2)
            reserved_tokens = tf.fill(tf.shape(conversations), token_count)
        return self.call_traced(_encode_prompts, conversations, seeds, system_prompts, reserved_tokens)

    def cap_max_tokens(self, prompts: EncodedPrompts) -> "GenerationContext":
        """Lowers `max_tokens` to what the longest of `prompts` and BOS leave of the context."""
        if not (context_length := self.preprocessing_config.context_length):
            return self
        free_tokens = context_length - 1 - tf.reduce_max(glimpse.count_tokens(prompts.token_ids))
        return self.override_config(max_tokens=tf.clip_by_value(free_tokens, 1, self.config.max_tokens))

    def detokenize(self, tokens: tf.Tensor) -> tf.Tensor:
        """int32 [n, T] -> string [n]. A row without EOS loses a trailing incomplete UTF-8 character."""
        return self.call_traced(_detokenize, tokens)

    def build_outputs(self, responses: Beams, is_unfinished: tf.Tensor | None = None) -> Outputs:
        """`responses` has one response per row and no beam axis."""
        is_unfinished = tf.zeros_like(responses.log_probs, tf.bool) if is_unfinished is None else is_unfinished
        has_eos = tf.reduce_any(responses.tokens == EOS_ID, axis=1)
        return {
            "response": self.detokenize(responses.tokens),
            "log_probability": responses.log_probs,
            "response_tokens": tf.reduce_sum(tf.cast(responses.tokens != PAD_ID, tf.int32), axis=1),
            "finish_reason": tf.where(is_unfinished, "", tf.where(has_eos, "stop", "length")),
            "token_bytes": self.call_traced(_get_token_bytes, responses.tokens),
            "token_log_probabilities": responses.token_log_probs,
        }

    @property
    def random_prompt_ids(self) -> np.ndarray:
        """The distinct random prompts [pool size, S]. Lazy, so that their language is checked only if they are used."""
        if "random_prompt_ids" not in self._cache:
            texts = prompts.resolve_random_prompts(self.preprocessing_config.language, self.random_prompts)
            with tf.init_scope():
                ids = self.tokenizer.encode_conversations(tf.constant(texts or [""]), self.preprocessing_config).numpy()
            self._cache["random_prompt_ids"] = np.unique(ids[: len(texts)], axis=0)
        return self._cache["random_prompt_ids"]

    def _build_inputs(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return tf.nest.map_structure(tf.convert_to_tensor, (self.config.get_graph_settings(), *arguments))


def _encode_prompts(
    context: GenerationContext,
    conversations: tf.Tensor,
    seeds: tf.Tensor,
    system_prompts: tf.Tensor,
    reserved_tokens: tf.Tensor,
) -> EncodedPrompts:
    ids, is_truncated, has_omitted_turns = context.tokenizer.encode_and_truncate(
        conversations, context.preprocessing_config, system_prompts, reserved_tokens
    )
    last_turns = tf.strings.split(conversations, TURN_SEPARATOR)[:, -1:].values
    # Mix the prompt into its seed, or prompts with the same seed would share their noise and get similar responses.
    # The hash excludes earlier turns and whitespace, because a model may ignore both.
    seeds = tf.bitwise.bitwise_xor(seeds, tf.strings.to_hash_bucket_fast(collapse_whitespace(last_turns), 2**62))
    return EncodedPrompts(
        ids.to_tensor(PAD_ID),
        is_truncated | has_omitted_turns,
        tf.strings.substr(last_turns, 0, _MAX_LAST_TURN_BYTES),
        seeds,
        conversations,
        system_prompts,
    )


def _detokenize(context: GenerationContext, tokens: tf.Tensor) -> tf.Tensor:
    texts = context.tokenizer.decode(tokens)
    return tf.where(tf.reduce_any(tokens == EOS_ID, axis=1), texts, tf.strings.regex_replace(texts, "\ufffd+$", ""))


def _get_token_bytes(context: GenerationContext, tokens: tf.Tensor) -> tf.Tensor:
    return context.tokenizer.decode_to_token_bytes(tokens)
