"""Vectorized serialization of Arrow columns to the TFRecord format."""

import struct
from collections.abc import Mapping

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tfx_bsl.coders import example_coder


def serialize_examples(features: Mapping[str, pa.Array]) -> pa.Array:
    """Serializes each row of the list columns in `features` as a `tf.train.Example`, without its null features.

    Protobuf writes map entries in a nondeterministic order. Concatenated messages merge when parsed, so serializing one
    feature at a time gives the same example with deterministic bytes.
    """
    return _concat_bytes(*(_serialize_feature(name, column) for name, column in features.items()))


def frame_records(records: pa.Array) -> pa.Array:
    """Adds TFRecord framing to each record: length, CRC of the length, data, CRC of the data."""
    lengths = pc.binary_length(records).dictionary_encode()
    length_bytes = pa.array([struct.pack("<Q", length) for length in lengths.dictionary.to_pylist()], pa.large_binary())
    headers = _concat_bytes(length_bytes, _compute_masked_crcs(length_bytes)).take(lengths.indices)
    return _concat_bytes(headers, records, _compute_masked_crcs(records))


def _serialize_feature(name: str, column: pa.Array) -> pa.Array:
    examples = pa.array(example_coder.RecordBatchToExamples(pa.record_batch({name: column})), pa.large_binary())
    return pc.if_else(column.is_null(), b"", examples) if column.null_count else examples


def _compute_masked_crcs(values: pa.Array) -> pa.Array:
    crcs = np.fromiter(map(google_crc32c.value, values.to_numpy(zero_copy_only=False)), np.uint32, len(values))
    masked_crcs = (((crcs >> 15) | (crcs << 17)) + 0xA282EAD8).astype("<u4")
    return pa.Array.from_buffers(pa.binary(4), len(values), [None, pa.py_buffer(masked_crcs)]).cast(pa.large_binary())


def _concat_bytes(*columns: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*columns, pa.scalar(b"", pa.large_binary()))
