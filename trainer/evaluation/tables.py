"""Formats metrics as tables of strings, for the HTML report and the terminal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, override

from schemas.formats.metrics import Accuracy, LikelihoodMetrics, Metrics, ReplyMetrics, SourceMetrics
from schemas.support import terminal
from trainer.pages.html import MISSING

_REFERENCE_LABEL = "true responses"
_SCORE_LABELS = {"raw": "raw", "marginal": "by marginal", "random_prompts": "by random prompts"}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1  # the remaining columns are numeric

    def select_columns(self, *columns: str) -> "Table":
        """Returns a table with the text columns and the numeric columns named in `columns`."""
        indices = [index for index, name in enumerate(self.header) if index < self.text_column_count or name in columns]
        header, *rows = ([row[index] for index in indices] for row in [self.header, *self.rows])
        return Table(header, rows, self.text_column_count)

    @override
    def __str__(self) -> str:
        return terminal.format_table([self.header, *self.rows], self.text_column_count)


def build_likelihood_table(metrics: Metrics) -> Table:
    rows = [
        {
            "Model": name,
            "Preset": model.preset,
            "Unit": model.unit,
            "Glimpse K": str(model.glimpse_length or MISSING),
            "Parameters": f"{model.parameters:,}",
            "Step": f"{model.step:,}",
            "Minutes": f"{model.minutes:.1f}",
        }
        | _format_likelihood_cells(model.likelihood)
        for name, model in metrics.models.items()
    ]
    return _build_table(rows, 3)


def build_n_choose_k_table(metrics: Metrics) -> Table:
    def format_cells(results: Sequence[Accuracy]) -> list[str]:
        return [f"{result.accuracy:.1%} ({100 * result.low:.1f}–{100 * result.high:.1f})" for result in results]

    rows = [
        [name, _SCORE_LABELS[score_name], *format_cells(results)]
        for name, model in metrics.models.items()
        for score_name, results in model.n_choose_k.items()
    ]
    rows += [
        ["BM25", "", *format_cells(metrics.bm25)],
        ["chance", "", *(f"{result.chance:.1%}" for result in metrics.bm25)],
    ]
    return Table(["Model", "Score", *(f"{result.n}-choose-{result.k}" for result in metrics.bm25)], rows, 2)


def build_reply_table(metrics: Metrics) -> Table:
    rows = [
        {"Model": name, "Method": method} | _format_reply_cells(row) for name, method, row in iterate_systems(metrics)
    ]
    return _build_table(rows, 2)


def build_source_likelihood_table(metrics: Metrics) -> Table:
    rows = [
        {"Source": source_name, "Model": name, "Pairs": f"{source.pairs:,}"}
        | _format_likelihood_cells(source.likelihood)
        for source_name, name, source in _iterate_sources(metrics)
    ]
    return _build_table(rows, 2)


def build_source_reply_table(metrics: Metrics) -> Table:
    rows = [
        {"Source": source_name, "Model": name, "Method": method, "Replies": f"{source.replies:,}"}
        | _format_reply_cells(reply_metrics)
        for source_name, name, source in _iterate_sources(metrics)
        for method, reply_metrics in source.methods.items()
    ]
    return _build_table(rows, 3)


def build_top_reply_table(metrics: Metrics) -> Table:
    rows = [
        [name, method, reply_metrics.diversity.commonest_reply, f"{reply_metrics.diversity.commonest_share:.1%}"]
        for name, method, reply_metrics in iterate_systems(metrics)
    ]
    return Table(["Model", "Method", "Commonest reply", "Share"], rows, 3)


def iterate_systems(metrics: Metrics) -> Iterator[tuple[str, str, ReplyMetrics]]:
    """Yields (model name, method, metrics) for each model and method, then for the reference responses."""
    for name, model in metrics.models.items():
        for method, reply_metrics in model.methods.items():
            yield name, method, reply_metrics
    if metrics.corpus:
        yield _REFERENCE_LABEL, "", metrics.corpus


def _iterate_sources(metrics: Metrics) -> Iterator[tuple[str, str, SourceMetrics]]:
    """Yields (source name, model name, metrics), grouped by source. All models have the same sources."""
    for source_name in next(iter(metrics.models.values())).sources:
        for name, model in metrics.models.items():
            yield source_name, name, model.sources[source_name]


def _build_table(rows: Sequence[dict[str, str]], text_column_count: int) -> Table:
    """Each row maps the same column names to its cells."""
    return Table(list(rows[0]) if rows else [], [list(row.values()) for row in rows], text_column_count)


def _format_likelihood_cells(metrics: LikelihoodMetrics) -> dict[str, str]:
    return {
        "Perplexity": f"{metrics.perplexity:,.1f}",
        "Bits per character": _format_number(metrics.bits_per_character, ".3f"),
    }


def _format_reply_cells(metrics: ReplyMetrics) -> dict[str, str]:
    return ({} if metrics.correct_share is None else {"Correct": f"{metrics.correct_share:.1%}"}) | {
        "BLEU": _format_number(metrics.bleu, ".2f"),
        "Mean length": f"{metrics.length.mean:.1f}",
        "Median": f"{metrics.length.median:.0f}",
        "Over 100": f"{metrics.length.share_above[100]:.1%}",
        "Distinct-1": _format_number(metrics.diversity.distinct_1, ".3f"),
        "Distinct-2": _format_number(metrics.diversity.distinct_2, ".3f"),
        "Different": f"{metrics.diversity.distinct_replies:,}",
        "Commonest": f"{metrics.diversity.commonest_share:.1%}",
        "Repeating": f"{metrics.repeating_share:.1%}",
        "Copying": f"{metrics.copying_share:.1%}",
    }


def _format_number(value: float | None, format_spec: str) -> str:
    return MISSING if value is None else format(value, format_spec)
