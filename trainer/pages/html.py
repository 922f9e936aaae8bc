"""Renders a self-contained HTML report. Plain strings are always escaped; only `Markup` is inserted as HTML.

html = render_page(
    "Title",
    render_plot(lambda axes: axes.plot(steps, losses), "Loss by step"),
    render_table(["Model", "Loss"], [[name, "1.20"]]),
)
"""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from schemas.text import conversation

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MISSING = "–"

# The Okabe-Ito palette, which is colorblind-safe.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")

_LONG_CELL_LENGTH = 20  # characters; longer text may wrap inside a word, to leave width for numeric columns
_PLOT_SIZE_INCHES = (5.4, 3.2)  # excluding the legend; narrow enough for legible text on a phone
_MAX_NARROW_COLUMNS = 3  # a table with more columns may not fit the width of a phone
_LEGEND_LAYOUTS = ((3, 70), (2, 70), (1, 70), (1, 60), (1, 50), (1, 40), (1, 28))  # (column count, line width)

_PAGE_TEMPLATE = Markup("""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
""")

_STYLESHEET = Markup("""
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h1, p { overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc; }
p { max-width: 50rem; }
img { width: 35rem; max-width: 100%; margin-bottom: 1.5rem; vertical-align: top; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 14px; }
th, td { padding: .3rem .55rem; text-align: left; vertical-align: top; border-bottom: 1px solid #e4e4e4; }
th { vertical-align: bottom; border-bottom-color: #888; }
small { color: #666; font-weight: normal; }
.text, .long { unicode-bidi: plaintext; }
.long { overflow-wrap: anywhere; min-width: 9rem; max-width: 32rem; }
.numeric { text-align: right; font-variant-numeric: tabular-nums; }
td.numeric { white-space: nowrap; }
@media (width < 40rem) { .long { min-width: 5rem; } }
/* On a narrow screen, each row of a wide table is a block of labeled values. */
@media (width < 64rem) {
  .wide table, .wide tbody { display: block; }
  .wide thead { display: none; }
  .wide tr { display: grid; grid-template-columns: repeat(auto-fill, minmax(7rem, 1fr)); border-top: 1px solid #888; }
  .wide td { border: 0; text-align: left; white-space: normal; overflow-wrap: anywhere; }
  .wide td.long { grid-column: 1 / -1; max-width: none; }
  .wide td::before { content: attr(data-label); display: block; color: #666; font-size: 12px; }
}
""")


def render_page(title: str, *fragments: str) -> str:
    """Returns a complete document that has no external resources or scripts."""
    return str(_PAGE_TEMPLATE.format(title=title, style=_STYLESHEET, body=Markup("\n").join(fragments)))


def render_heading(text: str) -> Markup:
    return Markup("<h2>{}</h2>").format(text)


def render_paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def render_turns(prompt: str) -> Markup:
    """Renders a multi-turn `prompt` as one numbered line per turn."""
    turn_texts = prompt.split(conversation.TURN_SEPARATOR)
    template = Markup("<div><small>Turn {0}</small> {1}</div>" if len(turn_texts) > 1 else "{1}")
    return Markup().join(template.format(number, turn) for number, turn in enumerate(turn_texts, 1))


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_column_count: int = 1) -> Markup:
    """Columns after the first `text_column_count` are numeric and right-aligned. None is rendered as a dash."""

    is_wide = len(header) > _MAX_NARROW_COLUMNS

    def render_cell(tag: str, index: int, cell: object) -> Markup:
        style = "numeric" if index >= text_column_count else "long" if len(str(cell)) > _LONG_CELL_LENGTH else "text"
        label = Markup(' data-label="{}"').format(str(header[index])) if is_wide and tag == "td" else ""
        return Markup('<{0} class="{1}"{2}>{3}</{0}>').format(tag, style, label, MISSING if cell is None else cell)

    def render_row(tag: str, cells: Sequence[object]) -> Markup:
        content = Markup().join(render_cell(tag, index, cell) for index, cell in enumerate(cells))
        return Markup("<tr>{}</tr>").format(content)

    body = Markup("\n").join(render_row("td", cells) for cells in rows)
    return Markup('<div class="{}"><table>\n<thead>{}</thead>\n<tbody>\n{}\n</tbody></table></div>').format(
        "table wide" if is_wide else "table", render_row("th", header), body
    )


def render_plot(plot_fn: Callable[["Axes"], object], alt_text: str) -> Markup:
    """Returns an `img` element with the plot as an inline SVG."""
    image = base64.b64encode(render_svg(plot_fn)).decode()
    return Markup('<img src="data:image/svg+xml;base64,{}" alt="{}">').format(image, alt_text)


def render_svg(plot_fn: Callable[["Axes"], object]) -> bytes:
    """Calls `plot_fn` on new axes and returns the figure as SVG. The output is deterministic."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    style: dict[Any, Any] = {
        "text.parse_math": False,  # "$" in user text must not start math mode
        "text.usetex": False,
        "svg.fonttype": "none",  # the browser renders the text, since its fonts cover more scripts
        "svg.hashsalt": "glimpse",
        "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=COLORS),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "legend.frameon": False,
        "legend.handlelength": 3,  # long enough to show a full period of every dash pattern
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(_PLOT_SIZE_INCHES, layout="constrained")
        plot_fn(figure.subplots())
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def add_legend(axes: "Axes") -> None:
    """Adds a legend with untruncated labels below `axes`, and enlarges the figure so that `axes` keeps its size."""
    figure = axes.get_figure(root=True)
    assert figure
    # Artists are passed explicitly because matplotlib skips labels that start with an underscore.
    artists: list[Any] = [*axes.get_lines(), *axes.containers]
    labeled_artists = [artist for artist in artists if not artist.get_label().startswith("_child")]
    for column_count, line_width in _LEGEND_LAYOUTS:
        figure.legends.clear()
        labels = [textwrap.fill(artist.get_label(), line_width, break_on_hyphens=False) for artist in labeled_artists]
        bbox = figure.legend(labeled_artists, labels, loc="outside lower left", ncols=column_count).get_window_extent()
        if bbox.x1 <= figure.bbox.x1:
            break
    figure.set_figheight(figure.get_figheight() + bbox.height / figure.dpi)
