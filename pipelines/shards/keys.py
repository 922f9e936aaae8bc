"""64-bit keys derived from a pair's text, which are the shard job's only source of randomness.

Sampling and shuffling are therefore independent of the input order and of the number of workers.
"""

import hashlib

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

type Keys = npt.NDArray[np.uint64]


def hash_rows(*columns: pa.Array | pa.ChunkedArray) -> Keys:
    """Uses hashlib, because Arrow has no hash function and a forked worker must not run TensorFlow ops."""
    separator = pa.scalar(b"\n", pa.large_binary())
    rows = pc.binary_join_element_wise(*(column.cast(separator.type) for column in columns), separator)
    digests = [hashlib.blake2b(row, digest_size=8).digest() for row in rows.to_numpy(zero_copy_only=False)]
    return np.frombuffer(b"".join(digests), "<u8")


def derive_keys(keys: Keys, index: npt.ArrayLike) -> Keys:
    """Returns output number `index` of the SplitMix64 generator that each key seeds."""
    state = keys + (np.array(index, np.uint64, ndmin=1) + 1) * 0x9E3779B97F4A7C15
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return (state ^ (state >> 31)).astype(np.uint64)


def to_uniform(keys: Keys) -> npt.NDArray[np.float64]:
    """Maps keys uniformly to [0, 1)."""
    return (keys >> 11) / 2.0**53


def to_bucket(keys: Keys, bucket_count: npt.ArrayLike) -> npt.NDArray[np.int64]:
    """Range-partitions the key space into `bucket_count` equal buckets, which preserves the order of the keys."""
    return ((keys >> 32) * np.asarray(bucket_count, np.uint64) >> 32).astype(np.int64)


def compute_indices_within_groups(group_sizes: npt.NDArray[np.integer]) -> npt.NDArray[np.int64]:
    """Returns the index of each element within its group: [2, 0, 3] -> [0, 1, 0, 1, 2]."""
    return np.arange(group_sizes.sum()) - np.repeat(np.cumsum(group_sizes) - group_sizes, group_sizes)
