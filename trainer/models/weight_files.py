"""Reads the safetensors files of a pretrained model, one tensor at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes  # noqa: F401  # Importing it registers bfloat16 with NumPy.
import msgspec
import numpy as np
import safetensors

from schemas.support.errors import UserError
from schemas.text.hub import MissingFileError, ModelRepository

WEIGHTS_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"


class _SafetensorsIndex(msgspec.Struct):
    weight_map: dict[str, str]


class WeightFiles:
    def __init__(self, repository: ModelRepository) -> None:
        self._main_path, paths = _find_weight_files(repository)
        with self.convert_errors():
            # With the default backend, mmap, every tensor that was read would stay in resident memory.
            files = [safetensors.safe_open(path, "numpy", backend="pread") for path in paths]
        self._files_by_name = {name: file for file in files for name in file.keys()}  # noqa: SIM118

    def __contains__(self, name: str) -> bool:
        return name in self._files_by_name

    def read_tensor(self, name: str) -> np.ndarray:
        if name not in self:
            raise ValueError(f"it has no tensor {name}")
        return self._files_by_name[name].get_tensor(name)

    def are_distinct(self, first_name: str, second_name: str) -> bool:
        """Whether both tensors exist, and their values differ."""
        if first_name not in self or second_name not in self:
            return False
        with self.convert_errors():
            return not np.array_equal(self.read_tensor(first_name), self.read_tensor(second_name))

    @contextlib.contextmanager
    def convert_errors(self) -> Iterator[None]:
        """Reports a read error, or a tensor with an unexpected shape, as a UserError."""
        try:
            yield
        except (safetensors.SafetensorError, ValueError, IndexError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(
                f"{self._main_path} is corrupt or does not match its config.json ({cause}): download it again"
            ) from None


def _find_weight_files(repository: ModelRepository) -> tuple[Path, list[Path]]:
    """Returns the path of WEIGHTS_FILE, or of INDEX_FILE for sharded weights, and the paths of the tensor files."""
    try:
        path = repository.fetch_file(WEIGHTS_FILE)
    except MissingFileError as single_file_error:
        try:
            weight_map = repository.read_json(INDEX_FILE, _SafetensorsIndex, "sharded weights").weight_map
        except MissingFileError:
            raise single_file_error from None
        return repository.fetch_file(INDEX_FILE), list(map(repository.fetch_file, sorted(set(weight_map.values()))))
    return path, [path]
