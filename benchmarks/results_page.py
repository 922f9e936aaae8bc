"""Writes each experiment's results next to the published results, as Markdown with SVG plots."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from schemas.formats.metrics import METRICS_FILE, REPORT_FILE, Metrics
from trainer.evaluation import plots, tables
from trainer.pages import html

_PUBLISHED_RESULTS = {
    1: (
        "Glimpse models",
        "Shao et al., figure 2d: step for step, K = 10 learns faster than the plain model, and K = 1 much more slowly.",
    ),
    2: (
        "Target-side attention",
        "Shao et al., section 3: perplexity on OpenSubtitles 2009 is 24.6 without, 24.2 with.",
    ),
    3: (
        "N-choose-1",
        "Shao et al., sections 5.1 and 5.2: both normalized scores beat the raw one, and random prompts beat the "
        "marginal. A small model reaches 70 to 80% at N = 2 after a day on a GPU; people reach about 45% at N = 10.",
    ),
    4: (
        "Decoding",
        "Shao et al., section 5.3: a third of the glimpse model's segment-sampled replies pass 100 characters, and "
        "almost none from the plain model's normalized beam search. Back-off keeps 133 of 200 baseline replies.",
    ),
    5: ("ByteNet", "Henderson, table 1: BLEU is 1.30 for the word LSTM, 1.46 for ByteNet and 2.01 for gated ByteNet."),
}


def write_results(report_dirs: Mapping[int, Path], output_dir: Path) -> Path:
    """Writes results.md and returns its path. `report_dirs` is keyed by experiment number."""
    sections = ["# Results"]
    for number, report_dir in report_dirs.items():
        metrics = Metrics.from_json((report_dir / METRICS_FILE).read_bytes())
        title, published_result = _PUBLISHED_RESULTS[number]
        dataset, link = metrics.data, (report_dir / REPORT_FILE).relative_to(output_dir).as_posix()
        sections += [
            f"## {number}. {title}",
            f"Published. {published_result}",
            f"Here. {dataset.pairs:,} test pairs, {dataset.trials:,} trials and {dataset.replies:,} prompts "
            f"([report]({link})).",
            *_format_tables(metrics),
            *_write_plots(metrics, output_dir, report_dir.name),
        ]
    path = output_dir / "results.md"
    path.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    return path


def _format_tables(metrics: Metrics) -> Iterator[str]:
    yield _format_markdown_table(tables.build_likelihood_table(metrics))
    if metrics.data.spelt_pairs < metrics.data.pairs:
        yield f"Bits per character cover the {metrics.data.spelt_pairs:,} responses with no unknown token."
    if metrics.bm25:
        yield _format_markdown_table(tables.build_n_choose_k_table(metrics))
    if metrics.corpus:
        yield _format_markdown_table(tables.build_reply_table(metrics))
    for name, method, reply_metrics in tables.iterate_systems(metrics):
        if reply_metrics.baseline_share is not None:
            yield f"{name} {method} kept the baseline's reply for {reply_metrics.baseline_share:.1%}."


def _write_plots(metrics: Metrics, output_dir: Path, prefix: str) -> Iterator[str]:
    plot_fns = {f"curves_by_{axis}": partial(plots.plot_training_curves, metrics, axis) for axis in ("step", "minutes")}
    if metrics.corpus:
        plot_fns["lengths"] = partial(plots.plot_lengths, metrics)
    for name, plot_fn in plot_fns.items():
        (output_dir / f"{prefix}_{name}.svg").write_bytes(html.render_svg(plot_fn))
        yield f"![{name.replace('_', ' ')}]({prefix}_{name}.svg)"


def _format_markdown_table(table: tables.Table) -> str:
    """Cells contain only numbers and this benchmark's model names, so they are not escaped."""
    delimiter_row = ["---" if index < table.text_column_count else "--:" for index in range(len(table.header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [table.header, delimiter_row, *table.rows])
