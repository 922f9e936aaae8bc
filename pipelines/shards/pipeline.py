"""The shard job, which converts pair directories to shuffled TFRecord files.

driver     sample the training pairs -> train the vocabulary -> choose the token limits and the number of files
workers    read -> shuffle by text -> select -> tokenize -> encode -> shuffle by file -> build trees, write -> commit
           read -> shuffle sketches by band -> find near-duplicates, whose markers join the shuffle by text
"""

import functools
import itertools
from collections.abc import Iterator, Sequence

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.options.pipeline_options import PipelineOptions

from pipelines.runtime import dataflow
from pipelines.runtime.job import Job
from pipelines.runtime.output import OutputDirectory
from pipelines.runtime.shuffle import (
    HASH_COLUMN,
    Bucket,
    GroupByBucket,
    Shuffle,
    ShuffleBlock,
    compute_bucket_count,
    concatenate_into_chunks,
)
from pipelines.shards import encoding, layout, near_duplicates, planning, selection, shares, tokenization, writer
from pipelines.shards.config import ShardConfig
from pipelines.shards.inputs import PairDirectory, PairFile
from pipelines.shards.stats import ShardStats
from pipelines.shards.unknown_characters import UnknownCharacterCounter
from schemas.formats import manifest
from schemas.formats.manifest import InputSummary, Manifest
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.tensorflow_errors import convert_tensorflow_errors
from schemas.text.special_tokens import BOS_ID
from schemas.text.vocabulary import Vocabulary

_REQUIREMENTS = (
    "google-crc32c",
    "rapidfuzz",
    "rensa",
    "sentencepiece",
    "tensorflow",
    "tensorflow-text",
    "tfx-bsl",
)

_READ_TASK_BYTES = 8 << 20  # Pair files are read in groups of about this size.

type _ReadTask = tuple[int, list[tuple[int, PairFile]]]  # (task index, [(input index, file)])


def build_shards(
    directories: Sequence[PairDirectory],
    config: ShardConfig,
    vocabulary: Vocabulary | None,
    output_path: str,
    overwrite: bool,
    options: PipelineOptions,
) -> Manifest | None:
    """Runs the job, and returns the manifest, or None for a dry run. If `vocabulary` is None, the job trains one."""
    dataflow.check_paths_accessible(options, "--input", [directory.path for directory in directories])
    if config.shares:  # The plan corrects these weights for the lengths of the responses.
        pair_counts = [directory.report.splits["train"] for directory in directories]
        directories = shares.assign_weights(directories, config.shares, pair_counts)
    if not any(directory.weight * directory.report.splits["train"] for directory in directories):
        raise UserError("--input has no training pairs with a weight above 0; mine more text, or change --weights")

    input_bytes = sum(file.size for directory in directories for file in directory.files)
    with (
        OutputDirectory.acquire(
            output_path, success_file=manifest.FILE_NAME, is_output_name=layout.is_output_name, overwrite=overwrite
        ) as output,
        convert_tensorflow_errors(),
        Job(options, output, requirements=_REQUIREMENTS, input_bytes=input_bytes) as job,
    ):
        plan = planning.create_plan(directories, config, vocabulary, output_path, job.temp_directory)
        inputs = plan.partial_manifest.inputs
        text_shuffle = Shuffle.from_job(job, "text", compute_bucket_count(input_bytes))
        file_shuffle = Shuffle.from_job(job, "file", len(plan.layout.file_names))
        # With a multiple of BAND_COUNT buckets, each band has its own buckets, and so produces few shuffle blocks.
        band_shuffle = Shuffle.from_job(
            job, "band", near_duplicates.BAND_COUNT * compute_bucket_count(input_bytes, target_count=4)
        )

        tasks = job.create_tasks(_create_read_tasks(directories), parallelism=text_shuffle.bucket_count)
        text_blocks = pair_blocks = tasks | job.map(
            "Read pairs", _read_pairs, config, inputs, text_shuffle, band_shuffle
        )
        if not config.keep_near_duplicates:
            markers = _add_near_duplicate_stages(job, pair_blocks, inputs, band_shuffle, text_shuffle)
            text_blocks = (pair_blocks, *markers) | "Join pairs and markers" >> beam.Flatten()
        records = (
            text_blocks
            | GroupByBucket(job, text_shuffle)
            | job.map("Select and tokenize", _encode_bucket, config, plan, file_shuffle, fork=False)
        )
        byte_level = plan.vocabulary.byte_level
        header_end_id = byte_level.start_id if byte_level else BOS_ID
        files = (
            records
            | GroupByBucket(job, file_shuffle)
            | job.map("Sort and write", writer.write_files, output, plan.layout, header_end_id)
        )
        staged_vocabulary = output.stage(plan.vocabulary.to_bytes(output.path))
        commit = functools.partial(writer.commit_output, output, plan.layout, plan.partial_manifest, staged_vocabulary)
        if not job.run({"pairs": pair_blocks, "records": records, "files": files}, commit):
            return None
    manifest_path = output.get_path(manifest.FILE_NAME)
    return Manifest.from_json(storage.read_bytes(manifest_path), manifest_path)


def _add_near_duplicate_stages(
    job: Job,
    pair_blocks: beam.PCollection,
    inputs: Sequence[InputSummary],
    band_shuffle: Shuffle,
    text_shuffle: Shuffle,
) -> list[beam.PCollection]:
    """Returns the collections that contain markers, as blocks of `text_shuffle`."""
    edge_shuffle = Shuffle.from_job(job, "edge", 1)
    matches = (
        pair_blocks
        | GroupByBucket(job, band_shuffle)
        | job.map("Find near-duplicates", _mark_near_duplicates, inputs, text_shuffle, edge_shuffle)
    )
    if not any(summary.is_curated for summary in inputs):
        return [matches]
    return [
        matches,
        matches | GroupByBucket(job, edge_shuffle) | job.map("Propagate splits", _mark_components, text_shuffle),
    ]


def _create_read_tasks(directories: Sequence[PairDirectory]) -> list[_ReadTask]:
    tasks: dict[int, list[tuple[int, PairFile]]] = {}
    byte_offset = 0
    for input_index, directory in enumerate(directories):
        for file in directory.files:
            tasks.setdefault(byte_offset // _READ_TASK_BYTES, []).append((input_index, file))
            byte_offset += file.size
    return list(tasks.items())


def _read_pairs(
    config: ShardConfig, inputs: Sequence[InputSummary], text_shuffle: Shuffle, band_shuffle: Shuffle, task: _ReadTask
) -> Iterator[ShuffleBlock | ShardStats]:
    task_index, files = task
    stats = ShardStats()

    def read_batches() -> Iterator[pa.Table]:
        for input_index, file in files:
            yield from selection.read_labeled_pairs(file, input_index, inputs[input_index].is_curated, config, stats)

    for chunk_index, chunk in enumerate(concatenate_into_chunks(read_batches(), text_shuffle.chunk_bytes)):
        yield from text_shuffle.partition(chunk, (task_index, chunk_index))
        if not config.keep_near_duplicates and len(chunk):
            for band in near_duplicates.compute_bands(chunk):
                yield from band_shuffle.partition(band, (task_index, chunk_index))
    yield stats


def _mark_near_duplicates(
    inputs: Sequence[InputSummary], text_shuffle: Shuffle, edge_shuffle: Shuffle, bucket: Bucket
) -> Iterator[ShuffleBlock]:
    markers, edges = near_duplicates.find_near_duplicates(bucket.read_table(), inputs)
    yield from text_shuffle.partition(selection.to_labeled_schema(markers), (-1, bucket.index))
    yield from edge_shuffle.partition(edges, (bucket.index,))


def _mark_components(text_shuffle: Shuffle, bucket: Bucket) -> list[ShuffleBlock]:
    markers = near_duplicates.propagate_splits(bucket.read_table())
    return text_shuffle.partition(selection.to_labeled_schema(markers), (-2, bucket.index))


def _encode_bucket(
    config: ShardConfig, plan: planning.ShardPlan, file_shuffle: Shuffle, bucket: Bucket
) -> Iterator[ShuffleBlock | ShardStats]:
    stats = ShardStats()
    unknown_counter = UnknownCharacterCounter(plan.vocabulary) if config.counts_unknown_characters else None
    pairs = selection.select_pairs(bucket.read_table(), plan.partial_manifest.inputs, stats)

    def encode_group(group: planning.InputGroup) -> Iterator[encoding.EncodedRecords]:
        group_pairs = pairs.filter(pc.field("is_curated") == group.is_curated)
        for batch in tokenization.tokenize_pairs(group_pairs, group.graph_path):
            yield from encoding.encode_pairs(batch, group.manifest, config.has_trees, stats, unknown_counter)

    def encode_batches() -> Iterator[pa.Table]:
        for records in itertools.chain.from_iterable(map(encode_group, plan.groups)):
            file_indices = plan.layout.assign_files(records.record_type, records.split_indices, records.shuffle_keys)
            yield pa.table(
                {HASH_COLUMN: file_indices.astype(np.uint64), "key": records.shuffle_keys, "content": records.content}
            )

    for chunk_index, chunk in enumerate(concatenate_into_chunks(encode_batches(), file_shuffle.chunk_bytes)):
        yield from file_shuffle.partition(chunk, (bucket.index, chunk_index))
    yield stats
