"""Sequence packing: several examples per row, in one static shape, because XLA recompiles for every new shape.

Rounding each batch's own shape up to powers of two would give some thirty shapes, more than half of them padding.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self, override

import numpy as np

from schemas.records import TreeBatch
from schemas.text.special_tokens import PAD_ID
from trainer.training.batches import Batch, PackedGlimpses, compute_lengths, get_sides

_ALIGNMENT = 16  # of a row's width, for a GPU's tiles
_ROW_TOKENS = 512  # unless single examples need more
_LENGTH_QUANTILE = 0.999  # the fraction of examples that must fit in a row


class PackingLayout(NamedTuple):
    row_count: int
    widths: tuple[int, ...]  # one for each side of a batch
    replica_count: int = 1  # The rows are divided among the replicas.

    @classmethod
    def from_sample(cls, sample: Sequence[Batch], replica_count: int, max_tokens: float) -> Self:
        """Fits any batch of `sample`, except length outliers, in as few micro-batches as `max_tokens` allows."""
        lengths = [compute_lengths(batch) for batch in sample]
        all_lengths = np.concatenate(lengths)
        means, longest = all_lengths.mean(axis=0), np.quantile(all_lengths, _LENGTH_QUANTILE, axis=0, method="lower")
        # Widths proportional to the mean lengths fill evenly. They are capped, since attention is quadratic.
        examples_per_row = min((longest / means).max(), _ROW_TOKENS / means.sum())
        widths = np.ceil(np.maximum(examples_per_row * means, longest) / _ALIGNMENT).astype(int) * _ALIGNMENT
        rows_per_replica = math.ceil(max(len(assign_rows(batch, widths)) for batch in lengths) / replica_count)
        max_rows = np.clip(np.floor(max_tokens / replica_count / widths.sum()), 1, rows_per_replica)
        micro_batch_rows = math.ceil(rows_per_replica / math.ceil(rows_per_replica / max_rows))
        return cls(micro_batch_rows * replica_count, tuple(widths.tolist()), replica_count)

    def pack(self, batch: Batch) -> Iterator[Batch]:
        """Yields micro-batches with every example once. Outliers get their own, with a power-of-two larger width."""
        lengths, widths = compute_lengths(batch), np.array(self.widths)
        is_too_long = (lengths > widths).any(axis=1)
        yield from _pack_examples(batch, ~is_too_long, self.row_count, widths)
        if is_too_long.any():
            doublings = np.ceil(np.log2(lengths.max(axis=0) / widths)).clip(0).astype(int)
            yield from _pack_examples(batch, is_too_long, self.replica_count, widths << doublings)

    @override
    def __str__(self) -> str:
        return f"{self.row_count} rows of {' + '.join(map(str, self.widths))} tokens"


def _pack_examples(batch: Batch, mask: np.ndarray, row_count: int, widths: np.ndarray) -> Iterator[Batch]:
    sides = [[np.asarray(field)[mask] for field in side] for side in get_sides(batch)]
    assignments = assign_rows(compute_lengths(batch)[mask], widths)
    for first in range(0, max(len(assignments), 1), row_count):
        fields: list[np.ndarray] = []
        for side, width in zip(sides, widths, strict=True):
            fields.extend(_concatenate_examples(side, assignments[first : first + row_count], row_count, width))
        yield TreeBatch(*fields[:-1]) if isinstance(batch, TreeBatch) else PackedGlimpses(*fields)


def _concatenate_examples(
    side: list[np.ndarray], assignments: list[list[int]], row_count: int, width: int
) -> np.ndarray:
    """F fields [examples, any] -> [F + 1, rows, width], where the last has the sequence ids."""
    packed = np.full((len(side) + 1, row_count, width), PAD_ID, np.int32)
    for row, examples in enumerate(assignments):
        indices, positions = np.nonzero(side[0][examples] != PAD_ID)
        packed[:, row, : len(positions)] = [*(field[examples][indices, positions] for field in side), indices + 1]
    return packed


def assign_rows(lengths: np.ndarray, widths: np.ndarray) -> list[list[int]]:
    """First-fit decreasing bin packing, on all sides at once. An example wider than `widths` is skipped."""
    rows: list[list[int]] = [[] for _ in lengths]
    capacity = np.tile(widths, [len(lengths), 1])
    for example in np.argsort(-(lengths / widths).max(axis=1), kind="stable").tolist():
        if (fits := (capacity >= lengths[example]).all(axis=1)).any():
            capacity[row := fits.argmax()] -= lengths[example]
            rows[row].append(example)
    return list(filter(None, rows))
