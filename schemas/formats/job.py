"""The layout of a job directory, which has everything needed to resume training or to serve the model.

job.json                    a `JobMetadata`
vocabulary.json
checkpoints/progress.json   a `TrainerState`, which records the latest and the best step
checkpoints/step-N.*        the tensors of those steps
checkpoints/frozen.*        the base weights of a LoRA job
logs/                       for TensorBoard
train.log                   the trainer's output, over all restarts
"""

import copy
import posixpath
from typing import Any, Self

import msgspec

from schemas.formats import versioned
from schemas.formats.manifest import Manifest
from schemas.support import paths, storage
from schemas.support.errors import UserError

FILE_NAME = "job.json"
CHECKPOINT_DIRECTORY = "checkpoints"
LOG_FILE_NAME = "train.log"
FORMAT_VERSION = 3


class ParentJob(msgspec.Struct, frozen=True):
    """The job that --init_from named."""

    name: str
    step: int
    job: "JobMetadata"


class JobMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of `job.json`. Format 1 has only the fields without defaults, and absolute paths."""

    format_version: int = FORMAT_VERSION
    preset: str
    config: dict[str, dict[str, Any]]  # a `trainer.config.Config`
    data: str  # the shard directory, as a portable path
    shards: Manifest
    init_from: ParentJob | None = None
    pretrained_revision: str = ""  # the Hub commit hash of the pretrained model in `config`
    libraries: dict[str, str] = {}  # library versions when training last started

    @classmethod
    def read(cls, directory: str) -> Self:
        path = storage.join(directory, FILE_NAME)
        if not storage.exists(path):
            raise UserError(f"{directory} has no {FILE_NAME}: pass the --job_dir of a trainer.task run")
        return versioned.decode_json(
            storage.read_bytes(path), cls, path, FORMAT_VERSION, hint="restore it from a backup"
        )

    @property
    def pretrained(self) -> str:
        return self.config["training"].get("pretrained", "")

    def strip_paths(self) -> "JobMetadata":
        """Reduces paths to base names, for a copy in another directory, where relative paths would be invalid."""
        config = self.config | {
            "training": self.config["training"] | {"pretrained": paths.strip_directory(self.pretrained)}
        }
        return copy.replace(
            self, config=config, data=posixpath.basename(self.data), shards=summarize_manifest(self.shards)
        )


def summarize_manifest(shards: Manifest) -> Manifest:
    """Returns the manifest that a job stores: without file checksums, and with paths reduced to base names."""
    inputs = tuple(copy.replace(summary, path=posixpath.basename(summary.path)) for summary in shards.inputs)
    return copy.replace(shards, files={}, inputs=inputs, pretrained=paths.strip_directory(shards.pretrained))
