"""Describes a pair directory: its counts, its length histogram and sample pairs."""

import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pipelines.shards.inputs import PairDirectory, PairFile, open_parquet
from pipelines.views.settings import SampleOptions
from pipelines.views.text import format_fields
from schemas.support.terminal import format_table

_MAX_FILES = 8  # Mining partitions conversations by hash, so a few files are an unbiased sample.


def describe_pairs(path: str, options: SampleOptions) -> Iterator[str]:
    directory = PairDirectory.open(path)
    report = directory.report
    yield f"{report.kept:,} {report.source} pairs from {report.input:,} turns; language {report.language}"
    yield format_table([("split", "pairs"), *report.splits.items()])
    if report.dropped:
        yield format_table([("dropped", "turns"), *Counter(report.dropped).most_common()])
    if report.masked:
        yield format_table([("masked", "values"), *report.masked.items()])
    prompt_counts, response_counts = (report.lengths.get(side, {}) for side in ("prompt", "response"))
    bins = sorted(prompt_counts | response_counts, key=lambda name: int(name.partition("-")[0]))
    yield format_table(
        [
            ("characters", "prompts", "responses"),
            *((name, prompt_counts.get(name, 0), response_counts.get(name, 0)) for name in bins),
        ]
    )
    for row in _sample_rows(directory.get_files(options.split), options.samples, random.Random(options.seed)):
        yield f"{options.split} pair\n" + format_fields(*_get_display_fields(row))


def _get_display_fields(row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Omits null values, and the columns that an older format or an edited file lacks."""
    speakers = row.get("speakers") or []
    values = [
        ("system", row.get("system")),
        *(("earlier", turn) for turn in row.get("history") or []),
        ("prompt", row.get("prompt")),
        ("response", row.get("response")),
        *(("rejected", text) for text in row.get("rejected") or []),
        ("speakers", ", ".join(speaker or "?" for speaker in speakers) if any(speakers) else None),
        *((name, row.get(name)) for name in ("accepted", "score", "created_at", "link")),
    ]
    return ((label, str(value)) for label, value in values if value is not None)


def _sample_rows(files: list[PairFile], count: int, rng: random.Random) -> Iterator[dict[str, Any]]:
    files = rng.sample(files, min(len(files), max(count, _MAX_FILES)))
    row_counts = {}
    for file in files:
        with open_parquet(file) as parquet:
            for row_group in range(parquet.num_row_groups):
                row_counts[file, row_group] = parquet.metadata.row_group(row_group).num_rows
    if not (count := min(count, sum(row_counts.values()))):
        return
    sample_sizes = Counter(rng.sample(list(row_counts), count, counts=list(row_counts.values())))
    for (file, row_group), sample_size in sample_sizes.items():
        with open_parquet(file) as parquet:
            rows = parquet.read_row_group(row_group)
        yield from rows.take(rng.sample(range(len(rows)), sample_size)).to_pylist()
