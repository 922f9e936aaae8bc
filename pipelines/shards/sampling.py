"""Draws a bounded, deterministic sample of the training pairs, for `pipelines.shards.planning`."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.shards import keys, selection
from pipelines.shards.config import ShardConfig
from pipelines.shards.inputs import PairDirectory
from pipelines.shards.stats import ShardStats

MAX_PAIRS = 100_000
MAX_CHARACTERS = 20_000_000
PAIRS_PER_INPUT = 2000

# The driver's read limits per input. Mining partitions conversations by hash, so any file is an unbiased sample.
_MAX_FILES = 32
_MAX_ROWS = 1 << 20


class PairSample(NamedTuple):
    """Distinct training pairs in random order."""

    mixture: pa.Table  # from each input in proportion to its weighted size
    by_input: list[pa.Table]  # up to PAIRS_PER_INPUT from each input, regardless of its weight
    distinct_fractions: list[float]  # the estimated fraction of each input's pairs that are not exact duplicates

    def get_unique_texts(self) -> list[str]:
        """Texts repeat because a response is often another pair's prompt, and a post is the prompt of many comments."""
        chunks = [chunk for name in ("prompt", "response", "system") for chunk in self.mixture[name].chunks]
        return list(filter(None, pc.unique(pa.chunked_array(chunks, pa.string())).to_pylist()))


def sample_pairs(directories: Sequence[PairDirectory], config: ShardConfig) -> PairSample:
    weighted_sizes = [directory.weight * directory.report.splits["train"] for directory in directories]
    sampling_rate = MAX_PAIRS / sum(weighted_sizes)
    pair_counts = [math.ceil(size * sampling_rate) for size in weighted_sizes]
    samples, distinct_fractions = zip(
        *(
            _sample_bottom_k(_read_batches(directory, config), max(count, PAIRS_PER_INPUT))
            for directory, count in zip(directories, pair_counts, strict=True)
        ),
        strict=True,
    )
    mixture = pa.concat_tables(pairs[:count] for pairs, count in zip(samples, pair_counts, strict=True))
    # A large input's lowest keys are lower than a small input's, so the mixture is shuffled by derived keys.
    _, rows = np.unique(keys.derive_keys(selection.get_example_keys(mixture), 0), return_index=True)
    mixture = mixture.take(rows)
    lengths = pc.add(pc.utf8_length(mixture["prompt"]), pc.utf8_length(mixture["response"])).to_numpy()
    mixture = mixture.filter(np.cumsum(lengths) - lengths < MAX_CHARACTERS)
    return PairSample(mixture, [pairs[:PAIRS_PER_INPUT] for pairs in samples], list(distinct_fractions))


def _sample_bottom_k(batches: Iterator[pa.Table], count: int) -> tuple[pa.Table, float]:
    """Returns the `count` distinct pairs that have the lowest keys, and the fraction of all pairs that are distinct."""
    reservoir, row_count = selection.LABELED_SCHEMA.empty_table(), 0
    for pairs in batches:
        reservoir, row_count = pa.concat_tables([reservoir, pairs]), row_count + len(pairs)
        if len(reservoir) > 2 * count:
            reservoir = _take_lowest_keys(reservoir, count + 1)
    reservoir = _take_lowest_keys(reservoir, count + 1)
    # Keys are uniform, so the first key after the sample is the fraction of the distinct pairs that it contains.
    sampling_rate = keys.to_uniform(selection.get_example_keys(reservoir))[-1] if len(reservoir) > count else 1
    return reservoir[:count], min(len(reservoir[:count]) / sampling_rate / max(row_count, 1), 1)


def _take_lowest_keys(pairs: pa.Table, count: int) -> pa.Table:
    return pairs.take(np.unique(selection.get_example_keys(pairs), return_index=True)[1][:count])


def _read_batches(directory: PairDirectory, config: ShardConfig) -> Iterator[pa.Table]:
    # A curated held-out pair can move to training, and only subwords can encode text that the sample lacks.
    files = directory.files if directory.is_curated and config.unit != "subword" else directory.get_files("train")
    files = files[:: math.ceil(len(files) / _MAX_FILES) or 1]
    for file in files:
        row_count = 0
        # The workers verify the checksum when they read the whole file.
        for pairs in selection.read_labeled_pairs(
            file._replace(checksum=None), 0, directory.is_curated, config, ShardStats()
        ):
            yield pairs
            row_count += len(pairs)
            if row_count * len(files) >= _MAX_ROWS:
                break
