"""Resolves a job's config, and rejects one that is incompatible with its checkpoints or initial weights."""

import copy
import posixpath
from collections.abc import Sequence
from typing import Any

from schemas.formats.job import ParentJob
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text import vocabulary
from schemas.text.pretrained import get_model_repository
from trainer import presets
from trainer.config import Config
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards
from trainer.models import pretrained
from trainer.models.builder import get_preset_config
from trainer.models.registry import get_model_spec
from trainer.training.settings import TrainingArguments

# A resumed job cannot change these. With other validation_pairs, its losses would not be comparable.
_LORA_FIELDS = ("lora_rank", "lora_alpha", "lora_targets")
_IMMUTABLE_FIELDS = ("glimpses", "prompt_free", "optimizer", "monitor", "validation_pairs", "pretrained", *_LORA_FIELDS)


def resolve_job(job_dir: str, shards: Shards, arguments: TrainingArguments) -> Job:
    """Without `arguments.preset`, a resumed job keeps its config, and a new job inherits that of `init_from`."""
    existing_job = Job.open(job_dir) if Job.exists(job_dir) else None
    resumed_job = existing_job if existing_job and existing_job.progress.step else None
    init_job = Job.open(arguments.init_from) if arguments.init_from and not resumed_job else None
    weights_job = resumed_job or init_job  # the job whose weights will be loaded

    # Resume, even if the preset's values have changed.
    if resumed_job and arguments.preset == resumed_job.metadata.preset:
        arguments = copy.replace(arguments, preset=None)
    preset, config = _resolve_config(
        arguments, shards, resumed_job or init_job or existing_job, weights_job if arguments.init_from else None
    )
    config = apply_arguments(config, arguments)
    if config.training.pretrained:
        config = pretrained.resolve_pretrained_config(
            config, shards.vocabulary, weights_job.config if weights_job else None
        )
        pretrained.check_overrides(config, arguments.set)
    job = Job.create(
        job_dir, preset, config, shards, **_describe_initial_weights(config, shards, resumed_job, init_job)
    )

    if resumed_job:
        _check_can_resume(job, resumed_job)
    elif not existing_job:
        _check_directory_is_unused(job)
    if init_job:
        _check_can_initialize(job, init_job)
    config.check_compatibility(shards.manifest)
    return job


def apply_arguments(base_config: Config, arguments: TrainingArguments) -> Config:
    """Applies `arguments.set`, and updates the defaults that depend on the fields that it changes."""
    config = base_config.apply_overrides(arguments.set)
    base, training = base_config.training, config.training
    assigned_names = {assignment.partition("=")[0] for assignment in arguments.set}
    # The inherited decay_steps belongs to another schedule. Without a step limit, linear keeps it as its limit.
    spans_run = training.decay == "cosine" or (training.decay == "linear" and (arguments.epochs or arguments.max_steps))
    if training.decay != base.decay and spans_run and "decay_steps" not in assigned_names:
        config = config.with_training(decay_steps=0)
    if training.lora_rank and not base.lora_rank and "learning_rate" not in assigned_names:
        config = config.with_training(learning_rate=presets.LORA_LEARNING_RATE)
    for name in ("lora_alpha", "lora_targets"):
        if name in assigned_names and getattr(training, name) and not training.lora_rank:
            raise UserError(f"{name} has no effect without LoRA: add --set lora_rank=N, or omit {name}")
    return config


def _resolve_config(
    arguments: TrainingArguments, shards: Shards, settings_job: Job | None, architecture_job: Job | None
) -> tuple[str, Config]:
    if settings_job and not arguments.preset:
        return settings_job.metadata.preset, settings_job.config
    preset = arguments.preset or get_model_spec(shards.vocabulary).preset
    config = get_preset_config(preset)
    if architecture_job and type(inherited := architecture_job.config.network) is type(config.network):
        config = copy.replace(config, network=copy.replace(inherited, dropout=config.network.dropout))
    return preset, config


def _describe_initial_weights(
    config: Config, shards: Shards, resumed_job: Job | None, init_job: Job | None
) -> dict[str, Any]:
    if resumed_job:
        return {name: getattr(resumed_job.metadata, name) for name in ("init_from", "pretrained_revision")}
    if init_job:
        name, step = posixpath.basename(init_job.directory), init_job.progress.get_checkpoint_step("best")
        return {"init_from": ParentJob(name, step, init_job.metadata.strip_paths())}
    name = config.training.pretrained
    return {"pretrained_revision": get_model_repository(name, shards.vocabulary).revision} if name else {}


def _check_directory_is_unused(job: Job) -> None:
    """Rejects a job_dir, such as a shard directory, whose vocabulary file would be overwritten."""
    if job.progress.step:
        Job.open(job.directory)  # raises, because there are checkpoints but no job.json
    path = storage.join(job.directory, vocabulary.FILE_NAME)
    if storage.exists(path) and vocabulary.Vocabulary.read(path).hash != job.vocabulary.hash:
        raise UserError(
            f"--job_dir {job.directory} is not a job directory: "
            f"it contains a different {vocabulary.FILE_NAME}, which would be overwritten"
        )


def _check_can_resume(job: Job, resumed_job: Job) -> None:
    if job.metadata.shards.fingerprint != resumed_job.metadata.shards.fingerprint:
        raise UserError(
            f"{job.directory} was trained on other shards: pass --data {resumed_job.data_dir}, "
            f"or a new --job_dir (with --init_from {job.directory} to keep the weights)"
        )
    _check_fields_match(job, resumed_job, _IMMUTABLE_FIELDS, "repeat the original command, or pass a new --job_dir")


def _check_can_initialize(job: Job, init_job: Job) -> None:
    if not job.vocabulary.has_same_tokens(init_job.vocabulary):
        raise UserError(
            f"--init_from {init_job.directory} has another vocabulary; "
            f"build the shards with --vocabulary {storage.join(init_job.directory, vocabulary.FILE_NAME)}"
        )
    _check_fields_match(job, init_job, (), "--init_from needs the same architecture")


def _check_fields_match(job: Job, other: Job, fields: Sequence[str], hint: str) -> None:
    """Compares the architecture, every field that determines weight shapes, and `fields`."""
    if type(job.config.network) is not type(other.config.network):
        raise UserError(
            f"{other.directory} holds another architecture, from the preset {other.metadata.preset}; {hint}"
        )
    names = [*(name for name in job.config.network.__struct_fields__ if name != "dropout"), *fields]
    requested, stored = job.config.get_fields(), other.config.get_fields()
    if changes := [
        f"{name}={stored[name]}, not {requested[name]}" for name in names if requested[name] != stored[name]
    ]:
        raise UserError(f"{other.directory} was trained with {'; '.join(changes)}: {hint}")
