"""Writes an output directory so that no reader mistakes a partial result for a complete one.

Example:
    with publish_directory(path, success_file="config.json") as output:
        ...  # Validate `output.list_files()`.
        output.begin()
        output.commit({"model.safetensors": output.stage(weights)}, success_content=config)
"""

import contextlib
import dataclasses
import os
import re
import uuid
from collections.abc import Iterator, Mapping

from schemas.support import storage
from schemas.support.directory_lock import LEASE_DIRECTORY, LOCK_FILE, lock_directory
from schemas.support.errors import UserError, convert_file_errors

_STAGING_NAME = re.compile(r"_staging-[0-9a-f]{32}")


@dataclasses.dataclass
class OutputTransaction:
    """One run's transaction on the directory at `path`. It is picklable, so remote workers can stage and commit."""

    path: str
    success_file: str  # Written last, so that its presence marks the output as complete.
    run_id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    is_detached: bool = False  # Set if workers outlive this process, as on Dataflow, and still need the staged files.

    @property
    def staging_directory(self) -> str:
        return self.get_path(f"_staging-{self.run_id}")

    def get_path(self, name: str) -> str:
        return storage.join(self.path, name)

    def list_files(self) -> list[str]:
        """Returns the relative paths of the directory's files, except lock files and staged files."""
        names = [path[len(self.path) + 1 :] for path in storage.list_files(self.path)]
        return [name for name in names if not _is_internal(name.partition("/")[0])]

    def begin(self) -> None:
        """Deletes the staging directories of other runs, and creates this run's.

        That cleans up after a crash, and revokes the commit token of a detached run. Call it only after validating
        the arguments, so that a mistyped command does not abort such a run.
        """
        for name in filter(_STAGING_NAME.fullmatch, storage.list_directory(self.path)):
            storage.delete_directory(self.get_path(name))
        storage.write_bytes(self._commit_token, b"")

    def create_staged_path(self) -> str:
        """Returns a unique path, so that two attempts of a retried task never write to the same file."""
        return storage.join(self.staging_directory, uuid.uuid4().hex)

    def stage(self, content: bytes) -> str:
        """Writes `content` to the staging directory, and returns its path."""
        storage.write_bytes(path := self.create_staged_path(), content)
        storage.sync_file(path)
        return path

    def commit(self, staged_paths: Mapping[str, str], success_content: bytes) -> None:
        """Moves the files in {name: staged path} into the directory, and then writes the success file.

        It is idempotent, so a runner can retry it after an interruption.
        """
        existing_paths = storage.list_files(self.staging_directory)
        moves = {path: self.get_path(name) for name, path in staged_paths.items() if path in existing_paths}
        start_marker = storage.join(self.staging_directory, "commit_begun")
        is_intact = len(moves) == len(staged_paths) or start_marker in existing_paths
        if not is_intact or self._commit_token not in existing_paths:
            raise self._create_takeover_error()
        storage.write_bytes(start_marker, b"")
        self._replace_files(moves, {*staged_paths, self.success_file})
        self._write_file(self.success_file, success_content)

    def commit_subdirectory(self, name: str, local_directory: str) -> None:
        """Publishes `local_directory`, which contains the success file, as the new subdirectory `name`."""
        if not storage.exists(self._commit_token):
            raise self._create_takeover_error()
        if storage.is_local(self.path):
            os.rename(local_directory, self.get_path(name))
            return
        # An object store cannot rename a directory atomically.
        for path in sorted(storage.list_files(local_directory), key=f"{local_directory}/{self.success_file}".__eq__):
            storage.copy_file(path, self.get_path(name) + path.removeprefix(local_directory))

    @property
    def _commit_token(self) -> str:
        return storage.join(self.staging_directory, "may_commit")

    def _replace_files(self, moves: Mapping[str, str], names: set[str]) -> None:
        """Performs the {source: destination} moves. `names` lists all of this run's files, moved already or not."""
        storage.delete_files([self.get_path(self.success_file)])
        storage.move_files(list(moves), list(moves.values()))

    def _write_file(self, name: str, content: bytes) -> None:
        storage.move_files([self.stage(content)], [self.get_path(name)])

    def _create_takeover_error(self) -> UserError:
        return UserError(f"another job has taken over {self.path}, so this job wrote nothing")


@contextlib.contextmanager
def publish_directory(
    path: str, success_file: str, cls: type[OutputTransaction] = OutputTransaction
) -> Iterator[OutputTransaction]:
    """Locks the directory and yields a transaction on it. On exit, deletes the staged files that remain."""
    transaction = cls(storage.to_absolute(path), success_file)
    with convert_file_errors(path), lock_directory(path):
        try:
            yield transaction
        finally:
            if not transaction.is_detached:
                storage.delete_directory(transaction.staging_directory)


def _is_internal(name: str) -> bool:
    return name in (LOCK_FILE, LEASE_DIRECTORY) or bool(_STAGING_NAME.fullmatch(name))
