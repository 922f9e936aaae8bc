"""The layout of an export: `DIR/<version>/saved_model.pb`, as TF Serving expects, with metadata and a model card."""

from typing import Any, Self

import msgspec

from schemas.formats import versioned
from schemas.formats.job import JobMetadata
from schemas.formats.manifest import Manifest
from schemas.formats.trainer_state import ValidationResult
from schemas.support import storage
from schemas.support.errors import UserError

FORMAT_VERSION = 3
GRAPH_FILE = "saved_model.pb"
METADATA_FILE = "assets.extra/glimpse.json"
CARD_FILE = "README.md"

# A glimpse model encodes the response prefix again for each glimpse, so scoring takes quadratic time.
MAX_SCORED_TOKENS = 512


class PretrainedMetadata(msgspec.Struct, frozen=True):
    """Identifies a pretrained model that no job has fine-tuned."""

    name: str  # the Hub id, or the base name of the directory
    revision: str  # the Hub commit hash; "" for a directory
    preprocessing: Manifest  # Only its tokenization and truncation settings apply.


class ExportMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of METADATA_FILE. Format 1 has only the fields without defaults."""

    format_version: int = FORMAT_VERSION
    preset: str
    step: int
    language: str
    decoding: dict[str, Any]
    parameters: int | None = None
    max_scored_tokens: int = MAX_SCORED_TOKENS
    random_prompts: int | None = None  # the pool size; None if the generation settings are fixed in the graph
    takes_system: bool = False
    model_type: str | None = None  # of the pretrained model
    context_length: int = 0  # of a chat model, for a prompt and its response; 0 if the shards' limits apply instead
    cache_bytes_per_token: int = 0  # of a chat model's KV cache
    template_date: str = ""  # the fixed ISO date in the prompt, if the chat template states the current date
    validation: ValidationResult | None = None  # for the exported weights
    job: JobMetadata | None = None
    pretrained: PretrainedMetadata | None = None  # set instead of `job`
    libraries: dict[str, str] = {}  # versions at export time; `job.libraries` has those at training time
    files: dict[str, int] = {}  # the size in bytes of each SavedModel file

    @classmethod
    def read(cls, version_directory: str) -> Self:
        path = storage.join(version_directory, METADATA_FILE)
        if not storage.exists(path):
            raise UserError(
                f"{version_directory} has no {METADATA_FILE}: pass a complete output directory of trainer.export"
            )
        return versioned.decode_json(storage.read_bytes(path), cls, path, FORMAT_VERSION, hint="export the model again")

    @property
    def preprocessing_config(self) -> Manifest | None:
        """The tokenization and truncation settings, which format 1 does not record."""
        if self.pretrained:
            return self.pretrained.preprocessing
        return self.job.shards if self.job else None


def list_versions(directory: str) -> list[int]:
    return sorted(int(name) for name in storage.list_directory(directory) if name.isdecimal())


def find_latest_version(directory: str) -> str | None:
    """Returns the newest complete version directory in `directory`, or `directory` if it is itself one."""
    directory = storage.to_absolute(directory)
    paths = [directory, *(storage.join(directory, str(version)) for version in reversed(list_versions(directory)))]
    complete_path = next((path for path in paths if storage.exists(storage.join(path, GRAPH_FILE))), None)
    # A local version is published atomically. In an object store, an incomplete one may still be uploading.
    if (
        len(paths) > 1
        and complete_path not in paths[:2]
        and storage.is_local(directory)
        and storage.list_directory(paths[1])
    ):
        raise UserError(f"{paths[1]} has no {GRAPH_FILE}: copy the export again, or pass a complete version directory")
    return complete_path


def get_file_sizes(version_directory: str) -> dict[str, int]:
    """Returns the size in bytes of each SavedModel file, keyed by its relative path."""
    return {
        name: size
        for path, size in sorted(storage.list_files(version_directory).items())
        if (name := path[len(version_directory) + 1 :]) not in (METADATA_FILE, CARD_FILE)
    }
