"""Defines the output files of a run, and assigns each record to one of them."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Self

import numpy as np

from pipelines.shards import keys
from schemas import records
from schemas.formats.pair import SPLITS
from schemas.text import vocabulary

TARGET_FILE_BYTES = 32 << 20  # Each file is sorted in memory.
_MIN_FILE_COUNTS = {"train": 8, "validation": 2, "test": 2}  # so that workers can shard even a small corpus by file

_OUTPUT_NAME_PATTERN = re.compile(
    rf"(glimpses|pairs|trees)-({'|'.join(SPLITS)})-.*\.tfrecord|{re.escape(vocabulary.FILE_NAME)}"
)


def is_output_name(name: str) -> bool:
    return bool(_OUTPUT_NAME_PATTERN.fullmatch(name))


@dataclasses.dataclass(frozen=True)
class ShardLayout:
    """Indexes all files of a run from 0, ordered by record type, then split, then index within the split."""

    file_counts: Mapping[records.RecordType, tuple[int, ...]]  # one count for each of SPLITS

    @classmethod
    def from_sizes(cls, sizes: Mapping[records.RecordType, np.ndarray]) -> Self:
        """`sizes` has the estimated bytes of each of SPLITS."""
        min_counts = [_MIN_FILE_COUNTS[split] for split in SPLITS]
        file_counts = {
            record_type: tuple(map(math.ceil, np.maximum(min_counts, split_sizes / TARGET_FILE_BYTES)))
            for record_type, split_sizes in sizes.items()
        }
        if "trees" in file_counts:
            file_counts["trees"] = (file_counts["trees"][0], 0, 0)
        return cls(file_counts)

    @property
    def file_names(self) -> list[str]:
        """The names in file index order."""
        return [
            records.format_file_name(record_type, split, index, file_count)
            for record_type, split_file_counts in self.file_counts.items()
            for split, file_count in zip(SPLITS, split_file_counts, strict=True)
            for index in range(file_count)
        ]

    def get_record_type(self, file_index: int) -> records.RecordType:
        type_ends = np.cumsum([sum(counts) for counts in self.file_counts.values()])
        return list(self.file_counts)[np.searchsorted(type_ends, file_index, side="right")]

    def assign_files(
        self, record_type: records.RecordType, split_indices: np.ndarray, shuffle_keys: keys.Keys
    ) -> np.ndarray:
        """Returns each record's file index. Files cover equal key ranges, so sorting each one shuffles the split."""
        file_counts = np.array(list(self.file_counts.values()))  # [record types, splits]
        offsets = np.cumsum(file_counts).reshape(file_counts.shape) - file_counts
        type_index = list(self.file_counts).index(record_type)
        return offsets[type_index, split_indices] + keys.to_bucket(shuffle_keys, file_counts[type_index, split_indices])
