"""Formats a report as a dataset card, and as the summary and notes that a job prints."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import get_args

from pipelines.mining.filters.registry import FILTERS
from pipelines.mining.settings import ANY_LANGUAGE, KeepableReason
from pipelines.mining.stats import AMBIGUOUS_DATE_NOTE, UNUSABLE_REJECTED_NOTE
from pipelines.sources.base import BaseSource
from schemas.formats import pair
from schemas.support.markdown import format_code_span
from schemas.support.terminal import escape_line

_MAX_PRINTED_RESPONSES = 20
SHARED_NOTES = {
    AMBIGUOUS_DATE_NOTE: "{count} turn(s) are undated, because a date such as 01/02/2024 may have the day or the month "
    "first; write the dates as 2024-01-31",
    UNUSABLE_REJECTED_NOTE: "{count} rejected response(s) were omitted from their pairs, because they are empty, match "
    "a filter, or have another context than the chosen response",
}

# By drop reason, the flag to suggest when a filter drops more than the user may expect.
REASON_FLAGS = {
    **{reason: flag for filter_ in FILTERS for reason, flag in filter_.flags.items()},
    **{reason: f"--keep {reason}" for reason in get_args(KeepableReason)},
}


def format_summary(report: pair.Report, output: str) -> str:
    splits = ", ".join(f"{count:,} {split}" for split, count in report.splits.items())
    header = f"Wrote {report.kept:,} pairs ({splits}) to {output}, from {report.input:,} turns."
    reason_lines = [
        f"{count:>12,}  {reason}" + (f" (see {REASON_FLAGS[reason]})" if reason in REASON_FLAGS else "")
        for reason, count in report.dropped.items()
    ]
    return "\n".join([header, *reason_lines, *_format_masks(report)])


def _format_masks(report: pair.Report) -> Iterator[str]:
    if report.masked:
        counts = ", ".join(f"{count:,} {kind}" for kind, count in report.masked.items())
        yield f"Masked {sum(report.masked.values()):,} value(s) ({counts}); --keep_values exempts a value."
    if response_count := report.masked_response_count:
        yield f"Masking changed {response_count:,} response(s):"
        for item in report.masked_responses[:_MAX_PRINTED_RESPONSES]:
            yield escape_line(f"  {item.prompt} -> {item.response}")
        if (omitted_count := response_count - _MAX_PRINTED_RESPONSES) > 0:
            yield f"  and {omitted_count:,} more; {pair.REPORT_FILE} lists {len(report.masked_responses):,}"


def collect_notes(report: pair.Report, source: BaseSource) -> list[str]:
    """Returns warnings. One names each reason that dropped more turns than were kept, or any from a curated source."""
    templates = {**SHARED_NOTES, **source.notes}
    notes = [templates[note].format(count=f"{count:,}") for note, count in report.notes.items()] + [
        f"{count:,} turn(s) were dropped as {reason}; see {flag}"
        for reason, flag in REASON_FLAGS.items()
        if (count := report.dropped.get(reason, 0)) > (0 if source.curated else report.kept)
    ]
    if not report.splits["validation"] and report.settings["validation_share"]:
        notes.append("too few conversations to fill the validation split, so training will skip validation")
    return notes


def render_dataset_card(report: pair.Report, source: BaseSource) -> str:
    """Returns Markdown with the front matter of a Hugging Face dataset card."""
    language = "multilingual" if report.language == ANY_LANGUAGE else report.language
    sections = [
        f'---\nlanguage: ["{language}"]\nlicense: other\ntask_categories: [text-generation]\n---',
        f"# Conversation pairs: {report.source}",
        f"{report.kept:,} prompts with their responses, mined by Glimpse (pair format {report.format_version}). "
        "All of a conversation is in one split.",
        "## Source",
        "\n".join(f"- {format_code_span(PurePosixPath(path).name or path)}" for path in report.inputs),
        "## Licence and terms",
        source.licence,
        source.terms,
        "## Counts",
        _format_table("Split", "Pairs", report.splits),
        f"Each of the {report.input:,} turns read is the response of one pair, or was dropped for one reason.",
        _format_table("Reason", "Turns", report.dropped),
        *([_format_table("Masked as", "Values", report.masked)] if report.masked else []),
        *(f"Note: {note}." for note in collect_notes(report, source)),
        _format_table("Characters in the response", "Pairs", report.lengths["response"]),
        "## Settings",
        "\n".join(
            f"- {name}: {format_code_span(json.dumps(value, ensure_ascii=False))}"
            for name, value in report.settings.items()
        ),
    ]
    return "\n\n".join(sections) + "\n"


def _format_table(key_header: str, count_header: str, counts: dict[str, int]) -> str:
    return f"| {key_header} | {count_header} |\n|---|--:|" + "".join(f"\n| {key} | {counts[key]:,} |" for key in counts)
