"""Renders a study's results as HTML."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from trainer.pages import html
from trainer.studies.protocols import GRADES, PROTOCOLS, QUALITY
from trainer.studies.results import Comparison, Results, Scores, SystemResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AGREEMENT_DEFINITION = "the share of fully rated replies to which more than half of the raters gave the same grade."
_LENGTH_PLOT_TITLES = {
    "replies": "Replies",
    "acceptable": "Share judged Acceptable or better",
    "excellent": "Share judged Excellent",
}


def render_page(results: Results) -> str:
    sections = (
        _render_side_by_side(results) if PROTOCOLS[results.protocol].side_by_side else _render_questionnaire(results)
    )
    return html.render_page(
        "Human evaluation", html.render_paragraph(format_coverage(results)), *sections, *_render_details(results)
    )


def format_coverage(results: Results) -> str:
    text = f"{results.complete_items} of {results.items} items have all their ratings ({results.raters_per_item} each)."
    if results.complete_items < results.items:
        text += " The study is unfinished: the results cover only the ratings so far."
    if results.surplus_ratings:
        text += f" Ratings excluded because their item already had enough: {results.surplus_ratings}."
    return text


def _render_side_by_side(results: Results) -> Iterator[str]:
    yield html.render_heading("Ratings")
    yield html.render_plot(functools.partial(_plot_histogram, results.systems), "The number of ratings of each grade")
    scores = {system.name: system.scores[QUALITY.name] for system in results.systems}
    yield html.render_table(
        ["System", *GRADES, "Mean ± standard error", "Major agreement"],
        [
            [name, *score.histogram.values(), _format_mean(score), _format_agreement(score)]
            for name, score in scores.items()
        ],
    )
    yield html.render_paragraph(
        f"Bad is 1 and Excellent is 5. Major agreement is {_AGREEMENT_DEFINITION}"
        + (" A reply counts once, as its mean over the items that include it." if len(scores) > 2 else "")
    )

    yield html.render_heading("Preference")
    yield html.render_table(
        ["First", "Second", "First preferred", "Second preferred", "Neither", "Sign test p"],
        map(_format_comparison, results.comparisons),
        text_column_count=2,
    )
    yield html.render_paragraph(
        "Each prompt counts once: for the system that more than half of its raters preferred, or else for neither. "
        "The test is exact and two-sided, leaves out those ties, and is not corrected for the number of comparisons."
    )

    yield html.render_heading("By length")
    yield html.render_paragraph(
        "Each point covers the replies that are longer than its threshold, each judged by its median grade. "
        "A line ends where its system has no longer replies, and its last points cover few replies."
    )
    for field, title in _LENGTH_PLOT_TITLES.items():
        yield html.render_plot(functools.partial(_plot_by_length, results.systems, field), f"{title}, by length")


def _render_questionnaire(results: Results) -> Iterator[str]:
    header = ["System", *(criterion.name.capitalize() for criterion in PROTOCOLS[results.protocol].criteria)]
    yield html.render_heading("Mean ratings")
    yield html.render_table(
        header, [[system.name, *map(_format_mean, system.scores.values())] for system in results.systems]
    )
    yield html.render_paragraph("From 1 (Bad) to 5 (Excellent), with the standard error over prompts.")
    for criterion in PROTOCOLS[results.protocol].criteria:
        plot_fn = functools.partial(_plot_histogram, results.systems, criterion=criterion.name)
        yield html.render_plot(plot_fn, f"The number of ratings of each grade: {criterion.name}")
    yield html.render_heading("Major agreement")
    yield html.render_table(
        header, [[system.name, *map(_format_agreement, system.scores.values())] for system in results.systems]
    )
    yield html.render_paragraph(f"This is {_AGREEMENT_DEFINITION}")


def _render_details(results: Results) -> Iterator[str]:
    yield html.render_heading("Systems and raters")
    systems = [[system.name, system.source, system.method] for system in results.systems]
    yield html.render_table(["System", "Source", "Method"], systems, text_column_count=3)
    yield html.render_table(["Rater", "Items rated"], results.raters.items())
    yield html.render_heading("Replies")
    criteria = [criterion.name.capitalize() for criterion in PROTOCOLS[results.protocol].criteria]
    rows = [
        [html.render_turns(reply.prompt), system.name, reply.text, *map(_format_grades, reply.grades.values())]
        for system in results.systems
        for reply in system.replies
    ]
    yield html.render_paragraph("Each number is one rating, from 1 (Bad) to 5 (Excellent).")
    yield html.render_table(
        ["Prompt", "System", "Reply", *criteria], sorted(rows, key=lambda row: row[0]), text_column_count=3
    )


def _plot_histogram(systems: Sequence[SystemResult], axes: "Axes", criterion: str = QUALITY.name) -> None:
    bar_width = 0.8 / len(systems)
    for index, system in enumerate(systems):
        x_positions = [grade - 0.4 + (index + 0.5) * bar_width for grade in GRADES.values()]
        hatch = "//" if index >= len(html.COLORS) else ""  # the palette repeats
        axes.bar(
            x_positions, list(system.scores[criterion].histogram.values()), bar_width, hatch=hatch, label=system.name
        )
    axes.set_xticks(list(GRADES.values()), list(GRADES))
    axes.set(title=criterion.capitalize(), ylabel="Ratings", xlim=(0.5, len(GRADES) + 0.5))
    axes.locator_params(axis="y", integer=True)
    axes.grid(False, axis="x")
    html.add_legend(axes)


def _plot_by_length(systems: Sequence[SystemResult], field: str, axes: "Axes") -> None:
    for system in systems:
        points = system.by_length or []
        values = [math.nan if getattr(point, field) is None else getattr(point, field) for point in points]
        axes.plot([point.longer_than for point in points], values, marker=".", label=system.name)
    axes.set(title=_LENGTH_PLOT_TITLES[field], xlabel="Longer than (characters)")
    if field == "replies":
        axes.locator_params(axis="y", integer=True)
    else:
        axes.set_ylim(-0.03, 1.03)
    html.add_legend(axes)


def _format_comparison(comparison: Comparison) -> list[object]:
    counts = [comparison.first_preferred, comparison.second_preferred, comparison.no_preference]
    p_value = None if comparison.p_value is None else f"{comparison.p_value:.3g}"
    return [comparison.first, comparison.second, *counts, p_value]


def _format_grades(grades: Sequence[int]) -> str:
    return " ".join(map(str, grades))


def _format_mean(scores: Scores) -> str | None:
    if scores.mean is None:
        return None
    return f"{scores.mean:.2f}" + ("" if scores.standard_error is None else f" ± {scores.standard_error:.2f}")


def _format_agreement(scores: Scores) -> str | None:
    return None if scores.major_agreement is None else f"{scores.major_agreement:.0%} of {scores.panels} replies"
