"""The idempotent steps before and after the shuffle, as plain functions."""

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import pyarrow as pa

from pipelines.mining import serialization
from pipelines.mining.file_splits import FileSplit
from pipelines.mining.inputs import ReadTask
from pipelines.mining.masking.contacts import ContactSurvey
from pipelines.mining.pairing import make_pairs
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import BROKEN, MiningStats, ParseError, StagedFile
from pipelines.mining.writer import PairWriter
from pipelines.runtime import job, local
from pipelines.runtime.output import OutputDirectory
from pipelines.runtime.shuffle import Bucket, Shuffle, ShuffleBlock, concatenate_into_chunks
from pipelines.sources.base import BaseSource, Broken, ColumnarSource, Conversation, Record, Skipped, Source
from pipelines.sources.conversation_table import ConversationTable
from schemas.formats import pair
from schemas.support import storage


def read_records(source: BaseSource, shuffle: Shuffle, task: ReadTask) -> Iterator[ShuffleBlock | MiningStats]:
    """Reads a task's files and partitions their records for the shuffle."""
    stats = MiningStats(("read", task.index))
    records = _read_valid_records(source, task, stats)
    if isinstance(source, ColumnarSource):
        # Only one worker can read a compressed file, so it parses the next chunk while Arrow partitions this one.
        tables = map(serialization.add_key_hashes, records)
        chunks = _prefetch_tables(concatenate_into_chunks(tables, shuffle.chunk_bytes))
    else:
        chunks = serialization.encode_in_chunks(records, shuffle.chunk_bytes)
    for chunk_index, chunk in enumerate(chunks):
        local.report_progress(len(chunk))
        job.increment_counter("records_read", len(chunk))
        yield from shuffle.partition(chunk, (task.index, chunk_index))
    yield stats


def write_pairs(
    source: BaseSource, settings: MiningSettings, output: OutputDirectory, bucket: Bucket
) -> Iterator[MiningStats]:
    """Stages one Parquet file for each split that a bucket has pairs in."""
    stats = MiningStats(("pair", bucket.index))
    paths = {split: output.create_staged_path() for split in pair.SPLITS}
    writers: dict[str, PairWriter] = {}
    survey = None
    if survey_path := get_survey_path(source, settings, output):
        survey = msgspec.msgpack.decode(storage.read_bytes(survey_path), type=ContactSurvey)
    with contextlib.ExitStack() as stack:
        for table in _assemble_tables(source, bucket, stats):
            for split, batch in make_pairs(table, source.name, settings, stats, source.curated, survey):
                if split not in writers:
                    writers[split] = PairWriter(storage.create_file(paths[split]))
                    stack.callback(writers[split].close)
                writers[split].write(batch)
    stats.staged_files = [
        StagedFile(split, bucket.index, paths[split], writer.get_checksum()) for split, writer in writers.items()
    ]
    yield stats


def get_survey_path(source: BaseSource, settings: MiningSettings, output: OutputDirectory) -> str | None:
    """Returns the path of the job's `ContactSurvey`, or None if the job needs none."""
    return storage.join(output.staging_directory, "survey") if source.curated and not settings.no_masking else None


def assemble_bucket(source: Source[Any], bucket: Bucket, stats: MiningStats) -> Iterator[list[Conversation]]:
    """Yields a bucket's conversations, in slices of bounded size."""
    for records in serialization.read_slices(bucket):
        yield _assemble_conversations(source, serialization.decode_groups(records, source.record_type), stats)


def _assemble_tables(source: Any, bucket: Bucket, stats: MiningStats) -> Iterator[ConversationTable]:
    if isinstance(source, ColumnarSource):
        return map(source.assemble, serialization.read_slices(bucket))
    return map(ConversationTable.from_objects, assemble_bucket(source, bucket, stats))


def _prefetch_tables(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Computes the next table in a thread."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, tables, None)
        while (table := future.result()) is not None:
            future = pool.submit(next, tables, None)
            yield table
    pa.default_memory_pool().release_unused()  # Other threads cannot reuse the memory that this thread freed.


def _read_valid_records(source: Any, task: ReadTask, stats: MiningStats) -> Iterator[Any]:
    """Yields the Records of a `Source`, or the tables of a `ColumnarSource`."""
    for file in task.files:
        file_split = FileSplit(file) if file.parts > 1 and source.is_shared_by_lines(file) else None
        for item in source.read(file_split.file if file_split else file):
            if isinstance(item, Record):
                stats.record_count += source.weight(item)
                yield item
            elif isinstance(item, pa.Table):
                stats.record_count += len(item)
                yield item
            elif isinstance(item, Broken):
                stats.record_count += 1
                stats.add_skipped(BROKEN)
                stats.add_parse_errors([ParseError(item.file or file.path, file.part, item.line, item.why)])
            else:
                stats.record_count += item.count
                stats.add_skipped(item.reason, item.count)
        if file_split:
            stats.line_counts[file.path, file.part] = file_split.line_count


def _assemble_conversations(
    source: Source[Any], groups: Iterable[list[Record]], stats: MiningStats
) -> list[Conversation]:
    conversations = []
    for records in groups:
        for item in source.assemble(records):
            if isinstance(item, Skipped):
                stats.add_skipped(item.reason, item.count)
            else:
                conversations.append(item)
    return conversations
