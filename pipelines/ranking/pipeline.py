"""The Beam pipeline that groups pairs by prompt, and writes preferences in the layout of `chat.output`."""

import dataclasses
import functools
import itertools
import operator
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import override

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.options.pipeline_options import PipelineOptions

from pipelines.chat import output as chat_output
from pipelines.chat.rows import COLUMNS, MAX_PYTHON_ROWS, check_turns, read_batches
from pipelines.ranking.comparisons import build_preferences
from pipelines.ranking.settings import PreferenceSettings
from pipelines.runtime import dataflow
from pipelines.runtime.job import Job, TaskResult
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
from pipelines.shards import keys
from pipelines.shards.inputs import PairFile, open_directories
from pipelines.sources.kernels import to_mask
from schemas.formats import pair, versioned
from schemas.support import storage
from schemas.support.errors import UserError

SUMMARY_FILE = "_preferences.json"

_MAX_RESPONSES = 50  # For one prompt, as in Stanford Human Preferences. It bounds the comparisons and each key's size.
_COLUMNS = (*COLUMNS, "response_id", "prompt_id", "created_at", "score", "rejected")
# The text is included, because unrelated tables may use the same ids.
_PROMPT_COLUMNS = ("split", "source", "conversation_id", "prompt_id", "system", "prompt")
_HINTS_BY_REASON = {
    "unscored": "the pairs need a score, or a table's rejected column",
    "undated": "mine the pairs again with this release, or pass --ignore_time",
}


class Summary(msgspec.Struct, kw_only=True):
    """The contents of SUMMARY_FILE."""

    format_version: int = 1
    splits: dict[str, int]  # Line counts.
    pair_count: int  # Each is in some line, or is skipped.
    skipped: dict[str, int]  # Pair counts by skip reason.
    longer_chosen_count: int  # The lines whose chosen response has more characters than the rejected one.
    licences: dict[str, str]  # Keyed by source.
    settings: PreferenceSettings


@dataclasses.dataclass
class _Stats(TaskResult):
    task_id: tuple[str, int]  # A runner that retries a task may deliver its statistics twice.
    pair_count: int = 0
    longer_chosen_count: int = 0
    line_counts: Counter[str] = dataclasses.field(default_factory=Counter)  # By split.
    skipped: Counter[str] = dataclasses.field(default_factory=Counter)
    paths: dict[str, str] = dataclasses.field(default_factory=dict)  # The staged lines, by split.

    @override
    def get_metrics(self) -> dict[str, int]:
        return {f"preferences_{split}": count for split, count in self.line_counts.items()} | {
            f"skipped_{reason}": count for reason, count in self.skipped.items()
        }


def write_preferences(
    inputs: Sequence[str], output_path: str, settings: PreferenceSettings, overwrite: bool, options: PipelineOptions
) -> Summary | None:
    """Returns None after a dry run."""
    dataflow.check_paths_accessible(options, "--input", inputs)
    with chat_output.acquire_output(output_path, SUMMARY_FILE, overwrite) as output:
        directories = open_directories(inputs)
        files = [file for directory in directories for file in directory.files]
        input_bytes = sum(file.size for file in files)
        with Job(options, output, requirements=["chardet", "google-re2"], input_bytes=input_bytes) as job:
            shuffle = Shuffle.from_job(job, "prompt", compute_bucket_count(input_bytes))
            pairs = job.create_tasks(list(enumerate(files)), parallelism=shuffle.bucket_count) | job.map(
                "Read pairs", _read_pairs, settings, shuffle
            )
            preferences = pairs | GroupByBucket(job, shuffle) | job.map("Compare", _write_bucket, settings, output)
            commit = functools.partial(
                _commit_output, chat_output.Provenance.from_directories(directories), settings, output
            )
            if not job.run({"pairs": pairs, "preferences": preferences}, commit):
                return None
        return msgspec.json.decode(storage.read_bytes(output.get_path(SUMMARY_FILE)), type=Summary)


def _read_pairs(
    settings: PreferenceSettings, shuffle: Shuffle, task: tuple[int, PairFile]
) -> Iterator[ShuffleBlock | _Stats]:
    file_index, file = task
    stats = _Stats(("read", file_index))
    tables = (_select_candidates(batch, file, settings, stats) for batch in read_batches(file, _COLUMNS))
    for chunk_index, chunk in enumerate(concatenate_into_chunks(filter(len, tables), shuffle.chunk_bytes)):
        yield from shuffle.partition(chunk, (file_index, chunk_index))
    yield stats


def _select_candidates(batch: pa.RecordBatch, file: PairFile, settings: PreferenceSettings, stats: _Stats) -> pa.Table:
    """Returns the pairs that may be in a preference, with the hash of their prompt."""
    check_turns(batch, file)
    stats.pair_count += len(batch)
    needs_votes = ~_flag_has_rejected(batch)
    is_unscored = needs_votes & to_mask(batch["score"].is_null())
    is_undated = needs_votes & ~is_unscored & to_mask(batch["created_at"].is_null()) & (not settings.ignore_time)
    stats.skipped.update(unscored=int(is_unscored.sum()), undated=int(is_undated.sum()))

    columns = dict(zip(batch.column_names, batch.columns, strict=True))
    columns |= {"split": pa.repeat(file.split, len(batch)), "created_at": batch["created_at"].cast(pa.int64())}
    pairs = pa.table(columns).filter(~is_unscored & ~is_undated)
    hashes = keys.hash_rows(*(pairs[name].fill_null("") for name in _PROMPT_COLUMNS))
    # Also before the shuffle, so that a prompt with very many responses is not a hot key.
    return _select_top_responses(pairs.append_column(HASH_COLUMN, pa.array(hashes)), stats)


def _flag_has_rejected(pairs: pa.RecordBatch | pa.Table) -> np.ndarray:
    return np.asarray(pc.list_value_length(pairs["rejected"]).fill_null(0)) > 0


def _select_top_responses(pairs: pa.Table, stats: _Stats) -> pa.Table:
    """Sorts by prompt and descending score, and keeps `_MAX_RESPONSES` of each prompt."""
    sort_keys = [(HASH_COLUMN, "ascending"), ("score", "descending"), ("response_id", "ascending")]
    pairs = pairs.sort_by(sort_keys)
    ranks = keys.compute_indices_within_groups(np.unique(pairs[HASH_COLUMN].to_numpy(), return_counts=True)[1])
    is_kept = (ranks < _MAX_RESPONSES) | _flag_has_rejected(pairs)
    stats.skipped["beyond_top_responses"] += int((~is_kept).sum())
    return pairs.filter(is_kept)


def _write_bucket(settings: PreferenceSettings, output: OutputDirectory, bucket: Bucket) -> Iterator[_Stats]:
    stats, encoder = _Stats(("compare", bucket.index)), msgspec.json.Encoder()
    pairs = _select_top_responses(bucket.read_table(), stats)
    for split in pc.unique(pairs["split"]).to_pylist():
        batches = pairs.filter(pc.field("split") == split).to_batches(MAX_PYTHON_ROWS)
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
        stats.paths[split] = output.create_staged_path()
        with storage.create_file(stats.paths[split]) as stream:
            for _, group in itertools.groupby(rows, operator.itemgetter(HASH_COLUMN)):
                preferences = list(build_preferences(group, settings, stats.skipped))
                stream.write(encoder.encode_lines(preferences))
                stats.line_counts[split] += len(preferences)
                stats.longer_chosen_count += sum(
                    len(item.chosen[0].content) > len(item.rejected[0].content) for item in preferences
                )
    yield stats


def _commit_output(
    provenance: chat_output.Provenance, settings: PreferenceSettings, output: OutputDirectory, results: Iterable[_Stats]
) -> None:
    tasks = sorted({stats.task_id: stats for stats in results}.values(), key=lambda stats: stats.task_id)
    skipped = dict(sum((stats.skipped for stats in tasks), Counter()).most_common())
    line_counts = {split: sum(stats.line_counts[split] for stats in tasks) for split in pair.SPLITS}
    if not any(line_counts.values()):
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in skipped.items())
        hint = _HINTS_BY_REASON.get(next(iter(skipped), ""), "a prompt needs responses with different scores")
        raise UserError(f"--input has no preferences ({reasons}); {hint}")

    staged_paths = provenance.stage_cards(output)
    for split in filter(line_counts.get, pair.SPLITS):
        staged_paths[f"{split}.jsonl"] = path = output.create_staged_path()
        with storage.create_file(path) as stream:
            for stats in (stats for stats in tasks if stats.line_counts[split]):
                with storage.open_file(stats.paths[split]) as part:
                    shutil.copyfileobj(part, stream)
    summary = Summary(
        splits=line_counts,
        pair_count=sum(stats.pair_count for stats in tasks),
        skipped=skipped,
        longer_chosen_count=sum(stats.longer_chosen_count for stats in tasks),
        licences=provenance.licences,
        settings=settings,
    )
    output.commit(staged_paths, versioned.encode_json(summary))
