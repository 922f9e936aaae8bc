"""A job's final step: validates the counts, writes the report and the dataset card, and publishes the files.

The output directory may be shared, so every path that it records is relative to the directory.
"""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self

from pipelines.mining import dataset_card
from pipelines.mining.control_characters import remove_invisible
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import AMBIGUOUS_DATE_NOTE, BROKEN, MiningStats, merge_stats
from pipelines.runtime.output import OutputDirectory
from pipelines.sources.base import BaseSource
from schemas.formats import pair
from schemas.support import paths, storage
from schemas.support.errors import UserError

_MAX_LISTED_INPUTS = 20  # A shell glob may expand to thousands, and the list goes into the job graph and card.


@dataclasses.dataclass(frozen=True)
class InputPaths:
    """The first values of --input as absolute paths, and the number omitted."""

    listed: list[str]
    omitted_count: int

    @classmethod
    def from_patterns(cls, inputs: Sequence[str]) -> Self:
        return cls(
            [paths.to_absolute(path) for path in inputs[:_MAX_LISTED_INPUTS]], max(0, len(inputs) - _MAX_LISTED_INPUTS)
        )

    def make_relative(self, output_directory: str) -> list[str]:
        relative_paths = [paths.to_relative(path, output_directory) for path in self.listed]
        return [*relative_paths, f"and {self.omitted_count:,} more"] if self.omitted_count else relative_paths

    def relativize_record(self, record: pair.ParseFailure, output_directory: str) -> pair.ParseFailure:
        """Makes the path relative. Keeps its part below the input, which distinguishes files of the same name."""
        root = next((path for path in self.listed if record.file.startswith(f"{path}/")), record.file)
        relative_root = paths.to_relative(root, output_directory)
        file, reason = (remove_invisible(text.replace(root, relative_root)) for text in (record.file, record.reason))
        return pair.ParseFailure(file, record.line, reason)


def commit_output(
    source: BaseSource,
    settings: MiningSettings,
    inputs: InputPaths,
    output: OutputDirectory,
    warnings_path: str,
    task_stats: Iterable[MiningStats],
) -> None:
    """Publishes the output. Writes a warning that has an absolute path to `warnings_path`, outside the output."""
    total = merge_stats(task_stats)
    _validate_counts(total, source, settings)
    if total.parse_errors:
        first_record = _format_parse_failure(total.get_broken_records()[0])
        warning = f"skipped {total.dropped[BROKEN]:,} broken record(s); the first is {first_record}"
        storage.write_bytes(warnings_path, warning.encode(errors="replace"))

    staged_paths, checksums, file_counts = {}, {}, Counter[str]()
    for split, _, path, checksum in sorted(total.staged_files):
        name = pair.format_file_name(split, file_counts[split])
        staged_paths[name], checksums[name] = path, checksum
        file_counts[split] += 1
    report = pair.Report(
        source=source.name,
        curated=source.curated,
        language=settings.language,
        input=total.input_count,
        kept=total.kept.total(),
        splits={split: total.kept[split] for split in pair.SPLITS},
        dropped=_sort_by_count(total.dropped),
        files=sorted(staged_paths),
        checksums=checksums,
        conversations=total.conversation_count,
        notes=_sort_by_count(total.notes),
        masked=_sort_by_count(total.masked),
        masked_response_count=total.masked_response_count,
        masked_responses=total.masked_responses,
        samples=dict(sorted(total.samples.items())),
        broken=[inputs.relativize_record(record, output.path) for record in total.get_broken_records()],
        lengths=total.get_histograms(),
        licence=source.licence,
        inputs=inputs.make_relative(output.path),
        settings=_relativize_paths(settings.to_report_dict() | source.for_report(), output.path),
    )
    staged_paths[pair.CARD_FILE] = output.stage(dataset_card.render_dataset_card(report, source).encode())
    output.commit(staged_paths, report.to_json())


def _validate_counts(total: MiningStats, source: BaseSource, settings: MiningSettings) -> None:
    broken_count = total.dropped[BROKEN]
    if broken_count > max(1, settings.max_broken_share * total.record_count) or (
        broken_count and broken_count == total.record_count
    ):
        raise UserError(
            f"{broken_count:,} of {total.record_count:,} records are broken, more than --max_broken_share "
            f"{settings.max_broken_share:g} allows; the first is {_format_parse_failure(total.get_broken_records()[0])}"
        )
    if not total.input_count:
        raise UserError(f"--input contains no turns; expected {source.expects}")
    if not total.kept:
        dropped = _sort_by_count(total.dropped)
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in dropped.items())
        flags = " and ".join(filter(None, map(dataset_card.REASON_FLAGS.get, dropped)))
        hint = f"see {flags or '--input and the filter flags'}"
        if "undated" in dropped and (ambiguous_count := total.notes[AMBIGUOUS_DATE_NOTE]):
            hint = dataset_card.SHARED_NOTES[AMBIGUOUS_DATE_NOTE].format(count=f"{ambiguous_count:,}")
        raise UserError(f"no pairs are left after filtering ({reasons}); {hint}")


def _format_parse_failure(record: pair.ParseFailure) -> str:
    return remove_invisible(f"{record.file}{f', line {record.line}' if record.line else ''}: {record.reason}")


def _relativize_paths(value: Any, output_directory: str) -> Any:
    if isinstance(value, dict):
        return {name: _relativize_paths(item, output_directory) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_relativize_paths(item, output_directory) for item in value]
    return paths.to_relative(value, output_directory) if isinstance(value, str) and os.path.isabs(value) else value


def _sort_by_count(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
