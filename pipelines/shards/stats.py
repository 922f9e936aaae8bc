"""The shard job's counters."""

import dataclasses
from collections import Counter
from typing import override

import numpy as np
import numpy.typing as npt

from pipelines.runtime.job import TaskResult
from schemas.formats.pair import SPLITS


@dataclasses.dataclass
class ShardStats(TaskResult):
    """`by_input` is keyed by (input index, `InputSummary` field), `by_split` by (split index, `SplitCounts` field)."""

    drops: Counter[str] = dataclasses.field(default_factory=Counter)  # pair counts by drop reason
    by_input: Counter[tuple[int, str]] = dataclasses.field(default_factory=Counter)
    by_split: Counter[tuple[int, str]] = dataclasses.field(default_factory=Counter)
    unknown_characters: Counter[str] = dataclasses.field(default_factory=Counter)
    # Chunk counts by (`Manifest` field, the lowest token limit that gives the chunk's records).
    required_limits: Counter[tuple[str, int]] = dataclasses.field(default_factory=Counter)

    @override
    def get_metrics(self) -> dict[str, int]:
        split_metrics = {f"{field}_{SPLITS[index]}": count for (index, field), count in self.by_split.items()}
        return split_metrics | {f"dropped_{reason}": count for reason, count in self.drops.items()}

    def add_drops(self, reason: str, is_dropped: npt.NDArray[np.bool_]) -> None:
        self.drops[reason] += int(is_dropped.sum())

    def add_by_input(self, field: str, input_indices: np.ndarray, values: np.ndarray | None = None) -> None:
        self.by_input.update(_sum_by_group(field, input_indices, values))

    def add_by_split(self, field: str, split_indices: np.ndarray, values: np.ndarray) -> None:
        self.by_split.update(_sum_by_group(field, split_indices, values))

    def get_input_counts(self, input_index: int) -> dict[str, int]:
        return {field: count for (index, field), count in self.by_input.items() if index == input_index}

    def get_split_counts(self, split_index: int) -> dict[str, int]:
        return {field: count for (index, field), count in self.by_split.items() if index == split_index}

    def get_required_limit(self, field: str, minimum: int) -> int:
        return max([minimum, *(limit for name, limit in self.required_limits if name == field)])

    def __add__(self, other: "ShardStats") -> "ShardStats":
        return ShardStats(**{name: counter + vars(other)[name] for name, counter in vars(self).items()})


def _sum_by_group(field: str, group_indices: np.ndarray, values: np.ndarray | None) -> dict[tuple[int, str], int]:
    return {(index, field): int(total) for index, total in enumerate(np.bincount(group_indices, values))}
