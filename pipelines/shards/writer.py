"""Writes the shuffled records, and then the manifest that marks the output directory as complete."""

import copy
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from typing import override

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.runtime.job import TaskResult
from pipelines.runtime.output import OutputDirectory
from pipelines.runtime.shuffle import HASH_COLUMN, Bucket
from pipelines.shards import tree_records
from pipelines.shards.layout import ShardLayout
from pipelines.shards.stats import ShardStats
from schemas.formats.manifest import CHECKSUM_PREFIX_BYTES, FileChecksum, Manifest, SplitCounts
from schemas.formats.pair import SPLITS
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text import vocabulary


@dataclasses.dataclass(frozen=True)
class StagedFile(TaskResult):
    index: int
    path: str
    sha256: bytes
    checksum: FileChecksum

    @override
    def get_metrics(self) -> dict[str, int]:
        return {"files_written": 1, "bytes_written": self.checksum.size}


def write_files(
    output: OutputDirectory, layout: ShardLayout, header_end_id: int, bucket: Bucket
) -> Iterator[StagedFile | ShardStats]:
    """Sorts and stages each file in `bucket`, whose columns are the hash (the file index), `key` and `content`."""
    records, stats = bucket.read_table(), ShardStats()
    for file_index in pc.unique(records[HASH_COLUMN]).to_pylist():
        rows = records.filter(pc.field(HASH_COLUMN) == file_index)
        if layout.get_record_type(file_index) == "trees":
            rows = tree_records.merge_examples(rows, header_end_id, stats)
        rows = rows.sort_by([("key", "ascending"), ("content", "ascending")])
        path, sha256, size, prefix = output.create_staged_path(), hashlib.sha256(), 0, b""
        with storage.create_file(path) as file:
            for chunk in rows["content"].chunks:
                content = _concat_values(chunk)
                file.write(content)
                sha256.update(content)
                prefix += content[: CHECKSUM_PREFIX_BYTES - len(prefix)]
                size += len(content)
        yield StagedFile(file_index, path, sha256.digest(), FileChecksum.from_prefix(size, prefix))
    yield stats


def commit_output(
    output: OutputDirectory,
    layout: ShardLayout,
    partial_manifest: Manifest,
    staged_vocabulary_path: str,
    results: Iterable[StagedFile | ShardStats],
) -> None:
    """Completes `partial_manifest` from the job's `results`, and publishes the staged files."""
    stats, files = ShardStats(), {}
    for result in results:
        if isinstance(result, ShardStats):
            stats += result
        else:
            files[result.index] = result

    names = layout.file_names
    fingerprint = hashlib.sha256(partial_manifest.vocabulary_hash.encode())
    for index in sorted(files):
        fingerprint.update(names[index].encode() + files[index].sha256)
    counts = {split: SplitCounts(**stats.get_split_counts(index)) for index, split in enumerate(SPLITS)}
    manifest = copy.replace(
        partial_manifest,
        max_prompt_tokens=stats.get_required_limit("max_prompt_tokens", partial_manifest.max_prompt_tokens),
        max_response_tokens=stats.get_required_limit("max_response_tokens", partial_manifest.max_response_tokens),
        has_system_prompts=bool(partial_manifest.system or counts["train"].system_prompts),
        counts=counts,
        fingerprint=fingerprint.hexdigest(),
        drops=dict(sorted(stats.drops.items())),
        unknown_characters=dict(sorted(stats.unknown_characters.items(), key=lambda item: (-item[1], item[0]))),
        inputs=tuple(
            msgspec.structs.replace(summary, **stats.get_input_counts(index))
            for index, summary in enumerate(partial_manifest.inputs)
        ),
        files={
            name: files[index].checksum if index in files else FileChecksum.from_prefix(0, b"")
            for index, name in enumerate(names)
        },
    )
    if not manifest.counts["train"].pairs:
        reasons = ", ".join(f"{count:,} for {reason}" for reason, count in manifest.drops.items())
        raise UserError(f"every training pair was dropped ({reasons}); increase the corresponding limit or weight")

    staged_paths = {
        name: files[index].path if index in files else output.stage(b"") for index, name in enumerate(names)
    }
    output.commit(staged_paths | {vocabulary.FILE_NAME: staged_vocabulary_path}, manifest.to_json())


def _concat_values(values: pa.LargeBinaryArray) -> memoryview:
    single_list = pa.LargeListArray.from_arrays([0, len(values)], values)
    return memoryview(pc.binary_join(single_list, pa.scalar(b"", pa.large_binary()))[0].as_buffer())
