"""Resolves --input to pair directories, checks that each is complete, and reads their text."""

import contextlib
import dataclasses
import io
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from schemas.formats import manifest, pair
from schemas.messages import ASSISTANT, Message, convert_pair, format_prompt
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text import conversation

_MAX_BUFFERED_BYTES = 256 << 20
_REQUIRED_COLUMNS = ("prompt", "response")


class PairFile(NamedTuple):
    path: str
    size: int
    split: str
    checksum: pair.Checksum | None


@dataclasses.dataclass(frozen=True)
class PairDirectory:
    """The output of one completed mining job."""

    path: str
    report: pair.Report
    files: tuple[PairFile, ...]
    weight: float = 1.0
    pattern_index: int = 0  # of the --input value that matched it

    @classmethod
    def open(cls, path: str, weight: float = 1.0, pattern_index: int = 0) -> Self:
        path = storage.to_absolute(path)
        file_sizes = storage.list_files(path)
        report_path = storage.join(path, pair.REPORT_FILE)
        if report_path not in file_sizes:
            raise UserError(_explain_invalid_input(path, [file_path[len(path) + 1 :] for file_path in file_sizes]))
        report = pair.Report.from_json(storage.read_bytes(report_path), report_path)
        files = []
        for name in report.files:
            file_path, split = storage.join(path, name), pair.parse_split(name)
            if file_path not in file_sizes or not split:
                raise UserError(
                    f"{file_path} is listed in {pair.REPORT_FILE} but is missing; copy or mine the pairs again"
                )
            files.append(PairFile(file_path, file_sizes[file_path], split, report.checksums.get(name)))
        return cls(path, report, tuple(files), weight, pattern_index)

    @property
    def is_curated(self) -> bool:
        return self.report.curated or self.report.source == manifest.CURATED_SOURCE

    def get_files(self, split: str) -> list[PairFile]:
        return [file for file in self.files if file.split == split]


def open_directories(patterns: Sequence[str], weights: Sequence[float] = ()) -> list[PairDirectory]:
    """Returns each matching directory once, in the order of `patterns`. A glob's weight applies to all its matches."""
    if weights and len(weights) != len(patterns):
        raise UserError(f"--weights needs one value per --input: expected {len(patterns)}, got {len(weights)}")
    directories: dict[str, PairDirectory] = {}
    for pattern_index, (pattern, weight) in enumerate(zip(patterns, weights or [1.0] * len(patterns), strict=True)):
        for path in _expand_glob(storage.to_absolute(pattern)):
            if path in directories and directories[path].weight != weight:
                raise UserError(f"--input includes {path} twice, with different --weights; list it once")
            directories[path] = PairDirectory.open(path, weight, pattern_index)
    return list(directories.values())


def read_text(file: PairFile, history: int = 0, is_chat_model: bool = False) -> Iterator[pa.Table]:
    """Yields batches with the string columns `prompt`, `response`, `history`, `system` and `conversation_id`.

    The `history` column contains up to `history` earlier turns, such that `history + prompt` is a
    `schemas.text.conversation`. Only if `is_chat_model` are consecutive turns of one role merged. The ids are read
    only for a chat model or with history.
    """
    text_columns = [*_REQUIRED_COLUMNS, "system", "conversation_id"]
    history_columns = ["history", "speakers", "accepted"] if is_chat_model else ["history"]
    read_columns = [name for name in text_columns if is_chat_model or history or name != "conversation_id"]
    with open_parquet(file) as parquet:
        if missing_columns := [name for name in _REQUIRED_COLUMNS if name not in parquet.schema_arrow.names]:
            raise UserError(f"{file.path} has no column {missing_columns[0]}; mine the pairs again")
        for batch in parquet.iter_batches(
            8192, columns=read_columns + history_columns if history else read_columns, use_threads=False
        ):
            if history:
                rows = pair.upgrade_schema(batch, history_columns).to_pylist()
                histories = pa.array([_format_history(row, history) for row in rows], pa.string())
            else:
                histories = pa.repeat("", len(batch))
            texts = pair.upgrade_schema(batch, text_columns)
            yield pa.table({name: texts[name].fill_null("") for name in text_columns} | {"history": histories})


def _format_history(row: dict[str, Any], max_turns: int) -> str:
    """Returns the text that precedes the prompt, which is the conversation that an empty prompt would give."""
    turns, speakers = row["history"] or [], row.get("speakers") or []
    if len(speakers) == len(turns) + 2 and all(turns):  # An edited file can have nulls, or too few speakers.
        *context, response = convert_pair(
            row | {"history": turns[-max_turns:], "prompt": "", "response": "", "speakers": speakers[-max_turns - 2 :]}
        )
        # A record's prompt is always the user's. Where the speakers say otherwise, the turns are left unmerged.
        if response == Message(ASSISTANT, ""):
            return format_prompt(context)
    return conversation.join_turns([*filter(None, turns[-max_turns:]), ""])


@contextlib.contextmanager
def open_parquet(file: PairFile) -> Iterator[pq.ParquetFile]:
    # Verifying the checksum and reading the columns take one pass each, so a remote file is buffered if it fits.
    is_buffered = file.checksum and not storage.is_local(file.path) and file.size <= _MAX_BUFFERED_BYTES
    stream = io.BytesIO(storage.read_bytes(file.path)) if is_buffered else storage.open_file(file.path)
    with stream, pair.open_verified(stream, file.path, file.checksum) as parquet:
        yield parquet


def _expand_glob(pattern: str) -> list[str]:
    if not re.search(r"[*?\[]", pattern) or storage.list_files(pattern):
        return [pattern]
    # Incomplete directories match too, so that they raise an error instead of being silently skipped.
    matches = [
        path for name in (pair.REPORT_FILE, "*.parquet") for path in storage.match_files(storage.join(pattern, name))
    ]
    matches += [posixpath.dirname(path) for path in storage.match_files(storage.join(pattern, "_staging-*", "*"))]
    if not matches:
        raise UserError(f"--input {pattern} matches no pair directory")
    return sorted({posixpath.dirname(path) for path in matches})


def _explain_invalid_input(path: str, file_names: Sequence[str]) -> str:
    if storage.is_file(path):
        return f"{path} is a file; pass the output directory of a mining command, such as pipelines.reddit_pairs"
    if not file_names:
        return f"{path} is empty or does not exist; pass a pair directory"
    if manifest.FILE_NAME in file_names:
        return f"{path} contains shards; pass the pair directories that they were built from"
    if any(pair.parse_split(name) or name.startswith("_staging-") for name in file_names):
        return f"{path} is incomplete (it has no {pair.REPORT_FILE}); wait for its mining job, or rerun it"
    if reports := [name for name in file_names if posixpath.basename(name) == pair.REPORT_FILE]:
        subdirectory = storage.join(path, min(map(posixpath.dirname, reports)))
        return f"{path} is not a pair directory, but {subdirectory} is; pass each one, or use a glob"
    return (
        f"{path} is not a pair directory (it has no {pair.REPORT_FILE}); "
        "mine it first, for example with pipelines.reddit_pairs"
    )
