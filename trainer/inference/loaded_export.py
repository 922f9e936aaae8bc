"""Loads one version of a SavedModel export, which `schemas.formats.export` describes."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import tensorflow as tf
from google.protobuf.message import DecodeError

from schemas.formats.export import ExportMetadata, get_file_sizes
from schemas.support import storage
from schemas.support.errors import UserError

_CORRUPTION_HINT = "copy the export again, or export the job again"


@dataclasses.dataclass(frozen=True)
class LoadedExport:
    path: str
    metadata: ExportMetadata
    module: Any  # Retained because its signatures hold only weak references to its variables.

    @classmethod
    def open(cls, path: str) -> Self:
        metadata, actual_sizes = ExportMetadata.read(path), get_file_sizes(path)
        for name, expected_size in metadata.files.items():
            if actual_sizes.get(name) != expected_size:
                problem = "is truncated or modified" if name in actual_sizes else "is missing"
                raise UserError(f"{storage.join(path, name)} {problem}: {_CORRUPTION_HINT}")
        try:
            return cls(path, metadata, tf.saved_model.load(path))
        except (tf.errors.OpError, DecodeError, OSError, IndexError, RuntimeError, ValueError):  # Varies by file.
            raise UserError(f"{path} is corrupt or incomplete: {_CORRUPTION_HINT}") from None

    @property
    def signatures(self) -> Mapping[str, Callable[..., Any]]:
        return self.module.signatures

    def get_step_functions(self, method: str) -> Mapping[str, Callable[..., Any]]:
        return self.module.rounds[method]

    def save(self, directory: str) -> None:
        for name in get_file_sizes(self.path):
            storage.copy_file(storage.join(self.path, name), storage.join(directory, name))
