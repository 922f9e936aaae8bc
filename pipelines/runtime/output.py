"""The output directory of a pipeline, in which a new run replaces the files of the previous run and no others."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Self, cast, override

from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.publishing import OutputTransaction, publish_directory


class OutputDirectory(OutputTransaction):
    """Records each run's file names in a file manifest. A file that is not listed is never deleted or overwritten."""

    @classmethod
    @contextlib.contextmanager
    def acquire(
        cls, path: str, *, success_file: str, is_output_name: Callable[[str], object], overwrite: bool
    ) -> Iterator[Self]:
        """Locks the directory, and checks that a run may write to it.

        `is_output_name` returns whether this type of job could write a file with the given name.
        """
        with publish_directory(path, success_file, cls) as publication:
            output = cast(Self, publication)
            names = set(output.list_files())
            unlisted_names = names - output._read_file_manifest()
            if conflicts := [name for name in unlisted_names if name == success_file or is_output_name(name)]:
                raise UserError(
                    f"--output {path} contains {min(conflicts)}, which {output._file_manifest} does not list as output "
                    "of a previous run and which would mix with the new output; move it or specify another directory"
                )
            if success_file in names and not overwrite:
                raise UserError(f"--output {path} contains a previous run's output; pass --overwrite to replace it")
            yield output

    def list_previous_outputs(self) -> set[str]:
        """Returns the paths of the previous run's files, which a job must not read as input."""
        return {self.get_path(name) for name in {*self._read_file_manifest(), self._file_manifest}}

    @override
    def _replace_files(self, moves: Mapping[str, str], names: set[str]) -> None:
        previous_names = self._read_file_manifest()
        self._write_file_manifest(previous_names | names)  # After a crash, files of both runs may exist.
        super()._replace_files(moves, names)
        storage.delete_files([self.get_path(name) for name in sorted(previous_names - names)])
        self._write_file_manifest(names)

    @property
    def _file_manifest(self) -> str:
        return f"_{posixpath.splitext(self.success_file)[0].lstrip('_')}.files"

    def _read_file_manifest(self) -> set[str]:
        """Ignores entries that point outside the directory."""
        path = self.get_path(self._file_manifest)
        names = storage.read_bytes(path).decode().splitlines() if storage.exists(path) else []
        return {name for name in names if name == posixpath.basename(name) and name.strip(".")}

    def _write_file_manifest(self, names: set[str]) -> None:
        self._write_file(self._file_manifest, "".join(f"{name}\n" for name in sorted(names)).encode())
