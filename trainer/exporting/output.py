"""Publishes the files of an export, so that no reader sees an incomplete one."""

import json
import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.publishing import publish_directory

type FileWriter = Callable[[str], None]  # takes a local path; for content that is too large to hold in memory twice
type FileContent = bytes | dict[str, Any] | FileWriter  # A dict is written as JSON.


def publish_files(output_directory: str, files: Mapping[str, FileContent], success_file: str) -> None:
    """Writes `files` by name, with `success_file` last. Only an interrupted export of the same files is overwritten."""
    files = dict(files)
    success_content = _encode_content(files.pop(success_file))
    with publish_directory(output_directory, success_file) as output:
        existing_names = set(output.list_files())
        is_interrupted_export = next(iter(files)) in existing_names and existing_names <= files.keys()
        if existing_names and not is_interrupted_export:
            raise UserError(f"{output_directory} already contains {min(existing_names)}: use a new or empty directory")
        output.begin()
        staged_paths = {}
        for name, content in files.items():
            if callable(content):
                staged_paths[name] = output.create_staged_path()
                publish_file(staged_paths[name], content)
            else:
                staged_paths[name] = output.stage(_encode_content(content))
        output.commit(staged_paths, success_content)


def publish_file(path: str, write_file: FileWriter) -> None:
    """Creates the file at `path` atomically. `path` can be in an object store."""
    path = storage.to_absolute(path)
    parent_directory = posixpath.dirname(path) if storage.is_local(path) else None
    if parent_directory:
        os.makedirs(parent_directory, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=parent_directory) as temp_directory:
        temp_path = os.path.join(temp_directory, "file")
        write_file(temp_path)
        # safetensors makes its files private, whereas the other files of an export follow the umask.
        Path(reference_path := os.path.join(temp_directory, "reference")).touch()
        shutil.copymode(reference_path, temp_path)
        if parent_directory:
            storage.sync_file(temp_path)
            storage.move_files([temp_path], [path])
        else:
            storage.copy_file(temp_path, path)


def _encode_content(content: FileContent) -> bytes:
    return content if isinstance(content, bytes) else json.dumps(content, indent=2).encode()
