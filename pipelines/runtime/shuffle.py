"""Groups the rows of Arrow tables by a hash column.

A stage partitions each table into blocks, one per bucket, and `GroupByBucket` passes them through Beam's GroupByKey.
On a cluster a block contains its rows, which therefore use the runner's own shuffle. If the runner would keep them all
in memory, the rows are spilled to a file, and a block contains only their location.

There are no hot keys, because a bucket has many hashes. A bucket that is still too large is repartitioned while it is
compressed, and processed one part at a time. Every runner produces the same buckets.
"""

import dataclasses
import math
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self, override

import apache_beam as beam
import numpy as np
import pyarrow as pa

from pipelines.runtime.job import Job
from schemas.support import storage

HASH_COLUMN = "hash"  # The unsigned integer column that every shuffled table has.
MAX_BUCKET_BYTES = 64 << 20

_MAX_BUCKETS = 1 << 14  # With more, a block of the largest chunk would be mostly header.
_TARGET_BLOCK_BYTES = 16 << 10
_CHUNK_BYTES_RANGE = (16 << 20, 128 << 20)
_INPUT_BYTES_PER_BUCKET = (4 << 20, 32 << 20)  # Small inputs get small buckets, to keep several workers busy.
_SPILL_FAN_OUT = 256  # The local runner keeps every block in memory, so more buckets than this take two passes.


def compute_bucket_count(input_bytes: int, target_count: int = 64) -> int:
    """Uses small buckets up to `target_count`, and large ones beyond it.

    The result depends only on the input's size on disk, so any number of workers writes the same files.
    """
    small_bucket_count, large_bucket_count = (math.ceil(input_bytes / size) for size in _INPUT_BYTES_PER_BUCKET)
    return max(1, min(small_bucket_count, target_count), large_bucket_count)


class SpillLocation(NamedTuple):
    path: str
    offset: int
    size: int


class ShuffleBlock(NamedTuple):
    """The rows of one table that belong to one bucket."""

    shuffle_name: str
    bucket_index: int
    table_id: tuple[int, ...]
    table_bytes: int
    content: bytes | SpillLocation

    def read_table(self) -> pa.Table:
        content = storage.read_range(*self.content) if isinstance(self.content, SpillLocation) else self.content
        return pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


@dataclasses.dataclass(frozen=True)
class Bucket:
    """All the rows of a set of hashes: at most about MAX_BUCKET_BYTES, unless a single hash has more."""

    index: int  # Unique, but not consecutive.
    blocks: tuple[ShuffleBlock, ...]

    @property
    def table_bytes(self) -> int:
        return sum(block.table_bytes for block in self.blocks)

    def read_table(self) -> pa.Table:
        """Returns the rows ordered by `table_id`, and then by their index in that table."""
        return pa.concat_tables(map(ShuffleBlock.read_table, self.blocks))


@dataclasses.dataclass(frozen=True)
class Shuffle:
    name: str
    bucket_count: int
    spill_directory: str | None

    @classmethod
    def from_job(cls, job: Job, name: str, bucket_count: int) -> Self:
        return cls(name, min(bucket_count, _MAX_BUCKETS), job.temp_directory if job.must_spill(bucket_count) else None)

    @property
    def chunk_bytes(self) -> int:
        """The number of bytes that a stage should buffer before it calls `partition`."""
        return int(np.clip(self.bucket_count * _TARGET_BLOCK_BYTES, *_CHUNK_BYTES_RANGE))

    def partition(self, table: pa.Table, table_id: tuple[int, ...]) -> list[ShuffleBlock]:
        """`table_id`, such as (task index, chunk index), must be unique to the table and stable across retries.

        It orders a bucket's rows, and deduplicates the blocks of a retried task.
        """
        indices = table[HASH_COLUMN].to_numpy() % self.bucket_count
        return self._create_blocks(table, indices % _SPILL_FAN_OUT if self.spill_directory else indices, table_id)

    def repartition(self, max_bytes: int, bucket: Bucket) -> Iterator[Bucket]:
        """Runs the second pass of a spilled shuffle, if any, and splits the buckets that exceed `max_bytes`."""
        needs_second_pass = self.spill_directory and self.bucket_count > _SPILL_FAN_OUT
        for part in self._split(bucket, self.bucket_count, max_bytes) if needs_second_pass else [bucket]:
            split_count = math.ceil(part.table_bytes / max_bytes)
            yield from self._split(part, self.bucket_count * split_count, max_bytes) if split_count > 1 else [part]

    def _split(self, bucket: Bucket, modulus: int, chunk_bytes: int) -> list[Bucket]:
        blocks_by_bucket: dict[int, list[ShuffleBlock]] = {}
        chunks = concatenate_into_chunks(map(ShuffleBlock.read_table, bucket.blocks), chunk_bytes)
        for chunk_index, chunk in enumerate(chunks):
            for block in self._create_blocks(chunk, chunk[HASH_COLUMN].to_numpy() % modulus, (chunk_index,)):
                blocks_by_bucket.setdefault(block.bucket_index, []).append(block)
        return [Bucket(index, tuple(blocks)) for index, blocks in blocks_by_bucket.items()]

    def _create_blocks(
        self, table: pa.Table, bucket_indices: np.ndarray, table_id: tuple[int, ...]
    ) -> list[ShuffleBlock]:
        row_order = np.argsort(bucket_indices, kind="stable")
        unique_indices, start_offsets = np.unique(bucket_indices[row_order], return_index=True)
        subtables = (table.take(row_indices) for row_indices in np.split(row_order, start_offsets[1:]))
        blocks = (
            ShuffleBlock(self.name, index, table_id, subtable.nbytes, _serialize_table(subtable))
            for index, subtable in zip(unique_indices.tolist(), subtables, strict=False)
        )
        return list(_spill_blocks(blocks, self.spill_directory) if self.spill_directory else blocks)


class GroupByBucket(beam.PTransform):
    """Selects one shuffle's blocks from a stage's results, and groups them into Buckets."""

    def __init__(self, job: Job, shuffle: Shuffle) -> None:
        super().__init__(f"Group by {shuffle.name}")
        self._shuffle_name = shuffle.name
        self._repartition = job.map("Split large buckets", shuffle.repartition, MAX_BUCKET_BYTES)

    @override
    def expand(self, results: beam.PCollection) -> beam.PCollection:
        return (
            results
            | "Key by bucket" >> beam.FlatMap(_key_by_bucket, self._shuffle_name).with_output_types(tuple[int, Any])
            | beam.GroupByKey()
            | "Sort blocks" >> beam.MapTuple(_create_bucket)
            | self._repartition
        )


def concatenate_into_chunks(tables: Iterable[pa.Table], chunk_bytes: int) -> Iterator[pa.Table]:
    """Concatenates tables into chunks of at least `chunk_bytes`. The last chunk may be smaller."""
    buffer: list[pa.Table] = []
    buffered_bytes = 0
    for table in tables:
        buffer.append(table)
        buffered_bytes += table.nbytes
        if buffered_bytes >= chunk_bytes:
            yield pa.concat_tables(buffer).combine_chunks()
            buffer, buffered_bytes = [], 0
    if buffer:
        yield pa.concat_tables(buffer).combine_chunks()


def _key_by_bucket(result: Any, shuffle_name: str) -> Iterator[tuple[int, Any]]:
    if isinstance(result, ShuffleBlock) and result.shuffle_name == shuffle_name:
        yield result.bucket_index, result


def _create_bucket(index: int, blocks: Iterable[Any]) -> Bucket:
    blocks_by_table = {block.table_id: block for block in blocks}
    return Bucket(index, tuple(blocks_by_table[table_id] for table_id in sorted(blocks_by_table)))


def _serialize_table(table: pa.Table) -> bytes:
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()


def _spill_blocks(blocks: Iterable[Any], directory: str) -> Iterator[ShuffleBlock]:
    path, offset = storage.join(directory, f"{uuid.uuid4().hex}.arrow"), 0
    with storage.create_file(path) as file:
        for block in blocks:
            file.write(block.content)
            yield block._replace(content=SpillLocation(path, offset, len(block.content)))
            offset += len(block.content)
