"""Renders the HTML report and the terminal summary."""

from collections.abc import Iterator, Sequence
from functools import partial

from schemas.formats.metrics import REPLIES_FILE, Metrics, ReplyRecord
from schemas.support.terminal import escape_line
from trainer.evaluation import plots, tables
from trainer.evaluation.settings import MAX_BLOCK_SIZE
from trainer.pages import html

_MAX_SAMPLES = 30


def render_page(metrics: Metrics, records: Sequence[ReplyRecord]) -> str:
    names = list(metrics.models)
    return html.render_page(
        f"Evaluation of {names[0]}" if len(names) == 1 else f"Evaluation of {len(names)} models",
        html.render_paragraph(_describe_dataset(metrics)),
        *_render_likelihood(metrics),
        *_render_n_choose_k(metrics),
        *_render_reply_metrics(metrics),
        *_render_sources(metrics),
        *_render_training_curves(metrics),
        *_render_samples(records[:_MAX_SAMPLES]),
    )


def format_summary(metrics: Metrics) -> str:
    sections = [
        escape_line(_describe_dataset(metrics)),
        tables.build_likelihood_table(metrics).select_columns("Step", "Perplexity", "Bits per character"),
    ]
    if (source_table := tables.build_source_likelihood_table(metrics)).rows:
        sections.append(source_table)
    if metrics.bm25:
        columns = [f"{result.n}-choose-{result.k}" for result in metrics.bm25[:3]]
        sections.append(tables.build_n_choose_k_table(metrics).select_columns(*columns))
    if metrics.corpus:
        columns = ["Correct", "BLEU", "Mean length", "Over 100", "Different", "Commonest"]
        sections.append(tables.build_reply_table(metrics).select_columns(*columns))
    return "\n\n".join(map(str, sections))


def _describe_dataset(metrics: Metrics) -> str:
    dataset = metrics.data
    sentences = [
        f"{dataset.pairs:,} {dataset.split} pairs of {dataset.shards}; {dataset.trials:,} trials; "
        f"replies to {dataset.replies:,} prompts; seed {metrics.seed}."
    ]
    if dataset.left_out_as_seen:
        sentences.append(f"{dataset.left_out_as_seen:,} more are excluded because a model saw them in training.")
    if dataset.left_out_as_too_long:
        sentences.append(f"{dataset.left_out_as_too_long:,} more are excluded because they are too long for a model.")
    if dataset.spelt_pairs < dataset.pairs:
        sentences.append(f"Bits per character cover the {dataset.spelt_pairs:,} responses with no unknown token.")
    if 0 < dataset.trials < MAX_BLOCK_SIZE:
        sentences.append("There are too few unique pairs for the larger N of N-choose-K.")
    return " ".join(sentences)


def _render_likelihood(metrics: Metrics) -> Iterator[str]:
    yield html.render_heading("Likelihood")
    yield html.render_paragraph(
        "Lower is better. Perplexity is per token, so it compares only models with the same vocabulary; "
        "bits per character compare all. Both include EOS. Glimpse K is how many tokens of a "
        "response the decoder is trained on at a time; a model without glimpses has a dash. Step is that of the "
        "evaluated checkpoint, or 0 for a model that was not fine-tuned. Minutes is the duration of the training run."
    )
    yield html.render_table(*tables.build_likelihood_table(metrics))


def _render_n_choose_k(metrics: Metrics) -> Iterator[str]:
    if not metrics.bm25:
        return
    yield html.render_heading("N-choose-K")
    yield html.render_paragraph(
        "How often the true response is among the K best of N, with 95% intervals. The raw score is P(response | "
        "prompt). The others divide it by P(response) from a prompt-free model, or by its sum under "
        f"{metrics.data.trial_prompts} random prompts. All rows have the same trials."
        + ("" if metrics.marginal else " The score by marginal is missing because no --marginal model was given.")
    )
    yield html.render_table(*tables.build_n_choose_k_table(metrics))


def _render_reply_metrics(metrics: Metrics) -> Iterator[str]:
    if not metrics.corpus:
        return
    yield html.render_heading("Replies")
    yield html.render_paragraph(
        "Lengths are in characters. Distinct-n is unique n-grams per word. Different is the number of unique "
        "replies, and Commonest is the frequency of the top one. A repeating reply contains a phrase or a sentence "
        "twice; a copying one only restates the last sentence of its prompt."
        + ("" if metrics.corpus.correct_share is None else " A correct reply contains one of its expected phrases.")
    )
    yield html.render_table(*tables.build_reply_table(metrics))
    for name, method, reply_metrics in tables.iterate_systems(metrics):
        if reply_metrics.baseline_share is not None:
            yield html.render_paragraph(
                f"{name} {method} kept the baseline's reply for {reply_metrics.baseline_share:.1%}."
            )
    yield html.render_plot(partial(plots.plot_lengths, metrics), "The share of replies above each length")
    yield html.render_table(*tables.build_top_reply_table(metrics))


def _render_sources(metrics: Metrics) -> Iterator[str]:
    source_tables = tables.build_source_likelihood_table(metrics), tables.build_source_reply_table(metrics)
    if not source_tables[0].rows:
        return
    yield html.render_heading("By source")
    yield html.render_paragraph("The same metrics, on the pairs of each input directory of the shards.")
    yield from (html.render_table(*table) for table in source_tables if table.rows)


def _render_training_curves(metrics: Metrics) -> Iterator[str]:
    if not any(model.curve for model in metrics.models.values()):
        return
    yield html.render_heading("Training")
    yield html.render_paragraph(
        "Each curve is on its job's own validation pairs, so only jobs with the same pairs are comparable. "
        "Unknown tokens lower the curve of a word-level model."
    )
    plot_curves = partial(plots.plot_training_curves, metrics)
    yield html.render_plot(partial(plot_curves, "step"), "Validation bits per character by step")
    yield html.render_plot(partial(plot_curves, "minutes"), "Validation bits per character by time")


def _render_samples(records: Sequence[ReplyRecord]) -> Iterator[str]:
    if not records:
        return
    yield html.render_heading("Side by side")
    yield html.render_paragraph(
        f"The first {len(records)} of the shuffled prompts, unselected. {REPLIES_FILE} has all."
    )
    for record in records:
        rows = [
            [f"{name} {method}", reply] for name, replies in record.replies.items() for method, reply in replies.items()
        ]
        yield html.render_table(
            ["Prompt", html.render_turns(record.prompt)], [["true response", record.response], *rows], 2
        )
