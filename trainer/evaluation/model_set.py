"""Validates the models of an evaluation before any slow computation starts, and loads them one at a time."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.terminal import escape_line
from trainer import prompts
from trainer.decoding.methods import METHODS
from trainer.decoding.settings import GenerationConfig
from trainer.evaluation.settings import EvaluationConfig
from trainer.inference.model import Model
from trainer.inference.settings import LoadOptions
from trainer.jobs import resolution
from trainer.jobs.job import Job, read_prompts
from trainer.jobs.pretrained_model import PretrainedModel
from trainer.jobs.source import ModelSource


@dataclass(frozen=True)
class EvaluatedModel:
    source: ModelSource
    model: Model
    marginal: Model | None
    methods: list[str]


class ModelSet:
    """The evaluated models and their auxiliary models.

    Attributes:
        sources: The requested models, followed by the baseline and marginal jobs.
        names: The short name of each model to evaluate: the requested ones, and then their base models.
        prompt_pool: The source of random prompts for N-choose-K.
    """

    def __init__(
        self, models: Sequence[str], config: EvaluationConfig, load_options: LoadOptions, decoding: GenerationConfig
    ) -> None:
        self._config, self._load_options, self._decoding = config, load_options, decoding
        sources = {source.name: source for source in map(_open_source, models)}
        self._auxiliary_jobs = {role: Job.open(job_dir) for role, job_dir in load_options.auxiliary_job_dirs.items()}
        self.sources = [*sources.values(), *self._auxiliary_jobs.values()]
        self.prompt_pool = self._read_prompt_pool(list(sources.values()))

        # A base model maps to the first job that was fine-tuned from it.
        for source in list(sources.values()):
            if source.config.training.pretrained and not config.skip_base_models:
                sources.setdefault(source.config.training.pretrained, source)
        self._sources_by_path, self._paths_by_name = sources, assign_short_names(list(sources))
        self.names = list(self._paths_by_name)

        # The marginal model applies only to models with the same vocabulary, of which there must be one.
        for role, job in self._auxiliary_jobs.items():
            compatible_sources = (source for source in sources.values() if self._has_marginal(source))
            job.check_auxiliary_role(role, next(compatible_sources, self.sources[0]))

    def load_model(self, name: str) -> EvaluatedModel | None:
        """Returns None for a base model whose files are unavailable, since a job does not need them."""
        path = self._paths_by_name[name]
        source = self._sources_by_path[path]
        if source.name == path:
            return self._load_source(source)
        try:
            return self._load_source(PretrainedModel.open_base(source))
        except UserError as error:
            print(escape_line(f"note: the base model {name} is skipped: {error}"), file=sys.stderr)
            return None

    def _load_source(self, source: ModelSource) -> EvaluatedModel:
        jobs = {
            role: job for role, job in self._auxiliary_jobs.items() if role != "marginal" or self._has_marginal(source)
        }
        model = Model.from_source(source, self._load_options, self._decoding, jobs)
        methods = [method for method in self._config.methods if method in model.methods and self._config.replies]
        for method in methods:
            model.resolve_config(method, {})  # raises if the prompt pool is too small or in another language
        has_marginal = "marginal" in jobs and self._config.trials
        marginal = Model.from_source(jobs["marginal"], self._load_options, self._decoding) if has_marginal else None
        return EvaluatedModel(source, model, marginal, methods)

    def _has_marginal(self, source: ModelSource) -> bool:
        marginal_job = self._auxiliary_jobs.get("marginal")
        return marginal_job is not None and marginal_job.vocabulary.has_same_tokens(source.vocabulary)

    def _read_prompt_pool(self, sources: Sequence[ModelSource]) -> list[str]:
        config, custom_prompts = self._config, read_prompts(self._load_options.random_prompts)
        if config.trials or (config.replies and any(METHODS[name].uses_random_prompts for name in config.methods)):
            for source in sources:  # Raises if there is no pool for the language.
                prompts.resolve_random_prompts(source.preprocessing_config.language, custom_prompts)
        prompt_pool = custom_prompts or prompts.load_context_free_prompts()
        if config.trials and (pool_size := len(set(prompt_pool))) <= config.trial_prompts:
            raise UserError(
                f"--random_prompts has {pool_size} unique lines, too few for --trial_prompts {config.trial_prompts}"
            )
        return prompt_pool


def assign_short_names(paths: Sequence[str]) -> dict[str, str]:
    """Returns {name: path} without duplicates. Names are the shortest path suffixes that are all unique."""
    paths_by_parts = {tuple(storage.to_absolute(path).split("/")): path for path in paths}
    suffix_length = 1
    while len({parts[-suffix_length:] for parts in paths_by_parts}) < len(paths_by_parts):
        suffix_length += 1
    return {"/".join(parts[-suffix_length:]): path for parts, path in paths_by_parts.items()}


def _open_source(name: str) -> ModelSource:
    if resolution.find_export(name):
        raise UserError(f"{name} is an export, which cannot be evaluated: pass its job directory")
    source = resolution.open_source(name)
    if isinstance(source, Job) and not source.progress.step:
        raise UserError(f"{name} has no checkpoint yet: let trainer.task run longer")
    return source
