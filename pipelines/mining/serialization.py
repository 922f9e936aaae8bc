"""Converts a source's records to Arrow tables for the shuffle, and back. Each row has a hash of its key."""

import itertools
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from pipelines.runtime import shuffle
from pipelines.sources.base import Record
from pipelines.sources.kernels import map_distinct

_SLICE_BYTES = 8 << 20  # Processed at a time. Python objects need several times this much memory.


def add_key_hashes(table: pa.Table) -> pa.Table:
    keys = table["key"].combine_chunks().cast(pa.binary())
    return table.append_column(shuffle.HASH_COLUMN, map_distinct(keys, zlib.crc32, pa.uint32()))


def encode_in_chunks(records: Iterable[Record], chunk_bytes: int) -> Iterator[pa.Table]:
    """Yields tables whose `record` column has each record in MessagePack."""
    encode = msgspec.msgpack.Encoder().encode_into
    content, offsets, hashes = bytearray(), [0], []
    for record in records:
        encode(record, content, -1)
        offsets.append(size := len(content))
        hashes.append(zlib.crc32(record.key.encode()))
        if size >= chunk_bytes:
            yield _build_table(content, offsets, hashes)
            content, offsets, hashes = bytearray(), [0], []
    if hashes:
        yield _build_table(content, offsets, hashes)


def _build_table(content: bytearray, offsets: list[int], hashes: list[int]) -> pa.Table:
    buffers = [None, pa.py_buffer(np.array(offsets, np.int64)), pa.py_buffer(content)]
    records = pa.Array.from_buffers(pa.large_binary(), len(hashes), buffers)
    return pa.table({shuffle.HASH_COLUMN: np.array(hashes, np.uint32), "record": records})


def read_slices(bucket: shuffle.Bucket) -> Iterator[pa.RecordBatch]:
    """Yields a bucket's rows, stably sorted by hash. All rows of a hash are in the same slice."""
    # Concatenating all blocks at once would need twice the bucket's size.
    tables = shuffle.concatenate_into_chunks(map(shuffle.ShuffleBlock.read_table, bucket.blocks), _SLICE_BYTES)
    chunks = [chunk for table in tables for chunk in table.to_batches()]
    hashes = [chunk[shuffle.HASH_COLUMN].to_numpy().astype(np.int64) for chunk in chunks]
    sorted_hashes = np.sort(np.concatenate(hashes))
    rows_per_slice = max(1, len(sorted_hashes) * _SLICE_BYTES // bucket.table_bytes)
    for start, stop in itertools.pairwise([*np.unique(sorted_hashes[::rows_per_slice]), sorted_hashes[-1] + 1]):
        masks = ((start <= chunk_hashes) & (chunk_hashes < stop) for chunk_hashes in hashes)
        yield pa.concat_batches(map(pa.RecordBatch.filter, chunks, masks)).sort_by(shuffle.HASH_COLUMN)


def decode_groups(batch: pa.RecordBatch, record_type: Any) -> Iterable[list[Record]]:
    """Decodes one of `read_slices`, and groups the records by key."""
    records_by_key: dict[str, list[Record]] = {}
    for record in msgspec.msgpack.decode(_to_msgpack_array(batch["record"]), type=list[record_type]):
        records_by_key.setdefault(record.key, []).append(record)
    return records_by_key.values()


def _to_msgpack_array(records: pa.Array) -> bytes:
    """Arrow stores the records contiguously, so an array32 header makes them one MessagePack array."""
    _, offsets, content = records.buffers()
    size = np.frombuffer(offsets, np.int64)[len(records)]
    return b"".join([struct.pack(">BI", 0xDD, len(records)), content[:size]])
