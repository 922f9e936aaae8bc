"""Opens and creates a job directory, whose format `schemas.formats.job` defines."""

import copy
import functools
from dataclasses import dataclass
from typing import Any, Self, override

import msgspec

from schemas.formats import job as job_format
from schemas.formats import versioned
from schemas.formats.manifest import Manifest
from schemas.formats.trainer_state import TrainerState
from schemas.support import paths, storage
from schemas.support.errors import UserError
from schemas.text import vocabulary
from schemas.text.hub import ModelRepository
from schemas.text.pretrained import get_model_repository
from trainer import prompts
from trainer.config import Config
from trainer.jobs.checkpoints import CheckpointManager
from trainer.jobs.shards import Shards
from trainer.jobs.source import ModelSource, get_library_versions
from trainer.models.backbone import Backbone
from trainer.models.builder import build_network, parse_config


@dataclass(frozen=True, repr=False)
class Job(ModelSource):
    """A training run's directory, metadata and vocabulary. It is an `os.PathLike` for the directory."""

    directory: str
    metadata: job_format.JobMetadata
    vocabulary: vocabulary.Vocabulary

    @staticmethod
    def exists(directory: str) -> bool:
        return storage.exists(storage.join(storage.to_absolute(directory), job_format.FILE_NAME))

    @classmethod
    def open(cls, directory: str) -> Self:
        directory = storage.to_absolute(directory)
        description = job_format.JobMetadata.read(directory)
        job_vocabulary = vocabulary.Vocabulary.read(storage.join(directory, vocabulary.FILE_NAME))
        if job_vocabulary.hash != description.shards.vocabulary_hash:
            raise UserError(f"{vocabulary.FILE_NAME} in {directory} belongs to another job: restore it from a copy")
        return cls(directory, description, job_vocabulary)

    @classmethod
    def create(cls, directory: str, preset: str, config: Config, shards: Shards, **origin: Any) -> Self:
        """Returns an unsaved job. `origin` has the metadata fields that identify the initial weights."""
        directory = storage.to_absolute(directory)
        config = config.with_pretrained(paths.to_portable_path(config.training.pretrained, directory))
        description = job_format.JobMetadata(
            preset=preset,
            config=msgspec.to_builtins(config),
            data=paths.to_portable_path(shards.directory, directory),
            shards=job_format.summarize_manifest(shards.manifest),
            libraries=get_library_versions(),
            **origin,
        )
        return cls(directory, description, shards.vocabulary)

    def save(self) -> None:
        storage.write_atomically(
            storage.join(self.directory, vocabulary.FILE_NAME), self.vocabulary.to_bytes(self.directory)
        )
        storage.write_atomically(
            storage.join(self.directory, job_format.FILE_NAME), versioned.encode_json(self.metadata)
        )

    @property
    @override
    def name(self) -> str:
        return self.directory

    @property
    @override
    def preset(self) -> str:
        return self.metadata.preset

    @functools.cached_property
    @override
    def config(self) -> Config:
        config = parse_config(self.metadata.config, storage.join(self.directory, job_format.FILE_NAME))
        return config.with_pretrained(paths.resolve_portable_path(config.training.pretrained, self.directory))

    @property
    @override
    def base_repository(self) -> ModelRepository | None:
        name, revision = self.config.training.pretrained, self.metadata.pretrained_revision
        if not name:
            return None
        return ModelRepository(name, revision) if revision else get_model_repository(name, self.vocabulary)

    @property
    def data_dir(self) -> str:
        """The path of the shard directory, which may no longer exist."""
        return paths.resolve_portable_path(self.metadata.data, self.directory)

    @functools.cached_property
    @override
    def preprocessing_config(self) -> Manifest:
        """The shards' tokenization and truncation settings, capped at the architecture's `length_limit`."""
        manifest, length_limit = self.metadata.shards, self.config.network.length_limit
        if not length_limit:
            return manifest
        return copy.replace(
            manifest,
            max_prompt_tokens=min(manifest.max_prompt_tokens, length_limit),
            max_response_tokens=min(manifest.max_response_tokens, length_limit),
        )

    @property
    def checkpoints(self) -> CheckpointManager:
        return CheckpointManager(storage.join(self.directory, job_format.CHECKPOINT_DIRECTORY))

    @property
    def progress(self) -> TrainerState:
        """The step of the latest checkpoint (0 before the first) and all validation results."""
        return self.checkpoints.read_trainer_state()

    @override
    def load_network(self, checkpoint: str) -> tuple[Backbone, int]:
        network = build_network(self.config.without_lora(), self.vocabulary.size, initialize=False)
        return network, self.checkpoints.load_weights(checkpoint, network)

    @override
    def _get_provenance_fields(self, step: int) -> dict[str, Any]:
        return {"validation": self.progress.get_validation(step), "job": self.metadata.strip_paths()}

    def check_auxiliary_role(self, role: str, main_model: ModelSource) -> None:
        """Raises UserError if this job cannot serve as the `role` of `main_model`, "baseline" or "marginal"."""
        is_prompt_free = self.config.task.prompt_free
        if role == "baseline" and (self.glimpse_length or is_prompt_free):
            raise UserError(f"--baseline {self.directory} is not a plain model: train it with --set glimpses=false")
        if role == "marginal" and not is_prompt_free:
            raise UserError(
                f"--marginal {self.directory} is conditioned on prompts: train it with --set prompt_free=true"
            )
        if role == "marginal" and not self.vocabulary.has_same_tokens(main_model.vocabulary):
            raise UserError(f"--marginal {self.directory} has a different vocabulary: train it on the same shards")

    def __fspath__(self) -> str:
        return self.directory

    @override
    def __repr__(self) -> str:
        return f"<Job {self.directory}>"


def read_prompts(path: str | None) -> list[str] | None:
    return prompts.parse_prompts(storage.read_bytes(storage.to_absolute(path)), path) if path else None
