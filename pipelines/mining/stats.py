"""The statistics that mining tasks collect for the report."""

import dataclasses
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, override

import numpy as np

from pipelines.runtime.job import TaskResult
from schemas.formats.pair import Checksum, MaskedResponse, ParseFailure

BROKEN, DUPLICATE = "broken", "duplicate"  # Drop reasons that are recorded before the filters run.
AMBIGUOUS_DATE_NOTE, UNUSABLE_REJECTED_NOTE = "ambiguous_date", "unusable_rejected"
SAMPLES_PER_REASON = 3
_MAX_PARSE_ERRORS = 20
_MAX_MASKED_RESPONSES = 1_000


class ParseError(NamedTuple):
    file: str
    split_index: int
    line: int  # Relative to the split, if the file was split by lines.
    reason: str


class StagedFile(NamedTuple):
    split: str
    bucket: int
    path: str
    checksum: Checksum


@dataclasses.dataclass
class MiningStats(TaskResult):
    """The statistics of one task. Merging is independent of order."""

    task_id: tuple[str, int] = ("", 0)  # A runner that retries a task may deliver its statistics twice.
    record_count: int = 0  # Valid and malformed records, before the shuffle.
    input_count: int = 0
    conversation_count: int = 0
    kept: Counter[str] = dataclasses.field(default_factory=Counter)  # By split.
    dropped: Counter[str] = dataclasses.field(default_factory=Counter)
    notes: Counter[str] = dataclasses.field(default_factory=Counter)
    masked: Counter[str] = dataclasses.field(default_factory=Counter)  # By kind.
    masked_response_count: int = 0
    masked_responses: list[MaskedResponse] = dataclasses.field(default_factory=list)
    lengths: Counter[tuple[str, int]] = dataclasses.field(default_factory=Counter)  # By column, bit length.
    samples: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    parse_errors: list[ParseError] = dataclasses.field(default_factory=list)
    line_counts: Counter[tuple[str, int]] = dataclasses.field(default_factory=Counter)  # By file and split.
    staged_files: list[StagedFile] = dataclasses.field(default_factory=list)

    @override
    def get_metrics(self) -> dict[str, int]:
        return (
            {"turns": self.input_count}
            | {f"pairs_{split}": count for split, count in self.kept.items()}
            | {f"dropped_{reason}": count for reason, count in self.dropped.items()}
            | {f"masked_{kind}": count for kind, count in self.masked.items()}
        )

    def add_skipped(self, reason: str, count: int = 1) -> None:
        """Counts input that is dropped before it becomes a turn."""
        self.input_count += count
        self.dropped[reason] += count

    def add_parse_errors(self, errors: Iterable[ParseError]) -> None:
        self.parse_errors = sorted([*self.parse_errors, *errors])[:_MAX_PARSE_ERRORS]

    def add_masked_responses(self, responses: Iterable[MaskedResponse]) -> None:
        self.masked_responses = sorted([*self.masked_responses, *responses])[:_MAX_MASKED_RESPONSES]

    def get_broken_records(self) -> list[ParseFailure]:
        return [
            ParseFailure(file, line + sum(self.line_counts[file, index] for index in range(split_index)), reason)
            for file, split_index, line, reason in self.parse_errors
        ]

    def add_samples(self, reason: str, texts: Iterable[str]) -> None:
        # Keeping the smallest hashes gives a uniform sample that is independent of arrival order.
        texts = {*self.samples.get(reason, ()), *texts}
        self.samples[reason] = sorted(texts, key=lambda text: (zlib.crc32(text.encode()), text))[:SAMPLES_PER_REASON]

    def add_lengths(self, column: str, lengths: np.ndarray) -> None:
        counts = np.bincount(np.frexp(lengths)[1])  # The binary exponent is the bit length.
        self.lengths.update({(column, bits): int(count) for bits, count in enumerate(counts) if count})

    def get_histograms(self) -> dict[str, dict[str, int]]:
        histograms: dict[str, dict[str, int]] = {}
        for (column, bits), count in sorted(self.lengths.items()):
            histograms.setdefault(column, {})[f"{1 << (bits - 1)}-{(1 << bits) - 1}"] = count
        return histograms


def merge_stats(task_stats: Iterable[MiningStats]) -> MiningStats:
    """Sums the statistics of distinct tasks."""
    tasks = {stats.task_id: stats for stats in task_stats}.values()
    total = MiningStats(
        record_count=sum(stats.record_count for stats in tasks),
        input_count=sum(stats.input_count for stats in tasks),
        conversation_count=sum(stats.conversation_count for stats in tasks),
        kept=sum((stats.kept for stats in tasks), Counter()),
        dropped=sum((stats.dropped for stats in tasks), Counter()),
        notes=sum((stats.notes for stats in tasks), Counter()),
        masked=sum((stats.masked for stats in tasks), Counter()),
        masked_response_count=sum(stats.masked_response_count for stats in tasks),
        lengths=sum((stats.lengths for stats in tasks), Counter()),
        line_counts=Counter({key: count for stats in tasks for key, count in stats.line_counts.items()}),
        staged_files=[file for stats in tasks for file in stats.staged_files],
    )
    for stats in tasks:
        total.add_parse_errors(stats.parse_errors)
        total.add_masked_responses(stats.masked_responses)
        for reason, texts in stats.samples.items():
            total.add_samples(reason, texts)
    return total
