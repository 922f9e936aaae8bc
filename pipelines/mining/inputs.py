"""Expands --input into files, and groups the files into read tasks."""

import dataclasses
import glob
import posixpath
import re
from collections.abc import Container, Sequence

from pipelines.sources.base import BaseSource
from pipelines.sources.files import InputFile, is_hidden
from schemas.support import storage
from schemas.support.errors import UserError

_TASK_BYTES = 2 << 20  # Small files are read in groups of about this size.


@dataclasses.dataclass
class ReadTask:
    index: int
    files: list[InputFile]


def find_files(
    source: BaseSource, patterns: Sequence[str], ignored_paths: Container[str]
) -> tuple[list[InputFile], list[str]]:
    """Returns the distinct files to read, sorted by path, and the paths that the source does not accept."""
    selected: dict[str, InputFile] = {}
    all_paths: set[str] = set()
    for pattern in patterns:
        path = storage.to_absolute(pattern)
        is_explicit_file = storage.is_file(path)
        sizes = storage.match_files(glob.escape(path)) if is_explicit_file else _expand_path(path)
        sizes = {file_path: size for file_path, size in sizes.items() if file_path not in ignored_paths}
        files = [InputFile(file_path, size, storage.open_file) for file_path, size in sizes.items()]
        if not files:
            raise UserError(f"--input {pattern} matches no file")
        accepted = {file.path: file for file in files if is_explicit_file or source.claims(file)}
        if not accepted:
            raise UserError(f"--input {pattern} has no {source.expects}, only files such as {min(sizes)}")
        selected |= accepted
        all_paths.update(sizes)
    return [selected[path] for path in sorted(selected)], sorted(all_paths - selected.keys())


def plan_tasks(source: BaseSource, files: Sequence[InputFile]) -> list[ReadTask]:
    """Groups small files into one task, and creates a task for each split of a splittable file."""
    tasks: list[ReadTask] = []
    task_bytes = _TASK_BYTES
    for file in files:
        split_count = source.parts(file)
        for split_index in range(split_count):
            if split_count > 1 or task_bytes + file.size >= _TASK_BYTES:
                tasks.append(ReadTask(len(tasks), []))
                task_bytes = 0
            tasks[-1].files.append(dataclasses.replace(file, part=split_index, parts=split_count))
            task_bytes += file.size
    return tasks


def _expand_path(path: str) -> dict[str, int]:
    """Returns file sizes by path, for a directory or else a glob. Excludes hidden files."""
    root, sizes = path, storage.list_files(path)
    if not sizes and (wildcard := re.search(r"[*?\[]", path)):
        root = posixpath.dirname(path[: wildcard.start()])
        patterns = {path, path.replace("/**/", "/"), storage.join(path, "**")}  # `**` also matches no directory.
        sizes = {file_path: size for pattern in patterns for file_path, size in storage.match_files(pattern).items()}
    return {file_path: size for file_path, size in sizes.items() if not is_hidden(file_path[len(root) :])}
