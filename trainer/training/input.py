"""Length-bucketed batches, in a deterministic order that can resume from a few integers.

Each epoch shuffles the files and distributes them among the workers. A worker reads its records in windows, sorts each
window by length, splits it into batches and shuffles those. The stream is infinite, so no worker runs out of data.

Batches have equal label counts, not equal record counts. The loss is a mean over a batch's labels, so with equal record
counts the tokens of short responses would weigh more, and the model would learn to stop early.
"""

import itertools
import math
from collections.abc import Iterator

import tensorflow as tf
from msgspec.structs import astuple

from schemas import records
from schemas.formats.trainer_state import DataPosition
from schemas.records import TreeBatch
from schemas.support.errors import UserError
from schemas.text import glimpse
from schemas.text.glimpse import Glimpses
from trainer.config import Config
from trainer.jobs.shards import Shards, filter_by_length
from trainer.training.batches import Batch, select_rows
from trainer.training.prefix_sharing import merge_shared_prefixes

_BATCHES_PER_WINDOW = 100
_BUCKET_RATIO = 1.3  # of the longest response in a bucket to the shortest


class TrainingInput:
    def __init__(self, shards: Shards, config: Config, is_packed: bool = False) -> None:
        self._shards, self._config = shards, config
        # Sorting saves no padding in packed or fixed-length rows, and would skew batch norm.
        self._sorts_by_length = not (is_packed or config.network.length_limit)
        counts, task = shards.manifest.counts["train"], config.task
        # Only the pretrained decoder-only model that the shards were built for can read their trees.
        uses_trees = counts.trees and config.training.pretrained and not task.prompt_free
        self._record_type: records.RecordType = "glimpses" if task.glimpses else "trees" if uses_trees else "pairs"
        self._files = shards.list_files(self._record_type, "train")
        self._stored_record_count: int = getattr(counts, self._record_type)
        self.record_count = counts.glimpses if task.glimpses else counts.pairs  # in the unit of batch_size
        if limit := config.network.length_limit:
            self.record_count = sum(len(pairs.response) for pairs in shards.iterate_pairs("train", limit))
        if not self.record_count:
            within = f" of at most {limit} tokens per side" if limit else ""
            raise UserError(f"{shards.directory} has no training pairs{within}: mine more conversations")
        # A batch holds at least one tree, and at most one epoch.
        min_batch_size = math.ceil(self.record_count / self._stored_record_count)
        self._batch_size = min(max(config.training.batch_size, min_batch_size), self.record_count)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.record_count / (self._batch_size * self._config.training.accumulation_steps))

    def describe(self) -> str:
        if self._record_type == "glimpses":
            return f"{self.record_count:,} training glimpses of {self._shards.manifest.glimpse_length} tokens"
        description = f"{self.record_count:,} training pairs"
        if self._record_type == "trees":
            description += f" in {self._stored_record_count:,} conversation trees"
            is_raised = self._batch_size > self._config.training.batch_size
            return description + f" (a whole tree raises batch_size to {self._batch_size})" * is_raised
        if skipped_count := self._stored_record_count - self.record_count:
            return f"{description} ({skipped_count:,} more have a side over {self._config.network.length_limit} tokens)"
        return description

    def iterate_batches(
        self, start: DataPosition, rank: int = 0, world_size: int = 1
    ) -> Iterator[tuple[Batch, DataPosition]]:
        """Yields this worker's batches from `start` on, each with the position after it."""
        with self._shards.diagnose_read_errors():
            for batch, position in self._build_dataset(start, rank, world_size):
                merged_batch = merge_shared_prefixes(batch) if self._record_type == "trees" else batch
                yield merged_batch, DataPosition(*position.numpy().tolist())

    @tf.autograph.experimental.do_not_convert
    def _build_dataset(self, start: DataPosition, rank: int, world_size: int) -> tf.data.Dataset:
        # Trees differ in size, so only a window that is exactly one epoch visits each of a few trees equally often.
        round_batch_count = math.ceil if self._record_type == "trees" else math.floor
        batch_count = min(_BATCHES_PER_WINDOW, round_batch_count(self.record_count / self._batch_size))
        examples_per_window = min(batch_count * self._batch_size, self.record_count) / world_size
        window_size = math.ceil(examples_per_window * self._stored_record_count / self.record_count)
        seed = self._config.training.seed

        def read_file(file_index: tf.Tensor) -> tf.data.Dataset:
            file_count = len(self._files)
            global_index = file_index * world_size + rank if world_size <= file_count else file_index
            name = tf.gather(
                self._files, _make_permutation(file_count, seed, global_index // file_count)[global_index % file_count]
            )
            serialized = self._shards.read_records(name)
            if world_size > file_count:  # There are too few files, so shard each file's records.
                serialized = serialized.shard(world_size, (rank + file_index) % world_size)
            return tf.data.Dataset.zip(
                tf.data.Dataset.from_tensors(file_index).repeat(), tf.data.Dataset.counter(), serialized
            )

        def split_window(window: tf.Tensor, contents: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.data.Dataset:
            files, record_indices, serialized = contents
            examples = self._parse_examples(serialized)
            order = _make_permutation(tf.shape(examples.labels)[0], seed + 1, window)
            if self._sorts_by_length:
                keys = tf.gather(_compute_sort_keys(examples, self._config.task.glimpses), order)
                order = tf.gather(order, tf.argsort(keys, stable=True))
            bounds = _partition_evenly(tf.gather(_compute_example_costs(examples), order), batch_count)
            if self._record_type == "trees":
                bounds = _fill_empty_ranges(bounds)

            def take_batch(consumed_count: tf.Tensor, batch_index: tf.Tensor) -> tuple[Batch, tf.Tensor]:
                rows = order[bounds[batch_index] : bounds[batch_index + 1]]
                return select_rows(examples, rows), tf.stack([window, consumed_count, files[0], record_indices[0]])

            # All workers take the batches in the same order, so their steps take about equally long.
            batch_order = tf.data.Dataset.from_tensor_slices(_make_permutation(batch_count, seed + 2, window))
            return batch_order.enumerate(start=1).map(take_batch)

        windows = tf.data.Dataset.counter(start.file).flat_map(read_file).skip(start.record).batch(window_size)
        batches = windows.enumerate(start.window).flat_map(split_window).skip(min(start.batch, batch_count))
        if self._record_type == "trees":  # Many workers can leave each with fewer trees than batches.
            batches = batches.filter(lambda batch, _: tf.shape(batch.labels)[0] > 0)
        return batches.prefetch(8)

    def _parse_examples(self, serialized: tf.Tensor) -> Glimpses | TreeBatch:
        if self._record_type == "trees":
            return records.parse_trees(serialized)
        if self._record_type == "glimpses":
            examples = records.parse_glimpses(serialized)
        else:
            pairs = filter_by_length(records.parse_pairs(serialized), self._config.network.length_limit)
            examples, _ = glimpse.split_pairs(pairs.prompt_ids, pairs.response_ids, 0)
        return mask_prompts(examples, self._config)


def mask_prompts(examples: Glimpses, config: Config) -> Glimpses:
    """Removes the prompts if `config` is for a prompt-free model."""
    if config.task.prompt_free:
        return examples._replace(encoder_input=glimpse.remove_prompts(examples.encoder_input))
    return examples


def make_sorted_batches(examples: Glimpses, batch_size: int, are_glimpses: bool) -> list[Glimpses]:
    """Batches every example once, as in training, so that the batches are known to fit in memory."""
    order = tf.argsort(_compute_sort_keys(examples, are_glimpses), stable=True)
    bounds = _partition_evenly(tf.gather(_compute_example_costs(examples), order), math.ceil(len(order) / batch_size))
    return [select_rows(examples, order[first:end]) for first, end in itertools.pairwise(bounds)]


def get_resume_position(rank: int, world_size: int, saved: list[DataPosition]) -> DataPosition:
    """If `world_size` has changed, resumes from the start of the files that were being read."""
    if len(saved) == world_size:
        return saved[rank]
    if not saved:
        return DataPosition()
    window, _, file, _ = astuple(saved[0])
    return DataPosition(window=window + 1, file=file * len(saved) // world_size)


def _compute_sort_keys(examples: Glimpses | TreeBatch, are_glimpses: bool) -> tf.Tensor:
    if isinstance(examples, TreeBatch):
        return glimpse.count_tokens(examples.input_ids)
    source_lengths = glimpse.count_tokens(examples.encoder_input)
    if are_glimpses:  # at most K labels each
        return source_lengths
    target_lengths = tf.cast(glimpse.count_tokens(examples.labels), tf.float32)
    bucket = tf.cast(tf.math.log(target_lengths) / math.log(_BUCKET_RATIO), tf.int32)
    # Source lengths ascend and descend in alternate buckets, so a batch that spans two has similar lengths.
    return 2 * bucket * tf.shape(examples.encoder_input)[1] + tf.where(bucket % 2 == 0, source_lengths, -source_lengths)


def _compute_example_costs(examples: Glimpses | TreeBatch) -> tf.Tensor:
    """Returns each example's label count, raised for long sources so that a batch of them fits in memory."""
    labels = tf.cast(glimpse.count_tokens(examples.labels), tf.float64)
    if isinstance(examples, TreeBatch):
        return labels
    sources = tf.cast(glimpse.count_tokens(examples.encoder_input), tf.float64)
    # A batch of the longest sources then has at most twice the mean number of rows.
    return tf.maximum(labels, tf.reduce_mean(labels) * sources / (2 * tf.reduce_max(sources)))


def _partition_evenly(sizes: tf.Tensor, count: int) -> tf.Tensor:
    """Returns the `count + 1` bounds that split `sizes` into ranges with about equal sums."""
    middles = tf.cumsum(sizes) - sizes / 2
    return tf.searchsorted(middles, tf.range(count + 1, dtype=tf.float64) / count * tf.reduce_sum(sizes))


def _fill_empty_ranges(bounds: tf.Tensor) -> tf.Tensor:
    """Moves ascending `bounds` so that every range has an element, if there are enough. A large tree spans several."""
    indices = tf.range(tf.size(bounds))
    running_maxima = tf.reduce_max(tf.where(indices <= indices[:, None], bounds - indices, 0), axis=1)
    return tf.maximum(tf.minimum(running_maxima, bounds[-1] - indices[-1]) + indices, 0)


def _make_permutation(size: tf.Tensor | int, seed: int, counter: tf.Tensor) -> tf.Tensor:
    return tf.argsort(tf.random.stateless_uniform([size], tf.stack([tf.constant(seed, tf.int64), counter])))
