"""A model that takes and returns text."""

import copy
import dataclasses
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, overload, override

import numpy as np
import tensorflow as tf

from schemas.formats import model_card
from schemas.formats.export import ExportMetadata
from schemas.support.errors import UserError
from schemas.support.paths import PathLike
from trainer.decoding.context import GenerationContext
from trainer.decoding.methods import METHODS
from trainer.decoding.settings import GenerationConfig
from trainer.exporting.settings import ExportDtype, ExportFormat, ExportSettings
from trainer.inference import batching, exports, request_settings
from trainer.inference.loaded_export import LoadedExport
from trainer.inference.prompt_parsing import (
    Messages,
    Prompt,
    Prompts,
    SystemPrompts,
    is_single_prompt,
    parse_prompts,
    parse_texts,
)
from trainer.inference.rows import (
    ProgressCallback,
    Row,
    convert_to_rows,
    convert_to_tensor,
    map_batches,
    split_into_batches,
)
from trainer.inference.seeds import SeedGenerator
from trainer.inference.settings import LoadOptions
from trainer.inference.signatures import ServingSignatures
from trainer.inference.truncation_warning import warn_if_truncated
from trainer.jobs import resolution
from trainer.jobs.job import Job, read_prompts
from trainer.jobs.source import ModelSource
from trainer.models.backbone import Backbone
from trainer.models.conditional import ConditionalModel

_INPUT_DEFAULTS: Row = {"prompt": "", "seed": 0, "system": ""}
_TOKEN_OUTPUT_NAMES = ("token_bytes", "token_log_probabilities")  # one value per token; not every method has them


@dataclasses.dataclass(frozen=True, repr=False)
class Model:
    """The result of `trainer.load`. It behaves the same for a job, a pretrained model and an export.

    Attributes:
        about: The model's training metadata and default generation settings.
    """

    about: ExportMetadata
    backend: ServingSignatures | LoadedExport
    source: ModelSource | None = None  # None for an export

    @classmethod
    def open(
        cls, name: str, options: LoadOptions, config: GenerationConfig, override_names: Sequence[str] = ()
    ) -> "Model":
        """`override_names` lists the fields of `options` and `config` that the user set, which an export rejects."""
        if (version_dir := resolution.find_export(name)) is None:
            auxiliary_jobs = {role: Job.open(job_dir) for role, job_dir in options.auxiliary_job_dirs.items()}
            return cls.from_source(resolution.open_source(name), options, config, auxiliary_jobs)
        if override_names:
            raise UserError(
                f"--{override_names[0]} cannot be set when loading an export: set it per call, or in trainer.export"
            )
        export = LoadedExport.open(version_dir)
        return (_Format1Model if export.metadata.random_prompts is None else cls)(export.metadata, export)

    @classmethod
    def from_source(
        cls, source: ModelSource, options: LoadOptions, config: GenerationConfig, auxiliary_jobs: Mapping[str, Job] = {}
    ) -> Self:
        for role, job in auxiliary_jobs.items():
            job.check_auxiliary_role(role, source)
        random_prompts = read_prompts(options.random_prompts)
        backbone, step = source.load_network(options.checkpoint)
        auxiliary_contexts = {
            role: cls.from_source(job, options, config).context for role, job in auxiliary_jobs.items()
        }
        return cls.from_backbone(source, backbone, step, config, random_prompts, auxiliary_contexts)

    @classmethod
    def from_backbone(
        cls,
        source: ModelSource,
        backbone: Backbone,
        step: int,
        config: GenerationConfig,
        random_prompts: Sequence[str] | None = None,
        auxiliary_contexts: Mapping[str, GenerationContext] = {},
    ) -> Self:
        """Returns a model that shares the variables of `backbone`, and so reflects later updates to them."""
        conditional = ConditionalModel(
            backbone, source.glimpse_length, source.config.task.prompt_free, source.is_decoder_only
        )
        max_tokens = min(config.max_tokens, source.inference_config.max_response_tokens + 1)  # including EOS
        config = copy.replace(config, max_tokens=max_tokens).apply_model_defaults(source.model_spec.generation_defaults)
        context = GenerationContext(
            conditional, source.tokenizer, source.inference_config, config, random_prompts, auxiliary_contexts
        )
        metadata = source.build_export_metadata(step, backbone.count_params(), dataclasses.asdict(config))
        return cls(metadata, ServingSignatures(context, metadata), source)

    @property
    def signatures(self) -> Mapping[str, Callable[..., Mapping[str, tf.Tensor]]]:
        """The graph functions that TF Serving would expose."""
        return self.backend.signatures

    @property
    def supports_system_prompt(self) -> bool:
        return self.about.takes_system

    @property
    def methods(self) -> list[str]:
        return [name for name in METHODS if name in self.signatures]

    @property
    def default_method(self) -> str:
        """`segment_sample`, or the first of `methods` in an export without it."""
        return self.methods[0]

    @property
    def card(self) -> str:
        """The model card, in Markdown."""
        return model_card.render_markdown(self.about)

    @property
    def context(self) -> GenerationContext:
        """The backbone and tokenizer. Not available for an export, which contains only their graphs."""
        assert isinstance(self.backend, ServingSignatures)
        return self.backend.context

    @overload
    def reply(self, prompts: str | Messages, **options: Any) -> str: ...
    @overload
    def reply(self, prompts: Sequence[Prompt], **options: Any) -> list[str]: ...
    def reply(self, prompts: Prompts, **options: Any) -> str | list[str]:
        """Returns a string for a string or for one list of OpenAI-style messages, and otherwise one per prompt.

        An inner list is a conversation, of strings or of messages. A prompt that is not read in full causes a
        `TruncationWarning`.

        `options` are `method`, `seed`, `system` and the method's settings, such as `temperature`. A prompt and a seed
        determine the response, regardless of the other prompts in the batch. A repeated prompt gets the next seed.
        """
        outputs = self.decode(prompts, **options)
        warn_if_truncated(outputs)
        return outputs[0]["response"] if is_single_prompt(prompts) else [row["response"] for row in outputs]

    def stream(self, prompt: Prompt, *, method: str | None = None, **options: Any) -> Iterator[str]:
        """Like `reply`, for one prompt or conversation. Yields the text of each segment as soon as it is chosen."""
        method, text = method or self.default_method, ""
        steps = self.generate_steps(method, *self._prepare_request([prompt], method, **options))
        for step_index, [outputs] in enumerate(steps):
            if step_index == 0:
                warn_if_truncated([outputs])
            if delta := outputs["response"][len(text) :]:
                text += delta
                yield delta

    def decode(
        self,
        prompts: Prompts,
        *,
        method: str | None = None,
        on_progress: ProgressCallback | None = None,
        **options: Any,
    ) -> list[Row]:
        """Like `reply`, but returns each prompt's outputs, such as `log_probability`, and `prompt_was_cut`."""
        method = method or self.default_method
        rows, config = self._prepare_request(prompts, method, **options)
        output_names = (*METHODS[method].output_names, "prompt_was_cut")

        def decode_batch(batch: Sequence[Row]) -> list[Row]:
            [final_outputs] = deque(self.generate_steps(method, batch, config), maxlen=1)
            return [{name: outputs[name] for name in output_names} for outputs in final_outputs]

        get_batch_size = functools.partial(batching.get_row_batch_size, self.about, method, config)
        return map_batches(decode_batch, rows, get_batch_size, on_progress)

    def score(
        self,
        prompts: Prompts,
        responses: str | Sequence[str],
        *,
        system: SystemPrompts = None,
        on_progress: ProgressCallback | None = None,
    ) -> np.ndarray:
        """Returns the log-probability, in nats, of each response and its EOS token given its prompt.

        A prompt that is not read in full causes a `TruncationWarning`.
        """
        rows: list[Row] = parse_prompts(prompts, system, self.supports_system_prompt)
        responses = parse_texts(responses, "responses")
        if len(rows) != len(responses):
            raise UserError(f"got {len(rows)} prompts for {len(responses)} responses: pass one prompt per response")
        rows = [row | {"response": response} for row, response in zip(rows, responses, strict=True)]
        # Earlier exports lack the signatures that report truncation and take a system prompt.
        signature = next(filter(self.signatures.__contains__, ("score_with_details", "score_with_system", "score")))
        if signature == "score" and any(row["system"].strip() for row in rows):
            raise UserError("this export cannot score with a system prompt: export the job again")
        input_names = ("prompt", "response") if signature == "score" else ("prompt", "response", "system")

        def score_batch(batch: Sequence[Row]) -> list[Row]:
            return self.call_signature(signature, [{name: row[name] for name in input_names} for row in batch])

        outputs = map_batches(score_batch, rows, lambda _: batching.get_scoring_batch_size(self.about), on_progress)
        if signature == "score_with_details":
            warn_if_truncated(outputs)
        return np.array([row["log_probability"] for row in outputs])

    def export(
        self,
        folder: PathLike,
        *,
        format: ExportFormat = "savedmodel",  # noqa: A002
        dtype: ExportDtype | None = None,
        methods: Sequence[str] | None = None,
    ) -> str:
        """Writes the next SavedModel version under `folder`, or another format to `folder`, and returns its path.

        `dtype` is the type of the weights (default: the format's). `methods` selects the decoding methods of a
        SavedModel (default: all). `score` is always included.
        """
        settings = ExportSettings.resolve(format, dtype, methods)
        if format == "savedmodel":
            for method in settings.methods or self.methods:
                self.resolve_config(method, {})
        return exports.export_model(os.fspath(folder), settings, self.about, self.backend, self.source)

    def check_method_available(self, method: str) -> None:
        if method not in METHODS:
            raise UserError(f"unknown method {method!r}; choose from {', '.join(self.methods)}")
        if method not in self.signatures:
            role = METHODS[method].auxiliary_model
            hint = (
                f"load or export the job with --{role} JOB_DIR"
                if role
                else f"export the job with {method} in --methods"
            )
            raise UserError(f"this model lacks the method {method}: {hint}")

    def supports_logprobs(self, method: str) -> bool:
        """Whether `generate_steps` yields `token_bytes` and `token_log_probabilities` for `method`."""
        step_function: Any = self.backend.get_step_functions(method)["go_on"]
        return "token_bytes" in step_function.structured_outputs[0]

    def resolve_config(self, method: str, overrides: Mapping[str, Any]) -> GenerationConfig:
        """Validates one request's `overrides`, and merges them with the model's default settings."""
        self.check_method_available(method)
        config = request_settings.resolve_config(self.about, method, overrides)
        if METHODS[method].uses_random_prompts:
            pool_size = self.about.random_prompts or len(self.context.random_prompt_ids)
            request_settings.check_pool_size(pool_size, config.num_random_prompts)
        return config

    def generate_steps(self, method: str, rows: Sequence[Row], config: GenerationConfig) -> Iterator[list[Row]]:
        """Yields every row's cumulative outputs after each segment, with its `finish_reason` and token counts.

        Each row has a `prompt`, a `seed` if the method is seeded, and optionally a `system` prompt.
        """
        batches = split_into_batches(rows, functools.partial(batching.get_row_batch_size, self.about, method, config))
        generators = [self._generate_batch(method, batch, config) for batch in batches]
        batch_outputs: list[list[Row]] = [[] for _ in generators]
        for updates in itertools.zip_longest(*generators):
            batch_outputs = [update or previous for update, previous in zip(updates, batch_outputs, strict=True)]
            yield list(itertools.chain(*batch_outputs))

    def call_signature(self, signature: str, rows: Sequence[Row]) -> list[Row]:
        """Calls a signature once, with Python values as inputs and outputs."""
        columns = {name: convert_to_tensor([row[name] for row in rows]) for name in rows[0]}
        try:
            return convert_to_rows(self.signatures[signature](**columns))
        except tf.errors.InvalidArgumentError:
            if not signature.startswith("score"):  # the only signatures with a length limit
                raise
            raise UserError(f"a response to score may have at most {self.about.max_scored_tokens} tokens") from None

    def _prepare_request(
        self,
        prompts: Prompts,
        method: str,
        seed: int | SeedGenerator | None = None,
        system: SystemPrompts = None,
        **overrides: Any,
    ) -> tuple[list[Row], GenerationConfig]:
        config = self.resolve_config(method, overrides)
        seeds = seed if isinstance(seed, SeedGenerator) else SeedGenerator(seed)
        rows = parse_prompts(prompts, system, self.supports_system_prompt)
        return [{**row, "seed": seeds.generate_seed(row["prompt"], row["system"])} for row in rows], config

    def _generate_batch(self, method: str, rows: Sequence[Row], config: GenerationConfig) -> Iterator[list[Row]]:
        step_functions = self.backend.get_step_functions(method)
        output_names = (*METHODS[method].output_names, "response_tokens", "finish_reason")
        optional_names = (*_TOKEN_OUTPUT_NAMES, "prompt_was_cut")
        columns = [
            convert_to_tensor([row.get(name) or default for row in rows]) for name, default in _INPUT_DEFAULTS.items()
        ]
        settings = {
            name: tf.constant(value)
            for name, value in config.get_graph_settings().items()
            if name in self.about.decoding
        }
        prompt_outputs, state = step_functions["begin"](*columns, settings)
        while True:
            outputs, state = step_functions["go_on"](state)
            outputs = {name: tensor for name, tensor in outputs.items() if name in output_names + optional_names}
            output_rows = list(map(_finalize_step_outputs, convert_to_rows(prompt_outputs | outputs)))
            yield output_rows
            if all(row["finish_reason"] for row in output_rows):
                return

    @override
    def __repr__(self) -> str:
        if self.about.pretrained:
            return f"<Model {self.about.pretrained.name}>"
        return f"<Model {self.about.preset} at step {self.about.step}>"


def _finalize_step_outputs(row: Row) -> Row:
    """Removes EOS and padding from the per-token outputs, and replaces an empty `finish_reason` with None."""
    token_count = row["response_tokens"] - (row["finish_reason"] == "stop")
    token_outputs = {name: row[name][:token_count] for name in _TOKEN_OUTPUT_NAMES if name in row}
    return row | token_outputs | {"finish_reason": row["finish_reason"] or None}


class _Format1Model(Model):
    """Adapts a format 1 export, whose signatures have fixed settings and return a complete response in one call."""

    @override
    def supports_logprobs(self, method: str) -> bool:
        return False

    @override
    def resolve_config(self, method: str, overrides: Mapping[str, Any]) -> GenerationConfig:
        self.check_method_available(method)
        for name, value in request_settings.validate_overrides(self.about, method, overrides).items():
            if value != self.about.decoding.get(name):
                raise UserError(f"{name} is fixed in a format 1 export: export the job again")
        return request_settings.get_default_config(self.about)

    @override
    def _generate_batch(self, method: str, rows: Sequence[Row], config: GenerationConfig) -> Iterator[list[Row]]:
        input_names = ("prompt", "seed") if METHODS[method].is_seeded else ("prompt",)
        defaults = {"prompt_tokens": None, "response_tokens": None, "prompt_was_cut": None, "finish_reason": "stop"}
        yield [
            outputs | defaults
            for outputs in self.call_signature(method, [{name: row[name] for name in input_names} for row in rows])
        ]
